"""Applies an operator's sharding rule: which of a call's axes each axis of a mesh is to split.

Every device then runs the same operator on its own shards. The frameworks' adapters share this,
and leave the moving of data to DTensor or XLA.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from warpfuse.adapters import transforms
from warpfuse.arrays import Options, Shape
from warpfuse.declaration import Operator
from warpfuse.rules import Label, Labels, Split
from warpfuse.shapes import is_one

MeshAxis: TypeAlias = Any
"""Its number in PyTorch, and its name in JAX."""

Plan: TypeAlias = dict[MeshAxis, Label]
"""What each mesh axis splits. Along the others, all devices do the same work."""


class Held(NamedTuple):
    """How an operand lies on the mesh before the call."""

    axes: Mapping[MeshAxis, int]
    """Which of its axes a mesh axis splits."""
    itemsize: int
    is_written: bool
    is_fixed: bool = False
    """Whether it must stay as it lies."""


@dataclass(frozen=True)
class Labelled:
    """An array of a call, with a label or None for every axis."""

    shape: Shape
    labels: Labels

    @classmethod
    def of(cls, shape: Shape, labels: Labels) -> "Labelled":
        padded = [*[None] * len(shape), *labels][len(labels) :]
        pairs = zip(shape, padded, strict=True)
        return cls(shape, tuple(None if is_one(size) else label for size, label in pairs))

    def axis_of(self, label: Label) -> int | None:
        return self.labels.index(label) if label is not None and label in self.labels else None


class Partition:
    """The ways in which one call can be split. Its operands are the inputs that are given."""

    def __init__(
        self,
        op: Operator,
        shapes: Sequence[Shape | None],
        options: Options,
        result_shapes: Sequence[Shape],
        out_given: bool = False,
    ) -> None:
        """With `out_given`, the result is also the last operand."""
        given = transforms.given(op, shapes)
        self._option_names = op.option_names
        named = transforms.named_options(op, options)
        self.split = op.sharding(given, named) if op.sharding else Split({}, ())
        labels = (*self.split.results, *[()] * len(result_shapes))
        self.results = list(map(Labelled.of, result_shapes, labels))
        self.operands = [
            Labelled.of(x, self.split.inputs.get(name, ())) for name, x in given.items()
        ]
        self._may_merge = not out_given
        if out_given:
            self.operands += self.results

    def plan(self, held: Sequence[Held], mesh: Mapping[MeshAxis, int], even: bool) -> Plan:
        """Moves the fewest bytes. With `even`, all shards of an axis have one size.

        If no plan leaves a fixed operand as it lies, that is for the caller to notice.
        """
        plan: Plan = {}
        for axis, count in mesh.items():
            pairs = zip(self.operands, held, strict=True)
            found = [x.labels[now.axes[axis]] for x, now in pairs if axis in now.axes]
            usable = [
                label
                for label in dict.fromkeys(found)
                if label is not None
                and self._fits(label, [*(mesh[a] for a in plan if plan[a] == label), count], even)
            ]
            if usable and (best := self._cheapest(usable, held, axis, count)) is not None:
                plan[axis] = best
        return plan

    def sizes(self, label: Label) -> list[Any]:
        arrays = (*self.operands, *self.results)
        return [x.shape[x.labels.index(label)] for x in arrays if label in x.labels]

    def _fits(self, label: Label, counts: Sequence[int], even: bool) -> bool:
        if self.is_merged(label) and not (self._may_merge and all(self._shards(label, counts))):
            return False
        if even or label in self.split.grouped:
            return all(size % math.prod(counts) == 0 for size in self.sizes(label))
        return True

    def _shards(self, label: Label, counts: Sequence[int]) -> list[Any]:
        """The sizes of an axis's first and last shards, as `torch.chunk` cuts them."""
        sizes = self.sizes(label)[:1]
        for count in counts:
            firsts = [(size + count - 1) // count for size in sizes]
            lasts = [
                max(n - (count - 1) * first, 0) for n, first in zip(sizes, firsts, strict=True)
            ]
            sizes = firsts + lasts
        return sizes

    def _cheapest(
        self, labels: Sequence[Label], held: Sequence[Held], axis: MeshAxis, count: int
    ) -> Label:
        def moved(label: Label) -> list[tuple[Labelled, Held]]:
            """Cutting a shard out of a whole array takes no communication, unless it is written."""
            return [
                (x, now)
                for x, now in zip(self.operands, held, strict=True)
                if (axis in now.axes or now.is_written) and now.axes.get(axis) != x.axis_of(label)
            ]

        def cost(label: Label) -> tuple[bool, Any]:
            moves = moved(label)
            summed = [x for x in self.results if label is not None and label not in x.labels]
            bytes_moved = sum(math.prod(x.shape) * now.itemsize for x, now in moves)
            bytes_summed = sum(math.prod(x.shape) for x in summed) * held[0].itemsize
            return any(now.is_fixed for _, now in moves), bytes_moved + bytes_summed

        # Sizes are compared only if something must move, since a tracer guards on the outcome.
        for label in labels:
            if not moved(label) or count == 1:
                return label
        return min([*labels, None], key=cost)

    def is_merged(self, label: Label) -> bool:
        return self.split.merge is not None and label not in self.results[0].labels

    def is_summed(self, written: Labelled, label: Label) -> bool:
        """Whether each device has one term of a result, or of an updated operand."""
        return label is not None and label not in written.labels and not self.split.has_caches

    def local_options(self, options: Options, shapes: Sequence[Shape]) -> Options:
        """For the shards of the operands that have these shapes."""
        if not self.split.options:
            return options
        sizes: dict[Label, Any] = {
            label: size
            for x, shape in zip(self.operands, shapes, strict=True)
            for label, size in zip(x.labels, shape, strict=True)
            if label is not None
        }
        named = dict(zip(self._option_names, options, strict=True))
        for name, labels in self.split.options.items():
            if (shape := named[name]) is not None:
                pairs = zip(Labelled.of(shape, labels).labels, shape, strict=True)
                named[name] = tuple(sizes.get(label, size) for label, size in pairs)
        return tuple(named.values())
