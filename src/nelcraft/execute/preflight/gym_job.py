"""What a job from the Gym template needs: its judge, its user simulator, and the files that it reads."""

from collections.abc import Iterator

from nelcraft.catalog.benchmarks import KEY_VARIABLES, ROLES, Benchmark
from nelcraft.config.gym_section import TASKS_DIR, GymSection
from nelcraft.config.launcher import JobConfig
from nelcraft.execute.preflight import replies
from nelcraft.execute.preflight.calls import GREETING, Call, JsonCall, key_of
from nelcraft.execute.preflight.endpoints import chat_url
from nelcraft.execute.preflight.http import Request
from nelcraft.execute.preflight.paths import Need
from nelcraft.execute.preflight.probe import Probe, Setting, Subject, host_path

_CACHE = "/cache"


def known_benchmarks(section: GymSection) -> list[Benchmark]:
    return [entry.known for entry in section.benchmarks if entry.known]


def plan_gym_models(setting: Setting, job: JobConfig, section: GymSection) -> Iterator[Probe | Call]:
    for role in ROLES:
        url, model = section.second_model(role)
        if url and model:
            variable = KEY_VARIABLES[role]
            key = key_of(setting, job, variable if variable in job.env_vars else "")
            request = Request(chat_url(url), {"model": model, "messages": GREETING}, key)
            yield JsonCall(Subject(role, model), request, replies.answers_with_text).if_sendable()


def gym_files(job: JobConfig, section: GymSection) -> Iterator[Need]:
    for entry in section.benchmarks:
        if entry.tasks_file and (path := host_path(job, f"{TASKS_DIR}/{entry.tasks_file}")):
            yield Need(Subject("tasks", path), "task_file")
        manual = entry.known.gym.manual_file if entry.known and entry.known.gym else None
        if manual and (path := host_path(job, f"{_CACHE}/{section.data_folder}/{manual}")):
            yield Need(Subject("data", path), "manual_file")
