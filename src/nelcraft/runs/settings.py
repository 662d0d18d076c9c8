"""How a run was made, as far as its files tell."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nelcraft.errors import NelcraftError
from nelcraft.model.fields import Fields, field_at
from nelcraft.model.problems import RunProblem, warning
from nelcraft.runs.job import read_job
from nelcraft.runs.locate import RunFiles

# Gym's variables for its panel, or the override for a judge's proxy.
_JUDGE_MODEL = re.compile(
    r"""(?:\bJUDGE_\w*MODEL\w*|judge_model\.[\w.]*openai_model)=(?:lit:)?["']?(?!host:)([\w./:@-]+)"""
)
_GYM_PIN = re.compile(r"\bnemo[-_]gym==(\d[\w.]*)")
# Sampling settings in a row's request, and the evaluator's names for them.
_SAMPLING = {"temperature": "temperature", "top_p": "top_p", "max_output_tokens": "max_new_tokens"}

Facts = dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each fact is named after its source, so that only like is held against like."""

    model: str | None
    judge: Facts
    gym: Facts
    sampling: Facts
    problems: list[RunProblem]


def read_settings(files: RunFiles, row: Fields) -> Settings:
    """`row` is any one scored row, or empty."""
    job = read_job(files)
    problems: list[RunProblem] = []
    # Only the launcher's config has the environment. results.yml repeats the evaluator's.
    evaluator = _first_config([files.artifacts / "run_config.yml", files.results], problems)
    launcher = _first_config([files.artifacts / "metadata.yaml", files.artifacts / "config.yml"], problems)
    configured = "\n".join(f"{name}={text}" for name, text in _entries([evaluator, launcher]) if isinstance(text, str))
    panel = field_at(row, "judge_response.judge_panel")
    judge = {
        "the judge": job.judge.models,
        "the configured judge": _JUDGE_MODEL.findall(configured),
        "the panel": [str(field_at(member, "model")) for member in panel] if isinstance(panel, list) else (),
    }
    gym = {"Gym's version": job.gym or next(iter(_GYM_PIN.findall(configured)), None)}
    if "verify_mode" in row:
        gym["Gym's version, by the form of its rows,"] = "0.7 or later" if "mask_sample" in row else "before 0.7"
    model = field_at(evaluator, "target.api_endpoint.model_id")
    return Settings(
        model=str(model) if model else None,
        judge={name: ", ".join(sorted(set(models))) for name, models in judge.items() if models},
        gym={name: version for name, version in gym.items() if version},
        sampling={name: _as_text(value) for name, value in _sampling(evaluator, row)},
        problems=problems,
    )


def _first_config(paths: list[Path | None], problems: list[RunProblem]) -> Any:
    path = next((path for path in paths if path and path.is_file()), None)
    if path is None:
        return None
    from nelcraft.config.yaml_file import load_yaml

    try:
        return load_yaml(path)
    except NelcraftError as error:
        problems.append(warning("unreadable-config", f"its settings are not checked: {error}", str(path)))
        return None


def _sampling(config: Any, row: Fields) -> Iterator[tuple[str, Any]]:
    request = row.get("responses_create_params")
    for in_row, in_config in _SAMPLING.items():
        if isinstance(request, dict):
            yield in_row, request.get(in_row)
        if field_at(config, "config.params"):
            yield f"the configured {in_config}", field_at(config, f"config.params.{in_config}")
    if endpoint := field_at(config, "target.api_endpoint"):
        # The thinking toggle is among these.
        added = (value for name, value in _entries(endpoint) if name == "params_to_add" and value)
        yield "params_to_add", next(added, None)


def _entries(tree: Any) -> Iterator[tuple[object, Any]]:
    """Every key and its value, at any depth."""
    for name, value in tree.items() if isinstance(tree, dict) else enumerate(tree if isinstance(tree, list) else ()):
        yield name, value
        yield from _entries(value)


def _as_text(value: Any) -> str:
    if value is None:
        return "unset"
    return f"{value:.10g}" if isinstance(value, int | float) else json.dumps(value, sort_keys=True, default=str)
