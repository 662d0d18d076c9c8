"""A job for the runner from a model and its benchmarks, and what `new` says of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from nelcraft.base import pins
from nelcraft.base.wording import counted
from nelcraft.catalog.benchmarks import KEY_VARIABLES, ROLES, SecondModel
from nelcraft.config.gym_section import BenchmarkEntry, GymSection, problems
from nelcraft.config.inputs import Inputs
from nelcraft.config.site import Site, second_model
from nelcraft.model import manifest
from nelcraft.planning.benchmarks import BenchmarkPlan, ChosenBenchmark
from nelcraft.runner.job import Job, JobBenchmark
from nelcraft.serving.model import KnownModel
from nelcraft.serving.sizing import ServerPlan, plan_server, usual_concurrency

_REQUESTS_PER_INSTANCE = 64
# The sampling fields that a launcher config has parameters for.
USUAL_SAMPLING = ("temperature", "top_p", "max_output_tokens")


@dataclass(frozen=True)
class DraftJob:
    """A job, with what it was made from and what `new` says of it."""

    job: Job
    model: KnownModel
    plan: BenchmarkPlan
    server: ServerPlan
    notes: Sequence[str]

    @property
    def summary(self) -> dict[str, str]:
        model, plan, job = self.model, self.plan, self.job
        context = f", {model.context} tokens of context" if model.context else ""
        longest = f", at most {plan.max_output_tokens} for a reply" if plan.max_output_tokens else ""
        summary = {"model": model.name + context + longest, "serving": self.server.description} | self.server.flags
        summary["benchmarks"] = "; ".join(map(_size, plan.entries))
        summary |= {role: f"{each.models[0]} at {each.url}" for role, each in second_models(job).items()}
        summary["cost"] = _cost(plan)
        if examples := [f"from {entry.name}\n{entry.example}" for entry in plan.entries if entry.example]:
            summary["example"] = "\n".join(examples)
        return summary


def draft_job(
    model: KnownModel, plan: BenchmarkPlan, site: Site, inputs: Inputs, concurrency: int | None = None
) -> DraftJob:
    """The draft is usable only if `inputs` then settles."""
    if concurrency is not None and concurrency < 1:
        inputs.refuse("--concurrency", "must be 1 or more")
    if plan.max_output_tokens and 0 < model.context <= plan.max_output_tokens:
        inputs.refuse("--max-output-tokens", f"must leave room for the prompt in {model.context} tokens of context")
    concurrency = concurrency or usual_concurrency(model, _REQUESTS_PER_INSTANCE)
    needed = [role for role in ROLES if any(role in entry.second_models for entry in plan.entries)]
    addresses = {role: second_model(role, site, inputs) for role in needed}
    second = {role: manifest.SecondModel(url=url, models=(name,)) for role, (url, name) in addresses.items()}
    own_values = model.given.temperature, model.given.top_p, plan.max_output_tokens
    sampling = {name: value for name, value in zip(USUAL_SAMPLING, own_values, strict=True) if value is not None}
    server = plan_server(model, site, inputs, concurrency)
    job = Job(
        model=manifest.ServedModel(name=model.name, source=model.source.location),
        server=manifest.Server(engine=model.engine.name, flags=server.arguments) if model.engine else None,
        gpus=server.layout.tensor_parallel,
        context_tokens=model.context or None,
        benchmarks=tuple(_benchmark(entry, concurrency, model) for entry in plan.entries),
        judge=second.get("judge"),
        user=second.get("user"),
        run_model_code=plan.run_model_code,
        sampling=sampling | dict(model.thinking),
        seed=plan.seed,
        left_out=model.engine.refused_fields if model.engine else (),
        concurrency=concurrency,
    )
    return DraftJob(job, model, plan, server, [*model.notes, *server.notes, *plan.notes, *_check(job, site, inputs)])


def key_variable(role: SecondModel, site: Site) -> str:
    """A simulator at the judge's address takes the judge's key."""
    return KEY_VARIABLES[role if site.get("user_simulator.url") else "judge"]


def _benchmark(entry: ChosenBenchmark, concurrency: int, model: KnownModel) -> JobBenchmark:
    most = entry.known and entry.known.most_parallel and entry.known.most_parallel * model.given.instances
    fields = {name: getattr(entry, name) for name in JobBenchmark.__struct_fields__}
    fields["concurrency"] = most if most and most < concurrency else None
    return JobBenchmark(**fields)


def second_models(job: Job) -> dict[SecondModel, manifest.SecondModel]:
    found: dict[SecondModel, manifest.SecondModel | None] = {"judge": job.judge, "user": job.user}
    return {role: model for role, model in found.items() if model}


def section_of(job: Job) -> dict[str, Any]:
    """The job's part of a config's `gym` section."""
    section = {key: getattr(job, key) for key in ("seed", "context_tokens", "concurrency", "run_model_code")}
    for role, model in second_models(job).items():
        section |= {f"{role}_url": model.url, f"{role}_model": model.models[0]}
    return section | {"benchmarks": list(msgspec.to_builtins(job.benchmarks))}


def _check(job: Job, site: Site, inputs: Inputs) -> list[str]:
    """Refuses what lint would find. Returns the notes on files that must be downloaded by hand."""
    settings = section_of(job)
    entries = tuple(BenchmarkEntry(**entry) for entry in settings.pop("benchmarks"))
    section = GymSection(**settings, benchmarks=entries, packages=pins.GYM_PACKAGES)
    for problem in problems(section, job.model.name, None if job.server else job.model.source):
        # A missing judge is listed already, by its name in the site profile.
        if problem.code != "second-model":
            inputs.refuse("gym." + problem.key[0], problem.message)
    return [
        f"{entry.name} needs a file that you download by hand (see Gym's README for it): put it at "
        f"{site.get('paths.cache')}/{section.data_folder}/{known.gym.manual_file}"
        for entry in section.benchmarks
        if (known := entry.known) and known.gym and known.gym.manual_file
    ]


def _size(entry: ChosenBenchmark) -> str:
    tasks = counted(entry.tasks, "task") if entry.tasks else "its tasks"
    return f"{entry.name} ({tasks} x {counted(entry.repeats, 'repeat')})"


def _cost(plan: BenchmarkPlan) -> str:
    counted_entries = [entry for entry in plan.entries if entry.rollouts]
    parts = [counted(sum(entry.rollouts or 0 for entry in counted_entries), "rollout")]
    parts.append(counted(sum(entry.judge_calls or 0 for entry in counted_entries), "judge call"))
    if turns := sum(entry.calls_to("user") or 0 for entry in counted_entries):
        parts.append(f"about {turns:,} calls to the {ROLES['user']}")
    unknown = ", ".join(entry.name for entry in plan.entries if not entry.rollouts)
    if not counted_entries:
        return "unknown until the job has downloaded the tasks"
    return ", ".join(parts) + (f", not counting {unknown}" if unknown else "")
