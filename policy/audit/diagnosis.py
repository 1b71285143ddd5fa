"""A diagnosis reads a history, and says where its model runs, since when and why, and what has changed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import Literal

from ..engine.candidates import FIT, PIN
from ..engine.catalog import CPU_EP
from ..engine.errors import InputError
from ..engine.explain import cause
from ..engine.inventory import Inventory
from ..engine.kinds import short_ep
from ..engine.plan import candidate_id
from .changes import Change, compare
from .history import Calls, Streak, UsageSummary
from .inputs import Archive, distrusting
from .starts import HEALTHY, Outcome, PlanSummary

Loss = Literal["lost", "denied"]
State = Literal[Outcome, Loss, "idle", "refused", "died", "stale", "outdated", "ungoverned", "unrecorded"]


@dataclass(kw_only=True, slots=True)
class ModelStatus:
    """A row describes one model of one service on one host, or with an empty `model` the service itself.

    Folders with the same host name count as one host. Each worker, context, set of pins and calling package
    is followed apart, and the row shows the latest of them that is degraded, or else the latest.

    Attributes:
        service: It is null for the records of release 0.1.0.
        package: The package that built the session, in a governed program.
        file: The model's file.
        now: Where it runs. With none, it has no session.
        since: When it came there, or into its trouble.
        before: Where it ran until then.
        wanted: The plan that failed, or that was lost or denied.
        changed: What differs from the last start that worked there or, on a healthy row, the latest change
            that bore on this model. A new policy that leaves its plan as it was is none.
        changed_at: When it first started with those changes.
        policy_before: The policy's revision or digest until then, if that was another one.
        policy_after: The one that took its place, which may be older than `revision`.
        rule_edits: The rules that it added, edited or removed.
        usage: The calls of the period, in all its processes.
        usage_before: The part of those that the sessions from before the change served.
        usage_after: The part that sessions have served since.
        processes: How many are alive.
        revisions: The revisions that those run, with a digest for a policy that has none.
    """

    host: str
    service: str | None
    model: str
    package: str | None = None
    file: str | None = None
    state: State
    degraded: bool = False
    now: PlanSummary | None = None
    since: str
    before: PlanSummary | None = None
    wanted: PlanSummary | None = None
    why: tuple[str, ...] = ()
    changed: tuple[Change, ...] = ()
    changed_at: str | None = None
    revision: str | None
    policy_digest: str
    policy_before: str | None = None
    policy_after: str | None = None
    rule_edits: tuple[str, ...] = ()
    decision_id: str = ""
    last_time: str
    usage: UsageSummary | None = None
    usage_before: UsageSummary | None = None
    usage_after: UsageSummary | None = None
    processes: int = 0
    revisions: tuple[str, ...] = ()


def diagnose(archive: Archive, streaks: Sequence[Streak]) -> ModelStatus:
    """Return the row of one use, from its streaks in the order of time."""
    diagnosis = _Diagnosis(archive, streaks[::-1])
    row, now = diagnosis.row, streaks[-1]
    try:
        with distrusting(now.record):
            diagnosis.explain()
    except InputError as error:
        row.why += (f"the log cannot say more: {error.diagnostics[0].message}",)
        if not now.trouble and now.record.ep == CPU_EP and diagnosis.former():
            row.state = "lost"
    row.degraded = row.state not in HEALTHY
    return row


class _Diagnosis:
    """A diagnosis fills in a row. Its streaks run from the latest back."""

    def __init__(self, archive: Archive, streaks: Sequence[Streak]) -> None:
        self._archive, self._streaks = archive, streaks
        self._now = now = streaks[0]
        here, record = list(takewhile(lambda each: each.place == now.place, streaks)), now.record
        # What changed is read from the first start that went as the latest did.
        *_, self._arrival = takewhile(lambda each: each.trouble == now.trouble, here)
        *_, alike = takewhile(lambda each: now.outcome in (*HEALTHY, each.outcome), here)
        self._worked = [each for each in streaks if each.plan and not each.trouble]
        self._left = next((each for each in streaks if each.place not in (None, now.place)), None)
        self.row = ModelStatus(
            host=record.host,
            service=record.service,
            model=record.model,
            package=record.package,
            file=archive.file(now.folder, now.inputs, record.variant),
            state=now.outcome,
            now=now.plan,
            since=alike.since,
            before=now.wanted if now.outcome == "moved" else self._left.plan if self._left else None,
            wanted=now.wanted,
            why=tuple(now.reasons()),
            revision=record.revision,
            policy_digest=record.policy_digest,
            decision_id=record.decision_id,
            last_time=record.time,
        )

    def explain(self) -> None:
        if self._now.trouble:
            self._explain_trouble()
        elif not self._explain_loss():
            self._explain_move()
            self._find_latest_change()

    def former(self) -> Streak | None:
        """Return its last good streak on another EP or device, unless that was the CPU EP."""
        former = next((each for each in self._worked if each.target != self._now.target), None)
        return former if former and former.record.ep != CPU_EP else None

    def _explain_trouble(self) -> None:
        row = self.row
        same = [each for each in self._worked if row.wanted and each.target == row.wanted.target]
        if baseline := next(iter(same + self._worked), None):
            if row.wanted is None:
                row.wanted = baseline.plan
                row.why += self._fate(baseline)[1]
            self._compare(baseline, self._arrival, row.wanted)

    def _explain_loss(self) -> bool:
        """A move from the CPU to an accelerator is no loss, and nor is one to another card of the same EP."""
        if (former := self.former()) is None:
            return False
        row, (state, why) = self.row, self._fate(former)
        was, now = self._hardware(former), self._hardware(self._now)
        if state is None or was == now or (was[1] == "cpu" and now[1] != "cpu"):
            return False
        row.state, row.before, row.wanted = state, former.plan, former.plan
        row.why = tuple(dict.fromkeys(why + row.why))
        self._compare(former, self._arrival, former.plan)
        return True

    def _explain_move(self) -> None:
        row, left = self.row, self._left
        if left and row.now and left.wanted and left.wanted.target == row.now.target:
            row.why = (f"{row.now.text} works again", *row.why)
            self._compare(left, self._arrival, row.now)
        elif left:
            row.why = self._fate(left)[1] + row.why
            self._compare(left, self._arrival, left.plan)

    def _find_latest_change(self) -> None:
        """A change since it came here, or one that ended a failure here, is later news than the move."""
        here = takewhile(lambda each: each.place in (None, self._now.place), self._streaks)
        for later, earlier in pairwise(here):
            if self._compare(earlier, later, self.row.now, only_news=True):
                return

    def _compare(
        self, then: Streak, now: Streak, plan: PlanSummary | None, *, only_news: bool = False
    ) -> bool:
        """Put in the row what changed and what that cost, and tell whether there was anything to put."""
        row, found = self.row, compare(self._archive, then, now, plan, only_news=only_news)
        if only_news and not (found.changed or (found.policy_before and then.result != now.result)):
            return False
        (row.changed, row.policy_before, row.policy_after, row.rule_edits), row.changed_at = found, now.since
        served = [each for each in self._streaks if each.plan and each.record.time <= then.record.time]
        alike = takewhile(lambda each: each.footing == served[0].footing, served)
        before = Calls.total(each.calls for each in alike)
        after = Calls.total(each.calls for each in self._streaks if each.record.time >= now.record.time)
        row.usage_before = UsageSummary.of(before) if before.calls and after.calls else None
        row.usage_after = UsageSummary.of(after) if row.usage_before else None
        return True

    def _fate(self, then: Streak) -> tuple[Loss | None, tuple[str, ...]]:
        """Say what the latest decision makes of a plan that was used before."""
        now, plan = self._now, then.plan
        assert plan is not None
        decision = self._archive.decision(now.folder, now.inputs, now.record.request)
        rivals = [each for each in decision.candidates if (each.ep, each.device) == plan.target]
        if not rivals:
            causes = _causes_of_absence(plan, self._inventory(then), decision.inventory)
            return "lost", (f"{short_ep(str(plan.ep))} on {plan.device} is gone", *causes)
        standing = next((each for each in rivals if candidate_id(each) == then.place), None)
        if standing is None and now.target == plan.target:
            return None, (f"{plan.text} is no longer a candidate",)
        standing = standing or rivals[0]
        why = (f"{standing}: {cause(standing)}",) if standing.rule else ()
        if standing.rank is not None or standing.rule == PIN:
            return None, why
        return "lost" if standing.rule == FIT else "denied", why

    def _hardware(self, streak: Streak) -> tuple[str | None, str | None]:
        """Return the EP, and the type of its device."""
        types = {device.id: device.type for device in self._inventory(streak).devices}
        return streak.record.ep, types.get(streak.record.device or "")

    def _inventory(self, streak: Streak) -> Inventory:
        return self._archive.inventory(streak.folder, streak.inputs) if streak.inputs else Inventory()


def _causes_of_absence(plan: PlanSummary, then: Inventory, now: Inventory) -> list[str]:
    causes = [
        *(str(each) for each in now.obstacles if each.ep in (None, plan.ep)),
        *(each.reason for each in now.unclaimed if each.device == plan.device),
        *(problem for problem in now.problems if problem not in then.problems),
    ]
    if any((plugin.ep, plugin.stage) == (plan.ep, "not_found") for plugin in now.plugins):
        return ["its plugin is not found", *causes]
    # A device that only its EP knows of goes when the EP does, so this comes last.
    return causes or ["the device is not found"] * all(device.id != plan.device for device in now.devices)
