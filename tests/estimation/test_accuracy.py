"""Digits against NIST's certified values and against rational arithmetic."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamreg as sr
from streamreg.statistics.measure import FEW_ROWS
from tests.reference import assert_exact, exact_fit, indicators, merged, split, write_split

NIST = {
    "Norris": "y ~ x1",
    "Pontius": "y ~ x1 + I(x1**2)",
    "NoInt1": "y ~ 0 + x1",
    "NoInt2": "y ~ 0 + x1",
    "Filip": "y ~ poly(x1, 10, raw=True)",
    "Longley": "y ~ .",
    **{f"Wampler{number}": "y ~ poly(x1, 5, raw=True)" for number in range(1, 6)},
}


def read_nist(folder, name):
    lines = (folder / "nist" / f"{name}.dat").read_text().splitlines()
    header, rows = "\n".join(lines[:60]), np.loadtxt(lines[60:])
    params, bse = np.array(re.findall(r"^ +B\d+ +(\S+) +(\S+)", header, re.M), float).T
    return SimpleNamespace(
        columns={f"x{at}" if at else "y": column for at, column in enumerate(rows.T)},
        rows=len(rows),
        params=params,
        bse=bse,
        sigma=float(re.search(r"Residual\s+Standard Deviation +(\S+)", header)[1]),
        rsquared=float(re.search(r"R-Squared +(\S+)", header)[1]),
    )


def digits(found, certified):
    """NIST's log relative error, which is absolute where the certified value is zero."""
    errors = np.abs(np.asarray(found) - certified) / np.where(certified, np.abs(certified), 1)
    return -np.log10(max(errors.max(), 1e-16))


@pytest.mark.parametrize("name", NIST)
def test_nist_under_any_split_and_order(shared_data, name):
    nist, least = read_nist(shared_data, name), 7 if name == "Filip" else 13
    rng = np.random.default_rng(0)
    splits = [[], range(1, nist.rows), *(rng.integers(nist.rows, size=n) for n in (1, 2, 3, 5, 9))]
    for cuts in splits:
        order = rng.permutation(nist.rows) if len(cuts) else slice(None)
        pieces = split({key: values[order] for key, values in nist.columns.items()}, cuts)
        fit = merged(NIST[name], pieces, rng).result()
        assert digits(fit.params, nist.params) >= least
        assert digits(fit.bse, nist.bse) >= least
        assert digits(np.sqrt(fit.scale), nist.sigma) >= least
        assert digits(fit.rsquared, nist.rsquared) >= least


@pytest.mark.parametrize("name", NIST)
@pytest.mark.parametrize("arrange", [np.tile, np.repeat])
def test_nist_repeated_to_a_million_rows(shared_data, name, arrange):
    nist, least = read_nist(shared_data, name), 7 if name == "Filip" else 10
    copies = -(-1_000_000 // nist.rows)
    fit = sr.ols(NIST[name], {key: arrange(x, copies) for key, x in nist.columns.items()})
    shrinkage = np.sqrt((nist.rows - len(nist.params)) / fit.df_resid)
    assert fit.nobs >= 1_000_000
    assert digits(fit.params, nist.params) >= least
    assert digits(fit.bse, nist.bse * shrinkage) >= least
    assert digits(fit.rsquared, nist.rsquared) >= least


def test_a_polynomial_with_huge_residuals_from_files(tmp_path):
    """Like Wampler5, on which float64 solvers keep about six digits."""
    x = np.tile(np.arange(21.0), 500)
    powers = [x**k for k in range(6)]
    y = sum(powers) + np.tile(np.random.default_rng(0).normal(0, 2e7, 21).round(), 500)
    fit = sr.ols("y ~ poly(x, 5, raw=True)", write_split(tmp_path, {"x": x, "y": y}, [7, 4000]))
    assert_exact(fit, exact_fit(powers, y), rtol=1e-14)


seeds = st.integers(0, 2**32)
#: A column is ``scale * (offset + noise)``.
placings = st.tuples(st.integers(-40, 40), st.sampled_from([0, 1, -7, 30, 1e3, -1e6, 1e9, 1e12]))
fractions = st.lists(st.floats(0, 1), max_size=5)
#: How much of each column is its own, and not shared with the first.
independence = st.sampled_from([1, 0.1, 1e-2, 1e-5])


def check_against_fractions(rng, rows, placed, shares, own, noise, levels=(), weighted=False):
    base = rng.normal(size=(len(placed), rows))
    base[1:] = base[0] + own * base[1:]
    labels = [rng.permutation(np.arange(rows) % count) for count in levels]
    effects = sum(1e4 * rng.normal(size=rows)[label] for label in labels)
    y = rng.normal(size=len(placed)) @ base + effects + noise * rng.normal(size=rows)
    # An offset that leaves less than a hundred roundings of a column would make it collinear.
    xs = [10.0**e * (min(o, own * 1e12) + x) for (e, o), x in zip(placed, base, strict=True)]
    y = 10.0 ** placed[0][0] * (placed[-1][1] * noise + y)
    weights = rng.lognormal(0, 2, rows) if weighted else None
    order = np.argsort(base[0]) if rng.random() < 0.5 else slice(None)

    numeric = {f"x{at}": x for at, x in enumerate(xs)}
    factors = {f"g{at}": label for at, label in enumerate(labels)}
    data = {"y": y, **numeric, **factors} | ({"w": weights} if weighted else {})
    pieces = split({k: v[order] for k, v in data.items()}, [int(s * rows) for s in shares])
    formula = "y ~ " + " + ".join([*numeric, *(f"C({name})" for name in factors)])
    fit = merged(formula, pieces, rng, weights="w" if weighted else None).result()
    dummies = [column for label in labels for column in indicators(label)]
    assert_exact(fit, exact_fit([np.ones(rows), *xs, *dummies], y, weights), rtol=1e-10)


@settings(max_examples=150)
@given(
    seeds,
    st.integers(12, 60),
    st.lists(placings, min_size=1, max_size=4),
    fractions,
    independence,
    st.sampled_from([1, 1e-3, 1e-5]),
    st.lists(st.integers(2, 3), max_size=2),
    st.booleans(),
)
def test_small_batches(seed, rows, placed, shares, own, noise, levels, weighted):
    rng = np.random.default_rng(seed)
    check_against_fractions(rng, rows, placed, shares, own, noise, levels, weighted)


@settings(max_examples=25)
@given(
    seeds,
    st.lists(placings, min_size=1, max_size=7),
    fractions,
    independence,
    st.sampled_from([1, 0.2, 1e-4]),
    st.lists(st.just(2), max_size=1),
    st.booleans(),
)
def test_batches_for_the_float64_kernel(seed, placed, shares, own, noise, levels, weighted):
    rng = np.random.default_rng(seed)
    check_against_fractions(rng, 4 * FEW_ROWS, placed, shares[:2], own, noise, levels, weighted)


@settings(max_examples=12)
@given(seeds, st.lists(placings, min_size=1, max_size=2), fractions, independence, st.booleans())
def test_many_levels_for_the_scatter_kernel(seed, placed, shares, own, weighted):
    rng = np.random.default_rng(seed)
    check_against_fractions(rng, 300, placed, shares, own, 1e-3, (11, 7), weighted)


@pytest.mark.parametrize("outlier", [1e8, -1e15])
@pytest.mark.parametrize("at", [0, 5000])
def test_one_outlier_does_not_cost_the_other_rows_their_digits(outlier, at):
    rng = np.random.default_rng(1)
    xs = rng.normal(size=(6, 6000))
    xs[0, at] = outlier
    y = xs[1:].sum(axis=0) + rng.normal(size=6000)
    data = {"y": y} | {f"x{k}": x for k, x in enumerate(xs)}
    fit = merged("y ~ .", split(data, [1, 3000]), rng).result()
    assert_exact(fit, exact_fit([np.ones(6000), *xs], y))
