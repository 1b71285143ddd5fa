"""Tuning a program: run it once to see how it uses its models, tune each, and time it with the new rules."""

from __future__ import annotations

import io
import math
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

from ..api.inventories import discover
from ..api.policies import load_policy, policy_sources
from ..engine.errors import Error, InputError, bad_input
from ..engine.policy import Policy
from ..programs import capture
from ..programs.capture import Capture
from ..programs.interpreters import check_command
from ..programs.launch import governed_environment
from ..programs.run_settings import read_settings
from ..storage.files import reason, save, writing
from .comparing import FEWEST_ROUNDS, leads, ratio
from .configurations import decide_again
from .judging import is_random
from .measuring import GivenInputs, ReferenceAnswers
from .report import DENIED, ProgramConclusion, ProgramTimes, ProgramTuning, Tuning
from .search import Workload
from .tables import RULES_FILE, TunedFolder, rule_file
from .tuner import Job, MeasuredModel

_MOST_SAMPLES = 4  # of one model; each stands for the calls of a range of shapes
_SHORTEST_PAUSE = 1e-4  # seconds; no thread falls asleep sooner
_LONGEST_PAUSE = 0.1  # and none spins longer, so a longer pause would only slow the search
_ALLOWED_SLOWDOWN = 10  # with `--timeout`, how many times its first time a program may take
_TIMING_BUDGET = 60  # seconds, after which the fewest rounds will do


@dataclass(frozen=True)
class UserProgram:
    """A command, and the flags of `ortpolicy run` for it. `request` is the keywords of `Policy.decide`."""

    command: Sequence[str]
    policies: Sequence[str]
    request: Mapping[str, Any]

    def environment(self, *first_policies: str) -> dict[str, str]:
        context, worker, workers = (self.request[name] for name in ("context", "worker", "workers"))
        policies = [*first_policies, *policy_sources(self.policies)]
        settings = read_settings(policies, context=context, worker=worker, workers=workers, audit=None)
        env = governed_environment(replace(settings, audit=None))  # trials are no part of a service's record
        env.pop("ORTPOLICY_AUDIT", None)
        return env


class _TimingVerdict(NamedTuple):
    outcome: ProgramConclusion
    summary: str
    before: ProgramTimes | None = None
    after: ProgramTimes | None = None


def tune_program(
    program: UserProgram, job: Job, *, pause: float | None = None, keep_samples: Path | None = None
) -> ProgramTuning:
    """`pause` replaces the program's own pace. Raises InputError before any table is changed."""
    policy = load_policy(*program.policies)
    job.folder.read()
    job.check_folder()
    if keep_samples is not None:
        with writing(keep_samples):
            keep_samples.mkdir(parents=True, exist_ok=True)

    warnings = list(check_command(program.command))
    with _private_folder() as scratch:
        started = time.perf_counter()
        status = _capture(program, scratch)
        limit = job.method.timeout + _ALLOWED_SLOWDOWN * (time.perf_counter() - started)
        captures = list(capture.captures(scratch))
        if not any(each.calls for each in captures):
            raise _nothing_captured(program, status, built=bool(captures))
        if status:
            warnings.append(
                f"the program exited with status {status}, so it may not have used all its models"
            )
        measured, left_out = _measure(captures, policy, program, job, pause, keep_samples)
        timing = _time_with_new_rules(program, job, measured, scratch / "new", status, limit)

    written = job.write and timing.outcome != "program_failed"
    with job.folder.editing(write=written) as tables:
        models = tuple(each.record(tables, written=written) for each in measured)
    return ProgramTuning(
        version=1,
        kind="program-tuning",
        program=tuple(program.command),
        models=models,
        **timing._asdict(),
        tables=tuple(table.change() for table in tables.values()),
        written=written,
        rule=job.folder.lacking_rules(policy, tables),
        warnings=(*warnings, *left_out),
    )


@contextmanager
def _private_folder() -> Iterator[Path]:
    """For the captured inputs, which are the user's data."""
    try:
        folder = tempfile.TemporaryDirectory(prefix="ortpolicy-", ignore_cleanup_errors=True)
    except OSError as error:
        message = f"there is no temporary folder for the program's inputs: {reason(error)}"
        raise bad_input(message, "set `TMPDIR` to a folder that can be written") from None
    with folder as name:
        yield Path(name)


def _capture(program: UserProgram, folder: Path) -> int | None:
    """The program's exit status, or None if Ctrl+C ended it, which is how one ends a server."""
    env = program.environment() | {capture.VARIABLE: str(folder)}
    try:
        process = subprocess.Popen(program.command, env=env, stdout=sys.stderr)  # stdout is for the report
    except (OSError, ValueError) as error:  # ValueError: an empty name
        raise bad_input(f"cannot run `{program.command[0]}`: {reason(error)}") from None
    try:
        return process.wait()
    except KeyboardInterrupt:
        process.wait()  # the terminal has told it too
        return None
    finally:
        process.kill()


def _nothing_captured(program: UserProgram, status: int | None, *, built: bool) -> InputError:
    name = f"`{program.command[0]}`"
    if status:
        return bad_input(f"{name} exited with status {status} before it ran a model")
    if built:
        help = "runs with IO binding are not captured; save their inputs, and use `tune MODEL --inputs`"
        return bad_input(f"{name} built a session, but never called its `run`", help)
    help = "see what it does with `ortpolicy run --explain`"
    return bad_input(f"{name} built no `InferenceSession` that ortpolicy could govern", help)


def _measure(
    captures: Sequence[Capture],
    policy: Policy,
    program: UserProgram,
    job: Job,
    pause: float | None,
    keep_samples: Path | None,
) -> tuple[list[MeasuredModel], list[str]]:
    """The models that could be measured, and why the others could not."""
    by_content: dict[object, list[Capture]] = defaultdict(list)
    for each in captures:
        variant = each.model.variants[0]
        by_content[variant.digest or variant.files[0].sha256].append(each)
    inventory = discover(policy, [each.model for each in captures], context=program.request["context"])
    calls = sorted((call for each in captures for call in each.calls), key=lambda call: call.started)
    overlaps = any(later.started < call.started + call.seconds / 2 for call, later in pairwise(calls))
    has_company = sum(any(each.calls for each in group) for group in by_content.values()) > 1

    measured, left_out, errors, names = [], [], [], list[str]()
    for group in by_content.values():
        # A row holds for every caller, so the one that spends most time in the model speaks for all.
        busiest = max(group, key=lambda each: sum(call.seconds for call in each.calls))
        model = busiest.model
        if not (inputs := choose_samples(group)):
            left_out.append(f"`{model.name}` is not tuned: no call of its `run` was captured")
            continue
        asked = decide_again(
            policy.decide(inventory, model, **program.request), caller=busiest.request.caller
        )
        workload = Workload(inputs, (), _pace(group) if pause is None else pause, overlaps, has_company)
        try:
            measured.append(MeasuredModel(asked, workload, job))
        except Error as error:
            why = error.diagnostics[0].message if isinstance(error, InputError) else "nothing is eligible"
            left_out.append(f"`{model.name}` is not tuned: {why}")
            errors.append(error)
            continue
        if keep_samples is not None:
            name = re.sub(r"[^\w.-]|^\.", "_", model.name)
            twins = names.count(name.lower())
            names.append(name.lower())
            _save_samples(keep_samples / (f"{name}-{twins + 1}" if twins else name), measured[-1].answers)
    if errors and not measured:
        raise errors[0]
    return measured, left_out


def choose_samples(captures: Sequence[Capture]) -> list[GivenInputs]:
    """A few of a model's inputs, weighted so that their times add up to those of all its calls."""
    seconds: dict[str, list[float]] = defaultdict(list)
    sources: dict[str, Capture] = {}
    for each in captures:
        for call in each.calls:
            seconds[call.shapes].append(call.seconds)
        sources |= dict.fromkeys(filter(each.has_inputs, {call.shapes: 0 for call in each.calls}), each)
    ordered = sorted(sources, key=lambda shapes: median(seconds[shapes]))
    count = min(len(ordered), _MOST_SAMPLES)
    samples = []
    for part in range(count):
        alike = ordered[part * len(ordered) // count : (part + 1) * len(ordered) // count]
        total = {shapes: median(seconds[shapes]) * len(seconds[shapes]) for shapes in alike}
        chosen = max(alike, key=total.__getitem__)
        weight = sum(total.values()) / median(seconds[chosen])
        samples.append(GivenInputs(sources[chosen].inputs(chosen), weight, captured=True))
    return sorted(samples, key=lambda sample: -sample.weight)


def _pace(captures: Sequence[Capture]) -> float:
    pauses = [call.pause for each in captures for call in each.calls if math.isfinite(call.pause)]
    pause = median(pauses or [_LONGEST_PAUSE])
    return 0 if pause < _SHORTEST_PAUSE else min(pause, _LONGEST_PAUSE)


def _save_samples(folder: Path, answers: ReferenceAnswers) -> None:
    """With the reference's outputs, unless another run would give others."""
    for number, run in enumerate(answers.runs, 1):
        (feed,) = run.feeds.values()
        outputs = {name: run.outputs[name] for name in answers.tensors if not is_random(answers)}
        save(folder / f"{number}.npz", _npz(outputs | dict(feed)))


def _npz(arrays: Mapping[str, Any]) -> bytes:
    """As `numpy.savez` writes it, which cannot take an array named `file`."""
    import zipfile

    from numpy.lib.format import write_array

    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                write_array(member, array.astype(str) if array.dtype.kind == "O" else array)
    return content.getvalue()


def _time_with_new_rules(
    program: UserProgram,
    job: Job,
    measured: Sequence[MeasuredModel],
    scratch: Path,
    status: int | None,
    limit: float,
) -> _TimingVerdict:
    """Before the rows are saved, since the policy may read the folder that they go to."""
    with TunedFolder(scratch).editing(write=True) as tables:
        models = [each.record(tables, written=False) for each in measured]
    if not any(
        each.outcome == "changed" or any(c.status in DENIED for c in each.candidates) for each in models
    ):
        return _TimingVerdict("no_gain", "the program gains nothing: no model has a better configuration")
    if status is None:
        return _TimingVerdict("not_timed", "the whole program was not timed, since it does not end by itself")
    save(scratch / RULES_FILE, rule_file("just-tuned").encode())
    try:
        environments = [program.environment(), program.environment(str(scratch / RULES_FILE))]
    except InputError as error:  # as when only signed bundles may load
        return _TimingVerdict("not_timed", f"the whole program was not timed: {error.diagnostics[0].message}")

    times: list[list[tuple[float, float]]] = [[], []]
    started = time.perf_counter()
    for number in range(job.method.rounds):
        if number >= FEWEST_ROUNDS and time.perf_counter() - started > _TIMING_BUDGET:
            break
        for new in (0, 1) if number % 2 == 0 else (1, 0):
            job.progress(f"the whole program, {'with' if new else 'without'} the new rules")
            ended, *spent = _time_once(program.command, environments[new], limit)
            how = "did not end" if ended is None else f"exited with status {ended}"
            if ended != status and new:
                summary = f"no table is changed: with the new rules the program {how}"
                return _TimingVerdict("program_failed", summary)
            if ended != status:
                summary = f"the whole program was not timed: run again, it {how}"
                return _TimingVerdict("not_timed", summary)
            times[new].append((spent[0], spent[1]))
    before, after = (ProgramTimes(*zip(*each, strict=True)) for each in times)
    return _compare_times(before, after, job, models)


def _time_once(
    command: Sequence[str], env: Mapping[str, str], limit: float
) -> tuple[int | None, float, float]:
    """Its exit status, None past the limit, and its wall and CPU seconds, with those of its children."""
    cpu, started, quiet = os.times(), time.perf_counter(), subprocess.DEVNULL
    process = subprocess.Popen(command, env=env, stdin=quiet, stdout=quiet, stderr=quiet)
    alarm = threading.Timer(limit, process.kill)  # with a timeout, `wait` would poll, and blur the time
    try:
        alarm.start()
        status = process.wait()
    finally:
        alarm.cancel()
        process.kill()
    wall, now = time.perf_counter() - started, os.times()
    spent = now.children_user + now.children_system - cpu.children_user - cpu.children_system
    return status if wall < limit else None, round(wall, 3), round(spent, 3)


def _compare_times(
    before: ProgramTimes, after: ProgramTimes, job: Job, models: Sequence[Tuning]
) -> _TimingVerdict:
    by_cpu = job.method.goal == "cpu" and all(before.cpu)  # Windows does not count children's CPU time
    old, new = (dict(enumerate(each.cpu if by_cpu else each.wall)) for each in (before, after))
    took = " with the new rules and ".join(map(_show_times, (after, before))) + " without"
    if leads(new, old):
        summary = f"the whole program took {took}, a gain of {ratio(old, new):.2f} times"
        return _TimingVerdict("gained", summary, before, after)
    verdict = "got worse" if leads(old, new) else "gained nothing beyond the noise"
    summary = f"the whole program {verdict}: it took {took}"
    if (longer := sum(map(_added_creation, models))) > 0.02 * fmean(before.wall):
        summary += f"; its sessions now take {longer:.2g} s longer to build, which only a longer run repays"
    return _TimingVerdict("no_gain", summary, before, after)


def _show_times(times: ProgramTimes) -> str:
    return f"{median(times.wall):,.2f} s" + f" (CPU {median(times.cpu):,.2f} s)" * all(times.cpu)


def _added_creation(tuning: Tuning) -> float:
    seconds = {each.id: each.figures.creation_ms / 1000 for each in tuning.candidates if each.figures}
    if tuning.after not in seconds or tuning.before not in seconds:
        return 0
    return seconds[tuning.after] - seconds[tuning.before]
