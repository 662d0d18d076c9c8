"""Whether a run is N independent, binary trials of each question, as Bayes@N assumes."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from nelcraft.runs.accounting import Run, by_task
from nelcraft.runs.identity import digest, inputs_digest, messages
from nelcraft.runs.jsonl import Fields, decode, field_at, read_rows
from nelcraft.runs.problems import RunProblem, counted, some_of
from nelcraft.runs.rollouts import Task
from nelcraft.stats.bayes import Posterior, bayes_at_n

# Bookkeeping that differs among the repeats of one question.
_PER_TRIAL = ("_ng_rollout_index", "_ng_rollout_id", "_ng_attempt_index", "seed")
_RUN_AGAIN = "run again into a new folder"


@dataclass(frozen=True)
class _Trial:
    task: Task
    seeds: str | None
    inputs: str
    prompt: str


def posterior(run: Run) -> tuple[Posterior | None, list[RunProblem]]:
    """Bayes@N, or the reasons to refuse it."""
    reasons = list(_faults_of_accounting(run)) or list(_faults_of_inputs(run))
    if reasons:
        return None, [RunProblem("bayes-refused", f"no Bayes@N: {reason}") for reason in reasons]
    successes = [sum(rollout.reward for rollout in task) for task in run.scored_tasks]
    return bayes_at_n(successes, len(run.scored_tasks[0])), []


def _faults_of_accounting(run: Run) -> Iterator[str]:
    if run.mode != "reward":
        yield f"GDPVal's {run.mode} grader is continuous, whatever values it gave here; use the score and its interval"
        return
    counts = run.counts
    if not run.planned or any(isinstance(rollout.task, str) for rollout in run.rollouts):
        yield "it needs the run's plan (*_materialized_inputs.jsonl) and each row's _ng_task_index, to check both"
    for count, what in ((counts.missing, "missing"), (counts.failed, "failed"), (counts.masked, "masked")):
        if count:
            yield f"{counted(count, f'{what} trial')}, and dropping trials would bias it; finish the run"
    for rows, what in ((run.duplicates, "duplicate"), (run.unplanned, "unplanned")):
        if rows:
            yield f"{counted(len(rows), f'{what} row')} ({some_of(row.name for row in rows)}); {_RUN_AGAIN}"
    if graded := [f"{rollout.reward:g}" for rollout in run.scored if rollout.reward not in (0, 1)]:
        yield f"it is for rewards of 0 and 1, and this run has {some_of(graded)}; use the score and its interval"
    if len(sizes := {len(task) for task in by_task(run.rollouts).values()}) > 1:
        yield f"questions have unequal trial counts ({min(sizes)} to {max(sizes)}); give all the same num_repeats"
    if any(not line.torn for line in run.broken_lines):
        yield "a line is broken; restore it"


def _faults_of_inputs(run: Run) -> Iterator[str]:
    planned, duplicates = _read_trials(run.files.plan, run, whole_row=True)
    scored, _ = _read_trials(run.files.rollouts, run, whole_row=False)
    names = {rollout.task: rollout.name for rollout in run.rollouts}
    changed = [key[0] for key, trial in scored.items() if key in planned and trial.prompt != planned[key].prompt]
    reused = []
    for trials in (planned, scored):
        questions: dict[Task, list[_Trial]] = {}
        for trial in trials.values():
            questions.setdefault(trial.task, []).append(trial)
        for task, repeats in questions.items():
            seeds = [trial.seeds for trial in repeats if trial.seeds]
            changed += [task] * (len({trial.inputs for trial in repeats}) > 1)
            reused += [task] * (len(set(seeds)) < len(seeds))
    for tasks, fault in (
        (duplicates, "the plan has duplicate keys ({}); " + _RUN_AGAIN),
        (
            changed,
            "inputs changed between the trials of a question, or since the plan ({}); " + _RUN_AGAIN,
        ),
        (
            reused,
            "a seed is repeated within a question ({}), so its trials are not independent; use num_repeats_add_seed",
        ),
    ):
        if tasks:
            yield fault.format(some_of(names.get(task, task) for task in tasks))


def _read_trials(
    path: Path | None, run: Run, *, whole_row: bool
) -> tuple[dict[tuple[Task, object], _Trial], list[Task]]:
    """The chosen agent's trials by key, and the tasks of keys that came twice."""
    trials: dict[tuple[Task, object], _Trial] = {}
    duplicates = []
    for number, row, _ in read_rows(path, Fields) if path else ():
        if field_at(row, "agent_ref.name") in run.other_agents:
            continue
        key = row.get("_ng_task_index", ""), row.get("_ng_rollout_index", -number)
        if key in trials:
            duplicates.append(key[0])
        seeds = _take_seeds(row)
        # A scored row also holds the outcome, so only its known inputs can be held against another's.
        inputs = digest({name: row[name] for name in row.keys() - _PER_TRIAL}) if whole_row else inputs_digest(row)
        trials[key] = _Trial(key[0], digest(seeds) if seeds else None, inputs, digest(messages(row)))
    return trials, duplicates


def _take_seeds(row: Fields) -> list[object]:
    """Remove the sampling seeds from a row, and return them."""
    request = row.get("responses_create_params")
    metadata = field_at(request, "metadata")
    if isinstance(body := field_at(metadata, "extra_body"), str):
        # Gym keeps the seed that it adds in a JSON string.
        with contextlib.suppress(ValueError, msgspec.DecodeError):
            metadata["extra_body"] = decode(body.encode(), Fields)
    holders = (request, field_at(request, "extra_body"), metadata, field_at(metadata, "extra_body"))
    seeds = [holder.pop("seed", None) for holder in holders if isinstance(holder, dict)]
    return [seed for seed in seeds if seed is not None]
