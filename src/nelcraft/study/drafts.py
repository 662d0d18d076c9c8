"""From a study's settings to its jobs: for each model, one for the runner, one for GDPVal and one for the suite."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from nelcraft.base.progress import Progress
from nelcraft.catalog.benchmarks import CATALOG, GDPVAL, ROLES, Benchmark, on_gym
from nelcraft.config.inputs import Inputs
from nelcraft.config.site import Site, load_site, this_machine
from nelcraft.launcher.writing.drafts import Draft, linted
from nelcraft.launcher.writing.gdpval import draft_gdpval, plan_grading
from nelcraft.launcher.writing.gym import as_draft, gym_config
from nelcraft.launcher.writing.suite import draft_suite, members_of
from nelcraft.planning.benchmarks import BenchmarkPlan, plan_benchmarks, with_graders
from nelcraft.planning.job import draft_job, key_variable
from nelcraft.runner.job import EXACT, EXACT_ANSWER, Job, digest
from nelcraft.runner.run import KEY_VARIABLES
from nelcraft.serving.model import KnownModel, Model, choose_engine, complete, parse_model
from nelcraft.serving.pairing import align, as_baseline
from nelcraft.serving.server_args import Arguments
from nelcraft.study.file import SETTINGS, ModelEntry, Study, beside, task_files
from nelcraft.study.record import StudyRecord, folder_of
from nelcraft.tasks.lm_eval import LmEvalOptions, check_options
from nelcraft.tasks.own_tasks import given_tasks


@dataclass(frozen=True)
class Recipes:
    """The benchmarks, by the template that runs them. The suite runs only those that Gym does not have."""

    gym: BenchmarkPlan | None
    gdpval: bool
    suite: list[Benchmark]

    @property
    def calls_tools(self) -> bool:
        return self.gdpval or bool(self.gym and self.gym.calls_tools) or any(each.tools for each in self.suite)

    @property
    def chats(self) -> bool:
        entries = self.gym.entries if self.gym else ()
        return self.gdpval or bool(self.suite) or any(each.chats for each in entries)


@dataclass(frozen=True)
class JobDraft:
    name: str
    benchmarks: list[str]
    draft: Draft
    job: Job | None = None
    # For a job that needs no launcher. It takes the place of `draft` once that has been linted.
    without_config: Draft | None = None

    @property
    def has_config(self) -> bool:
        return self.without_config is None


@dataclass(frozen=True)
class Drafts:
    recipes: Recipes
    # Both by the model's name.
    models: dict[str, KnownModel]
    jobs: dict[str, list[JobDraft]]


def catalog_entry(name: str) -> Benchmark | None:
    return on_gym(name) or CATALOG.get(name.lower())


def config_path(folder: Path, job: str) -> Path:
    return folder / "configs" / f"{job}.yaml"


def job_path(folder: Path, job: str) -> Path:
    return folder / "jobs" / f"{job}.json"


def job_text(job: Job) -> str:
    return msgspec.json.format(msgspec.json.encode(job)).decode() + "\n"


def key_variables(job: Job, site: Site) -> dict[str, str]:
    """Where this machine has the keys that a job needs, by role."""
    roles = [role for role in ROLES if getattr(job, role)]
    return {"policy": KEY_VARIABLES["policy"]} | {role: key_variable(role, site) for role in roles}


def site_of(study: Study, path: Path) -> Site:
    """Not ./site.yaml unless the study names it, so that the working folder makes no difference."""
    return load_site(beside(path, study.site) if study.site else None, study.site_settings, use_default=False)


def draft_jobs(
    study: Study,
    path: Path,
    record: StudyRecord,
    entries: Sequence[ModelEntry],
    progress: Progress,
    *,
    configs_in: Path | None = None,
) -> Drafts:
    """The jobs of these models, set up like the baseline. Raises one error for all that is missing or unfit.

    With `configs_in`, a job for this machine also gets a launcher config, for a study in that folder.
    """
    inputs, site = Inputs(), site_of(study, path)
    site = this_machine(site) if study.here else Site({**site.data, "images": record.images | site.get("images", {})})
    recipes = _recipes(study, path, inputs, progress)
    if plan := recipes.gym:
        has_own = any(entry.server == EXACT_ANSWER for entry in plan.entries)
        grader = study.grader or (EXACT if record.grades_as_text and has_own else None)
        plan = with_graders(plan, grader, site, inputs, asks_for_a_form=bool(study.system_prompt))
        recipes = replace(recipes, gym=plan)
    known = known_models(study, path, entries, inputs, recipes)

    def jobs_of(entry: ModelEntry) -> list[JobDraft]:
        own = recipes
        if entry != study.baseline and recipes.gym and any(each.is_agreement for each in recipes.gym.entries):
            baseline = jobs_of(study.baseline)[0].job if study.baseline.model else None
            own = replace(recipes, gym=_against(baseline.fingerprint if baseline else study.baseline.run, recipes.gym))
        return _jobs(study, path, record, entry, known[entry.name], own, site, inputs, configs_in)

    jobs = {entry.name: jobs_of(entry) for entry in entries}
    inputs.settle()

    def checked(job: JobDraft) -> JobDraft:
        draft = linted(config_path(path.with_suffix(""), job.name), job.draft)
        if job.without_config is None:
            return replace(job, draft=draft)
        # Lint also finds mistakes in the engine's flags and the sampling, which matter as much without a config.
        notes = [*draft.notes, *(each.message for each in draft.findings if each.severity == "warning")]
        return replace(job, draft=replace(job.without_config, notes=notes))

    return Drafts(recipes, known, {name: list(map(checked, some)) for name, some in jobs.items()})


def _against(baseline: str | None, plan: BenchmarkPlan) -> BenchmarkPlan:
    """A candidate's plan. Its references are named after the baseline, so that another baseline makes another job."""
    entries = (
        msgspec.structs.replace(each, references=f"{each.name}-references-{digest(baseline)[:12]}.json")
        if each.is_agreement
        else each
        for each in plan.entries
    )
    return replace(plan, entries=tuple(entries))


def _recipes(study: Study, path: Path, inputs: Inputs, progress: Progress) -> Recipes:
    names = members_of(study.benchmarks)
    known = {name: catalog_entry(name) for name in names}
    suite = [each for each in known.values() if each and not each.gym]
    gdpval = any(each and each.name == GDPVAL for each in known.values())
    on_gym_template = [name for name, each in known.items() if not each or (each.gym and each.name != GDPVAL)]
    for each in suite if study.here else ():
        inputs.refuse(each.name, "Gym does not have it, so it runs only on a cluster")
    own = given_tasks(
        task_files(study, path),
        study.resources_server,
        study.system_prompt,
        case_sensitive=study.case_sensitive,
        columns=study.columns,
    )
    lm_eval = LmEvalOptions(
        include_path=Path(beside(path, study.include_path)).resolve() if study.include_path else None,
        num_fewshot=study.num_fewshot,
        apply_chat_template=study.apply_chat_template,
        metric=study.metric,
        limit=study.limit,
        home=path.parent,
        progress=progress,
    )
    if not on_gym_template and not own and names:
        check_options(lm_eval, [], inputs)
        if study.repeats:
            inputs.refuse("--repeats", f"the repeats of {', '.join(names)} are fixed")
        return Recipes(None, gdpval, suite)
    plan = plan_benchmarks(
        on_gym_template,
        inputs,
        tasks=own,
        repeats=study.repeats,
        seed=study.seed,
        max_output_tokens=study.max_output_tokens,
        run_model_code=study.run_model_code,
        lm_eval=lm_eval,
    )
    return Recipes(plan, gdpval, suite)


def known_models(
    study: Study, path: Path, entries: Sequence[ModelEntry], inputs: Inputs, recipes: Recipes
) -> dict[str, KnownModel]:
    """These models and the study's first, which gives the others whatever their own files do not say."""
    first = study.models[0]
    known: dict[str, KnownModel] = {}
    for entry in dict.fromkeys([first, *entries]):
        known[entry.name] = complete(
            model_of(study, path, entry),
            inputs,
            calls_tools=recipes.calls_tools,
            chats=recipes.chats,
            here=study.here,
            needs_context=recipes.gdpval,
            allows_greedy=not recipes.gdpval,
            label="--baseline" if entry == study.baseline else f"--candidate {entry.name}",
            like=known.get(first.name),
        )
    if not study.baseline.model:
        return known
    # `readiness.check_models` does that for a study.
    return dict(zip(known, align(list(known.values()), inputs, compares_files=False), strict=True))


def model_of(study: Study, path: Path, entry: ModelEntry) -> Model:
    has_config = study.model_config and entry == study.models[0]
    shared = Model(
        config_json=beside(path, study.model_config or "") if has_config else None,
        context=study.context,
        reasoning_parser=study.reasoning_parser,
        thinking=study.thinking,
        temperature=study.temperature,
        top_p=study.top_p,
    )
    # Beside served models, an endpoint is spared the shared server options. If all are endpoints, those are refused.
    if not entry.is_endpoint or all(each.is_endpoint for each in study.models):
        shared = replace(
            shared,
            gpus=study.gpus,
            instances=study.instances,
            tool_parser=study.tool_parser,
            engine=study.engine,
            engine_args=study.engine_args,
        )
    model = parse_model(f"name={beside(path, entry.model or '')}", shared)
    model = replace(model, engine=entry.engine or model.engine)
    model = as_baseline(model) if entry == study.baseline else model
    return replace(
        model,
        name=entry.served_name or entry.name,
        gpus=entry.gpus or model.gpus,
        instances=entry.instances or model.instances,
        engine_args=f"{model.engine_args} {entry.engine_args}".strip(),
    )


def can_be_pinned(study: Study, path: Path, entry: ModelEntry) -> bool:
    """Whether its engine can be told to serve one revision of a model on Hugging Face."""
    return "revision" in choose_engine(model_of(study, path, entry), entry.source(path), here=study.here).flags


def _pinned(model: KnownModel, weights: str) -> KnownModel:
    """A revision among the user's own flags goes first."""
    revision, own = weights.partition("@")[2], model.arguments
    if not (revision and own and "revision" in own.engine.flags):
        return model
    return replace(model, arguments=own.over(Arguments(own.engine, ((own.engine.flags["revision"][0], revision),))))


def _jobs(
    study: Study,
    path: Path,
    record: StudyRecord,
    entry: ModelEntry,
    model: KnownModel,
    recipes: Recipes,
    site: Site,
    inputs: Inputs,
    configs_in: Path | None,
) -> list[JobDraft]:
    folder, has_config = configs_in or folder_of(path), bool(configs_in) or not study.here
    weights = record.models[entry.name].weights
    model = _pinned(model, weights)
    output = site.get("paths.output")
    runs = folder.absolute() / "runs" if study.here else output and f"{output.rstrip('/')}/study-{record.id}"

    def site_for(job: str) -> Site:
        """Each job has an output folder of its own, so whatever lies there is that job's."""
        return Site({**site.data, "paths": site.get("paths", {}) | {"output": runs and f"{runs}/{job}"}})

    jobs = []
    if plan := recipes.gym:
        own = site_for(entry.file_name)
        drafted = draft_job(model, plan, own, inputs, study.concurrency)
        given = {name: getattr(study, name) for name, about in SETTINGS.items() if about.affects == "request"}
        job = msgspec.structs.replace(
            drafted.job,
            weights=weights,
            sampling=drafted.job.sampling | {name: value for name, value in given.items() if value is not None},
            request_format=record.request_format,
            left_out=tuple(sorted({*drafted.job.left_out, *record.left_out})),
            request_timeout=study.request_timeout,
        )
        drafted = replace(drafted, job=job)
        # A job on a cluster cannot see its model's files, so each version of them has its own stored replies.
        replies = f"replies-{weights.rpartition('@')[2][:16]}".rstrip("-")
        name, config = entry.file_name, gym_config(drafted, own, inputs, folder, replies=replies)
        without = None if has_config else as_draft(drafted, job_text(job), folder)
        jobs.append(JobDraft(name, [each.name for each in plan.entries], config, job, without))
    if recipes.gdpval:
        name = f"{entry.file_name}_{GDPVAL}"
        grading = plan_grading(site, inputs)
        draft = draft_gdpval(model, grading, site_for(name), inputs, study.concurrency, seed=study.seed)
        jobs.append(JobDraft(name, [GDPVAL], replace(draft, here=study.here)))
    if recipes.suite:
        name = f"{entry.file_name}_suite"
        draft = draft_suite(recipes.suite, model, site_for(name), inputs, study.max_output_tokens)
        jobs.append(JobDraft(name, [each.name for each in recipes.suite], draft))
    return jobs
