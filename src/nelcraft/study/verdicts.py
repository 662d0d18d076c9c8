"""When a candidate's verdict is certain, and the comparison that goes with it. Both depend only on the samples."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from nelcraft.analysis.compare.candidate import compare_runs
from nelcraft.analysis.compare.judging import Judged, judge
from nelcraft.analysis.compare.measurement import Options
from nelcraft.analysis.compare.results import Comparison, SideSummary
from nelcraft.model.margin import Margin
from nelcraft.model.problems import RunProblem
from nelcraft.model.run import Run
from nelcraft.stats.looks import JointLook, Look, Schedule, reached, verdicts
from nelcraft.stats.verdict import Evidence, Rates, Rule, Verdict
from nelcraft.study.file import Study


def schedule_of(study: Study, benchmarks: int, extensions: int = 0) -> Schedule:
    # The limit on tokens has no bounds for repeated looks, so with it a PASS waits for the last task.
    early_pass = study.stop_early and study.max_token_growth is None
    return Schedule(benchmarks, rule_of(study, benchmarks).cap is not None, early_pass, extensions)


def rule_of(study: Study, benchmarks: int) -> Rule:
    """Only the score has bounds for repeated looks, so nothing else may end a run."""
    return Rule(study.margin.share(), study.cap.share() if study.cap and benchmarks > 1 else None)


@dataclass(frozen=True)
class Side:
    """What one model has so far."""

    runs: Sequence[Run]
    finished: bool
    # The benchmarks of those of its jobs that have finished.
    over: Collection[str] = ()

    def of(self, *benchmarks: str) -> list[Run]:
        return [run for name in benchmarks for run in self.runs if run.benchmark == name]

    def has_finished(self, benchmarks: Iterable[str]) -> bool:
        return self.finished or all(name in self.over for name in benchmarks)


class DecidingLook(NamedTuple):
    """The look that settles a candidate, with its verdict on the score."""

    look: JointLook
    verdict: Verdict | None
    is_early: bool


@dataclass
class SequentialTest:
    """Judges one candidate. It remembers each look, since a prefix changes only when a failed sample is made good."""

    study: Study
    # The benchmarks of each job. Those of one job advance together, and the looks take one job after another.
    groups: Sequence[Sequence[str]]
    schedule: Schedule
    # Fields of the tasks to break the difference down by.
    by: Sequence[str] = ()
    _evidence: dict[object, Mapping[str, Evidence]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.benchmarks = list(dict.fromkeys(name for group in self.groups for name in group))

    def deciding_look(self, baseline: Side, candidate: Side) -> DecidingLook | None:
        """None while more samples are needed."""
        *early, last = self._looks(baseline, candidate)
        rule = rule_of(self.study, len(self.benchmarks))
        for look, verdict in verdicts(
            filter(None, [*early, last]), lambda look: self._evidence_at(look, baseline, candidate), rule
        ):
            is_last = last is not None and (look.number, look.rates) == (last.number, last.rates)
            if verdict in ("PASS", "FAIL") or is_last:
                return DecidingLook(look, verdict, not is_last)
        return None

    def _looks(self, baseline: Side, candidate: Side) -> Iterator[JointLook | None]:
        """Those that the samples allow so far. None follows them unless they end with the study's last."""
        earlier: Mapping[str, Look] = {}
        for group in self.groups if self.study.stop_early else [self.benchmarks]:
            pairs = {name: pair for name in group if (pair := self._in_one_order(name, baseline, candidate))}
            if len(pairs) == len(group):
                *early, last = self.schedule.looks({name: len(pair[0].tasks) for name, pair in pairs.items()}, earlier)
                yield from reached(early, {name: _prefix(*pair) for name, pair in pairs.items()})
            else:
                last = self.schedule.only_look(group, earlier)
            if not (baseline.has_finished(group) and candidate.has_finished(group)):
                yield None
                return
            yield last
            earlier = last.each

    def _evidence_at(self, look: JointLook, baseline: Side, candidate: Side) -> Mapping[str, Evidence]:
        def state(run: Run) -> object:
            tasks = look.each[run.benchmark].tasks
            is_part = tasks and tasks < len(run.tasks)
            return run.path, tasks, run.counts.failed, is_part or (run.counts, run.unfinished)

        before, after = baseline.of(*look.each), candidate.of(*look.each)
        if not (before and after):
            return {}
        if (key := tuple(map(state, (*before, *after)))) not in self._evidence:
            judged = self.judged(baseline, candidate, look)
            found = zip(judged.measured, judged.evidence, strict=True)
            self._evidence[key] = {each.name: replace(own, is_broken=False, tails=None) for each, own in found}
        return self._evidence[key]

    def judged(self, baseline: Side, candidate: Side, look: JointLook) -> Judged:
        return judge(baseline.of(*look.each), candidate.of(*look.each), self._options(look))

    def compare(
        self, baseline: Side, candidate: Side, pending: Sequence[RunProblem], no_runs: SideSummary
    ) -> Comparison:
        """Until the verdict is settled, `pending` says why not, and this is on the tasks that both sides have.

        `no_runs` stands for the candidate if there are none.
        """
        deciding = self.deciding_look(baseline, candidate)
        look = deciding.look if deciding else self._so_far(baseline, candidate)
        before, after = baseline.of(*look.each), candidate.of(*look.each)
        options = replace(self._options(look), pending=pending)
        return compare_runs(before, after, options) if before and after else compare_runs((), (), options, no_runs)

    def _so_far(self, baseline: Side, candidate: Side) -> JointLook:
        each: dict[str, Look] = {}
        for name in self.benchmarks:
            before, after = baseline.of(name), candidate.of(name)
            if (pair := self._in_one_order(name, baseline, candidate)) and _prefix(*pair) > 1:
                each[name] = Look(_prefix(*pair), 0, 0)
            elif before and after and _whole(*before, *after):
                each[name] = Look(None, 0, 0)
        return JointLook(each, Rates((0, 0)))

    def _options(self, look: JointLook) -> Options:
        study = self.study
        return Options(
            # In a study the margin is in points on every benchmark, also on a single Elo rating.
            margin=Margin(study.margin.size),
            cap=study.cap if len(self.benchmarks) > 1 else None,
            allow=study.allow,
            look=look,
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
        return (before, after) if is_shuffled and 0 < len(before.tasks) == len(after.tasks) else None


def _prefix(before: Run, after: Run) -> int:
    return min(before.complete_prefix, after.complete_prefix)


def _whole(*runs: Run) -> bool:
    return all(run.planned == len(run.scored) for run in runs)
