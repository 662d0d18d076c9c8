"""The commands that start, follow and end a run: `launch`, `upload`, `check` and `stop`."""

from typing import Any

import click

from nelcraft.base.errors import ExitCode
from nelcraft.cli import without_numpys_threads
from nelcraft.cli.output import finish, format_option, note, parse_repeats, progress_display
from nelcraft.study import is_study

_HEALTH_STATUS = {"HEALTHY": ExitCode.FINE, "UNHEALTHY": ExitCode.PROBLEM, "TOO_EARLY": ExitCode.UNDECIDED}


class LaunchCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """In `--canary CONFIG`, the config is not the number of tasks."""
        from nelcraft.launcher.launch import DEFAULT_TASKS

        following = [*args[1:], ""]
        bare = f"--canary={DEFAULT_TASKS}"
        words = [
            bare if word == "--canary" and not after.lstrip("-").isdigit() else word
            for word, after in zip(args, following, strict=False)
        ]
        return super().parse_args(ctx, words)


def launch_command() -> click.Command:
    from nelcraft.launcher.launch import DEFAULT_TASKS, launch
    from nelcraft.report.launch import launch_as_text

    @click.command(
        "launch", cls=LaunchCommand, short_help="Lint, probe and submit a config; or dry-run it, or run it here."
    )
    @click.argument("config")
    @click.option(
        "--dry-run", is_flag=True, help="Lint, and let the launcher prepare the job. Needs no key and no cluster."
    )
    @click.option(
        "--canary",
        type=click.IntRange(min=1),
        metavar="[N]",
        help=f"Run only N tasks ({DEFAULT_TASKS} if left out), in a folder of their own and without export.",
    )
    @click.option("--wait", is_flag=True, help="Wait until the run ends, and report its health.")
    @click.option(
        "--repeats",
        multiple=True,
        callback=parse_repeats,
        metavar="[BENCHMARK=]N",
        help="Extend a study: write these repeats into its file, and run the samples that it lacks.",
    )
    @click.option(
        "--finish", is_flag=True, help="For a study: then run the recommended model and the baseline on all tasks."
    )
    @click.option("--here", is_flag=True, help="Run on this machine, with its model server. Repeat it to resume.")
    @click.option("--tasks", metavar="FILE", help="With --here: your own GDPVal tasks, one JSON object a line.")
    @click.option("--env-file", metavar="FILE", help="The file that holds the API keys. [default: ./.env]")
    @click.option("--skip-preflight", is_flag=True, help="Skip the probes, if one cannot pass from this machine.")
    @format_option
    def command(config: str, output_format: str, **options: Any) -> None:
        """Lint CONFIG, run preflight, and submit it through the pinned launcher, which is set up on first use.

        Unless it is a dry run, this spends GPU hours and judge calls.

        CONFIG may be a study. It then takes every next step that it can: lint, preflight, canaries, the full runs,
        resuming and stopping early. Running it again is always safe.

        Exit status for a study: 0 whatever the verdicts, even a FAIL; 1 if a job failed; 3 if it was stopped.
        `nelcraft compare` exits with 1 on a FAIL.
        """
        try:
            if is_study(config):
                from nelcraft.cli import study

                study.launch(config, output_format, options)
            if options.pop("repeats") is not None:
                raise click.UsageError("--repeats goes with a study; a config has its repeats in the file")
            if options.pop("finish"):
                raise click.UsageError("--finish is for a study; a single config always runs all its tasks")
            with progress_display() as progress:
                report = launch(config, progress=progress, **options)
        except KeyboardInterrupt as interrupt:
            for advice in getattr(interrupt, "__notes__", ()):
                note(advice)
            raise
        is_undecided = report.health and all(job.verdict != "UNHEALTHY" for job in report.health)
        status = ExitCode.FINE if report.passed else ExitCode.UNDECIDED if is_undecided else ExitCode.PROBLEM
        finish(report, output_format, launch_as_text, status)

    return command


def upload_command() -> click.Command:
    from nelcraft.launcher.upload import upload

    @click.command(
        "upload", short_help="Copy a Gym config's runner and task files to the cluster, for plain `nel run`."
    )
    @click.argument("config")
    @click.option("--env-file", metavar="FILE", help="The file that holds the config's variables. [default: ./.env]")
    @format_option
    def command(config: str, env_file: str | None, output_format: str) -> None:
        """Copy nelcraft's runner and your task files to the folder that CONFIG mounts at /tasks.

        `nelcraft launch` does this by itself. Use it once before you start a Gym config with plain `nel run`.
        """
        report = upload(config, env_file=env_file, progress=note)
        text = f"copied to {report.destination}: {', '.join(report.files) or 'nothing'}"
        if report.destination is None:
            text = f"{report.config} carries all that its job needs, so there is nothing to copy"
        finish(report, output_format, lambda _: text, ExitCode.FINE)

    return command


def check_command() -> click.Command:
    from nelcraft.launcher.check import check
    from nelcraft.report.check import as_text

    @click.command("check")
    @click.argument("run")
    @click.option("--agent", metavar="NAME", help="The Gym agent to check, in a run that has several.")
    @format_option
    def command(run: str, agent: str | None, output_format: str) -> None:
        """Say whether a running or finished run is healthy, and if not, why.

        RUN is a launcher id (read over ssh), the folder of a job or of a whole invocation, or a results file. HEALTHY
        means that nothing is wrong and that results are being written. For GDPVal it also means that the sandbox ran,
        the model reasoned and called tools, and the judges answered. A resumed run is judged by its latest attempt.

        For a study, it shows every model and benchmark, and exits 3 until all verdicts are in.

        Exit status: 0 HEALTHY, 1 UNHEALTHY, 3 TOO_EARLY.
        """
        if is_study(run):
            from nelcraft.cli import study

            study.check(run, output_format)
        report = check(run, agent=agent, progress=note)
        finish(report, output_format, as_text, _HEALTH_STATUS[report.verdict])

    return command


def stop_command() -> click.Command:
    from nelcraft.launcher.stop import stop
    from nelcraft.report.launch import stop_as_text

    @click.command("stop")
    @click.argument("run")
    @format_option
    def command(run: str, output_format: str) -> None:
        """Stop every job of a run, and confirm it.

        RUN is a launcher invocation id, a job id (ID.0) or, on the cluster, the run's folder. The running
        attempt, its queued successor and the export are all cancelled. The folder of a job that
        `launch --here` is running also works. So does a study, which `launch` can resume later.
        The run's files are kept.

        Exit status: 0 every job has ended, 1 one has not.
        """
        if is_study(run):
            with without_numpys_threads():
                from nelcraft.study.commands import stop_study

            result = stop_study(run, progress=note)
        else:
            result = stop(run, progress=note)
        finish(result, output_format, stop_as_text, ExitCode.FINE if result.stopped else ExitCode.PROBLEM)

    return command
