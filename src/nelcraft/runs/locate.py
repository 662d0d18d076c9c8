"""From what the user names to the files of one run."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from nelcraft.errors import NelcraftError
from nelcraft.wording import some_of

_JSONL = re.compile(r"(\.jsonl)?(\.gz)?$")
# Gym names these after the rollouts file.
_COMPANION = re.compile(
    r"_(materialized_inputs|failures|multistage_state|reward_profiling)\.jsonl(\.gz)?$|_aggregate_metrics\.json$"
)
_NOT_A_RUN = re.compile(r"^\.|\.(stale|pruned)\.|^rollout_verdicts\.")
# A folder of artifacts, a job, an invocation, and an output folder of invocations.
_ARTIFACT_FOLDERS = ("artifacts", "*/artifacts", "*/*/artifacts")


@dataclass(frozen=True, kw_only=True)
class RunFiles:
    """Where one run's files are. A file that does not exist is None."""

    artifacts: Path
    rollouts: Path | None = None
    failures: Path | None = None
    plan: Path | None = None
    stages: Path | None = None
    data_set: Path | None = None
    aggregate: Path | None = None
    results: Path | None = None

    @property
    def root(self) -> Path:
        """The launcher's job folder, with logs/ in it, or else the folder of the rollouts."""
        return self.artifacts.parent if self.artifacts.name == "artifacts" else self.artifacts

    @property
    def folders(self) -> list[Path]:
        """Where paths that the job recorded may be found. A link among them does not widen what may be read."""
        folders = (self.root, self.artifacts, self.artifacts / "gdpval" / "deliverables_cache")
        return [folder for folder in folders if folder.resolve().is_relative_to(self.root.resolve())]

    @property
    def has_rows(self) -> bool:
        """Whether there is more to go by than summaries. A plan alone counts only without them."""
        return bool(self.rollouts or ((self.plan or self.stages) and not (self.aggregate or self.results)))

    @property
    def is_rehearsal(self) -> bool:
        return (self.artifacts / "rehearsal.json").exists()


def find_run(run: str | Path) -> RunFiles:
    """The run at a rollouts file, a summary, or a folder. A job that has written nothing yet has no files."""
    path = Path(run).expanduser().absolute()
    if not path.exists():
        raise NelcraftError(f"{run} does not exist; name a rollouts file, or a job or invocation folder")
    if path.is_dir():
        return _in_folder(path)
    if path.suffix in (".yml", ".yaml"):
        return _files(path.parent, _sole_stem(path.parent), results=path)
    if _COMPANION.search(path.name):
        return _files(path.parent, _COMPANION.sub("", path.name))
    return _files(path.parent, _JSONL.sub("", path.name), rollouts=path)


def _in_folder(folder: Path) -> RunFiles:
    if not (folder / "artifacts").is_dir() and ((stem := _sole_stem(folder)) or (folder / "results.yml").exists()):
        return _files(folder, stem)
    for pattern in _ARTIFACT_FOLDERS:
        found = sorted(path for path in folder.glob(pattern) if path.is_dir())
        if len(found) > 1:
            jobs = some_of(path.parent.relative_to(folder) for path in found)
            raise NelcraftError(f"{folder} holds {len(found)} jobs ({jobs}); name one of them")
        if found:
            return _files(found[0], _sole_stem(found[0]))
    if (folder / "logs").is_dir() or (folder / "run.sub").exists():
        return RunFiles(artifacts=folder / "artifacts")
    raise NelcraftError(f"{folder} holds no rollouts and no results.yml; name a rollouts file or a job folder")


def _sole_stem(folder: Path) -> str | None:
    names = sorted(path.name for path in folder.iterdir() if not _NOT_A_RUN.search(path.name))
    with_companions = {_COMPANION.sub("", name) for name in names if _COMPANION.search(name)}
    plain = {
        _JSONL.sub("", name) for name in names if name.endswith((".jsonl", ".jsonl.gz")) and not _COMPANION.search(name)
    }
    stems = with_companions | {stem for stem in plain if "rollouts" in stem} or plain
    if len(stems) > 1:
        raise NelcraftError(f"{folder} holds several runs ({some_of(sorted(stems))}); name the rollouts file of one")
    return stems.pop() if stems else None


def _files(folder: Path, stem: str | None, rollouts: Path | None = None, results: Path | None = None) -> RunFiles:
    def existing(*names: str) -> Path | None:
        paths = (folder / (name + packing) for name in names for packing in ("", ".gz"))
        return next((path for path in paths if path.is_file()), None)

    results = results or existing("results.yml")
    if stem is None:
        return RunFiles(artifacts=folder, results=results)
    # Gym before 0.7 keeps the data set one level higher.
    data_sets = [
        f"{parent}preprocessed_datasets/{split}.jsonl"
        for parent in (f"{stem}/", "")
        for split in ("benchmark", "validation", "train")
    ]
    return RunFiles(
        artifacts=folder,
        rollouts=rollouts or existing(f"{stem}.jsonl"),
        failures=existing(f"{stem}_failures.jsonl"),
        plan=existing(f"{stem}_materialized_inputs.jsonl"),
        stages=existing(f"{stem}_multistage_state.jsonl"),
        data_set=existing(*data_sets),
        aggregate=existing(f"{stem}_aggregate_metrics.json"),
        results=results,
    )


def find_within(recorded: str, roots: Iterable[Path]) -> Path | None:
    """A path that a row recorded on another machine, found by its ending under one of the roots.

    Rows are not trusted: nothing outside the roots is returned, whatever `..` or links the path goes through.
    """
    parts = PurePosixPath(recorded).parts
    endings = [parts[start:] for start in range(max(len(parts) - 1, 1))]
    real_roots = [root.resolve() for root in roots]
    for ending in endings:
        for root in real_roots:
            try:
                path = root.joinpath(*ending).resolve(strict=True)
            except (OSError, ValueError, RuntimeError):
                continue
            if any(path.is_relative_to(allowed) for allowed in real_roots):
                return path
    return None


def find_deliverables(files: RunFiles, recorded: str | None) -> Path | None:
    """The folder of one rollout's deliverables, if this copy of the run has it."""
    return find_within(recorded, files.folders) if recorded else None
