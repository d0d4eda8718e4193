"""Kinds of input on which regression and Parquet tools have given wrong answers."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamreg as sr
from tests.reference import (
    assert_exact,
    assert_same,
    exact_fit,
    in_memory,
    indicators,
    refused,
    write,
    write_split,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def frame(rng):
    x, g = rng.uniform(1, 5, 30), np.array(list("abc") * 10)
    return pd.DataFrame({"y": 9 + x + rng.normal(size=30), "x": x, "g": g})


def test_a_huge_offset_in_a_term(rng, tmp_path):
    i = np.arange(1000)
    y = 3 + 0.5 * i + rng.normal(size=1000)
    fit = sr.ols("y ~ t", write_split(tmp_path, {"y": y, "t": 1.7e15 + 1e6 * i}, [1, 300, 900]))
    moved = exact_fit([np.ones(1000), 1e6 * i], y)
    found = fit.params["t"], fit.bse["t"], fit.rsquared
    np.testing.assert_allclose(found, (moved.params[1], moved.bse[1], moved.rsquared), rtol=1e-14)


def test_a_huge_offset_in_the_response_and_a_constant_column(rng, tmp_path):
    x = rng.normal(size=5000)
    y = 1e9 + 2 * x + 0.001 * rng.normal(size=5000)
    data = {"y": y, "fixed": np.full(5000, 0.1), "x": x}
    fit = sr.ols("y ~ fixed + x", write_split(tmp_path, data, [7, 3100]))
    assert fit.not_estimable == ["fixed"]
    assert fit.scale == pytest.approx(exact_fit([np.ones(5000), x], y).scale, rel=1e-13)


@pytest.mark.parametrize("levels", [3, 12])
def test_huge_effects_of_levels(rng, tmp_path, levels):
    g, xs = rng.integers(levels, size=9000), rng.normal(size=(5, 9000))
    y = 1e5 * g + 2 * xs[0] + 0.001 * rng.normal(size=9000)
    folder = write_split(tmp_path, {"y": y, "g": g} | dict(zip("abcde", xs, strict=True)), [40])
    exact = exact_fit([np.ones(9000), *xs, *indicators(g)], y)
    assert_exact(sr.ols("y ~ a + b + c + d + e + C(g)", folder), exact)


@pytest.mark.parametrize("extra", [[], ["size"]])
def test_weighted_levels_that_others_determine(rng, tmp_path, extra):
    town, (x, y), w = rng.integers(8, size=20_000), rng.normal(size=(2, 20_000)), rng.random(20_000)
    data = {"y": y, "x": x, "w": w, "town": town, "north": town // 4, "size": 0.1 * town}
    formula = " + ".join(["y ~ x + C(town) + C(north)", *extra])
    fit = sr.ols(formula, write_split(tmp_path, data, [9000]), weights="w")
    assert fit.not_estimable == ["C(north)[T.1]", *extra]
    plain = in_memory("y ~ x + C(town)", pd.DataFrame(data), weights="w")
    np.testing.assert_allclose(fit.bse.dropna(), plain.bse[fit.bse.dropna().index], rtol=1e-12)


@pytest.mark.parametrize("slip", ["café", "Café.", "Café "])
def test_levels_that_are_spelt_almost_alike_are_named(frame, slip):
    frame["g"] = frame["g"].replace({"a": "Café"})
    assert not any("alike" in note for note in sr.ols("y ~ g", frame).summary().notes)
    frame.loc[0, "g"] = slip
    with pytest.raises(sr.StreamregError, match="alike") as refusal:
        sr.ols("y ~ g", frame)
    assert repr(slip) in str(refusal.value)
    assert "'b'" not in str(refusal.value)


def test_a_float32_sum_is_not_estimable(rng):
    a, b, y = rng.normal(size=(3, 5000)).astype("f4")
    fit = sr.ols("y ~ a + b + total", {"y": y, "a": a, "b": b, "total": a + b})
    assert fit.not_estimable == ["total"]
    np.testing.assert_allclose(fit.params[:3], exact_fit([np.ones(5000), a, b], y).params)


def test_a_constant_term_returns_once_it_varies(frame):
    frame["b"] = np.where(frame.index < 20, 7, frame.index)
    held = sr.Accumulator("y ~ b + x").update(frame[:20])
    assert held.result().not_estimable == ["b"]
    assert_same(held.update(frame[20:]).result(), in_memory("y ~ b + x", frame))


@pytest.mark.parametrize("value", [0.0, 0.1])
def test_a_constant_response(frame, value):
    fit = sr.ols("y ~ x + g", frame.assign(y=value))
    assert np.isnan(fit.rsquared)
    assert fit.params.tolist() == [value, 0, 0, 0]
    assert "undefined" in str(fit.summary())


SOURCES = ["parquet", "csv", "arrow", "stream", "pandas", "polars", "lazy", "numpy", "duckdb"]


@pytest.mark.parametrize("scheduler", ["threads", "sync"])
@pytest.mark.parametrize("source", [*SOURCES, "dataset", "dask"])
def test_each_coefficient_has_its_own_name(rng, tmp_path, source, scheduler):
    import dask.dataframe as dd
    import duckdb
    import polars as pl
    import pyarrow.dataset as ds

    a, b = rng.integers(100, size=(2, 50))
    table = pa.table({"b": b, "y": 100 + 2 * a - 3 * b, "a": a})
    folder, frame = write_split(tmp_path / "parts", table, [20]), table.to_pandas()
    frame.to_csv(tmp_path / "all.csv", index=False)
    data = {
        "parquet": folder,
        "csv": tmp_path / "all.csv",
        "arrow": table,
        "stream": table.to_reader(7),
        "pandas": frame,
        "polars": pl.from_arrow(table),
        "lazy": pl.from_arrow(table).lazy(),
        "numpy": {name: frame[name].to_numpy() for name in frame},
        "duckdb": duckdb.connect().from_arrow(table),
        "dataset": ds.dataset(folder),
        "dask": dd.from_pandas(frame, npartitions=3),
    }[source]
    fit = sr.ols("y ~ a + b", data, scheduler=scheduler)
    assert fit.params.to_dict() == {"Intercept": 100, "a": 2, "b": -3}


def test_rows_of_weight_zero_are_as_if_deleted(frame):
    frame["w"] = np.where(frame.g == "a", 0, frame.x)
    fit, expected = sr.ols("y ~ x + g", frame, weights="w"), frame[frame.w > 0]
    assert_same(fit, in_memory("y ~ x + g", expected, "w"))


def test_a_level_in_the_last_row_only(rng, tmp_path):
    y = rng.normal(size=100_001)
    path = write(tmp_path / "a.parquet", {"y": y, "g": ["a", "b"] * 50_000 + ["z"]})
    assert sr.ols("y ~ g", path).params["g[T.z]"] == pytest.approx(y[-1] - y[:-1:2].mean())


def test_an_update_brings_a_new_reference_level(frame):
    first, second = frame[frame.g != "a"], frame[frame.g != "b"]
    fit = sr.Accumulator("y ~ x * g").update(first).update(second).result()
    assert_same(fit, in_memory("y ~ x * g", pd.concat([first, second], ignore_index=True)))


def test_dictionaries_are_matched_by_label(tmp_path):
    def piece(labels, y):
        return pa.table({"g": pa.DictionaryArray.from_arrays([0, 1, 0, 1], labels), "y": y})

    pieces = [piece(["a", "b"], [1, 10, 3, 30]), piece(["c", "a"], [100, 1, 300, 3])]
    for order in (pieces, pieces[::-1]):
        with pq.ParquetWriter(tmp_path / "a.parquet", pieces[0].schema) as writer:
            for table in order:
                writer.write_table(table)
        assert sr.ols("y ~ 0 + g", tmp_path).params.to_dict() == {
            "g[a]": 2,
            "g[b]": 20,
            "g[c]": 200,
        }


@pytest.mark.parametrize("formula", ["np.log(y) ~ x + I(x**2)", "y ~ 0 + x", "y ~ 0 + g"])
def test_every_token_is_honoured(frame, formula):
    assert_same(sr.ols(formula, frame), in_memory(formula, frame))


def test_a_mean_is_never_taken_by_chunk(frame, tmp_path):
    fit = sr.ols("y ~ center(x)", write_split(tmp_path, frame.sort_values("x"), [10, 20]))
    assert_same(fit, in_memory("y ~ center(x)", frame))


def test_awkward_names_are_reported_as_they_are(rng):
    names = ["unit price", "a-b", "a", "b", "1B", "C", "Intercept", "größe"]
    y, *xs = rng.normal(size=(9, 40))
    data, terms = {"y": y} | dict(zip(names, xs, strict=True)), " + ".join(f"`{n}`" for n in names)
    for fit in (
        sr.ols(data=data, target="y", features=names),
        sr.ols(f"y ~ {terms}", data),
        sr.ols(f"y ~ ({terms})", data),
    ):
        assert list(fit.params.index) == ["(Intercept)", *names]
        assert_exact(fit, exact_fit([np.ones(40), *xs], y))


def test_a_column_that_changes_its_case_or_its_type(frame, tmp_path):
    frame["x"] = np.r_[np.arange(10), frame.x[10:]]
    write(tmp_path / "a.parquet", frame[:10].astype({"x": "int64"}))
    write(tmp_path / "b.parquet", frame[10:])
    assert_same(sr.ols("y ~ x", tmp_path), in_memory("y ~ x", frame))
    write(tmp_path / "c.parquet", frame.rename(columns={"x": "X"}))
    assert_same(sr.ols("y ~ x", tmp_path), in_memory("y ~ x", pd.concat([frame, frame])))


@pytest.mark.parametrize("kind", [pa.null(), pa.float64(), pa.string()], ids=str)
@pytest.mark.parametrize("column", ["x", "g"])
def test_files_that_are_empty_null_or_short(frame, tmp_path, column, kind):
    table = pa.table(frame)
    at = table.schema.get_field_index(column)
    write(tmp_path / "0.parquet", table[:4].set_column(at, column, pa.nulls(4, kind)))
    write(tmp_path / "1.parquet", table[:0])
    with refused(f"no usable rows.*4 lack '{column}'"):
        sr.ols("y ~ x + g", tmp_path)
    write(tmp_path / "2.parquet", table[:2])
    write(tmp_path / "3.parquet", table[2:])
    assert_same(sr.ols("y ~ x + g", tmp_path), in_memory("y ~ x + g", frame))


def test_partition_values_keep_their_text(tmp_path):
    for y, store in enumerate(["01", "1", "2A", "__HIVE_DEFAULT_PARTITION__"]):
        write(tmp_path / f"store={store}" / "a.parquet", {"y": [y - 1, y + 1]})
    fit = sr.ols("y ~ 0 + C(store)", tmp_path)
    assert fit.params.to_dict() == {"C(store)[01]": 0, "C(store)[1]": 1, "C(store)[2A]": 2}
    assert fit.missing == {"store": 2}


def test_numeric_partition_values_are_numbers_and_sort_as_such(tmp_path):
    for month in ("02", "9", "10"):
        write(tmp_path / f"month={month}" / "a.parquet", {"y": [2 * int(month)] * 2})
    assert sr.ols("y ~ month", tmp_path, filter="month >= 9").params["month"] == 2
    names = ["Intercept", "C(month)[T.9]", "C(month)[T.10]"]
    assert list(sr.ols("y ~ C(month)", tmp_path).params.index) == names


def test_litter_is_skipped_and_data_without_an_extension_is_read(frame, tmp_path):
    write(tmp_path / "000000_0", frame[:10])
    write(tmp_path / "part-1.parquet", frame[10:])
    for litter in ("_metadata", "_temporary/0/part-2.parquet"):
        write(tmp_path / litter, frame)
    for litter in ("_SUCCESS", ".part-1.parquet.crc"):
        (tmp_path / litter).write_text("crc")
    assert_same(sr.ols("y ~ x", tmp_path), in_memory("y ~ x", frame))


@pytest.mark.parametrize("part", ["", "*/*.parquet", "g=a"])
def test_deleted_rows_of_a_delta_table_never_count(frame, tmp_path, part):
    from deltalake import write_deltalake

    write_deltalake(tmp_path, frame.assign(y=-1.0), partition_by="g")
    write_deltalake(tmp_path, frame, partition_by="g", mode="overwrite")
    live = frame[frame.g == "a"] if part == "g=a" else frame
    assert_same(sr.ols("y ~ x", tmp_path / part), in_memory("y ~ x", live))


def test_csv_with_a_late_fraction_and_a_region_called_na(tmp_path):
    path = tmp_path / "sales.csv"
    path.write_text("y,region\n" + "1,EU\n2,NA\n" * 120_000 + "1.5,NA\n")
    fit = sr.ols("y ~ 0 + region", path)
    assert fit.params.to_dict() == {"region[EU]": 1, "region[NA]": 240_001.5 / 120_001}


def test_a_file_given_twice_counts_once(frame, tmp_path):
    path = write(tmp_path / "a.parquet", frame)
    assert sr.ols("y ~ x", [path, str(path)]).nobs == sr.ols("y ~ x", [tmp_path, path]).nobs == 30


def test_a_second_fit_sees_files_that_changed(frame, tmp_path):
    write(tmp_path / "a.parquet", frame[20:])
    sr.ols("y ~ x", tmp_path)
    write(tmp_path / "a.parquet", frame[:10])
    write(tmp_path / "b.parquet", frame[10:])
    assert_same(sr.ols("y ~ x", tmp_path), in_memory("y ~ x", frame))
