"""Calls of the Softmax operators on host values, which any back end can be checked against."""

import math

import numpy as np

import warpfuse as wf
from softmax import bounds, oracle
from support import data
from support.dtypes import F32, F64
from support.layouts import PACKED, Placed, place_each, poison_free_memory
from support.tolerances import assert_matches
from warpfuse.caching import kept_property

# Reading a larger input back, to see that it was not written, would take most of a test's time.
LARGEST_INPUT_READ_BACK = 2**13


class Case:
    """What the two directions share. `operands` names the arrays that are given."""

    def __init__(self, operands, options):
        self.operands = {name: values for name, values in operands.items() if values is not None}
        self.options = options

    def __repr__(self):
        operands = ", ".join(
            f"{name}={x.dtype}{list(x.shape)}" for name, x in self.operands.items()
        )
        return f"{type(self).__name__}({operands}, {self.options})"

    def place(self, backend, layouts=PACKED):
        return place_each(backend, self.operands, layouts)

    def call(self, inputs, **more_options):
        """Run the operator on placed operands; its results come as a tuple."""
        return self.run(**{name: placed.array for name, placed in inputs.items()}, **more_options)

    def verify(self, backend, results):
        assert all(backend.owns(result) for result in results), f"{self} returned {results!r}"
        return self.compare([backend.read(result) for result in results])

    def compare(self, results):
        """Hold host arrays to the oracle's, and return them."""
        assert [result.dtype for result in results] == self.result_dtypes, self
        for place, result in enumerate(results):
            assert_matches(
                result, self.expected[place], self.bounds[place], f"result {place} of {self}"
            )
        if (mask := self.operands.get("mask")) is not None:
            dropped = ~oracle.kept_by(mask, results[0].shape) & (self.expected[0] == 0)
            assert not (dropped & (results[0] != 0)).any(), f"{self}: a masked entry is not 0"
        return results

    def _assert_unchanged(self, inputs):
        for name, placed in inputs.items():
            if self.operands[name].size <= LARGEST_INPUT_READ_BACK:
                placed.assert_unchanged()


class Forward(Case):
    def __init__(self, x, mask=None, biases=(), **options):
        named = dict(zip(("bias", "second_bias"), biases, strict=False))
        super().__init__({"x": x, "mask": mask, **named}, options)
        self.x, self.mask, self.biases = x, mask, tuple(biases)
        self.result_dtypes = [x.dtype]

    @kept_property
    def expected(self):
        with np.errstate(all="ignore"):
            return (oracle.softmax(self.x, self.mask, self.biases, **self.options),)

    @kept_property
    def bounds(self):
        with np.errstate(all="ignore"):
            return (bounds.softmax(*self.expected, self.x, self.mask, self.biases, **self.options),)

    def run(self, x, mask=None, bias=None, second_bias=None, out=None):
        biases = bias if second_bias is None else (bias, second_bias)
        return (wf.softmax(x, mask=mask, bias=biases, out=out, **self.options),)

    def check(self, backend, layouts=PACKED, out_layout=None):
        """Place, call and verify. `out` is laid out like x, unless it has a layout of its own."""
        inputs = self.place(backend, layouts)
        if out_layout is None:
            out_layout = layouts.get("x", PACKED) if isinstance(layouts, dict) else layouts
        out = Placed.output(backend, self.x.shape, self.x.dtype, out_layout)
        (result,) = self.call(inputs, out=out.array)
        assert result is out.array, f"{self} must return the array that it wrote"
        self._assert_unchanged(inputs)
        return self.compare([out.read()])

    def check_in_place(self, backend, layouts=PACKED, target="x"):
        inputs = self.place(backend, layouts)
        self.call(inputs, out=inputs[target].array)
        return self.compare([inputs[target].read()])

    def backward(self, grad):
        """The call that differentiates this one. Its y is the oracle's, rounded."""
        return Backward(
            grad,
            self.expected[0].astype(self.x.dtype),
            self.mask,
            [bias.shape for bias in self.biases],
            [bias.dtype for bias in self.biases],
            **{name: value for name, value in self.options.items() if name != "empty_rows"},
        )

    def check_both_ways(self, backend, rng, layouts=PACKED):
        self.check(backend, layouts)
        self.backward(data.noise(rng, self.x.shape, self.x.dtype)).check(backend, layouts)


class Backward(Case):
    """`exact` says that no arithmetic on these operands rounds, so no error is allowed for."""

    def __init__(self, grad, y, mask=None, bias_shapes=(), bias_dtypes=(), exact=False, **options):
        super().__init__(
            {"grad": grad, "y": y, "mask": mask}, {"bias_shapes": bias_shapes} | options
        )
        self.bias_dtypes = bias_dtypes
        self.exact = exact
        self.result_dtypes = [y.dtype, *(bias_dtypes or [y.dtype] * len(bias_shapes))]

    @kept_property
    def expected(self):
        with np.errstate(all="ignore"):
            return oracle.softmax_backward(**self.operands, **self.options)

    @kept_property
    def bounds(self):
        if self.exact:
            return [None] * len(self.expected)
        with np.errstate(all="ignore"):
            return bounds.softmax_backward(**self.operands, **self.options)

    def run(self, grad, y, mask=None):
        dtypes = [dtype.name for dtype in self.bias_dtypes]
        return wf.softmax_backward(grad, y, mask=mask, bias_dtypes=dtypes, **self.options)

    def check(self, backend, layouts=PACKED):
        inputs = self.place(backend, layouts)
        pairs = zip(self.expected, self.result_dtypes, strict=True)
        poison_free_memory(backend, [exact.size * dtype.itemsize for exact, dtype in pairs])
        results = self.verify(backend, self.call(inputs))
        self._assert_unchanged(inputs)
        return results


def scores_with_heavy_ends(rng, shape, dtype, axis=-1, scale=1.0):
    """Noise, but with much of each row's weight at its two ends.

    Those are what a kernel may drop or count twice, and else in a long row they would weigh less
    than a rounding.
    """
    x = data.noise(rng, shape, F64)
    if (length := shape[axis]) > 16:
        np.moveaxis(x, axis, 0)[[0, -1]] += math.log(length) / scale
    return x.astype(dtype)


def typical_case(rng, shape, dtype, mask=None, biases=(), bias_dtype=None, **options):
    """A forward call on random operands. `mask` and `biases` give their shapes."""
    return Forward(
        scores_with_heavy_ends(rng, shape, dtype, options.get("axis", -1), options.get("scale", 1)),
        None if mask is None else data.random_mask(rng, mask),
        [data.noise(rng, bias, bias_dtype or dtype) for bias in biases],
        **options,
    )


def attention_case(rng, n, heads, s, dtype, **options):
    """Scores as protein models have them: a mask over keys, and a bias that the n rows share."""
    shape = (n, heads, s, s)
    return typical_case(rng, shape, dtype, (n, 1, 1, s), [(1, *shape[1:])], scale=0.3, **options)


def exact_backward(rng, shape, dtype, mask=None, bias_shapes=(), **options):
    """Small integers, whose sums are exact in any order: no term can be lost in the rounding."""
    return Backward(
        data.small_integers(rng, shape, dtype),
        data.powers_of_two(rng, shape, dtype),
        None if mask is None else data.random_mask(rng, mask),
        bias_shapes,
        [F32] * len(bias_shapes),
        exact=True,
        **options,
    )
