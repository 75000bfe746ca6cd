"""What the charts share: colours, a figure, and a small file."""

import importlib
import io
from pathlib import Path
from typing import Any

from warpfuse.bench.case import BenchError

OUR_COLOUR, PEER_COLOUR, LOSS_COLOUR = "#1f6fb5", "#a5abb3", "#c0392b"
PALETTE_COLOURS = 32  # enough for smooth text, in a fifth of the bytes


def can_draw() -> bool:
    try:
        importlib.import_module("matplotlib.figure")
    except ImportError:
        return False
    return True


def new_figure(width: float, height: float, dpi: int = 100) -> Any:
    """In inches. It is opaque, so that it reads the same on a dark page."""
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), dpi=dpi, layout="constrained", facecolor="white")


def write_png(figure: Any, path: Path) -> Path:
    from PIL import Image  # matplotlib needs it too

    drawn = io.BytesIO()
    figure.savefig(drawn, format="tiff", dpi="figure")
    picture = Image.open(drawn).convert("RGB").quantize(PALETTE_COLOURS, Image.Quantize.MAXCOVERAGE)
    try:
        picture.save(path, optimize=True)
    except OSError as error:
        raise BenchError(f"cannot write {path}: {error.strerror}") from error
    return path
