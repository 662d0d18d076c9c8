"""One candidate's result as rows in common units, whether it is on one benchmark or on several."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from nelcraft.analysis.compare.results import BenchmarkComparison, Comparison
from nelcraft.model.run import MEAN_REWARD
from nelcraft.report.figures import MOST_WITH_PARTS, metric_name
from nelcraft.stats.estimate import Estimate

POINTS, ELO_POINTS = "points", "Elo points"
STOPPED, UNPAIRED, LEFT_OUT = "*", "~", "!"


@dataclass(frozen=True)
class Row:
    """One candidate on one benchmark. A score that has a scale is shown in points out of 100."""

    source: BenchmarkComparison
    limit_name: str = "margin"
    is_mean: bool = False

    @property
    def benchmark(self) -> str:
        return self.source.name

    @property
    def verdict(self) -> str | None:
        return self.source.verdict

    @property
    def verdict_on_score(self) -> str | None:
        """It differs from the verdict only under a limit on token growth."""
        return self.source.growth_check.verdict_on_score if self.source.growth_check else self.verdict

    @property
    def unit(self) -> str:
        return ELO_POINTS if self.source.metric == "elo" else POINTS if self.source.scale else ""

    @property
    def factor(self) -> float:
        """From the benchmark's own unit to the one shown."""
        return 100 / self.source.scale[1] if self.source.scale and self.unit == POINTS else 1

    def _shown(self, value: float) -> float:
        return value * self.factor

    @property
    def baseline(self) -> Estimate:
        return self.source.baseline.mapped(self._shown)

    @property
    def candidate(self) -> Estimate:
        return self.source.candidate.mapped(self._shown)

    @property
    def delta(self) -> Estimate:
        """The difference between runs that cannot be compared would only mislead."""
        return Estimate() if self.verdict == "INVALID" else self.source.delta.mapped(self._shown)

    @property
    def gain(self) -> Estimate:
        """The difference with the sign that makes a loss negative."""
        value, interval = self.delta.value, self.delta.ci95
        if value is None or not self.source.lower_is_better:
            return self.delta
        return Estimate(-value, interval and (-interval[1], -interval[0]))

    @property
    def limit(self) -> float | None:
        """The largest loss that passes."""
        return None if self.source.margin is None else self.source.margin * self.factor

    @property
    def marks(self) -> str:
        is_unpaired = not self.source.paired and self.delta.value is not None
        return STOPPED * self.source.stopped_early + UNPAIRED * is_unpaired + LEFT_OUT * self.source.left_out

    @property
    def recovery(self) -> float | None:
        """The candidate's score as a share of the baseline's. It means nothing for a rating or a negative score."""
        before, after = self.baseline.value or 0, self.candidate.value or 0
        applies = self.unit != ELO_POINTS and not self.source.lower_is_better and self.delta.value is not None
        return after / before if applies and before > 0 and after >= 0 else None


def rows_of(comparison: Comparison) -> list[Row]:
    if not comparison.benchmarks:
        return [Row(BenchmarkComparison(name=metric_name(MEAN_REWARD), verdict=comparison.verdict))]
    is_capped = comparison.cap_points is not None
    shown = [each for each in comparison.benchmarks if each.counted or len(comparison.benchmarks) <= MOST_WITH_PARTS]
    rows = [Row(each, "cap" if is_capped else "margin") for each in shown]
    counted = [row for row in rows if row.source.counted]
    averaged = [row for row in counted if not row.source.left_out] or counted
    return [*rows, _mean(comparison, averaged)] if is_capped and len(counted) > 1 else rows


def _mean(comparison: Comparison, rows: Sequence[Row]) -> Row:
    """The mean of the scores is given only where all of them are in points and higher is better."""

    def mean_of(scores: list[Estimate]) -> Estimate:
        values = [score.value for score in scores if score.value is not None]
        alike = all(row.unit == POINTS and not row.source.lower_is_better for row in rows)
        return Estimate(fmean(values) / 100) if alike and 0 < len(values) == len(rows) else Estimate()

    mean = BenchmarkComparison(
        name="mean",
        verdict="INVALID" if any(row.verdict == "INVALID" for row in rows) else comparison.mean_verdict,
        scale=(0, 1),
        margin=comparison.margin_points and comparison.margin_points / 100,
        baseline=mean_of([row.baseline for row in rows]),
        candidate=mean_of([row.candidate for row in rows]),
        delta=comparison.delta,
        paired=True,
        tasks=comparison.tasks.paired,
        stopped_early=comparison.stopped_early,
    )
    return Row(mean, is_mean=True)
