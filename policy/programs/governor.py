"""A governor decides, builds and records each session that a program asks for."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from ..api.models import load_model
from ..api.sessions import apply_into
from ..audit.events import WARNING, report
from ..engine.caller import CALLER
from ..engine.catalog import CPU_EP
from ..engine.errors import InputError
from ..engine.inventory import Inventory
from ..engine.policy import Decision, evaluation_of, ruleset_of
from ..engine.request import AskedProvider
from ..engine.settings import Key
from ..models.integrity import verify
from ..ort.hidden_plugins import HiddenPlugins
from ..ort.listing import REMOTE_EP, available_providers
from ..ort.patches import calling_package
from ..ort.private import BuildCall
from ..ort.recorder import Setup
from ..ort.request import SessionRequest
from ..ort.session import PlanError
from ..ort.view import SessionView
from ..sessions.attempts import is_first_choice
from ..sessions.content import why_gone
from ..sessions.moving import Mover
from ..sessions.outcomes import ApplyError
from ..storage.environment import variable
from .decisions import Decisions, OpenedModel
from .run_settings import RunSettings

_ATTRIBUTE = "_ortpolicy_governed"


class Governed(NamedTuple):
    """Says what a session was decided for. The session holds this, and so keeps its model remembered."""

    opened: OpenedModel
    caller: dict[str, Any]
    decision: Decision
    keep: str | None  # This says why no other variant may replace its file.

    @staticmethod
    def of(session: Any) -> Governed | None:
        governed: Governed | None = vars(session).get(_ATTRIBUTE)
        return governed


class Governor:
    """Enforces one policy. `sessions` holds those that it built and that the program still has, by `id`."""

    def __init__(self, settings: RunSettings, plugins: HiddenPlugins) -> None:
        self.settings, self.decisions, self._plugins = settings, Decisions(settings), plugins
        self.sessions: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._said: set[str] = set()
        self._warned_of_fork = False
        self.reloader = None
        if settings.reload is not None:
            from .reloading import Reloader

            self.reloader = Reloader(settings, self._live_sessions, self._follow)

    def build(self, call: BuildCall) -> BaseException | None:
        """Make the native part of a program's session. Return its first choice's error, if that failed."""
        if self.reloader is not None:
            self.reloader.before_build()
        self.decisions.machine()  # This loads the plugins, which the program may name.
        request = SessionRequest(call, self._plugins, self._offered_plugins())
        try:
            opened = self.decisions.open(request.source, request.weights_folder)
            settings = request.settings()
        except (InputError, TypeError):
            _fail_as_alone(request)
            raise
        asked = request.providers(opened.inventory)
        self._warn_of_what_is_lost(request, asked, opened.inventory)
        # A session stays its builder's, whoever gives it other providers later.
        earlier = Governed.of(call.session)
        package = earlier.caller["package"] if earlier else calling_package()
        caller = {"package": package, "providers": list(map(vars, asked)), **settings}
        keep = "the program hands over weights or settings for its own file" if request.configure() else None
        decision = self.decisions.decide(opened, caller, keep)
        self.explain(decision)
        names = [provider.name for provider in asked]
        self._apply(call, request, decision, names)
        SessionView(names, request.options, list(_ruled(decision)), self._plugins).attach(call.session)
        vars(call.session)[_ATTRIBUTE] = Governed(opened, caller, decision, keep)
        self.sessions[id(call.session)] = call.session
        if folder := variable("ORTPOLICY_CAPTURE"):
            from .capture import record

            record(call.session, decision, folder)
        mover = Mover.of(call.session)
        if mover and mover.attempts.first_error and _won_as_asked(decision):
            return request.as_alone(mover.attempts.first_error)
        return None

    def explain(self, decision: Decision) -> None:
        if self.settings.explain:
            print(decision.explain(), end="\n\n", file=sys.stderr, flush=True)

    def warn(self, message: str) -> None:
        """Say once that something escapes the policy."""
        if message not in self._said:
            self._said.add(message)
            report("ungoverned", WARNING, message=message)
            self.settings.record("ungoverned", message)

    def warn_of_fork(self) -> None:
        """Say once that a forked child has a session without its threads or its device."""
        if self._warned_of_fork:
            return
        for governed in filter(None, map(Governed.of, self._live_sessions())):
            if not survives_fork(governed.decision):
                self._warned_of_fork = True
                message = (
                    f"the process forked after it built a session for {governed.decision.model.name}, so the "
                    "child may hang or crash; build sessions after the fork (in gunicorn, without "
                    "`--preload`), or use multiprocessing's `spawn`"
                )
                report("forked", WARNING, message=message)
                return

    def _offered_plugins(self) -> list[str]:
        """Name the plugins whose path the rules give. One that is merely installed must change no program."""
        return [
            ep.name for ep in ruleset_of(self.settings.policy).catalog.eps if ep.plugin and ep.plugin.path
        ]

    def _live_sessions(self) -> list[Any]:
        """List the sessions. Unlike `sessions.values()`, this is safe while another thread builds one."""
        return [session for ref in self.sessions.valuerefs() if (session := ref()) is not None]

    def _follow(self, session: Any, mover: Mover) -> str | None:
        """Bring a live session under the policy in force. Return why it cannot move, or None."""
        governed = Governed.of(session)
        if governed is None or governed.decision.policy is self.settings.policy:
            return None
        opened = self.decisions.renewed(governed.opened)
        decision = self.decisions.decide(opened, governed.caller, governed.keep or _why_gone(opened))
        self.explain(decision)
        if (why_stale := mover.follow(decision)) is None and Mover.of(session) is mover:
            vars(session)[_ATTRIBUTE] = governed._replace(opened=opened, decision=decision)
            SessionView.of(session).ruled_anew(list(_ruled(decision)))
        return why_stale

    def _apply(self, call: BuildCall, request: SessionRequest, decision: Decision, asked: list[str]) -> None:
        def insists(error: PlanError) -> bool:
            """Tell whether the program would get this error alone. It may have a fallback of its own."""
            if error.observed.providers:  # ONNX Runtime built the session, and would hand it out.
                return False
            if not call.may_fall_back:
                return True
            if error.__cause__ is None or any(_ruled(decision)):  # A probe or a rule may be to blame.
                return False
            return not call.falls_back_from(request.as_alone(error.__cause__))

        own_ep = decision.plan.ep if decision.plan and _won_as_asked(decision) else None
        setup, settings = Setup(request.configure(), own_ep), self.settings
        setup.own_options = call.options
        try:
            apply_into(
                call.session,
                decision,
                setup,
                insists=insists,
                audit=settings.audit,
                audit_best_effort=settings.audit_best_effort,
            )
        except ApplyError as error:
            # The program may expect the very error that it would get alone.
            failed = {attempt.plan.ep for attempt in error.attempts if attempt.outcome == "failed"}
            if CPU_EP in failed:
                _fail_as_alone(request, asked)
            elif error.__cause__ is not None and not failed.isdisjoint(asked):
                raise request.as_alone(error.__cause__) from None
            raise
        finally:
            setup.own_options = None

    def _warn_of_what_is_lost(
        self, request: SessionRequest, asked: Sequence[AskedProvider], inventory: Inventory
    ) -> None:
        if not request.is_whole:
            self.warn("of `SessionOptions` made before `install` or by native code, only the fields are kept")
        placed = {name for entry in inventory.ep_devices for name in (entry.ep, entry.ort_name)} | {REMOTE_EP}
        for name in {provider.name.partition(".")[0] for provider in asked} - placed:
            if name in available_providers() and name not in self._plugins.names():
                self.warn(f"the program asks for {name}, which has no device here; see `ortpolicy devices`")


def retry_as_a_move(session: Any, error: Exception, eps: list[str]) -> bool:
    """Take over ONNX Runtime's own retry after a failed run, if the session is one that we built."""
    if (mover := Mover.of(session)) is not None:
        mover.retry_after(error, eps)
    return mover is not None


def _fail_as_alone(request: SessionRequest, asked: Sequence[str] = ()) -> None:
    """If the session fails without ortpolicy too, raise that error, with a note if the file is damaged."""
    try:
        request.fail_as_alone(asked)
    except Exception as error:
        try:
            load_model(request.source)
        except InputError as diagnosis:
            error.add_note(f"ortpolicy: {diagnosis}")
        raise error from None


def _won_as_asked(decision: Decision) -> bool:
    return any(map(is_first_choice, evaluation_of(decision).ranked[:1]))


def survives_fork(decision: Decision) -> bool:
    """Tell whether a session runs on its caller's thread alone, and so has nothing to lose."""
    assert decision.plan is not None
    settings = decision.plan.session
    alone = settings.get("intra_op_num_threads") == 1 and settings.get("execution_mode") != "ORT_PARALLEL"
    return alone and decision.plan.ep == CPU_EP


def _why_gone(opened: OpenedModel) -> str | None:
    """Tell whether a deployment replaced the model. The files beside it are then variants of the new one."""
    try:
        verify(opened.model.variants[0])
    except InputError as error:
        return why_gone(error)
    return None


def _ruled(decision: Decision) -> Iterator[Key]:
    """List the settings that the user's rules made for the winner."""
    winner = evaluation_of(decision).winner
    assert winner is not None
    for key, offer in winner.stack[0].chosen.items():
        if len(key) == 2 and not offer.rule.builtin and offer.rule.id != CALLER:
            yield key
