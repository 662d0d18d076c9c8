"""Whether a reply is right, by each of our graders. A nearby number is wrong, and so is a list of the choices."""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nelcraft.runner.answers import (
    MARK,
    as_json,
    as_number,
    final_number,
    json_in,
    marked,
    normal,
    unwrapped,
    visible,
    words,
)
from nelcraft.runner.job import AUTO, EXACT, JUDGE, REQUEST, Json

NUMBER, MATH, CONTAINS, REGEX, JSON, TOOL_CALLS = "number", "math", "contains", "regex", "json", "tool-calls"
_KEY_FIELDS = ("expected_answer", "expected_tool_calls", "all_of")
_LATEX = re.compile(r"\\(?:[dt]?frac|sqrt|pi|infty|cdot|times|left|begin|sin|cos|tan|log|ln|pm)(?![a-z])|\w\^[\w{(]")
_WORD_OUTSIDE_LATEX = re.compile(r"(?<![\\{a-zA-Z])[a-zA-Z]{3}")
_CHOICE = re.compile(r"^\(?([A-Z])[.):]\s+(.+)$", re.MULTILINE)
# The answers of a file are its labels if there are no more than these, and each occurs twice on average.
_MOST_LABELS = 30
# In words. A longer reply is free text.
_LONGEST_LABEL = 4
_FILLERS = frozenset(words("answer final boxed option choice the it is could might be or and either maybe perhaps"))


class Reply(NamedTuple):
    text: str
    # Each has a name and arguments.
    calls: Sequence[Json] = ()


class Referral(NamedTuple):
    """What a rule cannot decide, and math-verify or the judge must."""

    to: str
    question: str
    keys: tuple[str, ...]
    answer: str


class Grade(NamedTuple):
    is_right: bool | Referral
    # The answer that the reply gives.
    answer: str | None


def has_key(row: Json) -> bool:
    return any(row.get(name) is not None for name in _KEY_FIELDS)


def keys_of(row: Json) -> list[str]:
    return [str(key) for key in (row.get("expected_answer"), *row.get("also_accepted", ())) if key is not None]


def calls_as_text(calls: Sequence[Json]) -> str:
    return "; ".join(sorted(f"{call.get('name')}({_tidy(call.get('arguments'))})" for call in calls))


class Grader:
    """For the tasks of one file. `verifier` has the grader's name, and whether letter case counts."""

    def __init__(self, verifier: Json, rows: Sequence[Json]) -> None:
        self.name, _, self.pattern = verifier.get("grader", EXACT).partition(":")
        self._case_sensitive = bool(verifier.get("case_sensitive"))
        self._keys = {normal(key) for row in rows for key in keys_of(row)[:1]}
        self._has_mathematics = any(_LATEX.search(key) and as_json(key) is None for key in self._keys)
        self._has_labels = 1 < len(self._keys) <= min(_MOST_LABELS, len(rows) / 2)

    def kind_of(self, row: Json) -> str:
        """The rule for this task. `auto` chooses it from the key."""
        keys = keys_of(row)
        if row.get("expected_tool_calls") is not None:
            return TOOL_CALLS
        if not keys or "all_of" in row:
            return EXACT
        if self.name != AUTO:
            return str(self.name)
        if self._has_mathematics and not _choices(row) and not any(map(_WORD_OUTSIDE_LATEX.search, keys)):
            return MATH
        if all(as_number(key) is not None for key in keys):
            return NUMBER
        return JSON if all(isinstance(as_json(key), dict | list) for key in keys) else EXACT

    def grade(self, reply: Reply, row: Json) -> Grade:
        text, kind = visible(reply.text), self.kind_of(row)
        if kind == TOOL_CALLS:
            return _by_calls(Reply(text, reply.calls), row["expected_tool_calls"])
        readings, wanted = [text, *marked(text)], set(map(self._normal, keys_of(row)))
        answer = readings[-1] or None
        if "all_of" in row:
            return Grade(names_all_of(answer or "", row["all_of"], row.get("choices", [])), answer)
        if not text or (self._normal(text) not in wanted and self._is_a_list_of_the_choices(text, row)):
            return Grade(False, answer)
        if kind != REGEX and (right := next((each for each in readings if self._normal(each) in wanted), None)):
            return Grade(True, right)
        return _RULES[kind](self, text, row) if kind in _RULES else Grade(False, answer)

    def agreement(self, reply: Reply, row: Json) -> Grade:
        """Whether the reply means the same as the reference, which stands in the row as its key."""
        text, reference = visible(reply.text), row["expected_answer"]
        if reply.calls or row.get("expected_tool_calls"):
            return _by_calls(Reply(text, reply.calls), row.get("expected_tool_calls", ()))
        # Two models that say nothing have not shown that they agree.
        if not text or not reference:
            return Grade(False, text or None)
        if text == reference or self.name == EXACT:
            return Grade(self._normal(text) == self._normal(reference), text)
        if found := [part for _, part in json_in(reference) if len(part) > len(reference) / 2]:
            return self._json(text, {"expected_answer": found[0]})
        ours, theirs = (_as_letter(_gist(each), _choices(row)) for each in (text, reference))
        is_same = self._normal(ours).split() == self._normal(theirs).split() or _is_one_number(ours, theirs)
        are_labels = max(len(ours.split()), len(theirs.split())) <= _LONGEST_LABEL and len(ours + theirs) < 80
        if is_same or are_labels or self.name != JUDGE:
            return Grade(is_same, ours)
        return Grade(Referral(JUDGE, _conversation(row), (reference,), text), ours)

    def _normal(self, text: str) -> str:
        return normal(text, self._case_sensitive)

    def _number(self, text: str, row: Json) -> Grade:
        if (value := final_number(text, _question(row))) is None:
            return Grade(False, _final(text))
        shown = f"{value.numerator / value.denominator:.15g}" if abs(value) < 10**15 else _final(text)
        return Grade(value in map(as_number, keys_of(row)), shown)

    def _math(self, text: str, row: Json) -> Grade:
        keys, answer = keys_of(row), _final(text)
        are_numbers = None not in map(as_number, keys)
        is_prose = _WORD_OUTSIDE_LATEX.search(answer) and not re.search(r"[\\^]", answer)
        if are_numbers and (is_prose or as_number(answer) is not None):
            return self._number(text, row)
        formulas = re.findall(r"\$+([^$]+)\$+|\\[(\[](.+?)\\[)\]]", answer.splitlines()[-1] if answer else "")
        # Several formulas make a set, which equals no single answer.
        answer = ", ".join(map("".join, formulas)) or answer
        return Grade(bool(answer) and Referral(MATH, "", tuple(keys), answer), answer or None)

    def _contains(self, text: str, row: Json) -> Grade:
        answer = self._normal(_final(text))
        found = (_phrase(self._normal(key)).search(answer) for key in keys_of(row))
        return Grade(any(each and not self._is_hedged(each, row) for each in found), _final(text))

    def _regex(self, text: str, row: Json) -> Grade:
        """With a pattern of its own, that finds the answer in the reply. Otherwise the keys are patterns."""
        flags = re.MULTILINE | (0 if self._case_sensitive else re.IGNORECASE)
        if not self.pattern:
            searches = (re.search(key, each, flags) for each in (_final(text), text) for key in keys_of(row))
            found = next(filter(None, searches), None)
            return Grade(bool(found and not self._is_hedged(found, row)), found[0] if found else _final(text))
        if not (matches := list(re.finditer(self.pattern, text, flags))):
            return Grade(False, None)
        answer = next(filter(None, matches[-1].groups()), matches[-1][0])
        is_key = any(self._normal(answer) == self._normal(key) or _is_one_number(answer, key) for key in keys_of(row))
        return Grade(is_key and not _is_an_alternative(matches[-1]), answer)

    def _json(self, text: str, row: Json) -> Grade:
        marks = [] if as_json(text) is not None else list(MARK.finditer(text))
        found = list(json_in(text[marks[-1].end() :] if marks else text)) or list(json_in(text))
        if not found or any(value != found[0][0] for value, _ in found):
            return Grade(False, _final(text))
        return Grade(found[0][0] in map(as_json, keys_of(row)), _tidy(found[0][1]))

    def _judge(self, text: str, row: Json) -> Grade:
        return Grade(Referral(JUDGE, _conversation(row), tuple(keys_of(row)), text), _final(text))

    def _is_a_list_of_the_choices(self, text: str, row: Json) -> bool:
        """Whether, from its first mark on, it names each choice equally often and says nothing else."""
        choices = _choices(row)
        first = MARK.search(text)
        said = normal(text[first.start() :] if first else text)
        for names in (list(map(normal, choices)), list(map(normal, choices.values())), self._labels):
            counts = Counter(_phrase(*names).findall(said)) if len(names) > 1 else Counter()
            if counts and len(counts) == len(names) and len(set(counts.values())) == 1:
                return set(words(said)) <= _FILLERS.union(*map(words, [*names, *choices, *choices.values()]))
        return False

    @property
    def _labels(self) -> list[str]:
        return list(self._keys) if self._has_labels and not (self.name == REGEX and not self.pattern) else []

    def _is_hedged(self, found: re.Match[str], row: Json) -> bool:
        """Whether the text around a match also names another choice, or most of the file's answers."""
        choices, own = _choices(row), set(map(normal, keys_of(row)))
        rest = normal(f"{found.string[: found.start()]} ; {found.string[found.end() :]}")
        others = [
            normal(name)
            for letter, text in choices.items()
            if not own & {normal(letter), normal(text)} and found[0].upper() != letter
            # "a" and "I" are also words.
            for name in (text, *[letter] * (letter not in "AI" or len(choices) == 2))
        ]
        named = {key for key in self._keys - own if key in rest and _phrase(key).search(rest)}
        has_rival = bool(others and _phrase(*others).search(rest)) or bool(named and self._has_labels and not choices)
        return has_rival or _is_an_alternative(found) or len(named) > max(len(self._keys) / 2, 1)


_RULES: dict[str, Callable[[Grader, str, Json], Grade]] = {
    NUMBER: Grader._number,
    MATH: Grader._math,
    CONTAINS: Grader._contains,
    REGEX: Grader._regex,
    JSON: Grader._json,
    JUDGE: Grader._judge,
}


def names_all_of(answer: str, letters: list[str], choices: list[str]) -> bool:
    """Whether an answer names each right choice and no other, in any order. A choice's text may follow its letter."""
    for index, text in sorted(enumerate(choices), key=lambda each: -len(each[1])):
        letter = chr(ord("A") + index)
        answer = re.sub(rf"(?i)\b{letter}[.):]\s*{re.escape(text.rstrip('.'))}", f"{letter} ", answer)
    return set(re.sub(r"\band\b|[\W_]", "", answer).upper()) == set(letters)


def _by_calls(reply: Reply, expected: Sequence[Json]) -> Grade:
    """In any order. Where no call is expected, the reply must say something."""

    def meaning(call: Json) -> tuple[object, object]:
        arguments = _tidy(call.get("arguments"))
        return call.get("name"), arguments if (value := as_json(arguments)) is None else value

    made, wanted = list(map(meaning, reply.calls)), list(map(meaning, expected))
    is_same = len(made) == len(wanted) and all(made.count(call) == wanted.count(call) for call in wanted)
    return Grade(is_same and bool(made or reply.text), calls_as_text(reply.calls) or reply.text or None)


def _tidy(arguments: object) -> str:
    """JSON on one line and with sorted keys, or the text as it is if it is not JSON."""
    try:
        value = json.loads(arguments.strip() or "{}") if isinstance(arguments, str) else arguments or {}
        return json.dumps(value, sort_keys=True, ensure_ascii=False).encode(errors="replace").decode()
    except (ValueError, RecursionError):
        return str(arguments)


def _final(text: str) -> str:
    return [text, *marked(text)][-1]


def _gist(text: str) -> str:
    """The short answer with which a reply ends, or else all of it. A heading in an essay is no answer."""
    answer = _final(text)
    ends_with_it = answer and not words(text.rpartition(answer)[2].replace("</answer>", ""))
    return answer if ends_with_it and answer != text and len(words(answer)) <= _LONGEST_LABEL else _plain(text)


def _as_letter(answer: str, choices: dict[str, str]) -> str:
    said = words(answer)
    named = (letter for letter, text in choices.items() if said in map(words, (letter, text, f"{letter} {text}")))
    return next(named, answer)


def _plain(text: str) -> str:
    return unwrapped(text)[-1].rstrip("!")


def _is_one_number(one: str, other: str) -> bool:
    return as_number(one) is not None and as_number(one) == as_number(other)


def _phrase(*texts: str) -> re.Pattern[str]:
    """Any of these as whole words, so that 42 is not found in 142, -42 or 42.5. Chinese and Japanese have no spaces."""
    either = "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
    letter = r"[^\W\u3040-\u9fff]"
    return re.compile(rf"(?<!{letter})(?!(?<=[-.])\d|(?<=\d[,/])\d)(?:{either})(?!{letter}|(?<=\d)[.,/]\d)")


def _is_an_alternative(found: re.Match[str]) -> bool:
    before, after = found.string[: found.start()], found.string[found.end() :]
    return bool(re.search(r"(?i)\b(?:or|not)\W*$", before[-20:]) or re.match(r"(?i)[^\w.\n]*or\b", after))


def _text_of(item: Json) -> str:
    content = item.get("content") or item.get("output") or item.get("arguments") or ""
    return content if isinstance(content, str) else " ".join(part.get("text", "") for part in content)


def _items(row: Json) -> list[Json]:
    request = row[REQUEST]
    given = [{"role": "user", "content": request["input"]}] if isinstance(request["input"], str) else request["input"]
    return [*[{"role": "system", "content": request.get("instructions")}] * bool(request.get("instructions")), *given]


def _question(row: Json) -> str:
    return next((_text_of(item) for item in reversed(_items(row)) if item.get("role") == "user"), "")


def _conversation(row: Json) -> str:
    return "\n\n".join(f"{item.get('role') or item.get('type')}: {_text_of(item)}" for item in _items(row))


def _choices(row: Json) -> dict[str, str]:
    """By letter, as the question lists them."""
    found = dict(_CHOICE.findall(_question(row)))
    return found if {"A", "B"} <= found.keys() else {}
