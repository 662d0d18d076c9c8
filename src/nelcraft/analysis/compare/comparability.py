"""The reasons for which a difference between runs would not be a difference between models."""

import math
from collections.abc import Iterator, Sequence

from nelcraft.analysis.join import Attempts, Pair
from nelcraft.analysis.sameness import different_models, have_one_summary, is_same_file, is_same_model, is_same_run
from nelcraft.analysis.score.soundness import shows_reasoning
from nelcraft.analysis.setup import SettingDifference, differences
from nelcraft.model.problems import RunProblem, warning
from nelcraft.model.run import Run
from nelcraft.model.sample import anchors_of
from nelcraft.model.settings import Kind
from nelcraft.wording import counted, excerpt, some_of

# Each vote goes to a member of the panel at random. Below this chance, differing voters are not bad luck.
_UNLIKELY = 0.005
# Where scores have no known bounds, a best score this many times the baseline's is no gain that quantization gives.
_OTHER_SCALE = 5
_REASONS: dict[Kind, str] = {
    "sampling": "other-sampling",
    "prompt": "other-tasks",
    "tasks": "other-tasks",
    "judge": "other-judge",
    "anchors": "other-anchors",
    "version": "other-gym",
    "setup": "other-setup",
}
_REMEDIES = {
    "rehearsal-against-real": "Name two real runs",
    "other-mode": "Score both in the same way",
    "other-scale": "Check that one harness version scored both",
    "other-judge": "Judge both with the same judge",
    "other-gym": "Run both on the same version",
    "other-sampling": "Run both with the same sampling",
    "other-anchors": "Judge both against the same references",
    "other-tasks": "Run both with the same tasks and prompts",
    "other-setup": "Run both with the same value",
}


def differences_of_setup(first: Run, other: Run) -> Iterator[RunProblem]:
    """Between the baseline's first run and any other run. Each reason is given once, with the first difference."""
    found: dict[str, list[SettingDifference]] = {}
    for code, difference in _setups(first, other):
        if difference.baseline != difference.candidate:
            found.setdefault(code, []).append(difference)
    for code, (one, *more) in found.items():
        values = f"{excerpt(one.baseline)} in {first.given}, but {excerpt(one.candidate)} in {other.given}"
        also = f" (also: {some_of(each.name for each in more)})" if more else ""
        yield RunProblem(code, f"{one.name} differs: {values}{also}. {_REMEDIES[code]}")
    finals = [anchors_of(run.scored).keys() for run in (first, other) if run.mode == "comparison"]
    if "other-anchors" not in found and len(finals) == 2 and all(finals) and finals[0] != finals[1]:
        message = "the final stages used different references, so the difference is only as accurate as their ratings"
        yield warning("other-final-references", message)


def _setups(first: Run, other: Run) -> Iterator[tuple[str, SettingDifference]]:
    runs = first, other
    kinds = ("a rehearsal" if run.rehearsal else "a real run" for run in runs)
    yield "rehearsal-against-real", SettingDifference("the kind of run", *kinds)
    if first.has_samples and other.has_samples:
        yield "other-mode", SettingDifference("the scoring mode", first.mode, other.mode)
    if first.metric and other.metric:
        # Ratings against references and against a baseline are told apart by their anchors.
        names = ("elo" if run.mode == "comparison" and run.has_samples else _name(run) for run in runs)
        yield "other-mode", SettingDifference("the metric", *names)
        if {_magnitude(first), _magnitude(other)} == {1, 100}:
            yield "other-scale", SettingDifference("the scale", *(f"0 to {_magnitude(run)}" for run in runs))
        else:
            yield from _unbounded_scales(first, other)
    yield from ((_REASONS[kind], each) for kind, each in differences(first, other) if kind != "server")
    if first.judgements and other.judgements:
        yield from _voters(first, other)
        yield from _anchors(first, other)


def _name(run: Run) -> str:
    return run.metric.name if run.metric else "unknown"


def _magnitude(run: Run) -> int | None:
    """1 for scores that look like shares, 100 for those that look like points, and None for any others."""
    metric = run.metric
    if metric is None or metric.kind != "mean" or metric.lower_is_better:
        return None
    if metric.scale and (run.has_samples or not run.stated or metric.scale[0] < 0):
        return metric.unit
    values = [sample.score for sample in run.scored] or [run.stated.value if run.stated else 0]
    mean = math.fsum(values) / len(values)
    if mean > 1 and (metric.scale or max(values) > 2):
        return 100
    return 1 if metric.scale and mean > 0 else None


def _unbounded_scales(*runs: Run) -> Iterator[tuple[str, SettingDifference]]:
    """A candidate on a larger scale would pass whatever it lost."""
    if not all(run.scored and run.metric and not run.metric.lower_is_better for run in runs):
        return
    ours, theirs = (max(sample.score for sample in run.scored) for run in runs)
    if ours > 0 and theirs >= (2 if ours <= 1 else _OTHER_SCALE * ours):
        yield "other-scale", SettingDifference("the scale", f"up to {ours:.4g}", f"up to {theirs:.4g}")


def _voters(*runs: Run) -> Iterator[tuple[str, SettingDifference]]:
    """The judges that voted, where they differ by more than the luck of the draw."""
    voters = [{name for judgement in run.judgements for name in judgement.judges} for run in runs]
    if not all(voters):
        return
    panel = len(voters[0] | voters[1])
    draws = [sum(judgement.votes or 1 for judgement in run.judgements) for run in runs]
    if math.prod((len(seen) / panel) ** count for seen, count in zip(voters, draws, strict=True)) < _UNLIKELY:
        yield (
            "other-judge",
            SettingDifference("the set of judges that voted", *(", ".join(sorted(seen)) for seen in voters)),
        )


def _anchors(*runs: Run) -> Iterator[tuple[str, SettingDifference]]:
    ours, theirs = (anchors_of([*run.earlier_stages, *run.scored]) for run in runs)
    shared = ours.keys() & theirs.keys()
    names = {name for name in shared if ours[name] != theirs[name]}
    # A multistage run meets only some of its references.
    if not shared or all(run.stage is None for run in runs):
        names |= ours.keys() ^ theirs.keys()

    def listed(anchors: dict[str, float]) -> str:
        return some_of(f"{name} at {anchors[name]:.10g}" if name in anchors else f"no {name}" for name in sorted(names))

    if ours and theirs:
        yield (
            "other-anchors",
            SettingDifference("the set of references and their ratings", listed(ours), listed(theirs)),
        )


def differences_of_models(baseline: Sequence[Run], candidate: Sequence[Run]) -> Iterator[RunProblem]:
    """A comparison needs two models. Only the candidate's thinking being off is no effect of quantization either."""
    across = [(ours, theirs) for ours in baseline for theirs in candidate]
    if same := next((pair for pair in across if is_same_run(*pair)), None):
        message = f"{same[1].given} is the baseline's own run, or a copy of it; name a run of the other model"
        if (remedy := same[1].advice.tell_apart) and not is_same_file(*same):
            message += f". If these are two runs that agree in every cell, {remedy}"
        yield RunProblem("same-run", message)
    elif same := next((pair for pair in across if is_same_model(*pair)), None):
        message = (
            f"both sides served {excerpt(same[0].checkpoint)} with the same server settings, so only noise can differ; "
            "point the candidate's config at its own checkpoint"
        )
        yield RunProblem("same-checkpoint", message)
    elif any(have_one_summary(*pair) for pair in across):
        message = "both summaries state the same model and the same score; check that one is not a copy of the other"
        yield warning("replayed-responses", message)
    if baseline[0].mode == "reward" and {shows_reasoning(baseline[0]), shows_reasoning(candidate[0])} == {True, False}:
        side = "candidate" if shows_reasoning(baseline[0]) else "baseline"
        message = f"only the {side} shows no reasoning; check its thinking switch, chat template and reasoning parser"
        yield warning("no-reasoning", message)


def mixed_models(side: str, runs: Sequence[Run]) -> Iterator[RunProblem]:
    """Paths that hold different benchmarks must be of one model too. Each harness has its own way to name that."""
    sources: dict[str, list[Run]] = {}
    for run in runs:
        sources.setdefault("launcher" if run.job else run.harness, []).append(run)
    for some in sources.values():
        if len({run.given for run in some}) > 1 and (models := different_models(some)):
            message = f"the {side}'s runs are of different models ({some_of(models)}); compare each separately"
            yield RunProblem("mixed-runs", message)


def doubtful_scale(runs: Sequence[Run]) -> Iterator[RunProblem]:
    """A margin of two points would pass anything between two shares that are taken for points."""
    if all(_magnitude(run) == 1 and run.metric and run.metric.unit > 1 for run in runs):
        message = (
            "both scores are at most 1 out of 100, so the files may use a scale of 0 to 1; check the harness's version"
        )
        yield RunProblem("other-scale", message)


def differences_of_tasks(pairs: Sequence[Pair], runs: Sequence[Run]) -> Iterator[RunProblem]:
    only_baseline = [pair.name for pair in pairs if not pair.candidate.samples]
    only_candidate = [pair.name for pair in pairs if not pair.baseline.samples]
    # Where one side only has fewer tasks, it is the coverage that differs.
    if only_baseline and only_candidate:
        yield RunProblem(
            "other-tasks",
            f"only the baseline has {counted(len(only_baseline), 'task')} ({some_of(only_baseline)}), and only the "
            f"candidate has {len(only_candidate):,} ({some_of(only_candidate)}). Run both on one data set, or "
            "match tasks by another field with --key",
        )
        pairs = [pair for pair in pairs if pair.baseline.samples and pair.candidate.samples]
    if changed := [pair.name for pair in pairs if pair.inputs_differ] or _prompts_changed_by_agent(pairs, runs):
        yield RunProblem(
            "other-tasks",
            f"the inputs of {counted(len(changed), 'task')} differ between the runs ({some_of(changed)}). "
            "Run both on one data set, with one prompt",
        )
    has_plans = all(run.planned is not None for run in runs)
    if has_plans and not (only_baseline or only_candidate) and all(len(run.scored) == len(run.samples) for run in runs):
        return
    for side, short in (
        ("candidate", [pair.name for pair in pairs if _lacks(pair.candidate, pair.baseline, has_plans)]),
        ("baseline", [pair.name for pair in pairs if _lacks(pair.baseline, pair.candidate, has_plans)]),
    ):
        if short:
            yield RunProblem(
                "unequal-coverage",
                f"the {side} lacks scores that the other side has, for {counted(len(short), 'task')} "
                f"({some_of(short)}). Lost samples are often the hard ones, so the rest are not a fair sample",
            )


def _prompts_changed_by_agent(pairs: Sequence[Pair], runs: Sequence[Run]) -> list[str]:
    """A system prompt or template in the agent's config is in no plan, and shows in the rows of most tasks."""
    if any(run.facts is None or run.judged_again for run in runs):
        return []
    is_agentic = any(run.mode != "reward" or any(sample.last_tool for sample in run.scored) for run in runs)
    changed = [pair.name for pair in pairs if pair.prompts_in_rows_differ(may_be_rewritten=is_agentic)]
    return changed if len(changed) > len(pairs) / 2 else []


def _lacks(ours: Attempts, theirs: Attempts, has_plans: bool) -> bool:
    """Without plans, nothing shows that fewer repeats were intended."""
    if ours.share_scored < theirs.share_scored:
        return True
    return not has_plans and not {each.repeat for each in theirs.scored} <= {each.repeat for each in ours.scored}


def replays(pairs: Sequence[Pair], runs: Sequence[Run]) -> Iterator[RunProblem]:
    """At temperature 0, two similar models give the same words."""
    if any(run.greedy for run in runs) or not any(sample.response_hash for sample in runs[0].scored):
        return
    responses = (
        [{sample.response_hash for sample in side.scored} - {None} for side in (pair.baseline, pair.candidate)]
        for pair in pairs
    )
    replayed = [ours <= theirs or theirs <= ours for ours, theirs in responses if ours and theirs]
    if replayed and sum(replayed) >= len(replayed) / 2:
        yield warning(
            "replayed-responses",
            f"in {sum(replayed):,} of {counted(len(replayed), 'task')} one side repeats the other's responses word for "
            "word. Unless the temperature was 0, a cache, a resumed folder or a single endpoint served both runs",
        )
