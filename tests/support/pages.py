"""The pages that users and agents read, and the code that they show."""

import re
import shlex

from nelcraft.base.locations import SKILL
from tests.support.command import REPOSITORY

SKILL_PAGES = sorted(SKILL.rglob("*.md"))
README = REPOSITORY / "README.md"
PAGES = [*SKILL_PAGES, README, *sorted((REPOSITORY / "docs").glob("*.md"))]
CODE = re.compile(r"^```(\w*)\n(.*?)^```|`([^`]+)`", re.MULTILINE | re.DOTALL)


def by_name(path):
    return str(path.relative_to(REPOSITORY))


def blocks(page, language):
    return [found[2] for found in CODE.finditer(page.read_text()) if found[1] == language]


def snippets(page):
    """Inline code, the lines of shell blocks, and the commands of console blocks."""
    inline = [" ".join(found[3].split()) for found in CODE.finditer(page.read_text()) if found[3]]
    shell = "".join(blocks(page, "bash") + blocks(page, "sh")).replace("\\\n", " ")
    typed = re.findall(r"^\$ (.*)", "".join(blocks(page, "console")).replace("\\\n", " "), re.MULTILINE)
    return inline + shell.splitlines() + typed


def readme_sessions():
    """The words of each command, for each of the README's shell blocks."""
    joined = (block.replace("\\\n", " ") for block in blocks(README, "sh"))
    return [[shlex.split(line, comments=True) for line in block.splitlines()] for block in joined]


def readme_options(*command):
    """The options that the README gives this command, each time that it shows it."""
    start = ["nelcraft", *command]
    return [words[len(start) :] for session in readme_sessions() for words in session if words[: len(start)] == start]


def first_column(page, *headings):
    """The inline code in the first column of each table whose first heading is one of these."""
    tables = re.findall(rf"^\| (?:{'|'.join(headings)}) \|.*\n((?:\|.*\n)+)", page.read_text(), re.MULTILINE)
    return {name for row in "".join(tables).splitlines() for name in re.findall(r"`([^`]+)`", row.split(" | ")[0])}
