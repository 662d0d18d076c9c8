"""Applying safe repairs. Each is tried in memory, and kept only if linting again shows that it did no harm."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from difflib import unified_diff
from pathlib import Path

from nelcraft.base.errors import NelcraftError
from nelcraft.base.files import read_bytes, read_text, write_atomically
from nelcraft.config.compose import Reader
from nelcraft.launcher.lint.checking import FileResult
from nelcraft.launcher.lint.findings import Finding
from nelcraft.launcher.lint.literal_secrets import masked_lines
from nelcraft.launcher.lint.repairs import Edit, Repair, edited, normalized

Results = dict[Path, FileResult]


@dataclass
class Fixer:
    check: Callable[[Path, Reader], FileResult]
    # Of each config, after the repairs so far.
    results: Results
    fixed: list[Finding] = field(default_factory=list)
    # By resolved path, with the BOM and the line endings as saved.
    _originals: dict[Path, str] = field(default_factory=dict)
    _texts: dict[Path, str] = field(default_factory=dict)

    def repair_all(self) -> None:
        """Every step removes a finding, so this ends. It ends only when no repair is left that would be kept."""
        while any([self._step(file) for file in self.results]):  # noqa: C419 - every file gets its turn
            pass

    def diff(self) -> str:
        parts: list[str] = []
        for path, text in self._texts.items():
            before, after = masked_lines(normalized(self._originals[path]), normalized(text))
            name = os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
            parts += unified_diff(before, after, name, name, n=1, lineterm="")
        return "\n".join(parts)

    def write(self) -> None:
        for path in self._texts:
            if not os.access(path, os.W_OK):
                raise NelcraftError(f"{path} is read-only, so nothing was fixed; make it writable")
            if read_bytes(path) != self._originals[path].encode():
                raise NelcraftError(f"{path} changed while it was being checked, so nothing was fixed; run lint again")
        for path, text in self._texts.items():
            write_atomically(path, text, like=path.stat())

    def _step(self, file: Path) -> bool:
        findings = self.results[file].findings
        in_order = sorted(findings, key=lambda finding: (finding.line, finding.column))
        repairs = list(dict.fromkeys(findings[each] for each in in_order if findings[each]))
        if not repairs:
            return False
        if self._keep(file, repairs):
            return True
        harmless = [repair for repair in repairs if self._trial([repair])] if len(repairs) > 1 else []
        return bool(harmless) and (self._keep(file, harmless) or self._keep(file, harmless[:1]))

    def _keep(self, file: Path, repairs: list[Repair]) -> bool:
        chosen = _without_overlaps(repairs)
        if trial := self._trial(chosen):
            self.fixed += [finding for finding, repair in self.results[file].findings.items() if repair in chosen]
            self._texts, self.results = trial
        return bool(trial)

    def _trial(self, repairs: list[Repair]) -> tuple[dict[Path, str], Results] | None:
        """The texts and results after these repairs, if they remove a finding, add none and change no command."""
        edits: dict[Path, list[Edit]] = {}
        for each in (each for repair in repairs for each in repair):
            edits.setdefault(Path(each.start.file).resolve(), []).append(each)
        texts = self._texts | {path: edited(self._text(path), changes) for path, changes in edits.items()}

        def read(path: Path) -> str:
            return normalized(texts[path.resolve()]) if path.resolve() in texts else read_text(path)

        old = {file: it for file, it in self.results.items() if edits.keys() & {file.resolve(), *it.includes}}
        new = {file: self.check(file, read) for file in old}
        is_harmless = all(new[file].commands == old[file].commands for file in old)
        return (texts, self.results | new) if is_harmless and _tally(new) < _tally(old) else None

    def _text(self, path: Path) -> str:
        if path not in self._originals:
            if not path.is_file():
                raise NelcraftError(f"{path} is not a regular file, so it cannot be fixed; save it to a file first")
            self._originals[path] = read_bytes(path).decode()
        return self._texts.get(path, self._originals[path])


def _without_overlaps(repairs: Iterable[Repair]) -> list[Repair]:
    chosen: list[Repair] = []
    for repair in repairs:
        if not any(one.overlaps(other) for earlier in chosen for one in earlier for other in repair):
            chosen.append(repair)
    return chosen


def _tally(results: Results) -> Counter[object]:
    """Findings without their line numbers, which a repair may shift."""
    return Counter(
        (file, finding.rule, finding.severity, re.sub(r"\d+", "", finding.message))
        for file, result in results.items()
        for finding in result.findings
    )
