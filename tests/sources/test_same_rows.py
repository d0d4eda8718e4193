"""The same rows give the same fit, whichever library wrote them and however it laid them out.

A random table has a column `k` of some type. Where a format holds that type, fits and filters must
equal those on the table in memory. Elsewhere they must be right for what was stored, or refused.
"""

import operator
import zlib
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import deltalake
import duckdb
import fastparquet
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import streamreg as sr
from streamreg.errors import StreamregError
from tests.sources.iceberg import create_table

SEEDS = range(1)
ROWS, GROUP = 48, 12
HOURS = [datetime(2023, 12, 31, 21) + timedelta(hours=hours) for hours in (0, 2, 3.5, 12, 300)]
WORDS = ["none", "Low", "mid dle", "é/ü", "high"]

#: For each name, a type and some values of it.
TYPES = {
    "int8": (pa.int8(), [-128, -1, 2, 10, 127]),
    "int64": (pa.int64(), [-(2**40), -3, 0, 9, 10]),
    "uint32": (pa.uint32(), [0, 7, 10, 2**31, 2**32 - 1]),
    "float32": (pa.float32(), [-2.5, 0.0, 0.125, 9.0, 10.5]),
    "float64": (pa.float64(), [-1e3, -0.1, 1e-7, 2.0, 10.3]),
    "decimal": (
        pa.decimal128(9, 2),
        [Decimal(text) for text in ("-1.25", "0.10", "9.00", "10.55")],
    ),
    "boolean": (pa.bool_(), [False, True]),
    "text": (pa.string(), WORDS),
    "date": (pa.date32(), [date(1969, 12, 31), date(2023, 9, 1), date(2023, 10, 1), date.max]),
    "timestamp": (pa.timestamp("us"), HOURS),
    "nanoseconds": (pa.timestamp("ns"), HOURS),
    "utc": (pa.timestamp("us", "UTC"), [time.replace(tzinfo=UTC) for time in HOURS]),
    "zoned": (pa.timestamp("ms", "Asia/Tokyo"), [time.replace(tzinfo=UTC) for time in HOURS]),
    "ordered": (pa.dictionary(pa.int8(), pa.string(), ordered=True), WORDS),
}


def by_pandas(table, path, keys):
    table.to_pandas(integer_object_nulls=True).to_parquet(
        path, partition_cols=keys or None, row_group_size=GROUP
    )


def by_pyarrow(table, path, keys):
    options = {"partitioning": keys, "partitioning_flavor": "hive"} if keys else {}
    ds.write_dataset(table, path, format="parquet", max_rows_per_group=GROUP, **options)


def by_polars(table, path, keys):
    frame = pl.from_arrow(plain(table))
    if pa.types.is_dictionary(table["k"].type):
        frame = frame.cast({"k": pl.Enum(table["k"].chunk(0).dictionary.to_pylist())})
    frame.write_parquet(path, partition_by=keys or None, row_group_size=GROUP)


def by_duckdb(table, path, keys):
    duckdb.connect().from_arrow(table).write_parquet(str(path), partition_by=keys or None)


def by_fastparquet(table, path, keys):
    nullable = {
        pa.int8(): "Int8",
        pa.int64(): "Int64",
        pa.uint32(): "UInt32",
        pa.bool_(): "boolean",
    }
    dtypes = {kind: pd.api.types.pandas_dtype(name) for kind, name in nullable.items()}
    frame = table.to_pandas(types_mapper=dtypes.get, date_as_object=False)
    options = {"file_scheme": "hive", "partition_on": keys, "stats": True}
    fastparquet.write(str(path), frame, row_group_offsets=2 * GROUP, **options)


def by_delta(table, path, keys):
    deltalake.write_deltalake(path, plain(table), partition_by=keys or None)


def by_iceberg(table, path, keys):
    create_table(path, plain(table), keys)
    return path / "db/t"


def by_csv(table, path, keys):
    options = {"partitioning": keys, "partitioning_flavor": "hive"} if keys else {}
    ds.write_dataset(plain(table), path, format="csv", **options)


#: The types that each writer turns into another, and those that it cannot write at all.
WRITERS = {
    by_pandas: (set(), set()),
    by_pyarrow: (set(), set()),
    by_polars: (set(), set()),
    by_duckdb: ({"ordered", "zoned"}, set()),
    by_fastparquet: ({"date", "zoned"}, {"decimal"}),
    by_delta: ({"ordered", "zoned"}, {"uint32"}),
    by_iceberg: ({"ordered"}, {"uint32", "zoned", "nanoseconds"}),
    by_csv: ({"ordered", "zoned"}, set()),
}
#: What the name of a folder does not say. The logs of Delta and Iceberg say it in its place.
LOST_IN_FOLDERS = {"boolean", "ordered", "zoned"}


def plain(table):
    """With categories as the text that a format without them stores."""
    is_coded = pa.types.is_dictionary(table["k"].type)
    return table.set_column(2, "k", table["k"].cast(pa.string())) if is_coded else table


def draw(rng, name, with_nulls):
    """A table, sorted so that statistics prune, and its levels from least to greatest."""
    kind, levels = TYPES[name]
    levels = list(rng.permutation(levels)) if name == "ordered" else sorted(levels)
    codes = np.sort(np.r_[range(len(levels)), rng.integers(len(levels), size=ROWS - len(levels))])
    missing = with_nulls & (rng.random(ROWS) < 0.15) & (np.diff(codes, prepend=-1) == 0)
    indices = pa.array(codes, pa.int8(), mask=missing)
    if name == "ordered":
        k = pa.DictionaryArray.from_arrays(indices, pa.array(map(str, levels)), ordered=True)
    else:
        k = pa.array(levels, kind).take(indices)
    x, noise = rng.standard_normal((2, ROWS))
    return pa.table({"y": codes + x + noise, "x": x, "k": k}), levels


def literal(value):
    return repr(str(value)) if isinstance(value, str | date) else str(value)


def outcome(formula, data, **options):
    try:
        return sr.ols(formula, data, **options)
    except StreamregError:
        return None


def same_rows(fit, expected):
    return fit.nobs == expected.nobs and fit.ssr == pytest.approx(expected.ssr, rel=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("writer", "name"),
    [(writer, name) for writer in WRITERS for name in TYPES if name not in WRITERS[writer][1]],
)
def test_same_rows_same_fit(tmp_path, writer, name, seed):
    lot = zlib.crc32(f"{writer.__name__} {name}".encode())
    rng, keys = np.random.default_rng([lot, seed]), ["k"] if (lot + seed) % 2 else []
    # fastparquet drops the rows whose key is missing.
    table, levels = draw(rng, name, rng.random() < 0.7 and not (keys and writer is by_fastparquet))
    data = writer(table, tmp_path / "t", keys) or tmp_path / "t"
    in_folders = keys and writer not in (by_delta, by_iceberg)
    is_kept = name not in WRITERS[writer][0] | (LOST_IN_FOLDERS if in_folders else set())

    for formula in ("y ~ x + k", "y ~ x + C(k)", "y ~ x | k"):
        fit, expected = outcome(formula, data), sr.ols(formula, table)
        assert same_rows(fit, expected) if fit else not is_kept, formula
        if is_kept:
            np.testing.assert_allclose(fit.params, expected.params, rtol=1e-8, err_msg=formula)

    tests = {"==": operator.eq, "!=": operator.ne, "<=": operator.le, ">": operator.gt}
    for symbol, test in tests.items():
        level = levels[rng.integers(len(levels) - 1)]
        condition = f"k {symbol} {literal(level)}"
        orders = [levels] if is_kept or name != "ordered" else [levels, sorted(levels)]
        answers = [
            [
                k is not None and test(order.index(k), order.index(level))
                for k in table["k"].to_pylist()
            ]
            for order in orders
        ]
        try:
            found = sr.Accumulator("y ~ 1", filter=condition).update(data)
        except StreamregError:
            assert not is_kept, condition
            continue
        y = table["y"].to_numpy()
        expected = [(sum(mask), pytest.approx(y[mask].sum())) for mask in answers]
        assert (found.n, found.sum_x if found.n else 0) in expected, condition
