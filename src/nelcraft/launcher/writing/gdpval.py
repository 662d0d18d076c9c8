"""Filling the GDPVal template: the model that does the tasks, and the judges that grade what it delivers."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from nelcraft.catalog.benchmarks import BASELINE_ID, GDPVAL_TASKS, judge_count_problem
from nelcraft.config.inputs import CHAT_ROUTE, Inputs
from nelcraft.config.site import Site, load_site, this_machine
from nelcraft.launcher.writing import sections
from nelcraft.launcher.writing.drafts import Draft, NewReport, lint_and_write
from nelcraft.launcher.writing.gdpval_references import (
    Reference,
    baseline_reference,
    check_opponent,
    deliverables_of,
    read_manifest,
)
from nelcraft.launcher.writing.template import Template
from nelcraft.serving.model import LONGEST_CONTEXT, KnownModel, Model, complete
from nelcraft.serving.sizing import REQUESTS_PER_INSTANCE

VOTES_PER_MATCHUP = 4
FIRST_STAGE_TASKS, NEAREST_REFERENCES = 45, 4
_HEADING = "GDPVal on NeMo Gym, written by `nelcraft new`. Run it with: nelcraft launch FILE"
_SHORT_CONTEXT = 131_072
# The launcher requires an endpoint. Nothing listens here, and a job that only grades never calls it.
_NO_POLICY = "http://127.0.0.1:9/v1/chat/completions"
_JUDGING_CPUS = 4


@dataclass(frozen=True)
class Grading:
    judge_url: str
    judge_models: list[str]
    references: list[Reference]
    # The deliverables to grade again, or None when the job makes its own.
    graded: str | None

    @property
    def kind(self) -> str:
        if [reference.id for reference in self.references] == [BASELINE_ID]:
            return "head-to-head"
        return "comparison" if self.references else "rubric"

    @property
    def two_stages(self) -> bool:
        return len(self.references) > NEAREST_REFERENCES

    @property
    def judge_calls(self) -> int:
        """A staged run gives each task one reference; a single pass gives it all of them."""
        if self.two_stages:
            return (FIRST_STAGE_TASKS + GDPVAL_TASKS) * VOTES_PER_MATCHUP
        return GDPVAL_TASKS * len(self.references) * VOTES_PER_MATCHUP or GDPVAL_TASKS

    def summary(self) -> dict[str, str]:
        stages = "two stages" if self.two_stages else "one pass"
        against = f" against {len(self.references)} reference(s), in {stages}" if self.kind == "comparison" else ""
        return {
            "grading": self.kind + against,
            "judge": f"{', '.join(self.judge_models)} at {self.judge_url}",
            "cost": f"{self.judge_calls} judge calls for the {GDPVAL_TASKS} tasks",
        }


def plan_grading(
    site: Site,
    inputs: Inputs,
    *,
    mode: str | None = None,
    manifest: str | Path | None = None,
    against: str | Path | None = None,
    rejudge: str | Path | None = None,
) -> Grading:
    references = read_manifest(Path(manifest), inputs) if manifest else []
    if against:
        references.append(baseline_reference(against, inputs))
    if manifest and against:
        inputs.refuse("--against", "a baseline has no published Elo, so it cannot be combined with --references")
    if mode == "comparison" and not references:
        inputs.miss("--references or --against (comparison mode has nothing to compare with)")
    elif mode != "comparison" and mode is not None and references:
        inputs.refuse("--mode", "references are for comparison mode")
    url = inputs.url("judge.url", site.get("judge.url")).removesuffix(CHAT_ROUTE)
    graded = deliverables_of("--rejudge", rejudge, inputs) if rejudge else None
    return Grading(url, _judge_models(site, inputs), references, graded)


def _judge_models(site: Site, inputs: Inputs) -> list[str]:
    given = site.get("judge.models") or [None]
    models = [inputs.name("judge.models", model) for model in ([given] if isinstance(given, str) else given)]
    if problem := judge_count_problem(len(models)):
        inputs.refuse("judge.models", problem)
    return models


def _fill_grading(template: Template, grading: Grading, inputs: Inputs) -> None:
    template.set("gdpval.mode", "comparison" if grading.references else "rubric")
    template.set("gdpval.judge_url", grading.judge_url)
    template.set("gdpval.judge_models", grading.judge_models)
    template.set("gdpval.two_stages", grading.two_stages)
    template.set("gdpval.judge_only", grading.graded is not None)
    mounts = [(reference.deliverables, f"/references/{reference.id}") for reference in grading.references]
    for folder, target in mounts + ([(grading.graded, "/graded")] if grading.graded else []):
        if folder and folder in template.get(sections.MOUNTS):
            inputs.refuse(folder, "is named twice; a run cannot be on both sides of a comparison")
        template.add_entry(sections.MOUNTS, folder, f"{target}:ro")
    for reference in grading.references:
        template.add_entry("gdpval.references", reference.id, reference.elo, comment=reference.source)


def new_gdpval(
    output: str | Path = "gdpval.yaml",
    *,
    model: Model = Model(),  # noqa: B008 - frozen
    site: str | Path | None = None,
    settings: Mapping[str, object] | None = None,
    mode: Literal["rubric", "comparison"] | None = None,
    references: str | Path | None = None,
    against: str | Path | None = None,
    rejudge: str | Path | None = None,
    concurrency: int | None = None,
    here: bool = False,
    force: bool = False,
) -> NewReport:
    """Write a GDPVal config and lint it. `settings` holds site profile values by dotted key, and wins over `site`."""
    profile = load_site(site, settings or {})
    inputs = Inputs()
    if here:
        profile = this_machine(profile)
    grading = plan_grading(profile, inputs, mode=mode, manifest=references, against=against, rejudge=rejudge)
    known = model if rejudge else complete(model, inputs, here=here, allows_greedy=False)
    draft = draft_gdpval(known, grading, profile, inputs, concurrency)
    notes = [*draft.notes, *([] if here else _local_runs(against, rejudge))]
    if against and isinstance(known, KnownModel):
        notes += check_opponent(against, grading.references[-1].deliverables, known, inputs)
    inputs.settle()
    return lint_and_write({Path(output): replace(draft, notes=notes, here=here)}, force=force)


def _local_runs(*runs: str | Path | None) -> list[str]:
    """A relative path is most likely a copy on the user's own machine."""
    folders = [Path(run) for run in runs if run]
    return [
        f"the cluster must see {folder.resolve()}; if it does not, give that run's ID or its path there"
        for folder in folders
        if folder.exists() and not folder.is_absolute()
    ]


def draft_gdpval(
    model: KnownModel | Model,
    grading: Grading,
    site: Site,
    inputs: Inputs,
    concurrency: int | None = None,
    *,
    seed: int | None = None,
) -> Draft:
    """The draft is usable only if `inputs` then settles. A job that only grades gets a bare Model.

    With a `seed`, the tasks run in a shuffled order.
    """
    template = Template("gdpval")
    template.set("gdpval.seed", seed)
    sections.fill_execution(template, site, inputs, needs_gpus=not model.endpoint and grading.graded is None)
    if image := site.get("images.job"):
        template.set("evaluation.tasks.0.container", inputs.name("images.job", image))
    if not site.get("web_search", True) or grading.graded is not None:
        template.delete("evaluation.env_vars.TAVILY_API_KEY")

    if isinstance(model, KnownModel):
        summary, tags, notes = _fill_policy(template, model, site, inputs, concurrency)
    else:
        summary, tags, notes = _fill_no_policy(template, model, grading, inputs, concurrency)
    _fill_grading(template, grading, inputs)
    sections.fill_export(template, site, inputs, "gdpval", tags | {"mode": grading.kind})
    rollouts = None if grading.graded else GDPVAL_TASKS
    return Draft(template.text(_HEADING), summary | grading.summary(), notes, grading.judge_calls, rollouts)


def _fill_policy(
    template: Template, model: KnownModel, site: Site, inputs: Inputs, asked_concurrency: int | None
) -> tuple[dict[str, str], dict[str, str], list[str]]:
    """Returns the summary, the MLflow tags and the notes."""
    concurrency = _concurrency(asked_concurrency, model.given.instances, site.get("cluster.cpus_per_node"), inputs)
    template.set("gdpval.context_tokens", model.context)
    template.set("gdpval.concurrency", concurrency)
    sandbox = inputs.path("paths.sandbox", site.get("paths.sandbox", os.environ.get("GDPVAL_SIF_DIR")))
    if sandbox and sandbox in template.get(sections.MOUNTS):
        inputs.refuse("paths.sandbox", "must differ from paths.cache, since a folder can be mounted only once")
    template.add_entry(sections.MOUNTS, sandbox, "/sandbox:ro")
    sections.fill_requests(template, model)
    server = sections.fill_server(template, model, site, inputs, section="gdpval", concurrency=concurrency)
    notes = [*model.notes, *server.notes]
    if model.context < _SHORT_CONTEXT:
        notes.append(
            f"published runs have {LONGEST_CONTEXT} tokens of context; with only {model.context}, expect a lower score"
        )
    summary = {
        "model": f"{model.name}, {model.context} tokens of context",
        "serving": server.description,
        "concurrency": f"{concurrency} tasks at once, each on its own CPU",
    }
    return summary | server.flags, sections.model_tags(model), notes


def _fill_no_policy(
    template: Template, model: Model, grading: Grading, inputs: Inputs, concurrency: int | None
) -> tuple[dict[str, str], dict[str, str], list[str]]:
    if model != Model(name=model.name):
        inputs.refuse("--rejudge", "no model runs, so of the model's options only --name applies")
    name = inputs.name("--name", model.name or "judged-again")
    sections.use_endpoint(template, _NO_POLICY, name)
    template.set("gdpval.context_tokens", LONGEST_CONTEXT)
    template.set("gdpval.concurrency", _concurrency(concurrency, 1, None, inputs))
    template.set("execution.sbatch_extra_flags.mincpus", _JUDGING_CPUS)
    template.delete("evaluation.env_vars.GDPVAL_CONTAINER_PATH")
    return {"model": f"none: grades {grading.graded}"}, {"model": name, "judge_only": "true"}, []


def _concurrency(asked: int | None, instances: int, cpus: int | None, inputs: Inputs) -> int:
    """Gym gives each running task one CPU of the first node."""
    if asked is None:
        return min(REQUESTS_PER_INSTANCE * instances, GDPVAL_TASKS, cpus or GDPVAL_TASKS)
    if asked < 1:
        inputs.refuse("--concurrency", "must be 1 or more")
    elif cpus and asked > cpus:
        inputs.refuse("--concurrency", f"a node has {cpus} CPUs, and Gym runs no more tasks at once than that")
    return asked
