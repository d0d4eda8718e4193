"""Products with a design matrix in slots, against the same matrix written out."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from streamreg.kernels import matrix
from streamreg.kernels.columns import Columns, Selection
from streamreg.kernels.grouping import take_codes

ROWS = 9001


@pytest.fixture(params=["with cells", "without"])
def slots(request):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=ROWS).astype("f4"), rng.integers(-9, 9, ROWS), rng.normal(size=ROWS)]
    origin, numerics = np.array([0, 0, 2.0, 0]), np.array([3, 0, 2, 1])
    grid, cells = np.array([[0, 1, 4, 5], [2, -1, 3, 6]]), rng.integers(2, size=ROWS, dtype="i4")
    has_cells = request.param == "with cells"
    z = np.array([np.ones(ROWS), *arrays]) - origin[:, None]
    dense = np.zeros((ROWS, 8))  # The last column takes the reference level.
    dense[np.arange(ROWS)[:, None], grid[cells * has_cells]] = z[numerics].T
    rows = Selection.where(rng.random(ROWS) < 0.8)
    kept_cells = rows.take(cells) if has_cells else matrix.NO_CELLS
    cells = cells if has_cells else matrix.NO_CELLS
    return SimpleNamespace(**locals())


def test_add_slots(slots):
    vector, result = slots.rng.normal(size=8), np.ones(ROWS)
    columns = Columns(slots.arrays)
    matrix.add_slots(columns, slots.origin, slots.numerics, vector[slots.grid], slots.cells, result)
    assert_allclose(result, 1 + slots.dense @ vector, atol=1e-13)


def test_scatter_slots(slots):
    weights, ids = slots.rng.random(ROWS), slots.rng.integers(5, size=slots.rows.size, dtype="i4")
    sums, expected = np.zeros((5, 7)), np.zeros((5, 7))
    np.add.at(expected, ids, (slots.dense * weights[:, None])[slots.rows.positions, :7])
    columns, layout = Columns([*slots.arrays, weights]), (slots.numerics, slots.grid)
    matrix.scatter_slots(columns, slots.origin, slots.rows, *layout, slots.kept_cells, ids, sums)
    assert_allclose(sums, expected, rtol=1e-12)


def test_add_slot_products(slots):
    extras, crossed = slots.rng.normal(size=(4, slots.rows.size)), np.zeros((8, 4))
    columns, layout = Columns(slots.arrays), (slots.numerics, slots.grid, slots.kept_cells)
    matrix.add_slot_products(columns, slots.origin, slots.rows, *layout, extras, crossed)
    assert_allclose(crossed, (extras @ slots.dense[slots.rows.positions]).T, rtol=1e-11)


def test_sparse_products(slots):
    a = csr_array(slots.dense)
    found = matrix.sparse_products(a.indptr.astype("i8"), a.indices.astype("i8"), a.data, 8)
    assert_allclose(found[0], slots.dense.T @ slots.dense, rtol=1e-11)


@pytest.mark.parametrize("kind", ["i1", "i4", "i8"])
@pytest.mark.parametrize("repeats", [1, 1000])
def test_take_codes(kind, repeats):
    keys = np.tile(np.array([3, 5, 2, 6, np.iinfo(kind).min, np.iinfo(kind).max], kind), repeats)
    found = take_codes(keys, 3, np.array([7, 8, 9], "i4"))
    assert found.tolist() == [7, 9, -1, -1, -1, -1] * repeats
