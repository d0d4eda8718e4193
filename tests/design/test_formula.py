"""Formulas give what formulaic and statsmodels give in memory, or a refusal that says why."""

import numpy as np
import pandas as pd
import pytest

import streamreg as sr
from tests.reference import assert_same, in_memory, merged, refused, split, write_split


def sample(rng, rows=400):
    return pd.DataFrame(
        {
            "y": rng.normal(size=rows),
            "x": rng.uniform(0.5, 3, rows),
            "z": rng.normal(size=rows),
            "u": rng.normal(size=rows),
            "unit price": rng.uniform(1, 2, rows),
            "b": rng.random(rows) < 0.5,
            "k": rng.choice([-1, 2, 10], rows),
            "f": rng.choice([0.5, 2.0], rows),
            "g": rng.choice(["b", "a", "C"], rows),
            "h": pd.Categorical(rng.choice(["u", "v"], rows)),
            "w": rng.uniform(0.1, 5, rows),
        }
    )


DATA = sample(np.random.default_rng(0))

#: Ways to use each column. A random formula takes one of each, so that it has full rank.
SPELLINGS = [
    ["x", "np.log(x)", "log(x)", "I(x**2)", "poly(x, 2, raw=True)", "{1 / x}", "C(x > 2)"],
    ["z", "np.abs(z)", "I(z > 0)", "np.maximum(z, 0)", "I(z * u)", "np.where(z < 0, 1, z)"],
    ["`unit price`", "np.sqrt(`unit price`)", "Q('unit price')", "b", "C(b)"],
    ["C(k)", "k", "C(k, Treatment(2))", "C(k % 2)", "C(f)"],
    ["g", "C(g)", "C(g, Treatment('b'))", "C(g, levels=['b', 'C', 'a'])", "I(g == 'a')"],
    ["h", "C(h, contr.treatment(base='v'))"],
]


def random_formula(rng):
    variables = [rng.choice(spellings) for spellings in SPELLINGS]

    def term():
        a, b, c = rng.permutation(variables)[:3]
        forms = [a, a, f"{a}:{b}", f"{a}*{b}", f"{a}/{b}", f"{a}:{b}:{c}", f"({a} + {b}):{c}"]
        return rng.choice([*forms, f"({a} + {b} + {c})**2", f"{a}*{b} - {b}"])

    terms = " + ".join(term() for _ in range(rng.integers(1, 4)))
    response = rng.choice(["y", "np.exp(y)", "I(y - u)"])
    return f"{response} ~ " + rng.choice([terms, terms, f"0 + {terms}", f"{terms} - 1"])


@pytest.mark.parametrize("seed", range(80))
def test_random_formulas_on_unevenly_split_data(seed, tmp_path):
    rng = np.random.default_rng(seed)
    formula, weights = random_formula(rng), rng.choice([None, None, "w"])
    frame = sample(rng, rng.choice([600, 5000])).sort_values(rng.choice(["g", "k", "x", "u"]))
    frame.loc[rng.random(len(frame)) < 0.02, "y"] = np.nan
    frame = frame.reset_index(drop=True)
    cuts = (len(frame) * rng.random(rng.integers(5)) ** 3).astype(int)
    if seed % 2:
        fit = sr.ols(
            formula, write_split(tmp_path, frame, cuts, row_group_size=250), weights=weights
        )
    else:
        fit = merged(formula, split(frame, cuts), rng, weights=weights).result()
    assert_same(fit, in_memory(formula, frame, weights))


@pytest.mark.parametrize(
    "terms",
    [
        *("1", "x", "0 + x", "1 + z + x", "x + x", "C(g) + x", "0 + C(k) + g", "`unit price` + b"),
        *("-1 + x", "0 + 1 + x", "g:h", "0 + g:h", "g:h + x:g:h", "x %in% g", "(x + g)^2"),
        *("C(np.round(k))", "C(np.floor(x))", "C(k / 2)", "C(I(x > 1) * 1)", "C(k // 3)"),
        *("I((x > 1) & (z < 0))", "I(~b)", "I(g.isin(['a', 'b']))", "x.clip(1, 2)", "pow(x, 3)"),
        "poly(x, degree=2, raw=True):poly(z, 2, raw=True)",
        'I(g   ==   "a") + np.log(`x`)',
    ],
)
def test_each_kind_of_term(terms):
    assert_same(sr.ols(f"y ~ {terms}", DATA), in_memory(f"y ~ {terms}", DATA))


@pytest.mark.parametrize(
    ("formula", "options", "names"),
    [
        ("y ~ .", {}, ["Intercept", "x", "unit price", "w"]),
        ("np.exp(y) ~ 0 + .", {"weights": "w"}, ["x", "unit price"]),
        ("y ~ . - `unit price` + x:w", {}, ["Intercept", "x", "w", "x:w"]),
        (None, {"target": "y"}, ["Intercept", "x", "unit price", "w"]),
        (None, {"target": "y", "features": "w", "intercept": False}, ["w"]),
        (None, {"target": "y", "features": []}, ["Intercept"]),
    ],
)
def test_the_other_columns(formula, options, names):
    fit = sr.ols(formula, DATA[["x", "y", "unit price", "w"]], **options)
    assert list(fit.params.index) == names


AWKWARD = ["a b", "a b c", "a_b", "a-b", "1B", "0", "1", "2020", ".", "Sepal.Length", "yield", "in"]
AWKWARD += ["True", "µ", "μ", "ﬁ", "मूल्य", "it's", 'say "', "a\\", "a~|[(", "#", "np", "I", "__0__"]


@pytest.mark.parametrize("name", AWKWARD)
def test_any_name_works_anywhere_in_backticks(name):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({column: rng.uniform(1, 2, 60) for column in ["y", "x", *AWKWARD]})
    plain = frame[["y", "x", "a b c"]].assign(v=frame[name])
    template = "y ~ {0} + x:{0} + np.log({0} + `a b c`)"
    fit = sr.ols(template.format(f"`{name}`"), frame, filter=f"`{name}` > 1.1")
    expected = sr.ols(template.format("v"), plain, filter="v > 1.1")
    np.testing.assert_array_equal(fit.params, expected.params)
    assert fit.params.index[1] == name
    rest = sr.ols(f"y ~ . - `{name}`", frame).params.index
    assert list(rest) == ["Intercept", "x", *(other for other in AWKWARD if other != name)]


@pytest.mark.parametrize("name", ["Sepal.Length", "yield", "größe", "µ"])
def test_names_that_need_no_backticks(name):
    frame = DATA.rename(columns={"x": name})
    fit = sr.ols(f"y ~ {name} + np.log({name})", frame, filter=f"{name} > 1")
    assert list(fit.params.index) == ["Intercept", name, f"np.log({name})"]
    assert fit.nobs == (DATA.x > 1).sum()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x^2", r"I\(x\*\*2\)"),
        ("y ~ np.log(x)**3", r"I\(np.log\(x\)\*\*3\)"),
        ("y ~ I(x^2)", r"I\(x\*\*2\)"),
        ("y ~ 2*x", r"I\(2 \* x\)"),
        ("y ~ 0:x", "not a term"),
        ("y - z ~ x", r"I\(y - z\)"),
        ("y ~ x > 1", r"inside I\(\)"),
        ("y ~ 'x'", "backticks"),
        ("y ~ x +", "Cannot read"),
        ("y ~ x + y", "is the response"),
        ("y ~ x ~ z", "fullest form"),
        ("y", "needs a response and terms"),
        ("y ~ z - unit_price", "Did you mean 'unit price'"),
        ("y ~ np.logg(x)", "Did you mean 'log'"),
        ("y ~ factor(k)", r"C\(g\)"),
        ("y ~ np.log(g)", "text cannot be used as a number"),
        ("g ~ x", "not one column of numbers"),
        ("y ~ I(x - x.mean())", r"is center\(x\)"),
        ("y ~ C(g, Sum)", "only treatment coding"),
        ("y ~ C(g, Treatment('c'))", "Did you mean 'C'"),
        ("y ~ C(g, levels=['a', 'b'])", "does not list: 'C'"),
        ("y ~ np.log(z)", r"'np.log\(z\)' has no finite value .* row \d+ .*filter"),
    ],
)
def test_refusals_name_the_remedy(formula, message):
    with refused(message):
        sr.ols(formula, DATA)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"formula": "y ~ x", "target": "y"}, "not both"),
        ({"formula": "y ~ x", "intercept": False}, "0 \\+ x"),
        ({"features": ["x"]}, "Give a formula"),
        ({"formula": "y ~ x", "weights": np.ones(400)}, "names columns"),
        ({"formula": "y ~ x", "weight": "w"}, "Did you mean 'weights'"),
        ({"formula": DATA}, "formula comes first"),
    ],
)
def test_arguments_that_do_not_define_a_model(arguments, message):
    with refused(message):
        sr.ols(data=DATA, **arguments)


def test_text_that_is_mostly_numbers_needs_c():
    frame = DATA.assign(code=np.resize(["1", "2", "3.5", "n/a"], len(DATA)))
    with refused(r"'n/a' is not one.*C\(code\)"):
        sr.ols("y ~ code", frame)
    assert_same(sr.ols("y ~ C(code)", frame), in_memory("y ~ C(code)", frame))


def test_an_interaction_with_an_empty_cell_is_not_estimable_there():
    frame = DATA[(DATA.g != "b") | (DATA.h != "v")]
    fit = sr.ols("y ~ g*h", frame)
    assert fit.not_estimable == ["g[T.b]:h[T.v]"]
    cell_means = frame.groupby(["g", "h"]).y.transform("mean")
    assert fit.ssr == pytest.approx(((frame.y - cell_means) ** 2).sum(), rel=1e-12)
