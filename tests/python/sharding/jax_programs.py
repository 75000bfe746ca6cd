"""Placing JAX's arrays on a mesh, and reading what was compiled for them."""

import contextlib
import re
from collections import Counter

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from sharding.cases import MERGED, SUMMED, assert_same
from support.dtypes import INEXACT


def entered(mesh):
    if AxisType.Explicit not in mesh.axis_types:
        return contextlib.nullcontext()
    return (jax.set_mesh if hasattr(jax, "set_mesh") else jax.sharding.use_mesh)(mesh)


def on(mesh, values, *spec):
    return jax.device_put(values, NamedSharding(mesh, P(*spec)))


def along(axis, name="x"):
    return () if axis in (None, SUMMED, MERGED) else (*[None] * axis, name)


def lies(array, mesh, *spec):
    return array.sharding.is_equivalent_to(NamedSharding(mesh, P(*spec)), array.ndim)


def sharded(mesh, case, operands, abstract=False):
    def place(x, spec):
        if abstract:
            return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=NamedSharding(mesh, P(*spec)))
        return on(mesh, x, *spec)

    return [place(x, along(o.axis)) for x, o in zip(operands, case.operands, strict=True)]


def trained(run, has_gradient=True):
    """Gives the results, and then gradients, for which the first result weighs itself."""

    def both_ways(*arrays):
        chosen = [i for i, x in enumerate(arrays) if has_gradient and x.dtype in INEXACT]
        if not chosen:
            return run(*arrays)

        def first(*moving):
            results = run(
                *map(dict(zip(chosen, moving, strict=True)).get, range(len(arrays)), arrays)
            )
            return results[0], results

        result, backward, results = jax.vjp(first, *(arrays[i] for i in chosen), has_aux=True)
        return *results, *backward(result)

    return both_ways


def count_collectives(program):
    kinds = (
        "all-gather|all-reduce|all-to-all|collective-permute|collective-broadcast|reduce-scatter"
    )
    return Counter(re.findall(rf" ({kinds})(?:-start)?\(", program.as_text()))


def compiled_and_run(function, arrays):
    """The results, and the kinds of collective in the program."""
    program = jax.jit(function).lower(*arrays).compile()
    return program(*arrays), set(count_collectives(program))


def assert_all_same(found, expected):
    for pair in zip(found, expected, strict=True):
        assert_same(*map(np.asarray, pair))
