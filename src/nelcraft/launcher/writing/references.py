"""The deliverables that a config compares with or grades: from a manifest, or from a finished run."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from nelcraft.base.errors import NelcraftError
from nelcraft.catalog.gdpval import BASELINE_ID
from nelcraft.config.inputs import Inputs
from nelcraft.config.stored import validate, without_blanks
from nelcraft.config.yaml_file import load_yaml
from nelcraft.launcher.launched import jobs_by_id

BASELINE_ANCHOR = 1000
_WAY_DOWN = ("nemo_gym.0", "artifacts", "gdpval", "deliverables_cache")
_INVOCATION_FOLDER = re.compile(r"\d{8}_\d{6}-[0-9a-f]{16}")


@dataclass(frozen=True)
class Reference:
    id: str
    deliverables: str
    elo: float
    source: str


def read_manifest(path: Path, inputs: Inputs) -> list[Reference]:
    data = without_blanks(load_yaml(path))
    validate(data, "reference-manifest", str(path))
    references = []
    for name, entry in data["references"].items():
        label = f"references.{name}"
        if name == BASELINE_ID:
            inputs.refuse(label, "this id marks a head-to-head run; use --against for that, or choose another id")
        if math.isnan(entry["elo"]):
            inputs.refuse(f"{label}.elo", "must be a number")
        beside = path.parent / entry["deliverables"]
        deliverables = deliverables_of(
            f"{label}.deliverables", beside if beside.exists() else entry["deliverables"], inputs
        )
        source = inputs.text(f"{label}.source", " ".join(entry["source"].split()))
        references.append(Reference(name, deliverables, entry["elo"], source))
    return references


def baseline_reference(run: str | Path, inputs: Inputs) -> Reference:
    source = "an arbitrary anchor: only the difference from it is meaningful"
    return Reference(BASELINE_ID, deliverables_of("--against", run, inputs), BASELINE_ANCHOR, source)


def deliverables_of(label: str, run: str | Path, inputs: Inputs) -> str:
    """The folder of task_* folders. If it exists only on the cluster, preflight checks it later."""
    path = Path(run)
    try:
        if path.exists():
            folder = _search(path.resolve())
        else:
            folder = _by_layout(path if path.is_absolute() else jobs_by_id(str(run))[0].folder)
    except NelcraftError as error:
        inputs.refuse(label, str(error))
        return ""
    return inputs.path(label, folder)


def _search(path: Path) -> Path:
    top = path if path.is_dir() else path.parent
    for depth in range(len(_WAY_DOWN) + 1):
        found = sorted({task.parent for task in top.glob("*/" * depth + "task_*") if task.is_dir()})
        if len(found) > 1:
            raise NelcraftError(f"{path} holds several sets of deliverables, such as {found[0]}; name one")
        if found:
            return found[0]
    raise NelcraftError(
        f"{path} holds no deliverables (task_* folders); give a GDPVal run's id, or the folder in which it ran"
    )


def _by_layout(path: Path) -> Path:
    if _INVOCATION_FOLDER.fullmatch(path.name):
        return path.joinpath(*_WAY_DOWN)
    if path.name in _WAY_DOWN[:2]:
        return path.joinpath(*_WAY_DOWN[_WAY_DOWN.index(path.name) + 1 :])
    return path
