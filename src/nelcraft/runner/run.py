"""Running a job: rows from the stored replies, then requests for the rest, with all benchmarks advancing together."""

import asyncio
import functools
import platform
import time
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import msgspec

from nelcraft.base.documents import Problem
from nelcraft.base.files import write_atomically
from nelcraft.model.manifest import MANIFEST, Manifest, PlannedBenchmark
from nelcraft.runner.attempts import Attempt, End, Store, grades_in, replies_in
from nelcraft.runner.board import Board
from nelcraft.runner.client import new_session
from nelcraft.runner.endpoint import Endpoint, Pace, Request, server_version
from nelcraft.runner.job import (
    GRADER_VERSION,
    LM_EVAL,
    Job,
    JobError,
    Status,
    Tally,
    read_status,
    read_task_limit,
    write_status,
)
from nelcraft.runner.lm_eval.process import LmEvalProcess, python_in_job
from nelcraft.runner.lm_eval.source import LmEvalSource
from nelcraft.runner.meter import Meter, MeteredEndpoint, OutOfCredit
from nelcraft.runner.own_questions import OwnQuestions
from nelcraft.runner.referees import Referees
from nelcraft.runner.source import Outcome, PlannedSample, Solve, Source
from nelcraft.runner.speed import Timing, speed_of
from nelcraft.stats.looks import tasks_at_looks

# So many samples that start after the last success and all fail show that the setup is at fault.
_FAILURES_IN_A_ROW = 20
KEY_VARIABLES = {"policy": "POLICY_API_KEY", "judge": "JUDGE_API_KEY", "user": "USER_API_KEY"}
MODEL_CHANGED = "model-changed"
_SECONDS_BETWEEN_LOG_LINES = 60


@dataclass(frozen=True, kw_only=True)
class Workplace:
    """Where a job runs."""

    artifacts: Path
    # The folders of the stored replies and of the user's task files.
    replies: Path
    tasks: Path
    # The model's chat route. Without it, the job only grades the replies that are stored.
    url: str | None
    # By role: "policy", "judge" and "user".
    keys: Mapping[str, str | None] = field(default_factory=dict, repr=False)
    log: Callable[[str], None] = print
    # Called at every tick. It raises to stop the job.
    watch: Callable[[], object] = lambda: None
    tick_seconds: float = 1
    timing: Timing = None
    # A rehearsal's made-up tasks, for benchmarks whose data is out of reach.
    examples: Path | None = None
    # Gives the Python of lm-eval's environment, which it may have to install first.
    lm_eval: Callable[[], Path] = python_in_job
    # Its file in the folder that the jobs of a study on a cluster share.
    board: Path | None = None
    # Of the programs around the runner, for the manifest.
    versions: Mapping[str, str] = field(default_factory=dict)


def run_job(job: Job, place: Workplace) -> Status:
    """A benchmark that fails does not keep the others from running. The status has the first failure."""
    status = Status(job.fingerprint)
    with ExitStack() as stack:
        replies = stack.enter_context(replies_in(place.replies))
        # Everything is planned first, so that a mistake in the last benchmark shows before the first is paid for.
        sources = list(_sources(job, place, replies, stack))
        if (earlier := read_status(place.artifacts)) and earlier.fingerprint != status.fingerprint:
            (place.artifacts / MANIFEST).unlink(missing_ok=True)
            write_status(place.artifacts, Status(""))
        board = Board(place.board, [source.plan for source in sources]) if place.board and not job.limit else None
        runs = [_BenchmarkRun(job, place, source, replies, status, board) for source in sources]
        write_atomically(place.artifacts / MANIFEST, msgspec.json.encode(_manifest(job, place, sources)) + b"\n")
        write_status(place.artifacts, status)
        if place.url is None and any(run.open for run in runs):
            return status
        # Gym's servers are forks, so all of them start before the event loop does.
        for run in runs:
            run.start(stack)
        if any(run.open for run in runs):
            try:
                asyncio.run(_Requests(job, place, runs, status, board).make_all())
            except OutOfCredit:
                return status
        if board:
            board.post(status.benchmarks)
        for run in runs if status.stopped_at is None else ():
            run.finish()
    status.finished, status.slow = status.failure is None and status.stopped_at is None, None
    write_status(place.artifacts, status)
    return status


def _sources(job: Job, place: Workplace, replies: Store[Attempt], stack: ExitStack) -> Iterator[Source]:
    grades = functools.cache(lambda: stack.enter_context(grades_in(place.replies)))
    lm_eval = stack.enter_context(LmEvalProcess.for_grading(place.lm_eval, run_model_code=job.run_model_code))
    for benchmark in job.benchmarks:
        tasks = place.tasks / benchmark.tasks_file if benchmark.tasks_file else None
        example = place.examples and place.examples / f"{benchmark.name}.jsonl"
        if benchmark.needs_gym or not tasks:
            from nelcraft.runner.gym.source import GymSource

            yield GymSource(job, benchmark, tasks, example, grades())
        elif benchmark.server == LM_EVAL:
            yield LmEvalSource(job, benchmark, tasks, replies, grades(), lm_eval)
        else:
            referees = stack.enter_context(closing(Referees(grades(), job.judge, on_agreement=benchmark.is_agreement)))
            # A rehearsal has no baseline to take references from.
            own = msgspec.structs.replace(benchmark, references=None) if example else benchmark
            yield OwnQuestions(job, own, example if example and not tasks.is_file() else tasks, replies, referees)


def _manifest(job: Job, place: Workplace, sources: list[Source]) -> Manifest:
    versions = {**place.versions, "python": platform.python_version(), "nelcraft-grader": GRADER_VERSION}
    return Manifest(
        model=job.model,
        weights=job.weights or None,
        server=job.server,
        server_versions=_server_versions(job, place) if job.server else (),
        speed=speed_of(job, place.replies, place.url, place.keys.get("policy"), place.timing, place.watch),
        sampling=job.sent(),
        request_format=job.request_format,
        left_out=job.left_out,
        context_tokens=job.context_tokens,
        versions=versions | {name: version for source in sources for name, version in source.versions.items()},
        seed=job.seed,
        limit=job.limit,
        benchmarks=tuple(
            PlannedBenchmark(
                name=(plan := source.plan).benchmark.name,
                rollouts=f"{plan.benchmark.name}/rollouts.jsonl",
                repeats=plan.repeats,
                tasks=len(plan.order),
                own_tasks=not plan.benchmark.config,
                digest=plan.digest,
                order=tuple(plan.order),
                settings=plan.benchmark.settings,
                **plan.second_models,
            )
            for source in sources
        ),
    )


def _server_versions(job: Job, place: Workplace) -> tuple[str, ...]:
    """They are kept with the replies, which may come from several launches and are graded again without a server."""
    file = place.replies / f"server-{job.identity}.txt"
    seen = file.read_text().splitlines() if file.exists() else []
    if place.url and (version := server_version(place.url, place.keys.get("policy"))) and version not in seen:
        seen.append(version)
        write_atomically(file, "\n".join(seen))
    return tuple(seen)


class _BenchmarkRun:
    """Its rows are written afresh from what is stored, so no row of another model, setting or answer key remains."""

    def __init__(
        self, job: Job, place: Workplace, source: Source, replies: Store[Attempt], status: Status, board: Board | None
    ) -> None:
        self.job, self.place, self.source, self.replies, self.status = job, place, source, replies, status
        self._board = board
        plan = source.plan
        self.name, self.folder = plan.benchmark.name, place.artifacts / plan.benchmark.name
        self.tally = status.benchmarks[self.name] = Tally(plan.tasks, plan.tasks * plan.repeats)
        self.open: deque[PlannedSample] = deque()
        self._lacking = [plan.repeats] * plan.tasks
        self._failed: dict[PlannedSample, tuple[End, str]] = {}
        self._unsaved: dict[str, list[bytes]] = {"": [], "_failures": [], "_materialized_inputs": []}
        self._last_success, self._failures_since = 0.0, 0
        self.in_flight, self.most_in_flight = 0, plan.benchmark.concurrency or job.concurrency
        self.endpoints: dict[str, Endpoint] = {}
        self._require_alive: Callable[[], None] = lambda: None
        self._write_stored()

    def _file(self, ending: str) -> Path:
        return self.folder / f"rollouts{ending}.jsonl"

    def _write_stored(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "rollouts_aggregate_metrics.json").unlink(missing_ok=True)
        drafts = {ending: self.folder / f".rollouts{ending}.partial" for ending in self._unsaved}
        for draft in drafts.values():
            draft.write_bytes(b"")
        for count, sample in enumerate(self.source.plan):
            self._unsaved["_materialized_inputs"].append(self.source.plan.line(sample))
            if outcome := self.source.stored(sample):
                self._arrive(sample, outcome)
                self.status.answered_by = self.status.answered_by or (outcome.row.get("response") or {}).get("model")
            if not outcome or not outcome.end.is_the_models:
                self.open.append(sample)
            if count % 1000 == 0:
                self._save(drafts.__getitem__)
        self._save(drafts.__getitem__)
        for ending, draft in drafts.items():
            draft.replace(self._file(ending))

    def _save(self, file_of: Callable[[str], Path]) -> None:
        for ending, lines in self._unsaved.items():
            if lines:
                with file_of(ending).open("ab") as file:
                    file.write(b"".join(lines))
                lines.clear()

    def _arrive(self, sample: PlannedSample, outcome: Outcome) -> None:
        tally, is_scored = self.tally, outcome.end.is_the_models
        place = {"_ng_task_index": sample.position, "_ng_rollout_index": sample.repeat}
        self._unsaved["" if is_scored else "_failures"].append(msgspec.json.encode(outcome.row | place) + b"\n")
        if self._failed.pop(sample, None) is None:
            self._lacking[sample.position] -= 1
        if not is_scored:
            self._failed[sample] = outcome.end, outcome.row["_ng_failure_message"]
        tally.scored, tally.failed = tally.scored + is_scored, len(self._failed)
        while tally.prefix < tally.tasks and not self._lacking[tally.prefix]:
            tally.prefix += 1
        if self._board:
            self._board.note(self.name, sample, outcome)

    @contextmanager
    def _failing_alone(self) -> Iterator[None]:
        try:
            yield
        except OutOfCredit:
            raise
        except JobError as error:
            if not self.tally.is_given_up:
                self.place.log(f"Benchmark {self.name} failed: {error}")
            self.status.failure = self.status.failure or Problem(error.code, f"{self.name}: {error}")
            self.tally.is_given_up = True
            self.open.clear()

    def start(self, stack: ExitStack) -> None:
        self.place.log(f"Benchmark {self.name}: {len(self.open)} of {self.tally.planned} rollouts to run")
        with self._failing_alone():
            self._require_alive = stack.enter_context(self.source.started(self.folder))

    async def connect(self, session: aiohttp.ClientSession, stack: AsyncExitStack, meter: Meter) -> None:
        job, place, plan = self.job, self.place, self.source.plan
        pace = Pace(plan.sampling.get("max_output_tokens") or job.context_tokens, job.request_timeout)
        endpoint: Callable[..., Endpoint] = functools.partial(MeteredEndpoint, meter, self.name)
        policy = endpoint("policy", session, place.url or "", job.model.name or "", place.keys.get("policy"), pace)
        others = {
            role: endpoint(
                role, session, f"{model.url}/chat/completions", model.models[0], place.keys.get(role), Pace()
            )
            for role, model in plan.second_models.items()
        }

        async def ask(key: str, body: Request) -> Attempt:
            stored = self.replies.get(key)
            return stored if stored and stored.end.is_the_models else await policy.ask(key, body, self._record)

        self.endpoints = {"model": policy} | others
        with self._failing_alone():
            self._solve: Solve = meter.timed(plan, await stack.enter_async_context(self.source.solver(ask, others)))

    def _record(self, attempt: Attempt) -> None:
        first = self.status.answered_by = self.status.answered_by or attempt.model
        if attempt.model and attempt.model != first:
            raise JobError(changed_model(first, attempt.model), MODEL_CHANGED)
        self.replies.add(attempt)

    async def ask_for(self, sample: PlannedSample) -> None:
        with self._failing_alone():
            began = time.monotonic()
            outcome = await self._solve(sample)
            self._arrive(sample, outcome)
            if outcome.end.is_the_models:
                self._last_success, self._failures_since = time.monotonic(), 0
            elif outcome.end is not End.TOO_LONG and began > self._last_success:
                self._failures_since += 1
                if self._failures_since == _FAILURES_IN_A_ROW:
                    cause = outcome.row["_ng_failure_message"]
                    raise JobError(f"the last {_FAILURES_IN_A_ROW} rollouts all failed: {cause}", "failed-rollouts")

    def save(self) -> None:
        self._save(self._file)

    def check_programs(self) -> None:
        with self._failing_alone():
            self._require_alive()

    def finish(self) -> None:
        if self.tally.is_given_up:
            return
        with self._failing_alone():
            lost = [cause for end, cause in self._failed.values() if end is not End.TOO_LONG]
            if len(lost) > self.tally.planned / 2:
                message = f"{len(lost):,} of {self.tally.planned:,} rollouts got no grade, the last with: {lost[-1]}"
                raise JobError(message, "failed-rollouts")
            figures = [self.source.figures(self._file(""))] if self.tally.scored else []
            write_atomically(self.folder / "rollouts_aggregate_metrics.json", msgspec.json.encode(figures))


class _Requests:
    """Gives each free slot to the benchmark that is furthest behind, so that all of them reach each look together."""

    def __init__(
        self, job: Job, place: Workplace, runs: Sequence[_BenchmarkRun], status: Status, board: Board | None
    ) -> None:
        self._place, self._runs, self._status, self._board = place, runs, status, board
        self._meter = Meter(job, place.artifacts, place.replies)
        self._slots = max(job.concurrency, *(run.most_in_flight for run in runs))
        looks = tasks_at_looks({run.name: run.tally.tasks for run in runs}).values()
        self._milestones = {run: [0, *(look[run.name] for look in looks)] for run in runs}
        self._task_limit = read_task_limit(place.artifacts)
        self._in_flight: dict[asyncio.Task[None], _BenchmarkRun] = {}
        self._ended: asyncio.Queue[asyncio.Task[None] | None] = asyncio.Queue()
        self._written, self._logged = b"", 0.0

    async def make_all(self) -> None:
        async with new_session() as session, AsyncExitStack() as stack:
            for run in (run for run in self._runs if run.open):
                await run.connect(session, stack, self._meter)
            try:
                await self._keep_busy()
            finally:
                for request in self._in_flight:
                    request.cancel()
                await asyncio.gather(*self._in_flight, return_exceptions=True)
                self._save()

    async def _keep_busy(self) -> None:
        self._ended.put_nowait(None)
        while self._status.stopped_at is None and (self._in_flight or any(run.open for run in self._runs)):
            if (request := await self._ended.get()) is None:
                self._tick()
                asyncio.get_running_loop().call_later(self._place.tick_seconds, self._ended.put_nowait, None)
            else:
                self._in_flight.pop(request).in_flight -= 1
                if not request.cancelled():
                    request.result()
            while len(self._in_flight) < self._slots and (ready := list(filter(self._is_ready, self._runs))):
                run = min(ready, key=self._progress)
                request = asyncio.create_task(run.ask_for(run.open.popleft()))
                request.add_done_callback(self._ended.put_nowait)
                self._in_flight[request] = run
                run.in_flight += 1

    def _is_ready(self, run: _BenchmarkRun) -> bool:
        limit = self._task_limit.get(run.name, run.tally.tasks)
        return bool(run.open) and run.in_flight < run.most_in_flight and run.open[0].position < limit

    def _progress(self, run: _BenchmarkRun) -> float:
        """Where its next sample lies, in looks."""
        sample, milestones = run.open[0], self._milestones[run]
        look = bisect_right(milestones, sample.position)
        before, after = milestones[look - 1 : look + 1]
        return look + (sample.position + sample.repeat / run.source.plan.repeats - before) / (after - before)

    def _tick(self) -> None:
        place, status = self._place, self._status
        slow = [
            (run.name, f"the {role}: {text}")
            for run in self._runs
            for role, each in run.endpoints.items()
            if (text := each.pace.watch())
        ]
        status.slow = slow[0][1] if slow else None
        if slow and time.monotonic() > self._logged + _SECONDS_BETWEEN_LOG_LINES:
            place.log("Benchmark {}: waiting for {}".format(*slow[0]))
            self._logged = time.monotonic()
        self._save()
        self._task_limit = read_task_limit(place.artifacts)
        for run in self._runs:
            run.check_programs()
        for request in (request for request, run in self._in_flight.items() if run.tally.is_given_up):
            request.cancel()
        place.watch()
        if self._board:
            status.stopped_at = self._board.stopping_look(status.benchmarks)

    def _save(self) -> None:
        for run in self._runs:
            run.save()
        self._meter.save()
        if (now := msgspec.json.encode(self._status)) != self._written:
            write_status(self._place.artifacts, self._status)
            self._written = now


def changed_model(before: str | None, now: str | None) -> str:
    return (
        f"the endpoint served {before} for the samples so far, and now serves {now}. Put the first model back or, to "
        "start again with the second, give it a new name"
    )
