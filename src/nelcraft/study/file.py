"""The study file, which a person edits. Its relative paths start from its own folder."""

import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec

from nelcraft.analysis.compare.results import REASONS
from nelcraft.assemble.gym_plan import DEFAULT_SEED
from nelcraft.assemble.model import Model, parse_model
from nelcraft.assemble.stored import validate, without_blanks
from nelcraft.checkpoints.source import parse_source
from nelcraft.config.spelling import did_you_mean
from nelcraft.config.yaml_file import dump_yaml, load_yaml
from nelcraft.errors import NelcraftError
from nelcraft.model.margin import Margin, is_ambiguous
from nelcraft.wording import excerpt

FORMAT = 2
_HEADING = "# A nelcraft study. You may edit it: `nelcraft launch` then runs only what has changed.\n"
_COMMENTS = {
    "margin": "the largest loss that passes; 2%, 2 and 0.02 all mean two points",
    "cap": "the largest loss on any one benchmark; the margin applies to their mean",
    "stop_early": "set to false to run every task, as a published score needs",
    "drift": "measure token-level drift first, where the models can be reached",
}
_LIMITS = ("margin", "cap")
_FLAGS = re.compile(r"\s+(?=--?[A-Za-z])")


class ModelEntry(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The baseline or a candidate. A baseline may have `run`, a finished run or study, in place of `model`."""

    name: str = ""
    model: str | None = None
    run: str | None = None
    # What an endpoint calls it, if that is not `name`.
    served_name: str | None = None
    # These replace the study's own, except `engine_args`, which adds to them.
    engine: str | None = None
    engine_args: str = ""
    gpus: int | None = None
    instances: int | None = None

    @property
    def file_name(self) -> str:
        return re.sub(r"[^A-Za-z0-9_.-]+", "-", self.name).strip("-.").lower()[-80:] or "model"


class Study(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """schemas/study.schema.json describes each key."""

    baseline: ModelEntry
    candidates: tuple[ModelEntry, ...]
    benchmarks: tuple[str, ...] = ()
    tasks: str | None = None
    repeats: int | dict[str, int] | None = None

    margin: Margin
    cap: Margin | None = None
    max_token_growth: float | None = None
    allow: tuple[str, ...] = ()
    stop_early: bool = True
    drift: bool = True

    system_prompt: str | None = None
    case_sensitive: bool = False
    resources_server: str | None = None
    run_model_code: bool = False
    seed: int = DEFAULT_SEED
    temperature: float = Model.temperature
    top_p: float = Model.top_p
    max_output_tokens: int | None = None
    thinking: dict[str, Any] | None = None

    model_config: str | None = None
    context: int | None = None
    gpus: int | None = None
    instances: int = 1
    engine: str | None = None
    engine_args: str = ""
    tool_parser: str | None = None
    reasoning_parser: str | None = None
    concurrency: int | None = None

    here: bool = False
    parallel: int | None = None
    site: str | None = None
    site_settings: dict[str, Any] = {}

    @property
    def models(self) -> tuple[ModelEntry, ...]:
        """Those that the study runs, the baseline first."""
        return tuple(entry for entry in (self.baseline, *self.candidates) if entry.model)


def parse_entry(text: str) -> ModelEntry:
    """`[NAME=]MODEL [ENGINE FLAGS]`. The name is empty if none is given."""
    where, *flags = [text] if os.path.exists(text) else _FLAGS.split(text.strip(), maxsplit=1)  # noqa: PTH110
    model = parse_model(where)
    return ModelEntry(name=model.name or "", model=str(model.endpoint or model.checkpoint), engine_args="".join(flags))


def with_names(entries: list[ModelEntry]) -> list[ModelEntry]:
    """The baseline and the candidates, each with a name of its own. Adding a candidate renames no other."""
    given = Counter(entry.file_name for entry in entries if entry.name)
    if twice := [entry.name for entry in entries if entry.name and given[entry.file_name] > 1]:
        raise NelcraftError(f"two models are called {excerpt(twice[0])}; give each a name of its own")
    named, taken = [], set(given)
    for index, entry in enumerate(entries):
        if not entry.name:
            stem = entry.served_name or parse_source(entry.model or "").name or ("candidate" if index else "baseline")
            choices = (msgspec.structs.replace(entry, name=f"{stem}-{n}" if n > 1 else stem) for n in range(1, 1000))
            entry = next(choice for choice in choices if choice.file_name not in taken)
            taken.add(entry.file_name)
        named.append(entry)
    return named


def read_study(path: Path) -> Study:
    return as_study(load_yaml(path), str(path))


def as_study(data: object, origin: str) -> Study:
    """From plain data, in which a model may also be written as on the command line."""
    found = without_blanks(data)
    if isinstance(found, dict) and isinstance(found.get("candidates"), list):
        found["candidates"] = list(map(without_blanks, found["candidates"]))
    validate(found, "study", origin)
    entries = [
        parse_entry(entry) if isinstance(entry, str) else msgspec.convert(entry, ModelEntry)
        for entry in (found["baseline"], *found["candidates"])
    ]
    if bool(entries[0].model) == bool(entries[0].run) or any(not each.model or each.run for each in entries[1:]):
        raise NelcraftError(f"{origin}: each candidate needs a `model`, and the baseline either a `model` or a `run`")
    if unknown := [reason for reason in found.get("allow", ()) if reason not in REASONS]:
        advice = did_you_mean(unknown[0], REASONS) or f"; the reasons are {', '.join(REASONS)}"
        raise NelcraftError(f"{origin}: `allow` has no reason {excerpt(unknown[0])}{advice}")
    baseline, *candidates = msgspec.to_builtins(with_names(entries))
    limits = {name: _limit(found, name, origin) for name in _LIMITS if name in found}
    study = msgspec.convert(
        found | {"baseline": baseline, "candidates": candidates} | msgspec.to_builtins(limits), Study
    )
    if study.cap and study.cap.share() < study.margin.share():
        raise NelcraftError("the cap is below the margin, so the margin would have no effect; did you swap the two?")
    return study


def _limit(data: dict[str, Any], name: str, origin: str) -> Margin:
    given = data[name]
    if data.get("format", 1) == 1 and not isinstance(given, str) and is_ambiguous(given) and not data.get("benchmarks"):
        # Format 1 took such a number as a share, in a study of the user's own tasks.
        return Margin(round(given * 100, 12), bare=given)
    if not (limit := Margin.parse(given, f"{origin}: the {name}")).share(f"{origin}: the {name}"):
        raise NelcraftError(f"{origin}: the {name} must be above 0")
    return limit


def _as_typed(limit: Margin) -> str | float:
    return str(limit) if limit.bare is None else int(limit.bare) if limit.bare.is_integer() else limit.bare


def study_text(study: Study) -> str:
    """The settings that differ from their defaults, and the few that a user is most likely to change."""
    data = msgspec.json.decode(msgspec.json.encode(study))
    data |= {name: _as_typed(limit) for name in _LIMITS if (limit := getattr(study, name))}
    always = {"stop_early", "drift", "temperature"}
    lines = [_HEADING, f"format: {FORMAT}\n"]
    for key in Study.__struct_fields__:
        if key in data or key in always:
            text = dump_yaml({key: data.get(key, getattr(study, key))})
            lines.append(f"{text.rstrip()}  # {_COMMENTS[key]}\n" if key in _COMMENTS else text)
    return "".join(lines)


def beside(study_file: Path, given: str) -> str:
    """A path as seen from the study file. What is no path there, such as a Hugging Face id, stays as it is."""
    path = os.path.normpath(study_file.parent.resolve() / os.path.expanduser(given))  # noqa: PTH111 - never raises
    return path if os.path.exists(path) else given  # noqa: PTH110 - never raises
