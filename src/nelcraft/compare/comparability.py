"""The reasons for which a difference between runs would not be a difference between models."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nelcraft.compare.join import Pair
from nelcraft.compare.reading import Reading
from nelcraft.model.problems import RunProblem, warning
from nelcraft.runs.accounting import Run, anchors_of
from nelcraft.runs.settings import Facts
from nelcraft.wording import counted, excerpt, some_of

# Each vote goes to a member of the panel at random. Below this chance, differing voters are not bad luck.
_UNLIKELY = 0.005
_REMEDIES = {
    "rehearsal-against-real": "Name two real runs",
    "other-mode": "Judge both in one mode",
    "other-judge": "Judge both with one judge",
    "other-gym": "Run both on one version",
    "other-sampling": "Run both with the same sampling",
    "other-anchors": "Judge both against one reference set",
}

# A reason's code, what differs, and how it is in either run.
_Difference = tuple[str, str, str, str]


def differences_of_setup(first: Reading, other: Reading) -> Iterator[RunProblem]:
    """Between the baseline's first run and any other run. One difference is enough for each reason."""
    told = set()
    for code, what, ours, theirs in _setups(first, other):
        if ours != theirs and code not in told:
            told.add(code)
            both = f"{excerpt(ours)} in {first.given}, but {excerpt(theirs)} in {other.given}"
            yield RunProblem(code, f"{what} differs: {both}. {_REMEDIES[code]}")
    anchors = [reading.run.anchors.keys() for reading in (first, other) if reading.run and reading.run.anchors]
    if "other-anchors" not in told and len(anchors) == 2 and anchors[0] != anchors[1]:
        yield warning(
            "other-final-references",
            "the final stages met different references, so the difference rests on their anchors being right",
        )


def _setups(first: Reading, other: Reading) -> Iterator[_Difference]:
    ours, theirs = ("a rehearsal" if reading.files.is_rehearsal else "a real run" for reading in (first, other))
    yield "rehearsal-against-real", "the kind of run", ours, theirs
    ours, theirs = (one.score.mode if first.run and other.run else one.score.score.name for one in (first, other))
    yield "other-mode", "the scoring mode", ours, theirs
    for code, our_facts, their_facts in _facts(first, other):
        yield from ((code, name, fact, their_facts[name]) for name, fact in our_facts.items() if name in their_facts)
    if first.run and other.run:
        yield from _voters(first.run, other.run)
        yield from _anchors(first.run, other.run)


def _facts(first: Reading, other: Reading) -> list[tuple[str, Facts, Facts]]:
    ours, theirs = first.settings, other.settings
    return [
        ("other-judge", ours.judge, theirs.judge),
        ("other-gym", ours.gym, theirs.gym),
        ("other-sampling", ours.sampling, theirs.sampling),
    ]


def unchecked(first: Reading, others: Sequence[Reading]) -> tuple[str, ...]:
    """The reasons that could not be ruled out, as the runs' files do not tell."""
    unknown = []
    for other in others:
        unknown += [code for code, ours, theirs in _facts(first, other) if ours.keys().isdisjoint(theirs)]
    # Only GDPVal has a judge that we know of.
    return tuple(code for code in dict.fromkeys(unknown) if code != "other-judge" or first.score.mode != "reward")


def _voters(*runs: Run) -> Iterator[_Difference]:
    """The judges that voted, where they differ by more than the luck of the draw."""
    voters = [{name for judgement in run.judgements for name in judgement.judges} for run in runs]
    if not all(voters):
        return
    panel = len(voters[0] | voters[1])
    draws = [sum(judgement.votes or 1 for judgement in run.judgements) for run in runs]
    if math.prod((len(seen) / panel) ** count for seen, count in zip(voters, draws, strict=True)) < _UNLIKELY:
        yield "other-judge", "the panel that voted", ", ".join(sorted(voters[0])), ", ".join(sorted(voters[1]))


def _anchors(*runs: Run) -> Iterator[_Difference]:
    ours, theirs = (anchors_of(run.earlier_stages + run.scored) for run in runs)
    shared = ours.keys() & theirs.keys()
    names = {name for name in shared if ours[name] != theirs[name]}
    # A multistage run meets only some of its references.
    if not shared or all(run.stage is None for run in runs):
        names |= ours.keys() ^ theirs.keys()

    def listed(anchors: dict[str, float]) -> str:
        return some_of(f"{name} at {anchors[name]:.10g}" if name in anchors else f"no {name}" for name in sorted(names))

    if ours and theirs:
        yield "other-anchors", "the set of anchors", listed(ours), listed(theirs)


def differences_of_tasks(pairs: Sequence[Pair]) -> Iterator[RunProblem]:
    only_baseline = [pair.name for pair in pairs if not pair.candidate.records]
    only_candidate = [pair.name for pair in pairs if not pair.baseline.records]
    # Where one side has only fewer tasks, it is the coverage that differs.
    if only_baseline and only_candidate:
        yield RunProblem(
            "other-tasks",
            f"the baseline alone has {counted(len(only_baseline), 'task')} ({some_of(only_baseline)}), and the "
            f"candidate alone {len(only_candidate):,} ({some_of(only_candidate)}). Run both on one data set, or "
            "join by another field with --key",
        )
        pairs = [pair for pair in pairs if pair.baseline.records and pair.candidate.records]
    if changed := [pair.name for pair in pairs if pair.inputs_differ]:
        yield RunProblem(
            "other-tasks",
            f"the inputs of {counted(len(changed), 'task')} differ between the runs ({some_of(changed)}). "
            "Run both on one data set, with one prompt",
        )
    for side, short in (
        ("candidate", [pair.name for pair in pairs if pair.candidate.share_scored < pair.baseline.share_scored]),
        ("baseline", [pair.name for pair in pairs if pair.baseline.share_scored < pair.candidate.share_scored]),
    ):
        if short:
            yield RunProblem(
                "unequal-coverage",
                f"the {side} lacks scores that the other side has, for {counted(len(short), 'task')} "
                f"({some_of(short)}). Lost tasks are often the hard ones, so the rest is no fair sample",
            )


def own_problems(side: str, readings: Sequence[Reading], code_of_gaps: str) -> Iterator[RunProblem]:
    """What `score` says of each run. A run that is not reportable cannot be compared either."""
    for reading in readings:
        label = side if len(readings) == 1 else f"{side} {reading.given}"
        if reading.run and reading.run.job.judge_only:
            yield warning("judged-again", f"{label}: it generated nothing, and judges another run's deliverables")
        for problem in (*reading.score.problems, *reading.settings.problems):
            if problem.code == "coverage-unknown":
                yield warning(problem.code, f"{label}: coverage is unknown without the run's plan; name its job folder")
            elif problem.code == "rehearsal":
                yield problem
            else:
                code = code_of_gaps if problem.severity == "error" else problem.code
                yield replace(problem, code=code, message=f"{label}: {problem.message}")


def replays(pairs: Sequence[Pair]) -> Iterator[RunProblem]:
    responses = ((pair.baseline.responses, pair.candidate.responses) for pair in pairs)
    replayed = [ours <= theirs or theirs <= ours for ours, theirs in responses if ours and theirs]
    if replayed and sum(replayed) >= len(replayed) / 2:
        yield warning(
            "replayed-responses",
            f"in {sum(replayed):,} of {counted(len(replayed), 'task')} one side replays the other's responses word "
            "for word. Unless decoding is greedy, a cache, a resumed folder or one endpoint served both runs",
        )
