"""`nelcraft diff`."""

import click

from nelcraft.base.errors import ExitCode
from nelcraft.checkpoints.export_diff import DiffResult, diff
from nelcraft.cli.output import finish, format_option
from nelcraft.cli.progress_display import progress_display
from nelcraft.report.diff import as_text

DOCUMENTS = (DiffResult,)


@click.command(short_help="Check that an export is sound, from its files alone.")
@click.argument("baseline")
@click.argument("candidates", nargs=-1, required=True, metavar="CANDIDATE...")
@format_option
def command(baseline: str, candidates: tuple[str, ...], output_format: str) -> None:
    """Show what changed between a checkpoint and its exports: the size, the layers, the settings and the weights.

    \b
    nelcraft diff /m/bf16 /m/fp8 /m/nvfp4
    nelcraft diff model-f16.gguf model-q4.gguf

    Each model is a folder with safetensors files, a GGUF file or a Hugging Face id. It needs no server and no GPU.

    Exit status: 0 no fault was found, 1 an export is broken.
    """
    with progress_display() as progress:
        result = diff(baseline, candidates, progress=progress)
    finish(result, output_format, as_text, ExitCode.FINE if result.sound else ExitCode.PROBLEM)
