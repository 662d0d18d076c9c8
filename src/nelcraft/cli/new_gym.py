"""`nelcraft new gym`."""

from collections.abc import Sequence
from typing import Any

import click

from nelcraft.assemble.gym import new_gym
from nelcraft.assemble.gym_plan import DEFAULT_SEED
from nelcraft.catalog.benchmarks import CATALOG, GDPVAL
from nelcraft.cli.model_options import Command, pop_model, site_and_model_options, with_options
from nelcraft.cli.output import finish, format_option
from nelcraft.errors import ExitCode
from nelcraft.report.new import as_text

_NAMES = ", ".join(name for name, known in CATALOG.items() if known.gym and name != GDPVAL)
_TASK_OPTIONS = (
    click.option(
        "--tasks", metavar="FILE", help="Your own tasks: CSV or JSONL with `question` and `answer`, or Gym rows."
    ),
    click.option("--system-prompt", metavar="TEXT", help="A system message for each of your own tasks."),
    click.option("--case-sensitive", is_flag=True, help="Letter case counts in the answers to your own tasks."),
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


def task_options(command: Command) -> Command:
    return with_options(command, _TASK_OPTIONS)


@click.command(
    short_help="Any NeMo Gym benchmark, or your own questions and answers.",
    epilog=f"Benchmarks in nelcraft's catalog: {_NAMES}. Any other name that `gym list benchmarks` shows works too.",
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
    finish(report, output_format, as_text, ExitCode.FINE if report.passed else ExitCode.PROBLEM)
