"""The catalog holds what differs between execution providers, as data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field

from .conditions import Condition
from .immutable import immutable
from .kinds import ep_key, fold
from .lazy import lazy

CPU_EP = "CPUExecutionProvider"


@immutable
class Option:
    """A provider option has a type, and may have a list of values.

    Its type is `text`, `integer`, `number`, `size`, `boolean`, `file`, `folder`, `json` or `pointer`.
    A `pointer` has a meaning only in the process that gave it.
    """

    type: str = "text"
    values: tuple[str, ...] = ()
    config: str | None = None  # The EP reads it only under this session config key.
    optional: bool = False  # An older release may refuse it, and then does without it.


@immutable
class Address:
    """An address is the option that points an EP at a device, by an ordinal or by a word for its type."""

    option: str
    ordinal: str | None = None  # It is `cuda`, `hip` or `dxgi`.
    by_type: Mapping[str, str] = field(default_factory=dict)
    several: str | None = None  # This is its value for several devices, with `{}` for their words.


@immutable
class DefaultDevice:
    """An EP takes its default device when a program names none. Which that is may depend on one option."""

    takes: str  # It is a type of device, `high-performance` or `low-power`.
    option: str | None = None
    matches: str = "*"


@immutable
class Tunable:
    """A tunable option's best value depends on the model. `values` are those to try beside its default."""

    option: str  # Dots lead into JSON.
    values: tuple[str, ...]  # They are written as in a rule.
    device_type: str | None = None  # It counts only on this kind of device.
    lossy: bool = False  # The EP then computes at a lower precision.
    needs: tuple[str, ...] = ()  # The CPU must have one of these flags. `smt` means hyper-threading.


@immutable
class Form:
    """A form holds what is true of an EP only as part of an ONNX Runtime wheel, or only as a plugin."""

    package: str | None = None
    options: Mapping[str, Option] = field(default_factory=dict)
    ignores: tuple[str, ...] = ()
    address: Address | None = None
    threads: str | None = None  # This option sizes the EP's own thread pool. Dots lead into JSON.
    tune: tuple[Tunable, ...] = ()
    default_device: tuple[DefaultDevice, ...] = ()  # The first that applies counts.

    @lazy
    def pointers(self) -> frozenset[str]:
        return frozenset(name for name, option in self.options.items() if option.type == "pointer")

    @lazy
    def optional(self) -> frozenset[str]:
        return frozenset(name for name, option in self.options.items() if option.optional)

    @lazy
    def steering(self) -> frozenset[str]:
        """Return the options, beside the address, by which a program sways the EP's choice of device."""
        address = self.address and self.address.option
        return frozenset(each.option for each in self.default_device if each.option) - {address}


@immutable
class Plugin(Form):
    module: str | None = None
    library: str | None = None  # The name lacks `lib` and the extension.
    variable: str | None = None
    path: str | None = None
    folder: str | None = None  # A relative `path` starts here.
    search: tuple[str, ...] = ("variable", "path", "module", "genai", "onnxruntime", "executable")
    when: Condition | None = None


@immutable
class Drives:
    """An EP can drive hardware of this type, vendor and system."""

    type: str
    vendor: str | None = None
    os: str | None = None
    file: str | None = None  # This device file shows it, if it is on no bus.


@immutable
class Backend:
    value: str  # The EP's option takes this.
    aliases: tuple[str, ...] = ()
    os: str | None = None  # Only this system's builds have it.
    steerable: bool = True  # If not, it picks a device itself, whatever the EP's address says.


@immutable
class Umbrella:
    """An umbrella EP routes to one of several backends. This says how it is told which."""

    option: str
    default: str
    choices: Mapping[str, Backend]
    mirror: str | None = None  # Every option is repeated under this config prefix.


@immutable
class GenaiDialect:
    """A dialect says how onnxruntime-genai names an EP, and where it spells options its own way."""

    name: str
    address: str | None = None  # This option takes the device's number, in place of the EP's own.
    only: tuple[str, ...] = ()  # If GenAI builds the EP itself, it reads only these other options.
    from_config: Mapping[str, str] = field(default_factory=dict)  # It reads these entries as options.
    numbered: tuple[str, ...] = ()  # The built-in form takes these as a position among their values.
    visible: str | None = None  # If GenAI always takes device 0, this variable says which that is.


@immutable
class Ep:
    name: str
    aliases: tuple[str, ...] = ()
    vendor: str | None = None
    hardware: tuple[Drives, ...] = ()
    booleans: tuple[str, ...] = ("1", "0")  # It spells true and false so.
    options: Mapping[str, Option] = field(default_factory=dict)
    address: Address | None = None
    steerable: bool = True  # If not, it picks a device itself, whichever entry it is given.
    several_devices: bool | None = None  # If this is not known, ONNX Runtime decides.
    group_name: str | None = None  # ORT lists it under this name for binding several devices.
    builtin: Form | None = None
    plugin: Plugin | None = None
    backends: Umbrella | None = None
    threads: str | None = None
    tune: tuple[Tunable, ...] = ()
    needs: Mapping[str, str] = field(default_factory=dict)  # A system may need a library of its own.
    cache_variables: tuple[str, ...] = ()  # These variables change what it compiles.
    default_device: tuple[DefaultDevice, ...] = ()
    integer_bits: int | None = None  # It may get an integer wrong that needs more bits.
    genai: GenaiDialect | None = None  # Without it, GenAI reaches only the devices that ORT lists.

    def form(self, plugin: bool | None) -> Form:
        """Return what holds for one form, with what both forms share."""
        return self._forms[self.builtin is None if plugin is None else plugin]

    @lazy
    def _forms(self) -> tuple[Form, ...]:
        return tuple(
            Form(
                form.package,
                {**self.options, **form.options},
                form.ignores,
                form.address or self.address,
                form.threads or self.threads,
                self.tune + form.tune,
                form.default_device or self.default_device,
            )
            for form in (self.builtin or Form(), self.plugin or Form())
        )


UNLISTED = Ep("")  # This stands for any EP that the catalog lacks.


@immutable
class Catalog:
    eps: tuple[Ep, ...] = ()

    def find(self, name: str) -> Ep | None:
        """Find an EP by its exact name, short name or alias."""
        return self.by_key.get(ep_key(name))

    def entry(self, key: str) -> Ep:
        return self.by_key.get(key, UNLISTED)

    def key(self, name: str) -> str:
        """Return the key of the EP that a name or alias stands for."""
        ep = self.find(name)
        return ep_key(ep.name if ep else name)

    def backend(self, name: str) -> str | None:
        """Return the backend that a name or alias stands for."""
        return self.backend_names.get(fold(name))

    @lazy
    def by_key(self) -> Mapping[str, Ep]:
        aliases = {ep_key(alias): ep for ep in self.eps for alias in ep.aliases}
        return aliases | {ep_key(ep.name): ep for ep in self.eps}

    @lazy
    def backend_names(self) -> Mapping[str, str]:
        choices = [choice for ep in self.eps if ep.backends for choice in ep.backends.choices.items()]
        return {fold(word): name for name, backend in choices for word in (name, *backend.aliases)}

    @lazy
    def group_keys(self) -> frozenset[str]:
        """Return the names under which an entry is a way of binding several devices, and no candidate."""
        return frozenset(ep_key(ep.group_name) for ep in self.eps if ep.group_name)
