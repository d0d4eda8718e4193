"""Rank is judged against the rounding of the stored columns that a term is computed from."""

import numpy as np
import pytest

import streamreg as sr


@pytest.fixture(scope="module")
def singles():
    rng = np.random.default_rng(3)
    a, b = rng.uniform(1, 9, (2, 500)).astype(np.float32)
    year, age = rng.uniform(2000, 2020, (2, 500)).astype(np.float32)
    x, y = rng.normal(size=(2, 500))
    return dict(a=a, b=b, total=a + b, product=a * b, year=year, age=age, x=x, y=y)  # noqa: C408


@pytest.mark.parametrize(
    ("terms", "lost"),
    [
        ("a + b + total", ["total"]),
        ("total + I(a + b)", ["I(a + b)"]),
        ("a:x + b:x + total:x", ["total:x"]),
        ("(a + b + total) * x", ["total", "total:x"]),
        ("np.log(a) + np.log(b) + np.log(product)", ["np.log(product)"]),
        ("product + a:b", ["a:b"]),
        ("poly(year, 4, raw=True)", []),
        ("year * age + I(year**2):age", []),
        ("I(a + 1e9)", []),
    ],
)
def test_float32_rounding_is_collinearity_and_nothing_more_is(singles, terms, lost):
    assert sr.ols(f"y ~ {terms}", singles).not_estimable == lost


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("unit", "origin"), [(1, 5), (1e-9, 5), (1e9, 5), (1, 1e4)])
def test_rounding_carries_through_expressions_in_any_units(dtype, unit, origin):
    rng = np.random.default_rng(1)
    a, b, free = (unit * (origin + rng.uniform(-1, 1, (3, 3000)))).astype(dtype)
    rows = {"a": a, "b": b, "t": a + b, "free": 2 * free, "y": rng.normal(size=3000)}
    rows["g"], mean = np.arange(3000) % 2, origin * unit
    terms = f"y ~ I(a - {mean}) + I(b - {mean}) + I({{}} - {2 * mean})"
    assert sr.ols(terms.format("t"), rows).not_estimable == [f"I(t - {2 * mean!r})"]
    assert sr.ols_by(terms.format("t"), rows, by="g").params.iloc[:, -1].isna().all()
    assert not sr.ols(terms.format("free"), rows).not_estimable


def test_logarithms_near_one_and_steps(tmp_path):
    rng = np.random.default_rng(2)
    a, b, y = rng.uniform(0.999, 1.001, (3, 500)).astype(np.float32)
    year = rng.integers(2000, 2020, 500).astype(np.float32)
    rows = {"a": a, "b": b, "t": a * b, "y": y, "year": year}
    model = sr.Model.create(tmp_path / "m", "y ~ log(a) + log(b) + log(t)")
    model.update(rows, name="rows")
    assert sr.Model.open(tmp_path / "m").result().not_estimable == ["log(t)"]
    terms = "I(year == 2005) + floor(year / 2) + poly(year - 2010, 6, raw=True) + I(a**2 - 2 * a)"
    assert not sr.ols(f"y ~ {terms}", rows).not_estimable


@pytest.mark.parametrize("term", ["t", "I(t - 1700000000)"])
def test_rounding_counts_by_its_share_of_the_rows(term):
    rng = np.random.default_rng(4)
    t = 1.7e9 + rng.uniform(0, 600, 100_010)
    y = (t - 1.7e9) / 100 + rng.normal(size=len(t))
    coarse = {"t": t[-10:].astype(np.float32), "y": y[-10:]}
    total = sr.Accumulator(f"y ~ {term}").update({"t": t[:-10], "y": y[:-10]}).update(coarse)
    slope = np.polyfit(np.append(t[:-10], coarse["t"]) - 1.7e9, y, 1)[0]
    assert total.result().params[term] == pytest.approx(slope, rel=1e-10)
    assert sr.ols(f"y ~ {term}", {"t": t.astype(np.float32), "y": y}).not_estimable == [term]


def test_rows_that_keep_a_rounded_relation_are_predicted(singles):
    fit = sr.ols("y ~ I(a - 5) + I(b - 5) + I(total - 10)", singles)
    expected = sr.ols("y ~ a + b", singles).predict(singles)
    np.testing.assert_allclose(fit.predict(singles), expected, atol=1e-12)
    doubles = {name: singles[name].astype(float) for name in "aby"}
    exact = sr.ols(fit.formula, doubles | {"total": doubles["a"] + doubles["b"]})
    np.testing.assert_allclose(exact.predict(singles), expected, atol=1e-12)
    with pytest.raises(sr.StreamregError, match="not estimable"):
        fit.predict(singles | {"total": singles["total"] + np.float32(0.01)})
