"""Tests do not depend on units, origins, the order of rows, or how a factor is written."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import streamreg as sr

COVARIANCES = [
    {},
    *({"cov_type": f"HC{k}"} for k in range(4)),
    {"cov_type": "HAC", "time": "t", "maxlags": 3},
    {"cov_type": "HAC", "time": "year", "unit": "firm", "maxlags": 3},
    {"cov_type": "DK", "time": "week", "maxlags": 1},
    {"cluster": "firm"},
    {"cov_type": "CRV3", "cluster": "firm"},
    {"cluster": ["firm", "year"]},
    {"cluster": ["firm", "year", "firm^shop"]},
]
every_covariance = pytest.mark.parametrize("options", COVARIANCES, ids=str)
seeds = st.integers(0, 2**32 - 1)
SLOPES = ["x", "z", "few"]


def panel(seed):
    """Values are multiples of 2⁻¹⁰, so that shifting them is exact."""
    rng, number = np.random.default_rng(seed), np.arange(300)
    rows = pd.DataFrame(np.round(rng.normal(size=(300, 3)) * 1024) / 1024, columns=["y", "x", "z"])
    return rows.assign(
        firm=number // 10,
        year=number % 10,
        shop=rng.permutation(number % 7),
        t=number,
        week=number % 59,
        w=rng.uniform(0.5, 2, 300),
        few=(number < 30) * (number % 10 > 4) * 1.0,
    )


def assert_same_tests(fit, other, names=SLOPES):
    for attribute in ("tvalues", "pvalues"):
        assert_allclose(getattr(fit, attribute)[names], getattr(other, attribute)[names], 1e-6)
    assert_allclose(fit.f_test("x, z").pvalue, other.f_test("x, z").pvalue, rtol=1e-6)


@every_covariance
@settings(max_examples=6)
@given(seeds, st.integers(-40, 40), st.integers(-40, 40), st.integers(0, 9))
def test_units_and_origins(options, seed, x_power, y_power, shift):
    rows, formula = panel(seed), "y ~ x + z + few + C(year)"
    moved = rows.assign(x=rows.x * 10.0**x_power, y=rows.y * 10.0**y_power, z=rows.z + 10**shift)
    moved["w"] *= 10.0**shift
    fit, other = (sr.ols(formula, data, weights="w", **options) for data in (rows, moved))
    assert_same_tests(fit, other, fit.params.index[1:])
    assert_allclose(fit.f_pvalue, other.f_pvalue, rtol=1e-6)


@pytest.mark.parametrize("options", [o for o in COVARIANCES if o.get("time") != "t"], ids=str)
@settings(max_examples=4)
@given(seeds)
def test_the_order_of_rows(options, seed):
    rows = panel(seed)
    fit, other = (
        sr.ols("y ~ x + z + few + C(shop)", data, **options)
        for data in (rows, rows.sample(frac=1, random_state=seed))
    )
    assert_same_tests(fit, other, fit.params.index)
    assert fit.notes == other.notes


@pytest.mark.parametrize(
    "options", [o for o in COVARIANCES if o.get("cov_type") not in ("HC2", "HC3")], ids=str
)
@settings(max_examples=4)
@given(seeds, st.sampled_from(["shop", "shop + I(t % 4)", "shop + I(shop // 2)"]))
def test_absorbed_or_as_dummies(options, seed, effects):
    """None of these effects is nested in the clusters."""
    rows, dummies = panel(seed), " + ".join(f"C({name})" for name in effects.split(" + "))
    fit = sr.ols(f"y ~ x + z + few | {effects}", rows, weights="w", **options)
    other = sr.ols(f"y ~ x + z + few + {dummies}", rows, weights="w", **options)
    assert fit.df_resid == other.df_resid
    assert_allclose(fit.bse, other.bse[SLOPES], rtol=1e-8)
    assert_same_tests(fit, other, ["x", "z"])
    # A corrected test takes the leverage of absorbed effects to be even.
    assert_allclose(fit.pvalues["few"], other.pvalues["few"], rtol=0.05)
