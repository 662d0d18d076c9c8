"""Which benchmarks a job runs, how each is graded, and what that takes: rollouts, a judge, a simulated user."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

import msgspec

from nelcraft.base.wording import counted, excerpt
from nelcraft.catalog.benchmarks import CATALOG, GDPVAL, SETS, SecondModel, on_gym
from nelcraft.catalog.lm_eval import SETS as LM_EVAL_SETS
from nelcraft.config.gym_section import BenchmarkEntry
from nelcraft.config.inputs import Inputs
from nelcraft.config.site import Site
from nelcraft.config.spelling import did_you_mean
from nelcraft.runner.answers import as_json, as_number
from nelcraft.runner.grading import CONTAINS, JSON, MATH, NUMBER, REGEX, TOOL_CALLS, Grader, has_key, keys_of
from nelcraft.runner.job import AUTO, EXACT, EXACT_ANSWER, JUDGE, LM_EVAL, Json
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
_HOW = {
    EXACT: "as exact text",
    NUMBER: "as numbers",
    MATH: "as mathematics, by math-verify",
    CONTAINS: "by whether the reply contains the answer",
    REGEX: "by a regular expression",
    JSON: "as equal JSON",
    TOOL_CALLS: "as equal tool calls",
    JUDGE: "by the judge",
}
_GRADERS = (AUTO, *_HOW)
# In words. No model repeats a longer answer word for word.
_LONGEST_EXACT_KEY = 8
_SET_A_JUDGE = "--set judge.url=URL --set judge.models=NAME"


class ChosenBenchmark(BenchmarkEntry, frozen=True, kw_only=True):
    """One benchmark of a job, with what is known before it runs."""

    repeats: int
    # Unknown for one of Gym's that is outside the catalog.
    tasks: int | None = None
    # Only where it is less than `tasks`.
    independent_tasks: int | None = None
    # None if it is sampled as the job says.
    is_greedy: bool | None = None
    # For the user's own tasks: one prompt with its key.
    example: str | None = None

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
class BenchmarkPlan:
    entries: tuple[ChosenBenchmark, ...]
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


def plan_benchmarks(
    benchmarks: Sequence[str],
    inputs: Inputs,
    *,
    tasks: Sequence[OwnTasks] = (),
    repeats: int | Mapping[str, int] | None = None,
    seed: int = DEFAULT_SEED,
    max_output_tokens: int | None = None,
    run_model_code: bool = False,
    lm_eval: LmEvalOptions = LmEvalOptions(),  # noqa: B008 - frozen
) -> BenchmarkPlan:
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
        task_files[str(entry.tasks_file)] = text
    notes += [
        f"{entry.name} needs more settings than nelcraft knows, such as a sandbox provider or a search key; see its "
        "README in Gym, and add them under `overrides` in the config"
        for entry in entries
        if entry.indexed and entry.indexed.needs_overrides
    ]
    if not benchmarks and not tasks:
        inputs.miss("a benchmark, such as gpqa, or --tasks FILE")
    for label, count in (("--max-output-tokens", max_output_tokens), *(("--repeats", e.repeats) for e in entries)):
        if count is not None and count < 1:
            inputs.refuse(label, "must be 1 or more")
    if isinstance(repeats, Mapping) and (unused := repeats.keys() - {entry.name for entry in entries}):
        inputs.refuse("--repeats", f"{', '.join(sorted(unused))} is not among the benchmarks")
    return BenchmarkPlan(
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


def _from_lm_eval(benchmark: LmEvalBenchmark, repeats: int | Mapping[str, int] | None) -> ChosenBenchmark:
    is_greedy = not (benchmark.file and benchmark.file.header.temperature)
    count = 1 if is_greedy else _repeats(repeats, benchmark.name, 1)
    return ChosenBenchmark(
        name=benchmark.name,
        tasks_file=benchmark.file_name,
        server=LM_EVAL,
        repeats=count,
        verifier=msgspec.to_builtins(benchmark.recipe),
        tasks=benchmark.tasks,
        is_greedy=is_greedy,
    )


def _benchmark(name: str, repeats: int | Mapping[str, int] | None, inputs: Inputs, notes: list[str]) -> ChosenBenchmark:
    known = CATALOG.get(name)
    if known is None or known.gym is None:
        return _outside_catalog(name, repeats, inputs, notes)
    gym, count = known.gym, _repeats(repeats, name, known.gym.repeats)
    # The catalog's general trap is about the suite's harness, where the suite has the benchmark.
    if trap := gym.trap or (not known.task and known.trap):
        notes.append(f"{name}: {trap}")
    return ChosenBenchmark(name=name, config=gym.name, repeats=count, tasks=gym.tasks)


def _outside_catalog(
    name: str, repeats: int | Mapping[str, int] | None, inputs: Inputs, notes: list[str]
) -> ChosenBenchmark:
    short, config = folder_name(name), inputs.name("BENCHMARK", name)
    count = _repeats(
        repeats, short, found.repeats if (found := BenchmarkEntry(name=short, config=config).indexed) else 1
    )
    notes.append(
        f"{name} is not in nelcraft's catalog, so its score is the mean reward, which may differ from its published "
        "figure. If its data is gated, add `HF_TOKEN: host:HF_TOKEN` to evaluation.env_vars."
    )
    return ChosenBenchmark(name=short, config=config, repeats=count)


def _own_name(file: Path, earlier: Sequence[ChosenBenchmark], inputs: Inputs) -> str:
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
) -> tuple[ChosenBenchmark, str]:
    rows = gym_rows(tasks, notes)
    text = "".join(json.dumps(row) + "\n" for row in rows)
    if independent := independent_tasks(rows):
        notes.append(
            f"the {len(rows):,} tasks of {name} count as {independent:,} for the verdict, because copies of a "
            "question, and questions about one passage, are not independent"
        )
    entry = ChosenBenchmark(
        name=name,
        # Named after its content, so that changed tasks make a changed config.
        tasks_file=f"{name}-{hashlib.sha256(text.encode()).hexdigest()[:12]}.jsonl",
        server=inputs.name("--resources-server", tasks.resources_server or EXACT_ANSWER),
        repeats=_repeats(repeats, name, 1),
        verifier={"case_sensitive": True} if tasks.case_sensitive else {},
        tasks=len(rows),
        independent_tasks=independent,
        example=as_example(rows[0]),
    )
    return entry, text


def with_graders(
    plan: BenchmarkPlan, wanted: str | None, site: Site, inputs: Inputs, *, asks_for_a_form: bool
) -> BenchmarkPlan:
    """Chooses a grader for each of the user's files. With `asks_for_a_form`, a system prompt may say how to answer."""
    own = [entry for entry in plan.entries if entry.server == EXACT_ANSWER]
    if wanted and not own:
        inputs.refuse("--grader", "applies only to --tasks FILE, without --resources-server")
    if wanted and wanted not in _GRADERS and not wanted.startswith(f"{REGEX}:"):
        advice = did_you_mean(wanted, _GRADERS) or f"; the graders are {', '.join(_GRADERS)}"
        inputs.refuse("--grader", f"there is no grader `{excerpt(wanted, 40)}`{advice}")
        return plan
    entries, notes = list(plan.entries), list[str]()
    for entry in own:
        rows = [json.loads(line) for line in plan.task_files[str(entry.tasks_file)].splitlines()]
        has_keys = any(map(has_key, rows))
        is_free_text = not has_keys or _has_long_keys(rows)
        name = wanted or (JUDGE if is_free_text and site.get("judge.url") else AUTO)
        # Jobs from before there was a choice name no grader, and are comparable with `exact`.
        verifier = entry.verifier | ({} if name == EXACT else {"grader": name})
        verifier |= {} if has_keys else {"agreement": True}
        grader = Grader(verifier, rows)
        if problem := next(_misfits(grader, rows) if has_keys else _misfits_without_keys(grader), None):
            inputs.refuse("--grader" if wanted else "--tasks", f"{entry.name}: {problem}")
        notes += _on_keys(entry, grader, rows, asks_for_a_form) if has_keys else _on_agreement(entry, name)
        entries[entries.index(entry)] = msgspec.structs.replace(entry, verifier=verifier)
    return replace(plan, entries=tuple(entries), notes=(*notes, *plan.notes))


def _has_long_keys(rows: Sequence[Json]) -> bool:
    grader = Grader({"grader": AUTO}, rows)
    lengths = [len("".join(keys_of(row)[:1]).split()) * (grader.kind_of(row) == EXACT) for row in rows]
    return median(lengths) > _LONGEST_EXACT_KEY


def _misfits(grader: Grader, rows: Sequence[Json]) -> Iterator[str]:
    """Keys that no reply could match."""
    if lacking := sum(not has_key(row) for row in rows):
        yield f"there is no answer for {lacking:,} of {counted(len(rows), 'task')}; put those into a file of their own"
    keys = [key for row in rows if grader.kind_of(row) == grader.name for key in keys_of(row)[:1]]
    for key in [grader.pattern] if grader.pattern else keys:
        if grader.name == REGEX:
            try:
                re.compile(key)
            except re.error as error:
                yield f"`{excerpt(key, 40)}` is not a regular expression ({error})"
        elif grader.name == TOOL_CALLS or {NUMBER: as_number, JSON: as_json}.get(grader.name, str)(key) is None:
            yield f"the answer `{excerpt(key, 40)}` cannot be graded {_HOW[grader.name]}; choose another grader"


def _misfits_without_keys(grader: Grader) -> Iterator[str]:
    if grader.name not in (AUTO, EXACT, JUDGE, JSON, TOOL_CALLS):
        yield f"{grader.name} needs answers, and this file has none; choose {AUTO}, {EXACT} or {JUDGE}"


def _on_keys(entry: ChosenBenchmark, grader: Grader, rows: Sequence[Json], asks_for_a_form: bool) -> Iterator[str]:
    kinds = Counter(map(grader.kind_of, rows))
    ways = (
        f"{_HOW[kind]} (`{kind}`{f', {size:,} of the tasks' * (len(kinds) > 1)})" for kind, size in kinds.most_common()
    )
    yield f"{entry.name} is graded {', and '.join(ways)}; --grader chooses another way"
    has_free_text = any("choices" not in row and grader.kind_of(row) in (EXACT, CONTAINS, REGEX) for row in rows)
    if has_free_text and not entry.verifier.get("case_sensitive"):
        yield "letter case is ignored, unless you add --case-sensitive"
    as_text = [row for row in rows if grader.kind_of(row) == EXACT and not {"also_accepted", "all_of"} & row.keys()]
    if as_text and _has_long_keys(rows):
        yield f"its answers are too long to be repeated word for word, so it needs a judge: {_SET_A_JUDGE}"
    elif as_text and not asks_for_a_form:
        yield (
            'a reply is right only if it is the answer, or marks it as in "Answer: ..."; if your questions do not ask '
            "for that, add --system-prompt 'Reply with only the answer.' or --grader contains"
        )


def _on_agreement(entry: ChosenBenchmark, name: str) -> Iterator[str]:
    free_text = "by the judge" if name == JUDGE else f"word for word, unless you add a judge ({_SET_A_JUDGE})"
    how = "as exact text" if name == EXACT else f"labels, JSON and tool calls by their meaning, free text {free_text}"
    yield f"{entry.name} has no answers, so it is graded as agreement with a reference reply of the baseline: {how}"
    yield (
        "agreement measures change, not quality, and even a lossless quantization changes some replies. It needs a "
        "wider margin than a score does, such as --margin 20%"
    )
