"""A matrix product as plain numbers: each operand's place in memory, and the work that it takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from math import prod

from warpfuse.bench.case import DTYPES, Shape


@dataclass(frozen=True)
class Operand:
    """A view of a flat buffer. Strides and offset count elements."""

    shape: Shape
    strides: Shape
    offset: int = 0
    layout: str = "row-major"  # in a word, for the reader

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def buffer_size(self) -> int:
        """The least that holds it."""
        axes = zip(self.shape, self.strides, strict=True)
        return self.offset + sum((size - 1) * stride for size, stride in axes) + 1


def dense_strides(shape: Shape, order: Sequence[int]) -> Shape:
    """Of an array whose axes lie in memory in this order, outermost first."""
    sizes = [shape[axis] for axis in order]
    return tuple(prod(sizes[order.index(axis) + 1 :]) for axis in range(len(shape)))


def row_major(*shape: int) -> Operand:
    return Operand(shape, dense_strides(shape, range(len(shape))))


def transposed(*shape: int) -> Operand:
    """Each matrix is stored by columns."""
    axes = range(len(shape))
    return Operand(shape, dense_strides(shape, [*axes[:-2], *axes[:-3:-1]]), layout="transposed")


def permuted(stored: Shape, axes: Sequence[int]) -> Operand:
    """As NumPy's `transpose(axes)` of a row-major array."""
    strides = row_major(*stored).strides
    return Operand(
        tuple(stored[axis] for axis in axes), tuple(strides[axis] for axis in axes), 0, "permuted"
    )


@dataclass(frozen=True)
class Product:
    """a @ b, by NumPy's rules."""

    a: Operand
    b: Operand
    dtype: str

    @property
    def batch(self) -> Shape:
        pairs = zip_longest(self.a.shape[-3::-1], self.b.shape[-3::-1], fillvalue=1)
        return tuple(map(max, pairs))[::-1]

    @property
    def m(self) -> int:
        return prod(self.a.shape[-2:-1])

    @property
    def k(self) -> int:
        return self.a.shape[-1]

    @property
    def n(self) -> int:
        return self.b.shape[-1] if len(self.b.shape) > 1 else 1

    @property
    def result_shape(self) -> Shape:
        return (*self.batch, *self.a.shape[-2:-1], *self.b.shape[1:][-1:])

    @property
    def multiplications(self) -> int:
        return prod(self.result_shape) * self.k

    @property
    def operations(self) -> int:
        """Real multiplications and additions."""
        return self.multiplications * (2 if DTYPES[self.dtype].real == self.dtype else 8)

    @property
    def least_bytes(self) -> int:
        return (self.a.size + self.b.size + prod(self.result_shape)) * DTYPES[self.dtype].size
