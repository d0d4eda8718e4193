"""What folders, names and engines say about their columns."""

from datetime import UTC, date, datetime

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streamreg as sr
from streamreg.errors import StreamregError
from streamreg.sources import open_source
from tests.sources.reading import values, write
from tests.sources.test_opening import ONCE, REPEATABLE


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["2024-01-31", "NULL"], [date(2024, 1, 31), None]),
        (["2024-01-31 09%3A00%3A00.0"], [datetime(2024, 1, 31, 9)]),
        (
            ["2024-01-30", "2024-01-31T09%3A30"],
            [datetime(2024, 1, 30), datetime(2024, 1, 31, 9, 30)],
        ),
        (["2024-01-31 09%3A00%3A00.000000000%2B0200"], [datetime(2024, 1, 31, 7, tzinfo=UTC)]),
        (["2024-01-31", "2024-02-30"], ["2024-01-31", "2024-02-30"]),
        (["2024-01"], ["2024-01"]),
        ([".tmp", "a.crc", ".bak"], [".bak", ".tmp", "a.crc"]),
    ],
)
def test_the_values_of_folders(tmp_path, texts, expected):
    for text in texts:
        write(tmp_path / f"k={text}/a.parquet", x=[1])
    assert values(tmp_path, "k") == expected


def test_a_folder_that_may_be_a_copy_is_refused(tmp_path):
    for folder in ("day=2024-01-31", "day=2024-01-31.tmp"):
        write(tmp_path / folder / "a.parquet", x=[1])
    with pytest.raises(StreamregError, match="sets it aside"):
        open_source(tmp_path)


def test_times_in_folders_are_compared_as_times(tmp_path):
    for hour in ("09", "13"):
        write(tmp_path / f"ts=2023-06-07 {hour}%3A00%3A00/a.parquet", y=np.arange(100.0))
    assert sr.ols("y ~ 1", tmp_path, filter="ts <= '2023-06-07 13:00'").nobs == 200
    assert sr.ols("y ~ 1", tmp_path, filter="ts < '2023-06-07T13:00'").nobs == 100


@pytest.mark.parametrize(
    "key", [["2024-01-01", "2024-01-02"], ["01", "02"], pd.Categorical([1, 2])]
)
def test_pandas_knows_the_type_of_a_key(tmp_path, key):
    frame = pd.DataFrame({"y": [1.0, 4.0], "k": key}).loc[[0, 1, 0, 1]].reset_index(drop=True)
    frame.to_parquet(tmp_path / "t", partition_cols=["k"])
    formula = "y ~ C(k)" if key[0] == "01" else "y ~ k"
    model = sr.Model.create(tmp_path / "m", formula)
    model.update(tmp_path / "t")
    for fit in (sr.ols(formula, tmp_path / "t"), model.result()):
        pd.testing.assert_series_equal(fit.params, sr.ols(formula, frame).params)


def test_a_saved_model_keeps_the_kind_of_a_key(tmp_path):
    for day in (1, 2, 4):
        write(tmp_path / f"t/day=2024-01-0{day}/a.parquet", y=[day, day + 1.0])
    text, trend = (sr.Model.create(tmp_path / name, "y ~ day") for name in "ab")
    text.update({"y": [1.0, 2.0], "day": ["2024-01-01"] * 2}, name="first")
    text.update(tmp_path / "t")
    assert text.result().params.index[-1] == "day[T.2024-01-04]"
    trend.update(tmp_path / "t")
    assert trend.result(cov_type="HC1").params["day"] == pytest.approx(1)
    write(tmp_path / "t/day=unknown/a.parquet", y=[0.0])
    with pytest.raises(StreamregError, match=r"holds text in .*day=unknown.* but dates"):
        trend.update()


@pytest.mark.parametrize("kind", ["date", "timestamp", "timestamptz", "timestamp_ns"])
@pytest.mark.parametrize("value", ["infinity", "-infinity"])
def test_infinite_times_are_refused(tmp_path, kind, value):
    rows = f"(1, '2024-01-01'), (2, '2024-01-03'), (4, '2024-01-04'), (0, NULL), (3, '{value}')"
    relation = duckdb.connect().sql(f"SELECT y, t::{kind} AS t FROM (VALUES {rows}) v(y, t)")
    relation.write_parquet(str(tmp_path / "a.parquet"))
    for data in (relation, tmp_path / "a.parquet"):
        with pytest.raises(StreamregError, match=r"'t' of .* holds an infinite"):
            sr.ols("y ~ t", data)
    assert sr.ols("y ~ t", relation.project("y, CASE WHEN isfinite(t) THEN t END AS t")).nobs == 3


@pytest.mark.parametrize("kind", REPEATABLE | ONCE)
def test_a_name_in_another_case_in_every_kind_of_table(kind):
    make = (REPEATABLE | ONCE)[kind]
    assert "X" in open_source(make()).schema(["X"]).names
    assert values(make(), "X") == values(make(), "x")


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_name_in_another_case_in_files(tmp_path, suffix):
    rng = np.random.default_rng(2)
    frame = pd.DataFrame(rng.random((40, 3)), columns=["revenue", "x", "w"])
    frame["firm"], frame["year"] = 2**60 + np.arange(40) % 4, np.arange(40) // 20
    for year, part in frame.rename(columns=str.upper).groupby("YEAR"):
        (folder := tmp_path / f"YEAR={year}").mkdir()
        getattr(part.drop(columns="YEAR"), f"to_{suffix}")(folder / f"a.{suffix}", index=False)
    options = {"weights": "w", "filter": "year >= 0 and x > 0.1", "cluster": "firm"}
    fit, expected = (sr.ols("revenue ~ x + year | firm", d, **options) for d in (tmp_path, frame))
    pd.testing.assert_series_equal(fit.bse, expected.bse, rtol=1e-9)
    dot = sr.ols("revenue ~ . - FIRM", tmp_path, weights="w")
    assert list(dot.params.index) == ["Intercept", "X", "YEAR"]


def test_a_name_that_two_columns_would_match():
    table = pa.table({"y": [1, 2, 4, 3], "ab": [1, 2, 3, 5], "AB": [1, 0, 0, 2]})
    with pytest.raises(StreamregError, match="has no column 'Ab'"):
        sr.ols("y ~ Ab", table)
    with pytest.raises(StreamregError, match="has no column 'AB'"):
        sr.ols("y ~ ab + AB", [table, table.drop_columns("AB")])
    with pytest.raises(StreamregError, match="has no column 'Y'"):
        sr.ols("y ~ Y", table)


def test_a_format_that_is_not_read_is_named(tmp_path):
    pd.DataFrame({"x": [1]}).to_stata(tmp_path / "a.dta")
    with pytest.raises(StreamregError, match=r"a\.dta is named as a Stata file, a format that"):
        values(tmp_path / "a.dta", "x")
