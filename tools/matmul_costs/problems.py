"""Prints products to time, one a line: python problems.py SEED COUNT

They are drawn like the benchmark's sweep, with their gradients' products, and joined by larger ones
and by options that the sweep lacks. Seed 0 is the sweep's own: keep it out of a fit.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from random import Random

from warpfuse.bench.families.matmul.product import Operand, Product, row_major, transposed
from warpfuse.bench.families.matmul.sweep import random_operand, random_product, random_size

NUMPY_NAMES = {
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "c64": "complex64",
    "c128": "complex128",
}
MOST_LARGE_OPERATIONS = {"f16": 3e11, "bf16": 3e11}
MOST_LARGE_ELEMENTS = 2**27


def line(
    dtype: str, views: list[Operand], conjugated: int | None = None, options: str = "exact 0"
) -> str:
    """`views` are a, b and out."""
    words: list[object] = [NUMPY_NAMES[dtype], options]
    for i, view in enumerate(views):
        words += [view.offset, int(i == conjugated and dtype[0] == "c"), len(view.shape)]
        words += [number for axis in zip(view.shape, view.strides, strict=True) for number in axis]
    return " ".join(map(str, words))


def turned(view: Operand) -> Operand:
    shape, strides = ((*axes[:-2], axes[-1], axes[-2]) for axes in (view.shape, view.strides))
    return replace(view, shape=shape, strides=strides)


def as_matrices(product: Product) -> list[Operand]:
    a, b = (
        replace(view, shape=(1, *view.shape), strides=(0, *view.strides))
        if len(view.shape) == 1
        else view
        for view in (product.a, product.b)
    )
    b = turned(b) if len(product.b.shape) == 1 else b
    return [a, b, row_major(*product.batch, product.m, product.n)]


def with_gradients(product: Product) -> Iterator[str]:
    a, b, out = as_matrices(product)
    grad_a, grad_b = (
        (transposed if view.layout == "transposed" else row_major)(*view.shape) for view in (a, b)
    )
    yield line(product.dtype, [a, b, out])
    yield line(product.dtype, [out, turned(b), grad_a], conjugated=1)
    yield line(product.dtype, [turned(a), out, grad_b], conjugated=0)


def large_product(random: Random, dtype: str) -> Product:
    while True:
        batch = [random_size(random, 1024)] * (random.random() < 0.4)
        m, k, n = (random_size(random, random.choice((2**13, 2**13, 2**17))) for _ in range(3))
        shapes = (*batch, m, k), (*batch, k, n)
        a, b = (random_operand(random, shape) for shape in shapes)
        product = Product(a, b, dtype)
        elements = a.buffer_size + b.buffer_size + row_major(*product.result_shape).size
        most = MOST_LARGE_OPERATIONS.get(dtype, 2e10)
        if most / 1000 < product.operations < most and elements < MOST_LARGE_ELEMENTS:
            return product


def with_options(random: Random, product: Product) -> str:
    a, b, out = as_matrices(product)
    if random.random() < 0.3:
        out = random_operand(random, out.shape)
    precision = "tf32" if product.dtype in ("f32", "c64") and random.random() < 0.5 else "exact"
    return line(product.dtype, [a, b, out], options=f"{precision} {int(random.random() < 0.2)}")


def main(seed: int, count: int) -> None:
    random = Random(seed)
    for index in range(count):
        product = random_product(seed, index)
        print(*with_gradients(product), sep="\n")
        if seed != 0:
            other = large_product(random, product.dtype) if index % 4 else product
            print(with_options(random, other))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
