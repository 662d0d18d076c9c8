"""What a study will cost, and how likely it is to pass a candidate that has lost nothing."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from nelcraft.catalog.benchmarks import CATALOG, GDPVAL, Headline
from nelcraft.config.inputs import Inputs
from nelcraft.config.site import Site
from nelcraft.model.columns import Tasks
from nelcraft.model.run import Run
from nelcraft.planning.benchmarks import total_if_known
from nelcraft.serving.sizing import size_serving
from nelcraft.stats import power
from nelcraft.stats.difference import within_variance
from nelcraft.stats.looks import SHARES, Look, Schedule, pass_rate
from nelcraft.stats.power import Design
from nelcraft.stats.rewards import Rewards
from nelcraft.study.drafts import Drafts
from nelcraft.study.file import Study
from nelcraft.study.verdicts import schedule_of

# The variance of a reward within a task: right or wrong, at temperature 0, and from GDPVal's judge.
_SAMPLED_VARIANCE, _GREEDY_VARIANCE, _JUDGED_VARIANCE = 0.12, 0.025, 0.021
_ASSUMED_SCORE = 0.7
_AGREES = "the model agrees with the baseline as often as the baseline does with itself"
# The numbers of tasks that a plan may advise: those with two significant digits, up to 99,000.
_ROUND_COUNTS = [digits * 10**zeros for zeros in range(4) for digits in range(10, 100)]


@dataclass(frozen=True, kw_only=True)
class BenchmarkCost:
    """For one model. What is null is unknown until the job has downloaded the tasks."""

    name: str
    tasks: int | None
    # Fewer than `tasks` where copies of a question, or questions about one passage, count as one.
    independent_tasks: int | None = None
    repeats: int
    rollouts: int | None
    is_greedy: bool = False
    judge_calls: int | None
    # An estimate, for a benchmark with a simulated user.
    user_calls: int = 0
    # Half the width of the 95% interval of the difference, in points divided by 100.
    half_width: float | None = None


@dataclass(frozen=True, kw_only=True)
class Remedy:
    """What would give a lossless model an 80% chance: these repeats or, if they are null, this margin and cap."""

    repeats: dict[str, int] | None
    rollouts: int | None
    margin: float
    cap: float | None
    # The chance with a cap, for a study of several benchmarks that has none.
    suggested_cap: float | None = None
    chance_with_cap: float | None = None
    # The number of the user's own tasks that would be enough at the present repeats, if any would.
    own_tasks: int | None = None
    # The benchmarks that are too small for the margin at any number of repeats, with the loss that each could hide.
    too_few_tasks: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The totals are for all models and a full run, without canaries. Stopping early can only lower them."""

    rollouts: int | None
    judge_calls: int | None
    # For a candidate that has lost nothing. Null if the size of a benchmark is unknown.
    pass_chance: float | None
    models: int
    jobs: int
    # If all jobs run at once.
    gpus: int
    # In points divided by 100.
    margin: float
    cap: float | None
    benchmarks: tuple[BenchmarkCost, ...]
    assumptions: tuple[str, ...]
    remedy: Remedy | None = None


def plan_study(study: Study, drafts: Drafts, site: Site, baseline: Sequence[Run], extensions: int = 0) -> Plan:
    """`baseline` holds the runs of a baseline that has run already, which replace the assumptions."""
    rows = list(_benchmarks(drafts, study.temperature == 0))
    schedule = schedule_of(study, len(rows), extensions)
    # Nothing passes early while a job of its own, such as GDPVal's, is still to come.
    schedule = replace(schedule, early_pass=schedule.early_pass and len(next(iter(drafts.jobs.values()))) == 1)
    found = [_design(study, row, schedule, baseline, drafts) for row in rows]
    designs = [design for design in found if design]
    margin, cap = study.margin.share(), study.cap.share() if study.cap else None
    chance = power.pass_chance(designs, margin, cap) if len(designs) == len(rows) else None
    models = len(drafts.jobs)
    jobs = bool(drafts.recipes.gym) + drafts.recipes.gdpval + sum(each.runs for each in drafts.recipes.suite)
    served = [drafts.models[name] for name in drafts.jobs if not study.here]
    servings = [size_serving(model, model.engine, site, Inputs()) for model in served if model.engine]
    references = [
        each.tasks for each in (drafts.recipes.gym.entries if drafts.recipes.gym else ()) if each.is_agreement
    ]
    assumed = [_AGREES] * bool(references)
    plan = Plan(
        rollouts=total_if_known([row.rollouts for row in rows] * models + references * bool(study.baseline.model)),
        judge_calls=total_if_known([row.judge_calls for row in rows] * models),
        pass_chance=chance,
        models=models,
        jobs=models * jobs,
        gpus=jobs * sum(each.nodes * each.gpus_per_node for each in servings),
        margin=margin,
        cap=cap,
        benchmarks=tuple(
            replace(row, half_width=power.half_width(design) if design else None)
            for row, design in zip(rows, found, strict=True)
        ),
        assumptions=(*_assumptions(study, rows, baseline, extensions), *assumed),
    )
    if chance is None or chance >= power.WANTED_CHANCE:
        return plan
    remedy = replace(_remedy(plan, designs), own_tasks=_enough_own_tasks(study, drafts, plan, designs, schedule))
    return replace(plan, remedy=remedy)


def likely_share(study: Study, sizes: Mapping[str, tuple[int, int, bool]], reached: float) -> float:
    """The share of the tasks after which a lossless candidate's verdict comes on average, if it has none at `reached`.

    `sizes` has each benchmark's tasks and repeats, and whether it is greedy.
    """
    schedule, cap = schedule_of(study, len(sizes)), study.cap.share() if study.cap else None

    def design(name: str, look: Look) -> Design:
        tasks, repeats, greedy = sizes[name]
        variance = _GREEDY_VARIANCE if greedy else _SAMPLED_VARIANCE
        return Design(look.tasks or tasks, repeats, variance, _ASSUMED_SCORE, greedy=greedy, pass_tail=look.pass_tail)

    *early, _ = schedule.looks({name: size[0] for name, size in sizes.items()})
    chances = {
        SHARES[look.number]: power.pass_chance(
            [design(name, own) for name, own in look.each.items() if own], study.margin.share(), cap
        )
        for look in (early if schedule.early_pass else ())
    }
    return _mean_share(chances, reached)


def _mean_share(chances: Mapping[float, float], reached: float) -> float:
    """`chances` has, for each early look's share, the chance of a PASS by then."""
    still_open = max(1 - max((chance for share, chance in chances.items() if share <= reached), default=0), 1e-9)
    ahead = [share for share in chances if share > reached]
    return min(ahead, default=1) + sum(
        (following - share) * min((1 - chances[share]) / still_open, 1) for share, following in pairwise([*ahead, 1])
    )


def _benchmarks(drafts: Drafts, is_greedy: bool) -> Iterator[BenchmarkCost]:
    recipes = drafts.recipes
    for entry in recipes.gym.entries if recipes.gym else ():
        row = _planned(entry.name, entry.tasks, entry.repeats, entry.judge_calls)
        row = replace(row, is_greedy=is_greedy if entry.is_greedy is None else entry.is_greedy)
        yield replace(row, independent_tasks=entry.independent_tasks, user_calls=entry.calls_to("user") or 0)
    if recipes.gdpval and (gdpval := CATALOG[GDPVAL].gym):
        job = next(job for jobs in drafts.jobs.values() for job in jobs if job.benchmarks == [GDPVAL])
        yield _planned(GDPVAL, gdpval.tasks, 1, job.draft.judge_calls)
    for known in recipes.suite:
        row = _planned(known.name, known.expected_tasks, known.repeats * known.runs, known.suite_judge_calls)
        yield replace(row, is_greedy=is_greedy)


def _planned(name: str, tasks: int | None, repeats: int, judge_calls: int | None) -> BenchmarkCost:
    rollouts = tasks and tasks * repeats
    return BenchmarkCost(name=name, tasks=tasks, repeats=repeats, rollouts=rollouts, judge_calls=judge_calls)


def _design(
    study: Study, row: BenchmarkCost, schedule: Schedule, baseline: Sequence[Run], drafts: Drafts
) -> Design | None:
    if not row.tasks:
        return None
    known, greedy = CATALOG.get(row.name), row.is_greedy
    headline = known.gym.headline if known and known.gym else Headline()
    variance = _JUDGED_VARIANCE if row.name == GDPVAL else _GREEDY_VARIANCE if greedy else _SAMPLED_VARIANCE
    on_gym = drafts.recipes.gym and row.name in [entry.name for entry in drafts.recipes.gym.entries]
    design = Design(
        row.tasks,
        row.repeats,
        # Where a wrong answer costs a point, the rewards spread twice as far.
        variance * (2 if headline.scale[0] < 0 else 1),
        _ASSUMED_SCORE,
        binary=row.name != GDPVAL and not headline.values and not headline.total,
        greedy=greedy,
        fixed=not on_gym or bool(baseline),
        rows_per_task=row.tasks / (row.independent_tasks or row.tasks),
    )
    design = _with_tasks(design, row.tasks, schedule)
    if not (rewards := _rewards(row.name, baseline)):
        return design
    measured = None if greedy else within_variance(rewards)
    score = float(rewards.means.mean())
    return replace(design, variance=measured or design.variance, score=abs(score), binary=rewards.are_binary)


def _with_tasks(design: Design, tasks: int, schedule: Schedule) -> Design:
    """The number of tasks also decides how often a study looks at its results, and so how strict the last look is."""
    tail = schedule.last_pass_tail(tasks)
    return replace(design, tasks=max(round(tasks / design.rows_per_task), 1), pass_tail=tail)


def _rewards(name: str, baseline: Sequence[Run]) -> Rewards:
    runs = [run for run in baseline if run.benchmark == name and run.metric and run.metric.kind == "mean"]
    return Tasks.joined([run.scored_tasks for run in runs]).rewards()


def _assumptions(
    study: Study, rows: Sequence[BenchmarkCost], baseline: Sequence[Run], extensions: int
) -> Iterator[str]:
    sampled = [row.name for row in rows if not row.is_greedy]
    measured = [name for name in sampled if within_variance(_rewards(name, baseline))]
    assumed = [name for name in sampled if name not in measured]
    if measured:
        yield f"the variance of {', '.join(measured)} is as measured in the baseline's repeats"
    if len(sampled) < len(rows):
        yield f"{2 * _GREEDY_VARIANCE:.0%} of the answers change between right and wrong"
    if set(assumed) - {GDPVAL}:
        yield f"repeats of a task vary in score with a variance of {_SAMPLED_VARIANCE} (a coin toss has 0.25)"
    if GDPVAL in assumed:
        yield f"GDPVal's judge gives a variance of {_JUDGED_VARIANCE}"
    if not baseline:
        yield f"the baseline scores about {_ASSUMED_SCORE:.0%}"
    if extensions:
        yield f"this is try {extensions + 1} for a candidate, which tests a PASS at {pass_rate(extensions):.2%}"
    if study.max_token_growth is not None:
        yield "the model also meets the limit on output tokens"


def _remedy(plan: Plan, designs: Sequence[Design]) -> Remedy:
    repeats = power.cheapest_repeats(designs, plan.margin, plan.cap)
    margin, cap = power.smallest_limits(designs, plan.margin, plan.cap)
    remedy = Remedy(repeats=None, rollouts=None, margin=margin, cap=cap)
    if repeats:
        raised = {row.name: count for row, count in zip(plan.benchmarks, repeats, strict=True) if count > row.repeats}
        rollouts = plan.models * sum(
            (row.tasks or 0) * count for row, count in zip(plan.benchmarks, repeats, strict=True)
        )
        remedy = replace(remedy, repeats=raised, rollouts=rollouts)
    if plan.cap is None and not repeats:
        hidden = {row.name: design.unseen_loss for row, design in zip(plan.benchmarks, designs, strict=True)}
        remedy = replace(remedy, too_few_tasks={name: loss for name, loss in hidden.items() if loss >= plan.margin})
    if plan.cap is None and len(designs) > 1:
        chance = power.pass_chance(designs, plan.margin, margin)
        remedy = replace(remedy, suggested_cap=margin, chance_with_cap=chance)
    return remedy


def _enough_own_tasks(
    study: Study, drafts: Drafts, plan: Plan, designs: Sequence[Design], schedule: Schedule
) -> int | None:
    # A baseline that has run already has no answers to new tasks. For several files, no one number would do.
    if not (isinstance(study.tasks, str) and study.baseline.model and drafts.recipes.gym):
        return None
    # The Gym benchmarks come first in the plan, and the user's tasks are the last of them.
    own = len(drafts.recipes.gym.entries) - 1

    def is_enough(tasks: int) -> bool:
        larger = [*designs[:own], _with_tasks(designs[own], tasks, schedule), *designs[own + 1 :]]
        return power.pass_chance(larger, plan.margin, plan.cap) >= power.WANTED_CHANCE

    counts = [count for count in _ROUND_COUNTS if count > (plan.benchmarks[own].tasks or 0)]
    return next(iter(counts[bisect_left(counts, True, key=is_enough) :]), None)
