"""The result of `drift`, as text."""

import shlex

from nelcraft.drift.measure import Divergence, DriftResult, Size
from nelcraft.report.figures import table
from nelcraft.wording import counted, one_line

_MEANINGS: dict[Size, str] = {
    "noise": "no more than the noise of running the same model twice",
    "small": "usual at 6 to 8 bits; scores rarely move",
    "moderate": "usual at 4 to 5 bits; scores may drop a little",
    "large": "usual at 2 to 3 bits, or for a small model at 4; scores often drop",
    "broken": "more than a working quantization usually shows; check the export and the server's flags",
}
# Below this share, the tokens that the servers did not list could hide much of the divergence.
_LOW_COVERAGE = 0.8


def as_text(result: DriftResult) -> str:
    scope = f"{counted(result.positions, 'position')} in {counted(result.passages, 'passage')}"
    rows = [["", "KL divergence (95% interval)", "same top token (95% interval)", ""]]
    rows.append(_row("noise floor", result.noise_floor, ""))
    rows += [_row(candidate.name, candidate, candidate.size) for candidate in result.candidates]
    lines = [f"{_headline(result)} (baseline {one_line(result.baseline)}, {scope})", *table(rows)]
    sizes = {candidate.size for candidate in result.candidates}
    lines += [f"{size}: {meaning}" for size, meaning in _MEANINGS.items() if size in sizes]
    lines += [f"error: {problem.message} [{problem.code}]" for problem in result.problems]
    covered = [one.mass_covered for one in result.candidates if one.mass_covered is not None and not one.alarm]
    if min(covered, default=1) < _LOW_COVERAGE:
        lines.append(
            f"note: the tokens that both servers listed hold only {min(covered):.0%} of the probability, "
            "so the true divergence is higher"
        )
    return "\n".join([*lines, *_next_steps(result)])


def _headline(result: DriftResult) -> str:
    if not result.candidates:
        return "SAVED"
    alarmed = [one_line(candidate.name) for candidate in result.candidates if candidate.alarm]
    if alarmed:
        return f"ALARM: {', '.join(alarmed)} drifted beyond a KL divergence of {result.alarm_above:g}"
    return f"NO ALARM: no KL divergence is above {result.alarm_above:g}"


def _row(name: str, found: Divergence, size: str) -> list[str]:
    if found.kl.value is None or found.top1_agreement is None:
        return [name, "none", "none", size]
    kl = f"{found.kl.value:.4f}" + (" ({:.4f} to {:.4f})".format(*found.kl.ci95) if found.kl.ci95 else "")
    same = f"{found.top1_agreement:.1%}" + (" ({:.1%} to {:.1%})".format(*found.top1_ci95) if found.top1_ci95 else "")
    return [name, kl, same, size]


def _next_steps(result: DriftResult) -> list[str]:
    steps = []
    if result.saved:
        steps.append(
            f"saved the baseline's probabilities; reuse them with: nelcraft drift {shlex.quote(result.saved)} CANDIDATE"
        )
    if not all(candidate.alarm for candidate in result.candidates):
        steps.append("next: drift cannot show that a model is as good, or rank close ones; `nelcraft new study` can")
    return steps
