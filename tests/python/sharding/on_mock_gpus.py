"""What one GPU can show of JAX's partitioning: JAX pretends to have a second, to compile for."""

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh

from sharding.cases import BY_NAME
from sharding.jax_programs import assert_all_same, count_collectives, entered, sharded, trained

jax.config.update("jax_enable_x64", True)
jax.config.update("mock_num_gpu_processes", 2)

NAMES = ["softmax", "triangle", "matmul-depth", "max-across", "take", "decode-groups", "paddle"]


@pytest.mark.parametrize("name", NAMES)
def test_a_program_for_two_gpus_has_no_gather(name, rng):
    case = BY_NAME[name]
    for kind in (AxisType.Auto, AxisType.Explicit):
        mesh = Mesh(jax.devices("gpu")[:: jax.local_device_count()], ("x",), axis_types=(kind,))
        assert mesh.size == 2
        operands = sharded(mesh, case, case.draw(rng, 4), abstract=True)
        with entered(mesh):
            program = jax.jit(trained(case.run, case.has_gradient)).lower(*operands).compile()
        assert 'custom_call_target="warpfuse"' in program.as_text()
        assert set(count_collectives(program)) <= {"all-reduce"}


@pytest.mark.parametrize("name", NAMES)
def test_an_explicit_mesh_of_one_gpu(name, rng):
    case = BY_NAME[name]
    mesh = Mesh(jax.local_devices(backend="gpu")[:1], ("x",), axis_types=(AxisType.Explicit,))
    operands, function = case.draw(rng, 4), jax.jit(trained(case.run, case.has_gradient))
    expected = list(map(np.asarray, function(*operands)))
    with entered(mesh):
        assert_all_same(function(*sharded(mesh, case, operands)), expected)
