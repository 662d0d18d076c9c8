"""A comparison's reports on disk: Markdown, JSON and a self-contained page."""

import functools
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from nelcraft.analysis.compare.results import CompareResult, Comparison
from nelcraft.files import write_atomically
from nelcraft.report import compare, compare_plots, figures, suite
from nelcraft.report.json_document import as_json
from nelcraft.report.plain import printable

if TYPE_CHECKING:
    from jinja2 import Template

_NAME = "compare_report"
_KINDS = ("md", "json", "html")
_MARKUP = re.compile(r"[\\`*\[\]<>|#&~!$@]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=//)|(?<=www)\.")


def write_reports(result: CompareResult, *, output_dir: str | Path | None = None) -> CompareResult:
    """Write compare_report.md, .json and .html into `output_dir`, or else beside each candidate.

    Returns the result with the files' paths in `reports`.
    """
    in_folder: dict[Path, list[Comparison]] = {}
    for comparison in result.candidates:
        in_folder.setdefault(Path(output_dir or comparison.candidate.folder).absolute(), []).append(comparison)
    written: list[str] = []
    for folder, comparisons in in_folder.items():
        paths = [folder / f"{_NAME}.{kind}" for kind in _KINDS]
        report = replace(result, candidates=tuple(comparisons), reports=tuple(map(str, paths)))
        texts = [as_json(report) + "\n" if kind == "json" else _render(report, kind, folder) for kind in _KINDS]
        for path, text in zip(paths, texts, strict=True):
            write_atomically(path, text)
        written += report.reports
    return replace(result, reports=tuple(written))


def _render(result: CompareResult, kind: str, folder: Path) -> str:
    def href(path: str) -> str:
        return f"./{quote(os.fsencode(os.path.relpath(path, folder.resolve())))}/"

    page = _template(kind).render(
        result=result, href=href, words=compare, suite=suite, figures=figures, plots=compare_plots
    )
    return printable(page)


@functools.cache
def _template(kind: str) -> "Template":
    # Imported late: `nelcraft --help` imports this module.
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=kind == "html",
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"text": _markdown_text, "fenced": _fenced}
    return environment.get_template(f"{_NAME}.{kind}.j2")


def _markdown_text(text: object) -> str:
    """One line that Markdown shows as it is, in a paragraph or a table."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(str(text).split()))


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"
