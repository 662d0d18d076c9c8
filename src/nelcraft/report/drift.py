"""The result of `drift` as text, and the rows of its table, which a study's comparison shows too."""

import shlex
from typing import TYPE_CHECKING

from nelcraft.base.wording import counted, one_line
from nelcraft.model.drift import Divergence, Size
from nelcraft.report.figures import table, written, written_span
from nelcraft.stats.estimate import Estimate

# `compare` imports this module, and measures no drift.
if TYPE_CHECKING:
    from nelcraft.drift.measure import DriftResult

_MEANINGS: dict[Size, str] = {
    "noise": "no more than the noise of running the same model twice",
    "small": "usual at 6 to 8 bits; scores rarely move",
    "moderate": "usual at 4 to 5 bits; scores may drop a little",
    "large": "usual at 2 to 3 bits, or for a small model at 4; scores often drop",
    "broken": "more than a working quantization usually shows; check the export and the server's flags",
}
HEADINGS = ("perplexity", "ratio (95% interval)", "mean KL (95% interval)", "median", "p99", "same top", "seen", "size")


def as_text(result: "DriftResult") -> str:
    scope = f"{counted(result.positions, 'position')} in {counted(result.passages, 'passage')}"
    rows = [["", *HEADINGS], [result.baseline, written(result.baseline_perplexity, "#.4g")]]
    rows[1] += [""] * (len(HEADINGS) - 1)
    rows += [drift_row("noise floor", result.noise_floor, "")] * bool(result.noise_floor.positions)
    rows += [drift_row(candidate.name, candidate, candidate.size) for candidate in result.candidates]
    lines = [f"{_headline(result)} (baseline {one_line(result.baseline)}, {scope})", *table(rows)]
    sizes = {candidate.size for candidate in result.candidates}
    lines += [f"{size}: {meaning}" for size, meaning in _MEANINGS.items() if size in sizes]
    if any(candidate.positions and not candidate.exact for candidate in result.candidates):
        lines.append("seen: the share of the probability that both sides listed; the rest makes the true KL higher")
    lines += [f"error: {problem.message} [{problem.code}]" for problem in result.problems]
    return "\n".join([*lines, *_next_steps(result)])


def _headline(result: "DriftResult") -> str:
    if not result.candidates:
        return "SAVED"
    alarmed = [one_line(candidate.name) for candidate in result.candidates if candidate.alarm]
    if alarmed:
        or_nan = " or gave NaN" * bool(result.problems)
        return f"ALARM: {', '.join(alarmed)} drifted beyond a KL divergence of {result.alarm_above:g}{or_nan}"
    return f"NO ALARM: no KL divergence is above {result.alarm_above:g}"


def drift_row(name: str, found: Divergence, size: str) -> list[str]:
    def with_interval(estimate: Estimate, form: str) -> str:
        return written(estimate.value, form) + f" ({written_span(estimate.ci95, form)})" * bool(estimate.ci95)

    perplexities = [written(found.perplexity, "#.4g"), with_interval(found.perplexity_ratio, "#.4g")]
    kl = [with_interval(found.kl, ".4f"), written(found.kl_median, ".4f"), written(found.kl_p99, ".4f")]
    seen = "exact" if found.exact else written(found.mass_covered, ".0%")
    return [name, *perplexities, *kl, written(found.top1_agreement, ".1%"), seen, size]


def _next_steps(result: "DriftResult") -> list[str]:
    steps = []
    if result.saved:
        steps.append(
            f"saved the baseline's probabilities; reuse them with: nelcraft drift {shlex.quote(result.saved)} CANDIDATE"
        )
    if result.saved_logits:
        steps.append(f"keep {result.saved_logits} beside it, which makes the figures for GGUF files exact")
    if any(candidate.alarm or candidate.size == "broken" for candidate in result.candidates):
        steps.append("next: `nelcraft diff BASELINE CANDIDATE` looks for the cause in the two checkpoints' files")
    if not all(candidate.alarm for candidate in result.candidates):
        steps.append("next: drift cannot show that a model is as good, or rank close ones; `nelcraft new study` can")
    return steps
