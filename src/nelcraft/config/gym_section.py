"""A config's `gym` section, and the checks on it that `new` and `lint` share."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from nelcraft.base import pins
from nelcraft.base.documents import require_known
from nelcraft.base.errors import NelcraftError
from nelcraft.catalog.benchmarks import CATALOG, ROLES, Benchmark, GymConfig, SecondModel, gym_index, on_gym
from nelcraft.catalog.lm_eval import folders_by_name
from nelcraft.config.inputs import CHAT_ROUTE
from nelcraft.config.launcher import LATEST_FORMATS, LauncherConfig
from nelcraft.config.spelling import did_you_mean
from nelcraft.runner import job
from nelcraft.runner.job import Count

FORMAT = LATEST_FORMATS["gym"]
# Where the job sees the runner and the user's task files, and where a study's jobs keep one model's replies.
TASKS_DIR, REPLIES_DIR = "/tasks", "/replies"
# The folder that all the jobs of a study on a cluster share.
BOARD_DIR = "/board"
# Beside the config: where `new` writes those files.
TASKS_FOLDER = "gym-tasks"


class GymSectionError(NelcraftError):
    """The section has an unknown key, lacks one, or holds a value of the wrong type."""

    def __init__(self, error: msgspec.ValidationError) -> None:
        super().__init__(f"the gym section is not valid: {str(error).replace('`$', '`gym')}")
        # Below `gym`. msgspec gives the place only in its text.
        problem, _, path = str(error).partition(" - at `$")
        self.key = (*re.findall(r"\w+", path), *re.findall(r"unknown field `(.*)`", problem))


class BenchmarkEntry(job.JobBenchmark, frozen=True, kw_only=True, forbid_unknown_fields=True):
    @property
    def known(self) -> Benchmark | None:
        return on_gym(self.config) if self.config else None

    @property
    def indexed(self) -> GymConfig | None:
        """None if the pinned Gym does not have it."""
        if self.config:
            return gym_index().benchmarks.get(self.config.removesuffix("/config"))
        folder, _, variant = (self.server or "").partition("/")
        return gym_index().servers.get(folder, GymConfig() if variant or not self.needs_gym else None)

    @property
    def second_models(self) -> tuple[SecondModel, ...]:
        if self.grader == job.JUDGE:
            return ("judge",)
        return self.indexed.second_models if self.indexed else ()


class GymSection(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: int = FORMAT
    benchmarks: Annotated[tuple[BenchmarkEntry, ...], msgspec.Meta(min_length=1)]
    seed: int
    context_tokens: Count | None = None
    concurrency: Count
    judge_url: str | None = None
    judge_model: str | None = None
    user_url: str | None = None
    user_model: str | None = None
    run_model_code: bool
    packages: str
    # The runner's file. A config of format 1 has none, and carries its own scripts.
    runner: str | None = None
    files: str = TASKS_FOLDER
    # These are fields of the runner's job. Without `left_out`, the job finds out what its endpoint refuses.
    request_format: Literal[1, 2] = 2
    left_out: tuple[str, ...] = ()
    request_timeout: Annotated[float, msgspec.Meta(gt=0)] | None = None

    def second_model(self, role: SecondModel) -> tuple[str | None, str | None]:
        """Its address and its name."""
        return (self.judge_url, self.judge_model) if role == "judge" else (self.user_url, self.user_model)

    @property
    def gym_version(self) -> str | None:
        pinned = re.search(r"nemo-gym==(\S+)", self.packages)
        return pinned[1] if pinned else None

    @property
    def data_folder(self) -> str:
        """Under the cache: where the job prepares Gym's data, and looks for files that were downloaded by hand."""
        return f"gym-{self.gym_version or 'VERSION'}-data"


def parse_section(data: object, source: object = "gym") -> GymSection:
    require_known(data.get("format") if isinstance(data, dict) else None, FORMAT, source)
    try:
        return msgspec.convert(data, GymSection)
    except msgspec.ValidationError as error:
        raise GymSectionError(error) from None


def gym_section(config: LauncherConfig) -> GymSection | None:
    """None for a config that is not made from the Gym template."""
    node = config.root.get("gym")
    return parse_section(node.plain()) if node.present else None


@dataclass(frozen=True)
class SectionProblem:
    code: Literal["entry", "second-model", "own-judge", "model-code", "context"]
    # Below `gym`.
    key: tuple[str, ...]
    message: str


def problems(section: GymSection, model_name: str | None, model_url: str | None = None) -> Iterator[SectionProblem]:
    """What would stop the job, or spoil its score. `model_url` is the endpoint, unless the job serves the model."""
    names = [entry.name for entry in section.benchmarks]
    for index, entry in enumerate(section.benchmarks):
        at = ("benchmarks", str(index))
        if entry.name in names[:index]:
            yield SectionProblem("entry", at, f"two benchmarks are named {entry.name}; rename or remove one")
        if (bool(entry.tasks_file), bool(entry.server)) != (not entry.config,) * 2:
            yield SectionProblem("entry", at, f"{entry.name} needs either `config`, or both `tasks_file` and `server`")
        elif entry.indexed is None and section.gym_version == pins.GYM:
            yield SectionProblem("entry", at, _not_in_gym(entry))
        if section.runner and entry.overrides and not entry.needs_gym:
            yield SectionProblem("entry", at, f"{entry.name} runs without Gym, so `overrides` would have no effect")
        yield from _unmet_needs(section, entry, at)
    for role, title in ROLES.items():
        url, name = section.second_model(role)
        if is_own_judge(name, url, model_name, model_url):
            message = f"the model under test cannot be its own {title}; choose a model other than {name}"
            yield SectionProblem("own-judge", (f"{role}_model",), message)


def _not_in_gym(entry: BenchmarkEntry) -> str:
    if entry.config:
        advice = did_you_mean(entry.config, [*CATALOG, *gym_index().benchmarks]) or did_you_mean(
            entry.config, folders_by_name()
        )
        return f"Gym {pins.GYM} has no benchmark `{entry.config}`" + (advice or "; `gym list benchmarks` shows them")
    return f"Gym {pins.GYM} has no resources server `{entry.server}`" + did_you_mean(
        entry.server or "", gym_index().servers
    )


def is_own_judge(name: str | None, url: str | None, model_name: str | None, model_url: str | None) -> bool:
    return bool(name) and name == model_name and (not model_url or _base(model_url) == _base(url or ""))


def _unmet_needs(section: GymSection, entry: BenchmarkEntry, at: tuple[str, ...]) -> Iterator[SectionProblem]:
    for role in entry.second_models:
        if not all(section.second_model(role)):
            message = f"{entry.name} needs a {ROLES[role]}; set gym.{role}_url and gym.{role}_model"
            yield SectionProblem("second-model", at, message)
    if entry.indexed and entry.indexed.runs_code and not section.run_model_code:
        message = (
            f"{entry.name} runs the model's code with no sandbox, so that code can read and change whatever the job "
            "can; to accept that, use --run-model-code (gym.run_model_code in a config)"
        )
        yield SectionProblem("model-code", at, message)
    needed = entry.known.context if entry.known else None
    if needed and section.context_tokens and section.context_tokens < needed:
        message = f"{entry.name} needs {needed:,} tokens of context, but the model has {section.context_tokens:,}"
        yield SectionProblem("context", ("context_tokens",), f"{message}; raise the context or leave it out")


def _base(url: str) -> str:
    return url.rstrip("/").removesuffix(CHAT_ROUTE).replace("//localhost", "//127.0.0.1")
