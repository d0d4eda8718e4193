"""Event studies: the joint test of some periods, and the plot."""

import json

import numpy as np
import pandas as pd
import pyfixest as pf
import pytest
from causaldata import organ_donations
from numpy.testing import assert_allclose

import streamreg as sr
from streamreg.cli import main
from tests.reference import refused, write_split

STUDY = "Rate ~ i(quarter, treated, ref=3) | State + quarter"


@pytest.fixture(scope="module")
def rows():
    """Rates of organ donation by state, as if every third state had changed its rules."""
    rows = organ_donations.load_pandas().data.rename(columns={"Quarter_Num": "quarter"})
    return rows.assign(treated=(pd.factorize(rows.State)[0] % 3 == 0) * 1)


@pytest.fixture(scope="module")
def folder(rows, tmp_path_factory):
    return write_split(tmp_path_factory.mktemp("donors"), rows, [1, 50, 53])


def drawn(fit, **options):
    """The axes, the dots of the estimates and of the references, and the intervals' limits."""
    (ax,) = fit.plot("event", **options).axes
    *_, bars, estimates, references = ax.lines
    limits = bars.get_ydata().reshape(-1, 3)[:, :2]
    return ax, estimates.get_xydata(), references.get_xydata().tolist(), limits


def test_periods_chosen_by_pattern_are_tested_as_by_pyfixest(rows, folder, capsys):
    fit, theirs = sr.ols(STUDY, folder, cluster="State"), pf.feols(STUDY, rows, {"CRV1": "State"})
    assert_allclose(fit.bse, theirs.se(), rtol=1e-6)
    test, expected = (
        fit.f_test(regex="::[12]:"),
        theirs.wald_test(np.eye(5)[:2], distribution="chi2"),
    )
    assert_allclose(test.fvalue * 2, expected.stat, rtol=1e-6)
    assert test.t_tests.restrictions == ["quarter::1:treated = 0", "quarter::2:treated = 0"]
    assert (
        main(["fit", STUDY, str(folder), "--cluster=State", "--test-regex=::[12]:", "--json"]) == 0
    )
    assert_allclose(json.loads(capsys.readouterr().out)["f_test"]["pvalue"], test.pvalue)


def test_a_pattern_passes_over_what_is_not_estimable(rows):
    fit = sr.ols("Rate ~ C(quarter, Treatment(3)):treated | State + quarter", rows)
    assert_allclose(fit.f_test(regex="treated").fvalue, sr.ols(STUDY, rows).fvalue)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regex": "::7"}, "No estimable coefficient matches"),
        ({"regex": "C(quarter"}, "not a regular expression"),
        ({"regex": 3}, "not a regular expression"),
        ({"regex": "::1", "hypothesis": "a"}, "either a hypothesis or regex"),
        ({}, "either a hypothesis or regex"),
    ],
)
def test_refused_patterns(rows, options, message):
    with refused(message):
        sr.ols(STUDY, rows).f_test(**options)


@pytest.mark.parametrize(
    "formula",
    [
        STUDY,
        "Rate ~ C(quarter, Treatment(3)):treated | State + quarter",
        "Rate ~ C(quarter, Treatment(3)) * treated | State",
    ],
)
def test_the_plot_has_time_along_the_bottom_and_the_reference_at_zero(rows, formula):
    ax, estimates, references, limits = drawn(sr.ols(formula, rows))
    expected = sr.ols(STUDY, rows)
    assert_allclose(estimates, np.column_stack([[1, 2, 4, 5, 6], expected.params]))
    assert_allclose(limits, expected.conf_int())
    assert references == [[3, 0]]
    assert ax.get_xlabel() == "quarter (reference: 3)"


def test_a_code_for_the_never_treated_stays_off_the_axis(rows):
    rows = rows.assign(since=np.where(rows.treated, rows.quarter - 4, -1000))
    fit = sr.ols("Rate ~ i(since, ref=[-1, -1000]) | State + quarter", rows)
    ax, estimates, references, _ = drawn(fit)
    assert (estimates[:, 0].tolist(), references) == ([-3, -2, 0, 1, 2], [[-1, 0]])
    assert ax.get_xlim()[0] > -4
    assert ax.get_xlabel() == "since (reference: -1000, -1)"


def test_named_periods_keep_their_declared_order(rows):
    names = rows.Quarter.unique()
    study = "Rate ~ i(Quarter, treated, ref='Q22011') | State + quarter"
    with refused("numbers, times or an ordered category"):
        sr.ols(study, rows).plot("event")
    ordered = rows.assign(Quarter=pd.Categorical(rows.Quarter, names, ordered=True))
    ax, estimates, references, _ = drawn(sr.ols(study, ordered))
    expected = np.column_stack([[0, 1, 3, 4, 5], sr.ols(STUDY, rows).params])
    assert_allclose(sorted(estimates.tolist()), expected)
    assert references == [[2, 0]]
    assert [label.get_text() for label in ax.get_xticklabels()] == list(names[::2])


def test_the_plot_says_what_it_lacks(rows):
    rows = rows.assign(treated=(rows.State == "California") * 1)
    assert "no interval for 5" in drawn(sr.ols(STUDY, rows, cluster="State"))[0].get_title()


def test_one_of_several_terms_is_chosen_by_name(rows):
    rows = rows.assign(other=rows.State.str.len())
    fit = sr.ols("Rate ~ i(quarter, treated, ref=3) + i(quarter, other, ref=3) | State", rows)
    with refused("Name the term"):
        fit.plot("event")
    with refused("Did you mean"):
        fit.plot("event", term="i(quarter, othr, ref=3)")
    with refused("only to the plot 'event'"):
        fit.plot("qq", term="other")
    estimates = drawn(fit, term="i(quarter,other,ref=3)")[1]
    assert_allclose(estimates[:, 1], fit.params.filter(like="other"))


def test_the_report_of_an_event_study_has_the_plot(folder, tmp_path):
    for formula, has_plot in (STUDY, True), ("Rate ~ C(quarter)", False):
        out = tmp_path / f"{has_plot}.html"
        assert main(["report", formula, str(folder), "--out", str(out)]) == 0
        assert ("quarter (reference: " in out.read_text("utf-8")) == has_plot
