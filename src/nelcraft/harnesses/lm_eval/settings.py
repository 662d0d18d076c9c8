"""The model and the settings that a results file records."""

from typing import Any

from nelcraft.harnesses.lm_eval.files import Results
from nelcraft.harnesses.lm_eval.rows import ADDRESS
from nelcraft.model.fields import Fields, mapping_at
from nelcraft.model.settings import Kind, Setting, Settings, recorded

_TASK_KINDS: dict[str, Kind] = {
    "generation_kwargs.*": "sampling",
    "repeats": "sampling",
    **dict.fromkeys(("system_instruction", "chat_template"), "prompt"),
    **dict.fromkeys(("doc_to_*", "description", "*fewshot*", "*_delimiter", "gen_prefix", "use_prompt"), "prompt"),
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
    **dict.fromkeys(("max_length", "max_model_len", "context_length", "truncat*", "think_end_token"), "setup"),
    **dict.fromkeys(("max_gen_toks", "temperature", "top_p", "top_k"), "sampling"),
    **dict.fromkeys(("add_bos_token", "*prefix_token_id", "enable_thinking", "chat_template_args*"), "prompt"),
}
_NAMES_THE_MODEL = ("pretrained", "model", "model_name", "path", "engine")
_NAMES_THE_WEIGHTS = ("revision", "subfolder", "gguf_file", "peft", "delta", "lora_local_path")
_HARMLESS_IN_MODEL = (
    *_NAMES_THE_MODEL,
    *("base_url", "tokenizer", "*cache_dir", "download_dir", "trust_remote_code", "seed", "header*"),
    *("num_concurrent", "max_retries", "timeout", "verify_certificate"),
)


def model_arguments(results: Results) -> Fields:
    """Before 0.4.10 they were saved as they were typed: `name=value,name=value`."""
    given = results.config.get("model_args")
    if isinstance(given, dict):
        return given
    pairs = (pair.partition("=") for pair in str(given or "").split(","))
    return {name.strip(): _typed(value.strip()) for name, equals, value in pairs if equals}


def model_name(results: Results) -> str | None:
    arguments = model_arguments(results)
    name = next((arguments[key] for key in _NAMES_THE_MODEL if arguments.get(key)), results.model_name)
    if not name:
        return None
    # One repository may hold several quantizations.
    return " ".join(map(str, [name, *(arguments[key] for key in _NAMES_THE_WEIGHTS if arguments.get(key))]))


def checkpoint_of(results: Results) -> str | None:
    """Known only where lm-eval loaded the weights itself."""
    arguments = model_arguments(results)
    return model_name(results) if "pretrained" in arguments and "base_url" not in arguments else None


def settings_of(results: Results, task: str, figure: str) -> Settings:
    settings: Settings = {}
    if config := results.configs.get(task):
        metric, _, filter_name = figure.partition(",")
        described = config | {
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
        settings["task"] = _without_addresses(
            recorded(described, "tasks", kinds=_TASK_KINDS, ignored=_HARMLESS_IN_TASK)
        )
    elif results.config:
        # Version 0.3 has no configs.
        described = {"version": results.versions.get(task), "num_fewshot": results.config.get("num_fewshot")}
        settings["task"] = recorded(described, "tasks", kinds=_TASK_KINDS)
    if results.config:
        arguments = model_arguments(results) | {"backend": results.config.get("model")}
        settings["model and context"] = recorded(arguments, "server", kinds=_MODEL_KINDS, ignored=_HARMLESS_IN_MODEL)
    if results.max_length:
        settings["context"] = recorded({"the context length": results.max_length})
    if results.lm_eval_version:
        settings["version"] = recorded({"lm-eval's version": results.lm_eval_version}, "version")
    return settings


def temperature_of(config: Fields) -> float | None:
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
