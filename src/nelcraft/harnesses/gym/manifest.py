"""Reading what a job wrote about itself, in any format that nelcraft has ever written."""

from pathlib import Path
from typing import Any, TypeVar

import msgspec

from nelcraft.catalog.benchmarks import GDPVAL
from nelcraft.formats import require_known
from nelcraft.harnesses.jsonl import read_json
from nelcraft.model.manifest import MANIFEST, MANIFEST_FORMAT, Manifest, PlannedBenchmark, SecondModel

# What GDPVal jobs wrote before there was a manifest.
GDPVAL_RECORD = "gdpval_job.json"
REHEARSAL_MARK = "rehearsal.json"

Shape = TypeVar("Shape")


class _Versioned(msgspec.Struct):
    format: Any = None


class _GdpvalRecord(msgspec.Struct):
    gym: str | None = None
    evaluator: str | None = None
    mode: str | None = None
    judge: SecondModel | None = None
    head_to_head: bool | None = None
    judge_only: bool = False
    own_tasks: bool = False
    limit: int | None = None


def read_manifest(artifacts: Path) -> Manifest:
    """For a job that wrote none, every field is unknown."""
    if (artifacts / MANIFEST).is_file():
        return _read(artifacts / MANIFEST, Manifest, MANIFEST_FORMAT)
    if (artifacts / GDPVAL_RECORD).is_file():
        return _migrated(_read(artifacts / GDPVAL_RECORD, _GdpvalRecord, 1))
    return Manifest()


def is_rehearsal(artifacts: Path) -> bool:
    path = artifacts / REHEARSAL_MARK
    return path.is_file() and bool(_read(path, _Versioned, 1))


def _read(path: Path, shape: type[Shape], latest: int) -> Shape:
    require_known(read_json(path, _Versioned).format, latest, path)
    return read_json(path, shape)


def _migrated(record: _GdpvalRecord) -> Manifest:
    settings = {"mode": record.mode, "head_to_head": record.head_to_head, "judge_only": record.judge_only}
    versions = {"nemo-gym": record.gym, "nemo-evaluator": record.evaluator}
    benchmark = PlannedBenchmark(
        name=GDPVAL,
        rollouts="evaluator_rollouts.jsonl",
        own_tasks=record.own_tasks,
        judge=record.judge,
        settings=settings,
    )
    return Manifest(
        versions={name: version for name, version in versions.items() if version},
        limit=record.limit,
        benchmarks=(benchmark,),
    )
