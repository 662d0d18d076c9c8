"""`lint`: finding the files, checking them, and repairing them on request."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from nelcraft.base.errors import NelcraftError
from nelcraft.base.files import read_text
from nelcraft.config.compose import Reader
from nelcraft.launcher.lint.checking import FileResult, check_file
from nelcraft.launcher.lint.findings import Finding, LintReport
from nelcraft.launcher.lint.fixing import Fixer

_SUFFIXES = (".yaml", ".yml", ".md")
_SKIPPED_FOLDERS = ("node_modules", "site-packages", "__pycache__")
_TOOL_FOLDERS = re.compile(r"\.(?!agents$|claude$|cursor$|codex$).*")


def lint(
    paths: str | Path | Iterable[str | Path],
    *,
    template: bool = False,
    strict: bool = False,
    only_configs: bool = False,
    fix: bool = False,
    diff: bool = False,
) -> LintReport:
    """Find mistakes in launcher configs, and in the YAML blocks of Markdown pages, without running anything.

    `template` allows unfilled placeholders, and `strict` makes warnings fail. `only_configs` skips named files that
    are not launcher configs, as a search of a folder does. `fix` applies the safe repairs and reports what is left.
    `diff` works out the same repairs, but writes nothing.
    """
    named = [Path(path) for path in ([paths] if isinstance(paths, str | Path) else paths)]
    if not named:
        raise NelcraftError("there is nothing to lint; name a config or a folder")

    def check(file: Path, read: Reader) -> FileResult:
        return check_file(file, read, template=template, is_named=file in named and not only_configs)

    files = dict.fromkeys(file for path in named for file in _files_in(path))
    checked = {file: result for file in files if (result := check(file, read_text)).is_config}
    if not checked and not only_configs:
        raise NelcraftError(f"there is no launcher config in {', '.join(map(str, named))}; check the path")
    if checked and not any(result.checked_configs for result in checked.values()):
        raise NelcraftError("\n".join(str(error) for result in checked.values() for error in result.refusals))
    # A file that another one includes has been checked there, with its surroundings.
    included = {path for result in checked.values() for path in result.includes}
    results = {file: result for file, result in checked.items() if file.resolve() not in included}

    fixer = Fixer(check, results)
    if fix or diff:
        fixer.repair_all()
    is_written = fix and not diff
    if is_written:
        fixer.write()
    findings = [each for result in (fixer.results if is_written else results).values() for each in result.findings]
    if is_written:  # any repair that is left was tried and rejected
        findings = [replace(finding, fixable=False) for finding in findings]
    failing = ("error", "warning") if strict else ("error",)
    return LintReport(
        passed=not any(finding.severity in failing for finding in findings),
        files=tuple(map(str, checked)),
        findings=_in_order(findings),
        fixed=_in_order(fixer.fixed),
        diff=fixer.diff() if diff else None,
    )


def lint_text(file: Path, text: str) -> tuple[Finding, ...]:
    """The findings that `file` would have if it held this text."""
    result = check_file(file, lambda path: text if path == file else read_text(path), template=False, is_named=True)
    return _in_order(result.findings)


def _files_in(path: Path) -> Iterator[Path]:
    if not path.exists():
        raise NelcraftError(f"{path} does not exist; check the path")
    if not path.is_dir():
        yield path
        return
    for folder, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if name not in _SKIPPED_FOLDERS and not _TOOL_FOLDERS.match(name))
        files = (Path(folder, name) for name in sorted(names))
        yield from (file for file in files if file.suffix in _SUFFIXES and file.is_file())


def _in_order(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(set(findings), key=lambda it: (it.file, it.line, it.column, it.rule, it.message)))
