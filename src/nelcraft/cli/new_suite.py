"""`nelcraft new suite`."""

from typing import Any

import click

from nelcraft.assemble.suite import new_suite
from nelcraft.catalog.benchmarks import BENCHMARKS, DEFAULT_SET, GDPVAL, SETS
from nelcraft.cli.model_options import pop_model, site_and_model_options
from nelcraft.cli.output import finish, format_option
from nelcraft.errors import ExitCode
from nelcraft.report.new import as_text

_SETS = "\n".join(f"  {name:<10} {' '.join(members)}" for name, members in SETS.items() if name != "all")
_EPILOG = f"Benchmarks: {', '.join([*BENCHMARKS, GDPVAL])}.\n\n\b\nSets, besides `all`:\n{_SETS}"


@click.command(short_help="Benchmarks in NVIDIA's harness images, one Slurm job for each.", epilog=_EPILOG)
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
    finish(report, output_format, as_text, ExitCode.FINE if report.passed else ExitCode.PROBLEM)
