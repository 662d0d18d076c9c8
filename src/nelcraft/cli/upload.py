"""`nelcraft upload`."""

import click

from nelcraft.base.errors import ExitCode
from nelcraft.cli.output import finish, format_option, note
from nelcraft.launcher.upload import UploadReport, upload

DOCUMENTS = (UploadReport,)


def _as_text(report: UploadReport) -> str:
    if report.destination is None:
        return f"{report.config} carries all that its job needs, so there is nothing to copy"
    return f"copied to {report.destination}: {', '.join(report.files) or 'nothing'}"


@click.command(short_help="Copy a Gym config's runner and task files to the cluster, for plain `nel run`.")
@click.argument("config")
@click.option("--env-file", metavar="FILE", help="The file that holds the config's variables. [default: ./.env]")
@format_option
def command(config: str, env_file: str | None, output_format: str) -> None:
    """Copy nelcraft's runner and your task files to the folder that CONFIG mounts at /tasks.

    `nelcraft launch` does this by itself. Use it once before you start a Gym config with plain `nel run`.
    """
    finish(upload(config, env_file=env_file, progress=note), output_format, _as_text, ExitCode.FINE)
