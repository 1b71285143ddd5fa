"""`ortpolicy tune` measures, and writes the winners as table rows."""

from __future__ import annotations

import math
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, get_args

import click
from click.core import ParameterSource

from ..api.policies import load_policy, policy_sources
from ..engine.plain import to_plain
from ..engine.policy import Policy, ruleset_of
from ..engine.text import printable
from ..tuning.folder import DEFAULT_RULES, TunedFolder, merge
from ..tuning.job import GRACE, Job, private_folder
from ..tuning.judging import Method
from ..tuning.model import tune_model
from ..tuning.program import tune_program
from ..tuning.report import Goal, Merged, ProgramTuning, Tuning, describe
from ..tuning.workload import MadeUpInputs
from .flags import PATH, F, decided, decision_flags, json_flag
from .output import NO, note, show, show_json, warn
from .program import TakesProgram

T = TypeVar("T")

_DAY = 86_400
_MADE_UP = ("dimensions", "shapes", "values")
_FOR_A_MODEL = ("inputs", *_MADE_UP, "arch", "component", "variant")
_FAILURES = ("overruled", "nothing_works", "program_failed")
_ENDING = GRACE + 1  # These seconds of the budget are for ending the last child and writing the tables.
_REPORT_EVERY = 15  # With no terminal, progress gets a line after this many seconds.


def _named(read: Callable[[str], T], noun: str, example: str) -> Callable[..., dict[str, T]]:
    """Make the callback of a flag that takes `NAME=TEXT`, and may be repeated."""

    def callback(_context: click.Context, _flag: click.Parameter, items: Sequence[str]) -> dict[str, T]:
        given: dict[str, T] = {}
        for item in items:
            name, _, text = map(str.strip, item.partition("=") if read is str else item.rpartition("="))
            try:
                if not name or not text:
                    raise ValueError(item)
                value = read(text)
            except ValueError:
                message = f"`{item}` is not a name and {noun}, as in `{example}`"
                raise click.BadParameter(printable(message)) from None
            if given.setdefault(name, value) != value:
                raise click.BadParameter(printable(f"`{name}` is given twice"))
        return given

    return callback


def _size(text: str) -> int:
    if not text.strip().isdecimal() or len(text) > 18:
        raise ValueError(text)
    return int(text)


def _shape(text: str) -> tuple[int, ...]:
    """Read a shape, also as ONNX Runtime and NumPy print one: `[1, 3]` and `(4,)`."""
    return tuple(map(_size, re.split("[xX,\N{MULTIPLICATION SIGN}]", text.strip("[]()").removesuffix(","))))


def _finite(_context: click.Context, _flag: click.Parameter, value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise click.BadParameter(f"`{value}` is not a finite number")
    return value


def _filled(_context: click.Context, _flag: click.Parameter, text: str | None) -> str | None:
    if text is not None and not text.strip():  # The shell would exit 0.
        raise click.BadParameter("the command is empty; is a variable not set?")
    return text


def _seconds(name: str, default: float | None, help: str, *, positive: bool = False) -> Callable[[F], F]:
    span = click.FloatRange(0, _DAY, min_open=positive)
    return click.option(name, type=span, default=default, callback=_finite, metavar="SECONDS", help=help)


class _TakesModelOrProgram(TakesProgram):
    """What follows `--` is a program, unless it can only be the MODEL, or folders to merge."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" in args:
            split = args.index("--")
            if "--merge" in args[:split] or (len(args) == split + 2 and _is_data(Path(args[-1]))):
                return click.Command.parse_args(self, ctx, args)
        return super().parse_args(ctx, args)


def _is_data(path: Path) -> bool:
    return path.suffix.lower() in (".onnx", ".ort", ".json", ".yaml", ".yml") or os.path.isdir(path)  # noqa: PTH112 (It never raises.)


@click.command("tune", cls=_TakesModelOrProgram, context_settings={"show_default": True})
@click.argument("paths", metavar="MODEL |", type=PATH, nargs=-1)
@click.option(
    "--goal", type=click.Choice(get_args(Goal)), default=Method.goal, help="What to make low, for each run."
)
@_seconds("--budget", 300, "End within this time, with the best that was found.", positive=True)
@click.option(
    "--check",
    metavar="COMMAND",
    callback=_filled,
    help="Your own test of accuracy, for the shell. A lower precision may win if this exits 0 with it.",
)
@_seconds("--pause", None, "The idle time after each run.  [default: the program's own, else 0]")
@click.option("--keep-samples", type=PATH, metavar="DIR", help="Keep the program's inputs, as .npz files.")
@click.option(
    "--inputs",
    type=PATH,
    multiple=True,
    metavar="FILE",
    help="An .npz file with an array for each input; repeat it.  [default: the manifest's samples]",
)
@click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="NAME=1x3x48x320",
    callback=_named(_shape, "a shape", "x=1x3x48x320"),
    help="The shape of a made-up input.",
)
@click.option(
    "--dim",
    "dimensions",
    multiple=True,
    metavar="NAME=SIZE",
    callback=_named(_size, "a whole number", "batch=16"),
    help="The size of a named dimension of made-up inputs.",
)
@click.option(
    "--value",
    "values",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_named(str, "a value", "sr=16000"),
    help="The value of every element of a made-up input.",
)
@click.option(
    "--tolerance",
    type=click.FloatRange(min=0),
    callback=_finite,
    metavar="ERROR",
    help="The relative error that you accept. Without it, a guard's; and a lower precision needs --check.",
)
@click.option(
    "--rounds",
    type=click.IntRange(3, 1000),
    default=Method.rounds,
    metavar="N",
    help="How often to measure each configuration that stays in the race.",
)
@_seconds("--seconds", Method.seconds, "Timed runs in each measurement.")
@_seconds("--timeout", Method.timeout, "A measurement that takes this much longer has hung.", positive=True)
@click.option("--out", type=PATH, default="tuned", metavar="DIR", help="The folder of the tables.")
@click.option("--key", multiple=True, metavar="FACT", help="Key speeds on this host or context fact too.")
@click.option("--dry-run", is_flag=True, help="Change no table.")
@click.option("--merge", "merging", is_flag=True, help="Measure nothing: merge the folders given into --out.")
@decision_flags
@json_flag
def command(
    paths: tuple[Path, ...], merging: bool, out: Path, dry_run: bool, as_json: bool, **flags: Any
) -> None:
    """Measure EPs, variants and options, and write table rows that make the best win.

    With a PROGRAM, tunes every model that it uses, on the inputs that it gives them. The program is run
    several times. Exits 1 if no candidate works, or if another rule keeps the winner from being chosen.

    \b
    Example:
      ortpolicy tune -- python app.py sample.png
      ortpolicy tune model.onnx --inputs batch.npz --policy site.yaml
      ortpolicy tune --merge fetched/edge-1 fetched/gpu-1 --out tuned
    """
    program = click.get_current_context().meta.get("program")
    policies = policy_sources(flags["policies"])
    if bool(paths) == bool(program) or (len(paths) > 1 and not merging):
        wanted = "one MODEL, or a program after `--`; a model's variants go in a manifest or a folder"
        raise click.UsageError(f"give {'the folders to merge' if merging else wanted}")
    if merging:
        _refuse(flags, "--merge measures nothing")
        _print(merge(paths, out, write=not dry_run), TunedFolder(out), policies, as_json)
        return

    ends = time.monotonic() + flags.pop("budget")
    method = Method(**{name: flags.pop(name) for name in Method.__dataclass_fields__})
    policy, key = load_policy(*flags["policies"]), flags.pop("key")
    folder = TunedFolder(out, with_default=any(r.file == DEFAULT_RULES for r in ruleset_of(policy).rules))
    request = {name: flags[name] for name in ("context", "ep", "device", "backend", "worker", "workers")}
    with _ending_on_signals(), private_folder() as scratch, _progress(ends) as progress:
        job = Job(method, folder, policies, request, ends - _ENDING, scratch, key, not dry_run, progress)
        report = _for_program(program, policy, job, flags) if program else _for_model(paths[0], job, **flags)
    _print(report, folder, policies, as_json)
    models = report.models if isinstance(report, ProgramTuning) else ()
    if report.outcome in _FAILURES or any(model.outcome in _FAILURES for model in models):
        raise SystemExit(NO)


def _for_model(
    model: Path,
    job: Job,
    inputs: Sequence[Path],
    pause: float | None,
    keep_samples: Path | None,
    **flags: Any,
) -> Tuning:
    made_up = MadeUpInputs(**{name: flags.pop(name) for name in _MADE_UP})
    if keep_samples is not None:
        raise click.UsageError("--keep-samples keeps a program's inputs; name the program after `--`")
    if inputs and (flag := _given(_MADE_UP)):
        raise click.UsageError(f"{flag} is for made-up inputs; those of --inputs are given whole")
    return tune_model(decided(model, **flags), job, inputs, made_up, pause or 0)


def _for_program(command: Sequence[str], policy: Policy, job: Job, flags: dict[str, Any]) -> ProgramTuning:
    _refuse(_FOR_A_MODEL, "a program brings its own models and inputs")
    return tune_program(command, policy, job, flags["pause"], flags["keep_samples"])


def _given(names: Collection[str]) -> str | None:
    """Return the first of these flags that is on the command line."""
    context = click.get_current_context()
    given = (
        flag.opts[0]
        for flag in context.command.params
        if flag.name in names and context.get_parameter_source(flag.name or "") is ParameterSource.COMMANDLINE
    )
    return next(given, None)


def _refuse(names: Collection[str], why: str) -> None:
    if flag := _given(names):
        raise click.UsageError(f"{why}, so it takes no {flag}")


def _print(
    report: Tuning | ProgramTuning | Merged, folder: TunedFolder, policies: Sequence[str], as_json: bool
) -> None:
    if as_json:
        show_json(to_plain(report))
        return
    is_enough = list(policies) == [DEFAULT_RULES] and not folder.lacks_default()
    sources = [str(folder.rule_file), *(() if is_enough else policies)]
    show(*(map(printable, block) for block in describe(report, sources)))
    if isinstance(report, ProgramTuning):
        for warning in dict.fromkeys(each for model in report.models for each in model.warnings):
            names = (model.model for model in report.models if warning in model.warnings)
            warn([f"{', '.join(names)}: {warning}"])
    warn(report.warnings)


@contextmanager
def _ending_on_signals() -> Iterator[None]:
    """Make a signal unwind the stack as Ctrl+C does, which ends the children and deletes the inputs."""

    def end(number: int, _frame: object) -> None:
        for each in numbers:
            signal.signal(each, signal.SIG_IGN)  # A closing terminal sends several.
        sys.exit(128 + number)

    known = (getattr(signal, name, None) for name in ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK"))
    # A signal that `nohup` ignores stays ignored.
    numbers = [each for each in known if each and signal.getsignal(each) == signal.SIG_DFL]
    for each in numbers:
        signal.signal(each, end)
    try:
        yield
    finally:
        for each in numbers:
            signal.signal(each, signal.SIG_DFL)


@contextmanager
def _progress(ends: float) -> Iterator[Callable[[str], None]]:
    """Show the step and the time left on stderr: in one line on a terminal, else in a line now and then."""
    from tqdm import tqdm

    steps, done = [""], threading.Event()

    def tick() -> None:
        while not done.wait(_REPORT_EVERY if line.disable else 1):
            left = f"at most {tqdm.format_interval(max(0, ends - time.monotonic()))} left"
            if line.disable:
                note(printable(f"tune: {steps[-1] or 'running the program'}; {left}"))
            elif steps[-1]:
                line.set_description_str(printable(f"{steps[-1]}; {left}"), refresh=False)
                line.update()

    with tqdm(bar_format="{desc}", leave=False, disable=None, delay=0.01, mininterval=0) as line:
        (ticker := threading.Thread(target=tick, daemon=True)).start()
        try:
            yield steps.append
        finally:
            done.set()
            ticker.join()
