"""A forward call and its backward call on host values, to check any back end against."""

import numpy as np
import pytest

import warpfuse as wf
from pair_attention import oracle
from pair_attention.bounds import Bounds
from softmax import cases as softmax_cases
from support import data
from support.dtypes import BF16, F32, REALS
from support.layouts import PACKED, Placed, poison_free_memory
from support.tolerances import assert_matches
from warpfuse.caching import kept_property

BIASES = ("bias", "second_bias")
RESULTS = ("out", "grad_q", "grad_k", "grad_v", "grad_bias", "grad_second_bias")

each_dtype = pytest.mark.parametrize("dtype", REALS, ids=str)
# On a GPU, one runs on tensor cores and the other does not.
each_width = pytest.mark.parametrize("dtype", [BF16, F32], ids=str)


class Case(softmax_cases.Case):
    """`operands` are what the operators get. The oracle gets them too, unless they are spoiled."""

    def __init__(self, q, k, v, grad, mask=None, biases=(), scores=None, **options):
        terms = dict(zip(BIASES, biases, strict=False))
        super().__init__({"q": q, "k": k, "v": v, "grad": grad, "mask": mask, **terms}, options)
        self.q, self.k, self.v, self.grad = q, k, v, grad
        self.mask, self.biases, self.scores = mask, tuple(biases), scores
        self.result_dtypes = [q.dtype] * 4 + [bias.dtype for bias in biases]

    def but(self, **changes):
        own = {name: getattr(self, name) for name in ("q", "k", "v", "grad", "mask", "biases")}
        return Case(**own | self.options | changes)

    def spoil(self, name, where, garbage=(np.nan, np.inf, -np.inf)):
        """Put values that must have no effect in an operand."""
        values = self.operands[name]
        spoiled = np.resize(np.array(garbage, values.dtype), values.shape)
        self.operands[name] = np.where(where, spoiled, values)

    @kept_property
    def exact(self):
        factors = self.q, self.k, self.v
        return oracle.Attention(
            *factors, self.mask, self.biases, **self.options, scores=self.scores
        )

    @kept_property
    def expected(self):
        with np.errstate(all="ignore"):
            return self.exact.out, *self.exact.gradients(self.grad)

    def keywords(self, mask=None, bias=None, second_bias=None):
        return {"mask": mask, "bias": bias if second_bias is None else (bias, second_bias)} | (
            self.options
        )

    def run(self, q, k, v, grad, bias_grads=True, saved=lambda *arrays: arrays, **terms):
        """The result and then the gradients. `saved` may move what passes between the calls."""
        keywords = self.keywords(**terms)
        out, state = wf.pair_bias_attention(q, k, v, return_state=True, **keywords)
        arguments = grad, q, k, v, *saved(out, state)
        return out, *wf.pair_bias_attention_backward(*arguments, bias_grads=bias_grads, **keywords)

    def verify(self, backend, results, names=RESULTS):
        """Hold the named results to the oracle's. Gives host copies of all."""
        assert all(backend.owns(result) for result in results), f"{self} returned {results!r}"
        found = [backend.read(result) for result in results]
        assert [result.dtype for result in found] == self.result_dtypes, self
        self.compare({name: x for name, x in named(found).items() if name in names}, backend.on_gpu)
        return found

    def compare(self, found, on_gpu):
        """`found` has host arrays by name, and "out" among them."""
        with np.errstate(all="ignore"):
            model = Bounds(self.exact, self.q.dtype, on_gpu, self.scores is not None)
            bounds = [model.out()]
            if len(found) > 1:
                bounds += model.gradients(self.grad, found["out"])
        for name, result in found.items():
            place = RESULTS.index(name)
            exact = self.expected[place] if place else self.exact.out
            assert_matches(result, exact, bounds[place], f"{name} of {self}")
            must_be_zero = (bounds[place] == 0) & (exact == 0)
            assert not (must_be_zero & (result != 0)).any(), f"{name} of {self} is not exactly 0"

    def check(self, backend, layouts=PACKED, names=RESULTS):
        """Place, call both ways and verify. `layouts` may also name "out" and "state"."""
        inputs = self.place(backend, layouts)

        def saved(*results):
            moved = [
                Placed(backend, backend.read(result), layout_of(name, layouts)).array
                for name, result in zip(("out", "state"), results, strict=True)
            ]
            self._poison(backend, "q", "k", "v", *BIASES)
            return moved

        self._poison(backend, "grad")
        results = self.verify(backend, self.call(inputs, saved=saved), names)
        self._assert_unchanged(inputs)
        return results

    def check_forward(self, backend, layouts=PACKED):
        """Without a state, into an `out` that holds poison."""
        inputs = {name: x.array for name, x in self.place(backend, layouts).items()}
        q, k, v, _ = (inputs.pop(name) for name in ("q", "k", "v", "grad"))
        out = Placed.output(backend, self.grad.shape, self.q.dtype, layout_of("out", layouts))
        returned = wf.pair_bias_attention(q, k, v, out=out.array, **self.keywords(**inputs))
        assert returned is out.array, f"{self} must return the array that it wrote"
        found = out.read()
        self.compare({"out": found}, backend.on_gpu)
        return found

    def _poison(self, backend, *like):
        sizes = [self.operands[name].nbytes for name in like if name in self.operands]
        poison_free_memory(backend, sizes)


def named(results):
    return dict(zip(RESULTS, results, strict=False))


def layout_of(name, layouts):
    return layouts.get(name, PACKED) if isinstance(layouts, dict) else layouts


def normal(rng, shape, dtype):
    """Of size 1: with smaller inputs attention is nearly uniform, which hides a wrong layout."""
    return np.asarray(rng.standard_normal(shape)).astype(dtype)


def random_case(rng, batch, sizes, dtype, mask=None, biases=(), bias_dtype=None, **options):
    """`sizes` counts queries, keys and channels. `mask` and `biases` give their shapes."""
    queries, keys, width = sizes
    q, k, v, grad = (normal(rng, (*batch, n, width), dtype) for n in (queries, keys, keys, queries))
    mask = None if mask is None else data.random_mask(rng, mask)
    terms = [normal(rng, shape, bias_dtype or dtype) for shape in biases]
    return Case(q, k, v, grad, mask, terms, **options)


def pair_case(rng, rows, heads, sizes, dtype, **options):
    """As protein models have it: each row has a mask over keys, and the rows share a bias."""
    queries, keys, _ = sizes
    mask, bias = (rows, 1, 1, keys), (1, heads, queries, keys)
    case = random_case(rng, (rows, heads), sizes, dtype, mask, [bias], **options)
    # These keys are the ones that a kernel may drop or count twice.
    case.mask[0, ..., :1] = case.mask[0, ..., -1:] = True
    return case
