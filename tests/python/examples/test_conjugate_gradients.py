"""examples/conjugate_gradients.py, run through its command line, and the reader that it shares."""

import gzip
import importlib
import re

import numpy as np
import pytest

scipy_io = pytest.importorskip("scipy.io")
example = importlib.import_module("conjugate_gradients")

SMALL = "%%MatrixMarket matrix coordinate real symmetric\n2 2 3\n1 1 4\n2 1 -1.5\n2 2 2.5\n"
SMALL_DENSE = [[4, -1.5], [-1.5, 2.5]]


def general(sizes, *lines, field="real"):
    return "\n".join([f"%%MatrixMarket matrix coordinate {field} general", sizes, *lines])


@pytest.fixture
def where(request, backend):
    """The options that choose the back end."""
    framework = request.node.callspec.params["backend"].partition("-")[0]
    return ["--framework", framework, "--device", "cuda" if backend.on_gpu else "cpu"]


@pytest.fixture
def solve(capsys, tmp_path):
    def solve(*arguments):
        """x, and what was printed."""
        assert example.main([*map(str, arguments), f"--output={tmp_path / 'x.txt'}"]) == 0
        return np.loadtxt(tmp_path / "x.txt", complex, ndmin=1), capsys.readouterr().out

    return solve


@pytest.fixture
def main():
    return example.main


def test_poisson_s_equation(solve, where):
    x, output = solve("--grid=20", *where)
    assert f"Ran on {where[3]} with {where[1]}, in float64." in output
    grid = np.pad(x.reshape(20, 20), 1)
    neighbours = sum(np.roll(grid, step, axis) for step in (1, -1) for axis in (0, 1))
    np.testing.assert_allclose((4 * grid - neighbours)[1:-1, 1:-1], 1, atol=1e-6)
    # Steepest descent would take over a thousand.
    assert int(re.search(r"after (\d+) steps", output)[1]) < 50


@pytest.mark.parametrize("name", ["bcsstk16", "mhd1280b"])
def test_real_matrices(solve, where, test_data, name):
    path = test_data / f"matrices/{name}.mtx.gz"
    x, _ = solve(path, *where, "--tolerance=1e-6")
    assert np.linalg.norm(scipy_io.mmread(path) @ x - 1) <= 1e-6 * len(x) ** 0.5


FORMS = {
    "plain.mtx": SMALL.encode(),
    "packed.mtx.gz": gzip.compress(SMALL.encode()),
    "windows.mtx": SMALL.replace("\n", " \r\n").encode() + b"\r\n",
    "upper.mtx": SMALL.replace("2 1 -1.5", "1\t2\t-.15E+01").encode(),
    "duplicates.mtx": general(
        "2 2 5", "1 1 1", "2 2 2.5", "1 2 -1.5", "2 1 -1.5", "1 1 3"
    ).encode(),
    "dense.mtx": "%%MatrixMarket matrix array real symmetric\n% café\n2 2\n4\n-1.5\n2.5".encode(),
}


@pytest.mark.parametrize("name", FORMS)
def test_forms_of_one_file(solve, tmp_path, name):
    (tmp_path / name).write_bytes(FORMS[name])
    x, _ = solve(tmp_path / name, "--device=cpu")
    np.testing.assert_allclose(x, np.linalg.solve(SMALL_DENSE, [1, 1]))


BAD_FILES = {
    "empty": ("", "Not a Matrix Market file"),
    "cut-short": (SMALL.removesuffix("2 2 2.5\n"), "as a Matrix Market file"),
    "counts-from-0": (SMALL.replace("1 1 4", "0 0 4"), "Line 3"),
    "decimal-comma": (SMALL.replace("2.5", "2,5"), "line 5 is '2 2 2,5'"),
    "fortran-exponent": (SMALL.replace("2.5", "0.25D+01"), "line 5 is '2 2 0.25D+01'"),
    "complex-as-real": (SMALL.replace("-1.5", "-1.5 1"), "line 4"),
    "real-as-integer": (SMALL.replace("real", "integer"), "expected one integer entry"),
    "both-triangles": (SMALL.replace("2 2 3", "2 2 4") + "1 2 -1.5", "both sides of the diagonal"),
    "nan": (SMALL.replace("2.5", "nan"), "nan at (2, 2)"),
    "not-square": (general("2 3 1", "1 1 1"), "is 2 x 3; expected a square matrix"),
    "no-rows": (general("0 0 0"), "is 0 x 0"),
    "vast": (general(f"{10**12} {10**12} 1", "1 1 1"), "cannot fill a diagonal"),
    "negative": (SMALL.replace("2.5", "-2.5"), "not positive definite: entry (2, 2) is -2.5"),
    "indefinite": (SMALL.replace("-1.5", "-15"), "not positive definite, at this precision"),
    "asymmetric": (SMALL.replace("symmetric", "general"), "not symmetric: entry (1, 2) is 0, but"),
    "complex-symmetric": (
        general("2 2 4", "1 1 4 0", "2 2 4 0", "1 2 0 1", "2 1 0 1", field="complex"),
        "not Hermitian",
    ),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file(refusal, tmp_path, name):
    text, complaint = BAD_FILES[name]
    (tmp_path / "bad.mtx").write_text(text)
    assert complaint in refusal(tmp_path / "bad.mtx", "--device=cpu")


def test_files_that_cannot_be_opened(refusal, tmp_path):
    (tmp_path / "cut.mtx.gz").write_bytes(FORMS["packed.mtx.gz"][:-20])
    assert "cannot read" in refusal(tmp_path / "cut.mtx.gz", "--device=cpu")
    assert "No such file" in refusal(tmp_path / "missing.mtx", "--device=cpu")
    assert "Is a directory" in refusal(tmp_path, "--device=cpu")
    assert "Is a directory" in refusal("--grid=2", "--output", tmp_path, "--device=cpu")


def test_an_unfinished_solution_is_not_reported_as_one(refusal):
    assert "raise --steps" in refusal("--grid=20", "--steps=3", "--device=cpu")
    assert "rounding limits it" in refusal("--grid=20", "--tolerance=1e-16", "--device=cpu")
