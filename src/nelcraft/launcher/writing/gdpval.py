"""Filling the GDPVal template."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal

from nelcraft.catalog.gdpval import TASKS
from nelcraft.config.inputs import Inputs
from nelcraft.launcher.writing import sections
from nelcraft.launcher.writing.deployment import fill_server, use_endpoint
from nelcraft.launcher.writing.grading import Grading, fill_grading, plan_grading
from nelcraft.launcher.writing.opponent import check_opponent
from nelcraft.launcher.writing.site import Site, load_site, this_machine
from nelcraft.launcher.writing.sizing import size_concurrency
from nelcraft.launcher.writing.template import Template
from nelcraft.launcher.writing.writing import Draft, NewReport, lint_and_write
from nelcraft.serving.completion import LONGEST_CONTEXT, complete
from nelcraft.serving.model import KnownModel, Model

_HEADING = "GDPVal on NeMo Gym, written by `nelcraft new`. Run it with: nelcraft launch FILE"
_SHORT_CONTEXT = 131_072
# The launcher requires an endpoint. Nothing listens here, and a job that only grades never calls it.
_NO_POLICY = "http://127.0.0.1:9/v1/chat/completions"
_JUDGING_CPUS = 4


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
    fill_grading(template, grading, inputs)
    sections.fill_export(template, site, inputs, "gdpval", tags | {"mode": grading.kind})
    rollouts = None if grading.graded else TASKS
    return Draft(template.text(_HEADING), summary | grading.summary(), notes, grading.judge_calls, rollouts)


def _fill_policy(
    template: Template, model: KnownModel, site: Site, inputs: Inputs, asked_concurrency: int | None
) -> tuple[dict[str, str], dict[str, str], list[str]]:
    """Returns the summary, the MLflow tags and the notes."""
    given = model.given
    concurrency = size_concurrency(asked_concurrency, given.instances, TASKS, site.get("cluster.cpus_per_node"), inputs)
    template.set("gdpval.context_tokens", model.context)
    template.set("gdpval.concurrency", concurrency)
    sandbox = inputs.path("paths.sandbox", site.get("paths.sandbox", os.environ.get("GDPVAL_SIF_DIR")))
    if sandbox and sandbox in template.get(sections.MOUNTS):
        inputs.refuse("paths.sandbox", "must differ from paths.cache, since a folder can be mounted only once")
    template.add_entry(sections.MOUNTS, sandbox, "/sandbox:ro")
    sections.fill_requests(template, model)
    server = fill_server(template, model, site, inputs, section="gdpval", concurrency=concurrency)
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
    use_endpoint(template, _NO_POLICY, name)
    template.set("gdpval.context_tokens", LONGEST_CONTEXT)
    template.set("gdpval.concurrency", size_concurrency(concurrency, 1, TASKS, None, inputs))
    template.set("execution.sbatch_extra_flags.mincpus", _JUDGING_CPUS)
    template.delete("evaluation.env_vars.GDPVAL_CONTAINER_PATH")
    return {"model": f"none: grades {grading.graded}"}, {"model": name, "judge_only": "true"}, []
