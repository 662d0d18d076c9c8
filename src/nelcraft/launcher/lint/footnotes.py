"""The comments that end a config, in which `new` records the model and the node for lint, which cannot look them up."""

import json
import re
from typing import ClassVar, Literal, NamedTuple, TypeVar

import msgspec

from nelcraft.base.errors import NelcraftError
from nelcraft.catalog.engines import served_model
from nelcraft.catalog.families import FAMILIES, Family, Thinks
from nelcraft.checkpoints.model_files import ModelSource, parse_source
from nelcraft.checkpoints.serving_facts import CheckpointFacts, Shape, read_facts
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


class ModelUnderTest(NamedTuple):
    facts: CheckpointFacts
    family: Family | None

    @property
    def thinks(self) -> Thinks | None:
        return self.family.thinks if self.family else self.facts.template_thinks


def checkpoint_note(source: ModelSource, model: ModelUnderTest) -> list[str]:
    """Comment lines for a config whose checkpoint lint may not be able to read. Empty if nothing is known."""
    facts, family = model
    if facts.model_type is None:
        return []
    name = family.name if family else None
    return note_lines(CheckpointNote(1, source.location, name, facts.context, facts.vision, facts.shape))


def model_under_test(root: Node, text: str) -> ModelUnderTest:
    """`text` is that of the config's file."""
    deployment = root.get("deployment")
    is_served = deployment.get("type").value != "none"
    location = served_model({key: node.text for key, node in deployment.entries.items()}) if is_served else None
    name = deployment.get("served_model_name") if is_served else root.get("target", "api_endpoint", "model_id")
    source, facts = None, CheckpointFacts()
    try:
        source = parse_source(location) if location else None
        # Lint opens no connection, and a relative path is not what the job will see.
        if source and source.location.startswith("/"):
            facts = read_facts(source)
    except (NelcraftError, OSError, ValueError):
        pass  # preflight reports a checkpoint that cannot be read
    if facts.model_type is None and (note := read_note(text, CheckpointNote)) and note.model == location:
        facts = CheckpointFacts(context=note.context, vision=note.vision, shape=note.shape)
        return ModelUnderTest(facts, FAMILIES.get(note.family or ""))
    return ModelUnderTest(facts, facts.family(*([source.name] if source else []), name.text))
