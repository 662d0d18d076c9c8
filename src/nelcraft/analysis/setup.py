"""How the setups of two runs differ, and what cannot be checked because a run does not record it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nelcraft.model.run import Run
from nelcraft.model.settings import UNSET, Kind, has_same_effect
from nelcraft.wording import excerpt

# What a comparison is expected to check, in words.
_EXPECTED: dict[Kind, str] = {"judge": "judge", "version": "harness version", "sampling": "sampling"}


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
