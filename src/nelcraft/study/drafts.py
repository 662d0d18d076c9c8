"""From a study's settings to the ordinary configs behind it: for each model, one for Gym, GDPVal and the suite."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nelcraft.assemble.completion import complete
from nelcraft.assemble.gdpval import draft_gdpval
from nelcraft.assemble.grading import plan_grading
from nelcraft.assemble.gym import draft_job, gym_config
from nelcraft.assemble.gym_plan import GymPlan, plan_gym
from nelcraft.assemble.inputs import Inputs
from nelcraft.assemble.model import KnownModel, Model, parse_model
from nelcraft.assemble.own_tasks import given_tasks
from nelcraft.assemble.pairing import align, as_baseline
from nelcraft.assemble.site import Site, load_site, this_machine
from nelcraft.assemble.suite import draft_suite
from nelcraft.assemble.writing import Draft, linted
from nelcraft.catalog.benchmarks import CATALOG, GDPVAL, SETS, Benchmark, on_gym
from nelcraft.checkpoints.source import parse_source
from nelcraft.study.file import ModelEntry, Study, beside
from nelcraft.study.record import folder_of


@dataclass(frozen=True)
class Recipes:
    """The benchmarks, by the template that runs them. The suite runs only those that Gym does not have."""

    gym: GymPlan | None
    gdpval: bool
    suite: list[Benchmark]

    @property
    def calls_tools(self) -> bool:
        return self.gdpval or bool(self.gym and self.gym.calls_tools) or any(each.tools for each in self.suite)


@dataclass(frozen=True)
class JobDraft:
    name: str
    benchmarks: list[str]
    draft: Draft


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


def site_of(study: Study, path: Path) -> Site:
    """Not ./site.yaml unless the study names it, so that the working folder makes no difference."""
    return load_site(beside(path, study.site) if study.site else None, study.site_settings, use_default=False)


def draft_configs(study: Study, path: Path, study_id: str, entries: Sequence[ModelEntry]) -> Drafts:
    """The configs of these models, set up like the baseline. Raises one error for all that is missing or unfit."""
    inputs, site = Inputs(), site_of(study, path)
    site = this_machine(site) if study.here else site
    recipes = _recipes(study, path, inputs)
    known = known_models(study, path, entries, inputs, calls_tools=recipes.calls_tools, is_agentic=recipes.gdpval)
    jobs = {
        entry.name: _jobs(study, path, study_id, entry, known[entry.name], recipes, site, inputs) for entry in entries
    }
    inputs.settle()

    def checked(job: JobDraft) -> JobDraft:
        return replace(job, draft=linted(config_path(path.with_suffix(""), job.name), job.draft))

    return Drafts(recipes, known, {name: list(map(checked, some)) for name, some in jobs.items()})


def _recipes(study: Study, path: Path, inputs: Inputs) -> Recipes:
    names = list(dict.fromkeys(member for name in study.benchmarks for member in SETS.get(name, [name])))
    known = {name: catalog_entry(name) for name in names}
    suite = [each for each in known.values() if each and not each.gym]
    gdpval = any(each and each.name == GDPVAL for each in known.values())
    on_gym_template = [name for name, each in known.items() if not each or (each.gym and each.name != GDPVAL)]
    for each in suite if study.here else ():
        inputs.refuse(each.name, "Gym does not have it, so it runs only on a cluster")
    file = study.tasks and beside(path, study.tasks)
    own = given_tasks(file, study.resources_server, study.system_prompt, case_sensitive=study.case_sensitive)
    if not on_gym_template and not own and names:
        if study.repeats:
            inputs.refuse("--repeats", f"the repeats of {', '.join(names)} are fixed")
        return Recipes(None, gdpval, suite)
    plan = plan_gym(
        on_gym_template,
        inputs,
        tasks=own,
        repeats=study.repeats,
        seed=study.seed,
        max_output_tokens=study.max_output_tokens,
        run_model_code=study.run_model_code,
    )
    return Recipes(plan, gdpval, suite)


def known_models(
    study: Study, path: Path, entries: Sequence[ModelEntry], inputs: Inputs, *, calls_tools: bool, is_agentic: bool
) -> dict[str, KnownModel]:
    """These models and the study's first, which gives the others whatever their own files do not say."""
    first = study.models[0]
    known: dict[str, KnownModel] = {}
    for entry in dict.fromkeys([first, *entries]):
        known[entry.name] = complete(
            model_of(study, path, entry),
            inputs,
            calls_tools=calls_tools,
            here=study.here,
            needs_context=is_agentic,
            allows_greedy=not is_agentic,
            label="--baseline" if entry == study.baseline else f"--candidate {entry.name}",
            like=known.get(first.name),
        )
    if not study.baseline.model:
        return known
    # `readiness.compare_model_files` does that for a study.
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
    if not is_endpoint(entry) or all(map(is_endpoint, study.models)):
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


def is_endpoint(entry: ModelEntry) -> bool:
    return parse_source(entry.model or "").kind == "endpoint"


def _jobs(
    study: Study,
    path: Path,
    study_id: str,
    entry: ModelEntry,
    model: KnownModel,
    recipes: Recipes,
    site: Site,
    inputs: Inputs,
) -> list[JobDraft]:
    folder = folder_of(path)
    shared_output = site.get("paths.output")

    def site_for(job: str) -> Site:
        """Each job has an output folder of its own, so whatever lies there is that job's."""
        runs = folder / "runs" if study.here else shared_output and f"{shared_output.rstrip('/')}/study-{study_id}"
        return Site({**site.data, "paths": site.get("paths", {}) | {"output": runs and f"{runs}/{job}"}})

    jobs = []
    if plan := recipes.gym:
        own = site_for(entry.file_name)
        draft = gym_config(
            draft_job(model, plan, own, inputs, study.concurrency), own, inputs, folder, replies="replies"
        )
        jobs.append(JobDraft(entry.file_name, [each.name for each in plan.entries], draft))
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
