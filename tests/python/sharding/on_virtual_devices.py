"""JAX on six CPU devices, which it must be given before it starts: see test_devices.py."""

import itertools
import re

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh
from jax.sharding import PartitionSpec as P

import warpfuse as wf
from frameworks import catalogue
from sharding.cases import BY_NAME, MERGED, SUMMED, assert_same, every_case
from sharding.jax_programs import (
    along,
    assert_all_same,
    compiled_and_run,
    count_collectives,
    entered,
    lies,
    on,
    sharded,
    trained,
)
from support.dtypes import INEXACT

jax.config.update("jax_enable_x64", True)

AUTO, EXPLICIT = AxisType.Auto, AxisType.Explicit
both_kinds = pytest.mark.parametrize("kind", [AUTO, EXPLICIT], ids=["auto", "explicit"])


def line(kind):
    return Mesh(jax.devices()[:2], ("x",), axis_types=(kind,))


def grid(*kinds):
    return Mesh(np.reshape(jax.devices()[::-1], (2, 3)), ("x", "y"), axis_types=kinds)


@every_case
def test_a_call_and_its_gradients_need_no_gather(case, rng):
    operands, function = case.draw(rng, 4), trained(case.run, case.has_gradient)
    on_one = jax.jit(function) if case.has_gradient else function  # NumPy needs no compiling
    expected = on_one(*map(np.copy, operands))
    moving = [
        o
        for x, o in zip(operands, case.operands, strict=True)
        if case.has_gradient and x.dtype in INEXACT
    ]
    axes = [*case.results, *(SUMMED if x.axis is None else x.axis for x in moving)]
    is_reduced = SUMMED in axes or MERGED in axes or case.name == "matmul_backward-into"
    for mesh in map(line, (AUTO, EXPLICIT)):
        with entered(mesh):
            found, collectives = compiled_and_run(function, sharded(mesh, case, operands))
        assert_all_same(found, expected)
        assert collectives == ({"all-reduce"} if is_reduced else set())
        assert all(lies(x, mesh, *along(axis)) for x, axis in zip(found, axes, strict=True))


# The one that is left out adds two results, which Explicit axes allow only if they lie alike.
_EXAMPLES = [x for x in (*catalogue.TYPICAL, *catalogue.INFERENCE) if x.name != "matmul_backward"]


@pytest.mark.parametrize(
    ("example", "kind"), list(zip(_EXAMPLES, itertools.cycle((AUTO, EXPLICIT)))), ids=str
)
def test_any_axis_may_be_sharded(example, kind, rng):
    """Each operand is sharded at random, along the axes that two or three divides."""
    operands = example.operands(rng)
    function = trained(example.run, example not in catalogue.INFERENCE)
    expected = jax.jit(function)(*operands)
    mesh, arrays = grid(kind, kind), []
    for x in operands:
        spec = [None] * x.ndim
        for name, count in mesh.shape.items():
            axes = [axis for axis, size in enumerate(x.shape) if size % count == 0]
            if axes and (x.dtype in INEXACT or "sparse" not in example.name):
                spec[rng.choice(axes)] = name
        arrays.append(on(mesh, x, *spec))
    with entered(mesh):
        assert_all_same(jax.jit(function)(*arrays), expected)


@pytest.mark.parametrize(
    ("kinds", "spec"),
    [
        *(
            ((kind, kind), spec)
            for kind in (AUTO, EXPLICIT)
            for spec in [("x", "y"), (("y", "x"),)]
        ),
        ((EXPLICIT, AUTO), ("y", "x")),
    ],
    ids=str,
)
def test_a_mesh_of_two_axes(kinds, spec, rng):
    x, bias = rng.standard_normal((6, 6, 5)), rng.standard_normal((6, 5))
    function, mesh = trained(lambda x, bias: [wf.softmax(x, bias=bias)]), grid(*kinds)
    with entered(mesh):
        arrays = on(mesh, x, *spec), on(mesh, bias, *spec[1:])
        found, collectives = compiled_and_run(function, arrays)
    assert_all_same(found, jax.jit(function)(x, bias))
    assert collectives == {"all-reduce"}
    assert lies(found[0], mesh, *spec)


@both_kinds
def test_eager_calls_keep_the_sharding(kind, rng):
    case, mesh = BY_NAME["softmax"], line(kind)
    operands = case.draw(rng, 4)
    arrays = sharded(mesh, case, operands)
    assert lies(case.run(*arrays)[0], mesh, "x")
    with entered(mesh):
        found = trained(case.run)(*arrays)
        with jax.disable_jit():
            assert_all_same(case.run(*arrays), found[:1])
    assert_all_same(found, jax.jit(trained(case.run))(*operands))
    assert lies(found[1], mesh, "x")


@both_kinds
@pytest.mark.parametrize("spec", [("x",), (None, "x")], ids=["batch", "example"])
def test_under_vmap_and_scan(kind, spec, rng):
    def run(x, bias):
        def step(x, _):
            return jax.vmap(lambda x: wf.softmax(wf.cumsum(x), bias=bias))(x), None

        return [jax.lax.scan(jax.checkpoint(step), x, length=2)[0]]

    x, bias, mesh = rng.standard_normal((4, 2, 5)), rng.standard_normal(5), line(kind)
    with entered(mesh):
        found, collectives = compiled_and_run(trained(run), (on(mesh, x, *spec), on(mesh, bias)))
    assert_all_same(found, jax.jit(trained(run))(x, bias))
    assert collectives == {"all-reduce"}


@both_kinds
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["bare", "jit"])
@pytest.mark.parametrize("name", ["softmax-heads", "attention-heads", "matmul-depth", "sparse"])
def test_under_a_vmap_of_one_axis_of_two(name, wrap, kind, rng):
    """The batch is split along one mesh axis, and each example along the other."""
    case, mesh = BY_NAME[name], grid(kind, kind)
    batch = [np.stack(x) for x in zip(*(case.draw(rng, 4) for _ in range(3)), strict=True)]
    arrays = [on(mesh, x, "y", *along(o.axis)) for x, o in zip(batch, case.operands, strict=True)]
    function = trained(jax.vmap(wrap(case.run)))
    with entered(mesh):
        found, collectives = compiled_and_run(function, arrays)
    assert_all_same(found, jax.jit(function)(*batch))
    assert collectives <= {"all-reduce"}
    assert lies(found[0], mesh, "y", *along(case.results[0]))


@pytest.mark.parametrize("check_vma", [True, False])
@pytest.mark.parametrize("name", ["triangle", "take", "sparse-columns", "decode-groups"])
def test_under_shard_map(name, check_vma, rng):
    case, mesh = BY_NAME[name], line(AUTO)
    operands = case.draw(rng, 4)
    mapped = jax.shard_map(
        case.run,
        mesh=mesh,
        in_specs=tuple(P(*along(x.axis)) for x in case.operands),
        out_specs=tuple(P(*along(axis)) for axis in case.results),
        check_vma=check_vma,
    )
    function = trained(mapped, case.has_gradient)
    found, collectives = compiled_and_run(function, sharded(mesh, case, operands))
    assert_all_same(found, jax.jit(trained(case.run, case.has_gradient))(*operands))
    assert collectives <= {"all-reduce"}


@pytest.mark.skipif(
    not jax.config.jax_use_shardy_partitioner, reason="GSPMD aborts on a custom call there"
)
@both_kinds
def test_under_a_shard_map_of_one_axis_of_two(kind, rng):
    x, mesh = rng.standard_normal((4, 6, 5)), grid(kind, kind)
    array = on(mesh, x, "x", "y")
    over_x = jax.shard_map(mesh=mesh, in_specs=P("x"), out_specs=P("x"), axis_names={"x"})
    with entered(mesh):
        ours, plain = (jax.jit(over_x(f)).lower(array).compile() for f in (wf.softmax, jnp.exp))
    assert_same(np.asarray(ours(array)), wf.softmax(x))
    assert kind == AUTO or count_collectives(ours) == count_collectives(plain)
    if jax.__version__ not in ("0.10.1", "0.10.2"):  # whose shard_map gathers for any function
        assert kind == AUTO or not count_collectives(ours)


@both_kinds
def test_donated_caches_are_appended_to_in_place(kind, rng):
    case, mesh = BY_NAME["decode-rows"], line(kind)
    operands = case.draw(rng, 4)
    arrays = [x + 0 if x.ndim == 4 else x for x in sharded(mesh, case, operands)]

    def addresses(caches):
        return [s.data.unsafe_buffer_pointer() for x in caches for s in x.addressable_shards]

    before = addresses(arrays[1:3])
    with entered(mesh):
        program = jax.jit(case.run, donate_argnums=(1, 2)).lower(*arrays).compile()
    found = program(*arrays)
    assert addresses(found[2:]) == before
    assert not re.search(r"f32\[2,2,7,16\]\S* copy\(", program.as_text())
    assert_all_same(found, case.run(*operands))


@both_kinds
@pytest.mark.parametrize("peak", [wf.min, wf.max])
def test_a_peak_across_devices_keeps_nan_and_the_first_tie(kind, peak):
    x, mesh = np.ones((2, 6, 3)), grid(kind, kind)
    x[0, -1, 1] = np.nan
    function = jax.jit(trained(lambda x: [peak(x, (1, 2))]))
    with entered(mesh):
        found = function(on(mesh, x, None, ("y", "x")))
    assert_all_same(found, function(x))


def test_only_a_program_that_the_compiler_splits_calls_back():
    x = np.ones((4, 3))

    def text(array, **options):
        return jax.jit(lambda x: wf.softmax(x, **options)).lower(array).as_text()

    assert "CustomSPMDPartitioning" not in text(x)
    assert "CustomSPMDPartitioning" not in text(on(line(EXPLICIT), x, "x"))
    assert "CustomSPMDPartitioning" not in text(on(line(EXPLICIT), x))
    split = [text(on(line(AUTO), x, "x"), scale=scale) for scale in (0.25, 0.75)]
    assert "CustomSPMDPartitioning" in split[0]
    # A cache on disk may leave out the callback's address, and must still tell these apart.
    assert len({re.sub(r'backend_config = "\d+"', "", each) for each in split}) == 2


@both_kinds
def test_a_sharded_program_can_be_exported(kind, rng):
    x, mesh = rng.standard_normal((4, 3)), line(kind)
    allowed = [jax.export.DisabledSafetyCheck.custom_call("warpfuse")]
    with entered(mesh):
        array = on(mesh, x, "x")
        exported = jax.export.export(jax.jit(wf.softmax), disabled_checks=allowed)(array)
        assert "CustomSPMDPartitioning" not in exported.mlir_module()
        assert_same(np.asarray(exported.call(array)), wf.softmax(x))


def test_operands_on_two_meshes_and_shards_of_unequal_size(rng):
    x, y = rng.standard_normal((2, 6, 6))
    other = Mesh(np.reshape(jax.devices()[::-1], (3, 2)), ("u", "v"))
    arrays = on(grid(AUTO, AUTO), x, "x"), on(other, y, "u", "v")
    found = jax.jit(lambda x, y: (wf.dot(x, y), wf.cumsum(x[:5]), wf.sum(jnp.ravel(y)[:0])))(
        *arrays
    )
    assert_all_same(found, [wf.dot(x, y), wf.cumsum(x[:5]), np.float64(0)])
