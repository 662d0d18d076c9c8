"""Linting filled templates, and writing them without losing a file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from nelcraft.base.documents import Document
from nelcraft.base.errors import NelcraftError
from nelcraft.base.files import write_atomically
from nelcraft.config.text import SourceFile
from nelcraft.launcher.lint.findings import Finding
from nelcraft.launcher.lint.linter import lint_text
from nelcraft.launcher.lint.rule import with_accepted

# These warn of what the user asked for with an option, or cannot see the files that `new` was given. `new` passes the
# warning on as a note, and accepts it in the config.
_USERS_CHOICES = (
    "thinking-off",
    "thinking-switch",
    "thinking-budget",
    "reasoning-parser",
    "model-limit",
    "own-judge",
    "node-capacity",
    "unknown-flag",
    "flag-value",
    "ineffective-flag",
)


@dataclass(frozen=True)
class WrittenConfig:
    file: str
    # What was derived or chosen, by topic, in words.
    summary: dict[str, str]
    # The requests that a full run sends to the judge, not counting retries. None where that is unknown.
    judge_calls: int | None = None
    rollouts: int | None = None
    # Whether it is meant for `launch --here`.
    here: bool = False


@dataclass(frozen=True, kw_only=True)
class NewReport(Document):
    # False if a config would have failed lint. Nothing is written then, and `findings` has the errors.
    passed: bool
    configs: tuple[WrittenConfig, ...]
    notes: tuple[str, ...]
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class Draft:
    """A filled template that is not yet on disk."""

    text: str
    summary: dict[str, str]
    notes: Sequence[str] = ()
    judge_calls: int | None = None
    rollouts: int | None = None
    # Other files that the config needs. Their names follow from their content, so writing one loses nothing.
    files: Mapping[Path, str | bytes] = field(default_factory=dict)
    here: bool = False
    # Set by `linted`. None of them is an error.
    findings: tuple[Finding, ...] = ()


class FailsLint(NelcraftError):
    def __init__(self, errors: Sequence[Finding]) -> None:
        super().__init__(why_nothing_was_written(errors))
        self.errors = tuple(errors)


def why_nothing_was_written(errors: Sequence[Finding]) -> str:
    lines = dict.fromkeys(f"  {it.message}{f'; {it.fix}' if it.fix else ''} [{it.rule}]" for it in errors)
    advice = "next: correct the option or the site value that causes this"
    return "\n".join(["nothing was written, because the config would fail lint:", *lines, advice])


def linted(path: Path, draft: Draft) -> Draft:
    """Refuses a draft in which lint finds an error. A warning about the user's own choice becomes a note."""
    findings = lint_text(path, draft.text)
    if errors := [finding for finding in findings if finding.severity == "error"]:
        raise FailsLint(errors)
    chosen = [finding for finding in findings if finding.rule in _USERS_CHOICES and finding.severity == "warning"]
    if not chosen:
        return replace(draft, findings=findings)
    text = with_accepted(SourceFile(str(path), draft.text), chosen)
    notes = [it.message for it in chosen if not any(it.message in note for note in draft.notes)]
    return replace(draft, text=text, notes=[*draft.notes, *notes], findings=lint_text(path, text))


def lint_and_write(drafts: Mapping[Path, Draft], *, force: bool) -> NewReport:
    """Writes all of the drafts or, if one is refused, none."""
    for path in drafts:
        if path.suffix != ".yaml":
            raise NelcraftError(f"{path}: the launcher finds a config only if its name ends in .yaml")
    if not force and (taken := [str(path) for path in drafts if path.exists() or path.is_symlink()]):
        raise NelcraftError(f"{', '.join(taken)} exists; choose another --output, or replace it with --force")
    try:
        return write_drafts({path: linted(path, draft) for path, draft in drafts.items()})
    except FailsLint as refusal:
        return NewReport(passed=False, configs=(), notes=(), findings=refusal.errors)


def write_drafts(drafts: Mapping[Path, Draft]) -> NewReport:
    """Writes drafts that `linted` has returned, over any file that is there."""
    for path, draft in drafts.items():
        for file, text in [*draft.files.items(), (path, draft.text)]:
            write_atomically(file, text)
    return NewReport(
        passed=True,
        configs=tuple(
            WrittenConfig(str(path), draft.summary, draft.judge_calls, draft.rollouts, draft.here)
            for path, draft in drafts.items()
        ),
        notes=tuple(dict.fromkeys(note for draft in drafts.values() for note in draft.notes)),
        findings=tuple(finding for draft in drafts.values() for finding in draft.findings),
    )
