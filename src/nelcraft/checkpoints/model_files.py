"""Reading a checkpoint's small files, from a folder or from Hugging Face."""

import json
import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from nelcraft.base.errors import NelcraftError
from nelcraft.base.files import read_text
from nelcraft.base.progress import Progress
from nelcraft.checkpoints.shape import section
from nelcraft.checkpoints.source import ModelSource

INDEX = "model.safetensors.index.json"
# ModelOpt's and GPTQ's own configs, and the recipe in which alone llm-compressor names its method.
MODELOPT_FILE, GPTQ_FILE, RECIPE = QUANTIZATION_FILES = ("hf_quant_config.json", "quantize_config.json", "recipe.yaml")
# A mixed-precision config.json lists every expert and takes a few MB, and a large tokenizer.json about 35.
_LARGEST_BYTES = 64_000_000
_PART_OF_A_GGUF = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")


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


def cached_folder(source: ModelSource, revision: str | None) -> Path | None:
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


def download_weights(source: ModelSource, progress: Progress) -> Path:
    """The folder in Hugging Face's cache that has the model's config and its safetensors files."""
    if (config := find_file(source, "config.json")) is None:
        raise NelcraftError(f"{source.location} has no config.json; download its GGUF file, and give the path")
    listed = section(read_object(find_file(source, INDEX)), "weight_map")
    progress(f"fetching the weights of {source.location}, unless they are in Hugging Face's cache")
    for name in (*QUANTIZATION_FILES, *(sorted(set(map(str, listed.values()))) or ["model.safetensors"])):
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
