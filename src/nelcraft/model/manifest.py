"""The manifest that a job writes about itself, and the names of a job folder's fixed files."""

from typing import Any, Literal

import msgspec

# In a job's artifacts folder.
MANIFEST = "nelcraft_job.json"
MANIFEST_FORMAT = 1
# In the folder of a job that ran on this machine.
EXIT_STATUS = ".exit_status"
JOB_LOCK = ".lock"


class ServedModel(msgspec.Struct, frozen=True, kw_only=True):
    # What the server calls it. Equal names prove nothing.
    name: str | None = None
    # Where its weights came from: a folder, a Hugging Face id, a GGUF file or an endpoint's URL.
    source: str | None = None


class Server(msgspec.Struct, frozen=True, kw_only=True):
    engine: str | None = None
    image: str | None = None
    flags: str | None = None


class SecondModel(msgspec.Struct, frozen=True, kw_only=True):
    """A judge, a panel of judges, or a simulated user."""

    url: str | None = None
    models: tuple[str, ...] = ()


# The size of each request with which a speed is measured.
PROMPT_WORDS, OUTPUT_TOKENS = 100, 32


class Speed(msgspec.Struct, frozen=True, kw_only=True):
    """Under the runner's fixed load. It has either its figures, or the reason why they would not be fair."""

    hardware: str
    tokens_per_second: float | None = None
    seconds_to_first_token: float | None = None
    # Other models ran at the same time, other work disturbed it, or the server did not stream the whole reply.
    unfair: Literal["shared", "busy", "failed"] | None = None


class PlannedBenchmark(msgspec.Struct, frozen=True, kw_only=True):
    # The catalog's name, or else Gym's, or the name of the user's task file.
    name: str
    # Its rows, relative to the artifacts folder. Gym's other files lie beside them.
    rollouts: str
    repeats: int | None = None
    # In the whole data set, whatever the limit. Unknown until the data is prepared.
    tasks: int | None = None
    own_tasks: bool = False
    # A hash of its tasks.
    digest: str | None = None
    # Task n of the run, whose rows have `_ng_task_index` n, is task order[n] of the data set.
    order: tuple[int, ...] = ()
    judge: SecondModel | None = None
    user: SecondModel | None = None
    # What only this benchmark has, such as GDPVal's grading mode or tau2's turn limit.
    settings: dict[str, Any] = {}


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """A field that the job did not record is unknown."""

    format: int = MANIFEST_FORMAT
    model: ServedModel = ServedModel()
    # A hash of the model's files, or its revision on Hugging Face.
    weights: str | None = None
    # None for an endpoint that was already running.
    server: Server | None = None
    # As the server reported them. There are several if it was upgraded before the job was resumed.
    server_versions: tuple[str, ...] = ()
    speed: Speed | None = None
    # temperature, top_p, max_output_tokens, and any other field that is added to each request.
    sampling: dict[str, Any] = {}
    # 2 if the requests had seeds and every sampling setting, except the fields in `left_out`.
    request_format: int = 1
    left_out: tuple[str, ...] = ()
    context_tokens: int | None = None
    # By package name.
    versions: dict[str, str] = {}
    # The seed of the task order.
    seed: int | None = None
    # In a canary, the number of tasks of each benchmark.
    limit: int | None = None
    benchmarks: tuple[PlannedBenchmark, ...] = ()
