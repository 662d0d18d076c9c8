"""Whether a job may add to the rollouts that an earlier attempt left in its folder."""

import json
import sys
from typing import Any


def changed_settings(old: dict[str, Any], manifest: dict[str, Any]) -> list[str]:
    """A resume may run more tasks than before. Any other change would mix two setups in one score."""
    new = json.loads(json.dumps(manifest))
    changed = [key for key in new if key not in ("limit", "versions") and old.get(key) != new[key]]
    changed += ["nemo-gym"] * (old["versions"]["nemo-gym"] != new["versions"]["nemo-gym"])
    return changed + ["limit"] * ((new["limit"] or sys.maxsize) < (old["limit"] or sys.maxsize))
