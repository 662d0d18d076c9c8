"""Whether a GDPVal job can reach its files, and keeps what it writes."""

from collections.abc import Iterator

from nelcraft.config.text import Text
from nelcraft.launcher.lint.gym import GymCall
from nelcraft.launcher.lint.mounts import IMAGE_FOLDERS, inside_name, is_under, is_unmounted, mount_advice
from nelcraft.launcher.lint.rule import Hit, rule
from nelcraft.launcher.lint.subject import Subject

_COPIERS = ("cp", "mv", "ln", "rsync", "install")
_FETCHERS = ("tar", "unzip", "curl", "wget", "hf", "aws", "git")


@rule("unmounted-path", "error", "evaluation.env_vars")
def unmounted_path(subject: Subject) -> Iterator[Hit]:
    """The sandbox image and the references must be on a mount, and named by their path inside the container. Rollouts
    and deliverables that are not written to a mount are lost with the container, so a resumed job starts from nothing.

    Before:
        GDPVAL_CONTAINER_PATH: lit:/shared/cache/gdpval.sif
    After:
        GDPVAL_CONTAINER_PATH: lit:/cache/gdpval.sif
    """
    for run in subject.gdpval_runs:
        mounts = run.job.mounts if subject.executor == "slurm" else []
        if subject.executor == "local" and subject.root.get("execution", "extra_docker_args").text:
            continue
        for kind, what, setting in run.paths:
            path, is_input = str(setting.value), kind in ("sandbox", "reference")
            if kind == "deliverables" and setting.known and not path.startswith("/"):
                yield Hit(setting.value_at, f"{what} must be an absolute path", "put it under /results")
            elif kind == "sandbox" and ("//" in path or path.endswith("/")) and path.startswith("/"):
                fix = "give only the name of the image file, which must be in the mounted folder"
                yield Hit(setting.written.at(len(setting.written) - 1), f"{path} cannot be the sandbox image", fix)
            elif is_unmounted(subject, path, mounts) and not (is_input and _is_made_in_job(run, path)):
                may_do = (is_input and path.startswith("/opt/")) or (kind == "inputs" and _is_one_node(subject))
                hit = Hit(setting.value_at, f"{what}, {path}, is not on a mount", mount_advice(path, mounts))
                yield hit.as_warning_if(may_do and not inside_name(path, mounts))
        yield from _unmounted_sources(subject, run)
    for run in subject.fully_known_gdpval_runs:
        if run.generates and not any(path.kind == "sandbox" for path in run.paths):
            yield Hit(run.at, "GDPVal has no sandbox image", "set GDPVAL_CONTAINER_PATH to the image's path on a mount")


def _is_one_node(subject: Subject) -> bool:
    return subject.root.get("execution", "num_nodes").value in (1, None)


def _is_made_in_job(run: GymCall, path: str) -> bool:
    targets: list[Text] = []
    for call in run.container.effects.calls:
        if call.program in _COPIERS:
            targets += call.words[-1:]
        elif call.program in _FETCHERS or {"build", "pull"} & set(call.words):
            targets += call.words[1:]
    return any(target.startswith("/") and target != "/" and is_under(path, target) for target in targets)


def _unmounted_sources(subject: Subject, run: GymCall) -> Iterator[Hit]:
    """What the job copies its inputs from."""
    calls = run.container.effects.calls
    made = [word for call in calls if call.program in ("mkdir", "git") for word in call.words if word.startswith("/")]
    for call in calls:
        sources = (
            call.words[1:-1]
            if call.program in ("cp", "rsync", "install") or (call.program == "tar" and "-c" in call.words)
            else []
        )
        for path in sources:
            is_elsewhere = IMAGE_FOLDERS.match(path) or any(is_under(path, folder) for folder in made)
            if not is_elsewhere and is_unmounted(subject, path, run.job.mounts):
                message = f"{path} is copied from, but is not on a mount"
                yield Hit(path.at(), message, mount_advice(path, run.job.mounts), severity="warning")
