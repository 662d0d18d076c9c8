"""The files of one Gym run, which are all named after its rollouts file."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from glob import escape
from pathlib import Path, PurePosixPath

from msgspec import Raw

from nelcraft.base.errors import NelcraftError
from nelcraft.base.wording import some_of
from nelcraft.readers.jsonl import read_rows

_JSONL = re.compile(r"(\.jsonl)?(\.gz)?$", re.IGNORECASE)
# Gym names these after the rollouts file.
_COMPANION = re.compile(
    r"_(materialized_inputs|failures|multistage_state|reward_profiling)\.jsonl(\.gz)?$|_aggregate_metrics\.json(\.gz)?$"
)
_DELIVERABLES = "gdpval/deliverables_cache"
_NOT_A_RUN = re.compile(r"^\.|\.(stale|pruned)\.|^rollout_verdicts\.")


@dataclass(frozen=True, kw_only=True)
class RunFiles:
    """Where one run's files are. A file that does not exist is None."""

    # The job's folder of results. With several benchmarks, each has its files in a folder below it.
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
        folders = (self.root, self.artifacts, self.artifacts / _DELIVERABLES)
        return [folder for folder in folders if folder.resolve().is_relative_to(self.root.resolve())]

    @property
    def has_rows(self) -> bool:
        """Whether there is more to go by than summaries. A plan alone counts only without them."""
        return bool(self.rollouts or ((self.plan or self.stages) and not (self.aggregate or self.results)))


def is_gyms(path: Path) -> bool:
    """Whether a file is a rollouts file or one of its companions."""
    if _NOT_A_RUN.search(path.name) or not path.is_file():
        return False
    if _COMPANION.search(path.name):
        return True
    if not path.name.lower().endswith((".jsonl", ".jsonl.gz")):
        return False
    return "rollouts" in path.name or any(path.parent.glob(f"{escape(stem_of(path))}_materialized_*")) or has_rows(path)


def has_rows(path: Path) -> bool:
    """Whether a file of any name starts with a row of Gym's."""
    try:
        rows = read_rows(path, dict[str, Raw])
        return any(name in ("reward", "_ng_task_index", "responses_create_params") for name in next(rows)[1])
    except (NelcraftError, StopIteration):
        return False


def stem_of(path: Path) -> str:
    return _COMPANION.sub("", path.name) if _COMPANION.search(path.name) else _JSONL.sub("", path.name)


def sole_stem(folder: Path) -> str | None:
    found = {stem_of(path): path for path in sorted(folder.iterdir(), reverse=True) if is_gyms(path)}
    with_companions = {stem_of(path) for path in folder.iterdir() if _COMPANION.search(path.name)}
    stems = {stem for stem in found if stem in with_companions or "rollouts" in stem} or set(found)
    if len(stems) > 1:
        raise NelcraftError(f"{folder} holds several runs ({some_of(sorted(stems))}); name the rollouts file of one")
    return stems.pop() if stems else None


def files_of(artifacts: Path, folder: Path, stem: str | None, named: Path | None = None) -> RunFiles:
    """`named` is the file that the user gave, which may have any name."""

    def existing(*names: str) -> Path | None:
        paths = (folder / (name + packing) for name in names for packing in ("", ".gz"))
        return next((path for path in paths if path.is_file()), None)

    is_summary = named is not None and named.suffix in (".yml", ".yaml")
    results = named if is_summary else existing("results.yml")
    rollouts = None if named is None or is_summary or _COMPANION.search(named.name) else named
    if stem is None:
        return RunFiles(artifacts=artifacts, results=results)
    # Gym before 0.7 keeps the data set one level higher.
    data_sets = [
        f"{parent}preprocessed_datasets/{split}.jsonl"
        for parent in (f"{stem}/", "")
        for split in ("benchmark", "validation", "train")
    ]
    return RunFiles(
        artifacts=artifacts,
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
