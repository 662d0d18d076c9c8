"""A baseline that has run already, perhaps elsewhere and only in part: a study, its folder, or a run.

Its files are only read, so none of its models, task files or site profile need to be here.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from nelcraft.base.errors import NelcraftError
from nelcraft.base.progress import Progress
from nelcraft.base.wording import counted, excerpt, some_of
from nelcraft.launcher.launched import local_copy
from nelcraft.model.manifest import Manifest, PlannedBenchmark
from nelcraft.model.run import Run
from nelcraft.model.settings import has_same_effect
from nelcraft.readers.gym.manifest import read_manifest
from nelcraft.readers.search import read_runs
from nelcraft.runner.attempts import STORES
from nelcraft.runner.job import EXACT, LM_EVAL, REQUEST, Job, JobBenchmark, Json
from nelcraft.runner.source import read_tasks
from nelcraft.stats.looks import tasks_at_looks
from nelcraft.study import is_study
from nelcraft.study.file import Study, beside, read_study
from nelcraft.study.record import RECORD, folder_of, read_record

# What the runner adds to a task.
_NOT_OF_A_TASK = ("task_source", "agent_ref", "_ng_task_index", "_ng_rollout_index")
_SETTING_NAMES = {"max_output_tokens": "limit on output tokens"}


@dataclass(frozen=True)
class ReusedBaseline:
    runs: list[Run]
    # The study that it is the baseline of, as that was last launched, and where its file is or would be.
    study: Study | None = None
    study_file: Path = Path()


def is_study_folder(given: str) -> bool:
    return Path(given, RECORD).is_file()


def read_baseline(given: str, progress: Progress, seen: tuple[Path, ...] = ()) -> ReusedBaseline:
    if not (is_study(given) or is_study_folder(given)):
        runs = read_runs(local_copy(given, progress))
        # A job's folder on a cluster also holds its canary.
        return ReusedBaseline(
            [run for run in runs if not run.limit or (recipe_of(run) and not run.tasks_left_out)] or runs
        )
    folder = folder_of(Path(given)) if is_study(given) else Path(given).resolve()
    if folder in seen:
        raise NelcraftError(f"the study {given} takes its baseline from itself; give the baseline's model")
    if not is_study_folder(str(folder)):
        raise NelcraftError(f"{given} keeps its samples in the folder {folder.name}/ beside it; copy that too")
    record, file = read_record(folder), Path(given) if is_study(given) else folder.with_name(f"{folder.name}.yaml")
    study = msgspec.convert(record.launched, Study) if record.launched else read_study(file)
    configs = model.configs if study.baseline.model and (model := record.models.get(study.baseline.name)) else []
    entries = [each for files in configs for each in record.started(files.name) if each.run and not each.retired]
    if not entries and study.baseline.run:
        earlier = read_baseline(beside(file, study.baseline.run), progress, (*seen, folder))
        return ReusedBaseline(earlier.runs, study, file)
    runs = []
    for entry in entries:
        run = entry.copy if entry.copy and Path(entry.copy).exists() else entry.run or ""
        try:
            runs += read_runs(folder / run if entry.here else local_copy(run, progress))
        except NelcraftError as error:
            advice = "" if entry.here else ". It ran on a cluster, so give a copy of the baseline's folder there"
            raise NelcraftError(f"cannot read the baseline of {given}: {error}{advice}") from None
    if not (runs := [run for run in runs if run.has_samples or not run.unfinished]):
        raise NelcraftError(f"the baseline of {given} has no samples yet; launch that study first")
    return ReusedBaseline(runs, study, file)


def given_baseline(
    study: Study, path: Path, benchmarks: Sequence[str], job: Job | None, tasks: Mapping[str, str], progress: Progress
) -> list[Run]:
    """Its runs of the study's benchmarks. Refuses one that could give no verdict, with every reason.

    `job` is that of the study's first model, and `tasks` has the text of its task files by their names.
    """
    given = beside(path, study.baseline.run or "")
    found = read_baseline(given, progress).runs
    runs = [run for run in found if run.benchmark in benchmarks]
    names = [run.benchmark for run in found]
    lacking = [name for name in benchmarks if name not in names]
    if not runs or (lacking and not study.baseline.model):
        raise NelcraftError(
            f"the baseline {given} has no run of {some_of(lacking)}, only of {some_of(names)}"
            "; leave that out, or give the baseline's model. Your own tasks are named after their file"
        )
    faults = [fault for run in runs for fault in (*_faults(run, study), *_differences(run, study, job, tasks))]
    shuffled = [run for run in runs if run.seed is not None and run.stage is None]
    if not (faults or study.baseline.model or all(is_whole(run, study) for run in runs) or looks_reached(shuffled)):
        faults.append(f"it has too few tasks for a first look: {how_to_go_on(shuffled)}")
    if faults:
        advice = "change the study to match, or give only the baseline's model so that it runs again"
        heading = f"the baseline {given} does not fit this study; {advice}:"
        raise NelcraftError("\n  ".join([heading, *dict.fromkeys(faults)]))
    return runs


def is_whole(run: Run, study: Study) -> bool:
    return study.allows_gaps or not (run.unfinished or run.counts.missing)


def looks_reached(runs: Sequence[Run]) -> int:
    """The number of early looks for which all these runs have their tasks."""
    *early, _ = tasks_at_looks({run.benchmark: len(run.tasks) for run in runs}).values()
    return sum(all(run.complete_prefix >= look[run.benchmark] for run in runs) for look in early)


def how_to_go_on(runs: Sequence[Run]) -> str:
    parts = some_of(f"{run.complete_prefix:,} of {len(run.tasks):,} tasks of {run.benchmark}" for run in runs)
    return (
        f"the baseline stopped after {parts}. If you have its weights, add `model: PATH` beside its `run` in the "
        "study, and only the missing samples are run. Otherwise have its owner set `stop_early: false`, launch again "
        "and send the folder"
    )


def grader_of(run: Run) -> str | None:
    """None unless one of nelcraft's own graders graded it."""
    named = run.settings.get("benchmark settings", {}).get("verifier.grader")
    return (named.value if named else EXACT) if "grader version" in run.settings else None


def _faults(run: Run, study: Study) -> Iterator[str]:
    """What the study file alone shows."""
    if not (is_whole(run, study) or study.baseline.model):
        if run.seed is None or run.stage is not None:
            yield f"{run.benchmark} is not finished, and its tasks ran in no planned order"
        elif run.seed != study.seed:
            yield f"it has only the first tasks for its seed, {run.seed}, and the study's seed is {study.seed}"
        elif not study.stop_early:
            yield f"the study needs every task, but {how_to_go_on([run])}"
    if study.grader and (grader := grader_of(run)) and grader != study.grader:
        yield f"{run.benchmark} was graded with `{grader}`, and the study's grader is `{study.grader}`"
    # An lm-eval task has its own sampling.
    if "other-sampling" in study.allow or recipe_of(run):
        return
    if run.temperature is not None and run.temperature != study.temperature:
        yield f"its temperature is {run.temperature:g}, and the study's is {study.temperature:g}"
    if run.token_limit and study.max_output_tokens and run.token_limit != study.max_output_tokens:
        yield f"its limit on output tokens is {run.token_limit}, and the study's is {study.max_output_tokens}"


def _differences(run: Run, study: Study, job: Job | None, tasks: Mapping[str, str]) -> Iterator[str]:
    """What its manifest shows. The rest of the setup is compared as soon as a candidate's canary has run."""
    manifest, planned = manifest_of(run)
    ours = next((each for each in job.benchmarks if planned and each.name == planned.name), None) if job else None
    if not (job and planned and ours):
        return
    # The candidates take the form of their requests from the baseline.
    like = msgspec.structs.replace(job, request_format=manifest.request_format, left_out=manifest.left_out)
    theirs, sent = manifest.sampling, like.sent()
    judges = (each and ", ".join(each.models) for each in (planned.judge, job.judge))
    pairs: dict[str, dict[str, Sequence[object]]] = {
        "other-sampling": {name: (theirs.get(name), sent.get(name)) for name in theirs if name != "temperature"},
        "other-setup": {"context length": (manifest.context_tokens, job.context_tokens)},
        "other-judge": {"judge": tuple(judges)},
    }
    for values in (values for reason, values in pairs.items() if reason not in study.allow):
        for name, (before, now) in values.items():
            if None not in (before, now) and not has_same_effect(name, excerpt(before), excerpt(now), run.greedy):
                yield f"its {_SETTING_NAMES.get(name, name)} is {excerpt(before)}, and the study's is {excerpt(now)}"
    if ours.tasks_file and ours.tasks_file in tasks and "other-tasks" not in study.allow:
        yield from _other_tasks(run, ours, tasks[ours.tasks_file])


def _other_tasks(run: Run, benchmark: JobBenchmark, text: str) -> Iterator[str]:
    def asked(rows: Sequence[Json]) -> dict[bytes, Json]:
        return {msgspec.json.encode([row[REQUEST].get("input"), row.get("expected_answer")]): row for row in rows}

    if not (theirs := asked(own_tasks_of(run))):
        return
    ours = asked([msgspec.json.decode(line) for line in text.split("\n") if line.strip()])
    for one, other, whose in ((ours, theirs, "the study"), (theirs, ours, "the baseline")):
        if only := [row for key, row in one.items() if key not in other]:
            last = only[0][REQUEST]["input"][-1]
            yield (
                f"only {whose} has {counted(len(only), 'task')} of {benchmark.name} with this prompt and answer, "
                f"such as `{excerpt(last.get('content', last), 60)}`"
            )


def manifest_of(run: Run) -> tuple[Manifest, PlannedBenchmark | None]:
    """Empty unless the runner made this run."""
    manifest = read_manifest(run.path.parent.parent)
    return manifest, next((each for each in manifest.benchmarks if each.name == run.path.parent.name), None)


def recipe_of(run: Run) -> Json | None:
    """None unless the runner took it from lm-eval."""
    planned = manifest_of(run)[1]
    return planned.settings["verifier"] if planned and planned.settings.get("server") == LM_EVAL else None


def own_tasks_of(run: Run) -> list[Json]:
    """The user's tasks as Gym rows, in the order of their file. Empty for any other run."""
    manifest, planned = manifest_of(run)
    file = run.path.with_name("rollouts_materialized_inputs.jsonl")
    if not (planned and planned.own_tasks and planned.order and file.is_file()) or recipe_of(run):
        return []
    rows = {planned.order[row["_ng_task_index"]]: row for row in read_tasks(file)}
    return [
        {name: value for name, value in row.items() if name not in _NOT_OF_A_TASK}
        | {REQUEST: {name: value for name, value in row[REQUEST].items() if name not in manifest.sampling}}
        for _, row in sorted(rows.items())
    ]


def stored_replies(runs: Sequence[Run], job: Job) -> Path | None:
    """The folder of the replies behind these runs, for `job` to go on from. Raises if it could not use them."""
    names = [each.name for each in job.benchmarks]
    if (run := next((run for run in runs if run.benchmark in names and manifest_of(run)[1]), None)) is None:
        return None
    manifest, artifacts = manifest_of(run)[0], run.path.parent.parent
    advice = "To run the baseline from the start, remove its `run` from the study"
    if manifest.weights and job.server and manifest.weights != job.weights:
        raise NelcraftError(f"the baseline's `model` has other weights than its `run` had. {advice}")
    theirs = msgspec.structs.replace(job, model=manifest.model, server=manifest.server)
    # On a cluster, only the job itself knows all of its server's settings. Replies that do not fit are never used.
    if theirs.identity != job.identity and not (manifest.server and manifest.server.image and job.server):
        before, now = (
            excerpt(f"{each.server.engine} {each.server.flags}" if each.server else each.model.source, 300)
            + f" ({excerpt(each.model.name)})" * (not each.server)
            for each in (theirs, job)
        )
        raise NelcraftError(
            f"the baseline's `run` was served as `{before}`, and its `model` would be `{now}`. {advice}"
        )
    if manifest.seed != job.seed:
        raise NelcraftError(f"the baseline's `run` has seed {manifest.seed}, and the study {job.seed}. {advice}")
    # Beside the job on this machine, and beside its launches on a cluster.
    places = [artifacts.parent.with_name("replies"), *sorted(artifacts.parents[2].glob("replies*"), reverse=True)]
    if found := next((place for place in places if (place / STORES[0]).is_file()), None):
        return found
    raise NelcraftError(f"the baseline's `run` was copied without the folder `replies` that lay beside it. {advice}")
