"""`nelcraft lint`."""

import click

from nelcraft.base.errors import ExitCode
from nelcraft.cli.output import finish, note
from nelcraft.launcher.lint.findings import LintReport
from nelcraft.report.lint import as_github, as_sarif, as_text, explanation_as_text, summary
from nelcraft.study import is_study

DOCUMENTS = (LintReport,)


@click.command("lint")
@click.argument("paths", nargs=-1, metavar="PATH...")
@click.option("--fix", is_flag=True, help="Apply the safe repairs to the files, and report what is left.")
@click.option("--diff", is_flag=True, help="Show what --fix would change, with secrets masked, and write nothing.")
@click.option("--template", is_flag=True, help="Allow unfilled placeholders such as ??? and <NAME>.")
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option("--only-configs", is_flag=True, help="Skip named files that are not launcher configs (for commit hooks).")
@click.option("--explain", metavar="RULE", help="Explain one rule with an example, and lint nothing.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "json", "github", "sarif"]),
    default="text",
    help="Print the findings as text, JSON, GitHub Actions annotations or SARIF 2.1.0.",
)
def command(paths: tuple[str, ...], explain: str | None, output_format: str, **options: bool) -> None:
    """Find mistakes in launcher configs without running anything.

    PATH is a config, a study, a Markdown page with YAML blocks, or a folder to search for configs and pages. To accept
    a finding, add the YAML comment `# nelcraft: ignore[RULE]` to its line, or to the line that opens its block.
    """
    from nelcraft.launcher.lint.linter import lint
    from nelcraft.launcher.lint.rules import find_rule

    if explain is not None:
        click.echo(explanation_as_text(find_rule(explain)))
        return
    if options["diff"] and output_format in ("github", "sarif"):
        raise click.UsageError(f"--format {output_format} has no place for a diff; use text or json with --diff")
    if not options["only_configs"] and any(map(is_study, paths)):
        from nelcraft.cli import study

        # A study on this machine may have no config. Opening it has checked it.
        configs = study.with_configs(paths)
        paths, options["only_configs"] = configs or paths, not configs
    report = lint(paths, **options)
    status = ExitCode.FINE if report.passed else ExitCode.PROBLEM
    if output_format == "sarif":
        finish(report, output_format, as_sarif, status)
    if report.diff and output_format == "text":
        note(summary(report))
        finish(report, output_format, lambda _: report.diff or "", status)
    finish(report, output_format, as_github if output_format == "github" else as_text, status)
