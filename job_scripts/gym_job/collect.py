"""Has Gym collect the rollouts that a plan still lacks."""

import asyncio
import os
import time
from multiprocessing.connection import wait
from urllib.parse import urlsplit

from nemo_gym.rollout_collection import RolloutCollectionConfig, RolloutCollectionHelper

from gym_job import JobError, servers
from gym_job.plan import Plan
from gym_job.wiring import Benchmark

_PASSES = 3
# Gym itself retries a dead endpoint forever.
_ENDPOINT_PATIENCE_SECONDS = 300


def run(benchmark: Benchmark, plan: Plan, concurrency: int) -> None:
    figures, logs = plan.file("_aggregate_metrics.json"), plan.rollouts.with_name("nemo_gym_logs")
    if not _missing(plan) and figures.exists() and figures.stat().st_mtime >= plan.rollouts.stat().st_mtime:
        print(f"Benchmark {benchmark.name} is complete already")
        return
    print(f"Benchmark {benchmark.name}: {_missing(plan)} of {plan.size} rollouts to run")
    urls = [benchmark.config["policy_base_url"], *(model["url"] for model in benchmark.second.values())]
    last_seen = dict.fromkeys(urls, time.monotonic())
    with (
        servers.running(benchmark.config, logs) as processes,
        servers.forked("collector", _collect, plan, concurrency) as collector,
    ):
        while collector.sentinel not in wait([process.sentinel for process in [collector, *processes]], 20):
            servers.require_alive(processes, logs)
            _watch_endpoints(last_seen)
        collector.join()
    if collector.exitcode or _missing(plan) > plan.size / 2:
        raise JobError(
            f"{plan.size - _missing(plan)}/{plan.size} samples completed; see {plan.file('_failures.jsonl')}"
        )


def _watch_endpoints(last_seen: dict[str, float]) -> None:
    for url, seen in last_seen.items():
        parts = urlsplit(url)
        if servers.answers(parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)):
            last_seen[url] = time.monotonic()
        elif time.monotonic() - seen > _ENDPOINT_PATIENCE_SECONDS:
            raise JobError(f"{url} has refused connections for {_ENDPOINT_PATIENCE_SECONDS} seconds")


def _missing(plan: Plan) -> int:
    with plan.rollouts.open("rb") as rows:
        return plan.size - sum(row.endswith(b"\n") for row in rows)


def _collect(plan: Plan, concurrency: int) -> None:
    # Each launch has its own few passes, so Gym must never give up on a row for good.
    os.environ["NEMO_GYM_MAX_ROLLOUT_ATTEMPTS"] = "1000"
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
