"""The options that the recipes of `nelcraft new` share: the site, the model under test, and the tasks."""

import json
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any, TypeVar

import click

from nelcraft.base.errors import NelcraftError, NelcraftWarning
from nelcraft.catalog.engines import ENGINES, engine_named
from nelcraft.config.yaml_file import compose_yaml
from nelcraft.planning.benchmarks import DEFAULT_SEED
from nelcraft.serving.model import Model
from nelcraft.tasks.columns import COLUMN_ROLES

Command = TypeVar("Command", bound=Callable[..., Any])


# Dropping one of these would evaluate something other than what the user asked for.
_NEVER_DROPPED = ("checkpoint", "endpoint", "baseline", "engine_args", "vllm_args", "tasks", "references", "against")


class RecipeGroup(click.Group):
    """click keeps only the last value of a repeated option. These commands say so."""

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, recipe, words = super().resolve_command(ctx, args)
        if recipe and not ctx.resilient_parsing:
            _check_repeats(recipe, click.Context(recipe, parent=ctx, info_name=name), words)
        return name, recipe, words


def _check_repeats(recipe: click.Command, context: click.Context, words: list[str]) -> None:
    _, _, given = recipe.make_parser(context).parse_args(list(words))
    for option, count in Counter(given).items():
        if count > 1 and isinstance(option, click.Option) and not (option.multiple or option.is_flag):
            flag = max(option.opts, key=len)
            if option.name in _NEVER_DROPPED:
                several = "; `nelcraft new study` takes several candidates" * (option.name in _NEVER_DROPPED[:2])
                raise NelcraftError(f"{flag} is given {count} times, but takes one value{several}")
            warnings.warn(f"{flag} is given {count} times; only the last value counts", NelcraftWarning, stacklevel=1)


def _json_object(_context: click.Context, _option: click.Parameter, text: str | None) -> dict[str, object] | None:
    try:
        value = None if text is None else json.loads(text)
    except ValueError as error:
        raise click.BadParameter(f"not JSON: {error}") from None
    if text is not None and not isinstance(value, dict):
        raise click.BadParameter("must be a JSON object")
    return value


def _settings(_context: click.Context, _option: click.Parameter, assignments: Sequence[str]) -> dict[str, object]:
    settings = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise click.BadParameter("takes KEY=VALUE, such as cluster.account=research")
        # Only numbers, switches and lists are read as YAML, so that a path or a walltime stays as typed.
        typed = text in ("true", "false") or text.startswith("[") or text.replace(".", "", 1).isdecimal()
        settings[key] = compose_yaml(text, f"--set {key}").plain() if typed and not text.startswith("0") else text
    return settings


def _columns(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> dict[str, str] | None:
    roles = {name.strip(): role.strip() for name, _, role in (text.rpartition("=") for text in given)}
    if "" in roles or len(roles) < len(given) or not set(roles.values()) <= set(COLUMN_ROLES):
        raise click.BadParameter(f"takes NAME=ROLE once for each column; the roles are {', '.join(COLUMN_ROLES)}")
    return roles or None


def _all_of(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def add_to(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add_to


# Each of these is named as the field of Model that it sets.
_WHICH_MODEL = (
    click.option(
        "--checkpoint",
        metavar="MODEL",
        help="The model to serve: a folder or GGUF file as the job's machine sees it, or a Hugging Face id.",
    ),
    click.option("--endpoint", metavar="URL", help="Use a server that is already running. Include /v1."),
    click.option("--name", help="The model's name in requests. [default: the checkpoint's name]"),
)
_MODEL = (
    click.option(
        "--model-config",
        "config_json",
        metavar="FILE",
        help="A copy of the model's config.json, if the checkpoint is only on the cluster.",
    ),
    click.option("--context", type=int, help="Context length in tokens. [default: the checkpoint's, at most 262144]"),
    click.option("--gpus", type=int, help="GPUs for one server. It spans several nodes if one has too few."),
    click.option("--instances", type=int, default=1, help="Copies of the server behind one address."),
    click.option(
        "--engine",
        metavar="NAME",
        help=f"The server: {', '.join(ENGINES)}. [default: llama.cpp for a GGUF file, otherwise vllm]",
    ),
    click.option("--engine-args", default="", metavar="FLAGS", help="More flags for the engine."),
    click.option("--vllm-args", default="", metavar="FLAGS", help="Short for --engine vllm --engine-args FLAGS."),
    click.option("--tool-parser", help="The engine's tool-call parser, for a model that nelcraft does not know."),
    click.option("--reasoning-parser", help="The engine's reasoning parser, or `none` if the model does not reason."),
    click.option("--thinking", metavar="JSON", callback=_json_object, help="Request fields that turn thinking on."),
    click.option(
        "--temperature", type=float, default=1.0, show_default=True, help="The sampling temperature; 0 is greedy."
    ),
    click.option("--top-p", type=float, default=0.95, show_default=True, help="The top-p of nucleus sampling."),
)
_SITE = (
    click.option("--site", metavar="FILE", help="The site profile. [default: ./site.yaml]"),
    click.option(
        "--set",
        "settings",
        metavar="KEY=VALUE",
        multiple=True,
        callback=_settings,
        help="A value of the site profile, such as judge.models=gpt-5.5. Repeatable.",
    ),
)
site_and_model_options = _all_of(*_SITE, *_WHICH_MODEL, *_MODEL)
# For a recipe that names several models in its own way.
site_and_shared_model_options = _all_of(*_SITE, *_MODEL)
task_options = _all_of(
    click.option(
        "--tasks",
        multiple=True,
        metavar="FILE",
        help="Your own questions or logged requests: CSV, JSON, JSONL, Parquet or xlsx. Repeatable.",
    ),
    click.option(
        "--columns",
        multiple=True,
        callback=_columns,
        metavar="NAME=ROLE",
        help=f"What a column of your tasks holds: {', '.join(COLUMN_ROLES)}. Repeatable.",
    ),
    click.option("--system-prompt", metavar="TEXT", help="A system message for each of your own tasks."),
    click.option("--case-sensitive", is_flag=True, help="Letter case counts in the answers to your own tasks."),
    click.option(
        "--grader",
        metavar="NAME",
        help="How your own tasks are graded: auto, exact, number, math, contains, regex, regex:PATTERN, json, "
        "tool-calls or judge. [default: chosen from the answers]",
    ),
    click.option("--resources-server", metavar="NAME", help="The Gym server that grades your own tasks, such as mcqa."),
    click.option(
        "--max-output-tokens",
        type=int,
        help="The longest reply, thinking included. [default: as much as fits the context]",
    ),
    click.option(
        "--seed",
        type=int,
        default=DEFAULT_SEED,
        show_default=True,
        help="Sets the order of the tasks, and the seeds of the requests.",
    ),
    click.option(
        "--concurrency",
        type=int,
        help="How many attempts run at once. [default: 64 for each instance; fewer for llama.cpp]",
    ),
    click.option("--run-model-code", is_flag=True, help="Let a benchmark run the model's code without a sandbox."),
)


def pop_model(options: dict[str, Any]) -> Model:
    """Takes the model's options out of a command's, and leaves the rest."""
    if flags := options.pop("vllm_args"):
        if (engine := options["engine"]) and engine_named(engine) is not ENGINES["vllm"]:
            raise NelcraftError(f"--vllm-args: the engine is {engine}; give its flags with --engine-args")
        options |= {"engine": "vllm", "engine_args": f"{flags} {options['engine_args']}".strip()}
    return Model(**{field.name: options.pop(field.name) for field in fields(Model) if field.name in options})
