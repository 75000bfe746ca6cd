"""Tests of the Sparse family."""


class SparseArray:
    """SciPy takes any loaded module named `sparse` for PyData's, and asks it for this class."""
