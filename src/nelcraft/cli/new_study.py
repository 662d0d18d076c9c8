"""`nelcraft new study`."""

from collections.abc import Sequence
from typing import Any, get_type_hints

import click
import msgspec

from nelcraft.catalog.benchmarks import DEFAULT_SET, SETS
from nelcraft.cli.model_options import pop_model, site_and_shared_model_options
from nelcraft.cli.new_gym import task_options
from nelcraft.cli.output import finish, format_option, note
from nelcraft.errors import ExitCode
from nelcraft.model.problems import has_error
from nelcraft.report.study import plan_as_text
from nelcraft.study.file import SETTINGS, Study, types_of
from nelcraft.study.new import new_study


def _repeats(_context: click.Context, _option: click.Parameter, given: Sequence[str]) -> int | dict[str, int] | None:
    counts = {name: count for name, _, count in (text.rpartition("=") for text in given)}
    if not all(map(str.isdecimal, counts.values())) or ("" in counts and len(given) > 1):
        raise click.BadParameter("give one number for all benchmarks, or BENCHMARK=NUMBER for each")
    return int(counts[""]) if "" in counts else {name: int(count) for name, count in counts.items()} or None


@click.command(
    short_help="A baseline and its candidates on the same benchmarks, with the cost and the chance of a PASS.",
    epilog=f"Sets: {', '.join(SETS)}. With no benchmark and no --tasks, the set is {DEFAULT_SET}.",
)
@click.argument("benchmarks", nargs=-1, metavar="[SET or BENCHMARK]...")
@click.option("--baseline", required=True, metavar="MODEL", help="The original model, or a finished run or study.")
@click.option(
    "--candidate",
    "candidates",
    required=True,
    multiple=True,
    metavar="MODEL",
    help="A model to compare with the baseline. Repeatable.",
)
@click.option("--without", multiple=True, metavar="BENCHMARK", help="Leave this benchmark out of a set. Repeatable.")
@click.option("--repeats", multiple=True, callback=_repeats, metavar="[BENCHMARK=]N", help="Attempts at each task.")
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
        name = f"--{flag}/--no-{flag}" if field.default else f"--{flag}"
        return click.Option([name], is_flag=True, default=field.default, help=text)
    return click.Option([f"--{flag}"], type=kind if kind in (int, float) else str, required=field.required, help=text)


# Every other setting of a study is an option of the same name. They go after the models.
_declared = {parameter.name for parameter in study.params}
study.params[3:3] = [
    _option(field)
    for field in msgspec.structs.fields(Study)
    if field.name not in _declared and SETTINGS[field.name].is_option
]
