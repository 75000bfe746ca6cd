"""Skipping, with the reason, when the machine lacks what a test needs."""

import importlib
import os

import pytest

import warpfuse as wf


def gpu_is_missing(reason):
    """Skip; or fail, on a machine that is meant to have a GPU."""
    if os.environ.get("WARPFUSE_REQUIRE_GPU") == "1":
        pytest.fail(f"WARPFUSE_REQUIRE_GPU=1, but {reason}", pytrace=False)
    pytest.skip(reason)


def import_for_gpu(framework):
    """Import a framework for a GPU test. Without a GPU, its import time is not spent."""
    if not wf.cuda_available():
        gpu_is_missing(f"CUDA is off: {wf.info().cuda_off_reason}")
    try:
        return importlib.import_module(framework)
    except ImportError as error:
        gpu_is_missing(f"{framework} does not import: {error}")
