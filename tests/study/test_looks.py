"""Benchmarks that advance together, jobs that take the looks themselves, and extensions, all with the real runner."""

import random
import shlex
import shutil
from collections import Counter
from pathlib import Path

import msgspec
import pytest

from nelcraft.api import compare_study
from nelcraft.base.progress import silent
from nelcraft.runner.run import Workplace, run_job
from nelcraft.study import pacing
from nelcraft.study.tracker import StudyTracker
from nelcraft.study.workspace import open_study
from tests.support.command import nelcraft
from tests.support.local_studies import BAD, BASE, GOOD, codes, edit, launched, new, study
from tests.support.quiz_models import write_questions
from tests.support.scripted_models import error


def run(job, board=None):
    folder, url = Path("jobs", job.model.name), job.model.source
    tasks = Path("study/gym-tasks")
    place = Workplace(
        artifacts=folder, replies=folder, tasks=tasks, url=url, board=board, tick_seconds=0.005, log=silent
    )
    return run_job(job, place)


@pytest.fixture
def three_benchmarks(models):
    """A job with 320 questions, 80 more from 1,000 on with two repeats, and 10 from 2,000 on."""
    new(models, GOOD, concurrency=1)
    job = open_study("study.yaml", silent).jobs[0].job
    [first] = job.benchmarks
    lines, more = Path("study/gym-tasks", first.tasks_file).read_text().splitlines(keepends=True), []
    for name, tasks, repeats in (("10", 80, 2), ("20", 10, 1)):
        text = "".join(line.replace("follows ", f"follows {name}") for line in lines[10 : 10 + tasks])
        Path("study/gym-tasks", name).write_text(text)
        more.append(msgspec.structs.replace(first, name=name, tasks_file=name, repeats=repeats))
    return msgspec.structs.replace(job, benchmarks=(first, *more))


def test_a_jobs_benchmarks_reach_each_look_together(models, three_benchmarks):
    assert run(three_benchmarks).finished
    asked = [number // 1000 for number in models.questions(BASE)]
    assert sorted(asked[:3]) == [0, 1, 2]
    assert [Counter(asked[:count]) for count in (110, 250)] == [{0: 40, 1: 60, 2: 10}, {0: 160, 1: 80, 2: 10}]


def test_a_benchmark_that_fails_holds_up_no_other(models, three_benchmarks):
    models.step_in = lambda asked: error(403, "no access") if asked.number // 1000 == 1 else None
    status = run(three_benchmarks)
    assert [(each.scored, each.failed) for each in status.benchmarks.values()] == [(320, 0), (0, 20), (10, 0)]
    assert (status.finished, status.failure.message[:3]) == (False, "10:")


def posted_jobs(path="study.yaml"):
    workspace = open_study(path, silent)
    tracker = StudyTracker(workspace, workspace.place(dict, silent), silent)
    tracker.refresh()
    Path("board").mkdir(exist_ok=True)
    for name, text in pacing.board_files(tracker).items():
        Path("board", name).write_bytes(text)
    return {job.name: job.job for job in workspace.jobs}


def stop_of(jobs, name):
    return run(jobs[name], Path("board", f"{name}.json")).stopped_at


def test_the_job_that_is_behind_stops_itself_at_the_look_that_decides_the_study(models):
    new(models, GOOD, BAD, concurrency=1, margin="15%")
    jobs = posted_jobs()
    assert stop_of(jobs, BAD) is None
    # It goes on for the candidate that has yet to run.
    assert stop_of(jobs, BASE) is None
    good = stop_of(jobs, GOOD)
    shutil.rmtree(Path("jobs", BASE))
    Path("board", f"{BASE}.json").unlink()
    assert stop_of(jobs, BASE) == good
    assert launched().tasks.paired == [20, 40, 80, 160, 240][good]


def test_a_job_stops_itself_against_a_baseline_that_has_run_already_and_can_be_overruled(models):
    study(models, GOOD, stop_early=False)
    new(models, BAD, baseline="first=study.yaml", output="second.yaml", concurrency=1)
    jobs = posted_jobs("second.yaml")
    assert stop_of(jobs, BAD) == 1
    edit(f'"{BAD}":-1', f'"{BAD}":2', "board/ORDERS.json")
    assert stop_of(jobs, BAD) == 3
    Path("board/ORDERS.json").write_text("damaged")
    assert stop_of(jobs, BAD) is None


def with_noise(asked):
    """Each model errs by itself, in 40% of its attempts."""
    return str(asked.number + (random.Random(f"{asked.model} {asked.body['seed']}").random() > 0.4))


def test_the_printed_command_extends_an_undecided_study_and_asks_only_for_the_new_repeats(models):
    write_questions(Path("quiz.csv"), 60)
    models.step_in = with_noise
    first = study(models, GOOD, repeats=2, margin="18%")
    edit("margin:", "# mine\nmargin:")
    found, so_far = first.extension, len(models.asked)
    assert (first.verdict, found.rollouts) == ("INCONCLUSIVE", 60 * (found.repeats["quiz"] - 2))
    [command] = [line for line in nelcraft("compare", "study.yaml").stdout.splitlines() if "--repeats" in line]
    for _again in range(2):
        assert nelcraft(*shlex.split(command)[1:]).exit_code == 0
    assert compare_study("study.yaml").candidates[0].verdict == "PASS"
    assert (len(models.asked) - so_far <= 2 * found.rollouts, "# mine" in Path("study.yaml").read_text()) == (
        True,
        True,
    )

    before = Path("study.yaml").read_text()
    refused = [nelcraft("launch", "study.yaml", "--repeats", given).exit_code for given in ("quizz=4", "quiz=0", "x")]
    assert (refused, Path("study.yaml").read_text()) == ([2, 2, 2], before)


def test_where_repeats_cannot_help_the_extension_asks_for_enough_tasks(models):
    write_questions(Path("quiz.csv"), 60)
    found = study(models, BASE.replace("loses", "also-loses"), temperature=0).extension
    assert (found.repeats, found.command) == ({}, "nelcraft launch study.yaml")
    write_questions(Path("quiz.csv"), found.tasks["quiz"])
    assert launched().verdict == "PASS"


@pytest.mark.parametrize(
    ("tasks_before", "change", "verdict"),
    [
        (60, ("", ""), "INCONCLUSIVE"),
        # That is another question, and a try that passed costs nothing.
        (60, ("temperature: 1.0", "temperature: 0.5"), "PASS"),
        (99, ("", ""), "PASS"),
    ],
)
def test_a_study_remembers_its_tries(models, tasks_before, change, verdict):
    """With no change in 100 tasks, a loss of 5 points is ruled out at 2.5%, but not at 0.5%."""
    write_questions(Path("quiz.csv"), tasks_before)
    study(models, "also-loses-0")
    write_questions(Path("quiz.csv"), 100)
    edit(*change)
    result = launched()
    assert (result.verdict, "study-extended" in codes(result)) == (verdict, verdict != "PASS")


def test_a_benchmark_that_an_extension_leaves_alone_keeps_its_pass(models):
    write_questions(Path("quiz.csv"), 100)
    header, *lines = write_questions(Path("more.csv"), 300).read_text().splitlines(keepends=True)
    Path("more.csv").write_text(header + "".join(lines[100:140]))
    first = study(models, "also-loses-0", tasks=["quiz.csv", "more.csv"], temperature=0)
    assert ([row.verdict for row in first.benchmarks], list(first.extension.tasks)) == (
        ["PASS", "INCONCLUSIVE"],
        ["more"],
    )
    Path("more.csv").write_text(header + "".join(lines[100:]))
    assert launched().verdict == "PASS"
