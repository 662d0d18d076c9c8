"""A model's files: in a folder, a GGUF file or on Hugging Face, and which of them hold its weights."""

import fnmatch
import json
import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from nelcraft.base.errors import NelcraftError
from nelcraft.base.files import read_text
from nelcraft.base.progress import Progress

# llama.cpp takes one file of a repository as `owner/name:QUANTIZATION`.
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+)?", re.ASCII)
_HUB_PAGE = re.compile(r"(?:hf://|https://(?:huggingface|hf)\.co/)(?P<id>[\w.-]+/[\w.-]+)(?:/tree/main)?/?")
_HUB_CACHE = re.compile(r"/models--[^/]+--(?P<name>[^/]+)/snapshots/[^/]+$")
_GGUF_ENDING = re.compile(r"(-\d{5}-of-\d{5})?\.gguf$", re.IGNORECASE)
INDEX = "model.safetensors.index.json"
# ModelOpt's and GPTQ's own configs, and the recipe in which alone llm-compressor names its method.
MODELOPT_FILE, GPTQ_FILE, RECIPE = QUANTIZATION_FILES = ("hf_quant_config.json", "quantize_config.json", "recipe.yaml")
# A mixed-precision config.json lists every expert and takes a few MB, and a large tokenizer.json about 35.
_LARGEST_BYTES = 64_000_000
# Some repositories hold the weights twice, in two layouts or formats, so only the first pattern that matches counts.
_WEIGHT_FILES = ("model*.safetensors", "*.safetensors", "pytorch_model*.bin", "*.gguf")
_PART_OF_A_GGUF = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")


@dataclass(frozen=True)
class ModelSource:
    kind: Literal["folder", "hub", "gguf", "endpoint"]
    # A path that exists on this machine is absolute. Any other is as it was given.
    location: str

    def is_same(self, other: "ModelSource") -> bool:
        """Links on this machine are followed."""
        if self.kind in ("hub", "endpoint"):
            return self == other
        return os.path.realpath(self.location) == os.path.realpath(other.location)

    @property
    def name(self) -> str:
        """The model's own name, without the folders above it. An endpoint has none."""
        if self.kind == "endpoint":
            return ""
        if cached := _HUB_CACHE.search(self.location):
            return cached["name"]
        return _GGUF_ENDING.sub("", PurePosixPath(self.location).name).replace(":", "-")


def parse_source(given: str | Path) -> ModelSource:
    """`owner/name` is a Hugging Face id unless `owner` is a folder here. A folder may be on the cluster only."""
    text = str(given).strip()
    if page := _HUB_PAGE.fullmatch(text):
        return ModelSource("hub", page["id"])
    if "://" in text:
        return ModelSource("endpoint", text)
    path = Path(os.path.expanduser(text))  # noqa: PTH111 - unlike pathlib, it leaves an unknown user alone
    if text and os.path.exists(path):  # noqa: PTH110 - unlike pathlib, it is false for a folder that may not be entered
        path = Path(os.path.abspath(path))  # noqa: PTH100 - links keep their name
        path = _only_gguf_file(path) or path
        return ModelSource("gguf" if path.is_file() and _GGUF_ENDING.search(path.name) else "folder", str(path))
    if _GGUF_ENDING.search(text):
        return ModelSource("gguf", text)
    is_id = isinstance(given, str) and _HUB_ID.fullmatch(text) and not os.path.isdir(path.parent)  # noqa: PTH112
    return ModelSource("hub" if is_id else "folder", text)


def source_here(given: str | Path) -> ModelSource:
    """Refuses a path at which this machine has no model."""
    source = parse_source(given)
    if source.kind in ("folder", "gguf") and not (source.location and Path(source.location).exists()):
        raise NelcraftError(
            f"{source.location or 'an empty name'} does not exist on this machine; "
            "give a checkpoint folder, a GGUF file or a Hugging Face id"
        )
    if source.kind == "folder" and not Path(source.location).is_dir():
        raise NelcraftError(f"{source.location} is neither a checkpoint folder nor a .gguf file; give its folder")
    return source


def _only_gguf_file(folder: Path) -> Path | None:
    """The model in a folder that holds one GGUF model and no other weights."""
    models = [file for file in folder.glob("*.gguf") if not re.search(r"mmproj|-(?!00001)\d{5}-of-", file.name)]
    return models[0] if len(models) == 1 and not any(folder.glob("*.safetensors")) else None


class DamagedFileError(NelcraftError):
    """A file of weights is missing, cut short, or not in its format."""


class HubRefusalError(NelcraftError):
    """Hugging Face answered that the model does not exist, or that this token may not read it."""


class HubUnreachableError(NelcraftError):
    """Hugging Face did not answer, and the file is not in its cache on this machine."""


def find_file(source: ModelSource, name: str) -> Path | None:
    """The file on this machine, downloaded if need be, or None if the checkpoint has no such file."""
    if source.kind == "hub":
        return _download(source.location.partition(":")[0], name)
    path = Path(source.location, name)
    return path if os.path.isfile(path) else None  # noqa: PTH113 - false for a folder that may not be entered


def _cached_folder(source: ModelSource, revision: str | None) -> Path | None:
    """Where Hugging Face's cache has the model, if it does. Nothing is downloaded."""
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError, OSError):
        config = try_to_load_from_cache(source.location, "config.json", revision=revision)
        return Path(config).parent if isinstance(config, str) else None
    return None


def gguf_parts(file: Path) -> list[Path]:
    """All the files of the model that this one belongs to."""
    if not (parts := _PART_OF_A_GGUF.search(file.name)):
        return [file]
    endings = (f"-{number:05d}-of-{parts[1]}.gguf" for number in range(1, int(parts[1]) + 1))
    return [file.with_name(file.name[: parts.start()] + ending) for ending in endings]


def weight_files(folder: Path) -> list[Path]:
    """Those that a server would load from a checkpoint's folder. One that the index lists may be missing."""
    present = [file.name for file in folder.glob("*.*") if file.suffix != ".gguf"]
    return [folder / name for name in _indexed_weights(ModelSource("folder", str(folder))) or _of_one_format(present)]


def _indexed_weights(source: ModelSource) -> list[str]:
    return sorted(set(map(str, section(read_object(find_file(source, INDEX)), "weight_map").values())))


def _of_one_format(names: Collection[str]) -> list[str]:
    return sorted(next(filter(None, (fnmatch.filter(names, pattern) for pattern in _WEIGHT_FILES)), []))


def weight_bytes(source: ModelSource, revision: str | None = None) -> int | None:
    """None unless all the weights are on this machine already."""
    place = _cached_folder(source, revision) if source.kind == "hub" else Path(source.location)
    if place is None or source.kind == "endpoint":
        return None
    try:
        files = gguf_parts(place) if source.kind == "gguf" else weight_files(place)
        return total_bytes({file.name: file.stat().st_size for file in files})
    except (NelcraftError, OSError, ValueError):
        return None


def total_bytes(sizes: Mapping[str, int]) -> int | None:
    """From the sizes of a model's files by name. None if a shard is missing."""
    own = _of_one_format(sizes)
    shards = max((int(found[1]) for name in own if (found := re.search(r"\d-of-(\d+)\.", name))), default=0)
    return sum(sizes[name] for name in own) or None if len(own) >= shards else None


def download_weights(source: ModelSource, progress: Progress) -> Path:
    """The folder in Hugging Face's cache that has the model's config and its safetensors files."""
    if (config := find_file(source, "config.json")) is None:
        raise NelcraftError(f"{source.location} has no config.json; download its GGUF file, and give the path")
    progress(f"fetching the weights of {source.location}, unless they are in Hugging Face's cache")
    for name in (*QUANTIZATION_FILES, *(_indexed_weights(source) or ["model.safetensors"])):
        find_file(source, name)
    return config.parent


@cache
def _download(repository: str, name: str) -> Path | None:
    from huggingface_hub import errors, hf_hub_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    try:
        return Path(hf_hub_download(repository, name))
    except errors.GatedRepoError:
        raise HubRefusalError(
            f"{repository} is gated on Hugging Face; accept its terms on its page, and set HF_TOKEN"
        ) from None
    except (OSError, errors.HFValidationError) as error:
        # A mirror's answers lack the headers by which the library tells its errors apart, so the status decides.
        answers = [failure for failure in (error, error.__cause__) if isinstance(failure, errors.HfHubHTTPError)]
        status = answers[0].response.status_code if answers else None
        if status in (401, 403) or isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
            raise HubRefusalError(
                f"{repository} is neither a folder here nor a model that Hugging Face lets you read. "
                "A folder on the cluster needs its absolute path, and a private model needs HF_TOKEN."
            ) from None
        if status == 404:
            return None
        raise HubUnreachableError(f"Hugging Face could not be reached to read {name} of {repository}") from None


def read_object(path: Path | None) -> dict[str, Any]:
    """A JSON object. A file that is absent counts as an empty one."""
    if path is None:
        return {}
    try:
        data = json.loads(read_text(path, _LARGEST_BYTES))
    except (ValueError, RecursionError) as error:
        raise NelcraftError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(data, dict):
        raise NelcraftError(f"{path} is not a model's configuration: it holds no JSON object")
    return data


def section(config: dict[str, Any], key: str) -> dict[str, Any]:
    value = config.get(key)
    return value if isinstance(value, dict) else {}


def count(config: dict[str, Any], *keys: str) -> int | None:
    """The first of these keys that holds a positive whole number. Some configs write one as 4096.0 or "4096"."""
    found = (re.fullmatch(r"([1-9]\d{0,11})(\.0)?", str(config[key]), re.ASCII) for key in keys if key in config)
    return next((int(number[1]) for number in found if number), None)


def language_config(config: dict[str, Any]) -> dict[str, Any]:
    """A vision model keeps its language model's figures one level down."""
    return config | section(config, "text_config") | section(config, "llm_config") | section(config, "language_config")


def read_chat_template(source: ModelSource) -> str | None:
    """From the first of the places that transformers looks in. Named templates are joined."""
    if file := find_file(source, "chat_template.jinja"):
        return read_text(file, _LARGEST_BYTES)
    for name in ("chat_template.json", "tokenizer_config.json"):
        template = read_object(find_file(source, name)).get("chat_template")
        if isinstance(template, list):
            template = "\n".join(str(entry.get("template", "")) for entry in template if isinstance(entry, dict))
        if isinstance(template, str) and template:
            return template
    return None
