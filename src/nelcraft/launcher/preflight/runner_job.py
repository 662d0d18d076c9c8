"""The probes for a job that the runner does on this machine, without a config."""

from collections.abc import Collection, Iterator, Mapping

import msgspec

from nelcraft.base.progress import Progress
from nelcraft.catalog.engines import ENGINES
from nelcraft.checkpoints.export_check import Served
from nelcraft.checkpoints.model_files import ModelSource, parse_source
from nelcraft.config.gym_section import BenchmarkEntry
from nelcraft.config.inputs import CHAT_ROUTE
from nelcraft.launcher.preflight import replies
from nelcraft.launcher.preflight.calls import Call, JsonCall, Request
from nelcraft.launcher.preflight.endpoints import TOOL_REQUEST, second_model_calls
from nelcraft.launcher.preflight.engine import PreflightReport, probe_program, run_probes
from nelcraft.launcher.preflight.export import probe_export
from nelcraft.launcher.preflight.hub import plan_access
from nelcraft.launcher.preflight.paths import Need, probe_paths
from nelcraft.launcher.preflight.probe import Host, Probe, Step, Subject
from nelcraft.machine.variables import is_on_this_machine
from nelcraft.runner.endpoint import GREETING, chat_fields
from nelcraft.runner.job import Job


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
    """`key_variables` are by role. The model must differ from `baseline`'s only in its weights, or as `allow` says."""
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
        calls.append(_policy(job, keys["policy"], calls_tools=any(each.tools for each in known)))
    for role, model in (("judge", job.judge), ("user", job.user)):
        found = second_model_calls(role, model.url or "", model.models[0], keys[role], entries) if model else ()
        calls += [call for call in found if call not in calls]
    variables = {*needed_variables(job, key_variables), *(key_variables[role] for role, key in keys.items() if key)}
    return run_probes(name, host, sorted(variables), on_host, calls, progress)


def _as_served(job: Job) -> Served:
    server = f"{job.server.engine} {job.gpus} {job.server.flags}" if job.server else None
    return Served(parse_source(job.model.source or ""), server)


def _entries(job: Job) -> list[BenchmarkEntry]:
    return [BenchmarkEntry(**msgspec.structs.asdict(benchmark)) for benchmark in job.benchmarks]


def _served(job: Job, source: ModelSource, host: Host) -> Iterator[Probe | Step]:
    if job.server:
        yield probe_program(ENGINES[job.server.engine or ""], job.server.flags or "", host)
    if source.kind != "hub":
        subject = Subject("checkpoint", source.location)
        need = Need(subject, "local_gguf" if source.kind == "gguf" else "local_checkpoint")
        yield Step([subject], lambda: probe_paths([need], host))


def _policy(job: Job, key: str | None, *, calls_tools: bool) -> Probe | Call:
    asked = TOOL_REQUEST if calls_tools else {"messages": GREETING, "max_tokens": 16}
    url = job.model.source or ""
    if not any(each.chats for each in job.benchmarks):
        # A base model has no chat template.
        url, asked = url.removesuffix(CHAT_ROUTE) + "/completions", {"prompt": "One, two,", "max_tokens": 16}
    request = Request(url, chat_fields(job.sampling) | job.optional_fields | asked | {"model": job.model.name}, key)
    assess = replies.calls_a_tool if calls_tools else replies.answers
    return JsonCall(Subject("policy", job.model.name or ""), request, assess).if_sendable()
