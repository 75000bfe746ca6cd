"""Where a matrix's entries are, on the host. Generators give them sorted by row."""

from dataclasses import dataclass

import numpy as np

from support.dtypes import I32

FORMATS = ("csr", "coo")
INDEX_NAMES = {"csr": ("indices", "indptr"), "coo": ("row", "col")}
# Either side of where a share of the work ends and a row is split.
EDGE_LENGTHS = [1, 63, 64, 65, 255, 256, 257, 2000]


@dataclass(frozen=True, eq=False)
class Pattern:
    """An entry that is out of range is padding."""

    row: np.ndarray
    col: np.ndarray
    shape: tuple[int, int]

    def __repr__(self):
        entries = f" {self.row.tolist()} {self.col.tolist()}" if self.nnz <= 16 else ""
        return f"<{self.shape} with {self.nnz} entries{entries}>"

    @property
    def nnz(self):
        return len(self.row)

    @property
    def T(self):
        return Pattern(self.col, self.row, self.shape[::-1])

    def in_range(self):
        rows, columns = self.shape
        return (self.row >= 0) & (self.row < rows) & (self.col >= 0) & (self.col < columns)

    def select(self, which):
        return Pattern(self.row[which], self.col[which], self.shape)

    def by_rows(self):
        return self.select(np.argsort(self.row, kind="stable"))

    def shuffled(self, rng):
        return self.select(rng.permutation(self.nnz))

    def distinct(self):
        """In row-major order, without duplicates."""
        return Pattern(*np.unique(np.stack([self.row, self.col]), axis=1), self.shape)

    def stored_as(self, format, rng):
        """In the least order that the format allows."""
        return self.by_rows() if format == "csr" else self.shuffled(rng)

    def indices(self, format, dtypes=(I32, I32)):
        """The format's two arrays, by name. In CSR, entries of later rows lie past indptr[-1]."""
        arrays = self.row, self.col
        if format == "csr":
            assert (np.diff(self.row) >= 0).all()
            arrays = self.col, np.searchsorted(self.row, np.arange(self.shape[0] + 1))
        named = zip(INDEX_NAMES[format], arrays, dtypes, strict=True)
        return {name: array.astype(dtype) for name, array, dtype in named}


def of_entries(entries, shape):
    return Pattern(*np.array(entries, np.int64).reshape(-1, 2).T, shape)


def with_lengths(rng, lengths, columns):
    """Columns are drawn freely, so they are unsorted and may repeat."""
    row = np.repeat(np.arange(len(lengths)), lengths)
    return Pattern(row, rng.integers(max(columns, 1), size=len(row)), (len(lengths), columns))


def uniform(rng, shape, mean_length):
    return with_lengths(rng, rng.integers(2 * mean_length + 1, size=shape[0]), shape[1])


def power_law(rng, shape, longest):
    """Most rows are short or empty, and a few are very long. So are the columns."""
    lengths = np.minimum(rng.zipf(1.7, shape[0]) - 1, longest)
    row = np.repeat(np.arange(shape[0]), lengths)
    return Pattern(row, (rng.random(len(row)) ** 4 * shape[1]).astype(np.int64), shape)


def banded(shape, diagonals):
    row = np.repeat(np.arange(shape[0]), len(diagonals))
    pattern = Pattern(row, row + np.tile(diagonals, shape[0]), shape)
    return pattern.select(pattern.in_range())


def among_empty_rows(rng, lengths, columns):
    """These rows side by side, then each after a run of empty ones, then more empty ones."""
    apart = [length for run, each in enumerate(lengths) for length in (*[0] * (37 * run), each)]
    return with_lengths(rng, [0, *lengths, *apart, *[0] * 300], columns)


def ragged(rng):
    """A small pattern with every kind of row."""
    return among_empty_rows(rng, [*EDGE_LENGTHS, *rng.integers(12, size=6)], 301)


def with_padding(rng, pattern, format, far):
    """Adds entries that are just out of range, and out of range by `far`."""
    rows, columns = pattern.shape
    count = 24
    row, col = (rng.integers(max(side, 1), size=count) for side in pattern.shape)
    col[: count // 2] = np.resize([columns, columns + 1, far, -far], count // 2)
    wrong_rows = [rows, rows + 1, far] + [-far] * (format == "coo")
    row[count // 2 :] = np.resize(wrong_rows, count // 2)
    joined = Pattern(np.append(pattern.row, row), np.append(pattern.col, col), pattern.shape)
    return joined.shuffled(rng).stored_as(format, rng)
