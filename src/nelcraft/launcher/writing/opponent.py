"""Checking that a head-to-head opponent ran with the context and sampling that the candidate will get."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from nelcraft.base.errors import NelcraftError
from nelcraft.base.wording import excerpt
from nelcraft.catalog.engines import ENGINES, engine_of, flag_number
from nelcraft.config.inputs import Inputs
from nelcraft.launcher.launched import jobs_by_id
from nelcraft.model.fields import mapping_at
from nelcraft.readers.launcher.jobs import JobFolder
from nelcraft.serving.model import KnownModel
from nelcraft.serving.server_args import Arguments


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
