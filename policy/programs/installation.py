"""This module puts a policy in force for this process, and takes it away again."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any

from ..api.models import again_if_replaced
from ..api.policies import PolicySource
from ..audit.events import only_warnings
from ..engine.request import ContextValues
from ..ort.hidden_plugins import HiddenPlugins
from ..ort.library import require
from ..ort.patches import Patches
from ..ort.prepared import watch_seed
from ..ort.private import WRAPPER_MODULE, BuildCall, check_private_names, intercept
from ..ort.recorder import record_all_options
from ..ort.request import hide_from_compilers
from ..ort.view import answer_from_views
from ..storage.files import StrPath
from ..storage.locks import Lock
from ..storage.threads import finished_before_exit
from .governor import Governor, retry_as_a_move
from .hook.sitecustomize import GENAI, ImportWatcher, start_governed
from .run_settings import RunSettings, inherited_settings, read_settings
from .signals import handlers_deferred

_lock = Lock()
_installation: _Installation | None = None


class _Installation:
    """Holds all that changes in a process while a policy is in force. Of several, the last one governs."""

    def __init__(self, settings: RunSettings) -> None:
        check_private_names()  # This comes first, so that no program is half governed.
        self.patches = patches = Patches()
        self.plugins = HiddenPlugins(patches, self._forget_machine)
        self.governors = [Governor(settings, self.plugins)]
        record_all_options(patches)
        self._has_genai = False
        self._at_each_import(WRAPPER_MODULE, self._patch_wrappers)
        self._at_each_import(GENAI, self._patch_genai)

    def _at_each_import(self, module: str, patch: Callable[[], None]) -> None:
        """Patch a module whenever it is new. A program may drop it from `sys.modules`, or reload it."""

        def patch_again() -> None:
            # If ortpolicy was dropped too, its next import patches the module, and must be the only one to.
            if getattr(sys.modules.get(__name__), "_installation", None) is self:
                patch()
                self.patches.reach_new_modules()

        if module in sys.modules:
            patch()
        sys.meta_path.insert(0, watcher := ImportWatcher(module, patch_again))
        self.patches.on_removal(partial(sys.meta_path.remove, watcher))

    def _patch_wrappers(self) -> None:
        answer_from_views(self.patches)
        hide_from_compilers(self.patches, self.plugins)
        intercept(self.patches, build=self._build, retry=retry_as_a_move, escape=self._warn)

    def _build(self, call: BuildCall) -> BaseException | None:
        with handlers_deferred(), finished_before_exit():
            return again_if_replaced(call.model, partial(self.governors[-1].build, call))

    def _warn(self, message: str) -> None:
        self.governors[-1].warn(message)

    def _patch_genai(self) -> None:
        from ..ort.genai import Genai
        from .genai import build

        def build_model(*arguments: Any) -> bool:
            with handlers_deferred():
                return build(self.governors[-1], *arguments)

        if not self._has_genai:  # Its classes are native ones, which a second import does not make anew.
            self._has_genai = True
            Genai(sys.modules[GENAI], self.patches, build_model, self._warn, self._forget_machine)

    def _forget_machine(self) -> None:
        for governor in self.governors:
            governor.decisions.forget()


def install(
    policy: PolicySource = None,
    *,
    audit: StrPath | None = None,
    audit_best_effort: bool = False,
    context: ContextValues | None = None,
    worker: int | None = None,
    workers: int | None = None,
    reload: float | None = None,
) -> AbstractContextManager[object]:
    """From now on, decide, verify and audit each `InferenceSession` of this process and its Python children.

    Args:
        policy: Rule files, folders, bundles or `builtin:` names, or what `load_policy` returned. By default
            `ORTPOLICY_POLICY`, else `builtin:default`.
        audit: A folder to record each session in. By default `ORTPOLICY_AUDIT`.
        audit_best_effort: Carry on with a warning if a record cannot be written.
        context: Values for the context keys that the policy declares.
        worker: This worker's number, from 0, which spreads workers over equal devices.
        workers: How many workers share the CPUs. Without `worker`, each takes the lowest free number.
        reload: Read the policy again every so many seconds, and move each live session whose plan changes.

    Returns:
        A context manager that undoes it. The policy is in force whether or not you enter it.

    Raises:
        InputError: The policy or an argument is wrong, or ONNX Runtime is not installed.
        AuditError: The audit folder takes no writes.
    """
    import subprocess

    settings = read_settings(
        policy,
        context=context,
        worker=worker,
        workers=workers,
        reload=reload,
        audit=audit,
        audit_best_effort=audit_best_effort,
    )
    settings.record_start()
    variables = settings.variables(os.environ)
    require()  # Under `run`, this import puts that command's policy in force, and this one then outranks it.
    undo, children = ExitStack(), Patches()
    undo.callback(_stop, _start(settings))
    undo.callback(_set_variables, {name: os.environ.get(name) for name in variables})
    undo.callback(children.remove)
    _set_variables(variables)
    children.method(subprocess.Popen, "__init__", start_governed)
    return undo


def resume(inherited: str) -> None:
    """Take up what `run` or `install` left in the environment. The start-up hook comes in here."""
    require()  # If the program has imported only GenAI, this import brings the hook here a second time.
    if _installation is None:
        only_warnings()
        _start(inherited_settings(inherited))
        assert _installation is not None
        watch_seed(_installation.patches)


def _start(settings: RunSettings) -> Governor:
    global _installation
    with _lock:
        if _installation is None:
            _installation = _Installation(settings)
        else:
            _installation.governors.append(Governor(settings, _installation.plugins))
        return _installation.governors[-1]


def _stop(governor: Governor) -> None:
    global _installation
    if governor.reloader is not None:
        governor.reloader.stop()
    with _lock:
        assert _installation is not None
        if _installation.governors == [governor]:  # It stays listed, for a build that is under way.
            _installation.patches.remove()
            _installation = None
        else:
            _installation.governors.remove(governor)


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _after_fork() -> None:
    forker = sys._getframe().f_back
    only_starts_a_program = forker is not None and forker.f_globals.get("__name__") == "subprocess"
    if _installation is not None and not only_starts_a_program:
        for governor in _installation.governors:
            governor.warn_of_fork()


if sys.platform != "win32":
    os.register_at_fork(after_in_parent=_after_fork)
