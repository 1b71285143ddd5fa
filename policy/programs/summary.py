"""`run --summary` stays beside a program, and says what each of its models cost when it ends."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from ..audit.live import counters_file, read_live
from ..engine.errors import Error, bad_input
from ..engine.text import counted, printable
from ..sessions.outcomes import describe_operators
from ..storage.environment import SUMMARY_VARIABLE
from ..storage.files import reason
from .advice import advise
from .costs import ModelCost, costs_of, show_seconds, show_shape

WIDTH = 100  # A wider terminal gives the table more room.

_HEADINGS = ("model", "package", "runs on", "calls", "errors", "p50", "p95", "total", "share", "built")
_NAMES = 3  # The first columns hold names, and the others figures.
_MOST_ROWS = 30


def run_with_summary(
    command: Sequence[str], env: Mapping[str, str], policies: Sequence[str], show: Callable[[str], None]
) -> NoReturn:
    """Run a program, show its summary, and end as it did. It raises OSError if it cannot be started."""
    try:
        scratch = tempfile.TemporaryDirectory(prefix="ortpolicy-summary-", ignore_cleanup_errors=True)
    except OSError as error:
        raise bad_input(f"`--summary` needs a temporary folder: {reason(error)}", "set `TMPDIR`") from None
    with scratch as folder:
        began = time.monotonic()
        status = _wait_for(command, {**env, SUMMARY_VARIABLE: folder}, scratch.cleanup)
        seconds, processes = time.monotonic() - began, read_live(Path(folder), to_the_moment=True)
        for process in processes:
            with suppress(OSError):
                counters_file(process.id).unlink()
        costs = costs_of(Path(folder), processes)
        with suppress(OSError, Error):  # Even with a broken stderr, the exit status is the program's.
            show(summary(costs, seconds, command, policies))
    _end_as(status)


def summary(
    costs: Sequence[ModelCost], seconds: float, command: Sequence[str], policies: Sequence[str]
) -> str:
    """Return the table of what each model cost, and the advice beneath it."""
    if not costs:
        return "\nortpolicy: the program built no `InferenceSession`."
    blocks = [textwrap.fill(_headline(costs, seconds), WIDTH), "\n".join(_table(costs))]
    for advice in advise(costs, command, policies):
        text = textwrap.wrap(
            printable(advice.text), WIDTH, initial_indent="help: ", subsequent_indent=" " * 6
        )
        blocks.append("\n".join([*text, *(f"        {printable(line)}" for line in advice.to_copy)]))
    return "\n" + "\n\n".join(blocks)


def _headline(costs: Sequence[ModelCost], seconds: float) -> str:
    models = len({cost.name for cost in costs})
    processes = len({pid for cost in costs for pid in cost.builds})
    where = f", in {processes:,} processes" if processes > 1 else ""
    running = show_seconds(sum(cost.usage.seconds for cost in costs))
    building = show_seconds(sum(cost.usage.build_seconds for cost in costs))
    return (
        f"ortpolicy: {counted(models, 'model')} took {running} to run and {building} to build. "
        f"The program took {show_seconds(seconds)}{where}."
    )


def _table(costs: Sequence[ModelCost]) -> Iterator[str]:
    total, shown = sum(cost.usage.seconds for cost in costs), costs[:_MOST_ROWS]
    rows = [_cells(cost, total) for cost in shown]
    widths = [
        max(len(heading), *map(len, cells)) * any(cells)
        for heading, *cells in zip(_HEADINGS, *rows, strict=True)
    ]
    room = WIDTH
    with suppress(OSError):
        room = max(WIDTH, os.get_terminal_size(2).columns)
    while sum(width + 2 for width in widths if width) - 2 > room:
        # A model's name gives way first, since it loses nothing by moving to a line of its own.
        widths[0 if widths[0] > len(_HEADINGS[0]) else max(range(_NAMES), key=widths.__getitem__)] -= 1

    def line(cells: Sequence[str]) -> str:
        fitted = (
            _elided(cell, width).ljust(width) if position < _NAMES else cell.rjust(width)
            for position, (cell, width) in enumerate(zip(cells, widths, strict=True))
            if width
        )
        return "  ".join(fitted).rstrip()

    yield line(_HEADINGS)
    for cost, cells in zip(shown, rows, strict=True):
        if len(cells[0]) > widths[0]:  # Rules need the whole name, so a long one gets its own line.
            yield _elided(cells[0], room)
            cells[0] = ""
        yield line(cells)
        yield from (f"  {_elided(detail, room - 2)}" for detail in _details(cost, room - 2))
    if more := len(costs) - len(shown):
        rest = sum(cost.usage.seconds for cost in costs[-more:])
        yield f"and {more:,} more, which took {show_seconds(rest)}"


def _cells(cost: ModelCost, total: float) -> list[str]:
    usage = cost.usage
    latencies = (usage.percentile_ms(percent) for percent in (50, 95))
    builds = f"{usage.builds:,} in {show_seconds(usage.build_seconds)}" if usage.builds else "-"
    return [
        *map(printable, (cost.name, cost.record.package or "", cost.place)),
        f"{usage.calls:,}",
        f"{usage.errors:,}" if usage.errors else "",
        *("-" if ms is None else show_seconds(ms / 1000) for ms in latencies),
        show_seconds(usage.seconds) if usage.calls else "-",
        f"{usage.seconds / total:.0%}" if usage.calls and total else "-",
        builds,
    ]


def _details(cost: ModelCost, room: int) -> Iterator[str]:
    """Yield the lines under a row: its variant, file and usual input, and what its EP left to the CPU."""
    usage = cost.usage
    if form := cost.form:
        yield printable(form)
    file, usual = printable(_short_path(usage.file)) if usage.file else "given as bytes", ""
    if usage.shapes:
        label = "commonest input" if len(usage.shapes) > 1 else "input"
        usual = f", {label} {_elided(show_shape(usage.shapes[0]), 30)}"
    yield _elided(file, room - len(usual)) + usual
    if operators := cost.record.cpu_operators:
        yield printable(f"left to the CPU: {describe_operators(operators)}")


def _short_path(file: str) -> str:
    """Shorten a path that lies in a package, under the working directory or under the home folder."""
    path = Path(file)
    if "site-packages" in path.parts:
        return str(Path("...", *path.parts[path.parts.index("site-packages") :]))
    for start, folder in (("", Path.cwd), ("~", Path.home)):
        with suppress(OSError, RuntimeError, ValueError):
            if len(folder().parts) > 1:
                return str(Path(start, path.relative_to(folder())))
    return file


def _elided(text: str, width: int) -> str:
    if len(text) <= width:
        return text
    start = (width - 3) // 3
    return f"{text[:start]}...{text[start + 3 - width :]}"


if sys.platform == "win32":
    from .launch import wait_on_windows

    def _wait_for(command: Sequence[str], env: Mapping[str, str], clean_up: Callable[[], None]) -> int:
        return wait_on_windows(command, env)

    def _end_as(status: int) -> NoReturn:
        raise SystemExit(status)

else:
    _FROM_KEYS = (signal.SIGINT, signal.SIGQUIT)
    _PASSED_ON = (*_FROM_KEYS, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)

    def _wait_for(command: Sequence[str], env: Mapping[str, str], clean_up: Callable[[], None]) -> int:
        """Run the program with this process's open files, and pass on the signals that it would have got."""
        early: list[int] = []
        program = None

        def pass_on(number: int, _: object) -> None:
            if program is None:
                early.append(number)
            elif not (number in _FROM_KEYS and _is_in_foreground()):  # Else the terminal told it too.
                program.send_signal(number)

        for number in _PASSED_ON:
            if signal.getsignal(number) != signal.SIG_IGN:  # The program inherits what `nohup` ignores.
                signal.signal(number, pass_on)
        program = subprocess.Popen(command, env=env, close_fds=False)
        for each in early:
            program.send_signal(each)
        with _sharing_a_kill(program.pid, clean_up):
            return program.wait()

    @contextmanager
    def _sharing_a_kill(pid: int, clean_up: Callable[[], None]) -> Iterator[None]:
        """SIGKILL cannot be passed on, so a forked watcher kills the program if this process goes first."""
        gone, alive = os.pipe()
        watcher = None
        with suppress(OSError):  # A limit on processes must not end a program that has started.
            watcher = os.fork()
        if watcher == 0:
            try:
                signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
                os.close(alive)
                os.read(gone, 1)
                os.kill(pid, signal.SIGKILL)
                clean_up()
            finally:
                os._exit(0)
        yield
        if watcher:
            os.kill(watcher, signal.SIGKILL)
            os.waitpid(watcher, 0)

    def _is_in_foreground() -> bool:
        with suppress(OSError), Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
        return False

    def _end_as(status: int) -> NoReturn:
        """Exit with the program's status, or die of the signal that it died of."""
        if status < 0:
            import resource

            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core file would replace the program's.
            with suppress(OSError):  # SIGKILL has no handler to reset.
                signal.signal(-status, signal.SIG_DFL)
            signal.raise_signal(-status)
        raise SystemExit(status if status >= 0 else 128 - status)  # A container's first process gets here.
