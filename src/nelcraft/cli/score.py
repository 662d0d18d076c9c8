"""`nelcraft score`"""

from typing import Any

import click

from nelcraft.analysis.score.score import ScoreResult, score
from nelcraft.base.errors import ExitCode
from nelcraft.cli.output import finish, format_option, note
from nelcraft.launcher.launched import local_copy
from nelcraft.model.problems import has_error
from nelcraft.report.score import as_text
from nelcraft.stats.verdict import Verdict

DOCUMENTS = (ScoreResult,)

VERDICT_STATUS: dict[Verdict | None, ExitCode] = {
    None: ExitCode.FINE,
    "PASS": ExitCode.FINE,
    "FAIL": ExitCode.PROBLEM,
    "INVALID": ExitCode.PROBLEM,
    "INCONCLUSIVE": ExitCode.UNDECIDED,
}


metric_option = click.option(
    "--metric",
    metavar="NAME",
    help="The figure or column to use, where a run has several, such as exact_match,strict-match.",
)


@click.command()
@click.argument("run")
@metric_option
@click.option("--key", metavar="FIELD", help="The column that identifies a task in a table of results.")
@click.option(
    "--by",
    multiple=True,
    metavar="FIELD",
    help="Break the score down by a field of the tasks. GDPVal has sector, occupation, reference, judge and stage. "
    "May be repeated.",
)
@click.option(
    "--min-coverage",
    type=float,
    default=1.0,
    metavar="SHARE",
    help="Accept a run that scored at least this share of its data set, such as 0.95.  [default: 1]",
)
@click.option("--margin", metavar="POINTS", help="For a head-to-head run: the largest Elo loss that passes.")
@click.option(
    "--bayes-at-n", is_flag=True, help="Add Bayes@N, a Bayesian estimate of the success rate. Needs scores of 0 or 1."
)
@click.option("--agent", metavar="NAME", help="The Gym agent to score, when the run has several.")
@format_option
def command(run: str, output_format: str, **options: Any) -> None:
    """Give a run's score with its interval, and say whether it may be reported.

    RUN is a file of results, a folder that contains one, or a launcher invocation id. It can come from NeMo Gym, the
    launcher's suite, lm-evaluation-harness or Inspect, or be a table of per-question results. The score is computed
    from the samples where there are any, and every planned sample is accounted for. Several benchmarks get one
    line each. A score keeps its benchmark's own scale, usually 0 to 1.

    Exit status: 0 reportable or PASS; 1 not reportable, FAIL, or Bayes@N refused; 3 INCONCLUSIVE.
    """
    result = score(local_copy(run, note), **options)
    status = ExitCode.PROBLEM if has_error(result.problems) else VERDICT_STATUS[result.verdict]
    finish(result, output_format, as_text, status)
