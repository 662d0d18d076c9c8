"""Grouping the entries of arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Odd, and without a pattern in its bits.
_MIXER = np.int64(0x2545F4914F6CDD1D)


def combined(first: Array, *others: Array) -> Array:
    """One hash for each row of several arrays of whole numbers."""
    for other in others:
        first = first * _MIXER
        first = (first ^ (first >> 29)) * _MIXER + other
    return first


def numbered(*keys: Array) -> tuple[Array, Array]:
    """Number the distinct rows as they first appear. Returns each row's number, and each number's first row."""
    _, first, sorted_number = np.unique(combined(*keys), return_index=True, return_inverse=True)
    is_first = np.zeros(len(sorted_number), bool)
    is_first[first] = True
    return (np.cumsum(is_first) - 1)[first][sorted_number], np.flatnonzero(is_first)


def places_within(owner: Array) -> Array:
    """For each entry, how many earlier ones have the same owner."""
    sizes, order = np.bincount(owner), np.argsort(owner, kind="stable")
    places = np.empty(len(owner), np.int64)
    places[order] = np.arange(len(owner)) - (np.cumsum(sizes) - sizes)[owner[order]]
    return places


def sums_by(owner: Array, values: Array, owners: int = 0) -> Array:
    return np.bincount(owner, values, owners).astype(float, copy=False)
