"""Reading one figure from a samples file, which has a row for each document and filter."""

import hashlib
import json
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from math import log
from operator import attrgetter
from typing import Any

import msgspec

from nelcraft.harnesses.figures import as_number
from nelcraft.harnesses.identity import Duplicates
from nelcraft.harnesses.jsonl import decode
from nelcraft.harnesses.response_flags import note_response
from nelcraft.harnesses.row_file import RowFile
from nelcraft.model.fields import Fields
from nelcraft.model.sample import LARGEST_SCORE, Sample

# Python's text for an image or a function ends in its address, which differs in every run.
ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_NOT_METRICS = {"doc_id", "doc", "target", "arguments", "resps", "filtered_resps", "filter", "metrics"}
_ID_LENGTH = 20


class NotAMean(Exception):
    """The rows hold something other than scores, such as the texts that BLEU is computed from."""


def metrics_in(row: Fields) -> list[str]:
    listed = row.get("metrics")
    names = listed if isinstance(listed, list) else [key for key in row if key not in _NOT_METRICS]
    return [name for name in map(str, names) if not name.endswith("_hash")]


def has_likelihoods(row: Fields) -> bool:
    """Whether the model scored given texts, as in multiple choice, instead of writing its own."""
    response = first_of(row.get("resps"))
    with suppress(TypeError, ValueError):
        float("nan" if response is None else response)
        requests = row.get("arguments") or [()]
        request = next(iter(requests.values())).values() if isinstance(requests, dict) else requests[0]
        # A request to generate carries its sampling settings, so a response such as "42" is not mistaken.
        return bool(request) and not any(isinstance(argument, dict) for argument in request)
    return False


def first_of(nested: Any) -> Any:
    while isinstance(nested, list) and nested:
        nested = nested[0]
    return nested


def filters_in(file: RowFile) -> list[str]:
    shape = msgspec.defstruct("Filtered", [("filter", str, "none")])
    return list(dict.fromkeys(attrgetter("filter")(row) for _, row, _ in file.rows(shape)))


def read_samples(file: RowFile, task: str, figure: str, filter_place: int, skips_nan: bool) -> list[Sample]:
    """In the order of the data set. Rows before 0.4.6 do not name their filter, so its place among them is needed."""
    metric, _, filter_name = figure.partition(",")
    likelihoods = has_likelihoods(file.first())
    note = _note_text if not likelihoods else _note_choice if metric == "acc" else _note_likelihoods
    score_of: Callable[[Any], tuple[float | None, float]] = _bits_per_byte if metric == "bits_per_byte" else _score
    samples = []
    for number, row in _rows_of_filter(file, _shape(metric, likelihoods), filter_name, filter_place):
        value = row.value
        # lm-eval leaves these documents out of the figure too.
        if value is msgspec.UNSET or (value is None and skips_nan):
            continue
        document = row.doc_hash
        if document is None or b" at 0x" in bytes(row.doc):
            document = _document_hash(row.doc)
        sample = Sample(f"{task}/{document[:_ID_LENGTH]}", label=row.doc_id, prompt_hash=row.prompt_hash, at=number)
        if type(value) is float and -LARGEST_SCORE < value < LARGEST_SCORE:
            sample.score = value
        else:
            score, sample.weight = score_of(value)
            if score is None:
                sample.status, sample.cause = "failed", f"its {metric} is not a number"
            else:
                sample.score = score
        note(sample, row)
        samples.append(sample)
    return _numbered(samples)


def _shape(metric: str, likelihoods: bool) -> Any:
    fields = [
        ("doc_id", int),
        ("doc", msgspec.Raw, msgspec.Raw(b"null")),
        ("filter", str | None, None),
        ("doc_hash", str | None, None),
        ("prompt_hash", str | None, None),
        ("resps", msgspec.Raw, msgspec.Raw()) if likelihoods else ("resps", Any, None),
        ("filtered_resps", Any, None),
        ("value", Any, msgspec.UNSET),
    ]
    return msgspec.defstruct("Row", fields, rename={"value": metric}, gc=False)


def _rows_of_filter(file: RowFile, shape: Any, name: str, place: int) -> Iterator[tuple[int, Any]]:
    seen: Counter[int] = Counter()
    for number, row, _ in file.rows(shape):
        if row.filter is None:
            seen[row.doc_id] += 1
            if seen[row.doc_id] == place + 1:
                yield number, row
        elif row.filter == name or not name:
            yield number, row


def _document_hash(document: msgspec.Raw) -> str:
    """As lm-eval computes it, so that runs of old and new versions pair."""
    text = json.dumps(decode(bytes(document), object), indent=2, ensure_ascii=False)
    return hashlib.sha256(ADDRESS.sub("", text).encode(errors="replace")).hexdigest()


def _score(value: Any) -> tuple[float | None, float]:
    """A document's score and its weight. IFEval has a list, with a result for each instruction."""
    if value is None or isinstance(value, int | float):
        return as_number(value), 1.0
    if isinstance(value, list) and all(isinstance(part, bool) for part in value):
        return (sum(value) / len(value), float(len(value))) if value else (0.0, 0.0)
    raise NotAMean


def _bits_per_byte(value: Any) -> tuple[float | None, float]:
    if not isinstance(value, list) or len(value) != 2:
        raise NotAMean
    likelihood, size = map(as_number, value)
    return (None, 1.0) if likelihood is None or not size else (-likelihood / size / log(2), size)


def _note_text(sample: Sample, row: Any) -> None:
    response, answer = first_of(row.resps), first_of(row.filtered_resps)
    if isinstance(response, str):
        note_response(sample, response, answer=answer)


def _note_likelihoods(sample: Sample, row: Any) -> None:
    sample.response_hash = zlib.crc32(row.resps)


def _note_choice(sample: Sample, row: Any) -> None:
    sample.response_hash = zlib.crc32(row.resps)
    try:
        likelihoods = [float(choice[0]) for choice in row.filtered_resps]
    except (TypeError, ValueError, LookupError):
        return
    if len(likelihoods) > 1:
        sample.answer_hash = likelihoods.index(max(likelihoods))


def _numbered(samples: list[Sample]) -> list[Sample]:
    # A run on several GPUs writes its rows one GPU after another.
    samples.sort(key=attrgetter("label"))
    if len({sample.task for sample in samples}) == len(samples):
        return samples
    # lm-eval appends to the file, and copies get joined, so the same row may be there twice.
    once = list({(sample.label, sample.task): sample for sample in samples}.values())
    duplicates = Duplicates()
    for sample in once:
        sample.task = duplicates.distinct(str(sample.task))
    return once
