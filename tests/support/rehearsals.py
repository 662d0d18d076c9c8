"""Running a live rehearsal, and reading what it left."""

from pathlib import Path

from tests.support.command import nelcraft_json
from tests.support.gym_runs import read_lines


def rehearse(config, *options):
    """Exit status, report and the job's artifacts folder."""
    status, report = nelcraft_json("rehearse", config, "--output-dir", config.parent / "rehearsals", *options)
    return status, report, Path(report["job_folder"], "artifacts")


def requests(artifacts, role):
    return [request for request in read_lines(artifacts / "scripted_requests.jsonl") if request["role"] == role]


def processes_naming(text):
    """The command lines on this machine that hold the text."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found.append(path.read_text(errors="replace"))
        except OSError:
            continue
    return [line for line in found if text in line]
