"""GPU memory beyond a call's results, as PyTorch's allocator counts it."""

import gc


def scratch_bytes(backend, operator, *arguments, **options):
    """How far the peak during a call is above what is in use while its results are held."""
    cuda = backend.torch.cuda
    # Garbage freed during the call would pass for scratch.
    gc.disable()
    try:
        cuda.reset_peak_memory_stats()
        results = operator(*arguments, **options)
        # What is allocated for a request depends on the free blocks that earlier tests left.
        requested = cuda.memory_stats_as_nested_dict()["requested_bytes"]["all"]
        scratch = requested["peak"] - requested["current"]
    finally:
        gc.enable()
    del results
    return scratch
