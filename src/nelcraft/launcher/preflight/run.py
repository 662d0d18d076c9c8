"""Every probe of a config, or of a job for the runner, in one pass."""

import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec

from nelcraft.base.documents import Document
from nelcraft.base.errors import NelcraftError
from nelcraft.base.progress import Progress, silent
from nelcraft.base.redaction import redact, secret_values
from nelcraft.catalog.benchmarks import benchmark_of
from nelcraft.catalog.engines import ENGINES, Engine, engine_of
from nelcraft.checkpoints.export_check import Served
from nelcraft.checkpoints.model_files import ModelSource, parse_source
from nelcraft.config.gym_section import BenchmarkEntry, GymSection, gym_section
from nelcraft.config.launcher import JobConfig, LauncherConfig, load_config
from nelcraft.config.variables import host_variables, is_on_this_machine, submit_environment, with_local_key
from nelcraft.launcher.gdpval_tasks import read_task_file
from nelcraft.launcher.lint.gym import gym_run
from nelcraft.launcher.preflight.calls import Call
from nelcraft.launcher.preflight.endpoints import (
    plan_access,
    plan_gated_data,
    plan_gym_models,
    plan_hub_models,
    plan_policy,
    plan_runner_policy,
    plan_second_models,
    second_model_calls,
)
from nelcraft.launcher.preflight.export import find_baseline, plan_export, probe_export
from nelcraft.launcher.preflight.gdpval import plan_gdpval
from nelcraft.launcher.preflight.paths import Need, gym_files, plan_paths, probe_paths
from nelcraft.launcher.preflight.probe import ConfigOnHost, Host, Probe, Step, Subject, probe_variables
from nelcraft.launcher.preflight.scheduler import plan_scheduler
from nelcraft.launcher.ssh import Unreachable, run_script
from nelcraft.launcher.upload import local_files, login_of
from nelcraft.runner.job import Job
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
    host = ConfigOnHost(environment, here, None if here else login_of(loaded), timeout, loaded)
    own_tasks = [row["task_id"] for row in read_task_file(Path(tasks), needs_rubric=False)[0]] if tasks else None
    on_host, calls = _plan(host, Path(config), own_tasks)
    on_host += plan_export(host, baseline or find_baseline(Path(config)), allow)
    return _run_probes(str(config), host, host_variables(loaded), on_host, calls, progress)


def _run_probes(
    config: str,
    host: Host,
    variables: Iterable[str],
    on_host: list[Probe | Step],
    calls: list[Probe | Call],
    progress: Progress,
) -> PreflightReport:
    if not 0 < (timeout := host.timeout) <= 3600:
        raise NelcraftError("the timeout is a number of seconds, above 0 and at most 3600")

    hosts = [f"{host.login} (ssh)"] if host.login else []
    hosts += dict.fromkeys(call.request.host or "" for call in calls if isinstance(call, Call))
    hosts += [name for step in on_host if isinstance(step, Step) for name in step.hosts]
    progress(f"preflight will contact: {', '.join(hosts)}" if hosts else "preflight checks only this machine")

    steps = [Step([c.subject], partial(c.probe, timeout)) if isinstance(c, Call) else c for c in calls]
    probes = probe_variables(variables, host)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        answers = pool.map(_run, steps)
        probes += _on_the_host(on_host, host, pool)
        probes += [probe for answer in answers for probe in answer]
    secrets = secret_values(host.environment)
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


def _plan(host: ConfigOnHost, path: Path, own_tasks: list[str] | None) -> tuple[list[Probe | Step], list[Probe | Call]]:
    """What to ask of the job's host, and of endpoints. Jobs that share a request share its probe."""
    section = gym_section(host.config)
    to_copy = [file.name for file in local_files(path, section)] if section else []
    files = [need for job in host.config.jobs for need in gym_files(job, section, to_copy)] if section else []
    on_host = plan_paths(host, files)
    if host.here and (engine := engine_of(str(host.config.root.get("deployment", "command").text))):
        on_host.append(_probe_program(engine, str(host.config.root.get("deployment", "extra_args").text), host))
    on_host += plan_scheduler(host)
    calls = list(plan_hub_models(host))
    for job in host.config.jobs:
        gym = gym_run(job, host.environment)
        if gym and gym.is_gdpval:
            steps, planned = plan_gdpval(host, gym, own_tasks)
            on_host += steps
        else:
            planned = list(_benchmark_calls(host, job, section))
        calls += [call for call in (*planned, *plan_second_models(host, job)) if call not in calls]
    return on_host, calls


def _benchmark_calls(host: ConfigOnHost, job: JobConfig, section: GymSection | None) -> Iterator[Probe | Call]:
    known = [entry.known for entry in section.benchmarks] if section else [benchmark_of(job.name)]
    benchmarks = list(filter(None, known))
    yield plan_policy(host, job, calls_tools=any(benchmark.tools for benchmark in benchmarks))
    yield from plan_gated_data(host, job, benchmarks)
    if section:
        yield from plan_gym_models(host, job, section)


def _on_the_host(planned: list[Probe | Step], host: Host, pool: ThreadPoolExecutor) -> list[Probe]:
    probes = []
    if host.login:
        subject = Subject("ssh", str(host.login))
        try:
            run_script(host.login, "true", timeout=host.timeout)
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


def _probe_program(engine: Engine, flags: str, host: Host) -> Probe:
    """Whether this machine has the engine that a job starts, in a version that takes its flags."""
    subject = Subject("engine", engine.title)
    if problem := flag_problem(engine, flags, host.environment):
        return subject.failed(problem)
    if shutil.which(engine.program, path=host.environment.get("PATH")):
        return subject.passed(f"`{engine.program}` is on PATH")
    if engine.installed_on_demand:
        return subject.skipped("`launch --here` installs it into nelcraft's cache on first use")
    advice = "install it, or give `new` a GGUF file, which nelcraft can serve by itself, or an endpoint"
    return subject.failed(f"`{engine.program}` is not on PATH; {advice}")


def needed_variables(job: Job, key_variables: Mapping[str, str]) -> list[str]:
    """A server on this machine rarely wants a key."""
    names = {name for role, name in key_variables.items() if role != "policy"}
    if job.server is None and not is_on_this_machine(job.model.source or ""):
        names.add(key_variables["policy"])
    return sorted(names | {"HF_TOKEN" for entry in _entries(job) if entry.known and entry.known.gated})


def preflight_job(
    name: str,
    job: Job,
    key_variables: Mapping[str, str],
    baseline: Job | None,
    allow: Collection[str],
    host: Host,
    progress: Progress,
) -> PreflightReport:
    """The probes for a job that the runner does on this machine, without a config.

    `key_variables` are by role. The model must differ from `baseline`'s only in its weights, or as `allow` says.
    """
    source, entries = parse_source(job.model.source or ""), _entries(job)
    keys = {role: host.environment.get(variable) for role, variable in key_variables.items()}
    on_host = list(_served(job, source, host)) if job.server else []
    if job.server:
        before, baseline_name = (_as_served(baseline), baseline.model.source) if baseline else (None, None)
        on_host += probe_export(_as_served(job), before, baseline_name, host, allow)
    known = [entry.known for entry in entries if entry.known]
    calls = [plan_access(Subject("data", each.gated), "datasets", host.environment) for each in known if each.gated]
    if source.kind == "hub":
        calls.append(plan_access(Subject("model", source.location.partition(":")[0]), "models", host.environment))
    elif job.server is None:
        calls.append(plan_runner_policy(job, keys["policy"], calls_tools=any(each.tools for each in known)))
    for role, model in (("judge", job.judge), ("user", job.user)):
        found = second_model_calls(role, model.url or "", model.models[0], keys[role], entries) if model else ()
        calls += [call for call in found if call not in calls]
    variables = {*needed_variables(job, key_variables), *(key_variables[role] for role, key in keys.items() if key)}
    return _run_probes(name, host, sorted(variables), on_host, calls, progress)


def _as_served(job: Job) -> Served:
    server = f"{job.server.engine} {job.gpus} {job.server.flags}" if job.server else None
    return Served(parse_source(job.model.source or ""), server)


def _entries(job: Job) -> list[BenchmarkEntry]:
    return [BenchmarkEntry(**msgspec.structs.asdict(benchmark)) for benchmark in job.benchmarks]


def _served(job: Job, source: ModelSource, host: Host) -> Iterator[Probe | Step]:
    if job.server:
        yield _probe_program(ENGINES[job.server.engine or ""], job.server.flags or "", host)
    if source.kind != "hub":
        subject = Subject("checkpoint", source.location)
        need = Need(subject, "local_gguf" if source.kind == "gguf" else "local_checkpoint")
        yield Step([subject], lambda: probe_paths([need], host))
