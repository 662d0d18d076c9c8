"""Every planned rollout of a run, as scored, failed, masked or missing."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec

from nelcraft.catalog.gdpval import BASELINE_ID
from nelcraft.errors import NelcraftError
from nelcraft.harnesses.jsonl import BrokenLine, read_rows
from nelcraft.runs.job import Job, read_job
from nelcraft.runs.judgement import Judgement
from nelcraft.runs.locate import RunFiles
from nelcraft.runs.rollouts import Key, Rollout, Task, read_plan, read_rollouts
from nelcraft.runs.stages import final_stage, plan_of_stage, read_stage_plans
from nelcraft.wording import some_of

Mode = Literal["rubric", "comparison", "reward"]


@dataclass(frozen=True)
class RolloutCounts:
    """The last four add up to the first. Without a plan, `planned` and `missing` are null."""

    planned: int | None
    scored: int
    failed: int
    masked: int
    missing: int | None


@dataclass(frozen=True)
class VoteCounts:
    """Judges' votes in comparison mode. A rollout that was not scored is taken to have lost a full set."""

    planned: int
    wins: int
    losses: int
    ties: int
    lost: int


@dataclass(frozen=True, kw_only=True)
class Run:
    """One agent's rollouts in one run."""

    files: RunFiles
    job: Job
    mode: Mode
    agent: str | None
    other_agents: list[str]
    # The final stage of a multistage run.
    stage: int | None
    # One for each rollout of that stage, or of the single pass, that the plan or a row names.
    rollouts: list[Rollout]
    earlier_stages: list[Rollout]
    # None when there is no plan. It exceeds len(rollouts) when the plan gives only a count.
    planned: int | None
    # Tasks of the data set that the plan leaves out. None when the data set is not at hand.
    tasks_left_out: int | None
    duplicates: list[Rollout]
    unplanned: list[Rollout]
    broken_lines: list[BrokenLine]

    @cached_property
    def scored(self) -> list[Rollout]:
        return [rollout for rollout in self.rollouts if rollout.status == "scored"]

    @cached_property
    def scored_tasks(self) -> list[list[Rollout]]:
        return list(by_task(self.scored).values())

    @cached_property
    def judgements(self) -> list[Judgement]:
        return [rollout.judgement for rollout in self.scored if rollout.judgement]

    @cached_property
    def counts(self) -> RolloutCounts:
        tally = Counter([rollout.status for rollout in self.rollouts])
        arrived = tally["scored"], tally["failed"], tally["masked"]
        return RolloutCounts(self.planned, *arrived, None if self.planned is None else self.planned - sum(arrived))

    @cached_property
    def votes(self) -> VoteCounts | None:
        if self.mode != "comparison":
            return None
        matchups = [matchup for judgement in self.judgements for matchup in judgement.matchups.values()]
        each = [judgement.planned_votes for judgement in self.judgements]
        unscored = (self.planned or len(self.rollouts)) - len(self.scored)
        planned = sum(each) + unscored * max(each, default=0)
        cast = sum(m.wins for m in matchups), sum(m.losses for m in matchups), sum(m.ties for m in matchups)
        return VoteCounts(planned, *cast, planned - sum(cast))

    @cached_property
    def anchors(self) -> dict[str, float]:
        """The rating of each reference that the score rests on."""
        return anchors_of(self.scored)

    @property
    def head_to_head(self) -> bool:
        if self.mode != "comparison":
            return False
        return set(self.anchors) == {BASELINE_ID} if self.job.head_to_head is None else self.job.head_to_head


def by_task(rollouts: Iterable[Rollout]) -> dict[Task, list[Rollout]]:
    tasks: dict[Task, list[Rollout]] = {}
    for rollout in rollouts:
        tasks.setdefault(rollout.task, []).append(rollout)
    return tasks


def anchors_of(rollouts: Iterable[Rollout]) -> dict[str, float]:
    judgements = filter(None, (rollout.judgement for rollout in rollouts))
    return {name: matchup.anchor for judgement in judgements for name, matchup in judgement.matchups.items()}


def read_run(files: RunFiles, agent: str | None = None) -> Run:
    """Hold a run's rows against its plan. `agent` chooses among several."""
    broken: list[BrokenLine] = []
    rows = read_rollouts(files.rollouts, broken) if files.rollouts else []
    failures = read_rollouts(files.failures, broken) if files.failures else []
    for failure in failures:
        failure.status = "failed"
    staged = any(row.stage is not None for row in rows or failures) or bool(files.stages and not (rows or files.plan))
    plan = read_plan(files.plan, broken) if files.plan and not staged else []
    tasks_in_plan = len({rollout.task for rollout in plan})
    agent, other_agents = _choose_agent(files, agent, rows, failures, plan)
    rows, failures, plan = ([row for row in part if row.agent not in other_agents] for part in (rows, failures, plan))

    stage, earlier, declared_size = None, [], 0
    if staged:
        plans = read_stage_plans(files.stages, broken) if files.stages else {}
        stage = final_stage(plans, rows + failures)
        plan = plan_of_stage(stage, plans.get(stage, []), rows + failures)
        earlier = list(_latest([row for row in rows if row.stage != stage])[0].values())
        rows, failures = ([row for row in part if row.stage == stage] for part in (rows, failures))
        tasks_in_plan = len(plans.get(stage, ()))
        declared_size = max((row.stage_size or 0 for row in rows), default=0)
    elif plan and rows and type(rows[0].task) is not type(plan[0].task):
        # Rows that lost their task index can be held against the plan by number only.
        declared_size, plan = len(plan), []

    arrived, duplicates = _latest(rows)
    outcomes = {failure.key: failure for failure in failures} | arrived if failures else arrived
    rollouts, unplanned = _follow(plan, outcomes) if plan else (list(outcomes.values()), [])
    job = read_job(files)
    return Run(
        files=files,
        job=job,
        mode="comparison" if staged else _mode(job, rollouts, plan),
        agent=agent,
        other_agents=other_agents,
        stage=stage,
        rollouts=rollouts,
        earlier_stages=earlier,
        planned=max(len(rollouts), declared_size) if plan or declared_size else None,
        tasks_left_out=_tasks_left_out(files.data_set, tasks_in_plan or len(by_task(rollouts))),
        duplicates=duplicates,
        unplanned=[row for row in unplanned if row.status != "failed"],
        broken_lines=broken,
    )


def _choose_agent(files: RunFiles, wanted: str | None, *parts: list[Rollout]) -> tuple[str | None, list[str]]:
    """The agent to read, and those to leave out."""
    named = [{rollout.agent for rollout in part if rollout.agent} for part in parts]
    # The plan may know a sole agent by another name than the rows do.
    several = any(len(names) > 1 for names in named)
    agents = sorted(set().union(*named) if several else next(filter(None, named), ()))
    if wanted is None and not several:
        return next(iter(agents), None), []
    if wanted not in agents:
        fault = f"has no agent {wanted}" if wanted else "holds several agents, whose scores do not mix"
        remedy = f"give --agent one of: {some_of(agents, 12)}" if agents else "its rows name none, so leave --agent out"
        raise NelcraftError(f"{files.rollouts or files.root} {fault}; {remedy}")
    return wanted, [agent for agent in agents if agent != wanted]


def _latest(rows: list[Rollout]) -> tuple[dict[Key, Rollout], list[Rollout]]:
    """The last scored row of each rollout, or else its last row; and the rows passed over."""
    latest: dict[Key, Rollout] = {}
    passed_over = []
    for row in rows:
        earlier = latest.setdefault((row.stage, row.task, row.repeat), row)
        if earlier is row:
            continue
        if earlier.status == "scored" and row.status != "scored":
            passed_over.append(row)
        else:
            passed_over.append(earlier)
            latest[row.key] = row
    return latest, passed_over


def _follow(plan: list[Rollout], outcomes: dict[Key, Rollout]) -> tuple[list[Rollout], list[Rollout]]:
    """The outcome of each planned rollout, and the rows that answer to none."""
    rollouts, strangers = [], []
    for key, planned in _latest(plan)[0].items():
        outcome = outcomes.pop(key, planned)
        if outcome.task_id is None:
            outcome.task_id = planned.task_id
        elif outcome.task_id != planned.task_id and planned.task_id is not None and outcome.name != planned.name:
            strangers.append(outcome)
            outcome = planned
        if outcome is planned:
            outcome.line = None
        rollouts.append(outcome)
    return rollouts, strangers + list(outcomes.values())


def _mode(job: Job, rollouts: list[Rollout], plan: list[Rollout]) -> Mode:
    modes = {rollout.judgement.mode for rollout in rollouts if rollout.judgement}
    if len(modes) > 1:
        raise NelcraftError("the rollouts mix rubric and comparison rows; give each mode an output folder of its own")
    if modes:
        return modes.pop()
    # Before anything is judged, only its tasks show that a run is GDPVal, whose default is the rubric.
    unjudged_gdpval = plan and plan[0].occupation and all(rollout.status != "scored" for rollout in rollouts)
    return job.mode or ("rubric" if unjudged_gdpval else "reward")


def _tasks_left_out(data_set: Path | None, tasks_in_plan: int) -> int | None:
    if data_set is None:
        return None
    # Gym takes equal lines for repeats of one task.
    tasks = {hash(line.strip()) for _, _, line in read_rows(data_set, msgspec.Raw)}
    return max(len(tasks) - tasks_in_plan, 0)
