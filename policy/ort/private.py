"""This is the only module that knows ONNX Runtime's private names, and it checks them once.

An `InferenceSession` is a thin shell around the native session in its `_sess`. Whatever stands there sees
every run, of any subclass. ortpolicy fills its own shells itself, so they pass through no method that a
program may have patched, and through none of the hooks that `intercept` sets.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from types import CodeType
from typing import TYPE_CHECKING, Any

from ..engine.catalog import CPU_EP
from ..engine.errors import bad_input
from ..engine.immutable import immutable
from .library import native, ort, require

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions

    from .patches import Patches

WRAPPER_MODULE = "onnxruntime.capi.onnxruntime_inference_collection"

LENT = "_ortpolicy_options"
"""This attribute keeps a session's options alive, and with them the tensors that it only points to."""

_FELL_BACK = "_ortpolicy_fell_back"
_ASKED = (
    *("_model_path", "_model_bytes", "_sess_options_initial", "_read_config_from_model"),
    *("_enable_fallback", "_fallback_providers"),
)
_CAPTURED_GRAPHS = "_captured_graph_bindings"  # Only newer releases have it.
# Releases without `_bind_session` copy each of these from the native session, to its name with an underscore.
_COPIED = (
    *("inputs_meta", "outputs_meta", "overridable_initializers", "model_meta"),
    *("input_meminfos", "output_meminfos", "input_epdevices"),
)
_NEEDED = (*_ASKED, "_sess", "_sess_options", "_inputs_meta", "_create_inference_session", "_reset_session")
_AFTER_CHECKS = "_register_ep_custom_ops"  # It comes between checking the providers and loading the model.


def wrapper_module() -> Any:
    """Return the module that defines `InferenceSession`, a name that a program may rebind in the package."""
    require()
    return sys.modules.get(WRAPPER_MODULE)


@cache
def check_private_names() -> None:
    """Raise InputError if this ONNX Runtime lacks a name that this file uses."""
    module = wrapper_module()
    # The names are read from the module's code, since a program may already have patched its classes.
    names = set(_names(module.__loader__.get_code(module.__name__))) if module else set()
    bound = () if "_bind_session" in names else tuple(f"_{name}" for name in _COPIED)
    if missing := [name for name in (*_NEEDED, _AFTER_CHECKS, *bound) if name not in names]:
        message = f"ortpolicy cannot use ONNX Runtime {ort().__version__}, which has no `{missing[0]}`"
        raise bad_input(message, "upgrade ortpolicy, or install an earlier ONNX Runtime")


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def register_operators(options: SessionOptions, providers: Mapping[str, dict[str, str]]) -> None:
    """Give the options the operators that these EPs bring, such as TensorRT's plugins."""
    register = getattr(wrapper_module().InferenceSession, _AFTER_CHECKS)
    register(None, options, list(providers), list(providers.values()), list(providers))


def new_shell(built: Any, model: str | bytes, options: SessionOptions) -> InferenceSession:
    """Put a native session into the `InferenceSession` that the constructor would give, with no retries."""
    module = wrapper_module()
    shell = object.__new__(module.InferenceSession)
    module.Session.__init__(shell, enable_fallback=False)
    shell._model_path, shell._model_bytes = (model, None) if isinstance(model, str) else (None, model)
    shell._sess_options_initial, shell._read_config_from_model = options, False
    shell._fallback_providers = [CPU_EP]
    setattr(shell, LENT, options)
    if hasattr(shell, "_bind_session"):
        shell._bind_session(built)
    else:
        vars(shell).update({f"_{name}": getattr(built, name) for name in _COPIED})
        shell._sess, shell._sess_options = built, built.session_options
        shell._providers, shell._provider_options = built.get_providers(), built.get_provider_options()
        shell._profiling_start_time_ns = built.get_profiling_start_time_ns
    return shell


def stand_in_for(shell: InferenceSession, source: str, fields: Mapping[str, Any], held: object) -> None:
    """Have a session on a copy of `source` show that path and these options, and build from them again.

    `held` is kept with the options, which outlive the native session.
    """
    shell._model_path, getattr(shell, LENT).held = source, held
    for name, value in fields.items():
        setattr(shell._sess_options_initial, name, value)
        setattr(shell._sess_options, name, value)


def native_of(session: InferenceSession) -> Any:
    """Return what runs the session's calls: the native session, or the outermost `Wrapper` around it."""
    return session._sess


def set_native(session: InferenceSession, wrapper: Any) -> None:
    session._sess = wrapper


def adopt(shell: InferenceSession, built: InferenceSession, wrapper: Wrapper, *, programs_own: bool) -> None:
    """Make `shell` run what `built` does, through `wrapper`, in one step.

    A program's own object keeps what it asked for.
    """
    kept = (*_ASKED, _CAPTURED_GRAPHS) if programs_own else ()
    setattr(wrapper, LENT, getattr(built, LENT))  # Its calls may outlast the shell's next move.
    state = {name: value for name, value in vars(built).items() if name not in kept}
    vars(shell).update(state, _sess=wrapper)


def is_ep_failure(error: BaseException) -> bool:
    """Tell whether a run's error says that the EP is to blame."""
    return isinstance(error, native().EPFail)


def is_invalid_input(error: BaseException) -> bool:
    """Tell whether a run's error says that an input is to blame."""
    return isinstance(error, native().InvalidArgument)


def will_retry(session: InferenceSession | None) -> bool:
    """Tell whether ONNX Runtime's wrapper answers such an error by building the session again."""
    return session is not None and bool(session._enable_fallback)


@immutable
class BuildCall:
    """Holds a program's call for a native session, from the constructor, its retry, or `set_providers`."""

    session: InferenceSession
    original: Callable[..., None]
    constructing: bool
    providers: Any
    provider_options: Any
    disabled_optimizers: Iterable[str] | None = None

    @property
    def model(self) -> Any:
        """It is a path or bytes, unless the program gave an empty path."""
        return self.session._model_path or self.session._model_bytes

    @property
    def is_path(self) -> bool:
        return bool(self.session._model_path)

    @property
    def options(self) -> Any:
        return self.session._sess_options or None

    @property
    def reads_config(self) -> bool:
        return bool(self.session._read_config_from_model)

    @property
    def may_fall_back(self) -> bool:
        return will_retry(self.session)

    def falls_back_from(self, error: BaseException | None) -> bool:
        """Tell whether ONNX Runtime answers this error by building again, as only its constructor does."""
        return self.constructing and self.may_fall_back and isinstance(error, ValueError | RuntimeError)

    def checked_providers(self) -> dict[str, dict[str, str]]:
        """Let ONNX Runtime check the providers, with its own errors and warnings, and stop it there."""

        def stop(_: object, names: list[str], options: list[dict[str, str]], *__: object) -> None:
            raise _Checked(dict(zip(names, options, strict=True)))

        vars(self.session)[_AFTER_CHECKS] = stop
        try:
            self.original(self.session, self.providers, self.provider_options)
        except _Checked as checked:
            return dict(checked.args[0])
        finally:
            del vars(self.session)[_AFTER_CHECKS]
        raise bad_input("the program has replaced the way that ONNX Runtime builds sessions")


class _Checked(BaseException):
    """It is no `Exception`, so that a program's wrapper lets it pass."""


def intercept(
    patches: Patches,
    build: Callable[[BuildCall], BaseException | None],
    retry: Callable[[InferenceSession, Exception, list[str]], bool],
    escape: Callable[[str], None],
) -> None:
    """Have `build` make the native part of each session that the program asks for.

    Args:
        patches: Takes the patches.
        build: If it had to fall back from the program's first choice, it returns that one's error. The
            constructor is then led through its own fallback, so that it prints what it would alone.
        retry: When a run fails, ONNX Runtime builds the session again on other providers. That is no
            request of the program's, so this is offered it first, and says whether it took it.
        escape: Is told of sessions that cannot be intercepted.
    """

    def create(original: Callable[..., None], session: Any, *arguments: Any, **keywords: Any) -> None:
        if vars(session).pop(_FELL_BACK, False):
            return
        call = BuildCall(session, original, "_inputs_meta" not in vars(session), *arguments, **keywords)
        if (error := build(call)) is not None and call.falls_back_from(error):
            vars(session)[_FELL_BACK] = True
            raise error

    def reset(original: Callable[..., None], session: Any, providers: Any, provider_options: Any) -> None:
        error: Any = sys.exception()
        failed = is_ep_failure(error) and will_retry(session)
        if not (failed and providers == session._fallback_providers and retry(session, error, providers)):
            original(session, providers, provider_options)

    def from_package(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        escape("ONNX Runtime builds the sessions of a model package itself, so they are not governed")
        return original(*arguments, **keywords)

    sessions = wrapper_module().InferenceSession
    patches.method(sessions, "_create_inference_session", create)
    patches.method(sessions, "_reset_session", reset)
    if component := getattr(native(), "ModelPackageComponentContext", None):
        patches.method(component, "create_session", from_package)


class Wrapper:
    """Stands in for a native session.

    Native functions take it too, as `IOBinding` needs: pybind11 asks an object of an unknown type for its
    pointer, through `_pybind11_conduit_v1_`.
    """

    inner: Any = None

    def __init__(self, inner: Any) -> None:
        self.inner = inner

    def bound(self) -> None:
        """Hear that an `IOBinding` now points to the native session, and will serve no other."""

    def _pybind11_conduit_v1_(self, *arguments: Any) -> Any:
        self.bound()
        return self.inner._pybind11_conduit_v1_(*arguments)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.inner.__reduce_ex__(protocol)  # This raises what a native session does.

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.inner, name)
        if name == "is_webgpu_graph_capture_enabled":  # Each `run` asks, and the answer never changes.
            value = value().__bool__
        if callable(value):
            setattr(self, name, value)
        return value


class WithRunOptions(Wrapper):
    """Gives a plan's `run_options` to the calls that pass none."""

    def __init__(self, inner: Any, entries: Mapping[str, str]) -> None:
        super().__init__(inner)
        self._options = native().RunOptions()
        for key, value in entries.items():
            self._options.add_run_config_entry(key, value)

    def run(self, names: Any, feed: Any, options: Any) -> Any:
        return self.inner.run(names, feed, options or self._options)

    def run_async(self, names: Any, feed: Any, callback: Any, user_data: Any, options: Any) -> Any:
        return self.inner.run_async(names, feed, callback, user_data, options or self._options)

    def run_with_ort_values(self, feed: Any, names: Any, options: Any) -> Any:
        return self.inner.run_with_ort_values(feed, names, options or self._options)

    def run_with_iobinding(self, binding: Any, options: Any) -> Any:
        return self.inner.run_with_iobinding(binding, options or self._options)

    def run_with_ortvaluevector(self, options: Any, *vectors: Any) -> Any:
        return self.inner.run_with_ortvaluevector(options or self._options, *vectors)
