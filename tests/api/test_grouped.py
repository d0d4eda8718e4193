import json
import pickle
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose
from statsmodels.api import WLS

import streamreg as sr
from streamreg.presentation.strict_json import to_json
from tests.reference import refused, write, write_split

MEASURES = ("nobs", "df_model", "df_resid", "ssr", "scale", "rsquared", "rsquared_adj")


@pytest.fixture(scope="module")
def frame():
    rng, n = np.random.default_rng(1), 1500
    frame = pd.DataFrame({"x": rng.normal(size=n), "far": 1000 + rng.normal(size=n)})
    frame["zone"] = rng.choice(["south", "north", "east"], n)
    frame["day"] = rng.choice([10**12, 3, 4, 7, 8, 9, -5], n)
    frame["g"], frame["w"] = rng.choice(list("abc"), n), rng.uniform(1.1, 1.9, n)
    frame["count"] = rng.integers(1, 4, n)
    return frame.assign(y=50 + frame.x * (frame.day % 5) + (frame.g == "b") + rng.normal(size=n))


def assert_fits(result, label, formula, rows, weights=None):
    y, x = model_matrix(formula, rows)
    expected = WLS(y, x, weights=rows[weights] if weights else 1.0).fit()
    assert list(result.params.columns) == list(x.columns)
    for name in ("params", "bse", "tvalues", *MEASURES):
        found = getattr(result, name).loc[label]
        assert_allclose(found, getattr(expected, name), rtol=1e-9, atol=1e-14, err_msg=name)
    assert_allclose(result.pvalues.loc[label], expected.pvalues, atol=1e-9)
    limits = result.to_frame(0.1).loc[label, ["ci_lower", "ci_upper"]]
    assert_allclose(limits, expected.conf_int(0.1), rtol=1e-9)


@pytest.mark.parametrize(
    ("formula", "by", "weights"),
    [
        ("y ~ x + far", "day", None),
        ("y ~ x * g", "zone", "w"),
        ("y ~ 0 + x", "zone", None),
        ("y ~ 0 + g + x", ["zone", "day"], "w"),
        ("y ~ 1", "day", None),
    ],
)
def test_each_group_equals_its_own_fit(frame, tmp_path, formula, by, weights):
    result = sr.ols_by(formula, write_split(tmp_path, frame, [5, 700]), by=by, weights=weights)
    groups = frame.groupby(by)
    pd.testing.assert_index_equal(result.params.index, groups.size().index)
    assert (result.status == "ok").all()
    for label, rows in list(groups)[::3]:
        assert_fits(result, label, formula, rows, weights)


def test_frequency_repeats_rows(frame):
    result = sr.ols_by("y ~ x", frame, by="zone", weights="w", frequency="count")
    repeated = frame.loc[frame.index.repeat(frame["count"])].reset_index()
    assert_fits(result, "east", "y ~ x", repeated[repeated.zone == "east"], "w")


def test_accumulators_merge_groups_that_each_lacks(frame):
    parts = [sr.Accumulator("y ~ x", by="zone").update(rows) for _, rows in frame.groupby("zone")]
    result = pickle.loads(pickle.dumps(sum(parts[::-1]).groups()))
    assert_fits(result, "north", "y ~ x", frame[frame.zone == "north"])


def test_many_groups_keep_their_labels():
    rng = np.random.default_rng(2)
    keys = rng.permutation(np.repeat(np.arange(20_000) * 7919, 4))
    x = rng.normal(size=len(keys))
    result = sr.ols_by("y ~ x", {"k": keys, "x": x, "y": 1 + keys * x}, by="k")
    assert_allclose(result.params.x, np.arange(20_000) * 7919, rtol=1e-12, atol=1e-12)
    assert_allclose(result.params.x, result.params.index, rtol=1e-12, atol=1e-12)
    assert len(result.to_frame()) == 40_000
    assert "19,950 groups are not shown" in str(result)


def test_small_and_degenerate_groups_are_marked():
    data = {
        "k": [1, 2, 2, 3, 3, 3, 4, 4, 4, 5, 5, 5, None],
        "x": [1, 1, 2, 1, 2, 3, 0.1, 0.1, 0.1, 1, 2, 3, 1],
        "y": [1, 1, 3, 1, 3, 2, 1, 2, 6, 7, 7, 7, 1],
    }
    result = sr.ols_by("y ~ x", data, by="k")
    assert list(result.status) == ["too few rows"] * 2 + ["ok", "partly estimable", "ok"]
    assert list(result.nobs) == [1, 2, 3, 3, 3]
    nan = np.nan
    assert_allclose(result.params, [[nan, nan], [nan, nan], [1, 0.5], [3, nan], [7, 0]])
    assert_allclose(result.rsquared, [nan, nan, 0.25, 0, nan], atol=1e-15)
    plain = json.loads(to_json(result.to_dict()))
    assert plain["groups"] == {"k": [1, 2, 3, 4, 5]}
    assert (plain["params"]["x"], plain["n_missing"]) == ([None, None, 0.5, None, 0], 1)
    assert "too few rows" in str(result.summary())


@pytest.mark.parametrize(
    ("formula", "absent", "known"),
    [
        ("y ~ g + x", "a", ["x"]),
        ("y ~ g + x", "b", ["Intercept", "g[T.c]", "x"]),
        ("y ~ g * far + x", "a", ["x"]),
        ("y ~ far + far:g", "a", ["Intercept"]),
        ("y ~ 0 + g + x", "a", ["g[b]", "g[c]", "x"]),
    ],
)
def test_a_group_that_lacks_a_level_reports_only_true_names(frame, formula, absent, known):
    rows = frame[(frame.zone != "east") | (frame.g != absent)]
    result = sr.ols_by(formula, rows, by="zone")
    expected = WLS(*model_matrix(formula, rows[rows.zone == "east"])).fit(method="qr")
    assert list(result.params.loc["east"].dropna().index) == known
    assert_allclose(result.params.loc["east", known], expected.params[known], rtol=1e-9)
    assert_allclose(result.bse.loc["east"].dropna(), expected.bse[known], rtol=1e-9)
    assert_allclose(result.scale["east"], expected.scale, rtol=1e-9)
    assert list(result.status) == ["partly estimable", "ok", "ok"]


def test_group_means_far_apart_cost_no_digits():
    rng = np.random.default_rng(3)
    g, x = rng.integers(5, size=30_000), rng.normal(size=30_000)
    y = 1e5 * g + 2 * x + 0.001 * rng.normal(size=len(g))
    result = sr.ols_by("y ~ x", {"g": g, "x": x, "y": y}, by="g")
    residual = np.polyfit(x[g == 4], y[g == 4] - 4e5, 1, full=True)[1]
    assert_allclose(result.ssr[4], residual, rtol=1e-9)


@pytest.mark.parametrize("length", [1, 2, 3, 7, 8, None])
def test_windows_run_along_the_last_key_within_the_others(frame, length):
    frame = frame[(frame.zone != "north") | (frame.day != 4)]
    by_day = sr.ols_by("y ~ x + far", frame, by=["zone", "day"], weights="w")
    result = by_day.rolling(length) if length else by_day.expanding()
    for zone, rows in frame.groupby("zone"):
        days = sorted(set(rows.day))
        for end, day in enumerate(days, 1):
            if end < (length or 1):
                assert result.status[zone, day] == "incomplete window"
                assert result.params.loc[zone, day].isna().all()
            else:
                window = rows[rows.day.isin(days[end - (length or end) : end])]
                assert_fits(result, (zone, day), "y ~ x + far", window, "w")


def test_windows_of_single_rows_forget_an_outlier():
    rng = np.random.default_rng(4)
    days = [date(2024, 1, 1) + timedelta(k) for k in range(60)]
    rows = pd.DataFrame({"day": days, "x": rng.normal(size=60), "y": rng.normal(size=60)})
    rows.loc[3, ["x", "y"]] = 1e40
    result = sr.ols_by("y ~ x", rows, by="day").rolling(10)
    for end in (14, 20, 60):
        assert_fits(result, days[end - 1], "y ~ x", rows[end - 10 : end])
    assert result.to_dict()["groups"]["day"][0] == "2024-01-01"


def test_partition_folders_are_in_numeric_order(frame, tmp_path):
    for month in (9, 10, 11):
        write(tmp_path / f"month={month}" / "part.parquet", frame[month::12])
    result = sr.ols_by("y ~ x", tmp_path, by="month").expanding()
    assert list(map(int, result.params.index)) == [9, 10, 11]
    assert_fits(result, result.params.index[1], "y ~ x", pd.concat([frame[9::12], frame[10::12]]))


def test_timestamps_keep_their_zone(frame):
    hours = pd.Timestamp("2024-03-31", tz="Europe/Paris") + pd.to_timedelta(frame.day % 5, "h")
    result = sr.ols_by("y ~ x", frame.assign(hour=hours), by="hour")
    assert list(result.params.index) == sorted(set(hours))


def test_windows_need_a_length_and_an_order(frame):
    result = sr.ols_by("y ~ x", frame, by="day")
    for length in (0, 2.5, "30D"):
        with refused("whole number of groups"):
            result.rolling(length)
    with refused("windows already"):
        result.rolling(2).expanding()
    with refused("'zone'.* no clear order"):
        sr.ols_by("y ~ x", frame, by=["day", "zone"]).rolling(2)
    months = frame.assign(month=[f"2024-{day % 12 + 1:02}" for day in frame.day])
    assert sr.ols_by("y ~ x", months, by="month").expanding().nobs.iloc[-1] == len(frame)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"cov_type": "HC1"}, r"robust errors \(HC1\)"),
        ("y ~ x", {"cluster": "g"}, "clustered by g"),
        ("y ~ x", {"folds": 3}, "folds"),
        ("y ~ x | g", {}, "bsorbed effects"),
        ("y ~ 1 | x ~ far", {}, "instruments"),
        ("y + far ~ x", {}, "several responses"),
    ],
)
def test_refuses_before_reading(frame, formula, options, message):
    unreadable = frame.assign(x=np.inf)
    with refused(message):
        sr.ols_by(formula, unreadable, by="zone", **options)


def test_a_model_without_groups_has_none(frame):
    with refused("no groups"):
        sr.Accumulator("y ~ x").update(frame).groups()
