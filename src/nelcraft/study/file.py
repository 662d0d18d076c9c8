"""The study file, which a person edits. Its relative paths start from its own folder."""

import math
import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import msgspec

from nelcraft.analysis.compare.results import REASONS, Preference
from nelcraft.base.errors import NelcraftError
from nelcraft.base.wording import excerpt
from nelcraft.checkpoints.model_files import ModelSource, parse_source
from nelcraft.config.spelling import did_you_mean
from nelcraft.config.stored import validate, without_blanks
from nelcraft.config.yaml_file import dump_yaml, load_yaml
from nelcraft.model.margin import Margin, is_ambiguous
from nelcraft.places.prices import PRICES, Budget
from nelcraft.planning.benchmarks import DEFAULT_SEED
from nelcraft.serving.model import Model, parse_model
from nelcraft.tasks.columns import COLUMN_ROLES
from nelcraft.tasks.own_tasks import listed_files

FORMAT = 2
_HEADING = "# A nelcraft study. You may edit it: `nelcraft launch` then runs only what has changed.\n"
_LIMITS = ("margin", "cap")
_FLAGS = re.compile(r"\s+(?=--?[A-Za-z])")


@dataclass(frozen=True)
class About:
    """All that is known of a setting besides its name, type and default."""

    text: str
    # "verdict": no job depends on it. "samples": a baseline that is reused hands it down. "request": so does it, and
    # each request carries it under this name.
    affects: Literal["verdict", "jobs", "samples", "request"] = "jobs"
    # As in JSON Schema.
    limits: Mapping[str, object] = field(default_factory=dict)
    # False if only the file has it.
    is_option: bool = True
    # Shown in every new file, with its text.
    is_shown: bool = False


_COUNT: Mapping[str, object] = {"minimum": 1}


class ModelEntry(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The baseline or a candidate."""

    name: Annotated[str, About("What the tables call it; put a number in quotes.")] = ""
    model: Annotated[str | None, About("A folder, a Hugging Face id, a GGUF file or a URL.")] = None
    run: Annotated[str | None, About("For the baseline: a run or study whose samples are reused.")] = None
    served_name: Annotated[str | None, About("What an endpoint calls the model, if that is not `name`.")] = None
    engine: Annotated[str | None, About("Replaces the study's engine.")] = None
    engine_args: Annotated[str, About("More engine flags, for this model alone.")] = ""
    gpus: Annotated[int | None, About("Replaces the study's `gpus`.", limits=_COUNT)] = None
    instances: Annotated[int | None, About("Replaces the study's `instances`.", limits=_COUNT)] = None

    @property
    def file_name(self) -> str:
        return re.sub(r"[^A-Za-z0-9_.-]+", "-", self.name).strip("-.").lower()[-80:] or "model"

    @property
    def is_endpoint(self) -> bool:
        return "://" in (self.model or "") and parse_source(self.model or "").kind == "endpoint"

    def source(self, study_file: Path) -> ModelSource:
        return parse_source(beside(study_file, self.model or ""))


class Study(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Each field is a key of the file and of its schema, an option of `new study`, and a keyword of `new_study`."""

    baseline: Annotated[ModelEntry, About("The original model, or a run or study that has its samples.", "verdict")]
    candidates: Annotated[
        tuple[ModelEntry, ...],
        About("The models to compare with the baseline.", "verdict", {"minItems": 1, "maxItems": 50}),
    ]
    benchmarks: Annotated[tuple[str, ...], About("Names of benchmarks or sets.")] = ()
    tasks: Annotated[tuple[str, ...] | str | None, About("A file of your own tasks, or a list of files.")] = None
    columns: Annotated[
        dict[str, str] | None,
        About(
            "What a column of your own tasks holds, by its name.",
            "samples",
            {"additionalProperties": {"enum": list(COLUMN_ROLES)}},
        ),
    ] = None
    repeats: Annotated[
        int | dict[str, int] | None,
        About(
            "Attempts at each task: one number, or one for each benchmark.",
            "samples",
            {"minimum": 1, "additionalProperties": {"type": "integer", "minimum": 1}},
        ),
    ] = None
    margin: Annotated[
        Margin, About("The largest loss that passes. 2%, 2 and 0.02 all mean two points.", "verdict", is_shown=True)
    ]
    cap: Annotated[
        Margin | None,
        About(
            "The largest loss on any one benchmark. The margin then applies to their mean.", "verdict", is_shown=True
        ),
    ] = None
    max_token_growth: Annotated[
        float | None, About("Also limit how much longer the replies may get; 0.05 is 5%.", "verdict", {"minimum": 0})
    ] = None
    allow: Annotated[
        tuple[str, ...], About("Reasons to accept, as for `compare --allow`.", "verdict", is_option=False)
    ] = ()
    prefer: Annotated[
        Preference,
        About("Recommend the smallest candidate that passes (size), or the fastest (speed).", "verdict"),
    ] = "size"
    stop_early: Annotated[
        bool, About("Stop once the verdict is certain. A published score needs every task.", "verdict", is_shown=True)
    ] = True
    drift: Annotated[
        bool, About("Measure token-level drift first, where the models can be reached.", "verdict", is_shown=True)
    ] = True
    budget: Annotated[
        str | None, About("The most that all launches together may spend, such as 4h or $50.", "verdict")
    ] = None
    prices: Annotated[
        dict[str, float],
        About(
            f"Dollars for a GPU hour or a million tokens: {', '.join(PRICES)}.",
            "verdict",
            {"additionalProperties": False, "properties": {name: {"type": "number", "minimum": 0} for name in PRICES}},
        ),
    ] = {}

    system_prompt: Annotated[str | None, About("A system message for each of your own tasks.", "samples")] = None
    case_sensitive: Annotated[bool, About("Letter case counts in the answers to your own tasks.", "samples")] = False
    grader: Annotated[
        str | None, About("How your own tasks are graded. By default it is chosen from their answers.", "samples")
    ] = None
    resources_server: Annotated[str | None, About("The Gym server that grades your own tasks.", "samples")] = None
    include_path: Annotated[str | None, About("A folder with your own lm-eval tasks, as YAML files.", "samples")] = None
    num_fewshot: Annotated[
        int | None, About("Worked examples in each prompt of lm-eval's tasks.", "samples", {"minimum": 0})
    ] = None
    apply_chat_template: Annotated[
        bool | None, About("Send lm-eval's prompts as chats. It is off unless the set asks for it.", "samples")
    ] = None
    metric: Annotated[str | None, About("The figure that scores lm-eval's tasks, such as acc_norm.", "samples")] = None
    limit: Annotated[int | None, About("Use only the first documents of each lm-eval task.", "samples", _COUNT)] = None
    run_model_code: Annotated[bool, About("Let a benchmark run the model's code without a sandbox.", "samples")] = False
    seed: Annotated[int, About("Sets the order of the tasks, and the seeds of the requests.", "samples")] = DEFAULT_SEED
    temperature: Annotated[float, About("The sampling temperature; 0 is greedy.", "samples", is_shown=True)] = (
        Model.temperature
    )
    top_p: Annotated[float, About("The top-p of nucleus sampling.", "samples")] = Model.top_p
    top_k: Annotated[
        int | None, About("Sample only from this many likeliest tokens. Off by default.", "request", _COUNT)
    ] = None
    min_p: Annotated[
        float | None, About("The min-p of sampling. Off by default.", "request", {"minimum": 0, "maximum": 1})
    ] = None
    max_output_tokens: Annotated[int | None, About("The longest reply, thinking included.", "samples", _COUNT)] = None
    thinking: Annotated[dict[str, Any] | None, About("Request fields that turn thinking on.", "samples")] = None

    model_config: Annotated[str | None, About("A copy of the baseline's config.json.", is_option=False)] = None
    context: Annotated[int | None, About("The context length of every model, in tokens.", "samples", _COUNT)] = None
    gpus: Annotated[int | None, About("GPUs for one server.", "jobs", _COUNT)] = None
    instances: Annotated[int, About("Copies of each server.", "jobs", _COUNT)] = 1
    engine: Annotated[str | None, About("The server, such as vllm.")] = None
    engine_args: Annotated[
        str, About("Engine flags for every model. Those that quantize do not reach the baseline.")
    ] = ""
    tool_parser: Annotated[str | None, About("The engine's tool-call parser.", "samples")] = None
    reasoning_parser: Annotated[str | None, About("The engine's reasoning parser, or `none`.", "samples")] = None
    concurrency: Annotated[int | None, About("Rollouts at once, for each model.", "jobs", _COUNT)] = None
    request_timeout: Annotated[
        float | None,
        About("Seconds for one request. By default it suits the token limit.", "jobs", {"exclusiveMinimum": 0}),
    ] = None

    here: Annotated[bool, About("Run on this machine. It needs no site profile.")] = False
    parallel: Annotated[
        int | None, About("On this machine, models that run at once: by default 1, or 4 endpoints.", "verdict", _COUNT)
    ] = None
    site: Annotated[str | None, About("The site profile.")] = None
    site_settings: Annotated[
        dict[str, Any], About("Values of the site profile by dotted key, as `--set` gives them.", is_option=False)
    ] = {}

    @property
    def models(self) -> tuple[ModelEntry, ...]:
        """Those that the study runs, the baseline first."""
        return tuple(entry for entry in (self.baseline, *self.candidates) if entry.model)

    @property
    def allows_gaps(self) -> bool:
        """Whether a run may lack some of its samples."""
        return not {"incomplete-run", "unequal-coverage"}.isdisjoint(self.allow)


def _about(shape: type) -> dict[str, About]:
    return {name: hint.__metadata__[0] for name, hint in get_type_hints(shape, include_extras=True).items()}


SETTINGS = _about(Study)
_JSON_TYPES: dict[object, list[str]] = {bool: ["boolean"], int: ["integer"], float: ["number"], str: ["string"]}
_JSON_TYPES |= {dict: ["object"], tuple: ["array"], Margin: ["number", "string"], ModelEntry: ["object", "string"]}


def types_of(hint: Any) -> list[Any]:
    """The members of a union, without None."""
    return [each for each in (get_args(hint) if isinstance(hint, UnionType) else [hint]) if each is not type(None)]


def study_schema() -> dict[str, Any]:
    def of_type(hint: Any) -> dict[str, Any]:
        if get_origin(hint) is Literal:
            return {"enum": list(get_args(hint))}
        first, *_ = members = types_of(hint)
        names = [name for each in members for name in _JSON_TYPES[get_origin(each) or each]]
        items = {"items": of_type(get_args(first)[0])} if get_origin(first) is tuple else {}
        return {"type": names if len(names) > 1 else names[0]} | items | (keys(first) if first is ModelEntry else {})

    def keys(shape: type) -> dict[str, Any]:
        hints = get_type_hints(shape)
        found = {
            name: {**of_type(hints[name]), **each.limits, "description": each.text}
            for name, each in _about(shape).items()
        }
        return {"additionalProperties": False, "properties": found}

    schema = keys(Study)
    schema["properties"]["format"] = {"enum": [1, FORMAT], "description": "The version of this format; 1 if left out."}
    required = [each.name for each in msgspec.structs.fields(Study) if each.required]
    heading = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "nelcraft study", "type": "object"}
    return heading | {"required": required} | schema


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
    if isinstance(found, dict):
        # Before the schema, which would only say that a bare number is no text.
        Budget.parse(found.get("budget"))
    validate(found, "study", origin, study_schema())
    entries = [
        parse_entry(entry) if isinstance(entry, str) else msgspec.convert(entry, ModelEntry)
        for entry in (found["baseline"], *found["candidates"])
    ]
    if not (entries[0].model or entries[0].run) or any(not each.model or each.run for each in entries[1:]):
        raise NelcraftError(f"{origin}: each candidate needs a `model`, and the baseline a `model` or a `run`")
    if unknown := [reason for reason in found.get("allow", ()) if reason not in REASONS]:
        advice = did_you_mean(unknown[0], REASONS) or f"; the reasons are {', '.join(REASONS)}"
        raise NelcraftError(f"{origin}: `allow` has no reason {excerpt(unknown[0])}{advice}")
    if isinstance(files := found.get("tasks"), list) and len(files) < 2:
        # One file has one spelling, so that a model's inputs keep their hash.
        found["tasks"] = files[0] if files else None
    baseline, *candidates = msgspec.to_builtins(with_names(entries))
    limits = {name: _limit(found, name, origin) for name in _LIMITS if name in found}
    study = msgspec.convert(
        found | {"baseline": baseline, "candidates": candidates} | msgspec.to_builtins(limits), Study
    )
    if not all(map(math.isfinite, study.prices.values())):
        raise NelcraftError(f"{origin}: each price must be a number of dollars")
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
    lines = [_HEADING, f"format: {FORMAT}\n"]
    for key, about in SETTINGS.items():
        if key in data or (about.is_shown and getattr(study, key) is not None):
            text = dump_yaml({key: data.get(key, getattr(study, key))})
            lines.append(f"{text.rstrip()}  # {about.text}\n" if about.is_shown else text)
    return "".join(lines)


def task_files(study: Study, study_file: Path) -> list[str]:
    return [beside(study_file, name) for name in listed_files(study.tasks)]


def portable_text(study: Study, path: Path) -> str:
    """For someone else to run: without the site, and without the folders and addresses of models and files."""

    def name_of(given: str | None) -> str | None:
        if not given:
            return None
        source = parse_source(beside(path, given))
        return {"hub": source.location, "endpoint": "URL"}.get(source.kind, Path(given).name)

    baseline, *candidates = (
        msgspec.structs.replace(entry, model=name_of(entry.model), run=None if entry.model else name_of(entry.run))
        for entry in (study.baseline, *study.candidates)
    )
    portable = msgspec.structs.replace(
        study,
        baseline=baseline,
        candidates=tuple(candidates),
        tasks=tuple(Path(file).name for file in listed_files(study.tasks)) or None,
        include_path=study.include_path and Path(study.include_path).name,
        model_config=study.model_config and Path(study.model_config).name,
        budget=None,
        prices={},
        site=None,
        site_settings={},
    )
    return study_text(portable).removeprefix(_HEADING)


def beside(study_file: Path, given: str) -> str:
    """A path as seen from the study file. What is no path there, such as a Hugging Face id, stays as it is."""
    path = os.path.normpath(study_file.parent.resolve() / os.path.expanduser(given))  # noqa: PTH111 - never raises
    return path if os.path.exists(path) else given  # noqa: PTH110 - never raises
