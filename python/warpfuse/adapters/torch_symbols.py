"""Puts a call with PyTorch's symbolic sizes to the operator's checks, which take only numbers."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from warpfuse.arrays import Arrays, Options, Shape, dtype_of
from warpfuse.declaration import Operator

_SYMBOLS = (torch.SymInt, torch.SymFloat)
_MAX_GUESSES = 256


def result_dtypes(
    op: Operator,
    inputs: Arrays,
    shapes: list[Shape | None],
    options: Options,
    out_given: bool = False,
) -> list[str]:
    """Also checks the call, as if the inputs had these shapes."""
    errors = []
    for example_shapes, example_options in _examples(op, shapes, options):
        typed = _typed(inputs, example_shapes)
        try:
            results, _ = op.native.describe(typed, example_options, out_given)
            return [dtype for dtype, _ in results]
        except (ValueError, IndexError) as error:
            errors.append(error)
    raise errors[0]


def specialised_shapes(
    op: Operator, inputs: Arrays, shapes: list[Shape | None], options: Options
) -> list[Shape]:
    """The results' shapes, in a trace that then serves only the present sizes."""
    typed = _typed(inputs, shapes)
    results, _ = op.native.describe(*tree_map_only(torch.SymInt, int, (typed, options)))
    return [shape for _, shape in results]


def _typed(inputs: Arrays, shapes: list[Shape | None]) -> tuple[Any, ...]:
    pairs = zip(inputs, shapes, strict=True)
    return tuple(None if shape is None else (dtype_of(tensor), shape) for tensor, shape in pairs)


def _examples(op: Operator, shapes: list[Shape | None], options: Options) -> Iterator[Any]:
    """The shapes and options in numbers: one example, unless some size depends on data.

    Such a size is checked when the call runs. Until then, any guess that passes gives the dtypes.
    """
    call = tree_map(_example_of, (shapes, options))
    unknown = list(dict.fromkeys(str(x) for x in tree_leaves(call) if isinstance(x, _SYMBOLS)))
    if not unknown:
        yield call
        return
    # An unknown size most likely has to broadcast, or to equal another.
    sizes = dict.fromkeys([1, *(n for n in tree_leaves(call[0]) if isinstance(n, int))])
    for guess in itertools.islice(itertools.product(sizes, repeat=len(unknown)), _MAX_GUESSES):
        yield _substituted(call, dict(zip(unknown, guess, strict=True)))
    yield (
        [_ones(shape) for shape in shapes],
        tuple(
            _ones(value) if kind == "shape" else 1 if isinstance(value, _SYMBOLS) else value
            for value, (_, kind) in zip(options, op.options, strict=True)
        ),
    )


def _example_of(value: Any) -> Any:
    """The value that a symbol had when tracing began, if any. Reading it would specialise on it."""
    known = isinstance(value, _SYMBOLS) and value.node.hint is not None
    return value.node.hint if known else value


def _substituted(call: Any, values: dict[str, int]) -> Any:
    return tree_map(lambda x: values[str(x)] if isinstance(x, _SYMBOLS) else x, call)


def _ones(shape: Shape | None) -> Shape | None:
    return None if shape is None else [1] * len(shape)
