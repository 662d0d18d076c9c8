"""Choosing the grader for each file of the user's own tasks, and saying which it is."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

from nelcraft.base.wording import counted, excerpt
from nelcraft.config.inputs import Inputs
from nelcraft.config.spelling import did_you_mean
from nelcraft.launcher.writing.gym_plan import GymEntry, GymPlan
from nelcraft.launcher.writing.site import Site
from nelcraft.runner.grading import CONTAINS, JSON, MATH, NUMBER, REGEX, TOOL_CALLS, Grader, has_key, keys_of
from nelcraft.runner.job import AUTO, EXACT, EXACT_ANSWER, JUDGE, Json
from nelcraft.runner.reading import as_json, as_number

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
_NAMES = (AUTO, *_HOW)
# In words. No model repeats a longer answer word for word.
_LONGEST_EXACT_KEY = 8
_SET_A_JUDGE = "--set judge.url=URL --set judge.models=NAME"


def with_graders(plan: GymPlan, wanted: str | None, site: Site, inputs: Inputs, *, asks_for_a_form: bool) -> GymPlan:
    """`asks_for_a_form` says that a system prompt may tell the model how to answer."""
    own = [entry for entry in plan.entries if entry.setting.get("server") == EXACT_ANSWER]
    if wanted and not own:
        inputs.refuse("--grader", "applies only to --tasks FILE, without --resources-server")
    if wanted and wanted not in _NAMES and not wanted.startswith(f"{REGEX}:"):
        advice = did_you_mean(wanted, _NAMES) or f"; the graders are {', '.join(_NAMES)}"
        inputs.refuse("--grader", f"there is no grader `{excerpt(wanted, 40)}`{advice}")
        return plan
    entries, notes = list(plan.entries), list[str]()
    for entry in own:
        rows = [json.loads(line) for line in plan.task_files[entry.setting["tasks_file"]].splitlines()]
        has_keys = any(map(has_key, rows))
        is_free_text = not has_keys or _has_long_keys(rows)
        name = wanted or (JUDGE if is_free_text and site.get("judge.url") else AUTO)
        # Jobs from before there was a choice name no grader, and are comparable with `exact`.
        verifier = entry.setting.get("verifier", {}) | ({} if name == EXACT else {"grader": name})
        verifier |= {} if has_keys else {"agreement": True}
        grader = Grader(verifier, rows)
        if problem := next(_misfits(grader, rows) if has_keys else _misfits_without_keys(grader), None):
            inputs.refuse("--grader" if wanted else "--tasks", f"{entry.name}: {problem}")
        notes += _on_keys(entry, grader, rows, asks_for_a_form) if has_keys else _on_agreement(entry, name)
        setting = entry.setting | ({"verifier": verifier} if verifier else {})
        entries[entries.index(entry)] = replace(entry, setting=setting)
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


def _on_keys(entry: GymEntry, grader: Grader, rows: Sequence[Json], asks_for_a_form: bool) -> Iterator[str]:
    kinds = Counter(map(grader.kind_of, rows))
    ways = (
        f"{_HOW[kind]} (`{kind}`{f', {size:,} of the tasks' * (len(kinds) > 1)})" for kind, size in kinds.most_common()
    )
    yield f"{entry.name} is graded {', and '.join(ways)}; --grader chooses another way"
    as_text = [row for row in rows if grader.kind_of(row) == EXACT and not {"also_accepted", "all_of"} & row.keys()]
    if as_text and _has_long_keys(rows):
        yield f"its answers are too long to be repeated word for word, so it needs a judge: {_SET_A_JUDGE}"
    elif as_text and not asks_for_a_form:
        yield (
            'a reply is right only if it is the answer, or marks it as in "Answer: ..."; if your questions do not ask '
            "for that, add --system-prompt 'Reply with only the answer.' or --grader contains"
        )


def _on_agreement(entry: GymEntry, name: str) -> Iterator[str]:
    free_text = "by the judge" if name == JUDGE else f"word for word, unless you add a judge ({_SET_A_JUDGE})"
    how = "as exact text" if name == EXACT else f"labels, JSON and tool calls by their meaning, free text {free_text}"
    yield f"{entry.name} has no answers, so it is graded as agreement with a reference reply of the baseline: {how}"
    yield (
        "agreement measures change, not quality, and even a lossless quantization changes some replies. It needs a "
        "wider margin than a score does, such as --margin 20%"
    )
