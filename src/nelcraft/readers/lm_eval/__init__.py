"""lm-evaluation-harness: a results file, and a samples file for each task if it ran with --log_samples."""

from dataclasses import replace
from pathlib import Path

from nelcraft.model.run import Run
from nelcraft.readers import ReadOptions
from nelcraft.readers.lm_eval.files import Evaluation, evaluation_of_samples, is_results, is_samples, read_results
from nelcraft.readers.lm_eval.groups import group_runs
from nelcraft.readers.lm_eval.tasks import TaskReader

FORMAT = "lm-evaluation-harness (results_*.json, samples_*.jsonl)"


def recognises(path: Path) -> bool:
    return is_samples(path) or is_results(path)


def read(path: Path, options: ReadOptions) -> list[Run]:
    if is_samples(path):
        evaluation, task = evaluation_of_samples(path)
        run = TaskReader(evaluation, task, options.key).run(options.metric)
        return [run if evaluation.knows_task_names else replace(run, named=False)]
    return _all_runs(read_results(path), options)


def _all_runs(evaluation: Evaluation, options: ReadOptions) -> list[Run]:
    metric = options.metric
    readers = {task: TaskReader(evaluation, task, options.key) for task in evaluation.tasks}
    runs = [*group_runs(evaluation, readers, metric), *(reader.run(metric) for reader in readers.values())]
    # Each group comes just before its members.
    parents = {member: run.benchmark for run in runs for member in run.members}

    def lineage(name: str) -> list[str]:
        names = [name]
        while names[0] in parents and parents[names[0]] not in names:
            names.insert(0, parents[names[0]])
        return names

    return sorted(runs, key=lambda run: lineage(run.benchmark))
