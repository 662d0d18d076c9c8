"""The state of a run's chain of Slurm jobs.

Each attempt queues a successor, which takes over after a walltime or a lost node and otherwise exits at once.
A successful attempt queues the export.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from nelcraft.base.errors import NelcraftError
from nelcraft.launcher.launched import LaunchedJob, jobs_by_id, jobs_in_folder
from nelcraft.launcher.ssh import last_words, run_script

Role = Literal["attempt", "successor", "export"]

RESUMED_AFTER = frozenset({"TIMEOUT", "PREEMPTED", "NODE_FAIL"})
_ENDED = RESUMED_AFTER | {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "OUT_OF_MEMORY", "UNKNOWN"}
_NOT_ON_ITS_CLUSTER = 3

# A queued job belongs to the run if it logs into the run's folder: a successor is not recorded anywhere until
# it starts, and Slurm reuses ids. The folder may have been deleted, and accounting may be off or down.
_QUERY = rf"""
set -o pipefail
if [[ -r $1/run.sub && ! $(sed -n 's/^TASK_DIR="\(.*\)"$/\1/p' "$1/run.sub") -ef $1 ]]; then
    exit {_NOT_ON_ITS_CLUSTER}
fi
attempts=$(echo "$2"; cat "$1/.slurm_job_id.list" 2>/dev/null)
exports=$(sed -n 's/^Export job submitted: //p' "$1"/logs/slurm-*.log 2>/dev/null | grep -x '[0-9]*')
for id in $attempts; do echo "attempt|$id"; done
for id in $exports; do echo "export|$id"; done

unset "${{!SQUEUE_@}}" "${{!SACCT_@}}"
squeue --noheader --all --states=all --user="$(stat -c %u "$1" 2>/dev/null || id -u)" \
    --Format='JobID:|,State:|,TimeLeft:|,TimeUsed:|,Reason:|,Command:|,StdOut:|' |
    while IFS='|' read -r id state left used reason command log _; do
        [[ ${{log%/*}} == "$1/logs" || ${{log%/*}} -ef $1/logs ]] || continue
        case ${{log##*/}}:$command in
            export-*) echo "export|$id" ;;
            *run.sub) echo "attempt|$id" ;;
        esac
        echo "queue|$id|$state|$left|$reason|$used"
    done || exit

ids=$(echo $attempts $exports | tr ' ' ,)
[[ -z $ids ]] || timeout 20 sacct --noheader --parsable2 --allocations --jobs="$ids" --format=JobID,State,Elapsed |
    sed 's/^/history|/'
exit 0
"""


@dataclass(frozen=True)
class SlurmJob:
    id: str
    role: Role
    state: str  # Slurm's own word, or UNKNOWN when it has forgotten the job
    reason: str | None = None  # why it is pending
    seconds_left: int | None = None  # of a running job's walltime
    seconds: int = 0  # that it has run

    @property
    def ended(self) -> bool:
        return self.state in _ENDED


@dataclass(frozen=True)
class Chain:
    """The Slurm jobs of one launcher job, oldest first."""

    job: LaunchedJob
    slurm_jobs: tuple[SlurmJob, ...]

    def _last(self, role: Role) -> SlurmJob | None:
        return next((job for job in reversed(self.slurm_jobs) if job.role == role), None)

    @property
    def latest(self) -> SlurmJob | None:
        """The attempt by which the run is judged."""
        return self._last("attempt")

    @property
    def export(self) -> SlurmJob | None:
        return self._last("export")

    @property
    def resuming(self) -> bool:
        """The latest attempt was cut off, and its successor is on its way."""
        waiting = any(job.role == "successor" and not job.ended for job in self.slurm_jobs)
        return waiting and self.latest is not None and self.latest.state in RESUMED_AFTER

    @property
    def seconds(self) -> int:
        return sum(job.seconds for job in self.slurm_jobs if job.role != "export")

    @property
    def timed_out(self) -> bool:
        """The successor of the last attempt that was cut off ends at once if the chain's time is used up."""
        attempts = [job for job in self.slurm_jobs if job.role == "attempt"]
        return any(job.state in RESUMED_AFTER for job in attempts[-2:])

    @property
    def active(self) -> bool:
        """Whether a job is still queued or running. A successor with no work left does not count."""
        return self.resuming or any(job.role != "successor" and not job.ended for job in self.slurm_jobs)


def chains(run: str | Path) -> list[Chain]:
    """One chain for each Slurm job of the run. Empty if Slurm did not run it, or the path is a copy."""
    is_path = os.path.exists(run)  # noqa: PTH110 - to pathlib, an empty argument is the working folder
    jobs = jobs_in_folder(Path(run)) if is_path else [job for job in jobs_by_id(str(run)) if job.login]
    return [chain for job in jobs if (chain := read_chain(job))]


def read_chain(job: LaunchedJob) -> Chain | None:
    done = run_script(job.login, _QUERY, str(job.folder), job.slurm_id or "")
    if done.returncode == _NOT_ON_ITS_CLUSTER:
        return None
    if done.returncode:
        raise NelcraftError(f"cannot ask Slurm on {job.login or 'this machine'}: {last_words(done.stderr)}")
    return Chain(job, _slurm_jobs(done.stdout))


def _slurm_jobs(answer: str) -> tuple[SlurmJob, ...]:
    roles: dict[str, Role] = {}
    history: dict[str, list[str]] = {}
    queue: dict[str, list[str]] = {}
    for line in answer.splitlines():
        match [field.strip() for field in line.split("|")]:
            case ["attempt", job_id]:
                roles[job_id] = "attempt"
            case ["export", job_id]:
                roles[job_id] = "export"
            case ["history", job_id, state, used]:
                history[job_id] = [state.partition(" ")[0], "", "", used]  # "CANCELLED by 1000"
            case ["queue", job_id, *fields]:
                queue[job_id] = fields

    def describe(job_id: str) -> SlurmJob:
        state, left, reason, used = queue.get(job_id) or history.get(job_id, ["UNKNOWN", "", "", ""])
        return SlurmJob(
            id=job_id,
            role=roles.get(job_id, "successor"),
            state=state,
            reason=reason if state == "PENDING" else None,
            seconds_left=seconds_in(left) if state == "RUNNING" else None,
            seconds=seconds_in(used) or 0,
        )

    return tuple(map(describe, sorted(filter(str.isdecimal, {*roles, *queue}), key=int)))


def seconds_in(slurm_time: str) -> int | None:
    """squeue prints [days-][hours:]minutes:seconds, or a word such as UNLIMITED."""
    parts = slurm_time.replace("-", ":").split(":")
    if not all(map(str.isdecimal, parts)):
        return None
    return sum(int(part) * unit for part, unit in zip(reversed(parts), (1, 60, 3600, 86400), strict=False))
