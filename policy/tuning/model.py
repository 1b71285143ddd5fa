"""To tune one model, `tune` searches, writes rows, and checks what they do to the decision."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from ..engine.explain import cause
from ..engine.plan import CandidateId, candidate_id
from ..engine.policy import Decision, evaluation_of
from ..models.integrity import verify
from ..sessions.outcomes import ApplyError
from ..trials.compare import compare, worst
from ..trials.samples import read_arrays
from .bench import Bench
from .configurations import (
    Configuration,
    Leeway,
    decide_again,
    find_reference,
    id_of,
    in_force,
    list_candidates,
    without_pins,
)
from .job import Job
from .judging import SMALLEST_LEAD, Finding, Judge, Winner, cheapest_first, ratio
from .measuring import Reference
from .report import CandidateReport, Conclusion, InputsReport, SampleReport, Tuning
from .rows import RowWriter, machine_kind
from .search import Phase, Search
from .tables import Tables, with_tables, without_rows_of
from .workload import Inputs, MadeUpInputs, Workload


def tune_model(
    asked: Decision, job: Job, files: Sequence[Path], made_up: MadeUpInputs, pause: float
) -> Tuning:
    """Tune on the `files`, else on the manifest's samples unless inputs to make up are described.

    Raises InputError before any table is changed, and ApplyError if nothing is eligible.
    """
    if not files and made_up == MadeUpInputs():
        files = list(map(Path, find_reference(asked).variant.samples))
    inputs = [Inputs(read_arrays(file), "files", file=file) for file in files]
    job.require_check_passes()
    tuned = start_search(asked, Workload(inputs or made_up, pause), job)
    tuned.search_on(job)
    with job.folder.editing(write=job.write) as tables:
        return tuned.record(tables, written=job.write)


def start_search(asked: Decision, workload: Workload, job: Job, sibling_of: str | None = None) -> TunedModel:
    """Run the reference and set up a search, as if this machine had never been tuned.

    It raises as `tune_model` does. `sibling_of` is as for `RowWriter`.
    """
    policy = without_rows_of(machine_kind(asked.inventory), with_tables(asked.policy, job.folder.read()))
    untuned, method = decide_again(asked, policy), job.method
    if not (configurations := list_candidates(untuned)):
        raise ApplyError(untuned)
    rows = RowWriter(untuned, configurations, job.key, method.goal, sibling_of)
    first = find_reference(untuned)
    job.progress(f"{asked.model.name}: running the reference")
    bench = Bench(first, workload, job)
    job.require_writable()
    for each in configurations:
        if not each.obstacle(first):
            verify(each.variant)  # No row may carry a hash that is not the file's.

    spread = worst(compare(each.last, each.first) for each in bench.reference.answers)
    random = spread.is_noise(first.tolerance(method.tolerance))
    judge = Judge(first, method.tolerance, random, bool(bench.reference.guessed))
    leeway = Leeway(
        more_threads=not workload.overlaps,
        more_spinning=method.goal == "latency"
        and not (workload.pause or workload.overlaps or workload.has_company),
        ep_options=not random,  # They may change answers that nobody can check.
        lossy=method.tolerance is not None,
        smt=psutil.cpu_count() != psutil.cpu_count(logical=False),
    )
    search = Search(configurations, judge, leeway, method, bench.estimate)
    return TunedModel(asked, workload, rows, judge, bench, search)


@dataclass(frozen=True)
class TunedModel:
    """Holds a model and its search. The result can be recorded in any tables, on trial or for good."""

    asked: Decision
    workload: Workload
    rows: RowWriter
    judge: Judge
    bench: Bench
    search: Search

    @property
    def job(self) -> Job:
        return self.bench.job

    @property
    def reference(self) -> Reference:
        return self.bench.reference

    @property
    def reports(self) -> Sequence[CandidateReport]:
        return self.search.reports()

    def search_on(self, job: Job, others: Sequence[TunedModel] = (), *, with_options: bool = True) -> None:
        """Take the search as far as this job's time allows.

        The user's check runs under the rows of the `others` too, so the last that passes covers them all.
        """
        self.bench.job = job
        while step := self.search.propose(job.seconds_left(), with_options=with_options):
            job.progress(f"{self.asked.model.name}: {step.phase}")
            if step.phase is Phase.CHECK:
                self.search.tell_check(step.configurations[0], self._check(step.configurations[0], others))
            else:
                for configuration, result in self.bench.measure(step.configurations).items():
                    self.search.tell(configuration, result)

    def _check(self, configuration: Configuration, others: Sequence[TunedModel]) -> Finding:
        with (rules := self.job.trial_folder()).editing(write=True) as tables:
            for model in others:
                model.record(tables, written=False)
            self.rows.prefer(tables, configuration.candidate, "it is being checked")
        return self.job.check(rules, configuration.plan)

    def record(self, tables: Tables, *, written: bool) -> Tuning:
        """Edit the tables, and say what came of it."""
        earlier = {section: table.rows for section, table in tables.items()}
        winner = None if self.reference.guessed else self.rows.write(tables, self.reports)
        tuned = self.rows.decide(tables)
        outcome, summary = self._conclude(winner, tuned)
        return Tuning(
            version=1,
            kind="tuning",
            model=self.asked.model.name,
            goal=self.job.method.goal,
            inputs=self._inputs(),
            reference=self.judge.reference.id,
            tolerance=self.job.method.tolerance,
            candidates=tuple(self.reports),
            outcome=outcome,
            summary=summary,
            winner=winner.report.id if winner else None,
            before=_taken(self.rows.decision, self.reports),
            after=_taken(tuned, self.reports),
            tables=tuple(table.change(earlier[section]) for section, table in tables.items()),
            written=written,
            rule=self.job.folder.lacking_rules(tables, self.asked.policy),
            warnings=(
                *self.asked.inventory.problems,
                *self._search_warnings(),
                *(self._row_warnings(tuned, tables) if winner else ()),
            ),
        )

    def _conclude(self, winner: Winner | None, tuned: Decision) -> tuple[Conclusion, str]:
        if guessed := self.reference.guessed:
            flags = " ".join(f"--shape {name}={'x'.join(map(str, each))}" for name, each in guessed.items())
            summary = f"no row is written, since free dimensions were guessed to be 1 (`{flags}`)"
            return "shapes_guessed", f"{summary}; give the shapes that you use, or tune your program"
        if winner is None:
            return "nothing_works", "no candidate was seen to run and answer rightly"
        best, goal = winner.report, self.job.method.goal
        if (after := _taken(tuned, self.reports)) != best.id:
            skipped = next((r for r in self.reports if r.id == after and r.status == "skipped"), None)
            why = f"that was not measured, since {skipped.reason}" if skipped else _why_not(best.id, tuned)
            return "overruled", f"{winner} won, but the policy takes {after or 'nothing'}: {why}"
        candidate = next(each for each in evaluation_of(tuned).ranked if id_of(each) == best.id)
        if not in_force(best.options, evaluation_of(tuned).planner(candidate).plan):
            return "overruled", f"{winner} won, but an earlier `options` rule or row sets other values"
        if best.options or _taken(self.rows.decision, self.reports) != best.id:
            return "changed", f"{winner} wins: {winner.evidence(goal)}"
        return self._why_it_stays(best)

    def _why_it_stays(self, own: CandidateReport) -> tuple[Conclusion, str]:
        goal = self.job.method.goal
        stays = f"the policy's choice, {own.id},"
        if own.status == "inexact":
            return "confirmed", f"{stays} stays: no candidate is within the tolerance"
        fit = [own, *(report for report in self.reports if report.status == "ok")]
        best = cheapest_first(fit, goal)[0]
        if best.id == own.id:
            among = "that there was time to try" if self.search.cut_short else "that may win"
            return "confirmed", f"{stays} is already the best {among}"
        lead = 1 - ratio(best.costs(goal), own.costs(goal))
        why = "is within the noise"
        if lead >= SMALLEST_LEAD and self.search.cut_short:
            why = "was not proved in the time; raise `--budget`"
        elif lead >= SMALLEST_LEAD:
            why += "; the rounds varied widely, so try an idle machine or more `--rounds`"
        return "within_noise", f"{stays} stays: the lead of {best.id} ({lead:.1%}) {why}"

    def _inputs(self) -> InputsReport:
        inputs, pause_ms = self.reference.inputs, round(self.workload.pause * 1000, 3)
        total = sum(each.weight for each in inputs)
        first, *_ = samples = tuple(
            SampleReport(str(each.file) if each.file else None, each.shapes, each.weight / total)
            for each in inputs
        )
        return InputsReport(
            first.file, first.shapes, inputs[0].source, samples, pause_ms, self.workload.builds
        )

    def _search_warnings(self) -> Iterator[str]:
        if isinstance(self.workload.inputs, MadeUpInputs):
            yield "the inputs were made up, which is weak evidence of agreement; give real ones: `--inputs`"
        for variant in self.asked.model.variants:
            if variant.misfit:
                yield f"variant `{variant.name}` is not measured: {variant.misfit}"
        if self.search.cut_short:
            yield "the budget cut the search short; a larger `--budget` may find more"
        if self.judge.random:
            yield "two runs of the reference differ, so answers that differ from it are not judged"
        elif why := self.reference.stored.objection(self.judge.reference.tolerance(self.judge.tolerance)):
            yield f"the reference does not give the outputs that the samples hold: {why}"

    def _row_warnings(self, tuned: Decision, tables: Tables) -> Iterator[str]:
        if tuned.plan is not None and tuned.plan.env:
            yield "the winner's plan sets `env`, so it takes `ortpolicy run` or `exec` to be used"
        # Unlike `tuned`, this still has this machine's earlier rows in the policy's other tables.
        as_loaded = decide_again(self.asked, with_tables(self.asked.policy, tables))
        if _taken(as_loaded, self.reports) != _taken(tuned, self.reports):
            yield "another table of the policy has earlier rows of this machine; `tune --merge` replaces them"
        was, now = (_taken(without_pins(each), ()) for each in (self.rows.decision, tuned))
        compared = {report.id for report in self.reports if report.status not in ("failed", "skipped")}
        if was is not None and was != now and was not in compared:
            yield f"the rows also put {now} ahead of {was}, which was not measured"


def _taken(decision: Decision, reports: Sequence[CandidateReport]) -> CandidateId | None:
    """Return what `apply` ends on, which falls back past those that give no session."""
    failed = {report.id for report in reports if report.status in ("failed", "unsupported")}
    ranked = (each for each in evaluation_of(decision).ranked if each.variant.present is not False)
    return next((each for each in map(id_of, ranked) if each not in failed), None)


def _why_not(winner: CandidateId, tuned: Decision) -> str:
    for standing in tuned.candidates:
        if candidate_id(standing) == winner:
            return f"the winner is {cause(standing)}"
    return "an earlier `backends` rule or row chooses another backend"
