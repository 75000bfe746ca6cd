"""The `warpfuse` command, run as a user runs it."""

import os
import subprocess
import sys

import pytest

import warpfuse as wf


def run(*arguments, **settings):
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, env=os.environ | settings, capture_output=True, text=True, check=False
    )


def test_info_names_the_back_ends():
    result = run("-m", "warpfuse", "info", WARPFUSE_NUM_THREADS="3")
    assert result.returncode == 0
    assert f"{wf.info().simd_target}, 3 threads" in result.stdout
    assert all(card.name in result.stdout for card in wf.info().cards)


def test_info_says_why_cuda_is_off():
    lines = run("-m", "warpfuse", "info", CUDA_VISIBLE_DEVICES="").stdout.splitlines()
    (cuda,) = (line for line in lines if line.startswith("CUDA"))
    assert any(cause in cuda for cause in ["no CUDA back end", "driver", "CUDA_VISIBLE_DEVICES"])


@pytest.mark.parametrize("count", ["0", "two", "4 ", "100000"])
def test_a_bad_thread_count_is_named(count):
    result = run("-m", "warpfuse", "info", WARPFUSE_NUM_THREADS=count)
    assert result.returncode == 2
    assert f"WARPFUSE_NUM_THREADS is '{count}'" in result.stderr


def test_numpy_users_import_no_other_framework():
    script = "import sys, numpy, warpfuse; warpfuse.sum(numpy.ones(2)); print(*sys.modules)"
    modules = set(run("-c", script).stdout.split())
    assert "warpfuse" in modules
    assert not modules & {"torch", "jax", "cupy", "matplotlib", "ml_dtypes"}
