"""What has to be seen before a run is called healthy."""

import re
from dataclasses import dataclass

from nelcraft.base.wording import counted, some_of
from nelcraft.model.run import Run
from nelcraft.model.sample import Sample
from nelcraft.readers.launcher.logs import Event, Logs
from nelcraft.readers.launcher.signatures.kinds import Mark

# gdpval_gemini31_judge_model serves the panel member gemini-3.1-pro.
_SEAT = re.compile(r"gdpval_([a-z]+)\d*_judge_model")


@dataclass(frozen=True)
class Evidence:
    name: str
    seen: bool
    detail: str


def scored_rows(run: Run) -> list[Sample]:
    return [*(row for row in run.earlier_stages if row.status == "scored"), *run.scored]


def generates(run: Run, logs: Logs) -> bool:
    """Whether this is GDPVal with a policy at work, and no second judging of old deliverables."""
    return run.mode != "reward" and not (run.judged_again or logs.ever_marked(Mark.JUDGE_ONLY))


def gather_evidence(run: Run, logs: Logs) -> list[Evidence]:
    rows = scored_rows(run)
    if run.mode == "reward" and not run.has_samples and (run.job or run.responses or run.path.is_file()):
        return _without_samples(run)
    evidence = []
    if generates(run, logs):
        evidence += [_logged("sandbox", logs, Mark.SANDBOX, "no task has started a sandbox yet"), *_policy(run, logs)]
    if run.mode != "reward":
        evidence.append(_judges(run, logs))
    waiting = "none yet" if run.stage is None else "none yet; a multistage run saves them at the end of a stage"
    return [*evidence, Evidence("rows", bool(rows), f"{len(rows):,} scored" if rows else waiting)]


def _without_samples(run: Run) -> list[Evidence]:
    """Some harnesses write nothing until they end, so only the adapter's counts show that the model answers."""
    responses, evidence = run.responses, []
    if responses and responses.answered:
        answers = f"{counted(responses.answered, 'response')}, {responses.cut_off or 0:,} cut off"
        evidence.append(Evidence("responses", True, answers))
    is_over = not run.unfinished if run.job else run.path.is_file()
    return [*evidence, Evidence("results", is_over, f"in {run.path.name}" if is_over else "none until the job ends")]


def _logged(name: str, logs: Logs, mark: Mark, otherwise: str) -> Evidence:
    if events := logs.ever_marked(mark):
        return Evidence(name, True, f"{events[0].path.name}:{events[0].line}")
    return Evidence(name, False, otherwise if logs.paths else "the run has no logs, or they were not copied")


def _policy(run: Run, logs: Logs) -> list[Evidence]:
    transcripts = [row for row in scored_rows(run) if row.reasons is not None]
    if not transcripts:
        # A row whose deliverable was judged again has no transcript, but the failure before it has.
        transcripts = [row for row in run.failures if row.reasons is not None]

    def evidence(name: str, count: int, mark: Mark) -> Evidence:
        if transcripts:
            return Evidence(name, bool(count), f"in {count:,} of {counted(len(transcripts), 'transcript')}")
        return _logged(name, logs, mark, "no transcript shows it yet")

    return [
        evidence("reasoning", sum(bool(transcript.reasons) for transcript in transcripts), Mark.REASONED),
        evidence("tool calls", sum(bool(transcript.last_tool) for transcript in transcripts), Mark.TOOL_CALLED),
    ]


def _judges(run: Run, logs: Logs) -> Evidence:
    waiting = sorted({str(event.server) for event in unanswered_calls(run, logs)})
    if waiting and not logs.marked(Mark.GYM_FINISHED):
        return Evidence("judges", False, f"still waiting for an answer from: {some_of(waiting)}")
    if not any(row.judgement for row in scored_rows(run)):
        return Evidence("judges", False, "no verdict yet")
    return Evidence("judges", True, f"answered: {some_of(_answered(run), 5) or 'the judge'}")


def _answered(run: Run) -> list[str]:
    return sorted({name for row in scored_rows(run) if row.judgement for name in row.judgement.judges})


def unanswered_calls(run: Run, logs: Logs) -> list[Event]:
    """Of panel members that have given no verdict. A proxy logs only the calls that go wrong."""
    answered = _answered(run)
    return [
        event
        for event in logs.events
        if event.meaning is not Mark.SERVER_START
        and (seat := _SEAT.fullmatch(event.server or ""))
        and not any(name.startswith(seat[1]) for name in answered)
    ]
