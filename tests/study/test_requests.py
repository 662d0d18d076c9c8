"""What a study sends, how it tells failures apart, and what it never asks twice."""

from collections import Counter
from pathlib import Path

import pytest

from nelcraft.api import check, check_study, compare_study, launch_study
from nelcraft.readers.job_folder import leaks
from nelcraft.runner import endpoint
from tests.support.gym_runs import read_lines
from tests.support.local_studies import BAD, BASE, GOOD, codes, edit, launched, new, study
from tests.support.quiz_models import is_right, write_questions
from tests.support.scripted_models import error

UNPARSABLE = error(500, "Failed to parse input at pos 3: <tool_call>{")
TOO_LONG = error(400, "This model's maximum context length is 4096 tokens.")


def only(model, reply, when):
    return lambda asked: reply if asked.model in model and when(asked) else None


def attempts(model):
    return read_lines(Path("study/runs", model, "replies/replies.jsonl"))[1:]


def test_output_that_cannot_be_parsed_counts_against_the_model_and_is_not_asked_again(models):
    models.step_in = only([GOOD], UNPARSABLE, lambda asked: asked.number % 3 == 0 and asked.tries == 1)
    result = study(models, GOOD, stop_early=False)
    assert (result.verdict, "unparsable-output" in codes(result)) == ("FAIL", True)
    assert (launched().verdict, max(models.tries.values())) == ("FAIL", 1)


@pytest.mark.parametrize("failure", [error(429, "slow down"), error(503, "busy"), error(500, "oops"), (200, {}, {})])
def test_the_infrastructures_failure_is_tried_again_first_and_with_the_same_seed(models, failure):
    write_questions(Path("quiz.csv"), 101)
    models.step_in = only([GOOD], failure, lambda asked: asked.number % 50 == 0 and asked.tries < 3)
    result = study(models, GOOD, stop_early=False, concurrency=1, margin="10%")
    assert (result.verdict, result.tasks.paired, codes(result) & {"unanswered"}) == ("PASS", 101, set())
    asked = [(each.number, each.body["seed"]) for each in models.asked if each.model == GOOD]
    first = next(place for place, (number, _) in enumerate(asked) if number % 50 == 0)
    assert asked[first : first + 3] == [asked[first]] * 3
    last = attempts(GOOD)[first + 2]
    assert [each["end"] != "answered" for each in attempts(GOOD)[first : first + 3]] == [True, True, False]
    assert (last["model"], last["input_tokens"], last["output_tokens"], last["seconds"] > 0) == (GOOD, 9, 3, True)


def test_retry_after_is_obeyed(models):
    write_questions(Path("quiz.csv"), 20)
    models.step_in = only(
        [GOOD], error(429, "wait", Retry_After=1), lambda asked: (asked.number, asked.tries) == (5, 1)
    )
    study(models, GOOD, stop_early=False)
    [refused] = [each for each in attempts(GOOD) if each["end"] == "throttled"]
    again = [each for each in attempts(GOOD) if each["key"] == refused["key"]][-1]
    assert again["started"] - refused["started"] >= 1


def test_a_request_that_hangs_is_shown_and_then_made_again(models, monkeypatch):
    monkeypatch.setattr(endpoint, "_SLOW_SECONDS", 0.05)
    models.step_in = lambda asked: models.closing.wait() if (asked.number, asked.tries) == (5, 1) else None
    write_questions(Path("quiz.csv"), 40)
    new(models, GOOD, stop_early=False, request_timeout=2, concurrency=2, margin="20%")
    said = []
    assert launch_study("study.yaml", progress=said.append).models[1].verdict == "PASS"
    assert any(line.startswith(f"{GOOD}: the model: no reply yet to 1 request") for line in said)
    assert "timed_out" in Counter(each["end"] for each in attempts(GOOD))


def test_the_time_limit_follows_the_token_limit_and_the_servers_speed():
    def limit(tokens, seconds_a_token):
        pace = endpoint.Pace(tokens)
        for _ in range(20 if seconds_a_token else 0):
            pace.note(endpoint.Attempt("key", endpoint.End.ANSWERED, seconds=100 * seconds_a_token, output_tokens=100))
        return pace.limit

    assert limit(64, 0.02) < 100 < 32_000 * 0.02 < limit(32_000, 0.02) < limit(32_000, 0.2) < limit(32_000, None)


@pytest.mark.parametrize(
    ("candidate", "silent", "every", "verdict"),
    [
        # The tasks that both answered show no loss, but the others could hide one.
        (GOOD, GOOD, 8, "INCONCLUSIVE"),
        (GOOD, BASE, 3, "INCONCLUSIVE"),
        # The answered tasks show a loss that the others could make up for.
        ("loses-14", "loses-14", 3, "INCONCLUSIVE"),
        (GOOD, GOOD, 320, "PASS"),
        (BAD, BAD, 20, "FAIL"),
    ],
)
def test_a_verdict_holds_whatever_the_unanswered_tasks_would_have_been(models, candidate, silent, every, verdict):
    models.step_in = only([silent], error(504, "timed out"), lambda asked: asked.number % every == 1)
    result = study(models, candidate, stop_early=False)
    assert (result.verdict, "unanswered" in codes(result)) == (verdict, True)
    assert result.tasks.paired == 320 - len(range(1, 320, every))

    models.step_in, so_far = lambda asked: None, len(models.asked)
    assert launched().verdict == ("PASS" if candidate == GOOD else "FAIL")
    assert len(models.asked) - so_far == (320 - result.tasks.paired if verdict == "INCONCLUSIVE" else 0)
    assert len(list(Path(f"study/runs/{silent}/job/logs").glob("client-*"))) == 1 + (verdict == "INCONCLUSIVE")


def test_an_unanswered_task_holds_up_no_look(models):
    write_questions(Path("quiz.csv"), 1280)
    models.step_in = only([BAD], error(504, "timed out"), lambda asked: asked.number % 40 == 0)
    result = study(models, BAD, concurrency=4)
    assert (result.verdict, result.stopped_early, len(models.questions(BASE)) < 400) == ("FAIL", True, True)


@pytest.mark.parametrize(
    ("refusing", "verdict", "code", "paired"),
    [
        ((BASE, GOOD), "PASS", "prompt-too-long", 256),
        ((GOOD,), "FAIL", "prompt-too-long", 320),
        ((BASE,), "INCONCLUSIVE", "unanswered", 256),
    ],
)
def test_a_prompt_that_is_too_long(models, refusing, verdict, code, paired):
    hardest = sorted(range(320), key=lambda number: (is_right(GOOD, number), number % 2))[32:96]
    models.step_in = only(refusing, TOO_LONG, lambda asked: asked.number in hardest)
    result = study(models, GOOD, stop_early=False, margin=0.04)
    [problem] = [problem for problem in result.problems if problem.code == code]
    assert (result.verdict, result.tasks.paired, max(models.tries.values())) == (verdict, paired, 1)
    assert "longer context" in problem.message


def test_prompts_that_mostly_fit_neither_model_give_no_pass(models):
    models.step_in = only([BASE, GOOD], TOO_LONG, lambda asked: asked.number % 2)
    result = study(models, GOOD, margin="10%")
    assert (result.verdict, result.no_pass_because) == ("INCONCLUSIVE", ("prompt-too-long",))


def test_an_endpoint_that_becomes_another_model_during_a_launch_gives_no_pass(models):
    models.step_in = lambda asked: models.names.update({BAD: GOOD}) if len(models.questions(BAD)) == 10 else None
    # With several requests in flight, none might see that count.
    assert (study(models, BAD, concurrency=1).verdict, launched().verdict) == ("INVALID", "INVALID")
    assert "model-changed" in codes(launched())
    models.step_in = lambda asked: None
    models.names.clear()
    assert launched().verdict == "FAIL"


@pytest.mark.parametrize("change", ["its name", "its weights"])
def test_an_endpoint_that_becomes_another_model_between_launches_loses_its_pass(models, change):
    models.listed[GOOD] = {"root": "/models/first"}
    write_questions(Path("quiz.csv"), 40)
    assert study(models, GOOD, margin="20%").verdict == "PASS"
    models.listed[GOOD] = {"root": "/models/second"} | ({"id": "another"} if change == "its name" else {})
    result = launched()
    assert (result.verdict, check_study("study.yaml").passed) == ("INVALID", False)
    assert "and now serves" in result.problems[0].message
    edit(f"name: {GOOD}\n", "name: again\n")
    assert launched().verdict == "PASS"


def test_one_server_on_both_sides_gives_no_pass_but_two_that_agree_do(models):
    alias = models.url(BASE).replace("127.0.0.1", "localhost")
    result = study(models, f"copy={alias}/")
    assert (result.verdict, codes(result), models.asked) == ("INVALID", {"same-checkpoint"}, [])

    models.names["twin"] = BASE
    long_reply = "Let us count on from {0}, one step at a time, as far as we are asked to. " * 4 + "Answer: {1}"
    models.step_in = lambda asked: long_reply.format(asked.number, asked.number + is_right(BASE, asked.number))
    assert study(models, "twin").verdict == "PASS"


def test_only_what_is_new_is_asked(models):
    def newly_asked():
        models.asked.clear()
        result = launched()
        return Counter(models.questions(GOOD)), result

    write_questions(Path("quiz.csv"), 60)
    first = study(models, GOOD, stop_early=False)
    write_questions(Path("quiz.csv"), 70)
    assert newly_asked()[0] == Counter(range(60, 70))
    edit("stop_early:", "repeats: 2\nconcurrency: 3\nstop_early:")
    assert newly_asked()[0] == Counter(range(70))

    edit("repeats: 2\n", "")
    write_questions(Path("quiz.csv"), 60)
    wrong = next(number for number in range(60) if not is_right(BASE, number))
    edit(f"follows {wrong}?,{wrong + 1}", f"follows {wrong}?,{wrong}", "quiz.csv")
    models.refuse = lambda asked: error(503, "switched off")
    asked, result = newly_asked()
    assert (asked, result.baseline_score.value) == ({}, pytest.approx(first.baseline_score.value + 1 / 60))

    models.refuse = lambda asked: None
    edit("temperature: 1.0", "temperature: 0.5")
    assert newly_asked()[0] == Counter(range(60))
    edit("temperature: 0.5", "temperature: 1.0")
    assert newly_asked()[0] == {}


def test_more_questions_leave_the_order_of_the_others_as_it_was(models):
    write_questions(Path("quiz.csv"), 1280)
    study(models, BAD, concurrency=1)
    so_far = len(models.asked)
    write_questions(Path("quiz.csv"), 1290)
    assert (launched().verdict, len(models.asked) - so_far < 40) == ("FAIL", True)


def test_both_sides_share_each_seed_and_get_every_setting(models):
    Path("quiz.csv").write_text(
        "question,answer\n" + "".join(f"What follows {n // 2}?,{n // 2 + 1}\n" for n in range(40))
    )
    study(models, GOOD, repeats=3, top_k=20, stop_early=False)
    ours, theirs = ({(a.number, a.body["seed"]) for a in models.asked if a.model == name} for name in (BASE, GOOD))
    assert (ours == theirs, len({seed for _, seed in ours})) == (True, 120)
    sent = {name: value for name, value in models.asked[0].body.items() if name not in ("seed", "messages", "model")}
    penalties = {"repetition_penalty": 1, "repeat_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
    assert sent == {"temperature": 1, "top_p": 0.95, "top_k": 20, "min_p": 0} | penalties


def test_a_field_that_one_endpoint_refuses_goes_to_none(models):
    write_questions(Path("quiz.csv"), 40)
    models.refuse = only([GOOD], error(400, "unknown field"), lambda asked: {"seed", "min_p"} & asked.body.keys())
    assert study(models, GOOD, margin="20%").verdict == "PASS"
    assert {tuple(sorted({"seed", "min_p", "top_k"} & asked.body.keys())) for asked in models.asked} == {("top_k",)}
    assert '"left_out":["min_p","seed"]' in Path("study/runs", BASE, "job/artifacts/nelcraft_job.json").read_text()


def test_a_key_that_the_server_echoes_is_written_nowhere(models, monkeypatch):
    write_questions(Path("quiz.csv"), 40)
    monkeypatch.setenv("POLICY_API_KEY", key := "made-up/Key+4711-for-this-test")
    replies = {
        1: lambda text: f"You sent {text}",
        2: lambda text: error(400, f"bad {text}"),
        3: lambda text: error(502, text),
    }
    models.step_in = lambda asked: replies[asked.number](asked.key) if asked.number in replies else None
    result = study(models, GOOD, stop_early=False)
    written = "".join(file.read_text() for file in Path("study").rglob("*") if file.is_file())
    assert ("You sent Bearer [redacted]" in written, "4711-for" in str(result), key in written) == (True, False, False)


def test_a_finished_run_with_seeds_serves_as_a_baseline_that_stops_a_candidate_early(models):
    study(models, GOOD, stop_early=False, output="study.yaml")
    new(models, BAD, baseline="first=study.yaml", output="second.yaml")
    result = launched("second.yaml")
    assert (result.verdict, result.stopped_early, len(models.questions(BASE))) == ("FAIL", True, 320)
    assert compare_study("study.yaml").candidates[0].verdict == "PASS"


def test_a_file_that_a_running_job_renames_does_not_fail_its_check(models, monkeypatch):
    write_questions(Path("quiz.csv"), 20)
    study(models, GOOD, stop_early=False)
    monkeypatch.setattr(leaks, "_uploadable", lambda job: [job.artifacts / ".status.json.partial"])
    assert check(f"study/runs/{BASE}/job").problems == ()
