"""The settings that a run recorded. Every one of them is compared, unless its reader lists it as harmless."""

import json
import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from nelcraft.base.redaction import is_secret_name, without_keys
from nelcraft.model.fields import leaves

# A difference of kind "server" is only shown. Any other makes a comparison INVALID. "version" is the harness's,
# "tasks" is for the data set and its scoring, "anchors" for the opponents in a rating, and "setup" for all the rest.
# "template" is for a setting whose whole effect shows in the text of the prompts.
Kind = Literal["sampling", "prompt", "template", "tasks", "judge", "anchors", "version", "setup", "server"]


class Setting(NamedTuple):
    kind: Kind
    value: str


# By where they were recorded, such as "request", and then by name. Between two runs that have the same record, a
# name that one of them lacks is unset there. A record that only one of them has is "not checked".
Settings = dict[str, dict[str, Setting]]
UNSET = "unset"
# The names under which programs take the limit on output tokens.
TOKEN_LIMITS = ("max_tokens", "max_new_tokens", "max_gen_toks", "max_output_tokens", "max_completion_tokens")

# By the last part of a setting's name: the values that do what leaving it out does.
_NEUTRAL: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("top_p", "typical_p", "repetition_penalty", "repeat_penalty", "length_penalty"), (1,)),
    **dict.fromkeys(("n", "best_of", "num_beams", "num_choices", "repeats"), (1,)),
    **dict.fromkeys(("min_p", "presence_penalty", "frequency_penalty", "min_tokens", "min_new_tokens"), (0,)),
    **dict.fromkeys(("case_sensitive", "ignore_eos", "truncation", "truncate", "fewshot_as_multiturn"), (False,)),
    **dict.fromkeys(("dtype", "kv_cache_dtype"), ("auto",)),
    "top_k": (-1, 0),
    "target_delimiter": (" ",),
    "fewshot_delimiter": ("\n\n",),
}
_PLAIN_NUMBER = re.compile(r"-?\d{1,15}(?:\.\d+)?")
# Greedy decoding takes the likeliest token whatever these say.
_UNUSED_WHEN_GREEDY = ("top_p", "top_k", "min_p", "typical_p", "do_sample")


def recorded(
    tree: object, kind: Kind = "setup", *, kinds: Mapping[str, Kind] | None = None, ignored: Collection[str] = ()
) -> dict[str, Setting]:
    """Every value in nested mappings, by its dotted name. Secrets and null values are left out.

    `kinds` and `ignored` hold patterns such as `judge.*`. The first pattern that matches gives a setting its kind.
    """
    tree = without_keys(tree)
    found = leaves(tree) if isinstance(tree, Mapping) else [("", tree)]
    texts = ((name, _as_text(value)) for name, value in found if value not in (None, "", [], ()))
    return {
        name: Setting(next((k for pattern, k in (kinds or {}).items() if fnmatchcase(name, pattern)), kind), text)
        for name, text in texts
        if not is_secret_name(name) and not any(fnmatchcase(name, pattern) for pattern in ignored)
    }


def has_same_effect(name: str, ours: str, theirs: str, greedy: bool = False) -> bool:
    """Whether two values of a setting differ only in how they are written. `greedy` says that both runs were."""
    # Version 1.10 is not version 1.1.
    if ours == theirs or "version" in name or "build" in name:
        return ours == theirs
    last = name.rpartition(".")[2]
    values = _meaning(ours), _meaning(theirs)
    neutral = (0,) if greedy and last == "temperature" else _NEUTRAL.get(last, ())
    is_unused = greedy and last in _UNUSED_WHEN_GREEDY
    return is_unused or values[0] == values[1] or all(value == UNSET or value in neutral for value in values)


def _meaning(text: str) -> object:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if _PLAIN_NUMBER.fullmatch(text):
        return float(text)
    return _template_tokens(text) if "{{" in text or "{%" in text else text


def _template_tokens(template: str) -> object:
    """Without comments, the kind of quotes, and the spaces inside tags."""
    # Imported late, since few runs differ in a template.
    from jinja2 import Environment, TemplateError

    try:
        tokens = list(Environment(keep_trailing_newline=True).lex(template))
    except TemplateError:
        return template
    return [
        (kind, text[1:-1] if kind == "string" else "" if kind.endswith(("_begin", "_end")) else text)
        for _, kind, text in tokens
        if kind != "whitespace" and not kind.startswith("comment") and text
    ]


def _as_text(value: object) -> str:
    """1 and 1.0 are the same setting."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False, sort_keys=True)
