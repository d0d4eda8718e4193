import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm

import streamreg as sr
from tests.reference import refused, write_split
from tests.samples import CUTS, FLIGHTS, flights, generated

COLUMNS = ["df", "sum_sq", "F", "PR(>F)"]


def assert_table(table, expected):
    assert sorted(table.index) == sorted(expected.index)
    assert_allclose(table[COLUMNS[:3]], expected.loc[table.index, COLUMNS[:3]], rtol=1e-8)
    assert_allclose(table["PR(>F)"], expected.loc[table.index, "PR(>F)"], rtol=1e-7, atol=1e-250)


# statsmodels moves categories before numbers, so type I is compared where they come first.
@pytest.mark.parametrize(
    ("formula", "types"),
    [("y ~ C(k) + g * z", [1, 2]), ("y ~ 0 + g + x * z", [1, 2]), ("y ~ x + g * C(k) * z", [2])],
)
def test_agrees_with_statsmodels(tmp_path, formula, types):
    fit = sr.ols(formula, write_split(tmp_path, generated(), CUTS))
    for typ in types:
        assert_table(fit.anova(typ).to_frame(), anova_lm(ols(formula, generated()).fit(), typ=typ))


def test_flights():
    frame = flights()[::10]
    fit, expected = sr.ols(FLIGHTS, frame), ols(FLIGHTS, frame).fit()
    for typ in (1, 2):
        assert_table(fit.anova(typ).to_frame(), anova_lm(expected, typ=typ))


@pytest.mark.parametrize(
    ("terms", "suffix", "options"),
    [
        (["x", "g", "z"], "", {"weights": "w", "frequency": "f"}),
        (["x", "g", "z"], " | firm", {}),
        (["x", "z", "total", "q"], "", {}),
        (["region", "C(firm)", "x"], "", {}),
        (["g", "C(gap)", "g:C(gap)"], "", {}),
        (["x", "constant", "z"], "", {}),
    ],
)
def test_sums_of_squares_are_differences_between_fits(terms, suffix, options):
    frame = generated().dropna().astype({"x": "f4", "z": "f4"})
    frame = frame.assign(
        total=frame.x + frame.z,
        region=np.where(frame.firm < 20, "north", "south"),
        gap=np.where(frame.g == "a", 1 + frame.k % 2, frame.k),
        constant=0.1,
    )

    def fit(some):
        return sr.ols(f"y ~ {' + '.join(['1', *some])}{suffix}", frame, **options)

    for at, term in enumerate(terms):
        others = [other for other in terms if term not in other.split(":") and other != term]
        for typ, before in ((1, terms[:at]), (2, others)):
            small, large = fit(before), fit([*before, term])
            row = fit(terms).anova(typ).to_frame().loc[term]
            assert row.df == small.df_resid - large.df_resid
            # Columns that are collinear to within float32 span the same space to within that.
            tolerance = 1e-6 if "total" in terms else 1e-11
            assert row.sum_sq == pytest.approx(small.ssr - large.ssr, abs=tolerance * small.ssr)


def test_an_offset_costs_no_digits():
    frame = generated().assign(t=np.arange(5000) * 1e6)
    near, far = (sr.ols("y ~ x + g * t", frame.assign(t=frame.t + s)) for s in (0, 1.7e15))
    for typ in (1, 2):
        assert_table(far.anova(typ).to_frame(), near.anova(typ).to_frame())


def test_f_follows_the_covariance_and_the_sums_do_not():
    plain = sr.ols("y ~ g + x + z", generated())
    robust = plain.get_robustcov_results(cluster="firm")
    table = robust.anova(2).to_frame()
    test = robust.f_test("g[T.a b], g[T.c]]")
    assert_allclose(table.loc["g", ["F", "PR(>F)"]], [test.fvalue, test.pvalue], rtol=1e-8)
    assert_allclose(table.sum_sq, plain.anova(2).to_frame().sum_sq)
    assert "clustered by firm" in str(robust.anova(2))
    assert robust.anova(1).to_dict()["terms"]["z"]["F"] == pytest.approx(robust.tvalues["z"] ** 2)


def test_refusals():
    with refused("typ is 1 or 2"):
        sr.ols("y ~ x", generated()).anova(3)
    with refused("not valid with instruments"):
        sr.ols("y ~ z | x ~ q", generated()).anova()
