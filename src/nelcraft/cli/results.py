"""The commands that read results: `score` and `compare`."""

from pathlib import Path
from typing import Any

import click

from nelcraft.base.errors import ExitCode, NelcraftError
from nelcraft.cli.output import finish, format_option, note
from nelcraft.study import is_study

_VERDICT_STATUS: dict[str | None, ExitCode] = {
    None: ExitCode.FINE,
    "PASS": ExitCode.FINE,
    "FAIL": ExitCode.PROBLEM,
    "INVALID": ExitCode.PROBLEM,
    "INCONCLUSIVE": ExitCode.UNDECIDED,
}

_metric_option = click.option(
    "--metric",
    metavar="NAME",
    help="The figure or column to use, where a run has several, such as exact_match,strict-match.",
)


def score_command() -> click.Command:
    from nelcraft.analysis.score.score import score
    from nelcraft.launcher.launched import local_copy
    from nelcraft.model.problems import has_error
    from nelcraft.report.score import as_text

    @click.command("score")
    @click.argument("run")
    @_metric_option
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
        "--bayes-at-n",
        is_flag=True,
        help="Add Bayes@N, a Bayesian estimate of the success rate. Needs scores of 0 or 1.",
    )
    @click.option("--agent", metavar="NAME", help="The Gym agent to score, when the run has several.")
    @format_option
    def command(run: str, output_format: str, **options: Any) -> None:
        """Give a run's score with its interval, and say whether it may be reported.

        RUN is a file of results, a folder that contains one, or a launcher invocation id. It can come from NeMo Gym,
        the launcher's suite, lm-evaluation-harness or Inspect, or be a table of per-question results. The score is
        computed from the samples where there are any, and every planned sample is accounted for. Several benchmarks get
        one line each. A score keeps its benchmark's own scale, usually 0 to 1.

        Exit status: 0 reportable or PASS; 1 not reportable, FAIL, or Bayes@N refused; 3 INCONCLUSIVE.
        """
        result = score(local_copy(run, note), **options)
        status = ExitCode.PROBLEM if has_error(result.problems) else _VERDICT_STATUS[result.verdict]
        finish(result, output_format, as_text, status)

    return command


def compare_command() -> click.Command:
    from nelcraft.analysis.compare.compare import compare
    from nelcraft.analysis.compare.measurement import DEFAULT_TAIL
    from nelcraft.analysis.compare.results import REASONS
    from nelcraft.launcher.launched import local_copy
    from nelcraft.model.margin import Margin
    from nelcraft.report.comparison.files import write_reports
    from nelcraft.report.comparison.terminal import as_text

    def parsed(_context: click.Context, option: click.Parameter, given: str | None) -> Margin | None:
        """Before any run is copied from a cluster."""
        return None if given is None else Margin.parse(given, option.opts[0])

    @click.command("compare")
    @click.argument("baseline")
    @click.argument("candidates", nargs=-1, metavar="CANDIDATE...")
    @click.option(
        "--margin",
        callback=parsed,
        metavar="LOSS",
        help="The largest loss that passes. 2%, 2 and 0.02 all mean two points in 100. For an Elo, give Elo points.",
    )
    @click.option(
        "--cap",
        callback=parsed,
        metavar="LOSS",
        help="The largest loss that passes on any one benchmark. "
        "The margin then applies to the mean of all benchmarks.",
    )
    @click.option(
        "--max-token-growth",
        type=float,
        metavar="SHARE",
        help="Also fail a candidate whose output tokens grow by more than this on any benchmark, such as 0.05 for 5%.",
    )
    @click.option(
        "--by",
        multiple=True,
        metavar="FIELD",
        help="Break the difference down by a field of the tasks. May be repeated.",
    )
    @click.option(
        "--prefer",
        type=click.Choice(["size", "speed"]),
        default="size",
        help="Recommend the smallest candidate that passes, or the fastest.  [default: size]",
    )
    @_metric_option
    @click.option(
        "--lower-is-better/--higher-is-better",
        default=None,
        help="Say which way a figure gets better, where its files do not.",
    )
    @click.option(
        "--key", metavar="FIELD", help="The field or column by which to pair tasks; or `inputs`, or `position`."
    )
    @click.option(
        "--allow",
        multiple=True,
        type=click.Choice(REASONS),
        metavar="REASON",
        help=f"Give a verdict despite this problem, and record that. May be repeated. One of: {', '.join(REASONS)}.",
    )
    @click.option("--pool", is_flag=True, help="Treat the candidates as repeated runs of one model.")
    @click.option(
        "--pool-baseline", multiple=True, metavar="RUN", help="Add another run of the baseline. May be repeated."
    )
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
    @click.option(
        "--logs-root", multiple=True, metavar="FOLDER", help="Also look for verifier logs here. May be repeated."
    )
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
        their id or content, in any order. Without --margin you get the difference and its interval, but no PASS or
        FAIL. Scores are shown in points out of 100, so a score of 0.7 in `nelcraft score` is 70 here.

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
        statuses = {_VERDICT_STATUS[comparison.verdict] for comparison in result.candidates}
        finish(result, output_format, as_text, ExitCode.PROBLEM if ExitCode.PROBLEM in statuses else max(statuses))

    return command
