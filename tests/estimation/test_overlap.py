from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import streamreg as sr
from streamreg.estimation import absorption
from tests import dense
from tests.reference import refused


def with_noise(seed=0, **effects):
    frame, rng = pd.DataFrame(effects), np.random.default_rng(seed)
    x, y = rng.normal(size=(2, len(frame)))
    return frame.assign(x=x, y=y, weight=rng.uniform(0.2, 5, len(frame)))


def industries(firms_in_each):
    firm, year = np.divmod(np.arange(80), 2)
    return with_noise(firm=firm, year=year, ind=firm // firms_in_each)


def cohorts():
    age, year = np.random.default_rng(1).integers(12, size=(2, 300))
    return with_noise(age=age, year=year, cohort=year - age)


def trade():
    seller, buyer, year = np.indices((6, 6, 7)).reshape(3, -1)
    return with_noise(seller=seller, buyer=buyer, year=year).query("seller != buyer")


def islands():
    """Workers 0 to 2 and firms 0 and 1; worker 3 and firm 2; workers 4 to 7 and firms 3 and 4."""
    pairs = [(0, 0), (1, 0), (1, 1), (2, 1), (3, 2), (4, 3), (5, 3), (5, 4), (6, 4), (7, 4)]
    worker, firm = np.repeat(pairs, 3, axis=0).T
    return with_noise(worker=worker, firm=firm, year=np.arange(30) % 3)


def sparse_effects(seed):
    """Two to four effects with so few rows, in a few blocks, that they overlap by chance."""
    rng = np.random.default_rng(seed)
    block = rng.integers(rng.integers(1, 5), size=45)
    effects = {
        name: rng.integers(rng.integers(2, 9), size=45) + 10 * block * rng.integers(2)
        for name in "abcd"[: rng.integers(2, 5)]
    }
    return with_noise(seed, **{k: np.tile(v, 2) for k, v in effects.items()}), list(effects)


def assert_as_dense(frame, effects, **covariance):
    fit = sr.ols(f"y ~ x | {' + '.join(effects)}", frame, weights="weight", **covariance)
    absorbed = [effect.split("^") for effect in effects]
    expected = dense.least_squares(frame, "y", "x", absorbed, **covariance)
    assert fit.df_resid == expected["df_resid"]
    assert_allclose(fit.params["x"], expected["params"]["x"], rtol=1e-8)
    assert_allclose(fit.bse["x"], expected["bse"]["x"], rtol=1e-8)
    return fit


@pytest.mark.parametrize(
    ("frame", "effects", "df_resid", "note"),
    [
        (industries(3), ["firm", "ind^year"], 25, "fall into 14 unconnected sets"),
        (industries(2), ["firm", "ind^year"], 19, "fall into 20 unconnected sets"),
        (industries(2), ["firm", "ind", "year"], 38, "ind adds nothing to firm"),
        (cohorts(), ["age", "year", "cohort"], 255, "overlap in 1 more way"),
        (trade(), ["seller^year", "buyer^year", "seller^buyer"], 113, "in 5 more ways"),
    ],
)
def test_overlapping_effects_use_their_rank_in_any_order(frame, effects, df_resid, note):
    for order in permutations(effects):
        fit = assert_as_dense(frame, order)
        assert fit.df_resid == df_resid
        assert note in str(fit)


@pytest.mark.parametrize("seed", range(40))
def test_random_effects_agree_with_dummies(seed):
    assert_as_dense(*sparse_effects(seed))


@pytest.mark.parametrize("seed", range(20))
def test_the_rank_beyond_any_effects(seed):
    frame, names = sparse_effects(seed)
    effects = sr.ols(f"y ~ x | {' + '.join(names)}", frame)._estimate.effects
    codes = [dense.codes(frame, [name]) for name in names]
    for nested in ([0], [1], [0, 1], range(len(names))):
        added = dense.rank_of(codes) - dense.rank_of([codes[effect] for effect in nested])
        assert effects.rank_beyond(nested) == 1 + added


@pytest.mark.parametrize("cluster", [["firm"], ["ind"], ["firm", "cell"], ["cell"]])
def test_effects_nested_in_clusters_count_as_one_constant(cluster):
    frame = industries(4).assign(cell=lambda f: 2 * f.ind + f.year)
    assert_as_dense(frame, ["firm", "ind^year"], cluster=cluster)


def test_a_bound_is_said_to_be_one(monkeypatch):
    monkeypatch.setattr(absorption, "_MOST_DRAWS", 4)
    fit = sr.ols("y ~ x | seller^year + buyer^year + seller^buyer", trade())
    assert fit.df_resid == 113 - 1
    assert "use at most 97 degrees of freedom" in str(fit)
    assert (fit.to_dict()["df_absorbed"], fit.to_dict()["df_absorbed_is_exact"]) == (97, False)


def test_the_first_effect_takes_what_each_set_leaves_free():
    frame = islands()
    fit = sr.ols("y ~ x | worker + firm + year", frame)
    effects = fit.fixef()
    assert effects["firm"][[0, 2, 3]].tolist() == [0, 0, 0]
    assert effects["year"][0] == 0
    fitted = fit.params["x"] * frame.x + sum(frame[k].map(v) for k, v in effects.items())
    assert_allclose(fitted, fit.predict(frame), atol=1e-12)


def test_each_level_is_given_its_set():
    fit = sr.ols("y ~ x | year + firm + worker", islands())
    sets = fit.connected_sets()
    assert sets["worker"].tolist() == [1, 1, 1, 2, 0, 0, 0, 0]
    assert sets["firm"].tolist() == [1, 1, 2, 0, 0]
    assert fit.connected_sets("firm", "year")["year"].tolist() == [0, 0, 0]
    with refused("Name two of the absorbed effects"):
        fit.connected_sets("firm", "plant")


def test_only_sums_that_the_data_fix_are_predicted():
    frame = cohorts()
    fit = sr.ols("y ~ x | age + year + cohort", frame)
    assert np.isfinite(fit.predict(frame)).all()
    with refused("no rows of the fit link"):
        fit.predict({"x": [0], "age": [3], "year": [5], "cohort": [1]})
    with refused("no rows of the fit link"):
        sr.ols("y ~ x | worker + firm", islands()).predict({"x": [0], "worker": [0], "firm": [4]})
