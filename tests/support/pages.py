"""The pages that users and agents read, and the code that they show."""

import re

from nelcraft.base.locations import SKILL
from tests.support.command import REPOSITORY

SKILL_PAGES = sorted(SKILL.rglob("*.md"))
PAGES = [*SKILL_PAGES, REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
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


def first_column(page, *headings):
    """The inline code in the first column of each table whose first heading is one of these."""
    tables = re.findall(rf"^\| (?:{'|'.join(headings)}) \|.*\n((?:\|.*\n)+)", page.read_text(), re.MULTILINE)
    return {name for row in "".join(tables).splitlines() for name in re.findall(r"`([^`]+)`", row.split(" | ")[0])}
