"""Putting the skill where coding agents find it, and keeping that copy current without losing edits."""

import hashlib
import importlib.metadata
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from nelcraft.base.documents import Document, require_known
from nelcraft.base.errors import NelcraftError
from nelcraft.base.files import read_text, write_atomically
from nelcraft.base.locations import SKILL

RECORD = ".nelcraft-install.json"
_RECORD_FORMAT = 1
# Cursor and Codex read the first. Claude Code reads only the second, which is a link to it.
_SHARED_FOLDER = Path(".agents", "skills", SKILL.name)
_CLAUDE_LINK = Path(".claude", "skills", SKILL.name)
# The evals hold the answers that an agent is tested on.
_SHIPPED = ("SKILL.md", "recipes/env.example", "recipes/*/*", "references/*")


@dataclass(frozen=True, kw_only=True)
class InstallReport(Document):
    """Files are named within `folder`."""

    folder: str
    claude_link: str
    written: tuple[str, ...]
    removed: tuple[str, ...]
    # Edited by the user, and so left as they are.
    kept: tuple[str, ...]


def install(project: str | Path = ".") -> InstallReport:
    """Install or update the skill in a project or, given the home folder, for all of a user's projects."""
    root = Path(project).absolute()
    if not root.is_dir():
        raise NelcraftError(f"{root} is not a folder; name the project to install into")
    folder, link = root / _SHARED_FOLDER, root / _CLAUDE_LINK
    if folder.resolve() == SKILL:
        raise NelcraftError(f"{root} is nelcraft's own checkout, which has the skill already; name another project")
    shipped = {str(file.relative_to(SKILL)): read_text(file) for pattern in _SHIPPED for file in SKILL.glob(pattern)}
    installed = _installed_digests(folder, shipped)
    if link.exists() and link.resolve() != folder.resolve():
        raise NelcraftError(f"{link} is another skill of the same name; move it away, then install again")

    written, removed, kept = [], [], []
    for name in sorted(shipped.keys() | installed.keys()):
        present = _digest_of_file(folder / name)
        wanted = _digest(shipped[name].encode()) if name in shipped else None
        if present == wanted:
            continue
        if present not in (None, installed.get(name)):
            kept.append(name)
        elif name in shipped:
            write_atomically(folder / name, shipped[name])
            written.append(name)
        else:
            (folder / name).unlink()
            removed.append(name)
    _write_record(folder, shipped)
    if not link.exists():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(os.path.relpath(folder.resolve(), link.parent.resolve()), target_is_directory=True)
    return InstallReport(
        folder=str(folder), claude_link=str(link), written=tuple(written), removed=tuple(removed), kept=tuple(kept)
    )


def _digest(content: bytes) -> str:
    """Git may have changed the line ends, which is no edit."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def _digest_of_file(path: Path) -> str | None:
    return _digest(path.read_bytes()) if path.is_file() else None


def _installed_digests(folder: Path, shipped: dict[str, str]) -> dict[str, str]:
    """What an earlier install wrote."""
    record = folder / RECORD
    if not record.exists():
        if _digest_of_file(folder / "SKILL.md") not in (None, _digest(shipped["SKILL.md"].encode())):
            raise NelcraftError(f"{folder} is another skill of the same name; move it away, then install again")
        return {}
    try:
        stored = json.loads(read_text(record))
        require_known(stored["format"], _RECORD_FORMAT, record)
        digests = dict(stored["files"])
    except (ValueError, KeyError, TypeError):
        raise NelcraftError(f"{record} is damaged; move {folder} away, then install again") from None
    return {
        name: digest for name, digest in digests.items() if (folder / name).resolve().is_relative_to(folder.resolve())
    }


def _write_record(folder: Path, shipped: dict[str, str]) -> None:
    files = {name: _digest(text.encode()) for name, text in sorted(shipped.items())}
    version = importlib.metadata.version("nelcraft")
    record = {"format": _RECORD_FORMAT, "version": version, "source": _source(), "files": files}
    write_atomically(folder / RECORD, json.dumps(record, indent=2) + "\n")


def _source() -> str | None:
    """What `pip install` takes to install this nelcraft again. The skill points to it when the command is missing."""
    origin = json.loads(importlib.metadata.distribution("nelcraft").read_text("direct_url.json") or "{}")
    if "url" not in origin:
        return None
    url = re.sub(r"^(https?://)[^/@]*@", r"\1", origin["url"]).partition("?")[0]
    version_control = origin.get("vcs_info")
    return f"{version_control['vcs']}+{url}@{version_control['commit_id']}" if version_control else url
