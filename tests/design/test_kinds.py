"""Every flat Parquet type, as a number and as a category, and the parts of dates."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streamreg as sr
from tests.reference import assert_exact, assert_same, exact_fit, in_memory, refused, write

X = np.arange(60) % 7 * 20
Y = np.random.default_rng(0).normal(size=60)
NUMBERS = [pa.from_numpy_dtype(t) for t in ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")]
NUMBERS += [pa.float16(), pa.float32(), pa.float64()]
NUMBERS += [pa.decimal32(9, 2), pa.decimal64(18, 0), pa.decimal128(38, 30), pa.decimal256(60, 4)]
TEXTS = [pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.binary(1)]
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def two_files(folder, first, second):
    """Half of the rows of each column, with the second file's columns in another order."""
    write(folder / "a.parquet", {"y": Y[:30], "x": first[:30]})
    write(folder / "b.parquet", {"x": second[30:], "unused": Y[30:], "y": Y[30:]})
    return folder


@pytest.mark.parametrize("kind", NUMBERS, ids=str)
def test_numbers_are_widened_before_any_arithmetic(tmp_path, kind):
    stored = pa.array(X * 1.0, mask=np.arange(60) == 3).cast(kind)
    folder, frame = two_files(tmp_path, stored, pa.array(X)), pd.DataFrame({"y": Y, "x": X}).drop(3)
    formula = "y ~ x + I(x * x * x) + I((-x) ** 2)"
    assert_same(sr.ols(formula, folder), in_memory(formula, frame))
    means = sr.ols("y ~ 0 + C(x)", folder, filter="x != 20").params
    np.testing.assert_allclose(means, frame.groupby("x").y.mean().drop(20), rtol=1e-13)


@pytest.mark.parametrize("kind", [pa.decimal128(12, 2), pa.decimal256(50, 25)], ids=str)
def test_decimals_are_rounded_once(kind):
    values = [Decimal(int(n) * 987_654 - 7) / 100 for n in X]
    fit = sr.ols("y ~ x", {"y": Y, "x": pa.array(values, kind)})
    assert fit.params.equals(sr.ols("y ~ x", {"y": Y, "x": list(map(float, values))}).params)


@pytest.mark.parametrize("kind", [*TEXTS, pa.dictionary(pa.int8(), pa.string())], ids=str)
def test_text_is_categorical(tmp_path, kind):
    labels = pa.array(["c", "a", None, "b"] * 15)
    folder = two_files(tmp_path, labels.cast(kind), labels)
    frame = pd.DataFrame({"y": Y, "x": labels.to_pylist()}).dropna()
    for data in (folder, {"y": Y, "x": labels.cast(kind)}):
        assert_same(sr.ols("y ~ x", data), in_memory("y ~ x", frame))
        assert sr.ols("y ~ x", data, filter="x != 'a' and x in ['a', 'b', 'c']").nobs == 30


def test_a_dictionary_gives_only_the_levels_in_use():
    frame = pd.DataFrame({"y": Y, "x": pd.Categorical([10, 2] * 30, categories=[99, 10, 2])})
    assert list(sr.ols("y ~ x", frame).params.index) == ["Intercept", "x[T.2]"]


@pytest.mark.parametrize("kind", ["i8", "u8"])
def test_labels_beyond_float64_stay_distinct(kind):
    top = np.iinfo(kind).max
    data = {"y": Y, "x": np.array([top, top - 1, top - 2] * 20, kind)}
    names = [f"C(x)[{top - n}]" for n in (2, 1, 0)]
    assert list(sr.ols("y ~ 0 + C(x)", data).params.index) == names
    assert list(sr.ols("y ~ 0 + C(x % 2)", data).params.index) == ["C(x % 2)[0]", "C(x % 2)[1]"]


def test_wide_decimal_labels_stay_distinct():
    fit = sr.ols("y ~ C(x)", {"y": Y, "x": [Decimal(10**30), Decimal(10**30 + 1)] * 30})
    assert list(fit.params.index) == ["Intercept", f"C(x)[T.{10**30 + 1}]"]


@pytest.mark.parametrize("unit", PER_SECOND)
@pytest.mark.parametrize("kind", [pa.timestamp, pa.duration])
def test_times_are_seconds_in_any_unit(tmp_path, kind, unit):
    seconds = 1_700_000_000 + X
    stored = pa.array(seconds * PER_SECOND[unit], kind(unit))
    folder = two_files(tmp_path, stored, pa.array(seconds * 1000, kind("ms")))
    assert_exact(sr.ols("y ~ x", folder), exact_fit([np.ones(60), seconds], Y))
    assert len(sr.ols("y ~ C(x)", folder).params) == 7


def test_dates_are_days_and_times_of_day_seconds(tmp_path):
    exact, days = exact_fit([np.ones(60), X], Y), pa.array(X, pa.int32()).cast(pa.date32())
    assert_exact(sr.ols("y ~ x", {"y": Y, "x": days.cast(pa.date64())}), exact)
    assert_exact(sr.ols("y ~ x", two_files(tmp_path, days, days)), exact)
    assert sr.ols("y ~ C(x)", tmp_path).params.index[1] == "C(x)[T.1970-01-21]"
    clock = pa.array(X * 10**6, pa.time64("us"))
    assert_exact(sr.ols("y ~ x", two_files(tmp_path, clock.cast(pa.time32("ms")), clock)), exact)


INSTANTS = pd.Series(pd.to_datetime(np.linspace(-1e8, 1.7e9, 600).round(), unit="s", utc=True))


@pytest.mark.parametrize("zone", [None, "UTC", "America/New_York", "Asia/Kolkata", "-03:30"])
@pytest.mark.parametrize("part", ["year", "quarter", "month", "day", "weekday", "hour", "minute"])
def test_parts_of_dates_are_in_the_columns_own_zone(part, zone):
    times, y = INSTANTS.dt.tz_convert(zone), np.sin(np.arange(600))
    data = {"y": y, "pick up": pa.array(INSTANTS).cast(pa.timestamp("ms", zone))}
    means = pd.Series(y).groupby(getattr(times.dt, part.replace("weekday", "day_of_week"))).mean()
    for spelling in (f"`pick up`.dt.{part}", f"{part}(`pick up`)"):
        fit = sr.ols(f"y ~ 0 + C({spelling})", data)
        assert list(fit.params.index) == [f"C({spelling})[{level}]" for level in means.index]
        np.testing.assert_allclose(fit.params, means, atol=1e-14)


def test_a_difference_of_timestamps_keeps_its_nanoseconds():
    start = 1_700_000_000 * 10**9 + np.arange(60)
    data = {"y": Y, "a": start.astype("M8[ns]"), "b": (start + X).astype("M8[ns]")}
    for term in ("I(b - a)", "I((b - a).dt.total_seconds())"):
        assert_exact(sr.ols(f"y ~ {term}", data), exact_fit([np.ones(60), X / 1e9], Y))


def test_instants_compare_across_zones_and_units():
    paris = pa.array(X, pa.timestamp("s", "Europe/Paris"))
    tokyo = pa.array([60_000] * 60, pa.timestamp("ms", "Asia/Tokyo"))
    assert sr.ols("y ~ 1", {"y": Y, "a": paris, "b": tokyo}, filter="a > b").nobs == sum(X > 60)


def test_mixed_zones_are_refused_where_they_matter(tmp_path):
    paris, tokyo, naive = (
        pa.array(X * 3600, pa.timestamp("s", zone)) for zone in ("Europe/Paris", "Asia/Tokyo", None)
    )
    folder = two_files(tmp_path, paris, tokyo)
    assert_exact(sr.ols("y ~ x", folder), exact_fit([np.ones(60), X * 3600], Y))
    with refused("'x' holds timestamps in Asia/Tokyo in .*b.parquet.*Europe/Paris"):
        sr.ols("y ~ x.dt.hour", folder)
    with refused("no time zone"):
        sr.ols("y ~ x", two_files(tmp_path, paris, naive))


@pytest.mark.parametrize("other", [["a"] * 60, X > 50, X.astype("M8[D]")], ids=["text", "?", "day"])
def test_a_column_that_changes_its_kind_is_refused(tmp_path, other):
    with refused("Column 'x' holds .* in .*b.parquet, but numbers"):
        sr.ols("y ~ x", two_files(tmp_path, X, other))


def test_a_nested_column_is_refused_only_when_it_is_used(tmp_path):
    path = write(tmp_path / "a.parquet", {"y": Y, "tags": [[1]] * 60, "x": X})
    assert sr.ols("y ~ x", path).nobs == 60
    with refused("'tags' of .*a.parquet is nested"):
        sr.ols("y ~ .", path)


@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ x | t", {}), ("y ~ x", {"cov_type": "DK", "time": "t", "maxlags": 1})],
)
def test_fractions_of_two_widths_are_not_split_into_levels(tmp_path, formula, options):
    number = np.arange(60)
    for parts, folder in ((12, tmp_path / "months"), (4, tmp_path / "quarters")):
        columns = {"y": np.sin(number), "x": np.cos(3 * number), "t": 2000 + number % 12 / parts}
        write(folder / "a.parquet", columns)
        write(folder / "b.parquet", columns | {"t": columns["t"].astype("f4")})
    with refused(r"'t' labels rows by fractions that are float32 in .*b\.parquet"):
        sr.ols(formula, tmp_path / "months", **options)
    expected = sr.ols(formula, [columns, columns], **options)
    np.testing.assert_allclose(sr.ols(formula, tmp_path / "quarters", **options).bse, expected.bse)
