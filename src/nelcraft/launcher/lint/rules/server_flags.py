"""The flags of the serving engine, and what the model allows."""

import re
from collections.abc import Iterator

from nelcraft.catalog.engines import ENGINES, INSTALLED, ParserRole, flag_number
from nelcraft.checkpoints import limits
from nelcraft.config.spelling import did_you_mean, misspelling_of
from nelcraft.config.text import is_known
from nelcraft.launcher.lint.linted_config import LintedConfig
from nelcraft.launcher.lint.rule import Hit, line_of, rule
from nelcraft.launcher.lint.server_command import PARALLEL_FLAGS, Flag, ServerCommand, is_default
from nelcraft.launcher.lint.shell.state import MAYBE

_PARSER_ROLES: tuple[ParserRole, ...] = ("tool_parser", "reasoning_parser")
_ONE_HYPHEN = "this flag does not start with two hyphens"
_SHARES = ("gpu-memory-utilization", "mem-fraction-static")
_COUNTS = ("context", "sequences", *PARALLEL_FLAGS)
# These may be given several times, or their values merge.
_REPEATABLE = re.compile(r"middleware|override-(?:kv|tensor)|lora.*|.*-(?:config|kwargs|overrides)")


@rule("unknown-flag", "error", "deployment")
def unknown_flag(linted: LintedConfig) -> Iterator[Hit]:
    """The server does not start with a flag or a parser that it does not know. The names are those of the vLLM and
    SGLang versions that nelcraft pins. With another image, a name that is no obvious misspelling is only a warning.
    In a config for this machine, such a flag is left to `new` and preflight, which ask the installed engine.
    TensorRT-LLM and llama.cpp are checked only for misspelled common flags and for other engines' flags.

    Before:
        extra_args: --max-model-length 262144
    After:
        extra_args: --max-model-len 262144
    """
    for command in linted.server_commands:
        for flag in command.given:
            if flag.written.origin().verbatim and is_known(flag.name):
                yield from _unknown_name(command, flag)
                yield from _missing_dashes(command, flag)
        has_plugin = any(name.endswith("parser-plugin") for name in command.flags)
        for role in () if has_plugin else _PARSER_ROLES:
            parser, known = command.text(role), command.engine.parsers(role)
            if parser and known and parser not in known | {command.engine.any_parser}:
                own_name = command.engine.parser_name(role, parser)
                hint = (
                    f"; it calls that one `{own_name}`" if own_name in known - {"auto"} else did_you_mean(parser, known)
                )
                message = f"{_version(command)} has no {role.replace('_', ' ')} `{parser}`{hint}"
                yield Hit(parser.at(), message).as_warning_if(
                    not (_is_pinned(command) or misspelling_of(parser, known))
                )


def _version(command: ServerCommand) -> str:
    return f"{command.engine.title} {command.engine.package.partition('==')[2]}".strip()


def _is_pinned(command: ServerCommand) -> bool:
    return bool(command.engine.package) and command.server.node.get("image").text == command.engine.image


def _unknown_name(command: ServerCommand, flag: Flag) -> Iterator[Hit]:
    engine, written = command.engine, flag.written.removesuffix(MAYBE)
    accepts = engine.accepts(written)
    if engine.role_of(written):
        return
    if len(written) > 4 and f"-{written}".replace("_", "-") in engine.known.flags:
        yield Hit(flag.written.at(), _ONE_HYPHEN, f"write `-{written}`")
    if not written.startswith("--"):
        return
    role = next(filter(None, (other.role_of(written) for other in ENGINES.values())), None)
    own = engine.flags.get(role, [""])[0] if role else ""
    if accepts:
        for full in engine.completions(written)[:1]:
            message = f"{engine.title} has no flag `{written}`, and takes it as short for `{full}`"
            yield Hit(flag.written.at(), message, f"write `{own or full}`", severity="warning")
        return
    known = engine.known.flags - {"--"} or {spelling for spellings in engine.flags.values() for spelling in spellings}
    meant = misspelling_of(written, known) if accepts is False or len(written) > 12 else None
    # Without a list of all its flags, only those that are certainly another engine's count.
    is_foreign = role in ("context", "sequences") or (
        role is not None and not engine.splits_tensors and "parser" in role
    )
    if meant or is_foreign or (accepts is False and command.server.node.get("image").text != INSTALLED):
        hint = f"; did you mean `{meant or own}`?" if meant or own else did_you_mean(written, known)
        hit = Hit(flag.written.at(), f"{_version(command)} has no flag `{written}`{hint}")
        yield hit.as_warning_if(not (meant or is_foreign or _is_pinned(command)))


def _missing_dashes(command: ServerCommand, flag: Flag) -> Iterator[Hit]:
    for word in flag.values[0 if flag.is_switch else 1 :]:
        name = word.lstrip("\u2013\u2014").partition("=")[0]
        if "-" in name and f"--{name}" in command.engine.known.flags:
            yield Hit(word.at(), _ONE_HYPHEN, f"write `--{name}`")


@rule("flag-value", "error", "deployment")
def flag_value(linted: LintedConfig) -> Iterator[Hit]:
    """The server does not start when a flag lacks its value, or has one that it cannot take. Lint checks the common
    flags: counts, parsers, the share of GPU memory and the type of the KV cache.

    Before:
        extra_args: --gpu-memory-utilization 90
    After:
        extra_args: --gpu-memory-utilization 0.9
    """
    for command in linted.server_commands:
        for flag in (flag for flag in command.given if flag.written.origin().verbatim):
            role = command.engine.role_of(flag.written)
            if not flag.values and (role in (*_COUNTS, *_PARSER_ROLES, "cache_type") or flag.name == "quantization"):
                yield Hit(flag.written.at(), f"`{flag.written}` has no value", "add one, or delete the flag")
            # A value that comes from another setting is checked there.
            for value in (it for it in flag.values[:1] if is_known(it) and it.origin().scalar.value != it):
                if role in _COUNTS and flag_number(value) is None and value not in ("-1", "auto", "None"):
                    yield Hit(value.at(), f"`{flag.written}` takes a whole number")
                elif flag.name in _SHARES and not re.fullmatch(r"0?\.\d*[1-9]\d*|1(?:\.0*)?", value):
                    yield Hit(value.at(), f"`{flag.written}` must be above 0 and at most 1")
                elif role == "cache_type" and (known := command.engine.known.cache_types) and value not in known:
                    message = f"{_version(command)} has no KV cache type `{value}`{did_you_mean(value, known)}"
                    yield Hit(value.at(), message).as_warning_if(not _is_pinned(command))


@rule("ineffective-flag", "warning", "deployment")
def ineffective_flag(linted: LintedConfig) -> Iterator[Hit]:
    """When a flag is given twice, the last value wins, so editing the first has no effect. Nor has a default for
    sampling that every request replaces. vLLM ignores a tool parser without `--enable-auto-tool-choice`, and refuses to
    start with that switch alone, which is an error.

    Before:
        extra_args: --max-num-seqs 64 --max-num-seqs 32
    After:
        extra_args: --max-num-seqs 32
    """
    for command in linted.server_commands:
        yield from _repeated_flags(command)
        yield from _unused_sampling(linted, command)
        missing = command.missing_tool_flags
        is_reported = command in linted.policy_commands and _calls_tools(linted)
        if command.engine.tool_args and len(missing) == 1 and linted.is_complete and not is_reported:
            lacks_parser = "tool_parser" not in command.flags
            message = "the server does not start" if lacks_parser else "the tool parser has no effect"
            yield Hit(
                command.at, f"{message} without {missing[0]}", "add it", severity="error" if lacks_parser else None
            )


def _repeated_flags(command: ServerCommand) -> Iterator[Hit]:
    seen: dict[str, Flag] = {}
    for flag in command.given:
        role = command.engine.role_of(flag.written)
        key = role if role in ("context", "sequences") or (role and role.endswith("parallel")) else flag.name
        earlier, seen[key] = seen.get(key), flag
        if not (earlier and earlier.values and flag.values) or _REPEATABLE.fullmatch(key):
            continue
        first, last = earlier.values[0], flag.values[0]
        # Overriding one of the launcher's defaults is fine.
        is_the_users = not is_default(command.server, earlier.written) or first.origin().scalar.value == first
        if first != last and is_the_users and is_known(first + last + earlier.written + flag.written):
            at = flag.written.at()
            message = f"this `{flag.written}` replaces the value at {line_of(first.at(), at)}, which has no effect"
            yield Hit(at, message, "keep only one of the two")


def _unused_sampling(linted: LintedConfig, command: ServerCommand) -> Iterator[Hit]:
    defaults = command.text("override-generation-config") if command in linted.policy_commands else None
    for name, value in re.findall(r'"(temperature|top_p)": *([\d.]+)', defaults or ""):
        sent = [job.params.get(name).value for job in linted.config.jobs]
        if (
            defaults
            and sent
            and all(isinstance(it, int | float) and f"{float(it)}" != value != f"{it:g}" for it in sent)
        ):
            message = f"this `{name}` has no effect, because each request sets its own"
            yield Hit(defaults.at(), message, f"change `params.{name}` instead")


def _calls_tools(linted: LintedConfig) -> bool:
    return bool(linted.generating_gdpval_runs) or any(it.tools for it in linted.served_benchmarks)


@rule("model-limit", "error", "deployment")
def model_limit(linted: LintedConfig) -> Iterator[Hit]:
    """The checks that `nelcraft new` makes on a model also apply after an edit: its tensor parallel size, context, KV
    cache type and weight format. A chat template that hides the tools is a warning. The facts come from the checkpoint
    if it is on this machine, or from the comment that `new` wrote. Otherwise only the model's family is known, from its
    name.

    Before:
        checkpoint_path: /shared/models/DeepSeek-V4-Flash
    After:
        checkpoint_path: /shared/models/DeepSeek-V4-Flash
        extra_args: --kv-cache-dtype fp8
    """
    facts, family = linted.model
    for folder in (server.node.get("checkpoint_path") for server in linted.config.servers):
        if folder.text.lower().endswith((".gguf", ".safetensors")) and linted.executor == "slurm":
            fix = "name its folder; for a GGUF file, use `nelcraft new --engine llama.cpp`"
            yield Hit(folder.at, "the launcher mounts only a folder as the checkpoint", fix, severity="warning")
    for command in linted.policy_commands:
        engine, size, context = command.engine, command.text("tensor_parallel"), command.text("context")
        spreads_experts = engine.expert_args.partition(" ")[0].lstrip("-").replace("_", "-") in command.flags
        gpus = command.number("tensor_parallel") or 1
        if size and (problem := limits.tensor_parallel_problem(facts.shape, gpus, expert_parallel=spreads_experts)):
            yield Hit(size.at(), problem, "choose another tensor parallel size")
        is_extended = "config_override" in command.flags or any("ALLOW" in name for name in command.server.env_vars)
        if context and not is_extended and (problem := limits.context_problem(facts, command.context or 0)):
            yield Hit(context.at(), problem, "lower the context").as_warning_if(not command.sees_all)
        model = command.text("model")
        if engine.weights == "gguf" and model and re.fullmatch(r"(?i)/checkpoint.*(?<!\.gguf)", model):
            yield Hit(model.at(), f"{engine.title} needs a .gguf file", "name one in `deployment.model_file`")
        if not (command.sees_all and linted.is_complete):
            continue
        if problem := limits.cache_type_problem(engine, family, command.text("cache_type")):
            yield Hit(command.at, problem, "add that flag")
        hides_tools = "chat_template" not in command.flags and limits.tool_template_problem(family, facts)
        if hides_tools and _calls_tools(linted):
            fix = limits.needs_of(engine, family).tool_args
            yield Hit(
                command.at, hides_tools, f"add `{fix}`" if fix else "pass a chat template that does", severity="warning"
            )
