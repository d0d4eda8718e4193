"""Charts as Matplotlib figures. They belong to no window, so drawing them needs no screen."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np

from streamreg.errors import StreamregError, printable
from streamreg.presentation.charts import COLOURS, Chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: A name with dollar signs or underscores is text, not mathematics.
_AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def to_figure(charts: Sequence[Chart], ax: Axes | None = None, heading: str = "") -> Figure:
    """A new figure with a panel for each chart, or else that of `ax` with one drawn there."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise StreamregError(
            "Figures need Matplotlib, though the report does not. In your clone of streamreg, "
            'run: pip install ".[plot]"'
        ) from None
    if ax is not None:
        if len(charts) > 1:
            raise StreamregError("This plot has several panels, so it cannot be drawn on one ax.")
        _draw(charts[0], ax)
        return ax.figure.figure  # The whole figure, even from within a subfigure.
    columns = min(len(charts), 3)
    rows = ceil(len(charts) / columns)
    size = (6.4, max(4.4, 1.2 + 0.25 * len(charts[0].y.names)))
    figure = Figure(size if len(charts) == 1 else (3.4 * columns, 2.4 * rows), layout="constrained")
    for number, chart in enumerate(charts, start=1):
        _draw(chart, figure.add_subplot(rows, columns, number))
    figure.suptitle(heading)
    return figure


def _draw(chart: Chart, ax: Axes) -> None:
    from matplotlib.colors import LinearSegmentedColormap

    if mesh := chart.mesh:
        shading = LinearSegmentedColormap.from_list("density", ["white", COLOURS["main"]])
        shades = np.ma.masked_equal(mesh.shades.T, 0)
        ax.pcolormesh(mesh.x, mesh.y, shades, cmap=shading, vmin=0, vmax=1, rasterized=True)
    for kind, x, y, colour in chart.marks:
        if kind == "bars":
            ax.bar_label(ax.barh(y, x, color=COLOURS[colour]), fmt="%.1f", padding=3)
        elif kind == "band":
            ax.fill(x, y, color=COLOURS[colour], alpha=0.2)
        else:
            ax.plot(x, y, "-" if kind == "line" else "o", color=COLOURS[colour], markersize=4)
    ax.set_title(printable(chart.title), **_AS_TEXT)
    ax.set_xlabel(chart.x.label, **_AS_TEXT)
    ax.set_ylabel(chart.y.label, **_AS_TEXT)
    if chart.y.names:
        ax.set_yticks(range(len(chart.y.names)), chart.y.names, **_AS_TEXT)
    if chart.x.names:
        step = chart.x.step
        ax.set_xticks(range(0, len(chart.x.names), step), chart.x.names[::step], **_AS_TEXT)
    elif chart.x.whole:
        ax.locator_params("x", integer=True)
    ax.set(xlim=(chart.x.low, chart.x.high), ylim=(chart.y.low, chart.y.high))
    ax.spines[["top", "right"]].set_visible(False)
