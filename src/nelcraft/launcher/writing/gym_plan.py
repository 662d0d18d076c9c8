"""Which Gym benchmarks a job runs, and what that takes: rollouts, a judge, a simulated user."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from nelcraft.catalog.benchmarks import CATALOG, GDPVAL, SETS, Benchmark, SecondModel, on_gym
from nelcraft.catalog.lm_eval import SETS as LM_EVAL_SETS
from nelcraft.config.gym_section import BenchmarkEntry
from nelcraft.config.inputs import Inputs
from nelcraft.runner.job import EXACT_ANSWER, LM_EVAL
from nelcraft.tasks.lm_eval import (
    LmEvalBenchmark,
    LmEvalOptions,
    benchmarks_of,
    check_options,
    folder_name,
    notes_on,
    task_named,
)
from nelcraft.tasks.own_tasks import OwnTasks, as_example, gym_rows, independent_tasks

DEFAULT_SEED = 42


@dataclass(frozen=True, kw_only=True)
class GymEntry:
    """One benchmark of a job. The size of one outside the catalog is unknown."""

    name: str
    # Its item of `gym.benchmarks`.
    setting: dict[str, Any]
    known: Benchmark | None = None
    tasks: int | None = None
    # Only where it is less than `tasks`.
    independent_tasks: int | None = None
    repeats: int
    # None if it is sampled as the job says.
    is_greedy: bool | None = None
    # For the user's own tasks: one prompt with its key.
    example: str | None = None

    @property
    def second_models(self) -> tuple[SecondModel, ...]:
        return BenchmarkEntry(**self.setting).second_models

    @property
    def is_agreement(self) -> bool:
        return BenchmarkEntry(**self.setting).is_agreement

    @property
    def rollouts(self) -> int | None:
        return self.tasks and self.tasks * self.repeats

    @property
    def judge_calls(self) -> int | None:
        return self.calls_to("judge")

    def calls_to(self, role: SecondModel) -> int | None:
        each = self.known.gym.second_calls if self.known and self.known.gym else 1
        return self.rollouts and self.rollouts * each if role in self.second_models else 0


@dataclass(frozen=True, kw_only=True)
class GymPlan:
    entries: tuple[GymEntry, ...]
    seed: int = DEFAULT_SEED
    max_output_tokens: int | None = None
    run_model_code: bool = False
    # The user's tasks as Gym rows: the text of each file, by its name.
    task_files: Mapping[str, str] = field(default_factory=dict)
    # The files of the user's own lm-eval tasks.
    task_sources: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def rollouts(self) -> int | None:
        return total_if_known([entry.rollouts for entry in self.entries])

    @property
    def judge_calls(self) -> int | None:
        return total_if_known([entry.judge_calls for entry in self.entries])

    @property
    def calls_tools(self) -> bool:
        return any(entry.known and entry.known.tools for entry in self.entries) or any(
            '"tools": [{' in text for text in self.task_files.values()
        )


def total_if_known(counts: Sequence[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))


def plan_gym(
    benchmarks: Sequence[str],
    inputs: Inputs,
    *,
    tasks: Sequence[OwnTasks] = (),
    repeats: int | Mapping[str, int] | None = None,
    seed: int = DEFAULT_SEED,
    max_output_tokens: int | None = None,
    run_model_code: bool = False,
    lm_eval: LmEvalOptions = LmEvalOptions(),  # noqa: B008 - frozen
) -> GymPlan:
    """The plan is usable only if `inputs` then settles. `repeats` is one number for all, or one for each name."""
    notes: list[str] = []
    entries, from_lm_eval = [], list[LmEvalBenchmark]()
    for name in _expanded(benchmarks, inputs, notes):
        if (task := task_named(name, lm_eval)) is None:
            entries.append(_benchmark(name, repeats, inputs, notes))
        else:
            from_lm_eval += (parts := list(benchmarks_of(task, lm_eval, run_model_code=run_model_code)))
            entries += [_from_lm_eval(each, repeats) for each in parts]
    check_options(lm_eval, from_lm_eval, inputs)
    notes += notes_on(from_lm_eval, are_repeated=bool(repeats))
    task_files = {each.file_name: each.file.text for each in from_lm_eval if each.file}
    for file in tasks:
        entry, text = _own_tasks(file, _own_name(Path(file.file), entries, inputs), repeats, inputs, notes)
        entries.append(entry)
        task_files[entry.setting["tasks_file"]] = text
    notes += [
        f"{entry.name} needs more settings than nelcraft knows, such as a sandbox provider or a search key; see its "
        "README in Gym, and add them under `overrides` in the config"
        for entry in entries
        if (found := BenchmarkEntry(**entry.setting).indexed) and found.needs_overrides
    ]
    if not benchmarks and not tasks:
        inputs.miss("a benchmark, such as gpqa, or --tasks FILE")
    for label, count in (("--max-output-tokens", max_output_tokens), *(("--repeats", e.repeats) for e in entries)):
        if count is not None and count < 1:
            inputs.refuse(label, "must be 1 or more")
    if isinstance(repeats, Mapping) and (unused := repeats.keys() - {entry.name for entry in entries}):
        inputs.refuse("--repeats", f"{', '.join(sorted(unused))} is not among the benchmarks")
    return GymPlan(
        entries=tuple(entries),
        seed=seed,
        max_output_tokens=max_output_tokens,
        run_model_code=run_model_code,
        task_files=task_files,
        task_sources=tuple(sorted({path for each in from_lm_eval if each.file for path in each.file.sources})),
        notes=tuple(notes),
    )


def _expanded(names: Sequence[str], inputs: Inputs, notes: list[str]) -> list[str]:
    """The catalog's name for each benchmark that it has, with sets replaced by their members."""
    chosen = []
    for name in names:
        for member in (SETS | LM_EVAL_SETS).get(name, [name]):
            known = on_gym(member) or CATALOG.get(member.lower())
            if not known or (known.gym and known.name != GDPVAL):
                chosen.append(known.name if known else member)
                continue
            command = "gdpval" if known.name == GDPVAL else f"suite {known.name}"
            reason = "it has a template of its own" if known.gym else "Gym does not have it"
            if name in SETS:
                notes.append(f"{known.title} is left out, since {reason}: use `nelcraft new {command}`")
            else:
                inputs.refuse(member, f"{reason}; use `nelcraft new {command}`")
    return list(dict.fromkeys(chosen))


def _repeats(repeats: int | Mapping[str, int] | None, name: str, default: int) -> int:
    chosen = repeats.get(name) if isinstance(repeats, Mapping) else repeats
    return default if chosen is None else chosen


def _from_lm_eval(benchmark: LmEvalBenchmark, repeats: int | Mapping[str, int] | None) -> GymEntry:
    is_greedy = not (benchmark.file and benchmark.file.header.temperature)
    count = 1 if is_greedy else _repeats(repeats, benchmark.name, 1)
    setting = {"name": benchmark.name, "tasks_file": benchmark.file_name, "server": LM_EVAL, "repeats": count}
    setting["verifier"] = msgspec.to_builtins(benchmark.recipe)
    return GymEntry(name=benchmark.name, setting=setting, tasks=benchmark.tasks, repeats=count, is_greedy=is_greedy)


def _benchmark(name: str, repeats: int | Mapping[str, int] | None, inputs: Inputs, notes: list[str]) -> GymEntry:
    known = CATALOG.get(name)
    if known is None or known.gym is None:
        return _outside_catalog(name, repeats, inputs, notes)
    gym, count = known.gym, _repeats(repeats, name, known.gym.repeats)
    # The catalog's general trap is about the suite's harness, where the suite has the benchmark.
    if trap := gym.trap or (not known.task and known.trap):
        notes.append(f"{name}: {trap}")
    return GymEntry(
        name=name,
        setting={"name": name, "config": gym.name, "repeats": count},
        known=known,
        tasks=gym.tasks,
        repeats=count,
    )


def _outside_catalog(name: str, repeats: int | Mapping[str, int] | None, inputs: Inputs, notes: list[str]) -> GymEntry:
    short = folder_name(name)
    setting: dict[str, Any] = {"name": short, "config": inputs.name("BENCHMARK", name)}
    count = _repeats(repeats, short, found.repeats if (found := BenchmarkEntry(**setting).indexed) else 1)
    notes.append(
        f"{name} is not in nelcraft's catalog, so its score is the mean reward, which may differ from its published "
        "figure. If its data is gated, add `HF_TOKEN: host:HF_TOKEN` to evaluation.env_vars."
    )
    return GymEntry(name=short, setting=setting | {"repeats": count}, repeats=count)


def _own_name(file: Path, earlier: Sequence[GymEntry], inputs: Inputs) -> str:
    """A file that is added later renames no other."""
    name, taken = folder_name(file.stem) or "tasks", [entry.name.lower() for entry in earlier]
    # Under a catalog name, the tasks would be scored by that benchmark's rules.
    name = f"own-{name}" if name in CATALOG or on_gym(name) else name
    name = folder_name(f"{file.absolute().parent.name}-{name}") if name.lower() in taken else name
    if name.lower() in taken:
        inputs.refuse("--tasks", f"two benchmarks would be called {name}; rename {file}")
    return name


def _own_tasks(
    tasks: OwnTasks, name: str, repeats: int | Mapping[str, int] | None, inputs: Inputs, notes: list[str]
) -> tuple[GymEntry, str]:
    rows = gym_rows(tasks, notes)
    text = "".join(json.dumps(row) + "\n" for row in rows)
    count = _repeats(repeats, name, 1)
    setting = {
        "name": name,
        # Named after its content, so that changed tasks make a changed config.
        "tasks_file": f"{name}-{hashlib.sha256(text.encode()).hexdigest()[:12]}.jsonl",
        "server": inputs.name("--resources-server", tasks.resources_server or EXACT_ANSWER),
        "repeats": count,
    } | ({"verifier": {"case_sensitive": True}} if tasks.case_sensitive else {})
    if independent := independent_tasks(rows):
        notes.append(
            f"the {len(rows):,} tasks of {name} count as {independent:,} for the verdict, because copies of a "
            "question, and questions about one passage, are not independent"
        )
    entry = GymEntry(
        name=name,
        setting=setting,
        tasks=len(rows),
        independent_tasks=independent,
        repeats=count,
        example=as_example(rows[0]),
    )
    return entry, text
