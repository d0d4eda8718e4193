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
