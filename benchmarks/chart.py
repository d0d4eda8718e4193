"""Draw the warm times of some cases as bars."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

_COLOURS = {"streamreg": "#1f6feb", "decode": "#d0d7de", "decode-polars": "#d0d7de"}
_LABELS = {
    "polars": "Polars",
    "duckdb": "DuckDB",
    "script": "NumPy script",
    "decode": "pyarrow, only reading",
    "decode-polars": "Polars, only reading",
}


def draw(seconds: Mapping[str, Mapping[str, float]], path: Path) -> None:
    """`seconds` has each tool's time under the title of each case."""
    heights = [len(tools) for tools in seconds.values()]
    figure = Figure((7.5, 0.26 * sum(heights) + 0.45 * len(heights)), layout="constrained")
    panels = figure.subplots(len(seconds), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (title, tools) in zip(panels, seconds.items(), strict=True):
        order = sorted(tools, key=tools.__getitem__, reverse=True)
        bars = axes.barh(
            [_LABELS.get(tool, tool) for tool in order],
            [tools[tool] for tool in order],
            color=[_COLOURS.get(tool, "#8c959f") for tool in order],
        )
        axes.bar_label(bars, fmt="%.2f s", padding=3, fontsize=9)
        axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
        axes.set(xticks=[], xlim=(0, 1.12 * max(tools.values())))
        axes.tick_params(length=0, labelsize=9)
        axes.spines[:].set_visible(False)
    figure.savefig(path, dpi=130)
