"""Record the two rehearsals in examples/rehearsals again, keeping only what `score` and `compare` read."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from nelcraft.launcher.rehearsal.run import rehearse
from nelcraft.launcher.writing.gdpval import new_gdpval
from nelcraft.serving.model import Model

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
LEVELS = {"baseline": 0.7, "candidate": 0.62}
KEPT = (
    "rehearsal.json",
    "nelcraft_job.json",
    "evaluator_rollouts_aggregate_metrics.json",
    "evaluator_rollouts_materialized_inputs.jsonl",
    "evaluator_rollouts/preprocessed_datasets/benchmark.jsonl",
    "gdpval/deliverables_cache/*/*/finish_params.json",
    "gdpval/deliverables_cache/*/*/*.md",
)


def trimmed(line: str) -> str:
    """A row with only the assistant's messages of its transcript: the prompts around them are Gym's."""
    row = json.loads(line)
    row["response"]["output"] = [item for item in row["response"]["output"] if item.get("role") == "assistant"]
    return json.dumps(row) + "\n"


def record(name: str, level: float, scratch: Path) -> None:
    config = scratch / f"{name}.yaml"
    model = Model(checkpoint=f"/shared/models/{name}", config_json=EXAMPLES / "checkpoint" / "config.json")
    new_gdpval(config, site=EXAMPLES / "site.yaml", model=model)
    report = rehearse(config, output_dir=scratch, level=level, progress=print)
    if not report.passed:
        sys.exit(f"the rehearsal failed: {report.problems}")
    source, target = Path(report.job_folder, "artifacts"), EXAMPLES / "rehearsals" / name / "artifacts"
    shutil.rmtree(target.parent, ignore_errors=True)
    for file in (file for pattern in KEPT for file in source.glob(pattern)):
        copy = target / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    rows = (source / "evaluator_rollouts.jsonl").read_text().splitlines()
    (target / "evaluator_rollouts.jsonl").write_text("".join(map(trimmed, rows)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for run, run_level in LEVELS.items():
            record(run, run_level, Path(folder))
