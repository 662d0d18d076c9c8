import os
import signal

import pytest
from hypothesis import settings

from tests.support.lock import LOCKED_AT

pytest_plugins = ["tests.support.limits"]

# What the tests install on first use is no newer than the lock.
os.environ.setdefault("UV_EXCLUDE_NEWER", LOCKED_AT)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# Started in a shell's background, pytest and its children would ignore the Ctrl-C that some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)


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
