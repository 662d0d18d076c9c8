"""Filling the Gym template."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nelcraft.assemble import sections
from nelcraft.assemble.completion import complete
from nelcraft.assemble.deployment import fill_server
from nelcraft.assemble.gym_plan import DEFAULT_SEED, GymEntry, GymPlan, plan_gym
from nelcraft.assemble.inputs import Inputs
from nelcraft.assemble.model import KnownModel, Model
from nelcraft.assemble.own_tasks import given_tasks
from nelcraft.assemble.second_models import second_model
from nelcraft.assemble.site import Site, load_site, this_machine
from nelcraft.assemble.sizing import usual_concurrency
from nelcraft.assemble.template import Template
from nelcraft.assemble.writing import Draft, NewReport, lint_and_write
from nelcraft.catalog.benchmarks import KEY_VARIABLES, ROLES
from nelcraft.config.gym_section import TASKS_DIR, BenchmarkEntry, GymSection, problems
from nelcraft.wording import counted

_HEADING = "NeMo Gym benchmarks, written by `nelcraft new`. Run it with: nelcraft launch FILE"
_VARIABLES = "evaluation.env_vars"
# Beside the config.
TASKS_FOLDER = "gym-tasks"


def new_gym(
    benchmarks: str | Sequence[str] = (),
    output: str | Path = "gym.yaml",
    *,
    model: Model = Model(),  # noqa: B008 - frozen
    site: str | Path | None = None,
    settings: Mapping[str, object] | None = None,
    tasks: str | Path | None = None,
    resources_server: str | None = None,
    system_prompt: str | None = None,
    case_sensitive: bool = False,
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
        tasks=given_tasks(tasks, resources_server, system_prompt, case_sensitive=case_sensitive),
        repeats=repeats,
        seed=seed,
        max_output_tokens=max_output_tokens,
        run_model_code=run_model_code,
    )
    known = complete(model, inputs, calls_tools=plan.calls_tools, here=here, needs_context=False)
    profile = this_machine(profile) if here else profile
    draft = draft_gym(known, plan, profile, inputs, concurrency, folder=Path(output).parent)
    inputs.settle()
    return lint_and_write({Path(output): draft}, force=force)


def draft_gym(
    model: KnownModel, plan: GymPlan, site: Site, inputs: Inputs, concurrency: int | None = None, *, folder: Path
) -> Draft:
    """The draft is usable only if `inputs` then settles. The user's tasks are written under `folder`."""
    template = Template("gym")
    sections.fill_cache(template, site, inputs)
    sections.fill_execution(template, site, inputs, needs_gpus=not model.endpoint)
    sections.fill_requests(template, model)
    if image := site.get("images.job"):
        template.set("evaluation.tasks.0.container", inputs.name("images.job", image))
    if not any(entry.known and entry.known.gated for entry in plan.entries):
        template.delete(f"{_VARIABLES}.HF_TOKEN")
    if concurrency is not None and concurrency < 1:
        inputs.refuse("--concurrency", "must be 1 or more")
    if plan.max_output_tokens and 0 < model.context <= plan.max_output_tokens:
        inputs.refuse("--max-output-tokens", f"must leave room for the prompt in {model.context} tokens of context")
    concurrency = concurrency or usual_concurrency(model, template.get("gym.concurrency"))
    template.set(f"{sections.PARAMS}.max_new_tokens", plan.max_output_tokens)
    template.set("gym.benchmarks", [_setting(entry, concurrency, model) for entry in plan.entries])
    template.set("gym.seed", plan.seed)
    template.set("gym.context_tokens", model.context or None)
    template.set("gym.concurrency", concurrency)
    template.set("gym.run_model_code", plan.run_model_code)
    second_models = _fill_second_models(template, plan, site, inputs)
    files, notes = _fill_own_tasks(template, plan, model, folder, inputs)
    server = fill_server(template, model, site, inputs, section="gym", concurrency=concurrency)
    sections.fill_export(template, site, inputs, "gym", sections.model_tags(model))
    notes += _check(template.get("gym"), model, site, inputs)

    context = f", {model.context} tokens of context" if model.context else ""
    longest = f", at most {plan.max_output_tokens} for a reply" if plan.max_output_tokens else ""
    summary = {"model": model.name + context + longest, "serving": server.description} | server.flags
    summary |= {"benchmarks": "; ".join(map(_size, plan.entries))} | second_models | {"cost": _cost(plan)}
    notes = [*model.notes, *server.notes, *plan.notes, *notes]
    return Draft(template.text(_HEADING), summary, notes, plan.judge_calls, plan.rollouts, files, model.here)


def _setting(entry: GymEntry, concurrency: int, model: KnownModel) -> dict[str, Any]:
    most = entry.known and entry.known.most_parallel and entry.known.most_parallel * model.given.instances
    return entry.setting | ({"concurrency": most} if most and most < concurrency else {})


def _fill_second_models(template: Template, plan: GymPlan, site: Site, inputs: Inputs) -> dict[str, str]:
    """Returns their lines of the summary."""
    summary = {}
    for role, variable in KEY_VARIABLES.items():
        if any(role in entry.second_models for entry in plan.entries):
            url, name = second_model(role, site, inputs)
            template.set(f"gym.{role}_url", url)
            template.set(f"gym.{role}_model", name)
            # A simulator at the judge's address takes the judge's key.
            source = variable if site.get("user_simulator.url") else KEY_VARIABLES["judge"]
            template.set(f"{_VARIABLES}.{variable}", f"host:{source}")
            summary[str(role)] = f"{name} at {url}"
    return summary


def _fill_own_tasks(
    template: Template, plan: GymPlan, model: KnownModel, folder: Path, inputs: Inputs
) -> tuple[dict[Path, str], list[str]]:
    """Returns the files to write, and the notes."""
    if not plan.task_files:
        return {}, []
    folder = folder.absolute() / TASKS_FOLDER
    template.add_entry(
        sections.MOUNTS, inputs.path("the folder of --output", folder, here=model.here), f"{TASKS_DIR}:ro"
    )
    template.set(f"{_VARIABLES}.JOB_TASKS", f"lit:{TASKS_DIR}", after="JOB_CACHE")
    note = f"the cluster must see {folder}; if it does not, copy that folder there and change its path under `mounts`"
    return {folder / name: text for name, text in plan.task_files.items()}, [] if model.here else [note]


def _check(settings: Mapping[str, Any], model: KnownModel, site: Site, inputs: Inputs) -> list[str]:
    """Refuses what lint would find. Returns the notes on files that must be downloaded by hand."""
    entries = tuple(BenchmarkEntry(**entry) for entry in settings["benchmarks"])
    section = GymSection(**{**settings, "benchmarks": entries})
    for problem in problems(section, model.name, model.endpoint):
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
