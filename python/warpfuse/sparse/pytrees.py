"""A matrix as a tree of arrays, which is how `jit`, `vmap` and `export` take it as an argument.

Leaves may come back as anything at all, so nothing here checks them.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from warpfuse.sparse.matrix import Matrix
from warpfuse.sparse.pattern import PLAN_NAMES, Pattern

Static = tuple[Any, ...]


class Node(NamedTuple):
    kind: type
    split: Callable[[Any], tuple[dict[str, Any], Static]]
    """Gives the children, by their attributes' names, and the rest."""
    unflatten: Callable[[Static, Iterable[Any]], Any]

    def flatten(self, node: Any) -> tuple[list[Any], Static]:
        children, static = self.split(node)
        return list(children.values()), static

    def flatten_with_keys(self, key: Callable[[str], Any], node: Any) -> tuple[list[Any], Static]:
        children, static = self.split(node)
        return [(key(name), child) for name, child in children.items()], static


def _split_matrix(matrix: Matrix) -> tuple[dict[str, Any], Static]:
    children = {"_values": matrix._values, "_pattern": matrix._pattern}
    return children, (matrix._transposed, matrix._conjugated)


def _split_pattern(pattern: Pattern) -> tuple[dict[str, Any], Static]:
    """Both plans: a trace could not keep one that it made, and the tree must not change later."""
    planned = (False, True) if pattern.is_concrete else pattern.given_plans
    children = {"rows": pattern.rows, "columns": pattern.columns}
    children |= {PLAN_NAMES[transpose]: pattern.plan_for(transpose) for transpose in planned}
    return children, (*pattern.options, pattern.padded, planned)


def _join_pattern(static: Static, children: Iterable[Any]) -> Pattern:
    format, shape, survey, padded, planned = static
    rows, columns, *plans = children
    return Pattern(format, shape, survey, padded, rows, columns, dict(zip(planned, plans)))  # noqa: B905 (Dynamo)


NODES = (
    Node(Matrix, _split_matrix, lambda static, children: Matrix(*children, *static)),
    Node(Pattern, _split_pattern, _join_pattern),
)
