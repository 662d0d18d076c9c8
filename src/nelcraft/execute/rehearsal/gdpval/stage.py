"""What a GDPVal rehearsal mounts in place of the cluster's folders."""

from pathlib import Path, PurePosixPath

from nelcraft.execute import local_job, toolchain
from nelcraft.execute.container import Mount
from nelcraft.execute.rehearsal import packages
from nelcraft.execute.rehearsal.gdpval import tasks
from nelcraft.execute.rehearsal.gdpval.sandbox_image import small_sandbox_image
from nelcraft.execute.rehearsal.stage import DATA, JUDGE_URL, Stage, Venue, empty_stand_in
from nelcraft.progress import Progress

GRADED = "/graded"
_REFERENCES = PurePosixPath("/references")
# A reference with an Elo of 1000 works at this level, and each 0.1 of level is worth 200 points.
_LEVEL_AT_1000, _ELO_PER_LEVEL = 0.6, 2000


def stage(venue: Venue, progress: Progress) -> Stage:
    apptainer = toolchain.apptainer(progress, venue.pins.apptainer)
    scripted = packages.scripted_environment(venue.python, progress)
    mounts = [_stand_in(mount, venue) for mount in local_job.configured_mounts(venue.job)]
    image = small_sandbox_image(apptainer, progress, venue.pins.gym)
    _place_sandbox_image(image, venue.variables.get("GDPVAL_CONTAINER_PATH", ""), mounts, venue.scratch)
    tasks.write_data_set(venue.scratch / "data", DATA)
    return Stage(
        mounts=[*mounts, Mount(scripted, str(scripted))],
        variables={
            # There is no /dev/fuse to mount the image with.
            "APPTAINER_UNSQUASH": "1",
            "JUDGE_BASE_URL": JUDGE_URL,
            local_job.TASKS_VARIABLE: f"{DATA}/tasks.jsonl",
        },
        server_python=scripted / "bin" / "python",
        programs=[apptainer],
    )


def _stand_in(mount: Mount, venue: Venue) -> Mount:
    """A new folder, with deliverables where the job expects some. An earlier rehearsal's work is used as it is."""
    if tasks.has_deliverables(mount.source):
        return Mount(mount.source, mount.target)
    stand_in, target = empty_stand_in(mount, venue), PurePosixPath(mount.target)
    references = venue.job.config["gdpval"]["references"]
    if mount.target == GRADED:
        tasks.write_deliverables(stand_in.source, venue.level)
    elif target.parent == _REFERENCES and target.name in references:
        anchored = _LEVEL_AT_1000 + (references[target.name] - 1000) / _ELO_PER_LEVEL
        tasks.write_deliverables(stand_in.source, min(max(anchored, tasks.LOWEST_LEVEL), tasks.HIGHEST_LEVEL))
    return stand_in


def _place_sandbox_image(image: Path, wanted_at: str, mounts: list[Mount], scratch: Path) -> None:
    """Put the image where the config looks for it. If no mount covers that place it is missing, as on the cluster."""
    for mount in mounts:
        if mount.source.is_relative_to(scratch) and PurePosixPath(wanted_at).parent.is_relative_to(mount.target):
            copy = (mount.source / PurePosixPath(wanted_at).relative_to(mount.target)).resolve()
            if copy.is_relative_to(mount.source):
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(image.read_bytes())
