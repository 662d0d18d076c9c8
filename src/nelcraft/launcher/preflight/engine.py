"""Every probe of a config, in one pass."""

import shutil
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from nelcraft.base.documents import Document
from nelcraft.base.errors import NelcraftError
from nelcraft.base.progress import Progress, silent
from nelcraft.base.redaction import redact, secret_values
from nelcraft.catalog.benchmarks import benchmark_of
from nelcraft.catalog.engines import Engine, engine_of
from nelcraft.config.gym_section import GymSection, gym_section
from nelcraft.config.launcher import JobConfig, LauncherConfig, load_config
from nelcraft.launcher.lint.gym import GymCall, gym_run
from nelcraft.launcher.preflight.calls import Call
from nelcraft.launcher.preflight.endpoints import plan_gym_models, plan_policy, plan_search, plan_second_models
from nelcraft.launcher.preflight.export import find_baseline, plan_export
from nelcraft.launcher.preflight.hub import plan_gated_data, plan_hub_models
from nelcraft.launcher.preflight.judges import plan_judges
from nelcraft.launcher.preflight.paths import gym_files, plan_paths
from nelcraft.launcher.preflight.probe import Host, Probe, Setting, Step, Subject
from nelcraft.launcher.preflight.references import plan_references
from nelcraft.launcher.preflight.sandbox import plan_sandbox
from nelcraft.launcher.preflight.scheduler import plan_scheduler
from nelcraft.launcher.preflight.variables import probe_variables
from nelcraft.launcher.ssh import Unreachable, run_script
from nelcraft.launcher.task_file import read_task_file
from nelcraft.launcher.upload import local_files, login_of
from nelcraft.machine.variables import host_variables, submit_environment, with_local_key
from nelcraft.serving.local_server import flag_problem

DEFAULT_TIMEOUT = 60.0
# sshd drops connections beyond ten that are logging in at once.
_AT_ONCE = 8


@dataclass(frozen=True, kw_only=True)
class PreflightReport(Document):
    """`passed`: no probe failed. A skipped probe proves nothing."""

    passed: bool
    config: str
    hosts: tuple[str, ...]
    probes: tuple[Probe, ...]


def preflight(
    config: str | Path,
    *,
    env_file: str | Path | None = None,
    here: bool = False,
    tasks: str | Path | None = None,
    baseline: str | Path | None = None,
    allow: Collection[str] = (),
    timeout: float = DEFAULT_TIMEOUT,
    progress: Progress = silent,
) -> PreflightReport:
    """Probe what a config's job will need: variables, files, Slurm, the sandbox, references and endpoints.

    `here` and `tasks` are those of `launch`. `timeout` is each probe's limit in seconds.
    `baseline` is a config or a model whose tokenizer, chat template and generation_config.json must match this one's.
    By default it is the baseline's config that `new suite` wrote beside `config`, if there is one.
    `allow` holds the differences from it that are intended, as reasons of `compare --allow`.
    The hosts are named through `progress` before any is contacted.
    """
    environment = submit_environment(env_file)
    loaded = load_config(Path(config), environment)
    _require_complete(loaded, config)
    if here:
        environment = with_local_key(environment, loaded)
    setting = Setting(environment, here, None if here else login_of(loaded), timeout, loaded)
    own_tasks = [row["task_id"] for row in read_task_file(Path(tasks), needs_rubric=False)[0]] if tasks else None
    on_host, calls = _plan(setting, Path(config), own_tasks)
    on_host += plan_export(setting, baseline or find_baseline(Path(config)), allow)
    return run_probes(str(config), setting, host_variables(loaded), on_host, calls, progress)


def run_probes(
    config: str,
    setting: Host,
    variables: Iterable[str],
    on_host: list[Probe | Step],
    calls: list[Probe | Call],
    progress: Progress,
) -> PreflightReport:
    if not 0 < (timeout := setting.timeout) <= 3600:
        raise NelcraftError("the timeout is a number of seconds, above 0 and at most 3600")

    hosts = [f"{setting.login} (ssh)"] if setting.login else []
    hosts += dict.fromkeys(call.request.host or "" for call in calls if isinstance(call, Call))
    hosts += [host for step in on_host if isinstance(step, Step) for host in step.hosts]
    progress(f"preflight will contact: {', '.join(hosts) or 'no host'}")

    steps = [Step([c.subject], partial(c.probe, timeout)) if isinstance(c, Call) else c for c in calls]
    probes = probe_variables(variables, setting)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        answers = pool.map(_run, steps)
        probes += _on_the_host(on_host, setting, pool)
        probes += [probe for answer in answers for probe in answer]
    secrets = secret_values(setting.environment)
    shown = [replace(p, target=redact(p.target, secrets), message=redact(p.message, secrets)) for p in probes]
    return PreflightReport(
        passed=all(probe.status != "failed" for probe in probes),
        config=config,
        hosts=tuple(hosts),
        probes=tuple(dict.fromkeys(shown)),
    )


def _require_complete(loaded: LauncherConfig, config: str | Path) -> None:
    if not loaded.jobs or not loaded.root.get("execution").entries:
        raise NelcraftError(f"{config} has no execution or no evaluation.tasks; name a launcher config")
    for path, node in loaded.root.walk():
        if node.text and not node.known:
            raise NelcraftError(f"{config}: {'.'.join(path)} is not filled in; `nelcraft lint` lists every such place")


def _plan(setting: Setting, path: Path, own_tasks: list[str] | None) -> tuple[list[Probe | Step], list[Probe | Call]]:
    """What to ask of the job's host, and of endpoints. Jobs that share a request share its probe."""
    section = gym_section(setting.config)
    to_copy = [file.name for file in local_files(path, section)] if section else []
    files = [need for job in setting.config.jobs for need in gym_files(job, section, to_copy)] if section else []
    on_host = plan_paths(setting, files)
    if setting.here and (engine := engine_of(str(setting.config.root.get("deployment", "command").text))):
        on_host.append(probe_program(engine, str(setting.config.root.get("deployment", "extra_args").text), setting))
    on_host += plan_scheduler(setting)
    calls = list(plan_hub_models(setting))
    for job in setting.config.jobs:
        gym = gym_run(job, setting.environment)
        if gym and gym.is_gdpval:
            on_host += [plan_sandbox(setting, gym), *plan_references(setting, gym, own_tasks)]
            planned = _gdpval_calls(setting, job, gym)
        else:
            planned = _benchmark_calls(setting, job, section)
        calls += [call for call in (*planned, *plan_second_models(setting, job)) if call not in calls]
    return on_host, calls


def _gdpval_calls(setting: Setting, job: JobConfig, gdpval: GymCall) -> Iterator[Probe | Call]:
    if gdpval.generates:
        yield plan_policy(setting, job, calls_tools=True, must_reason=True)
    else:
        yield Subject("policy", job.endpoint.get("model_id").text).skipped("a run that only judges does not call it")
    yield from plan_judges(setting, gdpval)
    yield from plan_search(setting, job, is_used=gdpval.generates)


def _benchmark_calls(setting: Setting, job: JobConfig, section: GymSection | None) -> Iterator[Probe | Call]:
    known = [entry.known for entry in section.benchmarks] if section else [benchmark_of(job.name)]
    benchmarks = list(filter(None, known))
    yield plan_policy(setting, job, calls_tools=any(benchmark.tools for benchmark in benchmarks))
    yield from plan_gated_data(setting, job, benchmarks)
    if section:
        yield from plan_gym_models(setting, job, section)


def _on_the_host(planned: list[Probe | Step], setting: Host, pool: ThreadPoolExecutor) -> list[Probe]:
    probes = []
    if setting.login:
        subject = Subject("ssh", str(setting.login))
        try:
            run_script(setting.login, "true", timeout=setting.timeout)
        except Unreachable as error:
            return [subject.failed(str(error)), *(probe for step in planned for probe in _unasked(step))]
        probes.append(subject.passed("logs in without a prompt"))
    return probes + [probe for answer in pool.map(_run, planned) for probe in answer]


def _unasked(step: Probe | Step) -> list[Probe]:
    return [step] if isinstance(step, Probe) else [subject.skipped("ssh failed") for subject in step.subjects]


def _run(step: Probe | Step) -> list[Probe]:
    if isinstance(step, Probe):
        return [step]
    try:
        return step.run()
    except NelcraftError as error:
        return [subject.failed(str(error)) for subject in step.subjects]


def probe_program(engine: Engine, flags: str, setting: Host) -> Probe:
    """Whether this machine has the engine that a job starts, in a version that takes its flags."""
    subject = Subject("engine", engine.title)
    if problem := flag_problem(engine, flags, setting.environment):
        return subject.failed(problem)
    if shutil.which(engine.program, path=setting.environment.get("PATH")):
        return subject.passed(f"`{engine.program}` is on PATH")
    if engine.installed_on_demand:
        return subject.skipped("`launch --here` installs it into nelcraft's cache on first use")
    advice = "install it, or give `new` a GGUF file, which nelcraft can serve by itself, or an endpoint"
    return subject.failed(f"`{engine.program}` is not on PATH; {advice}")
