"""`nelcraft lint`."""

import click

from nelcraft.cli.output import finish
from nelcraft.errors import ExitCode
from nelcraft.lint.findings import LintReport
from nelcraft.report.lint import as_github, as_text, explanation_as_text

DOCUMENTS = (LintReport,)


@click.command("lint")
@click.argument("paths", nargs=-1, metavar="PATH...")
@click.option("--template", is_flag=True, help="Allow unfilled holes such as ??? and <NAME>.")
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option("--only-configs", is_flag=True, help="Pass over named files that are not for the launcher (for hooks).")
@click.option("--explain", metavar="RULE", help="Show a rule's reason, with a before and after, and lint nothing.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "json", "github"]),
    default="text",
    help="Form of the result.",
)
def command(
    paths: tuple[str, ...], template: bool, strict: bool, only_configs: bool, explain: str | None, output_format: str
) -> None:
    """Find mistakes in launcher configs without running anything.

    PATH is a config, a Markdown page with YAML blocks, or a folder to search for both. To accept a finding, put
    `# nelcraft: ignore[RULE]` in a YAML comment on its line, or on the line that opens its block.
    """
    from nelcraft.lint.engine import lint
    from nelcraft.lint.rules import find_rule

    if explain is not None:
        click.echo(explanation_as_text(find_rule(explain)))
        return
    report = lint(paths, template=template, strict=strict, only_configs=only_configs)
    status = ExitCode.FINE if report.passed else ExitCode.PROBLEM
    finish(report, output_format, as_github if output_format == "github" else as_text, status)
