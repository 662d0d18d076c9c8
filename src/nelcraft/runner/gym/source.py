"""A Gym benchmark as a source. Gym's agent runs each sample, and its requests to any model come back through us."""

import asyncio
import fcntl
import os
import secrets
import shutil
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

import aiohttp
import msgspec
import yaml
from aiohttp import web
from nemo_gym import PARENT_DIR
from nemo_gym.prompt import apply_prompt_to_row, load_prompt_config

from nelcraft.base.redaction import redact
from nelcraft.runner.attempts import Attempt, End, Graded, Store
from nelcraft.runner.client import NoResponse, exchange, new_session, send
from nelcraft.runner.endpoint import Endpoint, backoff, chat_fields
from nelcraft.runner.gym import roles, servers
from nelcraft.runner.gym.wiring import DATA, GATEWAY_KEY, Wiring, find, wire
from nelcraft.runner.job import REQUEST, Job, JobBenchmark, JobError, Json, digest
from nelcraft.runner.source import (
    ENDED,
    SECONDS,
    Ask,
    Outcome,
    PlannedSample,
    SamplePlan,
    Solve,
    failure,
    is_cut_off,
    read_tasks,
)

_GRADING_ATTEMPTS = 3
# For an agent's tools or a grader, between two requests to the model.
_SECONDS_FOR_GYM = 3600
# Gym neither tries again after this status, nor takes it for a context that is full.
_FAILED_DEPENDENCY = 424
_NOT_KEPT = ("ng_trajectory", "_ng_trajectory", "ng_agent_observations")


@dataclass
class _Rollout:
    sample: PlannedSample
    timer: asyncio.Timeout
    attempts: list[Attempt] = field(default_factory=list)

    def allow(self, seconds: float | None) -> None:
        """While the model is asked, the request's own limit applies. A rollout that has ended has no timer."""
        with suppress(RuntimeError):
            self.timer.reschedule(seconds and asyncio.get_running_loop().time() + seconds)


class GymSource:
    def __init__(
        self, job: Job, benchmark: JobBenchmark, own_tasks: Path | None, example: Path | None, grades: Store[Graded]
    ) -> None:
        # Bound now, since Gym's config needs its address.
        self._gateway = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self._wiring = wiring = wire(job, benchmark, "http://{}:{}".format(*self._gateway.getsockname()))
        tasks = _with_prompts(wiring, _tasks_file(wiring, own_tasks, example))
        repeats = benchmark.repeats or (wiring.data_set or {}).get("num_repeats") or 1
        self.plan = SamplePlan(job, benchmark, tasks, wiring.agent, repeats, wiring.second_models)
        _point_at_prepared_files(wiring)
        self.versions = {"nemo-gym": version("nemo-gym")}
        self._grades, self._rollouts = grades, dict[str, _Rollout]()
        self._key = os.environ.setdefault(GATEWAY_KEY, secrets.token_urlsafe(24))
        self._plain_second_requests = job.request_format > 1
        self._fatal: Exception | None = None

    def stored(self, sample: PlannedSample) -> Outcome | None:
        graded = self._grades.get(self.plan.grade_key(sample))
        return Outcome(graded.end, graded.row) if graded else None

    @contextmanager
    def started(self, folder: Path) -> Iterator[Callable[[], None]]:
        logs = folder / "nemo_gym_logs"
        with self._gateway, servers.running(self._wiring.config, logs) as processes:
            yield lambda: servers.require_alive(processes, logs)

    @asynccontextmanager
    async def solver(self, ask: Ask, endpoints: dict[str, Endpoint]) -> AsyncIterator[Solve]:
        async def handle(request: web.BaseRequest) -> web.Response:
            if not secrets.compare_digest(request.headers.get("Authorization", ""), f"Bearer {self._key}"):
                return web.Response(status=401)
            role, body = request.path.split("/")[1], msgspec.json.decode(await request.content.read())
            try:
                if role in endpoints:
                    plain = roles.plain_request(body) if self._plain_second_requests else body
                    return _as_completion(await endpoints[role].ask(role, plain), f"the {role}")
                return await self._ask_policy(ask, self._rollouts.get(request.headers[servers.ROLLOUT_HEADER]), body)
            except (JobError, OSError) as error:
                self._fatal = error
                return web.Response(status=_FAILED_DEPENDENCY)

        server = web.ServerRunner(web.Server(handle, access_log=None), shutdown_timeout=0.1)
        await server.setup()
        await web.SockSite(server, self._gateway).start()
        try:
            async with new_session() as session:
                yield lambda sample: self._solve(session, sample)
        finally:
            await server.cleanup()

    async def _ask_policy(self, ask: Ask, rollout: _Rollout | None, body: Json) -> web.Response:
        # What an agent sets for one request goes before the job's settings.
        body = chat_fields(self.plan.sampling) | body
        if rollout is None:
            # An agent that does not say which rollout asks gets no seed and no stored reply.
            return _as_completion(await ask(secrets.token_hex(12), body), "the model", is_policy=True)
        key = digest(rollout.sample.key, body | {"model": None}, len(rollout.attempts))
        rollout.allow(None)
        attempt = await ask(key, body | self.plan.seed_field(rollout.sample))
        rollout.allow(_SECONDS_FOR_GYM)
        if attempt.end is End.TOO_LONG and rollout.attempts:
            # The task fitted, and the model's own turns have filled the context.
            attempt = Attempt(key, End.ANSWERED, finish_reason="length")
        rollout.attempts.append(attempt)
        return _as_completion(attempt, "the model", is_policy=True)

    async def _solve(self, session: aiohttp.ClientSession, sample: PlannedSample) -> Outcome:
        for count in range(1, _GRADING_ATTEMPTS + 1):
            outcome = await self._run_agent(session, sample)
            if outcome.end is not End.GRADER_FAILED or count == _GRADING_ATTEMPTS:
                break
            await asyncio.sleep(backoff(count))
        self._grades.add(Graded(self.plan.grade_key(sample), outcome.end, outcome.row))
        return outcome

    async def _run_agent(self, session: aiohttp.ClientSession, sample: PlannedSample) -> Outcome:
        task, name = self.plan.row(sample), secrets.token_hex(8)
        try:
            async with asyncio.timeout(_SECONDS_FOR_GYM) as timer:
                rollout = self._rollouts[name] = _Rollout(sample, timer)
                response = await exchange(session, f"{self._agent_url}/run", task | {"_ng_rollout_id": name})
            row = msgspec.json.decode(response.content) if response.status == 200 else {}
            fault = roles.grading_fault(row) if row else response.content.decode(errors="replace")
        except (NoResponse, TimeoutError) as error:
            row, fault = {}, str(error) or f"Gym's agent gave no result within {_SECONDS_FOR_GYM} s"
        finally:
            del self._rollouts[name]
        if self._fatal:
            raise self._fatal
        if failed := next((attempt for attempt in rollout.attempts if not attempt.end.is_the_models), None):
            return failure(task, failed.end, failed.cause)
        is_unparsable = any(attempt.end is End.UNPARSABLE for attempt in rollout.attempts) or roles.is_malformed(row)
        if fault and not is_unparsable:
            return failure(task, End.GRADER_FAILED, redact(fault[-4000:]))
        end = End.UNPARSABLE if is_unparsable else End.ANSWERED
        kept: Json = task | {"reward": 0.0, "response": {"output": []}} if fault else row
        if isinstance(kept.get("response"), dict):
            kept["response"]["model"] = next((attempt.model for attempt in rollout.attempts if attempt.model), None)
        ours = {"agent_ref": task["agent_ref"], ENDED: end, SECONDS: sum(each.seconds for each in rollout.attempts)}
        return Outcome(end, {name: value for name, value in kept.items() if name not in _NOT_KEPT} | ours)

    def figures(self, rollouts: Path) -> Json:
        def without_texts(row: Json) -> Json:
            response = row.get("response") or {}
            counts = {name: response[name] for name in ("usage", "incomplete_details") if response.get(name)}
            rest = {name: value for name, value in row.items() if name not in (REQUEST, "response", ENDED, SECONDS)}
            return rest | ({"response": counts} if counts else {})

        body = {"verify_responses": list(map(without_texts, read_tasks(rollouts)))}
        response = send(f"{self._agent_url}/aggregate_metrics", body, None, _SECONDS_FOR_GYM)
        # The score comes from the rows, so a summary that Gym cannot make costs only its other figures.
        figures = msgspec.json.decode(response.content) if response.status == 200 else {}
        return {"agent_metrics": {}, "key_metrics": {}} | figures | {"agent_ref": {"name": self._wiring.agent}}

    @property
    def _agent_url(self) -> str:
        return "http://{host}:{port}".format_map(roles.servers(self._wiring.config)[self._wiring.agent][2])


def _as_completion(attempt: Attempt, who: str, *, is_policy: bool = False) -> web.Response:
    """Output that could not be parsed reaches the agent as an empty reply, which its grader then scores."""
    if attempt.end is not End.ANSWERED and not (is_policy and attempt.end.is_the_models):
        error = {"error": {"message": f"{who} failed: {attempt.cause}"}}
        return web.json_response(error, status=_FAILED_DEPENDENCY)
    message: Json = {"role": "assistant", "content": attempt.text}
    message |= {"tool_calls": attempt.tool_calls} if attempt.tool_calls else {}
    message |= {"reasoning_content": attempt.reasoning} if attempt.reasoning and is_policy else {}
    usual = attempt.finish_reason if attempt.finish_reason in ("tool_calls", "content_filter") else "stop"
    choice = {"index": 0, "message": message, "finish_reason": "length" if is_cut_off(attempt) else usual}
    completion = {"id": attempt.key, "object": "chat.completion", "created": 0, "model": attempt.model or ""}
    if attempt.output_tokens is not None:
        counts = {"prompt_tokens": attempt.input_tokens or 0, "completion_tokens": attempt.output_tokens}
        completion["usage"] = counts | {"total_tokens": sum(counts.values())}
    return web.Response(body=msgspec.json.encode(completion | {"choices": [choice]}), content_type="application/json")


def _with_prompts(wiring: Wiring, tasks: Path) -> Iterator[Json]:
    prompt = (wiring.data_set or {}).get("prompt_config")
    for row in read_tasks(tasks):
        has_prompt = row.get(REQUEST, {}).get("input")
        yield apply_prompt_to_row(row, load_prompt_config(prompt)) if prompt and not has_prompt else row


def _tasks_file(wiring: Wiring, own: Path | None, example: Path | None) -> Path:
    if own and (own.is_file() or not example):
        return own
    if not example:
        return _prepared(wiring, DATA / (wiring.data_set or {})["jsonl_fpath"])
    # A rehearsal has no network. It brings made-up tasks, or uses the examples that come with Gym.
    gyms = (f"{kind}/{program}/data/example.jsonl" for kind, program, _ in roles.servers(wiring.config).values())
    if found := example if example.exists() else find(*gyms):
        return found
    raise JobError(f"Gym has no example tasks for {wiring.name}, so it cannot be rehearsed; run a canary instead")


def _prepared(wiring: Wiring, path: Path) -> Path:
    """Downloaded once for all the jobs that share the cache, so that they all get the same tasks."""
    ready = path.with_suffix(".ready")
    DATA.mkdir(exist_ok=True)
    with (DATA / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not ready.exists():
            shutil.copytree(PARENT_DIR / "benchmarks", DATA / "benchmarks", dirs_exist_ok=True)
            command = [sys.executable, "-c", "from nemo_gym.cli.eval import prepare_benchmark as run; run()"]
            variables = os.environ | {"NEMO_GYM_CONFIG_DICT": yaml.safe_dump(wiring.config)}
            if subprocess.run(command, cwd=DATA, env=variables).returncode:
                raise JobError(f"Gym could not prepare {wiring.name} (see above); gated data needs access for HF_TOKEN")
            ready.touch()
    return path


def _point_at_prepared_files(wiring: Wiring) -> None:
    """Servers look for files such as SciCode's tests inside the installed Gym, but they are in the cache."""
    for _, _, settings in roles.servers(wiring.config).values():
        for key, value in settings.items():
            if isinstance(value, str) and value.startswith("benchmarks/") and (DATA / value).exists():
                settings[key] = str(DATA / value)
            elif key == "test_data_fpath" and value and not find(value):
                raise JobError(f"{wiring.name} needs {DATA / value}, which must be downloaded by hand")
