"""Charts as SVG, to stand inside a page that styles them."""

from dataclasses import dataclass
from html import escape
from itertools import groupby
from math import ceil, floor, isnan, log10

import numpy as np

from streamreg.errors import printable
from streamreg.presentation.charts import COLOURS, Axis, Chart, Marks, Mesh

#: Sizes in the drawing's own units, in which text is 12 high.
_ROW, _LETTER, _TOP, _RIGHT, _BOTTOM = 22, 7, 8, 16, 42
_SHADES, _MOST_TICKS = 12, 6


@dataclass(frozen=True)
class _Scale:
    axis: Axis
    start: float
    end: float

    def __call__(self, values: np.ndarray) -> list[float]:
        share = (values - self.axis.low) / (self.axis.high - self.axis.low)
        return np.round(self.start + share * (self.end - self.start), 1).tolist()


def to_svg(chart: Chart, width: int = 420, height: int = 300) -> str:
    if chart.y.names:
        height = _TOP + _BOTTOM + _ROW * max(len(chart.y.names), 2)
    y_ticks = _ticks(chart.y)
    left = round(12 + _LETTER * max(map(len, y_ticks.values())) + (18 if chart.y.label else 0))
    x = _Scale(chart.x, left, width - _RIGHT)
    y = _Scale(chart.y, height - _BOTTOM, _TOP)
    x_ticks = _ticks(chart.x)
    if max(map(len, x_ticks.values())) * len(x_ticks) * _LETTER > 0.7 * (x.end - x.start):
        x_ticks = dict(list(x_ticks.items())[:: 2 if len(x_ticks) > 2 else 1])

    parts = []
    for at, label in zip(x(np.array(list(x_ticks))), x_ticks.values(), strict=True):
        parts.append(f'<path class="grid" d="M{at} {y.end}V{y.start}"/>')
        parts.append(_text(label, at, y.start + 16, "middle"))
    for at, label in zip(y(np.array(list(y_ticks))), y_ticks.values(), strict=True):
        parts.append(f'<path class="grid" d="M{x.start} {at}H{x.end}"/>')
        parts.append(_text(label, left - 7, at + 4, "end"))
    parts.append(_text(chart.x.label, (x.start + x.end) / 2, height - 6, "middle"))
    turned = _text(chart.y.label, -(y.start + y.end) / 2, 12, "middle")
    parts.append(f'<g transform="rotate(-90)">{turned}</g>')
    if chart.mesh:
        parts.append(_mesh(chart.mesh, x, y))
    parts += [_marks(marks, x, y) for marks in chart.marks]
    name = escape(printable(chart.title))
    return (
        f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{name}">{"".join(parts)}</svg>'
    )


def _text(text: str, x: float, y: float, anchor: str) -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escape(text)}</text>'


def _ticks(axis: Axis) -> dict[float, str]:
    """Round places along an axis, with as many digits as tell them apart."""
    if axis.names:
        return dict(list(enumerate(axis.names))[:: axis.step])
    least = (axis.high - axis.low) / _MOST_TICKS
    unit = 10.0 ** floor(log10(least))
    step = max(next(unit * k for k in (1, 2, 5, 10) if unit * k >= least), axis.whole)
    places = [k * step for k in range(ceil(axis.low / step), floor(axis.high / step) + 1)]
    size, last = floor(log10(max(abs(axis.low), abs(axis.high)))), floor(log10(step) + 1e-9)
    form = f",.{max(-last, 0)}f" if -5 < size < 7 else f".{max(size - last, 0) + 1}g"
    return {place: format(place, form).replace("-", "−", place < 0) for place in places}


def _marks(marks: Marks, x: _Scale, y: _Scale) -> str:
    points, colour = list(zip(x(marks.x), y(marks.y), strict=True)), COLOURS[marks.colour]
    runs = [list(run) for gap, run in groupby(points, lambda p: isnan(sum(p))) if not gap]
    if marks.kind in ("line", "band"):
        path = "".join("M" + " ".join(f"{a:g} {b:g}" for a, b in run) for run in runs)
        if marks.kind == "band":
            return f'<path class="band" fill="{colour}" stroke="{colour}" d="{path}z"/>'
        return f'<path class="line {marks.colour}" stroke="{colour}" d="{path}"/>'
    if marks.kind == "dots":
        path = "".join(f"M{a:g} {b:g}h0" for run in runs for a, b in run)
        size = 7 if len(points) <= 40 else 4
        return f'<path class="dots" stroke="{colour}" stroke-width="{size}" d="{path}"/>'
    parts = []
    for (end, middle), value in zip(points, marks.x, strict=True):
        path = f"M{x.start} {middle}H{max(end, x.start + 0.5)}"
        label = "<0.1" if 0 < value < 0.05 else f"{value:.1f}"
        is_inside = end > x.end - 36
        text = _text(
            label, end + (-5 if is_inside else 5), middle + 4, "end" if is_inside else "start"
        )
        parts.append(f'<path stroke="{colour}" stroke-width="15" d="{path}"/>')
        parts.append(f'<g class="inside">{text}</g>' if is_inside else text)
    return "".join(parts)


def _mesh(mesh: Mesh, x: _Scale, y: _Scale) -> str:
    """One path for each shade, made of the runs of cells that have it."""
    xs, ys = x(mesh.x), y(mesh.y)
    paths: dict[int, list[str]] = {}
    for i, column in enumerate(np.ceil(mesh.shades * _SHADES).astype(int).tolist()):
        start = 0
        for shade, run in groupby(column):
            end = start + len(list(run))
            if shade:
                cell = f"M{xs[i]:g} {ys[start]:g}H{xs[i + 1]:g}V{ys[end]:g}H{xs[i]:g}z"
                paths.setdefault(shade, []).append(cell)
            start = end
    shaded = "".join(
        f'<path opacity="{min(shade / _SHADES, 1):.2f}" d="{"".join(cells)}"/>'
        for shade, cells in sorted(paths.items())
    )
    return f'<g fill="{COLOURS["main"]}" shape-rendering="crispEdges">{shaded}</g>'
