"""A study's cost in the user's units, and budgets. No test depends on how fast this machine is."""

import asyncio
import heapq
import json
import random
import threading
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from nelcraft.api import check_study, compare_study, launch_study
from nelcraft.base.errors import NelcraftError
from nelcraft.launcher.slurm import seconds_in
from nelcraft.places.prices import Budget
from nelcraft.runner import meter
from nelcraft.runner.attempts import Attempt, End
from nelcraft.runner.meter import BenchmarkTiming, Credit, Meter, OutOfCredit, Timed, Tokens, Usage, read_usage
from nelcraft.study import costs
from nelcraft.study.costs import seconds_for_a_sample
from tests.support import checkpoints
from tests.support.command import nelcraft, nelcraft_json
from tests.support.local_studies import BAD, BASE, GOOD, codes, edit, launched, new

# A scripted reply has 9 input and 3 output tokens, so it costs 3 cents.
PRICES = {"input": 0, "output": 10_000}
URL = "http://127.0.0.1:9/v1"


def new_on_cluster(*candidates, more):
    models = [f"--baseline={BASE}={URL}", *(f"--candidate={name}={URL}" for name in candidates)]
    assert nelcraft("new", "study", "--tasks", "quiz.csv", *models, "--margin", 5, "--no-drift", *more).exit_code == 0


def launch():
    return {each.name: each.jobs[0].state for each in launch_study("study.yaml").models}


def job(concurrency):
    return SimpleNamespace(fingerprint="", concurrency=concurrency, context_tokens=None)


def plan(name="quiz"):
    return SimpleNamespace(benchmark=SimpleNamespace(name=name, concurrency=None), order=range(1000), repeats=1)


@pytest.mark.parametrize(
    ("text", "budget"),
    [
        ("4h", Budget(14_400)),
        ("90 min", Budget(5400)),
        ("$1,500.50", Budget(money=1500.5)),
        ("50USD", Budget(money=50)),
    ],
)
def test_a_budget_is_a_time_or_a_sum(text, budget):
    assert Budget.parse(text) == budget


@pytest.mark.parametrize(
    ("more", "message"),
    [
        # What a shell leaves of $50 and of "$5".
        (("--budget", "0"), "write '$50'"),
        (("--budget", ""), "write '$50'"),
        (("--budget", "$5h"), "must be a time or a sum"),
        (("--budget", "$50", "--price", "input=1"), "needs the price of output"),
        (("hle", "--budget", "$50", "--price", "input=1", "--price", "output=2"), "judge_input, judge_output"),
        (("--price", "gpu_hours=2"), "gpu_hour"),
        (("--price", "input=-1"), "must be at least 0"),
    ],
)
def test_a_budget_that_could_not_be_kept_is_refused(unlinted, more, message):
    models = ("--baseline", "a=http://127.0.0.1:9/v1", "--candidate", "b=http://127.0.0.1:9/v1")
    refused = nelcraft("new", "study", "--tasks", "quiz.csv", *models, "--margin", 5, *more)
    assert (refused.exit_code, message in refused.stderr, Path("study.yaml").exists()) == (2, True, False)


def test_the_canary_predicts_the_tokens_and_the_money_of_the_full_run(models):
    new(models, GOOD, margin=0.09, temperature=0, concurrency=4, prices=PRICES)
    cost = launch_study("study.yaml", canary=2).cost
    assert (cost.spent.model_tokens, cost.most.model_tokens) == (Tokens(720, 240), Tokens(5760, 1920))
    assert cost.spent.money < cost.likely.money < 0.8 * cost.most.money == pytest.approx(0.8 * 19.2)
    assert 0 < cost.spent.hours < cost.likely.hours < cost.most.hours
    assert "5.76k in, 1.92k out  $19.20" in nelcraft("check", "study.yaml").stdout

    edit("stop_early: true", "stop_early: false")
    lines = []
    cost = launch_study("study.yaml", progress=lines.append).cost
    assert (cost.spent.money, cost.most) == (pytest.approx(19.2), None)
    assert any(line.startswith("about ") and " left: " in line for line in lines)


def test_a_budget_in_money_holds_over_launches_and_changes_no_verdict(models):
    new(models, GOOD, concurrency=16, max_output_tokens=5, prices=PRICES, budget="$4", allow=["incomplete-run"])
    for _launch in range(2):
        stopped = nelcraft("launch", "study.yaml")
        assert (stopped.exit_code, "raise `budget`" in stopped.stdout) == (3, True)
        assert 3.5 < 0.03 * len(models.asked) <= 4
    so_far = compare_study("study.yaml").candidates[0]
    assert (so_far.verdict, so_far.tasks.paired > 55, "study-unfinished" in codes(so_far)) == (
        "INCONCLUSIVE",
        True,
        True,
    )
    assert nelcraft("check", "study.yaml").exit_code == 3

    edit("$4", "$40")
    result = launched()
    new(models, GOOD, max_output_tokens=5, concurrency=16, output="free.yaml")
    assert (result.verdict, result.delta) == ("PASS", launched("free.yaml").delta)

    edit("output: 10000.0", "judge_input: 1")
    with pytest.raises(NelcraftError, match="needs the price of output"):
        launch_study("study.yaml")


def test_models_that_take_turns_share_a_budget_in_hours(models, monkeypatch):
    has_looked = threading.Event()

    def clock():
        """Each answer takes a minute."""
        return 60.0 * len(models.asked)

    def wait_for_the_controller(_asked):
        has_looked.clear()
        has_looked.wait(1)

    monkeypatch.setattr(meter, "time", SimpleNamespace(monotonic=clock))
    monkeypatch.setattr(costs, "time", SimpleNamespace(monotonic=lambda: has_looked.set() or clock()))
    monkeypatch.setattr(costs, "_MOST_STOPPING_SECONDS", 900)
    monkeypatch.setattr(costs, "_STOPPING_SHARE", 0.5)
    monkeypatch.setattr(costs, "_LEAST_SECONDS_HERE", 1800)
    models.step_in = wait_for_the_controller
    new(models, GOOD, concurrency=1, parallel=1, budget="2h", stop_early=False)
    report = launch_study("study.yaml")
    assert [problem.code for problem in report.problems] == ["budget-spent"]
    assert min(len(models.questions(name)) for name in (BASE, GOOD)) >= 30
    assert report.cost.spent.hours == pytest.approx(len(models.asked) / 60, abs=0.05)
    assert len(models.asked) <= 120


def test_requests_in_flight_and_the_judge_count_at_their_most(tmp_path):
    (tmp_path / meter.CREDIT).write_bytes(msgspec.json.encode(Credit(10, {"policy": (0, 1e4), "judge": (0, 2e4)})))
    counter, sent = Meter(job(64), tmp_path, tmp_path), []

    async def solve(number):
        async def send(count):
            sent.append(number)
            await asyncio.sleep(0.001)
            count(attempt := Attempt("", End.ANSWERED, input_tokens=7, output_tokens=100))
            return attempt

        await counter.paid("quiz", "judge" if number % 2 else "policy", {"max_tokens": 100}, send)

    async def ask_all():
        timed = counter.timed(plan(), solve)
        return await asyncio.gather(*map(timed, range(64)), return_exceptions=True)

    ends = asyncio.run(ask_all())
    counter.save()
    assert (sent, {type(each) for each in ends[7:]}) == (list(range(7)), {OutOfCredit})
    assert read_usage(tmp_path).tokens == {"policy": Tokens(28, 400), "judge": Tokens(21, 300)}


def simulated(monkeypatch, folder, samples, concurrency, side_by_side, spread, cold_start):
    """A server that shares its speed among the requests beyond `side_by_side`. Gives the run's time and timing."""
    now, lengths = SimpleNamespace(seconds=0.0), random.Random(1)
    monkeypatch.setattr(meter, "time", SimpleNamespace(monotonic=lambda: now.seconds))

    class Reply:
        def __await__(self):
            yield

    counter, running, served = Meter(job(concurrency), folder, folder), [], 0.0
    timed = counter.timed(plan(), lambda sample: Reply())
    for number in range(samples + concurrency):
        if number >= concurrency:
            end, _, request = running[0]
            now.seconds += (end - served) * max(len(running) / side_by_side, 1) + cold_start * (not served)
            served = heapq.heappop(running)[0]
            next(request, None)
        if number < samples:
            next(request := timed(number).__await__())
            heapq.heappush(running, (served + lengths.lognormvariate(0, spread), number, request))
    counter.save()
    return now.seconds, read_usage(folder).timings["quiz"]


@pytest.mark.parametrize(
    ("concurrency", "side_by_side", "spread", "cold_start"),
    [(4, 1, 0.3, 30), (4, 4, 0.5, 10), (64, 1, 0.3, 0), (64, 16, 0.8, 5), (64, 64, 0.8, 5), (64, 64, 0.01, 0)],
)
def test_a_canary_is_not_misled_by_its_start_or_its_end(
    monkeypatch, tmp_path, concurrency, side_by_side, spread, cold_start
):
    server = concurrency, side_by_side, spread, cold_start
    _, canary = simulated(monkeypatch, tmp_path / "canary", max(40, 2 * concurrency), *server)
    seconds, _ = simulated(monkeypatch, tmp_path / "run", 1500, *server)
    assert 1500 * seconds_for_a_sample(canary) == pytest.approx(seconds, rel=0.3)


def test_on_a_cluster_the_canary_gives_the_cost_and_slurm_keeps_to_the_hours(cluster):
    new_on_cluster(GOOD, more=("--budget", "10h", "--full", "--concurrency", 4))
    launch()
    cluster.run()
    for each in cluster.canaries():
        pace = Timed(10, 600)
        timing = BenchmarkTiming(320, 1, {"policy": Tokens(100, 50)}, busy=pace, full=pace, shared=pace)
        usage = Usage(tokens=timing.tokens, starts=1, working_seconds=600, timings={"quiz": timing})
        (each.folder / "artifacts/.usage.json").write_bytes(msgspec.json.encode(usage))
        each.seconds = 1800
    cost = nelcraft_json("check", "study.yaml")[1]["cost"]
    # Both side by side: the canary, 20 minutes to load the model again, and a minute for each sample.
    assert (cost["spent"]["hours"], cost["most"]["hours"]) == (0.5, pytest.approx(0.5 + 1 / 3 + 320 / 60))

    def longest(run):
        """The launcher starts another attempt while those before it took less than `max_walltime`."""
        each, most = (seconds_in(run.times[key]) for key in ("walltime", "max_walltime"))
        assert each <= 4 * 3600
        return (most + each) / 3600

    launch()
    assert [9.4 < longest(run) <= 9.5 for run in cluster.full_runs()] == [True, True]

    cluster.run(100)
    for run in cluster.full_runs():
        run.state, run.seconds = "TIMEOUT", round(9.47 * 3600)
    assert launch() == {BASE: "paused", GOOD: "paused"}
    assert [problem.code for problem in check_study("study.yaml").problems] == ["budget-spent"]

    for budget, left in (("budget: 12h", 2.03), ("budget: 11h", 1.03)):
        edit(next(line for line in Path("study.yaml").read_text().splitlines() if "budget" in line), budget)
        assert set(launch().values()) == {"running"}
        assert [left - 0.1 < longest(run) <= left for run in cluster.full_runs()] == [True, True]
    edit("budget: 11h", "")
    launch()
    assert [(run.times, run.resumes) for run in cluster.full_runs()] == [({}, 3)] * 2


def test_on_a_cluster_each_job_carries_its_share_of_the_money(cluster):
    new_on_cluster(GOOD, BAD, more=("--budget", "$30", "--price", "input=1", "--price", "output=2"))
    launch()
    cluster.run()
    launch()
    credits = [json.loads(file.read_text()) for file in Path("runs").rglob(meter.CREDIT)]
    assert credits == [{"money": pytest.approx(10), "prices": {"policy": [1, 2]}}] * 3

    # Jobs with other settings start with what the cancelled ones have left.
    edit("temperature: 1.0", "temperature: 0.5")
    assert set(launch().values()) == {"canary"}


def test_the_gpus_of_a_served_model_are_paid_for_by_the_hour(cluster):
    models = [f"--{role}={checkpoints.folder(Path(role)).absolute()}" for role in ("baseline", "candidate")]
    money = ("--gpus", 2, "--instances", 2, "--budget", "$24", "--price", "gpu_hour=3")
    assert nelcraft("new", "study", "--tasks", "quiz.csv", *models, "--margin", 5, *money).exit_code == 0
    launch()
    assert [each.times["walltime"] for each in cluster.canaries()] == ["00:58:00"] * 2
    cluster.canaries()[0].seconds = 900
    spent = launch_study("study.yaml").cost.spent
    assert (spent.hours, spent.gpu_hours, spent.money) == (0.25, 1, 3)


def test_the_judges_tokens_are_counted_and_a_budget_that_ends_them_fails_no_sample(models, monkeypatch):
    monkeypatch.setenv("JUDGE_API_KEY", "not-needed")
    models.step_in = lambda asked: "CORRECT" if asked.model == "judge" else "I would say that it is the next one"
    prices = {"input": 0, "output": 0, "judge_input": 1000, "judge_output": 0}
    judge = {"grader": "judge", "settings": {"judge.url": models.url("judge"), "judge.models": "judge"}}
    new(models, GOOD, concurrency=4, prices=prices, budget="$3", **judge)
    report = launch_study("study.yaml")
    calls = len(models.questions("judge"))
    assert (report.passed, report.finished, 0 < calls < 300) == (True, False, True)
    assert (report.cost.spent.judge_tokens, report.cost.spent.money) == (
        Tokens(9 * calls, 3 * calls),
        pytest.approx(0.009 * calls),
    )
    assert "unanswered" not in codes(compare_study("study.yaml").candidates[0])
