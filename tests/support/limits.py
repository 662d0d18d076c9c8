"""A pytest plugin that bounds the memory of a test's processes, and ends them when the test is stuck.

pytest-timeout raises one exception in the test. That does not end a `with Popen(...)` block, a hung teardown or a loop
in C, so a watchdog follows it up. Memory is measured, because Ray, Java and Chromium reserve far more than they use,
which rules out `ulimit`, and a cgroup would need control of the machine.
"""

import faulthandler
import os
import sys
from contextlib import suppress
from threading import Event, Thread
from time import monotonic

import psutil
import pytest
from pytest_timeout import is_debugging

# The part of its limit that a test gets to clean up by itself.
GRACE = 0.2
TEARDOWN_SECONDS = 120
WATCHDOG = pytest.StashKey["Watchdog"]()
STDERR = pytest.StashKey[int]()


def memory_of(processes, field):
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += getattr(process.memory_info() if field == "rss" else process.memory_full_info(), field, 0)
    return total


def descendants():
    return psutil.Process().children(recursive=True)


def end_descendants():
    # Stopped first, so that none starts another. psutil does not signal a process whose id was reused.
    stopped = set()
    while running := set(descendants()) - stopped:
        for process in running:
            with suppress(psutil.Error):
                process.suspend()
        stopped |= running
    for process in stopped:
        with suppress(psutil.Error):
            process.kill()


class Watchdog(Thread):
    def __init__(self, gibibytes, stderr):
        super().__init__(name="watchdog", daemon=True)
        self.gibibytes, self.stderr = gibibytes, stderr
        self.deadline = self.complaint = None
        self.finished = Event()

    def allow(self, seconds):
        self.deadline = monotonic() + seconds * (1 + GRACE)
        self.exit_after(seconds * (1 + 3 * GRACE))

    def exit_after(self, seconds):
        faulthandler.dump_traceback_later(seconds, exit=True, file=self.stderr)

    def run(self):
        while not self.finished.wait(0.5):
            processes, limit = descendants(), self.gibibytes * 2**30
            # RSS is quick to read, but counts a shared page once for each process.
            if memory_of(processes, "rss") > limit and memory_of(processes, "pss") > limit:
                self.complaint = f"The test's processes held more than {self.gibibytes:g} GiB, and were ended."
                end_descendants()
            elif self.deadline and monotonic() > self.deadline and not is_debugging():
                self.complaint = "The test went on after its time limit, so its processes were ended."
                self.deadline = None
                faulthandler.dump_traceback(self.stderr)
                # pytest cancels the first timer when a test fails.
                self.exit_after(TEARDOWN_SECONDS)
                end_descendants()


def pytest_addoption(parser):
    parser.addini("memory_limit", "GiB that the processes started by one pytest worker may hold together")


def pytest_configure(config):
    # During a test, descriptor 2 is captured, and what it holds is lost if pytest exits.
    config.stash[STDERR] = os.dup(sys.__stderr__.fileno())
    config.add_cleanup(lambda: os.close(config.stash[STDERR]))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    watchdog = item.stash[WATCHDOG] = Watchdog(float(item.config.getini("memory_limit")), item.config.stash[STDERR])
    watchdog.start()
    try:
        return (yield)
    finally:
        watchdog.finished.set()
        watchdog.join()
        faulthandler.cancel_dump_traceback_later()


@pytest.hookimpl(tryfirst=True)
def pytest_timeout_set_timer(item, settings):
    if not is_debugging():
        item.stash[WATCHDOG].allow(settings.timeout)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    watchdog = item.stash[WATCHDOG]
    if complaint := watchdog.complaint:
        watchdog.complaint = None
        report.outcome, report.longrepr = "failed", f"{report.longreprtext}\n{complaint}".strip()
    return report
