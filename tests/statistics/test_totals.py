import pickle

import numpy as np
import pytest

from streamreg.kernels.columns import Selection
from streamreg.statistics.labels import Labels
from streamreg.statistics.totals import Totals


@pytest.mark.parametrize("spelled", [False, True], ids=["integers", "then a vocabulary"])
def test_totals_are_sums_by_label_however_they_arrive(spelled):
    rng, parts, expected = (
        np.random.default_rng(0),
        [Totals(1, 2), Totals(1, 2)],
        np.zeros((900, 2)),
    )
    for number, size in enumerate([3, 50, 4000, 700]):
        keys, values = rng.integers(900, size=size), rng.integers(99, size=(size, 2)).astype(float)
        labels = Labels(899 - keys, range(899, -1, -1)) if spelled and number == 2 else Labels(keys)
        part = parts[number % 2]
        part.add(part.place([labels], Selection(size)), values)
        np.add.at(expected, keys, values)
    total = Totals.merged(pickle.loads(pickle.dumps(parts)))
    [(keys, vocabulary)] = total.cells
    found = np.zeros_like(expected)
    found[keys if vocabulary is None else np.array(vocabulary)[keys]] = total.sums
    np.testing.assert_array_equal(found, expected)
