"""`vmap` in both frameworks, against a loop over the oracle."""

import itertools

import numpy as np
import pytest

import warpfuse as wf
from frameworks.catalogue import (
    INFERENCE,
    ORACLE,
    all_examples,
    assert_as_in_numpy,
    assert_close,
    differentiable,
    numbers,
    typical_examples,
)
from frameworks.drivers import pullback
from softmax import oracle as softmax_oracle
from support.dtypes import F32, F64, I32

SIZE = 2


def batch_of(example, rng, axes):
    """The operands of each call, and the same joined along `axes`. None shares one operand."""
    calls = [example.operands(rng) for _ in range(SIZE)]
    for call in calls:
        call[:] = [calls[0][i] if axis is None else call[i] for i, axis in enumerate(axes)]
    joined = [
        each[0] if axis is None else np.stack(each, axis)
        for each, axis in zip(zip(*calls, strict=True), axes, strict=True)
    ]
    return calls, joined


def stacked(results):
    return [np.stack(each) for each in zip(*results, strict=True)]


def ways_to_batch(example, axis=0):
    """Every choice of operands, but what is updated in place needs room for each result."""
    for axes in itertools.product([axis, None], repeat=len(example.draws)):
        if axis in (axes[:1] if example.name.startswith("multiply_and_add") else axes):
            yield axes


def assert_all_close(driver, found, expected):
    for array, values in zip(found, expected, strict=True):
        assert_close(driver.read(array), values)


@all_examples
def test_any_operands_may_be_batched(driver, example, rng):
    for axes in ways_to_batch(example, axis=-1):
        calls, joined = batch_of(example, rng, axes)
        found = driver.staged(driver.vmap(example.run, axes))(*map(driver.array, joined))
        assert_all_close(driver, found, stacked(example.expected(*call) for call in calls))


@typical_examples
def test_nested_batches(driver, example, rng):
    calls = [example.operands(rng) for _ in range(6)]
    arrays = [driver.array(x.reshape(2, 3, *x.shape[1:])) for x in stacked(calls)]
    found = driver.staged(driver.vmap(driver.vmap(example.run)))(*arrays)
    expected = stacked(example.expected(*call) for call in calls)
    assert_all_close(driver, found, [x.reshape(2, 3, *x.shape[1:]) for x in expected])


@typical_examples
def test_gradients_and_batches_compose_in_either_order(driver, example, rng):
    for axes in ways_to_batch(example):
        calls, joined = batch_of(example, rng, axes)
        chosen = differentiable(joined)
        first = example.expected(*calls[0])[0]
        cotangents = numbers(SIZE, *first.shape)(rng, first.dtype)
        each = stacked(map(example.expected_gradients, calls, cotangents))
        each = [driver.own_convention(gradient) for gradient in each]
        arrays = [driver.array(x) for x in (driver.own_convention(cotangents), *joined)]

        per_call = driver.vmap(pullback(driver, example.run, chosen), (0, *axes))
        assert_all_close(driver, driver.staged(per_call)(*arrays), each)

        of_batch = pullback(driver, driver.vmap(example.run, axes), chosen)
        shared = [g.sum(0) if axes[i] is None else g for i, g in zip(chosen, each, strict=True)]
        assert_all_close(driver, driver.staged(of_batch)(*arrays), shared)


@typical_examples
def test_a_jacobian(driver, example, rng):
    operands = example.operands(rng, F64)
    x, *others = map(driver.array, operands)
    jacobian = driver.staged(driver.jacrev(lambda x: example.run(x, *others)[0]))(x)
    cotangent = numbers(*example.expected(*operands)[0].shape)(rng, F64)
    found = np.tensordot(cotangent, driver.read(jacobian), cotangent.ndim)
    assert_close(found, example.expected_gradients(operands, cotangent)[0])


def test_softmax_backward_gives_each_call_its_own_bias_gradient(driver, rng):
    grad, y = numbers(2, 3, 4)(rng, F64), ORACLE.softmax(numbers(3, 4)(rng, F64))
    found = driver.vmap(lambda g: wf.softmax_backward(g, driver.array(y), bias_shapes=[(4,)]))(
        driver.array(grad)
    )
    expected = stacked(softmax_oracle.softmax_backward(g, y, bias_shapes=[(4,)]) for g in grad)
    assert_all_close(driver, found, expected)


def test_an_empty_batch(driver):
    x, indices = driver.array(np.ones((0, 4), F32)), driver.array(np.ones((0, 2), I32))
    assert driver.vmap(wf.take)(x, indices).shape == (0, 2)
    assert driver.vmap(lambda x: wf.cumsum(x, None))(x).shape == (0, 4)


def test_a_call_is_checked_as_one_example(driver):
    x = driver.array(np.ones((2, 3), F32))
    with pytest.raises(wf.AxisError, match="sum: axis 1 is out of range for 1 dimensions"):
        driver.vmap(lambda row: wf.sum(row, 1))(x)
    with pytest.raises(ValueError, match="softmax: bias has shape"):
        driver.vmap(lambda row: wf.softmax(row, bias=x))(x)
    with pytest.raises(TypeError, match="softmax: scale is a str; expected a real number"):
        driver.vmap(lambda row: wf.softmax(row, scale="1"))(x)


@pytest.mark.parametrize("axes", [(0, 0), (2, None), (None, 1)])
def test_merges_are_batched(driver, rng, axes):
    (merge,) = (example for example in INFERENCE if example.name == "merge_attention")
    calls, joined = batch_of(merge, rng, axes)
    found = driver.staged(driver.vmap(merge.run, axes))(*map(driver.array, joined))
    assert_as_in_numpy(driver.read, found, lambda: stacked(merge.run(*x) for x in calls), ())


@pytest.mark.parametrize("example", [x for x in INFERENCE if x.name != "merge_attention"], ids=str)
def test_a_decode_step_is_not_batched(driver, example, rng):
    first, *others = example.operands(rng)
    name, others = example.name.split("-")[0], [driver.array(x) for x in others]
    with pytest.raises(NotImplementedError, match=f"{name}: this operator does not work under"):
        driver.vmap(lambda x: example.run(x, *others))(driver.array(first[None]))
