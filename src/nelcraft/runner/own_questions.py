"""The user's own questions as a source. Where they have no answers, the baseline's replies stand in as references."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from pathlib import Path

import msgspec

from nelcraft.base.files import write_atomically
from nelcraft.runner.answers import visible
from nelcraft.runner.attempts import Attempt, End, Store
from nelcraft.runner.endpoint import Endpoint, chat_fields
from nelcraft.runner.grading import Grade, Grader, Referral, Reply, calls_as_text
from nelcraft.runner.job import JUDGE, REQUEST, Job, JobBenchmark, JobError, Json
from nelcraft.runner.referees import NoVerdict, Referees
from nelcraft.runner.source import (
    ENDED,
    SECONDS,
    Ask,
    Outcome,
    PlannedSample,
    SamplePlan,
    Solve,
    as_response,
    failure,
    read_tasks,
)

# In a row: which question its reference answers.
_QUESTION = "_ng_question"
_SECONDS_BETWEEN_LOOKS = 0.05


class _Reference(msgspec.Struct, gc=False, omit_defaults=True):
    expected_answer: str
    expected_tool_calls: list[Json] = []
    question: str = msgspec.field(default="", name=_QUESTION)


class _ReferenceFile(msgspec.Struct):
    # The baseline is done with so many tasks, from the first on. None if it is done with all.
    settled: int | None
    rows: list[_Reference]


def _reply_of(attempt: Attempt) -> Reply:
    return Reply(attempt.text, [call.get("function") or {} for call in attempt.tool_calls])


def _as_key(question: str, attempt: Attempt) -> Json:
    """The fields that make this reply the key of a row."""
    text, calls = _reply_of(attempt)
    key: Json = msgspec.to_builtins(_Reference(calls_as_text(calls) or visible(text), list(calls), question))
    return key


def hand_on(rollouts: Path | None, settled: int | None, target: Path) -> None:
    """Writes the references in the baseline's rows where the candidates read them. It may be adding a row just now."""
    lines = rollouts.read_bytes().split(b"\n")[:-1] if rollouts and rollouts.exists() else []
    try:
        rows = {row.question: row for row in map(msgspec.json.Decoder(_Reference).decode, lines)}
    except msgspec.DecodeError as error:
        raise JobError(f"{rollouts} holds no references for tasks without answers ({error})") from None
    write_atomically(target, msgspec.json.encode(_ReferenceFile(settled, list(rows.values()))))


class _HandedReferences:
    """A candidate's view of that file, which grows while the baseline runs."""

    def __init__(self, path: Path) -> None:
        self._path, self._version = path, (0, 0, 0)
        self._settled: int | None = 0
        self._rows: dict[str, _Reference] = {}

    def get(self, question: str) -> Json | None:
        if question not in self._rows and self._path.exists():
            status = self._path.stat()
            if (version := (status.st_ino, status.st_mtime_ns, status.st_size)) != self._version:
                found = msgspec.json.decode(self._path.read_bytes(), type=_ReferenceFile)
                self._version, self._settled = version, found.settled
                self._rows = {row.question: row for row in found.rows}
        key: Json | None = msgspec.to_builtins(self._rows.get(question))
        return key

    async def wait_for(self, question: str, position: int) -> Json | None:
        """None if the baseline has given that task up."""
        if not self._path.exists():
            raise JobError(f"{self._path} is missing; `nelcraft launch STUDY` writes it from the baseline's replies")
        while (key := self.get(question)) is None and self._settled is not None and position >= self._settled:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        return key


class OwnQuestions:
    """One request for each sample, graded here. A task without an answer takes a reply of the baseline as its key."""

    def __init__(
        self, job: Job, benchmark: JobBenchmark, tasks: Path, replies: Store[Attempt], referees: Referees
    ) -> None:
        rows = list(read_tasks(tasks))
        second_models = {"judge": job.judge} if benchmark.grader == JUDGE else {}
        if second_models and not job.judge:
            raise JobError(f"{benchmark.name} needs a judge; set gym.judge_url and gym.judge_model")
        self.plan = SamplePlan(job, benchmark, rows, "exact_answer_agent", benchmark.repeats or 1, second_models)
        self.versions: dict[str, str] = {}
        self._replies, self._fields = replies, chat_fields(self.plan.sampling)
        self._grader, self._referees = Grader(benchmark.verifier, rows), referees
        self._handed = _HandedReferences(tasks.with_name(benchmark.references)) if benchmark.references else None

    def stored(self, sample: PlannedSample) -> Outcome | None:
        if (attempt := self._replies.get(sample.key)) is None:
            return None
        row = self.plan.row(sample)
        if not attempt.end.is_the_models:
            return failure(row, attempt.end, attempt.cause)
        if (key := self._stored_reference(sample) if self.plan.benchmark.is_agreement else {}) is None:
            return None
        case, answer = self._grade(attempt, row | key)
        try:
            is_right = self._referees.without_a_request(case) if isinstance(case, Referral) else case
        except NoVerdict as error:
            return failure(row, End.GRADER_FAILED, str(error))
        return None if is_right is None else _scored(row | key, attempt, is_right, answer)

    def started(self, folder: Path) -> AbstractContextManager[Callable[[], None]]:
        return nullcontext(lambda: None)

    @asynccontextmanager
    async def solver(self, ask: Ask, endpoints: dict[str, Endpoint]) -> AsyncIterator[Solve]:
        # A task's repeats share one reference, so they ask for it in turn.
        turns = defaultdict[int, asyncio.Lock](asyncio.Lock)

        def reply_to(sample: PlannedSample, row: Json) -> Awaitable[Attempt]:
            return ask(sample.key, _as_chat(row[REQUEST]) | self._fields | self.plan.seed_field(sample))

        async def solve(sample: PlannedSample) -> Outcome:
            row = self.plan.row(sample)
            if not (attempt := await reply_to(sample, row)).end.is_the_models:
                return failure(row, attempt.end, attempt.cause)
            if self._handed:
                if (key := await self._handed.wait_for(self.plan.question(sample), sample.position)) is None:
                    return failure(row, End.GRADER_FAILED, "the baseline gave no reference for this task")
                row |= key
            elif self.plan.benchmark.is_agreement:
                async with turns[sample.position]:
                    reference = await reply_to(self.plan.reference(sample), row)
                if not reference.end.is_the_models:
                    return failure(row, reference.end, reference.cause)
                row |= _as_key(self.plan.question(sample), reference)
            case, answer = self._grade(attempt, row)
            try:
                is_right = await self._referees.decide(case, endpoints) if isinstance(case, Referral) else case
            except NoVerdict as error:
                return failure(row, End.GRADER_FAILED, str(error))
            return _scored(row, attempt, is_right, answer)

        yield solve

    def figures(self, rollouts: Path) -> Json:
        decode = msgspec.json.Decoder(_Rewarded).decode
        with rollouts.open("rb") as lines:
            rewards = [decode(line).reward for line in lines]
        mean = {"mean/reward": sum(rewards) / len(rewards)}
        return {"agent_ref": {"name": "exact_answer_agent"}, "agent_metrics": mean, "key_metrics": mean}

    def _stored_reference(self, sample: PlannedSample) -> Json | None:
        if self._handed:
            return self._handed.get(self.plan.question(sample))
        attempt = self._replies.get(self.plan.reference(sample).key)
        return _as_key(self.plan.question(sample), attempt) if attempt and attempt.end.is_the_models else None

    def _grade(self, attempt: Attempt, row: Json) -> Grade:
        rule = self._grader.agreement if self.plan.benchmark.is_agreement else self._grader.grade
        return rule(_reply_of(attempt), row)


def _scored(row: Json, attempt: Attempt, is_right: bool, answer: str | None) -> Outcome:
    graded = {"response": as_response(attempt), "reward": float(is_right), "extracted_answer": answer}
    return Outcome(attempt.end, row | graded | {ENDED: attempt.end, SECONDS: attempt.seconds})


class _Rewarded(msgspec.Struct, gc=False):
    reward: float


def _as_chat(request: Json) -> Json:
    """A row's request is in the form of the Responses API, and servers take that of chat completions."""
    items = [{"role": "user", "content": request["input"]}] if isinstance(request["input"], str) else request["input"]
    messages = [{"role": "system", "content": request["instructions"]}] if request.get("instructions") else []
    body: Json = {"messages": messages}
    for message in map(_as_message, items):
        # The calls of one turn are one message, which their results must follow.
        if "tool_calls" in message and messages and messages[-1]["role"] == "assistant":
            messages[-1].setdefault("tool_calls", []).extend(message["tool_calls"])
        else:
            messages.append(message)
    if shape := dict((request.get("text") or {}).get("format") or {}):
        kind = shape.pop("type")
        body["response_format"] = {"type": kind} | ({kind: shape} if shape else {})
    if tools := request.get("tools"):
        functions = ({name: value for name, value in tool.items() if name not in ("type", "strict")} for tool in tools)
        body["tools"] = [{"type": "function", "function": function} for function in functions]
        if choice := request.get("tool_choice"):
            is_named = isinstance(choice, dict)
            body["tool_choice"] = {"type": "function", "function": {"name": choice["name"]}} if is_named else choice
    return body | ({"max_tokens": request["max_output_tokens"]} if request.get("max_output_tokens") else {})


def _as_message(item: Json) -> Json:
    if item.get("type") == "function_call":
        function = {"name": item["name"], "arguments": item["arguments"]}
        return {"role": "assistant", "tool_calls": [{"id": item["call_id"], "type": "function", "function": function}]}
    if item.get("type") == "function_call_output":
        return {"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]}
    content = item["content"]
    if isinstance(content, list):
        content = [
            {"type": "image_url", "image_url": {"url": part["image_url"]}}
            if part.get("type") == "input_image"
            else {"type": "text", "text": part["text"]}
            for part in content
        ]
    return {"role": item["role"], "content": content}
