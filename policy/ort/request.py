"""This module says in the words of a plan what a governed program asks of ONNX Runtime.

Wherever it can, it has ONNX Runtime itself read the program's arguments, so that the program gets the same
errors, warnings and callbacks as it would alone.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ..engine.catalog import CPU_EP
from ..engine.errors import bad_input
from ..engine.inventory import Inventory
from ..engine.request import AskedProvider
from ..engine.settings import CUSTOM_OPS_LIBRARIES, DISABLED_OPTIMIZERS, FREE_DIMENSIONS, SESSION_FIELDS
from ..models.variant_options import WEIGHTS_FOLDER
from .hidden_plugins import HiddenPlugins
from .library import native
from .listing import available_providers, find, listed
from .patches import Patches
from .private import LENT, BuildCall, wrapper_module
from .recorder import Configure, Recording, is_recorded
from .session import CONFIG_VARIABLE, silence

ADDS_PROVIDER = _ADD_PROVIDER, _ADD_DEVICES = "add_provider", "add_provider_for_devices"
_SELECTS = "set_provider_selection_policy", "set_provider_selection_policy_delegate"
_CONFIG, _DIMENSION = "add_session_config_entry", "add_free_dimension_override_by_name"
_OPERATORS = "register_custom_ops_library"
_IN_PLANS = (*SESSION_FIELDS, *ADDS_PROVIDER, *_SELECTS, _CONFIG, _DIMENSION, _OPERATORS)
_WANTED_TYPE = {
    "PREFER_NPU": "NPU",
    "MAX_EFFICIENCY": "NPU",
    "MIN_OVERALL_POWER": "NPU",
    "PREFER_GPU": "GPU",
    "MAX_PERFORMANCE": "GPU",
}


class SessionRequest:
    """Holds a program's arguments as they were at its call. It may go on to change them, and use them again.

    Attributes:
        source: The model's path or content.
        weights_folder: Where its external weights are, if not beside the file.
        options: The `SessionOptions` that ONNX Runtime would heed.
        is_whole: False if the options were made before recording began, so that only their fields are known.
    """

    def __init__(self, call: BuildCall, plugins: HiddenPlugins, offered: Collection[str]) -> None:
        """A program that names one of the `offered` plugins gets it, though it did not register it."""
        self._plugins, self._model, self._is_path = plugins, call.model, call.is_path
        self._reads_config = call.reads_config
        self._offered = [name for name in offered if name in _names(call.providers)]
        with plugins.showing(self._offered):
            self._named = call.checked_providers()
        if call.model is None or not isinstance(call.options, native().SessionOptions | None):
            self._load(call.options or Recording().options())  # This raises ONNX Runtime's TypeError.
        self.options = Recording.of(call.options) if call.options else Recording()
        self.is_whole = call.options is None or is_recorded(call.options)
        self._disabled_optimizers = call.disabled_optimizers or ()
        self.source: str | bytes = _text(call.model) if call.is_path else call.model
        beside = None
        if isinstance(self.source, str) and _is_pipe(self.source):  # It can be read only once.
            pipe = Path(self.source)
            self.source = self._model = pipe.read_bytes()
            self._is_path, beside = False, str(pipe.parent)
        if os.environ.get(CONFIG_VARIABLE, "") not in ("", "0"):
            self.options = self._options_in_the_model()
        self.weights_folder = self._config().get(WEIGHTS_FOLDER, beside)

    def providers(self, inventory: Inventory) -> list[AskedProvider]:
        """List the providers that were named, else those that were added, else those that are selected."""
        hidden = self._plugins.names().difference(self._offered)
        known = {*available_providers(), *self._plugins.names()}.difference(hidden).union(
            native().get_all_providers()
        )
        for name in self._named:
            if name not in known:
                self._load(self._quiet_options())  # A model that does not load is the earlier error.
                raise RuntimeError(f"Unknown Provider Type: {name}")  # The constructor may then fall back.
        if self._named:
            return [AskedProvider(*each) for each in self._named.items() if each[0] not in hidden]
        added = [
            AskedProvider(_text(first), _texts(options))
            if method == _ADD_PROVIDER
            else _on_devices(first, _texts(options), inventory)
            for method, (first, options), _ in self._calls(ADDS_PROVIDER)
        ]
        if added or (selection := _selection(self.options)) is None:
            return added
        selected = self._selected(selection)
        names = dict.fromkeys(each.ep_name for each in selected)
        return [
            _on_devices([each for each in selected if each.ep_name == name], {}, inventory) for name in names
        ]

    def settings(self) -> dict[str, Any]:
        """Return the `session` and `config` of a caller."""
        options = self.options
        fields = {name: value for name, value in options.fields.items() if name in SESSION_FIELDS}
        collections = {
            FREE_DIMENSIONS: {_text(name): int(size) for name, size in options.arguments(_DIMENSION)},
            DISABLED_OPTIMIZERS: sorted(set(map(_text, self._disabled_optimizers))),
            CUSTOM_OPS_LIBRARIES: [_located(_text(path)) for (path,) in options.arguments(_OPERATORS)],
        }
        session = {name: getattr(value, "name", value) for name, value in fields.items()}
        session |= {name: values for name, values in collections.items() if values}
        return {"session": session, "config": self._config()}

    def configure(self) -> Configure | None:
        """Return a function that does what no plan can say, such as handing over weights, or None."""
        rest = self.options.without(*_IN_PLANS)
        return rest.replay if rest.fields or rest.calls else None

    def fail_as_alone(self, asked: Sequence[str] = ()) -> None:
        """Build the session on the CPU EP without ortpolicy, only for the error that this raises."""
        options = self.options.without(*ADDS_PROVIDER, *_SELECTS, "enable_profiling").options()
        options.log_severity_level = max(options.log_severity_level, 4)  # It has logged the error once.
        loaded, named = self._load(options), [CPU_EP] if CPU_EP in asked else []
        loaded.initialize_session(named, [{} for _ in named], set(self._disabled_optimizers))

    def as_alone(self, error: BaseException) -> BaseException:
        """A plugin that does not start raises another type when named than when added by its device."""
        if self._named and isinstance(error, native().Fail) and "::CreateProvider(" in str(error):
            return RuntimeError(str(error).partition(" : FAIL : ")[2])
        return error

    def _config(self) -> dict[str, str]:
        return _texts(dict(self.options.arguments(_CONFIG)))

    def _calls(self, methods: Sequence[str]) -> list[Any]:
        return [call for call in self.options.calls if call.method in methods]

    def _load(self, options: Any) -> Any:
        """Parse the model into a native session that is never run."""
        return native().InferenceSession(options, self._model, self._is_path, self._reads_config)

    def _quiet_options(self) -> Any:
        silence(options := self.options.without(*ADDS_PROVIDER, *_SELECTS).options())
        return options

    def _options_in_the_model(self) -> Recording:
        """Under `CONFIG_VARIABLE`, the model's settings replace all but providers and operators."""
        loaded = self._load(self._quiet_options())
        fields = Recording.of(loaded.session_options).fields
        if fields.get("enable_profiling"):
            Path(loaded.end_profiling()).unlink(missing_ok=True)
        return Recording(fields, tuple(self._calls((*ADDS_PROVIDER, _OPERATORS))))

    def _selected(self, selection: Any) -> list[Any]:
        """Have ONNX Runtime call a delegate. It is stopped at a valid answer, and raises for others."""
        if not callable(selection):
            return list(_select(selection, self._plugins, []))
        selected: list[Any] = []

        def ask(devices: list[Any], metadata: Any, runtime: Any, most: int) -> Any:
            answer = _select(selection, self._plugins, devices, metadata, runtime, most)
            if isinstance(answer, Iterable):
                answer = list(answer)
                if len(answer) <= most and all(isinstance(each, native().OrtEpDevice) for each in answer):
                    selected.extend(answer)
                    return []
            return answer

        options = self._quiet_options()
        options.set_provider_selection_policy_delegate(ask)
        try:
            self._load(options).initialize_session([], [], set())
        except native().Fail:
            if selected:
                return selected
            raise
        raise bad_input("ONNX Runtime did not call the program's selection delegate")


def hide_from_compilers(patches: Patches, plugins: HiddenPlugins) -> None:
    """Have a program's own `ModelCompiler` select among the devices that it would have alone."""

    def construct(
        original: Callable[..., None], compiler: Any, sess_options: Any, *arguments: Any, **keywords: Any
    ) -> None:
        if plugins.names() and is_recorded(sess_options):
            recording = Recording.of(sess_options)
            if (selection := _selection(recording)) is not None:
                sess_options = vars(compiler)[LENT] = recording.without(*_SELECTS).options()
                sess_options.set_provider_selection_policy_delegate(partial(_select, selection, plugins))
        original(compiler, sess_options, *arguments, **keywords)

    patches.method(wrapper_module().ModelCompiler, "__init__", construct)


def _selection(options: Recording) -> Any:
    """Return the selection policy or the delegate that was set last, or None."""
    return next((call.arguments[0] for call in reversed(options.calls) if call.method in _SELECTS), None)


def _select(selection: Any, plugins: HiddenPlugins, devices: list[Any], *more: Any) -> Any:
    """Answer as a delegate for a program's own policy or delegate, which sees no hidden plugin."""
    visible = plugins.visible_devices()
    if callable(selection):
        return selection([each for each in devices if each in visible], *more)
    ordered, types = sorted(visible, key=_selection_order), (_WANTED_TYPE.get(selection.name), "CPU")
    return [each for type in types for each in ordered if each.device.type.name == type][:1]


def _names(providers: Any) -> list[object]:
    """Take the names from an argument that has not been checked yet."""
    listed = providers if isinstance(providers, Sequence) else ()
    return [each[0] if isinstance(each, tuple) and each else each for each in listed]


def _texts(values: Mapping[Any, Any]) -> dict[str, str]:
    return {_text(key): _text(value) for key, value in values.items()}


def _text(value: str | bytes) -> str:
    """Read text as native code does, which also takes bytes, and an enum that is a `str` for its value."""
    return str.__str__(os.fsdecode(value))


def _is_pipe(path: str) -> bool:
    with suppress(OSError, ValueError):
        return stat.S_ISFIFO(os.stat(path).st_mode)  # noqa: PTH116 (each session asks, and pathlib is slow)
    return False


def _located(library: str) -> str:
    """A bare name is left for the system's loader to find."""
    return os.path.abspath(library) if os.path.exists(library) else library  # noqa: PTH100, PTH110 (text stays text)


def _on_devices(devices: Sequence[Any], options: Mapping[str, str], inventory: Inventory) -> AskedProvider:
    """`devices` are the `OrtEpDevice`s of one EP."""
    name, listing = devices[0].ep_name, listed()
    ids = [
        entry.device
        for device in devices
        for entry in inventory.ep_devices
        if entry.hardware is not None
        and (entry.ort_name or entry.ep) in (name, name.partition(".")[0])
        and getattr(find(name, entry.hardware, listing), "handle", None) is device
    ]
    # An EP that the inventory attaches by name finds its device in its options.
    address = {} if ids else dict(devices[0].ep_options)
    return AskedProvider(name, address | dict(options), tuple(ids))


def _selection_order(entry: Any) -> tuple[Any, ...]:
    """Sort devices as ONNX Runtime does for a selection policy."""
    device = entry.device
    return (
        ("NPU", "GPU", "CPU").index(device.type.name),
        device.metadata.get("Discrete") != "1",
        entry.ep_vendor != device.vendor,
        entry.ep_name == CPU_EP,
        entry.ep_name,
    )
