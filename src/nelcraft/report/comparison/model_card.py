"""What a model card says besides the table: the method, and how to reproduce the result."""

import re
import shlex
from collections.abc import Iterator, Mapping

from nelcraft.analysis.compare.results import CompareResult
from nelcraft.base.wording import counted, some_of
from nelcraft.model.manifest import OUTPUT_TOKENS, PROMPT_WORDS
from nelcraft.report.comparison.table import Overview
from nelcraft.report.figures import without_places


def method(overview: Overview) -> Iterator[str]:
    result = overview.result
    paired = [each for each in overview.candidates if each.comparison.tasks.paired]
    if paired:
        methods = some_of(each.comparison.method for each in paired if each.comparison.method)
        yield (
            "Each candidate is compared with the baseline task by task. The 95% intervals take the task as the unit "
            f"of sampling{f' ({methods})' if methods else ''}."
        )
    if result.margin is not None:
        yield "PASS means that the interval is within the margin, and FAIL that it lies wholly beyond it."
    if result.choice and len(result.candidates) > 1:
        yield (
            "To correct for their number, the candidates are tested in a fixed order, with the most wanted last. The "
            "first INCONCLUSIVE one ends the search."
        )
    yield from map(without_places, _settings(overview))
    for each in overview.candidates:
        if counts := [row.source.tasks for row in each.rows if row.source.counted and not row.is_mean]:
            yield from [f"{each.name} was compared on {counted(sum(counts), 'task')}."] * any(counts)
        if each.comparison.allowed:
            yield f"The verdict on {each.name} was given despite: {', '.join(each.comparison.allowed)}."
    if hardware := next((each.timed_on for each in overview.footprints if each.tokens_per_second), None):
        yield (
            f"Speed was measured on {hardware}, with one request at a time: a prompt of about {PROMPT_WORDS} words, "
            f"and {OUTPUT_TOKENS} output tokens."
        )


def _settings(overview: Overview) -> Iterator[str]:
    """What all benchmarks share is said once."""

    def listed(settings: Mapping[str, str]) -> str:
        return "; ".join(f"{name}: {value}" for name, value in settings.items())

    every = overview.result.settings
    shown = {name: every[name] for name in overview.benchmarks if name in every} or every
    first = next(iter(shown.values()), {}) if len(shown) > 1 else {}
    shared = {name: value for name, value in first.items() if all(own.get(name) == value for own in shown.values())}
    if shared:
        yield f"Every benchmark ran with {listed(shared)}."
    for benchmark, settings in shown.items():
        if own := {name: value for name, value in settings.items() if name not in shared}:
            yield f"{benchmark} ran with {listed(own)}."


def study_file(result: CompareResult) -> str:
    return without_places(result.study_file or "").strip()


def command(overview: Overview) -> str:
    """A run's path gives way to its model's name."""
    result = overview.result
    if result.study_file:
        allowed = dict.fromkeys(f" --allow {code}" for each in result.candidates for code in each.allowed)
        return f"nelcraft launch study.yaml --finish\nnelcraft compare study.yaml{''.join(allowed)}"
    text, sides = result.command, (result.baseline, *(each.candidate for each in result.candidates))
    for name, side in zip(overview.names, sides, strict=True):
        for number, run in enumerate(side.runs, 1):
            word = shlex.quote(name + f"-{number}" * (len(side.runs) > 1))
            text = word.join(re.split(rf"(?<= ){re.escape(shlex.quote(run))}(?= |$)", text)) if "/" in run else text
    return without_places(text)
