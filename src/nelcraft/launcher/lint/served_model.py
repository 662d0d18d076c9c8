"""What is known about the model under test: from its files, from what `new` noted about them, or from its name."""

from typing import NamedTuple

from nelcraft.base.errors import NelcraftError
from nelcraft.catalog.engines import served_model
from nelcraft.catalog.families import FAMILIES, Family, Thinks
from nelcraft.checkpoints.facts import CheckpointFacts, read_facts
from nelcraft.checkpoints.source import ModelSource, parse_source
from nelcraft.config.tree import Node
from nelcraft.launcher.lint.footnotes import CheckpointNote, note_lines, read_note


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
