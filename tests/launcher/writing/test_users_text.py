"""A user's text arrives as that text, or is refused with the reason."""

import shlex
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.configs import CONFIG_JSON, SERVED, new, resolved, try_new

PIECES = [*" '\"$#,:;`\\*&|()[]!\n", "{{", "${x}", "é", "e\u0301", "模", "a", "no", "1.0", "0x1", "-", "/"]


@pytest.mark.parametrize("character", [" ", "'", '"', "$", "{", ",", "`"])
@pytest.mark.parametrize("option", ["--name=a{}b", "--checkpoint=/models/a{}b", "--set=paths.output=/runs/a{}b"])
def test_what_the_launcher_would_corrupt_is_refused_by_name(tmp_path, option, character):
    result = try_new(tmp_path, *(SERVED[2:] if "checkpoint" in option else SERVED), option.format(character))
    assert result.exit_code == 2
    assert f"contains {character!r}" in result.stderr


@settings(max_examples=15)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=3).map("".join))
@example("no")
@example("1.0")
@example("é#模:")
def test_a_name_is_refused_or_is_one_unchanged_shell_word(name):
    with tempfile.TemporaryDirectory() as folder:
        result = try_new(Path(folder), *SERVED, f"--name={name}")
        if result.exit_code == 2:
            assert "--name" in result.stderr
            return
        config = resolved(Path(folder, "gdpval.yaml"))
    assert config["deployment"]["served_model_name"] == config["export"]["mlflow"]["tags"]["model"] == name
    assert shlex.split(f"--served-model-name {name}") == ["--served-model-name", name]


def test_free_text_keeps_every_character(tmp_path):
    text = "qü: \"a\" 'b' # $HOME {{x}} [1]"
    config = resolved(new(tmp_path, *SERVED, f"--set=mlflow.experiment={text}"))
    assert config["export"]["mlflow"]["experiment_name"] == text


def test_vllm_words_are_never_shell_syntax(tmp_path):
    words = ["--hf-overrides", '{"a": "b # c"}', "--response-role", "d;e"]
    options = (
        "--checkpoint",
        "/models/é",
        "--model-config",
        CONFIG_JSON,
        "--vllm-args",
        shlex.join(words[:3]) + " d;e",
    )
    arguments = resolved(new(tmp_path, *options))["deployment"]["extra_args"]
    assert arguments.endswith(shlex.join(words))
