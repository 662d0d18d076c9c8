"""Secrets in the files of a job that an export can upload."""

import os
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatch
from pathlib import Path

from nelcraft.base.documents import Problem
from nelcraft.base.redaction import LABELLED_KEY, SECRET_SHAPE, is_secret_name, keys_in
from nelcraft.base.wording import some_of
from nelcraft.readers.job_folder import JobFolder
from nelcraft.readers.job_folder.logs import is_transcript, numbered_lines

# What the launcher's exporters always leave out.
NEVER_UPLOADED = (
    *("*cache*", "*.db", "*.lock", "synthetic", "debug.json", "preprocessed_datasets"),
    *("evaluator_rollouts.jsonl", "evaluator_rollouts_materialized_inputs.jsonl"),
)
# Shorter values are placeholders, which the saved configs rightly hold.
_SHORTEST_KEY = 12
_STORED = re.compile(r'^export (\w+?)_[0-9a-f]{4}_\w+="(.*)"$', re.MULTILINE)


def known_secrets(job: JobFolder, environment: Mapping[str, str]) -> dict[str, str]:
    """Each secret value with its name: from this machine's variables and, where it can be read, the job's own."""
    stored = job.root / ".secrets.env"
    named = list(environment.items())
    if os.access(stored, os.R_OK):
        named += _STORED.findall(stored.read_text(errors="replace"))
    keys = {key: name for name, value in named if is_secret_name(name) for key in keys_in(value)}
    return {key: name for key, name in keys.items() if len(key) >= _SHORTEST_KEY and not key.startswith("/")}


def leaked_secrets(job: JobFolder, secrets: Mapping[str, str]) -> list[Problem]:
    leaks = [(path, *leak) for path in _uploadable(job) if (leak := _first_leak(path, secrets))]
    if not leaks:
        return []
    path, line, name = leaks[0]
    places = some_of(path.relative_to(job.root) for path, _, _ in leaks)
    message = (
        f"{name} is written in {places}, which an export can upload; replace the key, delete it from these files "
        "and from any store that has them, and find how it got there with `nelcraft lint`"
    )
    return [Problem("secret-leaked", message, str(path), line)]


def _uploadable(job: JobFolder) -> Iterator[Path]:
    # Beside a bare rollouts file there may be anything, and no export goes there.
    tops = [
        job.root / "logs",
        job.artifacts if job.root != job.artifacts else job.artifacts / "nemo_gym_logs",
    ]
    for top in tops:
        for folder, folders, names in os.walk(top):
            folders[:] = sorted(filter(_is_uploaded, folders))
            paths = (Path(folder, name) for name in sorted(filter(_is_uploaded, names)))
            yield from (path for path in paths if path.is_file() and not path.is_symlink())


def _is_uploaded(name: str) -> bool:
    return not any(fnmatch(name.lower(), pattern) for pattern in NEVER_UPLOADED)


def _first_leak(path: Path, secrets: Mapping[str, str]) -> tuple[int, str] | None:
    values = {os.fsencode(value): name for value, name in secrets.items()}
    # The policy reads the web and writes code, so in a transcript only a known value counts.
    holds_transcripts = path.suffix == ".jsonl" or any(part.startswith("task_") for part in path.parts[-4:-1])
    # A job that is running renames its temporary files at any moment.
    for number, line in numbered_lines(path, missing_ok=True):
        for value, name in values.items():
            if value in line:
                return number, f"the value of {name}"
        if not (holds_transcripts or is_transcript(line)):
            text = line.decode(errors="replace")
            if SECRET_SHAPE.search(text) or LABELLED_KEY.search(text):
                return number, "a key"
    return None
