"""What an export changed besides the weights: the tokenizer, the chat template and the sampling defaults."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal

from nelcraft.checkpoints.gguf import read_metadata
from nelcraft.checkpoints.model_files import HubUnreachableError, find_file, read_chat_template, read_object
from nelcraft.checkpoints.shape import section
from nelcraft.checkpoints.source import ModelSource
from nelcraft.wording import excerpt, some_of

Part = Literal["tokenizer", "chat template", "generation_config.json"]
_PARTS: tuple[Part, ...] = ("tokenizer", "chat template", "generation_config.json")
# Keys of generation_config.json that no server reads.
_IGNORED = {"transformers_version", "pad_token_id", "bos_token_id", "use_cache", "do_sample", "cache_implementation"}
# What applies when the file does not say.
_DEFAULTS = {"temperature": 1, "top_p": 1, "repetition_penalty": 1, "min_p": 0}
_VOCABULARY_FILES = ("tokenizer.model", "tiktoken.model", "tekken.json", "vocab.json", "merges.txt")
# All that the comparison reads in a folder.
FILES = (
    *("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"),
    *("chat_template.jinja", "chat_template.json", *_VOCABULARY_FILES),
)
_GGUF_SAMPLING = {"temp": "temperature", "top_p": "top_p", "top_k": "top_k", "penalty_repeat": "repetition_penalty"}


@dataclass(frozen=True)
class FileDifference:
    part: Part
    message: str


@dataclass(frozen=True)
class FileComparison:
    differences: tuple[FileDifference, ...]
    # The parts that could not be read on both sides.
    unchecked: tuple[Part, ...]
    # Why not, as a clause.
    reason: str = ""

    @property
    def checked(self) -> tuple[Part, ...]:
        return tuple(part for part in _PARTS if part not in self.unchecked)

    def unchecked_notes(self, candidate: str) -> list[str]:
        """One sentence on what is still unknown about the candidate of this name, if anything is."""
        parts = ", ".join(self.unchecked)
        return [f"not compared between {candidate} and the baseline: {parts} ({self.reason})"] if parts else []


@dataclass(frozen=True)
class _Files:
    is_gguf: bool
    tokens: dict[int, str]
    # The tokenizer's other settings, by name.
    rules: dict[str, Any]
    has_vocabulary: bool
    template: str | None
    has_generation_config: bool
    generation: dict[str, Any]


def compare_checkpoints(baseline: ModelSource, candidate: ModelSource) -> FileComparison:
    """A folder and a GGUF file share only their vocabulary and chat template, so the rest is then unchecked."""
    if "endpoint" in (baseline.kind, candidate.kind):
        return FileComparison((), _PARTS, "the files of a model behind an endpoint cannot be read")
    before, after = _read(baseline), _read(candidate)
    if before is None or after is None:
        return FileComparison((), _PARTS, "this machine cannot read both checkpoints; `nelcraft preflight` tries again")
    same_format = before.is_gguf == after.is_gguf
    found = [FileDifference("tokenizer", message) for message in _tokenizer(before, after, same_format=same_format)]
    found += [FileDifference("chat template", message) for message in _template(before.template, after.template)]
    if same_format:
        found += [FileDifference("generation_config.json", message) for message in _generation(before, after)]
    return FileComparison(tuple(found), *_unchecked(before, after, same_format=same_format))


def _unchecked(before: _Files, after: _Files, *, same_format: bool) -> tuple[tuple[Part, ...], str]:
    """A part that is missing on both sides is unknown, not equal."""
    reasons: dict[Part, str] = {}
    if not (before.has_vocabulary or after.has_vocabulary):
        reasons["tokenizer"] = "neither checkpoint has a tokenizer"
    elif not same_format and not (before.tokens and after.tokens):
        reasons["tokenizer"] = "a GGUF file's vocabulary can be compared only with a tokenizer.json"
    if before.template is None and after.template is None:
        reasons["chat template"] = "neither checkpoint has a chat template"
    if not same_format:
        reasons["generation_config.json"] = "a GGUF file has no generation_config.json"
    return tuple(reasons), ", and ".join(reasons.values())


def _read(source: ModelSource) -> _Files | None:
    if source.kind == "gguf":
        return _read_gguf(Path(source.location)) if os.path.isfile(source.location) else None  # noqa: PTH113
    try:
        config = find_file(source, "config.json")
        return _read_folder(source, read_object(config)) if config else None
    except HubUnreachableError:
        return None


def _read_folder(source: ModelSource, config: dict[str, Any]) -> _Files:
    tokenizer = read_object(find_file(source, "tokenizer.json"))
    model, settings = section(tokenizer, "model"), read_object(find_file(source, "tokenizer_config.json"))
    vocabulary = model.get("vocab")
    tokens = {index: token for token, index in section(model, "vocab").items() if isinstance(index, int)}
    if isinstance(vocabulary, list):
        tokens = {index: str(entry[0]) for index, entry in enumerate(vocabulary) if isinstance(entry, list) and entry}
    added = [entry for entry in _items(tokenizer.get("added_tokens")) if isinstance(entry, dict)]
    tokens |= {entry["id"]: str(entry.get("content")) for entry in added if isinstance(entry.get("id"), int)}
    # Newer versions of transformers save a merge as a pair, and older ones as one string.
    merges = [" ".join(map(str, merge)) if isinstance(merge, list) else merge for merge in _items(model.get("merges"))]
    rules = {
        "merges": merges,
        "normalizer": tokenizer.get("normalizer"),
        "pre-tokenizer": _without_offsets(tokenizer.get("pre_tokenizer")),
        # Calibration leaves this behind, and it then cuts every prompt.
        "truncation": tokenizer.get("truncation"),
        # transformers states this in either file, depending on its version.
        "the tokens added to each prompt": bool(settings.get("add_bos_token")) or _adds_tokens(tokenizer),
    } | {name: _token_text(settings.get(name)) for name in ("bos_token", "eos_token")}
    listed = section(settings, "added_tokens_decoder").items()
    also_added = {int(index): str(_token_text(token)) for index, token in listed if index.isdecimal()}
    if tokens:
        tokens |= also_added
    else:
        rules["added tokens"] = also_added
        rules["tokenizer.json"] = model
        rules |= {name: file.read_bytes() for name in _VOCABULARY_FILES if (file := find_file(source, name))}
    generation_file = find_file(source, "generation_config.json")
    # Without that file, the stop tokens come from config.json.
    generation = {"eos_token_id": config.get("eos_token_id")} | read_object(generation_file)
    return _Files(
        is_gguf=False,
        tokens=tokens,
        rules=rules,
        has_vocabulary=bool(tokens or model or rules.keys() & _VOCABULARY_FILES),
        template=read_chat_template(source),
        has_generation_config=bool(generation_file),
        generation=_effective(generation),
    )


def _read_gguf(path: Path) -> _Files:
    metadata = read_metadata(path)
    names = ("merges", "pre", "add_bos_token", "bos_token_id", "eos_token_id", "eot_token_id")
    template = metadata.get("tokenizer.chat_template")
    sampling = {name: metadata.get(f"general.sampling.{key}") for key, name in _GGUF_SAMPLING.items()}
    return _Files(
        is_gguf=True,
        tokens=dict(enumerate(_items(metadata.get("tokenizer.ggml.tokens")))),
        rules={f"tokenizer.ggml.{name}": metadata.get(f"tokenizer.ggml.{name}") for name in names},
        has_vocabulary="tokenizer.ggml.tokens" in metadata,
        template=template if isinstance(template, str) else None,
        has_generation_config=True,
        generation=_effective(sampling),
    )


def _items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _adds_tokens(tokenizer: dict[str, Any]) -> bool:
    processor = section(tokenizer, "post_processor")
    steps = [step for step in (processor, *_items(processor.get("processors"))) if isinstance(step, dict)]
    return any("SpecialToken" in str(step.get("single")) for step in steps)


def _token_text(token: object) -> object:
    return token.get("content") if isinstance(token, dict) else token


def _without_offsets(value: Any) -> Any:
    """`trim_offsets` changes from one version of transformers to the next, and has no effect on the tokens."""
    if isinstance(value, dict):
        return {key: _without_offsets(item) for key, item in value.items() if key != "trim_offsets"}
    return [_without_offsets(item) for item in value] if isinstance(value, list) else value


def _effective(generation: dict[str, Any]) -> dict[str, Any]:
    stops = generation.get("eos_token_id")
    stop_list = sorted({str(stop) for stop in (stops if isinstance(stops, list) else [stops]) if stop is not None})
    values = generation | {"eos_token_id": " and ".join(stop_list) or None}
    return {
        key: value
        for key, value in values.items()
        if key not in _IGNORED and not key.startswith("_") and value not in (None, _DEFAULTS.get(key))
    }


def _tokenizer(before: _Files, after: _Files, *, same_format: bool) -> Iterator[str]:
    if same_format or (before.tokens and after.tokens):
        # GGUF pads the vocabulary to the size of the embedding, and stores the spaces of added tokens differently.
        ids = before.tokens.keys() | after.tokens.keys() if same_format else before.tokens.keys() & after.tokens.keys()
        changed = [i for i in ids if str(before.tokens.get(i)).strip("▁ ") != str(after.tokens.get(i)).strip("▁ ")]
        if before.tokens and not after.tokens:
            yield "the candidate lacks the baseline's tokenizer.json"
            return
        if changed:
            yield f"the vocabularies differ in {len(changed):,} token(s), from id {min(changed)}"
    names = before.rules.keys() | after.rules.keys() if same_format else ()
    if rules := sorted(name for name in names if before.rules.get(name) != after.rules.get(name)):
        yield f"the tokenizers differ in {some_of(rules, shown=5)}"


def _template(before: str | None, after: str | None) -> Iterator[str]:
    if (before is None) != (after is None):
        yield f"only the {'candidate' if before is None else 'baseline'} has a chat template"
    elif before and after and before.rstrip() != after.rstrip():
        pairs = zip_longest(before.split("\n"), after.split("\n"))
        line = next(number for number, (old, new) in enumerate(pairs, 1) if old != new)
        yield f"the chat templates differ from line {line}"


def _generation(before: _Files, after: _Files) -> Iterator[str]:
    keys = sorted(
        key for key in before.generation | after.generation if before.generation.get(key) != after.generation.get(key)
    )
    changes = "; ".join(
        f"{excerpt(key, 40)} is {excerpt(before.generation.get(key, 'unset'), 40)} in the baseline "
        f"and {excerpt(after.generation.get(key, 'unset'), 40)} in the candidate"
        for key in keys[:4]
    )
    if keys and before.has_generation_config != after.has_generation_config:
        lacking = "candidate" if before.has_generation_config else "baseline"
        yield f"the {lacking} has no generation_config.json, so {changes}"
    elif keys:
        yield f"the {'sampling defaults' if before.is_gguf else 'generation_config.json files'} differ: {changes}"
