"""The Sparse benchmark's cases, runs on files, and the report of plans. None asserts a speed."""

import numpy as np
import pytest

import warpfuse as wf
from support.requirements import import_for_gpu
from warpfuse import cli
from warpfuse.bench import ceilings, host_timer, lineup, measure, results, storage
from warpfuse.bench.case import CUPY, CUSPARSE, SCIPY, TORCH, WARPFUSE
from warpfuse.bench.families import sparse
from warpfuse.bench.families.sparse import dense
from warpfuse.bench.families.sparse.products import Product, planned, planning, unplanned
from warpfuse.bench.frameworks import NumPy
from warpfuse.bench.results import CaseResult, PlanCost, Timing

OBLONG, GRAPH = sparse.every_third(7, 11), sparse.rmat(6, 2)  # the second has empty rows
PRODUCTS = [
    Product(OBLONG),
    Product(OBLONG, "f64", transpose=True),
    Product(OBLONG, width=5),
    Product(GRAPH, width=16),
]
DENSE_CASES = [dense.sddmm(OBLONG, 3), dense.todense(OBLONG), dense.fromdense(GRAPH)]


def operands_of(case):
    make = NumPy("cpu")
    make.reseed()
    return case.make_operands(make)


def as_dense(data, indices, indptr, shape):
    matrix = np.zeros(shape)
    matrix[np.repeat(np.arange(shape[0]), np.diff(indptr)), indices] = data
    return matrix


def libraries(case):
    return {timing.library for timing in case.timings}


@pytest.mark.parametrize("product", PRODUCTS, ids=lambda product: product.name)
def test_the_reference_is_the_dense_product(product):
    *arrays, x = operands_of(planned(product, []))
    matrix = as_dense(*arrays, product.source.shape)
    expected = (matrix.T if product.transpose else matrix) @ x.astype(float)
    for case in (planned(product, []), unplanned(product, "coo")):
        np.testing.assert_allclose(case.reference(np, *operands_of(case)), expected, atol=1e-13)


def test_input_sets_share_no_memory():
    case, make = planned(Product(OBLONG), []), NumPy("cpu")
    make.reseed()
    assert not any(map(np.shares_memory, case.make_operands(make), case.make_operands(make)))


@pytest.mark.parametrize(
    ("case", "least_bytes"),
    [
        (planned(Product(OBLONG, "f64"), []), 26 * 12 + 8 * 4 + 18 * 8),
        (unplanned(Product(OBLONG, width=5), "coo"), 26 * 12 + 18 * 5 * 4),
        (dense.sddmm(OBLONG, 3), 26 * 8 + 8 * 4 + 18 * 3 * 4),
        (dense.todense(OBLONG), 26 * 8 + 8 * 4 + 77 * 4),
        (dense.fromdense(OBLONG), 26 * 12 + 8 * 8 + 77 * 4),
    ],
)
def test_least_bytes_count_each_array_once(case, least_bytes):
    settled = case.settle(NumPy("cpu"))
    assert (settled.name, settled.least_bytes) == (f"{case.name} (26 nnz)", least_bytes)


def test_every_contender_is_right_on_the_cpu(run_bench, offer, tmp_path):
    for peer in (SCIPY, TORCH):
        pytest.importorskip(peer)
    with_plan = [planned(each, [SCIPY, TORCH]) for each in PRODUCTS]
    without = [unplanned(each, format) for each in PRODUCTS for format in ("csr", "coo")]
    offer(*with_plan, *DENSE_CASES, *without, family="sparse")
    assert run_bench("--device", "cpu") == 0
    cases = storage.load(tmp_path / "sparse-cpu.json").groups[0].cases
    assert [case.problems for case in cases] == [[]] * 15
    peers = [libraries(case) - {WARPFUSE} for case in cases]
    assert peers == [{SCIPY, TORCH}] * 4 + [{TORCH}] * 3 + [set()] * 8


@pytest.mark.parametrize("framework", [TORCH, CUPY], ids=["torch-cuda", "cupy"])
def test_every_contender_is_right_on_the_gpu(run_bench, offer, tmp_path, monkeypatch, framework):
    import_for_gpu(framework)
    alone = tuple(kind for kind in lineup.BY_DEVICE["cuda"] if kind.name == framework)
    monkeypatch.setitem(lineup.BY_DEVICE, "cuda", alone)
    monkeypatch.setattr(measure, "MOST_INPUT_SETS", 2)
    products = [planned(each, [CUSPARSE]) for each in PRODUCTS]
    products += [unplanned(each, format) for each in PRODUCTS for format in ("csr", "coo")]
    offer(*products, *DENSE_CASES, planning(GRAPH), device="cuda", family="sparse")
    assert run_bench("--device", "cuda") == 0
    cases = storage.load(tmp_path / "sparse-cuda.json").groups[0].cases
    assert [libraries(case) for case in cases[:12]] == [{WARPFUSE, CUSPARSE}] * 12
    assert [case.ratio is not None for case in cases[12:15]] == [framework == TORCH] * 3
    assert [plan.name for plan in cases[15].plans] == ["A", "A.T"]
    assert all("not supported" in problem.reason for case in cases for problem in case.problems)


def test_planning_records_the_size_of_both_plans(run_bench, offer, tmp_path):
    offer(planning(OBLONG), family="sparse")
    assert run_bench("--device", "cpu") == 0
    (case,) = storage.load(tmp_path / "sparse-cpu.json").groups[0].cases
    matrix = wf.sparse.csr(*operands_of(planning(OBLONG))[:3], OBLONG.shape)
    assert [(plan.name, plan.plan_bytes, plan.index_bytes) for plan in case.plans] == [
        ("A", matrix.plan_bytes, 4 * (26 + 8)),
        ("A.T", matrix.T.plan_bytes, 4 * (26 + 8)),
    ]


def test_files_join_the_built_in_products_on_a_gpu():
    def sizes(groups):
        return {group.name: len(group.cases) for group in groups if group.device == "cuda"}

    joined, alone = (sizes(sparse.groups([OBLONG], built_in=each)) for each in (True, False))
    assert [joined[name] for name in ("SpMV", "SpMM", "COO without a plan")] == [10, 7, 17]
    assert [alone[name] for name in ("SpMV", "SpMM", "COO without a plan")] == [1, 1, 2]
    assert not {"planning", "SDDMM", "to dense"} & set(alone)


def test_a_run_on_files_alone(tmp_path, monkeypatch):
    pytest.importorskip(SCIPY)
    monkeypatch.setattr(ceilings, "CPU_BUFFER_BYTES", 2**16)
    monkeypatch.setattr(measure, "MOST_INPUT_SETS", 2)
    monkeypatch.setattr(host_timer, "CPU_ROUNDS", 1)
    first, second = tmp_path / "a.mtx", tmp_path / "b.mtx"
    for path in (first, second):
        path.write_text("%%MatrixMarket matrix coordinate pattern general\n2 3 2\n1 3\n2 1\n")
    options = ["--device", "cpu", "--group", "spmm of files", "--peers", SCIPY]
    words = ["bench", "sparse", first, "--only-files", second, *options, "--output", tmp_path]
    assert cli.main(list(map(str, words))) == 0
    run = storage.load(tmp_path / "sparse-cpu.json")
    assert run.command.startswith("warpfuse bench sparse a.mtx b.mtx --only-files --device cpu")
    assert [(case.name, libraries(case)) for group in run.groups for case in group.cases] == [
        (f"spmm x64 f32 {name} (2 nnz)", {WARPFUSE, SCIPY}) for name in "ab"
    ]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["vector", "a.mtx"], "vector takes no files"),
        (["sparse", "--only-files"], "--only-files needs a file"),
        (["sparse", "absent.mtx"], "absent.mtx"),
        (["sparse", "--device", "cpu", "--peers", CUSPARSE], "takes no part in this run on cpu"),
    ],
)
def test_requests_that_cannot_be_met(run_bench, capsys, tmp_path, options, complaint):
    assert run_bench(*options) == 2
    assert complaint in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_quick_run_needs_only_numpy(run_quickly_without_frameworks, tmp_path):
    run_quickly_without_frameworks("sparse")
    run = storage.load(tmp_path / "sparse-cpu.json")
    assert [group.name for group in run.groups] == ["SpMV", "SpMM", "host time"]
    assert {library for group in run.groups for library in libraries(group.cases[0])} == {WARPFUSE}


def test_report_shows_plans_and_each_peer(report):
    def product(name, **peers):
        timings = [Timing(peer, "op", time) for peer, time in {WARPFUSE: 10.0, **peers}.items()]
        return CaseResult(name, 10**6, timings=timings)

    plans = [product("first"), product("second")]
    plans[0].plans, plans[1].plans = [PlanCost("A", 20.0, 50, 100)], [PlanCost("A", 80.0, 9, 100)]
    products = [product("first", scipy=20.0, torch=5.0), product("second", scipy=80.0, torch=20.0)]
    groups = [
        results.GroupResult("SpMV", products, by_peer=True),
        results.GroupResult("planning", plans),
    ]
    machine = results.Machine("Some CPU", "AVX2", 2, 0, None)
    run = results.Run("sparse", "", "2000-01-01", machine, {}, [TORCH, SCIPY], groups=groups)
    _, page = report(run)
    for expected in (
        "### SpMV",
        "| Ratio | Against torch | Against scipy |",
        "| 0.50x | 0.50x | 2.00x |",
        "torch 1.00x (worst 0.50x), scipy 4.00x (worst 2.00x).",
        "| second | A | 80.0 | 10.0 | 8.0 | 9 | 0.09x |",
        "Plan for A: geometric mean 4.0 calls, worst 8.0; at most 0.50x the index arrays.",
    ):
        assert expected in page
