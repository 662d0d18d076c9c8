"""What GDPVal's rows say of their judging, and the figure that follows from it."""

import contextlib
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec

from nelcraft.base.errors import NelcraftError
from nelcraft.catalog.benchmarks import BASELINE_ID
from nelcraft.model.fields import field_at
from nelcraft.model.manifest import PlannedBenchmark
from nelcraft.model.run import Metric, Mode, Run
from nelcraft.model.sample import Judgement, Sample, anchors_of
from nelcraft.readers.jsonl import decode
from nelcraft.readers.nested_errors import short_cause
from nelcraft.stats.elo import Matchup

ELO = Metric("elo", None, kind="elo")
WIN_RATE = Metric("win_rate", kind="win_rate")
_MODES: dict[str, Mode] = {"rubric": "rubric", "comparison": "comparison"}
# Gym's anchor for the single reference of rows that name none.
_DEFAULT_ANCHOR = 1000.0
# Gym takes the first of these that is a number, or else the mean of the criteria, and clamps it to 0..1.
_SCORE_FIELDS = ("overall_score", "total_score", "score", "average_score", "final_score")
_Count = Annotated[int, msgspec.Meta(ge=0)]


class _Votes(msgspec.Struct):
    wins: _Count | None = None
    losses: _Count | None = None
    ties: _Count | None = None
    reference_elo: float | None = None
    ref_repeat_count: int | None = None

    def matchup(self) -> Matchup:
        anchor = _DEFAULT_ANCHOR if self.reference_elo is None else self.reference_elo
        return Matchup(anchor, self.wins or 0, self.losses or 0, self.ties or 0)


class _Member(msgspec.Struct):
    name: str
    model: str | None = None


class _Trials(msgspec.Struct):
    raw_responses: list[str | None] | None = None


class _Reply(msgspec.Struct):
    """The judge_response of a comparison. That of a rubric is the judge's own JSON, and may hold anything."""

    per_judge: dict[str, _Votes] | None = None
    per_ref_repeat: list[_Trials] | None = None
    judge_panel: list[_Member] | None = None
    ref_errors: dict[str, list[str]] | None = None
    total_invalid: int | None = None
    manual_imputation: str | None = None


class _Row(msgspec.Struct):
    verify_mode: str | None = None
    judge_response: Any = None
    per_reference: dict[str, _Votes] | None = None
    total_wins: _Count | None = None
    total_losses: _Count | None = None
    total_ties: _Count | None = None
    win: bool | None = None
    loss: bool | None = None
    tie: bool | None = None
    deliverables_dir: str | None = None


def mode_of(samples: Sequence[Sample], planned: PlannedBenchmark) -> Mode:
    modes = {sample.judgement.mode for sample in samples if sample.judgement}
    if len(modes) > 1:
        raise NelcraftError("the rollouts mix rubric and comparison rows; give each mode an output folder of its own")
    if modes:
        return modes.pop()
    # Before anything is judged, only its tasks show that a run is GDPVal, whose default is the rubric.
    has_occupations = bool(samples) and "occupation" in (samples[0].fields or ())
    is_unjudged = has_occupations and all(sample.status != "scored" for sample in samples)
    return _MODES.get(str(planned.settings.get("mode")), "rubric" if is_unjudged else "reward")


def rating_metric(run: Run, planned: PlannedBenchmark) -> Metric:
    """Against a single baseline the anchor is arbitrary, so the score is the win rate."""
    head_to_head = planned.settings.get("head_to_head")
    if head_to_head is None:
        head_to_head = set(anchors_of(run.scored)) == {BASELINE_ID}
    return WIN_RATE if head_to_head else ELO


def read_judgement(line: bytes) -> Judgement:
    row = decode(line, _Row)
    return _comparison(row) if row.verify_mode == "comparison" else _rubric(row)


def _rubric(row: _Row) -> Judgement:
    reply = row.judge_response if isinstance(row.judge_response, dict) else {}
    structured = reply.get("scoring_method") == "structured_rubric"
    judges = reply.get("trial_judges") if structured else [reply.get("judge_name")]
    error = reply.get("scoring_error")
    return Judgement(
        mode="rubric",
        error=str(error) if error else None,
        deliverables=row.deliverables_dir,
        judges={str(name): None for name in judges or () if name},
        unclamped_score=None if structured else _unclamped_score(reply),
        matchups={},
        panel={},
    )


def _unclamped_score(reply: dict[str, Any]) -> float | None:
    if stated := _numbers([reply.get(field) for field in _SCORE_FIELDS]):
        return stated[0]
    criteria = reply.get("criteria_scores")
    scores = _numbers([field_at(criterion, "score") for criterion in criteria]) if isinstance(criteria, list) else []
    return sum(scores) / len(scores) if scores else None


def _numbers(values: list[Any]) -> list[float]:
    numbers = []
    for value in values:
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            numbers.append(float(value))
    return numbers


def _comparison(row: _Row) -> Judgement:
    reply = msgspec.convert(row.judge_response or {}, _Reply)
    references = row.per_reference or {"reference": _sole_reference(row)}
    matchups = {name: votes.matchup() for name, votes in references.items() if votes.matchup().votes}
    cast = sum(matchup.votes for matchup in matchups.values()) + (reply.total_invalid or 0)
    trials = cast // sum(votes.ref_repeat_count or 1 for votes in references.values())
    errors = tuple(short_cause(error) for errors in (reply.ref_errors or {}).values() for error in errors)
    replies = [text or "" for held in reply.per_ref_repeat or () for text in held.raw_responses or ()]
    return Judgement(
        mode="comparison",
        error=None if matchups else str(field_at(row.judge_response, "error") or "no valid vote"),
        deliverables=row.deliverables_dir,
        judges={name: votes.matchup() for name, votes in (reply.per_judge or {}).items() if votes.matchup().votes},
        matchups=matchups,
        panel={member.name: member.model for member in reply.judge_panel or ()},
        planned_votes=cast + trials * len(errors),
        vote_errors=errors,
        # Only a Gym that does not count invalid votes turns them into ties.
        ties_without_verdict=sum("BOXED[" not in text for text in replies) if reply.total_invalid is None else 0,
        imputed=bool(reply.manual_imputation),
    )


def _sole_reference(row: _Row) -> _Votes:
    if (row.total_wins, row.total_losses, row.total_ties) == (None, None, None):
        return _Votes(int(bool(row.win)), int(bool(row.loss)), int(bool(row.tie)))
    return _Votes(row.total_wins, row.total_losses, row.total_ties)
