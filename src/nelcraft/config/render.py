"""Rendering a task command as the evaluator does, repeatedly until it stops changing.

Lint renders configs that anyone may have written, so the sandbox also limits time and memory.
"""

import re
from collections.abc import Iterator, Mapping, Sized
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from jinja2 import TemplateSyntaxError, Undefined, nodes, pass_context
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from nelcraft.config.spelling import did_you_mean
from nelcraft.config.text import UNKNOWN, Fault, LimitError, Text, is_known

MAX_PASSES = 20
_TAG_OPENING = re.compile(r"\{[{%#]")
# Marks travel through a rendering and say which text each part of the output came from.
_MARK = re.compile("\ue000(\\d+)\ue001")
MAX_WORK = 2_000_000

_PADDING = ("center", "ljust", "rjust", "zfill", "expandtabs", "indent", "batch", "slice")


@dataclass
class Rendering:
    text: Text
    faults: list[Fault] = field(default_factory=list)
    # Each `{{ }}` that printed `None`, placed where that `None` is placed.
    nones: list[Text] = field(default_factory=list)
    # Every version of the text, before each pass.
    templates: list[Text] = field(default_factory=list)


def render(template: Text, values: Mapping[str, Any]) -> Rendering:
    """What cannot be rendered is noted, and becomes UNKNOWN."""
    result = Rendering(template)
    sandbox = _MeteredSandbox(template.at().file)
    for _ in range(MAX_PASSES):
        if not _TAG_OPENING.search(result.text):
            return result
        result.templates.append(result.text)
        result.text = _RenderPass(sandbox, result).run(values)
    if len(result.faults) >= MAX_PASSES // 2:
        return result  # the passes went into taking out bad tags
    raise LimitError(f"{sandbox.file}: Jinja is still changing after {MAX_PASSES} passes; a block may refer to itself")


def _strings(value: object) -> Iterator[Text]:
    if isinstance(value, Text):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


class _RenderPass:
    def __init__(self, sandbox: "_MeteredSandbox", result: Rendering) -> None:
        self._sandbox = sandbox
        self._result = result
        self._template = result.text
        self._marked: list[object] = []

    def run(self, values: Mapping[str, Any]) -> Text:
        self._sandbox.undefined = self._undefined_class()
        self._sandbox.finalize = pass_context(lambda _context, value: self._printed(value))
        try:
            output = self._sandbox.render(self._with_marks(), values)
        except TemplateSyntaxError as error:
            return self._without_bad_tag(error)
        except LimitError:
            raise
        except (RecursionError, MemoryError, OverflowError):
            raise LimitError(f"{self._sandbox.file}: Jinja nests or grows without end; simplify it") from None
        except Exception as error:  # an expression can raise anything
            kind = "unchecked" if isinstance(error, SecurityError) else "jinja"
            self._note(kind, self._template.find("{{"), f"Jinja cannot render this text: {error}")
            return self._without_any_tag()
        return self._with_origins(output, values)

    def _note(self, kind: str, index: int, message: str) -> None:
        self._result.faults.append(Fault(kind, self._template.at(max(index, 0)), message))

    def _mark(self, value: object) -> str:
        self._marked.append(value)
        return f"\ue000{len(self._marked) - 1}\ue001"

    def _with_marks(self) -> str:
        parts, done = [], 0
        for _line, kind, token in self._sandbox.lex(self._template):
            start = max(self._template.find(token, done), done)
            done = start + len(token)
            if kind == "data":
                parts.append(self._mark(self._template.cut(start, done)))
            elif kind == "variable_begin":
                parts.append(self._mark(start))
            parts.append(token)
        return "".join(parts)

    def _printed(self, value: object) -> str:
        return self._mark([value]) + str(self._sandbox.spend(str(value)))

    def _with_origins(self, output: str, values: Mapping[str, Any]) -> Text:
        parts, tag = [self._template.cut(0, 0)], 0
        pieces = _MARK.split(output)
        for number, printed in zip(pieces[1::2], pieces[2::2], strict=True):
            marked = self._marked[int(number)] if int(number) < len(self._marked) else None
            if isinstance(marked, int):
                tag = marked
            elif isinstance(marked, Text) and marked == printed:
                parts.append(marked)
            else:
                parts.append(self._pasted(marked[0] if isinstance(marked, list) else printed, printed, tag, values))
        return Text.glue(parts)

    def _pasted(self, value: object, printed: str, tag: int, values: Mapping[str, Any]) -> Text:
        if value is None:
            self._result.nones.append(self._template.cut(tag, self._template.find("}}", tag) + 2))
        if isinstance(value, str) and not isinstance(value, Text) and " " in printed:
            # A filter such as `trim` gives a plain string; look for the block that it was cut from.
            value = next((block for block in _strings(dict(values)) if printed in block), value)
        if isinstance(value, Text) and (start := value.find(printed)) >= 0:
            site = self._template.origin(tag).pasted_at or self._template.at(tag)
            return value.cut(start, start + len(printed)).pasted(site)
        return self._template.stand_in(printed, tag)

    def _undefined_class(self) -> type[Undefined]:
        def report(undefined: Undefined) -> None:
            name, parent = str(undefined._undefined_name), undefined._undefined_obj
            if not is_known(parent):
                return
            use = re.search(rf"\{{[{{%][^}}]*?\b({re.escape(name)})\b", self._template)
            hint = did_you_mean(name, parent if isinstance(parent, dict) else ("config", "target"))
            self._note(
                "jinja", use.start(1) if use else 0, f"`{name}` is not defined for Jinja here, so the job fails{hint}"
            )

        def reporting(result: Any) -> Any:
            def method(self: Undefined, *_arguments: object) -> Any:
                report(self)
                return self if result is None else result

            return method

        class Reported(Undefined):
            __str__ = reporting(UNKNOWN)
            __bool__ = __eq__ = __ne__ = __lt__ = __gt__ = __contains__ = reporting(False)
            __iter__ = reporting(iter(()))
            __getitem__ = __call__ = __add__ = __mul__ = reporting(None)
            __hash__ = Undefined.__hash__

            def __getattr__(self, name: str) -> Any:
                if name.startswith("__"):
                    raise AttributeError(name)
                return self[name]

        return Reported

    def _without_bad_tag(self, error: TemplateSyntaxError) -> Text:
        """Report the tag, and take it out, so that the next pass can render the rest."""
        lines = self._template.split("\n")
        start = sum(len(line) + 1 for line in lines[: error.lineno - 1])
        end = start + len(lines[min(error.lineno, len(lines)) - 1])
        message = f"Jinja cannot parse this: {error.message}"
        if "end of comment" in message:
            message = (
                "`{#` opens a Jinja comment, even inside `raw`, because the text is rendered twice; "
                "for the length of a shell variable, use `wc`"
            )
        tags = list(re.finditer(r"\{\{(?:(?!\{\{).)*?\}\}|\{%.*?%\}|\{#.*?#\}|\{[{%#]", self._template))
        on_line = [tag for tag in tags if start <= tag.start() <= end]
        bad = next((tag for tag in [*on_line, *tags] if not self._parses(tag[0])), None)
        if bad is None:
            blocks = [tag for tag in tags if tag[0].startswith("{%") and tag.start() <= end]
            self._note("jinja", next(reversed(blocks or on_line), tags[0]).start(), message)
            return self._without_blocks() if blocks else self._without_any_tag()
        self._note("jinja", bad.start(), message)
        whole = re.compile(r"\{\{[^{}\n]*\}\}?|\{[{%#]").finditer(self._template, bad.start())
        return self._template.replaced(islice(whole, 1), "{" if bad[0] == "{#" else UNKNOWN)

    def _parses(self, tag: str) -> bool:
        try:
            if not (tag.startswith("{%") and tag.endswith("%}")):
                self._sandbox.compile(tag + " ")
        except TemplateSyntaxError:
            return False
        return True

    def _without_blocks(self) -> Text:
        block = r"\{%-?\s*(if|for)\b.*?\{%-?\s*end\1\s*-?%\}|\{%.*"
        return self._template.replaced(re.finditer(block, self._template), UNKNOWN)

    def _without_any_tag(self) -> Text:
        text = self._without_blocks()
        return text.replaced(re.finditer(r"\{\{.*?\}\}|\{[{%#]", text), UNKNOWN)


class _Metered(NodeTransformer):
    """Passes every loop and computed value through the `spend` filter, and each width through `spend_number`."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            node.iter = _through("spend", node.iter, nodes.Const(20))
        elif isinstance(node, nodes.Filter | nodes.Call):
            name = node.name if isinstance(node, nodes.Filter) else getattr(node.node, "attr", "")
            if name in _PADDING:
                node.args = [_through("spend_number", argument) for argument in node.args]
        is_computed = isinstance(node, nodes.Concat | nodes.Add) or (isinstance(node, nodes.Filter) and node.node)
        return _through("spend", node) if is_computed else node


def _through(name: str, node: nodes.Node, *arguments: nodes.Const) -> nodes.Filter:
    return nodes.Filter(node, name, list(arguments), [], None, None)


class _MeteredSandbox(ImmutableSandboxedEnvironment):
    """Raises LimitError once all its renderings together have done more than MAX_WORK."""

    intercepted_binops = frozenset(("*", "**"))

    def __init__(self, file: str) -> None:
        super().__init__(optimized=False)
        self.file = file
        self._work = 0
        self.filters["spend"] = pass_context(lambda _context, value, each=1: self.spend(value, each))
        self.filters["spend_number"] = pass_context(lambda _context, value: self._spend_number(value))
        del self.globals["lipsum"]

    def render(self, source: str, values: Mapping[str, Any]) -> str:
        tree = _Metered().visit(self.parse(source))
        return self.from_string(tree.set_environment(self)).render(values)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._charge(100)
        return self.spend(super().call(context, function, *args, **kwargs))

    def _spend_number(self, value: Any) -> Any:
        self._charge(abs(value) if isinstance(value, int) else 0)
        return value

    def spend(self, value: Any, each: int = 1) -> Any:
        sized = isinstance(value, Sized) and not isinstance(value, Undefined)
        self._charge(each * (len(value) + 1 if sized else 1))
        return value

    def _charge(self, work: int) -> None:
        self._work += work
        if self._work > MAX_WORK:
            raise LimitError(f"{self.file}: Jinja loops or grows beyond {MAX_WORK:,} steps; look for a runaway block")

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        for one, other in ((left, right), (right, left)):
            if isinstance(other, int) and isinstance(one, Sized):
                self._charge(len(one) * max(other, 0))
        if isinstance(left, int) and isinstance(right, int):
            self._charge(left.bit_length() * (abs(right) if operator == "**" else 1))
        return super().call_binop(context, operator, left, right)
