"""The `nelcraft` command."""

import importlib
import signal
import sys

import click

from nelcraft.errors import ExitCode, NelcraftError
from nelcraft.redaction import redact
from nelcraft.report.plain import printable

# In the order of the workflow. Each is a module here, with a `command` and the `DOCUMENTS` that it prints.
COMMANDS = (
    "new",
    "lint",
    "rehearse",
    "sif-script",
    "preflight",
    "launch",
    "check",
    "stop",
    "score",
    "compare",
    "install",
)


class LazyCommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"nelcraft.cli.{cmd_name.replace('-', '_')}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader has gone
        except (NelcraftError, OSError) as error:
            click.echo(f"error: {printable(redact(str(error)))}", err=True)
            ctx.exit(ExitCode.USAGE)
        except KeyboardInterrupt:
            click.echo("interrupted", err=True)
            ctx.exit(128 + signal.SIGINT)


@click.group(cls=LazyCommands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="nelcraft")
def cli() -> None:
    """Assemble, lint, rehearse, launch, score and compare LLM evaluations.

    Exit status: 0 fine, 1 a problem was found, 2 wrong usage or unreadable input, 3 undecided.
    """


def main() -> None:
    # Unwind on SIGTERM too, so that child processes and temporary files are cleaned up.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    cli(prog_name="nelcraft")
