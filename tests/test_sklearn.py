import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.utils.estimator_checks import check_estimator

import streamreg.sklearn
from tests.reference import refused

TIGHT = {"tol": 1e-13, "max_iter": 100_000}
SETTINGS = {
    "LinearRegression": ({}, {}),
    "Ridge": ({"alpha": 3.0}, {}),
    "Lasso": ({"alpha": 0.1}, TIGHT),
    "ElasticNet": ({"alpha": 0.1, "l1_ratio": 0.2}, TIGHT),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_passes_check_estimator(name):
    checks = check_estimator(getattr(streamreg.sklearn, name)(), on_skip=None, on_fail=None)
    assert not [check for check in checks if check["status"] == "failed"]
    assert sum(check["status"] == "passed" for check in checks) > 40


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize(("fit_intercept", "shape"), [(True, ()), (False, ()), (True, (2,))])
def test_partial_fits_equal_one_fit(name, fit_intercept, shape):
    rng = np.random.default_rng(0)
    x, w = rng.normal([0, 0, 0, 10], size=(90, 4)), rng.uniform(0.5, 2, 90)
    y, w[:1] = 20 + x @ rng.normal(size=(4, *shape)) + rng.normal(size=(90, *shape)), 1
    shared, tight = SETTINGS[name]
    model = getattr(streamreg.sklearn, name)(fit_intercept=fit_intercept, **shared)
    model.fit(x[::-1], y).fit(x[:1], y[:1])
    for rows in (slice(1, 3), slice(3, 90)):
        model.partial_fit(x[rows], y[rows], w[rows])
    expected = getattr(linear_model, name)(fit_intercept=fit_intercept, **shared, **tight)
    expected.fit(x, y, w)
    assert_allclose(model.coef_, expected.coef_, rtol=1e-8)
    assert_allclose(model.predict(x), expected.predict(x), rtol=1e-8)


def test_a_failed_partial_fit_changes_nothing():
    model = streamreg.sklearn.Ridge().fit([[1], [2], [4]], [1, 2, 3])
    with refused("positive"):
        model.set_params(alpha=-1).partial_fit([[9]], [0])
    assert model.accumulator_.n == 3


def test_a_collinear_feature_gets_zero():
    x = np.random.default_rng(0).normal(size=(50, 2)).astype(np.float32)
    x = np.column_stack([x, x.sum(axis=1)])
    model = streamreg.sklearn.LinearRegression().fit(x, 1 + x @ [2.0, 3.0, 0.0])
    assert_allclose(model.coef_, [2, 3, 0])


def test_threads_that_share_an_estimator_lose_no_rows():
    rng = np.random.default_rng(1)
    batches, responses = rng.normal(size=(60, 5, 3)), rng.normal(size=(60, 5))
    estimator = streamreg.sklearn.LinearRegression()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(estimator.partial_fit, batches, responses))
    expected = linear_model.LinearRegression().fit(batches.reshape(-1, 3), responses.ravel())
    assert estimator.accumulator_.n == 300
    assert_allclose(estimator.coef_, expected.coef_, rtol=1e-10)


def test_coefficients_are_those_of_the_latest_partial_fit_whenever_they_are_read():
    rng = np.random.default_rng(2)
    x, y = rng.normal(size=(30, 3)), rng.normal(size=30)
    model = streamreg.sklearn.Ridge(alpha=2.0).fit(x[:10], y[:10])
    for end in (20, 30):
        model.set_params(alpha=2.0).partial_fit(x[end - 10 : end], y[end - 10 : end])
        model.set_params(alpha=50.0)
        expected = linear_model.Ridge(alpha=2.0).fit(x[:end], y[:end])
        for found in (pickle.loads(pickle.dumps(model)), model):
            assert_allclose(found.intercept_, expected.intercept_, rtol=1e-12)
            assert_allclose(found.coef_, expected.coef_, rtol=1e-12)


@pytest.mark.parametrize(
    ("x", "y", "weights", "message"),
    [
        ([[np.nan]], [1.0], None, "NaN"),
        ([[1.0]], [np.inf], None, "infinity"),
        ([[1.0, 2.0]], [1.0], None, "2 features"),
        ([[1.0]], [1.0, 2.0], None, "inconsistent"),
        ([[1.0]], [[1.0, 2.0]], None, "targets"),
        ([[1.0]], [1.0], [-1.0], "Negative"),
        ([[1e150]], [1.0], None, "too large"),
    ],
)
def test_a_later_batch_is_refused_at_its_own_call(x, y, weights, message):
    model = streamreg.sklearn.LinearRegression().fit([[1], [2], [4]], [2, 4, 8])
    with pytest.raises((ValueError, streamreg.StreamregError), match=message):
        model.partial_fit(np.array(x), np.array(y), weights and np.array(weights))
    assert model.accumulator_.n == 3
    assert_allclose(model.coef_, [2])
