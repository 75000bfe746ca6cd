"""A call of a Sparse operator: its host operands, their layouts, and the check of its result."""

import math
from dataclasses import dataclass, field

import numpy as np

import warpfuse as wf
from matmul.bounds import magnitudes
from sparse import oracle
from sparse.patterns import INDEX_NAMES, Pattern
from support import data
from support.dtypes import COMPLEXES, F32, F64, I32, promote, widen
from support.layouts import PACKED, Placed, place_each, poison_free_memory
from support.tolerances import ROUNDINGS_IN_A_TERM, assert_matches, working_roundoff
from warpfuse.compat import jax_sparse

VIEWS = {
    "A": lambda A: A,
    "A.T": lambda A: A.T,
    "A.H": lambda A: A.H,
    "A.conj()": lambda A: A.conj(),
}
# (format, view, planned): each reaches other kernels.
ROUTES = [
    (format, view, planned)
    for planned in (True, False)
    for format in INDEX_NAMES
    for view in ("A", "A.T")
]


def route_name(route):
    format, view, planned = route
    return f"{format}-{view}-{'planned' if planned else 'planless'}"


def relative_bound(dtype, terms):
    """For a sum in any order, as a share of its terms' magnitudes, before the last rounding."""
    # Each part of a complex product is a sum of two.
    additions = terms * (2 if dtype in COMPLEXES else 1)
    # The oracle's own sums are no better than a float64 kernel's.
    return (additions + ROUNDINGS_IN_A_TERM) * (working_roundoff(dtype) + working_roundoff(F64))


def build(backend, pattern, values, format="csr", index_dtypes=(I32, I32)):
    """A matrix on a back end, from host values."""
    indices = map(backend.array, pattern.indices(format, index_dtypes).values())
    return getattr(wf.sparse, format)(backend.array(values), *indices, pattern.shape)


class Inputs(dict):
    """Placed arrays by name, and the matrix that is built on them."""

    matrix = None


@dataclass
class Case:
    """`pattern` and arrays["data"] are A's as it is stored, and the operator gets `view` of it.

    With `exact`, every sum of terms is exact in float32, so only the last rounding is allowed.
    Without `planned`, the call goes to compat.jax_sparse. A layout for "out" gives the call one.
    """

    pattern: Pattern
    arrays: dict
    format: str = "csr"
    view: str = "A"
    planned: bool = True
    index_dtypes: tuple = (I32, I32)
    layouts: dict = field(default_factory=dict)
    exact: bool = False

    def __str__(self):
        route = route_name((self.format, self.view, self.planned))
        arrays = {name: f"{x.dtype}{list(x.shape)}" for name, x in self.arrays.items()}
        layouts = {name: layout for name, layout in self.layouts.items() if layout != PACKED}
        return f"{type(self).__name__} {route} {self.pattern} {arrays} {layouts}"

    @property
    def transposed(self):
        return self.view in ("A.T", "A.H")

    def viewed(self):
        """The pattern and the values that the operator sees."""
        values = widen(self.arrays["data"])
        return (
            self.pattern.T if self.transposed else self.pattern,
            values.conj() if self.view in ("A.H", "A.conj()") else values,
        )

    def place(self, backend):
        arrays = self.arrays | self.pattern.indices(self.format, self.index_dtypes)
        inputs = Inputs(place_each(backend, arrays, self.layouts))
        if "out" in self.layouts:
            inputs["out"] = Placed.output(backend, self.shape, self.dtype, self.layouts["out"])
        if self.planned:
            inputs.matrix = self.matrix_on(inputs)
        return inputs

    def matrix_on(self, inputs):
        stored = getattr(wf.sparse, self.format)(*self.stored(inputs), self.pattern.shape)
        return VIEWS[self.view](stored)

    def stored(self, inputs):
        return [inputs[name].array for name in ("data", *INDEX_NAMES[self.format])]

    def call(self, inputs):
        operands = [inputs[name].array for name in self.operands]
        if not self.planned:
            return self.run_without_plan(*self.stored(inputs), *operands)
        out = {"out": inputs["out"].array} if "out" in inputs else {}
        return self.run(inputs.matrix, *operands, **out)

    def verify(self, backend, inputs, result):
        """Returns the result's values."""
        assert backend.owns(result)
        if "out" in inputs:
            assert result is inputs["out"].array
        values = inputs["out"].read() if "out" in inputs else backend.read(result)
        assert values.dtype == self.dtype, str(self)
        pattern, stored = self.viewed()
        operands = [stored, *(self.arrays[name] for name in self.operands)]
        exact, bound = self.answer(pattern, *operands), None
        if not self.exact:
            sizes = self.answer(pattern, *map(magnitudes, operands))
            bound = relative_bound(self.dtype, self.terms(pattern)) * sizes
        assert_matches(values, exact, bound, str(self))
        return values

    def check(self, backend):
        inputs = self.place(backend)
        poison_free_memory(backend, [math.prod(self.shape) * self.dtype.itemsize])
        values = self.verify(backend, inputs, self.call(inputs))
        for name in inputs.keys() - {"out"}:
            inputs[name].assert_unchanged()
        return values


class Product(Case):
    """A @ x."""

    operands = ("x",)
    answer = staticmethod(oracle.matmul)

    @property
    def dtype(self):
        return promote(self.arrays["data"].dtype, self.arrays["x"].dtype)

    @property
    def shape(self):
        x = self.arrays["x"]
        batch = np.broadcast_shapes(self.arrays["data"].shape[:-1], x.shape[:-2])
        return (*batch, self.pattern.shape[self.transposed], *x.shape[1:][-1:])

    def terms(self, pattern):
        ones = np.ones((pattern.shape[1], 1)[: self.arrays["x"].ndim])
        return self.answer(pattern, np.ones(pattern.nnz), ones)

    def run(self, A, x, **out):
        return wf.sparse.matmul(A, x, **out) if out else A @ x

    def run_without_plan(self, *arrays):
        function = getattr(
            jax_sparse, f"{self.format}_{'spmv' if arrays[-1].ndim == 1 else 'spmm'}"
        )
        return function(*arrays, transpose=self.transposed, shape=self.pattern.shape)


class ProductFromTheLeft(Product):
    """x @ A."""

    answer = staticmethod(oracle.rmatmul)

    @property
    def shape(self):
        x = self.arrays["x"]
        batch = np.broadcast_shapes(self.arrays["data"].shape[:-1], x.shape[:-2])
        return (*batch, *x.shape[-2:-1], self.pattern.shape[not self.transposed])

    def terms(self, pattern):
        return self.answer(pattern, np.ones(pattern.nnz), np.ones(pattern.shape[0]))

    def run(self, A, x, **out):
        return wf.sparse.matmul(x, A, **out) if out else x @ A


class Sampled(Case):
    operands = ("u", "v")

    @property
    def dtype(self):
        return promote(self.arrays["u"].dtype, self.arrays["v"].dtype)

    @property
    def shape(self):
        batch = np.broadcast_shapes(*(self.arrays[name].shape[:-2] for name in self.operands))
        return (*batch, self.pattern.nnz)

    def answer(self, pattern, _, u, v):
        return oracle.sddmm(pattern, u, v)

    def terms(self, _):
        return self.arrays["u"].shape[-1]

    def run(self, A, u, v, **out):
        return wf.sparse.sddmm(A, u, v, **out)


class ToDense(Case):
    operands = ()
    answer = staticmethod(oracle.todense)

    @property
    def dtype(self):
        return self.arrays["data"].dtype

    @property
    def shape(self):
        return (*self.arrays["data"].shape[:-1], *self.viewed()[0].shape)

    def terms(self, pattern):
        return self.answer(pattern, np.ones(pattern.nnz))

    def run(self, A, **out):
        return A.todense(**out)

    def run_without_plan(self, *arrays):
        return getattr(jax_sparse, f"{self.format}_todense")(*arrays, shape=self.pattern.shape)


def stored_for(rng, pattern, route):
    """The pattern to store, so that the route's view of it has the rows of this one."""
    format, view, _ = route
    return (pattern.T if view == "A.T" else pattern).stored_as(format, rng)


def product(rng, stored, route=ROUTES[0], width=None, dtype=F32, *, exact=True, **options):
    """A product with a vector, or with `width` columns. With a plan, `out` is poisoned."""
    generate = data.small_integers if exact else data.noise
    depth = stored.shape[route[1] != "A.T"]
    x = generate(rng, (depth,) if width is None else (depth, width), dtype)
    arrays = {"data": generate(rng, (stored.nnz,), dtype), "x": x}
    options.setdefault("layouts", {"out": PACKED} if route[2] else {})
    return Product(stored, arrays, *route, exact=exact, **options)


def sampled(rng, stored, format="csr", depth=5, dtype=F32, *, exact=True):
    generate = data.small_integers if exact else data.noise
    u, v = (generate(rng, (side, depth), dtype) for side in stored.shape)
    arrays = {"data": np.ones(stored.nnz, dtype), "u": u, "v": v}
    return Sampled(stored, arrays, format, layouts={"out": PACKED}, exact=exact)


def densified(rng, stored, format="csr", dtype=F32, *, planned=True, exact=True):
    generate = data.small_integers if exact else data.noise
    arrays = {"data": generate(rng, (stored.nnz,), dtype)}
    layouts = {"out": PACKED} if planned else {}
    return ToDense(stored, arrays, format, planned=planned, layouts=layouts, exact=exact)
