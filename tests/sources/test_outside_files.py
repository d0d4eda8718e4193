"""Files that other programs wrote give what pyarrow or DuckDB reads from them."""

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyarrow import types

import streamreg as sr
from tests.reference import assert_same, in_memory, refused


def check_column(path, name, column):
    """A number gives its mean, text its count, and a nested column a refusal."""
    kind = column.type.storage_type if hasattr(column.type, "storage_type") else column.type
    quoted = f"`{name}`"
    if types.is_nested(kind):
        with refused(f"{name!r} of .* is nested"):
            sr.ols(f"{quoted} ~ 1", path)
    elif any(
        is_a(kind)
        for is_a in (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean)
    ):
        values = np.array(column.to_pylist(), float)
        values = values[np.abs(values) < 1e100]
        held = sr.Accumulator(f"{quoted} ~ 1", filter=f"abs({quoted}) < 1e100").update(path)
        assert held.n == len(values)
        assert not held.n or held.sum_x2 == pytest.approx(values @ values, rel=1e-12)
    else:
        count = len(column) - column.null_count
        held = sr.Accumulator(f"I({quoted} == {quoted}) ~ 1").update(path)
        assert held.n == count
        if 0 < count < 1500 and not types.is_temporal(kind):
            groups = sr.ols_by(f"I({quoted} == {quoted}) ~ 1", path, by=name)
            assert len(groups) == pc.count_distinct(column.cast(kind).cast(pa.binary())).as_py()


def test_every_column_of_the_parquet_projects_files(shared_data):
    paths = [*shared_data.glob("parquet-testing/*.parquet"), *shared_data.glob("writers/duckdb/*")]
    assert len(paths) > 60
    faults = []
    for path in sorted(paths):
        if "corrupt-checksum" not in path.name:
            table = pq.ParquetFile(path, coerce_int96_timestamp_unit="us").read()
            for name in table.column_names:
                try:
                    check_column(path, name, table[name])
                except Exception as error:
                    faults.append(f"{path.name}, {name}: {error!r}")
    assert not faults, "\n".join(faults)


def test_corrupt_pages_are_refused(shared_data):
    paths = list(shared_data.glob("parquet-testing/*corrupt-checksum*"))
    assert len(paths) == 2
    for path in paths:
        first, second = pq.read_schema(path).names
        with refused(f"{path.name} is truncated, corrupt"):
            sr.ols(f"{first} ~ C({second} == {second})", path)


def test_the_published_values_of_a_delta_encoded_file(shared_data):
    folder = shared_data / "parquet-testing"
    stored, published = folder / "delta_binary_packed.parquet", "delta_binary_packed_expect.csv"
    formula = "bitwidth64 ~ bitwidth1 + bitwidth33 + int_value"
    assert sr.ols(formula, stored).params.equals(sr.ols(formula, folder / published).params)


def test_delta_tables_give_live_rows(shared_data):
    held = sr.Accumulator("value ~ 1").update(shared_data / "writers/delta-removed-files")
    assert (held.n, held.sum_x, held.sum_x2) == (4, 7, 21)
    held = sr.Accumulator("value ~ 1").update(shared_data / "writers/delta-deletion-vector")
    assert (held.n, held.sum_x, held.sum_x2) == (8, 36, 204)


def test_spark_partitions(shared_data):
    folder, formula = shared_data / "writers/spark-hive-partitioned", "num ~ cat + catnum"
    frame = duckdb.connect().read_parquet(f"{folder}/*/*/*.parquet", hive_partitioning=True).df()
    assert len(frame) == 2000
    assert_same(sr.ols(formula, folder), in_memory(formula, frame))


def test_a_column_that_only_one_file_has(shared_data):
    folder = shared_data / "writers/iceberg-schema-evolution"
    assert sr.ols("age ~ 1", folder).nobs == 6
    with refused("parquet has no column 'email'"):
        sr.ols("age ~ email", folder)


def test_taxi_trips_with_their_timestamps(shared_data):
    path = shared_data / "writers/nyc-taxi/sample.parquet"
    start, end = "tpep_pickup_datetime", "tpep_dropoff_datetime"
    terms = f"trip_distance + I(({end} - {start}).dt.total_seconds()) + C({start}.dt.hour)"
    fit = sr.ols(f"fare_amount ~ {terms}", path)
    assert fit.nobs == 10_000
    assert_same(fit, in_memory(f"fare_amount ~ {terms}", pd.read_parquet(path)))


def test_r_factors(shared_data):
    folder = shared_data / "writers/r-arrow-mtcars"
    frame = pd.read_parquet(folder / "factor.parquet").astype({"fac": str})
    fit = sr.ols("mpg ~ wt + fac", folder / "factor.parquet")
    assert_same(fit, in_memory("mpg ~ wt + fac", frame))
    with refused("mtcars-arrow.parquet has no column 'large'"):
        sr.ols("mpg ~ wt + large", folder)
