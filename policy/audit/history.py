"""`audit show` prints a row for each start, or the whole story of one decision."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

from ..engine.candidates import ASKED, FIT, PIN, TIE
from ..engine.catalog import CPU_EP
from ..engine.errors import InputError, bad_input
from ..engine.kinds import short_ep
from ..engine.plain import to_plain
from ..engine.request import AskedProvider, Caller
from ..engine.text import columns, counted, printable
from ..sessions.usage import Usage
from .diagnosis import changes, former_policy, policy_change, rule_edits, short
from .inputs import Archive, distrusting
from .live import read_live
from .reader import FoundRecord, OnDamage, Query, find, ignore_damage
from .records import PassedOver, Record
from .starts import HEALTHY, Outcome, Start, in_order, where
from .tracking import Streak, Use

_HEADER = ("TIME (UTC)", "HOST", "SERVICE", "MODEL", "DECISION", "OUTCOME", "PLAN")
_NOTICES = {"run": "began", "policy_failed": "outdated", "policy_reloaded": "reloaded"}
_PAGE = 500  # So many rows are lined up together.
_BUILT_IN = {
    PIN: "not what the caller pinned",
    FIT: "no fit for the model",
    ASKED: "not the program's file",
    TIE: "lost a tie",
}


@dataclass(frozen=True, slots=True)
class UsageSummary:
    """These are the calls of a period, those that failed included. The percentiles are right to 7%."""

    calls: int
    errors: int
    p50_ms: float | None
    p95_ms: float | None

    @staticmethod
    def of(usage: Usage) -> UsageSummary:
        return UsageSummary(usage.calls, usage.errors, usage.percentile_ms(50), usage.percentile_ms(95))

    def __str__(self) -> str:
        latency = f", p50 {self.p50_ms:g} ms, p95 {self.p95_ms:g} ms" if self.p50_ms else ""
        return f"{counted(self.calls, 'call')}, {counted(self.errors, 'error')}{latency}"


def pages(folders: Sequence[Path], query: Query, on_damage: OnDamage) -> Iterator[str]:
    """Yield the table of the starts, moves, notices and periods of usage that have a matching record."""
    return pages_of(_HEADER, _Rows(query).of(folders, on_damage))


def pages_of(header: Sequence[str], entries: Iterator[tuple[Sequence[str], list[str]]]) -> Iterator[str]:
    """Yield a table with lines of detail under its rows, in parts, so that any length takes little memory."""
    first = True
    while page := list(islice(entries, _PAGE)):
        heading, *rows = columns([header, *(row for row, _ in page)], indent="")
        lines = [heading] * first
        for row, (_, details) in zip(rows, page, strict=True):
            lines += [row, *(printable(f"    {detail}") for detail in details)]
        yield "\n".join(lines)
        first = False


def story(folders: Sequence[Path], query: Query) -> str:
    """Explain in full the one decision that the query names, by making it again from its stored inputs."""
    folder, record, _ = _only_decision(folders, query)
    with distrusting(record.decision_id, record.ortpolicy_version):
        decision = Archive().decision(folder, record.inputs, record.request)
        blocks = ["\n".join(columns(_facts(record), indent="")), decision.explain(full=True)]
        if (decision.plan and decision.plan.id) != record.plan_id:
            blocks.insert(
                1, printable(f"warning: this release decides otherwise; the record has {where(record)}")
            )
    return "\n\n".join(blocks)


def when(timestamp: str) -> str:
    return timestamp[:19].replace("T", " ")


def _only_decision(folders: Sequence[Path], query: Query) -> FoundRecord:
    wanted = {found.record.run for found in islice(find(folders, query, ignore_damage), 1)}
    chosen: dict[str, FoundRecord] = {}
    for found in find(folders, Query(decision_id=query.decision_id), ignore_damage):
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
        "file": record.file,
        "asked for": record.asked_file,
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


class _Rows:
    """This makes the rows. It remembers each use's last start, shown or not, to say what has changed."""

    def __init__(self, query: Query) -> None:
        self._query, self._archive = query, Archive()
        self._processes = lru_cache(maxsize=64)(read_live)
        self._latest: dict[Use, Streak] = {}
        self._last_said: dict[object, object] = {}

    def of(self, folders: Sequence[Path], on_damage: OnDamage) -> Iterator[tuple[list[str], list[str]]]:
        every = find(folders, Query(hosts=self._query.hosts, services=self._query.services), on_damage)
        for start in in_order((found.folder, found.record) for found in every):
            first, last = start.records[0], start.records[-1]
            if not last.decision_id or last.usage:
                if self._query.matches(last) and (not last.usage or last.usage.calls or last.error):
                    yield _row_of_other(last)
                continue
            outcome = start.outcome(() if start.finished else self._processes(start.folder))
            earlier, now = self._remember(start, outcome)
            # What went wrong is known only at the end, but belongs to the plans before it too.
            if any(self._query.matches(each, troubled=outcome not in HEALTHY) for each in start.records):
                details = [*start.reasons(outcome), *self._details(start)]
                if earlier:
                    details += (f"changed {each}" for each in self._changes(first, earlier, now))
                plan = (last.event == "failed" and not last.evidence and last.error) or where(last)
                yield _cells(first, outcome, plan), [each for each in details if each != plan]

    def _remember(self, start: Start, outcome: Outcome) -> tuple[Streak | None, Streak]:
        """Return the streak of the last decision, if this start has another one, and this start's."""
        first = start.records[0]
        earlier = self._latest.get(use := Use.of(first))
        if earlier and earlier.decision_id == first.decision_id and earlier.revision == first.revision:
            return None, earlier
        now = self._latest[use] = Streak.of(start, outcome, first.inputs)
        return earlier, now

    def _details(self, start: Start) -> Iterator[str]:
        """Say who asked, and then why the others were not chosen."""
        first, last = start.records[0], start.records[-1]
        if first.request.caller:
            file = first.asked_file or self._archive.file(start.folder, first.inputs, last.variant)
            is_new = self._is_news((first.host, first.service, first.model), file)
            yield _caller(first.request.caller) + (f", for {file}" if file and is_new else "")
        tried = {(each.ep, each.device) for each in last.setbacks} | {(last.ep, last.device)}
        by_cause: dict[str, list[str]] = {}
        for rival in first.passed_over:
            if (rival.ep, rival.device) not in tried:
                device = "" if rival.ep == CPU_EP else f" on {rival.device}"
                by_cause.setdefault(_cause(rival), []).append(short_ep(rival.ep) + device)
        yield from (f"{cause}: {', '.join(rivals)}" for cause, rivals in by_cause.items())
        yield from (f"problem: {problem}" for problem in first.problems if problem not in last.warnings)

    def _changes(self, record: Record, then: Streak, now: Streak) -> Iterator[str]:
        edits: tuple[str, ...] = ()
        with suppress(InputError), distrusting(now.decision_id, now.release):  # `verify` reports that.
            edits = rule_edits(self._archive, then, now)
            if plan := now.wanted or now.plan:
                yield from map(str, changes(self._archive, then, now, plan, only_news=True))
        if policy := former_policy(then, now):
            change = policy_change(policy, now.revision or now.policy_digest, edits)
            if self._is_news((record.host, record.service), change):
                yield change

    def _is_news(self, subject: object, fact: object) -> bool:
        """Tell whether a fact differs from the last that was shown of its subject, and note it as shown."""
        known, self._last_said[subject] = self._last_said.get(subject), fact
        return fact != known


def _row_of_other(record: Record) -> tuple[list[str], list[str]]:
    """Make the row of a notice, or of a period of usage."""
    errors = [record.error] if record.error else []
    if usage := record.usage:
        calls = f"{UsageSummary.of(usage)}, since {when(usage.since)}"
        return _cells(record, "died" if record.degraded else "usage", where(record)), [calls, *errors]
    policy = f"policy {short(record.revision or record.policy_digest)}"
    return _cells(record, _NOTICES.get(record.event, record.event), policy), errors


def _cells(record: Record, outcome: str, plan: str) -> list[str]:
    names = record.host, record.service or "", record.model or "-", record.decision_id or "-"
    return [when(record.time), *names, outcome, plan]


def _cause(rival: PassedOver) -> str:
    return _BUILT_IN.get(rival.rule) or f"{'denied by' if rival.removed else 'behind on'} `{rival.rule}`"
