"""A call of a Vector operator on host values, which any back end can be checked against."""

import numpy as np

import warpfuse as wf
from support import data
from support.dtypes import COMPLEXES, I64, INTEGERS, widen
from support.layouts import PACKED, Placed
from support.tolerances import assert_matches, summation_bound, working_roundoff
from vector import oracle
from warpfuse.caching import kept_property

# Each operator's array arguments.
ARGUMENTS = {
    "sum": ("x",),
    "inner": ("x", "y"),
    "dot": ("x", "y"),
    "weighted_inner": ("x", "y", "w"),
    "min": ("x",),
    "max": ("x",),
    "max_loc": ("x",),
    "abs_max_loc": ("x",),
    "cumsum": ("x",),
    "squared_norm": ("x",),
    "correlate": ("x", "y"),
    "multiply_and_add": ("x", "y"),
    "take": ("x", "indices"),
    "threshold_and_cluster": ("x",),
}
OPERATORS = tuple(ARGUMENTS)
SUMS = ("sum", "inner", "dot", "weighted_inner")
EXTREMES = ("min", "max", "max_loc", "abs_max_loc")
REDUCTIONS = (*SUMS, *EXTREMES)
ELEMENTWISE = ("squared_norm", "correlate", "multiply_and_add")
WITH_DTYPE = (*SUMS, "cumsum")
WITH_AXIS = tuple(name for name in OPERATORS if name not in ELEMENTWISE)
WITH_OUT = (*WITH_DTYPE, "min", "max", "squared_norm", "correlate", "take")

# Reading a larger input back, to see that it was not written, would take most of a test's time.
LARGEST_INPUT_READ_BACK = 2**15


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


class Case:
    """`exact` says that no arithmetic on these operands rounds, so no error is allowed for."""

    def __init__(self, name, *operands, exact=False, dtype=None, **options):
        self.name = name
        self.operands = operands
        self.exact = exact
        self.dtype = dtype
        self.options = options

    def __repr__(self):
        operands = ", ".join(f"{x.dtype}{list(x.shape)}" for x in self.operands)
        return f"{self.name}({operands}, dtype={self.dtype}, {self.options})"

    @kept_property
    def expected(self):
        return self._ask_oracle(self.operands, self.options)

    @property
    def result_dtypes(self):
        if self.dtype is not None:
            return (self.dtype,)
        return oracle.result_dtypes(self.name, *(x.dtype for x in self.operands))

    @kept_property
    def bound(self):
        """The error allowed in the first result before it is rounded to its dtype."""
        x, result = self.operands[0], self.result_dtypes[0]
        if self.name == "abs_max_loc" and x.dtype in COMPLEXES:
            return summation_bound(self.expected[0], 1, working_roundoff(x.dtype))
        if self.exact or result in INTEGERS or self.name not in (*WITH_DTYPE, *ELEMENTWISE):
            return None
        # Given magnitudes, each of these operators returns the sum of its terms' magnitudes.
        options = {k: abs(v) if k == "factor" else v for k, v in self.options.items()}
        (magnitudes,) = self._ask_oracle([np.abs(widen(x)) for x in self.operands], options)
        if self.name in ELEMENTWISE:
            return summation_bound(magnitudes, 1, working_roundoff(result))
        size = np.broadcast(*self.operands).size
        terms = size if self.name == "cumsum" else size // max(magnitudes.size, 1)
        roundoff = working_roundoff(result, *(x.dtype for x in self.operands))
        return summation_bound(magnitudes, terms, roundoff)

    def place(self, backend, layouts=PACKED):
        """Put the operands on a back end, in one layout or in one each."""
        if not isinstance(layouts, list):
            layouts = [layouts] * len(self.operands)
        return [Placed(backend, *pair) for pair in zip(self.operands, layouts, strict=True)]

    def place_output(self, backend, layout=PACKED):
        return Placed.output(backend, self.expected[0].shape, self.result_dtypes[0], layout)

    def call(self, backend, inputs, **more_options):
        """Run the operator on placed operands; its results come as a tuple."""
        options = self.options | more_options
        if self.dtype is not None:
            options["dtype"] = backend.dtype(self.dtype)
        return as_tuple(getattr(wf, self.name)(*(x.array for x in inputs), **options))

    def verify(self, backend, results):
        assert all(backend.owns(result) for result in results), f"{self} returned {results!r}"
        self._compare([backend.read(result) for result in results])

    def check(self, backend, layouts=PACKED, out_layout=None):
        """Place, call and verify. With `out_layout`, pass `out=` if the operator takes one."""
        inputs = self.place(backend, layouts)
        if self.name == "multiply_and_add":
            results = self.call(backend, inputs)
            self._verify_written(inputs.pop(0), results)
        elif out_layout is not None and self.name in WITH_OUT:
            out = self.place_output(backend, out_layout)
            results = self.call(backend, inputs, out=out.array)
            self._verify_written(out, results)
        else:
            results = self.call(backend, inputs)
            self.verify(backend, results)
        if max(x.size for x in self.operands) <= LARGEST_INPUT_READ_BACK:
            for placed in inputs:
                placed.assert_unchanged()
        return results

    def _ask_oracle(self, operands, options):
        with np.errstate(all="ignore"):
            results = getattr(oracle, self.name)(*operands, **options)
        return tuple(np.asarray(result) for result in as_tuple(results))

    def _verify_written(self, target, results):
        assert results[0] is target.array, f"{self} must return the array that it wrote"
        self._compare([target.read()])

    def _compare(self, results):
        assert tuple(result.dtype for result in results) == self.result_dtypes, self
        for place, (result, expected) in enumerate(zip(results, self.expected, strict=True)):
            bound = self.bound if place == 0 else None
            assert_matches(result, expected, bound, f"result {place} of {self}")


def typical_case(name, rng, shape, dtype, axis=-1, *, exact=False, **options):
    """An ordinary call of any operator on random operands of one shape."""
    generate = data.small_integers if exact else data.noise
    operands = [generate(rng, shape, dtype) for a in ARGUMENTS[name] if a in ("x", "y")]
    if name in WITH_AXIS:
        options["axis"] = axis
    match name:
        case "weighted_inner":
            operands.append((data.powers_of_two if exact else data.divisors)(rng, shape, dtype))
        case "take":
            length = operands[0].size if axis is None else shape[axis]
            operands.append(rng.integers(-length, max(length, 1), length, I64))
        case "multiply_and_add":
            options.setdefault("factor", 2 - 3j if dtype in COMPLEXES else -3)
        case "threshold_and_cluster":
            options = {"threshold": 2.5, "window": 5} | options
    return Case(name, *operands, exact=exact, **options)
