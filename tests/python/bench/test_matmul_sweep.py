"""The random products of the Matmul benchmark, and how a sweep is reported."""

import hashlib
from collections import Counter

import numpy as np
import pytest

from warpfuse.bench import results
from warpfuse.bench.case import DTYPES, TORCH, WARPFUSE
from warpfuse.bench.families import matmul
from warpfuse.bench.families.matmul import sweep
from warpfuse.bench.results import CaseResult, GroupResult, Timing

PRODUCTS = [sweep.random_product(matmul.SWEEP_SEED, i) for i in range(matmul.SWEEP_PRODUCTS)]
OPERANDS = [operand for product in PRODUCTS for operand in (product.a, product.b)]


def test_the_published_sweep_stays_the_same():
    """Published figures could not be compared with those of other products."""
    assert hashlib.sha256(repr(PRODUCTS).encode()).hexdigest()[:16] == "4de18c86e62f65fa"


def test_a_product_depends_on_its_seed_and_index_alone():
    assert sweep.random_product(matmul.SWEEP_SEED, 17) == PRODUCTS[17]
    assert len({sweep.random_product(seed, i) for seed in (1, 11) for i in (1, 11)}) == 4


def test_the_sweep_has_every_kind_of_product():
    dtypes = Counter(product.dtype for product in PRODUCTS)
    assert set(dtypes) == set(DTYPES)
    assert {dtype for dtype, _ in dtypes.most_common(3)} == {"bf16", "f16", "f32"}
    assert {operand.layout for operand in OPERANDS} == set(sweep.LAYOUT_WEIGHTS)
    assert {len(product.batch) for product in PRODUCTS} == {0, 1, 2, 3}
    both = {(x, y) for x in (False, True) for y in (False, True)}
    assert {(len(p.a.shape) == 1, len(p.b.shape) == 1) for p in PRODUCTS} == both
    assert {(p.a.shape[:-2] != p.batch, p.b.shape[:-2] != p.batch) for p in PRODUCTS} == both
    for name in "mkn":
        sizes = {getattr(product, name) for product in PRODUCTS}
        assert {1, 2048} < sizes
        assert any(size > 1000 and size % 2 for size in sizes)


def test_any_seed_gives_products_that_numpy_accepts():
    for index in range(2000):
        product = sweep.random_product(1, index)
        if product.multiplications < 10**5:
            result = np.ones(product.a.shape) @ np.ones(product.b.shape)
            assert result.shape == product.result_shape
            assert result.sum() == product.multiplications
        assert 0 < product.least_bytes <= sweep.MOST_BYTES


def test_no_two_elements_of_an_operand_share_memory():
    for operand in (each for each in OPERANDS if each.size < 10**5):
        places = np.indices(operand.shape).T @ np.array(operand.strides) + operand.offset
        assert np.unique(places).size == operand.size
        assert (places.min(), places.max()) == (operand.offset, operand.buffer_size - 1)


@pytest.fixture
def report_of_sweep(report):
    def family_page(*cases):
        machine = results.Machine("CPU", "AVX2", 4, 0, results.Gpu("Card", 2**33, 8, "portable"))
        run = results.Run("matmul", "warpfuse bench matmul", "2000-01-01", machine, {}, [TORCH])
        run.groups = [GroupResult("sweep", list(cases), sweep=True)]
        return report(run)[1]

    return family_page


def timed(name, route=None, **microseconds):
    timings = [Timing(library, "matmul", time) for library, time in microseconds.items()]
    return CaseResult(name, 100, route=route, timings=timings)


def test_a_sweep_is_reported_as_a_spread(report_of_sweep):
    ratios = [4, 0.25, 16, 0.5, 1, 8, 2, 64, 32]
    cases = [
        timed(f"case {ratio}", "rare" if ratio == 16 else "usual", warpfuse=10.0, torch=10 * ratio)
        for ratio in ratios
    ]
    page = report_of_sweep(*cases, timed("failed", torch=1.0))
    for expected in (
        "| all | 9 | 0.25x | 1.00x | 4.00x | 16.00x | 64.00x | 4.00x | 2 |",
        "| route rare | 1 | 16.00x | 16.00x | 16.00x | 16.00x | 16.00x | 16.00x | 0 |",
        "1 of the cases had no result from one side.",
        "| case 0.25 | 10.0 | 2.5 | torch: matmul | 0.25x | usual |\n| case 0.5 |",
        "**Matmul's sweep**",
    ):
        assert expected in page
    assert page.count("| case ") == 5


def test_a_sweep_names_every_loss(report_of_sweep):
    cases = [timed(f"case {time}", warpfuse=100.0, torch=float(time)) for time in range(93, 103)]
    assert report_of_sweep(*cases).count("| case ") == 7


def test_a_sweep_without_a_peer_lists_its_times(report_of_sweep):
    assert "| alone | 7.0 |" in report_of_sweep(timed("alone", **{WARPFUSE: 7.0}))
