"""Declare the format of a `catalog:` entry. Its fields are optional, as it may only override some."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from ..engine.facts import DEVICE_TYPES, OPERATING_SYSTEMS
from .specs import Boolean, Integer, Name, OneOf, Several, Spec, Text, TextMap, defined

OPTION_TYPES = ("text", "integer", "number", "size", "boolean", "file", "folder", "json", "pointer")
SEARCH_SOURCES = ("variable", "path", "module", "genai", "onnxruntime", "executable", "windowsml", "cwd")


class OptionSpec(Spec):
    type: Annotated[str, OneOf(*OPTION_TYPES)] = "text"
    """A `pointer` is an address in the program's memory, so it reaches no cache key and no child process."""
    values: list[Text] = Field(default=[])
    config: Name | None = None
    """The session config key under which the EP reads it, if it ignores the provider option."""
    optional: Boolean = False
    """Whether a session may do without it, if an older release of the EP refuses it by name."""


def _spelt_out(value: Any) -> Any:
    """A bare type allows any value of it, so it also lifts the list of an entry that it overrides."""
    if isinstance(value, dict):
        return value
    return {"values": value} if isinstance(value, list) else {"type": value, "values": []}


_ShortOption = OptionSpec | Annotated[str, OneOf(*OPTION_TYPES)] | list[Text]
_Options = dict[str, Annotated[OptionSpec, BeforeValidator(_spelt_out, json_schema_input_type=_ShortOption)]]


class AddressSpec(Spec):
    option: Name
    """The provider option that points the EP at a device. Rules cannot set it."""
    ordinal: Annotated[str, OneOf("cuda", "hip", "dxgi")] | None = None
    """Its value is the device's number in this runtime."""
    by_type: TextMap = Field(default={})
    """Or it is a word for the device's type. Several of a type get `.0` and `.1`, integrated first."""
    several: Name | None = None
    """Its value under `with_devices`. `{}` stands for the devices' words, with commas between them."""


class DefaultDeviceSpec(Spec):
    takes: Annotated[str, OneOf(*DEVICE_TYPES, "high-performance", "low-power")]
    """A type of device, or the GPU of that kind."""
    option: Name | None = None
    """The entry applies only if the program gives this provider option."""
    matches: Text = "*"
    """A glob that the option's value must match, in any letter case."""


class TunableSpec(Spec):
    option: Name
    """A provider option. Dots lead into its JSON."""
    values: Several[Text]
    """What to try beside the EP's default."""
    device_type: Annotated[str, OneOf(*DEVICE_TYPES)] | None = None
    """The only kind of device on which it counts."""
    lossy: Boolean = False
    """Whether the EP then computes at a lower precision. It is tried only under a `--tolerance`."""
    needs: Several[Name] = Field(default=[])
    """It is tried only on a CPU with one of these flags. `smt` stands for several threads on a core."""


class _SharedSpec(Spec):
    """These keys may stand under an EP, or under one of its forms."""

    options: _Options = Field(default={})
    """Its provider options: a type, or a list of the values allowed."""
    address: AddressSpec | None = None
    default_device: Several[DefaultDeviceSpec] = Field(default=[])
    """The device that it takes when a program names none. The first entry that applies counts."""
    threads: Name | None = None
    """The provider option that sizes the EP's own thread pool. Dots lead into its JSON."""
    tune: Several[TunableSpec] = Field(default=[])
    """Options that `tune` should try."""


class FormSpec(_SharedSpec):
    package: Name | None = None
    """What to install with pip."""
    ignores: Several[Name] = Field(default=[])
    """Options that this form accepts and then ignores."""


class PluginSpec(FormSpec):
    module: Name | None = None
    """A Python module with `get_library_path()`."""
    library: Name | None = None
    """The library's name, without `lib` and the extension."""
    variable: Name | None = None
    """An environment variable that names the library or its folder."""
    path: Name | None = None
    """The library or its folder, relative to this file."""
    search: Several[Annotated[str, OneOf(*SEARCH_SOURCES)]] = Field(default=[])
    """Where to look, in order. By default: all but `windowsml` and `cwd`."""
    when: Annotated[Any, defined("When")] = None
    """Load the plugin only on hosts for which this holds."""


class DrivesSpec(Spec):
    type: Annotated[str, OneOf(*DEVICE_TYPES)]
    vendor: Name | None = None
    os: Annotated[str, OneOf(*OPERATING_SYSTEMS)] | None = None
    file: Name | None = None
    """Linux: the device file that shows that it is there, if it is on no PCI bus."""


class BackendSpec(Spec):
    value: Text | None = None
    """As the EP's option takes it. By default, the backend's name."""
    aliases: Several[Name] = Field(default=[])
    os: Annotated[str, OneOf(*OPERATING_SYSTEMS)] | None = None
    """The only system whose builds of the EP have it."""
    steerable: Boolean = True
    """False if it picks a device itself, whatever the EP's address says."""


class UmbrellaSpec(Spec):
    option: Name | None = None
    """The provider option that carries the backend. Rules cannot set it."""
    default: Name | None = None
    choices: dict[str, BackendSpec] = Field(default={})
    mirror: Name | None = None
    """A config prefix under which every provider option is repeated."""


class GenaiSpec(Spec):
    name: Name
    """What onnxruntime-genai's configuration calls the EP."""
    address: Name | None = None
    """The option that takes the device's number, if GenAI does not read the EP's own."""
    only: Several[Name] = Field(default=[])
    """If GenAI builds the EP itself: the only other options that it reads."""
    from_config: TextMap = Field(default={})
    """Config entries that it reads as provider options."""
    numbered: Several[Name] = Field(default=[])
    """Options of the built-in form whose value it takes as a position among the option's values."""
    visible: Name | None = None
    """If GenAI always takes device 0: the environment variable that says which device that is."""


class EpSpec(_SharedSpec):
    aliases: Several[Name] = Field(default=[])
    """Rules may also call it by these names."""
    vendor: Name | None = None
    """Rules read it as `ep.vendor`."""
    hardware: Several[DrivesSpec] = Field(default=[])
    """What the EP can drive."""
    booleans: Annotated[list[Text], Field(min_length=2, max_length=2)] = Field(default=["1", "0"])
    """How it spells true, and false."""
    steerable: Boolean = True
    """False if it picks a device itself, whichever entry it is given."""
    several_devices: Boolean | None = None
    """Whether `with_devices` can bind it to more than one."""
    group_name: Name | None = None
    """The name under which ONNX Runtime lists it for binding several devices."""
    builtin: FormSpec | None = None
    """The EP as part of an ONNX Runtime wheel."""
    plugin: PluginSpec | None = None
    """The EP as a plugin library."""
    backends: UmbrellaSpec | None = None
    """For an umbrella EP."""
    needs: dict[Annotated[str, OneOf(*OPERATING_SYSTEMS)], Name] = Field(default={})
    """By system, a library that is installed apart from its wheel. To lack it is no fault."""
    cache_variables: Several[Name] = Field(default=[])
    """Environment variables that change what it compiles."""
    integer_bits: Integer | None = None
    """The bits of an integer that it keeps: 31 in int32, 24 in float32. A guard checks each wider one."""
    genai: GenaiSpec | None = None
    """How onnxruntime-genai names it and spells its options."""
