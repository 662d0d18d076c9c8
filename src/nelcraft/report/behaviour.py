"""Behaviour in words and tables, for one run and for two."""

from collections.abc import Iterator

from nelcraft.analysis.behaviour import FAULTS, MEASURES, Behaviour, BehaviourComparison, Change
from nelcraft.base.wording import sentence
from nelcraft.report.figures import Table, written, written_span
from nelcraft.stats.estimate import Estimate

NAMES = {
    "output_tokens": "output tokens",
    "cut_off": "cut off",
    "empty": "empty",
    "loop": "loop",
    "invalid_tool_call": "invalid tool call",
    "not_extracted": "no answer found",
    "not_a_number": "NaN",
    "failed": "failed request",
    "other": "wrong answer",
}
_PLURALS = {
    "output_tokens": "output tokens",
    "cut_off": "cut-offs",
    "empty": "empty answers",
    "loop": "loops",
    "invalid_tool_call": "invalid tool calls",
    "not_extracted": "replies with no answer found",
    "not_a_number": "NaN log-likelihoods",
}
# Few formats record these, so they are named only where they occur.
_RARE = ("not_extracted", "not_a_number")
_SHARE = "z.1%"
_NOTABLE_GROWTH = 0.05


def is_shown(name: str, behaviour: BehaviourComparison | None) -> bool:
    change: Change | None = getattr(behaviour, name, None)
    return change is not None and (name not in _RARE or bool(change.baseline or change.candidate))


def form_of(name: str, value: float) -> str:
    return _SHARE if name != "output_tokens" else "z,.0f" if value >= 100 else "z.1f"


def of_one_run(behaviour: Behaviour) -> Iterator[tuple[str, str]]:
    """Labelled lines. The faults that never occurred share one."""
    measured: dict[str, Estimate] = {name: found for name in MEASURES if (found := getattr(behaviour, name))}
    for name, found in measured.items():
        if found.value:
            form = form_of(name, found.value)
            what = "on average" if name == "output_tokens" else "of the responses"
            interval = f" (95% interval {written_span(found.ci95, form)})" if found.ci95 else ""
            yield NAMES[name], f"{found.value:{form}} {what}{interval}"
    if absent := [_PLURALS[name] for name, found in measured.items() if not found.value and name not in _RARE]:
        yield "none found", ", ".join(absent)


def comparison_table(behaviour: BehaviourComparison) -> Table:
    """It leaves out the faults that neither side has, and may be empty."""
    rows = []
    for name in MEASURES:
        change: Change | None = getattr(behaviour, name)
        if change and (change.baseline or change.candidate):
            form = form_of(name, change.baseline)
            # Tokens are easier to judge by their growth than by their difference.
            growth = behaviour.token_growth if name == "output_tokens" else None
            delta, signed = (
                (growth, f"+{_SHARE}") if growth and growth.value is not None else (change.delta, f"+{form}")
            )
            sides = written(change.baseline, form), written(change.candidate, form)
            figures = written(delta.value, signed), written_span(delta.ci95, signed)
            # The difference of two shares is in points.
            rows.append((NAMES[name], *sides, *(text if growth else text.replace("%", "") for text in figures)))
    return [("behaviour", "baseline", "candidate", "change", "95% interval"), *rows] if rows else []


def what_got_worse(behaviour: BehaviourComparison) -> str | None:
    """A sentence on the changes for the worse that are beyond noise. A candidate that passes may still have them."""
    found = []
    growth = behaviour.token_growth
    if growth and growth.ci95 and growth.ci95[0] > _NOTABLE_GROWTH:
        found.append(f"output tokens grew by {growth.value:.0%}")
    for name in FAULTS:
        change: Change | None = getattr(behaviour, name)
        if change and change.delta.ci95 and change.delta.ci95[0] > 0:
            found.append(f"{_PLURALS[name]} rose from {change.baseline:{_SHARE}} to {change.candidate:{_SHARE}}")
    return sentence("; ".join(found)) if found else None


def absent_and_unknown(behaviour: BehaviourComparison) -> str:
    """What the table leaves out."""
    changes: dict[str, Change | None] = {name: getattr(behaviour, name) for name in MEASURES if name not in _RARE}
    absent = [_PLURALS[name] for name, found in changes.items() if found and not (found.baseline or found.candidate)]
    unknown = [_PLURALS[name] for name, found in changes.items() if not found]
    lists = {"None found on either side": absent, "Not recorded": unknown}
    return " ".join(f"{title}: {', '.join(names)}." for title, names in lists.items() if names)


def answers_changed(behaviour: BehaviourComparison) -> str | None:
    if not (changed := behaviour.answers_changed):
        return None
    what = "changed" if changed.basis == "answer" else "went from right to wrong or back"
    own = changed.between_baseline_repeats
    beside = f", against {written(own.value, _SHARE)} between the baseline's own repeats" if own else ""
    return f"{written(changed.share.value, _SHARE)} of the answers {what}{beside}"
