"""A second pass over the plan and the rows, for what only a comparison needs: identities, settings and figures."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import msgspec

from nelcraft.base.wording import excerpt, some_of
from nelcraft.model.fields import Fields, field_at
from nelcraft.model.problems import RunProblem
from nelcraft.model.run import Run
from nelcraft.model.sample import (
    ID_FIELDS,
    INPUTS,
    LARGEST_SCORE,
    PLANNED_INPUTS,
    POSITION,
    WHOLE_PLAN_ROW,
    Task,
    TaskFacts,
)
from nelcraft.model.settings import UNSET, Setting, Settings, recorded
from nelcraft.readers import ReadOptions
from nelcraft.readers.gym.files import RunFiles
from nelcraft.readers.gym.identity import (
    PER_TASK,
    TASK_FIELDS,
    as_id,
    ids_of,
    inputs_digest,
    kind_of,
    passage_of,
    planned_digest,
    question_of,
    take_seeds,
)
from nelcraft.readers.gym.rollouts import Rollout
from nelcraft.readers.jsonl import read_rows

_BOOKKEEPING = ("_ng_", "expected_", "accepted_stage", "stage_index", "invalid_judge", "mask_sample")
# The score has its own line, and GDPVal's tallies depend on which references a task met.
_NO_FIGURES = {"reward", "seed", "win", "loss", "tie", "total_wins", "total_losses", "total_ties", *ID_FIELDS}
_USAGE = ("input_tokens", "output_tokens")
_NUMBERS = (int, float, bool)
# The parts of a request that are no setting of the run. Of `metadata`, only what reaches the server is one.
_NOT_SETTINGS = frozenset({"input", "model", "user", "store", "stream", "metadata", "prompt_cache_key", *PER_TASK})
_SENT_METADATA = ("extra_body", "chat_template_kwargs")
# A response may record these where its request left them to the server.
_ECHOED = ("temperature", "top_p", "max_output_tokens")
# What Gym fills in when the request leaves it out.
_DEFAULTS = {"parallel_tool_calls": True, "tool_choice": "auto"}
# A field of the requests that has more values than this belongs to the tasks.
_MOST_VALUES = 3
# What agents write in place of a model's name.
_NO_MODEL = {"None", "", "default"}
# Its line in the plan, the names of its fields, and its identities.
_PlannedTask = tuple[int, tuple[str, ...], dict[str, str]]


@functools.lru_cache(maxsize=4096)
def is_figure(field: str) -> bool:
    """Whether a number in a row is a result that is worth comparing."""
    return field not in _NO_FIGURES and not field.startswith(_BOOKKEEPING)


def look_again(run: Run, files: RunFiles, options: ReadOptions) -> Run:
    key, rollouts = options.key, cast(Sequence[Rollout], run.samples)
    facts = {
        # Rows without Gym's index have only their order.
        task: TaskFacts({POSITION: str(task if isinstance(task, int) else order)})
        for order, task in enumerate(sample.task for sample in run.tasks.first)
    }
    for sample in run.tasks.first:
        _learn(facts[sample.task], {"task_id": as_id(sample.label)})
    second = _SecondPass(facts, [*ID_FIELDS, *([key] if key and key not in (INPUTS, POSITION) else [])])
    if files.plan and run.stage is None:
        second.read_plan(files.plan, rollouts, options)
    second.read_scored_rows(files, rollouts)
    settings = second.settings()
    temperature = settings.get("request", {}).get("temperature")
    limit = settings.get("request", {}).get("max_output_tokens")
    is_greedy = temperature is not None and temperature.value == "0"
    # Without ids, two greedy runs can be equal to the byte.
    is_unique = second.has_responses and (second.has_ids or not is_greedy)
    models = sorted(second.models - _NO_MODEL)
    message = (
        f"its rows come from several models ({some_of(models)}), so it may have been resumed with another; run it again"
    )
    return replace(
        run,
        model=excerpt(models[0]) if models else None,
        answered_by=models[0] if models else None,
        problems=[*run.problems, *[RunProblem("mixed-runs", message)] * (len(models) > 1)],
        facts=facts,
        settings=settings,
        temperature=float(temperature.value)
        if temperature and temperature.value.replace(".", "", 1).isdecimal()
        else None,
        token_limit=int(limit.value) if limit and limit.value.isdecimal() else None,
        fingerprint=str(second.checksum) if is_unique else None,
    )


def _learn(facts: TaskFacts, identities: Mapping[str, str | None]) -> None:
    for key, value in identities.items():
        if value is not None and facts.identities.setdefault(key, value) != value:
            facts.identities[key] = None


class _SecondPass:
    def __init__(self, facts: dict[Task, TaskFacts], id_fields: list[str]) -> None:
        self.facts = facts
        self.id_fields = id_fields
        self.not_figures = set(id_fields)
        self.requests: dict[bytes, Fields] = {}
        self.echoed: dict[str, set[float]] = {}
        self.panels: set[str] = set()
        self.row_forms: set[str] = set()
        self.models: set[str] = set()
        # A sum of hashes, so that the order of rows does not matter. Sums of CRCs of similar rows would collide.
        self.checksum = 0
        self.has_responses = self.has_ids = False

    def read_plan(self, plan: Path, rollouts: Sequence[Rollout], options: ReadOptions) -> None:
        """The plan also knows the tasks that were lost."""
        at_line = {rollout.plan_line: rollout.task for rollout in rollouts}
        tasks: Iterable[_PlannedTask] = self._planned_tasks(plan)
        if options.memo is not None:
            tasks = options.remembered(plan, lambda: list(self._planned_tasks(plan)), "identities")
        for number, names, identities in tasks:
            if number in at_line:
                self.not_figures.update(names)
                _learn(self.facts[at_line[number]], identities)

    def _planned_tasks(self, plan: Path) -> Iterator[_PlannedTask]:
        last: Fields = {}
        names: tuple[str, ...] = ()
        for number, row, _ in read_rows(plan, Fields):
            row.pop("_ng_rollout_index", None)
            # A task's repeats usually follow each other.
            if row != last or "_ng_task_index" not in row:
                last, names = row, names if names == tuple(row) else tuple(row)
                contents = {PLANNED_INPUTS: inputs_digest(row), WHOLE_PLAN_ROW: planned_digest(row)}
                yield number, names, ids_of(row, self.id_fields) | contents

    def read_scored_rows(self, files: RunFiles, rollouts: Sequence[Rollout]) -> None:
        at_line = {rollout.at: rollout for rollout in rollouts if rollout.status in ("scored", "masked")}
        inputs = ("responses_create_params", *TASK_FIELDS, *{field.partition(".")[0] for field in self.id_fields})
        last_inputs: dict[Task, int] = {}
        for number, row, line in read_rows(files.rollouts, Fields) if files.rollouts else ():
            if (rollout := at_line.get(number)) is None:
                continue
            facts = self.facts[rollout.task]
            mark = hash(msgspec.json.encode(list(map(row.get, inputs))))
            if last_inputs.get(rollout.task) != mark:
                last_inputs[rollout.task] = mark
                _learn(facts, ids_of(row, self.id_fields) | {INPUTS: inputs_digest(row)})
                self._note_request(row)
                if rollout.plan_line is None:
                    rollout.question_hash = question_of(row, scored=True)
                    rollout.prompt_length, rollout.categories = kind_of(row)
                rollout.passage_hash = rollout.passage_hash or passage_of(row)
            if rollout.status == "scored":
                self.checksum += hash(line.strip())
                self._note_figures(row, facts)
                if "verify_mode" in row:
                    self._note_judging(row)

    def _note_request(self, row: Fields) -> None:
        request = row.get("responses_create_params")
        if not isinstance(request, dict):
            return
        if request.get("metadata") or "seed" in request or "extra_body" in request:
            take_seeds(row)
        sent = {name: value for name, value in request.items() if value is not None and name not in _NOT_SETTINGS}
        if isinstance(metadata := request.get("metadata"), dict):
            sent |= {name: metadata[name] for name in _SENT_METADATA if metadata.get(name)}
        self.requests.setdefault(msgspec.json.encode(sent), sent)
        if isinstance(response := row.get("response"), dict):
            for name in _ECHOED:
                if name not in sent and type(response.get(name)) in _NUMBERS:
                    self.echoed.setdefault(name, set()).add(response[name])

    def _note_figures(self, row: Fields, facts: TaskFacts) -> None:
        numbers: dict[str, Any] = {name: value for name, value in row.items() if type(value) in _NUMBERS}
        if isinstance(response := row.get("response"), dict):
            self.has_responses = True
            self.models.add(str(response.get("model")))
            self.has_ids = self.has_ids or bool(response.get("id"))
            if isinstance(usage := response.get("usage"), dict):
                numbers = {name: usage[name] for name in _USAGE if type(usage.get(name)) in _NUMBERS} | numbers
        for name, value in numbers.items():
            if name not in self.not_figures and is_figure(name) and abs(value) <= LARGEST_SCORE:
                facts.figures.setdefault(name, []).append(value)

    def _note_judging(self, row: Fields) -> None:
        self.row_forms.add("0.7 or later" if "mask_sample" in row else "before 0.7")
        panel = field_at(row, "judge_response.judge_panel")
        # A task with audio or video goes to a part of the panel only.
        if isinstance(panel, list) and not field_at(row, "judge_response.av_routed"):
            self.panels.update(str(field_at(member, "model")) for member in panel)

    def settings(self) -> Settings:
        settings: Settings = {}
        if self.requests:
            each = [
                recorded({name: value for name, value in sent.items() if _DEFAULTS.get(name) != value}, "sampling")
                for sent in self.requests.values()
            ]
            names = sorted({"temperature"}.union(*each))
            values = {name: {one[name].value if name in one else UNSET for one in each} for name in names}
            settings["request"] = {
                name: Setting("sampling", " and ".join(sorted(found)))
                for name, found in values.items()
                if len(found) <= _MOST_VALUES
            }
        for name, echoed in self.echoed.items():
            if len(echoed) == 1:
                settings[f"{name} of the responses"] = recorded({name: min(echoed)}, "sampling")
        if self.panels:
            settings["judge panel"] = {"the judge panel": Setting("judge", ", ".join(sorted(self.panels)))}
        if self.row_forms:
            form = Setting("version", " and ".join(sorted(self.row_forms)))
            settings["row format"] = {"Gym's version (judging by the format of its rows)": form}
        return settings
