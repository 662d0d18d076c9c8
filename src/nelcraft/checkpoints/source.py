"""Where a model is: a folder, a Hugging Face id, a GGUF file or an endpoint."""

import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from nelcraft.base.errors import NelcraftError

# llama.cpp takes one file of a repository as `owner/name:QUANTIZATION`.
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+)?", re.ASCII)
_HUB_PAGE = re.compile(r"(?:hf://|https://(?:huggingface|hf)\.co/)(?P<id>[\w.-]+/[\w.-]+)(?:/tree/main)?/?")
_HUB_CACHE = re.compile(r"/models--[^/]+--(?P<name>[^/]+)/snapshots/[^/]+$")
_GGUF_ENDING = re.compile(r"(-\d{5}-of-\d{5})?\.gguf$", re.IGNORECASE)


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
