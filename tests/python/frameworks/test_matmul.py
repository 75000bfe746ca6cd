"""What the Matmul family adds to the transforms: forward mode, any order, and thrift."""

import re

import numpy as np
import pytest

import warpfuse as wf
from frameworks.catalogue import (
    ACCUMULATING,
    assert_as_in_numpy,
    assert_close,
    bilinear_examples,
    differentiable,
    numbers,
)
from frameworks.drivers import dispatched_calls, leaves, of_chosen, on_jax, pullback
from matmul import oracle
from matmul.problems import BY_NAME
from support.backends import on_torch
from support.dtypes import BF16, C64, C128, F16, F32, F64
from support.tolerances import assert_matches

accumulating_examples = pytest.mark.parametrize("example", ACCUMULATING, ids=str)


@bilinear_examples
def test_forward_mode(driver, example, rng):
    operands, steps = example.operands(rng), example.operands(rng)
    chosen = differentiable(operands)
    arrays, tangents = (tuple(map(driver.array, each)) for each in (operands, steps))

    def tangent(arrays, tangents):
        moving = (tuple(each[i] for i in chosen) for each in (arrays, tangents))
        return driver.jvp(of_chosen(example.run, chosen, arrays), *moving)[1]

    found = driver.staged(tangent)(arrays, tangents)
    # A central difference of a quadratic is exact at any step.
    ahead, behind = (
        example.expected(
            *(x + sign * steps[i] if i in chosen else x for i, x in enumerate(operands))
        )[0]
        for sign in (1, -1)
    )
    assert_close(driver.read(found), (ahead - behind) / 2)


def test_an_input_that_gives_only_its_shape_has_no_derivative(driver, rng):
    a, b, grad = (driver.array(numbers(3, 3)(rng, F64)) for _ in range(3))

    def grad_a(a):
        return wf.matmul_backward(a, b, grad)[0]

    assert not driver.read(driver.jvp(grad_a, (a,), (a,))[1]).any()
    assert not driver.read(driver.vjp(grad_a, a)[1](a)[0]).any()


@pytest.mark.parametrize("modes", ["fff", "rrr", "frf", "rfr"])
def test_third_derivatives_in_any_mix_of_modes(driver, rng, modes):
    x, w = (driver.array(numbers(*shape)(rng, C128)) for shape in [(2, 3, 3), (3, 3)])
    one = driver.array(1, F64)

    def derivative(function, mode):
        return (
            driver.grad(function)
            if mode == "r"
            else lambda t: driver.jvp(function, (t,), (one,))[1]
        )

    def third(product):
        def function(t):
            weights = (w + 1j * t).T
            return product(product(x * t, weights), product(weights.conj(), weights[0])).sum().real

        for mode in modes:
            function = derivative(function, mode)
        return driver.read(driver.staged(function)(one * 0.7))

    ours = third(lambda a, b: wf.matmul(a, b, alpha=0.5 - 1j))
    assert_close(ours, third(lambda a, b: (0.5 - 1j) * (a @ b)))


@accumulating_examples
def test_given_gradients_are_added_to(driver, example, rng):
    operands = example.operands(rng)
    found = driver.staged(example.run)(*map(driver.array, operands))
    assert_as_in_numpy(driver.read, found, example.run, operands)


@on_jax
@pytest.mark.parametrize("dtype", [BF16, F32], ids=str)
@pytest.mark.parametrize("name", ["aligned", "odd", "deep", "dot", "both-broadcast", "large-odd"])
def test_jax_is_told_of_enough_scratch(driver, rng, name, dtype):
    a, b, grad, *_ = BY_NAME[name].backward(rng, dtype, exact=True).arrays.values()

    def everything(a, b, grad):
        out, backward = driver.vjp(wf.matmul, a, b)
        return out, *backward(grad), *wf.matmul_backward(a, b, grad)

    found = driver.staged(everything)(*map(driver.array, (a, b, grad)))
    expected = oracle.matmul(a, b), *2 * oracle.matmul_backward(a, b, grad)
    for array, exact in zip(found, expected, strict=True):
        assert_matches(driver.read(array), exact)


@on_jax
@pytest.mark.parametrize("chosen", [(0,), (1,), (0, 1)], ids=str)
def test_jax_runs_one_call_for_each_wanted_gradient_and_copies_nothing(driver, chosen):
    x, w = driver.array(np.ones((7, 3, 4), C64)), driver.array(np.ones((4, 4), C64))
    batched = driver.vmap(lambda x, w: (wf.matmul(x, w),), (0, None))
    text = driver.staged(pullback(driver, batched, chosen)).lower(x, x, w).as_text()
    operations = re.findall(r"= \w+\.(\w+)", text)
    assert [name for name in operations if name != "reshape"] == ["custom_call"] * len(chosen)
    assert "7x4x4" not in text


@on_jax
def test_jax_refuses_out_and_can_plan(driver):
    x = driver.array(np.ones((4, 4), F32))
    with pytest.raises(TypeError, match="matmul: out is given"):
        wf.matmul(x, x, out=x, beta=1)
    with pytest.raises(ValueError, match="matmul: beta is not 0"):
        wf.matmul(x, x, beta=1)
    plans = [wf.matmul_plan(x, x)]
    driver.staged(lambda x: plans.append(wf.matmul_plan(x, x)))(x)
    assert plans[0] == plans[1]


@on_torch
@bilinear_examples
def test_gradcheck_in_both_modes(backend, example, rng):
    arrays, autograd = leaves(backend, example.operands(rng)), backend.torch.autograd
    assert autograd.gradcheck(example.run, arrays, fast_mode=True, check_forward_ad=True)
    assert autograd.gradgradcheck(example.run, arrays, fast_mode=True, check_fwd_over_rev=True)


@on_torch
@pytest.mark.parametrize("dtype", [F32, C64], ids=str)
@pytest.mark.parametrize("x_shape", [(5, 4), (2, 5, 4), (4,)], ids=str)
def test_a_transposed_weights_gradient_needs_no_copy(backend, rng, x_shape, dtype):
    x, w = leaves(backend, [numbers(*x_shape)(rng, dtype), numbers(3, 4)(rng, dtype)])
    made, transposed = [], w.T
    transposed.register_hook(lambda gradient: made.append(gradient.data_ptr()))
    out = wf.matmul(x, transposed)
    out.backward(out.detach())
    assert made == [w.grad.data_ptr()]
    assert w.grad.is_contiguous()
    assert not w.grad.is_conj()


@on_torch
def test_only_what_a_wanted_gradient_reads_is_saved(backend):
    x, w = backend.array(np.ones((2, 3), F32)), backend.array(np.ones((3, 3), F32))
    out = wf.matmul(x, w.requires_grad_())
    assert [saved.data_ptr() for saved in out.grad_fn.saved_tensors] == [x.data_ptr()]


@on_torch
def test_vmap_leaves_a_shared_operand_as_it_is(backend):
    x, w = leaves(backend, [np.ones((7, 2, 3), F32), np.ones((3, 5), F32)])
    calls = dispatched_calls(lambda: backend.torch.vmap(wf.matmul, (0, None))(x, w))
    ((_, shared, *_),) = calls.values()
    assert (shared.shape, shared.data_ptr()) == (w.shape, w.data_ptr())


@on_torch
@pytest.mark.parametrize("how", ["eager", "compiled", "vmap"])
@pytest.mark.parametrize("dtypes", [(F32, F32), (BF16, F32), (F16, F32), (F64, F64)], ids=str)
@pytest.mark.parametrize("name", ["matmul", "outer"])
def test_autocast_gives_pytorchs_dtypes(backend, name, dtypes, how):
    torch = backend.torch
    x, y = leaves(backend, [np.full((2, 3), 2, dtypes[0]), np.full(3, 3, dtypes[1])])

    def layer(function):
        with torch.autocast(backend.device, torch.bfloat16):
            return torch.vmap(function, (0, None))(x, y) if how == "vmap" else function(x[0], y)

    ours = torch.compile(layer, backend="aot_eager", fullgraph=True) if how == "compiled" else layer
    found = ours(getattr(wf, name))
    with torch.autocast(backend.device, torch.bfloat16):
        expected = getattr(torch, name)(x[0], y)
    assert found.dtype == expected.dtype
    assert (found == expected).all()
    assert [g.dtype for g in torch.autograd.grad(found.sum(), (x, y))] == [x.dtype, y.dtype]


@on_torch
@pytest.mark.parametrize("dtype", [F32, C64], ids=str)
def test_a_compiled_call_reads_out(backend, dtype):
    def step(x, out, beta):
        wf.matmul(x, x, out=out[1:], alpha=2, beta=beta)

    compiled = backend.torch.compile(step, backend="aot_eager", fullgraph=True)
    x, out = backend.array([[1, 2], [0, 1]], dtype), backend.array(np.ones((3, 2)), dtype)
    for beta in (3.0, 0.5):
        compiled(x, out, beta)
    assert out.tolist() == [[1, 1], [4.5, 13.5], [1.5, 4.5]]


@on_torch
def test_inductor_trains_a_layer_at_every_size(backend, rng):
    def layer(x, w, product):
        return product(product(x, w.T).relu(), w)

    torch = backend.torch
    compiled = torch.compile(layer, fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for batch, rows, width, hidden in [(2, 3, 5, 7), (4, 6, 9, 8)]:
            shapes = (batch, rows, width), (hidden, width)
            arrays = leaves(backend, [numbers(*shape)(rng, F64) for shape in shapes])
            outs = compiled(*arrays, wf.matmul), layer(*arrays, torch.matmul)
            found = [(out.detach(), *torch.autograd.grad(out.sum(), arrays)) for out in outs]
            for pair in zip(*found, strict=True):
                assert_close(*map(backend.read, pair))


@on_torch
@accumulating_examples
def test_a_compiled_call_adds_to_gradients(backend, example, rng):
    operands = example.operands(rng)
    compiled = backend.torch.compile(example.run, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_as_in_numpy(backend.read, compiled(*map(backend.array, operands)), example.run, operands)


@on_torch
def test_writing_never_loses_a_derivative(backend):
    (x,), out = leaves(backend, [np.ones((2, 2), F32)]), backend.array(np.ones((2, 2), F32))
    with pytest.raises(RuntimeError, match="matmul: out= has no gradient"):
        wf.matmul(x, x, out=out, beta=1)
    wf.matmul_backward(x, x, x, grad_b=out, accumulate=True)
    assert out.tolist() == [[3, 3], [3, 3]]
    with pytest.raises(NotImplementedError, match="matmul_backward: this operator has no gradient"):
        out.sum().backward()
