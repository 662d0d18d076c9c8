"""Whatever a command prints passes the one redactor, and an error is JSON when JSON was asked for."""

import json
import warnings

import pytest

from nelcraft.base.errors import NelcraftWarning
from nelcraft.config.variables import submit_environment
from tests.support.command import nelcraft
from tests.support.released import RELEASED

KEY = "h3Xk9Lm2Qp7Vw4Zt8Rb5"


@pytest.fixture(autouse=True)
def env_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / ".env"
    path.write_text(f"JUDGE_API_KEY={KEY}\n")
    path.chmod(0o600)
    return path


@pytest.mark.parametrize(
    "words",
    [("score", KEY), ("compare", "a", "b", "--margin", KEY), ("lint", "--strict", f"{KEY}.yaml"), (KEY,)],
)
def test_an_error_is_json_too_and_quotes_no_key(words):
    result = nelcraft(*words, "--format", "json")
    assert result.exit_code == 2
    message = json.loads(result.stdout)["error"]["message"]
    assert "[redacted]" in message
    assert message in result.stderr
    assert KEY not in result.output
    assert not nelcraft(*words).stdout


@pytest.mark.parametrize("output_format", ["text", "json"])
def test_no_key_from_the_env_file_is_printed_or_reported(tmp_path, output_format):
    for side, reward in (("baseline", 1), ("candidate", 0)):
        answer = {"output": [{"type": "message", "content": [{"type": "output_text", "text": f"It is {KEY}."}]}]}
        rows = [
            {"task_id": f"{KEY}-{n}", "_ng_task_index": n, "reward": reward or n % 2, "response": answer}
            for n in range(6)
        ]
        (tmp_path / side).mkdir()
        (tmp_path / side / "rollouts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    printed = nelcraft("compare", "baseline", "candidate", "--output-dir", "reports", "--format", output_format).output
    reports = [path.read_text() for path in (tmp_path / "reports").iterdir()]
    assert len(reports) == 4
    # The model card has no response.
    assert sum("redacted" in text for text in [printed, *reports]) == 4
    assert not any(KEY[:8] in text for text in [printed, *reports])


def test_an_env_file_that_others_can_read_draws_one_warning(env_file):
    with warnings.catch_warnings():
        warnings.simplefilter("error", NelcraftWarning)
        submit_environment()
    env_file.chmod(0o644)
    with pytest.warns(NelcraftWarning, match="chmod 600 .env"):
        submit_environment()


def test_the_command_shows_that_warning_as_a_line(env_file, monkeypatch):
    monkeypatch.setattr("nelcraft.launcher.nel.dry_run", lambda *_: None)
    env_file.chmod(0o640)
    lines = nelcraft("launch", "--dry-run", RELEASED / "gdpval-1.yaml").stderr.splitlines()
    assert lines.count("warning: other users can read the keys in .env. Run: chmod 600 .env") == 1
