import numpy as np
import pytest
from numpy.testing import assert_allclose

import streamreg as sr
from streamreg.kernels import lasso as active_set
from tests.reference import refused


def awkward(seed):
    """Columns on many scales, some of them copies or sums, exactly or nearly. Rows may be few."""
    rng = np.random.default_rng(seed)
    rows, width = rng.choice([6, 15, 80]), rng.integers(4, 25)
    x = rng.normal(size=(rows, width))
    for column in rng.integers(2, width, size=width // 2):
        mix = rng.choice([-1, 0, 0.5, 1], 2)
        x[:, column] = x[:, :2] @ mix + rng.choice([0, 1e-13, 1e-8, 1e-4]) * x[:, column]
    y = x[:, :3].sum(axis=1) + rng.choice([0, 1e-3, 1]) * rng.normal(size=rows)
    return x * 10.0 ** rng.integers(-3, 4, width) if seed % 2 else x, y


@pytest.mark.parametrize("l1_ratio", [1.0, 0.999999, 0.5, 0.0])
def test_collinear_paths_meet_the_conditions_of_an_optimum(l1_ratio):
    for seed in range(40):
        x, y = awkward(seed)
        data = {"y": y} | {f"x{k}": column for k, column in enumerate(x.T)}
        alphas = np.geomspace(10, 1e-7, 25)
        path = sr.elastic_net("y ~ .", data, l1_ratio=l1_ratio, alphas=alphas, folds=None).path
        for alpha, (intercept, *w) in zip(alphas, path.to_numpy(), strict=True):
            w = np.array(w)
            gradient = x.T @ (y - intercept - x @ w) / len(y) - alpha * (1 - l1_ratio) * w
            excess = np.where(
                w, abs(gradient - alpha * l1_ratio * np.sign(w)), abs(gradient) - alpha * l1_ratio
            )
            rounding = 1e-11 * abs(x).T @ (abs(y) + abs(x) @ abs(w)) / len(y)
            assert (excess <= rounding + 1e-11 * alpha).all(), (seed, alpha)


@pytest.mark.parametrize("kind", ["lasso", "ridge"])
def test_a_difference_of_nearly_equal_columns_is_recovered(kind):
    a, gap = np.random.default_rng(0).integers(-1000, 1000, (2, 100))
    data = {"a": a, "b": a + gap * 2.0**-27, "y": gap}
    fit = getattr(sr, kind)("y ~ a + b", data, alpha=1e-20)
    assert_allclose(fit.params[["a", "b"]], [-(2.0**27), 2.0**27], rtol=1e-6)


def test_a_solve_that_does_not_converge_is_an_error(monkeypatch):
    monkeypatch.setattr(active_set, "STEPS_PER_COLUMN", 0)
    with refused("did not converge"):
        sr.lasso("y ~ x", {"x": [1, 2, 3], "y": [1, 3, 4]}, alpha=0.01)
