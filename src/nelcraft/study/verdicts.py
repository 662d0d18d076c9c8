"""When a candidate's verdict is certain, and the comparison that goes with it. Both depend only on the samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nelcraft.analysis.compare.benchmark import Options, measure
from nelcraft.analysis.compare.candidate import compare_runs
from nelcraft.analysis.compare.results import Comparison
from nelcraft.analysis.compare.verdict import as_share
from nelcraft.model.problems import has_error
from nelcraft.model.run import Run
from nelcraft.stats.difference import Difference
from nelcraft.stats.looks import Look, first_verdict, looks
from nelcraft.study.file import Study, share


def _unambiguous(limit: float) -> float:
    """`compare` would ask whether 0.2 means 20 points. The study has settled that already."""
    return round(limit * 100, 9) if 0.01 <= limit < 1 else limit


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
    """Judges one candidate. It remembers each look, since a complete prefix never changes."""

    study: Study
    benchmarks: Sequence[str]
    # Fields of the tasks to break the difference down by.
    by: Sequence[str] = ()
    _differences: dict[tuple[Path, Path, int], Difference] = field(default_factory=dict)

    def early_looks(self, baseline: Side, candidate: Side) -> dict[str, Look]:
        """For each benchmark that an early look has decided, the first look that did. Any of them ends the run."""
        found = {}
        for name in self.benchmarks:
            if (pair := self._in_one_order(name, baseline, candidate)) and (look := self._crossing(name, *pair)):
                found[name] = look
        return found

    def is_settled(self, baseline: Side, candidate: Side) -> bool:
        return (baseline.finished and candidate.finished) or bool(self.early_looks(baseline, candidate))

    def compare(self, baseline: Side, candidate: Side) -> Comparison | None:
        """Until the verdict is settled, this is on the tasks that both sides have, and is None if there are none."""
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
        return compare_runs(before, after, self._options(chosen, before)) if before and after else None

    def _options(self, chosen: Mapping[str, Look], runs: Sequence[Run]) -> Options:
        study = self.study
        # On one Elo, `compare` would take the margin for Elo points. With a cap it is in points, as everywhere here.
        is_rating = len(self.benchmarks) == 1 and any(run.metric and run.metric.kind != "mean" for run in runs)
        cap = study.cap or (study.margin if is_rating else None)
        return Options(
            margin=_unambiguous(study.margin),
            cap=cap and _unambiguous(cap),
            allow=study.allow,
            looks=chosen,
            max_token_growth=study.max_token_growth,
            by=self.by,
        )

    def _in_one_order(self, name: str, baseline: Side, candidate: Side) -> tuple[Run, Run] | None:
        """The two runs, if they follow the same shuffled order, without which a prefix proves nothing."""
        runs = [*baseline.of(name), *candidate.of(name)]
        if not self.study.stop_early or len(runs) != 2 or len(baseline.of(name)) != 1:
            return None
        before, after = runs
        is_shuffled = before.seed is not None and before.seed == after.seed and before.stage is None
        return (before, after) if is_shuffled and len(before.tasks) == len(after.tasks) else None

    def _planned(self, run: Run) -> tuple[Look, ...]:
        return looks_at(self.study, len(run.tasks), len(self.benchmarks))

    def _crossing(self, name: str, before: Run, after: Run) -> Look | None:
        def difference_on(tasks: int) -> Difference:
            if (key := (before.path, after.path, tasks)) not in self._differences:
                found = measure(name, [before], [after], self._options({name: Look(tasks, 0, 0)}, [before]))
                # Tasks that cannot be compared decide nothing.
                self._differences[key] = Difference() if has_error(found.problems) else as_share(found)
            return self._differences[key]

        limit = share(self.study.cap if self.study.cap and len(self.benchmarks) > 1 else self.study.margin)
        planned = self._planned(before)
        found = first_verdict(planned, min(_prefix(before, after), planned[-1].tasks - 1), difference_on, limit)
        return found[1] if found else None


def _prefix(before: Run, after: Run) -> int:
    return min(before.complete_prefix, after.complete_prefix)


def _whole(*runs: Run) -> bool:
    return all(run.planned == len(run.scored) for run in runs)
