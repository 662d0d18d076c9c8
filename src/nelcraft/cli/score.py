"""`nelcraft score`"""

import click

from nelcraft.cli.output import finish, format_option, note
from nelcraft.errors import ExitCode
from nelcraft.execute.remote import local_copy
from nelcraft.model.problems import has_error
from nelcraft.report.score import as_text
from nelcraft.runs.estimates import DIMENSIONS, Dimension
from nelcraft.runs.score import ScoreResult, score
from nelcraft.stats.verdict import Verdict

DOCUMENTS = (ScoreResult,)

VERDICT_STATUS: dict[Verdict | None, ExitCode] = {
    None: ExitCode.FINE,
    "PASS": ExitCode.FINE,
    "FAIL": ExitCode.PROBLEM,
    "INVALID": ExitCode.PROBLEM,
    "INCONCLUSIVE": ExitCode.UNDECIDED,
}


@click.command()
@click.argument("run")
@click.option("--by", multiple=True, type=click.Choice(DIMENSIONS), help="Break the score down. May be repeated.")
@click.option(
    "--min-coverage",
    type=float,
    default=1.0,
    metavar="SHARE",
    help="Report a run that scored at least this share of its data set, such as 0.95.  [default: 1]",
)
@click.option("--margin", type=float, metavar="POINTS", help="Head to head: the largest Elo loss that passes.")
@click.option("--bayes-at-n", is_flag=True, help="Add the posterior mean and standard deviation, for 0/1 rewards.")
@click.option("--agent", metavar="NAME", help="The agent to score, when the run has several.")
@format_option
def command(
    run: str,
    by: tuple[Dimension, ...],
    min_coverage: float,
    margin: float | None,
    bayes_at_n: bool,
    agent: str | None,
    output_format: str,
) -> None:
    """Give a run's score and interval, and say whether it may be reported.

    RUN is a rollouts file, a job or invocation folder, a results.yml, or a launcher invocation id. The score is
    computed from the rows, and every planned rollout is accounted for. The benchmarks of `new suite` get one line
    each, from their summaries.

    Exit status: 0 reportable or PASS; 1 not reportable, FAIL or Bayes@N refused; 3 INCONCLUSIVE.
    """
    result = score(
        local_copy(run, note), agent=agent, min_coverage=min_coverage, by=by, margin=margin, bayes_at_n=bayes_at_n
    )
    status = ExitCode.PROBLEM if has_error(result.problems) else VERDICT_STATUS[result.verdict]
    finish(result, output_format, as_text, status)
