"""An account says why a model runs where it does and what has changed, from its stays and inputs."""

from __future__ import annotations

from itertools import pairwise, takewhile
from typing import Literal

from ..engine.candidates import FIT, PIN
from ..engine.catalog import CPU_EP
from ..engine.errors import InputError
from ..engine.explain import cause
from ..engine.inventory import Inventory
from ..engine.kinds import short_ep
from ..engine.standings import Standing
from .changes import RESTLESS, Change, changes, former_policy
from .inputs import Archive, distrusting
from .starts import Outcome, PlanSummary
from .stays import Stay

Loss = Literal["lost", "denied"]


class Account:
    """This is the account of one use's stays, which are in order.

    Attributes:
        now: The latest stay.
        since: When it came to its EP, device and variant.
        before: Where it ran until then.
        wanted: The plan that failed, or that was lost or denied.
        turn: The stays on either side of the change that `changed` and `policy_before` describe.
    """

    def __init__(self, archive: Archive, stays: list[Stay]) -> None:
        self._archive, self._stays = archive, stays
        self.now = now = stays[-1]
        here = list(takewhile(lambda stay: stay.identity == now.identity, reversed(stays)))
        # What changed is read from the first start that went as the latest did.
        *_, self._arrival = takewhile(lambda stay: stay.trouble == now.trouble, here)
        self._worked = [stay for stay in reversed(stays) if stay.plan and not stay.trouble]
        self._left = next(
            (stay for stay in reversed(stays) if stay.identity not in (None, now.identity)), None
        )

        self.state: Outcome | Loss = now.outcome
        self.since, self.why = here[-1].first, now.reasons
        self.before, self.wanted = self._left.plan if self._left else None, now.wanted
        self.changed: tuple[Change, ...] = ()
        self.policy_before: str | None = None
        self.turn: tuple[Stay, Stay] | None = None
        try:
            with distrusting(now.decision_id, now.release):
                if now.trouble:
                    self._explain_trouble()
                elif not self._explain_loss():
                    self._explain_move()
                    self._find_latest_change()
        except InputError as error:
            self.why += (f"the log cannot say more: {error.diagnostics[0].message}",)
            if not now.trouble and now.plan and now.plan.ep == CPU_EP and self._former():
                self.state = "lost"

    def _explain_trouble(self) -> None:
        if self.state == "moved":
            self.before = self.wanted
        wanted = self.wanted and self.wanted.target
        same = (stay for stay in self._worked if stay.plan and stay.plan.target == wanted)
        if (baseline := next(same, self._worked[0] if self._worked else None)) and baseline.plan:
            if self.wanted is None:
                self.wanted = baseline.plan
                self.why += self._fate(baseline, baseline.plan)[1]
            self._compare(baseline, self.wanted)

    def _explain_loss(self) -> bool:
        if (former := self._former()) and former.plan:
            state, why = self._fate(former, former.plan)
            if state and self._is_loss(former):
                self.state, self.before, self.wanted = state, former.plan, former.plan
                self.why = tuple(dict.fromkeys(why + self.why))
                self._compare(former, former.plan)
                return True
        return False

    def _explain_move(self) -> None:
        left, plan = self._left, self.now.plan
        if left is None or left.plan is None or plan is None:
            return
        if left.wanted and left.wanted.target == plan.target:
            self.why = (f"{plan.text} works again", *self.why)
            self._compare(left, plan)
        else:
            self.why = self._fate(left, left.plan)[1] + self.why
            self._compare(left, left.plan)

    def _find_latest_change(self) -> None:
        """A change since it came here is more recent news than the move."""
        stays = (stay for stay in reversed(self._stays) if stay.plan)
        for later, earlier in pairwise(takewhile(lambda stay: stay.identity == self.now.identity, stays)):
            assert later.plan is not None
            found = changes(self._archive, earlier, later, later.plan)
            news, policy = (
                [each for each in found if each.fact not in RESTLESS],
                former_policy(earlier, later),
            )
            if news or policy:
                self.changed, self.policy_before, self.turn = tuple(news), policy, (earlier, later)
                return

    def _former(self) -> Stay | None:
        """Return its last good stay on another EP or device, unless that was the CPU EP."""
        target = self.now.plan and self.now.plan.target
        former = next((stay for stay in self._worked if stay.plan and stay.plan.target != target), None)
        return former if target and former and former.plan and former.plan.ep != CPU_EP else None

    def _is_loss(self, former: Stay) -> bool:
        """A move from the CPU to an accelerator is no loss, and nor is one to another card of the same EP."""
        was, now = self._hardware(former), self._hardware(self.now)
        return was != now and not (was[1] == "cpu" and now[1] != "cpu")

    def _hardware(self, stay: Stay) -> tuple[str | None, str | None]:
        """Return the EP, and the type of its device."""
        assert stay.plan is not None
        types = {device.id: device.type for device in self._inventory(stay).devices}
        return stay.plan.ep, types.get(stay.plan.device or "")

    def _fate(self, then: Stay, plan: PlanSummary) -> tuple[Loss | None, tuple[str, ...]]:
        """Say what the latest decision makes of a plan that was used before."""
        now = self.now
        decision = self._archive.decision(now.folder, now.inputs, now.request)
        rivals = [each for each in decision.candidates if (each.ep, each.device) == plan.target]
        if not rivals:
            causes = _causes_of_absence(plan, self._inventory(then), decision.inventory)
            return "lost", (f"{short_ep(str(plan.ep))} on {plan.device} is gone", *causes)
        standing = next((each for each in rivals if _identity(each) == plan.identity), None)
        if standing is None and (now.plan and now.plan.target) == plan.target:
            return None, (f"{plan.text} is no longer a candidate",)
        standing = standing or rivals[0]
        why = (f"{standing}: {cause(standing)}",) if standing.rule else ()
        if standing.rank is not None or standing.rule == PIN:
            return None, why
        return "lost" if standing.rule == FIT else "denied", why

    def _compare(self, then: Stay, plan: PlanSummary) -> None:
        self.policy_before, self.turn = former_policy(then, self._arrival), (then, self._arrival)
        self.changed = tuple(changes(self._archive, then, self._arrival, plan))

    def _inventory(self, stay: Stay) -> Inventory:
        return self._archive.inventory(stay.folder, stay.inputs) if stay.inputs else Inventory()


def _identity(standing: Standing) -> tuple[str | None, ...]:
    return standing.ep, standing.device, standing.variant, standing.backend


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
