"""A job for the runner from the user's choices, and the Gym config that runs such a job through the launcher."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from nelcraft.base import pins
from nelcraft.base.wording import counted
from nelcraft.catalog.benchmarks import KEY_VARIABLES, ROLES, SecondModel
from nelcraft.config.gym_section import (
    BOARD_DIR,
    REPLIES_DIR,
    TASKS_DIR,
    TASKS_FOLDER,
    BenchmarkEntry,
    GymSection,
    problems,
)
from nelcraft.config.inputs import Inputs
from nelcraft.launcher.writing import sections
from nelcraft.launcher.writing.deployment import ServerSummary, fill_server, plan_server
from nelcraft.launcher.writing.graders import with_graders
from nelcraft.launcher.writing.gym_plan import DEFAULT_SEED, GymEntry, GymPlan, plan_gym
from nelcraft.launcher.writing.site import Site, load_site, second_model, this_machine
from nelcraft.launcher.writing.sizing import usual_concurrency
from nelcraft.launcher.writing.template import Template
from nelcraft.launcher.writing.writing import Draft, NewReport, lint_and_write
from nelcraft.model import manifest
from nelcraft.runner.bundle import runner_bundle
from nelcraft.runner.job import REQUEST_FORMAT, Benchmark, Job
from nelcraft.serving.completion import complete
from nelcraft.serving.model import KnownModel, Model
from nelcraft.tasks.own_tasks import Files, given_tasks

_HEADING = "NeMo Gym benchmarks, written by `nelcraft new`. Run it with: nelcraft launch FILE"
_VARIABLES = "evaluation.env_vars"
_REQUESTS_PER_INSTANCE = 64
_OWN_PARAMETERS = ("temperature", "top_p", "max_output_tokens")


@dataclass(frozen=True)
class DraftJob:
    """A job, with what it was made from and what `new` says of it."""

    job: Job
    model: KnownModel
    plan: GymPlan
    server: ServerSummary
    notes: Sequence[str]

    def as_draft(self, text: str, folder: Path, more_files: Mapping[str, bytes] = {}) -> Draft:
        """The user's tasks are written under `folder`."""
        model, plan, job = self.model, self.plan, self.job
        context = f", {model.context} tokens of context" if model.context else ""
        longest = f", at most {plan.max_output_tokens} for a reply" if plan.max_output_tokens else ""
        summary = {"model": model.name + context + longest, "serving": self.server.description} | self.server.flags
        summary["benchmarks"] = "; ".join(map(_size, plan.entries))
        summary |= {role: f"{each.models[0]} at {each.url}" for role, each in _second_models(job).items()}
        contents: dict[str, str | bytes] = {**plan.task_files, **more_files}
        files = {folder / TASKS_FOLDER / name: content for name, content in contents.items()}
        summary["cost"] = _cost(plan)
        if examples := [f"from {entry.name}\n{entry.example}" for entry in plan.entries if entry.example]:
            summary["example"] = "\n".join(examples)
        return Draft(text, summary, self.notes, plan.judge_calls, plan.rollouts, files, model.here)


def new_gym(
    benchmarks: str | Sequence[str] = (),
    output: str | Path = "gym.yaml",
    *,
    model: Model = Model(),  # noqa: B008 - frozen
    site: str | Path | None = None,
    settings: Mapping[str, object] | None = None,
    tasks: Files = None,
    columns: Mapping[str, str] | None = None,
    resources_server: str | None = None,
    system_prompt: str | None = None,
    case_sensitive: bool = False,
    grader: str | None = None,
    repeats: int | Mapping[str, int] | None = None,
    max_output_tokens: int | None = None,
    seed: int = DEFAULT_SEED,
    concurrency: int | None = None,
    run_model_code: bool = False,
    here: bool = False,
    force: bool = False,
) -> NewReport:
    """Write a config that runs Gym benchmarks, your own `tasks`, or both, in one job, and lint it."""
    profile = load_site(site, settings or {})
    inputs = Inputs()
    plan = plan_gym(
        [benchmarks] if isinstance(benchmarks, str) else benchmarks,
        inputs,
        tasks=given_tasks(tasks, resources_server, system_prompt, case_sensitive=case_sensitive, columns=columns),
        repeats=repeats,
        seed=seed,
        max_output_tokens=max_output_tokens,
        run_model_code=run_model_code,
    )
    plan = with_graders(plan, grader, profile, inputs, asks_for_a_form=bool(system_prompt))
    known = complete(model, inputs, calls_tools=plan.calls_tools, here=here, needs_context=False)
    profile = this_machine(profile) if here else profile
    draft = gym_config(draft_job(known, plan, profile, inputs, concurrency), profile, inputs, Path(output).parent)
    inputs.settle()
    return lint_and_write({Path(output): draft}, force=force)


def draft_job(model: KnownModel, plan: GymPlan, site: Site, inputs: Inputs, concurrency: int | None = None) -> DraftJob:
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
    sampling = {name: value for name, value in zip(_OWN_PARAMETERS, own_values, strict=True) if value is not None}
    server = plan_server(model, site, inputs, concurrency)
    job = Job(
        model=manifest.ServedModel(name=model.name, source=model.source.location),
        server=manifest.Server(engine=model.engine.name, flags=server.arguments) if model.engine else None,
        gpus=server.tensor_parallel,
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


def gym_config(draft: DraftJob, site: Site, inputs: Inputs, folder: Path, *, replies: str | None = None) -> Draft:
    """The config belongs in `folder`. A study's belongs one folder below it, and keeps its `replies` in the output."""
    template, job, model = Template("gym"), draft.job, draft.model
    sections.fill_execution(template, site, inputs, needs_gpus=not model.endpoint)
    sections.fill_requests(template, model, {k: v for k, v in job.sampling.items() if k not in _OWN_PARAMETERS})
    if image := site.get("images.job"):
        template.set("evaluation.tasks.0.container", inputs.name("images.job", image))
    if not any(entry.known and entry.known.gated for entry in draft.plan.entries):
        template.delete(f"{_VARIABLES}.HF_TOKEN")
    template.set(f"{sections.PARAMS}.max_new_tokens", job.sampling.get("max_output_tokens"))
    (runner, content), output = runner_bundle(), template.get("execution.output_dir")
    for key, value in (_section(job) | {"runner": runner}).items():
        template.set(f"gym.{key}", value)
    for role in _second_models(job):
        template.set(f"{_VARIABLES}.{KEY_VARIABLES[role]}", f"host:{key_variable(role, site)}")

    files = inputs.path("the folder of --output", folder.absolute(), here=True) if model.here else output
    template.add_entry(sections.MOUNTS, f"{files}/{TASKS_FOLDER}", f"{TASKS_DIR}:ro")
    if replies:
        template.add_entry(sections.MOUNTS, f"{output}/{replies}", REPLIES_DIR)
        template.set(f"{_VARIABLES}.JOB_REPLIES", f"lit:{REPLIES_DIR}", after="JOB_TASKS")
        template.set("gym.files", f"../{TASKS_FOLDER}", after="runner")
    if replies and not model.here:
        study, _, name = str(output).rpartition("/")
        template.add_entry(sections.MOUNTS, f"{study}/BOARD", BOARD_DIR)
        template.set(f"{_VARIABLES}.JOB_SCORES", f"lit:{BOARD_DIR}/{name}.json", after="JOB_TASKS")
    if replies or job.left_out:
        template.set("gym.left_out", list(job.left_out), after="concurrency")
    if job.request_format != REQUEST_FORMAT:
        template.set("gym.request_format", job.request_format, after="concurrency")
    if job.request_timeout:
        template.set("gym.request_timeout", job.request_timeout, after="concurrency")
    server = fill_server(template, model, site, inputs, section="gym", concurrency=job.concurrency)
    sections.fill_export(template, site, inputs, "gym", sections.model_tags(model))
    draft = replace(draft, notes=[*draft.notes, *server.notes])
    return draft.as_draft(template.text(_HEADING), folder, {runner: content})


def key_variable(role: SecondModel, site: Site) -> str:
    """A simulator at the judge's address takes the judge's key."""
    return KEY_VARIABLES[role if site.get("user_simulator.url") else "judge"]


def _benchmark(entry: GymEntry, concurrency: int, model: KnownModel) -> Benchmark:
    most = entry.known and entry.known.most_parallel and entry.known.most_parallel * model.given.instances
    return Benchmark(**entry.setting, concurrency=most if most and most < concurrency else None)


def _second_models(job: Job) -> dict[SecondModel, manifest.SecondModel]:
    found: dict[SecondModel, manifest.SecondModel | None] = {"judge": job.judge, "user": job.user}
    return {role: model for role, model in found.items() if model}


def _section(job: Job) -> dict[str, Any]:
    """The job's part of a config's `gym` section."""
    section = {key: getattr(job, key) for key in ("seed", "context_tokens", "concurrency", "run_model_code")}
    for role, model in _second_models(job).items():
        section |= {f"{role}_url": model.url, f"{role}_model": model.models[0]}
    return section | {"benchmarks": list(msgspec.to_builtins(job.benchmarks))}


def _check(job: Job, site: Site, inputs: Inputs) -> list[str]:
    """Refuses what lint would find. Returns the notes on files that must be downloaded by hand."""
    settings = _section(job)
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


def _size(entry: GymEntry) -> str:
    tasks = counted(entry.tasks, "task") if entry.tasks else "its tasks"
    return f"{entry.name} ({tasks} x {counted(entry.repeats, 'repeat')})"


def _cost(plan: GymPlan) -> str:
    counted_entries = [entry for entry in plan.entries if entry.rollouts]
    parts = [counted(sum(entry.rollouts or 0 for entry in counted_entries), "rollout")]
    parts.append(counted(sum(entry.judge_calls or 0 for entry in counted_entries), "judge call"))
    if turns := sum(entry.calls_to("user") or 0 for entry in counted_entries):
        parts.append(f"about {turns:,} calls to the {ROLES['user']}")
    unknown = ", ".join(entry.name for entry in plan.entries if not entry.rollouts)
    if not counted_entries:
        return "unknown until the job has downloaded the tasks"
    return ", ".join(parts) + (f", not counting {unknown}" if unknown else "")
