"""A user's own tasks as Gym rows: questions with or without answers, logged requests, or rows in Gym's form already."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nelcraft.base.errors import NelcraftError
from nelcraft.base.spreadsheet import MissingColumns, field_name
from nelcraft.base.wording import excerpt, shortened, some_of
from nelcraft.model.columns import clusters_of, hashed
from nelcraft.model.fields import Fields, leaves
from nelcraft.readers.content import content_id, is_passage, names_a_passage
from nelcraft.readers.gym.identity import passage_of, question_of
from nelcraft.runner.job import EXACT_ANSWER
from nelcraft.stats.rewards import Weighting
from nelcraft.tasks import keys as task_keys
from nelcraft.tasks import requests as task_requests
from nelcraft.tasks.columns import COLUMN_NAMES, COLUMN_ROLES, METADATA, ColumnRoles, find_columns, flat_fields, option
from nelcraft.tasks.keys import ANY_OF, AS_WRITTEN, Choices, is_blank, text_of
from nelcraft.tasks.records import TaskRecord, read_records

_REQUEST = "responses_create_params"
_PICK_ONE = 'End your reply with "Answer:" and the letter of the correct choice.'
_PICK_ALL = 'One or more choices are correct. End your reply with "Answer:" and all their letters, separated by commas.'
_YES_OR_NO = {"true": "yes", "false": "no"}
# What a spreadsheet makes of a long number, or of anything that it takes for a date.
_REWRITTEN = re.compile(r"\d[.,]\d+E\+\d\d|\d\d?[/.]\d\d?[/.]\d{4}|\d\d?-[A-Z][a-z]{2}(-\d\d)?")
_LONGEST_CATEGORY = 80
_SHOWN_CHARACTERS = 600

Files = str | Path | Sequence[str | Path] | None


@dataclass(frozen=True, kw_only=True)
class OwnTasks:
    """A file of tasks. `resources_server` names the Gym server that grades them in place of ours."""

    file: str | Path
    resources_server: str | None = None
    system_prompt: str | None = None
    case_sensitive: bool = False
    # Roles by the column's `field_name`. They are shared by all files, so one of several may lack a column.
    columns: Mapping[str, str] = field(default_factory=dict)
    is_only_file: bool = True


@dataclass(frozen=True)
class _Task:
    """One record, before the rest of its file has settled how its key is read."""

    record: TaskRecord
    fields: Fields
    choices: Choices
    answers: list[str]
    calls: list[Fields] | None


def listed_files(files: Files) -> list[str]:
    return [str(file) for file in ([files] if isinstance(files, str | Path) else files or ()) if file]


def given_tasks(
    files: Files,
    resources_server: str | None,
    system_prompt: str | None,
    *,
    case_sensitive: bool,
    columns: Mapping[str, str] | None = None,
) -> list[OwnTasks]:
    """Without a file, the other options are refused, since they would have no effect."""
    names = listed_files(files)
    if not names and (resources_server or system_prompt or case_sensitive or columns):
        raise NelcraftError(
            "--columns, --resources-server, --system-prompt and --case-sensitive apply only to --tasks FILE"
        )
    if len({Path(name).resolve() for name in names}) < len(names):
        raise NelcraftError("--tasks names one file twice; for more attempts at each task, use --repeats")
    if unknown := [role for role in (columns or {}).values() if role not in COLUMN_ROLES]:
        raise NelcraftError(f"--columns: `{excerpt(unknown[0], 40)}` is none of the roles {', '.join(COLUMN_ROLES)}")
    return [
        OwnTasks(
            file=name,
            resources_server=resources_server,
            system_prompt=system_prompt,
            case_sensitive=case_sensitive,
            columns={field_name(column): role for column, role in (columns or {}).items()},
            is_only_file=len(names) == 1,
        )
        for name in names
    ]


def gym_rows(tasks: OwnTasks, notes: list[str]) -> list[dict[str, Any]]:
    records = _records(tasks)
    if tasks.case_sensitive and tasks.resources_server not in (None, EXACT_ANSWER):
        raise NelcraftError("--case-sensitive has no effect when --resources-server grades the tasks; leave it out")
    if _REQUEST in records[0].fields:
        return [_gym_row(record, tasks) for record in records]
    return _question_rows(records, tasks, notes)


def independent_tasks(rows: Sequence[dict[str, Any]]) -> int | None:
    """How many tasks of equal weight these rows are worth, as `compare` will count them. None if all are distinct."""
    if (clusters := clusters_of(hashed(map(passage_of, rows)), hashed(map(question_of, rows)))) is None:
        return None
    return min(round(Weighting(clusters=clusters).mean(clusters * 0.0).effective_tasks), len(rows) - 1)


def as_example(row: Fields) -> str:
    """A task's prompt as it is sent, and its key as it is graded."""
    request, lines = row[_REQUEST], []
    for item in request["input"]:
        content = item.get("content", item) if isinstance(item, dict) else item
        text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
        lines.append(f"[{item.get('role', 'other')}] {text}" if content is not item else text)
    if tools := request.get("tools"):
        lines.append(f"[tools] {some_of(tool.get('name') for tool in tools)}")
    if "all_of" in row:
        key = f"all of {row['expected_answer']}, and no other"
    elif "expected_tool_calls" in row:
        key = excerpt(json.dumps(row["expected_tool_calls"], ensure_ascii=False))
    elif "expected_answer" in row:
        others = [] if "choices" in row else row.get("also_accepted", ())
        key = excerpt(row["expected_answer"]) + (f" (or {some_of(others)})" if others else "")
    else:
        key = "none"
    return shortened("\n".join(lines), _SHOWN_CHARACTERS) + f"\n[key] {key}"


@contextmanager
def _at(place: str | Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise NelcraftError(f"{place}: {error}") from None


def _records(tasks: OwnTasks) -> list[TaskRecord]:
    named = [name for name, role in tasks.columns.items() if role == "question"]
    questions = (*COLUMN_NAMES.questions, *COLUMN_NAMES.request_wrappers, *named)
    # A title above the header may also be the word Question, so a row that names the answers too goes first.
    headers = [(questions, (*COLUMN_NAMES.answers, "label")), (questions,)]
    try:
        return read_records(Path(tasks.file), *headers)
    except MissingColumns as error:
        raise NelcraftError(f"{error}\nIf another column has the questions, add {option('NAME', 'question')}") from None


def _gym_row(record: TaskRecord, tasks: OwnTasks) -> dict[str, Any]:
    request = record.fields.get(_REQUEST)
    with _at(record.place):
        if not tasks.resources_server:
            raise ValueError("this is a Gym row; name the server that grades it, such as --resources-server mcqa")
        if not isinstance(request, dict) or not isinstance(request.get("input"), str | list):
            raise ValueError(f"a Gym row needs `{_REQUEST}.input`, a list of messages")
    if isinstance(request["input"], str):
        request["input"] = [{"role": "user", "content": request["input"]}]
    if tasks.system_prompt:
        request["input"].insert(0, {"role": "system", "content": tasks.system_prompt})
    return record.fields


def _question_rows(records: Sequence[TaskRecord], tasks: OwnTasks, notes: list[str]) -> list[Fields]:
    flat = []
    for record in records:
        with _at(record.place):
            flat.append(flat_fields(record.fields))
    with _at(tasks.file):
        if absent := [name for name in tasks.columns if tasks.is_only_file and all(name not in row for row in flat)]:
            raise ValueError(f"--columns names `{excerpt(absent[0], 60)}`, but the file has {some_of(flat[0], 8)}")
        columns = find_columns(flat, tasks.columns)
        found = [_task(record, fields, columns) for record, fields in zip(records, flat, strict=True)]
        reading = columns.reading or _reading_of_numbers(found, columns)
    letters = [_right_letters(task, reading) for task in found]
    # Asked of every task or of none, so that the prompt does not tell how many choices are right.
    picks_all = reading != ANY_OF and any(len(each) > 1 for each in letters)
    rows: dict[str, Fields] = {}
    categories: dict[str, Fields] = {}
    for number, (task, right) in enumerate(zip(found, letters, strict=True), start=1):
        with _at(task.record.place):
            request = _request(task, columns, tasks.system_prompt, _PICK_ALL if picks_all else _PICK_ONE)
            ids = (str(task.fields[name]).strip() for name in COLUMN_NAMES.ids if task.fields.get(name) is not None)
            row: Fields = {"task_id": next(ids, "") or f"#{number}", _REQUEST: request}
            row |= _key(task, right, picks_all=picks_all) | _passage(task, columns)
            # Copies of a question count as one task only while their rows are equal.
            row |= categories.setdefault(content_id(request), _categories(task.fields, columns))
            if tasks.resources_server not in (None, EXACT_ANSWER):
                row = _for_gyms_server(row, task.choices)
            if rows.setdefault(row["task_id"], row) is not row:
                raise ValueError(f"the id `{excerpt(row['task_id'], 40)}` is used twice")
    notes += _notes(found, columns, Path(tasks.file).name)
    return list(rows.values())


def _task(record: TaskRecord, fields: Fields, columns: ColumnRoles) -> _Task:
    answers: list[str] = []
    calls, as_written = None, columns.reading == AS_WRITTEN
    with _at(record.place):
        choices = task_keys.read_choices(fields, columns.choices)
        for name in columns.answers:
            value = task_requests.reply_in(fields.get(name))
            if name in COLUMN_NAMES.tool_calls or fields.get("tools") or fields.get("functions"):
                calls = task_requests.tool_calls(task_requests.structured(value))
                if calls is not None:
                    break
                if name in COLUMN_NAMES.tool_calls and not is_blank(value):
                    raise ValueError(f"`{name}` must list calls, each with `name` and `arguments`")
            if choices.by_letter and isinstance(listed := task_requests.structured(value), list) and not as_written:
                value = value if value in choices.by_letter.values() else listed
            answers += task_keys.listed_answers(value, name, is_cell=record.is_text, as_written=as_written)
        if columns.answers and not answers and calls is None:
            name = columns.answers[0]
            raise ValueError(
                f"the task has no `{name}`; fill it in or remove the task. To compare all replies with the "
                f"baseline's instead, add {option(name, 'unused')}"
            )
        if columns.distractors and answers:
            listed = (task_requests.structured(fields.get(name)) for name in columns.distractors)
            wrong = [each for value in listed for each in (value if isinstance(value, list) else [value])]
            scores = {text_of(each, "choice"): 0 for each in wrong if not is_blank(each)}
            choices = task_keys.mixed(scores | {answers[0]: 1})
        if set(columns.choices) & set(COLUMN_NAMES.scored_choices) and not (choices.right or answers):
            raise ValueError(f"`{columns.choices[0]}` marks no choice as right")
    return _Task(record, fields, choices, answers, calls)


def _reading_of_numbers(tasks: Sequence[_Task], columns: ColumnRoles) -> str | None:
    with_choices = [task for task in tasks if task.choices.by_letter and not task.choices.right]
    readings = task_keys.readings_of_numbers([(each, task.choices) for task in with_choices for each in task.answers])
    if len(readings) > 1:
        name = columns.answers[0]
        raise ValueError(
            f"the numbers in `{name}` could mean different choices; say how to read them, with "
            + " or ".join(option(name, reading) for reading in readings)
        )
    return readings[0] if readings else None


def _right_letters(task: _Task, reading: str | None) -> list[str]:
    if task.choices.right or not (task.choices.by_letter and task.answers):
        return task.choices.right
    with _at(task.record.place):
        return task_keys.right_letters(task.answers, task.choices, reading)


def _request(task: _Task, columns: ColumnRoles, system_prompt: str | None, instruction: str) -> Fields:
    fields, first = task.fields, columns.questions[0]
    if task_requests.is_conversation(messages := task_requests.structured(fields.get(first))):
        items = task_requests.input_items(messages)
    else:
        given = [name for name in columns.questions if not is_blank(fields.get(name))] or [first]
        items = [{"role": "user", "content": "\n\n".join(text_of(fields.get(name), name) for name in given)}]
    question = next(item for item in reversed(items) if item.get("role") == "user")
    before = [text for text in _contexts(fields, columns) if text not in str(question["content"])]
    listed = "\n".join(f"{letter}. {choice}" for letter, choice in task.choices.by_letter.items())
    after = [listed, instruction] if listed else []
    if isinstance(question["content"], str):
        question["content"] = "\n\n".join([*before, question["content"], *after])
    else:
        question["content"][:0] = [{"type": "input_text", "text": text} for text in before]
        question["content"] += [{"type": "input_text", "text": text} for text in after]
    systems = [system_prompt] if system_prompt else []
    systems += [text_of(fields[name], name) for name in columns.systems if not is_blank(fields.get(name))]
    # Many chat templates take only one system message.
    if systems and items[0].get("role") == "system" and isinstance(items[0]["content"], str):
        systems.append(items.pop(0)["content"])
    items[:0] = [{"role": "system", "content": "\n\n".join(systems)}] if systems else []
    return {"input": items} | task_requests.request_options({name: fields.get(name) for name in columns.options})


def _contexts(fields: Fields, columns: ColumnRoles) -> Iterator[str]:
    for name in (name for name in columns.contexts if not is_blank(fields.get(name))):
        value = fields[name]
        if isinstance(value, bytes) or (isinstance(value, dict) and "bytes" in value):
            raise ValueError(f"`{name}` is not text; a picture can be sent only as an `image_url` in `messages`")
        if isinstance(value, list) and all(isinstance(each, str) for each in value):
            value = "\n\n".join(value)
        if isinstance(value, dict | list):
            value = json.dumps(value, ensure_ascii=False, default=str)
        if is_passage(name, text := text_of(value, name)):
            yield f"{name}: {text}" if len(columns.contexts) > 1 else text


def _key(task: _Task, letters: list[str], *, picks_all: bool) -> Fields:
    choices = task.choices.by_letter
    key: Fields = {"choices": list(choices.values())} if choices else {}
    if task.calls is not None:
        return key | {"expected_tool_calls": task.calls}
    if letters and picks_all:
        return key | {"expected_answer": ", ".join(sorted(letters)), "all_of": sorted(letters)}
    accepted = [form for letter in letters for form in task_keys.forms_of_choice(letter, choices)] or task.answers
    if not accepted:
        return key
    if len(accepted) == 1 and accepted[0].lower() in _YES_OR_NO:
        accepted = [*accepted, _YES_OR_NO[accepted[0].lower()]]
    first, *others = dict.fromkeys(accepted)
    return {"expected_answer": first} | ({"also_accepted": others} if others else {}) | key


def _passage(task: _Task, columns: ColumnRoles) -> Fields:
    for name, value in leaves(task.fields):
        is_named = names_a_passage(name.rpartition(".")[2].removeprefix(METADATA))
        if (is_named or (name in columns.contexts and name in COLUMN_NAMES.contexts)) and is_passage(name, value):
            return {"passage_id": content_id(str(value).strip())}
    return {}


def _categories(fields: Fields, columns: ColumnRoles) -> Fields:
    short = {
        name: text
        for name, value in fields.items()
        if name not in columns.answers and isinstance(value, str | int | float) and not is_blank(value)
        if len(text := str(value).strip()) <= _LONGEST_CATEGORY
    }
    metadata = {name.removeprefix(METADATA): text for name, text in short.items() if name.startswith(METADATA)}
    named = {name: text for name, text in (metadata | short).items() if name in COLUMN_NAMES.categories}
    return named | ({"metadata": metadata} if metadata else {})


def _for_gyms_server(row: Fields, choices: Choices) -> Fields:
    if "expected_answer" not in row or "all_of" in row:
        raise ValueError("--resources-server needs one answer for each task; leave the option out")
    row = {name: value for name, value in row.items() if name not in ("also_accepted", "choices")}
    row["question"] = next(item["content"] for item in reversed(row[_REQUEST]["input"]) if item.get("role") == "user")
    # Gym's mcqa server reads these two, and would otherwise look for a boxed letter.
    options = [{letter: text} for letter, text in choices.by_letter.items()]
    return row | ({"options": options, "grading_mode": "lenient_answer_colon"} if options else {})


def _notes(tasks: Sequence[_Task], columns: ColumnRoles, file_name: str) -> Iterator[str]:
    if columns.unsent:
        has_keys = columns.answers or tasks[0].choices.right
        advice = f"{option('NAME', 'context')} sends one" + ("" if has_keys else ", and NAME=answer makes it the key")
        yield f"these columns of {file_name} are not sent: {some_of(columns.unsent, 30)}; {advice}"
    if doubtful := [task for task in tasks if task.answers and _REWRITTEN.fullmatch(task.answers[0])]:
        place, answer = doubtful[0].record.place, doubtful[0].answers[0]
        yield f"{place}: the answer {answer} may have been rewritten by a spreadsheet, so check it"
