"""The size, colors and axes style that all figures share."""

import io
import textwrap
from collections.abc import Callable

from matplotlib.axes import Axes
from matplotlib.figure import Figure
lazy import matplotlib.pyplot as plt

Plot = Callable[[Axes], object]

# Narrow enough that the labels can still be read when a phone scales the figure down.
SIZE = (5.6, 3.6)
# Okabe and Ito's palette, which color-blind readers can distinguish.
BLUE, ORANGE, GREEN, RED, PURPLE = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7"
GREY = "#66707c"


def prepare_axes(ax: Axes | None, title: str, xlabel: str = "", ylabel: str = "") -> Axes:
    """Return `ax`, or new axes, styled and labelled. `title` should state the finding."""
    if ax is None:
        _, ax = plt.subplots(figsize=SIZE, layout="constrained")
    ax.set_title(
        escape_mathtext(textwrap.fill(title, 48)), loc="left", fontsize=11, fontweight="bold"
    )
    ax.set(xlabel=escape_mathtext(xlabel), ylabel=escape_mathtext(ylabel), axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#e6e9ed")
    return ax


def render_image(plot: Plot, image_format: str) -> bytes:
    """Return `plot` as an "svg" or a "png" file, without registering a pyplot figure."""
    figure, buffer = Figure(figsize=SIZE, layout="constrained"), io.BytesIO()
    plot(figure.add_subplot())
    metadata = {"Date": None} if image_format == "svg" else None
    figure.savefig(buffer, format=image_format, dpi=110, metadata=metadata)
    return buffer.getvalue()


def escape_mathtext(text: str) -> str:
    """Return `text` with its dollar signs escaped, so that it is not parsed as a formula."""
    return text.replace("$", r"\$")
