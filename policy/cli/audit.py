"""`ortpolicy audit` reads, checks, replays and prunes audit folders."""

from __future__ import annotations

import json
import os
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import click

from ..api.policies import load_policy
from ..audit.metrics import as_text, serving
from ..audit.pruning import prune as prune_log
from ..audit.reader import Query, distinct, find, ignore, moment
from ..audit.records import when
from ..audit.replay import Difference
from ..audit.replay import replay as replay_log
from ..audit.show import pages, story
from ..audit.signing import KEY_VARIABLE, Keyring, configured_key_path, read_key_file
from ..audit.status import fleet_status, table
from ..audit.tracking import Tracker
from ..audit.verification import Verification
from ..audit.verification import verify as verify_log
from ..engine.errors import Diagnostic, Error, bad_input
from ..engine.kinds import fold, parse_hex
from ..engine.plain import to_plain
from ..engine.text import counted, printable, some
from ..language.cached import builtin_catalog
from ..storage.environment import variable
from ..storage.files import expand_home
from .flags import PATH, json_flag, together
from .output import BAD_INPUT, NO, complain, note, show, show_json, warn

T = TypeVar("T")

_DECISION_ID = re.compile(r"[0-9a-f]{4,16}", re.IGNORECASE)
_WARNINGS = 10

_folders_and_decision = click.argument("arguments", nargs=-1, type=PATH, metavar="DIR... [DECISION]")
_folders = click.argument("folders", nargs=-1, type=PATH, metavar="DIR...")
_after = click.option(
    "--after", metavar="HASH", help="The last hash of the oldest files, if they were archived."
)
_key_files = partial(click.option, "--key-file", "key_files", multiple=True, type=PATH)
_json_lines = click.option("--json", "as_json", is_flag=True, help="Print JSON, a line for each folder.")
_SUBJECTS = (
    click.option("--host", multiple=True, metavar="NAME", help="Only this host; `*` matches anything."),
    click.option("--service", multiple=True, metavar="NAME", help="Only this program or $ORTPOLICY_SERVICE."),
    click.option("--model", multiple=True, metavar="NAME|HASH", help="Only this model."),
)
_FILTERS = (
    *_SUBJECTS,
    click.option("--ep", multiple=True, metavar="EP", help="Only where this EP won, was tried or was used."),
    click.option("--rule", multiple=True, metavar="ID", help="Only what this rule helped to decide."),
    click.option(
        "--since", metavar="TIME", help="From a date or time (UTC unless it says so), or an age: 7d."
    ),
    click.option("--until", metavar="TIME", help="Up to and including this date or time."),
)


class _Problems:
    """A command reports each damaged line and each folder that it leaves out, and goes on."""

    lines = folders = 0

    def damaged(self, place: str) -> None:
        self.lines += 1
        if self.lines <= _WARNINGS:
            warn([f"left out {place}, which is damaged"])

    def refused(self, error: Error) -> None:
        self.folders += 1
        complain(error)

    def each(self, folders: Sequence[Path], work: Callable[[Path], T]) -> Iterator[T]:
        for folder in folders:
            try:
                yield work(folder)
            except Error as error:
                self.refused(error)

    def conclude(self, *, failed: bool = False, damage_fails: bool = True) -> None:
        if self.lines:
            label = "error" if damage_fails else "warning"
            note(f"{label}: the log has {counted(self.lines, 'damaged line')}")
            note("help: `ortpolicy audit verify` says what happened to the first")
        if self.folders or failed or (self.lines and damage_fails):
            raise SystemExit(BAD_INPUT if self.folders else NO)


class _Commands(click.Group):
    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in self.commands and os.path.isdir(args[0]):  # noqa: PTH112 (any text may come)
            ctx.fail(printable(f"Missing command. Did you mean `ortpolicy audit status {args[0]}`?"))
        return super().resolve_command(ctx, args)


@click.group("audit", cls=_Commands)
def command() -> None:
    """Read, check, replay and prune the logs that `run --audit` writes.

    DIR is $ORTPOLICY_AUDIT unless given. These commands need no ONNX Runtime, and only `prune` writes.

    \b
    Example:
      ortpolicy audit show audit/ --since 7d
    """


@command.command("show")
@_folders_and_decision
@together(*_FILTERS)
@click.option("--degraded", is_flag=True, help="Only what went wrong.")
@click.option("--json", "as_json", is_flag=True, help="Print the matching records, one a line.")
def show_(arguments: tuple[Path, ...], as_json: bool, **filters: Any) -> None:
    """List what ran where, or explain one DECISION in full.

    Exits 1 if a line is damaged.

    \b
    Example:
      ortpolicy audit show fleet/* --host edge-7 --model whisper --since 2026-12-22
    """
    (folders, query), problems = _search(arguments, **filters), _Problems()
    if as_json:
        sys.stdout.buffer.writelines(found.text + b"\n" for found in find(folders, query, problems.damaged))
    else:
        if query.decision_id:
            show(story(folders, query) + "\n")
        page = None
        for page in pages(folders, query, problems.damaged):
            click.echo(page)
        if page is None:
            note(_unknown_names(folders, query) or "no record matches")
    problems.conclude()


@command.command()
@_folders
@together(*_SUBJECTS)
@click.option("--degraded", is_flag=True, help="Only what is not where it should be or once was.")
@click.option("--at", metavar="TIME", help="As it stood at this date or time, or that long ago: 7d.")
@click.option("--since", metavar="TIME", help="Count calls from then, and leave out what was silent.")
@click.option(
    "--fail-on-degraded", is_flag=True, help="Exit 1 on trouble, damage, or names that match no row."
)
@click.option("--listen", metavar="HOST:PORT", help="Serve /metrics for Prometheus, until stopped.")
@click.option("--format", "form", type=click.Choice(["text", "json", "prometheus"]), help="[default: text]")
@json_flag
def status(
    folders: tuple[Path, ...],
    at: str | None,
    fail_on_degraded: bool,
    listen: str | None,
    form: str | None,
    as_json: bool,
    **filters: Any,
) -> None:
    """Say where each model runs, what it costs, and what changed.

    Exits 0 if it could read the logs, whatever they say, unless told to fail.

    \b
    Example:
      ortpolicy audit status fleet/* --degraded
    """
    if as_json and form not in (None, "json"):
        raise click.UsageError(f"give either --json or --format {form}")
    logs, query = _logs(folders), _query(until=at, **filters)
    if listen is not None:
        if any([at, query.since, query.degraded, fail_on_degraded, form, as_json]):
            raise click.UsageError("--listen goes only with --host, --service and --model")
        _serve(Tracker(logs, query, _Problems().damaged, complain), listen)
    problems = _Problems()
    result = fleet_status(logs, query, problems.damaged, problems.refused)
    every, degraded = result.rows, [row for row in result.rows if row.degraded]
    result.rows = degraded if query.degraded else every
    if as_json or form == "json":
        # Row by row, since a large fleet's would not fit twice in the memory that this command allows itself.
        sys.stdout.writelines(json.JSONEncoder(indent=2, default=to_plain).iterencode(vars(result)))
        click.echo()
    elif form == "prometheus":
        lines = as_text(result.rows, result.unread)
        sys.stdout.buffer.writelines(f"{line}\n".encode(errors="replace") for line in lines)
    elif result.rows:
        for page in table(result):
            click.echo(page)
    elif every and not problems.folders:
        note("no record matches" if result.unread else "nothing is degraded")
    if not (every or problems.folders):
        note(_unknown_names(logs, query) or "no record matches")
    is_missing = not every and any([query.hosts, query.services, query.models])
    problems.conclude(
        failed=fail_on_degraded and (bool(degraded) or is_missing), damage_fails=fail_on_degraded
    )


def _serve(tracker: Tracker, address: str) -> NoReturn:
    host, _, port = address.rpartition(":")
    if not host.strip("[] ") or not re.fullmatch(r"[0-9]{1,5}", port) or int(port) > 65535:
        help = "for this host alone, write `127.0.0.1:9464`"
        raise bad_input(f"`--listen` takes HOST:PORT, not `{address}`", help)
    with serving(tracker, host.strip("[]"), int(port)) as bound:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # A container's first process would ignore it.
        note(f"serving http://{host}:{bound}/metrics")
        while True:
            time.sleep(3600)


@command.command()
@_folders
@click.option("--head", metavar="HASH", help="A head from an earlier run, which the log must still hold.")
@_after
@_key_files(
    help=f"Check the signatures with these public keys, or this HMAC secret. [default: ${KEY_VARIABLE}]"
)
@_json_lines
def verify(
    folders: tuple[Path, ...], head: str | None, after: str | None, key_files: tuple[Path, ...], as_json: bool
) -> None:
    """Check the hash chain, the signatures and the stored inputs, and print the head.

    Exits 1 if a log is broken.

    \b
    Example:
      ortpolicy audit verify fleet/* --key-file hosts.pub
    """
    logs = _logs(folders, head=head, after=after)
    keyring = _keyring(key_files or [configured_key_path()], logs)
    head, after = _hash("--head", head), _hash("--after", after)
    problems, broken = _Problems(), 0
    for result in problems.each(logs, partial(verify_log, keyring=keyring, head=head, after=after)):
        show(json.dumps(to_plain(result)) if as_json else _verdict(result))
        warn(result.warnings)
        broken += not result.intact
    if len(logs) > 1 and not as_json:
        unread = f", {problems.folders:,} not read" if problems.folders else ""
        show(f"{counted(len(logs), 'folder')}: {broken:,} broken{unread}")
    problems.conclude(failed=broken > 0)


@command.command()
@_folders
@click.option("--before", required=True, metavar="TIME", help="A date or time, or an age: 90d.")
@_after
@_key_files(
    help=f"The key that signs the log, or public keys that signed it before; besides ${KEY_VARIABLE}."
)
@_json_lines
def prune(
    folders: tuple[Path, ...], before: str, after: str | None, key_files: tuple[Path, ...], as_json: bool
) -> None:
    """Remove old records, and the inputs that only they name, and leave a checkpoint.

    Programs may go on writing. Records that do not verify are not removed.

    \b
    Example:
      ortpolicy audit prune audit/ --before 90d
    """
    logs, before, after = _logs(folders, after=after), moment(before), _hash("--after", after)
    keyring, problems = _keyring([configured_key_path(), *key_files], logs), _Problems()
    for result in problems.each(logs, partial(prune_log, before=before, keyring=keyring, after=after)):
        removed = f"{counted(result.records, 'record')} and {counted(result.inputs, 'input')}"
        show(json.dumps(to_plain(result)) if as_json else printable(f"{result.folder}: removed {removed}"))
        warn(result.warnings)
    problems.conclude()


@command.command()
@_folders_and_decision
@click.option(
    "--policy", "policies", multiple=True, metavar="PATH", help="Decide with this, not the stored policy."
)
@together(*_FILTERS)
@json_flag
def replay(arguments: tuple[Path, ...], policies: tuple[str, ...], as_json: bool, **filters: Any) -> None:
    """Decide again from the stored inputs, and compare the plans.

    Exits 1 on a difference, or if a line is damaged.

    \b
    Example:
      ortpolicy audit replay fleet/* --policy new.yaml --since 30d
    """
    (folders, query), problems = _search(arguments, **filters), _Problems()
    result = replay_log(find(folders, query, problems.damaged), load_policy(*policies) if policies else None)
    if not result.records and query.decision_id:
        raise bad_input(f"no record of decision `{query.decision_id}` matches")
    if as_json:
        show_json(to_plain(result))
    else:
        replayed = f"{counted(result.decisions, 'decision')} from {counted(result.records, 'record')}"
        changes = (map(printable, _change(each)) for each in result.differences)
        show(*changes, f"replayed {replayed}: {counted(len(result.differences), 'difference')}")
    problems.conclude(failed=bool(result.differences))


def _search(arguments: tuple[Path, ...], **filters: Any) -> tuple[list[Path], Query]:
    if arguments and _DECISION_ID.fullmatch(str(arguments[-1])) and not arguments[-1].is_dir():
        return _logs(arguments[:-1]), _query(**filters, decision_id=fold(str(arguments[-1])))
    return _logs(arguments), _query(**filters)


def _query(
    host: tuple[str, ...],
    service: tuple[str, ...],
    model: tuple[str, ...],
    since: str | None,
    until: str | None,
    ep: tuple[str, ...] = (),
    rule: tuple[str, ...] = (),
    **others: Any,
) -> Query:
    return Query(
        hosts=tuple(map(fold, host)),
        services=tuple(map(fold, service)),
        models=tuple(map(fold, model)),
        eps=tuple(map(builtin_catalog().key, ep)) if ep else (),
        rules=tuple(map(fold, rule)),
        since=None if since is None else moment(since),
        until=None if until is None else moment(until, end=True),
        **others,
    )


def _unknown_names(folders: Sequence[Path], query: Query) -> str | None:
    """If the log lacks a name that was asked for, list those that it has."""
    known = {kind: set[str]() for kind in ("host", "service", "model") if getattr(query, f"{kind}s")}
    if not known:
        return None
    for _, record, _ in find(folders, Query(), ignore):
        if record.model and query.has_subject(record):
            return None
        for kind, names in known.items():
            names.update(f"`{name}`" for name in [getattr(record, kind)] if name)
    lists = (
        f"the {kind}s in the log are {some(sorted(names), most=10)}" for kind, names in known.items() if names
    )
    return printable("; ".join(["no record matches", *lists]))


def _logs(folders: Sequence[Path], **hashes: str | None) -> list[Path]:
    """Return the folders, or else the default one. A flag that gives one of `hashes` allows only one."""
    if not folders:
        if (name := variable("ORTPOLICY_AUDIT")) is None:
            raise click.UsageError("give the audit folder, or set ORTPOLICY_AUDIT")
        folders = [expand_home(name, "ORTPOLICY_AUDIT")]
    logs = distinct(folders)
    for flag, value in hashes.items():
        if value is not None and len(logs) > 1:
            raise click.UsageError(f"--{flag} is about one log, so give one folder")
    return logs


def _keyring(paths: Sequence[Path | None], folders: Sequence[Path]) -> Keyring:
    return Keyring(read_key_file(path, folders) for path in paths if path)


def _verdict(result: Verification) -> str:
    if fault := result.fault:
        return Diagnostic(fault.message, fault.help, fault.file or result.folder, fault.line).render()
    state = "intact and signed" if result.signed else "intact"
    lines = [f"{result.folder}: {counted(result.records, 'record')}, {state}"]
    if pruned := result.checkpoint:
        lines.append(f"pruned up to record {pruned.seq}, on {when(pruned.time)}")
    lines += [f"key {use.key} signed records {use.first} to {use.last}" for use in result.keys]
    return "\n".join(map(printable, [*lines, f"head {result.head}"]))


def _hash(flag: str, text: str | None) -> str | None:
    try:
        return None if text is None else parse_hex(fold(text).removeprefix("head"), 64)
    except ValueError:
        raise bad_input(f"`{flag}` takes a hash of 64 hex digits, not `{text}`") from None


def _change(each: Difference) -> Iterator[str]:
    seen = f"{counted(each.times, 'time')}, last {when(each.last_time)}"
    caller = f" for {each.caller}" if each.caller else ""
    yield f"{each.decision_id}  {each.model}{caller} on {each.host}, {seen}"
    yield f"  was  {each.was.text}"
    yield f"  now  {each.now.text if each.now else 'cannot be decided'}"
    yield from (f"       {detail}" for detail in each.details)
