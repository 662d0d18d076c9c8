"""When a measured speed counts. The clock and the stream are scripted; tests/study/ uses a server."""

from itertools import count
from types import SimpleNamespace

import pytest

from nelcraft.model.manifest import ServedModel, Server
from nelcraft.runner import speed
from nelcraft.runner.job import Job

JOB = Job(model=ServedModel(name="m"), server=Server(engine="vllm"), benchmarks=(), seed=1)


@pytest.fixture
def measured(monkeypatch, tmp_path):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(speed, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def measure(*rates, tokens=32, parts=32, waiting=0, timing="alone"):
        rounds, waited = iter([1, *rates]), count(step=waiting)

        async def stream(*_):
            first, clock.now = clock.now + 0.5, clock.now + 0.5 + 31 / next(rounds)
            return b'data: {"usage": {"completion_tokens": %d}}' % tokens, [first] * (parts - 1) + [clock.now]

        monkeypatch.setattr(speed, "_stream", stream)
        monkeypatch.setattr(speed, "_seconds_waited", lambda: next(waited))
        found = speed.speed_of(JOB, tmp_path, "http://127.0.0.1:9/v1/chat/completions", None, timing, lambda: None)
        return found.unfair or (found.tokens_per_second, found.seconds_to_first_token)

    return measure


def test_two_rounds_that_agree_give_the_speed_once(measured):
    assert measured(100, 40, 90) == (95, 0.5)
    assert measured() == measured(timing="shared") == (95, 0.5)


@pytest.mark.parametrize(
    ("rates", "conditions", "reason"),
    [
        ((100, 70, 50, 30), {}, "busy"),
        ((100,) * 4, {"waiting": 1}, "busy"),
        ((), {"timing": "shared"}, "shared"),
        ((100,), {"tokens": 9}, "failed"),
        ((100,), {"parts": 2}, "failed"),
    ],
)
def test_an_unfair_measurement_is_left_out_until_a_fair_one_is_made(measured, rates, conditions, reason):
    assert measured(*rates, **conditions) == reason
    assert measured(50, 50) == (50, 0.5)
