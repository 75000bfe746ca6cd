"""How much memory this process holds, by several counts."""

import ctypes
import gc
import mmap
import os
import sys
from pathlib import Path


class _MallocInfo(ctypes.Structure):
    """glibc's mallinfo2."""

    _NAMES = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = tuple((name, ctypes.c_size_t) for name in _NAMES.split())


_malloc_info = ctypes.CDLL(None).mallinfo2
_malloc_info.restype = _MallocInfo


def mapped_and_resident_bytes():
    return [
        int(pages) * mmap.PAGESIZE for pages in Path("/proc/self/statm").read_text().split()[:2]
    ]


def _device_bytes(backend):
    """What arrays take, and what the whole card has given out."""
    if hasattr(backend, "cupy"):
        arrays = backend.cupy.get_default_memory_pool().used_bytes()
        free, total = backend.cupy.cuda.runtime.memGetInfo()
    elif hasattr(backend, "torch") and backend.on_gpu:
        arrays = backend.torch.cuda.memory_allocated()
        free, total = backend.torch.cuda.mem_get_info()
    else:
        return {}
    # The card's count includes other test processes.
    alone = "PYTEST_XDIST_WORKER" not in os.environ
    return {"device arrays' bytes": arrays} | ({"card's bytes": total - free} if alone else {})


def footprint(backend, objects):
    """The references are those to `objects`."""
    backend.synchronize()
    sys._clear_type_cache()  # it holds on to the names that were looked up
    gc.collect()
    heap = _malloc_info()
    return {
        "resident bytes": mapped_and_resident_bytes()[1],
        "heap bytes": heap.uordblks + heap.hblkhd,
        "Python's blocks": sys.getallocatedblocks(),
        "references": sum(map(sys.getrefcount, objects)),
        **_device_bytes(backend),
    }
