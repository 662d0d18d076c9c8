"""simple-evals: `<name>.json` has the score, and the page `<name>.html` beside it has every sample.

Its cache holds the same section of the page for each sample. A copy of a job leaves caches out, so the cache is
read only when there is no page.
"""

import html
import re
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from nelcraft.base.errors import NelcraftError
from nelcraft.base.wording import excerpt
from nelcraft.catalog.benchmarks import BENCHMARKS
from nelcraft.model.fields import Fields, field_at
from nelcraft.model.problems import RunProblem
from nelcraft.model.run import Advice, Metric, Run, Stated
from nelcraft.model.sample import Sample, SampleText
from nelcraft.readers import ReadOptions
from nelcraft.readers.content import content_id, note_response, with_reasoning
from nelcraft.readers.figures import as_number
from nelcraft.readers.job_folder.summary import COUNTS
from nelcraft.readers.jsonl import decode, fields_in, first_bytes, lines_of

FORMAT = "simple-evals (<name>.html and <name>.json)"

# The page escapes the model's text, so no response can contain these tags.
_NEXT_SAMPLE = b"<h3>Prompt conversation</h3>"
_SAMPLE = re.compile(
    r"(?P<prompt>.*?)<h3>Sampled message</h3>(?P<reply>.*?)<h3>Results</h3>(?P<results>.*?<p>Score: [^<]*</p>.*)",
    re.DOTALL,
)
_TEXT = re.compile(r"<pre>([^<]*)</pre>")
_RESULT = re.compile(r"<(?:p|li)>([A-Za-z ]+): ([^<]*)</")
_CACHE = "cache/cache.sqlite/cache.db"
_SCORES = {"True": 1.0, "False": 0.0}


def recognises(path: Path) -> bool:
    if path.match(_CACHE):
        return _summary_above(path) is not None
    if path.suffix == ".html":
        return _NEXT_SAMPLE in first_bytes(path)
    if path.suffix != ".json":
        return False
    start = first_bytes(path, 4096)
    return b'"score:std"' in start and b'"score"' in start


def read(path: Path, options: ReadOptions) -> Iterator[Run]:
    path = (path.match(_CACHE) and _summary_above(path)) or path
    page, summary_file, cache = path.with_suffix(".html"), path.with_suffix(".json"), path.parent / _CACHE
    if not page.is_file() and cache.is_file():
        page = cache
    summary = fields_in(summary_file)
    name = str(summary.get("task_name") or path.stem)
    known = next((each for each in BENCHMARKS.values() if each.data_set == name), None)
    samples, is_whole = _samples(page) if page.is_file() else ([], True)
    _note_cut_offs(samples, path.parent.parent / COUNTS)
    tasks, repeats = len({sample.task for sample in samples}), int(as_number(summary.get("n_repeats")) or 1)
    value, error = as_number(summary.get("score")), as_number(summary.get("score:stderr"))
    torn = "the page ends before its last sample; copy it again"
    yield Run(
        benchmark=known.name if known else name,
        harness="simple-evals",
        path=page if samples else summary_file,
        folder=path.parent,
        metric=Metric(known.metric if known else "score"),
        samples=samples,
        key="prompt",
        planned=max(tasks * repeats, len(samples)) if samples else None,
        stated=None if value is None else Stated(value, error, tasks or None, repeats, summary_file),
        problems=[] if is_whole else [RunProblem("broken-line", torn, str(page))],
        advice=Advice(resume="run simple-evals again", get_samples=f"copy {page.name} as well"),
        read_texts=partial(_texts, page),
        has_evidence=False,
    )


def _summary_above(cache: Path) -> Path | None:
    return next(filter(recognises, sorted(cache.parents[2].glob("*.json"))), None)


def _samples(page: Path) -> tuple[list[Sample], bool]:
    """The samples, and whether the page is complete. They are in the order in which they finished."""
    samples: list[Sample] = []
    repeats: Counter[str] = Counter()
    section = ""
    for number, section in enumerate(_sections(page)):
        if not (parts := _SAMPLE.match(section)):
            continue
        prompt, (response, *reasoning), results = _texts_in(parts["prompt"]), _reply(parts), _results(parts)
        task = content_id(*prompt)
        sample = Sample(task, repeats[task], label=task[:8], at=number, prompt_length=sum(map(len, prompt)))
        repeats[task] += 1
        if (score := _score(results["Score"])) is None:
            sample.status, sample.cause = "masked", "simple-evals gave it no score"
        else:
            sample.score = score
        tokens = results.get("Completion Tokens", "")
        sample.output_tokens = int(tokens) if tokens.isdecimal() else None
        note_response(
            sample, response, *reasoning, answer=_answer(results) if _shown(results.get("Correct Answer")) else None
        )
        samples.append(sample)
    if not samples:
        raise NelcraftError(f"{page} holds no samples; check that simple-evals finished, and copy it again")
    return sorted(samples, key=lambda sample: str(sample.task)), page.match(_CACHE) or "</html>" in section


def _sections(page: Path) -> Iterator[str]:
    """One at a time, because a page with long reasoning has hundreds of megabytes."""
    if page.match(_CACHE):
        yield from _cached_sections(page)
        return
    lines: list[bytes] = []
    for line in lines_of(page):
        if _NEXT_SAMPLE in line:
            yield _as_text(lines)
            lines = []
        lines.append(line)
    yield _as_text(lines)


def _cached_sections(cache: Path) -> Iterator[str]:
    """A large value is in a file of its own, two folders below the database."""
    try:
        with closing(sqlite3.connect(f"{cache.absolute().as_uri()}?immutable=1", uri=True)) as database:
            for value, name in database.execute("SELECT value, filename FROM Cache ORDER BY rowid"):
                if name and not re.fullmatch(r"\w+/\w+/\w+\.val", name):
                    raise ValueError(f"it names the file {name}")
                yield str(decode((cache.parent / name).read_bytes() if name else value, Fields)["html"])
    except (sqlite3.Error, ValueError, TypeError, KeyError) as error:
        raise NelcraftError(f"{cache} cannot be read ({excerpt(error)}); copy the run's HTML page instead") from None


def _as_text(lines: list[bytes]) -> str:
    return b"".join(lines).decode(errors="replace").replace("\r\n", "\n")


def _texts_in(markup: str) -> list[str]:
    return [html.unescape(text) for text in _TEXT.findall(markup)]


def _reply(parts: re.Match[str]) -> list[str]:
    """The response, then the reasoning if there is any."""
    return _texts_in(parts["reply"]) or [""]


def _results(parts: re.Match[str]) -> dict[str, str]:
    return {name: html.unescape(value) for name, value in _RESULT.findall(parts["results"])}


def _answer(results: dict[str, str]) -> str | None:
    return _shown(results.get("Extracted Answer"))


def _shown(text: str | None) -> str | None:
    """The page shows a missing value as Python does."""
    return "" if text == "None" else text


def _score(text: str) -> float | None:
    try:
        return _SCORES[text] if text in _SCORES else as_number(float(text))
    except ValueError:
        return None


def _note_cut_offs(samples: list[Sample], counted_by_evaluator: Path) -> None:
    """The page does not say how a response ended, but the evaluator counts the responses that were cut off.

    If exactly that many samples share the greatest length, they are the ones.
    """
    endings = field_at(fields_in(counted_by_evaluator), "response_stats.finish_reason")
    if not isinstance(endings, dict) or sum(endings.values()) != len(samples):
        return
    most = max((sample.output_tokens or 0 for sample in samples), default=0)
    if endings.get("length", 0) in (0, sum(sample.output_tokens == most for sample in samples)):
        for sample in samples:
            sample.cut_off = bool(endings.get("length")) and sample.output_tokens == most


def _texts(page: Path, samples: Sequence[Sample]) -> Iterator[tuple[Sample, SampleText]]:
    wanted = {sample.at: sample for sample in samples}
    for number, section in enumerate(_sections(page) if wanted else ()):
        if number in wanted and (parts := _SAMPLE.match(section)):
            (response, *reasoning), results = _reply(parts), _results(parts)
            text = SampleText(
                question="\n\n".join(_texts_in(parts["prompt"])),
                expected=_shown(results.get("Correct Answer")) or None,
                response=with_reasoning(response, "".join(reasoning)),
                answer=_answer(results),
            )
            yield wanted[number], text
