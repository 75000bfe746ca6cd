"""The operators as XLA custom calls, eagerly and under `jit`."""

import os

import numpy as np
import pytest

import warpfuse as wf
from support.dtypes import BF16, C64, C128, F32, I32
from support.requirements import gpu_is_missing, import_for_gpu
from vector.cases import OPERATORS, as_tuple, typical_case

# JAX would otherwise claim most of a GPU that other tests share.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax = pytest.importorskip("jax")


class JaxBackend:
    def __init__(self, device):
        self.device = device

    def array(self, values, dtype=None):
        return jax.device_put(np.asarray(values, dtype), self.device)

    def owns(self, array):
        return isinstance(array, jax.Array) and array.devices() == {self.device}

    def read(self, array):
        return np.asarray(array)


@pytest.fixture(params=["cpu", "cuda"])
def backend(request):
    if request.param == "cuda":
        import_for_gpu("jax")
        if jax.default_backend() != "gpu":
            gpu_is_missing("this JAX cannot use CUDA")
    return JaxBackend(jax.devices(request.param)[0])


@pytest.fixture
def _x64():
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


@pytest.mark.usefixtures("_x64")
@pytest.mark.parametrize(
    ("shape", "dtype", "axis"),
    [
        ((3, 50), C128, -1),
        ((2, 600_001), F32, -1),
        ((5000, 40), C64, 0),
        ((4, 9), BF16, None),
        ((0, 5), I32, -1),
    ],
)
@pytest.mark.parametrize("name", OPERATORS)
def test_every_operator_under_jit(backend, rng, name, shape, dtype, axis):
    case = typical_case(name, rng, shape, dtype, axis)
    jitted = jax.jit(lambda *arrays: getattr(wf, name)(*arrays, **case.options))
    case.verify(backend, as_tuple(jitted(*map(backend.array, case.operands))))


def test_results_are_32_bit_without_x64(backend):
    x = backend.array([[1, 7, 2], [-9, 0, 4]], I32)
    magnitude, index = wf.abs_max_loc(x)
    results = [magnitude, index, wf.sum(x), wf.cumsum(x, axis=0)[1], wf.dot(x, x * 0.5)]
    assert [result.dtype for result in results] == [I32, I32, I32, I32, F32]
    assert [r.tolist() for r in results] == [[7, 9], [1, 0], [10, -5], [-8, 7, 6], [27, 48.5]]


def test_an_update_is_returned_and_leaves_the_input_alone(backend):
    x = backend.array([1, 2], F32)
    assert wf.multiply_and_add(x, x, 2).tolist() == [3, 6]
    assert jax.jit(wf.multiply_and_add)(x, x, 3.0).tolist() == [4, 8]
    assert x.tolist() == [1, 2]


def test_a_donated_array_is_updated_in_place(backend):
    x, y = backend.array(np.ones(4096), F32) + 0, backend.array(np.ones(4096), F32)
    address = x.unsafe_buffer_pointer()
    result = jax.jit(lambda x, y: wf.multiply_and_add(x, y, 2), donate_argnums=0)(x, y)
    assert result.unsafe_buffer_pointer() == address
    assert set(result.tolist()) == {3}


def test_a_transposed_operand_and_vmap(backend):
    x = backend.array(np.arange(6).reshape(2, 3), F32)
    assert jax.jit(lambda x: wf.cumsum(x.T))(x).tolist() == [[0, 3], [1, 5], [2, 7]]
    assert jax.vmap(wf.sum)(x).tolist() == [3, 12]


def test_bad_calls_are_refused_while_tracing(backend):
    x = backend.array([1, 2], F32)
    with pytest.raises(TypeError, match="sum: out is given"):
        wf.sum(x, out=x)
    with pytest.raises(TypeError, match="dot: y is a ndarray; expected a JAX array"):
        wf.dot(x, np.ones(2))
    with pytest.raises(ValueError, match="sum: axis 3 is out of range"):
        jax.jit(lambda x: wf.sum(x, 3))(x)


def test_a_bad_index_is_an_index_error(backend, monkeypatch):
    monkeypatch.setenv("WARPFUSE_CHECK", "1")
    with pytest.raises(IndexError, match="take: indices holds 2"):
        wf.take(backend.array([1, 2], F32), backend.array([2], I32))
