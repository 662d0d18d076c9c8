"""lm-evaluation-harness: a results file, and a samples file for each task if it ran with --log_samples.

Each task is a run. So is each group, such as MMLU and its four categories, which is made of its tasks' samples.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import msgspec

from nelcraft.model.run import Run
from nelcraft.model.sample import Sample, SampleText
from nelcraft.model.settings import Settings
from nelcraft.readers import ReadOptions
from nelcraft.readers.figures import agree, chosen_figure
from nelcraft.readers.lm_eval.files import Evaluation, evaluation_of_samples, is_results, is_samples, read_results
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
    runs = [*_group_runs(evaluation, readers, metric), *(reader.run(metric) for reader in readers.values())]
    # Each group comes just before its members.
    parents = {member: run.benchmark for run in runs for member in run.members}

    def lineage(name: str) -> list[str]:
        names = [name]
        while names[0] in parents and parents[names[0]] not in names:
            names.insert(0, parents[names[0]])
        return names

    return sorted(runs, key=lambda run: lineage(run.benchmark))


def _group_runs(evaluation: Evaluation, readers: Mapping[str, TaskReader], wanted: str | None) -> Iterator[Run]:
    """A group without a figure of its own is only a list, and gets no run."""
    figures = {
        group: figure
        for group in evaluation.members
        if group not in readers and (figure := _figure_of(evaluation, group, readers, wanted))
    }
    for group, figure in figures.items():
        tasks = [task for task in _below(evaluation, group, readers) if figure in readers[task].figures]
        # A task that is not part of the group's figure must still count in the verdict, so it is no member.
        counted = {name for name in figures if figures[name] == figure} | set(tasks)
        members = _below(evaluation, group, dict.fromkeys(counted))
        yield _group_run(evaluation, group, figure, members, [readers[task].run(figure) for task in tasks])


def _figure_of(evaluation: Evaluation, group: str, readers: Mapping[str, TaskReader], wanted: str | None) -> str | None:
    stated = evaluation.figures(group)
    of_tasks = list(
        dict.fromkeys(name for task in _below(evaluation, group, readers) for name in readers[task].figures)
    )
    own = [name for name in of_tasks if name in stated]
    if chosen_figure(of_tasks, wanted):
        # If only its tasks have the wanted figure, they count one by one.
        return chosen_figure(own, wanted)
    return own[0] if own else None


def _below(evaluation: Evaluation, group: str, wanted: Mapping[str, object]) -> list[str]:
    """The nearest of the wanted names below a group, each once."""
    found, seen, waiting = [], {group}, evaluation.members[group][::-1]
    while waiting:
        name = waiting.pop()
        if name not in seen:
            seen.add(name)
            if name in wanted:
                found.append(name)
            else:
                waiting += evaluation.members.get(name, [])[::-1]
    return found


def _group_run(evaluation: Evaluation, group: str, figure: str, members: list[str], tasks: list[Run]) -> Run:
    value = evaluation.figures(group)[figure]
    size = sum(task.stated.tasks or 0 for task in tasks if task.stated) or None
    # One task that is unbounded, or no mean, makes the group so.
    metrics = [task.metric for task in tasks if task.metric]
    metric = replace(
        metrics[0],
        scale=metrics[0].scale if len({each.scale for each in metrics}) == 1 else None,
        # A mean of perplexities is not the perplexity of all their documents.
        from_samples=all(each.from_samples and not each.is_exponential for each in metrics),
        chance=fmean([each.chance or 0 for each in metrics], list(map(_size, tasks))) or None,
    )
    summary = replace(
        tasks[0],
        benchmark=group,
        path=evaluation.path,
        metric=metric,
        metrics=tuple(evaluation.figures(group)),
        members=tuple(members),
        samples=(),
        planned=None,
        limit=next((task.limit for task in tasks if task.limit), None),
        tasks_left_out=sum(task.tasks_left_out or 0 for task in tasks) or None,
        stated=evaluation.stated(group, figure, size),
        figures={},
        responses=None if all(task.samples for task in tasks) else evaluation.responses(group, figure),
        settings=_settings_of(tasks),
        problems=[problem for task in tasks for problem in task.problems],
    )
    if metric.is_exponential or not all(task.samples for task in tasks):
        return summary
    return replace(
        summary,
        samples=_weighted(tasks, metric.unit, by_size=not _counts_tasks_equally(tasks, value)),
        planned=sum(task.planned or 0 for task in tasks),
        read_texts=partial(_texts, {task.benchmark: task for task in tasks}),
    )


def _counts_tasks_equally(tasks: Sequence[Run], stated: float | None) -> bool:
    """The results do not record `weight_by_size`, so it is told from the group's figure."""
    values = [task.stated.value for task in tasks if task.stated]
    if len(values) < len(tasks):
        return False
    return agree(fmean(values), stated) and not agree(fmean(values, list(map(_size, tasks))), stated)


def _size(task: Run) -> int:
    return (task.stated and task.stated.tasks) or task.planned or 1


def _weighted(tasks: Sequence[Run], unit: int, *, by_size: bool) -> list[Sample]:
    samples: list[Sample] = []
    for task in tasks:
        # Within its task a sample keeps its weight. The task as a whole weighs as much as it has documents.
        factor: float = _size(task) if len(task.samples) == task.planned else len(task.samples)
        factor /= sum(sample.weight for sample in task.samples) or 1
        rescale = (task.metric.unit if task.metric else 1) / unit
        stratum, prefix = None if by_size else task.benchmark, f"{task.benchmark}/"
        samples += [
            msgspec.structs.replace(
                each,
                task=f"{prefix}{each.task}",
                label=f"{prefix}{each.label}",
                score=each.score * rescale,
                weight=each.weight * factor,
                stratum=stratum,
            )
            for each in task.samples
        ]
    return samples


def _settings_of(tasks: Sequence[Run]) -> Settings:
    """A setting that all tasks share keeps its name. Any other is named after its task."""
    every = [
        (task.benchmark, (record, name, value))
        for task in tasks
        for record, values in task.settings.items()
        for name, value in values.items()
    ]
    times = Counter(setting for _, setting in every)
    settings: Settings = {}
    for task, (record, name, value) in every:
        is_shared = times[record, name, value] == len(tasks)
        settings.setdefault(record, {})[name if is_shared else f"{task}.{name}"] = value
    return settings


def _texts(tasks: Mapping[str, Run], samples: Sequence[Sample]) -> Iterator[tuple[Sample, SampleText]]:
    by_task: dict[str, list[Sample]] = {}
    for sample in samples:
        by_task.setdefault(str(sample.task).rpartition("/")[0], []).append(sample)
    for name, own in by_task.items():
        yield from tasks[name].read_texts(own)
