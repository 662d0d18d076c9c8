"""The `nelcraft` command."""

import gc
import importlib
import signal
import sys
import traceback
import warnings
from itertools import pairwise

import click

from nelcraft.base.errors import ExitCode, NelcraftError, NelcraftWarning
from nelcraft.base.redaction import redact
from nelcraft.cli import without_numpys_threads
from nelcraft.cli.output import note
from nelcraft.report.encoding import error_as_json, printable

# In the order of the workflow, each with the module here that has its `NAME_command`.
_COMMANDS = {
    "diff": "models",
    "new": "new",
    "lint": "configs",
    "rehearse": "configs",
    "sif-script": "installation",
    "preflight": "configs",
    "launch": "runs",
    "upload": "runs",
    "check": "runs",
    "stop": "runs",
    "score": "results",
    "compare": "results",
    "drift": "models",
    "install": "installation",
    "cache": "installation",
}
_WANTS_JSON = "nelcraft.wants_json"


class LazyCommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        with without_numpys_threads():
            module = importlib.import_module(f"nelcraft.cli.{_COMMANDS[cmd_name]}")
            command: click.Command = getattr(module, f"{cmd_name.replace('-', '_')}_command")()
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Read here, because a usage error may come before the command has parsed its --format.
        ctx.meta[_WANTS_JSON] = "--format=json" in args or ("--format", "json") in pairwise(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("default", NelcraftWarning)
                warnings.showwarning = lambda message, *_place, **_more: note(f"warning: {message}")
                return super().invoke(ctx)
        except (BrokenPipeError, click.exceptions.NoArgsIsHelpError):
            raise  # click ends quietly when the reader has gone, and prints the help
        except click.UsageError as error:
            message = printable(redact(error.format_message()))
            _echo_json_error(ctx, message)
            raise click.UsageError(message, error.ctx) from None
        except (NelcraftError, OSError) as error:
            note(f"error: {error}")
            _echo_json_error(ctx, str(error))
            ctx.exit(ExitCode.USAGE)
        except KeyboardInterrupt:
            click.echo("interrupted", err=True)
            ctx.exit(128 + signal.SIGINT)


def _echo_json_error(ctx: click.Context, message: str) -> None:
    if ctx.meta[_WANTS_JSON]:
        click.echo(error_as_json(message))


@click.group(cls=LazyCommands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="nelcraft")
def cli() -> None:
    """Assemble, lint, rehearse, launch, score and compare LLM evaluations.

    Exit status: 0 fine, 1 a problem was found, 2 wrong usage or unreadable input, 3 undecided.
    """


def main() -> None:
    # Unwind on SIGTERM too, so that child processes and temporary files are cleaned up.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    # A bug's traceback can quote a server's reply, and so a key.
    sys.excepthook = lambda _kind, error, _frames: note("".join(traceback.format_exception(error)).rstrip())
    # A large run makes many small objects and no cycles. Searching them at the default rate takes a tenth of the time.
    gc.set_threshold(100_000)
    cli(prog_name="nelcraft")
