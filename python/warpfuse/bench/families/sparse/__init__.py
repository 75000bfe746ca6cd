"""The Sparse family's sizes. The modules here make or read the patterns, and spell the cases."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from warpfuse.bench.case import CUSPARSE, SCIPY, TORCH, Case, Family, Group
from warpfuse.bench.families.sparse import dense, patterns
from warpfuse.bench.families.sparse.files import read_files
from warpfuse.bench.families.sparse.patterns import Source
from warpfuse.bench.families.sparse.products import Product, planned, planning, unplanned
from warpfuse.bench.sizes import ladder, series, size_text, sizes_group

METHOD = """\
- **Sparse.** Matrices are CSR with int32 indices, ascending columns and random values; a file gives
  only its pattern, with both halves of a symmetric one. Dense operands are row-major, and x16 is
  their number of columns. R-MAT splits 0.57/0.19/0.19/0.05 and is not shuffled; a uniform matrix
  draws the same number of columns for each row; both merge duplicates. Every input set has its
  own copy of the matrix, which each library builds and plans for before it is timed. cuSPARSE is
  called directly, computes in the operands' type, and is timed on each of its CSR algorithms after
  that algorithm's preprocessing. The floor ignores gathers, so random patterns cannot reach it.
  SciPy uses one thread, whatever the others have. For a transposed product SciPy and PyTorch are
  given their own transposed view, which PyTorch converts at every call. cuSPARSE adds a transposed
  product with atomics, and warpfuse in a fixed order.
- **Without a plan**, `compat.jax_sparse` meets each of cuSPARSE's algorithms for the format, with
  no preprocessing and a new matrix descriptor at every call. COO entries are sorted by row. On
  larger matrices SpMM's `csr_alg3` then cannot be captured in a graph, and is left out.
- **Planning** is the median wall time, until the device is idle, of `sparse.csr` (which also
  checks the indices) for A, and then of the transposed plan for A.T, with a warm memory pool.
  **In calls** divides it by the time of `A @ x` for an f32 vector. **Of indices** is the plan's
  size over that of `indices` and `indptr`.
- **SDDMM and the dense conversions** are timed by the wall clock on a GPU too, over batches of
  eager calls until the device is idle, because some of them wait for it. Small cases therefore show
  the host's time. Both sides convert from dense to int64 indices, and warpfuse's time includes
  making its matrix object."""

FILE_WIDTH = 64
USUAL_DEGREE = 16
WIDTHS = {"cuda": (16, 128), "cpu": (16, 64)}
PRODUCT_PEERS = {"cuda": [CUSPARSE], "cpu": [SCIPY, TORCH]}


def stencil27(side: int) -> Source:
    shape = (side**3, side**3)
    return Source(f"stencil27 {side}^3", shape, lambda make: patterns.stencil27(make, side))


def rmat(scale: int, degree: int) -> Source:
    name, shape = f"rmat scale {scale} x{degree}", (2**scale, 2**scale)
    return Source(name, shape, lambda make: patterns.rmat(make, scale, degree))


def uniform(size: int, degree: int) -> Source:
    name = f"uniform {f'{size >> 20}M' if size % 2**20 == 0 else size} x{degree}"
    return Source(name, (size, size), lambda make: patterns.uniform(make, size, degree))


def every_third(*shape: int) -> Source:
    rows, columns = shape
    keys = np.arange(0, rows * columns, 3)
    return Source(
        f"{rows}x{columns}", shape, lambda make: patterns.from_keys(make, shape, make.upload(keys))
    )


LARGE = {
    "cuda": [stencil27(128), rmat(21, 16), uniform(2**21, 8)],
    "cpu": [stencil27(64), rmat(19, 16), uniform(2**20, 8)],
}
QUICK = {"cuda": stencil27(64), "cpu": stencil27(24)}
FITTING_DENSE = {
    "cuda": [uniform(2**14, 16), uniform(2**14, 2048), rmat(14, 16)],
    "cpu": [uniform(2**12, 4), uniform(2**12, 512), rmat(12, 16)],
}
TINY = every_third(10, 20)


def _planned_group(
    name: str, device: str, products: Sequence[Product], quick: Sequence[Product] = ()
) -> Group:
    cases, quick_cases = (
        [planned(each, PRODUCT_PEERS[device]) for each in some] for some in (products, quick)
    )
    return Group(name, device, cases, quick_cases, by_peer=True)


def _groups_on(device: str, files: Sequence[Source], *, built_in: bool) -> list[Group]:
    large, fitting = (LARGE[device], FITTING_DENSE[device]) if built_in else ([], [])
    kinds = (("f32", False), ("f64", False), ("f32", True))
    vectors = [Product(each, dtype, transpose=turned) for each in large for dtype, turned in kinds]
    matrices = [Product(each, width=width) for each in large for width in WIDTHS[device]]
    quick_vectors = [Product(QUICK[device])] if built_in else []
    quick_matrices = [Product(QUICK[device], width=WIDTHS[device][0])] if built_in else []
    file_vectors = [Product(each) for each in files]
    file_matrices = [Product(each, width=FILE_WIDTH) for each in files]
    sampled = [dense.sddmm(each, width) for each in large for width in WIDTHS[device]]
    common = [
        Group("planning", device, [planning(each) for each in large]),
        Group("planning of files", device, [planning(each) for each in files]),
        Group("SDDMM", device, sampled),
        Group("SDDMM of files", device, [dense.sddmm(each, FILE_WIDTH) for each in files]),
        Group("to dense", device, [dense.todense(each) for each in fitting]),
        Group("from dense", device, [dense.fromdense(each) for each in fitting]),
        *([_sizes_on(device)] if built_in else []),
    ]
    if device == "cuda":
        every = vectors + file_vectors + matrices + file_matrices
        return [
            _planned_group("SpMV", device, vectors + file_vectors, quick_vectors + file_vectors),
            _planned_group(
                "SpMM", device, matrices + file_matrices, quick_matrices + file_matrices
            ),
            *common,
            Group("CSR without a plan", device, [unplanned(each, "csr") for each in every]),
            Group("COO without a plan", device, [unplanned(each, "coo") for each in every]),
        ]
    # Files may fit in a cache, and PyTorch converts a transposed view: neither joins the main mean.
    tiny = [planned(Product(TINY), [SCIPY])] if built_in else []
    return [
        _planned_group("SpMV", device, [v for v in vectors if not v.transpose], quick_vectors),
        _planned_group("transposed SpMV", device, [v for v in vectors if v.transpose]),
        _planned_group("SpMM", device, matrices, quick_matrices),
        _planned_group("SpMV of files", device, file_vectors, file_vectors),
        _planned_group("SpMM of files", device, file_matrices, file_matrices),
        *common,
        Group("host time", device, tiny, tiny, cached=True),
    ]


def _sizes(device: str, rows: list[int], usual_rows: int, degrees: list[int]) -> Group:
    def case(source: Source, width: int | None = None) -> Case:
        return planned(Product(source, width=width), PRODUCT_PEERS[device])

    usual, widths = uniform(usual_rows, USUAL_DEGREE), ladder(2, 2 * WIDTHS[device][-1])
    by_degree = f"spmv f32 uniform, {size_text(usual_rows)} rows"
    return sizes_group(
        device,
        series(
            f"spmv f32 uniform x{USUAL_DEGREE}",
            "rows",
            rows,
            lambda n: case(uniform(n, USUAL_DEGREE)),
        ),
        series(by_degree, "draws a row", degrees, lambda n: case(uniform(usual_rows, n))),
        series(
            f"spmm f32 uniform x{USUAL_DEGREE}, {size_text(usual_rows)} rows",
            "dense columns",
            widths,
            lambda n: case(usual, n),
        ),
    )


def _sizes_on(device: str) -> Group:
    if device == "cpu":
        return _sizes(device, ladder(2**8, 2**15), 2**12, ladder(1, 65))
    # The planner counts a row as one more entry, and changes kernel at these totals.
    edges = [items // (USUAL_DEGREE + 1) for items in (2**19, 2**21)]
    return _sizes(device, ladder(2**10, 2**20, edges=edges), 2**15, ladder(1, 257))


def groups(files: Sequence[Source] = (), *, built_in: bool = True) -> list[Group]:
    offered = (_groups_on(device, files, built_in=built_in) for device in ("cuda", "cpu"))
    return [group for some in offered for group in some if group.cases]


def _groups_for_files(paths: Sequence[Path], only: bool) -> list[Group]:
    return groups(read_files(paths), built_in=not only)


FAMILY = Family(
    groups(),
    planned(Product(TINY), [TORCH]),
    method=METHOD,
    groups_for_files=_groups_for_files,
)
