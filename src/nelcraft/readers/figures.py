"""Choosing among a run's figures, and what a figure's name and values say about it."""

import math
import re
import string
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nelcraft.model.run import Metric
from nelcraft.model.sample import LARGEST_SCORE, Sample

# No score or count in a summary is larger, and the statistics would overflow.
_LARGEST_STATED = 1e15
_PARTS = re.compile(r"[,/]")
_WORDS = re.compile(r"[a-z]+\d*")
# Words in a figure's name. The sure ones settle its direction, and the others only among plain words.
_LIKELIHOODS = {"perplexity", "ppl", "nll", "bpb", "bits", "loss", "entropy", "loglikelihood", "likelihood", "logprob"}
_SURE_HIGHER = {"acc", "accuracy", "f1", "bleu", "rouge", "rouge1", "rouge2", "rougel", "chrf", "exact", "em", "mcc"}
_SURE_LOWER = {"perplexity", "ppl", "nll", "bpb", "kl", "kld", "brier"}
_SURE_LOWER |= {"wer", "cer", "ter", "mse", "rmse", "mae", "latency"}
_HIGHER = {"correct", "right", "score", "reward", "pass", "passed", "success", "solved", "resolved", "match", "win"}
_HIGHER |= {"precision", "recall", "choice", "includes", "likelihood", "loglikelihood", "logprob"}
_LOWER = {"loss", "error", "errors", "distance", "bits", "entropy"}
_PLAIN = {"is", "mean", "avg", "average", "rate", "per", "byte", "none", "norm", "micro", "macro", "at", "of", "log"}
_PLAIN |= {"scores", "metrics", "result", "results", "eval", "test", "final", "overall", "judge", "symbolic", "cross"}
_NEGATIONS = {"no", "not", "non", "free", "without", "neg", "negative", "inverse", "minus"}
# After these, a name is about a change of the figure.
_CHANGES = {"drop", "gap", "delta", "diff", "difference", "change", "reduction", "improvement", "gain"}
_SOUNDS_GOOD = {"ok", "good", "within", "below", "under", "pass", "passed", "correct", "success", "match"}
_SOUNDS_BAD = re.compile(r"fail|hallucinat|wrong|incorrect|invalid|toxic|refus|harm|unsafe|bias|mistake|timeout|cost")
# These are no shares, also when all their values happen to be below 1.
_UNBOUNDED = _LIKELIHOODS | {"kl", "kld", "latency", "mse", "rmse", "mae", "distance"}
_FEW_ANSWERS = ({"yes", "no"}, {"true", "false"}, {"yes", "no", "maybe"})


def chosen_figure(names: Sequence[str], wanted: str | None) -> str | None:
    """The first name that has every part of the wanted one: `acc` finds `acc,none`, but not `acc_norm,none`."""
    if not wanted:
        return None
    if wanted in names:
        return wanted
    parts = {part.strip() for part in _PARTS.split(wanted)}
    return next((name for name in names if parts <= set(_PARTS.split(name))), None)


def metric_named(name: str, scale: tuple[int, int] | None, *, lower_is_better: bool | None = None) -> Metric:
    """A metric with what its name says about it. `lower_is_better` is for files that state the direction."""
    words = set(_WORDS.findall(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    metric = Metric(name, None if words & _UNBOUNDED else scale, is_likelihood=bool(words & _LIKELIHOODS))
    if lower_is_better is not None:
        return replace(metric, lower_is_better=lower_is_better)
    sounds_lower, sounds_bad = bool(words & (_SURE_LOWER | _LOWER)), bool(_SOUNDS_BAD.search(name.lower()))
    sure, usual, opposed = (
        (_SURE_LOWER, _LOWER, _SURE_HIGHER | _SOUNDS_GOOD) if sounds_lower else (_SURE_HIGHER, _HIGHER, _SURE_LOWER)
    )
    is_plain = bool(words & usual) and words <= usual | _PLAIN
    is_sure = (words & sure or is_plain) and not (words & (opposed | _NEGATIONS | _CHANGES) or sounds_bad)
    lower = (sounds_lower or sounds_bad) != bool(words & _NEGATIONS)
    return replace(metric, lower_is_better=lower, direction="named" if is_sure else "guessed")


def chance_of_answers(expected: Iterable[str]) -> float | None:
    """What guessing scores where the answer key shows a choice among letters or numbers, or between yes and no."""
    keys = {answer.strip(" ().").lower() for answer in expected}
    labels = (string.ascii_lowercase, string.digits, string.digits[1:])
    is_choice = keys in _FEW_ANSWERS or (len(keys) > 1 and any(keys == set(each[: len(keys)]) for each in labels))
    return 1 / len(keys) if is_choice else None


def as_number(value: object) -> float | None:
    """None for text, NaN and whatever is too large to calculate with."""
    return float(value) if isinstance(value, int | float) and abs(value) < LARGEST_SCORE else None


def stated_number(value: Any) -> float | None:
    """A figure in a summary, where a flag is no number."""
    return float(value) if type(value) in (int, float) and abs(value) < _LARGEST_STATED else None


def stated_count(value: object) -> int | None:
    found = stated_number(value)
    return int(found) if found and found >= 1 else None


def scale_of(values: ArrayLike) -> tuple[int, int] | None:
    """Scores are shares if they all lie between 0 and 1. Otherwise their bounds are unknown."""
    each = np.asarray(values)
    return (0, 1) if ((each >= 0) & (each <= 1)).all() else None


def weighted_score(samples: Iterable[Sample]) -> float | None:
    scored = [sample for sample in samples if sample.status == "scored"]
    total = sum(sample.weight for sample in scored)
    return sum(sample.score * sample.weight for sample in scored) / total if total else None


def agree(rebuilt: float | None, stated: float | None) -> bool:
    return rebuilt is not None and stated is not None and math.isclose(rebuilt, stated, rel_tol=1e-6, abs_tol=1e-9)


def error_across_runs(share: float, tasks: int | None, steps: float | None) -> float:
    """nemo-skills states it as a share beside a score out of 100. SciCode's is for each problem, not each step."""
    return 100 * share * (tasks / steps if tasks and steps else 1)
