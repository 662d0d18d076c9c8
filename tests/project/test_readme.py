"""The README's commands, as written, on made-up models. Those that need a model or a cluster are only parsed."""

import re
import shlex
import shutil
from pathlib import Path

import click
import numpy as np
import pytest

from nelcraft.cli.main import cli
from tests.support.command import REPOSITORY, nelcraft
from tests.support.exports import LAYER, export, gguf_export
from tests.support.pages import blocks
from tests.support.tables import write_table

README = REPOSITORY / "README.md"
SESSIONS = [
    [shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines()]
    for block in blocks(README, "sh")
]
QWEN = {"model_type": "qwen3", "max_position_embeddings": 262_144, "num_attention_heads": 32}


def parse(words):
    """Raises a usage error as the command would, but does not call it."""
    command = cli
    while isinstance(command, click.Group):
        name, *words = words
        command = command.get_command(click.Context(command), name)
    command.make_context(name, words)


def spoil_a_scale(tensors):
    tensors[f"{LAYER}.weight_scale"] = np.full_like(tensors[f"{LAYER}.weight_scale"], np.nan)


@pytest.fixture
def users_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NELCRAFT_CACHE", str(tmp_path / "cache"))
    export(Path("models/bf16"), config=QWEN)
    export(Path("models/fp8"), "ModelOpt-FP8", config=QWEN)
    export(Path("models/bad"), "ModelOpt-FP8", config=QWEN, edit=spoil_a_scale)
    for name, kind in (("f16", "F16"), ("q8", "Q8_0"), ("q4", "Q4_0")):
        gguf_export(Path(f"{name}.gguf"), kind)
    for name in ("questions.csv", "site.yaml"):
        shutil.copy(REPOSITORY / "examples" / name, name)
    for name in ("bf16", "fp8"):
        write_table(Path(f"{name}.csv"), correct=[1, 1, 1, 0] * 100)
    Path("my-project").mkdir()


def test_a_wrong_option_would_be_noticed():
    with pytest.raises(click.UsageError):
        parse(["launch", str(README), "--canary", "none"])


@pytest.mark.parametrize(
    "session",
    [session for session in SESSIONS if session[-1][0] == "nelcraft"],
    ids=lambda session: " ".join(session[0][1:4]),
)
def test_the_commands_run(users_files, session):
    for program, *words in session:
        if program != "nelcraft":
            continue
        words = [word.removeprefix("~/") for word in words]
        if words[0] in ("launch", "rehearse", "score") or words == ["compare", "study.yaml"]:
            parse(words)
            assert words[1] == "ID" or Path(words[1]).is_file()
        else:
            result = nelcraft(*words)
            assert result.exit_code == 0, result.output


def test_the_broken_export_gives_the_output_that_is_shown(users_files):
    [shown] = blocks(README, "console")
    typed, _, output = shown.partition("\n")
    result = nelcraft(*shlex.split(typed)[2:])
    assert (result.exit_code, result.stdout) == (1, output)


def test_ci_runs_the_make_targets():
    shown = {words[1] for session in SESSIONS for words in session if words[0] == "make"}
    assert "demo" in shown
    assert shown <= set(re.findall(r"\bmake ([\w-]+)", (REPOSITORY / ".ci/run").read_text()))
