"""What each plot shows, as data. The report draws these as SVG, and Matplotlib as figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from math import isfinite
from typing import Literal, NamedTuple, Protocol

import numpy as np
from scipy import special

from streamreg.errors import printable
from streamreg.estimation.anova import AnovaTerm
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.gram import Gram
from streamreg.estimation.inference import TTests
from streamreg.estimation.least_squares import LeastSquares
from streamreg.kernels.bins import quantiles
from streamreg.kernels.residuals import COARSE, FINE
from streamreg.postfit.diagnostics.residuals import Examine, Residuals

#: The most coefficients, terms and histories that one plot shows.
MOST_COEFFICIENTS, MOST_TERMS, MOST_HISTORIES = 24, 12, 12
#: The share of rows that may lie beyond each edge of the density plot.
_BEYOND = 1e-4
#: Up to this many rows are drawn one by one.
_MOST_DOTS = 500
_LONGEST_LABEL = 26

Colour = Literal["main", "accent", "muted"]
COLOURS: Mapping[Colour, str] = {"main": "#1f5f99", "accent": "#d9590b", "muted": "#9aa5b1"}


class Axis(NamedTuple):
    label: str
    low: float
    high: float
    #: Labels for the places 0, 1, ... instead of numbers.
    names: Sequence[str] = ()
    #: Whether only whole numbers are marked.
    whole: bool = False
    #: The distance between the places whose names are shown.
    step: int = 1

    @classmethod
    def around(cls, label: str, values: np.ndarray) -> Axis:
        low, high = float(np.nanmin(values)), float(np.nanmax(values))
        margin = max(0.05 * (high - low), 1e-9 * abs(high)) or 1.0
        return cls(label, low - margin, high + margin)

    @classmethod
    def of_rows(cls, names: Sequence[str]) -> Axis:
        """Names from the top down."""
        return cls("", len(names) - 0.4, -0.6, [shortened(name) for name in names])


class Marks(NamedTuple):
    """Dots, a line that breaks at NaN, bars from zero to `x`, or a pale band with that outline."""

    kind: Literal["dots", "line", "bars", "band"]
    x: np.ndarray
    y: np.ndarray
    colour: Colour = "main"


class Mesh(NamedTuple):
    #: The edges of the cells, and each cell's darkness from 0 to 1, by x and then y.
    x: np.ndarray
    y: np.ndarray
    shades: np.ndarray


@dataclass(frozen=True, eq=False)
class Chart:
    title: str
    caption: str
    x: Axis
    y: Axis
    marks: Sequence[Marks]
    mesh: Mesh | None = None


class Record(Protocol):
    """One step in a saved model's history."""

    @property
    def when(self) -> datetime: ...
    @property
    def action(self) -> str: ...
    @property
    def nobs(self) -> int: ...
    @property
    def params(self) -> Mapping[str, float | None]: ...
    @property
    def half_widths(self) -> Mapping[str, float]: ...


def shortened(name: str) -> str:
    """Both ends of a long name, since levels differ at the end and terms at the start."""
    name, half = printable(name), _LONGEST_LABEL // 2
    return name if len(name) <= _LONGEST_LABEL else f"{name[: half - 1]}…{name[-half:]}"


def linked_name(estimate: Estimate) -> str:
    """The response, on the scale of the coefficients."""
    name, link = shortened(estimate.response_name), estimate.coding.design.definition.link
    return f"{link}({name})" if link else name


def segment(x: Sequence[float], y: Sequence[float]) -> Marks:
    return Marks("line", np.array(x), np.array(y), "muted")


def coefficient_chart(estimate: Estimate, tests: TTests, gram: Gram) -> Chart | str:
    """Numeric terms are scaled by their spread, so that all share the unit of the response."""
    columns = [estimate.coding.columns[number] for number in estimate.columns]
    is_term = np.array([bool(column.term) for column in columns], bool)
    shown = np.flatnonzero(is_term & ~np.isnan(tests.values))
    if not len(shown):
        return "The model has no coefficient besides its intercept."
    numbers = estimate.columns[shown]
    weights = gram.weights[0, numbers]
    variances = (
        gram.squares[0, numbers] / weights - (gram.products[0, 0, numbers, -1] / weights) ** 2
    )
    is_numeric = np.array([columns[at].numeric for at in shown], bool) & (variances > 0)
    scales = np.sqrt(np.where(is_numeric, variances, 1.0))
    values, limits = tests.values[shown] * scales, tests.intervals()[shown] * scales[:, None]
    chosen = np.sort(np.argsort(-np.abs(values), kind="stable")[:MOST_COEFFICIENTS])
    places = np.arange(len(chosen), dtype=float)
    bars = np.column_stack([limits[chosen], np.full(len(chosen), np.nan)]).ravel()
    y = Axis.of_rows([columns[at].name for at in shown[chosen]])
    is_all = len(chosen) == len(shown)
    return Chart(
        "Size of each effect" if is_all else f"The {len(chosen)} largest of {len(shown):,} effects",
        "Effects with 95% intervals, where there are such: of one standard deviation for a number, "
        "and of each level for a category.",
        Axis.around(
            f"Change in {linked_name(estimate)}", np.concatenate([bars, values[chosen], [0.0]])
        ),
        y,
        [
            segment([0, 0], [y.low, y.high]),
            Marks("line", bars, places.repeat(3)),
            Marks("dots", values[chosen], places),
        ],
    )


def variance_chart(estimate: LeastSquares, lines: Sequence[AnovaTerm]) -> Chart | str:
    measures = estimate.measures
    if not measures.tss:
        return "The response does not vary."
    parts = [(line.term, line.sum_sq) for line in lines]
    if estimate.constant is not None and () not in estimate.terms:
        parts = [("Explained", measures.ess)]  # Some term holds the mean too.
    if len(parts) > MOST_TERMS:
        largest = sorted(parts, key=lambda part: -part[1])
        rest = sum(squares for _, squares in largest[MOST_TERMS - 1 :])
        parts = [*largest[: MOST_TERMS - 1], (f"{len(parts) - MOST_TERMS + 1:,} other terms", rest)]
    if estimate.effects:
        parts.insert(0, ("Absorbed effects", measures.ess - sum(s for _, s in parts)))
    names, squares = zip(*parts, ("Residual", measures.ssr), strict=True)
    shares, places = 100 * np.array(squares) / measures.tss, np.arange(len(names), dtype=float)
    whole = "variance" if estimate.has_constant else "uncentred sum of squares"
    return Chart(
        "Split of the variance",
        f"The model explains {measures.rsquared:.1%} and leaves {1 - measures.rsquared:.1%}. "
        "Each term has the share that it adds to those before it in the formula.",
        Axis(f"Share of {whole} (%)", 0.0, 100.0),
        Axis.of_rows(names),
        [Marks("bars", shares[:-1], places[:-1]), Marks("bars", shares[-1:], places[-1:], "muted")],
    )


def residual_chart(job: Examine, sums: Residuals) -> Chart:
    across, up = (_window(sums.density.sum(axis=axis)) for axis in (1, 0))
    counts, widths = sums.density[across, up], np.diff(COARSE.edges)
    x = job.centre + job.spread * COARSE.edges[across.start : across.stop + 1]
    y = job.sigma * COARSE.edges[up.start : up.stop + 1]
    fitted, residuals = x[:-1] + np.diff(x) / 2, job.sigma * (COARSE.edges[:-1] + widths / 2)
    is_weighted = job.estimate.coding.design.definition.weights
    axes = (
        Axis.around(f"Fitted {shortened(job.estimate.response_name)}", x),
        Axis.around("Weighted residual" if is_weighted else "Residual", np.append(y, 0.0)),
    )
    title, zero = "Residuals against fitted values", segment([axes[0].low, axes[0].high], [0, 0])
    if sums.nobs <= _MOST_DOTS:
        i, j = counts.nonzero()
        caption = f"All {sums.nobs:,} rows. They should form an even band around 0."
        return Chart(title, caption, *axes, [zero, Marks("dots", fitted[i], residuals[up][j])])
    logs = np.log1p(counts * widths.min() ** 2 / np.outer(widths[across], widths[up]))
    beyond = sums.nobs - int(counts.sum())
    return Chart(
        title,
        f"All {sums.nobs:,} rows{f', of which {beyond:,} lie beyond the axes' if beyond else ''}. "
        "Darker is denser. The line is the mean residual, which should stay at 0.",
        *axes,
        [zero, Marks("line", *_trend(fitted, residuals, sums.density[across]), "accent")],
        Mesh(x, y, np.where(counts > 0, 0.15 + 0.85 * logs / logs.max(), 0.0)),
    )


def _window(counts: np.ndarray) -> slice:
    """The bins that hold all but the most extreme rows."""
    totals = np.cumsum(counts)
    spare = np.floor(_BEYOND * totals[-1])
    first, last = np.searchsorted(totals, [spare + 0.5, totals[-1] - spare - 0.5])
    return slice(int(first), int(last) + 1)


def _trend(x: np.ndarray, y: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of x and y in runs of columns, each with enough rows for a steady mean."""
    rows = counts.sum(axis=1)
    runs = np.unique((np.cumsum(rows) - rows) // np.sqrt(10 * rows.sum()), return_inverse=True)[1]
    sizes, x_sums, y_sums = (np.bincount(runs, values) for values in (rows, rows * x, counts @ y))
    steady = sizes >= 10
    return x_sums[steady] / sizes[steady], y_sums[steady] / sizes[steady]


def qq_chart(sums: Residuals) -> Chart:
    count = sums.nobs
    ranks = np.arange(count) if count <= _MOST_DOTS else _spread_ranks(count)
    normal = special.ndtri((ranks + 1) / (count + 1))
    observed = quantiles(FINE, sums.histogram, ranks + 0.5)
    return Chart(
        "Normal Q–Q plot",
        "Quantiles of all residuals, from the least to the greatest. Normal ones follow the line.",
        Axis.around("Normal quantile", normal),
        Axis.around("Residual, in standard deviations", np.append(observed, normal)),
        [
            segment(normal[[0, -1]].tolist(), normal[[0, -1]].tolist()),
            Marks("dots", normal, observed),
        ],
    )


def _spread_ranks(count: int) -> np.ndarray:
    """Ranks that are evenly spaced on the normal scale, and include both extremes."""
    reach = special.ndtri(1 / (count + 1))
    return np.unique(np.rint(special.ndtr(np.linspace(reach, -reach, 161)) * (count + 1)) - 1)


def history_charts(names: Sequence[str], history: Sequence[Record]) -> list[Chart]:
    """The paths of the coefficients that moved most for their size."""
    paths = {name: np.array([step.params.get(name) for step in history], float) for name in names}
    paths = {name: path for name, path in paths.items() if isfinite(np.fmax.reduce(path))}

    def movement(name: str) -> float:
        path = paths[name]
        return float((np.nanmax(path) - np.nanmin(path)) / (np.nanmax(np.abs(path)) or 1.0))

    chosen = sorted(paths, key=movement, reverse=True)[:MOST_HISTORIES]
    return [_history_chart(name, path, history) for name, path in paths.items() if name in chosen]


def _history_chart(name: str, path: np.ndarray, history: Sequence[Record]) -> Chart:
    """A band of 95% intervals follows each run of steps that have them."""
    steps = np.arange(1.0, len(history) + 1)
    reach = np.array([step.half_widths.get(name, np.nan) for step in history])
    known, marks = np.flatnonzero(np.isfinite(path + reach)), []
    for run in filter(len, np.split(known, np.flatnonzero(np.diff(known) > 1) + 1)):
        outline = np.concatenate([(path + reach)[run], (path - reach)[run[::-1]]])
        marks.append(Marks("band", steps[np.concatenate([run, run[::-1]])], outline))
    marks += [Marks("line", steps, path), Marks("dots", steps, path)]
    y = Axis.around("", np.concatenate([mark.y for mark in marks]))
    return Chart(name, "", Axis.around("Step", steps)._replace(whole=True), y, marks)
