"""Reading .env, and the variables that a config takes from it."""

import json

import jsonschema
import pytest

from nelcraft.base.errors import NelcraftError
from nelcraft.base.locations import SCHEMAS
from nelcraft.config.variables import submit_environment
from tests.support.command import nelcraft, nelcraft_json

TASK = {"name": "mmlu", "env_vars": {"KEY": "host:JUDGE_API_KEY", "PLAIN": "lit:a", "LATER": "runtime:LATER"}}


@pytest.mark.parametrize(
    "content",
    [
        b"HF_TOKEN=abc\n",
        b"\xef\xbb\xbfHF_TOKEN=abc\r\n",
        b"# note\n\nexport HF_TOKEN = 'abc' # why",
        b'HF_TOKEN="abc"  \r',
    ],
)
def test_a_file_as_users_save_it(desk, content):
    (desk.root / ".env").write_bytes(content)
    assert submit_environment()["HF_TOKEN"] == "abc"


def test_the_shell_goes_before_the_file(desk, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "exported")
    assert submit_environment()["HF_TOKEN"] == "exported"


@pytest.mark.parametrize("line", ['A="hunter2', "A: hunter2", "hunter2", "A=hunter2\0"])
def test_a_line_that_cannot_be_read_is_named_by_its_number(desk, line):
    (desk.root / ".env").write_text(f"B=1\n\n{line}\n")
    with pytest.raises(NelcraftError, match=r"\.env:3: ") as error:
        submit_environment()
    assert "hunter2" not in str(error.value)


def test_only_the_default_file_may_be_absent(desk):
    (desk.root / ".env").unlink()
    assert "HF_TOKEN" not in submit_environment()
    with pytest.raises(NelcraftError, match=r"keys\.env"):
        submit_environment("keys.env")


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (None, "not set"),
        (" ", "empty"),
        ("a b", "space"),
        ("a\u200bb", "ASCII"),
        *((f"a{c}b", "corrupts") for c in '$"\\`'),
    ],
)
def test_a_variable_that_would_not_arrive_intact(desk, value, words):
    desk.keys(JUDGE_API_KEY=value)
    probe = desk.write([TASK]).probe("variable", here=False)
    assert (probe.target, probe.status) == ("JUDGE_API_KEY", "failed")
    assert words in probe.message


def test_without_the_launchers_secrets_file_a_dollar_is_fine(desk):
    desk.keys(JUDGE_API_KEY="a$b")
    assert desk.write([TASK]).probe("variable").status == "passed"


def test_the_command_reports_every_failure_in_one_pass(desk):
    status, report = nelcraft_json("preflight", desk.write([TASK]).config)
    jsonschema.validate(report, json.loads((SCHEMAS / "output" / "preflight-report.schema.json").read_text()))
    assert (status, report["passed"]) == (0, True)

    desk.keys(JUDGE_API_KEY=None)
    desk.server.replies["policy"] = (404, "", {})
    result = nelcraft("preflight", desk.config)
    assert (result.exit_code, result.stdout.count("FAILED")) == (1, 2)


@pytest.mark.parametrize(
    "text", ["", "a: [", "- a", "evaluation: {tasks: [{name: a}]}\nexecution: {output_dir: '???'}"]
)
def test_what_is_no_finished_config_is_refused(desk, text):
    desk.config.write_text(text)
    assert nelcraft("preflight", desk.config).exit_code == 2
