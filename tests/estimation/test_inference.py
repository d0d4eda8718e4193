"""No test is made where the data cannot support one, and every caveat reaches the user."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import streamreg as sr
from streamreg.cli import main
from tests.reference import write


def noise(seed, **labels):
    """Standard normal `y`, `x` and `z`, beside some columns."""
    frame = pd.DataFrame(labels)
    values = np.random.default_rng(seed).normal(size=(3, len(frame)))
    return frame.assign(**dict(zip("yxz", values, strict=True)))


def grid(seed, rows, columns):
    number = np.arange(rows * columns)
    return noise(seed, a=number // columns, b=number % columns)


def assert_untested(fit, name, reason):
    assert np.isfinite(fit.params[name])
    assert fit.to_frame().loc[name, ["tvalues", "pvalues", "ci_lower", "ci_upper"]].isna().all()
    assert any(reason in note for note in fit.notes), fit.notes
    test = fit.f_test(f"`{name}`")
    assert np.isnan([test.fvalue, test.pvalue, *test.t_tests.pvalue]).all()
    assert any(reason in note for note in test.notes)


@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_a_variance_that_is_only_rounding_is_no_variance(unit):
    rows = grid(0, 2, 24).eval(f"y = y * {unit}").eval("post = b // 12")
    for formula, name in (("y ~ x | a + b", "x"), ("y ~ a * post", "a:post")):
        with pytest.warns(sr.StreamregWarning, match="only rounding"):
            fit = sr.ols(formula, rows, cluster="a")
        assert_untested(fit, name, "only rounding")
        assert np.isnan([fit.bse[name], fit.cov_params()[name][name], fit.f_pvalue]).all()
        assert fit.anova().to_frame()["PR(>F)"].isna().all()


def test_a_two_way_variance_that_cancels_has_no_test():
    fits = [sr.ols("y ~ x | a", grid(seed, 10, 6), cluster=["a", "b"]) for seed in range(200)]
    untested = [fit for fit in fits if np.isnan(fit.pvalues["x"])]
    assert 11 <= len(untested) < 40
    assert all("no test of 'x'" in " ".join(fit.notes) for fit in untested)
    assert np.nanmin([fit.pvalues["x"] for fit in fits]) > 1e-3


@pytest.mark.parametrize("options", [{}, {"cov_type": "HC1"}, {"cluster": "a"}], ids=str)
@pytest.mark.parametrize(
    "formula", ["y ~ x | a + b", "y ~ x + C(a) + C(b)", "y ~ 1 | a + b | x ~ z"]
)
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_an_exact_fit_has_no_tests(formula, options, dtype):
    rows = grid(1, 30, 10).eval("x = x + z")
    rows["y"] = (np.sin(rows.a) + np.cos(rows.b)).astype(dtype)
    with pytest.warns(sr.StreamregWarning, match="The fit is exact"):
        fit = sr.ols(formula, rows, **options)
    assert_untested(fit, "x", "The fit is exact")
    assert fit.bse["x"] < 1e-7
    assert np.isnan(fit.f_pvalue)


def test_an_exact_group_or_window_has_no_tests():
    rows = grid(2, 4, 20)
    rows.loc[rows.a < 2, "y"] = 0.1 + 0.7 * rows.z
    groups = sr.ols_by("y ~ x + z", rows, by="a")
    with pytest.warns(sr.StreamregWarning, match="exact in 2 of the groups"):
        assert groups.pvalues["x"].isna().tolist() == [True, True, False, False]
    assert groups.rolling(2).pvalues["x"].isna().tolist() == [True, True, False, False]
    assert groups.to_dict()["notes"] == groups.notes


@pytest.mark.parametrize("terms", ["d | a + b", "d + C(a) + C(b)"])
@pytest.mark.parametrize("clusters", [50, 400])
def test_one_treated_cluster_supports_no_test(terms, clusters):
    rows = grid(3, clusters, 10).eval("d = (a == 7) * (b > 4) * 1.0")
    rows["y"] += 5 * np.sin(rows.a) * rows.b  # Noise that clusters, and so hides the fault.
    fit = sr.ols(f"y ~ x + {terms}", rows, cluster="a")
    assert_untested(fit, "d", "The clusters cannot support a test of")
    assert np.isfinite([fit.bse["d"], fit.pvalues["x"]]).all()


@pytest.mark.parametrize("treated", [2, 3, 4])
def test_a_few_treated_clusters_have_the_test_of_their_means(treated):
    """Against so many others, their means are a sample to test against a known value."""
    rows = grid(4, 3000, 4).eval(f"d = (a < {treated}) * 1.0")
    fit = sr.ols("y ~ d", rows, cluster="a")
    means = rows.groupby("a").y.mean()
    expected = stats.ttest_1samp(means[:treated], means[treated:].mean())
    assert_allclose(fit.pvalues["d"], expected.pvalue, rtol=0.03)
    width = np.ptp(expected.confidence_interval())
    assert_allclose(np.ptp(fit.conf_int().loc["d"]), width, rtol=0.03)
    assert_allclose(fit.f_test("d").pvalue, fit.pvalues["d"], rtol=1e-9)
    assert "are corrected" in " ".join(fit.notes)


def test_a_level_of_one_row_has_no_robust_test_or_interval():
    rows = noise(5, g=["one", *["many", "more"] * 50])
    fit = sr.ols("y ~ g", rows, cov_type="HC1")
    assert_untested(fit, "g[T.one]", "The rows cannot support")
    limits = fit.predict_frame({"g": ["one", "many"]}, interval="confidence")
    assert limits.ci_lower.isna().tolist() == [True, False]


@pytest.mark.parametrize(
    "options", [{}, {"cov_type": "HC1"}, {"cluster": "a"}, {"cluster": ["a", "b"]}], ids=str
)
def test_an_ordinary_fit_has_no_caveat(options):
    with warnings.catch_warnings(action="error"):
        fit = sr.ols("y ~ x + z + I(a % 2)", grid(6, 50, 40), **options)
        assert np.isfinite([*fit.pvalues, fit.f_pvalue]).all()


def test_the_first_stage_f_is_conditional_on_the_other_endogenous_terms():
    rng = np.random.default_rng(7)
    rows = pd.DataFrame(rng.normal(size=(1000, 7)), columns=["y", "x", "u", "v", "z1", "z2", "z3"])
    rows = rows.eval("p = z1 + z2 + z3 + u").eval("q = 1000 * (z1 + z2 + z3 + v)")
    for options in ({}, {"cov_type": "HC1"}):
        with pytest.warns(sr.StreamregWarning, match="'p', 'q' may be weak"):
            fit = sr.ols("y ~ x | p + q ~ z1 + z2 + z3", rows, **options)
        for name, other in ("pq", "qp"):
            fitted = smf.ols(f"{other} ~ x + z1 + z2 + z3", rows).fit().fittedvalues
            slope = smf.ols(f"{name} ~ x + fitted", rows.assign(fitted=fitted)).fit().params.fitted
            left = rows.assign(left=rows[name] - slope * rows[other])
            stage = smf.ols("left ~ x + z1 + z2 + z3", left).fit(**options)
            expected = stage.f_test("z1 = z2 = z3 = 0").fvalue * 3 / 2
            assert_allclose(fit.first_stage_f[name], expected, rtol=1e-7)


def test_a_warning_points_at_the_line_that_fitted():
    with pytest.warns(sr.StreamregWarning) as caught:
        sr.ols("y ~ x", grid(8, 5, 5).eval("y = 2 * x"))
    assert [warning.filename for warning in caught] == [__file__]


def test_notes_are_the_same_everywhere(tmp_path, capsys):
    rows = grid(9, 50, 10).eval("d = (a == 7) * 1.0")
    rows.loc[3, "x"] = np.nan
    path, model = write(tmp_path / "rows.parquet", rows), tmp_path / "model"
    fit = sr.ols("y ~ x + d + I(2 * x)", path, cluster="a", filter="b < 9")
    assert len(fit.notes) >= 5
    assert all(note in " ".join(str(fit).split()) for note in fit.notes)
    words = ["fit", fit.formula, path, "--cluster", "a", "--filter", "b < 9", "--save", model]
    assert main([*map(str, words), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["notes"] == fit.notes
    path.unlink()  # The errors were kept, and so was what stands against them.
    kept = sr.Model.open(model).result()
    assert kept.notes == fit.notes
    assert_allclose(kept.to_frame(), fit.to_frame(), rtol=1e-10)


def test_none_means_not_given():
    rows = grid(10, 10, 10)
    fit = sr.ols("y ~ x", rows, filter="a < 5")
    assert fit.evaluate(rows, filter=None).nobs == 50
    assert fit.predict_frame(rows, alpha=None, interval=None).shape == (100, 1)
    ridge = sr.ridge("y ~ x", rows, alpha=1, cluster=None, cov_type=None, l1_ratio=None)
    assert ridge.params.equals(sr.Accumulator("y ~ x").update(rows).ridge(alpha=1, by=None).params)


def test_a_pooled_fit_predicts_without_its_groups():
    fit = sr.Accumulator("y ~ x", by="a").update(grid(11, 5, 9)).result()
    assert_allclose(fit.predict({"x": [1]}), fit.params.sum())


def test_true_residuals_are_not_taken_for_the_rounding_of_terms():
    rows = noise(12, year=np.repeat(np.arange(1990, 2021, dtype="f4"), 5))
    rows["y"] += ((rows.year - 2000) / 15) ** 3
    formula = "y ~ year + I(year**2) + I(year**3)"
    assert_allclose(
        sr.ols(formula, rows).pvalues, sr.ols(formula, rows.astype(float)).pvalues, 1e-6
    )


@pytest.mark.parametrize("treated", [2, 3, 100])
def test_the_interval_of_a_prediction_is_that_of_its_coefficient(treated):
    fit = sr.ols("y ~ 0 + C(d)", grid(13, 200, 5).eval(f"d = (a < {treated}) * 1"), cluster="a")
    found = fit.predict_frame({"d": [0, 1]}, interval="both")
    assert_allclose(found[["ci_lower", "ci_upper"]], fit.conf_int(), rtol=1e-9)
    assert (found.pi_upper > found.ci_upper).all()


@pytest.mark.parametrize("terms", ["d + C(a)", "d | a"])
def test_rows_that_mirror_each_other_count_once(terms):
    """Two units switch, so the test is that of their two changes."""
    rows = grid(63, 100, 2).eval("d = (a < 2) * b")
    changes = rows.groupby("a").y.diff().dropna()[:2]
    fit = sr.ols(f"y ~ {terms}", rows, cov_type="HC1")
    assert_allclose(fit.pvalues["d"], stats.ttest_1samp(changes, 0).pvalue, rtol=0.01)


def test_an_f_that_clusters_cannot_give_is_not_called_weak():
    rows = grid(14, 20, 50).eval("p = a + x")
    with pytest.warns(sr.StreamregWarning, match="no test of the strength of the instruments"):
        fit = sr.ols("y ~ 1 | p ~ C(a)", rows, cluster="a")
    assert "weak" not in " ".join(fit.notes)


def test_one_cluster_does_not_make_an_instrument_strong():
    rows = grid(14, 50, 20).eval("one = (a == 3) * (b > 9) * 1.0")
    with pytest.warns(sr.StreamregWarning, match="test of the strength of the instruments"):
        fit = sr.ols("y ~ 1 | a + b | x ~ one", rows, cluster="a")
    assert np.isnan(fit.first_stage_f["x"])


def test_more_instruments_than_clusters_can_still_be_weak():
    rows = grid(19, 20, 60).eval("judge = b // 2")
    with pytest.warns(sr.StreamregWarning, match="may be weak, as the effective F"):
        sr.ols("y ~ 1 | x ~ C(judge)", rows, cluster="a")


@pytest.mark.parametrize("formula", ["y ~ x + a | a + b", "y ~ x + g | b + g"])
def test_the_instruments_of_ivreg_are_not_taken_for_effects(formula):
    with pytest.raises(sr.StreamregError, match="Instruments are written"):
        sr.ols(formula, grid(15, 10, 10).assign(g=list("pq") * 50))


@pytest.mark.parametrize("effects", ["| pair", "+ C(pair)"])
def test_matched_pairs_are_not_clustered_by_their_members_in_silence(effects):
    rows = grid(16, 60, 20).eval("pair = a // 2").eval("d = a % 2")
    notes = sr.ols(f"y ~ d {effects}", rows, cluster="a").notes
    assert any("unreliable" in note and "'d'" in note for note in notes)
    assert len(sr.ols("y ~ d | pair", rows, cluster="pair").notes) == 2


def test_small_absorbed_levels_hide_as_much_as_their_dummies_do(tmp_path):
    """Forty blocks of two by two, beside many rows that say nothing of d."""
    number = np.arange(160)
    blocks = noise(17, a=number // 2, b=number // 4 * 2 + number % 2, d=(number % 4 == 3) * 1.0)
    rows = pd.concat([blocks, noise(18, a=np.full(1000, -1), b=-1, d=0.0)], ignore_index=True)
    model = sr.Model.create(tmp_path / "model", "y ~ d | a + b", cov_type="HC1")
    model.update(write(tmp_path / "rows.parquet", rows))
    dummies = sr.ols("y ~ d + C(a) + C(b)", rows, cov_type="HC1")
    for fit in (dummies, model.result(), model.result()):
        assert np.isnan(fit.pvalues["d"])
