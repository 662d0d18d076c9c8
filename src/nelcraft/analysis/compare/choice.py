"""Which candidate to ship: each model's size and speed, and the best one whose PASS holds among several."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import TypeVar

from nelcraft.analysis.compare.results import Choice, CompareResult, Comparison, Footprint, Preference, SideSummary
from nelcraft.checkpoints.model_files import parse_source, weight_bytes
from nelcraft.model.run import Run
from nelcraft.stats.verdict import last_to_pass

_Model = TypeVar("_Model", bound=Footprint)


def footprint(runs: Sequence[Run]) -> Footprint:
    """The size is known if the weights that the runs name are on this machine."""
    checkpoint = next(filter(None, (run.checkpoint for run in runs)), "")
    # A relative path may lead to another model here than it did for the run.
    size = weight_bytes(parse_source(checkpoint)) if checkpoint.startswith("/") else None
    if (speed := next(filter(None, (run.speed for run in runs)), None)) is None:
        return Footprint(size_bytes=size)
    return Footprint(
        size_bytes=size,
        tokens_per_second=speed.tokens_per_second,
        seconds_to_first_token=speed.seconds_to_first_token,
        timed_on=speed.hardware,
        no_speed_because=speed.unfair,
    )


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
