"""Many samples at once. The analysis reads one field of all of them as an array, since a run may have a million."""

import functools
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from operator import attrgetter
from typing import Any, overload

import numpy as np

from nelcraft.base.wording import some_of
from nelcraft.model.sample import Sample
from nelcraft.stats.arrays import Array, numbered, sums_by
from nelcraft.stats.rewards import Rewards, Weighting

FLAGS = ("cut_off", "empty", "loop", "invalid_tool_call", "not_extracted", "not_a_number", "reasons")
# These become floats, with NaN for None. Any other field becomes a hash, with 0 for None.
_NUMBERS = frozenset(("score", "weight", "output_tokens", "prompt_length", "response_length", *FLAGS))
# These cannot be hashed, so their columns only say which samples have them.
_OBJECTS = ("fields", "judgement")
# Not a field: the place of a sample's run among those that were joined.
RUN = "run"
_NAMES_SHOWN = 3


def hashed(values: Iterable[Hashable]) -> Array:
    """Valid only within one process."""
    hashes = np.fromiter(map(hash, values), np.int64)
    return np.where(hashes == hash(None), 0, np.where(hashes == 0, -1, hashes))


def as_column(name: str, values: list[Any]) -> Array:
    if len(values) > 1 and values[0] is values[-1] and values.count(values[0]) == len(values):
        return np.broadcast_to(as_column(name, values[:1]), len(values))
    if name in _NUMBERS:
        return np.array(values, float)
    return np.fromiter(map(bool, values), np.int64) if name in _OBJECTS else hashed(values)


@dataclass(frozen=True, eq=False)
class Samples(Sequence[Sample]):
    """Some rows of a source, which gives one row as a Sample, and one field of all its rows as `as_column` would."""

    sample_at: Callable[[int], Sample]
    column_of: Callable[[str], Array]
    size: int
    # None for all rows, in their order.
    rows: Array | None = None

    @staticmethod
    def of(samples: Sequence[Sample]) -> "Samples":
        if isinstance(samples, Samples):
            return samples

        @functools.cache
        def column_of(name: str) -> Array:
            return as_column(name, list(map(attrgetter(name), samples)))

        return Samples(samples.__getitem__, column_of, len(samples))

    @staticmethod
    def joined(parts: Sequence["Samples"]) -> "Samples":
        sizes = [len(part) for part in parts]
        starts = [0, *accumulate(sizes)]

        def sample_at(row: int) -> Sample:
            part = bisect_right(starts, row) - 1
            return parts[part][row - starts[part]]

        def column_of(name: str) -> Array:
            if name == RUN:
                return np.repeat(np.arange(len(parts)), sizes)
            return parts[0].column(name) if len(parts) == 1 else np.concatenate([part.column(name) for part in parts])

        return Samples(sample_at, functools.cache(column_of), starts[-1]) if parts else Samples.of(())

    def __len__(self) -> int:
        return self.size

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> "Samples": ...
    def __getitem__(self, index: int | slice) -> "Sample | Samples":
        if isinstance(index, slice):
            return self.take(np.arange(*index.indices(self.size)))
        return self.sample_at(range(self.size)[index] if self.rows is None else int(self.rows[index]))

    def __iter__(self) -> Iterator[Sample]:
        return map(self.sample_at, range(self.size) if self.rows is None else self.rows.tolist())

    def column(self, name: str) -> Array:
        whole = self.column_of(name)
        if self.rows is None:
            return whole
        # A field that is the same throughout takes no memory.
        return np.broadcast_to(whole[:1], self.size) if whole.strides == (0,) else whole[self.rows]

    def recorded(self, name: str) -> Array:
        """Which samples have a value in this field."""
        known: Array = ~np.isnan(self.column(name)) if name in _NUMBERS else self.column(name) != 0
        return known

    def have(self, name: str, value: object = True) -> Array:
        equal: Array = self.column(name) == as_column(name, [value])[0]
        return equal

    def take(self, places: Array) -> "Samples":
        return Samples(self.sample_at, self.column_of, len(places), places if self.rows is None else self.rows[places])

    def where(self, wanted: Array) -> "Samples":
        return self if wanted.all() else self.take(np.flatnonzero(wanted))

    def listed(self) -> str:
        """The names of the first few tasks, for a message."""
        first = self.take(numbered(self.column("task"))[1])
        return some_of_many((sample.name for sample in first[:_NAMES_SHOWN]), len(first))


def some_of_many(first_names: Iterable[str], total: int) -> str:
    return some_of(first_names, _NAMES_SHOWN) + f" and {total - _NAMES_SHOWN:,} more" * (total > _NAMES_SHOWN)


@dataclass(frozen=True, eq=False)
class Tasks:
    """Samples in the order of their tasks. `owner` gives each sample's task, and a task may have no sample."""

    samples: Samples
    owner: Array
    count: int

    @staticmethod
    def of(samples: Samples) -> "Tasks":
        owner, first = numbered(samples.column("task"))
        return Tasks.in_order(samples, owner, len(first))

    @staticmethod
    def in_order(samples: Samples, owner: Array, count: int) -> "Tasks":
        if (owner[1:] >= owner[:-1]).all():
            return Tasks(samples, owner, count)
        order = np.argsort(owner, kind="stable")
        return Tasks(samples.take(order), owner[order], count)

    @staticmethod
    def joined(parts: Sequence["Tasks"]) -> "Tasks":
        *starts, count = 0, *accumulate(len(part) for part in parts)
        owners = [part.owner + start for part, start in zip(parts, starts, strict=True)]
        return Tasks(Samples.joined([part.samples for part in parts]), np.concatenate([np.arange(0), *owners]), count)

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[list[Sample]]:
        samples = iter(self.samples)
        return ([next(samples) for _ in range(size)] for size in self.sizes.tolist())

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.owner, minlength=self.count)

    @property
    def starts(self) -> Array:
        starts: Array = np.cumsum(self.sizes) - self.sizes
        return starts

    @property
    def is_single(self) -> bool:
        """Whether each task has exactly one sample."""
        return bool((self.sizes == 1).all())

    @cached_property
    def first(self) -> Samples:
        """Each task's first sample. No task may be empty."""
        return self.samples if self.is_single else self.samples.take(self.starts)

    def lowest(self, values: Array) -> Samples:
        """Each task's first sample among those with the lowest value."""
        return self.samples.take(np.lexsort((values, self.owner))[self.starts])

    def sums(self, values: Array) -> Array:
        return sums_by(self.owner, values, self.count)

    def means(self, values: Array) -> Array:
        """0 for a task without samples."""
        means: Array = self.sums(values) / np.maximum(self.sizes, 1)
        return means

    def rewards(self, name: str = "score") -> Rewards:
        return Rewards(self.samples.column(name), self.owner)

    def where(self, wanted: Array) -> "Tasks":
        """The same tasks with only these samples."""
        return self if wanted.all() else Tasks(self.samples.where(wanted), self.owner[wanted], self.count)

    def scored(self) -> "Tasks":
        return self.where(self.samples.have("status", "scored"))

    def take(self, tasks: Array) -> "Tasks":
        sizes = self.sizes[tasks]
        owner = np.repeat(np.arange(len(tasks)), sizes)
        shift = np.searchsorted(self.owner, tasks) - (np.cumsum(sizes) - sizes)
        return Tasks(self.samples.take(np.arange(len(owner)) + shift[owner]), owner, len(tasks))

    def only(self, wanted: Array) -> "Tasks":
        return self if wanted.all() else self.take(np.flatnonzero(wanted))

    def filled(self) -> "Tasks":
        return self.only(self.sizes > 0)

    @cached_property
    def weighting(self) -> Weighting:
        weights, strata = self.samples.column("weight"), self.first.column("stratum")
        return Weighting(
            None if (weights == 1).all() else np.maximum.reduceat(weights, self.starts),
            strata if strata.any() else None,
            clusters_of(self.first.column("passage_hash"), self.first.column("question_hash")),
        )


NO_TASKS = Tasks.joined(())


def clusters_of(passages: Array, questions: Array) -> Array | None:
    """Number the tasks so that those on one passage, and copies of one question, share a number. None if none do.

    A text that is the same wherever it appears is a shared prefix or an instruction, and makes no cluster.
    """
    keys = np.zeros(len(passages), np.int64)
    for hashes in (questions, passages):
        known = hashes[hashes != 0]
        if (known != known[:1]).any():
            keys = np.where(hashes != 0, hashes, keys)
    if not keys.any():
        return None
    number, first = numbered(np.where(keys != 0, keys, np.arange(len(keys))), keys == 0)
    return number if len(first) < len(keys) else None
