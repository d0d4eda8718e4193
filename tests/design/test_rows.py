"""Which rows count, and how much: filters, missing values, weights and frequencies."""

import random
from datetime import UTC, date, datetime

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streamreg as sr
from streamreg.design.expression import parse_expression
from streamreg.design.pruning import may_match
from streamreg.sources.base import Bounds
from tests.reference import assert_same, in_memory, refused, write, write_split

ROWS = 240


def sorted_table():
    """Columns that rise with the row, so that row groups have bounds worth using."""
    rng, steps = np.random.default_rng(0), np.arange(ROWS)

    def column(values, kind=None):
        array = pa.array(values, mask=rng.random(ROWS) < 0.15)
        return array.cast(kind or array.type)

    hours = np.datetime64("2024-03-29T00", "s") + steps * np.timedelta64(30, "m")
    return pa.table(
        {
            "y": rng.normal(size=ROWS),
            "x": column(np.where(rng.random(ROWS) < 0.1, np.nan, steps // 30 / 2)),
            "k": column(steps // 40 - 2, pa.int16()),
            "id": column(2**62 + steps // 50),
            "u": column(np.uint64(2**63 - 2) + (steps // 50).astype("u8")),
            "price": column(steps // 60 / 10, pa.decimal128(9, 2)),
            "g": column(np.array(["B", "a", "a b", "é"])[steps // 60]),
            "b": column(steps > 100),
            "d": column(hours.astype("M8[D]")),
            "t": column(hours, pa.timestamp("ns")),
            "tz": column(hours, pa.timestamp("ms", "Asia/Tokyo")),
        }
    )


TIMES = ["'2024-03-30'", "'2024-03-31 06:00:00'", "'2024-04-02'"]
CONSTANTS = {
    "x": ["0", "1.5", "3.5", "-1"],
    "k": ["-2", "0", "0.5", "3", "70000"],
    "id": [str(2**62 + n) for n in (0, 1, 4)],
    "id % 10": ["4", "5", "6"],
    "u": ["-1", *(str(2**63 + n) for n in (-1, 0, 1))],
    "price": ["0.1", "0.3", "0"],
    "k + x": ["0", "2.5"],
    "g": ["'a'", "'a b'", "'é'", "'ab'"],
    "b": ["True", "False"],
    "d": TIMES[::2],
    "t": TIMES,
    "tz": TIMES,
}


def random_condition(rng, depth=2):
    """Text that means the same in Python and, but for ``is None``, in SQL."""
    if depth and rng.random() < 0.6:
        a, b = (random_condition(rng, depth - 1) for _ in range(2))
        return rng.choice([f"({a} and {b})", f"({a} or {b})", f"(not {a})"])
    name = rng.choice(list(CONSTANTS))
    a, b = rng.choices(CONSTANTS[name], k=2)
    test = rng.choice(["<", "<=", "==", "!=", ">", ">="])
    forms = [
        f"{name} {test} {a}",
        f"{a} {test} {name}",
        f"{name} {rng.choice(['', 'not'])} in ({a}, {b})",
    ]
    return f"({rng.choice([*forms, *forms, f'{name} is None', f'{name} is not None'])})"


def test_filters_choose_the_rows_that_sql_does_with_and_without_pruning(tmp_path):
    table, rng = sorted_table(), random.Random(0)
    folder = write_split(tmp_path, table, [90], row_group_size=20)
    database = duckdb.connect()
    database.register("stored", table)
    database.sql("set TimeZone = 'Asia/Tokyo'")
    database.sql("create table t as select * replace (nullif(x, 'nan') as x) from stored")
    for _ in range(120):
        condition = random_condition(rng)
        query = f"select count(*), sum(y) from t where {condition.replace('None', 'null')}"
        [(count, total)] = database.sql(query).fetchall()
        for data in (table, folder):
            accumulator = sr.Accumulator("y ~ 1", filter=condition).update(data, scheduler="sync")
            assert accumulator.n == count, condition
            assert not count or accumulator.sum_x == pytest.approx(total, abs=1e-11), condition


@pytest.mark.parametrize(
    ("condition", "same"),
    [
        ("'0001-01-01' < t < '9999-12-31'", "t is not None"),
        ("x.isnull() | g.isin(['a'])", "x is None or g == 'a'"),
        ("np.isfinite(1 / x)", "x != 0"),
        ("~(k > 0) &\n b", "k <= 0 and b == True"),
        ("tz >= '2024-03-31T00:00Z'", "tz >= '2024-03-31 09:00'"),
    ],
)
def test_other_spellings_of_a_filter(condition, same):
    fit, expected = (sr.ols("y ~ 1", sorted_table(), filter=text) for text in (condition, same))
    assert (fit.nobs, fit.ssr) == (expected.nobs, expected.ssr)


@pytest.mark.parametrize(
    ("condition", "low", "high", "possible"),
    [
        ("x > 5", 0, 5, False),
        ("5 <= x", 0, 5, True),
        ("x != 5", 5, 5, False),
        ("x in [1, 9]", 2, 8, False),
        ("x not in [2]", 2, 2, False),
        ("x < 0 or x > 9", 0, 9, False),
        ("other > 0 and 1 < x < 2", 2, 9, False),
        ("other > 0 or x < 2", 2, 9, True),
        ("x == 'b'", "c", "d", False),
        ("x == 'b'", 1, 2, True),
        ("x == 'b'", date(2024, 1, 1), date(2024, 1, 2), True),
        ("x >= '2024-02-01'", date(2024, 1, 1), date(2024, 1, 31), False),
        ("x >= '2024-02-01'", *[datetime(2024, 1, 31, 20, tzinfo=UTC)] * 2, True),
        ("x >= '2024-02-01'", *[datetime(2024, 1, 30, 20, tzinfo=UTC)] * 2, False),
    ],
)
def test_bounds_rule_rows_out(condition, low, high, possible):
    assert may_match(parse_expression(condition), {"x": Bounds(low, high)}) == possible


def test_a_partition_that_cannot_match_is_not_read(tmp_path):
    write(tmp_path / "year=2023" / "a.parquet", {"y": [1.0, 2, 6]})
    write(tmp_path / "year=2024" / "a.parquet", {"y": [1.0]}).write_bytes(b"PAR1 cut short")
    assert sr.ols("y ~ 1", tmp_path, filter="year < 2024").params["Intercept"] == 3


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("x = 1", "Compare with =="),
        ("x > 0 AND k > 0", "join with and"),
        ("x > 0 # and k > 0", "not an expression"),
        ("x > 0) or (k > 0", "not an expression"),
        ("g == 'it''s'", "not an expression"),
        ("x > 0 & k > 0", "parentheses"),
        ("x", "a condition is needed"),
        ("x == None", "is None"),
        ("g == a", "no column 'a'"),
        ('"g" == "a" or x > 0', "names no column"),
        ("g > 1", "cannot be compared with text"),
        ("k == '1'", "cannot be compared with text"),
        ("d > 2024-10-10", "in quotes"),
        ("t > 2024", "in quotes"),
        ("t > 'March'", "not a time"),
        ("t > '2024-03-30T00:00Z'", "has a time zone"),
        ("t > tz", "only one of its timestamps"),
        ("x > 100", "no usable rows.*filter"),
    ],
)
def test_filters_that_are_refused(condition, message):
    with refused(message):
        sr.ols("y ~ 1", sorted_table(), filter=condition)


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    columns = {"y": rng.normal(size=90), "x": rng.normal(size=90), "w": rng.uniform(0.1, 9, 90)}
    return pd.DataFrame(columns).assign(g=list("abc") * 30, count=rng.integers(4, size=90))


def test_rows_that_a_filter_leaves_out_may_hold_anything(frame):
    frame.loc[:5, ["x", "w", "g"]] = [-np.inf, -1, "rare"]
    frame.loc[6, "y"] = np.nan
    formula = "y ~ np.log(x) + g"
    fit = sr.ols(formula, frame, weights="w", filter="x > 0 and y is not None")
    assert_same(fit, in_memory(formula, frame[frame.x > 0], "w"))
    assert fit.n_missing == 0


def test_missing_values_are_left_out_and_counted_by_column(frame):
    frame.loc[[1, 2], "x"] = frame.loc[[2, 3], "g"] = frame.loc[[4], "w"] = np.nan
    frame["unused"] = np.nan
    fit = sr.ols("y ~ I(x > 0) + g", frame, weights="w")
    assert_same(fit, in_memory("y ~ I(x > 0) + g", frame.drop([1, 2, 3, 4]), "w"))
    assert (fit.n_missing, fit.missing) == (4, {"x": 2, "g": 2, "w": 1})
    assert "4 (g 2, w 1, x 2)" in str(fit.summary())


@pytest.mark.parametrize("terms", ["x", "x + g", "x:g", "I(x > 0)", "x + I(x > 0)", "C(x > 0)"])
def test_nan_is_missing_as_null_is(frame, terms):
    table = pa.table(frame).set_column(1, "x", pa.array(np.r_[np.nan, frame.x[1:]]))
    assert table["x"].null_count == 0
    assert_same(sr.ols(f"y ~ {terms}", table), in_memory(f"y ~ {terms}", frame[1:]))


@pytest.mark.parametrize("weights", [None, "w"])
def test_frequency_repeats_rows(frame, weights):
    fit = sr.ols("y ~ x*g", frame, frequency="count", weights=weights)
    repeated = frame.loc[frame.index.repeat(frame["count"])].reset_index(drop=True)
    expected = in_memory("y ~ x*g", repeated, weights)
    assert_same(fit, expected)
    assert fit.llf == pytest.approx(expected.llf, rel=1e-12)


@pytest.mark.parametrize(
    ("option", "value"),
    [("weights", -1), ("weights", np.inf), ("frequency", -1), ("frequency", 1.5)],
)
def test_a_bad_weight_is_refused_with_its_row_and_file(frame, tmp_path, option, value):
    frame["w"] = np.where(frame.index == 52, value, 1.0)
    with refused(rf"'w' is {float(value)} in row 3 of .*part-1.parquet"):
        sr.ols("y ~ x", write_split(tmp_path, frame, [50]), **{option: "w"})


@pytest.mark.parametrize("name", ["x", "y"])
def test_infinity_is_refused_with_its_row_and_file(frame, tmp_path, name):
    frame.loc[52, name] = np.inf
    with refused(rf"'{name}' has no finite value \(inf\) in row 3 of .*part-1.parquet.*filter"):
        sr.ols("y ~ x + g", write_split(tmp_path, frame, [50]))


@pytest.mark.parametrize("scale", [1e200, 1e-150, 1e-200])
def test_values_whose_squares_leave_float64_are_refused(frame, scale):
    with refused("'x'.*Rescale"):
        sr.ols("y ~ x", frame.assign(x=frame.x * scale))
