"""Writing filled templates without losing a file, and linting them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nelcraft.config.text import Source
from nelcraft.documents import Document
from nelcraft.errors import NelcraftError
from nelcraft.files import write_atomically
from nelcraft.lint.engine import lint
from nelcraft.lint.findings import Finding
from nelcraft.lint.suppression import with_accepted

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
    files: Mapping[Path, str] = field(default_factory=dict)
    here: bool = False


def write_drafts(drafts: Mapping[Path, Draft], *, force: bool) -> NewReport:
    for path in drafts:
        if path.suffix != ".yaml":
            raise NelcraftError(f"{path}: the launcher finds a config only if its name ends in .yaml")
    if not force and (taken := [str(path) for path in drafts if path.exists() or path.is_symlink()]):
        raise NelcraftError(f"{', '.join(taken)} exists; choose another --output, or replace it with --force")
    for path, draft in drafts.items():
        for file, text in [*draft.files.items(), (path, draft.text)]:
            write_atomically(file, text)
    linted = lint(list(drafts))
    chosen = [it for it in linted.findings if it.rule in _USERS_CHOICES and it.severity == "warning"]
    if chosen:
        for path, draft in drafts.items():
            accepted = (finding for finding in chosen if finding.file == str(path))
            write_atomically(path, with_accepted(Source(str(path), draft.text), accepted))
        linted = lint(list(drafts))
    notes = [note for draft in drafts.values() for note in draft.notes]
    notes += [finding.message for finding in chosen if not any(finding.message in note for note in notes)]
    return NewReport(
        passed=linted.passed,
        configs=tuple(
            WrittenConfig(str(path), draft.summary, draft.judge_calls, draft.rollouts, draft.here)
            for path, draft in drafts.items()
        ),
        notes=tuple(dict.fromkeys(notes)),
        findings=linted.findings,
    )
