import gc
import os
import signal

import pytest
from hypothesis import settings

from nelcraft.base import redaction
from tests.support.lock import LOCKED_AT

pytest_plugins = ["tests.support.limits"]

# What the tests install on first use is no newer than the lock.
os.environ.setdefault("UV_EXCLUDE_NEWER", LOCKED_AT)
# As the command does, which comes too late here. Idle threads of numpy's spin, and slow the other worker.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# The live tests that take minutes start first, so that neither worker ends with one while the other is idle.
LONGEST_FIRST = [
    "test_gdpval_on_slurm",
    "test_vllm",
    "test_comparison",
    "test_study_on_slurm",
    "test_gym_on_slurm",
    "test_here",
    "test_rehearsal",
    "test_lm_eval_catalog",
    "test_diff",
    "test_drift",
    "test_here_gym",
    "test_gym_benchmarks",
]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# Started in a shell's background, pytest and its children would ignore the Ctrl-C that some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _no_keys_of_earlier_tests():
    """A process masks every key that it has met, which would slow later tests and could hide their leaks."""
    redaction._remembered.clear()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Give the live tests more time. Keep those that share a costly fixture on one worker, so it is set up once."""
    for item in items:
        if not item.get_closest_marker("live"):
            continue
        if not item.get_closest_marker("timeout") and config.getoption("timeout") is None:
            item.add_marker(pytest.mark.timeout(3 * float(config.getini("timeout"))))
        if "baseline" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("baseline"))
        elif item.path.parent.name != "live":
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
    items.sort(key=_place_in_the_queue)


def pytest_collection_finish():
    """As the command does. The collector would otherwise walk all the collected tests again and again."""
    gc.freeze()
    gc.set_threshold(100_000)


def _place_in_the_queue(item):
    is_long = item.get_closest_marker("live") and item.path.stem in LONGEST_FIRST
    return LONGEST_FIRST.index(item.path.stem) if is_long else len(LONGEST_FIRST)
