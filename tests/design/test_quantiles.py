"""Exact quantiles, against NumPy on all the values."""

import numpy as np
import pytest

from streamreg import StreamregError
from streamreg.design.quantiles import quantiles

P = [0, 1e-5, 0.1, 0.25, 1 / 3, 0.5, 0.75, 0.999, 1]
N = 100_000
COLUMNS = {
    "normal": (lambda rng: rng.normal(size=N), 2),
    "few values": (lambda rng: rng.integers(-3, 4, N), 1),
    "mostly zero": (lambda rng: rng.normal(size=N) * (rng.random(N) < 0.45), 2),
    "times": (lambda rng: 1.7e18 + rng.integers(0, 10**15, N), 2),
    "every size": (lambda rng: rng.normal(size=N) * 10.0 ** rng.integers(-320, 300, N), 2),
    "a crowd": (lambda rng: np.r_[rng.normal(size=N // 2), 1 + rng.random(N // 2) * 1e-9], 3),
    "one row": (lambda rng: np.array([2.5], np.float32), 1),
}


class Passes:
    """Runs a job over pairs of values and frequencies, as three tasks."""

    def __init__(self, values, frequency=None):
        rows = np.array_split(np.arange(len(values)), 7)
        self.batches = [(values[r], None if frequency is None else frequency[r]) for r in rows]
        self.count = 0

    def __call__(self, job):
        self.count += 1
        parts = [job.scan(self.batches[at::3]) for at in range(3)]
        assert all(len(counted.bins) <= job.capacity for part in parts for counted in part)
        return job.merge(parts)


def find(run):
    return quantiles(run, None, lambda batch: [batch], [P])[0]


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("repeated", [False, True])
def test_quantiles_are_numpys(name, repeated):
    rng = np.random.default_rng(0)
    draw, passes = COLUMNS[name]
    values = draw(rng)
    frequency = rng.integers(1, 5, len(values)) if repeated else None
    run = Passes(values, frequency)
    expected = np.quantile(np.repeat(values, frequency) if repeated else values, P)
    np.testing.assert_array_equal(find(run), expected)
    assert run.count == passes


def test_a_column_without_values_has_no_quantiles():
    assert np.isnan(find(Passes(np.empty(0)))).all()


def test_data_that_changes_between_passes_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(StreamregError, match="changed"):
        find(lambda job: Passes(rng.normal(size=N) + rng.normal() * 100)(job))
