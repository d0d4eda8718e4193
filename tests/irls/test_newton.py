"""Starts, convergence and separation, on data that is hard for Newton's method."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import streamreg as sr
from streamreg.irls import newton
from streamreg.passes import Runner, sampling
from streamreg.sources import files
from tests.reference import refused

FAMILIES = {
    "binomial": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
}


@pytest.fixture(scope="module")
def frame():
    rng, size = np.random.default_rng(1), 6000
    d = pd.DataFrame({"x": rng.normal(size=size), "z": rng.normal(size=size)})
    d["g"], d["firm"] = rng.choice(list("bcd"), size), rng.integers(40, size=size)
    eta = 0.8 * d.x - 0.3 * d.z
    d["binomial"] = (rng.logistic(size=size) < eta).astype(int)
    d["rare"] = (rng.logistic(size=size) < eta - 6).astype(int)
    d["poisson"], d["gamma"] = rng.poisson(np.exp(eta)), rng.gamma(2, np.exp(eta))
    return d


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(sampling, "_ROWS", 300)


def assert_as_statsmodels(fit, formula, rows, names=None, **model):
    expected = smf.glm(formula, rows, family=FAMILIES[fit.family], **model)
    expected = expected.fit(tol=0, rtol=1e-12, tol_criterion="params", maxiter=200)
    names = expected.params.index if names is None else names
    assert_allclose(fit.params[names], expected.params[names], 1e-7)
    assert_allclose(fit.bse[names], expected.bse[names], 1e-7)
    assert fit.deviance == pytest.approx(expected.deviance, 1e-9)
    assert fit.nobs == expected.nobs


@pytest.mark.usefixtures("small_sample")
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("order", ["sorted", "reversed", "late level", "late outlier"])
def test_a_poor_sample_only_costs_passes(frame, family, order):
    rows = frame.copy()
    if order == "late level":
        rows.loc[5900:, "g"] = "a"
        rows.loc[5900:, family] = rows.loc[5900:, family] * (1 if family == "binomial" else 300)
    elif order == "late outlier":
        rows.loc[5999, ["x", family]] = 60, 0 if family == "binomial" else 1
    else:
        rows = rows.sort_values(family, ascending=order == "sorted")
    fit = sr.glm(f"{family} ~ x + z + g", rows, family=family)
    matrix = smf.glm(f"{family} ~ x + z + g", rows).exog
    mean = fit.predict(rows).to_numpy()
    score = matrix.T @ ((rows[family] - mean) / (mean if family == "gamma" else 1))
    names = smf.glm(f"{family} ~ x + z + g", rows).exog_names
    assert_allclose(score * fit.bse[names], 0, atol=1e-8)
    assert fit.passes < 20


@pytest.mark.usefixtures("small_sample")
def test_rare_events(frame):
    assert_as_statsmodels(sr.glm("rare ~ x + z", frame, family="binomial"), "rare ~ x + z", frame)


@pytest.mark.parametrize("family", ["poisson", "gamma"])
@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_units_change_nothing(frame, family, unit):
    options = {"family": family, "cov_type": "HC1"}
    expected = sr.glm(f"{family} ~ x + z", frame, **options)
    found = sr.glm(f"I({family} * {unit}) ~ I(x * {unit}) + I(z + 1e6)", frame, **options)
    assert_allclose(found.tvalues[1:], expected.tvalues[1:], 1e-7)
    assert found.passes == expected.passes


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_complete_separation_is_refused_by_name(frame, link):
    with refused("Complete separation: 'y' is predicted perfectly by 'x',"):
        sr.glm("y ~ z + x", frame.assign(y=frame.x > 0.3), family="binomial", link=link)


@pytest.mark.parametrize(("family", "value"), [("binomial", 0), ("binomial", 1), ("poisson", 0)])
@pytest.mark.parametrize("level", ["a", "z"])
def test_a_level_of_one_outcome_has_no_estimate(frame, family, value, level):
    rows, formula = frame.copy(), f"{family} ~ x + g"
    rows.loc[:24, ["g", family]] = level, value
    fit = sr.glm(formula, rows, family=family)
    lost = ["g[T.z]"] if level == "z" else ["Intercept", "g[T.b]", "g[T.c]", "g[T.d]"]
    assert fit.not_estimable == lost
    assert fit.to_frame().loc[lost].isna().all(axis=None)
    assert "predicted perfectly are left out (25)" in str(fit.summary())
    assert_as_statsmodels(fit, formula, rows[25:], fit.params.dropna().index)
    expected = sr.glm(formula, rows[25:], family=family, cluster="firm")
    assert fit.get_robustcov_results(cluster="firm").bse["x"] == pytest.approx(expected.bse["x"])
    assert_allclose(fit.predict(rows[25:]), expected.predict(rows[25:]), 1e-7)
    assert fit.margins("x").sd == pytest.approx(
        sr.glm(formula, rows[25:], family=family).margins("x").sd
    )
    with refused("Cannot predict row 1 "):
        fit.predict(rows)


@pytest.mark.parametrize("effects", ["", " | firm"])
def test_terms_that_separate_only_together(frame, effects):
    rows = frame.assign(u=frame.z + (frame.index < 200) * frame.x.abs() * (frame.poisson == 0))
    fit = sr.glm(f"poisson ~ x + z + u{effects}", rows, family="poisson", cluster="firm")
    rest = sr.glm(
        f"poisson ~ x + z{effects}", rows[rows.u == rows.z], family="poisson", cluster="firm"
    )
    assert (fit.not_estimable, fit.nobs) == (["z", "u"], rest.nobs)
    assert fit.params["x"] == pytest.approx(rest.params["x"], 1e-7)
    assert fit.bse["x"] == pytest.approx(rest.bse["x"], 1e-6)


@pytest.mark.usefixtures("small_sample")
@pytest.mark.parametrize("place", [0, 5999])
def test_an_extreme_value_is_no_separation(frame, place):
    rows = frame.copy()
    rows.loc[place, ["x", "binomial"]] = 1e9, 1
    fit = sr.glm("binomial ~ x + z", rows, family="binomial", cov_type="HC0")
    expected = sr.glm("binomial ~ x + z", rows.drop(place), family="binomial", cov_type="HC0")
    assert fit.nobs == len(rows)
    assert_allclose(fit.to_frame()[["params", "bse"]], expected.to_frame()[["params", "bse"]], 1e-7)


@pytest.mark.parametrize("formula", ["binomial ~ x | firm", "binomial ~ x + C(firm)"])
def test_a_level_whose_optimum_is_out_of_reach_changes_nothing(frame, formula):
    flat = pd.DataFrame({"x": [0, 0, 0, 500], "binomial": [0, 0, 0, 1], "firm": 99})
    fit = sr.glm(formula, pd.concat([frame, flat]), family="binomial")
    expected = sr.glm(formula, frame, family="binomial")
    assert (fit.nobs, fit.n_missing) == (len(frame), 0)
    assert_allclose(fit.to_frame().loc["x"], expected.to_frame().loc["x"], 1e-6, 1e-100)


@pytest.mark.parametrize("seed", range(4))
def test_skewed_terms_beside_a_separated_level(seed):
    rng, size = np.random.default_rng(seed), 50_000
    rows = pd.DataFrame({"income": rng.lognormal(0, 2.5, size), "g": rng.choice(list("abc"), size)})
    rows["y"] = (rng.logistic(size=size) < 0.05 * rows.income - 1) & (rows.g != "c")
    fit, expected = (
        sr.glm("y ~ income + g", x, family="binomial") for x in (rows, rows[rows.g < "c"])
    )
    assert (fit.nobs, fit.null_deviance) == (expected.nobs, pytest.approx(expected.null_deviance))
    assert_allclose(fit.to_frame()[:3], expected.to_frame(), 1e-6, 1e-100)
    assert fit.passes < 40


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_an_extreme_row_that_is_fitted_badly_stays_beside_a_separation(frame, family):
    rows = frame.assign(**{family: frame[family] * (frame.g != "d")})
    rows.loc[5999, ["x", "g", family]] = 1e8, "b", 0
    fit, expected = (
        sr.glm(f"{family} ~ x + g", x, family=family) for x in (rows, rows[rows.g < "d"])
    )
    assert fit.nobs == expected.nobs
    assert abs(fit.params["x"]) < 1e-6
    assert fit.deviance == pytest.approx(expected.deviance, 1e-9)


def test_effects_note_their_baselines_and_count_what_they_cannot_predict(frame):
    rows = frame.assign(g=frame.g.mask(frame.firm < 9, "a"), n=frame.poisson * (frame.firm > 1))
    fit = sr.glm("n ~ x + g | firm", rows, family="poisson")
    assert "measured from 'g[T.d]'" in " ".join(fit.notes)
    with pytest.warns(sr.StreamregWarning, match="Not counted"):
        assert fit.evaluate(rows).n_unpredicted == (rows.firm <= 1).sum()


def test_a_logit_with_few_rows_to_a_level_notes_its_bias(frame):
    with pytest.warns(sr.StreamregWarning, match="about 6 rows to a level.*biased"):
        sr.glm("binomial ~ x | pair", frame.assign(pair=frame.index // 6), family="binomial")
    for family, effect in ("binomial", "firm"), ("poisson", "pair"):
        fit = sr.glm(f"{family} ~ x | {effect}", frame.assign(pair=frame.index // 6), family=family)
        assert "biased" not in " ".join(fit.notes)


def test_the_bits_are_the_same_on_each_scheduler(frame, tmp_path, monkeypatch):
    from distributed import Client, LocalCluster

    monkeypatch.setattr(files, "_LEAST_BYTES", 1)
    for at, rows in frame.groupby(frame.index // 1500):
        rows.to_parquet(tmp_path / f"{at}.parquet")

    def bits(scheduler):
        options = {"family": "binomial", "cluster": "firm", "scheduler": scheduler}
        return sr.glm("rare ~ scale(x) + g", tmp_path, **options).to_frame().to_numpy().tobytes()

    with (
        LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        assert len(set(map(bits, ["sync", "threads", "processes", client]))) == 1


def test_refusals(frame, tmp_path, monkeypatch):
    frame.assign(binomial=frame.binomial.mask(frame.index == 4000, 2)).to_parquet(
        tmp_path / "a.parquet"
    )
    with refused("is 2 in row 4,001 of .*a.parquet"):
        sr.glm("binomial ~ x", tmp_path, family="binomial")
    with refused("is 0 in every row"):
        sr.glm("poisson ~ x", frame, family="poisson", filter="poisson == 0")
    with refused("stream that can be read only once"):
        sr.glm("poisson ~ x", iter([frame]), family="poisson")
    with refused("cannot be an accumulator"):
        sr.Accumulator("poisson ~ x", family="poisson")
    monkeypatch.setattr(newton, "MAX_PASSES", 1)
    with refused("did not converge in 1 passes"):
        sr.glm("poisson ~ x", frame, family="poisson")


def test_a_file_that_changes_between_passes_is_refused(frame, tmp_path, monkeypatch):
    frame.to_parquet(path := tmp_path / "a.parquet")
    run = Runner.run

    def run_then_rewrite(self, job):
        found = run(self, job)
        if type(self.source).__name__ == "FileSource":
            frame[::-1].to_parquet(path)
        return found

    monkeypatch.setattr(Runner, "run", run_then_rewrite)
    with refused("a.parquet.* changed"):
        sr.glm("poisson ~ x", path, family="poisson")
