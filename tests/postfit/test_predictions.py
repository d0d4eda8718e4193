import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose
from sklearn import metrics

import streamreg as sr
from tests.reference import in_memory, refused, write, write_split
from tests.samples import CUTS, FLIGHTS, ROWS, flights, generated

FORMULA = "y ~ x * g + np.log(z) + C(k)"


@pytest.fixture(scope="module")
def fit():
    return sr.ols(FORMULA, generated())


@pytest.fixture
def new():
    return generated(seed=4)


def assert_agrees(found, expected, design, **options):
    table = expected.get_prediction(design.to_numpy(), **options).summary_frame(alpha=0.1)
    columns = ["fitted", "mean_se", "ci_lower", "ci_upper", "pi_lower", "pi_upper"]
    assert_allclose(found.loc[design.index, columns], table, rtol=1e-8, atol=1e-9)
    assert found.drop(design.index)[columns].isna().all(axis=None)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("formula", [FORMULA, "y ~ 0 + x + z", "y ~ x + C(firm)", "y ~ 1"])
def test_agrees_with_statsmodels(tmp_path, new, formula, weights, cov_type):
    fit = sr.ols(
        formula, write_split(tmp_path, generated(), CUTS), weights=weights, cov_type=cov_type
    )
    expected = in_memory(formula, generated(), weights)
    if cov_type != "nonrobust":
        expected = expected.get_robustcov_results(cov_type, use_t=True)
    design = model_matrix(formula, new, context={"np": np}).rhs
    found = fit.predict_frame(new.drop(columns="y"), interval="both", alpha=0.1)
    assert_agrees(found, expected, design, weights=new.w[design.index].to_numpy() if weights else 1)


def test_flights(tmp_path):
    frame = flights()[::10].reset_index(drop=True)
    fit = sr.ols(FLIGHTS, folder := write_split(tmp_path / "flights", frame, [10, 30_000]))
    fit.write_predictions(folder, tmp_path / "out", interval="both", alpha=0.1, residuals=True)
    found, expected = pd.read_parquet(tmp_path / "out"), in_memory(FLIGHTS, frame)
    design = model_matrix(FLIGHTS.partition("~")[2], frame, context={"np": np})
    assert_agrees(found, expected, design, weights=1)
    assert_allclose(found.residual, expected.resid.reindex(frame.index), atol=1e-8)


def test_rows_stay_aligned(fit, new):
    new = new[:6].set_axis(list("fedcba")).assign(g=["a", "a", None, "a", "a b", "a"])
    new.loc["c", "y"] = np.nan
    found = fit.predict_frame(new, residuals=True, keep=["id", "g"], filter="id % 8 != 5")
    assert list(found) == ["id", "g", "fitted", "residual"]
    pd.testing.assert_series_equal(found.id, new.id)
    assert list(found.fitted.dropna().index) == ["e", "c", "b"]
    assert list(found.residual.dropna().index) == ["e", "b"]
    assert_allclose(found.residual, new.y - found.fitted)
    assert fit.predict(new)["e"] == found.fitted["e"]
    assert fit.predict(new[:0]).empty
    assert fit.predict(new.assign(g=None)).isna().all()


def test_a_submodel_needs_only_its_own_columns(fit, new):
    expected = sr.ols("y ~ x + g", generated()).predict(new)
    assert_allclose(fit.submodel("y ~ x + g").predict(new[["x", "g"]]), expected, rtol=1e-10)


def test_an_offset_costs_no_digits():
    frame = generated().assign(t=np.arange(ROWS) * 1e6)
    near, far = (
        sr.ols("y ~ x + g * t", rows).predict_frame(rows, interval="both", residuals=True)
        for rows in (frame, frame.assign(t=frame.t + 1.7e15))
    )
    assert_allclose(far, near, atol=1e-10)


def test_refusals(fit, new):
    with refused("row 3 of the data: 'g' has the level 'new', which no row of the fit has"):
        fit.predict(new.assign(g=np.where(new.index == 2, "new", "a")))
    with refused(r"'C\(k\)' has the level '7'"):
        fit.predict(new.assign(k=7))
    with refused(r"'np.log\(z\)' has no finite value"):
        fit.predict(new.assign(z=0.0))
    with refused("has no column 'z'"):
        fit.predict(new.drop(columns="z"))
    with refused("has no column 'y'"):
        fit.predict_frame(new.drop(columns="y"), residuals=True)
    with refused("'x' holds text"):
        fit.predict(new.assign(x="many"))
    with refused("Cannot keep 'fitted'"):
        fit.predict_frame(new.assign(fitted=1), keep="fitted")
    with refused("interval is 'confidence'"):
        fit.predict_frame(new, interval=True)
    with refused("no option 'interval'"):
        fit.predict(new, interval="both")
    with refused("has no column 'w'"):
        sr.ols("y ~ x", new, weights="w").predict_frame(new[["x"]], interval="prediction")


@pytest.mark.parametrize(("fitted", "given"), [("f8", "f8"), ("f4", "f4"), ("f8", "f4")])
def test_a_row_that_needs_a_dropped_term_is_refused(new, fitted, given):
    def with_sums(frame, dtype):
        frame = frame.assign(fixed=0.1).astype(dict.fromkeys(["x", "z", "fixed"], dtype))
        return frame.assign(total=frame.x + frame.z)

    old = with_sums(generated(), fitted)
    fit = sr.ols("y ~ x + z + total + fixed + q", old)
    new.loc[5, "x"] = 1e7 / 3
    new = with_sums(new, given)
    assert_allclose(fit.predict(new), sr.ols("y ~ x + z + q", old).predict(new), rtol=1e-12)
    with refused("row 2 of the data: it needs .* that of 'total'"):
        fit.predict(new.assign(total=new.total + 0.01))
    with refused("needs a coefficient that is not estimable, such as that of 'fixed'"):
        fit.predict(new.assign(fixed=0.1001))


def test_an_empty_cell_is_refused(new):
    fit = sr.ols("y ~ g * C(k)", generated(), filter="g != 'a' or k != 0")
    assert (
        fit.predict(new, filter="g != 'a' or k != 0").count()
        == ((new.g != "a") | (new.k != 0)).sum()
    )
    with refused("not estimable"):
        fit.predict(new)


def test_absorbed_effects(new):
    frame = generated()
    frame["side"], new["side"] = frame.firm // 30, new.firm // 30
    fit = sr.ols("y ~ x + z + I(firm / 7) | firm + side", frame, weights="w")
    dummies = sr.ols("y ~ x + z + C(firm)", frame, weights="w")
    found, expected = (f.predict_frame(new, residuals=True) for f in (fit, dummies))
    assert_allclose(found, expected, atol=1e-8)
    assert fit.evaluate(new).rmse == pytest.approx(dummies.evaluate(new).rmse, rel=1e-8)
    with refused("'firm' has the level '99'"):
        fit.predict(new.assign(firm=99))
    with refused("no rows of the fit link its absorbed levels"):
        fit.predict(new.assign(side=1 - new.side))
    with refused("Intervals are not available with absorbed effects"):
        fit.predict_frame(new, interval="confidence")


def test_instruments_are_not_needed_to_predict(new):
    fit = sr.ols("y ~ z | x ~ q + g", generated())
    expected = fit.params["Intercept"] + new[["z", "x"]] @ fit.params[["z", "x"]]
    assert_allclose(fit.predict(new[["x", "z"]]), expected, rtol=1e-10)
    with refused("Intervals are not available with instruments"):
        fit.predict_frame(new, interval="prediction")


def test_streams_to_parquet_in_order(tmp_path, fit, new):
    rows = pd.concat([new] * 30, ignore_index=True).assign(id=lambda f: f.index)
    for month, part in rows.groupby(rows.id // 5000):
        write(tmp_path / "in" / f"month={month:02}" / "part.parquet", part, row_group_size=2000)
    options = {"filter": "month != 3 and id > 2500", "interval": "prediction"}
    count = fit.write_predictions(
        tmp_path / "in",
        tmp_path / "out",
        keep=["id", "month", "g"],
        scheduler="processes",
        **options,
    )
    table = pq.read_table(tmp_path / "out")
    assert count == len(rows)
    assert len(list((tmp_path / "out").iterdir())) > 1
    assert table["id"].to_pylist() == rows.id.tolist()
    assert table["g"].to_pylist() == rows.g.tolist()
    assert table["month"][-1].as_py() == "29"
    expected = fit.predict_frame(rows.assign(month=rows.id // 5000), **options)
    assert table["fitted"].null_count == expected.fitted.isna().sum() > 7500
    assert_allclose(table.select(list(expected)).to_pandas(), expected, rtol=1e-13)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]


def test_keys_are_carried_exactly(tmp_path, fit, new):
    new = new[:6].assign(zip="00501")
    new.to_csv(tmp_path / "new.csv", index=False)
    found = fit.predict_frame(tmp_path / "new.csv", keep=["id", "zip"])
    assert found[["id", "zip"]].equals(new[["id", "zip"]].astype(str))
    assert_allclose(found.fitted, fit.predict(new), rtol=1e-12)
    gapped = new.assign(id=new.id.astype("Int64").mask(new.index == 0))
    assert fit.predict_frame(gapped, keep="id").id[1:].tolist() == new.id[1:].tolist()
    files = [write(tmp_path / f"{t}.parquet", new.astype({"w": t})) for t in ("f4", "f8")]
    with refused("Cannot keep 'w': it is double in .*f8.parquet"):
        fit.predict_frame(files, keep="w")


def test_a_term_may_use_the_response(new):
    assert_allclose(sr.ols("x ~ z + x:g", generated()).predict(new), new.x, atol=1e-12)


def test_no_rows_give_an_empty_table(tmp_path, fit, new):
    empty = write(tmp_path / "in.parquet", pa.table(new).slice(0, 0))
    assert fit.write_predictions(empty, tmp_path / "out", keep="id") == 0
    assert pq.read_table(tmp_path / "out").schema.names == ["id", "fitted"]


def test_output_is_whole_and_replaces_nothing_unasked(tmp_path, fit, new):
    out, data = tmp_path / "out", write_split(tmp_path / "in", new, CUTS)
    fit.write_predictions(new[:10], out)
    with refused("exists. Choose another path, or ask to overwrite"):
        fit.write_predictions(data, out)
    with refused("never replaced"):
        fit.write_predictions(data, data, overwrite=True)
    with refused("not a URL"):
        fit.write_predictions(data, "memory://out")
    with refused("Cannot write"):
        fit.write_predictions(data, data / "part-0.parquet" / "out")
    bad = write(tmp_path / "bad.parquet", new.assign(g="new"))
    for target in (out, tmp_path / "other"):
        with refused("bad.parquet"):
            fit.write_predictions([data, bad], target, overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.parquet", "in", "out"]
    assert len(pd.read_parquet(out)) == 10
    fit.write_predictions(data, out, overwrite=True)
    assert len(pd.read_parquet(out)) == ROWS


@pytest.mark.parametrize("options", [{}, {"weights": "w", "frequency": "f"}])
def test_held_out_error_agrees_with_scikit_learn(new, options):
    fit = sr.ols(FORMULA, generated(), filter="k < 3", **options)
    new = pd.concat([new.assign(y=new.y + step / 10) for step in range(30)], ignore_index=True)
    found, rows = fit.evaluate(new), new[new.k < 3].dropna()
    pair, weights = (rows.y, fit.predict(rows)), rows.w * rows.f if options else None
    expected = {
        "nobs": rows.f.sum() if options else len(rows),
        "n_missing": new.x[new.k < 3].isna().sum(),
        "mse": metrics.mean_squared_error(*pair, sample_weight=weights),
        "rmse": metrics.root_mean_squared_error(*pair, sample_weight=weights),
        "mae": metrics.mean_absolute_error(*pair, sample_weight=weights),
        "mean_error": np.average(pair[0] - pair[1], weights=weights),
        "rsquared": metrics.r2_score(*pair, sample_weight=weights),
    }
    data = found.to_dict()
    assert data.pop("filter") == "k < 3"
    assert data == pytest.approx(expected | {"n_unpredicted": 0}, rel=1e-10)


def test_a_filter_holds_rows_out():
    frame = generated()
    fit = sr.ols("y ~ x", frame, filter="k < 2")
    assert fit.evaluate(frame).rsquared == pytest.approx(fit.rsquared, rel=1e-12)
    assert (
        fit.evaluate(frame, filter="k >= 2").nobs + fit.nobs == fit.evaluate(frame, filter="").nobs
    )
    with refused("none pass the filter 'k < 2'"):
        fit.evaluate(frame[frame.k >= 2])
