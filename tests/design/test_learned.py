"""Transforms that learn from the data give formulaic's columns, on the rows of the fit."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from formulaic import model_matrix
from numpy.testing import assert_allclose

import streamreg as sr
from streamreg.design import values
from streamreg.passes import Runner, sampling
from tests.reference import refused

CUTS = [0, 40, 41, 900, 2600, 3000]


@pytest.fixture(scope="module")
def frame():
    rng, count = np.random.default_rng(0), CUTS[-1]
    rows = pd.DataFrame(
        {
            "x": rng.normal(size=count) + np.arange(count) / 1000,
            "z": rng.normal(1e6, 3, count),
            "age": rng.binomial(60, 0.4, count),
            "t": rng.integers(2, size=count),
            "g": rng.choice(list("abc"), count),
            "shop": rng.integers(30, size=count),
            "day": np.arange(count) // 300,
            "w": rng.uniform(0.2, 3, count),
            "n": rng.integers(1, 4, count),
        }
    )
    rows["y"] = rows.eval("sin(x) + t * (z - 1e6) + age / 9") + rng.normal(size=count) * rows.w
    return rows.assign(b=(rng.logistic(size=count) < rows.x - 1).astype(int))


def pieces(frame):
    return [frame[start:end] for start, end in pairwise(CUTS)]


@pytest.fixture(scope="module")
def folder(frame, tmp_path_factory):
    folder = tmp_path_factory.mktemp("learned")
    for name, rows in enumerate(pieces(frame)):
        rows.to_parquet(folder / f"{name}.parquet")
    return folder


def assert_as_formulaic(fit, formula, rows, weights=1.0, rtol=1e-8, **errors):
    y, matrix = model_matrix(formula, rows)
    expected = sm.WLS(np.asarray(y)[:, 0], pd.DataFrame(matrix), weights).fit(**errors)
    assert list(fit.params.index) == list(expected.params.index)
    assert_allclose((fit.params - expected.params) / expected.bse, 0, atol=100 * rtol)
    assert_allclose(fit.bse, expected.bse, rtol)
    new = rows[100:200]
    assert_allclose(
        fit.predict(new), matrix.model_spec.get_model_matrix(new) @ expected.params, 1e-7
    )


FOLLOWING = [
    "y ~ scale(x) + t * center(z)",
    "scale(y) ~ poly(x, 4) + poly(z, 3) + g",
    "y ~ g * poly(age, 2) + center(x):scale(z)",
    "y ~ center(z) + I(center(z)**2 / 10 - 1) + scale(np.log(age), ddof=0)",
    "y ~ 0 + scale(x, center=False) + scale(age, center=20, scale=4)",
]
FIXED = [
    "y ~ bs(x, df=6) + g",
    "y ~ bs(age, df=5, degree=2) * g + center(z)",
    "y ~ bs(x, knots=[0, 1.5], degree=1) + bs(z, df=4)",
    "y ~ bs(x, df=5, lower_bound=0, upper_bound=2, extrapolation='clip')",
    "y ~ bs(x, df=5, lower_bound=-1, upper_bound=4, extrapolation='extend')",
    "y ~ bs(x, df=4, upper_bound=2, extrapolation='zero')",
    "y ~ 0 + cr(age, df=5)",
    "y ~ cr(x, df=4, constraints='center') + t",
    "y ~ 0 + cr(x, knots=[1, 2], lower_bound=0, upper_bound=3)",
    "y ~ cr(x, df=3, lower_bound=0, upper_bound=3, constraints='center', extrapolation='zero')",
    "y ~ np.abs(center(x)) + np.exp(scale(z))",
]


@pytest.mark.parametrize("formula", FOLLOWING + FIXED)
def test_one_fit_gives_formulaics_columns(frame, folder, formula):
    assert_as_formulaic(sr.ols(formula, folder), formula, frame)
    fit = sr.ols(formula, folder, weights="w", filter="shop > 3", cov_type="HC3")
    rows = frame[frame.shop > 3]
    assert_as_formulaic(fit, formula, rows, rows.w, cov_type="HC3")
    repeated = frame.loc[frame.index.repeat(frame.n)].reset_index()
    assert_as_formulaic(sr.ols(formula, folder, frequency="n"), formula, repeated)


@pytest.mark.parametrize("formula", FOLLOWING)
@pytest.mark.parametrize("errors", [{}, {"cov_type": "HC1", "weights": "w"}, {"cluster": "shop"}])
def test_center_scale_and_poly_follow_all_the_rows_held(frame, tmp_path, formula, errors):
    expected, models = sr.ols(formula, frame, **errors), []
    for name, parts in enumerate([pieces(frame)[:3], pieces(frame)[3:]]):
        models.append(sr.Model.create(tmp_path / f"{name}.streamreg", formula, **errors))
        for at, rows in enumerate([frame[-99:], *parts]):
            models[-1].update(rows, name=f"{name}-{at}")
    merged = sr.Model.merge(tmp_path / "both.streamreg", models)
    merged.remove("0-0", "1-0")
    total = sum(sr.Accumulator(formula, **errors).update(rows) for rows in pieces(frame))
    for fit in (merged.result(), total.result(), sr.ols(formula, iter(pieces(frame)), **errors)):
        pd.testing.assert_frame_equal(fit.to_frame(), expected.to_frame(), rtol=1e-8, atol=1e-11)


def test_other_solves_follow_too(frame):
    formula = "y ~ poly(x, 2) + t * center(z)"
    total = sr.Accumulator(formula, by="day").update(frame)
    assert_as_formulaic(total.result(window=4), formula, frame[frame.day > 5])
    assert_as_formulaic(total.result("y ~ center(z)"), "y ~ center(z)", frame)
    rows = frame.assign(c=frame.z - frame.z.mean())
    for fit in (
        lambda f: sr.ols(f"{f} | shop + day", rows, cluster="shop").bse,
        lambda f: sr.ols_by(f, rows, by="g").params,
        lambda f: sr.lasso(f, rows).params,
        lambda f: sr.glm(f.replace("y", "b"), rows, family="binomial").params,
    ):
        assert_allclose(fit("y ~ t * center(z)"), fit("y ~ t * c"), 1e-7, 1e-10)


@pytest.mark.parametrize(
    ("formula", "passes"),
    [
        ("y ~ scale(x) * poly(z, 2)", 1),
        ("y ~ bs(x, knots=[1], lower_bound=-9, upper_bound=9)", 1),
        ("y ~ bs(age, df=5)", 2),
        ("y ~ np.exp(scale(x))", 2),
    ],
)
def test_earlier_passes_are_made_only_where_needed(folder, monkeypatch, formula, passes):
    jobs, run = [], Runner.run
    monkeypatch.setattr(Runner, "run", lambda self, job: (jobs.append(job), run(self, job))[1])
    sr.ols(formula, folder)
    assert sum(type(job).__name__ != "_FirstRows" for job in jobs) == passes


def test_the_first_data_fixes_the_knots(frame, tmp_path):
    first, formula = frame[:900], "y ~ bs(x, df=5)"
    model = sr.Model.create(tmp_path / "model.streamreg", formula)
    model.update(first, name="first")
    model.update(frame[900:], name="later")
    fit, knots = model.result(), first.x.quantile([1 / 3, 2 / 3]).tolist()
    assert fit.learned["bs(x, df=5)"]["knots"] == pytest.approx(knots, rel=1e-14)
    assert f"knots=[{fit.learned['bs(x, df=5)']['knots'][0]:.14g}, " in str(fit.summary())
    assert_allclose(fit.predict(frame), sr.ols(f"y ~ bs(x, knots={knots})", frame).predict(frame))
    other = sr.Model.create(tmp_path / "other.streamreg", formula)
    other.update(frame, name="all")
    with refused("has other knots in each"):
        sr.Model.merge(tmp_path / "both.streamreg", [model, other])
    with refused("has other knots in each"):
        sr.Accumulator(formula).update(first) + sr.Accumulator(formula).update(frame)


def test_a_sample_of_many_distinct_values_places_natural_knots(frame, monkeypatch):
    monkeypatch.setattr(values, "MOST_DISTINCT", 1000)
    (learned,) = sr.ols("y ~ 0 + cr(x, df=5)", frame).learned.values()
    shares = [(frame.x < knot).mean() for knot in learned["knots"]]
    assert shares == pytest.approx([0.25, 0.5, 0.75], abs=0.04)
    assert (learned["lower_bound"], learned["upper_bound"]) == (frame.x.min(), frame.x.max())


def test_the_first_usable_rows_set_the_shift(frame, monkeypatch):
    monkeypatch.setattr(sampling, "_ROWS", 30)
    formula, rows = "y ~ poly(z, 3)", frame[frame.day > 4]
    for data in (frame, iter(pieces(frame))):
        assert_as_formulaic(sr.ols(formula, data, filter="day > 4"), formula, rows)


def test_rows_far_from_the_first_ones_are_refused_before_they_lose_digits(frame, tmp_path):
    model = sr.Model.create(tmp_path / "model.streamreg", "y ~ poly(z, 3)")
    model.update(frame.assign(z=frame.x), name="wrong units")
    model.update(frame, name="right")
    model.remove("wrong units")
    with refused("would lose its digits"):
        model.result()


def test_filling_keeps_identifiers_and_declared_orders(frame):
    gaps = frame.index % 7 == 0
    ids = (frame.n + 2**60).astype("Int64").mask(gaps)
    rows = frame.assign(id=ids, g=pd.Categorical(frame.g.mask(gaps), list("cba"), ordered=True))
    assert len(sr.ols("y ~ C(id.fillna(value=0))", rows).params) == 4
    names = sr.ols("y ~ g.fillna('z')", rows).params.index[1:]
    assert [name[-2] for name in names] == ["b", "a", "z"]


def test_what_does_not_vary_is_not_estimable(frame):
    fit = sr.ols("y ~ scale(k) + poly(t, 2)", frame.assign(k=0.1))
    assert fit.not_estimable == ["scale(k)", "poly(t, 2)[2]"]


def test_gaps_can_be_filled_and_marked(frame):
    gaps = frame.index % 7 == 0
    rows = frame.assign(x=frame.x.mask(gaps), g=frame.g.mask(frame.index % 5 == 0))
    rows["u"] = frame.w.mask(frame.index % 2 == 0)
    filled = rows.assign(
        f=rows.x.fillna(0), m=gaps, h=rows.g.fillna("none"), e=rows.x.fillna(rows.u)
    )
    for ours, theirs in {
        "x.fillna(0) + x.isna() + g.fillna('none')": "f + m + h",
        "np.where(x.isna(), 0, x)": "f",
        "x.fillna(u)": "e",
        "poly(x.fillna(0), 2) + scale(x.fillna(u))": "poly(f, 2) + scale(e)",
        "x.fillna(0) + u + asinh(x)": "f + u + np.arcsinh(x)",
    }.items():
        found, expected = sr.ols(f"y ~ {ours}", rows), sr.ols(f"y ~ {theirs}", filled)
        assert (found.nobs, found.n_missing) == (expected.nobs, expected.n_missing)
        assert_allclose(found.params, expected.params, 1e-10)
        assert_allclose(found.predict(rows), expected.predict(filled), 1e-10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: sr.ols("y ~ bs(x, df=5)", iter([d])), "needs an earlier pass"),
        (lambda d: sr.Accumulator("y ~ abs(center(x))").update(d), "cannot follow new rows"),
        (lambda d: sr.ols("y ~ bs(x, df=4)", d).predict({"x": [99]}), "beyond its bounds"),
        (lambda d: sr.ols("y ~ bs(x, knots=[99])", d), "between two distinct bounds"),
        (lambda d: sr.ols("y ~ bs(x, df=2)", d), "df must be from 3"),
        (lambda d: sr.ols("y ~ cr(x)", d), "either df or knots"),
        (lambda d: sr.ols("y ~ bs(scale(x), df=4)", d), "cannot be inside"),
        (lambda d: sr.ols("y ~ center(g)", d), "text cannot be used as a number"),
        (lambda d: sr.ols("y ~ x", d, filter="scale(x) < 3"), "filter or an offset"),
        (lambda d: sr.ols("y ~ bs(x, df=4) + scale(z)", d, filter="x > 99"), "no usable rows"),
        (lambda d: sr.ols("y ~ np.where(x.isna(), 0, center(x))", d), "fill gaps before"),
        (lambda d: sr.ols("y ~ scale(x, center=1e999)", d), "finite numbers"),
        (lambda d: sr.glm("b ~ poly(I(x * 1e18), 20)", d, family="binomial"), "overflow"),
        (lambda d: sr.ols("y ~ g.fillna(0)", d), "text is filled with"),
    ],
)
def test_refusals(frame, call, message):
    with refused(message):
        call(frame)
