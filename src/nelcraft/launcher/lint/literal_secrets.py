"""Secrets that are written out in a file. This works on the text, so it also covers comments and broken YAML."""

import re
from collections.abc import Iterator

from nelcraft.base.redaction import MASK, MIN_SECRET_LENGTH, SECRET_SHAPE, URL_PASSWORD, is_secret_name, redact

_NAMED_VALUE = re.compile(
    r"""(?<![\w.-])([\w.-]++)(?=(?:["']?[ \t]*(?::-|[:=])[ \t]*|([ \t]+)|(?<=\w),)"""
    r"""["']?(lit:)?([\w+/=.!@#%^&*~-]++)(?![(:\[]))"""
)
_PLACEHOLDER = re.compile(
    r"(?i)dummy|empty|unused|placeholder|example|fake|redacted|change.?me|your|not.?(?:needed|used|required|set|a.)"
    r"|no.?key|any(?:thing|.?value)|ignored|abc123$|x{4}|\*{3}|\.{3}|^(?:none|null|true|false|sk-local|local.*)$"
)
# Wider than `_NAMED_VALUE`: a diff should mask too much rather than too little.
_ANY_NAMED_VALUE = re.compile(
    r"""(?<![\w.$-])([\w.-]++)(?=(?:["']?[ \t]*(?::[-=]|[:=])[ \t]*|([ \t]+)|,)"""
    r"""(?:lit:)?("[^"\n]+|'[^'\n]+|[^\s"'}]+))"""
)
_LOGIN = re.compile(r"""(?<!\S)(?:-u|--user)[ =]["']?[^\s:]+:([^\s"']+)""")
_NO_VALUE = re.compile(r"""["']?(?:\\?\$|\{|host:|runtime:|[-+?|>#]|Bearer\b|Basic\b|lit:\$)""")
VARIABLE_NAME = re.compile(r"[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+")


def is_placeholder(value: str) -> bool:
    return bool(_PLACEHOLDER.search(value))


def could_be_secret(value: str) -> bool:
    is_something_else = VARIABLE_NAME.fullmatch(value) or re.search(r"^[/~-]|^\./|[\s$<{]|__unknown", value)
    return len(value) >= MIN_SECRET_LENGTH and not is_something_else and not is_placeholder(value)


def looks_generated(value: str) -> bool:
    return (
        len(value) >= 10 and bool(re.search(r"\d", value) and re.search(r"[A-Za-z]", value)) and could_be_secret(value)
    )


def literal_secrets(text: str) -> Iterator[tuple[int, str]]:
    """Offset and value of each."""
    for shaped in SECRET_SHAPE.finditer(text):
        if not re.search(r"(?i)x{8}|your|\.{3}", shaped[0]):
            yield shaped.start(), shaped[0]
    for url in URL_PASSWORD.finditer(text):
        if not re.search(r"(?i)[$<{]|^pass(?:word)?$", url[2]) and not is_placeholder(url[2]):
            yield url.start(2), url[2]
    for named in _NAMED_VALUE.finditer(text):
        name, after_space, is_literal, value = named.groups()
        is_named = name == "Bearer" or (is_secret_name(name) and (name.startswith("--") or not after_space))
        is_certain = could_be_secret(value) and (is_literal or name.lower().endswith("password"))
        if is_named and name.lower() != "key" and (is_certain or looks_generated(value)):
            yield named.start(4), value


def masked_lines(*texts: str) -> list[list[str]]:
    """The lines of each version of a file, fit to be shown: anything that may be a secret is masked."""
    secrets = {value for text in texts for _, value in literal_secrets(text)}
    return [redact(_without_possible_secrets(text), secrets).removesuffix("\n").split("\n") for text in texts]


def _without_possible_secrets(text: str) -> str:
    spans = [(offset, offset + len(value)) for offset, value in literal_secrets(text)]
    spans += [login.span(1) for login in _LOGIN.finditer(text) if not _NO_VALUE.match(login[1])]
    for named in _ANY_NAMED_VALUE.finditer(text):
        name, after_space, value = named.groups()
        is_named = name in ("Bearer", "Basic") or (is_secret_name(name) and (name.startswith("--") or not after_space))
        if is_named and not _NO_VALUE.match(value) and not VARIABLE_NAME.fullmatch(value):
            spans.append((named.start(3) + (value[0] in "\"'"), named.end(3)))
    parts, done = [], 0
    for start, end in sorted(spans):
        if start >= done:
            parts += [text[done:start], MASK]
        done = max(done, end)
    return "".join([*parts, text[done:]])
