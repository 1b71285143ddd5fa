"""An audit log as text for people: a row for each `apply`, and the whole story of one decision."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

from ..engine.candidates import FIT, PIN, TIE
from ..engine.errors import bad_input
from ..engine.kinds import short_ep
from ..engine.plain import to_plain
from ..engine.plan import candidate_id
from ..engine.request import AskedProvider, Caller
from ..engine.text import columns, printable
from .inputs import Archive, distrusting
from .records import Mismatch, PassedOver, Record, Setback
from .search import ApplyRecords, FoundRecord, Query, find

_HEADER = ("TIME (UTC)", "HOST", "MODEL", "DECISION", "OUTCOME", "PLAN")
_PAGE = 500  # rows that are lined up together
_BUILT_IN = {PIN: "not what the caller pinned", FIT: "no fit for the model", TIE: "lost a tie"}


@dataclass(frozen=True)
class PlanSummary:
    """A plan in brief. With no `plan_id`, nothing is eligible."""

    plan_id: str | None
    ep: str | None
    device: str | None
    variant: str | None
    backend: str | None
    text: str

    @property
    def target(self) -> tuple[str | None, str | None]:
        return self.ep, self.device

    @property
    def identity(self) -> tuple[str | None, ...]:
        """Which candidate it is, whatever its options."""
        return self.ep, self.device, self.variant, self.backend


def summary(plan: Record | Setback) -> PlanSummary:
    return _summary(plan.plan_id, plan.ep, plan.device, plan.variant, plan.backend, where(plan))


_summary = lru_cache(maxsize=4096)(PlanSummary)  # hosts of a kind share their plans


def pages(applies: Iterable[ApplyRecords]) -> Iterator[str]:
    return pages_of(_HEADER, ((_row(each), list(_details(each))) for each in applies))


def pages_of(header: Sequence[str], entries: Iterator[tuple[Sequence[str], list[str]]]) -> Iterator[str]:
    """A table with lines of detail under its rows, in parts, so that any length takes little memory."""
    first = True
    while page := list(islice(entries, _PAGE)):
        heading, *rows = columns([header, *(row for row, _ in page)], indent="")
        lines = [heading] * first
        for row, (_, details) in zip(rows, page, strict=True):
            lines += [row, *(printable(f"    {detail}") for detail in details)]
        yield "\n".join(lines)
        first = False


def story(folders: Sequence[Path], query: Query) -> str:
    """The full explanation of the one decision that the query names, made again from its stored inputs."""
    folder, record, _ = _only_decision(folders, query)
    with distrusting(record.decision_id, record.ortpolicy_version):
        decision = Archive().decision(folder, record.inputs, record.request)
        blocks = ["\n".join(columns(_facts(record), indent="")), decision.explain(full=True)]
        if (decision.plan and decision.plan.id) != record.plan_id:
            blocks.insert(
                1, printable(f"warning: this release decides otherwise; the record has {where(record)}")
            )
    return "\n\n".join(blocks)


def where(plan: Record | Setback) -> str:
    return str(candidate_id(plan)) if plan.ep else "nothing is eligible"


def setbacks(record: Record) -> Iterator[str]:
    """The plans that gave no session or that a guard left, and what the guard saw."""
    yield from (f"{each.outcome} {where(each)}: {each.error}" for each in record.setbacks)
    if record.evidence and (seen := ", ".join(_evidence(record.evidence))):
        yield f"the guard saw: {seen}"


def unfinished(last: Record) -> str:
    stage = "began to build this plan" if last.event == "attempt" else "decided"
    return f"process {last.pid} {stage} and wrote no more: it died, could not write, or is still at work"


def when(timestamp: str) -> str:
    return timestamp[:19].replace("T", " ")


def _only_decision(folders: Sequence[Path], query: Query) -> FoundRecord:
    wanted = {found.record.run for found in islice(find(folders, query, _ignore), 1)}
    chosen: dict[str, FoundRecord] = {}
    for found in find(folders, Query(decision_id=query.decision_id), _ignore):
        # One id can have several stored policies, which differ in file names and lines.
        if found.record.event == "decision" and (
            found.record.run in wanted or found.record.decision_id not in chosen
        ):
            chosen[found.record.decision_id] = found
    if not chosen:
        raise bad_input(
            f"there is no decision `{query.decision_id}` in the log", "`audit show DIR` lists the ids"
        )
    if len(chosen) > 1:
        help = "use one of " + ", ".join(f"`{each}`" for each in islice(chosen, 10))
        raise bad_input(f"`{query.decision_id}` is the start of {len(chosen)} decision ids", help)
    return next(iter(chosen.values()))


def _ignore(_place: str) -> None:
    """Damage is reported once, with the table that follows the story."""


def _facts(record: Record) -> Iterable[tuple[str, str]]:
    pins = to_plain(record.request, sparse=True, without={"context", "caller"})
    given = {name: ",".join(value) if isinstance(value, list) else value for name, value in pins.items()}
    releases = f"ONNX Runtime {record.ort_version or '?'}, ortpolicy {record.ortpolicy_version}"
    facts = {
        "decision": record.decision_id,
        "host": f"{record.host}, {releases}",
        "revision": record.revision,
        "policy digest": record.policy_digest,
        "model sha256": record.model_sha256,
        "context": _pairs(record.request.context),
        "pins": _pairs(given),
    }
    if caller := record.request.caller:
        facts |= {"caller": _caller(caller), "its options": _pairs({**caller.session, **caller.config})}
    return [(name, value) for name, value in facts.items() if value]


def _pairs(values: Mapping[str, object]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())


def _caller(caller: Caller) -> str:
    asked = ", ".join(map(_asked, caller.providers)) or "no provider"
    return f"{caller.package or 'a program'} asked for {asked}"


def _asked(provider: AskedProvider) -> str:
    devices = f" on {' and '.join(provider.devices)}" if provider.devices else ""
    return short_ep(provider.name) + devices + (f" ({_pairs(provider.options)})" if provider.options else "")


def _evidence(seen: Mismatch) -> Iterator[str]:
    if seen.call is not None:
        yield f"call {seen.call}"
    if seen.output is not None:
        yield f"output `{seen.output}`"
    if seen.error is not None:
        yield f"error {seen.error:.3g}"
    if seen.tolerance is not None:
        yield f"tolerance {seen.tolerance:g}"
    for name, shape in seen.shapes.items():
        yield f"input `{name}` of shape {'x'.join(map(str, shape)) or '()'}"


def _row(group: ApplyRecords) -> tuple[str, ...]:
    first, last = group.records[0], group.records[-1]
    outcome = {"applied": "degraded" if last.degraded else "applied", "decision": "decided"}.get(last.event)
    plan = last.error if last.event == "failed" and last.error and not last.evidence else where(last)
    return (
        when(first.time),
        first.host,
        first.model,
        first.decision_id,
        (outcome or last.event) if group.finished else "unfinished",
        plan,
    )


def _details(group: ApplyRecords) -> Iterator[str]:
    """What went wrong, who asked, then why the others were not chosen."""
    first, last = group.records[0], group.records[-1]
    yield from setbacks(last)
    if not group.finished:
        yield unfinished(last)
    # A start's warnings begin with its setbacks.
    errors = tuple(each.error for each in last.setbacks if each.error)
    yield from (f"warning: {each}" for each in last.warnings if not each.endswith(errors))
    if first.request.caller:
        yield _caller(first.request.caller)
    tried = {(each.ep, each.device) for each in last.setbacks} | {(last.ep, last.device)}
    by_cause: dict[str, list[str]] = {}
    for rival in first.passed_over:
        if (rival.ep, rival.device) not in tried:
            by_cause.setdefault(_cause(rival), []).append(f"{short_ep(rival.ep)} on {rival.device}")
    yield from (f"{cause}: {', '.join(rivals)}" for cause, rivals in by_cause.items())
    yield from (f"problem: {problem}" for problem in first.problems if problem not in last.warnings)


def _cause(rival: PassedOver) -> str:
    return _BUILT_IN.get(rival.rule) or f"{'denied by' if rival.removed else 'behind on'} `{rival.rule}`"
