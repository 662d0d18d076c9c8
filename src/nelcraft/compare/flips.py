"""The tasks whose reward changed, with what the losing side's verifier or judge said."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from nelcraft.compare.join import Half, Pair
from nelcraft.compare.reading import Reading
from nelcraft.compare.results import Flip
from nelcraft.harnesses.jsonl import decode, read_rows
from nelcraft.model.fields import Fields, field_at
from nelcraft.redaction import redact
from nelcraft.runs.cautions import ran_out_of_turns
from nelcraft.runs.locate import find_deliverables, find_within
from nelcraft.runs.rollouts import Rollout
from nelcraft.wording import excerpt

_VERIFIER_FIELDS = ("test_output", "verifier_stdout", "verifier_output")
_AGENT_ERROR_FIELDS = (
    "agent_error",
    "agent_error_kind",
    "agent_timed_out",
    "agent_timeout_error",
    "context_length_exceeded_error",
    "memory_limit_exceeded_error",
    "response.error",
)
# A tail is cut to this much a line, on average.
_BYTES_A_LINE = 400


@dataclass(frozen=True)
class EvidenceOptions:
    tail: int
    logs_roots: Sequence[Path]


def find_flips(pairs: Sequence[Pair], options: EvidenceOptions) -> list[Flip]:
    """The worst regression comes first."""
    flipped = [pair for pair in pairs if not math.isclose(pair.baseline.mean, pair.candidate.mean, abs_tol=1e-12)]
    losers: dict[Path, dict[int | None, Pair]] = {}
    for pair in flipped:
        reading, rollout = _worst(_losing(pair))
        losers.setdefault(Path(reading.score.run), {})[rollout.line] = pair
    flips = [
        _flip(at_line[number], decode(line, Fields), options)
        for path, at_line in losers.items()
        for number, _, line in read_rows(path, msgspec.Raw)
        if number in at_line
    ]
    return sorted(flips, key=lambda flip: (round(flip.delta, 12), flip.task))


def _losing(pair: Pair) -> Half:
    return pair.candidate if pair.candidate.mean < pair.baseline.mean else pair.baseline


def _worst(half: Half) -> tuple[Reading, Rollout]:
    scored = [(reading, one) for reading, record in half.records for one in record.rollouts if one.status == "scored"]
    return min(scored, key=lambda found: found[1].reward)


def _flip(pair: Pair, row: Fields, options: EvidenceOptions) -> Flip:
    reading, rollout = _worst(_losing(pair))
    source, text = _evidence(reading, row, options) if options.tail else (None, None)
    return Flip(
        task=pair.name,
        sector=rollout.sector,
        occupation=rollout.occupation,
        baseline=pair.baseline.mean,
        candidate=pair.candidate.mean,
        delta=pair.candidate.mean - pair.baseline.mean,
        direction="regressed" if _losing(pair) is pair.candidate else "improved",
        repeat=rollout.repeat,
        agent_error="ran out of turns" if ran_out_of_turns(reading.files, rollout) else _agent_error(row),
        evidence_source=source,
        evidence=text and _tail(text, options.tail),
        baseline_deliverables=_deliverables(pair.baseline),
        candidate_deliverables=_deliverables(pair.candidate),
    )


def _deliverables(half: Half) -> str | None:
    reading, rollout = _worst(half)
    folder = find_deliverables(reading.files, rollout.judgement.deliverables if rollout.judgement else None)
    return str(folder) if folder else None


def _agent_error(row: Fields) -> str | None:
    for name in _AGENT_ERROR_FIELDS:
        if (value := field_at(row, name)) and value != "none":
            return name if value == 1 else excerpt(value)
    return None


def _evidence(reading: Reading, row: Fields, options: EvidenceOptions) -> tuple[str | None, str | None]:
    """Where the evidence is from, and its text."""
    logs = row.get("verifier_logs_dir")
    if logs and isinstance(logs, str):
        roots = [*options.logs_roots, *reading.files.folders]
        if (path := find_within(f"{logs}/test-stdout.txt", roots)) and path.is_file():
            return str(path), _end_of(path, options.tail)
    for name in _VERIFIER_FIELDS:
        if row.get(name):
            return name, str(row[name])
    if rationale := _rationale(row.get("judge_response")):
        return rationale
    return ("verifier log not found inside the run; give --logs-root" if logs else None), None


def _rationale(reply: object) -> tuple[str, str] | None:
    source = "the judge's rationale"
    if stated := field_at(reply, "overall_rationale"):
        return source, str(stated)
    if answers := _list_at(reply, "raw_responses"):
        return source, str(answers[0])
    # The run is submission B in even trials and A in odd ones. A vote for the other one says why it lost.
    votes = [
        ("BA"[trial % 2], str(answer))
        for matchup in _list_at(reply, "per_ref_repeat")
        for trial, answer in enumerate(_list_at(matchup, "raw_responses"))
    ]
    if not votes:
        return None
    side, answer = min(votes, key=lambda vote: (f"BOXED[{vote[0]}]" in vote[1], "BOXED[TIE]" in vote[1]))
    return f"{source}, with this run as submission {side}", answer


def _list_at(fields: object, name: str) -> list[object]:
    value = field_at(fields, name)
    return value if isinstance(value, list) else []


def _end_of(path: Path, lines: int) -> str:
    with path.open("rb") as file:
        # Twice what is kept, so that a key at the cut is still whole when it is masked.
        file.seek(max(file.seek(0, os.SEEK_END) - 2 * _room_for(lines), 0))
        return file.read().decode(errors="replace")


def _tail(text: str, lines: int) -> str:
    room = _room_for(lines)
    return "\n".join(redact(text[-2 * room :]).rstrip().splitlines()[-lines:])[-room:]


def _room_for(lines: int) -> int:
    return max(lines, 10) * _BYTES_A_LINE
