import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from formulaic import model_matrix
from numpy.testing import assert_allclose
from statsmodels.api import WLS

import streamreg as sr
from tests.reference import refused

WHOLE = "y ~ a + b + np.log(c) + g + h + a:g"


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400, 4)), columns=["a", "b", "z", "unused"])
    frame["c"], frame["w"] = rng.uniform(1, 2, (2, 400))
    frame["g"], frame["h"] = rng.choice(list("pqr"), 400), rng.choice(list("st"), 400)
    frame["b"] += frame.z
    return frame.assign(y=frame.a - frame.b + (frame.g == "q") + rng.normal(size=400))


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 1",
        "y ~ b + a",
        "y ~ 0 + g + np.log(c)",
        "y ~ a:g + h",
        "y ~ C(g, contr.treatment('q')) + b",
        "a ~ y + h",
    ],
)
@pytest.mark.parametrize("weights", [None, "w"])
def test_equals_a_fit_of_that_formula(frame, formula, weights):
    fit = sr.ols(WHOLE, frame, weights=weights).submodel(formula)
    y, x = model_matrix(formula, frame)
    expected = WLS(y, x, weights=frame.w if weights else 1.0).fit()
    assert list(fit.params.index) == list(x.columns)
    for name in ("params", "bse", "ssr", "rsquared", "aic", "df_resid"):
        assert_allclose(getattr(fit, name), getattr(expected, name), rtol=1e-9, atol=1e-14)


def test_keeps_the_rows_of_the_whole_model_and_says_so(frame):
    gappy = frame.assign(b=frame.b.mask(frame.index < 50))
    fit = sr.Accumulator("y ~ a + b").update(gappy).result("y ~ a")
    assert_allclose(fit.params, smf.ols("y ~ a", frame[50:]).fit().params, rtol=1e-9)
    assert "same rows" in str(fit.summary())


def test_several_responses_share_their_rows(frame):
    gappy = frame[["y", "z", "a", "b"]].assign(z=frame.z.mask(frame.index < 50))
    fits = sr.ols_many("y + z ~ .", gappy)
    for name in ("y", "z"):
        expected = smf.ols(f"{name} ~ a + b", frame[50:]).fit()
        assert_allclose(fits[name].params, expected.params, rtol=1e-9)
        assert_allclose(fits[name].bse, expected.bse, rtol=1e-9)
    assert list(fits["y"].submodel("y ~ . - b").params.index) == ["Intercept", "a"]


def test_keeps_robust_errors(frame):
    fit = sr.ols(WHOLE, frame, cov_type="HC1").submodel("y ~ b + g")
    expected = smf.ols("y ~ b + g", frame).fit(cov_type="HC1")
    assert_allclose(fit.bse, expected.bse[fit.bse.index], rtol=1e-9)


def test_with_absorbed_effects(frame):
    whole = sr.ols("y ~ a + b | g + h", frame)
    expected = smf.ols("y ~ b + g + h", frame).fit()
    assert_allclose(whole.submodel("y ~ b | h + g").bse["b"], expected.bse["b"], rtol=1e-9)
    for formula in ("y ~ b", "y ~ b | g"):
        with refused("same effects as its model: 'g', 'h'"):
            whole.submodel(formula)


def test_with_instruments(frame):
    whole = sr.ols("y ~ a + c | b ~ z", frame)
    for formula in ("y ~ a + b", "b ~ a + z"):
        expected = smf.ols(formula, frame).fit()
        assert_allclose(whole.submodel(formula).params, expected.params, rtol=1e-9)
    slope = frame.y.cov(frame.z) / frame.b.cov(frame.z)
    assert_allclose(whole.submodel("y ~ 1 | b ~ z").params["b"], slope, rtol=1e-9)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ unused", "do not hold 'unused'"),
        ("y ~ c", "do not hold 'c'"),
        ("y ~ a:b", "do not hold 'a:b'"),
        ("y ~ C(a)", r"do not hold 'C\(a\)'"),
        ("y ~ b:g", "do not hold 'b:g'"),
        ("y ~ b:h", "do not hold 'b:h'"),
        ("y ~ absent", "no column 'absent'"),
        ("g ~ a", "response 'g' is not one column of numbers"),
        ("y ~ a | g", "same effects as its model: none"),
        (["a"], "A sub-model is a formula"),
    ],
)
def test_refuses_what_the_statistics_do_not_hold(frame, formula, message):
    with refused(message):
        sr.ols(WHOLE, frame).submodel(formula)
