"""What the charts share: colours, a figure, and a small file."""

import importlib
import io
from pathlib import Path
from typing import Any

from warpfuse.bench.case import BenchError

OUR_COLOUR, PEER_COLOUR, LOSS_COLOUR = "#1f6fb5", "#a0a0a0", "#c0392b"
MEAN_COLOUR, GRID_COLOUR = "#0b3a63", "#e0e0e0"
SHADES = 8  # from each colour to white: enough for smooth text, in a fifth of the bytes


def can_draw() -> bool:
    try:
        importlib.import_module("matplotlib.figure")
    except ImportError:
        return False
    return True


def new_figure(width: float, height: float, dpi: int = 100) -> Any:
    """In inches. It is opaque, so that it reads the same on a dark page."""
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    layout = ConstrainedLayoutEngine(w_pad=0.12, h_pad=0.06)
    return Figure(figsize=(width, height), dpi=dpi, layout=layout, facecolor="white")


def write_png(figure: Any, path: Path) -> Path:
    from PIL import Image  # matplotlib needs it too

    palette = Image.new("P", (1, 1))
    palette.putpalette(_palette())
    drawn = io.BytesIO()
    figure.savefig(drawn, format="tiff", dpi="figure")
    picture = Image.open(drawn).convert("RGB").quantize(palette=palette, dither=Image.Dither.NONE)
    try:
        picture.save(path, optimize=True)
    except OSError as error:
        raise BenchError(f"cannot write {path}: {error.strerror}") from error
    return path


def _palette() -> list[int]:
    return [
        255 - (255 - channel) * shade // SHADES
        for colour in ("#000000", OUR_COLOUR, PEER_COLOUR, LOSS_COLOUR, MEAN_COLOUR)
        for shade in range(SHADES + 1)
        for channel in bytes.fromhex(colour[1:])
    ]
