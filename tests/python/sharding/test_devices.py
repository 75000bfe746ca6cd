"""Starts the processes that have several devices, and runs the on_* modules in them."""

import contextlib
import os
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import pytest

from support.requirements import import_for_gpu
from warpfuse.declaration import DECLARED

HERE = Path(__file__).parent
PATIENCE_SECONDS = 1200


def run_together(module, folder, settings):
    """One pytest for each of `settings`. When one fails, the others would wait for it in vain."""
    command = [sys.executable, "-m", "pytest", "-xq", "-p", "no:cacheprovider", HERE / module]
    logs = [folder / f"{n}.log" for n in range(len(settings))]
    shared = os.environ | {"PYTEST_ADDOPTS": ""}
    with contextlib.ExitStack() as stack:
        processes = []
        for log, own in zip(logs, settings, strict=True):
            output = stack.enter_context(log.open("w"))
            process = subprocess.Popen(command, env=shared | own, stdout=output, stderr=output)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (
            None in (codes := [p.poll() for p in processes])
            and not any(codes)
            and time.monotonic() < deadline
        ):
            time.sleep(0.2)
    if codes != [0] * len(codes):
        pytest.fail("\n".join([f"exit codes: {codes}", *map(Path.read_text, logs)]), pytrace=False)


def needs(framework):
    return pytest.mark.skipif(find_spec(framework) is None, reason=f"{framework} is not installed")


def run_ranks(count, device, folder):
    shared = {
        "WORLD_SIZE": str(count),
        "WARPFUSE_TEST_DEVICE": device,
        "WARPFUSE_TEST_RENDEZVOUS": (folder / "store").as_uri(),
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
    }
    run_together("on_ranks.py", folder, [shared | {"RANK": str(rank)} for rank in range(count)])


@needs("torch")
def test_dtensor_on_two_cpu_ranks(tmp_path):
    run_ranks(2, "cpu", tmp_path)


def test_dtensor_with_nccl_on_cuda(tmp_path):
    """A rank for each GPU, up to four."""
    run_ranks(min(max(import_for_gpu("torch").cuda.device_count(), 1), 4), "cuda", tmp_path)


@needs("jax")
def test_jax_on_virtual_devices(tmp_path):
    devices = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "6"}
    run_together("on_virtual_devices.py", tmp_path, [devices])


def test_jax_on_cuda(tmp_path):
    import_for_gpu("jax")
    settings = {
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        # XLA would wait for the pretended process to tune its share of the kernels.
        "XLA_FLAGS": "--xla_gpu_shard_autotuning=false",
    }
    run_together("on_mock_gpus.py", tmp_path, [settings])


def test_every_operator_has_a_sharding_rule():
    """But those that sort or check one sparse pattern, which have no axis to split."""
    without = {name for name, op in DECLARED.items() if op.sharding is None}
    assert without == {"sparse_survey", "sparse_plan", "sparse_rows", "sparse_compress"}


@needs("torch")
def test_plain_tensors_do_not_import_dtensor():
    script = """
import sys, warpfuse as wf
assert "torch" not in sys.modules
import torch
x = torch.ones(2, 3, requires_grad=True)
wf.max(wf.softmax(x), None).backward()
assert "torch.distributed.tensor" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
