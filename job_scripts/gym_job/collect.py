"""Has Gym collect the rollouts that a plan still lacks."""

import asyncio
import os
import time
from multiprocessing.connection import wait
from pathlib import Path
from urllib.parse import urlsplit

from nemo_gym import rollout_collection
from nemo_gym.rollout_collection import RolloutCollectionConfig, RolloutCollectionHelper

from gym_job import JobError, servers
from gym_job.plan import Plan
from gym_job.wiring import Benchmark
from job_manifest import RESULTS

_PASSES = 3
_FAILURES_IN_A_ROW = 100
# Gym itself retries a dead endpoint forever.
_ENDPOINT_PATIENCE_SECONDS = 300
_PAUSE = RESULTS / ".pause"


def run(benchmark: Benchmark, plan: Plan, concurrency: int) -> None:
    figures, logs = plan.file("_aggregate_metrics.json"), plan.rollouts.with_name("nemo_gym_logs")
    if not _missing(plan) and figures.exists() and figures.stat().st_mtime >= plan.rollouts.stat().st_mtime:
        print(f"Benchmark {benchmark.name} is complete already")
        return
    print(f"Benchmark {benchmark.name}: {_missing(plan)} of {plan.size} rollouts to run")
    watch = _Watch(plan, [benchmark.config["policy_base_url"], *(model["url"] for model in benchmark.second.values())])
    with (
        servers.running(benchmark.config, logs) as processes,
        servers.forked("collector", _collect, plan, concurrency) as collector,
    ):
        while collector.sentinel not in wait([process.sentinel for process in [collector, *processes]], 20):
            servers.require_alive(processes, logs)
            watch.endpoints()
            watch.failures()
            if _PAUSE.exists():
                print("Paused until the study's other models catch up", flush=True)
        collector.join()
    if collector.exitcode or _missing(plan) > plan.size / 2:
        raise JobError(f"{plan.size - _missing(plan)}/{plan.size} samples completed; see {plan.failures}")


class _Watch:
    """Ends a benchmark that can no longer succeed."""

    def __init__(self, plan: Plan, urls: list[str]) -> None:
        self.plan, self.last_seen = plan, dict.fromkeys(urls, time.monotonic())
        self.size, self.failed = plan.rollouts.stat().st_size, _rows(plan.failures)

    def endpoints(self) -> None:
        for url, seen in self.last_seen.items():
            parts = urlsplit(url)
            if servers.answers(parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)):
                self.last_seen[url] = time.monotonic()
            elif time.monotonic() - seen > _ENDPOINT_PATIENCE_SECONDS:
                raise JobError(f"{url} has refused connections for {_ENDPOINT_PATIENCE_SECONDS} seconds")

    def failures(self) -> None:
        """A wrong judge key, say, would otherwise fail every rollout after the model has been paid for it."""
        size, failed = self.plan.rollouts.stat().st_size, _rows(self.plan.failures)
        if size != self.size:
            self.size, self.failed = size, failed
        elif failed - self.failed >= _FAILURES_IN_A_ROW and _missing(self.plan) > self.plan.size / 2:
            raise JobError(f"the last {failed - self.failed} rollouts all failed; see {self.plan.failures}")


class _Slots(asyncio.Semaphore):
    """Gym takes a slot for each rollout. None is given out while a study has paused the job."""

    async def __aenter__(self) -> None:
        await self.acquire()
        while _PAUSE.exists():
            await asyncio.sleep(0.1)


def _rows(path: Path) -> int:
    with path.open("ab+") as rows:
        rows.seek(0)
        return sum(row.endswith(b"\n") for row in rows)


def _missing(plan: Plan) -> int:
    return plan.size - _rows(plan.rollouts)


def _collect(plan: Plan, concurrency: int) -> None:
    # Each launch has its own few passes, so Gym must never give up on a row for good.
    os.environ["NEMO_GYM_MAX_ROLLOUT_ATTEMPTS"] = "1000"
    rollout_collection.Semaphore = _Slots
    config = RolloutCollectionConfig(
        input_jsonl_fpath=str(plan.file("_materialized_inputs.jsonl")),
        output_jsonl_fpath=str(plan.rollouts),
        resume_from_cache=True,
        route_failures_to_sidecar=True,
        num_samples_in_parallel=concurrency,
        max_resident_rollout_tasks=2 * concurrency,
        retain_results_in_memory=False,
        disable_health_check=True,
    )

    async def passes() -> None:
        for _ in range(_PASSES):
            await RolloutCollectionHelper().run_from_config(config)
            # When most rollouts fail, the cause is the setup, and another pass would only cost more.
            if not 0 < _missing(plan) <= plan.size / 2:
                return

    asyncio.run(passes())
