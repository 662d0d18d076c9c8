"""The model and the settings that a results file records."""

import os
import re
from dataclasses import replace
from typing import Any

from nelcraft.base.redaction import without_keys
from nelcraft.model.fields import Fields, mapping_at
from nelcraft.model.run import Run
from nelcraft.model.settings import TOKEN_LIMITS, Kind, Setting, Settings, recorded
from nelcraft.readers.lm_eval.files import Results
from nelcraft.readers.lm_eval.rows import ADDRESS

_TASK_KINDS: dict[str, Kind] = {
    "generation_kwargs.*": "sampling",
    "repeats": "sampling",
    **dict.fromkeys(("chat_template", "doc_to_text", "fewshot_config.*", "fewshot_split"), "template"),
    **dict.fromkeys(("system_instruction", "apply_chat_template", "description", "*fewshot*"), "prompt"),
    **dict.fromkeys(("doc_to_*", "*_delimiter", "gen_prefix", "use_prompt"), "prompt"),
}
_HARMLESS_IN_TASK = (
    # Names. `metadata` repeats the model's arguments.
    *("task", "task_alias", "tag", "group", "group_alias", "metadata.*"),
    # Where the data came from. The documents themselves are compared.
    *("dataset_path", "dataset_kwargs.*"),
    # Copies of the task's own settings, which later versions add.
    *("fewshot_config.doc_to_*", "fewshot_config.*_delimiter", "fewshot_config.gen_prefix"),
    *("fewshot_config.split", "fewshot_config.process_docs"),
    *("unsafe_code", "should_decontaminate", "doc_to_decontamination_query"),
    # Other figures may come and go. The chosen figure's own entries are compared.
    *("metric_list", "filter_list"),
)
_MODEL_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("max_length", "truncat*", "think_end_token"), "setup"),
    **dict.fromkeys(("temperature", "top_p", "top_k"), "sampling"),
    **dict.fromkeys(("add_bos_token", "*prefix_token_id", "enable_thinking", "chat_template_args*"), "prompt"),
}
_CONTEXT_LENGTHS = ("max_length", "max_model_len", "context_length")
# What lm-eval's backends use when nothing sets a limit on output tokens.
_USUAL_TOKEN_LIMIT = 256
# A comma inside brackets or quotes does not end an argument.
_ARGUMENT = re.compile(r"""(?:\{(?:[^{}]|\{[^{}]*\})*\}|\[[^][]*\]|"[^"]*"|[^,])+""")
_NAMES_THE_MODEL = ("pretrained", "model", "model_name", "path", "engine")
_NAMES_THE_WEIGHTS = ("revision", "subfolder", "gguf_file", "peft", "delta", "lora_local_path")
_HARMLESS_IN_MODEL = (
    *_NAMES_THE_MODEL,
    # These are compared under one name.
    *("max_model_len", "context_length", "max_gen_toks"),
    *("base_url", "tokenizer", "*cache_dir", "download_dir", "trust_remote_code", "seed", "header*"),
    *("num_concurrent", "max_retries", "timeout", "verify_certificate"),
)


def with_settings(run: Run, results: Results, figure: str) -> Run:
    """For the run of one task."""
    arguments, cache = _model_arguments(results), results.config.get("use_cache")
    model = _model_name(results, arguments)
    return replace(
        run,
        model=model,
        # Known only where lm-eval loaded the weights itself.
        checkpoint=model if "pretrained" in arguments and "base_url" not in arguments else None,
        settings=_settings(results, arguments, run.benchmark, figure),
        temperature=_temperature(results.configs.get(run.benchmark, {})),
        version=str(results.lm_eval_version) if results.lm_eval_version else None,
        # lm-eval finds a response in its cache by the request alone, whichever model it runs.
        cache=os.path.normpath(str(cache)) if cache else None,
    )


def _model_arguments(results: Results) -> Fields:
    """Before 0.4.10 they were saved as they were typed: `name=value,name=value`."""
    given = results.config.get("model_args")
    if isinstance(given, dict):
        return given
    pairs = (pair.partition("=") for pair in _ARGUMENT.findall(str(given or "")))
    return {name.strip(): _typed(value.strip()) for name, equals, value in pairs if equals}


def _model_name(results: Results, arguments: Fields) -> str | None:
    name = next((arguments[key] for key in _NAMES_THE_MODEL if arguments.get(key)), results.model_name)
    if not name:
        return None
    # One repository may hold several quantizations.
    return " ".join(
        map(str, [without_keys(name), *(arguments[key] for key in _NAMES_THE_WEIGHTS if arguments.get(key))])
    )


def _settings(results: Results, arguments: Fields, task: str, figure: str) -> Settings:
    settings: Settings = {}
    if config := results.configs.get(task):
        metric, _, filter_name = figure.partition(",")
        described = config | {
            "generation_kwargs": _generation(config, arguments),
            "version": results.versions.get(task),
            "metric": entry_of(config, "metric_list", "metric", metric),
            "filter": entry_of(config, "filter_list", "name", filter_name).get("filter"),
        }
        if config.get("num_fewshot"):
            described["fewshot_as_multiturn"] = results.fewshot_as_multiturn or None
        else:
            described = {name: value for name, value in described.items() if "fewshot" not in name}
            described["num_fewshot"] = 0
        described |= {"system_instruction": results.system_instruction, "chat_template": results.chat_template}
        described["apply_chat_template"] = bool(results.chat_template) or None
        settings["task"] = _without_addresses(
            recorded(described, "tasks", kinds=_TASK_KINDS, ignored=_HARMLESS_IN_TASK)
        )
    elif results.config:
        # Version 0.3 has no configs.
        described = {"version": results.versions.get(task), "num_fewshot": results.config.get("num_fewshot")}
        settings["task"] = recorded(described, "tasks", kinds=_TASK_KINDS)
    context = next(filter(None, map(arguments.get, _CONTEXT_LENGTHS)), None)
    if results.config:
        # Old versions record a context length only where it was set, so there its absence is a setting too.
        model = arguments | {
            "backend": results.config.get("model"),
            "max_length": None if results.max_length else context,
        }
        settings["model and context"] = recorded(model, "server", kinds=_MODEL_KINDS, ignored=_HARMLESS_IN_MODEL)
    if results.max_length:
        # A server's backend records one token less than it was given.
        settings["context"] = recorded({"the context length": context or results.max_length})
    if results.lm_eval_version:
        settings["version"] = recorded({"lm-eval's version": results.lm_eval_version}, "version")
    return settings


def _generation(config: Fields, arguments: Fields) -> Fields | None:
    """With the token limit that applies, wherever and under whichever name it was set."""
    if config.get("output_type") not in (None, "generate_until"):
        return None
    given = mapping_at(config, "generation_kwargs")
    limit = next(filter(None, map(given.get, TOKEN_LIMITS)), arguments.get("max_gen_toks") or _USUAL_TOKEN_LIMIT)
    stops = given.get("until")
    rest = {name: value for name, value in given.items() if name not in TOKEN_LIMITS}
    return rest | {
        "max_gen_toks": limit,
        "until": sorted(set(map(str, stops))) if isinstance(stops, list) else stops and [stops],
    }


def _temperature(config: Fields) -> float | None:
    """0 for a task that samples nothing."""
    if config.get("output_type") in ("multiple_choice", "loglikelihood", "loglikelihood_rolling"):
        return 0.0
    sampling = mapping_at(config, "generation_kwargs")
    temperature = sampling.get("temperature", 0.0 if sampling and not sampling.get("do_sample") else None)
    return float(temperature) if isinstance(temperature, int | float) else None


def entries_of(config: Fields, listing: str) -> list[Fields]:
    entries = config.get(listing)
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


def entry_of(config: Fields, listing: str, key: str, name: str) -> Fields:
    return next((entry for entry in entries_of(config, listing) if entry.get(key) == name), {})


def _without_addresses(settings: dict[str, Setting]) -> dict[str, Setting]:
    return {name: Setting(kind, ADDRESS.sub("", value)) for name, (kind, value) in settings.items()}


def _typed(text: str) -> Any:
    return {"true": True, "false": False, "none": None}.get(text.lower(), text)
