"""Checking that a head-to-head opponent ran with the context and sampling that the candidate will get."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from nelcraft.assemble.inputs import Inputs
from nelcraft.assemble.model import KnownModel
from nelcraft.config.yaml_file import load_yaml
from nelcraft.errors import NelcraftError
from nelcraft.execute.launched import jobs_by_id
from nelcraft.model.fields import field_at, mapping_at
from nelcraft.wording import excerpt

_EVALUATOR = "evaluation.nemo_evaluator_config"


def check_opponent(run: str | Path, deliverables: str, model: KnownModel, inputs: Inputs) -> list[str]:
    """Refuses each difference, since the judge would blame it on the model. Returns the notes."""
    theirs = _setup(_saved_config(run, Path(deliverables)))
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
        return [
            f"the baseline's saved config could not be read here, so check that it had the same {', '.join(unknown)}"
        ]
    return []


def _saved_config(run: str | Path, deliverables: Path) -> Mapping[str, Any]:
    """The launcher's config: from the job's artifacts, or else from the launcher's record of that id."""
    with suppress(NelcraftError):
        saved = load_yaml(deliverables.parent.parent / "metadata.yaml")
        return mapping_at(saved, "launcher_resolved_config")
    with suppress(NelcraftError):
        return jobs_by_id(str(run))[0].config
    return {}


def _setup(config: Mapping[str, Any]) -> dict[str, Any]:
    """By the option that sets each value. A job that only graded did not make its deliverables, so it says nothing."""
    if not config or field_at(config, "gdpval.judge_only"):
        return {}
    found = {
        "--context": field_at(config, "gdpval.context_tokens"),
        "--temperature": field_at(config, f"{_EVALUATOR}.config.params.temperature"),
        "--top-p": field_at(config, f"{_EVALUATOR}.config.params.top_p"),
        "--thinking": mapping_at(config, f"{_EVALUATOR}.target.api_endpoint.adapter_config.params_to_add"),
    }
    return {option: value for option, value in found.items() if value is not None}
