"""The deliverables that a GDPVal config compares with or grades: from a manifest, or from a finished run.

A head-to-head opponent must have run with the context and the sampling that the candidate will get.
"""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nelcraft.base.errors import NelcraftError
from nelcraft.base.wording import excerpt
from nelcraft.catalog.benchmarks import BASELINE_ID
from nelcraft.catalog.engines import ENGINES, engine_of, flag_number
from nelcraft.config.inputs import Inputs
from nelcraft.config.stored import validate, without_blanks
from nelcraft.config.yaml_file import load_yaml
from nelcraft.launcher.launched import jobs_by_id
from nelcraft.model.fields import mapping_at
from nelcraft.readers.job_folder import JobFolder
from nelcraft.serving.model import KnownModel
from nelcraft.serving.server_args import Arguments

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


def check_opponent(run: str | Path, deliverables: str, model: KnownModel, inputs: Inputs) -> list[str]:
    """Refuses each difference, since the judge would blame it on the model. Returns the notes."""
    theirs = _setup(*_saved_configs(run, Path(deliverables)))
    ours = {
        "--context": model.context,
        "--temperature": model.given.temperature,
        "--top-p": model.given.top_p,
        "--thinking": dict(model.thinking),
    }
    for option, value in theirs.items():
        if value != ours[option]:
            was, now = (excerpt(json.dumps(each, default=str), 100) for each in (value, ours[option]))
            inputs.refuse(
                "--against",
                f"the baseline ran with {option} {was}, but this run would use {now}; "
                "give the baseline's value, or run the baseline again",
            )
    if unknown := [option for option in ours if option not in theirs]:
        return [f"the baseline's {', '.join(unknown)} could not be read here, so check that this run uses the same"]
    return []


def _saved_configs(run: str | Path, deliverables: Path) -> tuple[Any, Any]:
    """The launcher's and the evaluator's: from the job's artifacts, or else from the launcher's record of that id."""
    artifacts = next((it for it in deliverables.parents if it.name == "artifacts"), deliverables.parent.parent)
    job = JobFolder(artifacts, artifacts / "results.yml")
    launcher = job.launcher_config
    if not isinstance(launcher, dict):
        with suppress(NelcraftError):
            launcher = jobs_by_id(str(run))[0].config
    return launcher, job.evaluator_config


def _setup(launcher: Any, evaluator: Any) -> dict[str, Any]:
    """By the option that sets each value. A job that only graded did not make its deliverables, so it says nothing."""
    section = mapping_at(launcher, "gdpval") or mapping_at(evaluator, "config.params.extra.gdpval")
    if section.get("judge_only"):
        return {}
    shared = mapping_at(launcher, "evaluation.nemo_evaluator_config")
    params = {**mapping_at(shared, "config.params"), **mapping_at(evaluator, "config.params")}
    found = {
        "--context": section.get("context_tokens") or _served_context(mapping_at(launcher, "deployment")),
        "--temperature": params.get("temperature"),
        "--top-p": params.get("top_p"),
        "--thinking": mapping_at(shared, "target.api_endpoint.adapter_config.params_to_add") if shared else None,
    }
    return {option: value for option, value in found.items() if value is not None}


def _served_context(deployment: Mapping[str, Any]) -> int | None:
    """For a run whose config was written by hand."""
    command = f"{deployment.get('command') or ''} {deployment.get('extra_args') or ''}"
    engine = engine_of(command) or ENGINES.get(str(deployment.get("type")))
    try:
        return flag_number(Arguments.parse(engine, command).value("context")) if engine else None
    except ValueError:  # an unclosed quotation mark
        return None
