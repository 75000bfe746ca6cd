"""How the DTensors of a call must lie. Every device finds the same, from the global shapes."""

from typing import Any, NamedTuple, NoReturn

from torch.distributed.tensor import Partial, Replicate, Shard

from warpfuse.adapters import torch_kernels as kernels
from warpfuse.adapters.partition import Held, Labelled, Partition
from warpfuse.adapters.torch_placements import Placements, are_alike, split_axes
from warpfuse.arrays import Options, Shape
from warpfuse.declaration import Operator


class Described(NamedTuple):
    """All that a layout depends on of a tensor."""

    shape: Shape
    dtype: Any
    placements: Placements | None
    """None for a plain tensor."""


class Layout:
    """Checks a call, and plans it. Its operands are the inputs that are given, and then `out`."""

    def __init__(
        self,
        op: Operator,
        tensors: tuple[Described | None, ...],
        options: Options,
        mesh_shape: Shape,
        replicates_plain: bool,
    ) -> None:
        """`tensors` has an entry for each input, and one for `out`."""
        self._op, self._mesh_shape = op, mesh_shape
        inputs, out = tensors[:-1], tensors[-1]
        self.dtypes, shapes = kernels.result_types(op, inputs, options, out)
        if out is not None and tuple(out.shape) != tuple(shapes[0]):
            self._refuse(f"out has shape {tuple(out.shape)}; expected {tuple(shapes[0])}")
        self.partition = Partition(op, kernels.shapes_of(inputs), options, shapes, out is not None)
        split = self.partition.split

        operands = {i: x for i, x in enumerate(tensors) if x is not None}
        self.given = list(operands)
        self.written = [n for n, i in enumerate(operands) if i in (*op.updated, len(inputs))]
        caches = self.written[: len(op.updated)] if split.has_caches else []
        names = [(*op.input_names, "out")[i] for i in operands]

        now, held = [], []
        for n, x in enumerate(operands.values()):
            may_be_plain = replicates_plain or not x.shape or names[n] in split.plain
            if x.placements is None and (n in self.written or not may_be_plain):
                self._refuse(
                    f"{names[n]} is a plain tensor, beside a DTensor; expected a DTensor, such as "
                    "DTensor.from_local makes of a tensor that is the same on all devices",
                    TypeError,
                )
            now.append(x.placements or (Replicate(),) * len(mesh_shape))
            held.append(Held(split_axes(now[n]), x.dtype.itemsize, n in self.written, n in caches))

        self._plan = self.partition.plan(held, dict(enumerate(mesh_shape)), even=False)
        self.operands = [
            self._placements(x, n in self.written) for n, x in enumerate(self.partition.operands)
        ]
        self.results = [self._placements(x, is_written=True) for x in self.partition.results]
        self.moves = [
            not are_alike(*pair, mesh_shape) for pair in zip(now, self.operands, strict=True)
        ]
        for n in self.written:
            if self.moves[n]:
                self._check_movable(names[n], now[n], n in caches)

    def _refuse(self, fault: str, kind: type[Exception] = ValueError) -> NoReturn:
        raise kind(f"{self._op.public_name}: {fault}")

    def _placements(self, array: Labelled, is_written: bool) -> Placements:
        def along(mesh_axis: int) -> Any:
            label = self._plan.get(mesh_axis)
            if (axis := array.axis_of(label)) is not None:
                return Shard(axis)
            is_term = is_written and self.partition.is_summed(array, label)
            return Partial() if is_term else Replicate()

        return tuple(map(along, range(len(self._mesh_shape))))

    def _check_movable(self, name: str, placements: Placements, is_cache: bool) -> None:
        has = f"{name} is written in place, and has placements {tuple(placements)}"
        if is_cache:
            self._refuse(
                f"{has}; expected caches that are replicated, or sharded alike by whole groups of "
                "heads or by rows that no table connects. To shard them by length, call this on "
                "each device's own part, and join the results with merge_attention"
            )
        if not all(type(p) is Shard or p in (Replicate(), Partial()) for p in placements):
            self._refuse(f"{has}; expected Shard, Replicate or a Partial sum")
