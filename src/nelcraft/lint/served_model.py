"""What is known about the model under test: from its files if they are on this machine, and else from its name."""

from typing import NamedTuple

from nelcraft.catalog.engines import served_model
from nelcraft.catalog.families import Family, Thinks
from nelcraft.checkpoints.facts import CheckpointFacts, read_facts
from nelcraft.checkpoints.source import parse_source
from nelcraft.config.tree import Node
from nelcraft.errors import NelcraftError


class ServedModel(NamedTuple):
    facts: CheckpointFacts
    family: Family | None

    @property
    def thinks(self) -> Thinks | None:
        return self.family.thinks if self.family else self.facts.template_thinks


def model_under_test(root: Node) -> ServedModel:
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
    return ServedModel(facts, facts.family(*([source.name] if source else []), name.text))
