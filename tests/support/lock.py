"""The lock that `make lock` writes."""

import re
from pathlib import Path

LOCK = (Path(__file__).resolve().parents[2] / "requirements.lock").read_text()
LOCKED_AT = re.search(r"make lock AS_OF=(\S+)", LOCK)[1]
