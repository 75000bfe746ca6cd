"""What an operator's rules are given, and what they return. They know no framework."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from warpfuse.arrays import Array, Arrays, Options, Shape, Views, dtype_of, is_complex
from warpfuse.shapes import broadcast_axes


@dataclass(slots=True)
class Backward:
    """A call as its gradient rule sees it. Everything is keyed by the declared names."""

    grads: Arrays
    """One for each result; None where it is zero, but never all."""
    wanted: tuple[str, ...]
    """The inputs whose gradients are needed."""
    saved: dict[str, Array]
    shapes: dict[str, Shape]
    """Of the inputs that were given, and so are `dtypes`."""
    dtypes: dict[str, str]
    options: dict[str, Any]
    views: Views


@dataclass(frozen=True)
class Gradient:
    """`rule` gives each wanted input's gradient, in PyTorch's complex convention.

    It does its arithmetic with warpfuse's operators alone. A gradient may be of any dtype, and of
    any shape that broadcasts to its input's: it is cast, then broadcast. `saves` lists, for each
    input that has a gradient, the inputs and results that the rule reads to compute it.
    """

    rule: Callable[[Backward], Mapping[str, Array]]
    saves: Mapping[str, tuple[str, ...]]

    @property
    def inputs(self) -> tuple[str, ...]:
        """Those that have a gradient."""
        return tuple(self.saves)


def like_input(views: Views, gradient: Array, shape: Shape, dtype: str) -> Array:
    """A gradient, cast to the dtype of an input that was promoted, and broadcast to its shape."""
    if (own := dtype_of(gradient)) != dtype:
        drops_imaginary = is_complex(own) and not is_complex(dtype)
        gradient = views.astype(gradient.real if drops_imaginary else gradient, dtype)
    if gradient.ndim < len(shape) or broadcast_axes(gradient.shape, shape):
        gradient = views.broadcast_to(gradient, shape)
    return gradient


Pullback: TypeAlias = Callable[..., Sequence[Array]]
"""Takes `Backward.grads`, then each saved array. Gives each input's gradient, or None for zero."""


@dataclass(frozen=True)
class FusedGradient:
    """For a gradient that is one operator's work, at less host time than a `Gradient`.

    `prepare` takes a call's inputs, options and results, and whether each input's gradient is
    needed, which for one of `inputs` it is. It gives a pullback and the arrays to save. The
    pullback must hold no array itself, and its gradients have their inputs' shapes and dtypes.
    `state_flag` names an option that adds a second result, for the pullback's sake. It is turned
    on when a call is differentiated, and that result has no gradient.
    """

    prepare: Callable[[Arrays, Options, Arrays, tuple[bool, ...]], tuple[Pullback, Arrays]]
    inputs: tuple[str, ...]
    state_flag: str | None = None


@dataclass(slots=True)
class Transpose:
    """A call of a `Bilinear` operator, whose gradient is wanted for one factor."""

    factor: int
    """0 or 1."""
    shape: Shape
    dtype: str
    column_major: bool
    """Whether the factor's last two axes are in that order, as its gradient's then should be."""
    grad: Array
    other: Array
    """The other factor, if there is one."""
    read: Arrays
    """The inputs that `Bilinear.reads` names; None where one is absent."""
    shapes: tuple[Shape, ...]
    """Of the inputs that were given."""
    options: Options
    conjugates: bool
    """Whether to follow PyTorch's convention, which conjugates the other factor, and not JAX's."""
    views: Views


@dataclass(frozen=True)
class Bilinear:
    """For an operator whose one result is linear in each of two `inputs`, its factors.

    Its derivative is a sum of calls of itself, so it has forward mode too. `rule` gives a factor's
    gradient, with that factor's shape and dtype. `reads` lists the inputs that it needs besides
    the other factor, such as indices.
    """

    rule: Callable[[Transpose], Array]
    inputs: tuple[str, ...]
    reads: tuple[str, ...] = ()


class Linear(Bilinear):
    """The same, with one factor."""


@dataclass(slots=True)
class Batch:
    """A call under `vmap`, whose arguments have passed the operator's checks as one example."""

    size: Any
    inputs: dict[str, Array]
    """Those that were given. The ones in `batched` have the batch as axis 0."""
    batched: frozenset[str]
    options: dict[str, Any]
    views: Views
    run: Callable[..., Arrays]
    """Runs the operator on a dict of inputs. Keywords replace options."""

    def shape(self, name: str) -> Shape:
        """An input's shape in one example."""
        return tuple(self.inputs[name].shape)[name in self.batched :]

    @property
    def rank(self) -> int:
        """That of one example's inputs, broadcast together."""
        return max(len(self.shape(name)) for name in self.inputs)

    def aligned(self, *whole: str) -> dict[str, Array]:
        """The inputs with `rank + 1` axes each, so that they broadcast as an example's do.

        One that is not batched has size 1 along axis 0, unless it is named in `whole`.
        """
        rank, aligned = self.rank, {}
        for name, array in self.inputs.items():
            shape = (*[1] * (rank - len(self.shape(name))), *self.shape(name))
            if name in self.batched:
                aligned[name] = array.reshape((self.size, *shape))
            elif name in whole:
                aligned[name] = self.views.broadcast_to(array, (self.size, *shape))
            else:
                aligned[name] = array.reshape((1, *shape))
        return aligned

    def axis(self, axis: int) -> int:
        """Where an example's axis lies among `aligned`'s. The example has at least one."""
        return axis % self.rank + 1


BatchingRule: TypeAlias = Callable[[Batch], Arrays]
"""Gives every result for the whole batch, which is its axis 0."""


@dataclass(slots=True)
class Autocast:
    """A call while PyTorch's autocast is on for its device."""

    device: str
    dtype: str
    """The one that autocast was asked for."""
    dtypes: dict[str, str]
    """Of the inputs that were given."""
    options: dict[str, Any]


AutocastRule: TypeAlias = Callable[[Autocast], None]
"""Changes the `dtypes` that inputs are to be cast to, or the `options`."""


Label: TypeAlias = int | str | None
"""Names the axes of a call's arrays that are split together. None keeps an axis whole."""

Labels: TypeAlias = Sequence[Label]
"""For an array's last axes, aligned as in broadcasting. An axis of size 1 is never split."""


@dataclass(frozen=True)
class Split:
    """How a call can be spread over devices, in the manner of an einsum.

    When a label is split, each device runs the operator on its shards of the axes that have it. A
    result or an updated input that lacks the label is the sum of the devices' own.
    """

    inputs: Mapping[str, Labels]
    """One that is left out stays whole."""
    results: Sequence[Labels]
    """More may be listed than the call has."""
    options: Mapping[str, Labels] = field(default_factory=dict)
    """For those that hold a shape, which each device gets its shard of."""
    grouped: tuple[Label, ...] = ()
    """Labels of axes that are multiples of one another, and so must be split into equal parts."""
    merge: Callable[[Array], Array] | None = None
    """In place of the sum: makes the result of the devices' own, which are stacked on axis 0."""
    has_caches: bool = False
    """The updated inputs are too large to move. Devices that share a part write the same to it."""
    plain: tuple[str, ...] = ()
    """Inputs that may be plain tensors beside DTensors, and are then the same on all devices."""


Shapes: TypeAlias = Mapping[str, Shape]
Named: TypeAlias = Mapping[str, Any]

ShardingRule: TypeAlias = Callable[[Shapes, Named], Split]
"""Takes the shapes of the inputs that are given, and the options, of a call that is valid."""


def numbered(count: int) -> tuple[Label, ...]:
    """Labels for axes that broadcast: each is its place from the last."""
    return tuple(range(-count, 0))


def broadcast_labels(shapes: Shapes) -> tuple[Label, ...]:
    return numbered(max(map(len, shapes.values())))
