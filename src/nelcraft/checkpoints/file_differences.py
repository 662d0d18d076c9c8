"""What an export changed besides the weights: its config, tokenizer, chat template and sampling defaults."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal

from nelcraft.base.wording import excerpt, some_of
from nelcraft.checkpoints.gguf import read_metadata
from nelcraft.checkpoints.model_files import (
    HubUnreachableError,
    ModelSource,
    find_file,
    language_config,
    read_chat_template,
    read_object,
    section,
)
from nelcraft.checkpoints.serving_facts import CONTEXT_KEYS
from nelcraft.model.problems import RunProblem, warning

OTHER_FILES, OTHER_POSITIONS = "other-checkpoint-files", "other-rope-or-context"
Part = Literal["tokenizer", "chat template", "generation_config.json", "config.json"]
_PARTS: tuple[Part, ...] = ("tokenizer", "chat template", "generation_config.json")
# Keys of generation_config.json that no server reads.
_IGNORED = {"transformers_version", "pad_token_id", "bos_token_id", "use_cache", "do_sample", "cache_implementation"}
# What applies when the file does not say.
_DEFAULTS = {"temperature": 1, "top_p": 1, "repetition_penalty": 1, "min_p": 0}
_VOCABULARY_FILES = ("tokenizer.model", "tiktoken.model", "tekken.json", "vocab.json", "merges.txt")
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
# All that the comparison reads in a folder.
FILES = (
    *("config.json", "generation_config.json", *_TOKENIZER_FILES),
    *("chat_template.jinja", "chat_template.json", *_VOCABULARY_FILES),
)
_GGUF_SAMPLING = {"temp": "temperature", "top_p": "top_p", "top_k": "top_k", "penalty_repeat": "repetition_penalty"}
# A loss of one of these shows only on long prompts.
_POSITIONS = re.compile(rf"^rope\b|^sliding_window$|^context_length$|^({'|'.join(CONTEXT_KEYS)})$")
_WITHOUT_EFFECT = re.compile(
    r"^_|_version$|dtype$|_token_id$|dropout$|^(use_cache|architectures|auto_map|initializer_range|model_type)$"
    r"|^(output_|return_dict|chunk_size_|tie_word_embeddings)"
)
_ROPE_KEYS = {
    "rope_theta": "theta",
    "rope_type": "type",
    "partial_rotary_factor": "",
    "original_max_position_embeddings": "",
}
_OLD_NAMES = {"su": "longrope", "mrope": "default", "none": "default"}
_SIZES = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "embedding_length",
    "feed_forward_length",
    "block_count",
)
_OFF = "off"
# What applies where a config does not say.
_NEUTRAL = {
    "sliding_window": _OFF,
    "rope type": "default",
    "rope factor": 1,
    "rope partial_rotary_factor": 1,
    "rope theta": 10_000,
}


@dataclass(frozen=True)
class FileDifference:
    part: Part
    message: str
    # A rope or context setting.
    is_position: bool = False
    # The tokenizer has the same vocabulary, so the baseline's files fit the weights.
    is_only_saved_differently: bool = False


@dataclass(frozen=True)
class FileComparison:
    differences: tuple[FileDifference, ...]
    # The parts that could not be read on both sides.
    unchecked: tuple[Part, ...]
    # Why not, as a clause.
    reason: str = ""
    # Its layers have other sizes.
    is_another_model: bool = False
    # Those of the baseline.
    tokenizer_files: tuple[str, ...] = ()

    @property
    def checked(self) -> tuple[Part, ...]:
        return tuple(part for part in _PARTS if part not in self.unchecked)

    def unchecked_notes(self, candidate: str) -> list[str]:
        """One sentence on what is still unknown about the candidate of this name, if anything is."""
        parts = ", ".join(self.unchecked)
        return [f"not compared between {candidate} and the baseline: {parts} ({self.reason})"] if parts else []

    def problem(self, difference: FileDifference, baseline: ModelSource, candidate: ModelSource) -> RunProblem:
        """The difference, with what to do about it."""
        step = f"Give it the baseline's {difference.part}"
        if difference.part == "config.json" and candidate.kind == "gguf":
            step = "Convert it again from a folder whose config.json has the baseline's value"
        elif difference.part == "config.json":
            step = f"Put the baseline's value into {candidate.location}/config.json"
        if difference.is_position:
            return RunProblem(OTHER_POSITIONS, f"{difference.message}, which short prompts would not show. {step}")
        if difference.is_only_saved_differently and candidate.kind == "folder" and self.tokenizer_files:
            command = _copy_command(self.tokenizer_files, baseline, candidate)
            step = f"The export changed it while saving it. To repair it, run: {shlex.join(command)}"
        return warning(OTHER_FILES, f"{difference.message}. {step}")


def _copy_command(names: tuple[str, ...], baseline: ModelSource, candidate: ModelSource) -> list[str]:
    if baseline.kind == "hub":
        return ["hf", "download", baseline.location, *names, "--local-dir", candidate.location]
    # Without the option, a file that is a link into Hugging Face's cache would be overwritten there.
    return ["cp", "--remove-destination", *(f"{baseline.location}/{name}" for name in names), f"{candidate.location}/"]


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
    settings: dict[str, Any]
    tokenizer_files: tuple[str, ...] = ()


@dataclass(frozen=True)
class BaselineFiles:
    """They are read once for all candidates, since a tokenizer can have tens of megabytes."""

    source: ModelSource

    @cached_property
    def _files(self) -> _Files | None:
        return _read(self.source)

    def compare(self, candidate: ModelSource) -> FileComparison:
        if "endpoint" in (self.source.kind, candidate.kind):
            return FileComparison((), _PARTS, "the files of a model behind an endpoint cannot be read")
        before, after = self._files, _read(candidate)
        if before is None or after is None:
            reason = "this machine cannot read both checkpoints; `nelcraft preflight` tries again"
            return FileComparison((), _PARTS, reason)
        return _compared(before, after)


def _compared(before: _Files, after: _Files) -> FileComparison:
    """A folder and a GGUF file share only their vocabulary and chat template, so the rest is then unchecked."""
    same_format = before.is_gguf == after.is_gguf
    found = list(_tokenizer(before, after, same_format=same_format))
    found += [FileDifference("chat template", message) for message in _template(before.template, after.template)]
    if same_format:
        found += [FileDifference("generation_config.json", message) for message in _generation(before, after)]
        found += _changed_settings(before.settings, after.settings)
    both = before.settings.keys() & after.settings.keys() if same_format else set()
    is_another = any(before.settings[key] != after.settings[key] for key in _SIZES if key in both)
    unchecked = _unchecked(before, after, same_format=same_format)
    return FileComparison(tuple(found), *unchecked, is_another, before.tokenizer_files)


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
        "normalizer": _steps(tokenizer.get("normalizer")),
        "pre-tokenizer": _steps(tokenizer.get("pre_tokenizer")),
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
        settings=_config_settings(config),
        tokenizer_files=tuple(name for name in _TOKENIZER_FILES if find_file(source, name)),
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
        settings=_gguf_settings(metadata),
    )


def _items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _adds_tokens(tokenizer: dict[str, Any]) -> bool:
    processor = section(tokenizer, "post_processor")
    steps = [step for step in (processor, *_items(processor.get("processors"))) if isinstance(step, dict)]
    return any("SpecialToken" in str(step.get("single")) for step in steps)


def _token_text(token: object) -> object:
    return token.get("content") if isinstance(token, dict) else token


def _steps(stage: object) -> list[dict[str, Any]]:
    """`trim_offsets` changes from one version of transformers to the next, and has no effect on the tokens."""
    if not isinstance(stage, dict):
        return []
    if stage.get("type") == "Sequence":
        return [
            step for part in _items(stage.get("pretokenizers") or stage.get("normalizers")) for step in _steps(part)
        ]
    defaults = {"use_regex": True} if stage.get("type") == "ByteLevel" else {}
    return [{key: value for key, value in (defaults | stage).items() if key != "trim_offsets"}]


def _effective(generation: dict[str, Any]) -> dict[str, Any]:
    stops = generation.get("eos_token_id")
    stop_list = sorted({str(stop) for stop in (stops if isinstance(stops, list) else [stops]) if stop is not None})
    values = generation | {"eos_token_id": " and ".join(stop_list) or None}
    return {
        key: value
        for key, value in values.items()
        if key not in _IGNORED and not key.startswith("_") and value not in (None, _DEFAULTS.get(key))
    }


def _tokenizer(before: _Files, after: _Files, *, same_format: bool) -> Iterator[FileDifference]:
    changed = []
    if same_format or (before.tokens and after.tokens):
        # GGUF pads the vocabulary to the size of the embedding, and stores the spaces of added tokens differently.
        ids = before.tokens.keys() | after.tokens.keys() if same_format else before.tokens.keys() & after.tokens.keys()
        changed = [i for i in ids if str(before.tokens.get(i)).strip("▁ ") != str(after.tokens.get(i)).strip("▁ ")]
        if before.tokens and not after.tokens:
            yield FileDifference("tokenizer", "the candidate lacks the baseline's tokenizer.json")
            return
        if changed:
            yield FileDifference(
                "tokenizer", f"the vocabularies differ in {len(changed):,} token(s), from id {min(changed)}"
            )
    names = before.rules.keys() | after.rules.keys() if same_format else ()
    if rules := sorted(name for name in names if before.rules.get(name) != after.rules.get(name)):
        told = some_of((name + _changed_steps(name, before, after) for name in rules), shown=5)
        is_only_saved_differently = bool(before.tokens) and not changed and "merges" not in rules
        yield FileDifference("tokenizer", f"the tokenizers differ in {told}", False, is_only_saved_differently)


def _changed_steps(rule: str, before: _Files, after: _Files) -> str:
    if rule not in ("normalizer", "pre-tokenizer"):
        return ""
    ours, theirs = ({str(step.get("type")) for step in side.rules[rule]} for side in (before, after))
    lost, added = (" and ".join(sorted(steps)) for steps in (ours - theirs, theirs - ours))
    if lost:
        return f" (the candidate lacks the step {lost})"
    return f" (the candidate adds the step {added})" if added else ""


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
    changes = "; ".join(_change(key, before.generation, after.generation) for key in keys[:4])
    if keys and before.has_generation_config != after.has_generation_config:
        lacking = "candidate" if before.has_generation_config else "baseline"
        yield f"the {lacking} has no generation_config.json, so {changes}"
    elif keys:
        yield f"the {'sampling defaults' if before.is_gguf else 'generation_config.json files'} differ: {changes}"


def _config_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Of a config.json. transformers 5 and ModelOpt write `rope_parameters` for `rope_theta` and `rope_scaling`."""
    found = language_config(config)
    rope = {key: found.pop(key, None) for key in _ROPE_KEYS} | section(found, "rope_scaling")
    stated = section(found, "rope_parameters")
    rope |= section(stated, "full_attention") or stated
    rope["local theta"] = section(stated, "sliding_attention").get("rope_theta") or found.pop(
        "rope_local_base_freq", None
    )
    if found.get("use_sliding_window") is False or found.get("sliding_window", 0) is None:
        found["sliding_window"] = _OFF
    plain = {key: value for key, value in found.items() if not isinstance(value, dict | list)}
    return _stated(
        plain | {f"rope {_ROPE_KEYS.get(key) or key}": value for key, value in rope.items() if value is not None}
    )


def _gguf_settings(metadata: dict[str, Any]) -> dict[str, Any]:
    prefix = f"{metadata.get('general.architecture')}."
    own = {key.removeprefix(prefix): value for key, value in metadata.items() if key.startswith(prefix)}
    return _stated(
        {re.sub(r"^rope\.(scaling\.)?", "rope ", key).removeprefix("attention."): value for key, value in own.items()}
    )


def _stated(settings: dict[str, Any]) -> dict[str, Any]:
    kind = str(settings.get("rope type") or "default")
    settings = settings | {"rope type": _OLD_NAMES.get(kind, kind)}
    return {key: value for key, value in settings.items() if value is not None and not _WITHOUT_EFFECT.search(key)}


def _changed_settings(before: dict[str, Any], after: dict[str, Any]) -> Iterator[FileDifference]:
    """An export writes out the defaults that its baseline left unsaid, so a key that only it has is no change."""
    for key, value in before.items():
        is_position = bool(_POSITIONS.search(key))
        now = after.get(key, _NEUTRAL.get(key) if is_position else value)
        if now != value:
            yield FileDifference("config.json", _change(key, before, after), is_position)


def _change(key: str, before: dict[str, Any], after: dict[str, Any]) -> str:
    old, new = (excerpt(side.get(key, "unset"), 40) for side in (before, after))
    return f"{excerpt(key, 40)} is {old} in the baseline and {new} in the candidate"
