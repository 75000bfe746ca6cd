"""cuEquivariance's and DeepSpeed's attention with a pair bias. See docs/evoformer.md."""

from collections.abc import Sequence

from warpfuse.arrays import SIXTEEN_BIT, Array, Shape, checked_shape, dtype_name
from warpfuse.biases import padded_to_a_pair
from warpfuse.pair_attention import ATTENTION, pair_bias_attention

__all__ = ["DS4Sci_EvoformerAttention", "triangle_attention"]

_TRIANGLE_RANK = 5


def triangle_attention(
    q: Array,
    k: Array,
    v: Array,
    bias: Array,
    mask: Array = None,
    scale: float | None = None,
    return_aux: bool = False,
) -> Array:
    """Attention of q, [B,N,H,Sq,D], over k and v, [B,N,H,Sk,D]. The result is [B,N,H,Sq,D].

    `bias` is [B,1,H,Sq,Sk]. `mask` is [B,N,1,1,Sk], and nonzero keeps; where it keeps no key, the
    result is the mean of v. Leading axes of size 1 may be left out, and the result still has them.
    """
    name = "triangle_attention"
    if return_aux:
        raise ValueError(f"{name}: return_aux is True; expected False, as only out is computed")
    keys = _key_count(name, {"q": q, "k": k, "v": v}, -2, "[B, N, H, S, D]")
    shape = (*[1] * (_TRIANGLE_RANK - q.ndim), *q.shape)
    *batch, rows, heads, queries, _ = shape
    _check_term(name, "bias", bias, (*batch, 1, heads, queries, keys), "[B, 1, H, Sq, Sk]")
    if mask is not None:
        _check_term(name, "mask", mask, (*batch, rows, 1, 1, keys), "[B, N, 1, 1, Sk]")
    if q.ndim < _TRIANGLE_RANK:
        q = q.reshape(shape)
    bias = _in_a_usable_dtype(bias, q)
    return pair_bias_attention(q, k, v, mask=mask, bias=bias, scale=scale, empty_rows="uniform")


def DS4Sci_EvoformerAttention(Q: Array, K: Array, V: Array, biases: Sequence[Array]) -> Array:
    """Attention of Q, [B,N,Sq,H,D], over K and V, [B,N,Sk,H,D]. The result is like Q, and packed.

    `biases` is `[mask_bias, pair_bias]`, which are [B,N,1,1,Sk] and [B,1,H,Sq,Sk] and are both
    added to the scores. Either may be None or left out. The scale is D^-½.
    """
    name = "DS4Sci_EvoformerAttention"
    keys = _key_count(name, {"Q": Q, "K": K, "V": V}, -3, "[B, N, S, H, D]")
    if not isinstance(biases, (tuple, list)):
        raise TypeError(
            f"{name}: biases is a {type(biases).__name__}; expected a list, [mask_bias, pair_bias]"
        )
    scores = (*Q.shape[:-3], Q.shape[-2], Q.shape[-3], keys)
    terms = list(padded_to_a_pair(name, "biases", biases))
    for i, bias in enumerate(terms):
        if bias is None:
            continue
        shape = checked_shape(name, f"biases[{i}]", bias)
        # One of lower rank would broadcast its batch along another axis.
        if len(shape) != len(scores) or not _broadcasts(shape, scores):
            raise ValueError(
                f"{name}: biases[{i}] has shape {shape}; expected "
                f"[B, N, H, Sq, Sk] = {scores}, with 1 along the axes that share it"
            )
        terms[i] = _in_a_usable_dtype(bias, Q)
    heads_last, return_state = True, False
    return ATTENTION.run((Q, K, V, None, *terms), (None, "zero", heads_last, return_state))[0]


def _key_count(name: str, factors: dict[str, Array], length_axis: int, layout: str) -> int:
    """Checks that k and v are like q in all but their length."""
    q, k, v = factors
    shapes = {argument: checked_shape(name, argument, x) for argument, x in factors.items()}
    for argument, shape in shapes.items():
        if len(shape) < 3:
            raise ValueError(f"{name}: {argument} has shape {shape}; expected {layout}")
    keys = shapes[k][length_axis]
    expected = (*shapes[q][:length_axis], keys, *shapes[q][length_axis + 1 :])
    for argument in (k, v):
        if shapes[argument] != expected:
            raise ValueError(
                f"{name}: {argument} has shape {shapes[argument]}; expected {layout} = {expected}"
            )
    return keys


def _broadcasts(shape: Shape, whole: Shape) -> bool:
    return len(shape) <= len(whole) and all(
        shape[axis] == 1 or shape[axis] == whole[axis] for axis in range(-len(shape), 0)
    )


def _check_term(name: str, argument: str, array: Array, expected: Shape, layout: str) -> None:
    shape = checked_shape(name, argument, array)
    if not _broadcasts(shape, expected):
        raise ValueError(f"{name}: {argument} has shape {shape}; expected {layout} = {expected}")


def _in_a_usable_dtype(bias: Array, q: Array) -> Array:
    """The operator takes q's dtype or float32. It is left to refuse a bias that is no float."""
    dtype = dtype_name(bias.dtype)
    if dtype == dtype_name(q.dtype) or dtype not in (*SIXTEEN_BIT, "float64"):
        return bias
    return bias.astype("float32") if hasattr(bias, "astype") else bias.float()
