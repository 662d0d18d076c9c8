"""Where a benchmark's tasks and grades come from, and the source for the user's own questions."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple, Protocol

import msgspec

from nelcraft.runner.attempts import Attempt, End, Store
from nelcraft.runner.endpoint import Endpoint, Request, chat_fields
from nelcraft.runner.grading import grade, names_all_of
from nelcraft.runner.job import Benchmark, Job, JobError, Json
from nelcraft.runner.plan import REQUEST, Plan, PlannedSample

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
    """One request for each sample, graded here. Grading is free, so only the replies are stored."""

    def __init__(self, job: Job, benchmark: Benchmark, tasks: Path, replies: Store[Attempt]) -> None:
        self.plan = Plan(job, benchmark, read_tasks(tasks), "exact_answer_agent", benchmark.repeats or 1, {})
        self.versions: dict[str, str] = {}
        self._replies, self._fields = replies, chat_fields(self.plan.sampling)

    def stored(self, sample: PlannedSample) -> Outcome | None:
        attempt = self._replies.get(sample.key)
        return self._graded(self.plan.row(sample), attempt) if attempt else None

    def started(self, folder: Path) -> AbstractContextManager[Callable[[], None]]:
        return nullcontext(lambda: None)

    @asynccontextmanager
    async def solver(self, ask: Ask, endpoints: dict[str, Endpoint]) -> AsyncIterator[Solve]:
        async def solve(sample: PlannedSample) -> Outcome:
            row = self.plan.row(sample)
            body = _as_chat(row[REQUEST]) | self._fields | self.plan.seed_field(sample)
            return self._graded(row, await ask(sample.key, body))

        yield solve

    def figures(self, rollouts: Path) -> Json:
        decode = msgspec.json.Decoder(_Rewarded).decode
        with rollouts.open("rb") as lines:
            rewards = [decode(line).reward for line in lines]
        mean = {"mean/reward": sum(rewards) / len(rewards)}
        return {"agent_ref": {"name": "exact_answer_agent"}, "agent_metrics": mean, "key_metrics": mean}

    def _graded(self, row: Json, attempt: Attempt) -> Outcome:
        if not attempt.end.is_the_models:
            return failure(row, attempt.end, attempt.cause)
        accepted = [str(answer) for answer in (row["expected_answer"], *row.get("also_accepted", ()))]
        case_sensitive = bool(self.plan.benchmark.verifier.get("case_sensitive"))
        is_right, answer = grade(attempt.text, accepted, case_sensitive=case_sensitive)
        if "all_of" in row:
            is_right = names_all_of(answer or "", row["all_of"], row.get("choices", []))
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
