"""A category that a source declares is coded, compared and grouped in the order declared."""

import dask.dataframe as dd
import duckdb
import fastparquet
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
import statsmodels.formula.api as smf

import streamreg as sr
from streamreg.errors import StreamregError
from tests.sources.reading import write

DOSES = ["none", "low", "high"]


@pytest.fixture
def frame():
    rng = np.random.default_rng(1)
    codes = np.repeat([2, 0, 1], 40)
    dose = pd.Categorical.from_codes(codes, DOSES, ordered=True)
    return pd.DataFrame(
        {"y": codes + rng.normal(size=120), "x": rng.normal(size=120), "dose": dose}
    )


def by_pandas(frame, path, **options):
    frame.to_parquet(path, row_group_size=40, **options)
    return path


def by_fastparquet(frame, path):
    fastparquet.write(str(path), frame, row_group_offsets=40, stats=True)
    return path


def in_polars(frame):
    return pl.from_pandas(frame.astype({"dose": str})).cast({"dose": pl.Enum(DOSES)})


def by_polars(frame, path):
    in_polars(frame).write_parquet(path, row_group_size=40)
    return path


SOURCES = {
    "pandas": lambda frame, _: frame,
    "dict": lambda frame, _: dict(frame.items()),
    "arrow": lambda frame, _: pa.table(frame),
    "stream": lambda frame, _: iter([frame[:50], frame[50:]]),
    "arrow-stream": lambda frame, _: pa.table(frame).to_reader(),
    "polars": lambda frame, _: in_polars(frame),
    "lazy": lambda frame, _: in_polars(frame).lazy(),
    "duckdb": lambda frame, _: duckdb.connect().from_df(frame),
    "dask": lambda frame, _: dd.from_pandas(frame, 3),
    "dask-parquet": lambda frame, path: dd.read_parquet(by_pandas(frame, path)),
    "dataset": lambda frame, path: ds.dataset(by_pandas(frame, path)),
    "pandas-file": by_pandas,
    "fastparquet-file": by_fastparquet,
    "polars-file": by_polars,
}


def assert_equal(fit, expected):
    pd.testing.assert_series_equal(
        fit.params.sort_index(), expected.params.sort_index(), rtol=1e-9, check_names=False
    )


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_keeps_the_order(frame, tmp_path, source):
    def data():
        return SOURCES[source](frame, tmp_path / "a.parquet")

    fit = sr.ols("y ~ dose + x", data())
    assert list(fit.params.index) == ["Intercept", "dose[T.low]", "dose[T.high]", "x"]
    assert_equal(fit, smf.ols("y ~ dose + x", frame).fit())
    expected = smf.ols("y ~ x", frame[frame.dose >= "low"]).fit()
    assert_equal(sr.ols("y ~ x", data(), filter="dose >= 'low'"), expected)


@pytest.mark.parametrize(
    "source", ["pandas", "arrow", "dataset", "pandas-file", "fastparquet-file"]
)
def test_an_unordered_category_still_has_its_reference(frame, tmp_path, source):
    frame["dose"] = frame.dose.cat.as_unordered()
    frame.loc[0, "dose"] = None
    data = SOURCES[source](frame, tmp_path / "a.parquet")
    assert_equal(sr.ols("y ~ dose", data), smf.ols("y ~ dose", frame).fit())


def test_a_dictionary_alone_declares_no_order(frame, tmp_path):
    table = pa.table({"y": frame.y, "g": pa.array(["b", "a"] * 60).dictionary_encode()})
    for data in (table, write(tmp_path / "a", table)):
        assert list(sr.ols("y ~ g", data).params.index) == ["Intercept", "g[T.b]"]


def test_comparisons_in_terms_and_between_columns(frame):
    frame["usual"] = frame.dose.sample(frac=1, random_state=0).array
    assert sr.ols("y ~ x", frame, filter="dose > usual").nobs == (frame.dose > frame.usual).sum()
    fit = sr.ols("y ~ I('low' < dose)", frame)
    high = frame.dose == "high"
    assert fit.params.iloc[1] == pytest.approx(frame.y[high].mean() - frame.y[~high].mean())
    with pytest.raises(StreamregError, match="'Low' has no place in the order"):
        sr.ols("y ~ x", frame, filter="dose >= 'Low'")
    frame["usual"] = frame.usual.cat.reorder_categories(DOSES[::-1])
    with pytest.raises(StreamregError, match="two orders"):
        sr.ols("y ~ x", frame, filter="dose > usual")


def test_later_text_follows_the_order_or_is_refused(frame):
    text = frame.astype({"dose": str})
    assert sr.ols("y ~ x", [frame, text], filter="dose < 'high'").nobs == 160
    with pytest.raises(StreamregError, match="but no order in the model's first data"):
        sr.ols("y ~ x", [text, frame], filter="dose < 'high'")
    text.loc[0, "dose"] = "extreme"
    assert sr.ols("y ~ dose", [frame, text]).params.index[-1] == "dose[T.extreme]"
    with pytest.raises(StreamregError, match="'extreme' has no place"):
        sr.ols("y ~ x", [frame, text], filter="dose < 'high'")


@pytest.mark.parametrize("source", ["pandas", "pandas-file", "fastparquet-file"])
def test_conflicting_orders_are_refused(frame, tmp_path, source):
    other = frame.assign(dose=frame.dose.cat.reorder_categories(DOSES[::-1]))
    fewer = frame[40:].assign(dose=frame.dose[40:].cat.remove_unused_categories())
    first, reverse, part = (
        SOURCES[source](rows, tmp_path / f"{at}.parquet")
        for at, rows in enumerate([frame, other, fewer])
    )
    assert sr.ols("y ~ dose", [first, part]).nobs == 200
    with pytest.raises(StreamregError, match=r"has the order 'high'.* but 'none'"):
        sr.ols("y ~ dose", [first, reverse])


def test_accumulators_of_two_orders_do_not_add_but_any_rows_can_be_predicted(frame):
    other = frame.assign(dose=frame.dose.cat.reorder_categories(DOSES[::-1]))
    first, second = (sr.Accumulator("y ~ dose").update(rows) for rows in (frame, other))
    with pytest.raises(StreamregError, match="categories in the order 'none'"):
        first + second
    np.testing.assert_array_equal(first.result().predict(other), first.result().predict(frame))


def test_sorted_orders_may_grow():
    def month(*names):
        return {"y": [1.0, 2.0], "m": pd.Categorical(names, ordered=True)}

    data = [month("2024-03", "2024-04"), month("2024-01", "2024-02")]
    assert sr.ols("y ~ 1", data, filter="m > '2024-01'").nobs == 3
    assert sr.ols("y ~ m", data * 2).params.index[1] == "m[T.2024-02]"


@pytest.mark.parametrize("options", [{"use_dictionary": False}, {"partition_cols": ["dose"]}])
def test_an_order_that_the_files_have_lost_is_not_guessed(frame, tmp_path, options):
    path = by_pandas(frame, tmp_path / "a", **options)
    assert sr.ols("y ~ x", path, filter="dose in ['low', 'high']").nobs == 80
    with pytest.raises(StreamregError, match="lost its levels' order"):
        sr.ols("y ~ x", path, filter="dose >= 'low'")


def test_a_saved_model_keeps_the_order(frame, tmp_path):
    model = sr.Model.create(tmp_path / "m", "y ~ dose", filter="dose >= 'low'")
    model.update(by_pandas(frame, tmp_path / "a.parquet"))
    sr.Model.open(tmp_path / "m").update(frame.astype({"dose": str}), name="text")
    fit = sr.Model.open(tmp_path / "m").result()
    assert (fit.nobs, list(fit.params.index)) == (160, ["Intercept", "dose[T.high]"])


def test_periods(frame):
    frame["month"] = pd.Categorical(pd.period_range("2020-11", periods=3, freq="M").repeat(40))
    assert_equal(
        sr.ols("y ~ month", frame), smf.ols("y ~ month", frame.astype({"month": str})).fit()
    )


def test_intervals(frame):
    frame["band"] = pd.cut(10 * frame.x, [-50, -2, 3, 10, 50])
    expected = smf.ols("y ~ band", frame).fit().params.to_numpy()
    for data in (frame, pa.table(frame)):
        fit = sr.ols("y ~ band", data)
        assert list(fit.params.index[1:]) == [f"band[T.{b}]" for b in frame.band.cat.categories[1:]]
        np.testing.assert_allclose(fit.params, expected, rtol=1e-9)
    assert sr.ols("y ~ x", frame, filter="band >= '(3, 10]'").nobs == (frame.x > 0.3).sum()


@pytest.mark.parametrize("source", ["pandas", "pandas-file", "fastparquet-file"])
def test_categories_of_numbers(frame, tmp_path, source):
    frame["k"] = pd.Categorical(np.resize([5, 1, 9], 120), [5, 1, 9])
    data = SOURCES[source](frame, tmp_path / "a.parquet")
    assert sr.ols("y ~ x", data, filter="k == 1").nobs == 40
    fit, expected = sr.ols("y ~ k", data), smf.ols("y ~ k", frame).fit()
    assert fit.ssr == pytest.approx(expected.ssr, rel=1e-12)
    slope = smf.ols("y ~ k", frame.astype({"k": int})).fit().params["k"]
    assert sr.ols("y ~ I(k + 0)", data).params.iloc[1] == pytest.approx(slope, rel=1e-9)
    if source == "pandas":  # Parquet keeps the order of text alone
        assert_equal(fit, expected)


def test_groups_and_windows_follow_the_order(frame):
    fits = sr.ols_by("y ~ x", frame, by="dose")
    assert list(fits.params.index) == DOSES
    expected = smf.ols("y ~ x", frame[frame.dose <= "low"]).fit().params
    np.testing.assert_allclose(fits.rolling(2).params.loc["low"], expected, rtol=1e-9)
    unordered = sr.ols_by("y ~ x", frame.assign(dose=frame.dose.cat.as_unordered()), by="dose")
    assert list(unordered.params.index) == DOSES
    with pytest.raises(StreamregError, match="neither sorted nor declared as ordered"):
        unordered.rolling(2)
