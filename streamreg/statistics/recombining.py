"""The sums of other columns, each a linear combination of those that were summed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from streamreg.kernels.merging import combine_products
from streamreg.statistics.fourth import FourthMoments
from streamreg.statistics.moments import Layout, Moments
from streamreg.statistics.tables import Table

#: For each new column, the weight of each old one. Both start with the constant.
type Weights = Sequence[Mapping[int, Fraction]]


def recombined(moments: Moments, weights: Weights, layout: Layout) -> Moments:
    """Each table must have all the products that those of the new `layout` take."""
    origin, weights = _about_origin(weights, moments.origin)
    bounds = np.cumsum([0, *map(len, weights)])
    columns = np.array([column for row in weights for column in row], np.int64)
    exact = [weight for row in weights for weight in row.values()]
    values = np.array([(high := float(x), float(x - Fraction(high))) for x in exact])
    tables = dict(moments.tables)
    for key, pairs in layout.pairs.items():
        if (old := moments.layout.pairs[key]).shape[1] > 1:
            places = np.zeros((moments.layout.width,) * 2, np.int64)
            places[old[0], old[1]] = places[old[1], old[0]] = np.arange(old.shape[1])
            sums = np.zeros((len(table := tables[key]), pairs.shape[1], 2))
            combine_products(table.sums, places, pairs, bounds, columns, values, sums)
            tables[key] = Table(table.cells, sums)
    return Moments(layout, origin, tables)


def recombined_fourth(moments: FourthMoments, weights: Weights) -> FourthMoments:
    """Rows are Q times R, so only R changes."""
    origin, weights = _about_origin(weights, moments.origin)
    matrix = np.zeros((len(moments.origin), len(weights)))
    for new, row in enumerate(weights):
        matrix[list(row), new] = list(map(float, row.values()))
    return replace(moments, origin=origin, roots=moments.roots @ matrix)


def _about_origin(weights: Weights, origin: np.ndarray) -> tuple[np.ndarray, Weights]:
    """The new columns' origin, and their weights once both sides are less their origins."""
    places, rows = [0.0], [weights[0]]
    for row in weights[1:]:
        exact = sum(x * (Fraction(origin[old]) if old else 1) for old, x in row.items())
        places.append(float(exact))
        rest = exact - Fraction(places[-1])
        rows.append({old: x for old, x in {**row, 0: rest}.items() if x})
    return np.array(places), rows
