"""Forward and backward under PyTorch's autograd, for every differentiable operator."""

from functools import partial

from frameworks.catalogue import TYPICAL
from frameworks.drivers import leaves
from support.dtypes import F32


def training_steps(backend, rng):
    """Functions that each give an example's gradients. Without autograd, there are none."""
    if not hasattr(backend, "torch"):
        return []

    def step(example, inputs):
        result, torch = example.run(*inputs)[0], backend.torch
        wanted = [x for x in inputs if x.requires_grad]
        return torch.autograd.grad(result, wanted, torch.ones_like(result))

    # The others repeat to the bit, but this one uses atomics.
    examples = [example for example in TYPICAL if example.name != "coo_spmv"]
    return [partial(step, each, leaves(backend, each.operands(rng, F32))) for each in examples]
