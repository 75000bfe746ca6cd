"""The CPU's products under any thread count, and beside other libraries' BLAS."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import warpfuse as wf
from matmul import oracle
from support.threads import cpu_threads

# Each is large enough to be spread over threads.
PRODUCTS = {
    "tiles": ((700, 150), (150, 600), "blas"),
    "splits": ((30, 40000), (40000, 20), "blas"),
    "small matrices": ((20000, 5, 7), (20000, 7, 6), "simd"),
    "vector by matrix": ((3000,), (3000, 500), "simd"),
    "dot": ((10**6,), (10**6,), "simd"),
}


def run_in_a_fresh_interpreter(script, **settings):
    run = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.complex128])
@pytest.mark.parametrize("name", PRODUCTS)
def test_the_thread_count_changes_no_bit(rng, name, dtype):
    *shapes, route = PRODUCTS[name]
    a, b = (rng.standard_normal(shape).astype(dtype) for shape in shapes)
    assert wf.matmul_plan(a, b).route == route
    results = set()
    for count in (1, 2, 5):
        with cpu_threads(count):
            results.add(wf.matmul(a, b).tobytes())
    assert len(results) == 1


def test_several_callers_at_once(rng):
    # Small integers, whose sums are exact. In f16, the calls also need scratch.
    pairs = [
        [rng.integers(-2, 3, shape).astype(dtype) for shape in shapes]
        for *shapes, _ in PRODUCTS.values()
        for dtype in (np.float16, np.float32)
    ]
    with cpu_threads(3), ThreadPoolExecutor(len(pairs)) as pool:
        results = list(pool.map(lambda pair: wf.matmul(*pair), pairs))
    for (a, b), result in zip(pairs, results, strict=True):
        np.testing.assert_array_equal(result, oracle.matmul(a, b).astype(a.dtype))


PRELUDE = """
import os
import numpy as np

def multiply(matmul):
    square = np.ones((400, 400), np.float32)
    assert (np.asarray(matmul(square, square)) == 400).all()

def threads_running():
    return len(os.listdir("/proc/self/task"))
"""

ONLY_OUR_SETTING_COUNTS = """
before = threads_running()
import warpfuse as wf

wf.set_num_threads(1)
multiply(wf.matmul)
assert threads_running() == before

wf.set_num_threads(3)
square = np.ones((600, 600), np.float16)
assert wf.matmul_plan(square, square).route == "blas"
wf.matmul(square, square)
assert threads_running() == before + 2
"""


def test_only_our_own_setting_starts_threads():
    run_in_a_fresh_interpreter(
        PRELUDE + ONLY_OUR_SETTING_COUNTS, OPENBLAS_NUM_THREADS="2", OMP_NUM_THREADS="2"
    )


BESIDE_OTHERS = """
import ctypes
import threadpoolctl

def blas_pools():
    pools = threadpoolctl.threadpool_info()
    return [pool for pool in pools if pool["user_api"] == "blas" and "numpy" in pool["filepath"]]

before = blas_pools()
{imports}
wf.set_num_threads(3)
torch.set_num_threads(2)
for _ in range(2):
    multiply(wf.matmul)
    multiply(np.matmul)
    multiply(lambda a, b: torch.from_numpy(a) @ torch.from_numpy(b))
assert blas_pools() == before
assert torch.get_num_threads() == 2

module = ctypes.CDLL(wf._native.__file__)
for name in ("cblas_sgemm", "sgemm_", "gotoblas", "warpfuse_cblas_sgemm"):
    assert not hasattr(module, name), name
"""


@pytest.mark.parametrize("order", ["torch, warpfuse as wf", "warpfuse as wf, torch"])
def test_beside_numpy_and_pytorch(order):
    pytest.importorskip("torch")
    pytest.importorskip("threadpoolctl")
    script = PRELUDE + BESIDE_OTHERS.format(imports=f"import {order}")
    run_in_a_fresh_interpreter(script, OPENBLAS_NUM_THREADS="2")
