"""The checks of an export that run before anything is spent. They read its configs, headers and scales."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from nelcraft.checkpoints.differences import FileComparison, compare_checkpoints, tokenizer_repair
from nelcraft.checkpoints.model_files import DamagedFileError
from nelcraft.checkpoints.soundness import DAMAGED, Checkpoint, is_unchanged, match, own_faults, unchanged_problem
from nelcraft.checkpoints.source import ModelSource
from nelcraft.model.problems import RunProblem, warning

OTHER_FILES, OTHER_POSITIONS = "other-checkpoint-files", "other-rope-or-context"
_TOKENIZER_FLAG = re.compile(r"--tokenizer(?:-path)?[ =](\S+)")


@dataclass(frozen=True)
class Served:
    source: ModelSource
    # Its engine and flags. None if they are unknown.
    server: str | None = None
    # For a model on another machine: its small files and its headers, copied to this one.
    copy: ModelSource | None = None

    @property
    def tokenizer(self) -> str:
        given = _TOKENIZER_FLAG.search(self.server or "")
        return os.path.normpath(given[1] if given else self.source.location)

    def checkpoint(self) -> Checkpoint | None:
        """Raises DamagedFileError."""
        source = self.copy or self.source
        if source.kind not in ("folder", "gguf") or not os.path.exists(source.location):  # noqa: PTH110 - never raises
            return None
        found = Checkpoint.at(Path(source.location), has_data=self.copy is None)
        return found if found.weights else None


@dataclass
class ExportCheck:
    # Each keeps a job from starting. A warning is about a model that works, but is not set up as its baseline is.
    problems: list[RunProblem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    is_compared: bool = False


def check_export(name: str, model: Served, baseline: Served | None = None, allow: Collection[str] = ()) -> ExportCheck:
    """`allow` holds reasons of `compare --allow`. A damaged baseline is for its own check to report."""
    found, files = ExportCheck(), None
    try:
        ours = model.checkpoint()
    except DamagedFileError as error:
        message = str(error).replace(model.copy.location, model.source.location) if model.copy else str(error)
        return ExportCheck([RunProblem(DAMAGED, f"{name} is broken: {message}")])
    faults = list(own_faults(ours)) if ours else []
    found.checked += ["headers", "scales"][: 1 + ours.has_data] if ours else []
    if baseline:
        try:
            theirs = baseline.checkpoint()
            files = compare_checkpoints(baseline.copy or baseline.source, model.copy or model.source)
        except DamagedFileError:
            theirs = None
        # A smaller or another model may be a candidate too, and is then no export of the baseline.
        if ours and theirs and ours.is_gguf == theirs.is_gguf and not (files and files.is_another_model):
            faults += match(theirs, ours).problems
            is_served_alike = model.server is not None and model.server == baseline.server
            if is_served_alike and "same-checkpoint" not in allow and is_unchanged(theirs, ours):
                faults.append(unchanged_problem())
    found.problems += [
        RunProblem(each.code, f"{name} is broken: {each.message}") for each in faults if each.severity == "error"
    ]
    found.notes += [f"{name}: {each.message}" for each in faults if each.severity != "error"]
    if baseline and files:
        found.is_compared = bool(files.checked or (ours and theirs))
        _add_differences(found, name, files, baseline, model, is_allowed="other-setup" in allow)
    return found


def _add_differences(
    found: ExportCheck, name: str, files: FileComparison, baseline: Served, model: Served, *, is_allowed: bool
) -> None:
    found.checked += files.checked
    found.notes += files.unchecked_notes(name)
    has_one_tokenizer = baseline.tokenizer == model.tokenizer
    for difference in files.differences:
        is_config, is_tokenizers = difference.part == "config.json", difference.part in ("tokenizer", "chat template")
        if (is_config and files.is_another_model) or (is_tokenizers and has_one_tokenizer):
            continue
        message = f"{name} differs from the baseline in more than its weights: {difference.message}"
        if is_config and not difference.is_position:
            found.notes.append(message)
        elif is_allowed:
            found.notes.append(f"{message}. The study allows that")
        elif is_config:
            step = "Short prompts would not show it; give it the baseline's setting"
            found.problems.append(RunProblem(OTHER_POSITIONS, f"{message}. {step}"))
        else:
            repair = difference.is_only_saved_differently and tokenizer_repair(files, baseline.source, model.source)
            step = repair or f"Give it the baseline's {difference.part}"
            found.problems.append(warning(OTHER_FILES, f"{message}. {step}"))
