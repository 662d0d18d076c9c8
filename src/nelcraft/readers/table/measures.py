"""What a block of a table's rows says of its questions and responses, as columns named after a Sample's fields."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from nelcraft.model.columns import hashed
from nelcraft.model.loops import is_loop
from nelcraft.readers.identity import is_passage
from nelcraft.readers.response_flags import is_empty, is_no_answer
from nelcraft.readers.table.cells import as_count
from nelcraft.readers.table.columns import Columns
from nelcraft.stats.arrays import Array, combined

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


def text_hashes(texts: Sequence[str]) -> Array:
    """As `hashed` gives them, but with 0 for an empty cell."""
    return np.fromiter(map(hash, texts), np.int64, len(texts))


def each_value(cells: Sequence[Any], meaning: Callable[[Any], object], kind: type = float) -> Array:
    """Most columns have few distinct values."""
    known = {cell: meaning(cell) for cell in set(cells)}
    return np.array(list(map(known.__getitem__, cells)), kind)


def questions(columns: Columns, texts: dict[str, list[str]], hashes: dict[str, Array]) -> dict[str, Array]:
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
        found["passage_hash"] = hashes[passage] * each_value(texts[passage], partial(is_passage, passage), bool)
    return found


def endings(roles: dict[str, list[str]], kept: Callable[[str], int]) -> dict[str, Array]:
    """How each request ended. `kept` remembers an error's text, and gives its hash."""
    found = {"output_tokens": each_value(roles["tokens"], as_count)} if "tokens" in roles else {}
    if "ending" in roles:
        found["cut_off"] = each_value(roles["ending"], lambda text: text.lower() in _CUT_OFF if text else None)
    elif "truncated" in roles:
        found["cut_off"] = each_value(roles["truncated"], lambda text: text.lower() in ("true", "yes", "1"))
    elif "tokens" in roles and "limit" in roles:
        found["cut_off"] = found["output_tokens"] >= each_value(roles["limit"], as_count)
    for role in roles.keys() & {"ending", "error"}:
        failed = each_value(roles[role], lambda text: kept(text) if _FAILED.search(text) else 0, np.int64)
        found["noted_error"] = np.where(failed, failed, found.get("noted_error", 0))
    return found


def responses(cells: Sequence[object], roles: dict[str, list[str]], cut_off: Array | None) -> dict[str, Array]:
    """`cells` are the responses as they were saved, since the texts in `roles` have lost their line breaks."""
    found: dict[str, Array] = {}
    if likelihoods := roles.get("likelihood"):
        is_precise = np.array(list(map(len, likelihoods))) >= _PRECISE
        found["likelihood_hash"] = text_hashes(likelihoods) * is_precise
        found["not_a_number"] = np.array([text.lower() == "nan" for text in likelihoods])
    if "answer" in roles:
        found["answer_hash"] = hashed(roles["answer"])
        found["not_extracted"] = each_value(roles["answer"], is_no_answer)
    if "response" in roles:
        replies = ["" if cell is None else str(cell) for cell in cells]
        ended = [None if each != each else bool(each) for each in (() if cut_off is None else cut_off.tolist())]
        found["empty"] = np.array(list(map(is_empty, replies)))
        found["loop"] = np.array(list(map(is_loop, replies, ended or repeat(None))))
        found["response_length"] = np.array(list(map(len, replies)), np.float32)
        found["response_hash"] = text_hashes(roles["response"])
        if "answer" in roles:
            found["not_extracted"] *= ~found["empty"]
    return found
