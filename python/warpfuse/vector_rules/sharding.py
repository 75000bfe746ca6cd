"""Which axes each operator can split over devices."""

from warpfuse.arrays import Shape
from warpfuse.declaration import run
from warpfuse.rules import Label, Labels, Named, Shapes, ShardingRule, Split, broadcast_labels
from warpfuse.shapes import listed_axes


def elementwise(shapes: Shapes, _options: Named) -> Split:
    labels = broadcast_labels(shapes)
    return Split(dict.fromkeys(shapes, labels), [labels])


def _reduction(shapes: Shapes, options: Named, split_count: int | None) -> tuple[Labels, Labels]:
    """The operands' labels and a result's, if only the first few reduced axes may be split."""
    labels = broadcast_labels(shapes)
    gone = listed_axes(options["axis"], len(labels))
    whole = [] if split_count is None else gone[split_count:]
    operand = [None if axis in whole else label for axis, label in enumerate(labels)]
    kept = [None if axis in gone else label for axis, label in enumerate(labels)]
    return operand, kept if options["keepdims"] else [x for x in kept if x is not None]


def total(shapes: Shapes, options: Named) -> Split:
    operand, result = _reduction(shapes, options, None)
    return Split(dict.fromkeys(shapes, operand), [result])


def peak(name: str) -> ShardingRule:
    """A collective's maximum may lose a NaN, so the operator itself merges the devices' peaks.

    Along the first searched axis, the first device with a tie has the first of them.
    """

    def rule(shapes: Shapes, options: Named) -> Split:
        x, result = _reduction(shapes, options, 1)
        return Split({"x": x}, [result], merge=lambda parts: run(name, parts, axis=0))

    return rule


def located_peak(shapes: Shapes, options: Named) -> Split:
    x, result = _reduction(shapes, options, 0)
    return Split({"x": x}, [result, result])


def _around(shape: Shape, axis: int | None) -> tuple[list[Label], list[Label]]:
    """Labels for the axes before `axis` and after it. None flattens, and so leaves neither."""
    if axis is None or not shape:
        return [], []
    return list(range(axis % len(shape))), list(range(axis % len(shape) + 1, len(shape)))


def along_axis(shapes: Shapes, options: Named) -> Split:
    """For a scan, and for `threshold_and_cluster`, whose count has lost the axis."""
    before, after = _around(shapes["x"], options["axis"])
    series = [*before, None, *after]
    return Split({"x": series}, [series, series, [*before, *after]])


def take(shapes: Shapes, options: Named) -> Split:
    before, after = _around(shapes["x"], options["axis"])
    picks = [f"pick{axis}" for axis in range(len(shapes["indices"]))]
    return Split({"x": [*before, None, *after], "indices": picks}, [[*before, *picks, *after]])


def _series_and_picks(shapes: Shapes, options: Named) -> tuple[Labels, Labels]:
    before, after = _around(shapes["indices"], options["axis"])
    return [*before, None, *after], [*before, "picks", *after]


def take_along_axis(shapes: Shapes, options: Named) -> Split:
    series, picks = _series_and_picks(shapes, options)
    return Split({"x": series, "indices": picks}, [picks])


def scatter_add(shapes: Shapes, options: Named) -> Split:
    series, picks = _series_and_picks(shapes, options)
    return Split({"values": picks, "indices": picks}, [series])
