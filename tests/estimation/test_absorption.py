import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streamreg as sr
from streamreg.design import scan
from streamreg.estimation import absorption
from streamreg.estimation.absorption import equations, preconditioners, reduced
from streamreg.statistics.tables import Grid
from tests import dense
from tests.reference import refused, write_split

SHAPES = ["chain", "chain and year", "chain behind", "islands", "hubs", "four local"]


def panel(shape, rows, orders=0):
    """Effects that are hard to solve, with weights that span some orders of magnitude."""
    rng, row = np.random.default_rng(3), np.arange(rows)

    def draw(levels):
        return rng.integers(levels, size=rows)

    chain = {"a": row // 4, "b": row // 4 + (row % 4 > 1)}
    effects = {
        "chain": chain,
        "chain and year": chain | {"c": draw(8)},
        "chain behind": {"a": draw(rows // 8), "b": row // 12, "c": (row + 6) // 12},
        "islands": {"a": row // 4, "b": row // 400 * 60 + row % 400 // 8 + draw(2), "c": draw(8)},
        "hubs": {"a": row // 40, "b": row // 45 + draw(20)},
        "four local": {
            "a": row // 8,
            "b": row // 12 + draw(3),
            "c": row // 14 + draw(3),
            "d": draw(70),
        },
    }[shape]
    frame = pd.DataFrame(effects).assign(weight=10 ** (orders * rng.random(rows)))
    frame["x"] = rng.normal(size=rows) + np.sin(frame.a)
    frame["y"] = rng.normal(size=rows) + np.cos(frame.b) + frame.x
    return frame, list(effects)


def fit_to(frame, effects, **options):
    return sr.ols(f"y ~ x | {' + '.join(effects)}", frame, weights="weight", **options)


@pytest.fixture
def iterations(monkeypatch):
    """Those of each solve."""
    counts, solve = [], reduced.Reduced.solve

    def counted(*args, **options):
        attempt = solve(*args, **options)
        counts.append(attempt.iterations)
        return attempt

    monkeypatch.setattr(reduced.Reduced, "solve", counted)
    return counts


@pytest.mark.parametrize("shape", SHAPES)
def test_factored_solves_match_dummies(monkeypatch, shape):
    monkeypatch.setattr(preconditioners, "PATIENCE", 2)
    frame, effects = panel(shape, 1000, orders=3)
    fit, absorbed = fit_to(frame, effects, cov_type="HC1"), [[name] for name in effects]
    expected = dense.least_squares(frame, "y", "x", absorbed, cov_type="HC1")
    assert fit.df_resid == expected["df_resid"]
    assert_allclose(fit.params["x"], expected["params"]["x"], rtol=1e-10)
    assert_allclose(fit.bse["x"], expected["bse"]["x"], rtol=1e-9)


@pytest.mark.parametrize("orders", [0, 4])
@pytest.mark.parametrize("shape", SHAPES)
def test_long_panels_take_few_iterations(iterations, shape, orders):
    frame, effects = panel(shape, 40_000, orders)
    fit = fit_to(frame, effects)
    assert max(iterations) < 200  # The diagonal takes thousands.
    assert_orthogonal(fit, frame, effects)


def assert_orthogonal(fit, frame, effects):
    residuals = frame.y - fit.predict(frame)
    assert_allclose(frame.weight @ residuals**2, fit.ssr, rtol=1e-12)
    for name in effects:
        sums = frame.assign(error=frame.weight * residuals).groupby(name).sum()
        assert (sums.error / sums.weight).abs().max() < 1e-7


@pytest.mark.parametrize("shape", ["chain", "chain and year", "islands"])
def test_light_levels_are_solved_beside_heavy_ones(shape):
    frame, effects = panel(shape, 20_000, orders=12)
    fit = fit_to(frame, effects)
    assert fit.df_resid == fit_to(frame.assign(weight=1.0), effects).df_resid
    assert_orthogonal(fit, frame, effects)


def test_the_bits_do_not_depend_on_the_run():
    first, second = (fit_to(*panel("four local", 8000, orders=2)).fixef() for _ in range(2))
    assert_array_equal(pd.concat(first), pd.concat(second))


@pytest.mark.parametrize("size", [1, 1e7])
def test_large_panels_skip_double_double_only_where_that_is_safe(monkeypatch, size):
    frame, effects = panel("chain and year", 4000)
    frame["y"] += size * np.cos(frame.a)
    exact = fit_to(frame, effects)
    monkeypatch.setattr(absorption, "_FEW_PAIRS", 0)
    assert_allclose(fit_to(frame, effects).to_frame(), exact.to_frame(), rtol=1e-12, atol=1e-100)


def test_a_solve_that_does_not_converge_is_an_error(monkeypatch):
    monkeypatch.setattr(equations, "MOST_ITERATIONS", 2)
    with refused("did not converge"):
        fit_to(*panel("four local", 8000))


@pytest.mark.parametrize("model", ["x | a + b + c", "x | c + b + a + d", "x + C(c) | a + b"])
def test_counts_on_a_grid_give_the_same_fit(monkeypatch, tmp_path, model):
    frame, _ = panel("islands", 4000)
    frame = frame.assign(d=frame.a // 7 % 40).sample(frac=1, random_state=0)
    folder, formula = write_split(tmp_path / "rows", frame, [3, 2500]), f"y ~ {model}"
    listed = sr.ols(formula, folder, cluster="a")
    monkeypatch.setattr(scan, "_LARGE_STATE", 0)
    on_grid = sr.ols(formula, folder, cluster="a")
    assert any(isinstance(t, Grid) for t in on_grid._statistics.state.moments.tables.values())
    saved = sr.Model.create(tmp_path / "model", formula, cluster="a")
    saved.update(folder)
    for fit in (on_grid, saved.result()):
        assert fit.df_resid == listed.df_resid
        assert_allclose(fit.to_frame(), listed.to_frame(), rtol=1e-9, atol=1e-100)
