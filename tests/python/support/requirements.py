"""Skipping, with the reason, when the machine lacks what a test needs."""

import importlib
import importlib.util
import os

import pytest

import warpfuse as wf


def gpu_is_missing(reason):
    """Skip; or fail, on a machine that is meant to have a GPU."""
    if os.environ.get("WARPFUSE_REQUIRE_GPU") == "1":
        pytest.fail(f"WARPFUSE_REQUIRE_GPU=1, but {reason}", pytrace=False)
    pytest.skip(reason)


def _require_gpu():
    if not wf.cuda_available():
        gpu_is_missing(f"CUDA is off: {wf.info().cuda_off_reason}")


def import_for_gpu(framework):
    """Import a framework for a GPU test. Without a GPU, its import time is not spent."""
    _require_gpu()
    try:
        return importlib.import_module(framework)
    except ImportError as error:
        gpu_is_missing(f"{framework} does not import: {error}")


def require(backend):
    """For a test that loads a back end, such as "jax-cuda", only in another process."""
    framework, _, device = backend.partition("-")
    on_gpu = device == "cuda" or framework == "cupy"
    if on_gpu:
        _require_gpu()
    if importlib.util.find_spec(framework) is None:
        (gpu_is_missing if on_gpu else pytest.skip)(f"{framework} is not installed")
