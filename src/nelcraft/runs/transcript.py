"""What an episode's transcript shows, read without decoding more of it than needed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from nelcraft.harnesses.jsonl import decode
from nelcraft.model.fields import field_at

# All that GDPVal writes in a row that judges an earlier deliverable again.
REUSE_NOTICE = "Judge-only mode:"


class _Item(msgspec.Struct):
    type: Any = None
    role: Any = None
    name: Any = None
    content: Any = None

    @property
    def assistant_text(self) -> str:
        if self.role != "assistant":
            return ""
        if isinstance(self.content, list):
            return "".join(str(field_at(part, "text") or "") for part in self.content)
        return str(self.content or "")

    @property
    def shows_reasoning(self) -> bool:
        thought, closed, _ = self.assistant_text.partition("</think>")
        tagged = bool(closed) or "<think>" in thought
        return self.type == "reasoning" or (tagged and bool(thought.rpartition("<think>")[2].strip()))


@dataclass(frozen=True)
class Transcript:
    reasons: bool
    last_tool: str | None


def read_transcript(output: list[msgspec.Raw]) -> Transcript | None:
    """None when the row has no transcript of its own."""
    first = next(_items(output), None)
    if first is None or first.assistant_text.startswith(REUSE_NOTICE):
        return None
    # The last few items are enough to see how the episode ended.
    calls = (str(item.name) for item in _items(output[:-20:-1]) if item.type == "function_call")
    return Transcript(any(item.shows_reasoning for item in _items(output)), next(calls, None))


def _items(output: Iterable[msgspec.Raw]) -> Iterator[_Item]:
    for raw in output:
        if (text := bytes(raw)).startswith(b"{"):
            yield decode(text, _Item)
