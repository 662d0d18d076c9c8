"""`nelcraft compare`"""

from pathlib import Path
from typing import Any

import click

from nelcraft.analysis.compare.compare import compare
from nelcraft.analysis.compare.measurement import DEFAULT_TAIL
from nelcraft.analysis.compare.results import REASONS, CompareResult
from nelcraft.base.errors import ExitCode, NelcraftError
from nelcraft.cli.output import finish, format_option, note
from nelcraft.cli.score import VERDICT_STATUS, metric_option
from nelcraft.launcher.launched import local_copy
from nelcraft.model.margin import Margin
from nelcraft.report.comparison.files import write_reports
from nelcraft.report.comparison.terminal import as_text
from nelcraft.study import is_study

DOCUMENTS = (CompareResult,)


def _parsed(_context: click.Context, option: click.Parameter, given: str | None) -> Margin | None:
    """Before any run is copied from a cluster."""
    return None if given is None else Margin.parse(given, option.opts[0])


@click.command()
@click.argument("baseline")
@click.argument("candidates", nargs=-1, metavar="CANDIDATE...")
@click.option(
    "--margin",
    callback=_parsed,
    metavar="LOSS",
    help="The largest loss that passes. 2%, 2 and 0.02 all mean two points in 100. For an Elo, give Elo points.",
)
@click.option(
    "--cap",
    callback=_parsed,
    metavar="LOSS",
    help="The largest loss that passes on any one benchmark. The margin then applies to the mean of all benchmarks.",
)
@click.option(
    "--max-token-growth",
    type=float,
    metavar="SHARE",
    help="Also fail a candidate whose output tokens grow by more than this on any benchmark, such as 0.05 for 5%.",
)
@click.option(
    "--by", multiple=True, metavar="FIELD", help="Break the difference down by a field of the tasks. May be repeated."
)
@click.option(
    "--prefer",
    type=click.Choice(["size", "speed"]),
    default="size",
    help="Recommend the smallest candidate that passes, or the fastest.  [default: size]",
)
@metric_option
@click.option(
    "--lower-is-better/--higher-is-better",
    default=None,
    help="Say which way a figure gets better, where its files do not.",
)
@click.option("--key", metavar="FIELD", help="The field or column by which to pair tasks; or `inputs`, or `position`.")
@click.option(
    "--allow",
    multiple=True,
    type=click.Choice(REASONS),
    metavar="REASON",
    help=f"Give a verdict despite this problem, and record that. May be repeated. One of: {', '.join(REASONS)}.",
)
@click.option("--pool", is_flag=True, help="Treat the candidates as repeated runs of one model.")
@click.option("--pool-baseline", multiple=True, metavar="RUN", help="Add another run of the baseline. May be repeated.")
@click.option("--agent", metavar="NAME", help="The Gym agent to compare, when the runs have several.")
@click.option("--baseline-agent", metavar="NAME", help="Like --agent, for the baseline only.")
@click.option("--candidate-agent", metavar="NAME", help="Like --agent, for the candidates only.")
@click.option(
    "--tail",
    default=DEFAULT_TAIL,
    show_default=True,
    metavar="LINES",
    help="Lines of verifier or judge output to keep for each changed task.",
)
@click.option("--logs-root", multiple=True, metavar="FOLDER", help="Also look for verifier logs here. May be repeated.")
@click.option(
    "--output-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to write the reports.  [default: beside the candidate]",
)
@format_option
def command(
    baseline: str,
    candidates: tuple[str, ...],
    pool_baseline: tuple[str, ...],
    output_dir: Path | None,
    output_format: str,
    **options: Any,
) -> None:
    """Say whether a candidate is worse than its baseline, why, and on which tasks.

    Each run is a file of results, a folder that contains one, or a launcher invocation id. Tasks are paired by
    their id or content, in any order. Without --margin you get the difference and its interval, but no PASS or FAIL.
    Scores are shown in points out of 100, so a score of 0.7 in `nelcraft score` is 70 here.

    Several benchmarks give a table, with a verdict for each and one overall. Every benchmark must be within the
    margin, unless you give --cap.

    `nelcraft compare study.yaml` compares all the models of a study, by the rule in that file.

    Exit status: 0 PASS or no margin; 1 FAIL or INVALID; 3 INCONCLUSIVE. The worst candidate decides.
    """
    if is_study(baseline):
        from nelcraft.cli import study

        result, usual_dir = study.compare(baseline, candidates, options)
    elif not candidates:
        raise click.UsageError("Missing argument 'CANDIDATE...'. Only a study file needs none.")
    else:
        runs = (local_copy(run, note) for run in (baseline, *candidates))
        result = compare(*runs, pool_baseline=[local_copy(run, note) for run in pool_baseline], **options)
        usual_dir = None
    try:
        result = write_reports(result, output_dir=output_dir or usual_dir, progress=note)
    except NelcraftError as error:
        if output_dir:
            raise
        # A run that the user may only read still gets its verdict.
        note(f"warning: {error}; give --output-dir for the reports")
    statuses = {VERDICT_STATUS[comparison.verdict] for comparison in result.candidates}
    finish(result, output_format, as_text, ExitCode.PROBLEM if ExitCode.PROBLEM in statuses else max(statuses))
