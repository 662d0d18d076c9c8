"""The comments at the end of a config, in which `new` records facts that lint cannot look up later."""

import json
import re
from typing import ClassVar, Literal, TypeVar

import msgspec

from nelcraft.checkpoints.shape import Shape
from nelcraft.config.tree import Node


class CheckpointNote(msgspec.Struct):
    opening: ClassVar[str] = "What `nelcraft new` read from the checkpoint, so that lint can check your edits:"
    format: Literal[1]
    # The note no longer applies when the config serves another model.
    model: str
    family: str | None = None
    context: int | None = None
    vision: bool | None = None
    shape: Shape = Shape()


class NodeNote(msgspec.Struct):
    opening: ClassVar[str] = "The size of a node, from the site profile:"
    format: Literal[1]
    # The note no longer applies when the job runs on another partition.
    partition: str
    gpu_memory_gb: float | None = None
    cpus: int | None = None


Note = TypeVar("Note", CheckpointNote, NodeNote)


def note_lines(note: CheckpointNote | NodeNote) -> list[str]:
    fields = msgspec.to_builtins(note)
    if "shape" in fields:
        fields["shape"] = {key: value for key, value in fields["shape"].items() if value != getattr(Shape(), key)}
    return [note.opening, json.dumps(fields)]


def read_note(text: str, kind: type[Note]) -> Note | None:
    """None also for a damaged note or one of a later format. It is only a comment, and the job does not need it."""
    found = re.search(rf"^# {re.escape(kind.opening)}\s+# (.*)", text, re.MULTILINE)
    try:
        return msgspec.json.decode(found[1], type=kind) if found else None
    except msgspec.DecodeError:
        return None


def node_size(root: Node, text: str) -> NodeNote:
    """What is known about the nodes of the config's partition. `text` is that of the config's file."""
    partition, note = str(root.get("execution", "partition").text), read_note(text, NodeNote)
    return note if note and note.partition == partition else NodeNote(1, partition)
