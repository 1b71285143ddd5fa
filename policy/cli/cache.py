"""`ortpolicy cache` lists and prunes the cache folder."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime

import click

from ..building.room import is_orphan
from ..engine.kinds import parse_size, short_ep, show_size
from ..engine.text import columns, counted, printable
from ..storage.cache import cache_root
from ..storage.cache_dirs import CacheDir, InUseError, list_cache, remove, surplus
from ..storage.files import reason
from .flags import json_flag
from .output import NO, show, show_json, warn


def _size(text: str) -> int:
    try:
        if not text.strip().isdecimal() or not int(text):  # `20` is hardly meant as 20 bytes.
            return parse_size(text)
    except ValueError:
        pass
    raise click.BadParameter(printable(f"`{text}` is not a size with a unit, such as `20GiB`"))


@click.group("cache", invoke_without_command=True)
@json_flag
@click.pass_context
def command(context: click.Context, as_json: bool) -> None:
    """List or prune the compiled and prepared models in the cache folder.

    Nothing there is needed: what is missing is made again. $ORTPOLICY_CACHE moves the folder.

    \b
    Example:
      ortpolicy cache prune --unused-days 30
    """
    if context.invoked_subcommand is None:
        context.invoke(list_, as_json=as_json)


@command.command("list")
@json_flag
def list_(as_json: bool) -> None:
    """List the entries, most recently used first.

    \b
    Example:
      ortpolicy cache list
    """
    _show(_entries(), "holds", as_json)


@command.command()
@click.option(
    "--unused-days", type=click.FloatRange(0), metavar="N", help="Remove what was not used for N days."
)
@click.option("--max-size", type=_size, metavar="SIZE", help="Remove the least recently used beyond SIZE.")
@click.option("--all", "everything", is_flag=True, help="Remove every entry.")
@json_flag
def prune(unused_days: float | None, max_size: int | None, everything: bool, as_json: bool) -> None:
    """Remove entries; with no flag, those unused for 30 days.

    A prepared model goes too once its source is gone, and stays while a session uses it. Exits 1 if an
    entry could not be removed, as while a process compiles there.

    \b
    Example:
      ortpolicy cache prune --max-size 20GiB
    """
    if unused_days is None and max_size is None:
        unused_days = 30
    unused_for = None if unused_days is None else unused_days * 86_400
    doomed = entries = _entries()
    if not everything:
        orphans = list(filter(is_orphan, entries))
        rest = (entry for entry in entries if entry not in orphans)
        doomed = orphans + surplus(rest, unused_for=unused_for, max_size=max_size)
    removed, failed = [], False
    for entry in doomed:
        try:
            remove(entry.path)
            removed.append(entry)
        except OSError as error:
            warn([f"kept `{entry.path}`: {reason(error)}"])
            failed |= not isinstance(error, InUseError)
    _show(removed, "was pruned of", as_json)
    if failed:
        raise SystemExit(NO)


def _entries() -> list[CacheDir]:
    return list_cache(root) if (root := cache_root()) else []


def _show(entries: Sequence[CacheDir], verb: str, as_json: bool) -> None:
    root = cache_root()
    if as_json:
        listed = [
            {**each.label, "path": str(each.path), "size": each.size, "used": _used(each)} for each in entries
        ]
        show_json({"version": 1, "kind": "cache", "root": root and str(root), "entries": listed})
        return
    if root is None:
        show("There is no cache: this user has no home folder, and ORTPOLICY_CACHE is not set.")
        return
    total = show_size(sum(entry.size for entry in entries))
    rows = ([entry.path.name[:12], show_size(entry.size), _used(entry), _purpose(entry)] for entry in entries)
    show(printable(f"{root} {verb} {counted(len(entries), 'folder')}, {total}"), columns(rows))


def _used(entry: CacheDir) -> str:
    return datetime.fromtimestamp(entry.used, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _purpose(entry: CacheDir) -> str:
    if not entry.label:
        return "hashes, policies and probes"
    if source := entry.label.get("source"):
        if why := entry.label.get("failed"):
            return f"{source} cannot be prepared: {why}"
        return f"{source}, " + ("prepared" if entry.label.get("prepared") else "not yet prepared")
    model, variant, ep, device = (entry.label.get(key, "?") for key in ("model", "variant", "ep", "device"))
    return f"{model}, variant {variant}: {short_ep(ep)} on {device}"
