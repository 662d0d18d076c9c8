"""The figures that Gym and the evaluator wrote, to check against the rows or to stand in for them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from nelcraft.errors import NelcraftError
from nelcraft.model.fields import field_at, mapping_at
from nelcraft.model.problems import RunProblem, warning
from nelcraft.runs.accounting import Run
from nelcraft.runs.job import read_json
from nelcraft.runs.locate import RunFiles
from nelcraft.stats.elo import normalized
from nelcraft.wording import some_of

MEAN_REWARD = "mean/reward"
ELO = "comparison/eval_elo"
NORMALIZED_ELO = "comparison/normalized_elo"
WIN_RATE = "comparison/win_rate"

# Our name for each metric that can be a summary's score. The first that a summary has is taken.
HEADLINES = {NORMALIZED_ELO: "normalized_elo", MEAN_REWARD: "mean_reward"}


@dataclass(frozen=True)
class Summary:
    """One agent's metrics in one file, under Gym's names."""

    path: Path
    metrics: dict[str, float]


class _AgentMetrics(msgspec.Struct):
    agent_ref: dict[str, Any] = {}
    agent_metrics: dict[str, Any] = {}


def read_summaries(files: RunFiles, agent: str | None) -> tuple[list[Summary], list[RunProblem]]:
    """The summaries that can be read, Gym's first, and a warning for each that cannot."""
    summaries, unreadable = [], []
    for path, read in ((files.aggregate, _read_aggregate), (files.results, _read_results)):
        try:
            if path:
                summaries.append(Summary(path, read(path, agent)))
        except NelcraftError as error:
            unreadable.append(warning("unreadable-summary", str(error), str(path)))
    return summaries, unreadable


def headline(files: RunFiles, agent: str | None, *, head_to_head: bool = False) -> tuple[Summary, str, float]:
    """For a run without rows: the summary that has a score, the score's name, and its value."""
    summaries, unreadable = read_summaries(files, agent)
    for summary in summaries:
        for metric, name in ({WIN_RATE: "win_rate"} if head_to_head else HEADLINES).items():
            # The mean reward of a comparison without an Elo is not its score.
            if metric in summary.metrics and not (metric == MEAN_REWARD and WIN_RATE in summary.metrics):
                return summary, name, summary.metrics[metric]
    if unreadable:
        raise NelcraftError(unreadable[0].message)
    if summaries:
        found = some_of(summaries[0].metrics) or "none"
        raise NelcraftError(f"{summaries[0].path} has no mean reward and no Elo (metrics: {found}); name the rollouts")
    raise NelcraftError(f"{files.root} has no rollouts and no summary yet; `nelcraft check` tells how the job is doing")


def _read_aggregate(path: Path, agent: str | None) -> dict[str, float]:
    entries = {entry.agent_ref.get("name"): entry for entry in read_json(path, list[_AgentMetrics])}
    if agent not in entries and len(entries) > 1:
        raise NelcraftError(f"{path} holds several agents; give --agent one of: {some_of(entries, 12)}")
    entry = entries.get(agent) or next(iter(entries.values()), _AgentMetrics())
    return _finite(entry.agent_metrics)


def _read_results(path: Path, agent: str | None) -> dict[str, float]:
    from nelcraft.config.yaml_file import load_yaml

    values = dict(_scores(field_at(load_yaml(path), "results")))
    # Gym's metrics arrive there with the agent's name in front.
    agents = {name.removesuffix(f"/{end}") for name in values for end in HEADLINES if name.endswith(f"/{end}")}
    if agent not in agents and len(agents) > 1:
        raise NelcraftError(f"{path} holds several agents; give --agent one of: {some_of(sorted(agents), 12)}")
    chosen = agent if agent in agents else next(iter(agents), None)
    return _finite({name.removeprefix(f"{chosen}/"): value for name, value in values.items()})


def _scores(results: object) -> Iterator[tuple[str, Any]]:
    for task in (*mapping_at(results, "groups").values(), *mapping_at(results, "tasks").values()):
        for metric, of_metric in mapping_at(task, "metrics").items():
            scores = mapping_at(of_metric, "scores")
            for score, entry in scores.items():
                yield metric if len(scores) == 1 else f"{metric}/{score}", field_at(entry, "value")


def _finite(values: dict[str, Any]) -> dict[str, float]:
    return {
        name: float(value) for name, value in values.items() if type(value) in (int, float) and math.isfinite(value)
    }


def disagreements(run: Run, value: float | None) -> Iterator[RunProblem]:
    """Where a summary's score is not `value`: the mean reward, Elo or win rate that the rows give."""
    if run.mode != "comparison":
        recomputed = {MEAN_REWARD: value}
    elif run.head_to_head:
        recomputed = {WIN_RATE: value}
    else:
        recomputed = {ELO: value, NORMALIZED_ELO: None if value is None else normalized(value)}
    summaries, unreadable = read_summaries(run.files, run.agent)
    yield from unreadable
    for summary in summaries:
        for metric, ours in recomputed.items():
            stated = summary.metrics.get(metric)
            if stated is not None and (ours is None or not math.isclose(stated, ours, rel_tol=1e-5, abs_tol=1e-4)):
                yield warning(
                    "summary-disagrees",
                    f"{summary.path.name} says {metric} is {stated:.6g}, but the rows give "
                    f"{'none' if ours is None else f'{ours:.6g}'}. That file is stale, counts unscored rows, or weighs "
                    "tasks by their number of rows: do not quote it",
                    str(summary.path),
                )
                break
