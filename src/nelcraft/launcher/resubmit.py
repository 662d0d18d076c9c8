"""Continuing a launch on the cluster: finding a job whose id was lost, and resuming one in its own folder."""

import json
import time
from collections.abc import Mapping
from pathlib import Path

from nelcraft.base.errors import NelcraftError
from nelcraft.config.launcher import LauncherConfig
from nelcraft.launcher.launched import LaunchedJob, job_database, jobs_by_id
from nelcraft.launcher.slurm import chains, read_chain
from nelcraft.launcher.ssh import Login, last_words, run_script

_LIST = 'cd "$1" 2>/dev/null || exit 0; for script in */*/run.sub; do [[ ! -e $script ]] || echo "${script%/*}"; done'
# Without its script, an sbatch that is still on its way fails. The pause is for one that has read the script.
_WITHDRAW = 'for job; do mv "$job/run.sub" "$job/run.sub.withdrawn"; done; sleep 2'
_RESTORE = 'for job; do mv "$job/run.sub.withdrawn" "$job/run.sub"; done'
# Arguments: the job's folder, then pairs of an sbatch option or a variable and its present value.
_RESUME = r"""
set -eo pipefail
job=$1; shift
exec 9>>"$job/.resume.lock"
flock 9 || true  # not every shared file system has locks
unset "${!SQUEUE_@}"
queued=$(squeue --noheader --all --user="$(id -u)" --states=PENDING,CONFIGURING,RUNNING --format=%o)
if grep -qxF "$job/run.sub" <<<"$queued"; then exit 0; fi
umask 077
declare -A now
while (($#)); do now[$1]=$2; shift 2; done
renew() {
    while IFS= read -r line; do
        if [[ $line =~ $2 && -v now[${BASH_REMATCH[2]}] ]]; then
            printf "$3\n" "${BASH_REMATCH[1]}" "${now[${BASH_REMATCH[2]}]}"
        else
            printf '%s\n' "$line"
        fi
    done <"$1" >"$1.new"
    mv "$1.new" "$1"
}
renew "$job/run.sub" '^(#SBATCH (--[a-z]+)) ' '%s %s'
renew "$job/run.sub" '^((_max_walltime))=' '%s=%q'
[[ ! -e $job/.secrets.env ]] || renew "$job/.secrets.env" '^(export ([A-Za-z0-9_]+)_[0-9a-f]{4}_[A-Z0-9_]+)=' '%s=%q'
rm -f "$job/artifacts/results.yml"
sbatch "$job/run.sub" 9>&-
"""
_RENEWED_OPTIONS = {"--time": "walltime", "--account": "account", "--partition": "partition"}
_RENEWED_OPTIONS |= {"_max_walltime": "max_walltime"}


def job_folders(login: Login, output_dir: str) -> list[str]:
    """The jobs under an output folder, each as `TIME-INVOCATION/JOB`."""
    return _run(login, _LIST, output_dir).splitlines()


def adopt(login: Login, output_dir: str, folders: list[str]) -> str | None:
    """The invocation id of these job folders, if the launcher got as far as submitting one before it was ended.

    It is then added to the launcher's database, so that every command finds it. Otherwise it can never start.
    """
    jobs = [LaunchedJob(Path(output_dir, name), login) for name in sorted(folders, key=_index)]
    paths = [str(job.folder) for job in jobs]
    if not jobs:
        return None
    if not any(slurm_ids := _first_slurm_ids(jobs)):
        _run(login, _WITHDRAW, *paths)
        if not any(slurm_ids := _first_slurm_ids(jobs)):
            return None
        _run(login, _RESTORE, *paths)
    invocation = jobs[0].folder.parent.name.rpartition("-")[2]
    try:
        is_recorded = len(jobs_by_id(invocation)) == len(jobs)
    except NelcraftError:
        is_recorded = False
    if not is_recorded:
        _record(invocation, login, dict(zip(paths, slurm_ids, strict=True)))
    return invocation


def resume(
    run: str,
    config: LauncherConfig,
    environment: Mapping[str, str],
    *,
    finished_too: bool = False,
    times: Mapping[str, str] = {},
) -> None:
    """Submit again each job of a launch that has ended without its results. It keeps its finished samples.

    It gets today's keys, walltime, account and partition, since one of those may be why it ended.
    `finished_too` is for a launch that has its results, but lacks some samples. `times` replaces keys of `execution`.
    """
    execution = config.root.get("execution")
    present = {
        option: times.get(key) or str(execution.get(key).plain() or "") for option, key in _RENEWED_OPTIONS.items()
    }
    present = {option: value for option, value in present.items() if value}
    for variables in [server.env_vars for server in config.servers] + [job.env_vars for job in config.jobs]:
        taken = {name: str(each.value) for name, each in variables.items() if each.prefix == "host"}
        present |= {name: environment[source] for name, source in taken.items() if source in environment}
    for chain in chains(run):
        folder, login = str(chain.job.folder), chain.job.login
        is_open = finished_too or run_script(login, "[[ -e $1/artifacts/results.yml ]]", folder).returncode
        if is_open and not chain.active:
            _run(login, _RESUME, folder, *(word for pair in present.items() for word in pair))


def _index(folder: str) -> int:
    return int(folder.rpartition(".")[2])


def _first_slurm_ids(jobs: list[LaunchedJob]) -> list[str]:
    found = (read_chain(job) for job in jobs)
    return [chain.slurm_jobs[0].id if chain and chain.slurm_jobs else "" for chain in found]


def _record(invocation: str, login: Login, slurm_ids: Mapping[str, str]) -> None:
    job_database().parent.mkdir(parents=True, exist_ok=True)
    with job_database().open("a") as database:
        for index, (folder, slurm_id) in enumerate(slurm_ids.items()):
            data = {"slurm_job_id": slurm_id, "remote_rundir_path": folder, "hostname": login.host}
            job = {"invocation_id": invocation, "job_id": f"{invocation}.{index}", "timestamp": time.time()}
            line = job | {"executor": "slurm", "data": data | {"username": login.user}, "config": None}
            # The launcher may have been ended in the middle of a line.
            database.write("\n" * (index == 0) + json.dumps(line) + "\n")


def _run(login: Login | None, script: str, *arguments: str) -> str:
    done = run_script(login, script, *arguments)
    if done.returncode:
        raise NelcraftError(f"a command failed on {login or 'this machine'}: {last_words(done.stderr)}")
    return done.stdout
