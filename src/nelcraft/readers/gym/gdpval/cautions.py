"""What distorts a GDPVal score without making it incomplete."""

from collections.abc import Iterator

from nelcraft.base.wording import counted, some_of
from nelcraft.model.manifest import PlannedBenchmark
from nelcraft.model.problems import UNKNOWN, Doubt, RunProblem, warning
from nelcraft.model.run import Run
from nelcraft.model.sample import anchors_of, matchups
from nelcraft.readers.gym.files import RunFiles
from nelcraft.readers.gym.gdpval.deliverables import ran_out_of_turns
from nelcraft.stats.elo import fit

# A rubric row names only the member that judged it, so Gym's own panel has to be known.
_GYM_PANEL = frozenset({"gpt-5.5", "gemini-3.1-pro", "claude-opus-4.8"})
# Each vote goes to a member at random. Below this chance of being left out every time, it was not chance.
_UNLIKELY = 0.02
# What 1% of the votes is worth in points of the normalized Elo, at a win rate of a quarter or three quarters.
_POINTS_PER_VOTE = 0.46


def cautions(run: Run, files: RunFiles, planned: PlannedBenchmark) -> Iterator[RunProblem]:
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
