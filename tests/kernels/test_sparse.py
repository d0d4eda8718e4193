import numpy as np
from scipy.sparse import csr_array

from streamreg.kernels.sparse import SparseRows, sum_rows


def test_rows_are_summed_by_cell_with_one_entry_for_each_column():
    rng, parts, expected = np.random.default_rng(0), [], np.zeros((40, 10))
    ids = rng.integers(1, 39, size=150, dtype="i4")
    for cells in np.split(ids, [100, 101]):
        lengths = rng.integers(5, size=len(cells))
        values = rng.integers(4, size=lengths.sum()).astype(float)
        columns = rng.integers(-1, 9, size=lengths.sum(), dtype="i4")
        np.add.at(expected, (cells.repeat(lengths), columns), values)
        parts.append(SparseRows(values, columns, np.append(0, lengths.cumsum())))
    found = sum_rows(parts, ids, 40, 9)
    np.testing.assert_array_equal(csr_array(tuple(found), (40, 9)).toarray(), expected[:, :9])
    assert len(found.values) == np.count_nonzero(expected[:, :9])
