"""Checking a Gym run's rows against its plan, so that each planned rollout is scored, failed, masked or missing."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from nelcraft.base.errors import NelcraftError
from nelcraft.base.wording import counted, some_of
from nelcraft.catalog.benchmarks import Headline
from nelcraft.model.fields import Fields
from nelcraft.model.problems import Doubt, RunProblem
from nelcraft.model.run import Run
from nelcraft.model.sample import Task
from nelcraft.readers import ReadOptions
from nelcraft.readers.gym.files import RunFiles
from nelcraft.readers.gym.identity import digest, faults_of_trials, ids_of, inputs_digest, messages
from nelcraft.readers.gym.rollouts import Key, Rollout, read_plan, read_rollouts
from nelcraft.readers.jsonl import BrokenLine, decode, lines_at, read_rows


class _StageEntry(msgspec.Struct):
    """A line in the journal of a multistage run."""

    stage_index: int | None = None
    status: str | None = None
    task_ids: list[str] = []


def with_rollouts(
    run: Run, files: RunFiles, data_set_size: int | None, options: ReadOptions, headline: Headline
) -> Run:
    """One agent's samples: each rollout of the final stage, or of the single pass, that the plan or a row names."""
    data_set_size = data_set_size or _count_tasks(files.data_set)
    broken: list[BrokenLine] = []
    rows = read_rollouts(files.rollouts, headline, broken) if files.rollouts else []
    failures = read_rollouts(files.failures, headline, broken) if files.failures else []
    for failure in failures:
        failure.status = "failed"
    staged = any(row.stage is not None for row in rows or failures) or bool(files.stages and not (rows or files.plan))
    plan = _planned(files.plan, broken, options) if files.plan and not staged else []
    tasks_in_plan = len({rollout.task for rollout in plan})
    agent, other_agents = _choose_agent(files, options.agent, rows, failures, plan)
    if other_agents:
        rows, failures, plan = ([r for r in part if r.agent not in other_agents] for part in (rows, failures, plan))

    stage, earlier, declared_size, all_failures = None, [], 0, failures
    if staged:
        plans = _read_stage_plans(files.stages, broken) if files.stages else {}
        stage = _final_stage(plans, rows + failures)
        plan = _plan_of_stage(stage, plans.get(stage, []), rows + failures)
        earlier = list(_latest([row for row in rows if row.stage != stage])[0].values())
        rows, failures = ([row for row in part if row.stage == stage] for part in (rows, failures))
        tasks_in_plan = len(plans.get(stage, ()))
        declared_size = max((row.stage_size or 0 for row in rows), default=0)
    elif plan and rows and type(rows[0].task) is not type(plan[0].task):
        # Rows that lost their task index can be checked against the plan only by their number.
        declared_size, plan = len(plan), []

    (arrived, duplicates), (planned, planned_twice) = _latest(rows), _latest(plan)
    if not staged and (duplicates or planned_twice):
        shared = {row.task for row in duplicates + planned_twice}
        _separate_tasks(shared, [(files.rollouts, rows), (files.failures, failures)], (files.plan, plan))
        (arrived, duplicates), planned = _latest(rows), _latest(plan)[0]
    outcomes = {failure.key: failure for failure in failures} | arrived if failures else arrived
    rollouts, unplanned = _follow(planned, outcomes) if plan else (_in_order(list(outcomes.values())), [])
    tasks_in_plan = tasks_in_plan or len({rollout.task for rollout in rollouts})
    return replace(
        run,
        agent=agent,
        stage=stage,
        samples=rollouts,
        earlier_stages=earlier,
        failures=all_failures,
        failures_path=files.failures,
        planned=max(len(rollouts), declared_size) if plan or declared_size else None,
        tasks_left_out=None if data_set_size is None else max(data_set_size - tasks_in_plan, 0),
        check_trials=partial(faults_of_trials, files, other_agents, rollouts),
        problems=[
            *(line.problem(growing=line.path in (files.rollouts, files.failures)) for line in broken),
            *_left_out(files, [row for row in unplanned if row.status != "failed"], duplicates, rollouts),
        ],
    )


def _count_tasks(data_set: Path | None) -> int | None:
    # Gym takes equal lines for repeats of one task.
    return len({hash(line.strip()) for _, _, line in read_rows(data_set, msgspec.Raw)}) if data_set else None


def _planned(path: Path, broken: list[BrokenLine], options: ReadOptions) -> list[Rollout]:
    faults: list[BrokenLine] = []
    plan, faults = options.remembered(
        path, lambda: (read_plan(path, faults, pairing=options.pairing), faults), "rollouts"
    )
    broken += faults
    return plan if options.memo is None else list(map(copy, plan))


def _read_stage_plans(path: Path, broken: list[BrokenLine]) -> dict[int, list[str]]:
    """Each stage's tasks. The journal's "complete" is not believed: older Gyms say it of incomplete stages."""
    plans: dict[int, list[str]] = {}
    for _, entry, _ in read_rows(path, _StageEntry, broken):
        if entry.stage_index is None:
            continue
        if entry.status == "planned":
            plans[entry.stage_index] = entry.task_ids
        elif entry.status == "restart_from_stage":
            plans = {stage: tasks for stage, tasks in plans.items() if stage <= entry.stage_index}
    return plans


def _final_stage(plans: dict[int, list[str]], rows: list[Rollout]) -> int:
    """The stage that gives the score, even if the run has not reached it."""
    declared = [row.final_stage for row in rows if row.final_stage is not None]
    return max(declared or [*plans, *(row.stage for row in rows if row.stage is not None)], default=0)


def _plan_of_stage(stage: int, task_ids: list[str], rows: list[Rollout]) -> list[Rollout]:
    """The journal does not record repeats; the rows do."""
    declared = max((row.stage_size or 0 for row in rows if row.stage == stage), default=0)
    repeats = max(declared // max(len(task_ids), 1), 1 + max((row.repeat for row in rows), default=0))
    return [
        Rollout(task, repeat, status="missing", label=task, stage=stage)
        for task in task_ids
        for repeat in range(repeats)
    ]


def _choose_agent(files: RunFiles, wanted: str | None, *parts: list[Rollout]) -> tuple[str | None, list[str]]:
    """The agent to read, and those to leave out."""
    named = [{rollout.agent for rollout in part if rollout.agent} for part in parts]
    # The plan may know a sole agent by another name than the rows do.
    several = any(len(names) > 1 for names in named)
    agents = sorted(set().union(*named) if several else next(filter(None, named), ()))
    if wanted is None and not several:
        return next(iter(agents), None), []
    if wanted not in agents:
        fault = f"has no agent {wanted}" if wanted else "holds several agents, which are scored separately"
        remedy = (
            f"give --agent one of: {some_of(agents, 12)}" if agents else "its rows name no agent, so leave out --agent"
        )
        raise NelcraftError(f"{files.rollouts or files.root} {fault}; {remedy}")
    return wanted, [agent for agent in agents if agent != wanted]


def _latest(rows: list[Rollout]) -> tuple[dict[Key, Rollout], list[Rollout]]:
    """The last scored row of each rollout, or else its last row; and the rows that were skipped."""
    latest = {(row.stage, row.task, row.repeat): row for row in rows}
    if len(latest) == len(rows):
        return latest, []
    latest |= {row.key: row for row in rows if row.status == "scored"}
    return latest, [row for row in rows if latest[row.key] is not row]


_Part = tuple[Path | None, list[Rollout]]


def _separate_tasks(indices: set[Task], done: list[_Part], plan: _Part) -> None:
    """Shards that were joined into one file number their tasks alike. Give each of those tasks an index of its own."""
    found: dict[Task, list[tuple[Rollout, str]]] = {}
    for path, part in (*done, plan):
        at_line = {row.at or row.plan_line: row for row in part if row.task in indices}
        for number, line in lines_at(path, {number for number in at_line if number}) if path else ():
            row = decode(line, Fields)
            # An agent may rewrite the prompt, so beside a plan an id alone has to do.
            content = (at_line[number].label or messages(row)) if plan[1] else (ids_of(row), inputs_digest(row))
            found.setdefault(at_line[number].task, []).append((at_line[number], digest(content)))
    for index, rows in found.items():
        sides = ({identity for row, identity in rows if row.status == status} for status in ("scored", "missing"))
        if any(len(identities) > 1 for identities in sides):
            for rollout, identity in rows:
                rollout.task = f"{index}-{identity}"


def _in_order(rollouts: list[Rollout]) -> list[Rollout]:
    """Without a plan, Gym's indices still give the order of the tasks."""
    if all(type(rollout.task) is int for rollout in rollouts):
        rollouts.sort(key=lambda rollout: (rollout.task, rollout.repeat))
    return rollouts


def _follow(plan: dict[Key, Rollout], outcomes: dict[Key, Rollout]) -> tuple[list[Rollout], list[Rollout]]:
    """The outcome of each planned rollout, and the rows that match none."""
    rollouts, strangers = [], []
    for key, planned in plan.items():
        outcome = outcomes.pop(key, planned)
        if outcome.label is None:
            outcome.label = planned.label
        elif outcome.label != planned.label and planned.label is not None and outcome.name != planned.name:
            strangers.append(outcome)
            outcome = planned
        outcome.plan_line, outcome.fields = planned.plan_line, outcome.fields or planned.fields
        outcome.question_hash, outcome.passage_hash = planned.question_hash, planned.passage_hash
        outcome.prompt_length, outcome.categories = planned.prompt_length, planned.categories
        rollouts.append(outcome)
    return rollouts, strangers + list(outcomes.values())


def _left_out(
    files: RunFiles, unplanned: list[Rollout], duplicates: list[Rollout], kept: list[Rollout]
) -> Iterator[RunProblem]:
    if unplanned:
        yield RunProblem(
            "unplanned-rows",
            f"ignored {counted(len(unplanned), 'row')} that the plan does not list "
            f"({some_of(row.name for row in unplanned)}). The rows and the plan come from different runs; "
            "give each run an output folder of its own",
            str(files.rollouts),
            unplanned[0].at,
        )
    if duplicates:
        # What the choice of the last row did to the score, against the first.
        first = {row.key: row.score for row in reversed(duplicates) if row.status == "scored"}
        change = sum(row.score - first.get(row.key, row.score) for row in kept) / max(len(kept), 1)
        yield Doubt(
            "duplicate-rows",
            f"ignored {counted(len(duplicates), 'duplicate row')}, which resuming can cause "
            f"({some_of(row.name for row in duplicates)}); the last scored row of each rollout counts",
            str(files.rollouts),
            duplicates[0].at,
            may_raise=max(change, 0),
            may_lower=max(-change, 0),
        )
