"""Reading one figure, and the texts, from a samples file, which has a row for each document and filter."""

import hashlib
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from math import isinf, isnan
from operator import attrgetter
from statistics import fmean
from typing import Any

import msgspec

from nelcraft.model.fields import Fields, field_at, mapping_at
from nelcraft.model.sample import LARGEST_SCORE, Sample, SampleText
from nelcraft.readers.content import Duplicates, categories_of, content_id, note_response, passage_hash, question_hash
from nelcraft.readers.figures import chance_of_answers
from nelcraft.readers.jsonl import RowFile, decode
from nelcraft.runner.lm_eval.figures import LIKELIHOOD_FIGURES, score_of

# Python's text for an image or a function ends in its address, which differs in every run.
ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_NOT_METRICS = {"doc_id", "doc", "target", "arguments", "resps", "filtered_resps", "filter", "metrics"}
_ID_LENGTH = 20
_END_OF_REQUESTS = 256
_ROWS_FOR_THE_KEY, _ROWS_FOR_CHOICES = 100, 20

_QUESTION_FIELDS = ("question", "Question", "query", "problem", "prompt", "input", "ctx", "sentence", "goal")
# A prompt ends in the question, after any worked examples.
_END_OF_PROMPT = 1500


class _Request(msgspec.Struct, gc=False):
    arg_0: str


class _Requests(msgspec.Struct, gc=False):
    gen_args_0: _Request


_decode_requests = msgspec.json.Decoder(_Requests).decode


def metrics_in(row: Fields) -> list[str]:
    listed = row.get("metrics")
    names = listed if isinstance(listed, list) else [key for key in row if key not in _NOT_METRICS]
    return [name for name in map(str, names) if not name.endswith("_hash")]


def _has_likelihoods(row: Fields) -> bool:
    """Whether the model scored given texts, as in multiple choice, instead of writing its own."""
    responses = row.get("filtered_resps") or [None]
    first = responses[0] if isinstance(responses, list) else None
    # Each is a log-likelihood, and whether the text is the greedy choice.
    if isinstance(first, list) and len(first) == 2:
        return str(first[1]) in ("True", "False") and str(first[0]) not in ("True", "False")
    # The likelihood of a whole document comes alone, and its request has no sampling settings.
    return [len(request) for request in _requests_in(row)] == [1]


def _requests_in(row: Fields) -> list[list[Any]]:
    """Each request's arguments. Before 0.4.3 they were saved as lists."""
    requests = row.get("arguments") or []
    listed = requests.values() if isinstance(requests, dict) else requests
    return [list(request.values() if isinstance(request, dict) else request) for request in listed if request]


def _first_of(nested: Any) -> Any:
    while isinstance(nested, list) and nested:
        nested = nested[0]
    return nested


def filters_in(file: RowFile) -> list[str]:
    shape = msgspec.defstruct("Filtered", [("filter", str, "none")])
    return list(dict.fromkeys(attrgetter("filter")(row) for _, row, _ in file.rows(shape)))


def read_samples(file: RowFile, figure: str, filter_place: int, *, skips_nan: bool, key: str | None) -> list[Sample]:
    """In the order of the data set. Rows before 0.4.6 do not name their filter, so its place among them is needed."""
    metric, _, filter_name = figure.partition(",")
    likelihoods = _has_likelihoods(file.first())
    note = _note_text if not likelihoods else _note_choice if metric == "acc" else _note_likelihoods
    is_plain = metric not in LIKELIHOOD_FIGURES
    samples, asked = [], {}
    for number, row in _rows_of_filter(file, _shape(metric, likelihoods), filter_name, filter_place):
        value = row.value
        # lm-eval leaves these documents out of the figure too.
        if value is msgspec.UNSET or (value is None and skips_nan):
            continue
        document = row.doc_hash
        if key or document is None or b" at 0x" in bytes(row.doc):
            document = _identity(row, key)
        sample = Sample(document[:_ID_LENGTH], label=row.doc_id, prompt_hash=row.prompt_hash, at=number)
        if type(value) is float and is_plain and -LARGEST_SCORE < value < LARGEST_SCORE:
            sample.score = value
        else:
            score, sample.weight = score_of(value, metric)
            if score is None:
                sample.status, sample.cause = (
                    "failed",
                    f"its {metric} is NaN or infinite; check the export's scales and the data type",
                )
            else:
                sample.score = score
        note(sample, row)
        asked[number] = _note_question(sample, row)
        samples.append(sample)
    # Copies may differ in a field that the model never saw, or in their few-shot examples.
    if None not in asked.values() and len(set(asked.values())) < len(
        {each.question_hash or each.at for each in samples}
    ):
        for sample in samples:
            sample.question_hash = asked[sample.at]
    return _numbered(samples)


def _shape(metric: str, likelihoods: bool) -> Any:
    fields = [
        ("doc_id", int),
        ("doc", msgspec.Raw, msgspec.Raw(b"null")),
        ("arguments", msgspec.Raw, msgspec.Raw()),
        ("target", msgspec.Raw, msgspec.Raw()),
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
    # If the file is as lm-eval wrote it, the rows of other filters need not be decoded.
    has_others = name not in ("", "none") and name.isascii() and b'"filter": "' in file.first_with_text[1]
    for number, row, _ in file.rows(shape, f'"filter": {json.dumps(name)}'.encode() if has_others else b""):
        if row.filter is None:
            seen[row.doc_id] += 1
            if seen[row.doc_id] == place + 1:
                yield number, row
        elif row.filter == name or not name:
            yield number, row


def _identity(row: Any, key: str | None) -> str:
    document = decode(bytes(row.doc), object)
    chosen = row.doc_id if key == "doc_id" else field_at(document, key.removeprefix("doc.")) if key else None
    if chosen is not None:
        return content_id(chosen)
    if document is None:
        # Published files are sometimes stripped of their questions.
        return str(row.doc_hash or row.prompt_hash or row.doc_id)
    # As lm-eval computes `doc_hash`, so that runs of old and new versions pair.
    text = json.dumps(document, indent=2, ensure_ascii=False)
    return hashlib.sha256(ADDRESS.sub("", text).encode(errors="replace")).hexdigest()


def _note_question(sample: Sample, row: Any) -> int | None:
    """Returns a hash of all that the model was asked, if the row has that."""
    raw = bytes(row.doc)
    has_image = b" at 0x" in raw
    document = decode(ADDRESS.sub("", raw.decode(errors="replace")).encode() if has_image else raw, object)
    if isinstance(document, dict):
        sample.question_hash, sample.passage_hash = question_hash(document), passage_hash(document)
        sample.categories = categories_of(document)
    with suppress(ValueError, msgspec.DecodeError):
        sample.prompt_length = len(_decode_requests(row.arguments).gen_args_0.arg_0)
    # An image is not among the arguments.
    is_whole = len(row.arguments) > len("null") and not has_image
    # With the prompt's own hash, the length and the end of the requests are enough to tell their choices apart.
    requests = memoryview(row.arguments)[-_END_OF_REQUESTS if row.prompt_hash else 0 :]
    return hash((row.prompt_hash, len(row.arguments), zlib.crc32(requests), bytes(row.target))) if is_whole else None


def _note_text(sample: Sample, row: Any) -> None:
    response, answer = _first_of(row.resps), _first_of(row.filtered_resps)
    if isinstance(response, str):
        note_response(sample, response, answer=answer)


def _note_likelihoods(sample: Sample, row: Any) -> list[float]:
    if not len(row.resps):
        return []
    sample.response_hash = zlib.crc32(row.resps)
    try:
        likelihoods = [float(each[0] if type(each) is list else each) for each in row.filtered_resps]
    except (TypeError, ValueError, IndexError):
        # JSON has no NaN, so it may arrive as null.
        likelihoods = []
    sample.not_a_number = not likelihoods or any(map(isnan, likelihoods)) or all(map(isinf, likelihoods))
    sample.likelihood_hash = None if sample.not_a_number else sample.response_hash
    return likelihoods


def _note_choice(sample: Sample, row: Any) -> None:
    if len(likelihoods := _note_likelihoods(sample, row)) > 1 and not sample.not_a_number:
        sample.answer_hash = likelihoods.index(max(likelihoods))


def chance_in(file: RowFile) -> float | None:
    """What guessing scores on the first questions: among their choices, or among the answers in their key."""
    shape: Any = msgspec.defstruct("Key", [("target", Any, None), ("filtered_resps", Any, None)])
    rows = (row for _, row, _ in file.rows(shape))
    if not _has_likelihoods(file.first()):
        return chance_of_answers(str(row.target) for row in islice(rows, _ROWS_FOR_THE_KEY))
    choices = [len(row.filtered_resps or ()) for row in islice(rows, _ROWS_FOR_CHOICES)]
    return fmean(1 / count for count in choices) if min(choices, default=0) > 1 else None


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


def text_of(task: str, metric: str, row: Fields) -> SampleText:
    document, requests = mapping_at(row, "doc"), _requests_in(row)
    question = _question(document, requests)
    fields = {"task": task, **document}
    target = _text(row.get("target"))
    if not _has_likelihoods(row):
        response, answer = _first_of(row.get("resps")), _first_of(row.get("filtered_resps"))
        return SampleText(
            question=question, expected=target, response=_text(response), answer=_text(answer), fields=fields
        )
    likelihoods = [_likelihood(response) for response in row.get("filtered_resps") or ()]
    choices = _choices(requests)
    if len(choices) < 2 or len(choices) != len(likelihoods):
        response = ", ".join(f"log-likelihood {value:.3f}" for value in likelihoods)
        return SampleText(question=question, expected=target, response=response, fields=fields)
    if metric == "acc_norm":
        likelihoods = [value / max(len(choice), 1) for value, choice in zip(likelihoods, choices, strict=True)]
    ranked = sorted(zip(likelihoods, choices, strict=True), key=lambda pair: -pair[0])
    unit = "log-likelihood per character" if metric == "acc_norm" else "log-likelihood"
    return SampleText(
        question=_with_options(question, choices, document.get("choices")),
        expected=choices[int(target)] if target and target in map(str, range(len(choices))) else target,
        response="\n".join(f"{choice} ({unit} {value:.3f})" for value, choice in ranked),
        answer=ranked[0][1],
        fields=fields,
    )


def _text(value: object) -> str | None:
    return None if value in (None, []) else str(value)


def _question(document: Fields, requests: list[list[Any]]) -> str | None:
    for name in _QUESTION_FIELDS:
        if isinstance(document.get(name), str):
            return str(document[name])
    if not requests:
        return None
    prompt = str(_first_of(requests[0][0]))
    # For a chat server, the prompt is its messages as JSON.
    with suppress(ValueError, LookupError, TypeError):
        prompt = str(json.loads(prompt)[-1]["content"])
    return prompt if len(prompt) <= _END_OF_PROMPT else f"...{prompt[-_END_OF_PROMPT:]}"


def _choices(requests: list[list[Any]]) -> list[str]:
    """The continuations or, where they are all the same as in Winogrande, the last line of each context."""
    continuations = [str(request[-1]).strip() for request in requests]
    if len(set(continuations)) > 1:
        return continuations
    return [str(request[0]).rpartition("\n")[2] for request in requests]


def _with_options(question: str | None, choices: list[str], options: object) -> str | None:
    """In MMLU the model chooses a letter, which means nothing without its option."""
    if not isinstance(options, list) or len(options) != len(choices) or max(map(len, choices)) > 3:
        return question
    return "\n".join([question or "", *(f"{letter}. {text}" for letter, text in zip(choices, options, strict=True))])


def _likelihood(response: Any) -> float:
    try:
        return float(_first_of(response))
    except (TypeError, ValueError):
        return float("nan")
