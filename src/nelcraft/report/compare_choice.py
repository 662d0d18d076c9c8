"""The recommendation in words: which candidate to ship and why, or what to try next."""

import shlex

from nelcraft.analysis.compare.results import Choice
from nelcraft.base.wording import some_of
from nelcraft.report.compare_table import Candidate, Overview

# For each ranking: what its best candidate is, and what a better one is.
_RANKS = {"size": ("smallest", "smaller"), "speed": ("fastest", "faster"), None: ("last", "later in your order")}


def recommendation(overview: Overview) -> str:
    """Empty without a margin. The verdict on a single candidate says it all. A command starts a new line."""
    result, choice = overview.result, overview.result.choice
    named = {each.comparison.candidate.name: each for each in overview.candidates}
    chosen = named[result.recommended] if result.recommended else None
    sentences = []
    if choice and len(overview.candidates) > 1:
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
    best = _RANKS[choice.by][0]
    text = f"Recommended: {chosen.name}, the {best} candidate that passes after a correction for trying {count}."
    if ratios:
        text += f" It has {' and '.join(ratios)} of {overview.names[0]}."
    if choice.by != choice.preferred:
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
