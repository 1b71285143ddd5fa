"""This module remembers the machine, models and decisions, since some programs build for each query."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from weakref import WeakSet

from ..api.inventories import ask_eps, discover
from ..api.models import load_opened_model
from ..engine.inventory import Inventory
from ..engine.model import Model
from ..engine.policy import Decision, ruleset_of
from ..storage.changes import FileState, state_if_any
from ..storage.locks import Lock
from .run_settings import RunSettings

_KEPT_MODELS, _KEPT_DECISIONS = 64, 16


class _Remembered(NamedTuple):
    """Holds a decision, and the states of the paths from which a `models` rule took its variants."""

    decision: Decision
    states: dict[str, FileState | None]

    def is_current(self) -> bool:
        settled = all(state.settled for state in self.states.values() if state)
        return settled and all(state_if_any(path) == state for path, state in self.states.items())


@dataclass(eq=False)
class OpenedModel:
    """Holds a model that the program opened, the machine with the EPs' answers on it, and its decisions."""

    key: object
    model: Model
    inventory: Inventory
    decisions: dict[str, _Remembered] = field(default_factory=dict)


class Decisions:
    """Discovers the machine once, reads an unchanged model once, and decides equal requests once."""

    def __init__(self, settings: RunSettings) -> None:
        self._settings = settings
        self._lock = Lock()
        self._policy = settings.policy  # All that is remembered was worked out under this one.
        self._machine: Inventory | None = None
        self._files: dict[object, OpenedModel] = {}
        # To remember bytes is to keep them alive, so they are remembered only while a session has them.
        self._in_memory: WeakSet[OpenedModel] = WeakSet()

    def machine(self) -> Inventory:
        with self._lock:
            self._keep_up()
            if self._machine is None:
                self._machine = discover(self._settings.policy)
            return self._machine

    def forget(self) -> None:
        """Start afresh, as when the program has loaded a plugin and there is more to choose from."""
        with self._lock:
            self._machine, self._files, self._in_memory = None, {}, WeakSet()

    def open(self, source: str | bytes, weights_folder: str | None) -> OpenedModel:
        """Read a model, or recall it. Raises InputError if the file cannot be opened."""
        with self._lock:
            if isinstance(source, bytes):
                return self._open_bytes(source, weights_folder)
            return self._open_file(source, weights_folder)

    def renewed(self, opened: OpenedModel) -> OpenedModel:
        """Return the same content under the policy now in force, whatever lies at the model's path by now."""
        settings = self._settings
        inventory = ask_eps(self.machine(), settings.policy, [opened.model], settings.context)
        return replace(opened, inventory=inventory, decisions={})

    def decide(self, opened: OpenedModel, caller: dict[str, Any], keep: str | None = None) -> Decision:
        """Decide a request. `keep` says why no other variant may replace the program's file."""
        key = repr((caller, keep, self._settings.worker_number()))  # A forked worker has a number of its own.
        with self._lock:
            known = opened.decisions.get(key)
            if known is None or not known.is_current():
                _keep(opened.decisions, key, known := self._decide(opened, caller, keep), _KEPT_DECISIONS)
        return known.decision

    def _decide(self, opened: OpenedModel, caller: dict[str, Any], keep: str | None) -> _Remembered:
        settings = self._settings
        if not ruleset_of(settings.policy).models:
            return _Remembered(settings.decide(opened.inventory, opened.model, caller), {})
        from ..models.supply import watched_paths, with_variants

        request = {"context": settings.context, "workers": settings.workers, "caller": caller}
        model = with_variants(settings.policy, opened.inventory, opened.model, keep=keep, **request)
        inventory = ask_eps(self.machine(), settings.policy, [model], settings.context)
        decision = settings.decide(inventory, model, caller)
        return _Remembered(decision, {path: state_if_any(path) for path in watched_paths(decision)})

    def _keep_up(self) -> None:
        """Start afresh after a reload, but discover again only for another catalog.

        The program's own sessions have filled their devices by now, which must not count against them.
        """
        if (policy := self._settings.policy) is not self._policy:
            same_eps = ruleset_of(policy).catalog == ruleset_of(self._policy).catalog
            machine, self._policy = self._machine if same_eps else None, policy
            self.forget()
            self._machine = machine

    def _open_bytes(self, content: bytes, weights_folder: str | None) -> OpenedModel:
        key = content, weights_folder  # Comparing bytes is many times as quick as hashing them.
        if (opened := next((each for each in list(self._in_memory) if each.key == key), None)) is None:
            opened = self._read(key, content, weights_folder)
            if _is_one_file(opened.model, len(content)):
                self._in_memory.add(opened)
        return opened

    def _open_file(self, path: str, weights_folder: str | None) -> OpenedModel:
        key, state = None, state_if_any(path)
        if state and state.settled:
            with suppress(OSError):  # The working directory may have been deleted.
                key = state, path, os.getcwd(), weights_folder  # noqa: PTH109 (pathlib is slow)
        if (opened := self._files.get(key)) is None:
            opened = self._read(key, path, weights_folder)
            if key and _is_one_file(opened.model, key[0].size):
                _keep(self._files, key, opened, _KEPT_MODELS)
        return opened

    def _read(self, key: object, source: str | bytes, weights_folder: str | None) -> OpenedModel:
        model, settings = load_opened_model(source, weights_folder=weights_folder), self._settings
        return OpenedModel(key, model, ask_eps(self.machine(), settings.policy, [model], settings.context))


def _is_one_file(model: Model, size: int) -> bool:
    """Tell whether the model has no weights in other files, of which a key says nothing."""
    return [variant.size for variant in model.variants] == [size]


def _keep(kept: dict[Any, Any], key: object, value: object, limit: int) -> None:
    kept[key] = value
    if len(kept) > limit:
        del kept[next(iter(kept))]
