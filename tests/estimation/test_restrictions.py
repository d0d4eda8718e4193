import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import streamreg as sr
from tests.reference import in_memory, refused, write_split
from tests.samples import CUTS, FLIGHTS, flights, generated

FORMULA = "y ~ x + I(x**2) + C(g) + z"


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    return sr.ols(FORMULA, write_split(tmp_path_factory.mktemp("rows"), generated(), CUTS))


def assert_tests_agree(fit, expected, text, weights, targets):
    ours, theirs = fit.t_test(text), expected.t_test((weights, targets), use_t=True)
    for name in ("effect", "sd", "tvalue", "pvalue"):
        assert_allclose(getattr(ours, name), np.ravel(getattr(theirs, name)), rtol=1e-8)
    assert_allclose(ours.conf_int(0.1), theirs.conf_int(0.1), rtol=1e-8)
    ours, theirs = fit.f_test(text), expected.f_test((weights, targets))
    assert_allclose([ours.fvalue, ours.pvalue], [theirs.fvalue, theirs.pvalue], rtol=1e-8)
    assert (ours.df_num, ours.df_denom) == (theirs.df_num, theirs.df_denom)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3"])
@pytest.mark.parametrize(
    ("text", "weights", "targets"),
    [
        ("z", [[0, 0, 0, 0, 0, 1]], [0]),
        ("C(g)[T.a b] == C(g)[T.c]]", [[0, 0, 0, 1, -1, 0]], [0]),
        ("2*(x - 1) = I(x**2)/4 - -z", [[0, 2, -0.25, 0, 0, -1]], [2]),
        ("x=2.2,`z`*1e1=-3", [[0, 1, 0, 0, 0, 0], [0, 0, 0, 0, 0, 10]], [2.2, -3]),
        ("C(g)[T.a b] = C(g)[T.c]] = -1", [[0, 0, 0, 1, -1, 0], [0, 0, 0, 0, 1, 0]], [0, -1]),
        (["Intercept", "I(x ** 2) = .5"], [[1, 0, 0, 0, 0, 0], [0, 0, 1, 0, 0, 0]], [0, 0.5]),
    ],
)
def test_agrees_with_statsmodels(fit, cov_type, text, weights, targets):
    expected = in_memory(FORMULA, generated())
    if cov_type != "nonrobust":
        fit, expected = (result.get_robustcov_results(cov_type) for result in (fit, expected))
    assert_tests_agree(fit, expected, text, np.array(weights, float), np.array(targets, float))


def test_flights():
    frame = flights()[::10]
    fit, expected = sr.ols(FLIGHTS, frame), in_memory(FLIGHTS, frame)
    rows = dict(zip(expected.params.index, np.eye(len(expected.params)), strict=True))
    weights = np.array([rows["origin[T.JFK]:hour"] - rows["origin[T.LGA]:hour"], rows["dep_delay"]])
    text = "origin[T.JFK]:hour = origin[T.LGA]:hour, dep_delay = 1.02"
    assert_tests_agree(fit, expected, text, weights, np.array([0, 1.02]))


def test_odd_names():
    names = ["a", "b", "a-b", "unit price", "1B", "2", "größe", "a,b = c"]
    columns = dict(zip([*names, "y"], np.random.default_rng(0).normal(size=(9, 50)), strict=True))
    fit = sr.ols(data=columns, target="y", features=names)
    for name in names:
        assert fit.t_test(f"`{name}` = 0").tvalue == pytest.approx(fit.tvalues[name])
    test = fit.t_test("unit price + 1B - 2 * größe = 2, a - b, `a-b`")
    assert test.restrictions == ["unit price + 1B - 2 * größe = 2", "a - b = 0", "`a-b` = 0"]
    with refused("'a-b' is both a coefficient and arithmetic"):
        fit.t_test("a-b = 0")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "a coefficient or a number is missing"),
        ("x = ", "a coefficient or a number is missing"),
        ("xx = 0", "no coefficient 'xx'. Did you mean 'x'"),
        ("C(g)[T.a] = 0", r"no coefficient 'C\(g\)\[T.a\]'"),
        ("x * z = 0", "not linear"),
        ("1 / x", "not linear"),
        ("x ** 2", "is missing"),
        ("x z", "an operator is missing"),
        ("(x + z", "not closed"),
        ("x / 0", "divides by zero"),
        ("x = x", "restricts no coefficient"),
        ("x = 0, 2 * x = 1", "'2 \\* x = 1' follows from those before it, or contradicts"),
        ("x = z, z = 0, x = 0", "'x = 0' follows"),
        ("print('hello')", "there is no coefficient"),
        pytest.param("(" * 5000 + "x", "nested too deeply", id="deep"),
        (np.eye(6), "is text"),
    ],
)
def test_refusals(fit, text, message):
    with refused(message):
        fit.f_test(text)


def test_a_coefficient_that_is_not_estimable_is_refused_and_harms_no_other():
    fit = sr.ols("y ~ x + I(2 * x) + z", generated())
    assert fit.f_test("z = 0").fvalue == pytest.approx(fit.tvalues["z"] ** 2)
    with refused(r"Cannot test 'I\(2 \* x\)': not estimable"):
        fit.t_test("I(2 * x) = 0")


def test_too_few_clusters_leave_f_undefined():
    test = sr.ols(FORMULA, generated(), cluster="k").f_test("x, z, I(x**2), Intercept")
    assert np.isnan(test.fvalue)
    assert "fewer clusters" in " ".join(str(test).split())


def test_summary_and_dict(fit):
    test = fit.f_test("x = 2")
    assert f"{test.t_tests.tvalue[0]:.4g}" in str(test)
    assert f"{fit.conf_int().loc['x', 0]:.6g}" in str(test)
    data = json.loads(json.dumps(test.to_dict()))
    assert data["fvalue"] == pytest.approx(data["t_tests"]["tvalue"][0] ** 2)
    assert test.t_tests.to_frame().loc["x = 2", "effect"] == fit.params["x"]
