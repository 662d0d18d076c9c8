"""Copying what a Gym config's job reads, the runner and the user's task files, to where the job runs."""

from dataclasses import dataclass
from pathlib import Path

from nelcraft.base.documents import Document
from nelcraft.base.errors import NelcraftError
from nelcraft.base.files import write_atomically
from nelcraft.base.progress import Progress, silent
from nelcraft.config.gym_section import BOARD_DIR, REPLIES_DIR, TASKS_DIR, GymSection, gym_section
from nelcraft.config.launcher import LauncherConfig, load_config
from nelcraft.config.variables import submit_environment
from nelcraft.launcher.ssh import Login, last_words, rsync, run_script
from nelcraft.runner.bundle import runner_bundle
from nelcraft.tasks.lm_eval import write_missing_files


@dataclass(frozen=True, kw_only=True)
class UploadReport(Document):
    config: str
    # As `USER@HOST:FOLDER`. Null for a config that carries all that it needs.
    destination: str | None = None
    files: tuple[str, ...] = ()


def upload(config: str | Path, *, env_file: str | Path | None = None, progress: Progress = silent) -> UploadReport:
    """Put the files that a config needs on the cluster, for plain `nel run`. `launch` does this by itself."""
    loaded = load_config(Path(config), submit_environment(env_file))
    return copy_job_files(Path(config), loaded, login_of(loaded), progress)


def login_of(config: LauncherConfig) -> Login | None:
    """None if the config's jobs run on this machine."""
    return slurm_login(config) if config.root.get("execution", "type").value == "slurm" else None


def slurm_login(config: LauncherConfig) -> Login:
    return Login(*(str(config.root.get("execution", key).plain() or "") for key in ("username", "hostname")))


def mounted_at(config: LauncherConfig, target: str) -> str:
    """The folder that the config's jobs see at `target`. Empty if there is none."""
    return next((mount.host for job in config.jobs for mount in job.mounts if mount.container == target), "")


def local_files(path: Path, section: GymSection, progress: Progress = silent) -> list[Path]:
    """Those of the job's files that are on this machine. One that is not may be on the cluster already."""
    if not section.runner:
        return []
    folder, (runner, content) = path.absolute().parent / section.files, runner_bundle()
    if section.runner == runner and not (folder / runner).exists():
        write_atomically(folder / runner, content)
    write_missing_files(section.benchmarks, folder, progress)
    listed = (name for entry in section.benchmarks for name in (entry.tasks_file, entry.references))
    names = dict.fromkeys(filter(None, [section.runner, *listed]))
    return [folder / name for name in names if (folder / name).is_file()]


def copy_job_files(path: Path, config: LauncherConfig, login: Login | None, progress: Progress) -> UploadReport:
    """Also makes the folders of a study's job, since the launcher mounts only folders that exist."""
    section, target = gym_section(config), mounted_at(config, TASKS_DIR)
    if not (section and section.runner and target):
        return UploadReport(config=str(path))
    files, others = (
        local_files(path, section, progress),
        (mounted_at(config, each) for each in (REPLIES_DIR, BOARD_DIR)),
    )
    done = run_script(login, 'mkdir -p -- "$@"', target, *filter(None, others))
    if login is None:
        for file in (file for file in files if file.parent.resolve() != Path(target).resolve()):
            write_atomically(Path(target, file.name), file.read_bytes())
    elif files and not done.returncode:
        progress(f"copying the runner and the task files to {login}:{target}")
        done = rsync(target, "--checksum", "--copy-links", "--", *map(str, files), f"{login}:./")
    destination = f"{login}:{target}" if login else target
    if done.returncode:
        raise NelcraftError(f"could not copy the job's files to {destination}: {last_words(done.stderr)}")
    return UploadReport(config=str(path), destination=destination, files=tuple(file.name for file in files))
