"""What was measured becomes rows. This module says what each tests, and which a run adds and removes."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from ..engine.candidates import Candidate
from ..engine.catalog import CPU_EP
from ..engine.conditions import compile_condition
from ..engine.errors import bad_input, prefixing
from ..engine.facts import Facts
from ..engine.inventory import Inventory, targets_of
from ..engine.kinds import Version, fold, show_boolean
from ..engine.model import variant_facts_of
from ..engine.plain import digest
from ..engine.plan import GUARD_COMPARISONS, CandidateId
from ..engine.policy import Decision, evaluation_of, ruleset_of
from ..engine.text import printable
from ..language.tables import NOTE
from ..language.vocabulary import Vocabulary
from .configurations import Configuration, decide_again, id_of
from .folder import sibling_note
from .judging import Winner, cheapest_first, choose, is_ahead
from .report import DENIED, RUNNING, CandidateReport, Goal
from .tables import Cells, EditableTable, Stamp, Tables, stamp_of, with_tables

# A hypervisor may call a CPU just `AMD EPYC`, and archspec just `x86_64_v4`. The newest of these that
# it has, and the next that it lacks, still place it in a generation.
_GENERATIONS = (
    ("avx2", "avx512f", "avx512_vnni", "avx512_bf16", "amx_int8"),
    ("asimd", "asimddp", "i8mm", "sme"),
)
_PLAIN = re.compile(r"[^=+\-@*$]")  # Such a cell is no spreadsheet's formula, wildcard or reference.
_FORMULA = re.compile(r"[,;|][ \"]*(?=[=+\-@])")  # With another separator, a formula would start here.


class RowKeys:
    """Gives each row its key: enough facts that it holds on machines like this one, and on no others.

    `extra` names more facts that speeds depend on, such as `context.workload`.
    """

    def __init__(self, decision: Decision, extra: Sequence[str], candidates: Sequence[Candidate]) -> None:
        evaluator = evaluation_of(decision).evaluator
        self._catalog, self._variants = evaluator.catalog, variant_facts_of(decision.model)
        vocabulary = Vocabulary(evaluator.context, self._catalog)
        self.extra = [_extra_fact(name, vocabulary, candidates) for name in extra]

    def prefer(self, candidate: Candidate) -> Cells:
        """A lead outlasts a driver's update, but says nothing about rivals that were not in the race."""
        rivals = "host.accelerators", "host.cpus", "host.ort_package"
        return self._candidate(candidate) | _cells(candidate.facts, *rivals, *self.extra)

    def options(self, candidate: Candidate) -> Cells:
        """The best number of threads depends on how many workers share the CPUs."""
        return self._candidate(candidate) | _cells(candidate.facts, "host.cpus_per_worker", *self.extra)

    def deny(self, candidate: Candidate) -> Cells:
        """A fault is one release's: after any update, the candidate is eligible again."""
        return self._candidate(candidate) | _software(candidate.facts)

    def backend(self, candidate: Candidate) -> Cells:
        """Use AMD's own keys where they are enough, so that `table export` takes the row."""
        facts = candidate.facts
        arch = _cells(facts, "device.arch").get("device.arch")
        key = {"device.arch:prefix": arch} if arch else _hardware(facts)
        key |= _cells(facts, "model.signature", *self.extra)
        signatures = [variant.facts.get("model.signature") for variant in self._variants]
        if signatures.count(facts.get("model.signature")) > 1:
            key |= _cells(facts, "model.digest")
        if sum(ep.backends is not None for ep in self._catalog.eps) > 1:
            key |= _cells(facts, "ep.name")
        return key

    def _candidate(self, candidate: Candidate) -> Cells:
        facts = candidate.facts
        # `ep.name` takes only the catalog's names.
        ep = "ep.name" if candidate.target.ep in self._catalog.by_key else "ep.name:glob"
        content = "model.digest" if "model.digest" in facts else "model.sha256"
        return _hardware(facts) | _cells(facts, ep, content, "backend")


class RowWriter:
    """Edits the tables. Each step decides again with the rows so far, as `apply` will.

    `decision` is the policy's without this machine's earlier rows. If the variants are siblings that no
    `models` rule supplies yet, `sibling_of` is the digest of the file that the program opened.
    """

    def __init__(
        self,
        decision: Decision,
        configurations: Sequence[Configuration],
        key: Sequence[str],
        goal: Goal,
        sibling_of: str | None = None,
    ) -> None:
        self.decision, self._goal, self._sibling_of = decision, goal, sibling_of
        self._candidates = {each.id: each.candidate for each in configurations}
        self._keys = RowKeys(decision, key, list(self._candidates.values()))
        self.stamp = _new_stamp(decision, self._keys.extra)
        self._reports: dict[CandidateId, CandidateReport] = {}

    def write(self, tables: Tables, reports: Sequence[CandidateReport]) -> Winner | None:
        self._reports = {report.id: report for report in reports}
        for table in tables.values():
            self._forget(table)
        self._deny(tables["devices"])
        backends = self._choose_backends(tables["backends"], self._running(tables))
        # The best backend is missing from the ranking only if an earlier rule overrules its row.
        running = self._running(tables)
        running += [each for each in backends if each not in running]
        if winner := self._choose(running):
            self._put_winner(tables, winner, self._prefer_key(winner, running))
        return winner

    def prefer(self, tables: Tables, candidate: Candidate, why: str, key: Cells | None = None) -> None:
        """Add the row that makes a candidate win."""
        needs = ""
        if self._sibling_of and self._sibling_of != candidate.variant.digest:
            needs = f"{candidate.variant.name} is {sibling_note(self._sibling_of)}"
        self._put(tables["devices"], key or self._keys.prefer(candidate), {"prefer": _inert(why)}, needs)

    def decide(self, tables: Tables) -> Decision:
        return decide_again(self.decision, with_tables(self.decision.policy, tables))

    def _running(self, tables: Tables) -> list[CandidateReport]:
        """Return the ranking, less those that were not measured or gave no session."""
        ranked = (self._reports.get(id_of(each)) for each in evaluation_of(self.decide(tables)).ranked)
        return [report for report in ranked if report and report.status in RUNNING]

    def _forget(self, table: EditableTable) -> None:
        """Remove what this kind of machine found earlier about the candidates that were now measured."""
        parsed = table.rule(ruleset_of(self.decision.policy)).table
        assert parsed is not None
        context = evaluation_of(self.decision).evaluator.context
        tried = [self._candidates[r.id].facts for r in self._reports.values() if r.status != "skipped"]
        stale = [
            row
            for position, row in enumerate(table.rows)
            if (stamp := stamp_of(row))
            and stamp.machine == self.stamp.machine
            and any(map(compile_condition(parsed.condition(position), context).holds, tried))
        ]
        table.remove(stale.__contains__)

    def _deny(self, table: EditableTable) -> None:
        for report in self._reports.values():
            if report.status in DENIED:
                sound = [twin for twin in self._twins(report, self._keys.deny) if twin.status not in DENIED]
                named = report.status in ("crashed", "broken")  # Their reasons say so already.
                reason = f"{report.reason}" if named else f"{report.status}: {report.reason}"
                self._put(table, self._key(report, self._keys.deny, sound), {"deny": _inert(reason)})

    def _choose_backends(
        self, table: EditableTable, running: Sequence[CandidateReport]
    ) -> list[CandidateReport]:
        """Choose the best backend for each variant and device. Returns those with a row."""
        groups: dict[CandidateId, list[CandidateReport]] = {}
        for report in self._reports.values():
            if report.backend is not None:
                groups.setdefault(replace(report.id, backend=None), []).append(report)
        choices = (
            choose(next((r for r in running if r in each), None), each, self._goal)
            for each in groups.values()
        )
        winners = {each.report.id: each for each in choices if each}
        settled, chosen = [], []
        for best in cheapest_first((each.report for each in winners.values()), self._goal):
            winner = winners[best.id]
            key = self._keys.backend(self._candidates[best.id])
            if key not in settled and best is not winner.incumbent:
                self._put(table, key, {"backend": best.backend or ""}, winner.evidence(self._goal))
                chosen.append(best)
            settled.append(key)  # Devices of one architecture share a row, and the fastest decides it.
        return chosen

    def _put_winner(self, tables: Tables, winner: Winner, key: Cells) -> None:
        """Write the winner's rows.

        Only the first matching row of options applies. So the guard stands beside the options, and alone in a
        later row for the workers whose share of the CPUs is another.
        """
        best, candidate = winner.report, self._candidates[winner.report.id]
        guard = self._guard(candidate, best.tolerance)
        if best.options:
            evidence = Winner(best, best).evidence(self._goal)
            self._put(tables["options"], self._keys.options(candidate), best.options | guard, evidence)
        if key:
            self.prefer(tables, candidate, winner.evidence(self._goal), key)
        before = self.decision.plan
        if guard and (key or before is None or before.ep != best.ep):  # A `deny` changes the EP too.
            self._put(tables["options"], key or self._keys.prefer(candidate), guard)

    def _choose(self, running: Sequence[CandidateReport]) -> Winner | None:
        if not running or (winner := choose(running[0], running, self._goal)) is None:
            return None
        best = winner.report
        if best.options or self._slower_twins(best, running):
            return winner
        # Equal cards share the row, so workers still spread over them.
        twins = self._twins(best, self._keys.prefer)
        return winner._replace(report=next(each for each in running if each is best or each in twins))

    def _prefer_key(self, winner: Winner, running: Sequence[CandidateReport]) -> Cells:
        """Return the key of the winner's `prefer` row, which is empty if it needs none.

        The policy's own choice gets a row if it leads all others, so that a merge drops older rows for those.
        """
        best = winner.report
        twins = self._twins(best, self._keys.prefer)
        rivals = [report for report in running if report.status == "ok" and report not in (best, *twins)]
        leads_all = best.status == "ok" and rivals and all(is_ahead(best, r, self._goal) for r in rivals)
        if best is winner.incumbent and not leads_all:
            return {}
        return self._key(best, self._keys.prefer, self._slower_twins(best, running))

    def _slower_twins(
        self, best: CandidateReport, running: Sequence[CandidateReport]
    ) -> list[CandidateReport]:
        twins = (twin for twin in self._twins(best, self._keys.prefer) if twin in running)
        return [twin for twin in twins if twin.status != "ok" or is_ahead(best, twin, self._goal)]

    def _guard(self, candidate: Candidate, tolerance: float | None) -> Cells:
        """A row sets the whole of `guard`, so it repeats how many calls the policy compares."""
        if candidate.target.entry.ep == CPU_EP:
            return {}
        own = evaluation_of(self.decision).planner(candidate).plan.guard
        compare = {"guard.compare": str(own.compare)} if own and own.compare != GUARD_COMPARISONS else {}
        return {"guard.tolerance": f"{tolerance:g}"} | compare

    def _twins(self, own: CandidateReport, key_of: Callable[[Candidate], Cells]) -> list[CandidateReport]:
        key = key_of(self._candidates[own.id])
        return [r for r in self._reports.values() if r is not own and key_of(self._candidates[r.id]) == key]

    def _key(
        self, own: CandidateReport, key_of: Callable[[Candidate], Cells], unlike: Sequence[CandidateReport]
    ) -> Cells:
        candidate = self._candidates[own.id]
        return key_of(candidate) | _set_apart(candidate, (self._candidates[twin.id] for twin in unlike))

    def _put(self, table: EditableTable, key: Cells, effects: Cells, evidence: str = "") -> None:
        tests = table.tests(key)
        table.remove(lambda row: stamp_of(row) is not None and table.tests(row) == tests)
        note = ": ".join(filter(None, (self.decision.model.name, evidence)))
        table.add(self.stamp.on({**key, **effects, NOTE: _inert(note)}))


def machine_kind(inventory: Inventory) -> str:
    """Hash the devices that EPs drive, and no name or version, so that like machines are equal."""
    return _hash([_hardware(each.facts) | _cells(each.facts, "host.cpus") for each in targets_of(inventory)])


def _new_stamp(decision: Decision, extra: Sequence[str]) -> Stamp:
    request, targets = evaluation_of(decision).request, targets_of(decision.inventory)
    job = [
        sorted(variant.digest or "" for variant in decision.model.variants),
        [request.ep, request.device, request.variant, request.backend],
        _cells(evaluation_of(decision).candidates[0].facts, *extra),
    ]
    return Stamp(
        datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        machine_kind(decision.inventory),
        _hash([_software(target.facts) | _cells(target.facts, "ep.name") for target in targets]),
        _hash([job]),
    )


def _hash(parts: Sequence[object]) -> str:
    return digest(sorted(set(map(digest, parts))))[:8]


def _inert(text: str) -> str:
    """Evidence starts with our own words, and goes on with an EP's or a model's."""
    return _FORMULA.sub(" ", printable(text))


def _hardware(facts: Facts) -> Cells:
    key = _cells(facts, "host.os", "device.type", "device.vendor", "device.arch")
    if facts["device.type"] == "cpu":
        return key | _cells(facts, "device.name") | _generation(facts.get("host.cpu_flags", ()))
    # A card's name depends on the databases that a machine has, so its id is the better key.
    return key | _cells(facts, "device.product_id" if facts.get("device.product_id") else "device.name")


def _software(facts: Facts) -> Cells:
    libraries = [
        name for name in facts if name.startswith("host.libraries.") and facts["device.type"] != "cpu"
    ]
    return _cells(facts, "ep.version", "device.driver", "host.ort_version", *sorted(libraries))


def _set_apart(own: Candidate, twins: Iterable[Candidate]) -> Cells:
    """Return cells that tell a candidate from those with its key that fared otherwise, as a twin may."""
    key: Cells = {}
    for twin in twins:
        if twin.target.device is not own.target.device:
            key |= _cells(own.facts, "device.uuid") or _cells(own.facts, "device.id")
        elif twin.variant_facts is not own.variant_facts:
            key |= _cells(own.facts, "model.variant")
    return key


def _cells(facts: Facts, *columns: str) -> Cells:
    """Return the cells of the columns whose facts are known and can be written."""
    known = ((column, name) for column in columns if (name := column.partition(":")[0]) in facts)
    written = ((column, _cell(name, facts[name])) for column, name in known)
    return {column: cell for column, cell in written if _PLAIN.match(cell) and cell.isprintable()}


def _cell(name: str, value: Any) -> str:
    """Write a value in a form that a spreadsheet does not take for a number or a date."""
    if isinstance(value, Version):
        return "v" + ".".join(map(str, value.numbers))
    if isinstance(value, bool):
        return show_boolean(value)
    if name == "device.product_id":
        return f"{value:#06x}"
    return f"0x{value}" if name in ("model.digest", "model.sha256", "model.signature") else str(value)


def _generation(flags: Iterable[str]) -> Cells:
    for ladder in _GENERATIONS:
        if reached := [step for step, flag in enumerate(ladder) if flag in flags]:
            return dict(zip(("host.cpu_flags", "host.cpu_flags:not"), ladder[reached[-1] :], strict=False))
    return {}


def _extra_fact(given: str, vocabulary: Vocabulary, candidates: Sequence[Candidate]) -> str:
    with prefixing("`--key`: "):
        name, fact = vocabulary.fact(fold(given))
    if fact.many or not name.startswith(("host.", "context.")):
        raise bad_input(f"`--key` takes a `host.` or `context.` fact with one value, not `{given}`")
    if not all(_cells(candidate.facts, name) for candidate in candidates):
        help = "pass context with `--set`, and labels in `ORTPOLICY_LABELS`"
        raise bad_input(f"`{name}` has no value here that a row could hold", help)
    return name
