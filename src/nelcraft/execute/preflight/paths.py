"""The folders and files that a job mounts, reads and writes."""

from dataclasses import dataclass
from typing import Literal

from nelcraft.config.launcher import Server, Task
from nelcraft.errors import NelcraftError
from nelcraft.execute.preflight.probe import Probe, Setting, Step, Subject
from nelcraft.execute.ssh import last_words, run_script

Test = Literal["readable", "writable", "creatable", "checkpoint", "image"]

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
    elif [[ ! -d $1 ]]; then echo "is no folder, and the launcher mounts only folders; mount the one that holds it"
    elif [[ ! -r $1 || ! -x $1 ]]; then echo "cannot be read by $(id -un); ask its owner for access"
    else return 0
    fi
    return 1
}
writable() {
    local trial
    readable "$1" || return
    if trial=$(mktemp "$1/.nelcraft-XXXXXX" 2>/dev/null) && echo trial 2>/dev/null >"$trial"; then :
    else echo "cannot be written: $1 is closed to $(id -un), read-only or over its quota; choose another folder"
    fi
    rm -f "$trial"
}
creatable() {
    local folder=$1
    while [[ ! -e $folder && ! -L $folder ]]; do folder=$(dirname "$folder"); done
    if [[ -d $folder ]]; then writable "$folder"; else echo "cannot be made: $folder is no folder; correct the path"; fi
}
checkpoint() {
    local shard fault
    readable "$1" || return
    fault=$(link_fault "$1" 1)
    [[ -z $fault ]] || { echo "$fault"; return; }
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
            { echo "lacks $shard, or it is empty or closed to you; finish the download or the export"; return; }
    done
}
image() {
    [[ -f $1 && -s $1 && -r $1 ]] || echo "is missing, empty or closed to you; make it with enroot import"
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
    "image": "is there",
}


@dataclass(frozen=True)
class _Need:
    subject: Subject
    test: Test


def plan_paths(setting: Setting) -> list[Probe | Step]:
    needs = [*_mounts(setting), _Need(Subject("output", _output_dir(setting)), "creatable")]
    settled: list[Probe | Step] = []
    for image in _images(setting):
        if image.startswith(("/", ".")) or image.endswith(".sqsh"):
            needs.append(_Need(Subject("image", image), "image"))
        else:
            settled.append(Subject("image", image).skipped("the job pulls it from a registry"))
    testable = []
    for need in dict.fromkeys(needs):
        if need.subject.target.startswith("/") or (setting.login is None and need.subject.target):
            testable.append(need)
        else:
            settled.append(need.subject.failed("is not an absolute path; write it out from /, without ~"))
    return [Step([need.subject for need in testable], lambda: _probe(testable, setting)), *settled]


def _output_dir(setting: Setting) -> str:
    return str(setting.config.root.get("execution", "output_dir").text)


def _mounts(setting: Setting) -> list[_Need]:
    needs = []
    parts: list[Server | Task] = [*setting.config.servers, *setting.config.tasks]
    for part in parts:
        for mount in part.mounts:
            if mount.container == "/checkpoint" and mount.host == part.node.get("checkpoint_path").text:
                needs.append(_Need(Subject("checkpoint", mount.host), "checkpoint"))
            elif "cache" in mount.container and not mount.read_only:
                needs.append(_Need(Subject("mount", mount.host), "creatable" if setting.here else "writable"))
            else:
                needs.append(_Need(Subject("mount", mount.host), "readable"))
    return needs


def _images(setting: Setting) -> list[str]:
    if setting.here:
        return []
    config = setting.config
    nodes = [server.node.get("image") for server in config.servers] + [t.node.get("container") for t in config.tasks]
    nodes.append(config.root.get("execution", "auto_export", "export_image"))
    return list(dict.fromkeys(str(node.text) for node in nodes if node.text))


def _probe(needs: list[_Need], setting: Setting) -> list[Probe]:
    arguments = [word for need in needs for word in (need.test, need.subject.target)]
    done = run_script(setting.login, _SCRIPT, *arguments, timeout=setting.timeout)
    faults = done.stdout.split("\n")[:-1]
    if len(faults) != len(needs):
        raise NelcraftError(f"could not look: {last_words(done.stderr)}")
    return [
        need.subject.failed(fault) if fault else need.subject.passed(_PASSED[need.test])
        for need, fault in zip(needs, faults, strict=True)
    ]
