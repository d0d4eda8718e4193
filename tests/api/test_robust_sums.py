"""Robust errors from the state equal those of two passes, and need no old row."""

import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import streamreg as sr
from streamreg.statistics import robust
from tests.reference import refused

CUTS = [0, 7, 300, 301, 1100, 1500]


@pytest.fixture(scope="module")
def frame():
    rng, count = np.random.default_rng(0), CUTS[-1]
    rows = pd.DataFrame(rng.normal(size=(count, 4)), columns=["x", "u", "v", "noise"])
    rows = rows.assign(
        shop=rng.choice([f"s{n}" for n in range(40)], count),
        day=np.arange(count) // 60,
        g=rng.choice(list("bcd"), count),
        w=rng.uniform(0.5, 2, count),
        n=rng.integers(1, 4, count),
    )
    rows.loc[1400:1430, "g"] = "a"  # The reference level comes last.
    rows["d"] = rows.eval("u - v + noise") + rng.normal(size=count)
    rows["y"] = rows.eval("1 + x + d + sin(day) + noise * (1 + abs(x))")
    rows.loc[rows.index % 97 == 5, "x"] = np.nan
    return rows


def pieces(frame):
    return (frame[start:end] for start, end in pairwise(CUTS))


def assert_same_errors(found, expected):
    scale = np.outer(expected.bse, expected.bse)
    np.testing.assert_allclose(found.cov_params() / scale, expected.cov_params() / scale, atol=1e-8)
    np.testing.assert_allclose(found.pvalues, expected.pvalues, rtol=1e-5, atol=1e-12)
    assert found.notes == expected.notes


ERRORS = [
    {"cov_type": "HC0"},
    {"cov_type": "HC1"},
    {"cluster": "shop"},
    {"cluster": ["shop", "day"]},
    {"cluster": "g^day"},
]
MODELS = [
    ("y ~ x + u", {}),
    ("y ~ x * g + u", {"weights": "w"}),
    ("y ~ 0 + x + C(day)", {"frequency": "n", "filter": "u > -1"}),
    ("y ~ x + g | d ~ u + v", {"weights": "w", "frequency": "n"}),
]


@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize(("formula", "options"), MODELS)
def test_streams_give_the_errors_of_two_passes(frame, tmp_path, formula, options, errors):
    if "C(day)" in formula and "day" in str(errors):
        formula = "y ~ 0 + x + u"
    options = options | errors
    expected = sr.ols(formula, frame, **options)
    assert_same_errors(sr.ols(formula, pieces(frame), **options), expected)
    total = sum(sr.Accumulator(formula, **options).update(rows) for rows in pieces(frame))
    assert_same_errors(pickle.loads(pickle.dumps(total)).result(), expected)
    model = sr.Model.create(tmp_path / "model.streamreg", formula, **options)
    for name, rows in enumerate(pieces(frame)):
        model.update(rows, name=str(name))
    model.update(frame[:50], name="mistake")
    model.remove("mistake")
    assert_same_errors(model.result(), expected)
    assert model.history()[-1].bse == pytest.approx(expected.bse.dropna().to_dict(), rel=1e-8)


@pytest.mark.parametrize("errors", ERRORS[1:3])
def test_errors_agree_with_statsmodels(frame, errors):
    rows = frame.dropna()
    theirs = {"cov_type": "cluster", "cov_kwds": {"groups": pd.factorize(rows.shop)[0]}}
    expected = smf.ols("y ~ g + x", rows).fit(**theirs if "cluster" in errors else errors)
    found = sr.ols("y ~ g + x", pieces(frame), **errors)
    np.testing.assert_allclose(found.bse, expected.bse, rtol=1e-10)


@pytest.mark.parametrize("errors", ERRORS[1:4])
@pytest.mark.parametrize(("offset", "noise"), [(1e9, 1), (0, 1e-3), (1e6, 1e-3)])
def test_large_offsets_and_tight_fits_keep_their_digits(frame, errors, offset, noise):
    trend = np.arange(len(frame)) / 500
    rows = frame.assign(x=frame.x + offset + trend, v=frame.u + 1e-3 * frame.v)
    rows["y"] = 2 * rows.x + rows.u + noise * frame.noise * (1 + frame.u.abs())
    expected = sr.ols("y ~ x + u + v", rows, **errors)
    assert noise == 1 or 1 - expected.rsquared < 1e-6
    assert_same_errors(sr.ols("y ~ x + u + v", pieces(rows), **errors), expected)


def test_related_errors_need_no_rows_either(frame):
    options = {"cluster": ["shop", "day"]}
    kept, fit = sr.ols("y ~ x + u", pieces(frame), **options), sr.ols("y ~ x + u", frame, **options)
    for ask in (
        lambda f: f.submodel("y ~ u"),
        lambda f: f.get_robustcov_results(cluster="day"),
        lambda f: f.get_robustcov_results("CRV3", cluster="shop"),
    ):
        assert_same_errors(ask(kept), ask(fit))
    found, expected = (
        f.get_robustcov_results(cluster="day").wild_bootstrap("u = 1", 999) for f in (kept, fit)
    )
    assert found.pvalue == expected.pvalue
    with refused("second pass"):
        kept.get_robustcov_results("HC1")


@pytest.mark.parametrize("errors", ERRORS[1:3])
def test_a_level_of_one_row_has_no_test_here_either(frame, errors):
    rows = frame.assign(g=frame.g.mask(frame.index == 700, "z"))
    found = sr.ols("y ~ 0 + g + x", pieces(rows), **errors)
    expected = sr.ols("y ~ 0 + g + x", rows, **errors)
    assert np.isnan(found.pvalues["g[z]"])
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame(), rtol=1e-7)


@pytest.mark.parametrize("errors", ERRORS[1:4])
@pytest.mark.parametrize("recency", [{"window": 9}, {"half_life": 4}])
def test_windows_and_decay_need_no_rows(frame, errors, recency):
    found = (
        sr.Accumulator("y ~ x + g", by="day", **errors, **recency).update(pieces(frame)).result()
    )
    rows = frame.assign(decay=0.5 ** ((24 - frame.day) / recency.get("half_life", np.inf)))
    rows = rows[rows.day > 24 - recency.get("window", 99)]
    expected = sr.ols("y ~ x + g", rows, weights="decay", **errors)
    np.testing.assert_allclose(found.bse, expected.bse, rtol=1e-8)


def saved(frame, folder, formula, **options):
    folder.mkdir()
    for name, rows in enumerate(pieces(frame[: CUTS[-2]])):
        rows.to_parquet(folder / f"{name}.parquet")
    model = sr.Model.create(folder.with_suffix(".streamreg"), formula, **options)
    model.update(folder)
    return model


@pytest.mark.parametrize("errors", ERRORS[1:3])
def test_archived_files_and_merged_models_keep_their_errors(frame, tmp_path, errors):
    model = saved(frame, tmp_path / "data", "y ~ x + g", **errors)
    (tmp_path / "data/1.parquet").unlink()
    frame[1100:1300].to_parquet(tmp_path / "data/5.parquet")
    assert not model.update(missing_files="keep").notices
    other = sr.Model.create(tmp_path / "other.streamreg", "y ~ x + g", **errors)
    other.update(frame[1300:], name="rest")
    merged = sr.Model.merge(tmp_path / "both.streamreg", [model, other])
    assert_same_errors(merged.result(), sr.ols("y ~ x + g", frame, **errors))


def test_an_update_makes_the_second_pass_that_effects_need(frame, tmp_path):
    model = saved(frame, tmp_path / "data", "y ~ x | shop", cluster="day")
    expected, before = sr.ols("y ~ x | shop", frame[:1100], cluster="day"), model.path.read_bytes()
    assert model.history()[-1].bse == pytest.approx(expected.bse.to_dict(), rel=1e-8)
    with refused("absorbed effects, but 'late' came from memory. The result is as it was"):
        model.update(frame[1100:], name="late")
    (tmp_path / "data/1.parquet").unlink()
    frame[1100:].to_parquet(tmp_path / "data/5.parquet")
    with refused("1.parquet was archived. The result is as it was"):
        model.update(missing_files="keep")
    assert model.path.read_bytes() == before
    (tmp_path / "data").rename(tmp_path / "gone")
    assert_same_errors(model.result(), expected)


def test_removals_and_merges_do_not_lose_those_errors(frame, tmp_path):
    model = saved(frame, tmp_path / "data", "y ~ x | shop", cluster="day")
    model.remove(tmp_path / "data/0.parquet")
    early, late = (sr.Model.merge(tmp_path / f"{name}.streamreg", [model]) for name in "ab")
    early.update()
    (tmp_path / "data/1.parquet").unlink()
    with refused("Nothing was archived"):
        late.update(missing_files="keep")
    for each in (model, early):
        each.update(missing_files="keep")
        assert_same_errors(each.result(), sr.ols("y ~ x | shop", frame[7:1100], cluster="day"))
    (notice,) = model.remove(tmp_path / "data/2.parquet").notices
    assert "1.parquet was archived" in notice


def test_clusters_in_two_widths_of_floats_do_not_merge(frame):
    parts = (frame.assign(c=(frame.day / 10).astype(width)) for width in ("f4", "f8"))
    with refused("float32 in one and float64 in the other"):
        sum(sr.Accumulator("y ~ x", cluster="c").update(rows) for rows in parts)


def test_files_before_a_window_may_be_archived(frame, tmp_path):
    model = saved(frame, tmp_path / "data", "y ~ x", by="day", window=10, cov_type="HC3")
    (tmp_path / "data/1.parquet").unlink()
    frame[1100:].to_parquet(tmp_path / "data/5.parquet")
    model.update(missing_files="keep")
    expected = sr.ols("y ~ x", frame[frame.day > 14], cov_type="HC3")
    np.testing.assert_allclose(model.result().bse, expected.bse, rtol=1e-8)
    assert model.history()[-1].params == pytest.approx(expected.params.to_dict())


def test_past_the_limit_files_are_read_again_and_streams_refused(frame, tmp_path, monkeypatch):
    monkeypatch.setattr(robust, "MOST_SUMS", 20 * 6)
    model = saved(frame, tmp_path / "data", "y ~ x", cluster="day")
    frame[1100:].to_parquet(tmp_path / "data/5.parquet")
    assert "need its files" in model.update().notices[0]
    assert_same_errors(model.result(), sr.ols("y ~ x", frame, cluster="day"))
    with refused("came from memory"):
        model.update(frame, name="more")
    total = sr.Accumulator("y ~ x", cluster="day").update(frame[:1100])
    with refused("sums by cluster would pass the limit of 120 numbers"):
        total.update(frame[1100:])
    assert total.result().nobs == len(frame[:1100].dropna())
    with refused("limit of 120 numbers, but the data is a stream"):
        sr.ols("y ~ x", pieces(frame), cluster="day")


@pytest.mark.parametrize(
    ("formula", "errors"), [("y ~ x", {"cov_type": "HC3"}), ("y ~ x | g", {"cluster": "shop"})]
)
def test_rows_from_memory_are_refused_where_no_sums_serve(frame, formula, errors):
    total = sr.Accumulator(formula, **errors)
    with refused("need a second pass over the rows, as no sums give them"):
        total.update(frame)
    assert total.n == 0
