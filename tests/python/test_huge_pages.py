"""Large CPU results are mapped in with huge pages before the kernel writes them."""

import re
from pathlib import Path

import numpy as np
import pytest

import warpfuse as wf
from support.backends import only_on
from support.dtypes import F32

SHAPE = (8200, 1024)  # just over 32 MiB


def flags_of_mapping_at(address):
    mappings = re.findall(
        r"^(\w+)-(\w+) .*?^VmFlags: (.*?)$", Path("/proc/self/smaps").read_text(), re.M | re.S
    )
    return next(flags.split() for a, b, flags in mappings if int(a, 16) <= address < int(b, 16))


@only_on("torch-cpu")
def test_a_large_result_asks_for_huge_pages(backend):
    if not Path("/sys/kernel/mm/transparent_hugepage").exists():
        pytest.skip("this kernel has no transparent huge pages")
    y = wf.softmax(backend.full(SHAPE, 1, F32))
    assert "hg" in flags_of_mapping_at(y.data_ptr() + y.nbytes // 2)


@only_on("numpy", "torch-cpu")
@pytest.mark.parametrize("in_place", [False, True])
def test_mapping_a_result_in_changes_no_value(backend, in_place):
    x = backend.full(SHAPE, 1 / 3, F32)  # has no zero byte
    y = wf.softmax(x, scale=1e6, out=x if in_place else None)
    assert (np.asarray(y) == 1 / 1024).all()
