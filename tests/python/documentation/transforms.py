"""A cell of the support table under PyTorch or JAX: what to run, and what the oracle expects."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from documentation.calls import CALLS, operands, result_dtypes
from frameworks.catalogue import Example, differentiable, numbers
from frameworks.drivers import TorchDriver, of_chosen, pullback
from support.dtypes import C128, COMPLEXES, F64, widen
from warpfuse.caching import kept_property

_STEP = 2.0**-10
_FOURTH_ORDER_DIFFERENCE = {-2: 1 / 12, -1: -2 / 3, 1: 2 / 3, 2: -1 / 12}


@dataclass(frozen=True)
class Trial:
    function: Callable
    arguments: list
    expected: Callable
    """Gives each result's value and dtype. A transform that is refused never asks."""


class EagerAutograd(TorchDriver):
    """`backward` and dual tensors, which reach the kernels by another route than `torch.func`."""

    def __init__(self, device):
        super().__init__(device)
        self.vjp, self.jvp = self._vjp, self._jvp

    def _vjp(self, function, *primals):
        leaves = [x.requires_grad_() for x in primals]
        results = function(*leaves)
        options = {"create_graph": True, "materialize_grads": True}
        return results, lambda grads: self.torch.autograd.grad(results, leaves, grads, **options)

    def _jvp(self, function, primals, tangents):
        forward = self.torch.autograd.forward_ad
        with forward.dual_level():
            return forward.unpack_dual(function(*map(forward.make_dual, primals, tangents)))


class Point:
    """Operands, a direction for each that can move, and a cotangent for the first result."""

    def __init__(self, name, dtype):
        self.example, rng = CALLS[name], np.random.default_rng(1)
        self.operands = operands(self.example, dtype)
        self.chosen = differentiable(self.operands)
        self.directions = [
            numbers(*x.shape, real=x.dtype not in COMPLEXES)(rng, dtype).astype(x.dtype)
            for x in (self.operands[i] for i in self.chosen)
        ]
        self.dtypes = [x.dtype for x in self.directions]
        first, self.result_dtype = values(name, dtype, self.operands)[0]
        self.cotangent = numbers(*first.shape)(rng, self.result_dtype)

    def _slope(self, lib, *point):
        total = 0
        for steps, weight in _FOURTH_ORDER_DIFFERENCE.items():
            moved = list(point)
            for i, direction in zip(self.chosen, self.directions, strict=True):
                moved[i] = widen(point[i]) + steps * _STEP * widen(direction)
            total += weight / _STEP * self.example.expected(*moved)[0]
        return total

    @kept_property
    def tangent(self):
        return np.asarray(self._slope(None, *self.operands))

    @kept_property
    def gradients(self):
        return self.example.expected_gradients(self.operands, self.cotangent)

    @kept_property
    def curvatures(self):
        return Example("", self._slope, ()).expected_gradients(self.operands, self.cotangent)


_point = functools.cache(Point)


def _exact(name, dtype):
    """Differences are slow, so all dtypes of a kind share those of the widest."""
    return _point(name, C128 if dtype in COMPLEXES else F64)


def values(name, dtype, given):
    """The oracle's results, each with the dtype that it is rounded to."""
    exact = CALLS[name].expected(*given)
    return list(zip(exact, result_dtypes(name, dtype, exact), strict=True))


def _runner(driver, name):
    """Some operators write to an operand, which PyTorch's transforms forbid of their inputs."""
    if isinstance(driver, TorchDriver):
        return lambda *arrays: CALLS[name].run(*(x.clone() for x in arrays))
    return CALLS[name].run


def plain(_driver, name, dtype):
    given = operands(CALLS[name], dtype)
    return Trial(CALLS[name].run, given, lambda: values(name, dtype, given))


def _vmap(driver, name, dtype):
    first = operands(CALLS[name], dtype)
    second = [np.flip(x) if x.dtype == dtype != np.int32 else x for x in first]

    def expected():
        pairs = zip(values(name, dtype, first), values(name, dtype, second), strict=True)
        return [(np.stack([a, b]), rounded) for (a, rounded), (b, _) in pairs]

    batch = [np.stack(pair) for pair in zip(first, second, strict=True)]
    return Trial(driver.vmap(_runner(driver, name)), batch, expected)


def _grad(driver, name, dtype):
    point, own = _point(name, dtype), driver.own_convention
    return Trial(
        pullback(driver, _runner(driver, name), point.chosen),
        [own(point.cotangent), *point.operands],
        lambda: zip(map(own, _exact(name, dtype).gradients), point.dtypes, strict=True),
    )


def _jvp(driver, name, dtype):
    point = _point(name, dtype)
    count = len(point.operands)

    def tangent(*arrays):
        function = of_chosen(_runner(driver, name), point.chosen, arrays[:count])
        return driver.jvp(function, tuple(arrays[i] for i in point.chosen), arrays[count:])[1:]

    return Trial(
        tangent,
        [*point.operands, *point.directions],
        lambda: [(_exact(name, dtype).tangent, point.result_dtype)],
    )


def _second(driver, name, dtype):
    """Reverse over reverse. The cotangent's gradient is the tangent, even if the curvature is 0."""
    point, first = _point(name, dtype), _grad(driver, name, dtype)
    count, chosen = len(first.arguments), [0, *(1 + i for i in point.chosen)]

    def second(*arrays):
        gradients = of_chosen(lambda *x: [first.function(*x)], chosen, arrays[:count])
        return driver.vjp(gradients, *(arrays[i] for i in chosen))[1](arrays[count:])

    def expected():
        exact = _exact(name, dtype)
        curvatures = map(driver.own_convention, exact.curvatures)
        return [(exact.tangent, point.result_dtype), *zip(curvatures, point.dtypes, strict=True)]

    return Trial(second, [*first.arguments, *point.directions], expected)


TRIALS = {"grad": _grad, "2nd": _second, "jvp": _jvp, "vmap": _vmap}
