"""A call of a Matmul operator: its host operands, their layouts, and the check of its results."""

from dataclasses import dataclass, field

import numpy as np

import warpfuse as wf
from matmul import oracle
from matmul.bounds import magnitudes, relative_bound
from softmax.oracle import sum_to_shape
from support.dtypes import widen
from support.layouts import PACKED, place_each, poison_free_memory
from support.tolerances import assert_matches


def product_shape(a_shape, b_shape):
    batch = np.broadcast_shapes(a_shape[:-2], b_shape[:-2])
    return (*batch, *a_shape[-2:-1], *(b_shape[-1:] if len(b_shape) > 1 else ()))


def nans(shape, dtype):
    """For an output that must not be read, and must be written all over."""
    return np.full(shape, np.nan, dtype)


@dataclass
class Case:
    """`arrays` holds the inputs, and the old values of those outputs that the caller gives.

    With `exact`, every sum of terms is exact in float32, so only the last rounding is allowed.
    """

    arrays: dict
    layouts: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    exact: bool = False

    def __str__(self):
        shapes = {name: values.shape for name, values in self.arrays.items()}
        layouts = {name: layout for name, layout in self.layouts.items() if layout != PACKED}
        return f"{self.operator} of {self.dtype} {shapes} {self.options} {layouts}"

    @property
    def dtype(self):
        return next(iter(self.arrays.values())).dtype

    def place(self, backend):
        return place_each(backend, self.arrays, self.layouts)

    def call(self, placed):
        arrays = {name: each.array for name, each in placed.items()}
        results = getattr(wf, self.operator)(**arrays, **self.options)
        return results if isinstance(results, tuple) else (results,)

    def verify(self, backend, placed, results):
        """Returns the results' values."""
        found = []
        for name, result, (exact, bound) in zip(self.outputs, results, self.answers(), strict=True):
            if name in placed:
                assert result is placed[name].array
            assert backend.owns(result)
            values = placed[name].read() if name in placed else backend.read(result)
            assert values.dtype == self.dtype
            assert_matches(values, exact, None if self.exact else bound, f"{name} in {self}")
            found.append(values)
        return found

    def check(self, backend):
        placed = self.place(backend)
        new = [self.shape_of(name) for name in self.outputs if name not in placed]
        poison_free_memory(backend, [int(np.prod(shape)) * self.dtype.itemsize for shape in new])
        found = self.verify(backend, placed, self.call(placed))
        for name in placed.keys() - self.outputs:
            placed[name].assert_unchanged()
        return found

    def bound(self, depth):
        return relative_bound(self.dtype, depth, self.options.get("precision"))


class Forward(Case):
    operator = "matmul"
    outputs = ("out",)

    def shape_of(self, _):
        return product_shape(self.arrays["a"].shape, self.arrays["b"].shape)

    def answers(self):
        exact = oracle.matmul(**self.arrays, **self.options)
        if self.exact:
            return [(exact, None)]
        sizes = {name: magnitudes(values) for name, values in self.arrays.items()}
        scales = {name: abs(self.options[name]) for name in self.options.keys() - {"precision"}}
        return [(exact, self.bound(self.arrays["a"].shape[-1]) * oracle.matmul(**sizes, **scales))]

    def plan(self, placed):
        return wf.matmul_plan(**{name: each.array for name, each in placed.items()}, **self.options)


class Outer(Case):
    operator = "outer"
    outputs = ("out",)

    def shape_of(self, _):
        return self.arrays["x"].size, self.arrays["y"].size

    def answers(self):
        exact = oracle.outer(self.arrays["x"], self.arrays["y"])
        return [(exact, self.bound(1) * np.abs(exact))]


class Backward(Case):
    """A given gradient that np.broadcast_to has expanded expects the sum along those axes."""

    operator = "matmul_backward"
    outputs = ("grad_a", "grad_b")

    def shape_of(self, name):
        return self.arrays[name.removeprefix("grad_")].shape

    def answers(self):
        inputs = [self.arrays[name] for name in ("a", "b", "grad")]
        terms = inputs[2].size * inputs[0].shape[-1]
        exacts = oracle.matmul_backward(*inputs)
        sizes = exacts if self.exact else oracle.matmul_backward(*map(magnitudes, inputs))
        for name, exact, size in zip(self.outputs, exacts, sizes, strict=True):
            old = self.arrays.get(name, np.empty(exact.shape))
            distinct = [
                n if step or not old.size else 1
                for n, step in zip(old.shape, old.strides, strict=True)
            ]
            exact, size = (_sum_into(values, distinct) for values in (exact, size))
            depth = terms // max(exact.size, 1)
            if name in self.arrays and self.options.get("accumulate"):
                exact, size = exact + widen(old), size + magnitudes(old)
            yield np.broadcast_to(exact, old.shape), self.bound(depth) * size


def _sum_into(values, shape):
    return sum_to_shape(values.reshape((1,) * (len(shape) - values.ndim) + values.shape), shape)
