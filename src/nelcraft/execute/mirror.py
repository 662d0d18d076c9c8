"""Copying a job's folder from the cluster into the cache."""

import shlex
from pathlib import Path

from filelock import FileLock

from nelcraft.errors import NelcraftError
from nelcraft.execute.ssh import SSH, Login, last_words, run_program, run_script
from nelcraft.locations import cache_dir
from nelcraft.progress import Progress

# The last is the shape of Gym's deliverables, whatever their folder is called.
_LEFT_ON_THE_CLUSTER = (".secrets.env", "*cache*", "*.sif", "*.sqsh", "task_*/repeat_*/")
_SECONDS_OF_SILENCE = 120
_FILES_VANISHED = 24  # rsync's status when a running job removes a file during the copy


def mirror(login: Login, folder: Path, progress: Progress) -> Path:
    """Bring the copy up to date, fetching only what has changed. Files keep their times."""
    private = cache_dir() / "runs"  # logs may hold a leaked key
    private.mkdir(mode=0o700, parents=True, exist_ok=True)
    copy = private / folder.parent.name / folder.name
    copy.mkdir(parents=True, exist_ok=True)
    command = [
        *("rsync", "--recursive", "--times", "--compress", "--delete", f"--timeout={_SECONDS_OF_SILENCE}"),
        *(f"--exclude={pattern}" for pattern in _LEFT_ON_THE_CLUSTER),
        f"--rsh={shlex.join(SSH)}",
        # Versions of rsync disagree on how a remote path is quoted; all pass this option on as it is.
        f"--rsync-path=cd {shlex.quote(str(folder))} && rsync",
        *("--", f"{login}:./", f"{copy}/"),
    ]
    progress(f"reading {login}:{folder}")
    with FileLock(private / f"{folder.parent.name}.lock"):
        done = run_program(command, "", timeout=None)
    if done.returncode in (0, _FILES_VANISHED):
        return copy
    # This also tells an unreachable host from a failed copy, and says so.
    if run_script(login, 'cd "$1"', str(folder)).returncode:
        raise NelcraftError(f"{login}:{folder} is gone or closed to you; if the run was moved, give its new folder")
    raise NelcraftError(f"rsync could not copy {login}:{folder}: {last_words(done.stderr)}")
