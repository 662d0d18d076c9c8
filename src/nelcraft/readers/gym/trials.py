"""Whether the repeats of each task are independent trials of the same question, as Bayes@N assumes."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import msgspec

from nelcraft.base.wording import some_of
from nelcraft.model.fields import Fields, field_at
from nelcraft.model.sample import Sample
from nelcraft.readers.gym.files import RunFiles
from nelcraft.readers.gym.identity import digest, messages
from nelcraft.readers.jsonl import decode, read_rows

_KEYS = ("_ng_task_index", "_ng_rollout_index")
# No inputs of a question: these may differ among its trials, or between its plan and its rows.
_PER_TRIAL = (*_KEYS, "_ng_rollout_id", "_ng_attempt_index", "seed", "agent_ref")
_RUN_AGAIN = "run again into a new folder"
_UNKEYED = (
    "a row lacks _ng_task_index or _ng_rollout_index, so it cannot be checked against the plan; use Gym's own files"
)
_DUPLICATE = "the plan has duplicate keys ({}); " + _RUN_AGAIN
_CHANGED = "inputs changed between the trials of a question, or since the plan ({}); " + _RUN_AGAIN
_SAME_SEED = "a seed is repeated within a question ({}), so its trials are not independent; use num_repeats_add_seed"


def faults_of_trials(files: RunFiles, other_agents: Collection[str], samples: Sequence[Sample]) -> list[str]:
    questions: dict[int, Fields] = {}
    tasks_with: dict[str, list[int]] = defaultdict(list)
    for path in (files.plan, files.rollouts):
        seen: set[tuple[str, int, object]] = set()
        for row in _rows_of_agent(path, other_agents):
            task, repeat = (row.get(key) for key in _KEYS)
            if not isinstance(task, int) or not isinstance(repeat, int):
                return [_UNKEYED]
            seeds = take_seeds(row)
            for fault, mark in ((_DUPLICATE, repeat), (_SAME_SEED, digest(seeds) if seeds else None)):
                if mark is not None and (fault, task, mark) in seen:
                    tasks_with[fault].append(task)
                seen.add((fault, task, mark))
            inputs = _inputs(row)
            planned = questions.setdefault(task, inputs)
            if not (planned == inputs if path == files.plan else _still_holds(planned, inputs)):
                tasks_with[_CHANGED].append(task)
    names = {sample.task: sample.name for sample in samples}
    return [fault.format(some_of(names.get(task, task) for task in tasks)) for fault, tasks in tasks_with.items()]


def _rows_of_agent(path: Path | None, other_agents: Collection[str]) -> Iterator[Fields]:
    rows = read_rows(path, Fields) if path else ()
    return (row for _, row, _ in rows if field_at(row, "agent_ref.name") not in other_agents)


def take_seeds(row: Fields) -> list[object]:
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


def _inputs(row: Fields) -> Fields:
    inputs = {name: value for name, value in row.items() if name not in _PER_TRIAL}
    if isinstance(request := row.get("responses_create_params"), dict):
        inputs["responses_create_params"] = request | {"input": digest(messages(row))}
    return inputs


def _still_holds(planned: object, scored: object) -> bool:
    """A scored row drops some of the plan's fields and adds many. Those that it keeps must be the same."""
    if isinstance(planned, dict) and isinstance(scored, dict):
        return all(_still_holds(value, scored.get(name)) for name, value in planned.items())
    if isinstance(planned, list) and isinstance(scored, list):
        return len(planned) == len(scored) and all(map(_still_holds, planned, scored))
    return planned is None or scored is None or planned == scored
