"""Finding the unfilled placeholders of a template: `???`, `<NAME>` and `$<NAME>`."""

import re
from collections.abc import Iterator

from nelcraft.config.tree import MISSING, KeyPath

_HOLE = re.compile(r"(?<![?*])\?\?\?(?![?*])|(?<![<?])\$?<([A-Za-z][\w./:-]*(?: [\w-]+){0,5})>")
# Angle brackets are ordinary in what a model reads or writes.
_PROSE_KEY = re.compile(r"prompt|message|stop|regex|pattern|instruction|(?:reasoning|eos|bos|pad)_token|chat_template$")
_MODEL_TAG = re.compile(r"(?i)s|eos|bos|pad|unk|mask|image|br|answer|tool_?call|\w*:?think\w*|\w+_of_\w+|extra_id_\d+")
# What comes before something that only looks like a placeholder: a comment, a usage text, a pattern, or a glob.
_NOT_A_VALUE = re.compile(r"(?i)(?:^|\s)#|\busage\b|:-$|(?:^|[\s(|])(?:sed|grep|awk|find|ls|rm|for \w+ in) [^;|&]*$")
_MESSAGE = re.compile(r"""\b(?:echo|printf|print|fail|die)\b[^;|&]*["']""")


def holes(path: KeyPath, text: str) -> Iterator[re.Match[str]]:
    if text != MISSING and any(map(_PROSE_KEY.search, path)):
        return
    for match in _HOLE.finditer(text):
        line_so_far = text[max(match.start() - 200, 0) : match.start()].rpartition("\n")[2]
        is_for_a_variable = match[0].startswith("$") and not line_so_far.lstrip().startswith("#")
        is_wording = _MESSAGE.search(line_so_far) and (match[0].islower() or line_so_far[-1].isalpha())
        if is_for_a_variable or not (is_wording or _NOT_A_VALUE.search(line_so_far) or _is_markup(match)):
            yield match


def _is_markup(match: re.Match[str]) -> bool:
    """A tag, an address, or a pair of redirections such as `sort <in>out`."""
    name, text = match[1], match.string
    if name is None:
        return False
    is_redirection = not name.isupper() and text[match.end() : match.end() + 1].isalnum()
    return bool(is_redirection or _MODEL_TAG.fullmatch(name) or f"</{name}>" in text or "://" in name)
