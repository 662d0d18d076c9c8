"""A user's own tasks as Gym rows: questions with their answers, or rows that are in Gym's form already."""

import json
import re
import string
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nelcraft.errors import NelcraftError
from nelcraft.execute.task_records import Record, read_records
from nelcraft.harnesses.gym.identity import passage_of, question_of
from nelcraft.harnesses.identity import content_id, is_passage, names_a_passage
from nelcraft.model.columns import clusters_of, hashed
from nelcraft.model.fields import leaves
from nelcraft.runner.job import EXACT_ANSWER
from nelcraft.spreadsheet import field_name
from nelcraft.stats.rewards import Weighting
from nelcraft.wording import excerpt

_REQUEST = "responses_create_params"
_IDS = ("id", "task_id", "question_id")
_CHOICE_COLUMN = re.compile(r"(?:(?:choice|option)_?)?([a-j])|(?:choice|option)_?(\d+)")
_LETTERS = string.ascii_uppercase
_PICK_ONE = 'End your reply with "Answer:" and the letter of the correct choice.'
_SPREADSHEET_ERROR = re.compile(r"#(?:NAME\?|VALUE!|REF!|DIV/0!|N/A|NUM!|#+)")
# What a spreadsheet makes of a long number, or of anything that it takes for a date.
_REWRITTEN = re.compile(r"\d[.,]\d+E\+\d\d|\d\d?[/.]\d\d?[/.]\d{4}|\d\d?-[A-Z][a-z]{2}(-\d\d)?")


@dataclass(frozen=True, kw_only=True)
class OwnTasks:
    """A CSV or JSONL file of tasks. `resources_server` names the Gym server that grades them in place of ours."""

    file: str | Path
    resources_server: str | None = None
    system_prompt: str | None = None
    case_sensitive: bool = False


def given_tasks(
    file: str | Path | None, resources_server: str | None, system_prompt: str | None, *, case_sensitive: bool
) -> OwnTasks | None:
    """None without a file. The other options are then refused, since they would have no effect."""
    if file:
        return OwnTasks(
            file=file, resources_server=resources_server, system_prompt=system_prompt, case_sensitive=case_sensitive
        )
    if resources_server or system_prompt or case_sensitive:
        raise NelcraftError("--resources-server, --system-prompt and --case-sensitive apply only to --tasks FILE")
    return None


def gym_rows(tasks: OwnTasks, notes: list[str]) -> list[dict[str, Any]]:
    records = read_records(Path(tasks.file), ("question", "answer"))
    if tasks.case_sensitive and tasks.resources_server not in (None, EXACT_ANSWER):
        raise NelcraftError("--case-sensitive has no effect when --resources-server grades the tasks; leave it out")
    rows: dict[str, dict[str, Any]] = {}
    doubtful = []
    for number, record in enumerate(records, start=1):
        try:
            if _REQUEST in records[0].fields:
                rows[str(number)] = _gym_row(record, tasks)
                continue
            row = _question_row(record, number, tasks)
            if rows.setdefault(row["task_id"], row) is not row:
                raise ValueError(f"the id `{excerpt(row['task_id'], 40)}` is used twice")
            if _REWRITTEN.fullmatch(row["expected_answer"]):
                doubtful.append(f"{record.place}: the answer {row['expected_answer']}")
        except ValueError as error:
            raise NelcraftError(f"{record.place}: {error}") from None
    if doubtful:
        notes.append(
            f"{doubtful[0]} may have been rewritten by a spreadsheet. Answers are compared as text, so check it."
        )
    if tasks.system_prompt:
        for row in rows.values():
            row[_REQUEST]["input"].insert(0, {"role": "system", "content": tasks.system_prompt})
    return list(rows.values())


def independent_tasks(rows: Sequence[dict[str, Any]]) -> int | None:
    """How many tasks of equal weight these rows are worth, as `compare` will count them. None if all are distinct."""
    if (clusters := clusters_of(hashed(map(passage_of, rows)), hashed(map(question_of, rows)))) is None:
        return None
    return min(round(Weighting(clusters=clusters).mean(clusters * 0.0).effective_tasks), len(rows) - 1)


def _gym_row(record: Record, tasks: OwnTasks) -> dict[str, Any]:
    if not tasks.resources_server:
        raise ValueError("this is a Gym row; name the server that grades it, such as --resources-server mcqa")
    request = record.fields.get(_REQUEST)
    if not isinstance(request, dict) or not isinstance(request.get("input"), str | list):
        raise ValueError(f"a Gym row needs `{_REQUEST}.input`, a list of messages")
    if isinstance(request["input"], str):
        request["input"] = [{"role": "user", "content": request["input"]}]
    return record.fields


def _question_row(record: Record, number: int, tasks: OwnTasks) -> dict[str, Any]:
    fields = {field_name(name): value for name, value in record.fields.items()}
    question = _text(fields, "question")
    answers = fields.get("answer") if isinstance(fields.get("answer"), list) else None
    accepted = [_text({"answer": answer}, "answer") for answer in answers or ()] or [_text(fields, "answer")]
    if choices := _choices(fields):
        listed = "\n".join(f"{letter}. {choice}" for letter, choice in choices.items())
        question = f"{question}\n\n{listed}\n\n{_PICK_ONE}"
        accepted = [form for answer in accepted for form in _forms_of_choice(answer, choices)]
    given_id = next((str(fields[name]).strip() for name in _IDS if fields.get(name) is not None), "")
    row: dict[str, Any] = {
        "task_id": given_id or f"#{number}",
        _REQUEST: {"input": [{"role": "user", "content": question}]},
        "expected_answer": accepted[0],
    }
    for name, value in leaves(fields):
        if names_a_passage(name.rpartition(".")[2]) and is_passage(name, value):
            row.setdefault("passage_id", content_id(str(value).strip()))
    if tasks.resources_server not in (None, EXACT_ANSWER):
        # Gym's mcqa server reads these two, and would otherwise look for a boxed letter.
        options = [{letter: text} for letter, text in choices.items()]
        row["question"] = question
        return row | ({"options": options, "grading_mode": "lenient_answer_colon"} if options else {})
    return row | ({"also_accepted": accepted[1:]} if accepted[1:] else {})


def _text(fields: dict[str, Any], name: str) -> str:
    value = fields.get(name)
    if isinstance(value, dict | list) and value:
        raise ValueError(f"`{name}` must be text or a number")
    text = json.dumps(value) if isinstance(value, bool) else "" if value in (None, [], {}) else str(value).strip()
    # A spreadsheet keeps leading zeros with ="007".
    text = quoted[1] if (quoted := re.fullmatch(r'="([^"]*)"', text)) else text
    if not text:
        raise ValueError(f"the task has no `{name}`; fill it in or remove the task")
    if _SPREADSHEET_ERROR.fullmatch(text) and text != "#":
        raise ValueError(f"`{name}` is the spreadsheet error {text}; format the cell as text and type it again")
    return text


def _choices(fields: dict[str, Any]) -> dict[str, str]:
    """By letter. They are a list, a map from letters, one cell with `|` or line breaks, or columns A, B and so on."""
    given = fields.get("choices") or fields.get("options")
    if isinstance(given, str):
        given = _split_choices(given.strip())
    if isinstance(given, dict):
        if [str(key).upper() for key in given] != list(_LETTERS[: len(given)]):
            raise ValueError("`choices` must be a list, or a map from the letters A, B and so on")
        given = list(given.values())
    if not given:
        given = _choice_columns(fields)
    if given and (not isinstance(given, list) or not 2 <= len(given) <= len(_LETTERS)):
        raise ValueError("`choices` must list 2 to 26 choices; in one cell, separate them with |")
    choices = {letter: _text({"choice": item}, "choice") for letter, item in zip(_LETTERS, given, strict=False)}
    unlabelled = {letter: re.sub(rf"(?i)^\(?{letter}[.):]\s+", "", text) for letter, text in choices.items()}
    return unlabelled if all(unlabelled[letter] != text for letter, text in choices.items()) else choices


def _split_choices(cell: str) -> Any:
    if cell.startswith(("[", "{")):
        try:
            return json.loads(cell, parse_float=str)
        except ValueError:
            if "|" not in cell:
                raise ValueError("`choices` is not a JSON list; use double quotes, or separate them with |") from None
    return [choice for choice in cell.split("\n" if "\n" in cell else "|") if choice.strip()]


def _choice_columns(fields: dict[str, Any]) -> list[Any]:
    matches = {name: found for name in fields if (found := _CHOICE_COLUMN.fullmatch(name))}
    names = sorted(matches, key=lambda name: (matches[name][1] or "", int(matches[name][2] or 0)))
    values = [fields[name] for name in names] if len(names) > 1 else []
    while values and (values[-1] is None or not str(values[-1]).strip()):
        values.pop()
    return values


def _forms_of_choice(answer: str, choices: dict[str, str]) -> list[str]:
    """The ways to write the right choice, with its letter first."""
    by_text = [letter for letter, text in choices.items() if text == answer]
    by_text = by_text or [letter for letter, text in choices.items() if text.casefold() == answer.casefold()]
    by_letter = [
        letter
        for letter, text in choices.items()
        if re.fullmatch(rf"\(?{letter}[.):]?|\(?{letter}[.):]\s+{re.escape(text)}", answer, re.IGNORECASE)
    ]
    letters = sorted({*by_text, *by_letter})
    if len(letters) != 1:
        problem = f"could mean choice {' or '.join(letters)}" if letters else "is none of the choices"
        example = f"{(letters or ['A'])[0]}. {excerpt(choices[(letters or ['A'])[0]], 30)}"
        raise ValueError(f"the answer `{excerpt(answer, 40)}` {problem}; write it like `{example}`")
    letter, text = letters[0], choices[letters[0]]
    labels = [f"{letter}.", f"{letter})", f"({letter})"]
    others = [other.casefold() for key, other in choices.items() if key != letter]
    is_distinct = text.upper() not in choices and text.casefold() not in others
    return [letter, *labels, *(f"{label} {text}" for label in labels), *[text] * is_distinct]
