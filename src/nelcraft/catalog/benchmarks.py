"""The benchmarks beside GDPVal, and the named sets of them, as benchmarks.toml gives them."""

import tomllib
from typing import Any, Literal

import msgspec

from nelcraft.locations import PACKAGE

# It may be among a set, but has a recipe and a config of its own.
GDPVAL = "gdpval"
DEFAULT_SET = "aa"

Harness = Literal["nemo_skills", "simple_evals", "tau2_bench"]
# As each is called under `params.extra`.
SecondModel = Literal["judge", "user"]
ROLES: dict[SecondModel, str] = {"judge": "judge", "user": "user simulator"}
KEY_VARIABLES: dict[SecondModel, str] = {"judge": "JUDGE_API_KEY", "user": "USER_API_KEY"}
# nemo-skills would otherwise send a paid judge hundreds of requests at once.
_JUDGE_PARALLELISM = 16


class Benchmark(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    title: str
    measures: str
    # To quantization.
    sensitivity: str
    trap: str
    # The launcher's name for it, and its harness's.
    task: str
    data_set: str
    harness: Harness = "nemo_skills"
    # Answers to each question in one job, and jobs.
    repeats: int = 1
    runs: int = 1
    # The headline, and its lowest and highest value.
    metric: str
    scale: tuple[int, int] = (0, 100)
    # Only where results.yml does not count them.
    questions: int | None = None
    second_model: SecondModel | None = None
    # Whether the task falls back on a model at NVIDIA, and on the usual variable for its key.
    has_default_model: bool = False
    has_default_key: bool = False
    context: int | None = None
    most_parallel: int | None = None
    vision: bool = False
    tools: bool = False
    gated: bool = False
    # What `extra.args` must hold, and whether it does when it is left out.
    argument: str | None = None
    argument_is_default: bool = False
    split: str | None = None
    # Parameters that its entry sets, and those whose default a config must replace.
    params: dict[str, int] = {}
    short_defaults: dict[str, int] = {}

    @property
    def repeats_key(self) -> str:
        return "num_repeats" if self.harness == "nemo_skills" else "n_samples"

    @property
    def point(self) -> float:
        """One point, in the unit of the score."""
        return self.scale[1] / 100

    def entry(self) -> dict[str, Any]:
        """Its item of `evaluation.tasks`. Second models come from the `suite` section of the template."""
        extra: dict[str, Any] = {self.repeats_key: self.repeats, "args": self.argument, "dataset_split": self.split}
        if role := self.second_model:
            extra[role] = {
                "url": f"${{suite.{role}_url}}" + "/chat/completions" * (role == "user"),
                "model_id": f"${{suite.{role}_model}}",
                "api_key": KEY_VARIABLES[role],
            } | ({"parallelism": _JUDGE_PARALLELISM} if self.harness == "nemo_skills" else {})
        params = _given({"parallelism": self.most_parallel, **self.params, "extra": _given(extra)})
        variables = {KEY_VARIABLES[role]: f"host:{KEY_VARIABLES[role]}"} if role else None
        return _given(
            {"name": self.task, "env_vars": variables, "nemo_evaluator_config": {"config": {"params": params}}}
        )


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


_DATA = tomllib.loads((PACKAGE / "catalog" / "benchmarks.toml").read_text(encoding="utf-8"))
BENCHMARKS = {name: msgspec.convert(facts | {"name": name}, Benchmark) for name, facts in _DATA["benchmarks"].items()}
SETS: dict[str, list[str]] = _DATA["sets"]


def benchmark_of(task: str) -> Benchmark | None:
    """By the launcher's name for a task, with or without its harness in front."""
    return next((known for known in BENCHMARKS.values() if task in (known.task, f"{known.harness}.{known.task}")), None)
