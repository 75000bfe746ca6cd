"""What a newcomer sees on looking round, and on making the usual first mistakes."""

import inspect
import re

import numpy as np
import pytest

import warpfuse as wf
from support.errors import raises

EYE = np.eye(3)


def test_completion_offers_only_public_names():
    assert [name for name in dir(wf) if not name.startswith("__")] == sorted(wf.__all__)


def test_the_packages_help_names_functions_that_exist():
    listed = " ".join(re.findall(r"^    \S.*?  +(.*)$", wf.__doc__, re.MULTILINE))
    names = set(re.findall(r"[\w.]+", listed)) - {"then", "A", "x", "and", "more"}
    assert len(names) > 10
    assert names <= {*wf.__all__, *(f"sparse.{name}" for name in wf.sparse.__all__)}


@pytest.mark.parametrize("module", [wf, wf.sparse], ids=lambda module: module.__name__)
def test_every_public_function_has_help(module):
    public = (getattr(module, name) for name in module.__all__)
    assert [f.__name__ for f in public if inspect.isfunction(f) and not f.__doc__] == []


def test_our_sparse_matrix_in_place_of_an_array():
    matrix = wf.sparse.fromdense(EYE)
    with raises(TypeError, "matmul", "a", "A @ x"):
        wf.matmul(matrix, EYE)
    with raises(TypeError, "sparse.matmul", "only a dense array"):
        matrix @ matrix


def test_scipys_matrix_in_place_of_ours():
    matrix = pytest.importorskip("scipy.sparse").csr_array(EYE)
    with raises(TypeError, "sparse.matmul", "a", "asmatrix"):
        wf.sparse.matmul(matrix, EYE)


@pytest.mark.parametrize("bias", [[0.5, 1, 2], (1, 2), [[1, 2, 3]]], ids=str)
def test_a_list_of_numbers_is_not_taken_for_several_biases(bias):
    with raises(TypeError, "softmax", "bias", "of numbers"):
        wf.softmax(EYE, bias=bias)
    with raises(TypeError, "pair_bias_attention", "bias", "of numbers"):
        wf.pair_bias_attention(EYE, EYE, EYE, bias=bias)
