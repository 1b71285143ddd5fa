"""Tuning one model: measure it, write rows, and check what they do to the decision."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..engine.explain import cause
from ..engine.plan import CandidateId, candidate_id
from ..engine.policy import Decision, evaluation_of
from ..sessions.outcomes import ApplyError
from ..trials.samples import read_arrays
from .comparing import SMALLEST_LEAD, cheapest_first, ratio
from .configurations import decide_again, find_reference, id_of, in_force, list_candidates, without_pins
from .judging import DEFAULT_TOLERANCE, Winner, figures_of, is_random
from .measuring import GivenInputs, MadeUpInputs
from .report import CandidateReport, Conclusion, InputsReport, SampleReport, Tuning
from .rows import RowKeys, RowWriter, machine_kind, new_stamp
from .search import Method, Progress, Search, Workload, ask_reference
from .tables import Tables, TunedFolder, with_tables, without_rows_of

_ROUNDING = 1e-4  # what the order of a parallel sum can change between two runs


@dataclass(frozen=True)
class Job:
    """What was asked of `tune`, whatever the model. `key` names more facts for the rows to test."""

    method: Method
    folder: TunedFolder
    key: Sequence[str] = ()
    write: bool = True
    progress: Progress = lambda _step: None

    def check_folder(self) -> None:
        """A folder that takes no writes shows now, not after the measurements."""
        if self.write:
            with self.folder.locked():
                pass


def tune_model(
    asked: Decision, job: Job, files: Sequence[Path], made_up: MadeUpInputs, pause: float
) -> Tuning:
    """On the `files`, else on the manifest's samples unless inputs to make up are described.

    Raises InputError before any table is changed, and ApplyError if nothing is eligible.
    """
    if not files and made_up == MadeUpInputs():
        files = list(map(Path, find_reference(asked).variant.samples))
    inputs = [GivenInputs(read_arrays(file)) for file in files]
    measured = MeasuredModel(asked, Workload(inputs or made_up, files, pause), job)
    with job.folder.editing(write=job.write) as tables:
        return measured.record(tables, written=job.write)


class MeasuredModel:
    """Making one measures the model, which takes minutes. Raises as `tune_model` does."""

    def __init__(self, asked: Decision, workload: Workload, job: Job) -> None:
        self._asked, self._workload, self._job = asked, workload, job
        policy = without_rows_of(machine_kind(asked.inventory), with_tables(asked.policy, job.folder.read()))
        self._untuned = untuned = decide_again(asked, policy)
        if not (configurations := list_candidates(untuned)):
            raise ApplyError(untuned)
        candidates = [each.candidate for each in configurations]
        keys = RowKeys(untuned, job.key, candidates)
        self._reference = find_reference(untuned)
        job.progress(f"{asked.model.name}: the reference")
        self.answers = ask_reference(self._reference, workload, job.method)
        job.check_folder()

        search = Search(configurations, self._reference, self.answers, workload, job.method)
        self._reports = search.run(lambda step: job.progress(f"{asked.model.name}: {step}"))
        measured = list(zip(candidates, self._reports, strict=True))
        self._rows = RowWriter(untuned, measured, keys, new_stamp(untuned, keys.extra), job.method.goal)

    def record(self, tables: Tables, *, written: bool) -> Tuning:
        """Edit the tables, and say what came of it."""
        earlier = {section: table.rows for section, table in tables.items()}
        winner = None if self.answers.guessed else self._rows.write(tables)
        tuned = self._rows.decide(tables)
        outcome, summary = self._conclude(winner, tuned)
        return Tuning(
            version=1,
            kind="tuning",
            model=self._asked.model.name,
            goal=self._job.method.goal,
            inputs=self._inputs(),
            reference=self._reference.id,
            tolerance=self._job.method.tolerance,
            candidates=tuple(self._reports),
            outcome=outcome,
            summary=summary,
            winner=winner.report.id if winner else None,
            before=_taken(self._untuned, self._reports),
            after=_taken(tuned, self._reports),
            tables=tuple(table.change(earlier[section]) for section, table in tables.items()),
            written=written,
            rule=self._job.folder.lacking_rules(self._asked.policy, tables),
            warnings=(
                *self._asked.inventory.problems,
                *self._input_warnings(),
                *(self._row_warnings(tuned, tables) if winner else ()),
            ),
        )

    def _conclude(self, winner: Winner | None, tuned: Decision) -> tuple[Conclusion, str]:
        if guessed := self.answers.guessed:
            flags = " ".join(f"--shape {name}={'x'.join(map(str, each))}" for name, each in guessed.items())
            summary = f"no row is written, since free dimensions were guessed to be 1 (`{flags}`)"
            return "shapes_guessed", f"{summary}; give the shapes that you use, or tune your program"
        if winner is None:
            return "nothing_works", "no candidate runs and answers rightly"
        best, goal = winner.report, self._job.method.goal
        if (after := _taken(tuned, self._reports)) != best.id:
            why = _why_not(best.id, tuned)
            return "overruled", f"{winner} won, but the policy takes {after or 'nothing'}: {why}"
        candidate = next(each for each in evaluation_of(tuned).ranked if id_of(each) == best.id)
        if not in_force(best.options, evaluation_of(tuned).planner(candidate).plan):
            return "overruled", f"{winner} won, but an earlier `options` rule or row sets other values"
        if best.options or _taken(self._untuned, self._reports) != best.id:
            return "changed", f"{winner} wins: {winner.evidence(goal)}"
        return self._why_it_stays(best)

    def _why_it_stays(self, own: CandidateReport) -> tuple[Conclusion, str]:
        goal = self._job.method.goal
        stays = f"the policy's choice, {own.id},"
        if own.status == "inexact":
            return "confirmed", f"{stays} stays: no candidate is within the tolerance"
        fit = [own, *(report for report in self._reports if report.status == "ok")]
        best = cheapest_first(fit, lambda report: figures_of(report).costs(goal))[0]
        if best is own:
            return "confirmed", f"{stays} is already the best that may win"
        lead = 1 - ratio(figures_of(best).costs(goal), figures_of(own).costs(goal))
        summary = f"{stays} stays: the lead of {best.id} ({lead:.1%}) is within the noise"
        if lead >= SMALLEST_LEAD:
            summary += "; the rounds varied widely, so try an idle machine or more `--rounds`"
        return "within_noise", summary

    def _inputs(self) -> InputsReport:
        workload, runs = self._workload, self.answers.runs
        files: Sequence[str | None] = [*map(str, workload.files)] or [None] * len(runs)
        total = sum(run.weight for run in runs)
        samples = tuple(
            SampleReport(file, run.shapes, run.weight / total) for file, run in zip(files, runs, strict=True)
        )
        made_up = isinstance(workload.inputs, MadeUpInputs)
        return InputsReport(
            samples[0].file,
            samples[0].shapes,
            "made_up" if made_up else "files" if workload.files else "program",
            samples,
            round(workload.pause * 1000, 3),
        )

    def _input_warnings(self) -> Iterator[str]:
        spread, stored = self.answers.spread, self.answers.stored
        if isinstance(self._workload.inputs, MadeUpInputs):
            yield "the inputs were made up, which is weak evidence of agreement; give real ones: `--inputs`"
        if is_random(self.answers):
            yield "two runs of the reference differ, so answers are not judged, and no other EP can win"
            return
        if spread.error > _ROUNDING:
            yield f"two runs of the reference differ by {spread.error:.3g}, so three times that error passes"
        if stored.flaw or stored.error > (self._job.method.tolerance or DEFAULT_TOLERANCE):
            why = stored.flaw or f"it is off by {stored.error:.3g}"
            yield f"the reference does not give the outputs that the samples hold: {why}"

    def _row_warnings(self, tuned: Decision, tables: Tables) -> Iterator[str]:
        if tuned.plan is not None and tuned.plan.env:
            yield "the winner's plan sets `env`, so it takes `ortpolicy run` or `exec` to be used"
        # Unlike `tuned`, this still has this machine's earlier rows in the policy's other tables.
        as_loaded = decide_again(self._asked, with_tables(self._asked.policy, tables))
        if _taken(as_loaded, self._reports) != _taken(tuned, self._reports):
            yield "another table of the policy has earlier rows of this machine; `tune --merge` replaces them"
        was, now = (_taken(without_pins(each), ()) for each in (self._untuned, tuned))
        compared = {report.id for report in self._reports if report.status not in ("failed", "skipped")}
        if was is not None and was != now and was not in compared:
            yield f"the rows also put {now} ahead of {was}, which was not measured"


def _taken(decision: Decision, reports: Sequence[CandidateReport]) -> CandidateId | None:
    """What `apply` ends on: it falls back past those that give no session."""
    failed = {report.id for report in reports if report.status in ("failed", "unsupported")}
    ranked = (each for each in evaluation_of(decision).ranked if each.variant.present is not False)
    return next((each for each in map(id_of, ranked) if each not in failed), None)


def _why_not(winner: CandidateId, tuned: Decision) -> str:
    for standing in tuned.candidates:
        if candidate_id(standing) == winner:
            return f"the winner is {cause(standing)}"
    return "an earlier `backends` rule or row chooses another backend"
