"""How far each weight of an export is from the baseline's, and which are further than rounding explains."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median

import numpy as np

from nelcraft.base.progress import Count, Progress
from nelcraft.base.wording import counted, some_of
from nelcraft.checkpoints.quantization import Quantization
from nelcraft.checkpoints.tensors import Floats
from nelcraft.checkpoints.weights import Weight
from nelcraft.model.problems import RunProblem

# Few enough to stay in the processor's cache, and enough rows to fit a factor to each column.
_NUMBERS_AT_ONCE, _ROWS_TO_FIT = 2**17, 256
_MOST_THREADS = 4
_BYTES_WORTH_A_MESSAGE = 1e9
# The relative error of rounding to each type of float. Any wider type stays far below the last.
_FLOAT_ERRORS, _LEAST_ERROR = {"U8": 0.1, "F8_E5M2": 0.055, "F8_E4M3": 0.028}, 0.01
# A sound tensor is within these multiples of its rounding error, by whether the method compensates.
_ALLOWED = {False: 2.0, True: 4.0}
_COMPENSATED = 1.2
_FAR_FROM_THE_MEDIAN, _LEAST_FAR_ERROR, _UNRELATED = 6, 0.08, 0.85
# Rounding adds noise to a row, and leaves it about as large as it was.
_LEAST_SLOPE, _MOST_SLOPE, _SMALL_ROW = 0.3, 1.6, 1 / 16
_SHORTEST_ROW = 32
# A method changes many norms. Damage to a few must not pass for one.
_SHARE_OF_NORMS = 1 / 8


@dataclass(frozen=True, kw_only=True)
class MeasuredTensor:
    """One tensor, or one expert of a tensor that holds several."""

    name: str
    weight: Weight
    # The norm of the difference, divided by the baseline's. None if they were not compared.
    error: float | None = None
    # What rounding to its format would give.
    expected: float = _LEAST_ERROR
    is_finite: bool = True
    is_zeroed: bool = False
    odd_rows: tuple[int, ...] = ()

    @property
    def excess(self) -> float:
        return (self.error or 0) / self.expected


@dataclass(frozen=True)
class WeightErrors:
    measured: list[MeasuredTensor]
    # The names of those that are far out.
    outliers: set[str]
    problems: list[RunProblem]
    # What could not be seen, as clauses.
    not_checked: list[str]


def weight_errors(
    pairs: Sequence[tuple[Weight | None, Weight]], method: Quantization, progress: Progress
) -> WeightErrors:
    """A weight without a partner that can be read is only searched for NaN."""
    pairs = [(before if before and before.can_be_read else None, after) for before, after in pairs if after.can_be_read]
    is_rescaled = method.rescales or any("pre_quant_scale" in after.parts for _, after in pairs)
    changed = method.transformation
    measured = _measure_all(pairs, progress, fit=is_rescaled and not changed)
    norms = [each for each in measured if each.name.endswith("norm.weight") and each.error is not None]
    moved = [each for each in norms if each.excess > _ALLOWED[False]]
    is_widespread = len(moved) > max(1, len(norms) * _SHARE_OF_NORMS)
    if is_widespread and not changed and sum(each.weight.is_quantized and each.excess > 2 for each in measured) > 1:
        # A rotation first moves each norm's weights into the layers after it.
        if all(np.ptp(each.weight.stored.floats()) == 0 for each in moved):
            changed = "rotated"
        elif not is_rescaled:
            is_rescaled, measured = True, _measure_all(pairs, progress, fit=True)
    notes = []
    if changed:
        measured = [replace(each, error=None, odd_rows=()) for each in measured]
        notes.append(f"the weights' errors, because this export is {changed} on purpose")
    elif is_rescaled:
        measured = [
            each if _can_be_fitted(each.weight) else replace(each, error=None, odd_rows=()) for each in measured
        ]
        notes.append(
            "the norms, and the scale of whole rows and columns, because this export rescales them on purpose, as AWQ "
            "and SmoothQuant do; each error is what remains after fitting those factors"
        )
    outliers = list(_outliers(measured, compensates=method.compensates))
    return WeightErrors(measured, {each.name for each, _ in outliers}, list(_problems(measured, outliers)), notes)


def _can_be_fitted(weight: Weight) -> bool:
    """With few rows, as in a norm or a router, a factor for each column would explain any error."""
    return min((1, 1, *(weight.shape or ()))[-2:]) >= _SHORTEST_ROW


def _measure_all(
    pairs: Sequence[tuple[Weight | None, Weight]], progress: Progress, *, fit: bool
) -> list[MeasuredTensor]:
    measured, done, total = [], 0, sum(after.stored.size for _, after in pairs)
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
    try:
        for found in pool.map(lambda pair: list(_measure(*pair, fit=fit)), pairs):
            measured += found
            done += found[0].weight.stored.size
            if total > _BYTES_WORTH_A_MESSAGE:
                progress(Count.of(done, total, f"{done / 1e9:,.1f} of {total / 1e9:,.1f} GB compared"))
    finally:
        pool.shutdown(cancel_futures=True)
    return measured


def _measure(before: Weight | None, after: Weight, *, fit: bool) -> Iterator[MeasuredTensor]:
    shape = after.shape or (1,)
    rows, experts = math.prod(shape[:-1]), shape[0] if len(shape) == 3 and "exp" in after.name else 1
    fit = fit and _can_be_fitted(after)
    step = max(_NUMBERS_AT_ONCE // shape[-1], _ROWS_TO_FIT if fit else 1)
    theirs = after.reader()
    ours = before.reader() if before else None
    for expert in range(experts):
        start, count = expert * rows // experts, rows // experts
        ends = np.linspace(start, start + count, -(-count // step) + 1).astype(int).tolist()
        name = f"{after.name} (expert {expert})" if experts > 1 else after.name
        with np.errstate(all="ignore"):
            parts = [_row_sums(ours(*span) if ours else None, theirs(*span), fit) for span in pairwise(ends)]
            yield _summary(name, after, np.concatenate(parts, axis=1).astype(float), is_paired=bool(ours))


def _row_sums(before: Floats | None, after: Floats, fit: bool) -> Floats:
    """For each row, with b the baseline, c the candidate and d their difference: the sums of bb, bd and dd."""
    if before is None:
        before = np.zeros_like(after)
    elif fit:
        before = _fitted(before, after)
    after -= before
    return np.stack([np.einsum("ij,ij->i", a, b) for a, b in ((before, before), (before, after), (after, after))])


def _fitted(before: Floats, after: Floats) -> Floats:
    """The baseline with the positive factor for each row and column that brings it closest to the candidate."""
    products, squares = before * after, before * before
    rows = np.ones(len(before), np.float32)
    for _ in range(4):
        columns = np.nan_to_num((rows @ products) / ((rows * rows) @ squares), posinf=1).clip(1e-4, 1e4)
        rows = np.nan_to_num((products @ columns) / (squares @ (columns * columns)), posinf=1).clip(1e-4, 1e4)
    fitted: Floats = before * columns * rows[:, None]
    return fitted


def _summary(name: str, weight: Weight, sums: Floats, *, is_paired: bool) -> MeasuredTensor:
    size, along, difference = sums
    if not np.isfinite(size).all():
        return MeasuredTensor(name=name, weight=weight)  # a mask, or a fault of the baseline
    if not np.isfinite(difference).all():
        return MeasuredTensor(name=name, weight=weight, is_finite=False)
    if not is_paired or not size.any():
        return MeasuredTensor(name=name, weight=weight, error=0 if is_paired and not difference.any() else None)
    slopes, width = 1 + along / size, (weight.shape or (1,))[-1]
    is_odd = (size > size.mean() * _SMALL_ROW) & ((slopes < _LEAST_SLOPE) | (slopes > _MOST_SLOPE))
    return MeasuredTensor(
        name=name,
        weight=weight,
        error=math.sqrt(difference.sum() / size.sum()),
        expected=max(_rounding_error(weight, math.sqrt(size.mean() / width)), _LEAST_ERROR),
        is_zeroed=(size + 2 * along + difference).sum() < size.sum() * 1e-12,
        odd_rows=tuple(np.flatnonzero(is_odd).tolist()) if width >= _SHORTEST_ROW else (),
    )


def _rounding_error(weight: Weight, typical_weight: float) -> float:
    if weight.encoding == "gguf":
        bits = 8 * weight.stored.size / math.prod(weight.stored.shape)
        # Half a bit goes to the scales. The factor fits the errors of llama.cpp's types from 2 to 8 bits.
        return float(1.7 * 2 ** (0.5 - bits))
    if weight.is_integer:
        # An error that is even between two steps has a variance of a twelfth of the step's square.
        return math.sqrt(np.square(weight.scales()).mean() / 12) / typical_weight
    return _FLOAT_ERRORS.get(weight.stored.type, _LEAST_ERROR)


def _outliers(measured: Sequence[MeasuredTensor], *, compensates: bool) -> Iterator[tuple[MeasuredTensor, float]]:
    """Each with the error that is usual for it."""
    by_format: dict[str, list[MeasuredTensor]] = defaultdict(list)
    for each in (each for each in measured if each.error is not None):
        by_format[each.weight.format].append(each)
    for peers in by_format.values():
        usual = median(each.error or 0 for each in peers)
        # An export need not name its method, which shows in a slightly higher error throughout.
        allowed = _ALLOWED[compensates or _COMPENSATED < median(each.excess for each in peers) < _ALLOWED[False]]
        far = min(max(_FAR_FROM_THE_MEDIAN * usual, _LEAST_FAR_ERROR), _UNRELATED)
        for each in peers:
            if each.excess > allowed or (each.error or 0) > far:
                yield each, min(usual, each.expected)


def _problems(
    measured: Sequence[MeasuredTensor], outliers: Sequence[tuple[MeasuredTensor, float]]
) -> Iterator[RunProblem]:
    def listed(code: str, what: str, names: list[str], step: str = "export it again") -> Iterator[RunProblem]:
        if names:
            yield RunProblem(code, f"{what} in {counted(len(names), 'tensor')}: {some_of(names, length=160)}; {step}")

    far = sorted((pair for pair in outliers if not pair[0].is_zeroed), key=lambda pair: -(pair[0].error or 0))
    named = {each.name for each, _ in outliers}
    is_all = len(far) > sum(each.weight.is_quantized for each in measured) / 2 and len(far) > 2
    yield from listed(
        "not-a-number", "there is NaN or infinity", [each.name for each in measured if not each.is_finite]
    )
    yield from listed("weight-error", "every weight is zero", [each.name for each in measured if each.is_zeroed])
    yield from listed(
        "weight-error",
        "the error is far above that of rounding",
        [f"{each.name} ({each.error:.3g}, where {usual:.2g} is usual)" for each, usual in far],
        "check that it was made from this baseline, and if so, export it again" if is_all else "export it again",
    )
    yield from listed(
        "weight-error",
        "whole rows are lost or have the wrong scale",
        [
            f"{each.name} (row {some_of(each.odd_rows)})"
            for each in measured
            if each.odd_rows and each.name not in named
        ],
    )
