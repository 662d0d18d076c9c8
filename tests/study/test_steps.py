"""What `launch` does next, on a cluster in memory. tests/cluster/test_study_on_slurm.py has the real one."""

import json
import threading
import time
from pathlib import Path

import pytest

from nelcraft.places import slurm
from nelcraft.runner.job import Status, write_status
from nelcraft.study.commands import launch_study, stop_study
from tests.support.command import nelcraft, nelcraft_json
from tests.support.local_studies import BAD, BASE, GOOD, edit
from tests.support.made_up_cluster import Killed

URL = "http://127.0.0.1:9/v1"


def new(*candidates, baseline=f"{BASE}={URL}", more=()):
    models = [word for name in candidates for word in ("--candidate", f"{name}={URL}")]
    made = nelcraft(
        "new", "study", "--tasks", "quiz.csv", "--baseline", baseline, *models, "--margin", 0.05, "--no-drift", *more
    )
    assert made.exit_code == 0, made.output


def launch(study="study.yaml"):
    """Each model's state, and its verdict if it has one."""
    return {each.name: each.verdict or (each.jobs and each.jobs[0].state) for each in launch_study(study).models}


def start(cluster, study="study.yaml"):
    launch(study)
    cluster.run()
    return launch(study)


def compared(study="study.yaml"):
    return {each["candidate"]["name"]: each for each in nelcraft_json("compare", study)[1]["candidates"]}


def test_a_study_from_canaries_to_early_verdicts_and_then_in_full(cluster):
    new(GOOD, BAD)
    assert launch() == launch() == dict.fromkeys((BASE, GOOD, BAD), "canary")
    assert (len(cluster.canaries()), cluster.full_runs()) == (3, [])
    cluster.run()
    assert set(launch().values()) == {"running"}

    cluster.run(45)
    assert launch() == {BASE: "running", GOOD: "running", BAD: "FAIL"}
    assert cluster.run_of(BAD).state == "CANCELLED"
    so_far = compared()
    assert (so_far[GOOD]["verdict"], so_far[GOOD]["stopped_early"], so_far[BAD]["tasks"]["paired"]) == (
        "INCONCLUSIVE",
        False,
        40,
    )
    assert nelcraft("check", "study.yaml").exit_code == 3

    cluster.run(250)
    assert launch() == {BASE: "stopped", GOOD: "PASS", BAD: "FAIL"}
    assert {each.state for each in cluster.full_runs()} == {"CANCELLED"}
    early = compared()
    assert early[BAD]["delta"] == so_far[BAD]["delta"]
    assert [each["stopped_early"] for each in early.values()] == [True, True]
    checked = nelcraft("check", "study.yaml")
    assert (checked.exit_code, "PASS (early)" in checked.stdout, "250/320" in checked.stdout) == (0, True, True)
    assert Path("study/compare_report.html").is_file()

    edit("stop_early: true", "stop_early: false")
    assert set(launch().values()) == {"running"}
    cluster.run()
    assert launch() == {BASE: "finished", GOOD: "PASS", BAD: "FAIL"}
    assert {(each["stopped_early"], each["tasks"]["paired"]) for each in compared().values()} == {(False, 320)}
    assert len(cluster.launches) == 6

    # With every sample there, the early verdicts are the same as before.
    edit("stop_early: false", "stop_early: true")
    assert [each["delta"] for each in compared().values()] == [each["delta"] for each in early.values()]


def test_a_missing_early_task_holds_back_every_look_until_it_is_run_again(cluster):
    new(BAD)
    start(cluster)
    cluster.run_of(BAD).lost = {3}
    cluster.run(300)
    assert launch()[BAD] == "running"
    cluster.run()
    assert compared()[BAD]["verdict"] == "INVALID"
    launch()
    assert [each.resumes for each in cluster.full_runs()] == [0, 1]
    cluster.run_of(BAD).lost = set()
    cluster.run()
    assert launch()[BAD] == "FAIL"


def test_several_benchmarks_stop_together_for_either_verdict(cluster):
    new(GOOD, BAD, more=("mmlu-pro", "--cap", 15, "--margin", 8))
    start(cluster)
    cluster.run(45)
    assert launch() == {BASE: "running", GOOD: "running", BAD: "FAIL"}
    cluster.run(250)
    assert launch() == {BASE: "stopped", GOOD: "PASS", BAD: "FAIL"}
    good, bad = ([row["tasks"] for row in each["benchmarks"]] for each in compared().values())
    assert (good in ([40, 160], [60, 240]), bad) == (True, [30, 40])


def test_a_job_that_runs_one_benchmark_after_another_still_fails_early(cluster):
    """As those of an earlier release do."""
    new(GOOD, BAD, more=("mmlu-pro", "--cap", 10))
    start(cluster)
    for each in cluster.full_runs():
        each.run(250, only="quiz")
    assert launch() == {BASE: "running", GOOD: "running", BAD: "FAIL"}
    assert [(row["name"], row["verdict"]) for row in compared()[BAD]["benchmarks"]] == [("quiz", "FAIL")]


def test_the_suite_starts_only_for_a_candidate_that_the_runners_benchmarks_have_not_failed(cluster):
    def with_the_suite():
        return [each.model for each in cluster.launches.values() if "gym" not in each.config]

    new(GOOD, BAD, more=("mmmu-pro", "--cap", 10))
    start(cluster)
    cluster.run(250)
    assert (launch(), with_the_suite()) == ({BASE: "running", GOOD: "running", BAD: "FAIL"}, [])
    cluster.run()
    assert (launch()[GOOD], with_the_suite()) == ("finished", [BASE, GOOD])


def test_a_job_that_stops_itself_in_vain_only_costs_a_resume(cluster):
    new(GOOD)
    start(cluster)
    job = cluster.run_of(GOOD)
    for look in range(5):
        job.run(20)
        job.state = "FAILED"
        write_status(job.folder / "artifacts", Status("", stopped_at=look))
        assert nelcraft("check", "study.yaml").exit_code == 3
        assert launch()[GOOD] == "running"
        assert json.loads(next(Path("runs").glob("*/BOARD/ORDERS.json")).read_text())["overruled"][GOOD] == look
    cluster.run()
    assert (launch()[GOOD], job.resumes) == ("PASS", 5)


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_controller_that_is_killed_around_a_submit_never_submits_twice(cluster, moment):
    def kill(now):
        if now == moment:
            cluster.on_submit = lambda _: None
            raise Killed

    new(GOOD)
    for _stage in ("canary", "run"):
        cluster.on_submit = kill
        with pytest.raises(Killed):
            launch()
        launch()
        cluster.run()
    assert launch()[GOOD] == "PASS"
    assert (len(cluster.canaries()), len(cluster.full_runs())) == (2, 2)


def test_two_controllers_at_once_submit_each_job_once(cluster):
    new(GOOD)
    cluster.on_submit = lambda _: time.sleep(0.05)
    controllers = [threading.Thread(target=launch) for _ in range(2)]
    for each in controllers:
        each.start()
    for each in controllers:
        each.join()
    assert sorted(each.model for each in cluster.launches.values()) == [BASE, GOOD]


def test_one_candidates_failure_holds_up_no_other_and_is_tried_again(cluster):
    new(GOOD, "loses-2", BAD)
    cluster.unready, cluster.sick = {"loses-2"}, {BAD}
    launch()
    cluster.run()
    report = nelcraft("launch", "study.yaml")
    assert report.exit_code == 1
    assert "loses-2: the endpoint: it does not answer" in report.stdout
    assert f"{BAD}: the canary failed: the server died" in report.stdout
    assert [each.model for each in cluster.full_runs()] == [BASE, GOOD]
    cluster.run()
    assert [each["verdict"] for each in compared().values()] == ["PASS", "INVALID", "INVALID"]

    cluster.unready, cluster.sick = set(), set()
    assert start(cluster) == {BASE: "finished", GOOD: "PASS", "loses-2": "running", BAD: "running"}


def test_no_full_run_starts_while_the_baselines_canary_is_unhealthy(cluster):
    new(GOOD)
    cluster.sick = {BASE}
    assert start(cluster) == {BASE: "failed", GOOD: "paused"}
    assert not cluster.full_runs()


def test_a_cancelled_job_is_resumed_and_one_that_fails_with_no_progress_is_reported_first(cluster):
    new(GOOD, "loses-2")
    start(cluster)
    cluster.run_of(GOOD).run(10)
    cluster.run_of(GOOD).state = "CANCELLED"
    assert launch()[GOOD] == "running"
    cluster.run_of(GOOD).state = "FAILED"
    assert [launch()[GOOD], launch()[GOOD]] == ["failed", "running"]
    assert (cluster.run_of(GOOD).resumes, len(cluster.launches)) == (2, 6)


def test_adding_a_candidate_runs_only_that_and_an_edit_never_mixes_samples(cluster):
    new(GOOD, more=("--full",))
    start(cluster)
    cluster.run()
    edit("candidates:\n", f"candidates:\n- {BAD}={URL}\n")
    edit("margin: 0.05", "margin: 6")
    edit('"account"', '"walltime": "01:00:00", "account"', "site.yaml")
    assert start(cluster) == {BASE: "finished", BAD: "running", GOOD: "PASS"}
    assert [each.model for each in cluster.full_runs()] == [BASE, GOOD, BAD]

    edit("temperature: 1.0", "temperature: 0.5")
    refused = nelcraft("compare", "study.yaml")
    assert (refused.exit_code, "no samples yet with the present settings" in refused.stderr) == (2, True)
    assert set(launch().values()) == {"canary"}
    assert cluster.run_of(BAD).state == "CANCELLED"

    edit("temperature: 0.5", "temperature: 1.0")
    assert launch() == {BASE: "finished", BAD: "running", GOOD: "PASS"}
    assert len(cluster.full_runs()) == 3

    edit("What follows 7?", "What comes after 7?", "quiz.csv")
    assert set(launch().values()) == {"canary"}


def test_stop_ends_every_job_and_the_launch_that_waits(cluster, monkeypatch):
    new(GOOD)
    start(cluster)
    monkeypatch.setattr(slurm.Slurm, "wait", lambda _: stop_study("study.yaml"))
    waited = nelcraft("launch", "study.yaml", "--wait")
    assert (waited.exit_code, waited.stdout.startswith("NOT RUNNING")) == (3, True)
    assert {each.state for each in cluster.full_runs()} == {"CANCELLED"}

    monkeypatch.setattr(slurm.Slurm, "wait", lambda _: cluster.run())
    waited = nelcraft("launch", "study.yaml", "--wait")
    assert (waited.exit_code, waited.stdout.startswith("FINISHED"), len(cluster.launches)) == (0, True, 4)


def test_a_finished_study_or_run_serves_as_the_baseline_if_its_setup_matches(cluster):
    new(GOOD, more=("--full", "--temperature", 0.6))
    start(cluster)
    later = ("new", "study", "--candidate", f"{BAD}={URL}", "--margin", 0.05, "--tasks", "quiz.csv", "-o", "x.yaml")
    assert "has no samples yet" in nelcraft(*later, "--baseline", "study.yaml").stderr
    cluster.run()
    refused = nelcraft(*later, "--baseline", "study.yaml", "--temperature", 0.2)
    assert (refused.exit_code, "its temperature is 0.6, and the study's is 0.2" in refused.stderr) == (2, True)

    new(BAD, baseline="study.yaml", more=("-o", "second.yaml"))
    start(cluster, "second.yaml")
    cluster.run(100)
    assert launch("second.yaml")[BAD] == "FAIL"
    assert [each.model for each in cluster.full_runs()] == [BASE, GOOD, BAD]

    # What the manifest does not show is found by the canary.
    new(BAD, baseline=cluster.run_of(BASE).folder, more=("-o", "third.yaml"))
    edit('"0.7.0"', '"0.6.0"', cluster.run_of(BASE).folder / "artifacts/nelcraft_job.json")
    assert start(cluster, "third.yaml")[BAD] == "failed"
    assert "version differs" in nelcraft("check", "third.yaml").stdout
    assert len(cluster.full_runs()) == 3
