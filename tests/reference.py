"""Independent answers to compare with, and ways to cut data into pieces."""

from fractions import Fraction
from itertools import pairwise
from math import sqrt
from operator import mul
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import statsmodels.api as sm

import streamreg as sr

#: The options of each kind of GLM, and its family in statsmodels.
FAMILIES = {
    "logit": ({"family": "binomial"}, sm.families.Binomial()),
    "probit": (
        {"family": "binomial", "link": "probit"},
        sm.families.Binomial(sm.families.links.Probit()),
    ),
    "poisson": ({"family": "poisson"}, sm.families.Poisson()),
    "gamma": ({"family": "gamma"}, sm.families.Gamma(sm.families.links.Log())),
}


def refused(match):
    return pytest.raises(sr.StreamregError, match=match)


def write(path, columns, **options):
    """Write a table, frame or dict of columns as one Parquet file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def split(columns, cuts):
    """A table's rows in pieces that end at `cuts`. Some may be empty."""
    table = pa.table(columns)
    return [table.slice(a, b - a) for a, b in pairwise([0, *sorted(cuts), len(table)])]


def write_split(folder, columns, cuts, **options):
    for number, piece in enumerate(split(columns, cuts)):
        write(folder / f"part-{number}.parquet", piece, **options)
    return folder


def merged(formula, pieces, rng, **options):
    """An accumulator of each piece, added up along a random tree."""
    parts = [sr.Accumulator(formula, **options).update(piece) for piece in pieces]
    while len(parts) > 1:
        parts.append(parts.pop(rng.integers(len(parts))) + parts.pop(rng.integers(len(parts))))
    return parts[0]


def exact_products(columns, weights=None):
    """ZᵀWZ as fractions. A float is a whole number over a power of two, so integers suffice."""

    def scaled(column):
        ratios = [value.as_integer_ratio() for value in np.asarray(column, float).tolist()]
        common = max((below for _, below in ratios), default=1)
        return [above * (common // below) for above, below in ratios], common

    whole = [scaled(column) for column in columns]
    w, w_scale = scaled(np.ones(len(columns[0])) if weights is None else weights)
    products = np.empty((len(whole), len(whole)), object)
    for i, (left, left_scale) in enumerate(whole):
        rows = [row for row, value in enumerate(left) if value]
        weighted = [left[row] * w[row] for row in rows]
        for j, (right, right_scale) in enumerate(whole[i:], i):
            total = sum(map(mul, weighted, map(right.__getitem__, rows), strict=True))
            products[i, j] = products[j, i] = Fraction(total, left_scale * right_scale * w_scale)
    return products


def exact_fit(columns, response, weights=None):
    """Least squares on independent columns in rational arithmetic, rounded once at the end."""
    count = len(columns)
    products = exact_products([*columns, response, np.ones(len(response))], weights)
    centered_tss = products[count, count] - products[count, -1] ** 2 / products[-1, -1]
    swept = products[:-1, :-1].copy()
    for k in range(count):  # Goodnight's sweep, which leaves -inv(AᵀA), the fit and the SSR.
        pivot, column = swept[k, k], swept[:, k].copy()
        swept -= np.outer(column, column / pivot)
        swept[k] = swept[:, k] = column / pivot
        swept[k, k] = -1 / pivot
    ssr = swept[count, count]
    scale = ssr / (len(response) - count)
    return SimpleNamespace(
        params=swept[:count, count].astype(float),
        bse=np.array([sqrt(-scale * swept[k, k]) for k in range(count)]),
        ssr=float(ssr),
        scale=float(scale),
        centered_tss=float(centered_tss),
        rsquared=float(1 - ssr / centered_tss),
    )


def indicators(labels):
    """A dummy column for each level but the first."""
    return [labels == level for level in np.unique(labels)[1:]]


def assert_exact(fit, exact, rtol=1e-11):
    """Each coefficient is right to `rtol` of itself or of its standard error."""
    gaps = np.abs(fit.params.to_numpy() - exact.params)
    np.testing.assert_array_less(gaps, rtol * np.maximum(np.abs(exact.params), exact.bse))
    np.testing.assert_allclose(fit.bse, exact.bse, rtol=rtol)
    np.testing.assert_allclose(fit.scale, exact.scale, rtol=rtol)
    np.testing.assert_allclose(fit.centered_tss, exact.centered_tss, rtol=rtol)


def in_memory(formula, frame, weights=None):
    """The fit by formulaic and statsmodels."""
    import formulaic
    from statsmodels.regression.linear_model import WLS

    y, design = formulaic.model_matrix(formula, frame, context={"np": np})
    w = 1.0 if weights is None else frame[weights][y.index]
    return WLS(y.iloc[:, 0].astype(float), design.astype(float), weights=w).fit(method="qr")


def assert_same(fit, expected, rtol=1e-9):
    """Two results agree, name by name."""
    assert list(fit.params.index) == list(expected.params.index)
    assert (fit.nobs, fit.df_resid) == (expected.nobs, expected.df_resid)
    np.testing.assert_allclose(fit.bse, expected.bse, rtol=rtol)
    errors = expected.bse.to_numpy()
    np.testing.assert_allclose(fit.params / errors, expected.params / errors, rtol=rtol, atol=rtol)
    np.testing.assert_allclose(fit.ssr, expected.ssr, rtol=rtol)
    np.testing.assert_allclose(fit.rsquared, expected.rsquared, rtol=rtol, atol=1e-13)
