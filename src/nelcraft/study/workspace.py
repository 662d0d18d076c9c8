"""A study on disk: its jobs brought up to date with its file and its models, and its record."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from nelcraft.base.documents import require_known
from nelcraft.base.errors import NelcraftError
from nelcraft.base.files import read_bytes, write_atomically
from nelcraft.base.locations import cache_dir
from nelcraft.base.progress import Notice, Progress
from nelcraft.checkpoints.model_files import total_bytes, weight_bytes
from nelcraft.config.gym_section import TASKS_FOLDER
from nelcraft.launcher.writing.drafts import NewReport, write_drafts
from nelcraft.places.place import JobRecord, Place, StudyJob
from nelcraft.places.slurm import Slurm
from nelcraft.places.this_machine import ThisMachine
from nelcraft.runner.job import FORMAT as JOB_FORMAT
from nelcraft.runner.job import JUDGE, Job, JobBenchmark
from nelcraft.study import identity, migration
from nelcraft.study.drafts import Drafts, JobDraft, config_path, draft_jobs, job_path, job_text, key_variables, site_of
from nelcraft.study.file import ModelEntry, Study, read_study
from nelcraft.study.record import FORMAT, JobFiles, StudyRecord, folder_of, locked, read_record, write_record
from nelcraft.tasks.lm_eval import write_missing_files

# A job with a Gym benchmark has a Gym of its own.
_MOST_ENDPOINTS_AT_ONCE = 4


@dataclass
class Workspace:
    path: Path
    study: Study
    jobs: tuple[StudyJob, ...]
    record: StudyRecord
    lock_descriptor: int = -1

    def __post_init__(self) -> None:
        self.folder = folder_of(self.path)
        self.benchmarks = list(dict.fromkeys(name for job in self.jobs for name in job.benchmarks))
        self._edited_at, self._saved = self._edit_times(), b""

    def is_edited(self) -> bool:
        """Whether the study file or a config has been saved since the study was opened."""
        return self._edit_times() != self._edited_at

    def _edit_times(self) -> list[int]:
        files = self.path, *(job.file for job in self.jobs)
        return [file.stat().st_mtime_ns if file.exists() else 0 for file in files]

    def place(self, environment: Callable[[], Mapping[str, str]], progress: Progress) -> Place:
        study = self.study
        if not study.here:
            return Slurm(self, environment, progress)
        wants_speed = study.prefer == "speed"
        at_once = all(each.is_endpoint for each in study.models) and not wants_speed
        slots = study.parallel or (_MOST_ENDPOINTS_AT_ONCE if at_once else 1)
        cache = Path(site_of(study, self.path).get("paths.cache") or cache_dir() / "jobs")
        return ThisMachine(self, environment, progress, slots, cache, times_endpoints=wants_speed)

    def fetch_tasks(self, progress: Progress, env_file: str | Path | None) -> None:
        """Those that the plan took from the catalog. Data that cannot be had must show before any server starts."""
        benchmarks = (benchmark for each in self.jobs if each.job for benchmark in each.job.benchmarks)
        write_missing_files(benchmarks, self.folder / TASKS_FOLDER, progress, env_file)

    def jobs_of(self, model: str) -> list[StudyJob]:
        return [job for job in self.jobs if job.model == model]

    def task_files(self) -> dict[str, str]:
        """The text of the user's tasks as Gym rows, by the name that the jobs have for each file."""
        names = {each.tasks_file for job in self.jobs if job.job for each in job.job.benchmarks}
        files = (self.folder / TASKS_FOLDER / name for name in names if name)
        return {file.name: file.read_text(encoding="utf-8") for file in files if file.is_file()}

    def entry(self, job: StudyJob) -> JobRecord:
        return self.record.jobs.setdefault(job.key, JobRecord(here=self.study.here))

    def size_of(self, entry: ModelEntry) -> int | None:
        model = self.record.models[entry.name]
        return weight_bytes(entry.source(self.path), model.content.partition("@")[2] or None) or model.size_bytes

    def note_stamps(self, list_weights: Callable[[StudyJob], str]) -> bool:
        """For models whose files this machine cannot read. Returns whether one of them has become another."""
        has_changed = False
        for entry in self.study.models:
            model = self.record.models[entry.name]
            model.size_bytes = self.size_of(entry)
            if not (entry.is_endpoint or model.content) and (listing := list_weights(self.jobs_of(entry.name)[0])):
                files = re.findall(r"^(.+) (\d+) \S+$", listing, re.MULTILINE)
                model.size_bytes = total_bytes({name: int(size) for name, size in files})
                stamp = identity.digest(listing.encode(errors="replace"))
                if model.stamp not in ("", stamp):
                    model.weights, has_changed = stamp, True
                model.stamp = stamp
        return has_changed

    @contextmanager
    def locked(self, progress: Progress) -> Iterator[None]:
        """The right to change the record, which is read at the start and saved at the end. It may be nested."""
        if self.lock_descriptor >= 0:
            yield
            return
        with locked(self.folder, progress) as self.lock_descriptor:
            self.record, self._saved = read_record(self.folder), b""
            try:
                yield
            finally:
                self.lock_descriptor = -1
                self.save()

    def save(self) -> None:
        """Only while the study is locked."""
        if (now := msgspec.json.encode(self.record)) != self._saved:
            write_record(self.folder, self.record)
            self._saved = now


def open_study(given: str | Path, progress: Progress, *, to_launch: bool = False) -> Workspace:
    """Writes again the jobs of those models whose settings or weights have changed. The others are not touched."""
    path = Path(given)
    study, folder = read_study(path), folder_of(path)
    record = read_record(folder)
    contents = identity.contents_of(study, path, record, progress)
    # Grading again costs nothing on this machine. On a cluster it would start every server.
    regrades = to_launch and study.here and bool(study.baseline.model) and record.grades_as_text
    has_changed = record.format < FORMAT or regrades or identity.note_contents(study, record, contents)
    if has_changed or _outdated(study, path, record):
        with locked(folder, progress):
            record = brought_up_to_date(study, path, contents, progress)
            record.grades_as_text &= not regrades
            if outdated := _outdated(study, path, record):
                write_jobs(study, path, record, draft_jobs(study, path, record, outdated, progress), progress)
            write_record(folder, record)
    jobs = [
        _job(study, path, entry, files, record) for entry in study.models for files in record.models[entry.name].configs
    ]
    return Workspace(path, study, tuple(jobs), record)


def brought_up_to_date(study: Study, path: Path, contents: Mapping[str, str], progress: Progress) -> StudyRecord:
    """The study's record in today's format, with its models' present weights. The caller holds the lock."""
    record = read_record(folder_of(path))
    if record.format < FORMAT:
        migration.migrate(study, path, record, contents, progress)
    identity.note_contents(study, record, contents)
    return record


def write_jobs(study: Study, path: Path, record: StudyRecord, drafts: Drafts, progress: Progress) -> NewReport:
    """Also notes them in `record`. A config that someone has edited is kept under another name."""
    folder = path.with_suffix("")
    every = [job for jobs in drafts.jobs.values() for job in jobs]
    ours = {files.digest for model in record.models.values() for files in model.configs}
    record.task_sources = list(drafts.recipes.gym.task_sources) if drafts.recipes.gym else []
    earlier_keys = {}
    for notice in dict.fromkeys(notice for job in every for notice in _regrading(job, folder, record)):
        progress(Notice(notice))
    for model_name, job in ((name, job) for name, jobs in drafts.jobs.items() for job in jobs):
        file = config_path(folder, job.name)
        if job.has_config and file.exists():
            found = identity.digest(file.read_bytes())
            if found in ours and identity.is_served_alike(file.read_text(), job.draft.text, study.here):
                earlier_keys[model_name, job.name] = _key(file, record.models[model_name].weights, study)
            elif found not in {*ours, identity.digest(job.draft.text.encode())}:
                kept = file.rename(file.with_suffix(f".edited-{found[:6]}"))
                progress(f"warning: {file} was edited, and is now written again from the study; your version is {kept}")
        if job.job and job.has_config:
            write_atomically(job_path(folder, job.name), job_text(job.job))
    written = write_drafts(
        {(config_path if job.has_config else job_path)(folder, job.name): job.draft for job in every}
    )
    for (model_name, name), key in earlier_keys.items():
        # A job that has failed starts again, since the change may be what it lacked.
        if key in record.jobs and not record.jobs[key].failure:
            now = _key(config_path(folder, name), record.models[model_name].weights, study)
            record.jobs.setdefault(now, record.jobs.pop(key))
    for entry in (entry for entry in study.models if entry.name in drafts.jobs):
        model = record.models[entry.name]
        model.takes_references = any(each.references for each in _benchmarks_in(drafts.jobs[entry.name]))
        model.inputs = identity.inputs_of(study, path, entry, record)
        model.configs = [
            JobFiles(
                name=job.name,
                benchmarks=job.benchmarks,
                digest=identity.digest(config_path(folder, job.name).read_bytes()) if job.has_config else "",
                has_job=job.job is not None,
            )
            for job in drafts.jobs[entry.name]
        ]
    return written


def _benchmarks_in(jobs: Sequence[JobDraft]) -> list[JobBenchmark]:
    return [benchmark for each in jobs if each.job for benchmark in each.job.benchmarks]


def _regrading(draft: JobDraft, folder: Path, record: StudyRecord) -> Iterator[str]:
    """Says so if a job that has run gets another grader."""
    if not (draft.job and record.started(draft.name)):
        return
    with suppress(NelcraftError):
        before = _read_job(job_path(folder, draft.name))
        known = {each.name: each for each in before.benchmarks}
        for now in (each for each in draft.job.benchmarks if each.grader and each.name in known):
            has_another_judge = now.grader == JUDGE and before.judge != draft.job.judge
            if known[now.name].verifier != now.verifier or has_another_judge:
                yield (
                    f"the grader of {now.name} has changed, and is now `{now.grader}`. Every model's stored replies "
                    "are graded again with it at the launch, and none is asked for twice"
                )


def _outdated(study: Study, path: Path, record: StudyRecord) -> list[ModelEntry]:
    folder = folder_of(path)

    def is_current(entry: ModelEntry) -> bool:
        model = record.models[entry.name]
        files = [config_path(folder, each.name) for each in model.configs if each.digest]
        files += [job_path(folder, each.name) for each in model.configs if each.has_job]
        return model.inputs == identity.inputs_of(study, path, entry, record) and all(map(Path.exists, files))

    return [entry for entry in study.models if not is_current(entry)]


def _job(study: Study, path: Path, entry: ModelEntry, files: JobFiles, record: StudyRecord) -> StudyJob:
    folder = folder_of(path)
    job = _read_job(job_path(folder, files.name)) if files.has_job else None
    if job and job.server and study.here:
        # The study may have been moved with its models.
        job = msgspec.structs.replace(job, model=msgspec.structs.replace(job.model, source=entry.source(path).location))
    file = config_path(folder, files.name) if files.digest else job_path(folder, files.name)
    is_local = job is not None and not files.digest
    weights = record.models[entry.name].weights
    return StudyJob(
        name=files.name,
        model=entry.name,
        is_baseline=entry == study.baseline,
        benchmarks=tuple(files.benchmarks),
        key=f"{files.name}-{job.fingerprint}" if job and is_local else _key(file, weights, study),
        file=file,
        job=job,
        key_variables=key_variables(job, site_of(study, path)) if job else {},
    )


def _key(config: Path, weights: str, study: Study) -> str:
    return f"{config.stem}-{identity.of_config(config, weights, study.here)}"


def _read_job(file: Path) -> Job:
    try:
        data = msgspec.json.decode(read_bytes(file), type=dict)
        require_known(data.get("format"), JOB_FORMAT, file)
        return msgspec.convert(data, Job)
    except msgspec.DecodeError as error:
        raise NelcraftError(f"{file} is damaged ({error}); delete it, and the study writes it again") from None
