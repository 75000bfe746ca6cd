"""The Sparse benchmark's patterns: generated, and read from Matrix Market files."""

import bz2
import gzip
import sys

import numpy as np
import pytest

from support.requirements import import_for_gpu
from warpfuse.bench.case import BenchError
from warpfuse.bench.families.sparse import files, patterns
from warpfuse.bench.frameworks import CuPy, NumPy, Torch

BANNER = "%%MatrixMarket matrix coordinate real general\n"
GOOD = BANNER + "2 3 2\n1 3 1.5\n2 1 -2\n"


@pytest.fixture(
    params=[(NumPy, "cpu"), (Torch, "cpu"), (Torch, "cuda"), (CuPy, "cuda")],
    ids=lambda pair: f"{pair[0].name}-{pair[1]}",
)
def make(request):
    kind, device = request.param
    (import_for_gpu if device == "cuda" else pytest.importorskip)(kind.package)
    return kind(device)


def as_mask(pattern):
    indices, indptr = (np.array(each.tolist()) for each in (pattern.indices, pattern.indptr))
    assert {str(each.dtype)[-5:] for each in (pattern.indices, pattern.indptr)} == {"int32"}
    assert (len(indptr), indptr[0], indptr[-1]) == (pattern.shape[0] + 1, 0, pattern.nnz)
    rows = np.repeat(np.arange(pattern.shape[0]), np.diff(indptr))
    assert (np.diff(rows * pattern.shape[1] + indices) > 0).all()
    mask = np.zeros(pattern.shape, bool)
    mask[rows, indices] = True
    return mask


@pytest.mark.parametrize("side", [1, 2, 5])
def test_a_stencil_joins_neighbours(make, side):
    points = np.argwhere(np.ones((side,) * 3))
    neighbours = abs(points[:, None] - points).max(-1) <= 1
    np.testing.assert_array_equal(as_mask(patterns.stencil27(make, side)), neighbours)


def test_rmat_splits_at_every_level(make):
    mask = as_mask(patterns.rmat(make, 12, 1))
    coarsest = mask.reshape(2, 2048, 2, 2048).sum((1, 3))
    finest = mask.reshape(2048, 2, 2048, 2).sum((0, 2))
    for counts in (coarsest, finest):
        np.testing.assert_allclose(counts / mask.sum(), [[0.57, 0.19], [0.19, 0.05]], atol=0.04)


def test_uniform_rows_draw_from_every_column(make):
    mask = as_mask(patterns.uniform(make, 1000, 8))
    assert set(mask.sum(1)) <= {5, 6, 7, 8}
    np.testing.assert_allclose(mask.sum(0).reshape(4, -1).sum(1), 2000, rtol=0.1)


def test_a_pattern_neither_uses_nor_moves_the_values_random_numbers(make):
    make.reseed()
    values = make.normal((4,), "f32").tolist()
    first = patterns.rmat(make, 6, 4)
    make.reseed()
    second = patterns.rmat(make, 6, 4)
    assert first.indices.tolist() == second.indices.tolist()
    assert make.normal((4,), "f32").tolist() == values


def read(path):
    pytest.importorskip("scipy")
    (source,) = files.read_files([path])
    return source.name, as_mask(source.pattern(NumPy("cpu"))).tolist()


@pytest.mark.parametrize(
    ("text", "mask"),
    [
        ("coordinate real general\n2 2 3\n2 1 1\n1 2 0\n2 1 -1\n", [[0, 1], [1, 0]]),
        ("coordinate pattern symmetric\n% note\n2 2 2\n1 1\n2 1\n", [[1, 1], [1, 0]]),
        ("coordinate complex hermitian\r\n2 2 1\r\n2 1 0 1\r\n", [[0, 1], [1, 0]]),
        ("coordinate integer general\n3 1 1\n2 1 7", [[0], [1], [0]]),
        ("array real general\n2 2\n1\n2\n0\n3\n", [[1, 0], [1, 1]]),
    ],
)
def test_a_file_gives_its_pattern(tmp_path, text, mask):
    (tmp_path / "a.mtx").write_text(f"%%MatrixMarket matrix {text}")
    assert read(tmp_path / "a.mtx") == ("a", mask)


@pytest.mark.parametrize(("suffix", "codec"), [(".gz", gzip), (".bz2", bz2)])
def test_compressed_files(tmp_path, suffix, codec):
    (path := tmp_path / f"a.b.mtx{suffix}").write_bytes(codec.compress(GOOD.encode()))
    assert read(path) == ("a.b", [[0, 0, 1], [1, 0, 0]])


def test_files_of_one_name_stay_apart(tmp_path):
    pytest.importorskip("scipy")
    paths = [tmp_path / name for name in ("a.mtx", "a", "b.mtx", "b.mtx")]
    for path in paths:
        path.write_text(GOOD)
    assert [each.name for each in files.read_files(paths)] == [str(paths[0]), str(paths[1]), "b"]


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("absent.mtx", None, "No such file"),
        (".", None, "Is a directory"),
        ("a.mtx", "", "as a Matrix Market file"),
        ("a.csv", "row,col\n1,2\n", "as a Matrix Market file"),
        ("a.mtx", BANNER + "2 2 3\n1 1 1\n", "as a Matrix Market file"),
        ("a.mtx", BANNER + "2 2 1\n0 1 1\n", "as a Matrix Market file"),
        ("a.mtx", BANNER + "2 2 1\n1 3 1\n", "as a Matrix Market file"),
        ("a.mtx", BANNER + "2 2 1\n1 1 one\n", "as a Matrix Market file"),
        ("a.mtx", BANNER + "2 2 0\n", "has no entries"),
        ("a.mtx", BANNER + f"2 2 {2**55}\n", "exceeds memory"),
        ("a.mtx", BANNER + f"{2**31} 2 1\n1 1 1\n", "takes up to 2147483647"),
        ("a.mtx", BANNER + f"{2**30} 2 1\n1 1 1\n", "too large for 1 GiB"),
        ("a.mtx.gz", GOOD, "Not a gzipped file"),
        ("a.mtx.gz", gzip.compress(GOOD.encode(), mtime=0)[:-12], "as a Matrix Market file"),
    ],
)
def test_a_bad_file_is_named(tmp_path, monkeypatch, name, content, complaint):
    monkeypatch.setattr(files, "_memory_bytes", lambda: 2**30)
    path = tmp_path / name
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(BenchError, match=complaint) as raised:
        read(path)
    assert str(path) in str(raised.value)


def test_files_need_scipy(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy", None)
    with pytest.raises(BenchError, match="needs SciPy"):
        files.read_files([tmp_path / "a.mtx"])
