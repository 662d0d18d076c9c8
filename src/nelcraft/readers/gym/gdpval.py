"""What only GDPVal has: its judges and their votes, its deliverables, and what distorts its score."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec

from nelcraft.base.errors import NelcraftError
from nelcraft.base.wording import counted, some_of
from nelcraft.catalog.benchmarks import BASELINE_ID, GDPVAL
from nelcraft.model.fields import field_at
from nelcraft.model.manifest import Manifest, PlannedBenchmark, SecondModel
from nelcraft.model.problems import UNKNOWN, Doubt, RunProblem, warning
from nelcraft.model.run import Metric, Mode, Run
from nelcraft.model.sample import Judgement, Sample, anchors_of, matchups
from nelcraft.readers.gym.files import RunFiles, find_within
from nelcraft.readers.jsonl import decode
from nelcraft.readers.nested_errors import short_cause
from nelcraft.stats.elo import Matchup, fit, normalized

OLD_JOB_RECORD = "gdpval_job.json"
ELO = Metric("elo", None, kind="elo")
WIN_RATE = Metric("win_rate", kind="win_rate")
# Their names in Gym's summaries.
_STATED_ELO = "comparison/eval_elo"
STATED_NORMALIZED_ELO = "comparison/normalized_elo"
STATED_WIN_RATE = "comparison/win_rate"
_MODES: dict[str, Mode] = {"rubric": "rubric", "comparison": "comparison"}
# Gym's anchor for the single reference of rows that name none.
_DEFAULT_ANCHOR = 1000.0
# Gym takes the first of these that is a number, or else the mean of the criteria, and clamps it to 0..1.
_SCORE_FIELDS = ("overall_score", "total_score", "score", "average_score", "final_score")
_Count = Annotated[int, msgspec.Meta(ge=0)]

_FINISHING_TOOLS = ("finish", "abandon_task_finish")

# A rubric row names only the member that judged it, so Gym's own panel has to be known.
_GYM_PANEL = frozenset({"gpt-5.5", "gemini-3.1-pro", "claude-opus-4.8"})
# Each vote goes to a member at random. Below this chance of being left out every time, it was not chance.
_UNLIKELY = 0.02
# What 1% of the votes is worth in points of the normalized Elo, at a win rate of a quarter or three quarters.
_POINTS_PER_VOTE = 0.46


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


class OldJobRecord(msgspec.Struct):
    """What GDPVal jobs wrote before there was a manifest."""

    gym: str | None = None
    evaluator: str | None = None
    mode: str | None = None
    judge: SecondModel | None = None
    head_to_head: bool | None = None
    judge_only: bool = False
    own_tasks: bool = False
    limit: int | None = None

    def as_manifest(self) -> Manifest:
        settings = {"mode": self.mode, "head_to_head": self.head_to_head, "judge_only": self.judge_only}
        versions = {"nemo-gym": self.gym, "nemo-evaluator": self.evaluator}
        benchmark = PlannedBenchmark(
            name=GDPVAL,
            rollouts="evaluator_rollouts.jsonl",
            own_tasks=self.own_tasks,
            judge=self.judge,
            settings=settings,
        )
        return Manifest(
            versions={name: version for name, version in versions.items() if version},
            limit=self.limit,
            benchmarks=(benchmark,),
        )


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


def stated_rating(metrics: dict[str, float], metric: Metric) -> float | None:
    if metric.kind == "win_rate":
        return metrics.get(STATED_WIN_RATE)
    if _STATED_ELO not in metrics and STATED_NORMALIZED_ELO in metrics:
        return (metrics[STATED_NORMALIZED_ELO] - normalized(0)) / (normalized(1) - normalized(0))
    return metrics.get(_STATED_ELO)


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


def find_deliverables(files: RunFiles, sample: Sample) -> Path | None:
    """The folder of a rollout's deliverables, if this copy of the run has it."""
    recorded = sample.judgement.deliverables if sample.judgement else None
    return find_within(recorded, files.folders) if recorded else None


def ran_out_of_turns(files: RunFiles, sample: Sample) -> bool:
    """By the agent's own record beside the deliverables, or else by how the transcript ends."""
    if not sample.judgement:
        return False
    folder = find_deliverables(files, sample)
    if folder and (record := find_within("finish_params.json", [folder])) and record.is_file():
        with record.open("rb") as file:
            return file.read(16).strip() == b"null"
    return sample.last_tool not in (None, *_FINISHING_TOOLS)


def rationale(reply: object) -> tuple[str, str] | None:
    """Where the judge's reasons are from, and their text."""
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


def distortions(run: Run, files: RunFiles, planned: PlannedBenchmark) -> Iterator[RunProblem]:
    if run.mode == "reward":
        return
    if planned.own_tasks and not run.rehearsal:
        yield warning("own-tasks", "the run used a task file of its own, so this is not a GDPVal score")
    if names := [sample.name for sample in run.scored if ran_out_of_turns(files, sample)]:
        yield Doubt(
            "out-of-turns",
            f"{counted(len(names), 'episode')} ran out of turns and delivered nothing ({some_of(names)}); "
            "check that agent_max_turns is 250 and that the server parses tool calls",
            may_lower=len(names) / len(run.scored),
        )
    yield from _clamped_scores(run)
    yield from _silent_judges(run, len(planned.judge.models) if planned.judge else 0)
    if run.mode == "comparison":
        yield from _odd_votes(run)
        yield from _beyond_anchors(run)


def _clamped_scores(run: Run) -> Iterator[RunProblem]:
    if odd := [(each, each.judgement) for each in run.scored if each.judgement and each.judgement.was_clamped]:
        scores = some_of(f"{sample.name}: {judgement.unclamped_score:g}" for sample, judgement in odd)
        message = (
            f"the judge gave {counted(len(odd), 'score')} outside the range 0 to 1 ({scores}), which Gym clamped; "
            "judge again with a model that keeps to the scale"
        )
        too_high = sum(sample.score > 0 for sample, _ in odd) / len(run.scored)
        too_low = len(odd) / len(run.scored) - too_high
        # Scores that are all cut to one value hide a difference, so it does not help that both sides have them.
        yield Doubt(
            "judge-score-out-of-range",
            message,
            str(run.path),
            odd[0][0].at,
            may_raise=too_high,
            may_lower=too_low,
            cancels=False,
        )


def _silent_judges(run: Run, configured: int) -> Iterator[RunProblem]:
    voted = {name for judgement in run.judgements for name in judgement.judges}
    panel = {name for judgement in run.judgements for name in judgement.panel}
    if run.mode == "rubric" and voted and voted < _GYM_PANEL and max(len(voted), configured) > 1:
        panel = set(_GYM_PANEL)
    draws = sum(judgement.votes or 1 for judgement in run.judgements)
    if panel - voted and (1 - 1 / len(panel)) ** draws < _UNLIKELY:
        yield warning(
            "silent-judge",
            f"a panel member never voted ({some_of(sorted(panel - voted))}), so the score is that of a smaller panel; "
            "try each judge with `nelcraft preflight`",
        )


def _odd_votes(run: Run) -> Iterator[RunProblem]:
    judged = [(sample, sample.judgement) for sample in run.scored if sample.judgement]
    if imputed := sum(judgement.imputed for judgement in run.judgements):
        message = f"Gym counted {counted(imputed, 'rollout')} without a deliverable as lost"
        yield Doubt("imputed-losses", message, may_lower=imputed / len(judged) * _POINTS_PER_VOTE)
    if ties := sum(judgement.ties_without_verdict for judgement in run.judgements):
        message = (
            f"an older Gym counted {counted(ties, 'judge answer')} without a verdict as tied; judge again on Gym 0.7"
        )
        line = next(sample.at for sample, judgement in judged if judgement.ties_without_verdict)
        # Each may have been a loss. Ties on both sides also draw the two ratings together.
        half = ties / max(sum(judgement.votes for judgement in run.judgements), 1) / 2 * _POINTS_PER_VOTE
        yield Doubt("ties-without-verdict", message, str(run.path), line, may_raise=half, cancels=False)
    references = len(anchors_of(run.scored))
    short = [sample.name for sample, cast in judged if not cast.vote_errors and len(cast.matchups) < references]
    if short and run.stage is None:
        yield warning(
            "uneven-references",
            f"{counted(len(short), 'rollout')} faced only some of the references ({some_of(short)}); "
            "check that every reference has a deliverable for every task",
        )


def _beyond_anchors(run: Run) -> Iterator[RunProblem]:
    fitted = fit([matchups(run.scored)])
    if fitted is None:
        return
    anchors = anchors_of(run.scored).values()
    low, high = min(anchors), max(anchors)
    if fitted.influences is None:
        outcome = "won" if fitted.rating > low else "lost"
        message = f"the model {outcome} at least 99.9% of the votes, so the Elo is only a bound"
        yield Doubt(
            "elo-is-a-bound", message, may_lower=UNKNOWN, may_raise=UNKNOWN if outcome == "lost" else 0, cancels=False
        )
    elif run.metric and run.metric.kind == "elo" and not low <= fitted.rating <= high:
        span = f"{low:.0f}" if low == high else f"{low:.0f} to {high:.0f}"
        yield warning(
            "elo-beyond-anchors",
            f"Elo {fitted.rating:.0f} is outside the references' ratings ({span}), so it is an extrapolation; "
            f"add a {'stronger' if fitted.rating > high else 'weaker'} reference",
        )
