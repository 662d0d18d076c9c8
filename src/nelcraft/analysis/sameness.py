"""Whether runs are copies of one run, and whether they are of one model."""

import re
from collections.abc import Sequence

from nelcraft.analysis.setup import differences
from nelcraft.model.run import Run

_PRECISION_FLAG = re.compile(r"--[\w-]*(?:quant|dtype|cache-type)[\w-]* \S+")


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
