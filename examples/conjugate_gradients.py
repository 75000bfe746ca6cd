"""Solve A x = b by conjugate gradients, for a sparse positive definite A and a b of ones.

    python examples/conjugate_gradients.py                    # Poisson's equation on a square
    python examples/conjugate_gradients.py bcsstk16.mtx.gz    # a Matrix Market file

A may be real and symmetric, or complex and Hermitian. Its diagonal is the preconditioner. SciPy
reads the file, and warpfuse does each step's product, sums and updates, with the same calls for
NumPy, CuPy and PyTorch.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from common.framework import Framework, add_framework_options, choose_framework
from common.inputs import InputError, positive
from common.matrix_market import read_square

import warpfuse as wf

# As a share of the diagonal. Files are written to as few as 7 digits.
ASYMMETRY_ALLOWED = 1e-6


def conjugate_gradients(
    xp: Any, A: wf.sparse.Matrix, b: Any, inverse_diagonal: Any, tolerance: float, most_steps: int
) -> tuple[Any, int]:
    """x, and the steps taken until |b - A x| <= tolerance * |b|, or else `most_steps`."""
    x, direction, image, scaled, residual = (xp.zeros_like(b) for _ in range(5))
    residual[...] = b
    goal, previous = tolerance**2 * float(wf.inner(b, b).real), np.inf
    for step in range(most_steps):
        if float(wf.inner(residual, residual).real) <= goal:
            return x, step
        # The next direction is the scaled residual, made conjugate to all those before it.
        wf.correlate(inverse_diagonal, residual, out=scaled)
        progress = float(wf.inner(residual, scaled).real)
        direction, scaled = wf.multiply_and_add(scaled, direction, progress / previous), direction
        previous = progress

        wf.sparse.matmul(A, direction, out=image)
        curvature = float(wf.inner(direction, image).real)
        if not curvature > 0:
            raise InputError(
                f"the matrix is not positive definite, at this precision: "
                f"step {step + 1} found a direction p with p* A p = {curvature:.3g}"
            )
        wf.multiply_and_add(x, direction, progress / curvature)
        wf.multiply_and_add(residual, image, -progress / curvature)
    return x, most_steps


def poisson(side: int) -> Any:
    """The five-point Laplacian on a square grid, with the boundary held at 0."""
    line = 2 * scipy.sparse.eye_array(side)
    line -= scipy.sparse.eye_array(side, k=1) + scipy.sparse.eye_array(side, k=-1)
    return scipy.sparse.kronsum(line, line, format="csr")


def checked(entries: Any) -> Any:
    """As CSR, unless it is plain already that the method does not apply."""
    if entries.nnz < entries.shape[0]:
        raise InputError(
            f"the matrix is not positive definite: {entries.nnz} entries cannot fill "
            f"a diagonal of {entries.shape[0]}"
        )
    matrix = entries.tocsr()
    diagonal = matrix.diagonal().real
    for i in np.flatnonzero(diagonal <= 0)[:1]:
        raise InputError(
            f"the matrix is not positive definite: entry ({i + 1}, {i + 1}) is {diagonal[i]:g}"
        )
    difference, scale = (matrix - matrix.conj().T).tocoo(), np.sqrt(diagonal)
    allowed = ASYMMETRY_ALLOWED * scale[difference.row] * scale[difference.col]
    for entry in np.flatnonzero(abs(difference.data) > allowed)[:1]:
        i, j = difference.row[entry], difference.col[entry]
        raise InputError(
            f"the matrix is not {'Hermitian' if np.iscomplexobj(matrix) else 'symmetric'}: entry "
            f"({i + 1}, {j + 1}) is {matrix[i, j]:g}, but ({j + 1}, {i + 1}) is {matrix[j, i]:g}"
        )
    return matrix


def solve(framework: Framework, matrix: Any, tolerance: float, most_steps: int) -> tuple[Any, int]:
    """As `conjugate_gradients`, from a SciPy matrix to a NumPy x."""
    b = framework.upload(np.ones(matrix.shape[0], matrix.dtype))
    A = wf.sparse.asmatrix(matrix, like=b)
    inverse_diagonal = framework.upload(1 / matrix.diagonal().real)
    x, steps = conjugate_gradients(framework.xp, A, b, inverse_diagonal, tolerance, most_steps)
    return framework.download(x), steps


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("file", nargs="?", type=Path, metavar="FILE", help="a .mtx, .mtx.gz or .mtx.bz2 file")
    add("--grid", type=positive, default=100, help="the square's side, without FILE (default: 100)")
    add("--tolerance", type=float, default=1e-8, help="for |b - A x| / |b| (default: 1e-8)")
    add("--steps", type=positive, default=10_000, help="the most to take (default: 10000)")
    add("--output", type=Path, help="a text file for x")
    add_framework_options(parser)
    arguments = parser.parse_args(argv)
    if not 1e-16 <= arguments.tolerance < 1:
        parser.error(f"--tolerance must be from 1e-16 up to 1, got {arguments.tolerance}")
    return arguments


def run(arguments: argparse.Namespace) -> None:
    framework = choose_framework(arguments.framework, arguments.device)
    matrix = checked(read_square(arguments.file)) if arguments.file else poisson(arguments.grid)
    x, steps = solve(framework, matrix, arguments.tolerance, arguments.steps)
    # The residual that the steps carry drifts from the true one, so SciPy has the last word.
    residual = np.linalg.norm(1 - matrix @ x) / np.sqrt(len(x))
    outcome = f"after {steps} steps, |b - A x| / |b| = {residual:.1e}"
    if not residual <= arguments.tolerance:
        cause = "raise --steps" if steps == arguments.steps else "rounding limits it"
        raise InputError(f"{outcome}, above the tolerance of {arguments.tolerance:g}: {cause}")
    if arguments.output:
        np.savetxt(arguments.output, x)

    print(f"Ran on {framework.device} with {framework.name}, in {matrix.dtype}.")
    if framework.why_not_cuda:
        print(f"Not on the GPU: {framework.why_not_cuda}")
    print(f"A is {len(x)} x {len(x)}, with {matrix.nnz} entries.")
    print(f"Solved: {outcome}, and |x| = {np.linalg.norm(x):.6g}.")


def main(argv: Sequence[str] | None = None) -> int:
    try:
        run(parse_arguments(argv))
    except (InputError, OSError) as error:
        print(f"conjugate_gradients: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
