import pytest

from tests.support.gym_runs import compared, rubric, votes, write_run

LOG = "".join(f"line {number}\n" for number in range(10_000))


def only_flip(folder, losing, *flags):
    (flip,) = compared(write_run(folder / "a", [1]), write_run(folder / "b", [{"reward": 0} | losing]), *flags)[1][
        "flips"
    ]
    return flip


def write_log(folder):
    folder.mkdir(parents=True)
    (folder / "test-stdout.txt").write_text(LOG)
    return folder


def test_tasks_are_sorted_with_agent_errors_apart(tmp_path):
    baseline = write_run(tmp_path / "a", [1, 1, 0, 1, [0.1, 0.2, 0.3]])
    candidate = write_run(tmp_path / "b", [1, 0.5, 1, {"reward": 0, "agent_timed_out": True}, [0.3, 0.2, 0.1]])
    result = compared(baseline, candidate)[1]
    assert result["tasks"] == {
        "paired": 5,
        "identical": 2,
        "flipped": 3,
        "masked": 0,
        "missing": 0,
        "regressed": 1,
        "improved": 1,
        "agent_errors": 1,
    }
    assert [(flip["task"], flip["direction"], flip["agent_error"]) for flip in result["flips"]] == [
        ("t3", "regressed", "agent_timed_out"),
        ("t1", "regressed", None),
        ("t2", "improved", None),
    ]


def test_evidence_is_from_the_losing_sides_worst_repeat(tmp_path):
    baseline = write_run(tmp_path / "a", [rubric(0.9), [rubric(0.3), rubric(0.1)]])
    candidate = write_run(tmp_path / "b", [[rubric(0.6), rubric(0.2), rubric(0.7)], rubric(0.8)])
    flips = compared(baseline, candidate)[1]["flips"]
    assert [(flip["repeat"], flip["evidence"]) for flip in flips] == [(1, "Worth 0.2."), (1, "Worth 0.1.")]


def test_in_a_comparison_it_is_a_vote_against_the_run(tmp_path):
    answers = ["Fine. BOXED[B]", "Even. BOXED[TIE]", "Good. BOXED[B]", "A has no totals. BOXED[B]"]
    losing = votes({"per_ref_repeat": [{"raw_responses": answers}]}, ref=(1000, 1, 3, 0))
    runs = write_run(tmp_path / "a", [votes(ref=(1000, 3, 1, 0))]), write_run(tmp_path / "b", [losing])
    (flip,) = compared(*runs)[1]["flips"]
    assert flip["evidence"] == answers[3]
    assert flip["evidence_source"].endswith("submission A")


@pytest.mark.parametrize("field", ["test_output", "verifier_stdout", "verifier_output"])
def test_tail_of_the_verifiers_output(tmp_path, field):
    assert only_flip(tmp_path, {field: LOG}, "--tail", 2)["evidence"] == "line 9998\nline 9999"
    assert only_flip(tmp_path, {field: LOG}, "--tail", 0)["evidence"] is None


def test_a_log_that_moved_with_its_run_is_found(tmp_path):
    write_log(tmp_path / "b/artifacts/trials/t0")
    assert only_flip(tmp_path, {"verifier_logs_dir": "/results/trials/t0"}, "--tail", 1)["evidence"] == "line 9999"


@pytest.mark.parametrize("recorded", ["{outside}", "../logs/t0", "artifacts/../../logs/t0", "artifacts/link"])
def test_nothing_outside_the_run_is_read_without_a_root(tmp_path, recorded):
    outside = write_log(tmp_path / "logs/t0")
    (tmp_path / "b/artifacts").mkdir(parents=True)
    (tmp_path / "b/artifacts/link").symlink_to(outside)
    row = {"verifier_logs_dir": recorded.format(outside=outside)}
    flip = only_flip(tmp_path, row)
    assert (flip["evidence"], "--logs-root" in flip["evidence_source"]) == (None, True)
    assert only_flip(tmp_path, row, "--logs-root", tmp_path / "logs")["evidence"].endswith("line 9999")
