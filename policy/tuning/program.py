"""To tune a program, `tune` runs it once, tunes each model that it used, and times it with the new rules.

The first run takes at most a third of the budget, and up to a third of the rest is kept for timing the whole
program. The models have equal parts of what is left to compare their candidates. All that they leave goes to
options, the costliest model's first. So does the time for timing, if there turns out to be nothing to time.
"""

from __future__ import annotations

import io
import math
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count, pairwise
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

from ..api.inventories import ask_eps, discover
from ..engine.conditions import Condition
from ..engine.errors import Error, InputError, bad_input
from ..engine.inventory import Inventory
from ..engine.policy import Decision, Policy, context_of, evaluation_of, ruleset_of
from ..engine.rules import SIBLINGS, Rule, Supply
from ..models.supply import with_variants
from ..programs import capture
from ..programs.capture import Capture
from ..programs.interpreters import check_command
from ..storage.files import reason, save, writing
from .configurations import decide_again
from .folder import TunedFolder
from .job import Ended, Job, no_room, run
from .judging import FEWEST_ROUNDS, leads, ratio
from .model import TunedModel, start_search
from .report import DENIED, ProgramConclusion, ProgramTimes, ProgramTuning, Tuning
from .workload import Inputs, Workload

_MOST_SAMPLES = 4  # Each of a model's samples stands for the calls of a range of shapes.
_SHORTEST_PAUSE = 1e-4  # No thread falls asleep in fewer seconds.
_LONGEST_PAUSE = 0.1  # None spins for longer, so a longer pause would only slow the search.
_ALLOWED_SLOWDOWN = 10  # Beyond `--timeout`, a program may take this many times as long as at first.
_STDERR = 2  # The program prints there, since stdout is for the report.
_MARGIN = 1.2  # A run of the program is expected to take this many times as long as the first.


class _Use(NamedTuple):
    """Says how a program uses one model. A row holds for every caller, so the busiest speaks for all."""

    busiest: Capture
    workload: Workload


class _Comparison(NamedTuple):
    outcome: ProgramConclusion
    summary: str
    before: ProgramTimes | None = None
    after: ProgramTimes | None = None


def tune_program(
    command: Sequence[str], policy: Policy, job: Job, pause: float | None, keep_samples: Path | None
) -> ProgramTuning:
    """Tune it with this `pause`, or else with its own. Raises InputError before any table is changed."""
    job.folder.read()
    job.require_writable()
    if keep_samples is not None:
        with writing(keep_samples):
            keep_samples.mkdir(parents=True, exist_ok=True)
    warnings = list(check_command(command))
    job.require_check_passes()
    first, uses = _capture(command, job, pause)
    if first.status:
        warnings.append(
            f"the program exited with status {first.status}, so it may not have used all its models"
        )

    runs = 0 if first.status is None else 2 * FEWEST_ROUNDS
    if runs * _MARGIN * first.wall > job.seconds_left() / 3:
        runs = 1  # That shows that it still works.
    searching = job.within(job.seconds_left() - runs * _MARGIN * first.wall)
    tuned = _tune_models(uses, policy, searching, warnings)
    _search_on(tuned, searching)
    if runs > 1 and not _has_news(_on_trial(tuned, job)[1]):  # One run stays in reserve, in case of news.
        _search_on(tuned, job.within(job.seconds_left() - _MARGIN * first.wall))
    if keep_samples is not None:
        warnings += _save_samples(keep_samples, tuned)
    comparison = _time_with_new_rules(command, job, tuned, first)

    written = job.write and comparison.outcome != "program_failed"
    with job.folder.editing(write=written) as tables:
        models = tuple(each.record(tables, written=written) for each in tuned)
    return ProgramTuning(
        version=1,
        kind="program-tuning",
        program=tuple(command),
        models=models,
        **comparison._asdict(),
        tables=tuple(table.change() for table in tables.values()),
        written=written,
        rule=job.folder.lacking_rules(tables, policy),
        warnings=tuple(warnings),
    )


def _capture(command: Sequence[str], job: Job, pause: float | None) -> tuple[Ended, list[_Use]]:
    """Run the program, and take what it gave its models off the disk at once."""
    try:
        capture.prepare(folder := job.scratch / "inputs")
    except OSError as error:
        raise no_room(reason(error)) from None
    job.progress("")  # The terminal is the program's.
    env = job.environment(command) | {capture.VARIABLE: str(folder)}
    ended = run(command, env, job.seconds_left() / 3, _STDERR, attended=True)
    if why := capture.trouble(folder):
        raise no_room(why)
    captures = list(capture.captures(folder))
    if not any(each.calls for each in captures):
        raise _nothing_captured(command[0], ended.status, built=bool(captures))
    uses = list(_uses(captures, pause))
    shutil.rmtree(folder, ignore_errors=True)
    return ended, uses


def _nothing_captured(program: str, status: int | None, *, built: bool) -> InputError:
    if status is None:
        help = "give it work before you press Ctrl+C, and within a third of the `--budget`"
        return bad_input(f"`{program}` was stopped before it ran a model", help)
    if status:
        return bad_input(f"`{program}` exited with status {status} before it ran a model")
    if built:
        help = "runs with IO binding are not captured; save their inputs, and use `tune MODEL --inputs`"
        return bad_input(f"`{program}` built a session, but never called its `run`", help)
    help = "see what it does with `ortpolicy run --explain`"
    return bad_input(f"`{program}` built no `InferenceSession` that ortpolicy could govern", help)


def _uses(captures: Sequence[Capture], pause: float | None) -> Iterator[_Use]:
    by_content: dict[object, list[Capture]] = defaultdict(list)
    for each in captures:
        variant = each.model.variants[0]
        by_content[variant.digest or variant.files[0].sha256].append(each)
    calls = sorted((call for each in captures for call in each.calls), key=lambda call: call.started)
    overlaps = any(later.started < call.started + call.seconds / 2 for call, later in pairwise(calls))
    has_company = sum(any(each.calls for each in group) for group in by_content.values()) > 1
    for group in by_content.values():
        busiest = max(group, key=lambda each: sum(call.seconds for call in each.calls))
        later = [call for each in group for call in each.calls if math.isfinite(call.pause)]
        idle = min(median([call.pause for call in later] or [math.inf]), _LONGEST_PAUSE)
        idle = idle if idle >= _SHORTEST_PAUSE else 0
        builds = fmean([call.builds for call in later] or [0])
        workload = Workload(_samples(group), idle if pause is None else pause, builds, overlaps, has_company)
        yield _Use(busiest, workload)


def _samples(captures: Sequence[Capture]) -> list[Inputs]:
    """Choose a few of a model's inputs, weighted so that their times add up to those of all its calls."""
    seconds: dict[str, list[float]] = defaultdict(list)
    sources: dict[str, Capture] = {}
    for each in captures:
        for call in each.calls:
            seconds[call.shapes].append(call.seconds)
        sources |= dict.fromkeys(filter(each.has_inputs, {call.shapes: 0 for call in each.calls}), each)
    ordered = sorted(sources, key=lambda shapes: median(seconds[shapes]))
    parts = min(len(ordered), _MOST_SAMPLES)
    samples = []
    for part in range(parts):
        alike = ordered[part * len(ordered) // parts : (part + 1) * len(ordered) // parts]
        total = {shapes: median(seconds[shapes]) * len(seconds[shapes]) for shapes in alike}
        chosen = max(alike, key=total.__getitem__)
        weight = sum(total.values()) / median(seconds[chosen])
        samples.append(Inputs(sources[chosen].inputs(chosen), "program", weight))
    return sorted(samples, key=lambda sample: -sample.weight)


def _tune_models(uses: Sequence[_Use], policy: Policy, job: Job, warnings: list[str]) -> list[TunedModel]:
    """Compare each model's candidates. Return the models that could be tuned, and warn of the others."""
    inventory = discover(policy, context=job.request["context"])
    tuned: list[TunedModel] = []
    errors, waiting = [], sum(bool(use.workload.inputs) for use in uses)
    for busiest, workload in uses:
        name = busiest.model.name
        if not workload.inputs:
            warnings.append(f"`{name}` is not tuned: no call of its `run` was captured")
            continue
        asked, sibling_of = _decide(busiest, policy, inventory, job)
        try:
            share = job.within(job.seconds_left() / waiting)
            model = start_search(asked, workload, share, sibling_of)
            model.search_on(share, tuned, with_options=False)
            tuned.append(model)
        except Error as error:
            why = error.diagnostics[0].message if isinstance(error, InputError) else "nothing is eligible"
            warnings.append(f"`{name}` is not tuned: {why}")
            errors.append(error)
        waiting -= 1
    if errors and not tuned:
        raise errors[0]
    return tuned


def _decide(used: Capture, policy: Policy, machine: Inventory, job: Job) -> tuple[Decision, str | None]:
    """Decide as `run` did, with the file's siblings unless a `models` rule of the user's gives its variants.

    Also returns the file's digest, if a sibling that wins will need a rule of ours.
    """
    caller = used.request.caller
    assert caller is not None
    rules = ruleset_of(policy)
    if used.model.supplied is None:
        supply = Rule(f"{job.folder.siblings_id}-all", "", 1, "supply", supply=Supply(SIBLINGS))
        # The program gets no sibling yet, whatever the user's `variants` rules prefer.
        others = Condition("is", "model.as_asked", ("false",))
        avoid = Rule("no-models-rule", "", 1, "avoid", others, reason="no `models` rule supplies it")
        rules = replace(rules, models=(supply,), variants=(avoid, *rules.variants))
    policy = Policy(rules, context_of(policy))
    brief = {"package": caller.package, "session": caller.session, "config": caller.config}
    model = with_variants(policy, machine, used.model, **job.request, caller=brief)
    inventory = ask_eps(machine, policy, [model], job.request["context"])
    decision = decide_again(policy.decide(inventory, model, **job.request), caller=caller)
    matched = evaluation_of(decision).models_rule
    is_ours = matched is not None and matched.rule.id.startswith(job.folder.siblings_id)
    return decision, model.variants[0].digest if is_ours else None


def _save_samples(root: Path, models: Sequence[TunedModel]) -> Iterator[str]:
    """Save the inputs under numbers that are free, with the outputs if those never vary. Yields warnings."""
    folders: list[str] = []
    for model in models:
        reference, name = model.reference, re.sub(r"[^\w.-]|^\.", "_", model.asked.model.name)
        twins = folders.count(name.lower())
        folders.append(name.lower())
        folder = root / (f"{name}-{twins + 1}" if twins else name)
        for inputs, answers in zip(reference.inputs, reference.answers, strict=True):
            if not reference.tensors.issuperset(inputs.values):
                yield f"no sample of `{name}` is kept: an `.npz` file holds only its plain arrays"
                break
            outputs = {} if model.judge.random else answers.first
            arrays = {k: v for k, v in {**outputs, **inputs.values}.items() if k in reference.tensors}
            path = next(path for number in count(1) if not (path := folder / f"{number}.npz").exists())
            save(path, _npz(arrays))


def _npz(arrays: Mapping[str, Any]) -> bytes:
    """Write what `numpy.savez` does, which cannot take an array named `file`."""
    import zipfile

    from numpy import asarray
    from numpy.lib.format import write_array

    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, value in arrays.items():
            array = asarray(value)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                write_array(member, array.astype(str) if array.dtype.kind == "O" else array)
    return content.getvalue()


def _search_on(tuned: Sequence[TunedModel], job: Job) -> None:
    """Go on with the searches, first with that of the model in which the program spent longest."""

    def seconds(model: TunedModel) -> float:
        return model.reference.seconds * fmean(each.weight for each in model.reference.inputs)

    for model in sorted(tuned, key=seconds, reverse=True):
        model.search_on(job, [each for each in tuned if each is not model])


def _on_trial(tuned: Sequence[TunedModel], job: Job) -> tuple[TunedFolder, list[Tuning]]:
    with (rules := job.trial_folder()).editing(write=True) as tables:
        return rules, [each.record(tables, written=False) for each in tuned]


def _has_news(models: Sequence[Tuning]) -> bool:
    """Tell whether the rows change how the program runs."""
    return any(m.outcome == "changed" or any(c.status in DENIED for c in m.candidates) for m in models)


def _time_with_new_rules(
    command: Sequence[str], job: Job, tuned: Sequence[TunedModel], first: Ended
) -> _Comparison:
    rules, models = _on_trial(tuned, job)
    if not _has_news(models):
        return _Comparison("no_gain", "the program gains nothing: no model has a better configuration")
    if first.status is None:
        return _not_timed("it was stopped, by Ctrl+C or after a third of the `--budget`")
    try:
        environments = job.environment(command), job.environment(command, rules)
    except InputError as error:  # Perhaps only signed bundles may load.
        return _not_timed(error.diagnostics[0].message)

    limit = job.method.timeout + _ALLOWED_SLOWDOWN * first.wall
    before, after = times = list[Ended](), list[Ended]()
    for new in [True, False, False, True] * job.method.rounds:
        expected = max((each.wall for each in times[new]), default=first.wall)
        if len(times[new]) == job.method.rounds or expected > job.seconds_left():
            break
        job.progress(f"timing the whole program {'with' if new else 'without'} the new rules")
        ended = run(command, environments[new], min(limit, job.seconds_left()))
        if ended.status is None and ended.wall < limit:
            break
        if ended.status != first.status:
            how = "did not end" if ended.status is None else f"exited with status {ended.status}"
            failed = f"no table is changed: with the new rules the program {how}"
            return _Comparison("program_failed", failed) if new else _not_timed(f"run again, it {how}")
        times[new].append(ended)
    if (rounds := min(len(before), len(after))) < FEWEST_ROUNDS:
        return _not_timed(f"that needs a larger `--budget`{'; it works with the new rules' * bool(after)}")
    old, tried = (
        ProgramTimes(*zip(*((e.wall, e.cpu) for e in each[:rounds]), strict=True)) for each in times
    )
    return _compare_times(old, tried, job, models)


def _not_timed(why: str) -> _Comparison:
    return _Comparison("not_timed", f"the whole program was not timed: {why}")


def _compare_times(
    before: ProgramTimes, after: ProgramTimes, job: Job, models: Sequence[Tuning]
) -> _Comparison:
    by_cpu = job.method.goal == "cpu" and all(before.cpu)  # Windows does not count children's CPU time.
    old, new = (dict(enumerate(each.cpu if by_cpu else each.wall)) for each in (before, after))
    took = " with the new rules and ".join(map(_show_times, (after, before))) + " without"
    if leads(new, old):
        summary = f"the whole program took {took}, a gain of {ratio(old, new):.2f} times"
        return _Comparison("gained", summary, before, after)
    verdict = "got worse" if leads(old, new) else "gained nothing beyond the noise"
    summary = f"the whole program {verdict}: it took {took}"
    if (longer := sum(map(_added_creation, models))) > 0.02 * fmean(before.wall):
        summary += f"; its sessions now take {longer:.2g} s longer to build, which only a longer run repays"
    return _Comparison("no_gain", summary, before, after)


def _show_times(times: ProgramTimes) -> str:
    return f"{median(times.wall):,.2f} s" + f" (CPU {median(times.cpu):,.2f} s)" * all(times.cpu)


def _added_creation(tuning: Tuning) -> float:
    seconds = {each.id: each.figures.creation_ms / 1000 for each in tuning.candidates if each.figures}
    if tuning.after not in seconds or tuning.before not in seconds:
        return 0
    return seconds[tuning.after] - seconds[tuning.before]
