"""The figures that Gym and the evaluator wrote, to check the rows against or to stand in for them."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from nelcraft.base.errors import NelcraftError
from nelcraft.base.wording import some_of
from nelcraft.catalog.benchmarks import Headline
from nelcraft.model.fields import field_at
from nelcraft.model.problems import RunProblem, warning
from nelcraft.model.run import MEAN_REWARD, Metric, Stated
from nelcraft.readers.gym.facts import is_figure
from nelcraft.readers.gym.files import RunFiles
from nelcraft.readers.gym.gdpval import ELO, STATED_NORMALIZED_ELO, STATED_WIN_RATE, WIN_RATE, stated_rating
from nelcraft.readers.gym.rollouts import is_mean_reward
from nelcraft.readers.job_folder import read_yaml
from nelcraft.readers.job_folder.figures import figures_in
from nelcraft.readers.jsonl import read_json

_MEAN_REWARD = "mean/reward"
# Gym's descriptive statistics and bookkeeping, and the scores, which have their own line.
_NOT_A_RESULT = re.compile(
    r"^(max|min|median|std|sem?|p\d+|ci_\w+|histogram|\w+_across_repeats|rubric|coverage|comparison)/"
    r"|/(max|min|median|p\d+|ci_\w+|\w*std_(dev|err)\w*|_ng_\w+)$|_ci(95)?_(lower|upper)$"
    r"|^(num_repeats|sample_count|missing_count|token_usage_version)$"
)


@dataclass(frozen=True)
class Summary:
    """One agent's metrics in one file, under Gym's names."""

    path: Path
    agent: str | None
    metrics: dict[str, float]

    def other_figures(self) -> dict[str, float]:
        return {
            name: value
            for name, value in self.metrics.items()
            if not _NOT_A_RESULT.search(name) and (not name.startswith("mean/") or is_figure(name[len("mean/") :]))
        }


class _AgentMetrics(msgspec.Struct):
    agent_ref: dict[str, Any] = {}
    agent_metrics: dict[str, Any] = {}


def is_gyms_results(path: Path) -> bool:
    return any(_MEAN_REWARD in name or "comparison/" in name for name in _scores(read_yaml(path)))


def read_summaries(files: RunFiles, agent: str | None) -> tuple[list[Summary], list[RunProblem]]:
    """The summaries that can be read, Gym's first, and a warning for each that cannot. Without rows, one is needed."""
    summaries, unreadable = [], []
    for path, read in ((files.aggregate, _read_aggregate), (files.results, _read_results)):
        try:
            if path:
                summaries.append(read(path, agent))
        except NelcraftError as error:
            unreadable.append(warning("unreadable-summary", str(error), str(path)))
    if unreadable and not summaries and not files.has_rows:
        raise NelcraftError(unreadable[0].message)
    return summaries, unreadable


def summary_metric(summaries: list[Summary], headline: Headline, *, head_to_head: bool) -> tuple[Summary, Metric]:
    """For a run without rows: the first summary that has a score, and what that score is."""
    mean = Metric(MEAN_REWARD if is_mean_reward(headline) else headline.name, headline.scale)
    for summary in summaries:
        # The mean reward of a comparison without an Elo is not its score.
        for metric in [WIN_RATE] if head_to_head else [ELO] if STATED_WIN_RATE in summary.metrics else [ELO, mean]:
            if stated := stated_in([summary], metric, headline):
                is_off_scale = metric is mean and not headline.scale[0] <= stated[0].value <= headline.scale[1]
                return summary, Metric(mean.name, None) if is_off_scale else metric
    found = some_of(summaries[0].metrics) or "none"
    raise NelcraftError(f"{summaries[0].path} has no mean reward and no Elo (metrics: {found}); give the rollouts file")


def stated_in(summaries: list[Summary], metric: Metric, headline: Headline) -> list[Stated]:
    found = ((summary, _value(summary.metrics, metric, headline)) for summary in summaries)
    return [Stated(value, path=summary.path) for summary, value in found if value is not None]


def _value(metrics: dict[str, float], metric: Metric, headline: Headline) -> float | None:
    if metric.kind != "mean":
        return stated_rating(metrics, metric)
    pattern = re.compile(re.escape(headline.stated).replace(r"\*", r"(\d+)"))
    # Gym states a mean for every number of repeats up to the run's.
    by_repeats = {
        int(found[1]) if found.groups() else 0: name for name in metrics if (found := pattern.fullmatch(name))
    }
    if by_repeats:
        return metrics[by_repeats[max(by_repeats)]] / headline.stated_factor * metric.unit
    return metrics.get(_MEAN_REWARD) if is_mean_reward(headline) else None


def _read_aggregate(path: Path, agent: str | None) -> Summary:
    entries = {str(entry.agent_ref.get("name")): entry for entry in read_json(path, list[_AgentMetrics])}
    chosen = _one_of(entries, agent, path)
    values = entries[chosen].agent_metrics if chosen else {}
    finite = {name: float(each) for name, each in values.items() if type(each) in (int, float) and abs(each) < math.inf}
    return Summary(path, chosen, finite)


def _read_results(path: Path, agent: str | None) -> Summary:
    if isinstance(document := read_yaml(path), NelcraftError):
        raise document
    values = _scores(document)
    # Gym's metrics arrive there with the agent's name in front.
    ends = (f"/{STATED_NORMALIZED_ELO}", f"/{STATED_WIN_RATE}", f"/{_MEAN_REWARD}")
    agents = dict.fromkeys(name.removesuffix(end) for name in sorted(values) for end in ends if name.endswith(end))
    chosen = _one_of(agents, agent, path)
    return Summary(path, chosen, {name.removeprefix(f"{chosen}/"): value for name, value in values.items()})


def _one_of(agents: dict[str, Any], wanted: str | None, path: Path) -> str | None:
    if wanted not in agents and len(agents) > 1:
        raise NelcraftError(f"{path} holds several agents; give --agent one of: {some_of(agents, 12)}")
    return wanted if wanted in agents else next(iter(agents), None)


def _scores(document: object) -> dict[str, float]:
    figures = figures_in(field_at(document, "results"))
    return {each.metric if each.metric.endswith(each.score) else each.key: each.value for each in figures}
