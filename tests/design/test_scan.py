"""Factors with about as many levels as a batch has rows are summed in place."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import streamreg as sr
from streamreg.statistics.running import Running
from tests.reference import refused, write

ROWS, LEVELS = 300_000, 40_000


@pytest.fixture(scope="module")
def frame():
    """The first batches of `t` lie near one value and the last do not, so its origin must move."""
    rng = np.random.default_rng(0)
    g, t = rng.integers(LEVELS, size=ROWS), 1e6 + rng.normal(size=ROWS)
    t[-1000:] -= 9e5
    x, w = rng.normal(size=ROWS), rng.uniform(1, 2, ROWS)
    x[::1001] = np.nan
    y = 2 * x + 1e-3 * t + np.sin(g) + rng.normal(size=ROWS)
    return pd.DataFrame({"y": y, "x": x, "t": t, "w": w, "g": g, "name": g.astype(str)})


@pytest.fixture
def in_place(monkeypatch):
    """The number of rows that were summed in place."""
    counts, add = [], Running.add
    monkeypatch.setattr(Running, "add", lambda r, s, c: counts.append(s.rows.size) or add(r, s, c))
    return lambda: sum(counts)


@pytest.mark.parametrize("effect", ["g", "name"])
def test_sums_in_place_give_the_within_estimator(frame, tmp_path, in_place, effect):
    fit = sr.ols(f"y ~ x + t | {effect}", write(tmp_path / "a.parquet", frame), weights="w")
    rows = frame.dropna()
    values, weights = rows[["y", "x", "t"]], rows.w
    totals = values.mul(weights, axis=0).groupby(rows.g).transform("sum")
    means = totals.div(weights.groupby(rows.g).transform("sum"), axis=0)
    within = (values - means).mul(np.sqrt(weights), axis=0)
    params, (ssr,), *_ = np.linalg.lstsq(within[["x", "t"]], within.y)
    assert in_place() == len(rows)
    assert_allclose([*fit.params, fit.ssr], [*params, ssr], rtol=1e-9)


def test_infinity_is_named_before_it_is_added(frame, tmp_path, in_place):
    rows = frame.assign(t=frame.t.where(frame.index != 250_000, np.inf))
    with refused("'t' has no finite value .* row 250,001 "):
        sr.ols("y ~ t | g", write(tmp_path / "a.parquet", rows))
    assert in_place()


def test_overflow_is_refused_where_every_table_is_kept_in_place(frame, tmp_path, in_place):
    rows = pd.concat([frame, frame, frame.tail(1).assign(t=-1e200)], ignore_index=True)
    accumulator = sr.Accumulator("y ~ x + t", by="g")
    with refused("squares of 't' overflow"):
        accumulator.update(write(tmp_path / "a.parquet", rows))
    assert in_place()
