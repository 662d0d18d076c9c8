"""What bends a score without making it incomplete."""

from collections.abc import Iterator

from nelcraft.model.problems import RunProblem, warning
from nelcraft.runs.accounting import Run
from nelcraft.runs.estimates import matchups, metric_of
from nelcraft.runs.locate import RunFiles, find_deliverables, find_within
from nelcraft.runs.rollouts import Rollout
from nelcraft.stats.elo import fit
from nelcraft.wording import counted, some_of

# A rubric row names only the member that judged it, so Gym's own panel has to be known.
_GYM_PANEL = frozenset({"gpt-5.5", "gemini-3.1-pro", "claude-opus-4.8"})
# Each vote goes to a member at random. Below this chance of being passed over every time, it was not chance.
_UNLIKELY = 0.02
# `check` repeats that message, with other advice in this place.
SEE_JUDGES_LOGS = "`nelcraft check` reads the judges' logs"
_FINISHING_TOOLS = ("finish", "abandon_task_finish")


def cautions(run: Run) -> list[RunProblem]:
    checks = (_own_tasks, _no_reasoning, _out_of_turns, _clamped_scores, _silent_judges, _odd_votes, _beyond_anchors)
    return [problem for check in checks for problem in check(run)]


def rehearsal_notice(files: RunFiles) -> list[RunProblem]:
    message = "this is a rehearsal with a scripted policy and judge: its figures are no model's score"
    return [warning("rehearsal", message)] if files.is_rehearsal else []


def _own_tasks(run: Run) -> Iterator[RunProblem]:
    if run.job.own_tasks and not run.files.is_rehearsal:
        yield warning("own-tasks", "the run used a task file of its own, so this is not a GDPVal score")


def _no_reasoning(run: Run) -> Iterator[RunProblem]:
    transcripts = [rollout.transcript for rollout in run.earlier_stages + run.scored if rollout.transcript]
    silent = sum(not transcript.reasons for transcript in transcripts)
    if silent > len(transcripts) / 2 and not run.job.judge_only:
        yield warning(
            "no-reasoning",
            f"{silent:,} of {counted(len(transcripts), 'transcript')} read show no reasoning. A reasoning model scores "
            "far lower with thinking off: check the thinking toggle and the server's reasoning parser",
        )


def ran_out_of_turns(files: RunFiles, rollout: Rollout) -> bool:
    """By the agent's own record beside the deliverables, or else by how the transcript ends."""
    if not rollout.judgement:
        return False
    folder = find_deliverables(files, rollout.judgement.deliverables)
    if folder and (record := find_within("finish_params.json", [folder])) and record.is_file():
        with record.open("rb") as file:
            return file.read(16).strip() == b"null"
    return bool(rollout.transcript and rollout.transcript.last_tool not in (None, *_FINISHING_TOOLS))


def _out_of_turns(run: Run) -> Iterator[RunProblem]:
    if names := [rollout.name for rollout in run.scored if rollout.judgement and ran_out_of_turns(run.files, rollout)]:
        yield warning(
            "out-of-turns",
            f"{counted(len(names), 'episode')} ran out of turns and delivered nothing ({some_of(names)}); "
            "check that agent_max_turns is 250 and that the server parses tool calls",
        )


def _clamped_scores(run: Run) -> Iterator[RunProblem]:
    judged = ((rollout.name, rollout.judgement) for rollout in run.scored if rollout.judgement)
    if odd := [f"{name}: {judgement.unclamped_score:g}" for name, judgement in judged if judgement.was_clamped]:
        yield warning(
            "judge-score-out-of-range",
            f"the judge gave {counted(len(odd), 'score')} out of the range 0 to 1 ({some_of(odd)}), which Gym clamped; "
            "judge again with a model that keeps to the scale",
        )


def _silent_judges(run: Run) -> Iterator[RunProblem]:
    voted = {name for judgement in run.judgements for name in judgement.judges}
    panel = {name for judgement in run.judgements for name in judgement.panel}
    if run.mode == "rubric" and voted and voted < _GYM_PANEL and max(len(voted), len(run.job.judge.models)) > 1:
        panel = set(_GYM_PANEL)
    draws = sum(judgement.votes or 1 for judgement in run.judgements)
    if panel - voted and (1 - 1 / len(panel)) ** draws < _UNLIKELY:
        yield warning(
            "silent-judge",
            f"a panel member never voted ({some_of(sorted(panel - voted))}), so this is another panel's score; "
            f"{SEE_JUDGES_LOGS}",
        )


def _odd_votes(run: Run) -> Iterator[RunProblem]:
    if imputed := sum(judgement.imputed for judgement in run.judgements):
        yield warning("imputed-losses", f"Gym counted {counted(imputed, 'rollout')} without a deliverable as lost")
    if ties := sum(judgement.ties_without_verdict for judgement in run.judgements):
        message = f"this Gym counted {counted(ties, 'judge answer')} without a verdict as tied; judge again on Gym 0.7"
        yield warning("ties-without-verdict", message)
    if run.mode == "comparison" and run.stage is None:
        whole = ((rollout.name, rollout.judgement) for rollout in run.scored)
        if short := [
            name for name, cast in whole if cast and not cast.vote_errors and len(cast.matchups) < len(run.anchors)
        ]:
            yield warning(
                "uneven-references",
                f"{counted(len(short), 'rollout')} met only some of the references ({some_of(short)}); "
                "check that every reference has a deliverable for every task",
            )


def _beyond_anchors(run: Run) -> Iterator[RunProblem]:
    fitted = fit([matchups(run.scored)]) if metric_of(run) != "mean_reward" else None
    if fitted is None:
        return
    low, high = min(run.anchors.values()), max(run.anchors.values())
    if fitted.influences is None:
        outcome = "won" if fitted.rating > low else "lost"
        yield warning(
            "elo-is-a-bound", f"all votes, or all but 0.1%, were {outcome}: the Elo is a bound, not an estimate"
        )
    elif not run.head_to_head and not low <= fitted.rating <= high:
        anchors = f"{low:.0f}" if low == high else f"{low:.0f} to {high:.0f}"
        yield warning(
            "elo-beyond-anchors",
            f"Elo {fitted.rating:.0f} lies beyond its anchors ({anchors}) and is an extrapolation; "
            f"add a {'stronger' if fitted.rating > high else 'weaker'} reference",
        )
