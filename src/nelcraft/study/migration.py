"""Migrating a study whose record has format 1, in which every job was a launcher config with Gym's own collector."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from nelcraft.base.files import write_atomically
from nelcraft.base.progress import Progress
from nelcraft.checkpoints.fingerprint import WEIGHT_SUFFIXES, model_files
from nelcraft.config.gym_section import parse_section
from nelcraft.config.yaml_file import load_yaml
from nelcraft.model.fields import Fields, field_at
from nelcraft.model.manifest import MANIFEST, Manifest, PlannedBenchmark
from nelcraft.places.this_machine import RunnerFolders
from nelcraft.readers.gym.manifest import read_manifest
from nelcraft.readers.gym.responses import RowResponse, transcript_of
from nelcraft.readers.jsonl import read_rows
from nelcraft.runner.attempts import Attempt, End, Graded, grades_in, replies_in
from nelcraft.runner.gym.roles import grading_fault
from nelcraft.runner.job import Job, JobBenchmark
from nelcraft.runner.source import SamplePlan
from nelcraft.study import identity
from nelcraft.study.drafts import config_path, job_path, job_text
from nelcraft.study.file import ModelEntry, Study
from nelcraft.study.record import FORMAT, JobFiles, StudyRecord, folder_of

_SETTINGS = ("config.", "generation_config.", "tokenizer", "chat_template", "hf_quant")
_SAMPLED_BLOCKS, _BLOCK_BYTES = 8, 16_384


def migrate(study: Study, path: Path, record: StudyRecord, contents: Mapping[str, str], progress: Progress) -> None:
    """A cluster's jobs keep their configs. On this machine, the rows become stored replies, and stay as they are."""
    folder, record.format = folder_of(path), FORMAT
    entries = [entry for entry in study.models if entry.name in record.models]
    if any(record.started(entry.file_name) for entry in entries):
        record.request_format = 1
    for entry in entries:
        model = record.models[entry.name]
        configs = [(files, config_path(folder, files.name)) for files in model.configs]
        is_current = all(file.exists() for _, file in configs) and any(
            model.inputs == identity.digest([*identity.settings_of(study, path, entry), str(then)])
            for then in (folder, *(place for _, file in configs for place in _folders_named_in(file)))
        )
        keys = {
            files.name: f"{files.name}-{identity.of_config(file, model.weights, study.here, with_paths=True)}"
            for files, file in configs
            if file.exists()
        }
        model.content = contents[entry.name]
        if model.weights and model.content and not _has_the_same_weights(entry, path, record):
            model.weights, model.inputs = model.content, ""
            continue
        for files, file in (each for each in configs if each[0].name in keys):
            is_gym = files.name == entry.file_name
            if is_gym and study.here:
                is_current &= _adopt_gym_jobs(folder, record, files, keys[files.name], model.weights, progress)
            elif keys[files.name] in record.jobs:
                key = f"{files.name}-{identity.of_config(file, model.weights, study.here)}"
                record.jobs[key] = record.jobs.pop(keys[files.name])
            is_current &= not is_gym or record.request_format == 1
        # A config for this machine must name the study's present folder.
        is_current &= not study.here or all(
            folder in _folders_named_in(file) for files, file in configs if files.digest
        )
        model.inputs = identity.inputs_of(study, path, entry, record) if is_current else ""


def _folders_named_in(config: Path) -> Iterator[Path]:
    """Where the study may have been when it wrote this config."""
    execution = field_at(load_yaml(config), "execution") if config.exists() else None
    yield Path(str(field_at(execution, "output_dir"))).parent.parent
    yield from (Path(source).parent for source in field_at(execution, "mounts.evaluation") or ())


def _has_the_same_weights(entry: ModelEntry, path: Path, record: StudyRecord) -> bool:
    """Format 1 hashed only parts of each file, so a file that was written after its model's last job is another."""
    place, folder = Path(entry.source(path).location), folder_of(path)
    files = model_files(place) if place.is_dir() else [place]
    files = [file for file in files if file.name.startswith(_SETTINGS) or file.suffix.lower() in WEIGHT_SUFFIXES]
    manifests = [folder / job.run / "artifacts" / MANIFEST for job in record.started(entry.file_name) if job.run]
    # A copy has new times, and shows itself by the other path.
    times = [
        file.stat().st_mtime
        for file in manifests
        if file.exists() and read_manifest(file.parent).model.source == str(place)
    ]
    is_newer = bool(times) and max(file.stat().st_mtime for file in files) > max(times)
    return not is_newer and identity.digest(list(map(_sampled, files))) == record.models[entry.name].weights


def _sampled(file: Path) -> tuple[int, str]:
    size, blocks = file.stat().st_size, []
    with file.open("rb") as stream:
        for index in range(_SAMPLED_BLOCKS):
            stream.seek(size * index // _SAMPLED_BLOCKS)
            blocks.append(stream.read(_BLOCK_BYTES))
    return size, identity.digest(b"".join(blocks))


def _adopt_gym_jobs(
    folder: Path, record: StudyRecord, files: JobFiles, key: str, weights: str, progress: Progress
) -> bool:
    """Returns whether the config's own job has started, and so could become a job for the runner."""
    config, present = config_path(folder, files.name), record.jobs.get(key)
    if identity.digest(config.read_bytes()) != files.digest:
        progress(f"warning: {config} is no longer read; make your edits in the study file (see CHANGELOG.md)")
    job = None
    for each in sorted(record.started(files.name), key=lambda each: each is present):
        artifacts = folder / (each.run or "") / "artifacts"
        manifest = read_manifest(artifacts)
        # An earlier job of a served model may have had other weights.
        if manifest.benchmarks and (each is present or manifest.server is None):
            job = _job_of(manifest, weights)
            for planned, benchmark in zip(manifest.benchmarks, job.benchmarks, strict=True):
                _store_rows(job, benchmark, planned, artifacts, RunnerFolders.in_study(folder, files.name).replies)
        job = job if each is present else None
    settings = load_yaml(config)
    files.digest = ""
    if not (job and present):
        return False
    section, gpus = parse_section(field_at(settings, "gym")), field_at(settings, "deployment.tensor_parallel_size")
    job = msgspec.structs.replace(
        job,
        benchmarks=tuple(JobBenchmark(**msgspec.structs.asdict(each)) for each in section.benchmarks),
        run_model_code=section.run_model_code,
        concurrency=section.concurrency,
        gpus=gpus if isinstance(gpus, int) else 1,
    )
    write_atomically(job_path(folder, files.name), job_text(job))
    files.has_job, record.jobs[f"{files.name}-{job.fingerprint}"] = True, record.jobs.pop(key)
    return True


def _job_of(manifest: Manifest, weights: str) -> Job:
    planned = manifest.benchmarks
    return Job(
        model=manifest.model,
        weights=weights,
        server=msgspec.structs.replace(manifest.server, image=None) if manifest.server else None,
        context_tokens=manifest.context_tokens,
        benchmarks=tuple(JobBenchmark(name=each.name, repeats=each.repeats, **each.settings) for each in planned),
        judge=next((each.judge for each in planned if each.judge), None),
        user=next((each.user for each in planned if each.user), None),
        sampling=manifest.sampling,
        seed=manifest.seed or 0,
        request_format=1,
    )


def _store_rows(job: Job, benchmark: JobBenchmark, planned: PlannedBenchmark, artifacts: Path, replies: Path) -> None:
    rollouts = artifacts / planned.rollouts
    if not rollouts.exists():
        return
    listed = read_rows(rollouts.with_name("rollouts_materialized_inputs.jsonl"), Fields)
    tasks = {planned.order[row["_ng_task_index"]]: row for _, row, _ in listed}
    second = {role: model for role, model in (("judge", planned.judge), ("user", planned.user)) if model}
    agent = next(iter(tasks.values()))["agent_ref"]["name"]
    plan = SamplePlan(job, benchmark, (tasks[place] for place in sorted(tasks)), agent, planned.repeats or 1, second)
    samples = {sample[:2]: sample for sample in plan}
    with replies_in(replies) as attempts, grades_in(replies) as grades:
        for _, row, _ in read_rows(rollouts, Fields):
            sample = samples.get((row["_ng_task_index"], row["_ng_rollout_index"]))
            if sample is None or grading_fault(row):
                continue
            if benchmark.needs_gym:
                # Gym wrote the name that was asked for, which need not be the one that the server answers with.
                key, row = plan.grade_key(sample), row | {"response": (row.get("response") or {}) | {"model": None}}
                grades.add(Graded(key, End.ANSWERED, row))
            else:
                attempts.add(_as_attempt(sample.key, row["response"]))


def _as_attempt(key: str, response: Fields) -> Attempt:
    said = transcript_of(msgspec.json.decode(msgspec.json.encode(response), type=RowResponse))
    texts, calls = (said.texts, said.calls) if said else ([], [])
    text = said.last_message if said else ""
    return Attempt(
        key,
        End.ANSWERED,
        input_tokens=field_at(response, "usage.input_tokens"),
        output_tokens=field_at(response, "usage.output_tokens"),
        finish_reason="length" if field_at(response, "incomplete_details.reason") == "max_output_tokens" else "stop",
        text=text,
        reasoning="".join(each for each in texts if each is not text),
        tool_calls=[{"function": {"name": name, "arguments": arguments}} for name, arguments in calls],
    )
