"""Tuning one model: search, write rows, and check what they do to the decision."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from ..engine.explain import cause
from ..engine.plan import CandidateId, candidate_id
from ..engine.policy import Decision, evaluation_of
from ..models.integrity import verify
from ..sessions.outcomes import ApplyError
from ..trials.samples import read_arrays
from .bench import Bench
from .commands import check, require_check_passes, trial_rules
from .comparing import SMALLEST_LEAD, cheapest_first, ratio
from .configurations import (
    Configuration,
    Leeway,
    decide_again,
    find_references,
    id_of,
    in_force,
    list_candidates,
    without_pins,
)
from .folder import with_tables, without_rows_of
from .job import Job
from .judging import Finding, Judge, Winner, figures_of
from .measuring import Pace
from .report import CandidateReport, Conclusion, InputsReport, InputsSource, SampleReport, Tuning
from .rows import RowKeys, RowWriter, machine_kind, new_stamp
from .search import Phase, Search
from .tables import Tables
from .workload import GivenInputs, MadeUpInputs, Workload, shapes_of


def tune_model(
    asked: Decision, job: Job, files: Sequence[Path], made_up: MadeUpInputs, pause: float
) -> Tuning:
    """Tune on the `files`, else on the manifest's samples unless inputs to make up are described.

    Raises InputError before any table is changed, and ApplyError if nothing is eligible.
    """
    if not files and made_up == MadeUpInputs():
        files = list(map(Path, next(iter(find_references(asked).values())).variant.samples))
    inputs = [GivenInputs(read_arrays(file), file=file) for file in files]
    require_check_passes(job)
    tuned = TunedModel(asked, Workload(inputs or made_up, Pace(pause)), job)
    with job.folder.editing(write=job.write) as tables:
        return tuned.record(tables, written=job.write)


class TunedModel:
    """Making one measures the model, which takes minutes. It raises as `tune_model` does.

    The user's check runs under the rows of the `earlier` models too, so the last that passes covers them all.
    `sibling_of` is as for `RowWriter`.
    """

    def __init__(
        self,
        asked: Decision,
        workload: Workload,
        job: Job,
        earlier: Sequence[TunedModel] = (),
        sibling_of: str | None = None,
    ) -> None:
        self._asked, self._workload, self._job, self._earlier = asked, workload, job, tuple(earlier)
        self.name = asked.model.name
        policy = without_rows_of(machine_kind(asked.inventory), with_tables(asked.policy, job.folder.read()))
        self._untuned = untuned = decide_again(asked, policy)
        if not (configurations := list_candidates(untuned)):
            raise ApplyError(untuned)
        keys = RowKeys(untuned, job.key, [each.candidate for each in configurations])
        self._rows = RowWriter(untuned, keys, new_stamp(untuned, keys.extra), job.method.goal, sibling_of)
        references = find_references(untuned)
        job.progress(f"{self.name}: running the reference")
        bench = Bench(references, workload, job)
        job.check_folder()
        self.reference, first = bench.reference, next(iter(references.values()))
        self.is_random = self.reference.spread.is_noise(first.tolerance(job.method.tolerance))
        self._judge = Judge(first, job.method.tolerance, self.is_random, bool(self.reference.guessed))
        search = self._search(configurations, bench)
        self._reports, self._cut_short = search.reports(), search.cut_short
        self._candidates = [each.candidate for each in configurations]

    def _search(self, configurations: Sequence[Configuration], bench: Bench) -> Search:
        job, method, workload = self._job, self._job.method, self._workload
        for each in configurations:
            if not each.obstacle(self._judge.reference):
                verify(each.variant)  # no row may carry a hash that is not the file's
        alone = not (workload.pace.pause or workload.overlaps or workload.has_company)
        leeway = Leeway(
            more_threads=not workload.overlaps,
            more_spinning=method.goal == "latency" and alone,
            ep_options=not self.is_random,  # they may change answers that nobody can check
            lossy=method.tolerance is not None,
            smt=psutil.cpu_count() != psutil.cpu_count(logical=False),
        )
        search = Search(configurations, self._judge, leeway, method, bench.estimate)
        while step := search.propose(job.seconds_left()):
            job.progress(f"{self.name}: {step.phase}")
            if step.phase is Phase.CHECK:
                search.tell_check(step.configurations[0], self._check(step.configurations[0]))
            else:
                for configuration, result in bench.measure(step.configurations).items():
                    search.tell(configuration, result)
        return search

    def _check(self, configuration: Configuration) -> Finding:
        with trial_rules(self._job) as rules:
            with rules.editing(write=True) as tables:
                for model in self._earlier:
                    model.record(tables, written=False)
                self._rows.prefer(tables, configuration.candidate, "it is being checked")
            return check(self._job, rules, configuration.plan)

    def record(self, tables: Tables, *, written: bool) -> Tuning:
        """Edit the tables, and say what came of it."""
        earlier = {section: table.rows for section, table in tables.items()}
        measured = list(zip(self._candidates, self._reports, strict=True))
        winner = None if self.reference.guessed else self._rows.write(tables, measured)
        tuned = self._rows.decide(tables)
        outcome, summary = self._conclude(winner, tuned)
        return Tuning(
            version=1,
            kind="tuning",
            model=self.name,
            goal=self._job.method.goal,
            inputs=self._inputs(),
            reference=self._judge.reference.id,
            tolerance=self._job.method.tolerance,
            candidates=tuple(self._reports),
            outcome=outcome,
            summary=summary,
            winner=winner.report.id if winner else None,
            before=_taken(self._untuned, self._reports),
            after=_taken(tuned, self._reports),
            tables=tuple(table.change(earlier[section]) for section, table in tables.items()),
            written=written,
            rule=self._job.folder.lacking_rules(tables, self._asked.policy),
            warnings=(
                *self._asked.inventory.problems,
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
            why = "was measured within the budget" if self._cut_short else "runs and answers rightly"
            return "nothing_works", f"no candidate {why}"
        best, goal = winner.report, self._job.method.goal
        if (after := _taken(tuned, self._reports)) != best.id:
            skipped = (
                f"that was not measured, since {r.reason}"
                for r in self._reports
                if r.id == after and r.status == "skipped"
            )
            why = next(skipped, None) or _why_not(best.id, tuned)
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
        given, (pause, builds) = self._workload.inputs, self._workload.pace
        made_up = isinstance(given, MadeUpInputs)
        files = [None] if isinstance(given, MadeUpInputs) else [each.file for each in given]
        total = sum(each.weight for each in self.reference.inputs)
        first, *_ = samples = tuple(
            SampleReport(str(file) if file else None, shapes_of(each.feeds), each.weight / total)
            for file, each in zip(files, self.reference.inputs, strict=True)
        )
        source: InputsSource = "made_up" if made_up else "files" if first.file else "program"
        return InputsReport(first.file, first.shapes, source, samples, round(pause * 1000, 3), builds)

    def _search_warnings(self) -> Iterator[str]:
        if isinstance(self._workload.inputs, MadeUpInputs):
            yield "the inputs were made up, which is weak evidence of agreement; give real ones: `--inputs`"
        if self._cut_short:
            yield "the budget cut the search short; a larger `--budget` may find more"
        if self.is_random:
            yield "two runs of the reference differ, so answers that differ from it are not judged"
        elif why := self.reference.stored.objection(self._judge.reference.tolerance(self._judge.tolerance)):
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
    """Return what `apply` ends on, which falls back past those that give no session."""
    failed = {report.id for report in reports if report.status in ("failed", "unsupported")}
    ranked = (each for each in evaluation_of(decision).ranked if each.variant.present is not False)
    return next((each for each in map(id_of, ranked) if each not in failed), None)


def _why_not(winner: CandidateId, tuned: Decision) -> str:
    for standing in tuned.candidates:
        if candidate_id(standing) == winner:
            return f"the winner is {cause(standing)}"
    return "an earlier `backends` rule or row chooses another backend"
