"""What a user does with a generalised linear model, against statsmodels and scikit-learn."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn import metrics

import streamreg as sr
from tests.reference import FAMILIES


def rows(seed, size):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"x": rng.normal(size=size), "g": rng.choice(list("abc"), size)})
    d["days"], d["w"] = rng.uniform(0.5, 2, size), rng.uniform(0.2, 3, size)
    eta = 0.6 * d.x + 0.5 * (d.g == "c") - 0.4 + np.log(d.days)
    d["logit"] = d["probit"] = (rng.logistic(size=size) < eta).astype(int)
    d["poisson"], d["gamma"] = rng.poisson(np.exp(eta)), rng.gamma(2, np.exp(eta))
    return d


DATA, NEW = rows(0, 2000), rows(1, 300)


def fitted(name, data=DATA, **options):
    return sr.glm(f"{name} ~ x + g", data, **FAMILIES[name][0], offset="np.log(days)", **options)


@pytest.fixture(scope="module", params=FAMILIES)
def pair(request):
    name = request.param
    model = smf.glm(f"{name} ~ x + g", DATA, family=FAMILIES[name][1], offset=np.log(DATA.days))
    return fitted(name), model.fit(tol=0, rtol=1e-12, tol_criterion="params")


def test_attributes_and_wald_test(pair):
    fit, expected = pair
    for name in ("deviance", "null_deviance", "pearson_chi2", "scale", "llf", "llnull", "aic"):
        assert getattr(fit, name) == pytest.approx(getattr(expected, name), 1e-7), name
    assert fit.bic == pytest.approx(expected.bic_llf, 1e-7)
    for kind in ("cs", "mcf"):
        assert fit.pseudo_rsquared(kind) == pytest.approx(expected.pseudo_rsquared(kind), 1e-7)
    hypothesis = "g[T.b] = 0, x = 0.5"
    ours, theirs = fit.wald_test(hypothesis), expected.wald_test(hypothesis, scalar=True)
    assert ours.statistic == pytest.approx(theirs.statistic, 1e-6)
    assert ours.pvalue == pytest.approx(theirs.pvalue, 1e-5)
    assert f"Wald test: χ²(2) = {theirs.statistic:.6g}" in repr(ours)


def test_summary_and_pickle(pair):
    fit, expected = pair
    text = repr(fit)
    assert re.search(r"coef +std err +z +p", text)
    assert re.search(rf"Deviance +{str(expected.deviance)[:7]}", text)
    assert "Offset: np.log(days)" in fit.notes
    copy = pickle.loads(pickle.dumps(fit))
    assert copy.to_dict() == fit.to_dict()
    assert copy.predict(NEW).equals(fit.predict(NEW))


def test_ratios(pair):
    fit, expected = pair
    if fit.link == "probit":
        with pytest.raises(sr.StreamregError, match="use the link 'logit'"):
            fit.ratios()
        return
    table = fit.ratios(alpha=0.1).to_frame().loc[expected.params.index]
    assert_allclose(table.ratio, np.exp(expected.params), 1e-7)
    assert_allclose(table[["ci_lower", "ci_upper"]], np.exp(expected.conf_int(0.1)), 1e-7)


@pytest.mark.parametrize("which", ["mean", "linear"])
def test_predictions_with_intervals(pair, which):
    fit, expected = pair
    theirs = expected.get_prediction(NEW, offset=np.log(NEW.days))
    theirs = theirs.summary_frame(0.1) if which == "mean" else theirs.linpred.summary_frame(0.1)
    inputs = NEW[["x", "g", "days"]]
    ours = fit.predict_frame(inputs, which=which, interval="confidence", alpha=0.1)
    assert_allclose(ours, theirs.iloc[:, :4], 1e-7, 1e-8)
    assert fit.predict(inputs, which=which).equals(ours.fitted)


def test_written_predictions_keep_the_places_of_rows_without_an_offset(tmp_path):
    fit, new = fitted("poisson"), NEW.assign(days=NEW.days.where(NEW.index != 3))
    assert fit.write_predictions(new, tmp_path / "out", residuals=True) == len(new)
    written = pd.read_parquet(tmp_path / "out")
    assert written.fitted.isna().tolist() == (new.index == 3).tolist()
    assert_allclose(written.residual, new.poisson - written.fitted)


def test_held_out_deviance_over_files_of_one_outcome(tmp_path):
    for outcome, part in NEW.groupby("logit"):
        part.to_parquet(tmp_path / f"{outcome}.parquet", index=False)
    fit = fitted("logit", weights="w")
    found, arguments = fit.evaluate(tmp_path), (NEW.logit, fit.predict(NEW))
    assert found.mean_deviance / 2 == pytest.approx(
        metrics.log_loss(*arguments, sample_weight=NEW.w)
    )
    assert found.mse == pytest.approx(metrics.brier_score_loss(*arguments, sample_weight=NEW.w))
    explained = metrics.d2_log_loss_score(*arguments, sample_weight=NEW.w)
    assert found.deviance_explained == pytest.approx(explained, 1e-9)
    assert np.isnan(fit.evaluate(tmp_path / "0.parquet").deviance_explained)


@pytest.mark.parametrize(("name", "power"), [("poisson", 1), ("gamma", 2)])
def test_held_out_deviance_of_counts_and_amounts(name, power):
    fit = fitted(name)
    found, arguments = fit.evaluate(NEW), (NEW[name], fit.predict(NEW))
    assert found.mean_deviance == pytest.approx(
        metrics.mean_tweedie_deviance(*arguments, power=power)
    )
    assert found.deviance_explained == pytest.approx(
        metrics.d2_tweedie_score(*arguments, power=power)
    )
    assert fit.evaluate(DATA).deviance == pytest.approx(fit.deviance, 1e-9)


def test_the_deviance_of_huge_amounts_keeps_its_digits():
    data = DATA.assign(gamma=DATA.gamma * 1e18)
    assert fitted("gamma", data).evaluate(data).deviance == pytest.approx(fitted("gamma").deviance)


def test_calibration_is_that_of_all_rows_in_the_order_of_their_means(pair, tmp_path):
    fit, expected = pair
    groups = fit._inspection._calibration
    assert groups.rows.sum() == len(DATA)
    assert len(groups.rows) == 20
    order, starts = np.argsort(expected.mu), np.cumsum(groups.rows) - groups.rows
    for ours, theirs in (groups.fitted, expected.mu), (groups.observed, expected.model.endog):
        assert_allclose(ours, np.add.reduceat(theirs[order], starts) / groups.rows, 1e-7)
    fit.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "All 2,000 rows, in 20 groups" in page
    assert "Q–Q" not in page


def test_calibration_notices_changed_rows_and_a_report_does_without_them(tmp_path):
    data = DATA.copy()
    fit = fitted("poisson", data)
    pickle.loads(pickle.dumps(fit)).report(tmp_path / "page.html")
    assert "needs another pass, but this result was" in (tmp_path / "page.html").read_text()
    data.loc[:50, "poisson"] += 1
    with pytest.raises(sr.StreamregError, match="has changed"):
        fit.plot("calibration")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.predict_frame(NEW, interval="both"), "no prediction intervals"),
        (lambda fit: fit.predict(NEW, which="link"), "which is 'mean' or 'linear'"),
        (lambda fit: fit.predict_frame(NEW, which="linear", residuals=True), "from the mean"),
        (lambda fit: fit.predict(NEW.drop(columns="days")), "'days'"),
        (lambda fit: fit.predict(NEW.assign(days=0.0)), r"np.log\(days\)"),
        (lambda fit: fit.evaluate(NEW.assign(logit=2)), "row 1.*'logit' is 2"),
        (lambda fit: fit.plot("qq"), "no plot 'qq'"),
        (lambda fit: fit.pseudo_rsquared("adjusted"), "no pseudo-R²"),
        (lambda _: sr.Accumulator("y ~ x", family="poisson"), "cannot be an accumulator"),
        (lambda _: fitted("logit", iter([DATA])), "can be read only once"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(sr.StreamregError, match=message):
        call(fitted("logit"))
