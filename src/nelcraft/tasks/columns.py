"""What each column of a question file is for: by its name, by its values, or as the user says with --columns."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from nelcraft.base.locations import PACKAGE
from nelcraft.base.spreadsheet import field_name
from nelcraft.base.wording import excerpt, some_of
from nelcraft.model.fields import Fields, field_at
from nelcraft.readers.content import is_passage, names_a_passage
from nelcraft.tasks.keys import READINGS, final_answer, is_blank, whole_number
from nelcraft.tasks.requests import is_conversation, structured, without_last_reply

COLUMN_ROLES = ("question", "context", "choices", "answer", *READINGS, "unused")
METADATA = "metadata_"
_LAST_REPLY = "last_reply"
# Set in a row that is a logged request. No column has this name, since `field_name` strips the underscore.
_LOGGED = "_logged"
_WORDS_IN_PROSE = 4


class ColumnNames(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The names that question files give their columns. `task_files.toml` explains them."""

    ids: tuple[str, ...]
    questions: tuple[str, ...]
    contexts: tuple[str, ...]
    systems: tuple[str, ...]
    request_options: tuple[str, ...]
    request_wrappers: tuple[str, ...]
    choices: tuple[str, ...]
    scored_choices: tuple[str, ...]
    one_choice: str
    distractor: str
    answers: tuple[str, ...]
    tool_calls: tuple[str, ...]
    answer_beside: dict[str, str]
    replies: tuple[str, ...]
    like_an_answer: str
    categories: tuple[str, ...]
    incidental: str
    media: str


COLUMN_NAMES = msgspec.toml.decode((PACKAGE / "catalog" / "task_files.toml").read_bytes(), type=ColumnNames)


@dataclass(frozen=True)
class ColumnRoles:
    questions: list[str]
    contexts: list[str]
    systems: list[str]
    # The tools and the format of the reply.
    options: list[str]
    choices: list[str]
    # Wrong choices, which are mixed with the answer.
    distractors: list[str]
    answers: list[str]
    # One of READINGS, if the user chose it.
    reading: str | None
    unsent: list[str]


def option(name: str, role: str) -> str:
    return f"--columns {shlex.quote(f'{excerpt(name, 60)}={role}')}"


def flat_fields(given: Fields) -> Fields:
    """By `field_name`, with a logged request, the metadata and a conversation's last reply as columns of their own."""
    fields = {field_name(name): value for name, value in given.items()}
    for wrapper in COLUMN_NAMES.request_wrappers:
        request = structured(fields.get(wrapper))
        request = structured(field_at(request, "body")) or request
        if isinstance(request, dict) and {"messages", "input", "prompt"} & request.keys():
            del fields[wrapper]
            fields |= {field_name(name): value for name, value in request.items()} | {_LOGGED: True}
    if _LOGGED in fields or ("model" in fields and fields.keys() & {"messages", "input"}):
        fields = _logged(fields)
    if isinstance(metadata := structured(fields.get("metadata")), dict):
        del fields["metadata"]
        fields |= {METADATA + field_name(str(name)): value for name, value in metadata.items()}
    if field_at(fields, "question.stem"):
        fields |= {"question": fields["question"]["stem"], "choices": fields["question"].get("choices")}
    for name in COLUMN_NAMES.questions:
        if is_conversation(messages := structured(fields.get(name))):
            fields[name], reply = without_last_reply(messages)
            fields |= {_LAST_REPLY: reply} if reply else {}
    return fields


def _logged(fields: Fields) -> Fields:
    """One log may hold requests to both of OpenAI's APIs."""
    if fields.get("previous_response_id"):
        raise ValueError("the request continues a conversation that only its server has; log the whole `input`")
    if str(fields.get("url")).endswith(("/embeddings", "/moderations")):
        raise ValueError("this request asks for no reply from a model; remove it")
    if "messages" not in fields and "input" in fields and "question" not in fields:
        fields["messages"] = fields.pop("input")
    if isinstance(fields.get("text"), dict):
        fields["response_format"] = fields.pop("text").get("format")
    return fields | {_LOGGED: True}


def find_columns(rows: Sequence[Fields], chosen: Mapping[str, str]) -> ColumnRoles:
    """`chosen` has the user's roles. Raises ValueError where a guess could change a prompt or a key."""
    names = [name for name in dict.fromkeys(name for row in rows for name in row) if name != _LOGGED]
    values = {name: [row[name] for row in rows if not is_blank(row.get(name))] for name in names}
    free = [name for name in names if name not in chosen and (values[name] or name in COLUMN_NAMES.answers)]
    is_log = any(_LOGGED in row for row in rows)

    def take(roles: Sequence[str], guess: Iterable[str]) -> list[str]:
        taken = [name for name in names if chosen.get(name) in roles] or list(guess)
        free[:] = [name for name in free if name not in taken]
        return taken

    questions = take(["question"], _questions(free))
    if not questions:
        raise ValueError(
            f"none of its columns ({some_of(names, 8)}) is known to hold the question; "
            f"name it with {option('NAME', 'question')}"
        )
    choices = take(["choices"], _choices(free))
    has_key_in_choices = bool(choices) and choices[0] in COLUMN_NAMES.scored_choices
    answers = take(["answer", *READINGS], () if has_key_in_choices else _answers(free, values, questions, choices))
    distractors = take([], () if choices else (n for n in free if re.fullmatch(COLUMN_NAMES.distractor, n)))
    contexts = [name for name in names if chosen.get(name) == "context" or (name in free and _is_context(name))]
    systems = take([], (name for name in COLUMN_NAMES.systems if name in free))
    options = take([], (name for name in COLUMN_NAMES.request_options if name in free))
    unsent = [name for name in free if name not in (*contexts, *COLUMN_NAMES.ids)]
    unknown = [name for name in unsent if not _is_incidental(name)]
    if not answers and not has_key_in_choices:
        _refuse_possible_answers(unsent, unknown, values, is_log=is_log)
    for name in () if is_log else unknown:
        if _may_be_needed(name, rows, questions):
            raise ValueError(
                f"the questions may need the column `{excerpt(name, 60)}`. Send it before each question with "
                f"{option(name, 'context')}, or leave it out with {option(name, 'unused')}"
            )
    reading = next((chosen[name] for name in answers if chosen.get(name) in READINGS), None)
    return ColumnRoles(questions, contexts, systems, options, choices, distractors, answers, reading, unsent)


def _questions(free: Sequence[str]) -> list[str]:
    found = [name for name in COLUMN_NAMES.questions if name in free]
    # As in Alpaca's files, where the input is what the instruction is about.
    return found[:2] if found[:2] == ["instruction", "input"] else found[:1]


def _choices(free: Sequence[str]) -> list[str]:
    listed = [name for name in (*COLUMN_NAMES.choices, *COLUMN_NAMES.scored_choices) if name in free]
    labels = {name: found[1] or found[2] for name in free if (found := re.fullmatch(COLUMN_NAMES.one_choice, name))}
    single = sorted(labels, key=lambda name: labels[name].zfill(3))
    return listed[:1] or (single if len(single) > 1 else [])


def _answers(
    free: Sequence[str], values: Mapping[str, list[Any]], questions: Sequence[str], choices: Sequence[str]
) -> Iterable[str]:
    """A generator, so that it refuses nothing once the user has named the column."""
    calls = [name for name in COLUMN_NAMES.tool_calls if name in free]
    found = [name for name in COLUMN_NAMES.answers if name in free]
    found = ["answer"] if "answer" in found else [name for name in found if values[name]] or found[:1]
    if len(found) > 1 and found != ["best_answer", "correct_answers"]:
        if any(values[name] != values[found[0]] for name in found):
            raise ValueError(f"`{found[0]}` or `{found[1]}` could be the answer; say which, as in {_as_key(found[0])}")
        found = found[:1]
    if found or calls:
        yield from (*found, *calls[:1])
    elif "label" in free:
        if not choices and all(whole_number(value) is not None for value in values["label"]):
            raise ValueError(
                "`label` holds numbers of classes, which a model cannot know. Put the classes' names there or, if the "
                f"questions ask for these numbers, add {_as_key('label')}"
            )
        yield "label"
    elif "solution" in free and all(final_answer(str(each)) or not _is_prose(each) for each in values["solution"]):
        yield "solution"
    elif (name := COLUMN_NAMES.answer_beside.get(questions[0])) in free and "model" not in free:
        yield str(name)


def _as_key(name: str) -> str:
    return option(name, "answer")


def _refuse_possible_answers(
    unsent: Sequence[str], unknown: Sequence[str], values: Mapping[str, list[Any]], *, is_log: bool
) -> None:
    """A log has many fields of its own, and its replies are no answers."""
    suspects = [name for name in unsent if re.search(COLUMN_NAMES.like_an_answer, name)]
    if not is_log:
        replies = [name for name in unsent if name in COLUMN_NAMES.replies and "model" not in unsent]
        suspects += [name for name in replies if not field_at(values[name][0], "choices")]
        suspects += [name for name in unknown if not name.startswith(METADATA)]
    if suspects := list(dict.fromkeys(suspects)):
        unused = " ".join(option(name, "unused") for name in suspects)
        raise ValueError(
            f"no column is known to hold the answers. If `{excerpt(suspects[0], 60)}` does, add {_as_key(suspects[0])}"
            f", and if the questions need it, {option(suspects[0], 'context')}. If there are no answers, add {unused}"
        )


def _is_context(name: str) -> bool:
    return name in COLUMN_NAMES.contexts or (names_a_passage(name) and not name.endswith("_id"))


def _is_incidental(name: str) -> bool:
    known = (*COLUMN_NAMES.categories, *COLUMN_NAMES.replies, _LAST_REPLY)
    return name in known or bool(re.fullmatch(COLUMN_NAMES.incidental, name))


def _may_be_needed(name: str, rows: Sequence[Fields], questions: Sequence[str]) -> bool:
    """Sentences, a table or a picture that the question does not hold already, or a column that it has a gap for."""
    if re.search(COLUMN_NAMES.like_an_answer, name):
        return False
    if name.startswith(METADATA) and not _is_context(name.removeprefix(METADATA)):
        return False
    pairs = [(row[name], str(row.get(questions[0]))) for row in rows if is_passage(name, row.get(name))]
    if any(f"{{{name}}}" in question.lower() for _, question in pairs):
        return True
    is_media = bool(re.match(COLUMN_NAMES.media, name))
    needed = [(is_media or _is_prose(value)) and str(value).strip() not in question for value, question in pairs]
    return sum(needed) * 2 > len(needed)


def _is_prose(value: object) -> bool:
    text = str(value)
    # Chinese and Japanese have no spaces.
    return len(text.split()) >= _WORDS_IN_PROSE or len(text.encode(errors="replace")) > 60
