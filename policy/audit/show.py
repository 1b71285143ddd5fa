"""`audit show` prints a row for each start, or the whole story of one decision."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from ..engine.candidates import ASKED, FIT, PIN, TIE
from ..engine.catalog import CPU_EP
from ..engine.errors import InputError, bad_input
from ..engine.kinds import short_ep
from ..engine.plain import to_plain
from ..engine.request import AskedProvider, Caller
from ..engine.text import columns, printable
from .changes import compare, policy_change, short
from .history import UsageSummary
from .inputs import Archive, distrusting
from .live import read_live
from .reader import FoundRecord, OnDamage, Query, find, ignore
from .records import PassedOver, Record, when
from .starts import HEALTHY, Start, Use, grouped, where

_HEADER = ("TIME (UTC)", "HOST", "SERVICE", "MODEL", "DECISION", "OUTCOME", "PLAN")
_NOTICES = {"run": "began", "policy_failed": "outdated", "policy_reloaded": "reloaded"}
_PAGE = 500  # So many rows are lined up together.
_BUILT_IN = {
    PIN: "not what the caller pinned",
    FIT: "no fit for the model",
    ASKED: "not the program's file",
    TIE: "lost a tie",
}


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
    with distrusting(record):
        decision = Archive().decision(folder, record.inputs, record.request)
        blocks = ["\n".join(columns(_facts(record), indent="")), decision.explain(full=True)]
        if (decision.plan and decision.plan.id) != record.plan_id:
            blocks.insert(
                1, printable(f"warning: this release decides otherwise; the record has {where(record)}")
            )
    return "\n\n".join(blocks)


def _only_decision(folders: Sequence[Path], query: Query) -> FoundRecord:
    wanted = {found.record.run for found in islice(find(folders, query, ignore), 1)}
    chosen: dict[str, FoundRecord] = {}
    for found in find(folders, Query(decision_id=query.decision_id), ignore):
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
    """Rows are made in order. Each use's last start is remembered, shown or not, to say what has changed."""

    def __init__(self, query: Query) -> None:
        self._query, self._archive = query, Archive()
        self._latest: dict[Use, Start] = {}
        self._last_said: dict[object, object] = {}

    def of(self, folders: Sequence[Path], on_damage: OnDamage) -> Iterator[tuple[list[str], list[str]]]:
        query, processes = self._query, lru_cache(maxsize=64)(read_live)
        for steps in grouped(find(folders, Query(hosts=query.hosts, services=query.services), on_damage)):
            first, last = steps[0].record, steps[-1].record
            if not last.decision_id or last.usage:
                if query.matches(last) and (not last.usage or last.usage.calls or last.error):
                    yield _row_of_other(last)
                continue
            start = Start.of(steps, processes)
            earlier = self._latest.get(use := Use.of(first), start)
            if start.inputs or earlier is start:  # A move has no decision of its own.
                self._latest[use] = start
            # What went wrong is known only at the end, but belongs to the plans before it too.
            if any(query.matches(each.record, troubled=start.outcome not in HEALTHY) for each in steps):
                details = [*start.reasons(), *self._details(first, start), *self._changes(earlier, start)]
                plan = (last.event == "failed" and not last.evidence and last.error) or where(last)
                yield _cells(first, start.outcome, plan), [each for each in details if each != plan]

    def _details(self, first: Record, start: Start) -> Iterator[str]:
        """Say who asked, and then why the others were not chosen."""
        last = start.record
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

    def _changes(self, then: Start, now: Start) -> Iterator[str]:
        record = now.record
        with suppress(InputError), distrusting(record):  # `verify` reports that.
            found = compare(self._archive, then, now, now.wanted or now.plan, only_news=True)
            yield from (f"changed {each}" for each in found.changed)
            before = found.policy_before
            policy = before and now.inputs and policy_change(before, record.policy_name, found.rule_edits)
            if policy and self._is_news((record.host, record.service), policy):
                yield f"changed {policy}"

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
    policy = f"policy {short(record.policy_name)}" if record.policy_name else "-"
    return _cells(record, _NOTICES.get(record.event, record.event), policy), errors


def _cells(record: Record, outcome: str, plan: str) -> list[str]:
    names = record.host, record.service or "", record.model or "-", record.decision_id or "-"
    return [when(record.time), *names, outcome, plan]


def _cause(rival: PassedOver) -> str:
    return _BUILT_IN.get(rival.rule) or f"{'denied by' if rival.removed else 'behind on'} `{rival.rule}`"
