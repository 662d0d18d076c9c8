"""What every source of tasks and grades has: its samples with their order, seeds and keys, and the form of its rows."""

import hashlib
import random
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol

import msgspec

from nelcraft.runner.attempts import Attempt, End
from nelcraft.runner.endpoint import Endpoint, Request
from nelcraft.runner.job import REQUEST, Job, JobBenchmark, JobError, Json, digest

# The sampling settings that a row has a place for.
_IN_ROWS = ("temperature", "top_p", "max_output_tokens")
# Every engine takes a seed of this size.
_SEEDS = 2**31 - 1
# In a row: how its sample ended, and how long the model took.
ENDED, SECONDS = "_ng_ended", "_ng_seconds"
_CUT_OFF = ("length", "repetition")
# Gives the stored reply for a key, or else sends this body to the model.
Ask = Callable[[str, Request], Awaitable[Attempt]]


class PlannedSample(NamedTuple):
    # Of its task in the shuffled order.
    position: int
    repeat: int
    seed: int
    key: str


class SamplePlan:
    """`tasks` are Gym rows in the order of their data set. `second_models` has the judge and the user, by role."""

    def __init__(
        self, job: Job, benchmark: JobBenchmark, tasks: Iterable[Json], agent: str, repeats: int, second_models: Json
    ) -> None:
        self.second_models = second_models
        self.benchmark, self.repeats, self.sampling = benchmark, repeats, job.sent(benchmark)
        self._seed, self._setup = job.seed, digest(job.identity, self.sampling, job.sends_seeds and job.seed)
        self._sends_seeds, self._grader = job.sends_seeds, digest(benchmark.settings, second_models)
        in_rows = {name: self.sampling[name] for name in _IN_ROWS if name in self.sampling}
        self._rows: list[bytes] = []
        self._questions: list[str] = []
        copies: Counter[str] = Counter()
        content = hashlib.sha256()
        for task in tasks:
            row = {name: value for name, value in task.items() if not name.startswith("_ng_")}
            row |= {"task_source": agent, "agent_ref": {"name": agent}}
            request = {name: value for name, value in row.get(REQUEST, {}).items() if name not in in_rows}
            # Without a prompt, the agent makes one from the rest of the row.
            question = digest(request) if request.get("input") else digest(row | {REQUEST: request})
            copies[question] += 1
            self._questions.append(f"{question}-{copies[question]}")
            self._rows.append(msgspec.json.encode(row | {REQUEST: request | in_rows}))
            content.update(self._rows[-1])
        if not self._rows:
            raise JobError(f"{benchmark.name} has no tasks")
        self.digest, self.order = content.hexdigest()[:16], list(range(len(self._rows)))
        if job.request_format > 1:
            # Tasks that are added later then leave the others in their order.
            self.order.sort(key=lambda task: digest(job.seed, self._questions[task]))
        else:
            random.Random(job.seed).shuffle(self.order)
        self.tasks = len(self.order[: job.limit])

    def __iter__(self) -> Iterator[PlannedSample]:
        taken: set[int] = set()
        for position, task in enumerate(self.order[: self.tasks]):
            for repeat in range(self.repeats):
                seed = int(digest("seed", self._seed, self._questions[task], repeat), 16) % _SEEDS
                while seed in taken:
                    seed = (seed + 1) % _SEEDS
                taken.add(seed)
                yield PlannedSample(position, repeat, seed, digest(self._setup, self._questions[task], repeat))

    def line(self, sample: PlannedSample) -> bytes:
        """The sample as a line of Gym's plan."""
        place = b',"_ng_task_index":%d,"_ng_rollout_index":%d}\n' % sample[:2]
        return self._rows[self.order[sample.position]][:-1] + place

    def row(self, sample: PlannedSample) -> Json:
        row: Json = msgspec.json.decode(self.line(sample))
        return row

    def question(self, sample: PlannedSample) -> str:
        """Equal for the same task in any job."""
        return self._questions[self.order[sample.position]]

    def reference(self, sample: PlannedSample) -> PlannedSample:
        """One more attempt at the sample's task, with a seed of its own, which its repeats share."""
        seed = int(digest("reference", self._seed, self.question(sample)), 16) % _SEEDS
        return PlannedSample(sample.position, -1, seed, digest(self._setup, self.question(sample), "reference"))

    def grade_key(self, sample: PlannedSample) -> str:
        task = msgspec.json.decode(self._rows[self.order[sample.position]])
        return digest(sample.key, task, self._grader)

    def seed_field(self, sample: PlannedSample) -> Json:
        return {"seed": sample.seed} if self._sends_seeds else {}


class Outcome(NamedTuple):
    end: End
    row: Json


Solve = Callable[[PlannedSample], Awaitable[Outcome]]


class Source(Protocol):
    plan: SamplePlan
    # By package, for the manifest.
    versions: dict[str, str]

    def stored(self, sample: PlannedSample) -> Outcome | None:
        """How the sample ended last time, if that is known without a request."""

    def started(self, folder: Path) -> AbstractContextManager[Callable[[], None]]:
        """Starts its own programs, if it has any. Gives a function that raises once one of them has ended."""

    def solver(self, ask: Ask, endpoints: dict[str, Endpoint]) -> AbstractAsyncContextManager[Solve]:
        """`endpoints` has the second models, by role."""

    def figures(self, rollouts: Path) -> Json:
        """Its own summary of the rows. Called while it is started."""


def failure(row: Json, end: End, cause: str | None) -> Outcome:
    return Outcome(end, row | {ENDED: end, "_ng_failure_class": end, "_ng_failure_message": cause})


def read_tasks(path: Path) -> Iterator[Json]:
    if not path.is_file():
        raise JobError(f"{path} is missing; `nelcraft upload CONFIG` copies it to the cluster")
    with path.open("rb") as lines:
        yield from (msgspec.json.decode(line) for line in lines if line.strip())


def is_cut_off(attempt: Attempt) -> bool:
    return attempt.finish_reason in _CUT_OFF


def as_response(attempt: Attempt) -> Json:
    """In the form of Gym's rows, so that one reader serves both."""
    output: list[Json] = [{"type": "reasoning", "summary": [{"text": attempt.reasoning}]}] * bool(attempt.reasoning)
    output.append({"type": "message", "role": "assistant", "content": [{"text": attempt.text}]})
    output += [{"type": "function_call", **(call.get("function") or {})} for call in attempt.tool_calls]
    is_filtered = attempt.finish_reason == "content_filter"
    reason = "max_output_tokens" if is_cut_off(attempt) else "content_filter" if is_filtered else None
    return {
        "id": attempt.key,
        "model": attempt.model,
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "output": output,
        "usage": {"input_tokens": attempt.input_tokens, "output_tokens": attempt.output_tokens},
    }
