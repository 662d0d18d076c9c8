"""Where runs came from: how their setups differ, what they do not record, and whether they are of one run or model."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nelcraft.base.wording import excerpt
from nelcraft.model.run import Run
from nelcraft.model.settings import UNSET, Kind, has_same_effect

# What a comparison is expected to check, in words.
_EXPECTED: dict[Kind, str] = {"judge": "judge", "version": "harness version", "sampling": "sampling"}
# A published score names these kinds of setting, all that a job of ours records for its benchmark, and these names.
_PUBLISHED_KINDS, _PUBLISHED_RECORD = ("sampling", "version", "judge"), "benchmark settings"
_PUBLISHED_NAMES = ("version", "num_fewshot", "apply_chat_template", "engine", "backend", "the context length")
_ONLY_FOR_READERS = ("figures", "factor", "higher_is_better", "include_path")
_PRECISION_FLAG = re.compile(r"--[\w-]*(?:quant|dtype|cache-type)[\w-]* \S+")


@dataclass(frozen=True)
class SettingDifference:
    name: str
    baseline: str
    candidate: str


def differences(ours: Run, theirs: Run) -> Iterator[tuple[Kind, SettingDifference]]:
    """Only those that can change a response or its score."""
    greedy = ours.greedy and theirs.greedy
    # A run that only judged had no server and no agent.
    unused = ("setup", "server") if ours.judged_again or theirs.judged_again else ()
    for source, record in ours.settings.items():
        other = theirs.settings.get(source)
        if other is None or other == record:
            continue
        for name, setting in (record | other).items():
            before, after = (side[name].value if name in side else UNSET for side in (record, other))
            if setting.kind in unused or has_same_effect(name, before, after, greedy and setting.kind == "sampling"):
                continue
            if setting.kind != "template" or not _have_same_prompts(ours, theirs):
                yield setting.kind, SettingDifference(excerpt(name), *_where_they_differ(before, after))


def _have_same_prompts(*runs: Run) -> bool:
    ours, theirs = (np.unique(run.columns.column("prompt_hash")) for run in runs)
    return bool(ours.size and ours.all()) and np.array_equal(ours, theirs)


def _where_they_differ(ours: str, theirs: str) -> tuple[str, str]:
    """Long values are shown from the first word that differs."""
    if max(len(ours), len(theirs)) <= 160:
        return excerpt(ours), excerpt(theirs)
    first, second = (excerpt(text, 20_000).split(" ") for text in (ours, theirs))
    same = next((at for at, pair in enumerate(zip(first, second, strict=False)) if pair[0] != pair[1]), None)
    start = max((min(len(first), len(second)) if same is None else same) - 1, 0)
    before, after = (excerpt("... " * bool(start) + " ".join(words[start:])) for words in (first, second))
    return before, after


def settings_to_publish(runs: Sequence[Run]) -> dict[str, dict[str, str]]:
    """By benchmark."""
    return {run.benchmark: _counts(run) | _published(run) for run in runs}


def _published(run: Run) -> dict[str, str]:
    found = {
        excerpt(name.removeprefix("verifier.")): excerpt(value, 80)
        for source, record in run.settings.items()
        for name, (kind, value) in record.items()
        if source == _PUBLISHED_RECORD or kind in _PUBLISHED_KINDS or name.endswith(_PUBLISHED_NAMES)
        if name == "temperature" or not has_same_effect(name, value, UNSET, run.greedy)
    }
    if found.keys() & {"num_fewshot", "examples"}:
        # lm-eval's scores depend on it, and it is recorded only where it is on.
        found.setdefault("apply_chat_template", "false")
    return {name: value for name, value in found.items() if name not in _ONLY_FOR_READERS}


def _counts(run: Run) -> dict[str, str]:
    tasks, repeats = (run.stated.tasks, run.stated.repeats) if run.stated else (None, None)
    if run.samples:
        tasks, repeats = len(run.tasks), int(run.tasks.sizes.max())
    counts = {"tasks": tasks, "repeats": repeats, "seed": run.seed}
    return {name: str(count) for name, count in counts.items() if count is not None}


def not_checked(ours: Run, theirs: Run) -> list[str]:
    """What one of the runs does not record, in words."""
    shared = ours.settings.keys() & theirs.settings.keys()
    records = [(source, run.settings[source]) for run in (ours, theirs) for source in run.settings]
    checked = {setting.kind for source, record in records if source in shared for setting in record.values()}
    recorded = {setting.kind for _, record in records for setting in record.values()}
    has_judge = ours.mode != "reward" or "judge" in recorded
    kinds = [kind for kind in _EXPECTED if kind not in checked and (kind != "judge" or has_judge)]
    one_sided = [
        source
        for source, record in records
        if source not in shared and any(setting.kind not in (*_EXPECTED, "server") for setting in record.values())
    ]
    has_prompts = ours.has_samples and theirs.has_samples and (ours.facts or _hashes_prompts(ours))
    unknown = {
        "prompt": not has_prompts and not checked & {"prompt", "template"} and "request adapter" not in shared,
        "context": not any(source.endswith("context") for source in shared),
        "checkpoint": ours.checkpoint is None or theirs.checkpoint is None,
        "server": "server" not in checked,
    }
    return [*(_EXPECTED[kind] for kind in kinds), *(name for name in unknown if unknown[name]), *one_sided]


def _hashes_prompts(run: Run) -> bool:
    return any(sample.prompt_hash is not None for sample in run.scored[:1])


def is_same_run(ours: Run, theirs: Run) -> bool:
    """One run named twice, or a copy of it."""
    if is_same_file(ours, theirs):
        return True
    if ours.fingerprint or theirs.fingerprint:
        return ours.fingerprint == theirs.fingerprint
    # At temperature 0, two models can give the same responses throughout.
    has_responses = not ours.greedy and bool(ours.scored.recorded("response_hash").any())
    return has_responses and _recorded(ours) == _recorded(theirs) and list(ours.samples) == list(theirs.samples)


def is_same_file(ours: Run, theirs: Run) -> bool:
    return ours.path.resolve() == theirs.path.resolve() and ours.agent == theirs.agent


def _recorded(run: Run) -> tuple[object, ...]:
    return run.model, run.checkpoint, run.settings, run.fingerprint


def have_one_summary(ours: Run, theirs: Run) -> bool:
    """Whether nothing in two summaries tells a copy from a tie."""
    if ours.has_samples or theirs.has_samples or ours.fingerprint or not (ours.stated and theirs.stated):
        return False
    stated = [(run.stated.value, run.figures, run.responses) for run in (ours, theirs) if run.stated]
    return _recorded(ours) == _recorded(theirs) and stated[0] == stated[1]


def is_same_model(ours: Run, theirs: Run) -> bool:
    """One checkpoint behind the same server settings. An equal served name proves nothing."""
    # A rehearsal's model is scripted, whatever its config names.
    has_one_checkpoint = ours.checkpoint is not None and ours.checkpoint == theirs.checkpoint and not ours.rehearsal
    if ours.weights and theirs.weights:
        has_one_checkpoint = ours.weights == theirs.weights
    return has_one_checkpoint and not any(kind == "server" for kind, _ in differences(ours, theirs))


def different_models(runs: Sequence[Run]) -> list[str]:
    """The models in a pool, if its runs show that there are several."""
    checkpoints = {run.checkpoint for run in runs}
    precisions = {
        " ".join(flag for each in run.settings["server"].values() for flag in _PRECISION_FLAG.findall(each.value))
        for run in runs
        if "server" in run.settings
    }
    names = {run.model for run in runs} if None in checkpoints else set()
    for found in (checkpoints, names, {flags or "no precision flag" for flags in precisions}):
        if len(known := sorted(filter(None, found))) > 1:
            return known
    return []
