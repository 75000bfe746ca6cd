"""Every cell of docs/support.md is tried: a claim must hold, and anything else must be refused."""

import contextlib
import importlib
import pkgutil
import re

import numpy as np
import pytest

import warpfuse as wf
import warpfuse.compat
from documentation import claims
from documentation.calls import CALLS, PYCBC_CALLS, operands
from documentation.claims import CACHES, FRAMEWORKS, OPERATORS, PYCBC
from documentation.transforms import TRIALS, EagerAutograd, Trial, plain, values
from frameworks.catalogue import assert_close
from frameworks.drivers import DRIVERS, JaxDriver, on_jax
from support.backends import BACKENDS, on_torch, only_on
from support.dtypes import BF16, C128, F32, F64, INEXACT, widen

each_operator = pytest.mark.parametrize("name", OPERATORS)


@contextlib.contextmanager
def cell(*labels):
    try:
        yield
    except BaseException as error:
        error.add_note(f"The cell is: {', '.join(map(str, labels))}")
        raise


@contextlib.contextmanager
def refused(error, cause):
    """The message starts with an operator's name, and gives the cause."""
    with pytest.raises(error, match=rf"^[\w.]+: .*\b(?:{cause})\b"):
        yield


def check(read, results, trial, precision=None):
    for result, (exact, dtype) in zip(results, trial.expected(), strict=True):
        found = read(result)
        assert found.dtype == dtype
        assert_close(found if dtype in INEXACT else widen(found), exact, precision)


def run(place, trial):
    return trial.function(*map(place.array, trial.arguments))


def run_all(place, trials):
    """JAX compiles them together, which takes a fraction of the time."""
    if not isinstance(place, JaxDriver):
        for label, trial in trials.items():
            with cell(*label):
                results = run(place, trial)
            yield results
        return

    def together(arguments):
        return [t.function(*given) for t, given in zip(trials.values(), arguments, strict=True)]

    arguments = place.jax.device_put([t.arguments for t in trials.values()], place.device)
    yield from place.jax.jit(together)(arguments)


def check_all(place, trials):
    for (label, trial), results in zip(trials.items(), run_all(place, trials), strict=True):
        # Differences of differences are only about as good as float32.
        coarse = label[0] == "2nd" and label[1] in (F64, C128)
        with cell(*label):
            check(place.read, results, trial, F32 if coarse else None)


def check_dtypes(place, name, holds=lambda _: True):
    row = OPERATORS[name]
    check_all(place, {("call", t): plain(place, name, t) for t in filter(holds, row.taken())})
    for dtype in filter(holds, row.refused()):
        with cell(dtype), refused(TypeError, dtype.name):
            run(place, plain(place, name, dtype))


@each_operator
def test_dtypes(backend, name):
    check_dtypes(backend, name, backend.holds)


@on_jax
@each_operator
def test_dtypes_in_jax(driver, name):
    check_dtypes(driver, name)


CAUSES = {
    "grad": "no gradient|second derivative",
    "2nd": "no gradient|second derivative",
    "jvp": "no forward-mode|no gradient",
    "vmap": "vmap",
}


def check_transforms(driver, name, transforms):
    row, claimed = OPERATORS[name], {}
    for transform in transforms:
        for dtype in row.moving(transform):
            trial = TRIALS[transform](driver, name, dtype)
            if row.transforms[transform]:
                claimed[transform, dtype] = trial
                continue
            with cell(transform, dtype), refused(NotImplementedError, CAUSES[transform]):
                driver.staged(trial.function)(*map(driver.array, trial.arguments))
    check_all(driver, claimed)


@each_operator
def test_derivatives_and_vmap(driver, name):
    check_transforms(driver, name, claims.TRANSFORMS)


@on_torch
@each_operator
def test_derivatives_by_eager_autograd(backend, name):
    check_transforms(EagerAutograd(backend.device), name, ("grad", "2nd", "jvp"))


def check_caches(place, name, holds=lambda _: True):
    for dtype in OPERATORS[name].taken():
        for stored, is_taken in CACHES[name].dtypes.items():
            if not holds(stored):
                continue
            given = operands(CALLS[name], dtype)
            given = [(4 * widen(x)).astype(stored) if x.ndim >= 4 else x for x in given]
            trial = Trial(CALLS[name].run, given, lambda x=given, t=dtype: values(name, t, x))
            with cell(dtype, stored):
                if is_taken:
                    check(place.read, run(place, trial), trial)
                    continue
                with refused(TypeError, stored.name):
                    run(place, trial)


@pytest.mark.parametrize("name", CACHES)
def test_caches(backend, name):
    check_caches(backend, name, backend.holds)


@on_jax
@pytest.mark.parametrize("name", CACHES)
def test_caches_in_jax(driver, name):
    check_caches(driver, name)


@only_on("numpy", "cupy")
@pytest.mark.parametrize("name", PYCBC)
def test_pycbc(backend, name):
    example = PYCBC_CALLS[name]
    for dtype, is_taken in PYCBC[name].dtypes.items():
        given = operands(example, dtype)
        with cell(dtype), contextlib.nullcontext() if is_taken else refused(TypeError, dtype.name):
            results = example.run(*map(backend.array, given))
            for result, exact in zip(results, example.expected(*given), strict=True):
                found = backend.read(result) if backend.owns(result) else np.asarray(result)
                assert_close(found, exact, dtype if dtype in INEXACT else F64)


@each_operator
def test_paddles_tensors(name):
    paddle = pytest.importorskip("paddle")

    def call(dtype):
        """Paddle takes uint16 for the bits of bfloat16."""
        trial = plain(None, name, dtype)
        given = (x.view(np.uint16) if x.dtype == BF16 else x for x in trial.arguments)
        return trial.function(*(paddle.to_tensor(x, place="cpu") for x in given)), trial

    def read(tensor):
        return tensor.numpy().view(BF16) if tensor.dtype == paddle.bfloat16 else tensor.numpy()

    if name.split(".")[0] not in FRAMEWORKS["Paddle"].only:
        with refused(TypeError, "only to warpfuse.compat.paddle"):
            call(F32)
        return
    for dtype in set(OPERATORS[name].taken()) & set(INEXACT):
        with cell(dtype):
            check(read, *call(dtype))


PLACES = {
    "numpy": ("NumPy", "CPU"),
    "torch-cpu": ("PyTorch", "CPU"),
    "torch-cuda": ("PyTorch", "GPU"),
    "jax-cpu": ("JAX", "CPU"),
    "jax-cuda": ("JAX", "GPU"),
    "cupy": ("CuPy", "GPU"),
}


def test_the_frameworks_and_devices_claimed_are_those_tried():
    claimed = {(name, device) for name, row in FRAMEWORKS.items() for device in row.devices}
    assert claimed == {PLACES[place] for place in (*BACKENDS, *DRIVERS)} | {("Paddle", "CPU")}
    transforming = {name for name, row in FRAMEWORKS.items() if row.transforms}
    assert transforming == {PLACES[place][0] for place in DRIVERS}
    assert {name for name, row in FRAMEWORKS.items() if row.only} == {"Paddle"}


def test_a_dtype_is_left_out_only_where_the_framework_is_said_to_lack_it(backend, request):
    framework, _ = PLACES[request.node.callspec.params["backend"]]
    dtypes = {dtype for row in (*OPERATORS.values(), *CACHES.values()) for dtype in row.dtypes}
    assert {dtype for dtype in dtypes if not backend.holds(dtype)} == FRAMEWORKS[framework].lacks


def public_names():
    modules = {"": wf, "sparse.": wf.sparse}
    for module in pkgutil.iter_modules(warpfuse.compat.__path__):
        if not module.name.startswith("_"):
            modules[f"{module.name}."] = importlib.import_module(f"warpfuse.compat.{module.name}")
    return {
        prefix + name
        for prefix, module in modules.items()
        for name in module.__all__
        if not re.fullmatch(r"_.*|sparse", name)
    }


def test_every_public_name_is_on_the_page():
    pytest.importorskip("transformers")
    assert {*OPERATORS, *PYCBC, *claims.NOT_OPERATORS} == public_names()
    assert (set(OPERATORS), set(PYCBC)) == (set(CALLS), set(PYCBC_CALLS))
