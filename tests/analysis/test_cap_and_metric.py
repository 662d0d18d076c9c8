"""--cap, --metric, groups, and comparing only the first tasks."""

import pytest

from nelcraft.analysis.compare.candidate import compare_runs
from nelcraft.analysis.compare.measurement import Options
from nelcraft.analysis.matching import counted_in
from nelcraft.model.margin import Margin
from nelcraft.readers.search import read_runs
from nelcraft.stats.looks import JointLook, Look
from tests.support.command import nelcraft, nelcraft_json
from tests.support.gym_runs import codes, compared, write_run
from tests.support.suite_runs import figure, scores, waiting_job, write_job, write_task


def invocation(folder, losses, noise):
    for index, loss in enumerate(losses):
        tasks = {f"b{index}-{task}": 0.4 + task / 400 - loss + noise * (-1) ** task for task in range(100)}
        write_run(folder / f"nemo_gym.{index}", tasks, agent=f"b{index}")
    return folder


@pytest.mark.parametrize(
    ("losses", "verdict", "of_mean"),
    [([0] * 4, "PASS", "PASS"), ([-0.04] * 3 + [0.12], "FAIL", "PASS"), ([0.045] * 4, "FAIL", "FAIL")],
)
def test_the_margin_applies_to_the_mean_and_the_cap_to_each(tmp_path, losses, verdict, of_mean):
    runs = invocation(tmp_path / "a", [0] * 4, 0), invocation(tmp_path / "b", losses, 0.13)
    result = compared(*runs, "--margin", 2, "--cap", 0.05)[1]
    assert (result["verdict"], result["mean_verdict"]) == (verdict, of_mean)
    assert result["delta"]["value"] == pytest.approx(-sum(losses) / 4)
    assert {row["margin"] for row in result["benchmarks"]} == {0.05}
    assert compared(*runs, "--margin", 2)[1]["verdict"] != "PASS"


def test_the_mean_is_in_points_on_every_scale_and_needs_every_benchmark(tmp_path):
    for side, gpqa, aime in (("a", 70, 0.8), ("b", 69, 0.8)):
        write_job(tmp_path / side, "gpqa", gpqa, stderr=0.3)
        write_job(tmp_path / side, "aime", aime, stderr=0.003)
    words = tmp_path / "a", tmp_path / "b", "--margin", 2, "--cap", 5
    result = compared(*words)[1]
    assert (result["verdict"], result["delta"]["value"]) == ("PASS", pytest.approx(-0.005))
    write_job(tmp_path / "a", "hle", 20)
    waiting_job(tmp_path / "b", "ns_hle_aa")
    result = compared(*words)[1]
    assert (result["verdict"], result["delta"]["value"]) == ("INVALID", None)
    assert "--cap needs --margin" in nelcraft("compare", *words[:2], "--cap", 5).stderr


def test_any_number_in_gyms_rows_can_be_the_metric(tmp_path):
    job = write_run(tmp_path, [{"reward": 1, "strict": strict} for strict in (True, False, False, False)])
    assert nelcraft_json("score", job, "--metric", "strict")[1]["score"]["value"] == 0.25
    assert nelcraft_json("score", job, "--metric", "reward")[1]["score"]["value"] == 1
    refused = nelcraft("score", job, "--metric", "loose")
    assert (refused.exit_code, "strict" in refused.stderr) == (2, True)


def unknown(folder, **figures):
    metrics = {name: scores(**{name: figure(value, stderr=value / 200)}) for name, value in figures.items()}
    return write_task(folder, "mine", {"mine": {"metrics": metrics}})


@pytest.mark.parametrize(
    ("flags", "metric", "delta", "verdict"),
    [
        ((), "acc", 0, "PASS"),
        (("--metric", "f1"), "f1", -0.3, "FAIL"),
        (("--metric", "perplexity"), "perplexity", 2, "FAIL"),
    ],
)
def test_an_unknown_task_gets_a_verdict_from_its_stated_errors(tmp_path, flags, metric, delta, verdict):
    runs = (
        unknown(tmp_path / "a", acc=0.5, f1=0.6, perplexity=8),
        unknown(tmp_path / "b", acc=0.5, f1=0.3, perplexity=10),
    )
    result = compared(*runs, "--margin", 2, *flags)[1]
    (row,) = result["benchmarks"]
    assert (row["metric"], row["delta"]["value"], result["verdict"]) == (metric, pytest.approx(delta), verdict)
    assert (len(row["other_metrics"]), codes(result)) == (2, {"summaries-only"})


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ({"all": ["stem", "law"], "stem": ["math"], "math": [], "law": [], "own": []}, {"all", "own"}),
        ({"one": ["a", "b"], "two": ["b", "c"], "a": [], "b": [], "c": []}, {"a", "b", "c"}),
    ],
)
def test_no_task_is_counted_twice(members, expected):
    assert {name for name, row in counted_in(members).items() if row == name} == expected


def test_a_look_compares_only_the_first_tasks(tmp_path):
    baseline = read_runs(write_run(tmp_path / "a", [1] * 200))
    (candidate,) = stopped = read_runs(write_run(tmp_path / "b", [0, 1] * 25 + [None, 1] + [None] * 148))
    assert (candidate.complete_prefix, compare_runs(baseline, stopped, Options(margin=Margin(2))).verdict) == (
        50,
        "INVALID",
    )
    result = compare_runs(
        baseline, stopped, Options(margin=Margin(2), look=JointLook({"solver": Look(50, 0.001, 0.003)}))
    )
    assert (result.verdict, result.stopped_early, result.tasks.paired, result.problems) == ("FAIL", True, 50, ())
    assert compare_runs([baseline[0].first(50)], [candidate.first(50)], Options()).delta.value == -0.5


def test_a_file_of_no_known_format_gets_the_list_of_formats(tmp_path):
    (tmp_path / "notes.txt").write_text("accuracy: 0.8\n")
    for path in (tmp_path, tmp_path / "notes.txt"):
        refused = nelcraft("score", path)
        assert refused.exit_code == 2
        assert all(name in refused.stderr for name in ("NeMo Gym", "lm-evaluation-harness", "Inspect", "results.yml"))
