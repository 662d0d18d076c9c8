"""Filling the Gym template, which runs a job of the runner through the launcher."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from nelcraft.catalog.benchmarks import KEY_VARIABLES
from nelcraft.config.gym_section import BOARD_DIR, REPLIES_DIR, TASKS_DIR, TASKS_FOLDER
from nelcraft.config.inputs import Inputs
from nelcraft.config.site import Site, load_site, this_machine
from nelcraft.launcher.writing import sections
from nelcraft.launcher.writing.drafts import Draft, NewReport, lint_and_write
from nelcraft.launcher.writing.template import Template
from nelcraft.planning.benchmarks import DEFAULT_SEED, plan_benchmarks, with_graders
from nelcraft.planning.job import USUAL_SAMPLING, DraftJob, draft_job, key_variable, second_models, section_of
from nelcraft.runner.bundle import runner_bundle
from nelcraft.runner.job import REQUEST_FORMAT
from nelcraft.serving.model import Model, complete
from nelcraft.tasks.own_tasks import Files, given_tasks

_HEADING = "NeMo Gym benchmarks, written by `nelcraft new`. Run it with: nelcraft launch FILE"
_VARIABLES = "evaluation.env_vars"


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
    plan = plan_benchmarks(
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


def gym_config(draft: DraftJob, site: Site, inputs: Inputs, folder: Path, *, replies: str | None = None) -> Draft:
    """The config belongs in `folder`. A study's belongs one folder below it, and keeps its `replies` in the output."""
    template, job, model = Template("gym"), draft.job, draft.model
    sections.fill_execution(template, site, inputs, needs_gpus=not model.endpoint)
    sections.fill_requests(template, model, {k: v for k, v in job.sampling.items() if k not in USUAL_SAMPLING})
    if image := site.get("images.job"):
        template.set("evaluation.tasks.0.container", inputs.name("images.job", image))
    if not any(entry.known and entry.known.gated for entry in draft.plan.entries):
        template.delete(f"{_VARIABLES}.HF_TOKEN")
    template.set(f"{sections.PARAMS}.max_new_tokens", job.sampling.get("max_output_tokens"))
    (runner, content), output = runner_bundle(), template.get("execution.output_dir")
    for key, value in (section_of(job) | {"runner": runner}).items():
        template.set(f"gym.{key}", value)
    for role in second_models(job):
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
    server = sections.fill_server(template, model, site, inputs, section="gym", concurrency=job.concurrency)
    sections.fill_export(template, site, inputs, "gym", sections.model_tags(model))
    draft = replace(draft, notes=[*draft.notes, *server.notes])
    return as_draft(draft, template.text(_HEADING), folder, {runner: content})


def as_draft(draft: DraftJob, text: str, folder: Path, more_files: Mapping[str, bytes] = {}) -> Draft:
    """The user's tasks are written under `folder`."""
    plan = draft.plan
    contents: dict[str, str | bytes] = {**plan.task_files, **more_files}
    files = {folder / TASKS_FOLDER / name: content for name, content in contents.items()}
    return Draft(text, draft.summary, draft.notes, plan.judge_calls, plan.rollouts, files, draft.model.here)
