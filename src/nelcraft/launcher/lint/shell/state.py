"""What is known of a running shell. A value carries marks for the parts that are unknown or secret."""

import re
from dataclasses import dataclass, field, replace

from nelcraft.config.text import UNKNOWN, UNKNOWN_PART, LimitError, Position, Text
from nelcraft.launcher.lint.shell.syntax import Syntax

MAX_VALUE_SIZE = 200_000
SECRET_MARK = re.compile(f"{UNKNOWN}secret_(\\w+?){UNKNOWN}")
# Ends a value that only some paths through the script give.
MAYBE = "__unknown0__"


def secret_mark(name: str) -> str:
    return f"{UNKNOWN}secret_{name}{UNKNOWN}"


def without_marks(text: str) -> str:
    """Without the marks, for a message."""
    return UNKNOWN_PART.sub("...", SECRET_MARK.sub(r"$\1", text.replace(MAYBE, "")))


def derived_from(place: Text, *sources: str) -> Text:
    """An unknown value that holds whatever secrets its sources held."""
    marks = dict.fromkeys(mark[0] for source in sources for mark in SECRET_MARK.finditer(source))
    return place.stand_in("".join(marks) or UNKNOWN)


def joined(words: list[Text], place: Text, separator: str = " ") -> Text:
    spaced = [part for word in words for part in (place.stand_in(separator), word)]
    return Text.glue(spaced[1:] or [place.stand_in("")])


def check_size(values: list[Text]) -> None:
    if sum(len(value) + 5 for value in values) > MAX_VALUE_SIZE:
        raise LimitError(f"{values[0].at().file}: a shell value grows past {MAX_VALUE_SIZE:,} characters; shorten it")


@dataclass
class ShellState:
    # A plain variable is a list of one; the positional parameters are `@`.
    variables: dict[str, list[Text]] = field(default_factory=dict)
    exported: set[str] = field(default_factory=set)
    functions: dict[str, Syntax] = field(default_factory=dict)
    # Where tracing was turned on, if it is on along any path to here.
    tracing: Position | None = None
    export_all: bool = False
    # `set -u`, if it is on along every path to here.
    refuses_unset: bool = False
    exited: bool = False

    @classmethod
    def of(cls, environment: dict[str, Text]) -> "ShellState":
        return cls({name: [value] for name, value in environment.items()}, set(environment))

    @property
    def environment(self) -> dict[str, Text]:
        return {name: values[0] for name, values in self.variables.items() if name in self.exported and values}

    def copy(self) -> "ShellState":
        return replace(
            self, variables=dict(self.variables), exported=set(self.exported), functions=dict(self.functions)
        )

    def child(self) -> "ShellState":
        """The state in which a new bash starts."""
        return replace(ShellState.of(self.environment), tracing=self.tracing if "SHELLOPTS" in self.exported else None)

    def either(self, other: "ShellState") -> "ShellState":
        """The state after one of two paths."""
        if self.exited != other.exited:
            return other if self.exited else self
        names = self.variables | other.variables
        return replace(
            self,
            variables={name: _either(self.variables.get(name, []), other.variables.get(name, [])) for name in names},
            exported=self.exported | other.exported,
            functions=self.functions | other.functions,
            tracing=self.tracing or other.tracing,
            refuses_unset=self.refuses_unset and other.refuses_unset,
        )


def _either(one: list[Text], other: list[Text]) -> list[Text]:
    if one == other:
        return one
    if len(one) == len(other) == 1:
        shorter, longer = sorted((one[0], other[0]), key=len)
        lost = [longer.stand_in(mark[0]) for mark in SECRET_MARK.finditer(shorter) if mark[0] not in longer]
        return [_doubted(Text.glue([longer, *lost]))]
    in_both = set(one) & set(other)
    in_any = {value.removesuffix(MAYBE): value for value in (*one, *other)}
    return [value if value in in_both else _doubted(value) for value in in_any.values()]


def _doubted(value: Text) -> Text:
    return value if value.endswith(MAYBE) else Text.glue([value, value.stand_in(MAYBE)])
