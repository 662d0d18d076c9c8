"""The reasons for which a difference between runs would not be a difference between models.

They are another setup, other tasks, one model on both sides, and signs that the candidate never ran.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from nelcraft.analysis.matching import FactsOfPair, Pairs, are_among, covers
from nelcraft.analysis.provenance import (
    SettingDifference,
    differences,
    different_models,
    have_one_summary,
    is_same_file,
    is_same_model,
    is_same_run,
)
from nelcraft.analysis.score.soundness import shows_reasoning
from nelcraft.base.wording import counted, excerpt, some_of
from nelcraft.model.columns import RUN, Tasks
from nelcraft.model.margin import ELO_PER_POINT
from nelcraft.model.problems import UNKNOWN, Doubt, RunProblem
from nelcraft.model.run import Run
from nelcraft.model.sample import INPUTS, PLANNED_INPUTS, anchors_of
from nelcraft.model.settings import Kind
from nelcraft.readers.figures import metric_named
from nelcraft.stats.arrays import Array, numbered, sums_by

# Each vote goes to a member of the panel at random. Below this chance, differing voters are not bad luck.
_UNLIKELY = 0.005
# Where scores have no known bounds, a best score this many times the baseline's is no gain that quantization gives.
_OTHER_SCALE = 5
# In Elo points. Published ratings of references have moved by this much.
_ANCHOR_ERROR = 76
_REASONS: dict[Kind, str] = {
    "sampling": "other-sampling",
    "prompt": "other-tasks",
    "template": "other-tasks",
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
NOT_EXERCISED = "not-exercised"
REPLAYED = "replayed-responses"
# Rounding makes some log-likelihoods of two models equal. Where a cache could explain them, fewer are too many.
_TOO_MANY_EQUAL, _TOO_MANY_WITH_A_CACHE = 1 / 3, 0.02
# In characters. Two models often give the same short answer, and at temperature 0 the same sentence.
_LONG_WHEN_SAMPLED, _LONG_WHEN_GREEDY = 40, 200
_ENOUGH_LONG_REPLIES = 20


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
        not_shared = 1 - len(finals[0] & finals[1]) / max(map(len, finals))
        yield Doubt("other-final-references", message, may_raise=not_shared * _ANCHOR_ERROR / ELO_PER_POINT / 100)


def _setups(first: Run, other: Run) -> Iterator[tuple[str, SettingDifference]]:
    runs = first, other
    kinds = ("a rehearsal" if run.rehearsal else "a real run" for run in runs)
    yield "rehearsal-against-real", SettingDifference("the kind of run", *kinds)
    if first.has_samples and other.has_samples:
        yield "other-mode", SettingDifference("the scoring mode", first.mode, other.mode)
    if first.metric and other.metric:
        # Ratings against references and against a baseline are told apart by their anchors.
        names = (
            "elo" if run.mode == "comparison" and run.has_samples else run.metric.name for run in runs if run.metric
        )
        yield "other-mode", SettingDifference("the metric", *names)
        if {_magnitude(first), _magnitude(other)} == {1, 100}:
            yield "other-scale", SettingDifference("the scale", *(f"0 to {_magnitude(run)}" for run in runs))
        else:
            yield from _unbounded_scales(first, other)
    yield from ((_REASONS[kind], each) for kind, each in differences(first, other) if kind != "server")
    if first.judgements and other.judgements:
        yield from _voters(first, other)
        yield from _anchors(first, other)


def _magnitude(run: Run) -> int | None:
    """1 for scores that look like shares, 100 for those that look like points, and None for any others."""
    metric = run.metric
    if metric is None or metric.kind != "mean" or metric.lower_is_better:
        return None
    if metric.scale and (run.has_samples or not run.stated or metric.scale[0] < 0):
        return metric.unit
    values = run.scored.column("score") if run.scored else np.array([run.stated.value if run.stated else 0])
    mean = values.mean()
    if mean > 1 and (metric.scale or values.max() > 2):
        return 100
    return 1 if metric.scale and mean > 0 else None


def _unbounded_scales(*runs: Run) -> Iterator[tuple[str, SettingDifference]]:
    """A candidate on a larger scale would pass whatever it lost."""
    if not all(run.scored and run.metric and not run.metric.lower_is_better for run in runs):
        return
    ours, theirs = (run.scored.column("score").max() for run in runs)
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
        names = (", ".join(sorted(seen)) for seen in voters)
        yield "other-judge", SettingDifference("the set of judges that voted", *names)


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
        ratings = listed(ours), listed(theirs)
        yield "other-anchors", SettingDifference("the set of references and their ratings", *ratings)


def differences_of_models(baseline: Sequence[Run], candidate: Sequence[Run]) -> Iterator[RunProblem]:
    """A comparison needs two models. Thinking that is off on one side is no effect of quantization either."""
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
    thinks = shows_reasoning(baseline[0]), shows_reasoning(candidate[0])
    if set(thinks) == {True, False}:
        side = "candidate" if thinks[0] else "baseline"
        message = f"only the {side} shows no reasoning; check its thinking switch, chat template and reasoning parser"
        yield Doubt("no-reasoning", message, may_raise=0 if thinks[0] else UNKNOWN)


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


def differences_of_tasks(pairs: Pairs, runs: Sequence[Run]) -> Iterator[RunProblem]:
    only_baseline, only_candidate = pairs.candidate.sizes == 0, pairs.baseline.sizes == 0
    # Where one side only has fewer tasks, it is the coverage that differs.
    if only_baseline.any() and only_candidate.any():
        yield RunProblem(
            "other-tasks",
            f"only the baseline has {pairs.counted(only_baseline)}, and only the candidate has "
            f"{only_candidate.sum():,} ({pairs.listed(only_candidate)}). Run both on one data set, or "
            "match tasks by another field with --key",
        )
        pairs = pairs.only(pairs.on_both_sides)
    if (changed := _inputs_differ(pairs, runs)).any() and runs[0].is_agreement:
        yield RunProblem(
            "other-tasks",
            f"the prompts or the references of {pairs.counted(changed)} differ between the runs. Tasks without "
            "answers need a study, which gives both sides the baseline's references; use `nelcraft new study`",
        )
    elif changed.any():
        yield RunProblem(
            "other-tasks",
            f"the inputs of {counted(int(changed.sum()), 'task')} differ between the runs ({pairs.listed(changed)}). "
            "Run both on one data set, with one prompt",
        )
    has_plans = all(run.planned is not None for run in runs)
    for side, (ours, theirs) in (("candidate", pairs.sides[::-1]), ("baseline", pairs.sides)):
        if (short := _lacks(ours, theirs, has_plans)).any():
            yield RunProblem(
                "unequal-coverage",
                f"the {side} lacks scores that the other side has, for {pairs.counted(short)}. "
                "Lost samples are often the hard ones, so the rest are not a fair sample",
            )


def _inputs_differ(pairs: Pairs, runs: Sequence[Run]) -> Array:
    if not pairs.facts:
        # A harness may vary the prompt among repeats, as by shuffling the choices.
        ours, theirs = (side.where(side.samples.recorded("prompt_hash")) for side in pairs.sides)
        agree = covers(ours, theirs, "prompt_hash") | covers(theirs, ours, "prompt_hash")
        return (ours.sizes > 0) & (theirs.sizes > 0) & ~agree
    changed = np.array([_planned_inputs_differ(facts) for facts in pairs.facts])
    if changed.any() or any(run.judged_again for run in runs):
        return changed
    if all(run.is_agreement for run in runs):
        # The references are in the rows alone, and every one must be the same on both sides.
        return np.array([_prompts_in_rows_differ(facts, may_be_rewritten=False) for facts in pairs.facts])
    # A system prompt or template in the agent's config is in no plan, and shows in the rows of most tasks.
    is_agentic = any(run.mode != "reward" or run.scored.recorded("last_tool").any() for run in runs)
    in_rows = np.array([_prompts_in_rows_differ(facts, may_be_rewritten=is_agentic) for facts in pairs.facts])
    return in_rows if in_rows.mean() > 0.5 else changed


def _planned_inputs_differ(facts: FactsOfPair) -> bool:
    """By the plans where every run has one, since an agent may rewrite the prompt in its rows."""
    for key in (PLANNED_INPUTS, INPUTS):
        if all(digests := {each.identities.get(key) for side in facts for each in side}):
            return len(digests) > 1
    return False


def _prompts_in_rows_differ(facts: FactsOfPair, *, may_be_rewritten: bool) -> bool:
    """If an agent may rewrite the prompt at will, only a side that kept to its plan shows what it should be."""
    known = [each.identities for side in facts for each in side]
    digests = {identities.get(INPUTS) for identities in known}
    kept_to_plan = any(identities.get(INPUTS) == identities.get(PLANNED_INPUTS) for identities in known)
    return len(digests) > 1 and None not in digests and (kept_to_plan or not may_be_rewritten)


def _lacks(ours: Tasks, theirs: Tasks, has_plans: bool) -> Array:
    """Without plans, nothing shows that fewer repeats were intended."""
    our_share, their_share = (side.means(side.samples.have("status", "scored")) for side in (ours, theirs))
    short: Array = our_share < their_share
    return short if has_plans else short | ~covers(ours.scored(), theirs.scored(), "repeat")


def signs_of_replay(
    paired: Pairs, baseline: Sequence[Run], candidate: Sequence[Run], has_two_servers: bool
) -> Iterator[RunProblem]:
    cache = next((run.cache for run in candidate if run.cache and run.cache in {each.cache for each in baseline}), None)
    equal, known = _equal(paired, "likelihood_hash")
    if equal > known * (_TOO_MANY_WITH_A_CACHE if cache else _TOO_MANY_EQUAL):
        cause = (
            f"Both runs used the cache {excerpt(cache)}, which answered for the candidate; give each model its own"
            if cache
            else "Either one model answered both, or this benchmark does not use what was changed, as with a "
            "quantized KV cache; use a benchmark in which the model writes text"
        )
        message = f"the log-likelihoods of {equal:,} of {known:,} tasks are equal to the last digit. {cause}"
        yield RunProblem(NOT_EXERCISED, message)
        return
    equal, known = _equal(paired, "response_hash")
    if cache and equal >= known * _TOO_MANY_EQUAL:
        message = (
            f"both runs used the cache {excerpt(cache)}, which does not tell these models apart, so the candidate may "
            "never have run; run it again without a cache, or with one of its own"
        )
        yield RunProblem(NOT_EXERCISED, message)
    elif not paired and (figure := _equal_likelihood_figure(baseline, candidate)):
        message = (
            f"both runs state the same {figure} to the last digit. Either one model answered both, or this benchmark "
            "does not use what was changed; use a benchmark in which the model writes text"
        )
        yield RunProblem(NOT_EXERCISED, message)
    elif any(have_one_summary(ours, theirs) for ours in baseline for theirs in candidate):
        message = "both summaries state the same model and the same score; check that one is not a copy of the other"
        yield Doubt(REPLAYED, message, may_raise=UNKNOWN)
    # A rehearsal's model is scripted, and says the same every time.
    elif equal and not baseline[0].rehearsal and not has_two_servers:
        yield from _same_words(paired, [*baseline, *candidate])


def _equal_likelihood_figure(baseline: Sequence[Run], candidate: Sequence[Run]) -> str | None:
    """A perplexity or a loss in both sides' summaries. One that was rounded may be equal by chance."""

    def stated(runs: Sequence[Run]) -> set[tuple[str, float]]:
        headlines = [(run.metric.name, run.stated.value) for run in runs if run.metric and run.stated]
        return {*headlines, *(figure for run in runs for figure in run.figures.items())}

    shared = (name for name, value in stated(baseline) & stated(candidate) if round(value, 5) != value)
    return min((name for name in shared if metric_named(name, None).is_likelihood), default=None)


def _equal(paired: Pairs, name: str, wanted: Array | None = None) -> tuple[int, int]:
    """How many of the candidate's samples have a value that the baseline has for their task, and out of how many.

    Of pooled runs, this is for the one with the largest share, since the others would dilute it.
    """
    samples = paired.candidate.samples
    known = samples.recorded(name) if wanted is None else wanted
    if not (known.any() and paired.baseline.samples.recorded(name).any()):
        return 0, 0
    equal, total = (
        sums_by(samples.column(RUN), each)
        for each in (known & are_among(paired.candidate, paired.baseline, name), known)
    )
    worst = np.argmax(equal / np.maximum(total, 1))
    return int(equal[worst]), int(total[worst])


def _same_words(paired: Pairs, runs: Sequence[Run]) -> Iterator[Doubt]:
    """Sampled replies hardly ever agree. Others may, but not every one of many."""
    # With the same seeds, two models agree as often as they do at temperature 0.
    has_seeds = all(run.request_format > 1 for run in runs)
    is_greedy = has_seeds or any(run.greedy for run in runs)
    is_sampled = not has_seeds and all(run.temperature for run in runs)
    tasks = paired.candidate
    long = tasks.samples.column("response_length") >= (_LONG_WHEN_GREEDY if is_greedy else _LONG_WHEN_SAMPLED)
    if not long.any():
        return
    # A stock sentence, which the model gives to several tasks, proves nothing.
    reply = numbered(tasks.samples.column("response_hash"))[0]
    tasks_with_reply = np.bincount(reply[numbered(reply, tasks.owner)[1]])
    replayed, total = _equal(paired, "response_hash", long & (tasks_with_reply[reply] == 1))
    before, after = (side.rewards().means for side in paired.sides)
    # Where a verifier scores the same words differently, they are not all that the model did.
    is_all_equal = replayed == total and (runs[0].mode != "reward" or len(runs) > 2 or (before == after).mean() > 0.9)
    is_certain = total >= _ENOUGH_LONG_REPLIES and (replayed >= total / 2 if is_sampled else is_all_equal)
    if is_certain or (replayed > total / 2 and not is_greedy):
        message = (
            f"{replayed:,} of the candidate's {total:,} long replies repeat the baseline's word for word. "
            "Check that no cache, resumed folder or single endpoint served both runs"
        )
        yield Doubt(REPLAYED, message, may_raise=UNKNOWN if is_certain else 0)
