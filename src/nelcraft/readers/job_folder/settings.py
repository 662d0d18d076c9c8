"""The model and the settings in the configs that the launcher and the evaluator save with a job."""

import ast
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from nelcraft.base.errors import NelcraftError
from nelcraft.base.redaction import without_keys
from nelcraft.base.wording import excerpt
from nelcraft.catalog.engines import ENGINES, served_model
from nelcraft.model.fields import Fields, field_at, mapping_at
from nelcraft.model.manifest import MANIFEST
from nelcraft.model.problems import UNKNOWN, Doubt
from nelcraft.model.run import Run
from nelcraft.model.settings import UNSET, Kind, Setting, Settings, recorded
from nelcraft.readers.content import content_id
from nelcraft.readers.job_folder import JobFolder
from nelcraft.runner.job import EXACT_ANSWER

# Everything else is compared. These change how fast a job runs, where it reads and writes, or how many samples it
# takes, which the statistics allow for.
_HARMLESS = (
    *("*parallelism", "*concurren*", "*workers", "*threads", "*request_timeout", "timeout", "*tokenizer*"),
    *("*retries", "*attempts", "*retry*", "*cache*", "*_dir", "*_fpath", "*url", "port", "*[._]port", "*api_key*"),
    *("*venv*", "*telemetry*", "*resume*", "*_log", "*_log[_sg]*"),
    *("*num_repeats", "*n_samples", "*limit_samples", "*downsampling_ratio", "limit", "seed", "*[._]seed"),
    *("*policy_model_name", "*skip_failed_samples", "*require_complete", "*judge_only", "*rerun_incomplete"),
    # These have a check of their own.
    *("extra.gdpval.format", "extra.gdpval.mode", "extra.gdpval.packages"),
    *("extra.gdpval.references*", "*.reference_models.*", "*reward_mode", "multistage.stages"),
)
# Paths and seeds that choose the prompt or the opponent, although they look like the above.
_NEVER_HARMLESS: dict[str, Kind] = {
    **dict.fromkeys(("*prompt*_fpath", "*prompt*_dir", "*fewshot*seed"), "prompt"),
    **dict.fromkeys(("*reference_dir", "*reference_deliverables_dir"), "anchors"),
    "*.reference_models.*.deliverables_dir": "anchors",
}
_KINDS: dict[str, Kind] = {
    "*judge*": "judge",
    "extra.user.*": "judge",
    **dict.fromkeys(("*temperature", "*top_[pk]", "*min_p", "*penalty", "max_*tokens", "*max_output_*"), "sampling"),
    **dict.fromkeys(("*params_to_*", "*chat_template*", "*thinking*", "*reasoning*"), "sampling"),
    **dict.fromkeys(("*prompt*", "*system_message*", "*fewshot*", "*shots"), "prompt"),
    **dict.fromkeys(("task", "extra.args", "*split", "*dataset*"), "tasks"),
}
# The adapter's steps that only record or pass on what the model sees and says.
_PASSIVE = re.compile(r"caching|endpoint|.*(logging|stats|tracking|report|raise_client_errors)")
_ADAPTER_OPTIONS = re.compile(r"params_to_.*|.*system_prompt|.*reasoning.*")
_NOT_THE_SERVER = (
    *("checkpoint_path", "hf_model_handle", "model_file", "served_model_name"),
    *("port", "endpoints*", "*cache_path", "env_vars.HF_*"),
)
_CONTEXT_FLAGS = "|".join(flag for engine in ENGINES.values() for flag in engine.flags.get("context", ()))
# vLLM also takes underscores in a flag, and sizes such as 32k (32,000) and 32K (32,768).
_CONTEXT_FLAG = re.compile(rf"(?<!\S)(?:{_CONTEXT_FLAGS.replace('-', '[-_]')})[= ]+(\d{{1,12}}(?:\.\d+)?)([kKmM]?)")
_SIZES = {"": 1, "k": 10**3, "K": 2**10, "m": 10**6, "M": 2**20}
# Jobs that repeat a benchmark differ in this argument of nemo-skills.
_SEED_ARGUMENT = re.compile(r"\+\+inference\.random_seed=\d+")
# Gym's variables for its panel, or the override for a judge's proxy.
_JUDGE_MODEL = re.compile(
    r"""(?:\bJUDGE_\w*MODEL\w*|judge_model\.[\w.]*openai_model)=(?:lit:)?["']?(?!host:)([\w./:@-]+)"""
)
_GYM_PIN = re.compile(r"\bnemo[-_]gym==(\d[\w.]*)")
_GRADER = "resources_servers/exact_answer/grading.py"
_NONE = Setting("sampling", UNSET)
_OVERRIDE = re.compile(r"""\+\+([\w.-]+)=("[^"\n]*"|'[^'\n]*'|[^\s"']+)""")
_FILLED_IN_LATER = re.compile(r"\{\{|\{%|\$")
# Variables that set up the machine, and the judges' models, which have a record of their own.
_PLUMBING = ("hf_*", "ray_*", "uv_*", "nemo_evaluator_*", "*proxy", "no_color", "judge_*model*", "*_path", "*_file")


def with_job_settings(run: Run, job: JobFolder) -> Run:
    evaluator, launcher = job.evaluator_config, job.launcher_config
    unreadable = [
        Doubt(
            "unreadable-config",
            f"its settings are not checked: {config}",
            may_raise=UNKNOWN,
            may_lower=UNKNOWN,
            cancels=False,
        )
        for config in (evaluator, launcher)
        if isinstance(config, NelcraftError) and config is not job.document
    ]
    deployment = mapping_at(launcher, "deployment") if field_at(launcher, "deployment.type") != "none" else {}
    model = field_at(evaluator, "target.api_endpoint.model_id")
    checkpoint = served_model(deployment)
    names = [model, checkpoint, *map(deployment.get, ("served_model_name", "checkpoint_path"))]
    records = _of_evaluator(evaluator, job, names) | _of_launcher(evaluator, launcher, deployment, names)
    if (run.agent or "").startswith(EXACT_ANSWER) and (grader := _grader_version(launcher)):
        records["grader"] = recorded({"the version of nelcraft's grader": grader}, "version")
    temperature, limit = job.param("temperature"), job.param("max_new_tokens")
    version = next((each.value for each in records.get("Gym version", {}).values()), None)
    # Gym replaces a configured temperature of 0 in some benchmarks, so the requests are believed first.
    is_unknown = run.temperature is None and run.settings.get("request", {}).get("temperature", _NONE).value == UNSET
    return replace(
        run,
        model=excerpt(without_keys(model)) if model else run.model,
        checkpoint=run.checkpoint or (str(checkpoint).rstrip("/") if checkpoint else None),
        settings=records | run.settings,
        temperature=temperature if is_unknown and isinstance(temperature, int | float) else run.temperature,
        token_limit=run.token_limit or (limit if type(limit) is int else None),
        version=run.version if "Gym version" in run.settings else version or run.version,
        problems=[*run.problems, *unreadable],
    )


def server_settings(server: Mapping[str, Any], model_names: Sequence[object]) -> dict[str, Setting]:
    """Without the model's name and path, which may also be among the flags, and with the flags in one order."""
    settings = recorded(server, "server", ignored=_NOT_THE_SERVER)
    names = {str(name) for name in model_names if name}
    return {name: each._replace(value=_plain_flags(each.value, names)) for name, each in settings.items()}


def _plain_flags(text: str, names: set[str]) -> str:
    try:
        words = shlex.split(text)
    except ValueError:
        words = text.split()
    words = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
    command, *flags = re.split(r" (?=--)", " " + " ".join("MODEL" if word in names else word for word in words))
    return " ".join([command, *sorted(flags)]).strip()


def _of_evaluator(config: Any, job: JobFolder, model_names: Sequence[object]) -> Settings:
    records: Settings = {}
    # nelcraft's templates were rewritten when they got a manifest, so old and new jobs share only the basics.
    has_manifest = (job.artifacts / MANIFEST).is_file()
    template = "current template's" if has_manifest else "harness's"
    names = {str(name) for name in model_names if name}
    if params := mapping_at(config, "config.params"):
        basics = {name: value for name, value in params.items() if name != "extra"}
        records["evaluator parameters"] = {"temperature": _NONE} | _compared(basics, names)
        records[f"{template} parameters"] = _compared(_harness_parameters(params, has_manifest), names)
    if variables := mapping_at(job.launcher_config, "evaluation.env_vars"):
        literal = {
            str(name).lower(): str(text)[len("lit:") :] for name, text in variables.items() if str(text)[:4] == "lit:"
        }
        values = {name: value for name, value in literal.items() if not value.startswith("/") and "://" not in value}
        records[f"{template} variables"] = _compared(values, names, *_PLUMBING)
    if isinstance(adapter := field_at(config, "target.api_endpoint.adapter_config"), dict):
        records["request adapter"] = recorded(_adapter(adapter), kinds=_KINDS, ignored=(*_HARMLESS, "*stats*"))
    if build := field_at(job.document, "git_hash"):
        records["harness build"] = recorded({"the harness's build": build}, "tasks")
    return records


def _compared(tree: Fields, model_names: set[str], *ignored: str) -> dict[str, Setting]:
    found = recorded(tree, kinds=_KINDS, ignored=(*_HARMLESS, *ignored))
    found |= {name: each for name, each in recorded(tree, kinds=_NEVER_HARMLESS).items() if each.kind != "setup"}
    return {name: each for name, each in found.items() if each.value not in model_names or each.kind == "judge"}


def _harness_parameters(params: Fields, has_manifest: bool) -> Fields:
    """A script that starts Gym is compared by its overrides. A manifest says what the other parameters mean."""
    extra = dict(mapping_at(params, "extra"))
    gym = mapping_at(extra, "nemo_gym")
    scripts = {name: text for name, text in gym.items() if isinstance(text, str) and ("\n" in text or "++" in text)}
    overrides = (found for text in scripts.values() for found in _OVERRIDE.findall(text))
    extra["nemo_gym"] = {name: value for name, value in gym.items() if name not in scripts}
    if isinstance(arguments := extra.get("args"), str):
        words = _SEED_ARGUMENT.sub("", arguments).split()
        # The order of overrides matters only among those of one key.
        are_overrides = all(word.startswith("+") for word in words)
        extra["args"] = " ".join(sorted(words, key=lambda word: word.partition("=")[0]) if are_overrides else words)
    fixed = {name: value.strip("\"'") for name, value in overrides if not _FILLED_IN_LATER.search(value)}
    return fixed if has_manifest else fixed | {"extra": extra}


def _adapter(adapter: Fields) -> Fields:
    """The steps that change a request or a response, such as a system prompt or the thinking switch."""
    steps = adapter.get("interceptors")
    active = {name: value for name, value in adapter.items() if value and _ADAPTER_OPTIONS.fullmatch(str(name))}
    for step in steps if isinstance(steps, list) else ():
        name = str(field_at(step, "name") or "interceptor")
        if field_at(step, "enabled") is not False and not _PASSIVE.fullmatch(name):
            # The payload modifier's options are the same as the adapter's short forms.
            active |= (
                mapping_at(step, "config") if name == "payload_modifier" else {name: field_at(step, "config") or "on"}
            )
    return active


def _of_launcher(evaluator: Any, launcher: Any, deployment: Fields, model_names: Sequence[object]) -> Settings:
    configured = "\n".join(f"{name}={text}" for name, text in _texts([evaluator, launcher]))
    flags = " ".join(str(deployment.get(name)) for name in ("command", "extra_args"))
    context = [int(float(number) * _SIZES[suffix]) for number, suffix in _CONTEXT_FLAG.findall(flags)]
    mounts = mapping_at(launcher, "execution.mounts.evaluation")
    # Head to head, the opponent has the same id and anchor in every run, so only its folder tells who it is.
    opponent = next(
        (source for source, target in mounts.items() if str(target).startswith("/references/baseline")), None
    )
    judges = ", ".join(sorted(set(_JUDGE_MODEL.findall(configured))))
    records = {
        "server": server_settings(deployment, model_names),
        "server context": recorded({"the server's context length": next(reversed(context), None)}),
        "configured judge": recorded({"the configured judge": judges}, "judge"),
        "judge seed": recorded(
            {"the judges' seed": field_at(launcher, "evaluation.env_vars.JUDGE_SAMPLING_SEED")}, "judge"
        ),
        "Gym version": recorded({"Gym's version": next(iter(_GYM_PIN.findall(configured)), None)}, "version"),
        "opponent": recorded({"the head-to-head opponent": opponent and str(opponent).rstrip("/")}, "anchors"),
    }
    return {name: record for name, record in records.items() if record}


def _grader_version(launcher: Any) -> str | None:
    """A config of format 1 carries the code that grades the user's own tasks. Its comments and layout do not count."""
    source = mapping_at(launcher, "job_files").get(_GRADER)
    if not isinstance(source, str):
        return None
    with suppress(SyntaxError, ValueError):
        source = ast.dump(_WithoutDocstrings().visit(ast.parse(source)))
    return content_id(source)[:8]


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node


def _texts(tree: Any, name: object = "") -> Iterator[tuple[object, str]]:
    """Every text at any depth, with its key."""
    if isinstance(tree, str):
        yield name, tree
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree if isinstance(tree, list) else ()):
        yield from _texts(value, key)
