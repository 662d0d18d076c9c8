"""How a GDPVal run is graded, and how many judge calls that takes."""

from dataclasses import dataclass
from pathlib import Path

from nelcraft.catalog.gdpval import BASELINE_ID, TASKS, judge_count_problem
from nelcraft.config.inputs import Inputs
from nelcraft.config.plain_values import CHAT_ROUTE
from nelcraft.launcher.writing.references import Reference, baseline_reference, deliverables_of, read_manifest
from nelcraft.launcher.writing.sections import MOUNTS
from nelcraft.launcher.writing.site import Site
from nelcraft.launcher.writing.template import Template

VOTES_PER_MATCHUP = 4
FIRST_STAGE_TASKS, NEAREST_REFERENCES = 45, 4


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
            return (FIRST_STAGE_TASKS + TASKS) * VOTES_PER_MATCHUP
        return TASKS * len(self.references) * VOTES_PER_MATCHUP or TASKS

    def summary(self) -> dict[str, str]:
        stages = "two stages" if self.two_stages else "one pass"
        against = f" against {len(self.references)} reference(s), in {stages}" if self.kind == "comparison" else ""
        return {
            "grading": self.kind + against,
            "judge": f"{', '.join(self.judge_models)} at {self.judge_url}",
            "cost": f"{self.judge_calls} judge calls for the {TASKS} tasks",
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


def fill_grading(template: Template, grading: Grading, inputs: Inputs) -> None:
    template.set("gdpval.mode", "comparison" if grading.references else "rubric")
    template.set("gdpval.judge_url", grading.judge_url)
    template.set("gdpval.judge_models", grading.judge_models)
    template.set("gdpval.two_stages", grading.two_stages)
    template.set("gdpval.judge_only", grading.graded is not None)
    mounts = [(reference.deliverables, f"/references/{reference.id}") for reference in grading.references]
    for folder, target in mounts + ([(grading.graded, "/graded")] if grading.graded else []):
        if folder and folder in template.get(MOUNTS):
            inputs.refuse(folder, "is named twice; a run cannot be on both sides of a comparison")
        template.add_entry(MOUNTS, folder, f"{target}:ro")
    for reference in grading.references:
        template.add_entry("gdpval.references", reference.id, reference.elo, comment=reference.source)
