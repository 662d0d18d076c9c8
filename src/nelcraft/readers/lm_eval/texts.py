"""The question, the expected answer and the response in a row of a samples file."""

import json
from contextlib import suppress
from typing import Any

from nelcraft.model.fields import Fields, mapping_at
from nelcraft.model.sample import SampleText
from nelcraft.readers.lm_eval.rows import first_of, has_likelihoods, requests_in

_QUESTION_FIELDS = ("question", "Question", "query", "problem", "prompt", "input", "ctx", "sentence", "goal")
# A prompt ends in the question, after any worked examples.
_END_OF_PROMPT = 1500


def text_of(task: str, metric: str, row: Fields) -> SampleText:
    document, requests = mapping_at(row, "doc"), requests_in(row)
    question = _question(document, requests)
    fields = {"task": task, **document}
    target = _text(row.get("target"))
    if not has_likelihoods(row):
        response, answer = first_of(row.get("resps")), first_of(row.get("filtered_resps"))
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
    prompt = str(first_of(requests[0][0]))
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
        return float(first_of(response))
    except (TypeError, ValueError):
        return float("nan")
