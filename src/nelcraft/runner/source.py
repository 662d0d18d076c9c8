"""Where a benchmark's tasks and grades come from, and the source for the user's own questions."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple, Protocol

import msgspec

from nelcraft.runner.attempts import Attempt, End, Store
from nelcraft.runner.endpoint import Endpoint, Request, chat_fields
from nelcraft.runner.grading import Grade, Grader, Referral
from nelcraft.runner.job import JUDGE, Benchmark, Job, JobError, Json
from nelcraft.runner.plan import REQUEST, Plan, PlannedSample
from nelcraft.runner.referees import NoVerdict, Referees
from nelcraft.runner.references import HandedReferences, as_key, reply_of

# In a row: how its sample ended, and how long the model took.
ENDED, SECONDS = "_ng_ended", "_ng_seconds"
_CUT_OFF = ("length", "repetition")
# Gives the stored reply for a key, or else sends this body to the model.
Ask = Callable[[str, Request], Awaitable[Attempt]]


class Outcome(NamedTuple):
    end: End
    row: Json


Solve = Callable[[PlannedSample], Awaitable[Outcome]]


class Source(Protocol):
    plan: Plan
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


class OwnQuestions:
    """One request for each sample, graded here. A task without an answer takes a reply of the baseline as its key."""

    def __init__(
        self, job: Job, benchmark: Benchmark, tasks: Path, replies: Store[Attempt], referees: Referees
    ) -> None:
        rows = list(read_tasks(tasks))
        second_models = {"judge": job.judge} if benchmark.grader == JUDGE else {}
        if second_models and not job.judge:
            raise JobError(f"{benchmark.name} needs a judge; set gym.judge_url and gym.judge_model")
        self.plan = Plan(job, benchmark, rows, "exact_answer_agent", benchmark.repeats or 1, second_models)
        self.versions: dict[str, str] = {}
        self._replies, self._fields = replies, chat_fields(self.plan.sampling)
        self._grader, self._referees = Grader(benchmark.verifier, rows), referees
        self._handed = HandedReferences(tasks.with_name(benchmark.references)) if benchmark.references else None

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
                row |= as_key(self.plan.question(sample), reference)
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
        return as_key(self.plan.question(sample), attempt) if attempt and attempt.end.is_the_models else None

    def _grade(self, attempt: Attempt, row: Json) -> Grade:
        rule = self._grader.agreement if self.plan.benchmark.is_agreement else self._grader.grade
        return rule(reply_of(attempt), row)


def _scored(row: Json, attempt: Attempt, is_right: bool, answer: str | None) -> Outcome:
    graded = {"response": as_response(attempt), "reward": float(is_right), "extracted_answer": answer}
    return Outcome(attempt.end, row | graded | {ENDED: attempt.end, SECONDS: attempt.seconds})


class _Rewarded(msgspec.Struct, gc=False):
    reward: float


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
