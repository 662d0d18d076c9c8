"""The benchmarks and their named sets, from benchmarks.toml, and the shorter index of all that the pinned Gym has."""

import copy
import functools
import tomllib
from typing import Any, Literal

import msgspec

from nelcraft.base.locations import PACKAGE

# It can be part of a set, but has a template of its own.
GDPVAL = "gdpval"
# A GDPVal run whose only reference has this id is scored as head to head.
BASELINE_ID = "baseline"
DEFAULT_SET = "aa"

Harness = Literal["nemo_skills", "simple_evals", "tau2_bench"]
# As each is called under `params.extra`.
SecondModel = Literal["judge", "user"]
ROLES: dict[SecondModel, str] = {"judge": "judge", "user": "user simulator"}
KEY_VARIABLES: dict[SecondModel, str] = {"judge": "JUDGE_API_KEY", "user": "USER_API_KEY"}
# nemo-skills would otherwise send a paid judge hundreds of requests at once.
_JUDGE_PARALLELISM = 16


class Headline(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How Gym's rows make a benchmark's score. The default is the mean reward."""

    name: str = "reward"
    # The lowest and highest score, as it is shown. A sample's score is a share of the highest.
    scale: tuple[int, int] = (0, 1)
    # The field of a row that holds its score or, with `values`, the word that stands for one.
    field: str = "reward"
    values: dict[str, float] = {}
    # Makes the score a ratio of sums: `field` over this field.
    total: str | None = None
    # Makes the score a macro average: the groups of this dotted field count equally.
    stratum: str | None = None
    # Gym's own figure in `agent_metrics`, where `*` stands for the repeats, and its value for a perfect run.
    stated: str = "mean/reward"
    stated_factor: float = 1


class OnGym(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How NeMo Gym runs a benchmark."""

    # The path of its config under Gym's benchmarks/, without `.yaml`, and the agent that its rows name.
    name: str
    agent: str
    tasks: int
    repeats: int = 1
    headline: Headline = Headline()
    second_model: SecondModel | None = None
    # Requests to the second model for each rollout. For a user simulator this is an estimate.
    second_calls: int = 1
    # What its judge says of a right answer and of a wrong one. The scripted judge of a rehearsal says the same.
    verdicts: tuple[str, str] | None = None
    # Whether the model's code runs without a sandbox, or in one that the job must have.
    runs_code: bool = False
    sandbox: bool = False
    # A file that the user must put under Gym's data folder in the cache.
    manual_file: str | None = None
    # Why its servers cannot start offline, and so cannot be rehearsed.
    needs_network: str | None = None
    trap: str | None = None


class Benchmark(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    title: str
    measures: str
    # To quantization.
    sensitivity: str
    trap: str
    # The share of tasks that guessing gets right.
    chance: float = 0.0
    # What it needs: tokens of context, a limit on parallel requests, images, tool calls.
    context: int | None = None
    most_parallel: int | None = None
    vision: bool = False
    tools: bool = False
    # The id on Hugging Face of its data set, if that is gated.
    gated: str | None = None
    gym: OnGym | None = None

    # The remaining keys say how the suite runs it: first the launcher's name for it, and its harness's.
    task: str = ""
    data_set: str = ""
    harness: Harness = "nemo_skills"
    # Answers to each question in one job, and jobs.
    repeats: int = 1
    runs: int = 1
    # The headline, and its lowest and highest value.
    metric: str = ""
    scale: tuple[int, int] = (0, 100)
    # Only where results.yml does not count them.
    questions: int | None = None
    # For the plan of a study, where Gym does not have it. A run is never checked against this.
    expected_tasks: int | None = None
    second_model: SecondModel | None = None
    # Whether the task falls back on a model at NVIDIA, and on the usual variable for its key.
    has_default_model: bool = False
    has_default_key: bool = False
    # What `extra.args` must hold, and whether it does when it is left out.
    argument: str | None = None
    argument_is_default: bool = False
    split: str | None = None
    # Parameters that its entry sets, and those whose default a config must replace.
    params: dict[str, int] = {}
    short_defaults: dict[str, int] = {}
    # More settings for its entry: under `params.extra`, and as variables.
    extra: dict[str, Any] = {}
    variables: dict[str, str] = {}
    # The sampling fields that it sends to the second model unless the config changes them.
    second_model_fields: dict[str, float] = {}

    @property
    def repeats_key(self) -> str:
        return "num_repeats" if self.harness == "nemo_skills" else "n_samples"

    @property
    def suite_judge_calls(self) -> int:
        """Requests that the suite's jobs send to a judge, retries apart."""
        tasks = self.questions or (self.gym.tasks if self.gym else 0)
        return tasks * self.repeats * self.runs if self.second_model == "judge" else 0

    def entry(self) -> dict[str, Any]:
        """Its item of `evaluation.tasks`. Second models come from the `suite` section of the template."""
        extra: dict[str, Any] = {self.repeats_key: self.repeats, "args": self.argument, "dataset_split": self.split}
        extra |= copy.deepcopy(self.extra)
        if role := self.second_model:
            extra[role] = {
                "url": f"${{suite.{role}_url}}" + "/chat/completions" * (role == "user"),
                "model_id": f"${{suite.{role}_model}}",
                "api_key": KEY_VARIABLES[role],
            } | ({"parallelism": _JUDGE_PARALLELISM} if self.harness == "nemo_skills" else {})
        params = _given({"parallelism": self.most_parallel, **self.params, "extra": _given(extra)})
        variables = ({KEY_VARIABLES[role]: f"host:{KEY_VARIABLES[role]}"} if role else {}) | self.variables or None
        return _given(
            {"name": self.task, "env_vars": variables, "nemo_evaluator_config": {"config": {"params": params}}}
        )


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


_DATA = tomllib.loads((PACKAGE / "catalog" / "benchmarks.toml").read_text(encoding="utf-8"))
CATALOG = {name: msgspec.convert(facts | {"name": name}, Benchmark) for name, facts in _DATA["benchmarks"].items()}
# Those that the suite's harnesses run.
BENCHMARKS = {name: known for name, known in CATALOG.items() if known.task}
SETS: dict[str, list[str]] = _DATA["sets"]
GDPVAL_TASKS: int = _DATA["benchmarks"][GDPVAL]["gym"]["tasks"]


def benchmark_of(task: str) -> Benchmark | None:
    """By the launcher's name for a task, with or without its harness in front."""
    return next((known for known in BENCHMARKS.values() if task in (known.task, f"{known.harness}.{known.task}")), None)


def on_gym(name: str) -> Benchmark | None:
    """A benchmark that Gym has, by the catalog's name, Gym's name, or the name of its agent."""
    name = name.removesuffix("/config")
    for known in CATALOG.values():
        if known.gym and name in (known.name, known.gym.name.removesuffix("/config"), known.gym.agent):
            return known
    return None


def judge_count_problem(count: int) -> str | None:
    """For GDPVal."""
    return None if count in (1, 3) else "give the panel's three (GPT, Gemini, Claude), or one as the single judge"


class GymConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What one of Gym's benchmarks or resources servers needs."""

    repeats: int = 1
    second_models: tuple[SecondModel, ...] = ()
    # What its requests to the judge set.
    judge_fields: dict[str, float | int] = {}
    runs_code: bool = False
    # It does not start as it is: it lacks a setting such as a sandbox provider or a search key.
    needs_overrides: bool = False


class GymIndex(msgspec.Struct, frozen=True):
    benchmarks: dict[str, GymConfig]
    servers: dict[str, GymConfig]


@functools.cache
def gym_index() -> GymIndex:
    return msgspec.toml.decode((PACKAGE / "catalog" / "gym_index.toml").read_bytes(), type=GymIndex)
