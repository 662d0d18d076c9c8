"""Going on with a study that gave no PASS: its memory of earlier tries, the cheapest extension, and applying that."""

import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from itertools import product

import msgspec

from nelcraft.analysis.compare.judging import Judged
from nelcraft.analysis.compare.measurement import Measurement
from nelcraft.analysis.compare.results import Extension
from nelcraft.base.documents import require_known
from nelcraft.base.errors import NelcraftError
from nelcraft.base.files import read_text, write_atomically
from nelcraft.base.wording import excerpt
from nelcraft.config.spelling import did_you_mean
from nelcraft.config.yaml_file import compose_yaml, dump_yaml, load_yaml
from nelcraft.model.fields import field_at, mapping_at
from nelcraft.places.place import StudyJob
from nelcraft.runner.job import LM_EVAL, JobBenchmark
from nelcraft.stats.looks import Schedule
from nelcraft.stats.power import (
    WANTED_CHANCES,
    Growth,
    Size,
    cheapest_growth,
    paired_noise,
    with_more_repeats,
    with_more_tasks,
)
from nelcraft.study import identity
from nelcraft.study.file import ModelEntry, as_study
from nelcraft.study.verdicts import rule_of, schedule_of
from nelcraft.study.workspace import Workspace

FORMAT = 1
TRIES = "tries.jsonl"
# With another value of one of these, a study asks another question. Any other change to its samples extends it.
_QUESTION = (
    *("system_prompt", "case_sensitive", "resources_server", "temperature", "top_p", "top_k", "min_p"),
    *("max_output_tokens", "thinking", "context", "engine", "engine_args", "tool_parser", "reasoning_parser"),
    *("columns", "grader", "num_fewshot", "apply_chat_template"),
)
_MOST_TIMES_THE_TASKS = 100
_REPEATS_IN_A_FILE = re.compile(r"^repeats:.*\n?(?:[ \t]+\S.*\n?)*", re.MULTILINE)


class _Way(Enum):
    """In the order of preference, since repeats need no work of the user's."""

    REPEATS = auto()
    REPEATS_AT_BEST = auto()
    TASKS = auto()


class _Try(msgspec.Struct, frozen=True):
    """The study has looked at one set of samples of one candidate."""

    format: int
    question: str
    # A hash for each benchmark.
    samples: dict[str, str]
    # The margin and the limit on each benchmark, if it gave a PASS.
    passed: tuple[float, float] | None = None


class Tries:
    """A file that only grows, apart from the record, since `compare` adds to it while a launch holds the lock."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._path = workspace, workspace.folder / TRIES
        rule = rule_of(workspace.study, len(workspace.benchmarks))
        self._limits = rule.margin or 0, rule.limit or 0
        self._tries = list(self._read())
        self._samples = {job: _samples_of(job) for job in workspace.jobs}

    def _read(self) -> Iterator[_Try]:
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            # A full disk may have cut a line short.
            with suppress(msgspec.DecodeError):
                found = msgspec.json.decode(line, type=_Try)
                require_known(found.format, FORMAT, self._path)
                yield found

    def schedule(self, candidate: ModelEntry) -> Schedule:
        """It counts the tries before the present one, except those that passed: after a PASS, none can add a risk."""
        now, (margin, limit) = self._now(candidate), self._limits
        own = [each for each in self._tries if each.question == now.question]
        passed = [each.samples for each in own if each.passed and each.passed[0] <= margin and each.passed[1] <= limit]
        earlier: list[dict[str, str]] = []
        since: dict[str, int] = {}
        for samples in (each.samples for each in (*own, now)):
            since = {name: len(earlier) for name in now.samples if samples.get(name) == now.samples[name]} | since
            if samples == now.samples:
                break
            if samples not in (*earlier, *passed):
                earlier.append(samples)
        return replace(schedule_of(self._workspace.study, len(since), len(earlier)), unchanged_since=since)

    def note(self, candidate: ModelEntry, *, passed: bool) -> None:
        now = msgspec.structs.replace(self._now(candidate), passed=self._limits if passed else None)
        if now in self._tries:
            return
        self._tries.append(now)
        # Whoever may only read the study cannot extend it either.
        with suppress(OSError), self._path.open("ab") as file:
            file.write(b"\n" + msgspec.json.encode(now))

    def _now(self, candidate: ModelEntry) -> _Try:
        workspace, study = self._workspace, self._workspace.study
        weights = workspace.record.models[candidate.name].weights
        model = [weights or candidate.model, candidate.is_endpoint and (candidate.served_name or candidate.name)]
        question = [*model, candidate.engine, candidate.engine_args, *(getattr(study, name) for name in _QUESTION)]
        jobs = workspace.jobs_of(candidate.name)
        sides = [self._samples[job] for job in (*workspace.jobs_of(study.baseline.name), *jobs)]
        # Other bounds make another test of the same samples.
        shared = [study.baseline.run, schedule_of(study, 1).early_pass, len(jobs)]
        samples = {
            name: identity.digest([shared, [side[name] for side in sides if name in side]])
            for name in workspace.benchmarks
        }
        return _Try(FORMAT, identity.digest(question), samples)


def _samples_of(job: StudyJob) -> dict[str, object]:
    """By benchmark. Unlike the job's key, this stays the same with another concurrency or a newer runner."""
    if not job.job:
        return dict.fromkeys(job.benchmarks, job.key.rpartition("-")[2])
    # The user may have edited its config.
    section = mapping_at(load_yaml(job.config), "gym") if job.config else {}
    edited = {
        field_at(each, "name"): [section.get("seed"), field_at(each, "repeats"), field_at(each, "tasks_file")]
        for each in section.get("benchmarks") or ()
    }
    return {
        each.name: [msgspec.structs.replace(job.job, benchmarks=(each,)).fingerprint, edited.get(each.name)]
        for each in job.job.benchmarks
    }


def cheapest_extension(workspace: Workspace, judged: Judged, schedule: Schedule) -> Extension | None:
    """`schedule` is that of the judged try. Only the runner's benchmarks can grow, and only if the baseline can."""
    found = list(zip(judged.measured, judged.evidence, judged.decision.each, strict=True))
    counted = {each.name: (each, own) for each, own, ruling in found if own.counts and not ruling.is_blind}
    gains = [gain for _, own in counted.values() for gain in (own.gain, own.cautious_gain, own.hopeful_gain) if gain]
    if not (workspace.study.baseline.model and gains and all(gain.interval for gain in gains)):
        return None
    tasks = {name: max(len(each.baseline.runs[0].tasks), 1) for name, (each, _) in counted.items()}
    last = Schedule(len(tasks), schedule.capped, schedule.early_pass, schedule.extensions + 1).looks(tasks)[-1]
    passed = {each.name for each, _, ruling in found if ruling.on_score == "PASS"}
    settings = _benchmarks_of_the_runner(workspace)
    for wanted, way in product(WANTED_CHANCES, _Way):
        sizes = {name: _sizes(way, each, tasks[name], settings.get(name)) for name, (each, _) in counted.items()}
        growths = [
            Growth(own, list(sizes[name].values()), last.each[name], name in passed, _score(each))
            for name, (each, own) in counted.items()
        ]
        if not (best := cheapest_growth(growths, judged.rule, last.rates.of_mean or (0, 0), wanted)):
            continue
        chosen, chance = best
        raised = {name: list(sizes[name])[at] for name, at in zip(counted, chosen, strict=True) if at}
        repeats = {} if way is _Way.TASKS else raised
        words = [word for name, count in repeats.items() for word in ("--repeats", f"{name}={count}")]
        wait = [] if workspace.study.here else ["--wait"]
        return Extension(
            repeats=repeats,
            tasks={} if repeats else raised,
            rollouts=sum(each.sizes[at].cost - each.sizes[0].cost for each, at in zip(growths, chosen, strict=True)),
            chance=round(chance, 2),
            best_case=way is _Way.REPEATS_AT_BEST or any(_noise(counted[name][0]) is None for name in repeats),
            command=shlex.join(["nelcraft", "launch", str(workspace.path), *words, *wait]),
        )
    return None


def _benchmarks_of_the_runner(workspace: Workspace) -> dict[str, JobBenchmark]:
    return {each.name: each for job in workspace.jobs if job.job for each in job.job.benchmarks}


def _sizes(way: _Way, measured: Measurement, tasks: int, setting: JobBenchmark | None) -> dict[int, Size]:
    repeats = (setting and setting.repeats) or 1
    if way is _Way.TASKS:
        is_own = setting and setting.tasks_file and setting.server != LM_EVAL
        return with_more_tasks(tasks, repeats, tasks * (_MOST_TIMES_THE_TASKS if is_own else 1))
    # At temperature 0 a repeat gives the same answer again.
    can_repeat = setting and measured.metric and not measured.metric.is_likelihood and not measured.runs[0].greedy
    return with_more_repeats(
        tasks, repeats, _noise(measured) if can_repeat else 0, best_case=way is _Way.REPEATS_AT_BEST
    )


def _score(measured: Measurement) -> float:
    return abs(measured.baseline_score.value or 0) * measured.share_per_unit


def _noise(measured: Measurement) -> float | None:
    before, after = (side.rewards() for side in measured.paired.sides)
    return paired_noise(before, after, measured.paired.weighting)


def set_repeats(workspace: Workspace, repeats: int | Mapping[str, int]) -> None:
    """In the study's file, whose other lines stay as they are."""
    path, now, names = workspace.path, workspace.study.repeats, list(_benchmarks_of_the_runner(workspace))
    if not (names and workspace.study.baseline.model):
        raise NelcraftError(f"--repeats: the repeats of {path} are fixed by its baseline or its benchmarks")
    if not isinstance(repeats, int):
        if unknown := [name for name in repeats if name not in names]:
            advice = did_you_mean(unknown[0], names) or f"; give one of {', '.join(names)}"
            raise NelcraftError(f"--repeats: the study has no benchmark {excerpt(unknown[0])} to repeat{advice}")
        repeats = (dict.fromkeys(names, now) if isinstance(now, int) else now or {}) | dict(repeats)
    if repeats == now:
        return
    wanted = load_yaml(path) | {"repeats": repeats}
    as_study(wanted, "--repeats")
    text = _REPEATS_IN_A_FILE.sub("", read_text(path)).rstrip("\n") + "\n" + dump_yaml({"repeats": repeats})
    try:
        is_right = compose_yaml(text, str(path)).plain() == wanted
    except NelcraftError:
        is_right = False
    write_atomically(path.resolve(), text if is_right else dump_yaml(wanted), like=path.stat())
