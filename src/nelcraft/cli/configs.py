"""The commands that try a config before it spends anything: `lint`, `rehearse` and `preflight`."""

from pathlib import Path
from typing import Any

import click

from nelcraft.base.errors import ExitCode
from nelcraft.cli import without_numpys_threads
from nelcraft.cli.output import finish, format_option, note, progress_display
from nelcraft.study import is_study


def lint_command() -> click.Command:
    from nelcraft.report.lint import as_github, as_sarif, as_text, explanation_as_text, summary

    @click.command("lint")
    @click.argument("paths", nargs=-1, metavar="PATH...")
    @click.option("--fix", is_flag=True, help="Apply the safe repairs to the files, and report what is left.")
    @click.option("--diff", is_flag=True, help="Show what --fix would change, with secrets masked, and write nothing.")
    @click.option("--template", is_flag=True, help="Allow unfilled placeholders such as ??? and <NAME>.")
    @click.option("--strict", is_flag=True, help="Fail on warnings too.")
    @click.option(
        "--only-configs", is_flag=True, help="Skip named files that are not launcher configs (for commit hooks)."
    )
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

        PATH is a config, a study, a Markdown page with YAML blocks, or a folder to search for configs and pages. To
        accept a finding, add the YAML comment `# nelcraft: ignore[RULE]` to its line, or to the line that opens its
        block.
        """
        from nelcraft.launcher.lint.linter import lint
        from nelcraft.launcher.lint.rules import find_rule

        if explain is not None:
            click.echo(explanation_as_text(find_rule(explain)))
            return
        if options["diff"] and output_format in ("github", "sarif"):
            raise click.UsageError(f"--format {output_format} has no place for a diff; use text or json with --diff")
        if not options["only_configs"] and any(map(is_study, paths)):
            with without_numpys_threads():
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

    return command


def rehearse_command() -> click.Command:
    from nelcraft.launcher.rehearsal.run import DEFAULT_LEVEL, rehearse
    from nelcraft.launcher.rehearsal.stage import HIGHEST_LEVEL, LOWEST_LEVEL
    from nelcraft.report.launch import rehearsal_as_text

    @click.command("rehearse", short_help="Run a config's job here, with a scripted model and judge.")
    @click.argument("config", type=click.Path(path_type=Path))
    @click.option(
        "--output-dir", default="rehearsals", show_default=True, metavar="DIR", help="Where the job folder goes."
    )
    @click.option(
        "--level",
        type=click.FloatRange(LOWEST_LEVEL, HIGHEST_LEVEL),
        default=DEFAULT_LEVEL,
        show_default=True,
        help="About how well the scripted model does: its share of right answers, or its GDPVal rubric mean.",
    )
    @format_option
    def command(config: Path, output_dir: str, level: float, output_format: str) -> None:
        """Run a Gym or GDPVal config's own commands on this machine, through the real evaluator and Gym.

        It needs no GPU and no key. The model and the judge are scripted, the keys are made up, and the job has no
        network. It takes a minute or two, and the first use also installs up to 3 GB into the cache.
        """
        if is_study(config):
            from nelcraft.cli import study

            study.rehearse(config, output_format, output_dir, level)
        with progress_display() as progress:
            report = rehearse(config, output_dir=output_dir, level=level, progress=progress)
        finish(report, output_format, rehearsal_as_text, ExitCode.FINE if report.passed else ExitCode.PROBLEM)

    return command


def preflight_command() -> click.Command:
    from nelcraft.launcher.preflight.run import DEFAULT_TIMEOUT, preflight
    from nelcraft.report.launch import preflight_as_text

    @click.command("preflight")
    @click.argument("config")
    @click.option("--env-file", metavar="FILE", help="Read variables from this file.  [default: ./.env]")
    @click.option("--here", is_flag=True, help="Check this machine instead of the cluster, as for `launch --here`.")
    @click.option("--tasks", metavar="FILE", help="Check the references against this task file, as `launch` takes it.")
    @click.option(
        "--baseline",
        metavar="CONFIG|MODEL",
        help="Compare the tokenizer, chat template and generation_config.json with this one's.  "
        "[default: NAME-baseline.yaml beside CONFIG]",
    )
    @click.option(
        "--timeout",
        type=float,
        default=DEFAULT_TIMEOUT,
        show_default=True,
        metavar="SECONDS",
        help="Each probe's time limit.",
    )
    @format_option
    def command(config: str, output_format: str, **options: Any) -> None:
        """Check what CONFIG's job will need, before it holds a GPU.

        Checks the variables and, over ssh, the mounts, checkpoint, images, output folder, Slurm request, sandbox image
        and references. Sends one small request to each judge, user simulator, search service and running endpoint, and
        asks Hugging Face about gated data. It names the hosts before it contacts them, and submits nothing.
        For a study, it checks every config.

        Exit status: 0 if no probe failed, 1 if one did.
        """
        if is_study(config):
            from nelcraft.cli import study

            study.preflight(config, output_format, options["env_file"], options["timeout"])
        report = preflight(config, progress=note, **options)
        finish(report, output_format, preflight_as_text, ExitCode.FINE if report.passed else ExitCode.PROBLEM)

    return command
