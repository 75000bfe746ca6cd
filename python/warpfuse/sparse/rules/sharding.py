"""Every device has the whole pattern. The batch and the dense operands' other axis can be split."""

from warpfuse.arrays import Shape
from warpfuse.rules import Label, Labels, Named, Shapes, Split, numbered

# A matrix holds plain tensors, whatever it multiplies.
_MATRIX = ("data", "rows", "columns", "plan", "transposed_plan", "count")


def _batch(shapes: Shapes, options: Named) -> Labels:
    """Labels for at least as many axes as the batch has."""
    return numbered(max(map(len, (*shapes.values(), options.get("batch") or ()))))


def _entries(batch: Labels) -> dict[str, Labels]:
    return dict.fromkeys(("data", "rows", "columns"), (*batch, None))


def _dense(shape: Shape, batch: Labels, *matrix: Label) -> Labels:
    return (*batch, *matrix) if len(shape) > 1 else ()


def matmul(shapes: Shapes, options: Named) -> Split:
    batch = _batch(shapes, options)
    matrix = ("vectors", None) if options["x_first"] else (None, "vectors")
    x = _dense(shapes["x"], batch, *matrix)
    return Split(_entries(batch) | {"x": x}, [x or (*batch, None)], plain=_MATRIX)


def sddmm(shapes: Shapes, options: Named) -> Split:
    batch = _batch(shapes, options)
    factors = {name: _dense(shapes[name], batch, None, "depth") for name in ("u", "v")}
    return Split(_entries(batch) | factors, [(*batch, None)], {"batch": batch}, plain=_MATRIX)


def todense(shapes: Shapes, options: Named) -> Split:
    batch = _batch(shapes, options)
    return Split(_entries(batch) | {"count": batch}, [(*batch, None, None)], plain=_MATRIX)


def pick(shapes: Shapes, options: Named) -> Split:
    batch = _batch(shapes, options)
    inputs = _entries(batch) | {"dense": (*batch, None, None), "count": batch}
    return Split(inputs, [(*batch, None)], plain=_MATRIX)


def fromdense(shapes: Shapes, options: Named) -> Split:
    batch = _batch(shapes, options)
    return Split({"x": (*batch, None, None)}, [*[(*batch, None)] * 3, batch])
