"""Copying a job's folder from the cluster into the cache."""

import base64
import gzip
import os
from pathlib import Path

from filelock import FileLock

from nelcraft.base.errors import NelcraftError
from nelcraft.base.files import write_atomically
from nelcraft.base.locations import cache_dir
from nelcraft.base.progress import Progress
from nelcraft.base.redaction import MASK
from nelcraft.launcher.ssh import Login, last_words, rsync, run_script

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


def mirror(login: Login, folder: Path, progress: Progress) -> Path:
    """Bring the copy up to date, fetching only what has changed. Files keep their times."""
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
