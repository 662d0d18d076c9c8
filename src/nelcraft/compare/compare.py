"""Baseline against candidates."""

import platform
import shlex
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path

from nelcraft.compare.flips import EvidenceOptions
from nelcraft.compare.pairing import Options, compare_sides, describe
from nelcraft.compare.reading import Reading, read
from nelcraft.compare.results import REASONS, CompareResult, Reason
from nelcraft.compare.suite import Side, compare_suites
from nelcraft.errors import NelcraftError
from nelcraft.redaction import redact
from nelcraft.runs.score import check_margin
from nelcraft.runs.suite.jobs import is_suite

DEFAULT_TAIL = 20
MOST_TAIL = 1000


def compare(
    baseline: str | Path,
    *candidates: str | Path,
    margin: float | None = None,
    key: str | None = None,
    allow: Sequence[Reason] = (),
    pool: bool = False,
    pool_baseline: Sequence[str | Path] = (),
    agent: str | None = None,
    baseline_agent: str | None = None,
    candidate_agent: str | None = None,
    tail: int = DEFAULT_TAIL,
    logs_root: Sequence[str | Path] = (),
) -> CompareResult:
    """Pair each candidate with the baseline, task by task. Nothing is written.

    `margin` is the largest loss to accept, in reward units or Elo points; without it there is no verdict but
    INVALID. `pool` takes the candidates for repeats of one, and `pool_baseline` adds runs to the baseline.
    """
    _check(candidates, margin, allow, tail, logs_root)
    roots = [Path(root).absolute() for root in logs_root]
    options = Options(margin=margin, key=key, allow=allow, evidence=EvidenceOptions(tail, roots))
    base = Side([baseline, *pool_baseline], partial(_read_side, agent=baseline_agent or agent, key=key))
    sides = [
        Side(runs, partial(_read_side, agent=candidate_agent or agent, key=key))
        for runs in ([candidates] if pool else [[candidate] for candidate in candidates])
    ]
    if any(is_suite(side.jobs) for side in (base, *sides)):
        described, comparisons = base.describe(), tuple(compare_suites(base, side, options) for side in sides)
    else:
        readings = base.read_gym()
        described = describe(readings)
        comparisons = tuple(compare_sides(readings, side.read_gym(), options) for side in sides)

    flags = [
        ("--margin", None if margin is None else f"{margin:.15g}"),
        ("--key", key),
        ("--agent", agent),
        ("--baseline-agent", baseline_agent),
        ("--candidate-agent", candidate_agent),
        ("--tail", None if tail == DEFAULT_TAIL else tail),
        *(("--allow", reason) for reason in allow),
        *(("--pool-baseline", run) for run in pool_baseline),
        *(("--logs-root", root) for root in logs_root),
    ]
    words = [
        baseline,
        *candidates,
        *["--pool"] * pool,
        *(word for flag in flags if flag[1] is not None for word in flag),
    ]
    return CompareResult(
        command=redact(shlex.join(["nelcraft", "compare", *map(str, words)])),
        versions={"nelcraft": version("nelcraft"), "python": platform.python_version()},
        rehearsal=any(comparison.rehearsal for comparison in comparisons),
        margin=margin,
        baseline=described,
        candidates=comparisons,
    )


def _check(
    candidates: Sequence[object], margin: float | None, allow: Sequence[str], tail: int, roots: Sequence[str | Path]
) -> None:
    check_margin(margin)
    if not candidates:
        raise NelcraftError("name at least one candidate after the baseline")
    if unknown := set(allow) - set(REASONS):
        raise NelcraftError(f"cannot allow {min(unknown)}; choose from {', '.join(REASONS)}")
    if not 0 <= tail <= MOST_TAIL:
        raise NelcraftError(f"--tail is a number of lines from 0 to {MOST_TAIL}")
    for root in roots:
        if not Path(root).is_dir():
            raise NelcraftError(f"--logs-root {root} is not a folder; name the one that holds the verifier's logs")


def _read_side(runs: Sequence[str | Path], agent: str | None, key: str | None) -> list[Reading]:
    readings = [read(run, agent, key) for run in runs]
    if len({Path(reading.score.run).resolve() for reading in readings}) < len(readings):
        raise NelcraftError("one run is pooled with itself, which adds nothing; name each run once")
    return readings
