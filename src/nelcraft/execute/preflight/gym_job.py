"""What a job from the Gym template needs: its judge, its user simulator, and the files that it reads."""

from collections.abc import Collection, Iterator, Sequence

from nelcraft.catalog.benchmarks import KEY_VARIABLES, ROLES, Benchmark
from nelcraft.config.gym_section import TASKS_DIR, BenchmarkEntry, GymSection
from nelcraft.config.launcher import JobConfig
from nelcraft.execute.preflight import replies
from nelcraft.execute.preflight.calls import Call, JsonCall, key_of
from nelcraft.execute.preflight.endpoints import chat_url
from nelcraft.execute.preflight.http import Request
from nelcraft.execute.preflight.paths import Need
from nelcraft.execute.preflight.probe import Probe, Setting, Subject, host_path
from nelcraft.runner.endpoint import GREETING

_CACHE = "/cache"


def known_benchmarks(section: GymSection) -> list[Benchmark]:
    return [entry.known for entry in section.benchmarks if entry.known]


def plan_gym_models(setting: Setting, job: JobConfig, section: GymSection) -> Iterator[Probe | Call]:
    for role in ROLES:
        url, model = section.second_model(role)
        if url and model:
            variable = KEY_VARIABLES[role]
            key = key_of(setting, job, variable if variable in job.env_vars else "")
            yield from second_model_calls(role, url, model, key, section.benchmarks)


def second_model_calls(
    role: str, url: str, model: str, key: str | None, benchmarks: Sequence[BenchmarkEntry]
) -> Iterator[Probe | Call]:
    """With the settings that each benchmark sends, since a strict endpoint may refuse one of them."""
    judged = [each.indexed for each in benchmarks if role == "judge" and each.indexed and role in each.second_models]
    for fields in [each.judge_fields for each in judged] or [{}]:
        request = Request(chat_url(url), {"model": model, "messages": GREETING} | fields, key)
        yield JsonCall(Subject(role, model), request, replies.answers_with_text).if_sendable()


def gym_files(job: JobConfig, section: GymSection, to_copy: Collection[str]) -> Iterator[Need]:
    """`to_copy` names the files that `launch` will bring from this machine."""
    for name in filter(None, [section.runner, *(entry.tasks_file for entry in section.benchmarks)]):
        if name not in to_copy and (path := host_path(job, f"{TASKS_DIR}/{name}")):
            yield Need(Subject("tasks", path), "task_file")
    for entry in section.benchmarks:
        manual = entry.known.gym.manual_file if entry.known and entry.known.gym else None
        if manual and (path := host_path(job, f"{_CACHE}/{section.data_folder}/{manual}")):
            yield Need(Subject("data", path), "manual_file")
