"""Telling secrets by their name or shape, and keeping them out of what nelcraft prints."""

import ast
import contextlib
import functools
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from nelcraft.base.errors import NelcraftError
from nelcraft.base.key_forms import KeyFinder, Span, merged

DEFAULT_ENV_FILE = Path(".env")
MASK = "[redacted]"
# A shorter value ("dummy", "EMPTY") is a placeholder, and masking it would garble ordinary words.
MIN_SECRET_LENGTH = 8

SECRET_SHAPE = re.compile(
    r"(?<![A-Za-z0-9])(?:(?:hf_|gh[pousr]_)[A-Za-z0-9]{20,}|AKIA[A-Z0-9]{16}|eyJ[\w-]{10,}\.eyJ[\w.-]{20,}"
    r"|(?:sk-|nvapi-|tvly-|glpat-|github_pat_|wandb_v1_|xox[bp]-|AIza)[\w-]{20,})"
)
URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)([^/\s@]+)(?=@)")
# A key of no known shape, given away by what stands before it.
LABELLED_KEY = re.compile(
    r"""((?:Bearer |(?:api[_-]key|API_KEY|_TOKEN|_PASSWORD|_SECRET|access_token|\?key)(?:=|['"]?: )['"]?))"""
    r"(?=[\w-]*\d)(?=[\w-]*[a-z])[\w-]{20,}"
)
_LIST_MEMBER = re.compile(r"""[^\s,;'"\[\]]+""")
_SECRET_NAME = re.compile(
    r"(?:^|[_.-])(?:key|apikey|api_keys|token|secret|password|passwd|pass|pat|credentials?|auth|authorization)"
    r"(?:_?\d+|_for_\w+|_read|_write)?$",
    re.IGNORECASE,
)
# A tokenizer's token, a table's key.
_NOT_A_SECRET = re.compile(
    r"(?:reasoning|think|eos|bos|pad|stop|start|end|per|max|first|use)[_-]token$"
    r"|(?:cache|sort|metric|score|input|output|answer|question|prompt|generation|label|public|task|id|data)[_-]key$"
    r"|(?:first|second|single|one|two|multi)[_-]pass$|^pass(?:_?\d+)?$|application_credentials$",
    re.IGNORECASE,
)

# The names of headers, cookies, a URL's parameters and a client's arguments, which vary more than those of variables.
_CREDENTIAL_NAME = re.compile(
    r"(?:api|access|secret|subscription|private|functions|client|app|auth)[_ -]?key(?:[_-]?id|s| provided)?$"
    r"|(?:access|auth|api|bearer|session|security|refresh|id|private|hf)[_-]?token$"
    r"|(?:secret|passw(?:or)?d|credentials?|authorization|authentication|auth[_-]?header|cookies?|jwt|bearer)$",
    re.IGNORECASE,
)
# These also name other things, so the value must look like a key too.
_DOUBTFUL_NAME = re.compile(
    r"(?:key|token|auth|pass|pwd|sig|signature|sid|session(?:[_-]?id)?)$|^-*x-(?!.*(?:request|trace|correlation))",
    re.IGNORECASE,
)
# Headers and parameters that choose what answers, and so belong to a run's setup.
_PUBLIC_NAME = re.compile(
    r"(?:^|[_-])(?:model|deployment|version|beta|revision|rev|ref|commit|sha|(?:request|trace|correlation)-?id)$",
    re.IGNORECASE,
)
_HEADERS_NAME = re.compile(r"(?:^|[_.-])(?:headers?|cookie_?jar)$|[a-z]Headers$", re.IGNORECASE)
_QUERY_NAME = re.compile(r"(?:^|[_.-])query(?:_params)?$", re.IGNORECASE)
_SIGNATURE_NAME = re.compile(r"(?:^|-)sig(?:nature)?$", re.IGNORECASE)
_HEADER_LINE = re.compile(r"\s*([\w-]+)\s*[:=]\s*(.*)", re.DOTALL)
_OPENS_COLLECTION = re.compile(r"""(?:\s*+[{\[(])++\s*+["']""")
_DEEPEST = 20
_LEFT_OUT = object()

# In text, quotes and slashes may be escaped any number of times. Every repeat is possessive or bounded, so that a
# search takes linear time.
_QUOTE = r"""(?:\\{0,8}+["']|&quot;|&#x27;|&#39;)"""
_VALUE = r"[\w+/.~%!@*^:|-]++=*+"
_SCHEME = r"(?:[A-Za-z][\w-]{1,24}+(?: |%20))"
_USER_PART = re.compile(
    r":(?:\\{0,8}+/){2}(?P<user>[^\s/\\:\"'<>?#]{0,2000})"
    # A password may hold anything, but a port is none, and neither is the tag before an image's digest.
    r"(?::(?!\d{1,5}[/\\?#,])(?P<password>(?:(?!://)[^\s\"'<>,]){0,2000}?))?@(?!sha256:|[^\s/\\?#@,\"']{0,200}@)"
)
_PARAMETER = re.compile(
    r"(?P<lead>[?#]|&(?:amp;)?|;|\\u0026)(?:(?P<name>[\w.%\[\]-]{1,80}+)=)?"
    r"""(?P<value>[^\s?&#;,"'<>\\(){}\[\]`]++(?:\\+/[\w+=/-]*+)*+)"""
)
_IN_A_URL = re.compile(r":\\*/\\*/\S*$")
_ENCODED_URL = re.compile(r"%(?:25)?(?:3[Aa]%(?:25)?2[Ff]|3[Ff]|26|23)[\w.~%+/-]++")
_LABEL = re.compile(
    r"(?<![\w-])(?P<name>[\w-]{3,80}+(?: key(?: provided)?)?)"
    rf"(?:{_QUOTE}? ?[:=] ?|{_QUOTE}, ?(?=b?{_QUOTE})|(?P<space> ))"
)
_LABELLED_VALUE = re.compile(rf"(?:b?{_QUOTE})?(?:lit:)?(?P<scheme>{_SCHEME})?(?P<value>{_VALUE})(?![(\[])")
_COOKIE = re.compile(rf"(?:b?{_QUOTE}|[;,] ?)?(?P<name>[\w.-]++)={_QUOTE}?(?P<value>[^\s;,\"'\\<>(){{}}\[\]]++)")
_COOKIE_ATTRIBUTES = ("path", "domain", "max-age")
_COLLECTION = re.compile(rf"(?:b?{_QUOTE})?(?:<?\w{{1,40}}+[(\[]|[{{\[(])[^}}>]{{0,4000}}+")
_MEMBER = re.compile(rf"(?:(?P<name>[\w-]++){_QUOTE}? ?[:=,] ?(?:b?{_QUOTE})?)?(?P<value>[\w+/.~%-]++=*+)")
# Most texts have none of these, and looking for them is many times faster than `_LABEL`.
_HINTS = (
    "key",
    "token",
    "secret",
    "pass",
    "pwd",
    "auth",
    "cookie",
    "header",
    "credential",
    "x-",
    "sig",
    "sid",
    "session",
    "jwt",
    "bearer",
)
_TOKEN = re.compile(r"[\w+~.-]{12,}")
_RUN = re.compile(r"[A-Za-z0-9]{6,}")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}", re.IGNORECASE)
_WORDS = re.compile(r"(?:[A-Z]?[a-z]{2,20}+(?![a-z])|[A-Z]{2,20}+(?![A-Za-z]))++\d{0,4}|\d{1,15}")
# A variable, an attribute, a path or a reference to one of them.
_NAMES_SOMETHING = re.compile(
    r"[A-Z]+\d{0,3}(?:_[A-Z]*\d{0,3})+|[a-z_]+(?:[._][a-z_]+\d{0,2})+|[A-Za-z][a-z]{0,19}"
    r"|(?:host:|runtime:|\w+://|[~.]{0,2}/[a-z.]+/|\$|\*{3}).*"
)


_remembered: set[str] = set()


@functools.lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Whether a variable or setting of this name holds a secret."""
    return bool(_SECRET_NAME.search(name)) and not _NOT_A_SECRET.search(name)


def secret_values(environment: Mapping[str, str]) -> list[str]:
    return [value for name, value in environment.items() if is_secret_name(name)]


def without_secret_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not is_secret_name(name)}


def keys_in(value: str) -> set[str]:
    """The keys in a secret variable's value: the value itself and, if it is a list, each member."""
    candidates = {value, *_LIST_MEMBER.findall(value)}
    # SSH_KEY and its kin name a file.
    return {key for key in candidates if len(key) >= MIN_SECRET_LENGTH and not (key[0] == "/" and os.path.lexists(key))}


def remember(secrets: Iterable[str]) -> None:
    """Mask these from now on. The keys in the environment and in ./.env are known without it."""
    _remembered.update(secrets)


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask every known key in any form, and whatever its shape or place gives away as one. Call it before cutting."""
    known = frozenset([*secrets, *_remembered, *_in_environment(), *_in_env_file()])
    return _masked(text, _finder(known).spans(text))


def without_keys(settings: object) -> Any:
    """Recorded settings with their credentials left out, so that two that differ only in a key are equal.

    Those keys are masked from now on, since an error or a file's name may repeat one with nothing to mark it.
    """
    kept = _without_keys(settings, 0)
    # YAML's aliases can make a tree endless.
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        given, left = (set(_TOKEN.findall(json.dumps(each, default=str))) for each in (settings, kept))
        remember(token for token in given - left if _looks_random(token))
    return kept


def _without_keys(value: object, depth: int) -> object:
    if isinstance(value, str):
        return _text_without_keys(value, depth)
    if depth > _DEEPEST:
        return value
    if isinstance(value, Mapping):
        kept = ((name, _member_without_keys(str(name), member, depth + 1)) for name, member in value.items())
        return {_masked(name) if type(name) is str else name: each for name, each in kept if each is not _LEFT_OUT}
    if isinstance(value, list | tuple):
        members = [_without_keys(member, depth + 1) for member in value if not _is_pair_with_key(member)]
        # A command's arguments hold a flag and its value apart.
        return [
            MASK if _is_pair_with_key((flag, member)) and str(flag).startswith("--") else member
            for flag, member in zip([None, *members], members, strict=False)
        ]
    return value


def _member_without_keys(name: str, value: object, depth: int) -> object:
    if _CREDENTIAL_NAME.search(name) or name.lower() == "auth" or _is_key(name, value):
        return _LEFT_OUT
    if _HEADERS_NAME.search(name) and (headers := _as_headers(value)) is not None:
        value = {header: text for header, text in headers if _is_public_header(header, text)}
        return _without_keys(value, depth) or _LEFT_OUT
    if _QUERY_NAME.search(name) and isinstance(query := _parsed(value) if isinstance(value, str) else value, Mapping):
        return _without_keys(dict(_public_parameters(list(query.items()))), depth) or _LEFT_OUT
    return _without_keys(value, depth)


def _is_public_header(name: str, value: object) -> bool:
    """A gateway may want its key in a header of any name, but a short value such as `high` is a setting."""
    return bool(_PUBLIC_NAME.search(name)) or (len(str(value)) < MIN_SECRET_LENGTH and not is_secret_name(name))


def _is_pair_with_key(member: object) -> bool:
    return isinstance(member, list | tuple) and len(member) == 2 and _is_key(str(member[0]), member[1])


def _as_headers(value: object) -> list[tuple[str, object]] | None:
    """None for what is called a header but is none, such as the first line of a prompt."""
    if isinstance(value, Mapping):
        if value.keys() == {"name", "value"}:
            return [(str(value["name"]), value["value"])]
        return [(str(name), text) for name, text in value.items()]
    if isinstance(value, str):
        line = _HEADER_LINE.match(value)
        if line and ("-" in line[1] or _CREDENTIAL_NAME.search(line[1]) or _looks_random(line[2])):
            return [(line[1], line[2])]
        if (parsed := _parsed(value)) is not None:
            return _as_headers(parsed)
        return [] if _OPENS_COLLECTION.match(value.lstrip("\"'")) else None
    if not isinstance(value, list | tuple):
        return None
    found = [
        _as_headers({str(each[0]): each[1]} if isinstance(each, list | tuple) and len(each) == 2 else each)
        for each in value
        if each is not value
    ]
    return None if all(each is None for each in found) else [header for each in found for header in each or ()]


def _parsed(text: str) -> object:
    """A mapping or a list that was saved as JSON, or as Python prints it."""
    if _OPENS_COLLECTION.match(text):
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(text)
    return None


def _text_without_keys(text: str, depth: int) -> str:
    if depth <= _DEEPEST and (parsed := _parsed(text)) is not None:
        kept = _without_keys(parsed, depth + 1)
        return _masked(text if kept == parsed else json.dumps(kept, ensure_ascii=False, default=str))
    return _masked(re.sub(r"""\b(?:https?|wss?)://[^\s"'<>]+""", lambda url: _url_without_keys(url[0]), text))


def _url_without_keys(url: str) -> str:
    # The user part goes first, since a password with a slash in it would be taken for the host.
    if user := _USER_PART.match(url, url.index(":")):
        url = f"{url[: user.start()]}://{url[user.end() :]}"
    try:
        parts = urlsplit(url)
    except ValueError:
        return url
    cleaned = {}
    for part, text in (("query", parts.query), ("fragment", parts.fragment)):
        given = parse_qsl(text.replace("+", "%2B"), keep_blank_values=True)
        if (kept := _public_parameters(given)) != given:
            cleaned[part] = urlencode(kept, safe="/:,+")
    return parts._replace(**cleaned).geturl() if cleaned else url


def _public_parameters(given: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    # The dates and scopes beside a signature change with it.
    is_signed = any(_SIGNATURE_NAME.search(str(name)) for name, _ in given)
    return [
        (name, value)
        for name, value in given
        if _PUBLIC_NAME.search(str(name))
        or not (is_signed or is_secret_name(str(name)) or _is_secret_parameter(str(name), str(value or name)))
    ]


def _masked(text: str, known: Iterable[Span] = ()) -> str:
    pieces, done = [], 0
    for start, end in merged([*known, *_written_keys(text), *_in_encoded_urls(text)]):
        pieces += [text[done:start], MASK]
        done = end
    return "".join(pieces) + text[done:]


def _written_keys(text: str) -> Iterator[Span]:
    """Where keys stand that nobody has told us of."""
    yield from (match.span() for match in SECRET_SHAPE.finditer(text))
    if "@" in text:
        for user in _USER_PART.finditer(text):
            if user["password"]:
                yield user.span("password")
            if _could_be_key(user["user"]) and not (user["password"] and _is_a_name(user["user"])):
                yield user.span("user")
    if "=" in text or "/" in text:
        yield from _in_parameters(text)
    lowered = text.lower()
    if any(hint in lowered for hint in _HINTS):
        yield from ((match.end(1), match.end()) for match in LABELLED_KEY.finditer(text))
        yield from _after_labels(text)


def _in_parameters(text: str) -> Iterator[Span]:
    for found in _PARAMETER.finditer(text):
        name, value = found["name"], found["value"].rstrip(".:")
        # Only a URL makes a parameter of a word that follows `?` or `#` without a name.
        if name is None and not _IN_A_URL.search(text, max(found.start() - 200, 0), found.start()):
            continue
        # Code, too, has `;key=name`.
        if found["lead"] == ";" and _NAMES_SOMETHING.fullmatch(value):
            continue
        if _is_secret_parameter(unquote(name or ""), unquote(value)):
            yield found.start("value"), found.start("value") + len(value)


def _in_encoded_urls(text: str) -> Iterator[Span]:
    """A URL that is itself percent-encoded, as in a redirect."""
    for found in _ENCODED_URL.finditer(text):
        if any(_written_keys(unquote(unquote(found[0])))):
            yield found.span()


def _after_labels(text: str) -> Iterator[Span]:
    searched = 0
    for label in _LABEL.finditer(text):
        name, at = label["name"], label.end()
        if label["space"] and not name.startswith("--") and name != "Bearer":
            continue
        is_cookie = name.lower().endswith(("cookie", "cookies"))
        if at >= searched and (is_cookie or _HEADERS_NAME.search(name)) and (members := _COLLECTION.match(text, at)):
            searched = members.end()
            yield from _random_members(text, at, searched)
        if is_cookie:
            while at >= searched and (cookie := _COOKIE.match(text, at)):
                searched = at = cookie.end()
                if _fills_a_keys_place(cookie["value"]) and cookie["name"].lower() not in _COOKIE_ATTRIBUTES:
                    yield cookie.span("value")
        if not _may_name_a_key(name) or not (found := _LABELLED_VALUE.match(text, label.end(), label.end() + 8000)):
            continue
        # What looks like a scheme, such as `Basic`, may be the key itself, with more words behind it.
        for part in ("scheme", "value"):
            value = (found[part] or "").rstrip(" .:")
            if _is_key(name if part == "scheme" or not found["scheme"] or "auth" in name.lower() else "key", value):
                yield found.start(part), found.start(part) + len(value)
        if found["scheme"] and found["value"].endswith("=") and "auth" in name.lower() and at >= searched:
            # A scheme such as Digest has a list of parameters.
            searched = min(at + 2000, len(text)) if (end := text.find("\n", at, at + 2000)) < 0 else end
            yield from _random_members(text, at, searched)


def _random_members(text: str, start: int, end: int) -> Iterator[Span]:
    for member in _MEMBER.finditer(text, start, end):
        if _looks_random(member["value"]) and not _PUBLIC_NAME.search(member["name"] or ""):
            yield member.span("value")


@functools.lru_cache(maxsize=4096)
def _may_name_a_key(name: str) -> bool:
    return bool(_CREDENTIAL_NAME.search(name) or (_DOUBTFUL_NAME.search(name) and not _NOT_A_SECRET.search(name)))


def _is_key(name: str, value: object) -> bool:
    if not isinstance(value, str) or not _may_name_a_key(name) or _PUBLIC_NAME.search(name):
        return False
    if _CREDENTIAL_NAME.search(name):
        return _could_be_key(value)
    return _looks_random(value) and value.count(" ") <= 1


def _is_secret_parameter(name: str, value: str) -> bool:
    if _CREDENTIAL_NAME.search(name) or is_secret_name(name):
        return _fills_a_keys_place(value)
    if not _PUBLIC_NAME.search(name) and (_may_name_a_key(name) or name.lower() == "code"):
        return _could_be_key(value)
    return _looks_random(value) and not _PUBLIC_NAME.search(name) and " " not in value


def _fills_a_keys_place(value: str) -> bool:
    """Where nothing else can stand, even a word is a key. A reference to a variable is not."""
    return len(value) >= MIN_SECRET_LENGTH and not value.startswith("$")


def _could_be_key(value: str) -> bool:
    """For a value whose label says that it is one. Prose and code use such labels too, so words and names are not."""
    if len(value) < MIN_SECRET_LENGTH or _NAMES_SOMETHING.fullmatch(value) or value == MASK:
        return False
    return len(value) >= 2 * MIN_SECRET_LENGTH or any(map(str.isdigit, value)) or _looks_random(value)


def _is_a_name(user: str) -> bool:
    return len(user) < 2 * MIN_SECRET_LENGTH and not _looks_random(user)


def _looks_random(value: str) -> bool:
    """Whether much of it is neither words nor numbers, as a model's name or a date is."""
    runs = [run for run in _RUN.findall(value) if not _WORDS.fullmatch(run)]
    return sum(map(len, runs)) >= 12 or bool(_UUID.search(value))


@functools.lru_cache(maxsize=16)
def _finder(values: frozenset[str]) -> KeyFinder:
    return KeyFinder(key for value in values for key in keys_in(value))


def _in_environment() -> list[str]:
    return [os.environ[name] for name in os.environ if is_secret_name(name)]


def _in_env_file() -> list[str]:
    try:
        status = DEFAULT_ENV_FILE.stat()
    except OSError:
        return []
    return _read_env_file((status.st_ino, status.st_size, status.st_mtime_ns)) if DEFAULT_ENV_FILE.is_file() else []


@functools.lru_cache(maxsize=1)
def _read_env_file(_version: tuple[int, int, int]) -> list[str]:
    from nelcraft.base.env_file import written_values

    try:
        return [value for name, value in written_values(DEFAULT_ENV_FILE) if is_secret_name(name)]
    except NelcraftError:
        # No job gets its keys from such a file, and a launch says what is wrong with it.
        return []
