"""`nelcraft new`."""

from typing import Any

import click

from nelcraft.assemble.gdpval import new_gdpval
from nelcraft.assemble.writing import NewReport
from nelcraft.cli.model_options import RecipeGroup, pop_model, site_and_model_options
from nelcraft.cli.new_gym import gym
from nelcraft.cli.new_study import study
from nelcraft.cli.new_suite import suite
from nelcraft.cli.output import finish, format_option
from nelcraft.errors import ExitCode
from nelcraft.report.new import as_text
from nelcraft.study.new import NewStudyReport
from nelcraft.study.status import StudyReport
from nelcraft.study.trials import StudyTrials

# The other commands import the results of a study only when they are given one.
DOCUMENTS = (NewReport, NewStudyReport, StudyReport, StudyTrials)


@click.group(cls=RecipeGroup, short_help="Write a study, or a config for one model.")
def command() -> None:
    """Write a study or a config from the site profile, the model's files and your options. Nothing is launched."""


command.add_command(gym)
command.add_command(study)
command.add_command(suite)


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
    finish(report, output_format, as_text, ExitCode.FINE if report.passed else ExitCode.PROBLEM)
