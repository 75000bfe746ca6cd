"""Shapes and layouts of medium size, chosen so that between them they take every route."""

from dataclasses import dataclass, replace

import numpy as np

from matmul.cases import Backward, Forward, nans, product_shape
from support import data
from support.dtypes import COMPLEXES
from support.layouts import Layout

# Each gives the Layout of an array of some rank.
LAYOUTS = {
    "rows": lambda _: Layout(),
    "columns": lambda rank: Layout(order=(*range(rank - 2), rank - 1) if rank > 1 else ()),
    "heads": lambda rank: Layout(order=(*range(rank - 3), rank - 2) if rank > 2 else ()),
    "batch-last": lambda rank: Layout(order=(rank - 2, rank - 1) if rank > 2 else ()),
    "padded": lambda _: Layout(padding=8),
    "ragged": lambda _: Layout(padding=3),
    "offset": lambda _: Layout(offset=1),
    "offset-columns": lambda rank: replace(LAYOUTS["columns"](rank), offset=3),
    "stepped": lambda _: Layout(steps=(2,)),
    "reversed": lambda _: Layout(steps=(-1, -1, -1)),
    "upside-down": lambda _: Layout(steps=(-1, 1)),
    "conjugated": lambda _: Layout(conjugated=True),
    "adjoint": lambda rank: replace(LAYOUTS["columns"](rank), conjugated=True),
    "negated": lambda _: Layout(negated=True),
}


@dataclass(frozen=True)
class Problem:
    name: str
    a: tuple
    b: tuple
    layouts: tuple = ("rows", "rows", "rows")
    """Of a, b and the product. A gradient is laid out like its array."""

    def __str__(self):
        return self.name

    def _arrays(self, rng, dtype, exact, names):
        shapes = (self.a, self.b, product_shape(self.a, self.b))
        draw = data.small_integers if exact else data.noise
        arrays = {name: draw(rng, shape, dtype) for name, shape in zip(names, shapes, strict=True)}
        layouts = zip(arrays.items(), self.layouts, strict=True)
        return arrays, {name: LAYOUTS[layout](x.ndim) for (name, x), layout in layouts}

    def forward(self, rng, dtype, *, exact=False, scaled=False, **options):
        arrays, layouts = self._arrays(rng, dtype, exact, ("a", "b", "out"))
        if scaled:
            turn = 1 - 2j if dtype in COMPLEXES else 1
            options |= {"alpha": -0.5 * turn, "beta": 3 * turn}
        else:
            arrays["out"] = nans(arrays["out"].shape, dtype)
        return Forward(arrays, layouts, options, exact)

    def backward(self, rng, dtype, *, exact=False, accumulate=False):
        arrays, layouts = self._arrays(rng, dtype, exact, ("a", "b", "grad"))
        for name, shape in (("a", self.a), ("b", self.b)):
            old = data.small_integers(rng, shape, dtype) if accumulate else nans(shape, dtype)
            arrays[f"grad_{name}"], layouts[f"grad_{name}"] = old, layouts[name]
        return Backward(arrays, layouts, {"accumulate": accumulate}, exact)


def _problem(name, a, b, *layouts):
    return Problem(name, a, b, (*layouts, "rows", "rows", "rows")[:3])


PROBLEMS = (
    _problem("aligned", (256, 192), (192, 320)),
    _problem("aligned-weights", (136, 264), (264, 200), "rows", "columns"),
    _problem("aligned-all-columns", (200, 128), (128, 72), "columns", "columns", "columns"),
    _problem("odd", (129, 131), (131, 127)),
    _problem("odd-columns", (97, 203), (203, 65), "offset-columns", "columns", "ragged"),
    _problem("offset", (128, 64), (64, 128), "offset", "offset", "offset"),
    _problem("stepped", (90, 120), (120, 150), "stepped", "reversed", "stepped"),
    _problem("lazy", (144, 96), (96, 160), "conjugated", "adjoint", "negated"),
    _problem("one-row", (1, 1024), (1024, 520), "rows", "columns"),
    _problem("vector-by-matrix", (777,), (777, 301)),
    _problem("matrix-by-vector", (301, 777), (777,)),
    _problem("few-rows", (16, 1024), (1024, 384), "rows", "columns"),
    _problem("few-odd-rows", (3, 515), (515, 333)),
    _problem("few-columns", (700, 256), (256, 5)),
    _problem("dot", (100_003,), (100_003,)),
    _problem("dot-stepped", (100_003,), (100_003,), "stepped", "reversed"),
    _problem("deep-heads", (2, 3, 16, 4096), (2, 3, 4096, 16), "heads", "heads"),
    _problem("deep", (32, 8192), (8192, 24), "columns"),
    _problem("deep-odd", (5, 30_011), (30_011, 7)),
    _problem("shallow", (300, 2), (2, 260)),
    _problem("shallow-odd", (6, 300, 3), (6, 3, 259), "rows", "offset", "ragged"),
    _problem("shallow-weights", (2000, 8), (8, 256), "rows", "columns"),
    _problem("tiny", (5000, 4, 4), (5000, 4, 4)),
    _problem("tiny-odd", (3001, 3, 5), (3001, 5, 2)),
    _problem("many-dots", (2000, 1, 33), (2000, 33, 1)),
    _problem("small", (300, 16, 16), (300, 16, 16)),
    _problem("small-odd", (40, 49, 32), (40, 32, 49), "rows", "columns"),
    _problem("many-small-odd", (301, 17, 19), (301, 19, 21), "offset", "columns", "offset"),
    _problem("batched", (6, 128, 64), (6, 64, 128)),
    _problem("heads", (2, 4, 128, 64), (2, 4, 64, 128), "heads", "heads", "heads"),
    _problem("batch-last", (16, 48, 40), (16, 40, 56), "batch-last", "batch-last", "batch-last"),
    _problem("shared-b", (9, 40, 72), (72, 88), "padded"),
    _problem("shared-a", (72, 88), (9, 88, 40)),
    _problem("shared-across-batch", (5, 3, 64, 64), (1, 3, 64, 128)),
    _problem("shared-by-single-rows", (64, 8, 1, 64), (8, 64, 64)),
    _problem("both-broadcast", (5, 1, 2, 33, 24), (7, 1, 24, 18)),
)

# Where copying an operand pays, and so do the largest tiles.
LARGE_PROBLEMS = (
    _problem("large", (1024, 512), (512, 768)),
    _problem("large-odd", (1023, 1025), (1025, 1027)),
    _problem("large-stepped", (512, 640), (640, 512), "stepped", "upside-down", "stepped"),
    _problem("large-batch-last", (32, 128, 128), (32, 128, 128), *["batch-last"] * 3),
    _problem("large-heads", (8, 16, 128, 64), (8, 16, 64, 128), "heads", "heads"),
    _problem("large-shared", (32, 4, 64, 256), (1, 4, 256, 512)),
)

BY_NAME = {problem.name: problem for problem in PROBLEMS + LARGE_PROBLEMS}


def random_problem(rng):
    """Sides of up to a few hundred, about half of them multiples of 8, in any layouts."""

    def side():
        size = int(np.exp(rng.uniform(0, np.log(300))))
        return size if rng.random() < 0.5 else max(size // 8, 1) * 8

    rows, depth, columns = side(), side(), side()
    room = 100_000 // max(rows * depth, depth * columns, rows * columns)
    batch = []
    for _ in range(rng.integers(4)):
        batch.append(int(rng.integers(1, min(max(room, 1), 40) + 1)))
        room //= batch[-1]
    a, b = ([size if rng.random() < 0.7 else 1 for size in batch] for _ in range(2))
    names = ["rows", "columns"] * 6 + list(LAYOUTS)
    layouts = tuple(map(str, rng.choice(names, 3)))
    return Problem("random", (*a, rows, depth), (*b, depth, columns), layouts)
