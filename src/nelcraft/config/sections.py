"""The top-level sections in which nelcraft's own templates keep their settings."""

from collections.abc import Iterator

from nelcraft.config.text import Fault
from nelcraft.config.tree import Node
from nelcraft.formats import UnknownFormatError, require_known

LATEST_FORMATS = {"gdpval": 1, "suite": 1, "gym": 2}
# The programs that a template carries for its job: the text of each file, by its path.
JOB_FILES = "job_files"


def own_section(root: Node) -> tuple[str, Node] | None:
    """The section's name and content, if the config was made from one of the templates."""
    sections = ((name, root.get(name)) for name in LATEST_FORMATS)
    return next(((name, node) for name, node in sections if node.entries.keys() & {"format", "context_tokens"}), None)


def format_faults(root: Node) -> Iterator[Fault]:
    if section := own_section(root):
        name, version = section[0], section[1].get("format")
        try:
            require_known(version.value if version.known else None, LATEST_FORMATS[name], f"the `{name}` section")
        except UnknownFormatError as error:
            yield Fault("config-format", version.at, str(error))
