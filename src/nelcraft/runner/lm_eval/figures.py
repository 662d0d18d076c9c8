"""What lm-eval's figures mean: which one is a benchmark's score, and what one document adds to it."""

import math
from contextlib import suppress
from typing import Any, Literal

import msgspec

from nelcraft.base.documents import require_known
from nelcraft.runner.job import Json

_FORMAT = 1
_LARGEST_SCORE = 1e100
# Figures whose documents each give a log-likelihood, and what turns nats into their unit.
LIKELIHOOD_FIGURES = {"bits_per_byte": math.log(2), "word_perplexity": 1, "byte_perplexity": 1, "perplexity": 1}
# The metrics for which guessing gets one of the choices right.
ACCURACIES = ("acc", "acc_norm", "acc_mutual_info", "acc_bytes", "exact_match")
# lm-eval's filters write the last two when they find nothing.
NO_ANSWER = ("", "[invalid]", "[invalidanswer]")


class NotAMean(Exception):
    """The rows hold something other than scores, such as the texts that BLEU is computed from."""


class Scoring(msgspec.Struct, frozen=True, kw_only=True):
    """How a benchmark's documents make its score. The manifest has this among the benchmark's settings."""

    # As `metric,filter`: the one that counts, and all that could.
    figure: str
    figures: tuple[str, ...]
    # What lm-eval multiplies the mean by.
    factor: int
    higher_is_better: bool | None
    version: str
    # In each prompt, whether the user or the task chose their number.
    examples: int
    # For a group: how its tasks are weighed.
    subjects: Literal["by_size", "equal"] | None


class Header(msgspec.Struct, frozen=True, kw_only=True):
    """The first line of a task file."""

    format: int
    name: str
    tasks: int
    about: Scoring
    temperature: float
    top_p: float
    runs_code: bool
    grader: Json


def read_header(line: Json, path: object) -> Header:
    require_known(line.get("format"), _FORMAT, path)
    return msgspec.convert(line, Header)


def metric_of(figure: str) -> str:
    return figure.partition(",")[0]


def score_of(value: Any, metric: str) -> tuple[float | None, float]:
    """A document's score and its weight, from its value of a figure. Raises NotAMean."""
    if divisor := LIKELIHOOD_FIGURES.get(metric):
        # The negative log-likelihood for each word or byte, and their number. LAMBADA's rows have no number.
        if isinstance(value, list) and len(value) != 2:
            raise NotAMean
        likelihood, size = (score_of(part, "")[0] for part in (value if isinstance(value, list) else (value, 1)))
        return (None, 1.0) if likelihood is None or not size else (-likelihood / size / divisor, size)
    if isinstance(value, str):
        # lm-eval writes some of NumPy's numbers as text.
        with suppress(ValueError):
            value = value == "True" if value in ("True", "False") else float(value)
    if value is None or isinstance(value, int | float):
        return float(value) if value is not None and abs(value) < _LARGEST_SCORE else None, 1.0
    # IFEval has a result for each instruction.
    if isinstance(value, list) and all(isinstance(part, bool) for part in value):
        return (sum(value) / len(value), float(len(value))) if value else (0.0, 0.0)
    raise NotAMean
