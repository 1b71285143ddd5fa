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
    """This describes one provider option.

    Its type is `text`, `integer`, `number`, `size`, `boolean`, `file`, `folder`, `json` or `pointer`.
    A `pointer` has a meaning only in the process that gave it.
    """

    type: str = "text"
    values: tuple[str, ...] = ()
    config: str | None = None  # the session config key under which the EP reads it, and only there
    optional: bool = False  # an older release may refuse it, and then does without it


@immutable
class Address:
    """An address is the option that points an EP at a device, by an ordinal or by a word for its type."""

    option: str
    ordinal: str | None = None  # `cuda`, `hip` or `dxgi`
    by_type: Mapping[str, str] = field(default_factory=dict)
    several: str | None = None  # its value for several devices, in which `{}` stands for their words


@immutable
class DefaultDevice:
    """This says which device an EP takes when a program names none. It may depend on one option."""

    takes: str  # a type of device, `high-performance` or `low-power`
    option: str | None = None
    matches: str = "*"


@immutable
class Tunable:
    """A tunable option's best value depends on the model. `values` are those to try beside its default."""

    option: str  # dots lead into JSON
    values: tuple[str, ...]  # as a rule would write them
    device_type: str | None = None  # the only kind of device on which it counts
    lossy: bool = False  # the EP then computes at a lower precision
    needs: tuple[str, ...] = ()  # the CPU must have one of these flags; `smt` is several threads a core


@immutable
class Form:
    """A form holds what is true of an EP only as part of an ONNX Runtime wheel, or only as a plugin."""

    package: str | None = None
    options: Mapping[str, Option] = field(default_factory=dict)
    ignores: tuple[str, ...] = ()
    address: Address | None = None
    threads: str | None = None  # the option that sizes the EP's own thread pool; dots lead into JSON
    tune: tuple[Tunable, ...] = ()
    default_device: tuple[DefaultDevice, ...] = ()  # the first that applies counts

    @lazy
    def pointers(self) -> frozenset[str]:
        return frozenset(name for name, option in self.options.items() if option.type == "pointer")

    @lazy
    def steering(self) -> frozenset[str]:
        """Return the options, beside the address, by which a program sways the EP's choice of device."""
        address = self.address and self.address.option
        return frozenset(
            each.option for each in self.default_device if each.option and each.option != address
        )


@immutable
class Plugin(Form):
    module: str | None = None
    library: str | None = None  # without `lib` and the extension
    variable: str | None = None
    path: str | None = None  # as it was written
    folder: str | None = None  # of the rule file that gave `path`
    search: tuple[str, ...] = ("variable", "path", "module", "genai", "onnxruntime", "executable")
    when: Condition | None = None


@immutable
class Drives:
    """This is a kind of hardware that an EP can drive."""

    type: str
    vendor: str | None = None
    os: str | None = None
    file: str | None = None  # the device file that shows it, if it is on no bus


@immutable
class Backend:
    value: str  # as the EP's option takes it
    aliases: tuple[str, ...] = ()
    os: str | None = None  # the only system whose builds have it
    steerable: bool = True  # False: it picks a device itself, whatever the EP's address says


@immutable
class Umbrella:
    """An umbrella EP routes to one of several backends. This says how it is told which."""

    option: str
    default: str
    choices: Mapping[str, Backend]
    mirror: str | None = None  # a config prefix under which every option is repeated


@immutable
class GenaiDialect:
    """This says how onnxruntime-genai names an EP, and where it spells options its own way."""

    name: str
    address: str | None = None  # the option that takes the device's number, if it is not the EP's own
    only: tuple[str, ...] = ()  # if GenAI builds the EP itself: the only other options that it reads
    from_config: Mapping[str, str] = field(default_factory=dict)  # config entries that it reads as options
    numbered: tuple[str, ...] = ()  # options of the built-in form that take a position among their values
    visible: str | None = None  # if GenAI always takes device 0: the variable that says which that is


@immutable
class Ep:
    name: str
    aliases: tuple[str, ...] = ()
    vendor: str | None = None
    hardware: tuple[Drives, ...] = ()
    booleans: tuple[str, ...] = ("1", "0")  # true, then false
    options: Mapping[str, Option] = field(default_factory=dict)
    address: Address | None = None
    steerable: bool = True  # False: it picks a device itself, whichever entry it is given
    several_devices: bool | None = None  # None: not known, so ONNX Runtime decides
    group_name: str | None = None  # the name under which ORT lists it for binding several devices
    builtin: Form | None = None
    plugin: Plugin | None = None
    backends: Umbrella | None = None
    threads: str | None = None
    tune: tuple[Tunable, ...] = ()
    needs: Mapping[str, str] = field(default_factory=dict)  # by system, a library that is installed apart
    cache_variables: tuple[str, ...] = ()  # environment variables that change what it compiles
    default_device: tuple[DefaultDevice, ...] = ()
    narrows_int64: bool = False  # it may compute 64-bit integers in 32 bits
    genai: GenaiDialect | None = None  # None: GenAI reaches the EP only if ORT lists its devices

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


@immutable
class Catalog:
    eps: tuple[Ep, ...] = ()

    def find(self, name: str) -> Ep | None:
        """Find an EP by its exact name, short name or alias."""
        return self.by_key.get(ep_key(name))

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
