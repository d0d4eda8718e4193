"""Merged parts equal the whole, in every table of a layout."""

from fractions import Fraction

import numpy as np
import pytest

from streamreg.kernels.columns import Selection
from streamreg.statistics.labels import Labels
from streamreg.statistics.measure import Sample, measure
from streamreg.statistics.moments import Layout
from streamreg.statistics.state import State, merge
from tests.reference import exact_products

#: That of ``y ~ x + g + h + x:h``.
LAYOUT = Layout(3, (((), (0, 1, 2)), ((0,), (0,)), ((1,), (0, 1))))


def state_of(numbers, factors, keep):
    sample = Sample(list(numbers), list(map(Labels, factors)), Selection.where(keep))
    return State(measure(sample, LAYOUT), int(keep.sum()))


@pytest.mark.parametrize("levels", [2, 30], ids=["in runs", "scattered"])
def test_every_table_holds_the_sums_of_its_cells(levels):
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(2, 900)) + np.array([[1e9], [0]])
    factors, parts = rng.integers(levels, size=(2, 900)), rng.choice(3, 900, p=[0.6, 0.39, 0.01])
    states = [state_of(numbers, factors, parts == part) for part in range(3)]
    whole = merge([merge(states[:1], LAYOUT), State(), *states[1:]], LAYOUT)
    z = np.vstack([np.ones(900), numbers]) - whole.moments.origin[:, None]
    assert whole.nobs == 900
    for key, table in whole.moments.tables.items():
        assert table.sums[:, 0, 0].sum() == 900
        for cell, sums in enumerate(table.sums):
            labels = np.array([labels.keys[cell] for labels in table.cells])
            exact = exact_products(z[:, (factors[list(key)] == labels[:, None]).all(axis=0)])
            for parts, i, j in zip(sums, *LAYOUT.pairs[key], strict=True):
                assert abs(sum(map(Fraction, parts)) - exact[i, j]) < 1e-24


@pytest.mark.parametrize("spread", [1, 10**6], ids=["keys as words", "keys numbered first"])
def test_pooled_sums_have_the_cells_that_occur(spread):
    rng = np.random.default_rng(0)
    layout = Layout(2, (((), (0, 1)), ((0,), (0,)), ((1,), (0,))))
    x, keep = rng.normal(size=5000), rng.random(5000) < 0.9
    numbers, codes = spread * rng.choice([-7, -6, -2], 5000), rng.choice([0, 2], 5000).astype("i4")
    numbers[~keep], codes[~keep] = 2**62, -99  # as in the place of a null
    weights = rng.random(5000) * (numbers != -6 * spread)
    factors = [Labels(numbers), Labels(codes, ["a", "unused", "c"])]
    found = measure(Sample([x], factors, Selection.where(keep), weights), layout)
    assert found.layout == layout.pooled
    table = found.tables[0, 1]
    cells = list(zip(*(labels.keys.tolist() for labels in table.cells), strict=True))
    assert cells == sorted(set(zip(numbers[keep], codes[keep], strict=True)))
    for (number, code), sums in zip(cells, table.sums.sum(axis=2), strict=True):
        inside = weights * ((numbers == number) & (codes == code))
        np.testing.assert_allclose(sums, [inside.sum(), inside @ x], rtol=1e-12)


def test_counts_add_and_rounding_follows_the_rows():
    first = State(nobs=1, incomplete=2, missing={"x": 2}, rounding={"x": 2.0**-24})
    second = State(nobs=3, incomplete=1, missing={"x": 1, "y": 1}, rounding={"y": 2.0**-53})
    both = merge([first, State(), second], LAYOUT)
    assert (both.moments, both.incomplete, both.missing) == (None, 3, {"x": 3, "y": 1})
    assert both.rounding == {"x": 2.0**-25, "y": 3**0.5 * 2.0**-54}
