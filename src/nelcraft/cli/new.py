"""`nelcraft new`: the options that its recipes share, and a subcommand for each recipe."""

import json
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any, TypeVar, get_type_hints

import click
import msgspec

from nelcraft.base.errors import ExitCode, NelcraftError, NelcraftWarning
from nelcraft.catalog import lm_eval
from nelcraft.catalog.benchmarks import BENCHMARKS, CATALOG, DEFAULT_SET, GDPVAL, SETS
from nelcraft.catalog.engines import ENGINES, engine_named
from nelcraft.cli.output import finish, format_option, note, parse_repeats
from nelcraft.config.yaml_file import compose_yaml
from nelcraft.launcher.writing.gdpval import new_gdpval
from nelcraft.launcher.writing.gym import new_gym
from nelcraft.launcher.writing.suite import new_suite
from nelcraft.model.problems import has_error
from nelcraft.planning.benchmarks import DEFAULT_SEED
from nelcraft.report.launch import new_as_text
from nelcraft.report.study import plan_as_text
from nelcraft.serving.model import Model
from nelcraft.study.file import SETTINGS, Study, types_of
from nelcraft.study.new import new_study
from nelcraft.tasks.columns import COLUMN_ROLES

Command = TypeVar("Command", bound=Callable[..., Any])


# Dropping one of these would evaluate something other than what the user asked for.
_NEVER_DROPPED = ("checkpoint", "endpoint", "baseline", "engine_args", "vllm_args", "tasks", "references", "against")
_SETS = "\n".join(f"  {name:<10} {' '.join(members)}" for name, members in SETS.items() if name != "all")
_SUITE_EPILOG = f"Benchmarks: {', '.join([*BENCHMARKS, GDPVAL])}.\n\n\b\nSets, besides `all`:\n{_SETS}"
_ON_GYM = ", ".join(name for name, known in CATALOG.items() if known.gym and name != GDPVAL)


class _RecipeGroup(click.Group):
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
_site_and_model_options = _all_of(*_SITE, *_WHICH_MODEL, *_MODEL)
# For a recipe that names several models in its own way.
_site_and_shared_model_options = _all_of(*_SITE, *_MODEL)
_task_options = _all_of(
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


def _pop_model(options: dict[str, Any]) -> Model:
    """Takes the model's options out of a command's, and leaves the rest."""
    if flags := options.pop("vllm_args"):
        if (engine := options["engine"]) and engine_named(engine) is not ENGINES["vllm"]:
            raise NelcraftError(f"--vllm-args: the engine is {engine}; give its flags with --engine-args")
        options |= {"engine": "vllm", "engine_args": f"{flags} {options['engine_args']}".strip()}
    return Model(**{field.name: options.pop(field.name) for field in fields(Model) if field.name in options})


@click.group("new", cls=_RecipeGroup, short_help="Write a study, or a config for one model.")
def recipes() -> None:
    """Write a study or a config from the site profile, the model's files and your options. Nothing is launched."""


def new_command() -> click.Command:
    return recipes


@recipes.command(short_help="GDPVal: 220 office tasks, graded by a judge.")
@_site_and_model_options
@click.option(
    "--mode",
    type=click.Choice(["rubric", "comparison"]),
    help="Grade against a rubric, or compare with other models. [default: rubric, unless there are references]",
)
@click.option("--references", metavar="FILE", help="A file that lists reference models, to get an Elo rating.")
@click.option("--against", metavar="RUN", help="Judge head to head with this finished baseline run.")
@click.option("--rejudge", metavar="RUN", help="Grade this run's deliverables again; no model runs.")
@click.option("--concurrency", type=int, help="How many tasks run at once. [default: 32 for each instance]")
@click.option("--here", is_flag=True, help="Write it for `launch --here` on this machine, with no cluster settings.")
@click.option("-o", "--output", default="gdpval.yaml", show_default=True, metavar="FILE", help="The config to write.")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@format_option
def gdpval(output_format: str, **options: Any) -> None:
    """Write a GDPVal config. Whatever is missing is listed in one message, so start with what you know."""
    model = _pop_model(options)
    report = new_gdpval(model=model, **options)
    finish(report, output_format, new_as_text, ExitCode.FINE if report.passed else ExitCode.PROBLEM)


@recipes.command(
    short_help="Any NeMo Gym benchmark, or your own questions and answers.",
    epilog=f"Benchmarks in nelcraft's catalog: {_ON_GYM}. Any other name that `gym list benchmarks` shows works too.",
)
@click.argument("benchmarks", nargs=-1, metavar="[BENCHMARK]...")
@_task_options
@_site_and_model_options
@click.option("--repeats", type=int, help="Attempts at each task. [default: the benchmark's; 1 for your own tasks]")
@click.option("--here", is_flag=True, help="Write it for `launch --here` on this machine, with no site profile.")
@click.option("-o", "--output", default="gym.yaml", show_default=True, metavar="FILE", help="The config to write.")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@format_option
def gym(benchmarks: Sequence[str], output_format: str, **options: Any) -> None:
    """Write a config that runs Gym benchmarks, your own tasks, or both, in one job with one model server.

    \b
    nelcraft new gym gpqa aime --checkpoint /models/acme-fp8
    nelcraft new gym --tasks questions.csv --checkpoint model.gguf --here
    """
    model = _pop_model(options)
    report = new_gym(benchmarks, model=model, **options)
    finish(report, output_format, new_as_text, ExitCode.FINE if report.passed else ExitCode.PROBLEM)


@recipes.command(short_help="Benchmarks in NVIDIA's harness images, one Slurm job for each.", epilog=_SUITE_EPILOG)
@click.argument("benchmarks", nargs=-1, metavar="[SET|BENCHMARK]...")
@_site_and_model_options
@click.option(
    "--baseline", metavar="MODEL", help="The unquantized model, as a checkpoint or a URL. It gets its own configs."
)
@click.option(
    "--baseline-name", metavar="NAME", help="The baseline's name in requests. [default: the checkpoint's name]"
)
@click.option(
    "--without", multiple=True, metavar="BENCHMARK", help="A benchmark to leave out, such as gdpval. Repeatable."
)
@click.option("--max-output-tokens", type=int, help="The longest response. [default: 65536, at most half the context]")
@click.option("-o", "--output", default="suite.yaml", show_default=True, metavar="FILE", help="The candidate's config.")
@click.option("--force", is_flag=True, help="Replace the files that exist.")
@format_option
def suite(benchmarks: tuple[str, ...], output_format: str, **options: Any) -> None:
    """Write a config for the sets and benchmarks named, by default the set `aa`.

    GDPVal gets a config of its own, suite-gdpval.yaml. With --baseline there are also suite-baseline.yaml and
    suite-baseline-gdpval.yaml, which differ from the candidate's only in the model and in any flag that quantizes it.
    """
    model = _pop_model(options)
    report = new_suite(benchmarks=benchmarks or DEFAULT_SET, model=model, **options)
    finish(report, output_format, new_as_text, ExitCode.FINE if report.passed else ExitCode.PROBLEM)


def _prices(_context: click.Context, _option: click.Parameter, given: Sequence[str]) -> dict[str, float] | None:
    try:
        return {name: float(price) for name, price in (text.split("=") for text in given)} or None
    except ValueError:
        raise click.BadParameter("give NAME=NUMBER with no `$`, such as gpu_hour=2.5") from None


@recipes.command(
    short_help="A baseline and its candidates on the same benchmarks, with the cost and the chance of a PASS.",
    epilog=f"Sets: {', '.join([*lm_eval.SETS, *SETS])}. With no benchmark and no --tasks, the set is "
    f"`{lm_eval.DEFAULT_SET}`, or `{DEFAULT_SET}` if the site profile has a judge. Any Gym benchmark works too, and so "
    f"does any lm-eval task, as in {lm_eval.PREFIX}gsm8k.",
)
@click.argument("benchmarks", nargs=-1, metavar="[SET or BENCHMARK]...")
@click.option("--baseline", required=True, metavar="MODEL", help="The original model, or a run or study to reuse.")
@click.option(
    "--candidate",
    "candidates",
    required=True,
    multiple=True,
    metavar="MODEL",
    help="A model to compare with the baseline. Repeatable.",
)
@click.option("--without", multiple=True, metavar="BENCHMARK", help="Leave this benchmark out of a set. Repeatable.")
@click.option(
    "--repeats", multiple=True, callback=parse_repeats, metavar="[BENCHMARK=]N", help="Attempts at each task."
)
@click.option("--price", "prices", multiple=True, callback=_prices, metavar="NAME=N", help=SETTINGS["prices"].text)
@_task_options
@_site_and_shared_model_options
@click.option(
    "--stop-early/--full",
    default=True,
    help="Stop once the verdict is certain (the default), or run every task, as a published score needs.",
)
@click.option("-o", "--output", default="study.yaml", show_default=True, metavar="FILE", help="The study to write.")
@click.option("--force", is_flag=True, help="Replace the file if it exists. Samples that still fit are kept.")
@format_option
def study(benchmarks: Sequence[str], output_format: str, **options: Any) -> None:
    """Write a study and the jobs behind it, and print the plan. Nothing is launched.

    MODEL is a folder, a Hugging Face id, a GGUF file or a URL. To name it, put `NAME=` in front. Engine flags for that
    model alone may follow it, inside the same quotes.

    \b
    nelcraft new study --baseline f16.gguf --candidate q4.gguf --margin 2
    nelcraft new study aa --baseline /m/bf16 --candidate /m/fp8 --margin 0.02 --cap 0.05
    nelcraft new study gpqa --baseline /m/bf16 --candidate "kv8=/m/bf16 --kv-cache-dtype fp8" --margin 0.03
    nelcraft new study --tasks questions.csv --baseline f16.gguf --candidate q4.gguf --margin 0.05 --here
    """
    model = _pop_model(options)
    report = new_study(benchmarks, model=model, progress=note, **options)
    finish(report, output_format, plan_as_text, ExitCode.PROBLEM if has_error(report.problems) else ExitCode.FINE)


def _option(field: msgspec.structs.FieldInfo) -> click.Option:
    flag, text = field.name.replace("_", "-"), SETTINGS[field.name].text
    kind = types_of(get_type_hints(Study)[field.name])[0]
    if kind is bool:
        name = f"--{flag}/--no-{flag}" if field.default is not False else f"--{flag}"
        return click.Option([name], is_flag=True, default=field.default, help=text)
    return click.Option([f"--{flag}"], type=kind if kind in (int, float) else str, required=field.required, help=text)


# Every other setting of a study is an option of the same name. They go after the models.
_declared = {parameter.name for parameter in study.params}
study.params[3:3] = [
    _option(field)
    for field in msgspec.structs.fields(Study)
    if field.name not in _declared and SETTINGS[field.name].is_option
]
