import json
import pickle

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import streamreg as sr
from streamreg.presentation.strict_json import to_json
from tests.reference import refused, write_split

TIGHT = {"tol": 1e-13, "max_iter": 1_000_000}
FORMULA, NAMES = "y ~ a + b + c + d + e", list("abcde")
KINDS = {
    "ridge": ({}, lambda **options: linear_model.Ridge(**options)),
    "lasso": ({}, lambda **options: linear_model.Lasso(**options, **TIGHT)),
    "elastic_net": (
        {"l1_ratio": 0.3},
        lambda **options: linear_model.ElasticNet(l1_ratio=0.3, **options, **TIGHT),
    ),
}


@pytest.fixture(scope="module")
def frame():
    rng, n = np.random.default_rng(5), 203
    frame = pd.DataFrame(rng.normal(size=(n, 5)) * [1, 1, 3, 0.2, 1], columns=NAMES)
    frame["b"] += frame.a
    frame["e"] += 12
    frame["g"], frame["w"] = rng.choice(list("pqr"), n), rng.uniform(0.5, 4, n)
    frame["part"] = rng.choice(["u", "t", "s"], n)
    return frame.assign(y=40 + frame.a - 0.3 * frame.e + (frame.g == "q") + rng.normal(size=n))


def coefficients(model):
    return np.r_[[model.intercept_] * model.fit_intercept, model.coef_]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("formula", [FORMULA, "y ~ 0 + a + e + g", "y ~ a + e * g"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_alpha_means_what_it_does_in_scikit_learn(frame, kind, formula, weights):
    options, reference = KINDS[kind]
    fit = getattr(sr, kind)(formula, frame, alpha=0.07, weights=weights, **options)
    x = model_matrix(formula, frame).rhs
    assert list(fit.params.index) == list(x.columns)
    model = reference(alpha=0.07, fit_intercept="Intercept" in x)
    x, w = x.drop(columns="Intercept", errors="ignore"), frame.w if weights else None
    model.fit(x, frame.y, w)
    assert_allclose(fit.params, coefficients(model), rtol=1e-7)  # Zeros must be exact.
    assert_allclose(fit.predict(frame.drop(columns=["y", "w"])), model.predict(x), rtol=1e-8)
    if model.fit_intercept:
        found = fit.rsquared, fit.evaluate(frame).rsquared
        assert_allclose(found, model.score(x, frame.y, w), rtol=1e-7)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.4])
@pytest.mark.parametrize("weights", [None, "w"])
def test_cross_validation_deals_rows_by_their_number_in_each_file(
    frame, tmp_path, l1_ratio, weights
):
    fit = sr.elastic_net(
        FORMULA, write_split(tmp_path, frame, [101]), l1_ratio=l1_ratio, weights=weights
    )
    folds = PredefinedSplit(np.r_[0:101, 0:102] % 5)
    model = linear_model.ElasticNetCV(l1_ratio=l1_ratio, cv=folds, **TIGHT)
    model.fit(frame[NAMES], frame.y, sample_weight=frame.w if weights else None)
    assert_allclose(fit.alphas, model.alphas_, rtol=1e-9)
    assert_allclose(fit.mse_path, model.mse_path_, rtol=1e-8)
    assert_allclose(fit.alpha, model.alpha_, rtol=1e-9)
    assert_allclose(fit.params, coefficients(model), rtol=1e-7)
    assert not fit.path.iloc[0, 1:].any()


@pytest.mark.parametrize("kind", KINDS)
def test_standardising_is_redone_in_each_fold_of_a_column(frame, kind):
    (options, reference), alphas = KINDS[kind], [30, 0.3, 0.03, 0.003]
    fit = getattr(sr, kind)(
        FORMULA, frame, folds="part", alphas=alphas[::-1], standardize=True, **options
    )
    model = make_pipeline(StandardScaler(), reference())
    search = GridSearchCV(
        model,
        {f"{model.steps[1][0]}__alpha": alphas},
        scoring="neg_mean_squared_error",
        cv=PredefinedSplit(frame.part.map({"s": 0, "t": 1, "u": 2})),
    ).fit(frame[NAMES], frame.y)
    assert_allclose(fit.mse_path["t"], -search.cv_results_["split1_test_score"], rtol=1e-8)
    assert fit.alpha == alphas[search.best_index_]
    assert_allclose(fit.predict(frame), search.predict(frame[NAMES]), rtol=1e-8)


def test_the_default_ridge_path_brackets_its_best(frame):
    fit = sr.ridge(FORMULA, frame)
    assert fit.alphas[-1] < fit.alpha < fit.alphas[0]
    assert_allclose(fit.path.iloc[-1], sr.ols(FORMULA, frame).params, rtol=1e-3)


def test_folds_survive_updates_and_merges(frame, tmp_path):
    first, second = sorted(write_split(tmp_path, frame, [77]).iterdir())
    total = sum(sr.Accumulator(FORMULA, folds=5).update(file) for file in (second, first))
    fit = pickle.loads(pickle.dumps(total.lasso()))
    assert_allclose(fit.mse_path, sr.lasso(FORMULA, tmp_path).mse_path, rtol=1e-12)
    assert_allclose(total.result().params, sr.ols(FORMULA, frame).params, rtol=1e-12)


def test_a_path_without_folds_chooses_nothing(frame):
    fit = sr.lasso(FORMULA, frame, folds=None, alphas=7)
    centred = frame[NAMES] - frame[NAMES].mean(), frame.y - frame.y.mean()
    top = np.abs(centred[1] @ centred[0]).max() / len(frame)
    grid = np.geomspace(top, top / 1000, 7)
    alphas, path, _ = linear_model.lasso_path(*centred, alphas=grid, **TIGHT)
    assert_allclose(fit.alphas, alphas, rtol=1e-9)
    assert_allclose(fit.path[NAMES], path.T, atol=1e-9)
    assert_allclose(fit.at(alphas[3]).params, fit.path.iloc[3], rtol=1e-9)
    assert "No alpha is chosen" in str(fit)
    assert "params" not in fit.to_dict()
    with refused(r"at\(alpha\)"):
        fit.predict(frame)
    with refused("Nothing was cross-validated"):
        _ = fit.mse_path


@pytest.mark.parametrize("kind", KINDS)
def test_offsets_and_constants_cost_no_digits(frame, kind):
    near = frame.assign(e=np.round(frame.e * 4), y=np.round(frame.y * 1024) / 1024)
    far = near.assign(e=near.e + 1e15, y=near.y + 1e12, fixed=0.1)
    fit = getattr(sr, kind)(f"{FORMULA} + fixed", far, standardize=True, alphas=[1, 0.01])
    expected = getattr(sr, kind)(FORMULA, near, standardize=True, alphas=[1, 0.01])
    assert_allclose(fit.path[NAMES], expected.path[NAMES], rtol=1e-11)
    assert_allclose(fit.mse_path, expected.mse_path, rtol=1e-11)
    assert not fit.path.fixed.any()


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_to_explain_or_to_penalise(frame, kind):
    assert_allclose(getattr(sr, kind)("y ~ 1", frame).params, [frame.y.mean()])
    flat = getattr(sr, kind)("y ~ a", frame.assign(y=0.1))
    assert_allclose(flat.params, [0.1, 0])
    assert np.isnan(flat.rsquared)


def test_prediction_marks_gaps_and_refuses_unseen_levels(frame):
    fit = sr.ridge("y ~ a + g", frame, folds="part")
    found = fit.predict({"a": [1.0, None], "g": ["p", "q"]})
    assert_allclose(found, [fit.params["Intercept"] + fit.params["a"], np.nan])
    with refused("level 'new'"):
        fit.predict({"a": [1.0], "g": ["new"]})


def test_summary_and_json_report_the_choice(frame):
    fit = sr.lasso(FORMULA, frame.assign(a=frame.a.mask(frame.index < 3)))
    plain = json.loads(to_json(fit.to_dict()))
    assert (plain["alpha"], plain["params"]) == (fit.alpha, fit.params.to_dict())
    assert (plain["nobs"], plain["missing"]) == (200, {"a": 3})
    assert plain["mse_path"]["4"] == list(fit.mse_path[4])
    assert f"{fit.alpha:.6g}" in str(fit)
    assert "5 folds, by row number" in str(fit)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (FORMULA, {"alpha": 0}, "positive number"),
        (FORMULA, {"alpha": 1e308}, "positive number below"),
        (FORMULA, {"alpha": [1, 2]}, "several as alphas"),
        (FORMULA, {"alphas": [1, np.nan]}, "positive number"),
        (FORMULA, {"alphas": 0.5}, "single strength"),
        (FORMULA, {"alphas": 10**9}, "up to 10,000"),
        (FORMULA, {"alpha": 1, "alphas": 5}, "either alpha"),
        (FORMULA, {"l1_ratio": 2}, "from 0 to 1"),
        (FORMULA, {"cov_type": "HC1"}, "takes no cov_type"),
        (FORMULA, {"cluster": "g"}, "takes no cluster"),
        (FORMULA, {"by": "g"}, r"groups \(by\)"),
        (FORMULA, {"tol": 1}, "no option 'tol'"),
        ("y ~ a | g", {}, "A penalised fit does not go with absorbed effects"),
        ("y ~ a | g", {"alpha": 1}, "absorbed effects"),
        ("y ~ a | b ~ c", {}, "instruments"),
        ("y + b ~ a", {}, "several responses"),
    ],
)
def test_refuses_before_reading(frame, formula, options, message):
    unreadable = frame.assign(a=np.inf)
    with refused(message):
        sr.elastic_net(formula, unreadable, **options)


def test_standardizing_without_an_intercept_scales_and_does_not_centre(frame):
    columns = frame[["a", "b"]].dropna() + 3
    rows = frame.loc[columns.index].assign(**columns).dropna(subset="y")
    fit = sr.lasso("y ~ 0 + a + b", rows, alpha=0.1, standardize=True)
    deviations = rows[["a", "b"]].std(ddof=0)
    expected = linear_model.Lasso(0.1, fit_intercept=False, **TIGHT)
    expected.fit(rows[["a", "b"]] / deviations, rows.y)
    assert_allclose(fit.params, expected.coef_ / deviations, rtol=1e-8)


def test_other_refusals(frame):
    with refused("belongs to the elastic net"):
        sr.lasso(FORMULA, frame, l1_ratio=0.5)
    with refused("when defining the model"):
        sr.Accumulator(FORMULA).update(frame).ridge(folds=5)
    with refused("rows are in one"):
        sr.lasso(FORMULA, frame.assign(part="s"), folds="part")
    with refused("limit of 100 folds"):
        sr.lasso(FORMULA, frame, folds="w")


def test_the_one_standard_error_rule():
    rng = np.random.default_rng(5)
    data = {f"x{at}": rng.normal(size=200) for at in range(8)}
    data["y"] = data["x0"] + 0.2 * data["x1"] + rng.normal(size=200)
    best, found = sr.lasso("y ~ .", data), sr.lasso("y ~ .", data, rule="1se")
    means = best.mse_path.mean(axis=1)
    within = means[means <= means.min() + best.mse_path.loc[best.alpha].sem()]
    assert best.alpha < found.alpha == within.index.max()
    np.testing.assert_allclose(found.params, best.at(found.alpha).params, atol=1e-10)
    assert "within one standard error" in str(found.summary())
