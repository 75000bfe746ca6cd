"""The oracles' own checks: values worked out by hand, PyTorch's attention, and tight bounds."""

import numpy as np
import pytest

from decode import oracle, paddle_oracle
from decode.cases import Q_DTYPES, size_one, typical_case
from support import data
from support.dtypes import F16, F32, F64
from support.tolerances import unit_roundoff


def attend(step, **arithmetic):
    with np.errstate(all="ignore"):
        return step.attend(step.k_cache, step.v_cache, **arithmetic)


def test_known_values():
    """The weights are 1·2/4, 4·3/2 and 9·1/1, and the sink's is 4.5."""
    keys, values = np.log([7.0, 1, 4, 9]), np.array([1000.0, 40, 10, 20])
    step = oracle.Step(
        np.full((1, 1, 1), 2.0),
        *(array.reshape(1, 1, 4, 1) for array in (keys, values)),
        np.array([4]),
        scale=0.5,
        window=3,
        bias=np.log([1.0, 2, 3, 1]),
        alibi_slopes=np.log([2.0]),
        sinks=np.log([4.5]),
    )
    out, lse = attend(step)
    assert out.value.item() == pytest.approx((0.5 * 40 + 6 * 10 + 9 * 20) / 20)
    assert lse.value.item() == pytest.approx(np.log(20))


@pytest.mark.parametrize(
    ("style", "expected"), [("halves", [-3, 2, 1, 4, 5]), ("interleaved", [-2, 1, 3, 4, 5])]
)
def test_a_quarter_turn_of_the_first_pair(style, expected):
    q, cache = np.arange(1.0, 6).reshape(1, 1, 5), np.zeros((1, 1, 2, 5))
    cos, sin = np.array([[1, 1], [0, 1]]), np.array([[0, 0], [1, 0]])
    step = oracle.Step(q, cache, cache, np.array([2]), cos=cos, sin=sin, rotary_style=style)
    assert step.queries.value.ravel().tolist() == expected


def test_pytorchs_attention_agrees(rng):
    torch = pytest.importorskip("torch")
    mask, bias = data.random_mask(rng, (2, 3, 6, 20)), size_one(rng, (2, 3, 6, 20), F32)
    case = typical_case(rng, [20, 11], (6, 2), 8, F32, tokens=3, poisoned=False)
    causal = np.arange(20) <= (case["lengths"][:, None] - 3 + np.arange(3))[..., None, None]
    terms = np.where(mask & causal, bias, -np.inf)
    arrays = (case["q"].swapaxes(1, 2), case["k_cache"], case["v_cache"], terms.swapaxes(1, 2))
    expected = torch.nn.functional.scaled_dot_product_attention(
        *(torch.from_numpy(array.astype(F64)) for array in arrays), enable_gqa=True
    )
    out, _ = attend(case.but(mask=mask, bias=bias).step)
    assert out.value == pytest.approx(expected.numpy().swapaxes(1, 2), abs=1e-12)


def test_paddles_key_layout_is_packs_of_16_bytes():
    keys = np.arange(3 * 8, dtype=F32).reshape(3, 8)
    packs = paddle_oracle.stored_keys(keys).reshape(2, 3, 4)
    assert (packs == [keys[:, :4], keys[:, 4:]]).all()


@pytest.mark.parametrize("dtype", Q_DTYPES, ids=str)
def test_the_bounds_are_a_few_roundings(rng, dtype):
    out, lse = attend(typical_case(rng, [300], dtype=dtype).step, weights_in=dtype)
    assert out.error.max() < 1e-3 + 2 * unit_roundoff(dtype)
    assert lse.error.max() < 1e-3


def test_keys_in_the_wrong_layout_are_noticed(rng):
    """With inputs of size 0.05, attention would be nearly even whatever the keys."""
    case = typical_case(rng, [300], poisoned=False)
    right, _ = attend(case.step, weights_in=F16)
    wrong, _ = attend(case.but(k_cache=paddle_oracle.stored_keys(case["k_cache"])).step)
    assert np.median(np.abs(wrong.value - right.value) / right.error) > 20
