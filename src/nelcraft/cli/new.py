"""`nelcraft new`, with one subcommand for each recipe."""

from collections.abc import Sequence
from typing import Any, get_type_hints

import click
import msgspec

from nelcraft.base.errors import ExitCode
from nelcraft.catalog import lm_eval
from nelcraft.catalog.benchmarks import BENCHMARKS, CATALOG, DEFAULT_SET, GDPVAL, SETS
from nelcraft.cli.model_options import (
    RecipeGroup,
    pop_model,
    site_and_model_options,
    site_and_shared_model_options,
    task_options,
)
from nelcraft.cli.output import finish, format_option, note, parse_repeats
from nelcraft.launcher.writing.drafts import NewReport
from nelcraft.launcher.writing.gdpval import new_gdpval
from nelcraft.launcher.writing.gym import new_gym
from nelcraft.launcher.writing.suite import new_suite
from nelcraft.model.problems import has_error
from nelcraft.report.launch import new_as_text
from nelcraft.report.study import plan_as_text
from nelcraft.study.file import SETTINGS, Study, types_of
from nelcraft.study.new import NewStudyReport, new_study
from nelcraft.study.status import StudyReport
from nelcraft.study.trials import StudyTrials

# The other commands import the results of a study only when they are given one.
DOCUMENTS = (NewReport, NewStudyReport, StudyReport, StudyTrials)

_SETS = "\n".join(f"  {name:<10} {' '.join(members)}" for name, members in SETS.items() if name != "all")
_SUITE_EPILOG = f"Benchmarks: {', '.join([*BENCHMARKS, GDPVAL])}.\n\n\b\nSets, besides `all`:\n{_SETS}"
_ON_GYM = ", ".join(name for name, known in CATALOG.items() if known.gym and name != GDPVAL)


@click.group(cls=RecipeGroup, short_help="Write a study, or a config for one model.")
def command() -> None:
    """Write a study or a config from the site profile, the model's files and your options. Nothing is launched."""


@command.command(short_help="GDPVal: 220 office tasks, graded by a judge.")
@site_and_model_options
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
    model = pop_model(options)
    report = new_gdpval(model=model, **options)
    finish(report, output_format, new_as_text, ExitCode.FINE if report.passed else ExitCode.PROBLEM)


@command.command(
    short_help="Any NeMo Gym benchmark, or your own questions and answers.",
    epilog=f"Benchmarks in nelcraft's catalog: {_ON_GYM}. Any other name that `gym list benchmarks` shows works too.",
)
@click.argument("benchmarks", nargs=-1, metavar="[BENCHMARK]...")
@task_options
@site_and_model_options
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
    model = pop_model(options)
    report = new_gym(benchmarks, model=model, **options)
    finish(report, output_format, new_as_text, ExitCode.FINE if report.passed else ExitCode.PROBLEM)


@command.command(short_help="Benchmarks in NVIDIA's harness images, one Slurm job for each.", epilog=_SUITE_EPILOG)
@click.argument("benchmarks", nargs=-1, metavar="[SET|BENCHMARK]...")
@site_and_model_options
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
    model = pop_model(options)
    report = new_suite(benchmarks=benchmarks or DEFAULT_SET, model=model, **options)
    finish(report, output_format, new_as_text, ExitCode.FINE if report.passed else ExitCode.PROBLEM)


def _prices(_context: click.Context, _option: click.Parameter, given: Sequence[str]) -> dict[str, float] | None:
    try:
        return {name: float(price) for name, price in (text.split("=") for text in given)} or None
    except ValueError:
        raise click.BadParameter("give NAME=NUMBER with no `$`, such as gpu_hour=2.5") from None


@command.command(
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
@task_options
@site_and_shared_model_options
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
    model = pop_model(options)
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
