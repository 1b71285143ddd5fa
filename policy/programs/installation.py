"""Putting a policy in force for this process, and taking it away again."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from ..audit.events import only_warnings
from ..ort.library import ort
from ..storage.locks import Lock
from .asked import note_options
from .governor import Governor
from .hook.sitecustomize import GENAI, GENAI_WARNING, ImportWatcher
from .patches import Patches, called_by_ortpolicy
from .run_settings import RunSettings, inherited_settings
from .sight import SessionView, hide_plugins

_lock = Lock()
_governors: list[Governor] = []  # the last one is in force
_patches = Patches()  # on while there is any


def put_in_force(settings: RunSettings) -> ExitStack:
    """For this process and its Python children, until the result is closed."""
    settings.check_audit_folder()
    variables = settings.variables(os.environ)
    ort()  # under `run`, this import puts that command's policy in force, which must come first
    undo = ExitStack()
    governor = _start(settings)
    undo.callback(_stop, governor)
    undo.callback(_set_variables, {name: os.environ.get(name) for name in variables})
    _set_variables(variables)
    if GENAI in sys.modules:
        governor.warn(GENAI_WARNING)
    elif not any(getattr(finder, "name", None) == GENAI for finder in sys.meta_path):
        sys.meta_path.insert(0, watcher := ImportWatcher(GENAI, lambda: governor.warn(GENAI_WARNING)))
        undo.callback(sys.meta_path.remove, watcher)
    return undo


def resume(inherited: str) -> None:
    """The start-up hook's way in, with what `run` or `install` left in the environment."""
    if not _governors:
        only_warnings()
        _start(inherited_settings(inherited))


def _start(settings: RunSettings) -> Governor:
    with _lock:
        if not _governors:
            _patch()
        _governors.append(governor := Governor(settings))
    return governor


def _stop(governor: Governor) -> None:
    with _lock:
        _governors.remove(governor)
        if not _governors:
            _patches.close()


def _patch() -> None:
    sessions = ort().InferenceSession
    note_options(_patches)
    hide_plugins(_patches, on_new_plugin=_forget_machine)
    # The constructor, `set_providers` and ONNX Runtime's own retries all come through this method.
    _patches.method(sessions, "_create_inference_session", _build)
    if hasattr(sessions, "_from_initialized_c_session"):
        _patches.method(ort().ModelPackageComponentContext, "create_session", _from_package)


def _build(unpatched: Callable[..., None], session: Any, *arguments: Any, **keywords: Any) -> None:
    in_force = _governors[-1:]  # another thread may be undoing it
    if in_force and (SessionView.of(session) or not called_by_ortpolicy()):
        in_force[0].build(unpatched, session, *arguments, **keywords)
    else:
        unpatched(session, *arguments, **keywords)


def _from_package(unpatched: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    for governor in _governors[-1:]:
        governor.warn("ONNX Runtime builds the sessions of a model package itself, so they are not governed")
    return unpatched(*arguments, **keywords)


def _forget_machine() -> None:
    for governor in _governors:
        governor.forget_machine()


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
