"""Counts of pairs equal those of the rows, on a grid and however that comes to be given up."""

import pickle
from collections import Counter

import numpy as np
import pytest

from streamreg.kernels.columns import Selection
from streamreg.statistics.labels import Labels
from streamreg.statistics.measure import Sample, measure
from streamreg.statistics.moments import Layout, merge
from streamreg.statistics.running import Running
from streamreg.statistics.tables import Grid

#: That of ``y ~ 1 | a + b``.
LAYOUT = Layout(2, (((), (0, 1)), ((0,), (0,)), ((1,), (0,))))
ROW = np.arange(150_000)
SHAPES = {
    "short second": (ROW * 7 % 5003, ROW % 10, True),
    "short first, in order": (ROW // 15_000, ROW * 7 % 5003, True),
    "too wide in the end": (ROW % 5003, ROW // 300, False),
    "too wide together": (ROW % 5003, ROW // 1600, False),
    "too many in a task": (np.where(ROW % 90, 0, ROW), ROW // 149_000, False),
    "too many together": (np.where(ROW % 2, 0, ROW), ROW // 149_000, False),
}


def sample(a, b, rows, y):
    """The second factor is text, whose vocabulary differs from batch to batch."""
    names, codes = np.unique(b[rows], return_inverse=True)
    factors = [Labels(a[rows]), Labels(codes.astype(np.int32), list(map(str, names)))]
    return Sample([y[rows]], factors, Selection(len(rows)))


@pytest.mark.parametrize("drift", [0, 1e6], ids=["one origin", "a moving origin"])
@pytest.mark.parametrize("shape", SHAPES)
def test_pairs_are_counted(monkeypatch, shape, drift):
    monkeypatch.setattr("streamreg.statistics.pairs._MOST_LISTED", 20_000)
    a, b, stays_a_grid = SHAPES[shape]
    y = np.sin(ROW) + drift * (20 - ROW // 7500)
    parts = [measure(sample(a, b, ROW[:500], y), LAYOUT)]
    for task in np.array_split(ROW[500:], 2):
        running = Running(LAYOUT)
        left = [running.add(sample(a, b, rows, y), len) for rows in np.array_split(task, 9)]
        parts.append(pickle.loads(pickle.dumps(merge([*left, *running.close()], LAYOUT))))
    table = merge(parts, LAYOUT).tables[0, 1]
    first, second = table.cells
    pairs = zip(first.keys, (int(second.vocabulary[key]) for key in second.keys), strict=True)
    assert dict(zip(pairs, table.sums[:, 0, 0], strict=True)) == Counter(zip(a, b, strict=True))
    assert isinstance(table, Grid) == stays_a_grid
