"""The jobs that the launcher submitted: finding them by id or folder, and copying their files from the cluster."""

import base64
import gzip
import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nelcraft.base.errors import NelcraftError
from nelcraft.base.files import write_atomically
from nelcraft.base.locations import cache_dir
from nelcraft.base.progress import Progress, silent
from nelcraft.base.redaction import MASK
from nelcraft.launcher.ssh import Login, last_words, rsync, run_script

_ID = re.compile(r"(?P<invocation>[0-9a-f]{1,16})(?P<task>\.\d+)?")

# The last is the shape of Gym's deliverables, whatever their folder is called.
_LEFT_ON_THE_CLUSTER = (".secrets.env", "*cache*", "*.sif", "*.sqsh", "task_*/repeat_*/")
_FILES_VANISHED = 24  # rsync's status when a running job removes a file during the copy

# tau2 writes its API keys into the file that holds its dialogues. That file is hidden from rsync, and a version
# without the keys is fetched instead. The two summaries beside it start with the same name and hold no key.
_DIALOGUES = "????-??-??T??:??:*.json"
_SUMMARIES = ("*_results.json", "*_termination_summary.json")
_KEYLESS = ".keyless.json"
_DIALOGUE_FILTERS = (
    f"protect *{_KEYLESS}",
    *(f"include {name}" for name in _SUMMARIES),
    f"hide {_DIALOGUES}",
    # Lets rsync remove a copy that an earlier release made, with the keys in it.
    f"risk {_DIALOGUES}",
)
# For each file: its time, whether it was just made private, and its path. chmod fails on another user's file.
_LIST_DIALOGUES = """
cd "$1" || exit
find . -maxdepth 3 -type f -name "$2" ! -name "$3" ! -name "$4" -print0 | while IFS= read -r -d '' file; do
    closed=no
    if [ -n "$(find "$file" -perm /go=r)" ] && chmod go-rwx "$file" 2>/dev/null; then closed=yes; fi
    if [ -r "$file" ]; then printf '%s %s %s\\0' "$(date -r "$file" +%s%N)" "$closed" "$file"; fi
done
"""
_PRINT_WITHOUT_KEYS = r"""
set -o pipefail
LC_ALL=C sed -E 's/("[a-z_-]*(api[_-]?key|_token|secret|authorization)": *")([^"\\]|\\.)*/\1'"$2"'/gI' "$1" |
    gzip | base64
"""
_SECONDS_FOR_DIALOGUES = 600


@dataclass(frozen=True)
class LaunchedJob:
    """One task of a launcher invocation."""

    folder: Path
    login: Login | None = None  # None: the folder is on this machine
    slurm_id: str | None = None  # the first job of its chain
    config: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)  # as the launcher resolved it


def job_database() -> Path:
    default = Path.home() / ".nemo-evaluator" / "exec-db" / "exec.v1.jsonl"
    return Path(os.environ.get("NEMO_EVALUATOR_EXEC_DB_FILE") or default)


def jobs_in_folder(path: Path) -> list[LaunchedJob]:
    """The Slurm jobs that a path on this machine lies in, or holds. Empty for any other path."""
    path = path.resolve()
    enclosing = next((folder for folder in (path, *path.parents) if (folder / "run.sub").is_file()), None)
    folders = [enclosing] if enclosing else sorted(script.parent for script in path.glob("*/run.sub"))
    return [LaunchedJob(folder) for folder in folders]


def jobs_by_id(run: str) -> list[LaunchedJob]:
    """The jobs that an invocation id or a job id names. A unique prefix of an id is enough."""
    wanted = _ID.fullmatch(run.strip().lower())
    if not wanted:
        raise NelcraftError(f"{run} does not exist; give a rollouts file, a run's folder or a launcher invocation id")
    known = _recorded_jobs()
    invocations = sorted({name.partition(".")[0] for name in known if name.startswith(wanted["invocation"])})
    if not invocations:
        raise NelcraftError(
            f"{run} is neither a path here nor a Slurm or local run in {job_database()}; "
            "use the machine and account that launched it, or give the run's folder"
        )
    if len(invocations) > 1:
        raise NelcraftError(
            f"{run} is the start of {len(invocations)} ids, like {', '.join(invocations[:3])}; give more of the id"
        )
    jobs = {name: job for name, job in known.items() if name.partition(".")[0] == invocations[0]}
    if not wanted["task"]:
        return list(jobs.values())
    if (name := invocations[0] + wanted["task"]) not in jobs:
        raise NelcraftError(f"there is no job {name}; that run has {', '.join(jobs)}")
    return [jobs[name]]


def _recorded_jobs() -> dict[str, LaunchedJob]:
    """The launcher only appends to its database, so the last record of a job is the current one."""
    jobs: dict[str, LaunchedJob] = {}
    if not job_database().exists():
        return jobs
    with job_database().open("rb") as lines:
        for line in lines:
            try:
                record = json.loads(line)
                data, config = record["data"], record.get("config") or {}
                if record["executor"] == "slurm":
                    login = Login(str(data["username"]), str(data["hostname"]))
                    job = LaunchedJob(Path(data["remote_rundir_path"]), login, str(data["slurm_job_id"]), config)
                else:
                    job = LaunchedJob(Path(data["output_dir"]), config=config)
                jobs[str(record["job_id"])] = job
            except (ValueError, KeyError, TypeError, NelcraftError):
                continue  # a partly written line, or an executor that keeps no folder
    return jobs


def local_copy(run: str | Path, progress: Progress = silent) -> Path:
    """The path itself if it exists. For a launcher id, an up-to-date copy without deliverables, caches or keys.

    An id that names one job gives that job's folder, and one that names several their invocation's folder.
    """
    if os.path.exists(run):  # noqa: PTH110 - to pathlib, an empty argument is the working folder
        return Path(run)
    folders = [mirror(job.login, job.folder, progress) if job.login else job.folder for job in jobs_by_id(str(run))]
    return folders[0] if len(folders) == 1 else folders[0].parent


def mirror(login: Login, folder: Path, progress: Progress) -> Path:
    """Bring the copy up to date, fetching only what has changed. Files keep their times."""
    from filelock import FileLock  # late: reading a local run should not pay for it

    private = cache_dir() / "runs"  # logs may hold a leaked key
    private.mkdir(mode=0o700, parents=True, exist_ok=True)
    copy = private / folder.parent.name / folder.name
    copy.mkdir(parents=True, exist_ok=True)
    rules = [f"--filter={rule}" for rule in _DIALOGUE_FILTERS]
    rules += [f"--exclude={pattern}" for pattern in _LEFT_ON_THE_CLUSTER]
    progress(f"reading {login}:{folder}")
    with FileLock(private / f"{folder.parent.name}.lock"):
        done = rsync(str(folder), "--recursive", "--times", "--delete", *rules, "--", f"{login}:./", f"{copy}/")
        if done.returncode in (0, _FILES_VANISHED):
            _fetch_dialogues(login, folder, copy, progress)
            return copy
    # If the host is unreachable, this call raises an error that says so.
    if run_script(login, 'cd "$1"', str(folder)).returncode:
        raise NelcraftError(f"{login}:{folder} is gone or closed to you; if the run was moved, give its new folder")
    raise NelcraftError(f"rsync could not copy {login}:{folder}: {last_words(done.stderr)}")


def _fetch_dialogues(login: Login, folder: Path, copy: Path, progress: Progress) -> None:
    """Copy tau2's dialogues. The keys are removed on the cluster, so they never reach this machine."""
    outdated = set(copy.rglob(f"*{_KEYLESS}"))
    listing = run_script(login, _LIST_DIALOGUES, str(folder), _DIALOGUES, *_SUMMARIES).stdout
    for entry in filter(None, listing.split("\0")):
        changed, closed, name = entry.split(" ", 2)
        if closed == "yes":
            progress(f"{name} holds tau2's API keys and other users could read it; now only you can")
        local = (copy / name).with_suffix(_KEYLESS)
        outdated.discard(local)
        if local.exists() and local.stat().st_mtime_ns == int(changed):
            continue
        done = run_script(login, _PRINT_WITHOUT_KEYS, str(folder / name), MASK, timeout=_SECONDS_FOR_DIALOGUES)
        if done.returncode:
            raise NelcraftError(f"could not copy {login}:{folder / name}: {last_words(done.stderr)}")
        write_atomically(local, gzip.decompress(base64.b64decode(done.stdout)).decode(errors="replace"))
        os.utime(local, ns=(int(changed), int(changed)))
    for local in outdated:
        local.unlink()
