"""Sending the calls that are made on NumPy's arrays through JAX."""

import numpy as np

from frameworks.drivers import load_driver
from support.backends import NumPyBackend
from warpfuse import adapters
from warpfuse.adapters import numpy as numpy_adapter


class _ThroughJax(NumPyBackend):
    def __init__(self, driver):
        self._driver = driver
        self.on_gpu = driver.on_gpu

    def stall(self):
        """XLA's streams are its own."""

    def synchronize(self):
        self._driver.read(self._driver.array([0]))


def _jax_can_make(op, inputs, options):
    """It has no `out` to read, and no gradient of stride 0 to add into."""
    scales_out = op.reads_out and options[op.option_names.index("beta")] != 0
    return not scales_out and all(all(inputs[i].strides) for i in op.updated)


def redirect_numpy(name):
    """For the rest of the process. Returns the back end to place arrays on.

    XLA's arrays have no layouts or guards. But its scratch is sized beforehand, by the operator's
    description, so a call that needs more than it said fails.
    """
    driver = load_driver(name)
    driver.jax.config.update("jax_enable_x64", True)
    # jaxlib 0.11 can crash, with no call of ours, if threads race in a process's first compilation.
    driver.jax.jit(driver.xp.negative)(driver.array([0]))

    def call(op, inputs, options, out):
        if not _jax_can_make(op, inputs, options):
            return numpy_adapter.call(op, inputs, options, out)
        returned = op.run(
            tuple(x if x is None else driver.array(x.copy()) for x in inputs), options
        )
        results = list(map(np.array, returned if isinstance(returned, tuple) else [returned]))
        for place in reversed(op.updated):
            inputs[place][...] = results.pop()
        if out is not None:
            (out[...],) = results
            return out
        if not results:
            return inputs[op.updated[0]]
        return tuple(results) if op.more_results or len(results) > 1 else results[0]

    adapters.BY_TYPE[np.ndarray] = call
    return _ThroughJax(driver)
