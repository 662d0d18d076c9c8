"""For tasks without answers: the baseline's replies that stand in for the keys, and the file that hands them on."""

import asyncio
from pathlib import Path

import msgspec

from nelcraft.base.files import write_atomically
from nelcraft.runner.attempts import Attempt
from nelcraft.runner.grading import Reply, calls_as_text
from nelcraft.runner.job import JobError, Json
from nelcraft.runner.reading import visible

# In a row: which question its reference answers.
QUESTION = "_ng_question"
_SECONDS_BETWEEN_LOOKS = 0.05


class _Row(msgspec.Struct, gc=False, omit_defaults=True):
    expected_answer: str
    expected_tool_calls: list[Json] = []
    question: str = msgspec.field(default="", name=QUESTION)


class _File(msgspec.Struct):
    # The baseline is done with so many tasks, from the first on. None if it is done with all.
    settled: int | None
    rows: list[_Row]


def reply_of(attempt: Attempt) -> Reply:
    return Reply(attempt.text, [call.get("function") or {} for call in attempt.tool_calls])


def as_key(question: str, attempt: Attempt) -> Json:
    """The fields that make this reply the key of a row."""
    text, calls = reply_of(attempt)
    key: Json = msgspec.to_builtins(_Row(calls_as_text(calls) or visible(text), list(calls), question))
    return key


def hand_on(rollouts: Path | None, settled: int | None, target: Path) -> None:
    """Writes the references in the baseline's rows where the candidates read them. It may be adding a row just now."""
    lines = rollouts.read_bytes().split(b"\n")[:-1] if rollouts and rollouts.exists() else []
    try:
        rows = {row.question: row for row in map(msgspec.json.Decoder(_Row).decode, lines)}
    except msgspec.DecodeError as error:
        raise JobError(f"{rollouts} holds no references for tasks without answers ({error})") from None
    write_atomically(target, msgspec.json.encode(_File(settled, list(rows.values()))))


class HandedReferences:
    """A candidate's view of that file, which grows while the baseline runs."""

    def __init__(self, path: Path) -> None:
        self._path, self._version = path, (0, 0, 0)
        self._settled: int | None = 0
        self._rows: dict[str, _Row] = {}

    def get(self, question: str) -> Json | None:
        if question not in self._rows and self._path.exists():
            status = self._path.stat()
            if (version := (status.st_ino, status.st_mtime_ns, status.st_size)) != self._version:
                found = msgspec.json.decode(self._path.read_bytes(), type=_File)
                self._version, self._settled = version, found.settled
                self._rows = {row.question: row for row in found.rows}
        key: Json | None = msgspec.to_builtins(self._rows.get(question))
        return key

    async def wait_for(self, question: str, position: int) -> Json | None:
        """None if the baseline has given that task up."""
        if not self._path.exists():
            raise JobError(f"{self._path} is missing; `nelcraft launch STUDY` writes it from the baseline's replies")
        while (key := self.get(question)) is None and self._settled is not None and position >= self._settled:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        return key
