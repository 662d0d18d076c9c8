import json

import pytest

from nelcraft.api import Model, NelcraftError
from nelcraft.api import new_gym as api_new_gym
from tests.support.command import nelcraft, nelcraft_json
from tests.support.configs import ENDPOINT, SERVED, SITE, new_gym, resolved, try_new_gym


def test_several_benchmarks_share_one_job_and_their_cost_is_counted(tmp_path):
    output = tmp_path / "gym.yaml"
    status, report = nelcraft_json(
        "new", "gym", "gpqa", "hle", "aa-lcr", "tau3-banking", "--site", SITE, "-o", output, *SERVED
    )
    (written,) = report["configs"]
    assert (status, report["findings"]) == (0, [])
    assert (written["rollouts"], written["judge_calls"]) == (198 * 8 + 2158 + 100 * 16 + 97 * 8, 2158 + 1600)
    assert "calls to the user simulator" in written["summary"]["cost"]
    config = resolved(output)
    assert len(config["evaluation"]["tasks"]) == 1
    assert config["gym"]["benchmarks"][2] == {
        "name": "aa-lcr",
        "config": "aalcr/config_v1_1",
        "repeats": 16,
        "concurrency": 32,
    }
    assert config["gym"]["judge_model"] == config["gym"]["user_model"] == "gpt-5.5"
    variables = config["evaluation"]["env_vars"]
    assert (variables["HF_TOKEN"], variables["USER_API_KEY"]) == ("host:HF_TOKEN", "host:JUDGE_API_KEY")
    assert "--enable-auto-tool-choice" in config["deployment"]["extra_args"]


def test_a_job_asks_only_for_the_keys_that_it_needs(tmp_path):
    config = resolved(new_gym(tmp_path, "aime25", "--repeats", 2, "--temperature", 0, "--seed", 7, *SERVED))
    assert [value for value in config["evaluation"]["env_vars"].values() if value.startswith("host:")] == []
    assert config["gym"]["benchmarks"] == [{"name": "aime", "config": "aime25", "repeats": 2}]
    assert (config["gym"]["seed"], config["gym"]["judge_url"]) == (7, None)


def test_a_benchmark_outside_the_catalog_gets_a_note_and_the_judge_that_it_needs(tmp_path):
    result = try_new_gym(tmp_path, "simpleqa", *ENDPOINT)
    assert result.exit_code == 0
    assert "its score is the mean reward" in result.stdout
    assert "unknown until" in result.stdout
    assert resolved(tmp_path / "gym.yaml")["gym"]["judge_model"] == "gpt-5.5"


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (SERVED, "a benchmark, such as gpqa, or --tasks"),
        (("gpqaa", *SERVED), "did you mean `gpqa`"),
        (("gdpval", *SERVED), "nelcraft new gdpval"),
        (("mmmu-pro", *SERVED), "nelcraft new suite mmmu-pro"),
        (("livecodebench", *SERVED), "--run-model-code"),
        (("human_eval", *SERVED), "--run-model-code"),
        (("aa-lcr", *SERVED, "--context", 32768), "needs 196,608 tokens"),
        (("hle", *SERVED, "--name", "gpt-5.5"), "its own judge"),
        (("hle", "--endpoint", "https://judge.example.com/v1", "--name", "gpt-5.5"), "its own judge"),
        (("gpqa", *SERVED, "--repeats", 0), "1 or more"),
        (("gpqa", *SERVED, "--context", 4096, "--max-output-tokens", 4096), "room for the prompt"),
        (("gpqa", *SERVED, "--case-sensitive"), "only to --tasks"),
    ],
)
def test_a_job_that_cannot_work_is_refused(tmp_path, options, reason):
    result = try_new_gym(tmp_path, *options)
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert reason in result.stderr


def test_a_missing_judge_is_named_as_the_site_profile_has_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(NelcraftError, match=r"judge\.url"):
        api_new_gym("hle", model=Model(endpoint="http://127.0.0.1:1/v1", name="acme"), here=True)


def test_on_this_machine_no_profile_is_needed_and_the_tasks_go_beside_the_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gpqa.csv").write_text("question,answer\n${HOME} {{ 1 }} #?,a\n")
    options = ("--tasks", "gpqa.csv", "--case-sensitive", "--system-prompt", "Be brief.", "--here", *ENDPOINT)
    result = nelcraft("new", "gym", *options)
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (0, "next: nelcraft launch --here gym.yaml")
    config = resolved(tmp_path / "gym.yaml")
    (entry,) = config["gym"]["benchmarks"]
    assert (entry["name"], entry["verifier"]) == ("own-gpqa", {"case_sensitive": True, "grader": "auto"})
    assert config["execution"]["output_dir"] == str(tmp_path / "runs")
    row = json.loads((tmp_path / "gym-tasks" / entry["tasks_file"]).read_text())
    assert [message["content"] for message in row["responses_create_params"]["input"]] == [
        "Be brief.",
        "${HOME} {{ 1 }} #?",
    ]

    (tmp_path / "gpqa.csv").write_text("question,answer\nanother,a\n")
    assert nelcraft("new", "gym", *options, "--force").exit_code == 0
    assert resolved(tmp_path / "gym.yaml")["gym"]["benchmarks"][0]["tasks_file"] != entry["tasks_file"]
    assert len(list((tmp_path / "gym-tasks").glob("*.jsonl"))) == 2
