"""The parts of an Inspect log that nelcraft needs, from an `.eval` archive or from one JSON file."""

import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from nelcraft.base.errors import NelcraftError
from nelcraft.base.formats import require_known
from nelcraft.base.wording import excerpt
from nelcraft.model.fields import Fields, field_at, mapping_at
from nelcraft.model.settings import Kind, Settings, recorded
from nelcraft.readers.jsonl import Shape, decode, read_json

_LATEST_FORMAT = 2
_LARGEST_MEMBER = 1_000_000_000
_KINDS: dict[str, Kind] = {
    "generate.system_message": "prompt",
    "generate.*": "sampling",
    "packages.*": "version",
    "solver.*": "prompt",
    "model_roles.*": "judge",
    "scorer.*model*": "judge",
    "model_args.*": "server",
    **dict.fromkeys(("task_version", "task_args.*", "scorer.*"), "tasks"),
}
_HARMLESS = (
    *("*max_retries", "*timeout", "*_connections", "*.cache", "*.cache_prompt", "*.batch", "*base_url", "*.seed"),
    *("*.logprobs", "*.top_logprobs"),
    # The order of the samples, and how often each is tried.
    *("task_args.shuffle", "task_args.epochs"),
)
_LIMITS = ("message_limit", "token_limit", "turn_limit", "time_limit", "working_limit", "cost_limit")


class Reduction(msgspec.Struct):
    """A scorer's value for each sample, after its epochs were combined."""

    scorer: str
    reducer: str | None = None
    samples: list[Fields] = []


class Header(msgspec.Struct):
    eval: Fields
    version: Any = None
    status: str = "started"
    plan: Fields | None = None
    results: Fields | None = None
    error: Fields | None = None
    invalidated: bool = False
    # Only a JSON log has these two.
    samples: list[msgspec.Raw] | None = None
    reductions: list[Reduction] | None = None


class LoggedSample(msgspec.Struct):
    """One epoch of one sample, without its events, which are most of the file."""

    id: int | str
    epoch: int = 1
    input: str | list[Fields] = ""
    choices: list[str] | None = None
    target: str | list[str] = ""
    messages: list[Fields] = []
    output: Fields = {}
    scores: dict[str, Fields] | None = None
    metadata: Fields | None = None
    model_usage: dict[str, Fields] = {}
    error: Fields | None = None
    limit: Fields | None = None
    attachments: dict[str, str] = {}


@dataclass(frozen=True)
class Log:
    path: Path
    header: Header

    def samples(self, places: list[Any] | None = None) -> Iterator[tuple[Any, LoggedSample]]:
        """Each sample with its place, by which it can be read again."""
        if self.path.suffix == ".json":
            items = read_json(self.path, Header).samples or []
            with _reading(self.path):
                for index in range(len(items)) if places is None else places:
                    yield index, decode(bytes(items[index]), LoggedSample)
            return
        with _archive(self.path) as archive:
            # A sample that was run again is stored twice. The name leads to the later one.
            names = (name for name in dict.fromkeys(archive.namelist()) if name.startswith("samples/"))
            for name in names if places is None else places:
                if name.endswith(".json"):
                    yield name, _member(archive, name, LoggedSample)

    def reductions(self) -> list[Reduction]:
        if self.path.suffix == ".json":
            earlier = field_at(self.header.results, "sample_reductions") or []
            return self.header.reductions or msgspec.convert(earlier, list[Reduction])
        with _archive(self.path) as archive:
            has_them = "reductions.json" in archive.namelist()
            return _member(archive, "reductions.json", list[Reduction]) if has_them else []


def open_log(path: Path) -> Log:
    if path.suffix == ".json":
        header = read_json(path, Header)
        header.samples = None
    else:
        with _archive(path) as archive:
            # The header is written when the run ends.
            name = "header.json" if "header.json" in archive.namelist() else "_journal/start.json"
            header = _member(archive, name, Header)
    require_known(header.version, _LATEST_FORMAT, path)
    return Log(path, header)


def generate_config(header: Header) -> Fields:
    return mapping_at(header.eval, "model_generate_config") | mapping_at(header.plan, "config")


def settings_of(header: Header, scorer: str | None) -> Settings:
    spec = header.eval
    steps = field_at(header.plan, "steps") or []
    scorers = [*(spec.get("scorers") or ()), *(field_at(header.results, "scores") or ())]
    options = (each.get("options") or each.get("params") for each in scorers if each.get("name") == scorer)
    described = {
        "generate": generate_config(header),
        "solver": {
            f"{number}.{step.get('solver')}": step.get("params") or "on" for number, step in enumerate(steps, 1)
        },
        "scorer": next(options, None),
        **{name: spec.get(name) for name in ("task_version", "task_args", "model_args", "model_roles", "packages")},
        **{name: field_at(spec, f"config.{name}") for name in _LIMITS},
    }
    return {"log": recorded(described, kinds=_KINDS, ignored=_HARMLESS)}


@contextmanager
def _reading(path: Path, *damage: type[Exception]) -> Iterator[None]:
    errors: tuple[type[Exception], ...] = (ValueError, msgspec.DecodeError, RecursionError, *damage)
    try:
        yield
    except OSError as error:
        raise NelcraftError(f"cannot read {path}: {error.strerror or error}") from None
    except errors as error:
        raise NelcraftError(
            f"{path} is not a complete Inspect log ({excerpt(error)}); wait for the run to finish, or copy it again"
        ) from None


@contextmanager
def _archive(path: Path) -> Iterator[Any]:
    # Recent logs are compressed with Zstandard, which zipfile reads from Python 3.14 on.
    if sys.version_info >= (3, 14):
        import zipfile

        from compression.zstd import ZstdError
    else:
        from backports.zstd import ZstdError, zipfile

    damage = (zipfile.BadZipFile, ZstdError, zlib.error, EOFError, KeyError, NotImplementedError)
    with _reading(path, *damage), zipfile.ZipFile(path) as archive:
        yield archive


def _member(archive: Any, name: str, shape: type[Shape]) -> Shape:
    if archive.getinfo(name).file_size > _LARGEST_MEMBER:
        raise NelcraftError(f"{archive.filename}: {excerpt(name)} is larger than 1 GB, which nelcraft does not read")
    return decode(archive.read(name), shape)
