"""`new study`, its plan, and the file as people edit it."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from nelcraft.base.locations import SCHEMAS
from nelcraft.config.yaml_file import load_yaml
from nelcraft.study import readiness
from nelcraft.study.file import Study, read_study, study_schema
from nelcraft.study.workspace import open_study
from tests.support import checkpoints
from tests.support.command import REPOSITORY, nelcraft, nelcraft_json

URL = "http://127.0.0.1:9/v1"
PAIR = ("--baseline", "bf16", "--candidate", "fp8")
ENDPOINTS = ("--baseline", f"a={URL}", "--candidate", f"b={URL}")


@pytest.fixture(autouse=True)
def checkpoint_folders(folder):
    for name in ("bf16", "fp8"):
        checkpoints.folder(folder / name)


def keys():
    return {job.name: job.key for job in open_study("study.yaml", print).jobs}


def test_the_plan_counts_every_model_and_the_configs_pass_lint():
    status, made = nelcraft_json("new", "study", "hle", "gdpval", *PAIR, "--margin", 2, "--cap", 5, "--gpus", 2)
    assert (status, made["findings"]) == (0, [])
    plan = made["plan"]
    assert (plan["rollouts"], plan["judge_calls"], plan["jobs"], plan["gpus"]) == (2 * 2378, 2 * 2378, 4, 8)
    assert plan["pass_chance"] < 0.8
    assert nelcraft("lint", "study.yaml").stdout.startswith("4 files checked")


def test_the_advised_repeats_or_margin_reach_the_wanted_chance(unlinted):
    command = ("new", "study", "gpqa", "aime", *ENDPOINTS, "--force", "--set", "judge.models=j")
    advice = re.search(
        r"more repeats: (.*) \(.*\n.*larger loss: (.*)", nelcraft(*command, "--margin", 0.03, "--cap", 0.05).stdout
    )
    for words in (f"--margin 0.03 --cap 0.05 {advice[1]}", advice[2]):
        plan = nelcraft_json(*command, *words.split())[1]["plan"]
        assert (0.8 <= plan["pass_chance"] < 0.85, plan["remedy"]) == (True, None)
    greedy = nelcraft(*command, "--margin", 0.02, "--temperature", 0).stdout
    assert re.search(r"--margin \d\d.*\n *More repeats alone would not be enough", greedy)
    assert "the old text is in study/replaced-" in greedy


def test_the_plan_names_a_benchmark_that_is_too_small_for_the_margin(unlinted):
    printed = nelcraft("new", "study", "gpqa", "aime", *PAIR, "--margin", 0.05).stdout
    assert re.findall(r"(\w+) has too few tasks .* up to (.*) points", printed) == [("aime", "8.1")]


@pytest.mark.parametrize(("pair", "is_said"), [(ENDPOINTS, True), ((*ENDPOINTS, "--no-drift"), False), (PAIR, False)])
def test_the_plan_says_when_drift_comes_first(unlinted, pair, is_said):
    printed = nelcraft("new", "study", "gpqa", *pair, "--margin", 0.05).stdout
    assert ("cost:" in printed, "--no-drift skips" in printed) == (True, is_said)


def test_the_plan_says_which_keys_are_missing(unlinted, monkeypatch):
    for name in ("HF_TOKEN", "JUDGE_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    Path(".env").write_text("HF_TOKEN=abc\n")
    printed = nelcraft("new", "study", "hle", *PAIR, "--margin", 0.05).stdout
    assert "keys:   HF_TOKEN (set), JUDGE_API_KEY (NOT SET)" in printed
    assert "also needs JUDGE_API_KEY in .env\nnext: deal with the warnings" in printed
    assert printed.endswith("nelcraft launch study.yaml --canary --wait\n")


def test_a_set_leaves_out_what_cannot_run_but_a_named_benchmark_is_refused(unlinted):
    made = nelcraft("new", "study", "no-judge", "--without", "ifbench", *PAIR, "--margin", 0.02)
    assert read_study(Path("study.yaml")).benchmarks == ("gpqa", "mmlu-pro")
    assert "scicode is left out" in made.stdout
    assert (
        "--run-model-code" in nelcraft("new", "study", "scicode", *ENDPOINTS, "--margin", 0.02, "-o", "x.yaml").stderr
    )
    assert not Path("x.yaml").exists()


def test_a_study_can_be_written_into_a_new_folder_and_used_from_any_other(unlinted, monkeypatch):
    made = nelcraft("new", "study", "--tasks", "quiz.csv", *PAIR, "--margin", 0.05, "-o", "build/new/study.yaml")
    assert made.exit_code == 0, made.output
    monkeypatch.chdir("build")
    assert nelcraft("check", "new/study.yaml").stdout.startswith("NOT RUNNING")


def test_only_a_candidate_is_quantized_by_flags(unlinted):
    own = ("--candidate", "bf16 --kv-cache-dtype fp8", "--engine-args", "--quantization fp8 --enforce-eager")
    assert nelcraft("new", "study", "gpqa", "--baseline", "bf16", *own, "--margin", 0.02).exit_code == 0
    before, after = (load_yaml(Path(f"study/configs/{name}.yaml"))["deployment"] for name in ("bf16", "bf16-2"))
    assert set(after["extra_args"].split()) - set(before["extra_args"].split()) == {
        "--quantization",
        "--kv-cache-dtype",
        "fp8",
    }
    assert "--enforce-eager" in before["extra_args"]


def test_another_chat_template_is_a_warning_before_the_launch(unlinted, monkeypatch):
    Path("fp8/chat_template.jinja").write_text(checkpoints.PLAIN)
    monkeypatch.setattr(
        readiness, "launch", lambda *_, **__: SimpleNamespace(passed=True, summary={}, missing_variables=())
    )
    for command in (("new", "study", "gpqa", *PAIR, "--margin", 0.05), ("launch", "--dry-run", "study.yaml")):
        *_, warning, step = nelcraft(*command).stdout.splitlines()
        assert warning.startswith("warning: fp8 differs from the baseline in more than its weights")
        assert step.startswith("next: deal with the warnings above")

    for file in [*Path().glob("*/chat_template.jinja"), *Path().glob("*/tokenizer.json")]:
        file.unlink()
    printed = nelcraft("launch", "--dry-run", "study.yaml").stdout
    assert "note: not compared between fp8 and the baseline: tokenizer, chat template (neither" in printed


@pytest.mark.parametrize(
    ("pair", "reason"),
    [(ENDPOINTS, "behind an endpoint"), (("--baseline", "bf16", "--candidate", "/far/fp8"), "cannot read both")],
)
def test_files_that_cannot_be_compared_are_pointed_out(unlinted, pair, reason):
    printed = nelcraft("new", "study", "gpqa", *pair, "--margin", 0.05).output
    assert re.search(f"not compared .*{reason}", printed), printed


def test_each_file_is_a_benchmark_and_the_plan_shows_its_first_task(unlinted):
    Path("de").mkdir()
    Path("quiz.csv").write_text("question,choices,answer\nWhich wood?,oak|tin,0\n")
    Path("de/quiz.csv").write_text("Frage,answer\nWie viele?,Drei und vier. #### 7\n")
    files = ("--tasks", "quiz.csv", "--tasks", "de/quiz.csv", "--columns", "Frage=question")
    printed = nelcraft("new", "study", *files, *PAIR, "--margin", 5).stdout
    assert re.search(r"from quiz\s+\[user] Which wood\?\s+A. oak\s+B. tin\s+End .*\s+\[key] A\n", printed)
    assert re.search(r"from de-quiz\s+\[user] Wie viele\?\s+\[key] 7\n", printed)
    assert read_study(Path("study.yaml")).tasks == ("quiz.csv", "de/quiz.csv")


def test_a_hopeless_plan_is_to_be_changed_and_the_advised_tasks_are_enough(unlinted):
    command = ("new", "study", "--tasks", "quiz.csv", *PAIR, "--margin", 0.05, "--force")
    printed = nelcraft(*command).stdout
    assert printed.splitlines()[-1].startswith("next: change the plan")
    assert "nelcraft launch" not in printed
    enough = int(re.search(r"more tasks: about ([\d,]+)", printed)[1].replace(",", ""))
    Path("quiz.csv").write_text("question,answer\n" + "".join(f"{n} + 0?,{n}\n" for n in range(enough)))
    assert 0.8 <= nelcraft_json(*command)[1]["plan"]["pass_chance"] < 0.85


def test_empty_weights_and_paths_of_this_machine_are_pointed_out(unlinted):
    Path("fp8/model-2.safetensors").touch()
    command = ("new", "study", "gpqa", "--baseline", Path("bf16").absolute(), "--candidate", "x=fp8", "--margin", 0.05)
    printed = nelcraft(*command).stdout
    assert "fp8 has empty weight files (0 bytes): model-2.safetensors." in printed
    assert re.findall("must see the checkpoint at (.*);", printed) == [str(Path("fp8").absolute())]
    assert "must see" not in nelcraft(*command, "--here", "--force").stdout


def test_a_misspelt_engine_flag_is_refused_before_anything_is_written():
    refused = nelcraft("new", "study", "gpqa", *PAIR, "--margin", 0.05, "--engine-args=--enforce-eagr")
    assert (refused.exit_code, "did you mean `--enforce-eager`?" in refused.stderr) == (2, True)
    assert not list(Path().glob("study*"))


def test_a_job_is_new_only_when_its_samples_could_change(unlinted, capsys, monkeypatch):
    nelcraft("new", "study", "--tasks", "quiz.csv", *PAIR, "--margin", 0.05)
    first = keys()
    study, config = Path("study.yaml"), Path("study/configs/fp8.yaml")
    study.write_bytes(b"\xef\xbb\xbf" + study.read_bytes().replace(b"\n", b"\r\n"))
    config.write_text(config.read_text().replace('"04:00:00"', '"02:00:00"') + "# mine\n")
    Path("fp8/model.safetensors").touch()
    with monkeypatch.context() as elsewhere:
        elsewhere.chdir("bf16")
        assert {job.name: job.key for job in open_study("../study.yaml", print).jobs} == first
    assert "# mine" in config.read_text()

    checkpoints.write_weights(Path("fp8/model.safetensors"), "quantized again")
    second = keys()
    assert (second["bf16"] == first["bf16"], second["fp8"] == first["fp8"]) == (True, False)
    Path("fp8/model.safetensors").rename("deleted")
    Path("fp8").rename("moved")
    assert keys() == second

    Path("moved").rename("fp8")
    study.write_text(study.read_text() + "seed: 7\n")
    assert not set(keys().values()) & set(second.values())
    [kept] = config.parent.glob("fp8.edited-*")
    assert "# mine" in kept.read_text()
    assert kept.name in capsys.readouterr().out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 3}, "has format 3"),
        ({"marign": 1}, "marign: unknown key; did you mean `margin`"),
        ({"margin": "two"}, "such as 2% or 0.02"),
        ({"margin": 0}, "must be above 0"),
        ({"margin": "100%"}, "would pass any score"),
        ({"format": 2, "benchmarks": None, "tasks": "q.csv", "margin": 0.5}, "could mean 0.5 points or 50"),
        ({"margin": 0.5}, "could mean 0.5 points or 50"),
        ({"cap": 0.01}, "the cap is below the margin"),
        ({"candidates": []}, "candidates: must list at least 1"),
        ({"candidates": [{"name": "x"}]}, "each candidate needs a `model`"),
        ({"candidates": [f"A={URL}"]}, "two models are called a"),
        ({"allow": ["other-setpu"]}, "did you mean `other-setup`"),
        ({"tasks": "gone.csv"}, "gone.csv"),
    ],
)
def test_a_mistake_in_the_file_is_named(change, message):
    study = {"baseline": f"a={URL}", "candidates": [f"b={URL}"], "benchmarks": ["gpqa"], "margin": 0.02} | change
    Path("study.yaml").write_text("".join(f"{key}: {json.dumps(value)}\n" for key, value in study.items()))
    refused = nelcraft("check", "study.yaml")
    assert (refused.exit_code, message in refused.stderr) == (2, True), refused.stderr


def test_a_record_of_a_later_format_and_an_option_that_would_be_ignored_are_refused(unlinted):
    nelcraft("new", "study", "gpqa", *ENDPOINTS, "--margin", 0.05)
    assert "--margin does not go with a study" in nelcraft("compare", "study.yaml", "--margin", 10).stderr
    assert "set up for a cluster" in nelcraft("launch", "study.yaml", "--here").stderr
    Path("study/record.json").write_text('{"format": 3}')
    assert "has format 3" in nelcraft("launch", "study.yaml").stderr


def test_the_schema_has_every_key_and_the_manuals_example_is_valid():
    assert json.loads((SCHEMAS / "study.schema.json").read_text()) == study_schema()
    assert set(study_schema()["properties"]) == {"format", *Study.__struct_fields__}
    Path("study.yaml").write_text(
        re.search(r"```yaml\n(.*?)```", (REPOSITORY / "docs/verdict.md").read_text(), re.DOTALL)[1]
    )
    assert [entry.name for entry in read_study(Path("study.yaml")).candidates] == ["fp8", "kv8", "nvfp4"]


@pytest.mark.parametrize(
    "row", [lambda n: f"What is {n // 10} + 7?,{n // 10 + 7},", lambda n: f"Q{n}?,yes,Text {n // 10}"]
)
def test_the_plan_counts_copies_and_passages_once(unlinted, row):
    def plan(rows):
        Path("q.csv").write_text("question,answer,passage\n" + "\n".join(rows))
        words = (
            "new",
            "study",
            "--tasks",
            "q.csv",
            *ENDPOINTS,
            "--margin",
            "5%",
            "--temperature",
            0,
            "--here",
            "--force",
        )
        return nelcraft_json(*words)[1]

    clustered, distinct = plan(map(row, range(600))), plan(f"Q{n}?,yes," for n in range(600))
    assert "the 600 tasks of q count as 60" in " ".join(clustered["notes"])
    assert clustered["plan"]["pass_chance"] < 0.3 < 0.9 < distinct["plan"]["pass_chance"]
    assert (clustered["plan"]["rollouts"], read_study(Path("study.yaml")).margin.share()) == (1200, 0.05)
