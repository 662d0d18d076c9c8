"""Values that have the right type, but that the launcher, the server or the job would reject."""

import re
from collections.abc import Callable, Iterator

from nelcraft.checkpoints import limits
from nelcraft.config.inputs import CHAT_ROUTE, PlainKind, unfit_characters, url_problem
from nelcraft.config.resolve import holes
from nelcraft.config.text import UNKNOWN_PART, Text
from nelcraft.config.tree import Node
from nelcraft.launcher.lint.linted_config import LintedConfig
from nelcraft.launcher.lint.rule import PARAMS_BLOCK, Hit, rule

# These break the launcher's script for certain. Other unusual characters may pass.
_SHELL_SYNTAX = set(" \t\n'\"`;&|()<>\\")
# The job's shell expands a variable, which users do on purpose.
_SHELL_VARIABLE = re.compile(r"\$\{\w+\}|\$\w+|\$\([^()]*\)")
_SERVER_COUNTS = ("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size", "port")


@rule("unsafe-character", "error", "execution")
def unsafe_character(linted: LintedConfig) -> Iterator[Hit]:
    """The launcher pastes names and paths unquoted into its batch script and into a comma-separated list of mounts, so
    a space or shell syntax in them breaks the job. Other characters that `nelcraft new` refuses are warnings.

    Before:
        output_dir: /shared/my runs
    After:
        output_dir: /shared/my-runs
    """
    for text, pasted_as in _pasted_values(linted) if linted.executor == "slurm" else ():
        kind = "local path" if linted.is_for_this_machine and pasted_as == "path" else pasted_as
        unfit = unfit_characters(UNKNOWN_PART.sub("x", _SHELL_VARIABLE.sub("x", text)), kind)
        if unfit and "${" not in _SHELL_VARIABLE.sub("", text) and "???" not in text:
            message = (
                f"this value holds {', '.join(map(repr, unfit))}, but the launcher pastes it unquoted into a script"
            )
            fix = "rename it, or make a link with a plainer path" if kind == "path" else "use a plainer name"
            is_certain = _SHELL_SYNTAX & set(unfit) or (kind == "path" and "," in unfit)
            yield Hit(text.at(), message, fix).as_warning_if(not is_certain)


def _pasted_values(linted: LintedConfig) -> Iterator[tuple[Text, PlainKind]]:
    execution = linted.root.get("execution")
    yield from ((execution.get(key).text, "word") for key in ("hostname", "username", "account"))
    for partitions in (execution.get("partition").text, execution.get("cpu_partition").text):
        yield partitions.replaced(re.finditer(",", partitions), "-"), "word"  # Slurm takes a list
    yield execution.get("output_dir").text, "path"
    for path, mount in execution.get("mounts").walk():
        if mount.key and mount.text and len(path) > 1 and not any(holes(path, mount.key)):
            yield from ((mount.key, "path"), (mount.text, "name"))
    for server in linted.config.servers:
        yield from ((server.node.get(key).text, "path") for key in ("checkpoint_path", "model_file"))
        yield from ((server.node.get(key).text, "name") for key in ("image", "served_model_name", "hf_model_handle"))
    yield from ((job.node.get("container").text, "name") for job in linted.config.jobs)
    if linted.template_name:
        yield linted.root.get("target", "api_endpoint", "model_id").text, "name"
        for path, node in linted.own_section.walk():
            if path and re.fullmatch(r"(?:judge|user)_models?|sandbox_image", path[0]):
                yield node.text, "name"
            elif path[:-1] == ("references",) and node.key:
                yield node.key, "word"


@rule("empty-value", "error", "execution")
def empty_value(linted: LintedConfig) -> Iterator[Hit]:
    """A required setting that is left empty reaches Slurm or the server as the word `None`. So does an empty setting
    that `${...}` pastes into a longer text, which is only a warning in a config that `nelcraft new` did not write.

    Before:
        account:
    After:
        account: research
    """
    execution = linted.root.get("execution")
    keys = ["output_dir", *["hostname", "username", "account", "partition", "walltime"] * (linted.executor == "slurm")]
    required = [execution.get(key) for key in keys]
    required += [server.node.get(key) for server in linted.config.servers for key in ("served_model_name", "image")]
    if linted.template_name:
        required += [linted.root.get("export", "mlflow", "tracking_uri"), linted.root.get("gdpval", "concurrency")]
        required += [linted.root.get("suite", key) for key in ("judge_model", "user_model")]
    if linted.executor == "lepton" or linted.template:
        return
    empty = {node.key_at: node for node in required if node.present and node.value in (None, "")}
    yield from (Hit(at, f"`{node.key}` is empty, but the job needs it", "set it") for at, node in empty.items())
    for path, target, _ in linted.config.resolution.references:
        node = linted.root.get(*target)
        is_pasted = (
            "None" in linted.root.get(*path).text and f"${{{'.'.join(target)}}}" in linted.written.get(*path).text
        )
        if is_pasted and node.present and node.value is None and node.key_at not in empty:
            message = f"`{node.key}` is empty, so the text that refers to it gets the word `None`"
            is_the_users = linted.written.get(*path).written.origin().verbatim
            if linted.template_name or is_the_users:
                yield Hit(node.key_at, message, "set it").as_warning_if(not linted.template_name)


@rule("out-of-range", "error", PARAMS_BLOCK)
def out_of_range(linted: LintedConfig) -> Iterator[Hit]:
    """A temperature must be between 0 and 2, and `top_p` above 0 and at most 1. Counts of tokens, requests, repeats,
    GPUs and nodes must be at least 1. Otherwise the job fails only after it has waited in the queue.

    Before:
        top_p: 95
    After:
        top_p: 0.95
    """
    for node, problem_of in _ranges(linted):
        is_number = isinstance(node.value, int | float) and not isinstance(node.value, bool)
        if is_number and (problem := problem_of(node.value)):
            # A harness that scores log probabilities generates nothing.
            may_be_meant = node.key == "max_new_tokens" and not linted.template_name
            yield Hit(node.at, f"`{node.key}` {problem}").as_warning_if(may_be_meant)


def _count_problem(number: float) -> str | None:
    return None if number >= 1 else "must be at least 1"


def _task_count_problem(number: float) -> str | None:
    return None if number >= 1 and number % 1 == 0 else "must be a whole number of tasks, at least 1"


def _limit_problem(number: float) -> str | None:
    """Some harnesses take a fraction of the tasks."""
    return None if number > 0 else "must be above 0, or null for all tasks"


def _ranges(linted: LintedConfig) -> Iterator[tuple[Node, Callable[[float], str | None]]]:
    for job in linted.config.jobs:
        yield job.params.get("temperature"), limits.temperature_problem
        # Outside the templates, a top_p of 0 is a common way to ask for greedy decoding.
        if job.params.get("top_p").value or linted.template_name:
            yield job.params.get("top_p"), limits.top_p_problem
        yield (
            job.params.get("limit_samples"),
            _task_count_problem if linted.template_name in ("gym", "gdpval") else _limit_problem,
        )
        yield from (
            (job.params.get(key), _count_problem) for key in ("max_new_tokens", "parallelism", "request_timeout")
        )
        yield from ((job.params.get("extra", key), _count_problem) for key in ("num_repeats", "n_samples"))
    yield linted.root.get("execution", "num_nodes"), _count_problem
    for server in linted.config.servers:
        yield from ((server.node.get(key), _count_problem) for key in _SERVER_COUNTS)
        yield server.node.get("gpu_memory_utilization"), limits.top_p_problem


@rule("bad-url", "error")
def bad_url(linted: LintedConfig) -> Iterator[Hit]:
    """An endpoint's URL must start with `http://` or `https://`. In a config from `nelcraft new`, it also has no login
    and no query. The model's URL ends in `/chat/completions`, and that of a judge or user simulator stops before it.

    Before:
        target: {api_endpoint: {url: llm.example.com/v1/chat/completions}}
    After:
        target: {api_endpoint: {url: "https://llm.example.com/v1/chat/completions"}}
    """
    model = linted.root.get("target", "api_endpoint", "url")
    own = [linted.own_section.get(key) for key in ("judge_url", "user_url")]
    for node in (node for node in (model, *own) if node.text and node.known):
        unfit = unfit_characters(node.text, "url")
        if unfit and linted.template_name:
            yield Hit(node.at, f"this URL holds {', '.join(map(repr, unfit))}, which the job's scripts cannot pass on")
        elif not unfit and (problem := url_problem(node.text)):
            yield Hit(node.at, f"`{node.key}` {problem}")
        elif linted.template_name and (node is model) != node.text.rstrip("/").endswith(CHAT_ROUTE):
            verb = "must end" if node is model else "must not end"
            yield Hit(node.at, f"`{node.key}` {verb} in {CHAT_ROUTE}").as_warning_if(node is not model)
