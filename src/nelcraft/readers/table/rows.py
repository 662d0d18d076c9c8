"""A table's rows as samples. A table may have a million, so they are read a block at a time and kept as columns."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress, repeat
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from nelcraft.base.errors import NelcraftError
from nelcraft.base.spreadsheet import Block
from nelcraft.base.wording import excerpt, some_of
from nelcraft.model.columns import FLAGS, Samples, as_column, hashed
from nelcraft.model.problems import RunProblem, warning
from nelcraft.model.sample import LARGEST_SCORE, Categories, Sample
from nelcraft.readers.content import is_empty, is_no_answer, is_passage
from nelcraft.readers.figures import chance_of_answers
from nelcraft.readers.loops import is_loop
from nelcraft.readers.nested_errors import short_cause
from nelcraft.readers.table.columns import (
    SETTINGS,
    ResultColumns,
    as_count,
    as_score,
    as_texts,
    count_choices,
    says_nan,
)
from nelcraft.stats.arrays import Array, combined, numbered, places_within

_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average", "overall")
# The first cells of rows that may be no question.
_SUSPECT = frozenset(("", "```", *_TOTALS, *(f"{word}:" for word in _TOTALS)))
# More scored rows without a key than this are questions that lost their ids.
_MOST_TOTALS = 3
_MOST_CHOICES = 26
_DEFAULTS = Sample(0)

_CUT_OFF = ("length", "max_tokens", "max_output_tokens")
# How tables word a request that failed. Any other error may be that of code that the model wrote.
_FAILED = re.compile(
    r"^(?:true|error)$|error code|\b(?:http|status)\W*[45]\d\d|^[45]\d\d\b|time[d ]*out|connect|rate.?limit"
    r"|overload|unavailable|server.?error|api.?(?:status.?)?error|bad.?request"
    r"|context.?length|content.?filter|refus|abort",
    re.IGNORECASE,
)
# A log-likelihood with fewer characters was rounded, so two models may well share it.
_PRECISE = 7


class Table:
    """Rows with the same key are repeats of one task."""

    def __init__(self, path: Path, columns: ResultColumns, *, is_likelihood: bool) -> None:
        self.path, self.columns, self.is_likelihood = path, columns, is_likelihood
        # Of every cell, so that any column tells two runs apart. A sum, so that the order of rows does not matter.
        self.checksum = 0
        self.problems: list[RunProblem] = []
        # The distinct values of the columns that describe the run.
        self.values: dict[str, dict[str, None]] = defaultdict(dict)
        # Joined, the keys take a tenth of the memory.
        self._keys: list[str] = []
        # Each column's type and bytes. Thousands of small arrays would leave the memory full of holes.
        self._growing: dict[str, tuple[Any, bytearray]] = {}
        self._texts = {0: ""}
        self._categories: dict[int, Categories] = {}
        self._without_key = 0
        self._expected: set[str] = set()
        self._choices: list[int] = []

    def add(self, block: Block) -> None:
        texts = {name: as_texts(cells) for name, cells in block.cells.items()}
        if not _SUSPECT.isdisjoint(map(str.lower, texts[self.columns.keys[0]])):
            kept = [self._is_question(block, texts, place) for place in range(len(block.lines))]
            block, texts = block.only(kept), {name: list(compress(cells, kept)) for name, cells in texts.items()}
        if block.lines:
            self._add_questions(block, texts)

    def _add_questions(self, block: Block, texts: dict[str, list[str]]) -> None:
        parts = [texts[name] for name in self.columns.keys]
        keys = parts[0] if len(parts) == 1 else list(map(" / ".join, zip(*parts, strict=True)))
        self._keys.append("".join(keys))
        hashes = {name: _text_hashes(cells) for name, cells in texts.items()}
        found = {
            "at": np.array(block.lines, np.int32),
            "task": _text_hashes(keys),
            "key_length": np.array(list(map(len, keys)), np.int32),
        }
        found |= self._scores(block, texts[self.columns.score])
        roles = {role: texts[name] for role, name in self.columns.others.items()}
        if self.is_likelihood:
            roles["likelihood"] = texts[self.columns.score]
        found |= _questions(self.columns, texts, hashes) | _endings(roles, self._kept)
        found |= _responses(block.cells.get(self.columns.others.get("response", ""), ()), roles, found.get("cut_off"))
        if "benchmark" in roles:
            found["benchmark"] = _each_value(roles["benchmark"], self._kept, np.int64)
        if self.columns.categories:
            kinds = list(zip(*(texts[name] for name in self.columns.categories), strict=True))
            found["categories"] = _each_value(kinds, self._kept_categories, np.int64)
        self._note_choices(block, roles)
        for name, column in found.items():
            kind, data = self._growing.setdefault(name, (np.float16 if name in FLAGS else column.dtype, bytearray()))
            data += column.astype(kind).tobytes()
        for name in texts.keys() & {*SETTINGS, self.columns.others.get("model", "")}:
            self.values[name] |= dict.fromkeys(texts[name])
        hashes[self.columns.score] = found["score"].view(np.int64)
        # Each row's cells are summed first, so that neither the order of columns nor an empty one matters.
        rows = sum((combined(column, _text_hashes([name])) * (column != 0) for name, column in hashes.items()), 0)
        self.checksum = (self.checksum + int(combined(np.asarray(rows), found["task"]).sum())) % 2**64

    def _is_question(self, block: Block, texts: dict[str, list[str]], place: int) -> bool:
        """A question may well be called "sum", but a row of totals has no response."""

        def cell(name: str) -> str:
            return texts[name][place] if name in texts else ""

        line, has_key = block.lines[place], any(map(cell, self.columns.keys))
        first = cell(self.columns.keys[0]).lower()
        if has_key and (not first or first not in _SUSPECT):
            return True
        has_score = bool(cell(self.columns.score))
        has_response = has_score and bool(cell(self.columns.others.get("response", "")))
        self._without_key += has_score and not has_key
        if not has_key and (has_response or self._without_key > _MOST_TOTALS):
            raise NelcraftError(
                f"{self.path}:{line}: the row has no `{self.columns.keys[0]}`; fill it in, or choose another column "
                "with --key"
            )
        if not has_response:
            message = f"line {line} looks like a total or a note, so it is not counted as a question"
            self.problems.append(warning("skipped-row", message, str(self.path), line))
        return has_response

    def _scores(self, block: Block, texts: list[str]) -> dict[str, Array]:
        name, cells = self.columns.score, block.cells[self.columns.score]

        def score(cell: object) -> float | None:
            try:
                return as_score(cell)
            except ValueError:
                raise NelcraftError(
                    f"{self.path}:{block.lines[cells.index(cell)]}: `{excerpt(cell, 40)}` in the column `{name}` is "
                    "not a score; write a number such as 0.75, or true or false"
                ) from None

        try:
            # Plain numbers are the usual case.
            scores = np.array(list(map(float, cells)))
            scores[np.abs(scores) >= LARGEST_SCORE] = np.nan
        except (ValueError, TypeError, OverflowError):
            is_text = set(map(type, cells)) == {str}
            scores = _each_value(cells, score) if is_text else np.array(list(map(score, cells)), float)
        cause = np.zeros(len(scores), np.int64)
        for place in np.flatnonzero(np.isnan(scores)).tolist():
            cause[place] = self._kept(f"its `{name}` is {'NaN or infinite' if says_nan(texts[place]) else 'empty'}")
        return {"score": np.nan_to_num(scores) + 0.0, "cause": cause}

    def _kept(self, text: str) -> int:
        """A text's hash, by which it can be found again."""
        self._texts[hash(text)] = text
        return hash(text)

    def _kept_categories(self, cells: tuple[str, ...]) -> int:
        self._categories[hash(cells)] = tuple(zip(self.columns.categories, cells, strict=True))
        return hash(cells)

    def _note_choices(self, block: Block, roles: dict[str, list[str]]) -> None:
        if len(self._expected) <= _MOST_CHOICES:
            # A column named `answer` may be the key or the model's. Either shows what there is to choose from.
            self._expected.update(roles.get("expected") or as_texts(block.cells.get("answer", ())))
        if not self._choices and "choices" in roles:
            self._choices = list(map(count_choices, block.cells[self.columns.others["choices"]]))

    def model(self) -> str | None:
        if len(models := list(filter(None, self.values.get(self.columns.others.get("model", ""), ())))) > 1:
            raise NelcraftError(
                f"{self.path} has rows of several models ({some_of(models)}); save each model's rows as its own file"
            )
        return next(iter(models), None)

    def chance(self) -> float | None:
        if min(self._choices, default=0) > 1:
            return fmean(1 / count for count in self._choices)
        return chance_of_answers(self._expected)

    def samples(self) -> Samples:
        columns = {name: _compact(np.frombuffer(data, kind)) for name, (kind, data) in self._growing.items()}
        self._growing.clear()
        if not columns:
            return Samples.of(())
        self._keys, columns["end_of_key"] = ["".join(self._keys)], np.cumsum(columns.pop("key_length"))
        # Where one instruction stands for every question, equal answers do not make copies.
        if (expected := columns.pop("expected", None)) is not None and columns["question_hash"].strides != (0,):
            columns["question_hash"] = combined(columns["question_hash"], expected) * (columns["question_hash"] != 0)
        if "response_length" in columns and not columns["response_length"].any():
            # The column was left blank, which says nothing about the replies.
            del columns["empty"], columns["loop"]
        task, first = numbered(columns["task"])
        if (benchmarks := columns.pop("benchmark", None)) is not None:
            self._check_one_question(benchmarks, benchmarks[first][task], columns)
        repeats = _compact(places_within(task))
        # The hash of a small number is that number, but 0 is kept for None.
        columns["repeat"] = _compact(np.where(repeats, repeats, hashed([0])))
        columns["status"] = _compact(np.where(columns["cause"], hashed(["failed"]), hashed(["scored"])))

        def column_of(name: str) -> Array:
            if name in columns:
                return columns[name]
            return np.broadcast_to(as_column(name, [getattr(_DEFAULTS, name)]), len(repeats))

        return Samples(partial(self._sample, columns, repeats), column_of, len(repeats))

    def _sample(self, columns: dict[str, Array], repeats: Array, row: int) -> Sample:
        """With all that is shown of a single sample. Its hashes are only ever compared as columns."""
        key, cause = self._key(columns, row), self._texts[columns["cause"][row]] or None
        sample = Sample(key, int(repeats[row]), float(columns["score"][row]), "failed" if cause else "scored", cause)
        sample.label, sample.at = key, int(columns["at"][row])
        if "categories" in columns:
            sample.categories = self._categories[columns["categories"][row]]
        if "noted_error" in columns:
            sample.noted_error = short_cause(self._texts[columns["noted_error"][row]]) or None
        for name in columns.keys() & {*FLAGS, "output_tokens"}:
            if not np.isnan(value := columns[name][row]):
                setattr(sample, name, bool(value) if name in FLAGS else int(value))
        return sample

    def _key(self, columns: dict[str, Array], row: int) -> str:
        return self._keys[0][columns["end_of_key"][row - 1] if row else 0 : columns["end_of_key"][row]]

    def _check_one_question(self, benchmarks: Array, of_first_row: Array, columns: dict[str, Array]) -> None:
        for row in np.flatnonzero(benchmarks != of_first_row)[:1].tolist():
            both = f"{self.columns.others['benchmark']},{','.join(self.columns.keys)}"
            ours, theirs = (excerpt(self._texts[each[row]], 40) for each in (benchmarks, of_first_row))
            raise NelcraftError(
                f"{self.path}:{columns['at'][row]}: `{excerpt(self._key(columns, row), 60)}` names a question in "
                f"both {ours} and {theirs}; tell them apart with --key {both}"
            )


def _compact(column: Array) -> Array:
    """A column with one value throughout takes no memory."""
    return np.broadcast_to(column[:1].copy(), len(column)) if (column == column[0]).all() else column


def _text_hashes(texts: Sequence[str]) -> Array:
    """As `hashed` gives them, but with 0 for an empty cell."""
    return np.fromiter(map(hash, texts), np.int64, len(texts))


def _each_value(cells: Sequence[Any], meaning: Callable[[Any], object], kind: type = float) -> Array:
    """Most columns have few distinct values."""
    known = {cell: meaning(cell) for cell in set(cells)}
    return np.array(list(map(known.__getitem__, cells)), kind)


def _questions(columns: ResultColumns, texts: dict[str, list[str]], hashes: dict[str, Array]) -> dict[str, Array]:
    """What a block of rows says of its questions, as columns named after a Sample's fields."""
    others, passage = columns.others, columns.passage
    # Ids may be positions, so the question is compared as well.
    found = {"prompt_hash": hashes[others["prompt"]]} if "prompt" in others else {}
    if columns.asked:
        found["question_hash"] = combined(*(hashes[name] for name in columns.asked))
        if "expected" in others:
            found["expected"] = hashes[others["expected"]]
    if "question" in others:
        parts = (texts[name] for name in (others["question"], passage) if name)
        found["prompt_length"] = np.array([list(map(len, part)) for part in parts], np.float32).sum(0)
    if passage:
        found["passage_hash"] = hashes[passage] * _each_value(texts[passage], partial(is_passage, passage), bool)
    return found


def _endings(roles: dict[str, list[str]], kept: Callable[[str], int]) -> dict[str, Array]:
    """How each request ended. `kept` remembers an error's text, and gives its hash."""
    found = {"output_tokens": _each_value(roles["tokens"], as_count)} if "tokens" in roles else {}
    if "ending" in roles:
        found["cut_off"] = _each_value(roles["ending"], lambda text: text.lower() in _CUT_OFF if text else None)
    elif "truncated" in roles:
        found["cut_off"] = _each_value(roles["truncated"], lambda text: text.lower() in ("true", "yes", "1"))
    elif "tokens" in roles and "limit" in roles:
        found["cut_off"] = found["output_tokens"] >= _each_value(roles["limit"], as_count)
    for role in roles.keys() & {"ending", "error"}:
        failed = _each_value(roles[role], lambda text: kept(text) if _FAILED.search(text) else 0, np.int64)
        found["noted_error"] = np.where(failed, failed, found.get("noted_error", 0))
    return found


def _responses(cells: Sequence[object], roles: dict[str, list[str]], cut_off: Array | None) -> dict[str, Array]:
    """`cells` are the responses as they were saved, since the texts in `roles` have lost their line breaks."""
    found: dict[str, Array] = {}
    if likelihoods := roles.get("likelihood"):
        is_precise = np.array(list(map(len, likelihoods))) >= _PRECISE
        found["likelihood_hash"] = _text_hashes(likelihoods) * is_precise
        found["not_a_number"] = np.array([text.lower() == "nan" for text in likelihoods])
    if "answer" in roles:
        found["answer_hash"] = hashed(roles["answer"])
        found["not_extracted"] = _each_value(roles["answer"], is_no_answer)
    if "response" in roles:
        replies = ["" if cell is None else str(cell) for cell in cells]
        ended = [None if each != each else bool(each) for each in (() if cut_off is None else cut_off.tolist())]
        found["empty"] = np.array(list(map(is_empty, replies)))
        found["loop"] = np.array(list(map(is_loop, replies, ended or repeat(None))))
        found["response_length"] = np.array(list(map(len, replies)), np.float32)
        found["response_hash"] = _text_hashes(roles["response"])
        if "answer" in roles:
            found["not_extracted"] *= ~found["empty"]
    return found
