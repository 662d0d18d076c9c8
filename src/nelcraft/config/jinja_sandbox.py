"""A Jinja sandbox that also limits time and memory, since lint renders configs that anyone may have written."""

from collections.abc import Mapping, Sized
from typing import Any

from jinja2 import Undefined, nodes, pass_context
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from nelcraft.config.text import LimitError

MAX_WORK = 2_000_000

_PADDING = ("center", "ljust", "rjust", "zfill", "expandtabs", "indent", "batch", "slice")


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


class MeteredSandbox(ImmutableSandboxedEnvironment):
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
