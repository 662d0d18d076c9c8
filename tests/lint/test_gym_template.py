"""Edits to a config that `nelcraft new gym` wrote."""

import pytest

from tests.support.command import nelcraft
from tests.support.configs import SERVED, SITE
from tests.support.lint_cases import check

GPQA = "config: gpqa"


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gym")
    (folder / "mine.csv").write_text("question,answer\nTwo and two?,4\n")
    options = ["--tasks", folder / "mine.csv", "--site", SITE, *SERVED, "-o", folder / "gym.yaml"]
    result = nelcraft("new", "gym", "gpqa", "hle", "tau2", *options)
    assert result.exit_code == 0, result.output
    return (folder / "gym.yaml").read_text()


@pytest.mark.parametrize(
    ("expected", "old", "new"),
    [
        ("", GPQA, GPQA),
        ("own-judge", "judge_model: ", "judge_model: ▸acme # "),
        ("gym-section", GPQA, "config: gpqaa"),
        ("gym-section?", GPQA, GPQA + "\n      overrides: {▸num_repeats: 4}"),
        ("", GPQA, GPQA + "\n      overrides: {server_spinup_timeout_seconds: 900}"),
        ("model-code", GPQA, "config: scicode"),
        ("gym-section", "judge_url: ", "judge_url: null # "),
        ("gym-section", "  seed: 42", "  ▸sead: 1\n  seed: 42"),
        ("gym-section", "repeats: ", "▸repeats: 0 # "),
        ("gym-section", "name: hle", "name: gpqa"),
        ("gym-section", "/tasks:ro", "/data:ro"),
        ("gym-section?", "JUDGE_API_KEY: host:JUDGE_API_KEY", "OTHER: lit:1"),
        ("benchmark-server", "--enable-auto-tool-choice", "--seed 1"),
        ("thinking-budget?", "max_new_tokens: null", "max_new_tokens: ▸1024"),
        ("benchmark-context", "max_new_tokens: null", "max_new_tokens: ▸262144"),
        ("out-of-range", "limit_samples: null", "limit_samples: ▸2.5"),
        ("shared-cache?", "JOB_RESULTS: lit:/results", "JOB_RESULTS: lit:▸/cache/results"),
        ("config-format", "format: 2", "format: ▸99"),
    ],
)
def test_edits(tmp_path, config, expected, old, new):
    assert old in config
    check(tmp_path, expected, config.replace(old, new, 1))
