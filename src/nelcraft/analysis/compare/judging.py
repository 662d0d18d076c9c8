"""From two sides' runs to a decision: which benchmarks count, on which figure, and what must be said of the verdict."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from nelcraft.analysis.behaviour import token_growth
from nelcraft.analysis.compare.comparability import mixed_models
from nelcraft.analysis.compare.flips import score_changes
from nelcraft.analysis.compare.measurement import Measurement, Options, measure, with_allowed
from nelcraft.analysis.compare.weak_baseline import (
    DAMAGED,
    TOO_LOW,
    damage_in_words,
    headroom,
    too_low_in_words,
    with_figure,
    working_figure,
)
from nelcraft.analysis.matching import by_benchmark, counted_in
from nelcraft.analysis.score.score import is_table
from nelcraft.analysis.score.soundness import BROKEN
from nelcraft.base.errors import NelcraftError
from nelcraft.base.wording import counted, some_of
from nelcraft.model.problems import UNKNOWN, RunProblem, has_error, labelled, warning
from nelcraft.model.run import Metric, Run
from nelcraft.stats.difference import Difference
from nelcraft.stats.rewards import few_differ
from nelcraft.stats.verdict import Decision, Evidence, Rule, Ruling, Verdict, decide, too_few_tasks

# By benchmark, the baseline's runs and the candidate's.
_Grouped = Mapping[str, Sequence[Sequence[Run]]]
# Damage that moves the baseline by less than this, and less than half the margin, is not worth a warning.
_NOTABLE_DAMAGE = 0.01


@dataclass(frozen=True)
class Judged:
    measured: Sequence[Measurement]
    # For each benchmark, the one that counts its tasks: itself, a group that holds it, or none.
    counted_in: Mapping[str, str | None]
    rule: Rule
    options: Options

    def counts(self, measured: Measurement) -> bool:
        return self.counted_in[measured.name] == measured.name

    @cached_property
    def evidence(self) -> list[Evidence]:
        return [_evidence_of(each, self.options, counts=self.counts(each)) for each in self.measured]

    @cached_property
    def decision(self) -> Decision:
        pending = self.options.pending
        unfinished: Verdict | None = None if not pending else "INVALID" if has_error(pending) else "INCONCLUSIVE"
        return decide(self.evidence, self.rule, unfinished=unfinished, rates=self.options.look.rates)

    @cached_property
    def is_held_back(self) -> bool:
        """Whether the scores alone would pass."""
        if self.decision.overall.on_score != "INCONCLUSIVE" or self.options.pending:
            return False
        trusting = [replace(each, cautious_gain=None) for each in self.evidence]
        return decide(trusting, self.rule, rates=self.options.look.rates).overall.on_score == "PASS"

    def obstacles(self) -> Iterator[str]:
        """The codes of the problems that more samples would not overcome."""
        if self.decision.overall.on_score != "INCONCLUSIVE" or self.rule.margin is None:
            return
        if self.options.pending:
            yield from (problem.code for problem in self.options.pending)
            return
        rulings = [both for both in zip(self.measured, self.decision.each, strict=True) if self.counts(both[0])]
        if rulings and all(ruling.is_blind for _, ruling in rulings):
            yield TOO_LOW
        for measured, ruling in rulings:
            # With a cap, a benchmark that passes may still hold back the mean.
            if not ruling.is_blind and (ruling.on_score != "PASS" or (self.is_held_back and self.rule.cap)):
                sizes = _flattery_of(measured, self.options)
                yield from (code for code, size in sizes.items() if self.is_held_back or size > self.rule.margin)


def judge(baseline: Sequence[Run], candidate: Sequence[Run], options: Options) -> Judged:
    """Each side has the runs of one model, as `read_runs` gives them."""
    grouped: _Grouped = by_benchmark(baseline, candidate)
    groups = counted_in({name: (before or after)[0].members for name, (before, after) in grouped.items()})
    counted = [name for name in grouped if groups[name] == name]
    rule = _rule([*baseline, *candidate], len(grouped), len(counted), options)
    grouped, notes = _on_working_figures(grouped, groups, rule.margin or 0)
    judged = Judged(_measured(_directed(grouped, options), groups, notes, options), groups, rule, options)
    guessed = [each.metric for each in judged.measured if each.metric and each.metric.direction == "guessed"]
    if guessed and judged.decision.overall.verdict == "PASS":
        turned = _with_metrics(grouped, "guessed", lambda each: replace(each, lower_is_better=not each.lower_is_better))
        opposite = _measured(turned, groups, notes, options)
        if replace(judged, measured=opposite).decision.overall.verdict != "PASS":
            raise NelcraftError(
                f"a PASS would rest on a guess of whether {some_of(each.name for each in guessed)} is better when it "
                "is higher or lower; add --higher-is-better or --lower-is-better"
            )
    return judged


def _rule(runs: Sequence[Run], benchmarks: int, counted: int, options: Options) -> Rule:
    margin, cap = options.margin, options.cap.share("--cap") if options.cap else None
    if margin is None:
        return Rule(None, None, options.max_token_growth)
    is_one_rating = all(run.metric and run.metric.kind != "mean" for run in runs) and not is_table(benchmarks, runs)
    # Runs of which only one is a rating get no verdict, whatever the margin's unit.
    is_mixed = margin.size >= 100 and any(run.mode == "comparison" for run in runs) and benchmarks == 1
    share = (margin.in_elo() if (is_one_rating or is_mixed) and cap is None else margin).share()
    if cap is not None and counted == 1 and not (options.look.each or options.pending):
        # The mean of one benchmark is that benchmark.
        return Rule(min(share, cap), None, options.max_token_growth)
    return Rule(share, cap, options.max_token_growth)


def _on_working_figures(
    grouped: _Grouped, groups: Mapping[str, str | None], margin: float
) -> tuple[_Grouped, dict[str, list[RunProblem]]]:
    """The members of a group follow it. Also returns a note for each benchmark whose figure was changed."""
    chosen, notes = dict(grouped), {}
    for name in (name for name in grouped if groups[name] == name):
        if not (found := working_figure(grouped[name][0], margin)):
            continue
        for member in (member for member in grouped if groups[member] == name):
            before, after = (with_figure(side, found[0]) for side in grouped[member])
            if before and after:
                chosen[member], notes[member] = (before, after), [found[1]]
    return chosen, notes


def _directed(grouped: _Grouped, options: Options) -> _Grouped:
    """The user's word replaces guesses or, if there are none, what names suggest. It never overrules a harness."""
    if (lower := options.lower_is_better) is None:
        return grouped
    metrics = [run.metric for sides in grouped.values() for side in sides for run in side if run.metric]
    known = {metric.direction for metric in metrics}
    open_to_choice = "guessed" if "guessed" in known else "named"
    if open_to_choice not in known and metrics and all(metric.lower_is_better != lower for metric in metrics):
        ours, theirs = ("lower", "higher") if lower else ("higher", "lower")
        raise NelcraftError(
            f"the runs state that {theirs} is better for {metrics[0].name}; leave out --{ours}-is-better"
        )
    return _with_metrics(grouped, open_to_choice, lambda each: replace(each, lower_is_better=lower, direction="stated"))


def _with_metrics(grouped: _Grouped, direction: str, change: Callable[[Metric], Metric]) -> _Grouped:
    """Changes the metrics whose direction is known in that way."""

    def changed(run: Run) -> Run:
        return replace(run, metric=change(run.metric)) if run.metric and run.metric.direction == direction else run

    return {name: [list(map(changed, side)) for side in sides] for name, sides in grouped.items()}


def _measured(
    grouped: _Grouped, groups: Mapping[str, str | None], notes: Mapping[str, list[RunProblem]], options: Options
) -> list[Measurement]:
    is_alone = sum(name == group for name, group in groups.items()) == 1
    every = [measure(name, before, after, options, is_alone=is_alone) for name, (before, after) in grouped.items()]
    every = [replace(each, problems=[*notes.get(each.name, ()), *each.problems]) for each in every]
    every = [
        _with_members_errors(each, [other for other in every if groups[other.name] == each.name]) for each in every
    ]
    mixed = [
        problem
        for place, side in enumerate(("baseline", "candidate"))
        for problem in mixed_models(side, [run for sides in grouped.values() for run in sides[place]])
    ]
    if mixed and not any(problem.code == "mixed-runs" for each in every for problem in each.problems):
        return [replace(each, problems=[*each.problems, *with_allowed(mixed, options)]) for each in every]
    return every


def _with_members_errors(group: Measurement, members: Sequence[Measurement]) -> Measurement:
    """A group has its members' tasks, but only they may know that they are incomplete or set up differently."""
    known = {problem.code for problem in group.problems if problem.severity == "error"}
    errors = {
        member.name: [
            problem for problem in member.problems if problem.severity == "error" and problem.code not in known
        ]
        for member in members
    }
    # One subject of 57 on which a small model scores 0 does not make the whole group broken.
    found = [problem for problem in labelled(errors) if problem.code != BROKEN]
    return replace(group, problems=[*group.problems, *found])


def _evidence_of(measured: Measurement, options: Options, *, counts: bool = True) -> Evidence:
    factor, look = measured.share_per_unit, options.look.each.get(measured.name)
    flattery = _flattery_of(measured, options)
    cautious = measured.gain if measured.repaired is None or DAMAGED in options.allow else measured.repaired
    cautious, hopeful = measured.extremes or (cautious, None)
    # That gain already allows for the damage and the gaps that the samples show.
    rest = sum(flattery.values()) - (measured.gain.value or 0) * factor + (cautious.value or 0) * factor
    evidence = Evidence(
        gain=measured.gain.scaled(factor),
        cautious_gain=cautious.scaled(factor).lowered(max(rest, 0)) if flattery or hopeful else None,
        hopeful_gain=hopeful and hopeful.scaled(factor),
        headroom=math.inf if TOO_LOW in options.allow else _headroom(measured, options),
        token_growth=None if options.max_token_growth is None else token_growth(measured.paired),
        is_invalid=has_error(measured.problems),
        is_broken=measured.only_candidate_broken,
        counts=counts and (measured.has_both_sides or has_error(measured.problems)),
        stopped_early=measured.stopped_early,
    )
    return look.applied_to(evidence) if look else evidence


def _flattery_of(measured: Measurement, options: Options) -> dict[str, float]:
    """Without the doubts that the user allows."""
    return {code: size for code, size in measured.flattery.items() if code not in options.allow}


def _headroom(measured: Measurement, options: Options) -> float:
    # A baseline that only damage brought so low must not be left out, since that would hide the damage.
    if (flattered := sum(_flattery_of(measured, options).values())) == UNKNOWN:
        return math.inf
    return headroom(measured.metric, measured.baseline, measured.baseline_score) + flattered


def limit_in_unit(measured: Measurement, rule: Rule) -> float | None:
    """The largest loss that passes, in the unit of the metric."""
    if rule.limit is None or measured.metric is None:
        return None
    return float(f"{rule.limit / measured.share_per_unit:.12g}")


def remarks(
    measured: Measurement, ruling: Ruling, rule: Rule, options: Options, *, held_back: bool
) -> Iterator[RunProblem]:
    """What makes a verdict worth less than it looks. `held_back` says that only doubts stand in the way of a PASS."""
    gain, metric = measured.gain, measured.metric
    if not metric or gain.value is None or has_error(measured.problems):
        return
    factor, unit = metric.shown_as
    damage = measured.flattery.get(DAMAGED, 0)
    # A PASS has allowed for it, unless it holds back the mean.
    matters = ruling.on_score != "PASS" or (held_back and rule.cap is not None)
    if damage and matters and (held_back or damage >= max(_NOTABLE_DAMAGE, (rule.margin or 0) / 2)):
        points = f"{damage / measured.share_per_unit * factor:.3g}{unit}"
        yield warning(DAMAGED, damage_in_words(measured.baseline, measured.candidate, points))
    if metric.direction == "guessed":
        ours, other = ("lower", "higher") if metric.lower_is_better else ("higher", "lower")
        message = f"{ours} is taken to be better for {metric.name}; if it is not, add --{other}-is-better"
        yield warning("direction-guessed", message)
    is_allowed = TOO_LOW in options.allow and rule.margin is not None and _headroom(measured, options) <= rule.margin
    if ruling.is_blind or is_allowed:
        yield warning(TOO_LOW, too_low_in_words(metric, measured.baseline, measured.baseline_score))
    if not (limit := limit_in_unit(measured, rule)) or gain.interval is None or ruling.is_blind:
        return
    yield from rare_failures(gain.scaled(factor), limit * factor, unit)
    paired = measured.paired
    if gain.method == "paired t" and few_differ(flipped := int((score_changes(paired) != 0).sum()), len(paired)):
        yield warning(
            "few-differences",
            f"the score differs in {flipped} of {counted(len(paired), 'task')}, which is too few to show how "
            "far it can differ, so the interval may be too narrow",
        )
    if metric.kind != "mean" and limit < 1:
        yield warning("odd-margin", f"the margin is in Elo points here, so {limit:g} allows almost no loss")


def rare_failures(gain: Difference, limit: float, unit: str) -> Iterator[RunProblem]:
    if too_few_tasks(gain, limit):
        yield warning(
            "too-few-tasks",
            f"{gain.tasks:,.0f} tasks cannot rule out rare, complete failures: the loss could be up to "
            f"{-gain.worst_case():.3g}{unit}, against a limit of {limit:.3g}. Use more tasks",
        )
