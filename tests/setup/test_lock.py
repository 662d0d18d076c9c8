"""requirements.lock fits pyproject.toml and any package index. After a change of the dependencies, run `make lock`."""

import re
import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.command import REPOSITORY
from tests.support.lock import LOCK

PYPROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
ENTRY = re.compile(
    r"^(?P<name>[a-z0-9-]+)==(?P<version>[\w.!+]+)(?: ; [^\n:/]+)? \\\n"
    r"(?:    --hash=sha256:[0-9a-f]{64}(?: \\)?\n)+"
    r"    # via (?P<via>.+)\n",
    re.MULTILINE,
)
ENTRIES = list(ENTRY.finditer(LOCK))


def declared():
    project = PYPROJECT["project"]
    lists = [
        project["dependencies"],
        PYPROJECT["build-system"]["requires"],
        *project["optional-dependencies"].values(),
        *PYPROJECT["dependency-groups"].values(),
    ]
    return [Requirement(text) for texts in lists for text in texts]


def test_the_lock_holds_only_versions_with_hashes_and_names_no_host():
    assert [line for line in ENTRY.sub("", LOCK).splitlines() if not line.startswith("#")] == []
    assert "://" not in LOCK


def test_the_lock_was_made_for_the_declared_packages():
    direct = {entry["name"] for entry in ENTRIES if "pyproject.toml" in entry["via"]}
    assert direct == {canonicalize_name(requirement.name) for requirement in declared()}


def test_each_locked_version_is_allowed():
    refused = [
        f"{requirement} is locked at {entry['version']}"
        for requirement in declared()
        for entry in ENTRIES
        if entry["name"] == canonicalize_name(requirement.name) and entry["version"] not in requirement.specifier
    ]
    assert refused == []


def test_the_lock_is_for_the_oldest_python_that_is_allowed():
    oldest = re.search(r"--python-version (\S+)", (REPOSITORY / "Makefile").read_text())[1]
    assert PYPROJECT["project"]["requires-python"] == f">={oldest}"
