"""Two JAX primitives serve every operator: the call, and its derivative.

The derivative is a linear map that can only be transposed, which runs the gradient rule. Unlike a
`custom_vjp`, this lets `grad(vmap(f))` batch first, so that a shared operand's gradient is summed
inside a kernel instead of being stored for each example. A bilinear operator needs only the
call, which is its own derivative and can be transposed for either factor.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from warpfuse.adapters import jax_ffi, jax_sharding, transforms
from warpfuse.adapters.jax_ffi import CustomCall
from warpfuse.arrays import Array, Arrays, Options, Views, dtype_of, is_complex, is_differentiable
from warpfuse.declaration import Operator
from warpfuse.rules import Bilinear, Pullback, Transpose

_VIEWS = Views(
    broadcast_to=jnp.broadcast_to,
    moveaxis=jnp.moveaxis,
    astype=lambda x, dtype: x.astype(jax.dtypes.canonicalize_dtype(dtype)),
    constant=lambda _like, value, dtype: jnp.asarray(value, jax.dtypes.canonicalize_dtype(dtype)),
    stack=jnp.stack,
)

_call = Primitive("warpfuse")
_call.multiple_results = True
_derivative = Primitive("warpfuse_derivative")
_derivative.multiple_results = True


@dataclass(frozen=True, eq=False)
class _Record:
    op: Operator
    wanted: tuple[int, ...]
    """The inputs whose tangents follow the saved arrays among the derivative's operands."""
    pullback: Pullback


def bind(op: Operator, inputs: Arrays, options: Options) -> Arrays:
    """The results, and then the new values of what the operator updates."""
    jax_ffi.describe(op, inputs, options)
    call, operands = CustomCall.of(op, inputs, options), [x for x in inputs if x is not None]
    types = list(map(jax.typeof, operands))
    if any(map(jax_sharding.is_explicitly_sharded, types)):
        return tuple(jax_sharding.over_explicit_axes(bind, call, tuple(types))(*operands))
    return tuple(_call.bind(*_varying_alike(operands, types), call=call))


def _varying_axes(kind: Any) -> frozenset[Any]:
    return frozenset(kind.mat.varying if hasattr(kind, "mat") else kind.vma)


def _varying_alike(operands: list[Array], types: list[Any]) -> list[Array]:
    """Under `shard_map`, this is what sums a replicated operand's gradient over the devices."""
    varying = list(map(_varying_axes, types))
    for i, own in enumerate(varying):
        if missing := tuple(frozenset().union(*varying) - own):
            operands[i] = (
                jax.lax.pcast(operands[i], missing, to="varying")
                if hasattr(jax.lax, "pcast")
                else jax.lax.pvary(operands[i], missing)
            )
    return operands


@lru_cache(maxsize=1024)
def _compiled(call: CustomCall) -> Any:
    def run(*operands: Array) -> Any:
        is_traced = not jax.config.jax_disable_jit
        return _call.bind(*operands, call=call) if is_traced else call.emit(*operands)

    return jax.jit(run)


def _result_types(*operands: Any, call: CustomCall) -> list[Any]:
    results, _ = jax_ffi.describe(call.op, call.spread(operands), call.options)
    like = operands[0]
    whole = jax.sharding.NamedSharding(like.sharding.mesh, jax.sharding.PartitionSpec())
    return [like.update(r.shape, r.dtype, weak_type=False, sharding=whole) for r in results]


def _as_arrays(values: Sequence[Any]) -> Arrays:
    """A transform hands its rules the caller's Python numbers and NumPy arrays as they came."""
    return tuple(None if x is None else jnp.asarray(x) for x in values)


def _batch(operands: Arrays, axes: Sequence[int | None], *, call: CustomCall) -> Any:
    results = transforms.run_batched(
        call.op,
        lambda inputs, options: bind(call.op, inputs, options),
        call.spread(_as_arrays(operands)),
        call.spread(axes),
        call.options,
        _VIEWS,
    )
    return results, [0] * len(results)


def _linearise(operands: Arrays, tangents: Arrays, *, call: CustomCall) -> Any:
    operands, op = _as_arrays(operands), call.op
    with_state = replace(call, options=transforms.with_state(op, call.options))
    results = _call.bind(*operands, call=with_state)
    moving = call.spread([None if isinstance(t, ad.Zero) else t for t in tangents])
    if op.factors:
        return results, [_bilinear_tangent(call, operands, moving, results[0])]
    needed = tuple(t is not None for t in moving)
    wanted = tuple(map(op.input_names.index, transforms.wanted_inputs(op, needed)))
    types = [jax.typeof(result).to_tangent_aval() for result in results]
    found = [ad.Zero(kind) for kind in types]
    stateless = results if op.state_flag is None else results[:1]
    live = tuple(i for i, result in enumerate(stateless) if is_differentiable(dtype_of(result)))
    if wanted and live:
        pullback, saved = transforms.record(
            op, call.spread(operands), call.options, results, needed, _VIEWS
        )
        record = _Record(op, wanted, pullback)
        derivatives = _derivative.bind(
            *saved, *(moving[i] for i in wanted), record=record, types=tuple(types), live=live
        )
        for i, derivative in zip(live, derivatives, strict=True):
            found[i] = derivative
    return (results, found) if with_state == call else (results[:1], found[:1])


def _bilinear_tangent(call: CustomCall, operands: Arrays, tangents: Arrays, result: Array) -> Any:
    tangent = transforms.bilinear_tangent(
        call.op,
        lambda inputs: bind(call.op, _as_arrays(inputs), call.options)[0],
        call.spread(operands),
        tangents,
    )
    return ad.Zero(jax.typeof(result).to_tangent_aval()) if tangent is None else tangent


def _transpose_bilinear(cotangents: Arrays, *operands: Any, call: CustomCall) -> list[Array]:
    op, inputs = call.op, call.spread(operands)
    unknown = [i for i in op.factors if ad.is_undefined_primal(inputs[i])]
    if not isinstance(op.gradient, Bilinear) or len(unknown) != 1:
        raise NotImplementedError(f"{op.public_name}: this call cannot be transposed")
    if isinstance(cotangents[0], ad.Zero):
        return [None] * len(operands)
    (own,) = unknown
    kind, partner = inputs[own].aval, transforms.other_factor(op, own)
    grad, other = _as_arrays((cotangents[0], None if partner is None else inputs[partner]))
    read = _as_arrays([inputs[i] for i in op.read])
    shapes = tuple(kind.shape if i == own else jnp.shape(inputs[i]) for i in call.given)
    factor = op.factors.index(own), kind.shape, dtype_of(kind), False
    gradient = op.gradient.rule(
        Transpose(*factor, grad, other, read, shapes, call.options, False, _VIEWS)
    )
    return [gradient if i == own else None for i in call.given]


def _conjugate(array: Array) -> Array:
    """A cotangent in JAX is the conjugate of PyTorch's."""
    return array.conj() if array is not None and is_complex(dtype_of(array)) else array


def _transpose(
    cotangents: Arrays, *operands: Any, record: _Record, types: Arrays, live: tuple[int, ...]
) -> list[Array]:
    pairs = zip(live, cotangents, strict=True)
    given = {i: jnp.asarray(c) for i, c in pairs if not isinstance(c, ad.Zero)}
    grads = tuple(_conjugate(given.get(i)) for i in range(len(types)))
    if not given:
        return [None] * len(operands)
    saved = _as_arrays(operands[: -len(record.wanted)])
    found = record.pullback(grads, *saved)
    return [None] * len(saved) + [
        _conjugate(found[i]) if ad.is_undefined_primal(tangent) else None
        for i, tangent in zip(record.wanted, operands[len(saved) :], strict=True)
    ]


def _refuse_forward_mode(*_: Any, record: _Record, **_params: Any) -> NoReturn:
    transforms.refuse_forward_mode(record.op)


_call.def_impl(lambda *operands, call: _compiled(call)(*operands))
_call.def_abstract_eval(_result_types)
mlir.register_lowering(_call, jax_sharding.lower)
batching.primitive_batchers[_call] = _batch
ad.primitive_jvps[_call] = _linearise
ad.primitive_transposes[_call] = _transpose_bilinear

_derivative.def_impl(_refuse_forward_mode)
_derivative.def_abstract_eval(lambda *_, record, types, live: [types[i] for i in live])
mlir.register_lowering(_derivative, _refuse_forward_mode)
batching.primitive_batchers[_derivative] = _refuse_forward_mode
ad.primitive_jvps[_derivative] = _refuse_forward_mode
ad.primitive_transposes[_derivative] = _transpose
