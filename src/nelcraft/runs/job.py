"""What a job wrote about itself, beside Gym's files."""

from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from nelcraft.errors import NelcraftError
from nelcraft.harnesses.jsonl import decode
from nelcraft.runs.locate import RunFiles
from nelcraft.wording import excerpt

Shape = TypeVar("Shape")


class Judge(msgspec.Struct, frozen=True):
    models: tuple[str, ...] = ()


class Job(msgspec.Struct, frozen=True):
    """gdpval_job.json, which nelcraft's template writes. For other jobs every field is unknown."""

    gym: str | None = None
    mode: Literal["rubric", "comparison"] | None = None
    judge: Judge = Judge()
    head_to_head: bool | None = None
    judge_only: bool = False
    own_tasks: bool = False
    limit: int | None = None


def read_job(files: RunFiles) -> Job:
    path = files.artifacts / "gdpval_job.json"
    return read_json(path, Job) if path.is_file() else Job()


def read_json(path: Path, shape: type[Shape]) -> Shape:
    try:
        return decode(path.read_bytes(), shape)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise NelcraftError(f"{path} is damaged ({excerpt(error)}); copy it again from the job, or remove it") from None
