"""Each vector operator as warpfuse and its peers spell it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

from warpfuse.bench.case import (
    COMPILE,
    CUPY,
    DTYPES,
    NUMPY,
    TORCH,
    WARPFUSE,
    Case,
    Operands,
    Shape,
    Spellings,
    everywhere,
)
from warpfuse.bench.frameworks import Framework

INDEX_BYTES = 8
THRESHOLD = 4.25  # passes about one complex normal sample in 8,000
WINDOW = 4096

Peers = dict[str, Spellings]


def _normals(shape: Shape, dtype: str, arrays: int, make: Framework) -> Operands:
    return tuple(make.normal(shape, dtype) for _ in range(arrays))


def _case(
    operator: str, dtype: str, shape: Shape, peers: Peers, *, arrays: int = 1, **options: Any
) -> Case:
    """`wf.operator(*operands, **options)` on normal operands of one shape, each read once."""
    ours = {operator: lambda wf, *operands: getattr(wf, operator)(*operands, **options)}
    return Case(
        name=f"{operator} {dtype} {list(shape)}" + (" axis=0" if options.get("axis") == 0 else ""),
        make_operands=partial(_normals, shape, dtype, arrays),
        spellings={WARPFUSE: ours, **peers},
        least_bytes=arrays * _bytes(shape, dtype),
        dtype=dtype,
    )


def _also_moves(case: Case, more_bytes: int, **changes: Any) -> Case:
    return replace(case, least_bytes=case.least_bytes + more_bytes, **changes)


def _bytes(shape: Shape, dtype: str) -> int:
    return prod(shape) * DTYPES[dtype].size


def _along(x: Any, axis: int) -> int | None:
    """CuPy reaches CUB's whole-array kernels only when given no axis."""
    return None if x.ndim == 1 else axis


def _inner_peers(shape: Shape) -> Peers:
    # CuPy's vdot is this product and sum, and its matmul cannot be captured in a graph.
    product: Spellings = {"(conj*y).sum": lambda xp, x, y: (x.conj() * y).sum(_along(x, -1))}
    if len(shape) == 1:
        return everywhere({"vdot": lambda xp, x, y: xp.vdot(x, y)}) | {CUPY: product}
    by_torch: Spellings = {
        "vecdot": lambda torch, x, y: torch.linalg.vecdot(x, y),
        "matmul": lambda torch, x, y: (y[..., None, :] @ x[..., None, :].mH)[..., 0, 0],
    }
    by_numpy: Spellings = {**product, "vecdot": lambda np, x, y: np.vecdot(x, y)}
    return {NUMPY: by_numpy, TORCH: by_torch, CUPY: product}


def _preparing(peers: Peers, ways: Spellings) -> Peers:
    """Every spelling, after each way to prepare its operands."""

    def after(prepare: Callable[..., Any], finish: Callable[..., Any]) -> Callable[..., Any]:
        return lambda xp, *operands: finish(xp, *prepare(xp, *operands))

    return {
        library: {
            f"{name}, {way}": after(prepare, finish)
            for name, finish in spellings.items()
            for way, prepare in ways.items()
        }
        for library, spellings in peers.items()
    }


def _inner_of_parts(torch: Any, x: Any, y: Any, w: Any = 1) -> Any:
    """torch.compile generates no complex arithmetic, but fuses the same in real parts."""
    (a, b), (c, d) = torch.view_as_real(x).unbind(-1), torch.view_as_real(y).unbind(-1)
    parts = ((a * c + b * d) / w).sum(-1), ((a * d - b * c) / w).sum(-1)
    return torch.view_as_complex(torch.stack(parts, -1))


def inner(shape: Shape, dtype: str = "c64") -> Case:
    peers = _inner_peers(shape) | {COMPILE: {"real parts": _inner_of_parts}}
    case = _case("inner", dtype, shape, peers, arrays=2)
    return _also_moves(case, _bytes(shape[:-1], dtype), terms=shape[-1])


def inner_widened(shape: Shape) -> Case:
    def cast(xp: Any, *operands: Any) -> list[Any]:
        return [xp.asarray(operand, dtype=xp.complex128) for operand in operands]

    peers = _preparing(_inner_peers(shape), {"cast first": cast})
    case = _case("inner", "c64", shape, peers, arrays=2)
    return _also_moves(
        case,
        _bytes(shape[:-1], "c128"),
        name=f"{case.name} dtype=c128",
        spellings={
            **peers,
            WARPFUSE: {"inner": lambda wf, x, y: wf.inner(x, y, dtype="complex128")},
        },
        dtype="c128",
        terms=shape[-1],
    )


def inner_with_template(shape: Shape) -> Case:
    row = shape[-1:]
    peers = _inner_peers(shape)
    peers[TORCH] = {**peers[TORCH], "mv": lambda torch, x, y: (x @ y.conj()).conj_physical()}
    return replace(
        _case("inner", "c64", shape, peers),
        name=f"inner c64 {list(shape)} with {list(row)}",
        make_operands=lambda make: (make.normal(shape, "c64"), make.normal(row, "c64")),
        least_bytes=sum(_bytes(part, "c64") for part in (shape, row, shape[:-1])),
        terms=shape[-1],
    )


def _pair_and_weights(shape: Shape, dtype: str, make: Framework) -> Operands:
    return *_normals(shape, dtype, 2, make), abs(make.normal(shape, DTYPES[dtype].real)) + 0.5


def weighted_inner(shape: Shape, dtype: str = "c64") -> Case:
    real = DTYPES[dtype].real
    ways: Spellings = {
        "y/w": lambda xp, x, y, w: (x, y / w),
        "y*(1/w)": lambda xp, x, y, w: (x, y * xp.reciprocal(w)),  # spares a complex division
    }
    peers = _preparing(_inner_peers(shape), ways) | {COMPILE: {"real parts": _inner_of_parts}}
    case = _case("weighted_inner", dtype, shape, peers, arrays=2)
    return _also_moves(
        case,
        _bytes(shape, real) + _bytes(shape[:-1], dtype),
        make_operands=partial(_pair_and_weights, shape, dtype),
        terms=shape[-1],
    )


def dot(length: int, dtype: str = "f32") -> Case:
    peers = everywhere({"dot": lambda xp, x, y: xp.dot(x, y)})
    return replace(_case("dot", dtype, (length,), peers, arrays=2), terms=length)


def _sum(xp: Any, x: Any, axis: int) -> Any:
    return x.sum(_along(x, axis))


def _cumsum_by_torch(torch: Any, x: Any, axis: int) -> Any:
    return x.cumsum(axis)


def total(shape: Shape, dtype: str = "f32", axis: int = -1) -> Case:
    plain: Spellings = {"sum": partial(_sum, axis=axis)}
    peers = everywhere(plain) | {COMPILE: plain}
    if axis == -1:
        peers[NUMPY] = {**plain, "einsum": lambda np, x: np.einsum("...i->...", x)}
    case = _case("sum", dtype, shape, peers, axis=axis)
    return _also_moves(case, case.least_bytes // shape[axis], terms=shape[axis])


def cumsum(shape: Shape, dtype: str = "f32", axis: int = -1) -> Case:
    by_torch: Spellings = {"cumsum": partial(_cumsum_by_torch, axis=axis)}
    peers = everywhere({"cumsum": lambda xp, x: x.cumsum(_along(x, axis))})
    case = _case("cumsum", dtype, shape, peers | {TORCH: by_torch, COMPILE: by_torch}, axis=axis)
    return _also_moves(case, case.least_bytes, terms=shape[axis])


def extreme(shape: Shape, operator: str = "max", axis: int = -1) -> Case:
    peers = everywhere({operator: lambda xp, x: getattr(x, operator)(_along(x, axis))})
    peers[TORCH] = {f"a{operator}": lambda torch, x: getattr(x, f"a{operator}")(axis)}
    if len(shape) == 1:
        peers[TORCH] = {**peers[TORCH], operator: lambda torch, x: getattr(x, operator)()}
    case = _case(operator, "f32", shape, peers, axis=axis)
    return _also_moves(case, case.least_bytes // shape[axis])


def _peak(xp: Any, x: Any) -> Any:
    """The largest value along the last axis, and its index."""
    if xp.__name__ == TORCH:
        return x.max(-1)
    index = x.argmax(_along(x, -1))
    if x.ndim == 1:
        return x.take(index), index
    return xp.take_along_axis(x, index[..., None], -1)[..., 0], index


def _squares(xp: Any, x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag


def _peak_of_squares(xp: Any, x: Any) -> Any:
    square, index = _peak(xp, _squares(xp, x))
    return xp.sqrt(square), index


def _peak_of_parts(torch: Any, x: Any) -> Any:
    real, imaginary = torch.view_as_real(x).unbind(-1)
    square, index = (real * real + imaginary * imaginary).max(-1)
    return square.sqrt(), index


def max_loc(shape: Shape, dtype: str = "f32") -> Case:
    case = _case("max_loc", dtype, shape, everywhere({"max, argmax": _peak}))
    return _also_moves(case, prod(shape[:-1]) * (DTYPES[dtype].size + INDEX_BYTES))


def abs_max_loc(shape: Shape) -> Case:
    peers = everywhere({"abs": lambda xp, x: _peak(xp, abs(x)), "squares": _peak_of_squares})
    case = _case("abs_max_loc", "c64", shape, peers | {COMPILE: {"real parts": _peak_of_parts}})
    return _also_moves(case, prod(shape[:-1]) * (DTYPES["f32"].size + INDEX_BYTES))


def squared_norm(length: int) -> Case:
    plain: Spellings = {"squares": _squares, "abs**2": lambda xp, x: abs(x) ** 2}
    fused = {"addcmul": lambda torch, x: x.real.square().addcmul_(x.imag, x.imag)}
    case = _case("squared_norm", "c64", (length,), everywhere(plain) | {TORCH: {**plain, **fused}})
    return _also_moves(case, _bytes((length,), "f32"))


def correlate(length: int) -> Case:
    def reusing_conjugate(xp: Any, x: Any, y: Any) -> Any:
        result = x.conj_physical() if xp.__name__ == TORCH else x.conj()
        result *= y
        return result

    peers = everywhere({"conj*y": lambda xp, x, y: x.conj() * y, "in place": reusing_conjugate})
    case = _case("correlate", "c64", (length,), peers, arrays=2)
    return _also_moves(case, _bytes((length,), "c64"))


def multiply_and_add(length: int, dtype: str = "c64") -> Case:
    factor = 0.5 if DTYPES[dtype].real == dtype else 0.5 - 0.25j
    peers = everywhere({"x += f*y": lambda xp, x, y: xp.add(x, factor * y, out=x)})
    peers[TORCH] = {"add_(alpha=)": lambda torch, x, y: x.add_(y, alpha=factor)}
    case = _case("multiply_and_add", dtype, (length,), peers, arrays=2, factor=factor)
    return _also_moves(case, _bytes((length,), dtype), in_place=True)


def take(length: int) -> Case:
    peers = everywhere({"take": lambda xp, x, at: x.take(at), "x[at]": lambda xp, x, at: x[at]})
    peers[TORCH] = {**peers[TORCH], "index_select": lambda torch, x, at: x.index_select(0, at)}
    return _also_moves(
        _case("take", "f32", (length,), peers),
        _bytes((length,), "f32") + length * INDEX_BYTES,
        make_operands=lambda make: (make.normal((length,), "f32"), make.indices(length)),
    )


def _cluster(xp: Any, x: Any, peak: Any, offset: Any) -> tuple[Any, Any, Any]:
    """Keeps and packs the windows' peaks without asking the host how many there are."""
    keep = peak > THRESHOLD
    keep[1:] &= peak[1:] > peak[:-1]
    keep[:-1] &= peak[:-1] >= peak[1:]
    position = (xp.ones_like(offset).cumsum(0) - 1) * WINDOW + offset
    indices = xp.full_like(offset, -1)
    # Dropped peaks write -1 to the last slot, which is free because no two neighbours are kept.
    indices[keep.cumsum(0) * keep - 1] = (position + 1) * keep - 1
    return x[indices] * (indices >= 0), indices, keep.sum()


def threshold_and_cluster(length: int) -> Case:
    ways: Spellings = {
        "abs": lambda xp, x: (x, *_peak(xp, abs(x).reshape(-1, WINDOW))),
        "squares": lambda xp, x: (x, *_peak_of_squares(xp, x.reshape(-1, WINDOW))),
    }
    peers = _preparing(everywhere({"windows": _cluster}), ways)
    options: dict[str, Any] = {"threshold": THRESHOLD, "window": WINDOW}
    case = _case("threshold_and_cluster", "c64", (length,), peers, **options)
    return _also_moves(case, length // WINDOW * (DTYPES["c64"].size + INDEX_BYTES))
