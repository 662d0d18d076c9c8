"""Hands Gym's own figures to the evaluator, for results.yml and MLflow."""

import json
from pathlib import Path

from nemo_evaluator.api.api_dataclasses import EvaluationResult


def parse_output(folder: str) -> EvaluationResult:
    metrics: dict[str, object] = {}
    for benchmark in json.loads(Path(folder, "nelcraft_job.json").read_text())["benchmarks"]:
        # Against a baseline the anchor is arbitrary, and an exported Elo would pass for a leaderboard's.
        head_to_head = benchmark["settings"].get("head_to_head")
        figures = Path(folder, benchmark["rollouts"].removesuffix(".jsonl") + "_aggregate_metrics.json")
        for agent in json.loads(figures.read_text()):
            for key, value in (agent["agent_metrics"] | agent["key_metrics"]).items():
                if isinstance(value, int | float) and not (head_to_head and key.endswith("_elo")):
                    name = f"{agent['agent_ref']['name']}/{key}"
                    metrics[name] = {"scores": {name: {"value": value, "stats": {}}}}
    section = {"nemo_gym": {"metrics": metrics}}
    return EvaluationResult(groups=section, tasks=section)
