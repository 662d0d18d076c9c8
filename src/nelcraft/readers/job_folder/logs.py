"""A job's logs as events, with those of its latest attempt set apart. signatures.toml says what each line means."""

import re
import tomllib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Literal, get_args

import msgspec

from nelcraft.base.documents import Problem
from nelcraft.base.errors import NelcraftError
from nelcraft.model.fields import Fields
from nelcraft.readers.job_folder import JobFolder
from nelcraft.readers.nested_errors import KEY_REFUSED

# Who wrote a line. "gym" is any other server of Gym's, and "worker" a Ray worker, which also prints transcripts.
LogSource = Literal["client", "gym", "judge", "policy", "worker", "slurm", "model", "export"]

_PANEL_EDGE = "│".encode()
# Most of a log is transcript, and only these few lines of it are worth decoding.
_TELLING = re.compile(rb"<think>|ToolResult|Tavily|Warning: failed|Started Apptainer|Collecting rollouts")
_LONGEST_LINE = 4000
_LINES_OF_CONTEXT = 2
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# A progress bar does not end its line, so another's words follow on it.
_BAR = re.compile(r"[\w ]+: +(?:\d+%\|[^|]*\| \d+/\d+|\d+it) \[[^\]]*\] *")
_QUOTATION = re.compile(rb"\[I [^\]]*\] (?:Running command|User-invoked config): ")
_COMMAND_ENDED = b"] Output reading completed."
_PREFIX = re.compile(r"\((?P<name>[\w.:-]+)(?P<process> pid=[^)]*)?\) ")


class Impact(Enum):
    LASTING = auto()  # an error even when every row is scored
    FATAL = auto()  # an error at once, unless the run ends whole
    CAUSE = auto()  # an error once rows are lost or the job fails; until then, Gym may recover
    CRASH = auto()  # explains a failed job
    SYMPTOM = auto()  # explains lost rows or a failed job when nothing above does
    NOTICE = auto()  # a warning


class Mark(Enum):
    """A line that is no fault: it says how far the job has come."""

    COLLECTING = auto()
    SERVER_START = auto()
    ENDPOINT_AWAITED = auto()
    STILL_WAITING = auto()
    SANDBOX = auto()
    REASONED = auto()
    TOOL_CALLED = auto()
    JUDGE_ONLY = auto()
    JUDGE_RETRY = auto()
    RAY_TRACEBACK = auto()
    RESUMED = auto()
    NOTHING_TO_RUN = auto()
    GYM_FINISHED = auto()
    EVALUATOR_FAILED = auto()
    CUT_OFF = auto()
    CANCELLED = auto()
    INTERRUPTED = auto()
    STEP_STOPPED = auto()
    STEP_FAILED = auto()
    NOT_AN_ATTEMPT = auto()
    EXPORTED = auto()


@dataclass(frozen=True)
class LoggedFault:
    code: str
    weight: Impact
    message: str


@dataclass(frozen=True, eq=False)
class Signature:
    sources: tuple[LogSource, ...]
    pattern: re.Pattern[str]
    meaning: Mark | LoggedFault


def _pattern(written: str) -> str:
    return re.sub(r"<<(\w+)>>", lambda part: _pattern(_PARTS[part[1]]), written.replace("\n", ""))


def _signature(entry: Fields) -> Signature:
    sources = msgspec.convert(entry["sources"], tuple[LogSource, ...])
    meaning = (
        Mark[entry["mark"].upper()]
        if "mark" in entry
        else LoggedFault(entry["code"], Impact[entry["weight"].upper()], entry["message"])
    )
    return Signature(sources, re.compile(_pattern(entry["pattern"])), meaning)


_TABLE = tomllib.loads(Path(__file__).with_name("signatures.toml").read_text(encoding="utf-8"))
_PARTS: dict[str, str] = _TABLE["parts"] | {"key_refused": KEY_REFUSED}
SIGNATURES = tuple(map(_signature, _TABLE["signatures"]))
_SIGNATURES_OF = {source: [one for one in SIGNATURES if source in one.sources] for source in get_args(LogSource)}
_OWN_EXCEPTION = re.compile(_pattern(r"(?!ray\.exceptions\.RayTaskError)<<exception>>"))
# What comes after these is the noise of a shutdown, or the whole log once more.
_LAST_OF_A_LOG = (Mark.STEP_STOPPED, Mark.EVALUATOR_FAILED)


@dataclass(frozen=True)
class Event:
    signature: Signature
    match: re.Match[str]
    path: Path
    line: int
    source: LogSource
    server: str | None
    following: list[str] = field(default_factory=list)

    @property
    def meaning(self) -> Mark | LoggedFault:
        return self.signature.meaning

    def add_context(self, line: int, text: str) -> None:
        """Keep the lines that follow without a gap, since an error's message may run over several."""
        if line - self.line == len(self.following) + 1 <= _LINES_OF_CONTEXT:
            self.following.append(text)

    def problem(self, code: str, message: str) -> Problem:
        return Problem(code, message, str(self.path), self.line)


@dataclass(frozen=True)
class Logs:
    attempt: str | None
    resumed: bool
    # The files of the latest attempt that exist, the most informative first.
    paths: list[Path]
    events: list[Event]
    earlier_events: list[Event]
    export_log: Path | None
    export_events: list[Event]

    def marked(self, mark: Mark) -> list[Event]:
        return [event for event in self.events if event.meaning is mark]

    def ever_marked(self, mark: Mark) -> list[Event]:
        return [event for event in self.earlier_events + self.events if event.meaning is mark]


def read_logs(job: JobFolder, attempt: str | None = None) -> Logs:
    """`attempt` is the id of the latest attempt where Slurm has said it. Otherwise the logs' names do."""
    folder = job.root / "logs"
    slurm = {name: _read_events(path, "slurm") for name, path in _by_attempt(folder, "slurm").items()}
    clients = _by_attempt(folder, "client")
    successors = {name for name, events in slurm.items() if any(e.meaning is Mark.NOT_AN_ATTEMPT for e in events)}
    attempts = sorted({*clients, *slurm, *filter(None, [attempt])} - successors, key=_in_order)
    latest = attempts[-1] if attempts else None

    client = [clients[latest]] if latest in clients else []
    models = sorted(
        path for path in folder.glob("*server-*.log") if latest in path.stem.split("server-")[-1].split("-")[-2:]
    )
    client_events = [event for path in client for event in _read_events(path, "client")]
    earlier = [event for name, path in clients.items() if name != latest for event in _read_events(path, "client")]

    # Gym's servers append to their logs, so until a resumed Gym is at work they hold only the past.
    gym_is_back = len(attempts) < 2 or any(event.meaning is Mark.COLLECTING for event in client_events)
    servers = sorted(path for logs in ("", "*/") for path in job.artifacts.glob(f"{logs}nemo_gym_logs/*.log"))
    events = []
    for path in servers:
        found = _read_events(path, _source_of(path.stem), server=path.stem)
        starts = [index for index, event in enumerate(found) if event.meaning is Mark.SERVER_START]
        boundary = max(starts, default=0) if gym_is_back else len(found)
        earlier += found[:boundary]
        events += found[boundary:]
    events += client_events + slurm.get(latest or "", [])
    events += [event for path in models for event in _read_events(path, "model")]

    export_log = next(reversed(_by_attempt(folder, "export").values()), None)
    batch = [folder / f"slurm-{latest}.log"] if latest in slurm else []
    return Logs(
        attempt=latest,
        resumed=len(attempts) > 1 or any(event.meaning is Mark.RESUMED for event in client_events),
        paths=client + batch + models + servers,
        events=events,
        earlier_events=earlier,
        export_log=export_log,
        export_events=_read_events(export_log, "export") if export_log else [],
    )


def _by_attempt(folder: Path, kind: str) -> dict[str, Path]:
    paths = {path.stem.removeprefix(kind).lstrip("-_"): path for path in folder.glob(f"{kind}*.log") if path.is_file()}
    return {name: paths[name] for name in sorted(paths, key=_in_order)}


def _in_order(attempt: str) -> tuple[int, str]:
    return len(attempt), attempt


def _source_of(server: str) -> LogSource:
    # An agent is named after its benchmark, as in math_with_judge_simple_agent.
    if server.endswith("_agent"):
        return "gym"
    return "judge" if "judge" in server else "policy" if "policy" in server else "gym"


def _read_events(path: Path, source: LogSource, server: str | None = None) -> list[Event]:
    events: list[Event] = []
    # A task that fails in a worker is announced with Ray's traceback, whose last line has the cause.
    announced: dict[str | None, str] = {}
    for number, raw in _without_quotations(numbered_lines(path)):
        if is_transcript(raw) and not _TELLING.search(raw):
            continue
        for piece in _pieces(raw):
            writer, name, text = _without_prefixes(piece, source, server)
            if events and text and events[-1].server == name:
                events[-1].add_context(number, text)
            if name in announced and writer != "worker" and _OWN_EXCEPTION.match(text):
                text = announced.pop(name) + text
            if event := _event(text, path, number, writer, name):
                events.append(event)
                if event.meaning is Mark.RAY_TRACEBACK:
                    announced[name] = event.match["head"]
                elif event.meaning in _LAST_OF_A_LOG:
                    return events
    return events


def _event(text: str, path: Path, number: int, source: LogSource, server: str | None) -> Event | None:
    for signature in _SIGNATURES_OF[source]:
        if match := signature.pattern.match(text):
            return Event(signature, match, path, number, source, server)
    return None


def is_transcript(line: bytes) -> bool:
    """Whether the agent's worker printed it: tasks, the policy's words and its commands' output."""
    return b"_remote pid=" in line or _PANEL_EDGE in line


def numbered_lines(path: Path, *, missing_ok: bool = False) -> Iterator[tuple[int, bytes]]:
    try:
        with path.open("rb") as file:
            yield from enumerate(file, 1)
    except OSError as error:
        if missing_ok and isinstance(error, FileNotFoundError):
            return
        raise NelcraftError(f"cannot read {path}: {error.strerror}") from None


def _without_quotations(lines: Iterator[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
    """The evaluator logs the config and the script before it runs them, each as one record of many lines."""
    quoting = False
    for number, raw in lines:
        quoting = quoting or bool(_QUOTATION.match(raw))
        if not quoting:
            yield number, raw
        elif b" logger=" in raw:
            quoting = False


def _pieces(raw: bytes) -> Iterator[str]:
    """What was written to one line of a terminal, one write after the other."""
    for piece in raw.splitlines():
        text = _COLOUR.sub("", piece[:_LONGEST_LINE].decode("utf-8-sig", errors="replace")).rstrip()
        if bar := _BAR.match(text):
            yield bar[0]
            text = text[bar.end() :]
        yield text


def _without_prefixes(text: str, source: LogSource, server: str | None) -> tuple[LogSource, str | None, str]:
    """Gym names the server before each line, Ray the worker, and vLLM its process."""
    while source != "worker" and (prefix := _PREFIX.match(text)):
        text = text[prefix.end() :]
        if source in ("model", "slurm", "export"):
            continue
        source, server = ("worker", server) if prefix["process"] else (_source_of(prefix["name"]), prefix["name"])
    return source, server, text


def last_lines(path: Path) -> tuple[int, list[str]]:
    """How a log ends, and the number of that line. In the client log, the end is that of the task's command."""
    number, tail = 0, deque[str](maxlen=1 + _LINES_OF_CONTEXT)
    for at, raw in _without_quotations(numbered_lines(path)):
        if _COMMAND_ENDED in raw:
            break
        # Neither traced commands nor the evaluator's own remarks say what went wrong.
        if raw.strip() and not raw.startswith((b"+", b"[I ")) and not is_transcript(raw):
            number = at
            tail.extend(filter(None, _pieces(raw)))
    return number, list(tail)
