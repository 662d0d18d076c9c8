"""Run by test_gym_study.py on loopback: a study on this machine that the real Gym grades, with a scripted judge."""

import json
import os
import re
from collections import Counter
from pathlib import Path

from nelcraft.runner.job import NEUTRAL_SAMPLING
from tests.support import quiz_models, scripted_models
from tests.support.cluster_gym import place_mmlu_pro
from tests.support.gym_runs import read_lines
from tests.support.local_studies import BASE, GOOD, codes, edit, launched, study
from tests.support.scripted_models import error

TASKS, UNPARSABLE, TOO_LONG, BUSY, NO_VERDICT_AT_FIRST, NEVER_JUDGED, KEY_ECHOED = 30, *range(1, 7)
os.environ["JUDGE_API_KEY"] = KEY = "made-up-judge-key-4711"


def step_in(asked):
    if asked.model == "judge":
        return judge(asked)
    if asked.number == TOO_LONG:
        return error(400, "the request exceeds the available context size")
    if (asked.model, asked.number) == (GOOD, UNPARSABLE):
        return error(500, "Failed to parse input at pos 1")
    if (asked.number, asked.tries) == (BUSY, 1):
        return error(503, "busy")
    return f"I say {asked.number + quiz_models.is_right(asked.model, asked.number)}" if asked.number < 1000 else None


def judge(asked):
    assert asked.key == f"Bearer {KEY}"
    if asked.number == NEVER_JUDGED or (asked.number, asked.tries) == (NO_VERDICT_AT_FIRST, 1):
        return "Let me think."
    if (asked.number, asked.tries) == (KEY_ECHOED, 1):
        return error(400, f"upstream refused {asked.key}")
    said = re.search(r"I say (\d+)", json.dumps(asked.body))
    return "[[A=B]]" if said and int(said[1]) == asked.number + 1 else "[[A!=B]]"


def rows(model, name):
    return read_lines(Path("study/runs", model, "job/artifacts/quiz", name))


with scripted_models.serving() as models:
    models.step_in = step_in
    quiz_models.write_questions(Path("quiz.csv"), TASKS)
    settings = {
        "judge.url": models.url("judge"),
        "judge.models": "judge",
        "paths.cache": str(place_mmlu_pro(Path("cache").absolute(), 20)),
    }
    result = study(
        models, GOOD, resources_server="equivalence_llm_judge", repeats=2, settings=settings, stop_early=False
    )

    assert result.tasks.paired == TASKS - 2, result
    assert {"unanswered", "prompt-too-long", "unparsable-output"} <= codes(result), result.problems
    failures = {(row["expected_answer"], row["_ng_ended"]) for row in rows(BASE, "rollouts_failures.jsonl")}
    assert failures == {(str(TOO_LONG + 1), "too_long"), (str(NEVER_JUDGED + 1), "grader_failed")}, failures
    # A judge's failure costs no second reply.
    assert Counter(models.questions(BASE)) == Counter([*range(TASKS), *range(TASKS), BUSY]), models.questions(BASE)
    ours, theirs = ({(a.number, a.body["seed"]) for a in models.asked if a.model == name} for name in (BASE, GOOD))
    assert (ours == theirs, len({seed for _, seed in ours})) == (True, 2 * TASKS)
    assert next(a for a in models.asked if a.model == BASE).body.items() >= NEUTRAL_SAMPLING.items()
    assert {row["response"]["model"] for row in rows(GOOD, "rollouts.jsonl")} - {None} == {GOOD}
    assert not [file for file in Path().rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]

    models.asked.clear()
    edit("follows 20?,21", "follows 20?,twenty-one", "quiz.csv")
    edit("tasks:", "benchmarks: [mmlu-pro]\ntasks:")
    result = launched()
    assert [row.tasks for row in result.benchmarks] == [20, TASKS - 2], result
    assert Counter(models.questions(BASE)) == Counter(2 * [TOO_LONG, *range(1000, 1020)]), models.questions(BASE)
    assert set(models.questions("judge")) == {20, NEVER_JUDGED}
