"""Reaching into an `InferenceSession`, which is a thin shell around the native session in its `_sess`.

Whatever stands in `_sess` sees every run, of any subclass, and nothing in ONNX Runtime is patched.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .library import ort

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

LENT = "_ortpolicy_options"
"""The attribute that keeps a session's options alive, and with them the tensors that it only points to."""

_ASKED = frozenset(
    {
        *("_model_path", "_model_bytes", "_sess_options_initial", "_read_config_from_model"),
        *("_enable_fallback", "_captured_graph_bindings"),
    }
)


def native_of(session: InferenceSession) -> Any:
    """What runs the session's calls: the native session, or the outermost `Wrapper` around it."""
    return session._sess


def set_native(session: InferenceSession, wrapper: Any) -> None:
    session._sess = wrapper


def adopt(shell: InferenceSession, built: InferenceSession, *, programs_own: bool) -> None:
    """Make `shell` run what `built` does, in one step. A program's own object keeps what it asked for."""
    state = vars(built)
    vars(shell).update({k: v for k, v in state.items() if k not in _ASKED} if programs_own else state)


class Wrapper:
    """Stands in for a native session.

    Native functions take it too, as `IOBinding` needs: pybind11 asks an object of an unknown type for its
    pointer through a method, which is forwarded like any other.
    """

    inner: Any = None

    def __init__(self, inner: Any) -> None:
        self.inner = inner

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.inner, name)
        if callable(value):  # `run` calls one such method each time
            setattr(self, name, value)
        return value


class WithRunOptions(Wrapper):
    """Gives a plan's `run_options` to the calls that pass none."""

    def __init__(self, inner: Any, entries: Mapping[str, str]) -> None:
        super().__init__(inner)
        self._options = ort().RunOptions()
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
