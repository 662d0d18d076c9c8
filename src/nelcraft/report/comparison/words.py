"""The sentences that all forms of a comparison share: what a verdict means, what to do next, and what to ship."""

import shlex

from nelcraft.analysis.compare.results import (
    MOST_LISTED,
    REASONS,
    Choice,
    CompareResult,
    Comparison,
    Flip,
    ShownReply,
    SideSummary,
    WeakSpot,
)
from nelcraft.analysis.compare.slices import BY_BENCHMARK, BY_LENGTH
from nelcraft.analysis.compare.weak_baseline import OTHER_FIGURE
from nelcraft.analysis.score.soundness import BROKEN
from nelcraft.base.wording import counted, one_line, some_of
from nelcraft.model.problems import RunProblem
from nelcraft.model.run import AGREEMENT
from nelcraft.report import behaviour
from nelcraft.report.comparison.table import Candidate, Overview, Row
from nelcraft.stats.verdict import MOST_REPEATS

_ON_TOKENS = {
    "PASS": "Output tokens stayed within",
    "FAIL": "Output tokens grew by more than",
    "INCONCLUSIVE": "The data does not show whether output tokens grew by more than",
}
_OF_AGREEMENT = {"regressed": "changed", "improved": "changed only in the baseline", "identical": "alike"}
_OBSTACLES_SHOWN = 3
_WEAK_SPOTS_SHOWN = 2
_SECOND_TRY = "Each new try is another chance of a false PASS, so decide on the size now and compare only once more."
# For each ranking: what its best candidate is, and what a better one is.
_RANKS = {"size": ("smallest", "smaller"), "speed": ("fastest", "faster"), None: ("last", "later in your order")}


def headline(candidate: Candidate) -> str:
    """What the verdict means."""
    comparison = candidate.comparison
    check = comparison.growth_check
    on_score = _on_score(candidate, check.verdict_on_score if check else comparison.verdict)
    if check is None or comparison.verdict == "INVALID":
        return on_score
    limit = f"the limit of {check.limit * 100:g}%"
    rows = tuple(row for row in candidate.rows if row.source.growth_check)
    where = _on([row for row in rows if (own := row.source.growth_check) and own.verdict == check.verdict], rows)
    return f"{on_score} {_ON_TOKENS[check.verdict]} {limit}{where}."


def _on_score(candidate: Candidate, verdict: str | None) -> str:
    name, rows = candidate.name, tuple(row for row in candidate.rows if row.source.counted)
    noun = "change" if candidate.comparison.is_agreement else "loss"
    if verdict == "INVALID":
        return (
            f"{name} cannot be compared with the baseline{_on([row for row in rows if row.verdict == verdict], rows)}."
        )
    if verdict is None:
        return f"For a verdict on {name}, give --margin, the largest {noun} to accept."
    deciding = [row for row in rows if row.verdict_on_score == verdict]
    if verdict == "PASS":
        others = {
            "Not compared": some_of(row.benchmark for row in rows if row.verdict is None),
            "Left out, because no loss could show": some_of((row.benchmark for row in rows if row.source.left_out), 12),
        }
        rest = "".join(f" {why}: {names}." for why, names in others.items() if names)
        return f"Any {noun} of {name} is within {_limits(deciding, rows)}.{rest}"
    if verdict == "FAIL" and (beyond := [row for row in deciding if _is_beyond_limit(row)]):
        changed = [row for row in beyond if row.source.metric == AGREEMENT or noun == "change"]
        groups = {"lost more": [row for row in beyond if row not in changed], "changed more replies": changed}
        return f"{name} {', and '.join(f'{verb} than {_limits(some, rows)}' for verb, some in groups.items() if some)}."
    if verdict == "FAIL":
        return f"The responses of {name} are broken{_on(deciding, rows)}, and the baseline's are not."
    deciding = [row for row in deciding if not row.source.left_out] or deciding
    return f"The data does not show whether the {noun} of {name} is within {_limits(deciding, rows)}."


def _is_beyond_limit(row: Row) -> bool:
    """A broken candidate fails even where its score is not."""
    return bool(row.gain.ci95 and row.limit is not None and row.gain.ci95[1] < -row.limit)


def _limits(deciding: list[Row], rows: tuple[Row, ...]) -> str:
    """Each limit that decided, with the benchmarks that it applies to."""
    by_limit: dict[str, list[Row]] = {}
    for row in sorted(deciding, key=lambda row: not row.is_mean):
        size = "" if row.limit is None else f" of {row.limit:.6g} {row.unit}".rstrip()
        if row.limit is not None and not row.unit and row.baseline.value:
            size = f" of {100 * row.limit / abs(row.baseline.value):.4g}%"
        by_limit.setdefault(f"the {row.limit_name}{size.removesuffix('s') if row.limit == 1 else size}", []).append(row)
    return ", and ".join(limit + _on(some, rows) for limit, some in by_limit.items()) or "the margin"


def _on(some: list[Row], rows: tuple[Row, ...]) -> str:
    names = [row.benchmark for row in some if not row.is_mean]
    if len(rows) == 1 or not some:
        return ""
    if not names:
        return " on average"
    total = sum(not row.is_mean for row in rows)
    return " on every benchmark" if len(names) == total > 1 else f" on {some_of(names, 6)}"


def under_headline(comparison: Comparison) -> list[str]:
    """Why the candidate lost, or else what got worse although its score did not, and what would decide."""
    is_comparable = comparison.verdict != "INVALID"
    worse = behaviour.what_got_worse(comparison.behaviour) if comparison.behaviour and is_comparable else None
    held_back = [
        f"{'Note' if problem.code == OTHER_FIGURE else 'Reason'}: {problem.message} [{problem.code}]"
        for problem in obstacles(comparison)
    ]
    return list(filter(None, (*held_back, comparison.explanation or worse, _where(comparison), _advice(comparison))))


def _where(comparison: Comparison) -> str | None:
    def described(spot: WeakSpot) -> str:
        name = one_line(spot.name)
        place = {BY_BENCHMARK: name, BY_LENGTH: f"prompts of {name}"}.get(spot.by, f"{spot.by} {name}")
        own, rest = (f"{100 * (gain.value or 0):+z.1f}" for gain in (spot.gain, spot.gain_elsewhere))
        of_which = f" in {spot.benchmark}" if spot.benchmark else ""
        return f"{place}{of_which} ({own} points on {counted(spot.tasks, 'task')}, {rest} elsewhere)"

    spots = list(map(described, comparison.weak_spots))
    return f"The score falls most on {some_of(spots, _WEAK_SPOTS_SHOWN, 200)}." if spots else None


def obstacles(comparison: Comparison) -> list[RunProblem]:
    """The warnings that a reader must see in order to understand the verdict."""
    codes = (*comparison.no_pass_because, OTHER_FIGURE)
    return [problem for problem in comparison.problems if problem.code in codes][:_OBSTACLES_SHOWN]


def _advice(comparison: Comparison) -> str | None:
    """What would turn the verdict into PASS or FAIL."""
    if comparison.verdict == "INVALID":
        return _advice_on_errors(comparison)
    if comparison.verdict != "INCONCLUSIVE":
        return None
    if comparison.no_pass_because:
        allowed = " ".join(f"--allow {code}" for code in comparison.no_pass_because if code in REASONS)
        return allowed and f"If you have checked that this hides no loss, add {allowed}."
    if comparison.growth_check and comparison.growth_check.verdict_on_score == "PASS":
        checked = [each.behaviour for each in comparison.benchmarks if each.growth_check]
        if not all(found and found.output_tokens for found in checked):
            return "The runs do not record output tokens; compare them without --max-token-growth."
    if any(row.counted and not row.paired and row.delta.value is not None for row in comparison.benchmarks):
        return "Summaries alone do not settle it; the warnings below say how to get more."
    if comparison.candidate.in_study:
        return _how_to_extend(comparison)
    return f"{_what_would_settle(comparison)} {_SECOND_TRY}"


def _how_to_extend(comparison: Comparison) -> str:
    """A study remembers its tries, so it needs no warning of another."""
    if (found := comparison.extension) is None:
        if comparison.growth_check and comparison.growth_check.verdict_on_score == "PASS":
            return "More tasks or more repeats in the study file may settle it."
        return (
            f"No repeats that this study can add, up to {MOST_REPEATS}, are likely to settle it. Give it more tasks, "
            "as with a higher `limit`, or decide whether you can accept the loss that the intervals allow."
        )
    cost = f"Up to {counted(found.rollouts, 'more rollout')} for each model"
    odds = f"would settle it with a chance of {'at best ' * found.best_case}about {found.chance:.0%}"
    files = ", ".join(f"{name} to {count:,} tasks" for name, count in found.tasks.items())
    return f"{cost} {odds}. {f'Repeats would not do, so extend {files}, and run' if files else 'Run'}:"


def _what_would_settle(comparison: Comparison) -> str:
    needed, how = comparison.repeats_needed, "Add runs with --pool and --pool-baseline."
    if needed is None:
        return f"More tasks or more repeats may settle it.{_cost_of_a_repeat(comparison)} {how}"
    if needed.repeats is None:
        return f"No number of repeats up to {MOST_REPEATS} would settle it, so it takes more tasks."
    about = "At best, about" if needed.best_case else "About"
    repeats = f"{about} {needed.repeats} repeats of each task on each side, in total, would settle it"
    assert needed.more_rollouts
    ours, theirs = needed.more_rollouts
    whose = "for each model" if ours == theirs else f"for the candidate and {ours:,} for the baseline"
    return f"{repeats} if the difference holds. That is {counted(theirs, 'more rollout')} {whose}. {how}"


def _cost_of_a_repeat(comparison: Comparison) -> str:
    """Of the undecided benchmarks, or of all if their mean is undecided."""
    rows = [row for row in comparison.benchmarks if row.counted and row.tasks and not row.left_out]
    rows = [row for row in rows if "INCONCLUSIVE" in (row.verdict, comparison.mean_verdict)]
    if not rows:
        return ""
    names = f" of {some_of((row.name for row in rows), 6)}" * (len(comparison.benchmarks) > 1)
    return f" Each further repeat{names} is {counted(sum(row.tasks for row in rows), 'rollout')} for each model."


def _advice_on_errors(comparison: Comparison) -> str:
    """--allow is offered only where it would lead to a verdict that means something."""
    errors = [problem.code for problem in comparison.problems if problem.severity == "error"]
    if BROKEN in errors:
        return "The score of a broken run says nothing about its model. Fix the cause below, then run it again."
    fix = f"Fix the error{'s' * (len(errors) != 1)} below, then compare again."
    if not errors or not set(errors) <= set(REASONS):
        return fix
    return f"{fix} For a verdict regardless, add {' '.join(f'--allow {code}' for code in dict.fromkeys(errors))}."


def source_of(side: SideSummary) -> str:
    runs = some_of(side.runs, 2, 200)
    return f"{runs} (served as {one_line(side.model)})" if side.model else runs


def kind_of_task(comparison: Comparison, kind: str) -> str:
    return _OF_AGREEMENT.get(kind, kind) if comparison.is_agreement else kind


def task_summary(comparison: Comparison) -> str:
    tasks = comparison.tasks
    counts = {
        **{kind_of_task(comparison, kind): getattr(tasks, kind) for kind in ("regressed", "improved", "identical")},
        **({"changed by an agent error": tasks.agent_errors} if tasks.agent_errors else {}),
    }
    paired = ", ".join(f"{count:,} {label}" for label, count in counts.items())
    unpaired = f"; {tasks.masked:,} masked, {tasks.missing:,} missing" if tasks.masked or tasks.missing else ""
    return f"{tasks.paired:,} paired by {one_line(comparison.key or '')}: {paired}{unpaired}"


def setup(comparison: Comparison) -> dict[str, str]:
    """By label: how the servers differ, and the settings that could not be compared."""
    servers = [f"{each.name}: {each.baseline} -> {each.candidate}" for each in comparison.server_differences]
    found = {"server": some_of(servers, 6, 120), "not checked": unchecked_settings(comparison)}
    return {label: text for label, text in found.items() if text}


def unchecked_settings(*comparisons: Comparison) -> str:
    unknown = some_of((setting for each in comparisons for setting in each.not_checked), 12)
    return unknown and f"{unknown} (missing from one run's files or both)"


def scale_of_tasks(candidate: Candidate) -> str:
    """For a heading. Single tasks keep their benchmark's scale, while the table is in points."""
    scales = {row.source.scale for row in candidate.rows if not row.is_mean}
    if all(row.factor == 1 for row in candidate.rows if not row.is_mean):
        return ""
    return " (task scores from 0 to 1)" if scales == {(0, 1)} else " (task scores on each benchmark's own scale)"


def tasks_not_shown(total: int) -> str:
    listed = (
        f"all {total:,}" if total <= MOST_LISTED // 10 else f"up to {MOST_LISTED:,} changed tasks of each benchmark"
    )
    return (
        f"The JSON report lists {listed} with their scores and faults, such as a cut-off or a loop. "
        "It has the responses only for those shown here."
    )


def title_of(flip: Flip) -> str:
    task = f"#{flip.task}" if flip.task.isdecimal() else flip.task
    return f"{flip.benchmark} {task}" if flip.benchmark else task


def remarks(attempt: ShownReply) -> list[str]:
    tokens = [] if attempt.output_tokens is None else [counted(attempt.output_tokens, "token")]
    return [*tokens, *(behaviour.NAMES[fault] for fault in attempt.faults)]


def versions(result: CompareResult) -> str:
    made_with = ", ".join(f"{name} {version}" for name, version in result.versions.items())
    sides = [result.baseline, *(comparison.candidate for comparison in result.candidates)]
    gyms = some_of(side.gym for side in sides if side.gym)
    return f"Made with {made_with}{f', from runs on Gym {gyms}' if gyms else ''}."


def recommendation(overview: Overview) -> str:
    """Empty without a margin. Outside a study, a single verdict says it all. A command starts a new line."""
    result, choice = overview.result, overview.result.choice
    named = {each.comparison.candidate.name: each for each in overview.candidates}
    chosen = named[result.recommended] if result.recommended else None
    sentences = []
    if choice and (len(overview.candidates) > 1 or (chosen and result.study)):
        sentences.append(_why(chosen, choice, overview) if chosen else "Recommended: none.")
        if choice.undecided:
            behind = some_of(named[name].name for name in choice.passed_over)
            sentences.append(_on_undecided(named[choice.undecided].name, behind, choice, has_chosen=bool(chosen)))
        elif not chosen:
            sentences.append(_after_failures(overview.candidates))
    if chosen and chosen.comparison.stopped_early and result.study:
        command = (
            "the commands below" if overview.is_published else f"`nelcraft launch {shlex.quote(result.study)} --finish`"
        )
        sentences.append(f"\nFor scores to publish, run {command}.")
    return " ".join(sentences).strip()


def _why(chosen: Candidate, choice: Choice, overview: Overview) -> str:
    own, base, count = chosen.comparison, overview.result.baseline_footprint, len(overview.candidates)
    ratios = []
    if own.size_bytes and base.size_bytes:
        ratios.append(f"{own.size_bytes / base.size_bytes:.0%} of the size")
    if own.tokens_per_second and base.tokens_per_second:
        ratios.append(f"{own.tokens_per_second / base.tokens_per_second:.1f} times the speed")
    among = f", the {_RANKS[choice.by][0]} candidate that passes after a correction for trying {count}"
    text = f"Recommended: {chosen.name}{among if count > 1 else ''}."
    if ratios:
        text += f" It has {' and '.join(ratios)} of {overview.names[0]}."
    if count > 1 and choice.by != choice.preferred:
        text += f" Not every {choice.preferred} is known, so {choice.by or 'your order'} decides."
    return text


def _on_undecided(undecided: str, passed: str, choice: Choice, *, has_chosen: bool) -> str:
    better = _RANKS[choice.by][1]
    if passed:
        return (
            f"The PASS of {passed} ({better}) could be luck among several tries, and counts only once {undecided} "
            f"is decided. Settle {undecided} first."
        )
    return f"{undecided} is {better}, but undecided." if has_chosen else f"Settle {undecided} first."


def _after_failures(candidates: list[Candidate]) -> str:
    if invalid := some_of(each.name for each in candidates if each.comparison.verdict == "INVALID"):
        return f"Fix the errors of {invalid} first."
    closest = max(candidates, key=lambda each: min(row.gain_in_points.value or 0 for row in each.rows))
    return f"Try a milder quantization than {closest.name}, which came closest."
