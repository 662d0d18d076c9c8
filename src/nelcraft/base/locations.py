"""Where nelcraft's own files are."""

import os
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
SCHEMAS = PACKAGE / "schemas"
# A wheel carries .agents/ inside the package; a checkout has it at the top.
AGENTS = PACKAGE / "agents" if (PACKAGE / "agents").is_dir() else PACKAGE.parents[1] / ".agents"
SKILL = AGENTS / "skills" / "evaluation"


def cache_dir() -> Path:
    """The folder for what nelcraft installs or fetches."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("NELCRAFT_CACHE") or user_cache_path("nelcraft")).absolute()
