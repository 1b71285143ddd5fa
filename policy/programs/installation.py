"""This module puts a policy in force for this process, and takes it away again."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial

from ..api.models import again_if_replaced
from ..audit.events import only_warnings
from ..ort.hidden_plugins import HiddenPlugins
from ..ort.library import require
from ..ort.patches import Patches
from ..ort.prepared import watch_seed
from ..ort.private import BuildCall, check_private_names, intercept
from ..ort.recorder import record_all_options
from ..ort.view import answer_from_views
from ..storage.locks import Lock
from .governor import Governor, retry_as_a_move
from .hook.sitecustomize import GENAI, ImportWatcher
from .interrupts import whole_imports
from .run_settings import RunSettings, inherited_settings


class _Installation:
    """Holds all that changes in a process while a policy is in force. Of several, the last one governs."""

    def __init__(self) -> None:
        self._lock = Lock()
        self.governors: list[Governor] = []
        self._patches = Patches()
        self._plugins: HiddenPlugins | None = None

    def start(self, settings: RunSettings) -> Governor:
        check_private_names()  # This comes first, so that no program is half governed.
        with self._lock:
            self._plugins = self._plugins or HiddenPlugins(self._patches, self._forget_machine)
            self.governors.append(governor := Governor(settings, self._plugins))
            if len(self.governors) == 1:
                self._patch(governor)
        return governor

    def stop(self, governor: Governor) -> None:
        if governor.reloader is not None:
            governor.reloader.stop()
        with self._lock:
            self.governors.remove(governor)
            if not self.governors:
                self._reset()

    def _reset(self) -> None:
        self._patches.remove()
        self._patches, self._plugins = Patches(), None

    def _patch(self, first: Governor) -> None:
        def in_force() -> Governor:
            return (self.governors[-1:] or [first])[0]  # Another thread may be undoing it.

        def build(call: BuildCall) -> BaseException | None:
            with whole_imports():
                return again_if_replaced(call.model, partial(in_force().build, call))

        record_all_options(self._patches)
        answer_from_views(self._patches)
        intercept(
            self._patches,
            build=build,
            retry=retry_as_a_move,
            escape=lambda message: in_force().warn(message),
        )
        if GENAI in sys.modules:
            self._patch_genai(in_force)
        else:
            sys.meta_path.insert(0, watcher := ImportWatcher(GENAI, lambda: self._patch_genai(in_force)))
            self._patches.on_removal(lambda: sys.meta_path.remove(watcher))

    def _patch_genai(self, in_force: Callable[[], Governor]) -> None:
        from ..ort.genai import Genai
        from .genai import build

        Genai(
            sys.modules[GENAI],
            self._patches,
            build=lambda *arguments: build(in_force(), *arguments),
            escape=lambda message: in_force().warn(message),
            on_new_plugin=self._forget_machine,
        )

    def _forget_machine(self) -> None:
        for governor in self.governors:
            governor.decisions.forget()

    def after_fork(self) -> None:
        forker = sys._getframe().f_back
        if forker is None or forker.f_globals.get("__name__") != "subprocess":  # It only starts a program.
            for governor in self.governors:
                governor.warn_of_fork()


_installation = _Installation()
if sys.platform != "win32":
    os.register_at_fork(after_in_parent=_installation.after_fork)


def put_in_force(settings: RunSettings) -> ExitStack:
    """Govern this process and its Python children, until the result is closed."""
    settings.record_start()
    variables = settings.variables(os.environ)
    undo = ExitStack()
    # Under `run`, importing ONNX Runtime puts that command's policy in force, and this one then outranks it.
    governor = _installation.start(settings)
    undo.callback(_installation.stop, governor)
    undo.callback(_set_variables, {name: os.environ.get(name) for name in variables})
    _set_variables(variables)
    return undo


def resume(inherited: str) -> None:
    """The start-up hook comes in here, with what `run` or `install` left in the environment."""
    require()  # If the program has imported only GenAI, this import brings the hook here a second time.
    if not _installation.governors:
        only_warnings()
        watch_seed(Patches())
        _installation.start(inherited_settings(inherited))


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
