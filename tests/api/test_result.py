"""Every attribute of a result means what it does in statsmodels, and the summary shows them."""

import pickle

import numpy as np
import pandas as pd
import pytest

import streamreg as sr
from tests.reference import in_memory, refused

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(5, 1, 80), "w": RNG.uniform(1, 9, 80), "g": list("abcd") * 20})
DATA["y"] = 3 + 0.4 * DATA.x + RNG.normal(size=80)

ATTRIBUTES = """params bse tvalues pvalues scale ssr ess centered_tss uncentered_tss rsquared
    rsquared_adj fvalue f_pvalue nobs df_model df_resid llf aic bic"""


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("terms", ["x + g", "0 + x", "0 + g + x", "0 + x + g", "0 + x:g"])
def test_attributes(terms, weights):
    fit, expected = (f(f"y ~ {terms}", DATA, weights=weights) for f in (sr.ols, in_memory))
    for name in ATTRIBUTES.split():
        ours, theirs = getattr(fit, name), getattr(expected, name)
        np.testing.assert_allclose(ours, theirs, rtol=1e-10, err_msg=name)
    pd.testing.assert_frame_equal(fit.conf_int(0.1), expected.conf_int(0.1), rtol=1e-10)
    pd.testing.assert_frame_equal(fit.cov_params(), expected.cov_params(), rtol=1e-10, atol=1e-15)
    assert ("uncentred" in str(fit.summary())) == (not expected.k_constant)


def test_an_intercept_alone_gives_the_mean_and_no_f():
    fit = sr.ols("y ~ 1", DATA)
    assert [*fit.params, fit.scale] == pytest.approx([DATA.y.mean(), DATA.y.var()], rel=1e-14)
    assert (fit.rsquared, fit.df_model) == (0, 0)
    assert np.isnan(fit.fvalue)


def test_a_later_collinear_term_is_nan_and_changes_nothing_else():
    fit, expected = sr.ols("y ~ x + I(1 - x / 3) + w", DATA), in_memory("y ~ x + w", DATA)
    lost = "I(1 - x / 3)"
    assert fit.not_estimable == [lost]
    assert fit.to_frame().loc[lost].isna().all()
    assert fit.cov_params()[lost].isna().all()
    np.testing.assert_allclose(fit.bse.drop(lost), expected.bse, rtol=1e-10)
    np.testing.assert_allclose([fit.aic, fit.fvalue], [expected.aic, expected.fvalue], rtol=1e-10)
    assert f"collinear with earlier terms: '{lost}'" in str(fit.summary())


@pytest.mark.parametrize("rows", [1, 3])
def test_too_few_rows(rows):
    with refused(f"Too few rows: {rows} are usable.*3 coefficients need at least 4"):
        sr.ols("y ~ x + w", DATA[:rows])


def test_a_result_pickles_and_cannot_be_changed_through_its_attributes():
    fit = sr.ols("y ~ x + g", DATA)
    before, params = fit.to_dict(), fit.params
    params[:] = 0
    assert pickle.loads(pickle.dumps(fit)).to_dict() == before


def test_the_summary_lines_up_each_coefficient_with_its_tests():
    fit, expected = sr.ols("y ~ x + g", DATA), in_memory("y ~ x + g", DATA)
    lines = str(fit.summary()).splitlines()
    start = next(at for at, line in enumerate(lines) if "std err" in line)
    table = lines[start : start + 7]
    assert len(set(map(len, table))) == 1
    assert max(map(len, lines)) <= 88
    name, *cells = table[3].split()
    columns = expected.params, expected.bse, expected.tvalues, expected.pvalues
    wanted = [*(column[name] for column in columns), *expected.conf_int().loc[name]]
    assert list(map(float, cells)) == pytest.approx(wanted, rel=1e-3, abs=1e-4)


def test_labels_stay_text_in_a_terminal_and_a_notebook():
    fit = sr.ols("y ~ 0 + g", DATA.assign(g=["<script>", "\x1b[2J", "two\nlines", "東京"] * 20))
    text, page = repr(fit), fit._repr_html_()
    assert "\x1b" not in text + page
    assert "g[two\\nlines]" in text
    assert "<script>" not in page
    assert "g[&lt;script&gt;]" in page
    wide, narrow = (next(s for s in text.splitlines() if part in s) for part in ("東京", "script"))
    assert len(wide) == len(narrow) - 2
