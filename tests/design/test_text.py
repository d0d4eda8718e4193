"""The Unicode forms of a label are one level. Other near misses are the writer's to settle."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import streamreg as sr
from streamreg.design import arrays, design
from tests.reference import refused

ONE, TWO = "\u00e9t\u00e9", "e\u0301te\u0301"


def labelled(*labels):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(120, 2)), columns=["x", "y"])
    return rows.assign(g=np.repeat(labels, 120 // len(labels)))


MIXED, CLEAN = labelled(TWO, "a", "f", ONE, "z", None), labelled(ONE, "a", "f", ONE, "z", None)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + g", {}),
        (f"y ~ C(g, Treatment('{TWO}'))", {}),
        ("y ~ x | g", {}),
        ("y ~ x", {"cluster": "g"}),
        ("y ~ x", {"by": "g"}),
        *(("y ~ x", {"filter": f"g {test}"}) for test in (f"== '{ONE}'", f"in ['{TWO}']", "> 'g'")),
    ],
)
def test_unicode_forms_are_one_level(formula, options, tmp_path):
    MIXED.to_parquet(tmp_path / "a.parquet", row_group_size=15)
    fitter = sr.ols_by if "by" in options else sr.ols
    fit, clean = (fitter(formula, data, **options) for data in (tmp_path / "a.parquet", CLEAN))
    assert list(fit.bse.index) == list(clean.bse.index)
    np.testing.assert_allclose(fit.bse, clean.bse, rtol=1e-12)


def test_a_prediction_takes_either_form():
    first, second = sr.ols("y ~ g", CLEAN).predict({"g": [ONE, TWO]})
    assert first == second == pytest.approx(CLEAN.y[CLEAN.g == ONE].mean())


@pytest.mark.parametrize(
    ("other", "remedy"),
    [("north", "lower(g)"), ("North ", "strip(g)"), (" NORTH", "strip(lower(g))")],
)
def test_lookalikes_are_refused_with_the_function_that_merges_them(other, remedy):
    rows = labelled("North", other, "South", None)
    with pytest.raises(sr.StreamregError, match=r"write C\(g\)") as refusal:
        sr.ols("y ~ g", rows)
    assert f"write {remedy}." in str(refusal.value)
    clean = sr.ols("y ~ g", labelled("North", "North", "South", None))
    np.testing.assert_allclose(sr.ols(f"y ~ {remedy}", rows).params, clean.params, rtol=1e-12)
    assert len(sr.ols("y ~ C(g)", rows).params) == 3


def test_text_functions_under_pandas_names():
    rows = labelled("North", "north ", "South")
    fit = sr.ols("y ~ strip(g.str.upper())", rows)
    assert fit.params.index[1] == "strip(g.str.upper())[T.SOUTH]"
    assert len(sr.ols("y ~ g.str.lower()", labelled("N", "n", "S")).params) == 2
    assert sr.ols("y ~ x", rows, filter="g.str.lower() in ['north', 'south']").nobs == 80
    with refused("needs a column of text"):
        sr.ols("y ~ lower(x)", rows)


def test_a_model_saved_before_these_rules_opens_with_its_forms_as_one(tmp_path, monkeypatch):
    case = labelled("North", "north", "South").g.sample(frac=1, random_state=0).to_numpy()
    model = sr.Model.create(tmp_path / "m", "y ~ x * g + h")
    with monkeypatch.context() as earlier:
        earlier.setattr(arrays, "are_composed", lambda labels: True)
        earlier.setattr(design, "Design", partial(design.Design, strict=False))
        model.update(MIXED.assign(h=case), name="rows")
    fit = sr.Model.open(tmp_path / "m").result()
    expected = sr.ols("y ~ x * g + C(h)", CLEAN.assign(h=case))
    np.testing.assert_allclose(fit.params, expected.params, rtol=1e-10)
    assert any("write lower(h)" in note for note in fit.notes)


def test_effects_and_groups_keep_lookalikes_apart_and_say_so():
    rows = labelled("aB", "Ab", "c")
    with pytest.warns(sr.StreamregWarning, match="'aB'.*kept apart"):
        fit = sr.ols("y ~ x | g", rows)
    marked = sr.ols("y ~ x | C(g)", rows)
    assert fit.df_resid == marked.df_resid == 116
    assert not any("alike" in note for note in marked.notes)
    assert any("alike" in note for note in sr.ols_by("y ~ x", rows, by="g").notes)
    assert sr.ols("y ~ x | lower(g)", rows).df_resid == 117


def test_a_lookalike_in_a_later_update_loses_nothing():
    first, later = labelled("North", "South"), labelled("north")
    total = sr.Accumulator("y ~ g").update(first).update(later)
    with refused("almost alike"):
        total.result()
    expected = sr.ols("y ~ C(g)", pd.concat([first, later], ignore_index=True))
    np.testing.assert_allclose(total.result(formula="y ~ C(g)").params, expected.params)
