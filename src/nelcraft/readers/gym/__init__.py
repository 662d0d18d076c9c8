"""NeMo Gym: a rollouts file with its plan and summaries, or a job whose manifest lists several."""

from collections.abc import Iterator
from pathlib import Path

from nelcraft.model.manifest import MANIFEST, PlannedBenchmark
from nelcraft.model.run import Run
from nelcraft.readers import ReadOptions
from nelcraft.readers.gym.files import files_of, has_rows, is_gyms, sole_stem, stem_of
from nelcraft.readers.gym.manifest import GDPVAL_RECORD, read_manifest
from nelcraft.readers.gym.run import read_run
from nelcraft.readers.gym.summaries import is_gyms_results

FORMAT = "NeMo Gym (rollouts.jsonl)"


def recognises(path: Path) -> bool:
    if path.is_dir():
        has_record = any((path / name).is_file() for name in (MANIFEST, GDPVAL_RECORD))
        return has_record or any(map(is_gyms, path.iterdir())) or is_gyms_results(path / "results.yml")
    if path.suffix in (".yml", ".yaml"):
        return is_gyms_results(path) or (path.name == "results.yml" and recognises(path.parent))
    return is_gyms(path) or path.name == MANIFEST or (path.suffix in ("", ".txt", ".ndjson") and has_rows(path))


def read(path: Path, options: ReadOptions) -> Iterator[Run]:
    folder = path if path.is_dir() else path.parent
    artifacts = folder.parent if (folder.parent / MANIFEST).is_file() and not (folder / MANIFEST).exists() else folder
    manifest = read_manifest(artifacts)
    named = None if path.is_dir() or path.name == MANIFEST else path
    listed = {artifacts / benchmark.rollouts: benchmark for benchmark in manifest.benchmarks}
    here = {stem_of(rollouts): benchmark for rollouts, benchmark in listed.items() if rollouts.parent == folder}
    names_rows = named is not None and named.suffix not in (".yml", ".yaml")
    if folder == artifacts and not names_rows and (len(listed) > 1 or len(listed) > len(here)):
        for rollouts, benchmark in listed.items():
            yield read_run(files_of(artifacts, rollouts.parent, stem_of(rollouts)), manifest, benchmark, options)
        return
    stem = stem_of(path) if names_rows else sole_stem(folder)
    # A copy of the rollouts under another name is still that job's.
    planned = here.get(stem or "") or next(iter(here.values()), PlannedBenchmark(name="", rollouts=""))
    yield read_run(files_of(artifacts, folder, stem, named), manifest, planned, options)
