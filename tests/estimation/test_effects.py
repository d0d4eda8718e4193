import numpy as np
import pandas as pd
import pyfixest as pf
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose

import streamreg as sr
from tests import dense
from tests.reference import refused, write_split

ROWS = 4000
COVARIANCES = [
    ({}, "iid"),
    ({"cov_type": "HC1"}, "hetero"),
    ({"cluster": "worker"}, {"CRV1": "worker"}),
    ({"cluster": "family"}, {"CRV1": "family"}),
    ({"cluster": ["worker", "firm"]}, {"CRV1": "worker+firm"}),
]


def panel(shape):
    """Unbalanced, with singletons. Firms are all linked, in two islands, or in a long chain."""
    rng = np.random.default_rng(7)
    worker = (rng.random(ROWS) ** 2 * 700).astype(int)
    firm = {
        "connected": rng.integers(90, size=ROWS),
        "disconnected": rng.integers(45, size=ROWS) + 45 * (worker % 2),
        "chain": worker // 5 + (rng.random(ROWS) < 0.3),
    }[shape]
    year = rng.integers(2010, 2016, ROWS)
    effects = np.sin(worker) + np.cos(firm) + 0.1 * (year - 2010)
    frame = pd.DataFrame(rng.normal(size=(ROWS, 4)), columns=["x", "z", "z2", "u"])
    frame = frame.assign(
        x=frame.x + effects,
        worker=worker,
        family=worker // 3,
        firm=[f"firm {number}" for number in firm],
        year=year,
        g=rng.choice(["a", "b", "c"], ROWS),
        w=rng.uniform(0.2, 5, ROWS),
        d=frame.z + 0.5 * frame.z2 + frame.u + effects,
    )
    frame["y"] = 2 * frame.x - frame.d + effects + frame.u + rng.normal(size=ROWS)
    return frame


def pyfixest_fit(formula, frame, **options):
    demeaner = pf.MapDemeaner(fixef_tol=1e-13, fixef_maxiter=1_000_000)
    return pf.feols(formula, frame, fixef_rm="none", demeaner=demeaner, **options)


def assert_same(fit, expected):
    names = expected.coef().index
    assert sorted(fit.params.index) == sorted(names)
    assert_allclose(fit.params[names], expected.coef(), rtol=1e-7)
    assert_allclose(fit.bse[names], expected.se(), rtol=1e-7)
    assert_allclose(fit.conf_int().loc[names], expected.confint(), rtol=1e-7)


@pytest.mark.parametrize("weights", [None, "w"])
def test_effects_match_pyfixest(tmp_path, weights):
    frame, formula = panel("connected"), "y ~ x + d + g | worker + firm + year"
    folder = write_split(tmp_path, frame, [2, 700, 3000])
    expected = pyfixest_fit(formula, frame, weights=weights)
    for ours, theirs in COVARIANCES:
        fit = sr.ols(formula, folder, weights=weights, **ours)
        assert_same(fit, expected.vcov(theirs))
    assert_allclose([fit.rsquared, fit.rsquared_within], [expected._r2, expected._r2_within], 1e-7)
    assert_allclose(fit.rsquared_adj, expected._adj_r2, rtol=1e-7)


@pytest.mark.parametrize("shape", ["disconnected", "chain"])
def test_unconnected_effects_match_dummies(tmp_path, shape):
    frame = panel(shape).query("worker < 60 or worker > 640").rename(columns={"w": "weight"})
    folder = write_split(tmp_path, frame, [2, 700])
    absorbed = [["worker"], ["firm"], ["year"]]
    for covariance in ({}, {"cov_type": "HC1"}, {"cluster": ["worker"]}, {"cluster": ["family"]}):
        fit = sr.ols("y ~ x + d | worker + firm + year", folder, weights="weight", **covariance)
        expected = dense.least_squares(frame, "y", "x + d", absorbed, **covariance)
        assert fit.df_resid == expected["df_resid"]
        assert_allclose(fit.params, list(expected["params"].values()), rtol=1e-9)
        assert_allclose(fit.bse, list(expected["bse"].values()), rtol=1e-9)


@pytest.mark.parametrize("effects", ["worker", "year + g", "firm^year + worker"])
def test_other_sets_of_effects(effects):
    frame, formula = panel("connected"), f"y ~ x + d | {effects}"
    expected = pyfixest_fit(formula, frame, vcov={"CRV1": "worker"})
    assert_same(sr.ols(formula, frame, cluster="worker"), expected)


@pytest.mark.parametrize("terms", ["x + d", "x * g", "year:x"])
def test_the_effects_give_the_fitted_values_of_dummies(terms):
    frame = panel("disconnected").assign(x=lambda f: f.x + 1000, y=lambda f: f.y + 5000)
    terms = terms.replace("year", "C(year)")
    fit = sr.ols(f"y ~ {terms} | worker + firm + year", frame)
    dummies = sr.ols(f"y ~ C(worker) + firm + C(year) + {terms}", frame)
    assert_allclose(fit.ssr, dummies.ssr, rtol=1e-10)
    design = model_matrix(f"C(year) + {terms}", frame)[fit.params.index]
    fitted = design @ fit.params + sum(frame[k].map(v) for k, v in fit.fixef().items())
    assert_allclose(((frame.y - fitted) ** 2).sum(), dummies.ssr, rtol=1e-9)
    assert fit.fixef()["year"][2010] == 0


def test_absorbed_terms_are_named():
    frame = panel("chain").assign(born=lambda f: np.sqrt(f.worker), age=lambda f: f.year - f.born)
    fit = sr.ols("y ~ born + x + age + I(2 * x) | worker + firm + year", frame)
    assert fit.not_estimable == ["born", "age", "I(2 * x)"]
    assert "absorbed by the effects: 'born', 'age'." in str(fit)
    assert_allclose(fit.bse["x"], sr.ols("y ~ x | worker + firm + year", frame).bse["x"], 1e-10)


@pytest.mark.parametrize("shape", ["connected", "chain"])
def test_huge_effects_leave_a_tiny_residual_intact(shape):
    frame = panel(shape)
    small = np.round(2 * frame.z + 0.001 * frame.u, 6) * 2**20 // 1
    huge = 2.0**40 * (frame.worker % 7 + frame.firm.str[-1].astype(int))
    fits = [sr.ols("y ~ z | worker + firm", frame.assign(y=small + k * huge)) for k in (0, 1)]
    assert_allclose(fits[1].scale, fits[0].scale, rtol=1e-8)
    assert_allclose(fits[1].params, fits[0].params, rtol=1e-10)


def test_new_levels_arrive_in_an_update():
    frame, formula = panel("connected").sort_values("worker"), "y ~ x | worker + firm"
    updated = sr.Accumulator(formula).update(frame.iloc[:1500]).update(frame.iloc[1500:])
    assert_allclose(updated.result().to_frame(), sr.ols(formula, frame).to_frame(), rtol=1e-10)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("effects", ["", "| worker + year"])
def test_instruments_match_pyfixest(tmp_path, effects, weights):
    frame, formula = panel("connected"), f"y ~ x + g {effects} | d ~ z + z2"
    folder = write_split(tmp_path, frame, [5, 2500])
    for ours, theirs in COVARIANCES[:4]:
        fit = sr.ols(formula, folder, weights=weights, **ours)
        expected = pyfixest_fit(formula, frame, weights=weights, vcov=theirs)
        assert_same(fit, expected)
        first = pyfixest_fit(f"d ~ z + z2 + x + g {effects}", frame, weights=weights, vcov=theirs)
        tested = first.coef().index.isin(["z", "z2"])
        gaps = first.coef().to_numpy()[tested]
        wald = gaps @ np.linalg.solve(first._vcov[np.ix_(tested, tested)], gaps)
        assert_allclose(fit.first_stage_f["d"], wald / 2, rtol=1e-7)


def test_offsets_do_not_change_an_instrumented_slope():
    near = panel("connected")[["y", "x", "d", "z"]].mul(1000).round()
    fits = [sr.ols("y ~ x | d ~ z", near + offset, cov_type="HC1") for offset in (0, 1e12)]
    assert_allclose(fits[1].to_frame().iloc[1:], fits[0].to_frame().iloc[1:], rtol=1e-10)


@pytest.mark.parametrize("constant", [0, 1])
def test_several_endogenous_terms_match_the_textbook(constant):
    frame = panel("connected").assign(e=lambda f: f.z2 + f.u + 50, one=1.0)
    fit = sr.ols(f"y ~ {constant} + x + [d + e ~ z + z2]", frame)
    own = ["one", "x"][1 - constant :]
    x, z = frame[[*own, "d", "e"]].to_numpy(), frame[[*own, "z", "z2"]].to_numpy()
    inverse = np.linalg.inv(z.T @ x)
    params = inverse @ z.T @ frame.y
    scale = ((frame.y - x @ params) ** 2).sum() / (ROWS - len(params))
    assert_allclose(fit.params, params, rtol=1e-8)
    assert_allclose(fit.cov_params(), scale * inverse @ z.T @ z @ inverse.T, rtol=1e-7)
    assert fit._estimate.has_constant == constant


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ 1 | d + x ~ z", {}, "do not identify 'x'"),
        ("y ~ x | d ~ I(2 * x)", {}, "do not identify 'd'"),
        ("y ~ x | worker", {"cov_type": "HC3"}, "HC3 needs each row's leverage"),
        ("y ~ x | d ~ z", {"cov_type": "HC2"}, "HC2 needs each row's leverage"),
        ("y ~ x | z", {}, "Too few rows"),
    ],
)
def test_refusals(formula, options, message):
    with refused(message):
        sr.ols(formula, panel("connected"), **options)
