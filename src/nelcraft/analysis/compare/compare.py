"""The `compare` command: the runs at the given paths, and each candidate against the baseline."""

import platform
import shlex
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from nelcraft.analysis.benchmarks import require_metric
from nelcraft.analysis.compare.benchmark import DEFAULT_TAIL, Options
from nelcraft.analysis.compare.candidate import compare_runs, describe
from nelcraft.analysis.compare.choice import footprint, names_of, with_choice
from nelcraft.analysis.compare.results import REASONS, CompareResult, Preference, Reason
from nelcraft.analysis.score.score import require_results
from nelcraft.analysis.setup import settings_to_publish
from nelcraft.base.errors import NelcraftError
from nelcraft.base.redaction import redact
from nelcraft.model.margin import Margin
from nelcraft.model.run import Run
from nelcraft.readers import ReadOptions
from nelcraft.readers.search import read_runs

MOST_TAIL = 1000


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
