"""An Inspect log, from an `.eval` archive or from one JSON file: its header, its settings and its samples."""

import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from nelcraft.base.documents import require_known
from nelcraft.base.errors import NelcraftError
from nelcraft.base.wording import excerpt
from nelcraft.model.fields import Fields, field_at, mapping_at
from nelcraft.model.sample import Sample, SampleText
from nelcraft.model.settings import Kind, Settings, recorded
from nelcraft.readers.content import (
    categories_of,
    content_id,
    note_response,
    passage_hash,
    question_hash,
    with_reasoning,
)
from nelcraft.readers.jsonl import UNDECODABLE, Shape, decode, read_json
from nelcraft.readers.loops import repeats_calls
from nelcraft.readers.nested_errors import short_cause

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

_OUT_OF_TOKENS = ("max_tokens", "model_length")


class Reduction(msgspec.Struct):
    """A scorer's value for each sample, after its epochs were combined."""

    scorer: str
    reducer: str | None = None
    samples: list[Fields] = []


class LogHeader(msgspec.Struct):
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
    header: LogHeader

    def samples(self, places: list[Any] | None = None) -> Iterator[tuple[Any, LoggedSample]]:
        """Each sample with its place, by which it can be read again."""
        if self.path.suffix == ".json":
            items = read_json(self.path, LogHeader).samples or []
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
        header = read_json(path, LogHeader)
        header.samples = None
    else:
        with _archive(path) as archive:
            # The header is written when the run ends.
            name = "header.json" if "header.json" in archive.namelist() else "_journal/start.json"
            header = _member(archive, name, LogHeader)
    require_known(header.version, _LATEST_FORMAT, path)
    return Log(path, header)


def generate_config(header: LogHeader) -> Fields:
    return mapping_at(header.eval, "model_generate_config") | mapping_at(header.plan, "config")


def settings_of(header: LogHeader, scorer: str | None) -> Settings:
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
    errors: tuple[type[Exception], ...] = (*UNDECODABLE, *damage)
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


def unscored_sample(logged: LoggedSample, place: Any, model: str) -> Sample:
    # Ids may be positions, and the options of a question may have been shuffled, so neither is part of the task.
    prompt = logged.input if isinstance(logged.input, str) else [_text(message) for message in logged.input]
    task = content_id(prompt, sorted(logged.choices or ()), _targets(logged))
    sample = Sample(task, logged.epoch - 1, label=logged.id, at=place)
    # The task is made from the text of the messages, which leaves out their images.
    contents = logged.input if isinstance(logged.input, str) else [message.get("content") for message in logged.input]
    sample.question_hash = question_hash({"input": contents, "task": task})
    sample.passage_hash = passage_hash(logged.metadata)
    sample.prompt_length, sample.categories = sum(map(len, prompt)), categories_of(logged.metadata)
    if logged.error:
        sample.cause = short_cause(str(logged.error.get("message") or "an error").partition("\n")[0])
    replies = _replies(logged)
    if not replies:
        # It was scored although the model never replied.
        sample.empty = True if logged.messages and not logged.error else None
        return sample
    # A grader may be the same model, and is then part of `model_usage`.
    usage = logged.output.get("usage") if len(replies) == 1 else None
    tokens = field_at(usage or logged.model_usage.get(model), "output_tokens")
    sample.output_tokens = tokens if isinstance(tokens, int) else None
    reason = next((choice.get("stop_reason") for choice in logged.output.get("choices") or ()), None)
    if field_at(logged.limit, "type") in ("token", "context", "time", "working"):
        sample.cut_off = True
    elif reason not in (None, "unknown"):
        sample.cut_off = reason in _OUT_OF_TOKENS
    if reason == "content_filter":
        sample.noted_error = "the server's content filter"
    *earlier, last = (text for reply in replies for text in (_text(reply, "reasoning"), _text(reply)))
    note_response(sample, last, *earlier)
    _note_tool_calls(sample, logged, replies)
    return sample


def text_of(logged: LoggedSample, scorer: str) -> SampleText:
    def whole(text: str) -> str:
        return logged.attachments.get(text.removeprefix("attachment://"), text)

    question = logged.input if isinstance(logged.input, str) else "\n\n".join(map(_text, logged.input[-1:]))
    options = [f"{chr(ord('A') + index)}) {choice}" for index, choice in enumerate(logged.choices or ())]
    last = next(reversed(_replies(logged)), {})
    response = whole(str(logged.output.get("completion") or _text(last)))
    score = (logged.scores or {}).get(scorer, {})
    explanation = score.get("explanation")
    return SampleText(
        question="\n".join([whole(question), *options]),
        expected=logged.target if isinstance(logged.target, str) else ", ".join(logged.target),
        response=with_reasoning(response, whole(_text(last, "reasoning"))),
        answer=score.get("answer"),
        fields=logged.metadata or {},
        evidence=None if explanation == response else explanation,
        evidence_source=f"the scorer {scorer}" if explanation and explanation != response else None,
        agent_error=field_at(logged.error, "message"),
    )


def _replies(logged: LoggedSample) -> list[Fields]:
    """The model's own messages, without the worked examples in the prompt."""
    return [each for each in logged.messages if each.get("role") == "assistant" and each.get("source") != "input"]


def _targets(logged: LoggedSample) -> list[str]:
    options = {chr(ord("A") + index): choice for index, choice in enumerate(logged.choices or ())}
    targets = [logged.target] if isinstance(logged.target, str) else logged.target
    return sorted(options.get(target, target) for target in targets)


def _text(message: Fields, kind: str = "text") -> str:
    content = message.get("content")
    if not isinstance(content, list):
        return str(content or "") if kind == "text" else ""
    return "\n".join(str(part.get(kind) or "") for part in content if field_at(part, "type") == kind)


def _note_tool_calls(sample: Sample, logged: LoggedSample, replies: list[Fields]) -> None:
    calls = [call for reply in replies for call in reply.get("tool_calls") or ()]
    if not calls:
        return
    results = {each.get("tool_call_id"): each for each in logged.messages if each.get("role") == "tool"}
    # Inspect has checked each call against its tool, and calls every misfit a parsing error.
    misfit = any(field_at(result, "error.type") == "parsing" for result in results.values())
    sample.invalid_tool_call = misfit or any(call.get("parse_error") for call in calls)
    sample.empty = sample.empty and not replies[-1].get("tool_calls")
    exchanges = [
        (call.get("function"), call.get("arguments"), _text(results.get(call.get("id"), {}))) for call in calls
    ]
    sample.loop = sample.loop or repeats_calls(exchanges)
