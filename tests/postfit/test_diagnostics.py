import json
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.diagnostic import het_breuschpagan
from statsmodels.stats.outliers_influence import OLSInfluence

import streamreg as sr
from streamreg.passes import Runner
from streamreg.presentation.strict_json import to_json
from tests.reference import in_memory, refused, write_split
from tests.samples import CUTS, FLIGHTS, ROWS, flights, generated


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_split(tmp_path_factory.mktemp("rows"), generated(), CUTS, row_group_size=700)


def assert_agrees(found, fit):
    """Compare with statsmodels, on the rows multiplied by the roots of their weights."""
    design, roots = fit.model.wexog, np.sqrt(fit.model.weights)
    whitened = sm.OLS(fit.model.wendog, design).fit(method="qr")
    residuals, fitted = whitened.resid, fit.fittedvalues.to_numpy()
    if fit.model.k_constant:
        fitted = (fitted - fitted.mean()) / fitted.std()
    curved = np.column_stack([design, roots * fitted**2, roots * fitted**3])
    reset = sm.OLS(fit.model.wendog, curved).fit(method="qr").compare_f_test(whitened)
    spans_constant = np.allclose(sm.OLS(np.ones(len(design)), design).fit().resid, 0)
    drivers = design if spans_constant else sm.add_constant(design)
    unequal = sm.OLS(residuals**2, drivers).fit()
    normal = sm.stats.jarque_bera(residuals)
    expected = {
        "linearity": reset[:2],
        "equal_variance": (
            len(design) * unequal.rsquared,
            stats.chi2.sf(len(design) * unequal.rsquared, drivers.shape[1] - 1),
        ),
        "normality": normal[:2],
    }
    for name, (statistic, pvalue) in expected.items():
        assert_allclose(found.checks[name].statistic, statistic, rtol=1e-8, err_msg=name)
        assert_allclose(found.checks[name].pvalue, pvalue, rtol=1e-7, atol=1e-250, err_msg=name)
    assert_allclose(list(found.normality.details.values()), normal[2:], rtol=1e-8)
    assert_allclose(found.independence.statistic, sm.stats.durbin_watson(residuals), rtol=1e-8)
    details = found.collinearity.details
    assert_allclose(details["condition_number"], np.linalg.cond(design), rtol=1e-8)

    influence = OLSInfluence(sm.OLS(fit.model.wendog, design).fit())
    measures = {
        "cooks_distance": influence.cooks_distance[0],
        "leverage": influence.hat_matrix_diag,
    }
    for by, values in measures.items():
        assert_allclose(found.influential(by)[by], np.sort(values)[::-1][:10], rtol=1e-8)
    return measures


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "formula",
    ["y ~ x + z", "y ~ x * g + C(k)", "y ~ 0 + x + q", "y ~ 0 + g + x", "y ~ x + C(firm)"],
)
def test_agrees_with_statsmodels(folder, formula, weights):
    found = sr.ols(formula, folder, weights=weights).diagnostics()
    expected = in_memory(formula, generated(), weights)
    distances = assert_agrees(found, expected)["cooks_distance"]
    for row, at in zip(found.influential().itertuples(), np.argsort(-distances), strict=False):
        assert pd.read_parquet(row.file).id[row.row - 1] - 2**60 == expected.resid.index[at]
        wanted = expected.fittedvalues.iloc[at], expected.resid.iloc[at]
        assert_allclose([row.fitted, row.residual], wanted, rtol=1e-8)


def test_flights(tmp_path):
    frame = flights()[::10]
    found = sr.ols(FLIGHTS, write_split(tmp_path, frame, [10, 30_000])).diagnostics()
    expected = in_memory(FLIGHTS, frame)
    assert_agrees(found, expected)
    koenker = het_breuschpagan(expected.resid, expected.model.exog)[0]
    assert_allclose(found.equal_variance.statistic, koenker, rtol=1e-8)


def test_frequency_is_the_same_as_repeating_rows(folder):
    frame = generated()
    found = sr.ols("y ~ x * g", folder, weights="w", frequency="f").diagnostics()
    repeated = frame.loc[frame.index.repeat(frame.f)].reset_index(drop=True)
    expected = sr.ols("y ~ x * g", repeated, weights="w").diagnostics()
    for name, check in expected.checks.items():
        ours = found.checks[name]
        assert_allclose([ours.statistic, ours.effect], [check.statistic, check.effect], rtol=1e-9)
    assert_allclose(
        found.influential().iloc[0, 2:].tolist(), expected.influential().iloc[0, 2:].tolist()
    )


def test_variance_inflation():
    formula, frame = "y ~ x + z + q + g + x:g", generated()
    details = sr.ols(formula, frame).diagnostics().collinearity.details
    model = in_memory(formula, frame).model
    correlations = np.corrcoef(model.exog[:, 1:].T)
    assert list(details["vif"]) == model.exog_names[1:]
    assert_allclose(list(details["vif"].values()), np.linalg.inv(correlations).diagonal(), 1e-8)
    own, rest = [3, 4], [0, 1, 2, 5, 6]
    blocks = [np.linalg.det(correlations[np.ix_(some, some)]) for some in (own, rest)]
    generalised = np.prod(blocks) / np.linalg.det(correlations)
    assert_allclose(details["term_vif"]["g"], generalised ** (1 / 2), rtol=1e-8)
    assert_allclose(details["scaled_condition_number"], np.linalg.cond(correlations) ** 0.5, 1e-8)


def test_names_the_terms_that_explain_a_dropped_one():
    frame = generated().astype({"x": "f4", "z": "f4"})
    frame = frame.assign(total=frame.x + frame.z, fixed=0.1, nothing=0.0, is_a=frame.g == "a")
    found = sr.ols("y ~ q + x + z + g + total + fixed + nothing + is_a", frame).diagnostics()
    assert found.collinearity.status == "matters"
    assert found.collinearity.details["explained_by"] == {
        "total": ["x", "z"],
        "fixed": ["Intercept"],
        "nothing": [],
        "is_a": ["Intercept", "g"],
    }


def test_offsets_cost_no_digits():
    frame = generated().assign(t=np.arange(ROWS) * 1e6)
    frame["y"] = (frame.y * 1024).round() / 1024
    moved = frame.assign(t=frame.t + 1.7e15, y=frame.y + 1e9)
    near, far = (sr.ols("y ~ x + t", rows).diagnostics() for rows in (frame, moved))
    for name, check in near.checks.items():
        assert_allclose(far.checks[name].statistic, check.statistic, rtol=1e-8, err_msg=name)


def test_only_large_departures_matter():
    rng = np.random.default_rng(1)
    x, noise = rng.normal(size=(2, 400_000))

    def statuses(y, **more):
        checks = sr.ols("y ~ .", {"x": x, "y": y, **more}).diagnostics().checks
        return checks, [name for name, check in checks.items() if check.status != "fine"]

    slight = (noise + 0.02 * np.roll(noise, 1) + 0.01 * noise**2) * (1 + 0.02 * x) + 0.02 * x**2
    checks, flagged = statuses(x + slight)
    assert not flagged
    assert all(check.pvalue < 1e-4 for check in list(checks.values())[:4])
    assert statuses(x + 0.2 * x**2 + noise)[1] == ["linearity"]
    assert statuses(x + noise + 0.5 * np.roll(noise, 1))[1] == ["independence"]
    assert statuses(x + noise * np.exp(0.15 * x))[1] == ["equal_variance"]
    assert statuses(x + np.exp(noise / 2))[1] == ["normality"]
    assert statuses(x + noise, twin=x + rng.normal(0, 0.1, len(x)))[1] == ["collinearity"]


def test_one_pass_serves_everything_and_gives_the_same_bits(folder, tmp_path, monkeypatch):
    passes, run = [], Runner.run
    fits = [sr.ols("y ~ x * g", [folder], scheduler=name) for name in ("sync", "threads")]
    monkeypatch.setattr(Runner, "run", lambda self, job: passes.append(job) or run(self, job))
    first = fits[0].diagnostics()
    fits[0].report(tmp_path / "report.html")
    fits[0].plot("qq")
    fits[0].anova(2)
    assert len(passes) == 1
    assert to_json(first.to_dict()) == to_json(fits[1].diagnostics().to_dict())


def test_tasks_merge_in_order():
    rng = np.random.default_rng(2)
    x, noise = rng.normal(size=(2, 700_000))
    columns = {"x": x, "y": x + 0.1 * x**2 + noise + np.roll(noise, 1)}
    columns["x"][131_000:280_000] = np.nan  # Whole tasks have no rows.
    fits = [sr.ols("y ~ x", columns, scheduler=name) for name in ("sync", "threads", "processes")]
    assert len({to_json(fit.diagnostics().to_dict()) for fit in fits}) == 1
    assert_agrees(fits[0].diagnostics(), in_memory("y ~ x", pd.DataFrame(columns)))


@pytest.mark.parametrize(
    ("formula", "unavailable", "reason"),
    [
        ("y ~ g", ["linearity"], "already fit any curve"),
        ("y ~ 1", ["linearity", "equal_variance"], "There is no"),
        (
            "I(2 * x + z) ~ x + z",
            ["linearity", "independence", "equal_variance", "normality"],
            "exact",
        ),
        (
            "y ~ x + z | firm",
            ["linearity", "independence", "equal_variance", "normality"],
            "absorbed",
        ),
        ("y ~ z | x ~ q", ["linearity", "equal_variance", "collinearity"], "instruments"),
    ],
)
def test_what_is_not_valid_is_named(folder, formula, unavailable, reason):
    found = sr.ols(formula, folder).diagnostics()
    assert [
        n for n, check in found.checks.items() if check.status == "not available"
    ] == unavailable
    for name in unavailable:
        assert reason in found.checks[name].verdict
        assert json.loads(to_json(found.to_dict()))[name]["statistic"] is None
    if "|" in formula:
        with refused(f"not available with {reason}"):
            found.influential()


def test_absorbed_effects_inflate_nothing_themselves(folder):
    frame = generated().dropna()
    within = frame[["x", "q"]] - frame.groupby("firm")[["x", "q"]].transform("mean")
    details = sr.ols("y ~ x + q + I(firm / 7) | firm", folder).diagnostics().collinearity.details
    assert_allclose(details["vif"]["x"], 1 / (1 - within.x.corr(within.q) ** 2), rtol=1e-8)
    assert details["explained_by"] == {"I(firm / 7)": ["the absorbed effects"]}


def test_a_row_that_decides_a_coefficient_has_no_distance():
    frame = generated()
    frame.loc[40, "g"] = "alone"
    found = sr.ols("y ~ x + g", frame).diagnostics()
    assert found.influential("leverage").loc[0, ["row", "leverage"]].tolist() == pytest.approx(
        [41, 1]
    )
    assert 41 not in found.influential().row.tolist()


def test_rows_that_cannot_be_seen_again_are_refused():
    columns = {"x": np.arange(50.0), "y": np.sin(np.arange(50.0))}
    with refused("needs a second pass"):
        pickle.loads(pickle.dumps(sr.ols("y ~ x", columns))).diagnostics()
    fit = sr.ols("y ~ x", columns)
    columns["y"][3] += 1
    with refused("data has changed"):
        fit.diagnostics()
