"""Running a job: rows from the replies that are stored, and then requests for the rest, in the planned order."""

import asyncio
import functools
import platform
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from nelcraft.documents import Problem
from nelcraft.files import write_atomically
from nelcraft.model.manifest import MANIFEST, Manifest, PlannedBenchmark
from nelcraft.runner.attempts import Attempt, End, Store, grades_in, replies_in
from nelcraft.runner.client import new_session
from nelcraft.runner.endpoint import Endpoint, Pace, Request, server_version
from nelcraft.runner.job import GRADER_VERSION, LM_EVAL, Job, JobError
from nelcraft.runner.lm_eval.process import LmEvalProcess, python_in_job
from nelcraft.runner.lm_eval.source import LmEvalSource
from nelcraft.runner.plan import PlannedSample
from nelcraft.runner.referees import Referees
from nelcraft.runner.source import Outcome, OwnQuestions, Solve, Source
from nelcraft.runner.status import Status, Tally, read_status, read_task_limit, write_status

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
    # A rehearsal's made-up tasks, for benchmarks whose data is out of reach.
    examples: Path | None = None
    # Gives the Python of lm-eval's environment, which it may have to install first.
    lm_eval: Callable[[], Path] = python_in_job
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
        runs = [_BenchmarkRun(job, place, source, replies, status) for source in sources]
        write_atomically(place.artifacts / MANIFEST, msgspec.json.encode(_manifest(job, place, sources)) + b"\n")
        write_status(place.artifacts, status)
        if place.url is None and any(run.open for run in runs):
            return status
        for run in runs:
            try:
                run.finish()
            except JobError as error:
                place.log(f"Benchmark {run.name} failed: {error}")
                status.failure = status.failure or Problem(error.code, f"{run.name}: {error}")
    status.finished, status.slow = status.failure is None, None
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

    def __init__(self, job: Job, place: Workplace, source: Source, replies: Store[Attempt], status: Status) -> None:
        self.job, self.place, self.source, self.replies, self.status = job, place, source, replies, status
        plan = source.plan
        self.name, self.folder = plan.benchmark.name, place.artifacts / plan.benchmark.name
        self.tally = status.benchmarks[self.name] = Tally(plan.tasks, plan.tasks * plan.repeats)
        self.open: deque[PlannedSample] = deque()
        self._lacking = [plan.repeats] * plan.tasks
        self._failed: dict[PlannedSample, tuple[End, str]] = {}
        self._unsaved: dict[str, list[bytes]] = {"": [], "_failures": [], "_materialized_inputs": []}
        self._last_success, self._failures_since = 0.0, 0
        self._task_limit: int | None = None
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

    def finish(self) -> None:
        size = self.tally.planned
        self.place.log(f"Benchmark {self.name}: {len(self.open)} of {size} rollouts to run")
        with self.source.started(self.folder) as require_alive:
            if self.open:
                asyncio.run(self._ask_all(require_alive))
            lost = [cause for end, cause in self._failed.values() if end is not End.TOO_LONG]
            if len(lost) > size / 2:
                message = f"{len(lost):,} of {size:,} rollouts got no grade, the last with: {lost[-1]}"
                raise JobError(message, "failed-rollouts")
            figures = [self.source.figures(self._file(""))] if self.tally.scored else []
        write_atomically(self.folder / "rollouts_aggregate_metrics.json", msgspec.json.encode(figures))

    async def _ask_all(self, require_alive: Callable[[], None]) -> None:
        job, place, plan = self.job, self.place, self.source.plan
        self._task_limit = read_task_limit(place.artifacts)
        async with new_session() as session:
            pace = Pace(plan.sampling.get("max_output_tokens") or job.context_tokens, job.request_timeout)
            policy = Endpoint(session, place.url or "", job.model.name or "", place.keys.get("policy"), pace)
            others = {
                role: Endpoint(session, f"{model.url}/chat/completions", model.models[0], place.keys.get(role), Pace())
                for role, model in plan.second_models.items()
            }

            async def ask(key: str, body: Request) -> Attempt:
                stored = self.replies.get(key)
                return stored if stored and stored.end.is_the_models else await policy.ask(key, body, self._record)

            async with self.source.solver(ask, others) as solve:
                count = min(plan.benchmark.concurrency or job.concurrency, len(self.open))
                workers = [asyncio.create_task(self._work(solve)) for _ in range(count)]
                try:
                    await self._follow(asyncio.gather(*workers), {"model": policy} | others, require_alive)
                finally:
                    for worker in workers:
                        worker.cancel()
                    await asyncio.wait(workers)
                    self._save(self._file)
                    write_status(place.artifacts, self.status)

    def _record(self, attempt: Attempt) -> None:
        first = self.status.answered_by = self.status.answered_by or attempt.model
        if attempt.model and attempt.model != first:
            raise JobError(changed_model(first, attempt.model), MODEL_CHANGED)
        self.replies.add(attempt.key, attempt)

    async def _work(self, solve: Solve) -> None:
        while self.open:
            if self._task_limit is not None and self.open[0].position >= self._task_limit:
                await asyncio.sleep(self.place.tick_seconds)
                continue
            sample, began = self.open.popleft(), time.monotonic()
            outcome = await solve(sample)
            self._arrive(sample, outcome)
            if outcome.end.is_the_models:
                self._last_success, self._failures_since = time.monotonic(), 0
            elif outcome.end is not End.TOO_LONG and began > self._last_success:
                self._failures_since += 1
                if self._failures_since == _FAILURES_IN_A_ROW:
                    cause = outcome.row["_ng_failure_message"]
                    raise JobError(f"the last {_FAILURES_IN_A_ROW} rollouts all failed: {cause}", "failed-rollouts")

    async def _follow(
        self, work: asyncio.Future[list[None]], endpoints: dict[str, Endpoint], require_alive: Callable[[], None]
    ) -> None:
        place, status = self.place, self.status
        written, logged = b"", 0.0
        work.add_done_callback(lambda done: done.cancelled() or done.exception())
        while not (await asyncio.wait([work], timeout=place.tick_seconds))[0]:
            self._save(self._file)
            slow = [f"the {role}: {text}" for role, each in endpoints.items() if (text := each.pace.watch())]
            status.slow = next(iter(slow), None)
            if status.slow and time.monotonic() > logged + _SECONDS_BETWEEN_LOG_LINES:
                place.log(f"Benchmark {self.name}: waiting for {status.slow}")
                logged = time.monotonic()
            if (now := msgspec.json.encode(status)) != written:
                write_status(place.artifacts, status)
                written = now
            self._task_limit = read_task_limit(place.artifacts)
            require_alive()
            place.watch()
        work.result()


def changed_model(before: str | None, now: str | None) -> str:
    return (
        f"the endpoint served {before} for the samples so far, and now serves {now}. Put the first model back or, to "
        "start again with the second, give it a new name"
    )
