"""A formula is fitted as its writer meant it, or refused with advice that keeps the model."""

import re

import numpy as np
import pandas as pd
import pytest

import streamreg as sr
from streamreg.errors import StreamregError
from tests.reference import refused


def panel():
    rng = np.random.default_rng(0)
    unit, year = np.divmod(np.arange(240), 6)
    rows = pd.DataFrame({"unit": unit, "year": year + 1, "treated": (unit % 2).astype(float)})
    rows[["x", "z", "u"]] = rng.normal(size=(240, 3))
    rows["g"], rows["half"] = rng.choice(["a", "b", "c"], 240), unit // 20
    rows["p"], rows["since"] = rows.z + rows.u + 9, rows.year - 2 - unit % 3
    return rows.assign(y=np.sin(unit) + year + 2 * rows.treated * (rows.year > 3) + rows.u / 10)


DATA = panel()


def event_study(rows, base):
    """The effect in each year but `base`, from a dense fit of dummies."""
    years = [year for year in range(1, 7) if year != base]
    events = [(rows.year == year) * rows.treated for year in years]
    dummies = [pd.get_dummies(rows[name]) for name in ("unit", "year")]
    design = np.column_stack([*events, *dummies]).astype(float)
    return np.linalg.lstsq(design, rows.y)[0][:5]


@pytest.mark.parametrize(
    ("formula", "base"),
    [
        ("y ~ C(year, Treatment(3)):treated | unit + year", 3),
        ("y ~ C(unit) + C(year) + treated:C(year, Treatment(3))", 3),
        ("y ~ C(year, Treatment(6)):treated | unit + year", 6),
        ("y ~ C(year):treated | unit + year", 1),
        ("y ~ i(year, treated) | unit + year", 1),
        ("y ~ i(year, treated, ref=3) | unit + year", 3),
        ("y ~ i(year, treated > 0, 3) | unit + year", 3),
        ("y ~ i(year, C(treated), ref=3) | unit + year", 3),
        ("y ~ C(year, Treatment(3)):C(treated) | unit + year", 3),
    ],
)
def test_an_event_study_is_measured_from_its_reference(formula, base):
    params = sr.ols(formula, DATA).params.filter(like="treated").dropna()
    np.testing.assert_allclose(params, event_study(DATA, base), atol=1e-11)


def test_a_baseline_that_nobody_chose_is_named():
    with pytest.warns(sr.StreamregWarning, match=r"measured from 'C\(year\)\[1\]:treated'"):
        sr.ols("y ~ C(year):treated | unit + year", DATA)
    with pytest.warns(sr.StreamregWarning, match=r"measured from .*T.4"):
        sr.ols("y ~ C(since, Treatment(-1)) | unit + year", DATA)
    named = sr.ols("y ~ C(year, Treatment(3)):treated | unit + year", DATA)
    assert not any("measured from" in note for note in named.notes)


def test_the_reference_goes_in_each_group():
    fits = sr.ols_by(
        "y ~ C(year) + I(2 * treated) + C(year, Treatment(3)):treated", DATA, by="half"
    )
    for half, params in fits.params.filter(like=":treated").dropna(axis=1).iterrows():
        np.testing.assert_allclose(params, event_study(DATA[DATA.half == half], 3), atol=1e-11)


def test_the_reference_goes_in_sub_models_and_predictions():
    terms = "C(year, Treatment(3)):treated | unit + year"
    fit = sr.Accumulator(f"y ~ x + {terms}").update(DATA).result(formula=f"y ~ {terms}")
    assert fit.not_estimable == ["C(year, Treatment(3))[3]:treated"]
    plain = sr.ols("y ~ i(year, treated, ref=1) | unit + year", DATA)
    np.testing.assert_allclose(fit.predict(DATA), plain.predict(DATA), atol=1e-10)


def test_a_named_reference_gives_way_to_a_later_total_and_to_nothing_else():
    rows = DATA.assign(one=1.0, size=DATA.g.map({"a": 1.0, "b": 2.0, "c": 7.0}), t=DATA.x + 1e9)
    fit = sr.ols("y ~ 0 + C(g, Treatment('b')) + t + one", rows)
    expected = sr.ols("y ~ C(g, Treatment('b')) + t", rows).params.to_numpy()[[1, 2, 3, 0]]
    np.testing.assert_allclose(fit.params.dropna(), expected, rtol=1e-7)
    assert sr.ols("y ~ 0 + C(g, Treatment('b')) + size", rows).not_estimable == ["size"]


def test_an_event_study_without_controls_needs_two_references():
    with refused(r"'since::4' would be a second one.*ref=\["):
        sr.ols("y ~ i(since, ref=-1) | unit + year", DATA)
    fit = sr.ols("y ~ i(since, ref=[-1, -3]) | unit + year", DATA)
    assert list(fit.params.dropna().index) == [f"since::{k}" for k in (-2, 0, 1, 2, 3, 4)]


@pytest.mark.parametrize(
    "terms",
    [
        *("i(year)", "0 + i(year)", "x + i(g, ref='b') + z", "0 + i(year, ref=2)", "i(g) | unit"),
        *("i(g, x)", "i(year, treated, ref=3) + x | unit + year", "i(year, g, ref=2, ref2='b')"),
    ],
)
def test_indicators_are_those_of_pyfixest(terms):
    theirs = pytest.importorskip("pyfixest").feols(f"y ~ {terms}", DATA, "iid")
    fit = sr.ols(f"y ~ {terms}", DATA)
    assert list(fit.params.index) == list(theirs.coef().index)
    np.testing.assert_allclose([fit.params, fit.bse], [theirs.coef(), theirs.se()], atol=1e-6)


@pytest.mark.parametrize(
    ("formula", "same"),
    [
        ("y ~ x | 1", "y ~ x"),
        ("y ~ x | 0", "y ~ x"),
        ("y ~ x | 1 + g", "y ~ x | g"),
        ("y ~ x | 0 | p ~ z", "y ~ x | p ~ z"),
        ("y ~ x | C(g)^year", "y ~ x | g:year"),
        ("y ~ x | g^{year / 2}", "y ~ x | g^year"),
    ],
)
def test_other_spellings_of_effects(formula, same):
    np.testing.assert_allclose(sr.ols(formula, DATA).bse, sr.ols(same, DATA).bse, rtol=1e-12)


@pytest.mark.parametrize(
    ("formula", "advised"),
    [
        ("y ~ x + p:x | p ~ z", "y ~ x | p + p:x ~ z + z:x"),
        ("y ~ I(p**2) | g | p ~ z", "y ~ 1 | g | p + I(p ** 2) ~ z + I(z**2)"),
        ("y ~ x + np.log(p) + [p ~ z]", "y ~ x | p + np.log(p) ~ z + I(z**2)"),
    ],
)
def test_a_term_built_on_an_endogenous_column_needs_an_instrument(formula, advised):
    with refused(re.escape(repr(advised))):
        sr.ols(formula, DATA)
    assert len(sr.ols(advised, DATA).first_stage_f) == 2


@pytest.mark.parametrize(
    "formula", ["I(y - x) ~ x", "y ~ x | I(p / x) ~ z", "y ~ x | p:x ~ z:x", "y ~ x*g - g"]
)
def test_shared_columns_that_mean_what_they_say(formula):
    assert not sr.ols(formula, DATA).not_estimable


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x | p ~ z + p:x", "'p:x' is computed from the endogenous 'p'"),
        ("y ~ p | np.log(p) ~ z", "would be fitted as exogenous"),
        ("y ~ x + [p ~ z]:g", "inside the brackets"),
        ("y ~ x | 0 ~ z", "no endogenous term"),
        ("y ~ x + p | x + z", "Instruments are written"),
        ("y ~ x | C(unit):year", r"write C\(unit\)\^year. For slopes, write C\(unit\)\[year\]"),
        ("y ~ x | g:z", r"For slopes, write g\[z\]"),
        ("y ~ x | unit - year", r"a\^b"),
        ("y ~ x | poly(z, 2, raw=True)", "belongs among the terms"),
        ("y ~ x | i(g)", "among the terms"),
        ("y ~ x | .", "Name the effects"),
        ("y ~ x - z", r"I\(a - b\)"),
        ("y ~ -x", "no such term"),
        ("y ~ x + x*x", r"I\(x\*\*2\)"),
        ("y ~ i.year", r"C\(year\)"),
        ("y ~ L.x", "need other rows"),
        ("y ~ x + (1 | g)", "Random effects"),
        ("y ~ logit(x)", r"log\(p / \(1 - p\)\)"),
        ("y ~ x + offset(z)", r"I\(y - x\)"),
        ("y ~ i(year, ref=9)", "reference level"),
        ("y ~ i(year, bin=2)", "only options"),
    ],
)
def test_a_formula_that_would_mislead_is_refused(formula, message):
    with refused(message):
        sr.ols(formula, DATA)


def test_absorbing_is_advised_only_where_it_is_the_same_model():
    rows = pd.DataFrame({"firm": np.arange(12_000) // 2}).assign(y=1.0, year=1, g=1)
    with refused(re.escape("'y ~ year | g + C(firm)'")):
        sr.ols("y ~ year + C(firm) | g", rows)
    with pytest.raises(StreamregError, match="limit of 5,000") as refusal:
        sr.ols("y ~ C(firm):year", rows)
    assert "|" not in str(refusal.value)


@pytest.mark.parametrize(
    "condition", ["dose == 0.1", "dose <= 0.1", "dose > 0.1", "dose >= 0.7", "dose in [0.7]"]
)
def test_float32_values_compare_as_they_print(condition, tmp_path):
    rows = DATA.assign(dose=np.repeat([0.1, 0.3, 0.7], 80))
    rows.astype({"dose": "float32"}).to_parquet(tmp_path / "a.parquet", row_group_size=80)
    fit = sr.ols("y ~ 1", tmp_path / "a.parquet", filter=condition)
    assert fit.params.iloc[0] == pytest.approx(rows.query(condition).y.mean(), rel=1e-13)
