"""The folders and files that a job mounts, reads and writes."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from nelcraft.base.errors import NelcraftError
from nelcraft.catalog.engines import served_model
from nelcraft.config.gym_section import BOARD_DIR, REPLIES_DIR, TASKS_DIR, GymSection
from nelcraft.config.launcher import Deployment, JobConfig
from nelcraft.launcher.preflight.probe import ConfigOnHost, Host, Probe, Step, Subject, host_path
from nelcraft.launcher.ssh import last_words, run_script

_MADE_BY_LAUNCH = (TASKS_DIR, REPLIES_DIR, BOARD_DIR)
Test = Literal[
    "readable",
    "writable",
    "creatable",
    "checkpoint",
    "local_checkpoint",
    "gguf",
    "local_gguf",
    "image",
    "task_file",
    "manual_file",
]

# Prints a fault of the links under a folder that will be mounted.
LINK_FAULT = r"""
link_fault() {
    local link top
    top=$(realpath "$1")
    while IFS= read -r -d '' link; do
        if [[ ! -e $link ]]; then
            echo "holds a broken link, ${link#"$1"/}; restore what it points to"
            return
        elif [[ $(readlink "$link") != /* && $(realpath "$link") != "$top"/* ]]; then
            echo "holds a link out of the folder, ${link#"$1"/}, which breaks once it is mounted; copy it with cp -rL"
            return
        fi
    done < <(find -H "$1" -maxdepth "$2" -type l -print0 2>/dev/null)
}
"""

# For each pair of arguments, a test and a path, one line: the fault, or nothing.
_SCRIPT = (
    LINK_FAULT
    + r"""
readable() {
    if [[ ! -e $1 ]]; then echo "does not exist; correct the path, or create the folder"
    elif [[ ! -d $1 ]]; then echo "is not a folder, and the launcher mounts only folders; mount its parent"
    elif [[ ! -r $1 || ! -x $1 ]]; then echo "cannot be read by $(id -un); ask its owner for access"
    else return 0
    fi
    return 1
}
writable() {
    local trial
    readable "$1" || return
    if trial=$(mktemp "$1/.nelcraft-XXXXXX" 2>/dev/null) && echo trial 2>/dev/null >"$trial"; then :
    else echo "cannot be written: $(id -un) may not write to $1, or is over quota; choose another folder"
    fi
    rm -f "$trial"
}
creatable() {
    local folder=$1
    while [[ ! -e $folder && ! -L $folder ]]; do folder=$(dirname "$folder"); done
    if [[ -d $folder ]]; then writable "$folder"; else echo "cannot be made: $folder is a file; correct the path"; fi
}
checkpoint() {
    local fault
    readable "$1" || return
    fault=$(link_fault "$1" 1)
    if [[ -n $fault ]]; then echo "$fault"; else local_checkpoint "$1"; fi
}
local_checkpoint() {
    local shard
    readable "$1" || return
    cd "$1" || return
    shopt -s nullglob
    local weights=(*.safetensors *.bin *.pt *.pth *.gguf *.engine) ggufs=(*.gguf)
    if [[ ! -r config.json && ! -r params.json ]] && ((!${#ggufs[@]})); then
        echo "has no config.json that can be read; name the folder that holds the model's files"
        return
    fi
    ((${#weights[@]})) || { echo "holds no weights; finish the download or the export"; return; }
    [[ ! -r model.safetensors.index.json ]] ||
        mapfile -t weights < <(grep -o '"[^"]*\.safetensors"' model.safetensors.index.json | tr -d '"' | sort -u)
    for shard in "${weights[@]}"; do
        [[ -s $shard && -r $shard ]] ||
            { echo "lacks $shard, or it is empty or unreadable; finish the download or the export"; return; }
    done
}
gguf() {
    if [[ -L $1 && -e $1 && $(realpath "$1") != "$(realpath "${1%/*}")"/* ]]; then
        echo "is a link out of its folder, which breaks once the folder is mounted; copy it with cp -L"
    else
        local_gguf "$1"
    fi
}
local_gguf() {
    local part parts=("$1")
    if [[ $1 =~ ^(.*)-00001-of-([0-9]{5})\.gguf$ ]]; then
        for ((part = 2; part <= 10#${BASH_REMATCH[2]}; part++)); do
            parts+=("$(printf '%s-%05d-of-%s.gguf' "${BASH_REMATCH[1]}" "$part" "${BASH_REMATCH[2]}")")
        done
    fi
    for part in "${parts[@]}"; do
        [[ $(head -c 4 "$part" 2>/dev/null | tr -d '\0') == GGUF ]] ||
            { echo "${part##*/} is missing or is not a GGUF file; correct the path, or download it again"; return; }
    done
}
task_file() {
    [[ -s $1 && -r $1 ]] || echo "is missing, empty or unreadable; copy the file that \`nelcraft new\` wrote there"
}
manual_file() {
    [[ -s $1 && -r $1 ]] || echo "is missing, and Gym cannot download it; get it as Gym's README for it says"
}
image() {
    [[ -f $1 && -s $1 && -r $1 ]] || echo "is missing, empty or unreadable; make it with enroot import"
}
while (($#)); do
    fault=$("$1" "$2")
    echo "${fault//$'\n'/ }"
    shift 2
done
"""
)
_PASSED: dict[Test, str] = {
    "readable": "can be read",
    "writable": "can be written",
    "creatable": "can be written",
    "checkpoint": "has its config and weights",
    "local_checkpoint": "has its config and weights",
    "gguf": "is a GGUF file",
    "local_gguf": "is a GGUF file",
    "image": "exists",
    "task_file": "can be read",
    "manual_file": "can be read",
}


@dataclass(frozen=True)
class Need:
    subject: Subject
    test: Test


def plan_paths(host: ConfigOnHost, files: Iterable[Need]) -> list[Probe | Step]:
    output = str(host.config.root.get("execution", "output_dir").text)
    needs = [*_mounts(host), *files, Need(Subject("output", output), "creatable")]
    settled: list[Probe | Step] = []
    for image in _images(host):
        if image.startswith(("/", ".")) or image.endswith(".sqsh"):
            needs.append(Need(Subject("image", image), "image"))
        else:
            settled.append(Subject("image", image).skipped("the job pulls it from a registry"))
    testable = []
    for need in dict.fromkeys(needs):
        path = need.subject.target
        # The launcher looks for a relative mount source where ssh starts, as the probe does.
        is_source = need.subject.name in ("mount", "checkpoint") and not path.startswith("~")
        if path.startswith("/") or (path and (is_source or host.login is None)):
            testable.append(need)
        else:
            settled.append(need.subject.failed("is not an absolute path; write it out from /, without ~"))
    return [Step([need.subject for need in testable], lambda: probe_paths(testable, host)), *settled]


def _mounts(host: ConfigOnHost) -> list[Need]:
    needs = []
    parts: list[Deployment | JobConfig] = [*host.config.servers, *host.config.jobs]
    for part in parts:
        for mount in part.mounts:
            if mount.container == "/checkpoint" and mount.host == part.node.get("checkpoint_path").text:
                needs.append(_checkpoint(part, host))
            elif mount.container in _MADE_BY_LAUNCH and host.config.root.get("gym", "runner").present:
                needs.append(Need(Subject("mount", mount.host), "creatable"))
            elif "cache" in mount.container and not mount.read_only:
                needs.append(Need(Subject("mount", mount.host), "creatable" if host.here else "writable"))
            else:
                needs.append(Need(Subject("mount", mount.host), "readable"))
    return needs


def _checkpoint(server: Deployment | JobConfig, host: ConfigOnHost) -> Need:
    path = str(served_model(server.node.plain() | {"hf_model_handle": None}))
    # Nothing is mounted on this machine, so links that leave the folder still work.
    if server.node.get("model_file").text:
        return Need(Subject("checkpoint", path), "local_gguf" if host.here else "gguf")
    return Need(Subject("checkpoint", path), "local_checkpoint" if host.here else "checkpoint")


def _images(host: ConfigOnHost) -> list[str]:
    if host.here:
        return []
    config = host.config
    nodes = [server.node.get("image") for server in config.servers] + [t.node.get("container") for t in config.jobs]
    nodes.append(config.root.get("execution", "auto_export", "export_image"))
    return list(dict.fromkeys(str(node.text) for node in nodes if node.text))


def probe_paths(needs: list[Need], host: Host) -> list[Probe]:
    arguments = [word for need in needs for word in (need.test, need.subject.target)]
    done = run_script(host.login, _SCRIPT, *arguments, timeout=host.timeout)
    faults = done.stdout.split("\n")[:-1]
    if len(faults) != len(needs):
        raise NelcraftError(f"the check could not run: {last_words(done.stderr)}")
    return [
        need.subject.failed(fault) if fault else need.subject.passed(_PASSED[need.test])
        for need, fault in zip(needs, faults, strict=True)
    ]


def gym_files(job: JobConfig, section: GymSection, to_copy: Collection[str]) -> Iterator[Need]:
    """`to_copy` names the files that `launch` will bring from this machine."""
    for name in filter(None, [section.runner, *(entry.tasks_file for entry in section.benchmarks)]):
        if name not in to_copy and (path := host_path(job, f"{TASKS_DIR}/{name}")):
            yield Need(Subject("tasks", path), "task_file")
    for entry in section.benchmarks:
        manual = entry.known.gym.manual_file if entry.known and entry.known.gym else None
        if manual and (path := host_path(job, f"/cache/{section.data_folder}/{manual}")):
            yield Need(Subject("data", path), "manual_file")
