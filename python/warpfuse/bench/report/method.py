"""How the figures were measured, as far as the families have it in common."""

from collections.abc import Sequence

from warpfuse.bench.case import JAX
from warpfuse.bench.results import Run
from warpfuse.bench.series import series_in

COMMON_METHOD = """\
- **Checks.** Before a contender is timed, its result is compared with a float64 reference.
- **Peers** use their library's own operations; no kernel was written for them. Where there are
  several natural spellings, all are timed and the fastest counts. `torch` is PyTorch's eager mode,
  and `torch.compile` has its default mode and static shapes. Every contender reads the same random
  data, and allocates its result unless the operator works in place.
- **Processes.** Unless the run is quick, each family has a process of its own. No time includes
  compiling. A ceiling is measured once for all the families of a command.
- **A family's mean**, in the speed chart, is over every case that met a peer, except the sizes and
  a GPU's host time.
- **Floor** is the least bytes that a case must read and write, divided by the best read rate that
  any library reached in the same run. **Of floor** is the floor divided by warpfuse's time. The
  floor ignores launch time, random access and, outside Matmul and Pair attention, arithmetic, so
  not every case can reach it; one whose data stays partly in a cache can pass it."""

GPU_METHOD = """\
- **On a GPU**, a time is the median device time of a call in a replayed CUDA graph of many calls,
  rotating over up to 64 input sets (200 MB where that many reach it). On Hopper a warpfuse kernel
  starts, and prefetches, while the previous one ends, so small cases gain from running back to
  back, as they do in a pipeline of warpfuse calls. **Scratch** is the most that a warpfuse call
  asks of PyTorch's allocator beyond its outputs. **Host time** is the median over interleaved
  batches of eager calls, with no waiting for the GPU inside a batch."""

JAX_ON_GPU_METHOD = """\
- **JAX on a GPU** cannot be captured from outside. Its jitted calls, on the same input sets, are
  queued behind a long-running program, so that the GPU does not wait for the host. Their time runs
  from when the host sees one result ready to when it sees a later one, as a median of 7.
  Small calls go eight to a jitted function, each with its own inputs and result."""

CPU_METHOD = """\
- **On a CPU**, a time is the median wall time of a call from Python, over rounds in which the
  contenders take turns with the same number of threads. One library's threads are left to go idle
  before the next is timed. Cases in cache reuse one input set, and their floor uses the read rate
  in cache; the others rotate over four times the last cache (between 128 MiB and 1 GiB). On a
  shared machine one case, or one step between sizes, can be off by a factor of two or more: repeat
  it with `--filter` before relying on it."""

SIZES_METHOD = """\
- **Sizes.** A series has every power of two in its range, the size on either side of it, one or
  three sizes between powers, and both sides of the planners' main thresholds on an H100. Where a
  total such as 16Mi (2^24) is fixed, the count of rows or matrices is rounded. A size is checked
  like any case, but meets only the peers that compile nothing (NumPy, PyTorch's eager mode, SciPy
  and cuSPARSE), so it is in no mean. On a GPU it has shorter graphs, fewer replays and up to 32
  input sets; on a CPU it is timed as a case in cache.
- **A step** compares two neighbouring sizes, and takes the floor as the measure of their work. The
  time may stay level, or change in proportion to the work. The step is the factor by which it falls
  outside that range: the rise in time per unit of work, or the fall in time. 1.00 is no step.
  An odd size also leaves rows off their alignment; the step among multiples of 8 omits that."""


def common_method(runs: Sequence[Run]) -> str:
    applying = {
        COMMON_METHOD: True,
        GPU_METHOD: any(run.machine.gpu for run in runs),
        JAX_ON_GPU_METHOD: any(run.machine.gpu and JAX in run.peers for run in runs),
        CPU_METHOD: not all(run.machine.gpu for run in runs),
        SIZES_METHOD: any(map(series_in, runs)),
    }
    return "\n".join(text for text, applies in applying.items() if applies)
