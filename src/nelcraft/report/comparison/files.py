"""A comparison's reports on disk: Markdown, JSON and a self-contained page."""

import functools
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from nelcraft.analysis.compare.results import CompareResult, Comparison
from nelcraft.base.errors import NelcraftError
from nelcraft.base.files import write_atomically
from nelcraft.base.locks import locked
from nelcraft.base.progress import Progress, silent
from nelcraft.base.redaction import redact
from nelcraft.base.wording import counted, some_of
from nelcraft.report import behaviour, figures
from nelcraft.report.comparison import details, model_card, plots, words
from nelcraft.report.comparison.table import Overview
from nelcraft.report.encoding import as_json, printable

if TYPE_CHECKING:
    from jinja2 import Template

_NAME = "compare_report"
# The first is for a model card, and the last has what must stay out of one.
_FILES = (f"{_NAME}.md", f"{_NAME}.json", f"{_NAME}.html", "compare_details.md")
_MARKUP = re.compile(r"[\\`*\[\]<>|#&~!$@]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=//)|(?<=www)\.")


def write_reports(
    result: CompareResult, *, output_dir: str | Path | None = None, progress: Progress = silent
) -> CompareResult:
    """Write compare_report.md, .json and .html and compare_details.md into `output_dir`, or else beside each candidate.

    The page and the Markdown always show all candidates. The JSON beside a candidate holds that candidate alone.
    Returns the result with the files' paths in `reports`.
    """
    in_folder: dict[Path, list[Comparison]] = {}
    for comparison in result.candidates:
        in_folder.setdefault(Path(output_dir or comparison.candidate.folder).absolute(), []).append(comparison)
    overview = Overview(result)
    written: list[str] = []
    for folder, comparisons in in_folder.items():
        paths = [folder / name for name in _FILES]
        own = replace(result, candidates=tuple(comparisons), reports=tuple(map(str, paths)))
        texts = {path: as_json(own) + "\n" if path.suffix == ".json" else _render(overview, path) for path in paths}
        _write_together(texts, folder, progress)
        written += own.reports
    return replace(result, reports=tuple(written))


def _write_together(texts: dict[Path, str], folder: Path, progress: Progress) -> None:
    """Two commands that write to one folder take turns, so that its files are of one comparison."""
    lock = folder / f".{_NAME}.lock"
    try:
        with locked(lock, "another command that is writing these reports", progress):
            try:
                for path, text in texts.items():
                    write_atomically(path, text)
            finally:
                # The folder is the user's, and may be exported or shared.
                lock.unlink(missing_ok=True)
    except OSError as error:
        raise NelcraftError(f"cannot write the reports into {folder}: {error.strerror}") from None


def _render(overview: Overview, file: Path) -> str:
    def href(path: str) -> str:
        return f"./{quote(os.fsencode(redact(os.path.relpath(path, file.parent.resolve()))))}/"

    published = replace(overview, is_published=True)
    return printable(
        _template(file.name).render(overview=overview, published=published, result=overview.result, href=href)
    )


@functools.cache
def _template(name: str) -> "Template":
    # Imported late: `nelcraft --help` imports this module.
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    is_page = name.endswith(".html")
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=is_page,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=_without_keys if is_page else None,
    )
    environment.globals |= {"words": words, "details": details, "plots": plots, "card": model_card}
    environment.globals |= {"figures": figures, "behaviour": behaviour, "counted": counted, "some_of": some_of}
    environment.filters |= {"text": _markdown_text, "fenced": _fenced}
    return environment.get_template(f"{name}.j2")


def _without_keys(value: object) -> object:
    """A key is masked before it is escaped, which could disguise it. A macro's output is a subclass, and is done."""
    return redact(value) if type(value) is str else value


def _markdown_text(text: object) -> str:
    """One line that Markdown shows as it is, in a paragraph or a table."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(redact(str(text)).split()))


def _fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{redact(text)}\n{fence}"
