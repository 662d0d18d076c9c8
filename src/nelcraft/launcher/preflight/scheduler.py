"""Whether Slurm would take the job and its export, asked with `sbatch --test-only`."""

import re
from functools import partial
from typing import Any

from nelcraft.launcher.preflight.probe import ConfigOnHost, Probe, Step, Subject
from nelcraft.launcher.ssh import last_words, run_script

_SCRIPT = """
command -v sbatch >/dev/null || { echo "sbatch is not on the PATH of a shell that ssh starts" >&2; exit 1; }
sbatch --test-only "$@" --output=/dev/null --wrap=true && exit
sinfo --noheader --format='%R (%l, %G)' 2>/dev/null | sort -u | head -n 8
exit 1
"""
# Slurm names only the first fault that it meets.
_REMEDIES = {
    r"invalid partition": "correct the partition",
    r"invalid account|account/partition": "use an account of yours that may submit there (`sacctmgr show assoc`)",
    r"time limit|walltime|WallDuration": "shorten execution.walltime, and keep it in quotes",
    r"gres|generic resource|node configuration|node count|CPU count|processors": (
        "ask for GPUs, CPUs and nodes that the partition has (execution.gres, num_nodes, sbatch_extra_flags)"
    ),
    r"not on the PATH": "name a Slurm login host in execution.hostname",
}


def plan_scheduler(host: ConfigOnHost) -> list[Probe | Step]:
    root = host.config.root
    execution = root.get("execution").plain()
    if host.login is None:
        return [Subject("slurm", "job").skipped("the job runs on this machine")]
    nodes = [server.node.get("num_nodes").value or 1 for server in host.config.servers if server.name != "deployment"]
    requests = {"job": _job_request(execution, sum(count for count in nodes if isinstance(count, int)))}
    if root.get("execution", "auto_export", "destinations").items or root.get("execution", "auto_export").items:
        partition = execution.get("cpu_partition") or execution.get("partition")
        requests["export"] = {"account": execution.get("account"), "partition": partition, "time": "00:30:00"}
    steps: list[Probe | Step] = []
    for name, request in requests.items():
        subject = Subject("slurm", name)
        steps.append(Step([subject], partial(_probe, subject, _options(request), host)))
    return steps


def _job_request(execution: dict[str, Any], auxiliary_nodes: int) -> dict[str, Any]:
    """The launcher's #SBATCH lines."""
    nodes = execution.get("num_nodes")
    return {
        "account": execution.get("account"),
        "partition": execution.get("partition"),
        "time": execution.get("walltime"),
        "nodes": nodes + auxiliary_nodes if isinstance(nodes, int) else nodes,
        "ntasks-per-node": execution.get("ntasks_per_node"),
        "gpus-per-node": execution.get("gpus_per_node"),
        "gres": execution.get("gres") or None,
        "comment": execution.get("sbatch_comment") or None,
        **(execution.get("sbatch_extra_flags") or {}),
        # Some sites refuse a job by its name.
        "job-name": f"{execution.get('account')}-{execution.get('subproject')}.preflight",
    }


def _options(request: dict[str, Any]) -> list[str]:
    given = {name: value for name, value in request.items() if value is not None and value is not False}
    return [f"--{name}" if value is True else f"--{name}={value}" for name, value in given.items()]


def _probe(subject: Subject, options: list[str], host: ConfigOnHost) -> list[Probe]:
    done = run_script(host.login, _SCRIPT, *options, timeout=host.timeout)
    shown = ("--account=", "--partition=", "--time=", "--nodes=", "--gres=", "--gpus-per-node=")
    asked = " ".join(option for option in options if option.startswith(shown))
    if done.returncode == 0:
        start = re.search(r"to start at (\S+)", done.stderr)
        return [subject.passed(f"Slurm takes {asked}" + (f", to start by {start[1]}" if start else ""))]
    cause = last_words(done.stderr)
    remedies = (remedy for words, remedy in _REMEDIES.items() if re.search(words, cause, re.IGNORECASE))
    remedy = next(remedies, "correct the `execution` section")
    partitions = f". Partitions: {'; '.join(done.stdout.splitlines())}" if done.stdout.strip() else ""
    return [subject.failed(f"Slurm refuses {asked}: {cause}; {remedy}{partitions}")]
