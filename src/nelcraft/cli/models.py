"""The commands that look at models and need no tasks: `diff` and `drift`."""

from typing import Any

import click

from nelcraft.base.errors import ExitCode
from nelcraft.cli.output import finish, format_option, progress_display


def diff_command() -> click.Command:
    from nelcraft.checkpoints.export_diff import diff
    from nelcraft.report.diff import as_text

    @click.command("diff", short_help="Check that an export is sound, from its files alone.")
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

    return command


def drift_command() -> click.Command:
    from nelcraft.catalog.engines import ENGINES
    from nelcraft.drift.measure import DEFAULT_ALARM, DEFAULT_POSITIONS, drift
    from nelcraft.report.drift import as_text

    @click.command("drift", short_help="Catch a broken checkpoint by its next-token probabilities.")
    @click.argument("baseline")
    @click.argument("candidates", nargs=-1, metavar="[CANDIDATE]...")
    @click.option(
        "--text", metavar="FILE", help="The text to score. [default: two pages of prose, code and arithmetic]"
    )
    @click.option(
        "--positions", type=int, metavar="N", help=f"The most tokens to score. [default: {DEFAULT_POSITIONS}]"
    )
    @click.option("--save", metavar="FILE", help="Save the baseline's side, to give as BASELINE later.")
    @click.option(
        "--alarm-above", type=float, default=DEFAULT_ALARM, show_default=True, metavar="KL", help="The alarm's limit."
    )
    @click.option("--engine", metavar="NAME", help=f"For the models that are served here: {', '.join(ENGINES)}.")
    @click.option("--engine-args", default="", metavar="WORDS", help="More flags for that engine.")
    @click.option(
        "--env-file", metavar="FILE", help="The file that holds POLICY_API_KEY or HF_TOKEN. [default: ./.env]"
    )
    @format_option
    def command(baseline: str, candidates: tuple[str, ...], output_format: str, **options: Any) -> None:
        """Measure perplexity, KL divergence and top-token agreement of each candidate against a baseline.

        \b
        nelcraft drift model-f16.gguf model-q4.gguf
        nelcraft drift http://node1:8000/v1 fp8=http://node2:8000/v1 --text sample.txt

        Each model is [NAME=] and a folder, a Hugging Face id, a GGUF file or the URL of vLLM, SGLang or llama-server.
        Those that are not URLs are loaded on this machine, one at a time. Between GGUF files the figures are exact;
        from servers, KL is a lower bound. Drift can raise an alarm, but it never gives PASS.

        Exit status: 0 no alarm, 1 an alarm.
        """
        with progress_display() as progress:
            result = drift(baseline, candidates, progress=progress, **options)
        finish(result, output_format, as_text, ExitCode.PROBLEM if result.alarm else ExitCode.FINE)

    return command
