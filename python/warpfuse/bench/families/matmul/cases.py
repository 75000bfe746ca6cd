"""A product as warpfuse and its peers spell it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from warpfuse.bench.case import TORCH, WARPFUSE, Case, Operands, Spellings
from warpfuse.bench.families.matmul.product import Product
from warpfuse.bench.frameworks import Framework
from warpfuse.bench.gradients import ThroughAutograd


def _matmul(xp: Any, a: Any, b: Any) -> Any:
    return xp.matmul(a, b)


def _einsum(xp: Any, a: Any, b: Any) -> Any:
    return xp.einsum("...mk,...kn->...mn", a, b)


def _route(wf: Any, a: Any, b: Any) -> str:
    return str(wf.matmul_plan(a, b).route)


MATMUL: Spellings = {"matmul": _matmul}
MATMUL_AND_EINSUM: Spellings = {**MATMUL, "einsum": _einsum}


def _factors(product: Product, make: Framework) -> Operands:
    return tuple(
        make.strided(
            make.normal((each.buffer_size,), product.dtype)[each.offset :], each.shape, each.strides
        )
        for each in (product.a, product.b)
    )


def _factors_and_gradient(product: Product, make: Framework) -> Operands:
    return *_factors(product, make), make.normal(product.result_shape, product.dtype)


def forward(name: str, product: Product, peers: Mapping[str, Spellings]) -> Case:
    return Case(
        name=name,
        make_operands=partial(_factors, product),
        spellings={WARPFUSE: MATMUL, **peers},
        least_bytes=product.least_bytes,
        dtype=product.dtype,
        terms=product.k,
        operations=product.operations,
        route=_route,
    )


def with_backward(name: str, product: Product) -> Case:
    """The product and both gradients, on PyTorch's tensors."""
    through_autograd: Spellings = {"matmul": ThroughAutograd(_matmul, trained=2)}
    gradient_terms = (product.multiplications // each.size for each in (product.a, product.b))
    return replace(
        forward(name, product, {}),
        make_operands=partial(_factors_and_gradient, product),
        spellings=dict.fromkeys((WARPFUSE, TORCH), through_autograd),
        least_bytes=3 * product.least_bytes,
        terms=(product.k, *gradient_terms),
        operations=3 * product.operations,
        route=None,  # there are three
    )
