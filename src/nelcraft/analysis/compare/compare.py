"""The `compare` command: each candidate at the given paths against the baseline, and which of them to ship."""

import platform
import shlex
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path, PurePath
from typing import TypeVar

from nelcraft.analysis.compare.candidate import compare_runs, describe, footprint
from nelcraft.analysis.compare.measurement import DEFAULT_TAIL, Options
from nelcraft.analysis.compare.results import (
    REASONS,
    Choice,
    CompareResult,
    Comparison,
    Footprint,
    Preference,
    Reason,
    SideSummary,
)
from nelcraft.analysis.matching import require_metric
from nelcraft.analysis.provenance import settings_to_publish
from nelcraft.analysis.score.score import require_results
from nelcraft.base.errors import NelcraftError
from nelcraft.base.redaction import redact
from nelcraft.model.margin import Margin
from nelcraft.model.run import Run
from nelcraft.readers import ReadOptions
from nelcraft.readers.search import read_runs
from nelcraft.stats.verdict import last_to_pass

MOST_TAIL = 1000
_Model = TypeVar("_Model", bound=Footprint)


def compare(
    baseline: str | Path,
    *candidates: str | Path,
    margin: float | str | Margin | None = None,
    key: str | None = None,
    allow: Sequence[Reason] = (),
    pool: bool = False,
    pool_baseline: Sequence[str | Path] = (),
    agent: str | None = None,
    baseline_agent: str | None = None,
    candidate_agent: str | None = None,
    tail: int = DEFAULT_TAIL,
    logs_root: Sequence[str | Path] = (),
    metric: str | None = None,
    cap: float | str | Margin | None = None,
    by: Sequence[str] = (),
    max_token_growth: float | None = None,
    lower_is_better: bool | None = None,
    prefer: Preference = "size",
) -> CompareResult:
    """Pair each candidate with the baseline, task by task. Nothing is written.

    `margin` is the largest loss to accept, such as "2%" or 0.02; without it, the only verdict is INVALID.
    `lower_is_better` settles the direction of a figure whose files do not. With `cap`, the margin applies to
    the mean over the benchmarks and the cap to each one. `pool` takes the candidates for repeats of one candidate,
    and `pool_baseline` adds runs to the baseline. `metric` chooses among a run's figures. `by` names fields of the
    tasks to break the difference down by. `max_token_growth` is the share by which output tokens may grow.
    `prefer` says whether to recommend the smallest or the fastest candidate that passes.
    """
    _check(candidates, allow, tail, logs_root)
    if max_token_growth is not None and not 0 < max_token_growth < 1:
        raise NelcraftError("the limit on token growth must be between 0 and 1; for 5%, give 0.05")
    if cap is not None and margin is None:
        raise NelcraftError("--cap needs --margin: the margin applies to the mean, and the cap to each benchmark")
    roots = tuple(Path(root).absolute() for root in logs_root)
    reading = ReadOptions(metric=metric, key=key, logs_roots=roots, tail=tail)
    options = Options(
        margin=None if margin is None else Margin.parse(margin),
        cap=None if cap is None else Margin.parse(cap, "--cap"),
        lower_is_better=lower_is_better,
        key=key,
        allow=allow,
        tail=tail,
        by=by,
        max_token_growth=max_token_growth,
    )
    base = _read_side([baseline, *pool_baseline], replace(reading, agent=baseline_agent or agent))
    # One candidate is in memory at a time.
    comparisons = tuple(
        compare_runs(base, _read_side(paths, replace(reading, agent=candidate_agent or agent)), options)
        for paths in ([candidates] if pool else [[candidate] for candidate in candidates])
    )

    flags = [
        ("--margin", options.margin),
        ("--cap", options.cap),
        ("--max-token-growth", max_token_growth),
        ("--prefer", None if prefer == "size" else prefer),
        ("--metric", metric),
        ("--key", key),
        ("--agent", agent),
        ("--baseline-agent", baseline_agent),
        ("--candidate-agent", candidate_agent),
        ("--tail", None if tail == DEFAULT_TAIL else tail),
        *(("--by", field) for field in by),
        *(("--allow", reason) for reason in allow),
        *(("--pool-baseline", run) for run in pool_baseline),
        *(("--logs-root", root) for root in logs_root),
    ]
    words = [
        baseline,
        *candidates,
        *["--pool"] * pool,
        *["--lower-is-better" if lower_is_better else "--higher-is-better"] * (lower_is_better is not None),
        *(word for flag in flags if flag[1] is not None for word in flag),
    ]
    name, *names = names_of([describe(base), *(each.candidate for each in comparisons)])
    named = (
        replace(each, candidate=replace(each.candidate, name=own)) for each, own in zip(comparisons, names, strict=True)
    )
    result = CompareResult(
        command=redact(shlex.join(["nelcraft", "compare", *map(str, words)])),
        versions=versions(),
        rehearsal=any(comparison.rehearsal for comparison in comparisons),
        margin=options.margin.number if options.margin else None,
        cap=options.cap.number if options.cap else None,
        baseline=replace(describe(base), name=name),
        candidates=tuple(named),
        baseline_footprint=footprint(base),
        settings=settings_to_publish(base),
    )
    return with_choice(result, prefer)


def versions() -> dict[str, str]:
    return {"nelcraft": version("nelcraft"), "python": platform.python_version()}


def _check(candidates: Sequence[object], allow: Sequence[str], tail: int, roots: Sequence[str | Path]) -> None:
    if not candidates:
        raise NelcraftError("name at least one candidate after the baseline")
    if unknown := set(allow) - set(REASONS):
        raise NelcraftError(f"cannot allow {min(unknown)}; choose from {', '.join(REASONS)}")
    if not 0 <= tail <= MOST_TAIL:
        raise NelcraftError(f"--tail is a number of lines from 0 to {MOST_TAIL}")
    for root in roots:
        if not Path(root).is_dir():
            raise NelcraftError(f"--logs-root {root} is not a folder; name the one that holds the verifier's logs")


def _read_side(paths: Sequence[str | Path], options: ReadOptions) -> list[Run]:
    runs: list[Run] = []
    for path in paths:
        found = read_runs(path, options)
        require_results(found)
        runs += found
    require_metric(runs, options.metric)
    files = [(run.path.resolve(), run.benchmark) for run in runs if run.has_samples and not run.job]
    if len(set(files)) < len(files):
        raise NelcraftError("the same run is given twice for one side; name each run once")
    return runs


def with_choice(result: CompareResult, prefer: Preference = "size") -> CompareResult:
    """Every model must have its name."""
    result = _with_fair_speeds(result)
    if result.margin is None or result.rehearsal:
        return result
    # Whether these are out does not depend on the order, so their sizes and speeds need not be known.
    running = [each for each in result.candidates if each.verdict not in ("FAIL", "INVALID")]
    by, ordered = _least_wanted_first(running, prefer)
    chosen = last_to_pass([each.verdict for each in ordered])
    rest = ordered[0 if chosen is None else chosen + 1 :]
    choice = Choice(
        preferred=prefer,
        by=by,
        undecided=rest[0].candidate.name if rest else None,
        passed_over=tuple(each.candidate.name or "" for each in rest if each.verdict == "PASS"),
    )
    return replace(result, recommended=None if chosen is None else ordered[chosen].candidate.name, choice=choice)


def _least_wanted_first(candidates: list[Comparison], prefer: Preference) -> tuple[Preference | None, list[Comparison]]:
    """Among equals, and where a figure is unknown, the user's later candidate is the more wanted."""
    if prefer == "speed" and all(each.tokens_per_second for each in candidates):
        return "speed", sorted(candidates, key=lambda each: each.tokens_per_second or 0)
    if all(each.size_bytes for each in candidates):
        return "size", sorted(candidates, key=lambda each: -(each.size_bytes or 0))
    return None, candidates


def _with_fair_speeds(result: CompareResult) -> CompareResult:
    """A baseline that was timed elsewhere does not keep the candidates from being compared with each other."""

    def untimed(model: _Model) -> _Model:
        return replace(model, tokens_per_second=None, seconds_to_first_token=None, no_speed_because="other-hardware")

    baseline, hardware = (
        result.baseline_footprint,
        {each.timed_on for each in result.candidates if each.tokens_per_second},
    )
    if baseline.tokens_per_second and hardware - {baseline.timed_on}:
        result = replace(result, baseline_footprint=untimed(baseline))
    return replace(result, candidates=tuple(map(untimed, result.candidates))) if len(hardware) > 1 else result


def names_of(sides: Sequence[SideSummary]) -> list[str]:
    """The study's names, else the served names, else the part of their paths in which the runs differ."""
    paths = [PurePath(side.runs[0]).parts for side in sides]
    common = set(paths[0]).intersection(*paths[1:])
    differing = ["/".join([part for part in path if part not in common][:2]).removeprefix("/") for path in paths]
    for choice in ([side.name for side in sides], [side.model for side in sides], differing):
        if len(set(names := [name for name in choice if name])) == len(sides):
            return names
    return ["baseline", *("candidate" + f" {number}" * (len(sides) > 2) for number in range(1, len(sides)))]
