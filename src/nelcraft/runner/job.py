"""A job as plain data, and the two small files through which it and its study follow each other.

A job has one model, how it is served, the benchmarks and the sampling. It does not say where it runs.
"""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from nelcraft.base.documents import Problem
from nelcraft.base.errors import NelcraftError
from nelcraft.base.files import write_atomically
from nelcraft.model.manifest import SecondModel, ServedModel, Server

Json = dict[str, Any]
Shape = TypeVar("Shape")
Count = Annotated[int, msgspec.Meta(ge=1)]

FORMAT = 1
# In a task's row: what the model is asked.
REQUEST = "responses_create_params"
# 2 sends seeds and every sampling setting, and orders the tasks by their content. Stored studies go on with 1.
REQUEST_FORMAT = 2
# The name of nelcraft's own grader, which needs no Gym. Raise its version when it grades any reply differently.
EXACT_ANSWER, GRADER_VERSION = "exact_answer", "1"
# Values of `verifier.grader`. grading.py has the others.
AUTO, EXACT, JUDGE = "auto", "exact", "judge"
# In the place of a server: the tasks are from lm-evaluation-harness, which also grades them.
LM_EVAL = "lm_eval"
# Each engine has its own defaults for these, and may take others from the checkpoint. These values turn them off.
NEUTRAL_SAMPLING: Json = {
    "top_k": -1,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "repeat_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}
REMOTE_CODE_FLAG = re.compile(r"--trust.remote.code")
_FLAGS_THAT_CHANGE_NO_REPLY = re.compile(
    rf"--(?:max-num-seqs|max-running-requests|max_batch_size|port)[ =]\S+|{REMOTE_CODE_FLAG.pattern}"
)
_STATUS, _TASK_LIMIT = ".status.json", ".task_limit"


class JobError(NelcraftError):
    """The job, or one of its benchmarks, cannot go on."""

    def __init__(self, message: str, code: str = "job-failed") -> None:
        super().__init__(message)
        self.code = code


def digest(*parts: object) -> str:
    return hashlib.blake2b(msgspec.json.encode(parts, order="sorted"), digest_size=12).hexdigest()


class JobBenchmark(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """Either Gym's `config`, or a `tasks_file` and the `server` that grades it."""

    # Also the name of its folder among the job's artifacts.
    name: Annotated[str, msgspec.Meta(pattern=r"^\w[\w.-]*$")]
    config: str | None = None
    tasks_file: str | None = None
    server: str | None = None
    repeats: Count | None = None
    max_output_tokens: Count | None = None
    # For a benchmark that has its own sampling.
    temperature: float | None = None
    top_p: float | None = None
    concurrency: Count | None = None
    verifier: Json = {}
    overrides: Json = {}
    # For tasks without answers: the file with the baseline's references. Without it, the model gives its own.
    references: str | None = None

    @property
    def grader(self) -> str | None:
        """None if Gym or lm-eval grades it."""
        return str(self.verifier.get("grader", EXACT)) if self.server == EXACT_ANSWER else None

    @property
    def is_agreement(self) -> bool:
        return bool(self.grader and self.verifier.get("agreement"))

    @property
    def needs_gym(self) -> bool:
        return self.server not in (EXACT_ANSWER, LM_EVAL)

    @property
    def chats(self) -> bool:
        """False if its prompts are sent as plain text."""
        return self.server != LM_EVAL or bool(self.verifier.get("apply_chat_template"))

    @property
    def settings(self) -> Json:
        """Those that can change a reply or its grade."""
        names = ("config", "server", "verifier", "overrides")
        return {name: value for name in names if (value := getattr(self, name))} | self.sampling

    @property
    def sampling(self) -> Json:
        names = ("max_output_tokens", "temperature", "top_p")
        return {name: value for name in names if (value := getattr(self, name)) is not None}


class Job(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    model: ServedModel
    # A hash of the model's files, or its revision on Hugging Face. Without it, the model's source stands for it.
    weights: str = ""
    # None for an endpoint.
    server: Server | None = None
    gpus: int = 1
    # Anything else of a config that shapes its server, such as an edited command.
    server_setup: str = ""
    context_tokens: int | None = None

    benchmarks: tuple[JobBenchmark, ...]
    judge: SecondModel | None = None
    user: SecondModel | None = None
    run_model_code: bool = False
    # In a canary, the number of tasks of each benchmark.
    limit: int | None = None

    # temperature, top_p, max_output_tokens, and any other field that the user adds to each request.
    sampling: Json = {}
    seed: int
    request_format: int = REQUEST_FORMAT
    # Optional fields of a request that this endpoint, or one that it is compared with, refuses.
    left_out: tuple[str, ...] = ()
    concurrency: int = 1
    # In seconds. By default it follows from the token limit and the server's speed.
    request_timeout: float | None = None

    @property
    def identity(self) -> str:
        """Equal for jobs whose model would give the same replies, wherever its files are."""
        if self.server is None:
            return digest(self.model.source, self.model.name)
        flags = _FLAGS_THAT_CHANGE_NO_REPLY.sub("", f"{self.server.flags} {self.server_setup}").split()
        return digest(self.weights or self.model.source, self.server.engine, self.server.image, flags)

    @property
    def fingerprint(self) -> str:
        """Equal for jobs that give the same rows."""
        benchmarks = [msgspec.structs.replace(each, concurrency=None) for each in self.benchmarks]
        requests = self.sent(), self.seed, self.request_format, self.sends_seeds
        return digest(self.identity, benchmarks, self.judge, self.user, self.limit, requests, GRADER_VERSION)

    @property
    def optional_fields(self) -> Json:
        """What nelcraft adds to each request by itself, with an example of a seed."""
        added = NEUTRAL_SAMPLING | {"seed": 1} if self.request_format > 1 else {}
        return {name: value for name, value in added.items() if name not in (*self.left_out, *self.sampling)}

    @property
    def sends_seeds(self) -> bool:
        return "seed" in self.optional_fields

    def sent(self, benchmark: JobBenchmark | None = None) -> Json:
        """The sampling settings of each request, without its seed."""
        added = {name: value for name, value in self.optional_fields.items() if name != "seed"}
        return self.sampling | added | (benchmark.sampling if benchmark else {})


class Tally(msgspec.Struct):
    """One benchmark. A sample has arrived once it has a grade, or has failed for good."""

    tasks: int
    planned: int
    scored: int = 0
    failed: int = 0
    # How many tasks, from the first on, have all arrived.
    prefix: int = 0
    # It has failed, and the job goes on without it.
    is_given_up: bool = False


class Status(msgspec.Struct):
    # Of the job that wrote the rows beside it.
    fingerprint: str
    benchmarks: dict[str, Tally] = {}
    # The name in the model's replies.
    answered_by: str | None = None
    slow: str | None = None
    finished: bool = False
    failure: Problem | None = None
    # The look, by its place in SHARES, at which the job took its verdict to be known and stopped itself.
    stopped_at: int | None = None


def read_if_whole(path: Path, shape: type[Shape]) -> Shape | None:
    """None for a file that is missing or damaged."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=shape)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def read_status(artifacts: Path) -> Status | None:
    return read_if_whole(artifacts / _STATUS, Status)


def write_status(artifacts: Path, status: Status) -> None:
    write_atomically(artifacts / _STATUS, msgspec.json.encode(status))


def read_task_limit(artifacts: Path) -> dict[str, int]:
    return read_if_whole(artifacts / _TASK_LIMIT, dict[str, int]) or {}


def write_task_limit(artifacts: Path, tasks: Mapping[str, int] | None) -> None:
    """The job starts only the first tasks of these benchmarks, and then waits for a higher limit."""
    write_atomically(artifacts / _TASK_LIMIT, msgspec.json.encode(tasks or {}))
