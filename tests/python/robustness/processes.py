"""Running a function of these tests in a fresh interpreter."""

import os
import subprocess
import sys
from pathlib import Path

from robustness.through_jax import redirect_numpy
from support.backends import load_backend

TESTS = Path(__file__).parents[1]


def backend_in_this_process(name):
    """Also one of JAX's, which only a fresh interpreter may load."""
    return redirect_numpy(name) if name.startswith("jax") else load_backend(name)


def run_fresh(function, *arguments, timeout=600, **settings):
    """Arguments go by their repr, and `settings` join the environment."""
    script = (
        f"import sys; sys.path.insert(0, {str(TESTS)!r}); "
        f"from {function.__module__} import {function.__name__} as f; f(*{arguments!r})"
    )
    # Threads that spin while they wait would starve other test processes.
    quiet = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "OMP_WAIT_POLICY": "passive"}
    environment = os.environ | quiet | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} | settings
    environment.pop("WARPFUSE_CHECK", None)  # its waits would hide races
    command = [sys.executable, "-X", "faulthandler", "-c", script]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=timeout)


def passes_fresh(function, *arguments, **settings):
    run = run_fresh(function, *arguments, **settings)
    assert run.returncode == 0, f"exit status {run.returncode}\n{run.stdout}\n{run.stderr}"
