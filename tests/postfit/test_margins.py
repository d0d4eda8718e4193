"""Marginal effects, functions of coefficients and descriptions, against other tools."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import streamreg as sr
from streamreg.design.derivative import PARTIALS, derivative
from streamreg.design.evaluate import evaluate
from streamreg.design.expression import FUNCTIONS, column, parse_expression
from streamreg.design.kinds import NUMBER
from tests.reference import refused


@pytest.fixture(scope="module")
def frame():
    rng, size = np.random.default_rng(3), 2500
    d = pd.DataFrame({"x": rng.normal(size=size), "z": rng.uniform(1, 5, size)})
    d["g"], d["firm"] = rng.choice(list("abc"), size), rng.integers(50, size=size)
    d["w"], d["k"] = rng.uniform(0.5, 2, size), rng.integers(1, 4, size)
    eta = 0.5 * d.x - 0.2 * d.x**2 + 0.3 * np.log(d.z) + 0.4 * (d.g == "c") * d.x
    d["y"], d["n"] = eta + rng.normal(size=size), rng.poisson(np.exp(eta))
    d["b"], d["cost"] = (rng.logistic(size=size) < eta).astype(int), rng.gamma(2, np.exp(eta))
    return d


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_margins_agree_with_statsmodels(frame, link):
    found = sr.glm("b ~ x + z", frame, family="binomial", link=link, cov_type="HC0").margins()
    expected = getattr(smf, link)("b ~ x + z", frame).fit(tol=1e-14, disp=0, cov_type="HC0")
    assert_allclose(found.effect, expected.get_margeff().margeff, 1e-7)
    assert_allclose(found.sd, expected.get_margeff().margeff_se, 1e-6)


@pytest.mark.parametrize(
    ("response", "options", "mean"),
    [
        ("y", {"cluster": "firm"}, lambda eta: eta),
        ("b", {"family": "binomial"}, lambda eta: 1 / (1 + np.exp(-eta))),
        ("n", {"family": "poisson", "offset": "log(z)"}, np.exp),
        ("cost", {"family": "gamma"}, np.exp),
    ],
)
def test_margins_are_those_of_finite_differences(frame, response, options, mean):
    from formulaic import model_matrix

    terms = "g * x + poly(x, 2):np.log(z) + bs(z, df=4, extrapolation='extend')"
    estimator = sr.glm if "family" in options else sr.ols
    fit = estimator(f"{response} ~ {terms}", frame, weights="w", **options)
    spec, step = model_matrix(terms, frame).model_spec, 1e-5

    def average(**changes):
        rows = frame.assign(**changes)
        matrix = spec.get_model_matrix(rows)[fit.params.index].to_numpy()
        offset = np.log(rows.z) if "offset" in options else 0
        return lambda params: np.average(mean(matrix @ params + offset), weights=frame.w)

    pairs = [(average(g=level), average(g="a"), 1) for level in "bc"]
    pairs += [(*(average(**{c: frame[c] + h}) for h in (step, -step)), 2 * step) for c in "xz"]

    def margins(params):
        return np.array([(high(params) - low(params)) / size for high, low, size in pairs])

    params = fit.params.to_numpy()
    gradient = np.array([margins(params + h).imag / 1e-9 for h in 1e-9j * np.eye(len(params))]).T
    found = fit.margins(["g", "x", "z"])
    assert found.restrictions == ["g[T.b]", "g[T.c]", "x", "z"]
    assert_allclose(found.effect, margins(params), 1e-6)
    assert_allclose(found.sd**2, np.diag(gradient @ fit.cov_params().to_numpy() @ gradient.T), 1e-6)


def test_margins_with_effects_gaps_and_collinear_terms(frame):
    rows = frame.assign(x=frame.x.mask(frame.index % 9 == 0), double=2 * frame.z)
    fit = sr.ols("y ~ x + I(x**2) + z + double | firm", rows, frequency="k")
    mean = float(np.average(rows.dropna().x, weights=rows.dropna().k))
    found, expected = fit.margins(), fit.t_test(f"x + {2 * mean!r} * I(x**2)")
    assert_allclose([found.effect[0], found.sd[0]], [*expected.effect, *expected.sd], 1e-10)
    assert np.isnan([found.effect[1:], found.sd[1:], found.pvalue[1:]]).all()
    assert "Average marginal effects" in str(found.summary())


def test_the_delta_method(frame):
    fit = sr.ols("y ~ x + I(x**2) + g", frame, cov_type="HC1")
    found = fit.delta(["-x / (2 * I(x**2))", "exp(g[T.c]) = 1"])
    a, b, c = fit.params[names := ["x", "I(x ** 2)", "g[T.c]"]]
    gradient = np.array([[-1 / (2 * b), a / (2 * b**2), 0], [0, 0, np.exp(c)]])
    errors = np.sqrt(np.diag(gradient @ fit.cov_params().loc[names, names].to_numpy() @ gradient.T))
    assert_allclose(found.effect, [-a / (2 * b), np.exp(c)], 1e-13)
    assert_allclose(found.sd, errors, 1e-12)
    assert_allclose(found.tvalue, (found.effect - [0, 1]) / errors, 1e-12)


@pytest.mark.parametrize("name", sorted(PARTIALS.keys() & FUNCTIONS.keys()))
def test_derivatives_are_those_of_finite_differences(name):
    import pyarrow as pa

    arguments = ["x**2 + 1" if "cosh" in name else "x / 2", "x**3 + 0.1"][: FUNCTIONS[name][1]]
    function, x = parse_expression(f"{name}({', '.join(arguments)})"), np.array([0.3, 0.9])

    def at(expression, values):
        return evaluate(expression, {"x": pa.array(values)}, {"x": NUMBER}).floats()

    expected = (at(function, x + 1e-6) - at(function, x - 1e-6)) / 2e-6
    assert_allclose(at(derivative(function, column("x")), x) + 0 * x, expected, 1e-7)


def test_describe_is_that_of_pandas_on_the_rows_of_the_fit(frame):
    rows = frame.assign(x=frame.x.mask(frame.index % 9 == 0) + 1e8, w=frame.w.mask(frame.k == 2))
    formula, options = "n ~ x + np.log(z) + g + w.fillna(1)", {"frequency": "k", "filter": "z < 4"}
    used = rows.loc[rows.index.repeat(rows.k)].query("z < 4").dropna(subset="x")
    used = used.assign(**{"np.log(z)": np.log(used.z), "w.fillna(1)": used.w.fillna(1)})
    expected = used[["n", "x", "z", "np.log(z)", "w", "w.fillna(1)"]].describe()
    for fit in sr.ols(formula, rows, **options), sr.glm(formula, rows, family="poisson", **options):
        pd.testing.assert_frame_equal(fit.describe(), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: sr.ols("y ~ x", d).margins("xx"), "No term has the column 'xx'"),
        (lambda d: sr.ols("y ~ x + floor(x)", d).margins(), "in steps"),
        (lambda d: sr.ols("y ~ x + C(x > 0)", d).margins(), "together with other terms"),
        (lambda d: sr.ols("y ~ k:x | k", d).margins("k"), "among the absorbed effects"),
        (lambda d: sr.glm("n ~ x | firm", d, family="poisson").margins(), "Use the ratios"),
        (lambda d: sr.ols("y ~ x:z | firm", d).margins("x"), "a term of its own"),
        (lambda d: sr.ols("y ~ bs(x, df=3, degree=0)", d).margins(), "in steps"),
        (lambda d: sr.ols("y ~ np.sqrt(n)", d).margins(), "no finite slope"),
        (lambda d: sr.ols("y ~ x", iter([d])).describe(), "second pass"),
        (lambda d: sr.ols("y ~ x", d).delta("x / zz"), "no coefficient 'zz'"),
        (lambda d: sr.ols("y ~ x", d).delta("log(-abs(x))"), "no finite value"),
        (lambda d: sr.ols("y ~ x", d).delta("floor(x)"), "smooth function"),
    ],
)
def test_refusals(frame, call, message):
    with refused(message):
        call(frame)
