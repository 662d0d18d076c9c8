"""When a candidate's verdict is certain, and the comparison that goes with it. Both depend only on the samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from nelcraft.analysis.compare.benchmark import Options, measure
from nelcraft.analysis.compare.candidate import compare_runs
from nelcraft.analysis.compare.evidence import evidence_of
from nelcraft.analysis.compare.results import Comparison, SideSummary
from nelcraft.model.margin import Margin
from nelcraft.model.problems import RunProblem
from nelcraft.model.run import Run
from nelcraft.stats.looks import Look, first_verdict, looks
from nelcraft.stats.verdict import Rule, Verdict, decide
from nelcraft.study.file import Study


def looks_at(study: Study, tasks: int, benchmarks: int) -> tuple[Look, ...]:
    # The limit on tokens has no bounds for repeated looks, so with it a PASS waits for the last task.
    return looks(tasks, benchmarks, capped=study.cap is not None, early_pass=study.max_token_growth is None)


@dataclass(frozen=True)
class Side:
    """What one model has so far."""

    runs: Sequence[Run]
    finished: bool

    def of(self, benchmark: str) -> list[Run]:
        return [run for run in self.runs if run.benchmark == benchmark]


@dataclass
class Referee:
    """Judges one candidate. It remembers each look, since a prefix changes only when a failed sample is made good."""

    study: Study
    benchmarks: Sequence[str]
    # Fields of the tasks to break the difference down by.
    by: Sequence[str] = ()
    _verdicts: dict[tuple[Path, Path, Look, int], Verdict | None] = field(default_factory=dict)

    def early_looks(self, baseline: Side, candidate: Side) -> dict[str, Look]:
        """For each benchmark that an early look has decided, the first look that did. Any of them ends the run."""
        found = {}
        for name in self.benchmarks:
            if (pair := self._in_one_order(name, baseline, candidate)) and (look := self._crossing(name, *pair)):
                found[name] = look
        return found

    def is_settled(self, baseline: Side, candidate: Side) -> bool:
        return (baseline.finished and candidate.finished) or bool(self.early_looks(baseline, candidate))

    def compare(
        self, baseline: Side, candidate: Side, pending: Sequence[RunProblem], no_runs: SideSummary
    ) -> Comparison:
        """Until the verdict is settled, `pending` says why not, and this is on the tasks that both sides have.

        `no_runs` stands for the candidate if there are none.
        """
        chosen = self.early_looks(baseline, candidate)
        names = []
        for name in self.benchmarks:
            before, after = baseline.of(name), candidate.of(name)
            pair = self._in_one_order(name, baseline, candidate)
            is_over = (baseline.finished and candidate.finished) or (before and after and _whole(*before, *after))
            if name not in chosen and pair and (is_over or _prefix(*pair) > 1):
                chosen[name] = self._planned(pair[0])[-1] if is_over else Look(_prefix(*pair), 0, 0)
            names += [name] * bool(is_over or name in chosen)
        before, after = ([run for name in names for run in side.of(name)] for side in (baseline, candidate))
        options = replace(self._options(chosen), pending=pending)
        return compare_runs(before, after, options) if before and after else compare_runs((), (), options, no_runs)

    def _options(self, chosen: Mapping[str, Look]) -> Options:
        study = self.study
        return Options(
            # In a study the margin is in points on every benchmark, also on a single Elo rating.
            margin=Margin(study.margin.size),
            cap=study.cap if len(self.benchmarks) > 1 else None,
            allow=study.allow,
            looks=chosen,
            max_token_growth=study.max_token_growth,
            by=self.by,
            has_two_servers=bool(study.baseline.model),
        )

    def _in_one_order(self, name: str, baseline: Side, candidate: Side) -> tuple[Run, Run] | None:
        """The two runs, if they follow the same shuffled order, without which a prefix proves nothing."""
        runs = [*baseline.of(name), *candidate.of(name)]
        if not self.study.stop_early or len(runs) != 2 or len(baseline.of(name)) != 1:
            return None
        before, after = runs
        is_shuffled = before.seed is not None and before.stage is None
        is_shuffled &= (before.seed, before.request_format) == (after.seed, after.request_format)
        return (before, after) if is_shuffled and len(before.tasks) == len(after.tasks) else None

    def _planned(self, run: Run) -> tuple[Look, ...]:
        return looks_at(self.study, len(run.tasks), len(self.benchmarks))

    def _crossing(self, name: str, before: Run, after: Run) -> Look | None:
        def verdict_at(look: Look) -> Verdict | None:
            key = before.path, after.path, look, before.counts.failed + after.counts.failed
            if key not in self._verdicts:
                options = self._options({name: look})
                evidence = evidence_of(measure(name, [before], [after], options), options)
                # Only the score has bounds for repeated looks, so nothing else may end a run.
                rule = Rule(self.study.margin.share(), options.cap.share() if options.cap else None)
                self._verdicts[key] = decide([replace(evidence, is_broken=False)], rule).each[0].verdict
            return self._verdicts[key]

        planned = self._planned(before)
        found = first_verdict(planned, min(_prefix(before, after), planned[-1].tasks - 1), verdict_at)
        return found[1] if found else None


def _prefix(before: Run, after: Run) -> int:
    return min(before.complete_prefix, after.complete_prefix)


def _whole(*runs: Run) -> bool:
    return all(run.planned == len(run.scored) for run in runs)
