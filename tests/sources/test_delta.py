import json
import sqlite3
import sys
from contextlib import closing
from datetime import UTC, date, datetime

import deltalake
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streamreg as sr
from streamreg.errors import StreamregError
from streamreg.sources import list_roots, open_source
from tests.sources.reading import batches, row_numbers, values


@pytest.fixture
def table(tmp_path):
    rows = pa.table({"x": [1, 2, 3, 4, 5], "g": ["a", "a", "b c/%20", None, "NULL"]})
    deltalake.write_deltalake(tmp_path / "t", rows, partition_by="g")
    deltalake.DeltaTable(tmp_path / "t").delete("x = 1")
    return tmp_path / "t"


@pytest.mark.parametrize("named", ["", "..", "*/*.parquet", "../**/*.parquet"])
def test_live_rows_with_partition_values_from_the_log(table, named):
    found = dict(zip(values(table / named, "x"), values(table / named, "g"), strict=True))
    assert found == {2: "a", 3: "b c/%20", 4: None, 5: "NULL"}
    assert next(list_roots([table / named])).tables == (str(table),)


def test_a_partition_folder_or_its_files(table):
    assert values(table / "g=a", "x") == [2]
    with pytest.raises(StreamregError, match="no live file"):
        open_source(list((table / "g=a").iterdir()))


def test_refused_without_the_extra(table, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(StreamregError, match=r'pip install "\.\[delta\]"'):
        open_source(table)


def test_a_damaged_log_is_refused(table):
    (table / "_delta_log" / f"{1:020}.json").write_text("{")
    with pytest.raises(StreamregError, match="Cannot read the Delta log"):
        open_source(table)


def test_other_writers(shared_data):
    assert sorted(values(shared_data / "writers/delta-removed-files", "value")) == [0, 1, 2, 4]
    found = batches(shared_data / "writers/delta-deletion-vector", "value", batch_rows=3)
    assert [v for b in found for v in b.data[0].to_pylist()] == row_numbers(found) == [*range(1, 9)]


def test_partition_values_have_their_declared_types(tmp_path):
    rng = np.random.default_rng(0)
    times = [datetime(2023, 6, 7 + at % 3, hour) for hour in (9, 13) for at in range(24)]
    rows = pa.table(
        {
            "y": rng.normal(size=48),
            "ts": times,
            "day": [time.date() for time in times],
            "code": ["01", "02"] * 24,
            "flag": [True, False, None] * 16,
        }
    )
    deltalake.write_deltalake(tmp_path, rows, partition_by=["ts", "day", "code", "flag"])
    assert sr.ols("y ~ 1", tmp_path, filter="ts <= '2023-06-09 13:00'").nobs == 48
    assert sr.ols("y ~ 1", tmp_path, filter="flag and code == '01'").nobs == 8
    fit, expected = (sr.ols("y ~ day + C(code)", data).params for data in (tmp_path, rows))
    pd.testing.assert_series_equal(fit, expected, rtol=1e-9)


def test_older_rows_are_null_in_a_column_gained_later(tmp_path):
    old, new = {"y": [1.0, 2.0]}, {"y": [1.0, 3.0, 2.0], "z": [1, 2, 4]}
    deltalake.write_deltalake(tmp_path / "t", pa.table(old))
    model = sr.Model.create(tmp_path / "m", "y ~ 1")
    model.update(tmp_path / "t")
    deltalake.write_deltalake(tmp_path / "t", pa.table(new), mode="append", schema_mode="merge")
    fit = sr.ols("y ~ .", tmp_path / "t")
    assert (fit.nobs, list(fit.params.index)) == (3, ["Intercept", "z"])
    assert sr.ols("y ~ 1", tmp_path / "t", filter="z.isna()").nobs == 2
    changes = model.update()
    assert (len(changes.added), len(changes.replaced)) == (1, 0)


@pytest.mark.parametrize(
    ("stored", "declared", "expected"),
    [
        (pa.array([1], pa.int32()), "double", 1.0),
        (pa.array([date(2024, 1, 2)]), "timestamp_ntz", datetime(2024, 1, 2)),
        # Spark's INT96 timestamps are in UTC, and do not say so.
        (pa.array([datetime(2024, 1, 2)]), "timestamp", datetime(2024, 1, 2, tzinfo=UTC)),
    ],
)
def test_a_widened_column(tmp_path, stored, declared, expected):
    deltalake.write_deltalake(tmp_path, pa.table({"x": stored, "t": [datetime(2024, 1, 1)]}))
    lines = (tmp_path / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    (action,) = (action for action in map(json.loads, lines) if "metaData" in action)
    schema = json.loads(action["metaData"]["schemaString"])
    schema["fields"][0]["type"] = declared
    action["metaData"]["schemaString"] = json.dumps(schema)
    (tmp_path / "_delta_log" / f"{1:020}.json").write_text(json.dumps(action))
    (found,) = values(tmp_path, "x")
    assert (found, type(found)) == (expected, type(expected))


def test_a_saved_model_stores_a_schema_once(tmp_path, monkeypatch):
    monkeypatch.setattr("streamreg.model.reading.FIRST_FILES", 4)  # so that progress is staged
    wide = {f"{at**7:x}_": np.zeros(12) for at in range(600)}
    rows = pa.table({"y": np.arange(12.0), "g": range(12), **wide})
    deltalake.write_deltalake(tmp_path / "t", rows, partition_by="g")
    model = sr.Model.create(tmp_path / "m", "y ~ g")
    model.update(tmp_path / "t")
    model.update({"y": [20.0], "g": [12]}, name="more")
    model.remove("more")
    assert model.result(cov_type="HC1").nobs == 12
    schema = open_source(tmp_path / "t").files[0].schema
    with closing(sqlite3.connect(tmp_path / "m")) as database:
        (stored,) = database.execute("SELECT sum(length(value)) FROM parts").fetchone()
    assert stored < len(schema)
