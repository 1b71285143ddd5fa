"""Deciding, building and recording each session that a program asks for."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..api.inventories import ask_eps, discover
from ..api.models import load_opened_model
from ..api.sessions import apply_into
from ..audit.events import WARNING, report
from ..engine.catalog import CPU_EP
from ..engine.errors import InputError
from ..engine.inventory import Inventory
from ..engine.model import InMemory, Model
from ..engine.policy import Decision
from ..engine.request import AskedProvider
from ..models.variant_options import WEIGHTS_FOLDER
from ..ort.listing import available_providers
from ..sessions.outcomes import ApplyError
from ..storage.environment import variable
from ..storage.locks import Lock
from .asked import AskedOptions, were_noted
from .patches import calling_package
from .providers import added_providers, named_providers
from .run_settings import RunSettings
from .sight import INERT_EP, SessionView, hidden

_KEPT_MODELS, _KEPT_DECISIONS = 64, 16
_KEPT_BYTES = 2**27  # of a model in memory: remembering it keeps it alive
_SETTLED_NS = 2 * 10**9  # within a tick of a file system's clock, a file can change and look the same


@dataclass
class _Known:
    """A model that the program has opened, and what was decided for it, by caller."""

    model: Model
    inventory: Inventory
    decisions: dict[str, Decision] = field(default_factory=dict)


class Governor:
    """One policy in force. It discovers the machine at the first session, and decides equal requests once."""

    def __init__(self, settings: RunSettings) -> None:
        self._settings = settings
        self._lock = Lock()
        self._inventory: Inventory | None = None
        self._known: dict[object, _Known] = {}
        self._said: set[str] = set()

    def build(
        self,
        unpatched: Callable[..., None],
        session: Any,
        providers: Any,
        provider_options: Any,
        disabled_optimizers: Iterable[str] | None = None,
    ) -> None:
        """Stands in for the method that builds a session's native part, at first and in `set_providers`."""
        session._fallback_providers = [CPU_EP]  # for ONNX Runtime's retry, if the arguments are wrong
        options = AskedOptions.of(session._sess_options_initial)
        source = session._model_bytes if session._model_path is None else session._model_path
        known = self._open(source, options)
        if isinstance(known, InputError):
            unpatched(session, [CPU_EP], None)  # raises what the program expects of a missing file
            raise known
        asked = named_providers(providers, provider_options)
        asked = asked or added_providers(options.provider_calls, known.inventory, known.model)
        self._warn_of_what_is_lost(session, asked, known.inventory)
        # A session stays its builder's, whoever gives it other providers later.
        package = view.package if (view := SessionView.of(session)) else calling_package()
        caller = {
            "package": package,
            "providers": [vars(provider) for provider in asked],
            "session": options.session(disabled_optimizers),
            "config": options.config,
        }
        decision = self._decide(known, caller)
        if self._settings.explain:
            print(decision.explain(), end="\n\n", file=sys.stderr, flush=True)
        self._apply(session, decision, asked, options)
        SessionView(package, asked, options, decision).attach(session)
        if folder := variable("ORTPOLICY_CAPTURE"):
            from .capture import record

            record(session, decision, folder)

    def forget_machine(self) -> None:
        """The program has loaded a plugin, so there is more to choose from."""
        with self._lock:
            self._inventory, self._known = None, {}

    def warn(self, message: str) -> None:
        """Say once that something escapes the policy."""
        if message not in self._said:
            self._said.add(message)
            report("ungoverned", WARNING, message=message)

    def _open(self, source: str | bytes, options: AskedOptions) -> _Known | InputError:
        weights_folder = options.config.get(WEIGHTS_FOLDER)
        state = _state(source)
        with self._lock:
            if known := self._known.get((state, weights_folder)):
                return known
            try:
                model = load_opened_model(source, weights_folder=weights_folder)
            except InputError as error:
                return error
            known = _Known(model, self._inventory_for(model))
            (variant,) = model.variants
            # `state` says nothing of weights in other files, which count towards the variant's size.
            if state is not None and variant.size == state[0]:
                if isinstance(source, bytes):
                    self._known = {key: each for key, each in self._known.items() if not _in_memory(each)}
                _keep(self._known, (state, weights_folder), known, _KEPT_MODELS)
            return known

    def _inventory_for(self, model: Model) -> Inventory:
        policy, context = self._settings.policy, self._settings.context
        if self._inventory is None:
            self._inventory = discover(policy)
        return ask_eps(self._inventory, policy, [model], context)

    def _decide(self, known: _Known, caller: dict[str, Any]) -> Decision:
        key = repr(caller)
        with self._lock:
            if (decision := known.decisions.get(key)) is None:
                decision = self._settings.decide(known.inventory, known.model, caller)
                _keep(known.decisions, key, decision, _KEPT_DECISIONS)
        return decision

    def _apply(
        self, session: Any, decision: Decision, asked: Sequence[AskedProvider], options: AskedOptions
    ) -> None:
        names = [provider.name for provider in asked]
        # A program that turned ONNX Runtime's fallback off wants its first provider, or an error.
        insists = not session._enable_fallback and decision.plan and names[:1] == [decision.plan.ep]
        try:
            apply_into(
                session,
                decision,
                fallback=not insists,
                audit=self._settings.audit,
                audit_best_effort=self._settings.audit_best_effort,
                configure=options.configure(),
            )
        except ApplyError as error:
            as_asked = any(attempt.plan.ep in (*names, CPU_EP) for attempt in error.attempts)
            if not as_asked or error.__cause__ is None:
                raise
            # It fails without ortpolicy too, and the program may expect this very error.
            raise error.__cause__ from None

    def _warn_of_what_is_lost(
        self, session: Any, asked: Sequence[AskedProvider], inventory: Inventory
    ) -> None:
        if not were_noted(session._sess_options_initial):
            self.warn("of `SessionOptions` made before `install`, only the fields are kept; call it earlier")
        if session._read_config_from_model:
            self.warn("the settings inside a model are not read; put them in an `options` rule")
        placed = {name for entry in inventory.ep_devices for name in (entry.ep, entry.ort_name)} | {INERT_EP}
        for name in {provider.name.partition(".")[0] for provider in asked} - placed:
            if name in available_providers() and name not in hidden():
                self.warn(f"the program asks for {name}, which has no device here; see `ortpolicy devices`")


def _state(source: str | bytes) -> tuple[Any, ...] | None:
    """The model's size, and more that is equal only for the same model. None if nothing tells that."""
    if isinstance(source, bytes):
        return (len(source), _Content(source)) if len(source) <= _KEPT_BYTES else None
    try:
        status, path = os.stat(source), os.path.abspath(source)  # noqa: PTH100, PTH116 (the same text each time)
    except (OSError, ValueError):
        return None
    if time.time_ns() - status.st_ctime_ns < _SETTLED_NS:
        return None
    return status.st_size, path, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


@dataclass(frozen=True)
class _Content:
    """Bytes as a key. Comparing them is many times as quick as hashing them."""

    content: bytes = field(hash=False)


def _in_memory(known: _Known) -> bool:
    return isinstance(known.model.variants[0].files[0].path, InMemory)


def _keep(kept: dict[Any, Any], key: object, value: object, limit: int) -> None:
    kept[key] = value
    if len(kept) > limit:
        del kept[next(iter(kept))]
