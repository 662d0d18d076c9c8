"""Model families, as families.toml describes them."""

import re
import tomllib
from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from nelcraft.base.locations import PACKAGE

Thinks = Literal["never", "always", "on request"]
# The most common switch, for a model whose family is unknown.
ENABLE_THINKING: dict[str, Any] = {"chat_template_kwargs": {"enable_thinking": True}}


class Family(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    model_types: list[str]
    # Two patterns that are searched in `name_words`. `brand` stands in for a model_type that is not known, and
    # `named` tells apart the releases that share one.
    brand: str = ""
    named: str = ""
    thinks: Thinks
    # The request fields that turn thinking on.
    switch: dict[str, Any] = {}
    tool_parser: str = ""
    reasoning_parser: str = ""
    # The family that the model really belongs to if its chat template shows that it never or always thinks.
    by_template: dict[Thinks, str] = {}
    # True if its own chat template does not list the tools, so that the model never learns of them.
    hides_tools: bool = False


_DATA = tomllib.loads((PACKAGE / "catalog" / "families.toml").read_text(encoding="utf-8"))
FAMILIES = {name: msgspec.convert(facts | {"name": name}, Family) for name, facts in _DATA.items()}


def name_words(name: str) -> str:
    """`Qwen3-Coder_FP8` becomes `qwen 3 coder fp 8`. A single letter keeps its number, as in `r1` or `k2`."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=\d)", " ", name.lower())
    return " ".join(re.findall(r"[a-z0-9]+", spaced))


def family_of(model_type: str | None, names: Sequence[str], template_thinks: Thinks | None = None) -> Family | None:
    """`names` are the model's own names without any folders above them, the most reliable first."""
    of_type = [family for family in FAMILIES.values() if _is_of_type(family, model_type, names)]
    for words in map(name_words, names):
        if named := next((family for family in of_type if family.named and re.search(family.named, words)), None):
            return named
    family = next((family for family in of_type if not family.named), None)
    if family and template_thinks in family.by_template:
        return FAMILIES[family.by_template[template_thinks]]
    return family


def _is_of_type(family: Family, model_type: str | None, names: Sequence[str]) -> bool:
    if model_type is None:
        return bool(family.brand) and any(re.search(family.brand, name_words(name)) for name in names)
    # GGUF writes `qwen3moe` for `qwen3_moe`.
    return re.sub("[_-]", "", model_type) in (known.replace("_", "") for known in family.model_types)
