"""Windows and decay give the fit of their rows and weights, from every kind of model."""

import json
import math
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import streamreg as sr
from streamreg.cli import main
from tests.reference import refused

DAYS = 12
START = pd.Timestamp("2026-02-20")


@pytest.fixture(scope="module")
def frame():
    rng, count = np.random.default_rng(0), 960
    rows = pd.DataFrame(rng.normal(size=(count, 4)), columns=["x", "u", "v", "noise"])
    rows = rows.assign(
        day=np.arange(count) * DAYS // count,
        t=np.arange(count),
        shop=rng.integers(20, size=count),
        g=rng.choice(list("bcd"), count),
        w=rng.uniform(0.5, 2, count),
        n=rng.integers(1, 4, count),
    )
    rows.loc[:30, "g"] = "a"  # The reference level of all the rows is in no window.
    rows["d"] = rows.eval("u - v + noise") + rng.normal(size=count)
    rows["y"] = rows.eval("1 + x * day / 4 + d + sin(shop) + noise * (1 + abs(x))")
    rows.loc[rows.t % 97 == 5, "x"] = np.nan
    return rows


@pytest.fixture(scope="module")
def folder(frame, tmp_path_factory):
    folder = tmp_path_factory.mktemp("days")
    for at, rows in frame.groupby(frame.t // 200):  # Files begin and end within days.
        rows.to_parquet(folder / f"{at}.parquet")
    return folder


def decayed(frame, half_life):
    return frame.dropna().assign(decay=0.5 ** ((DAYS - 1 - frame.day) / half_life))


def assert_same(found, expected, *names):
    for name in names or ("params", "bse", "pvalues", "nobs", "df_resid", "rsquared", "fvalue"):
        ours, theirs = getattr(found, name), getattr(expected, name)
        theirs = theirs[ours.index] if isinstance(ours, pd.Series) else theirs
        np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-13, err_msg=name)


MODELS = [
    ("y ~ x * g", {}),
    ("y ~ x + g", {"weights": "w", "frequency": "n", "filter": "u > -1"}),
    ("y ~ x + day", {"cov_type": "HC1", "weights": "w"}),
    ("y ~ x", {"cov_type": "HC3"}),
    ("y ~ x + g", {"cluster": ["shop", "day"]}),
    ("y ~ x", {"cov_type": "CRV3", "cluster": "shop"}),
    ("y ~ x", {"cov_type": "HAC", "time": "t", "maxlags": 3}),
    ("y ~ x | d ~ u + v", {"cluster": "shop"}),
    ("y ~ x + g | shop + day", {"cluster": "shop"}),
    ("y ~ x | shop + g", {"cov_type": "HC1"}),
]


@pytest.mark.parametrize(("formula", "options"), [*MODELS, ("y ~ x | shop[u] + g", {})])
def test_a_window_is_the_fit_of_its_rows(frame, folder, formula, options):
    held = sr.Accumulator(formula, by="day", **options).update(folder)
    assert_same(held.result(window=5), sr.ols(formula, frame[frame.day > 6], **options))
    assert_same(held.result(), sr.ols(formula, frame, **options))


@pytest.mark.parametrize(("formula", "options"), MODELS[2:])
def test_robust_errors_under_decay_are_those_of_its_weights(frame, folder, formula, options):
    held, rows = sr.Accumulator(formula, by="day", **options).update(folder), decayed(frame, 3)
    rows["decay"] *= rows.w if "weights" in options else 1
    expected = sr.ols(formula, rows, **options | {"weights": "decay"})
    assert_same(held.result(half_life=3), expected)


def test_decay_within_a_window_agrees_with_statsmodels(frame, folder):
    found = sr.Accumulator("y ~ x + g", by="day").update(folder)
    found = found.result(window=8, half_life=2.5, cov_type="HC1")
    rows = decayed(frame, 2.5).query("day > 3")
    assert_same(
        found, smf.wls("y ~ x + g", rows, weights=rows["decay"]).fit(cov_type="HC1", use_t=True)
    )


def dense_sandwich(rows, terms, instruments=None):
    """The coefficients, their plain covariance under decay, σ² and its degrees of freedom."""
    rows = rows.loc[rows.index.repeat(rows.n)]
    root, decay = np.sqrt(rows.w * rows["decay"]).to_numpy()[:, None], rows.decay.to_numpy()
    columns, y = (smf.ols(f"y ~ {terms}", rows).exog * root), rows[["y"]].to_numpy() * root
    fitted = columns
    if instruments:
        outside = smf.ols(f"y ~ {instruments}", rows).exog * root
        fitted = outside @ np.linalg.pinv(outside) @ columns
    solver = np.linalg.pinv(fitted, rcond=1e-10)
    free = decay * (1 - (fitted * solver.T).sum(axis=1))
    scale = np.square(y - columns @ solver @ y).sum() / free.sum()
    left = np.sqrt(decay)[:, None] * (np.eye(len(y)) - fitted @ solver) * np.sqrt(decay)
    df = free.sum() ** 2 / np.square(left).sum()
    return (solver @ y)[:, 0], scale * (solver * decay) @ solver.T, scale, df


@pytest.mark.parametrize(
    ("formula", "terms", "instruments", "tolerance"),
    [
        ("y ~ u + x", "u + x", None, 1e-9),
        ("y ~ u + x | shop", "C(shop) + u + x", None, 1e-9),
        # What two effects use of the weight is estimated, and that changes only σ².
        ("y ~ u + x | shop + day", "C(shop) + C(day) + u + x", None, 5e-3),
        ("y ~ x | d ~ u + v", "x + d", "x + u + v", 1e-9),
    ],
)
def test_plain_errors_under_decay_are_a_sandwich(frame, formula, terms, instruments, tolerance):
    rows = frame[::3]
    held = sr.Accumulator(formula, by="day", weights="w", frequency="n").update(rows)
    fit = held.result(half_life=2)
    params, covariance, scale, df = dense_sandwich(decayed(rows, 2), terms, instruments)
    np.testing.assert_allclose(fit.params[-2:], params[-2:], rtol=1e-9)
    shape = fit.cov_params().iloc[-2:, -2:] / fit.scale
    np.testing.assert_allclose(shape, covariance[-2:, -2:] / scale, rtol=1e-8)
    assert fit.scale == pytest.approx(scale, rel=tolerance)
    test = fit.f_test("x = 0")
    assert 0.95 * df < test.df_denom <= (1 + tolerance) * df
    assert fit.pvalues["x"] == pytest.approx(stats.f.sf(fit.tvalues["x"] ** 2, 1, test.df_denom))
    assert math.isnan(fit.llf)
    assert "no likelihood" in " ".join(fit.notes)


@pytest.mark.parametrize("half_life", [0.5, 3])
def test_plain_intervals_under_decay_cover_as_they_say(half_life):
    """Each of 2,000 responses is one draw of the noise."""
    rng, day = np.random.default_rng(1), np.arange(200) // 10
    x, covered, naive = rng.normal(size=200) + day / 10, [], []
    for _ in range(40):
        responses = {f"y{at}": x + rng.normal(size=200) for at in range(50)}
        rows = responses | {"x": x, "day": day, "decay": 0.5 ** ((19 - day) / half_life)}
        formula = f"{' + '.join(responses)} ~ x"
        decayed = sr.Accumulator(formula, by="day").update(rows).results(half_life=half_life)
        for fits, found in (decayed, covered), (sr.ols_many(formula, rows, weights="decay"), naive):
            found += [fit.t_test("x = 1").pvalue[0] > 0.05 for fit in fits.values()]
    print(np.mean(covered), np.mean(naive))
    assert np.mean(covered) == pytest.approx(0.95, abs=0.015)
    assert np.mean(naive) < 0.85


def test_a_saved_window_survives_compaction_and_fills_the_history(frame, tmp_path, capsys):
    (data := tmp_path / "data").mkdir()
    for day in range(9):
        frame[frame.day == day].to_parquet(data / f"{day}.parquet")
    path = str(tmp_path / "model.streamreg")
    fit = ["fit", "y ~ x", str(data), "--by", "day", "--window", "4", "--cluster", "shop"]
    assert main([*fit, "--save", path]) == 0
    for file in data.iterdir():
        file.unlink()
    frame.sample(frac=1, random_state=0).to_parquet(data / "all.parquet")
    assert main(["update", path, "--missing-files", "drop"]) == 0
    model, expected = sr.Model.open(path), sr.ols("y ~ x", frame[frame.day > 7], cluster="shop")
    assert_same(model.result(), expected)
    assert model.history()[-1].bse == pytest.approx(expected.bse.to_dict())
    model.report(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().count('class="band"') == 2
    panels = model.result().plot("history", history=model.history()).axes
    top = max(step.params["x"] + step.half_widths["x"] for step in model.history())
    assert panels[1].patches[0].get_xy()[:, 1].max() == pytest.approx(top)
    reach = expected.conf_int()[1] - expected.params
    assert model.history()[-1].half_widths == pytest.approx(reach.to_dict())
    (notice,) = model.update(frame[:9].assign(day=999), name="typo", dry_run=True).notices
    assert "too late a 'day'" in notice
    capsys.readouterr()
    assert main(["show", path, "--half-life", "2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["bse"] == model.result(half_life=2).bse.to_dict()


def test_slow_decay_gives_the_usual_errors(frame):
    held = sr.Accumulator("y ~ x + g", by="day").update(frame)
    names = "params", "bse", "pvalues", "fvalue", "f_pvalue", "scale", "rsquared_adj"
    assert_same(held.result(half_life=1e15), held.result(), *names)


def test_fast_decay_with_effects_leaves_out_what_has_no_weight(frame):
    fit = sr.Accumulator("y ~ x | shop + day", by="day").update(frame).result(half_life=0.15)
    rows = decayed(frame, 0.15)
    expected = smf.wls("y ~ x + C(shop) + C(day)", rows, weights=rows["decay"]).fit()
    assert fit.params["x"] == pytest.approx(expected.params["x"], rel=1e-8)
    assert fit.nobs == (rows.day > 1).sum()
    assert fit.bse["x"] > 0


def test_tests_and_predictions_follow_the_window(frame, folder, tmp_path):
    fit = sr.Accumulator("y ~ x + g", by="day").update(folder).result(window=4)
    rows = frame[frame.day > 7]
    expected, new = sr.ols("y ~ x + g", rows), frame.query("g != 'a'").drop(columns="day")
    assert_same(fit, expected, "llf", "aic", "scale")
    assert_same(fit.submodel("y ~ g"), expected.submodel("y ~ g"))
    assert_same(*(f.get_robustcov_results("HC2") for f in (fit, expected)))
    for ask in (
        lambda f: f.predict_frame(new, interval="both"),
        lambda f: f.anova(2).to_frame(),
        lambda f: pd.DataFrame([f.evaluate(new).rmse]),
    ):
        pd.testing.assert_frame_equal(ask(fit), ask(expected), rtol=1e-8)
    assert str(fit.diagnostics())[:400] == str(expected.diagnostics())[:400]
    assert fit.notes[0] == "Rows with day from 8 to 11, under a window of 4."
    assert pickle.loads(pickle.dumps(fit)).to_dict() == fit.to_dict()


def test_predictions_and_the_report_under_decay(frame, folder, tmp_path):
    fit = sr.Accumulator("y ~ x", by="day").update(folder).result(half_life=2)
    table, row = fit.predict_frame({"x": [2.0]}, interval="both").iloc[0], np.array([1, 2.0])
    variance = row @ fit.cov_params() @ row
    critical = stats.t.ppf(0.975, fit.f_test("x = 0").df_denom)
    assert table.ci_upper - table.fitted == pytest.approx(critical * variance**0.5)
    assert table.pi_upper - table.fitted == pytest.approx(critical * (variance + fit.scale) ** 0.5)
    assert fit.anova().to_frame().F["x"] == pytest.approx(fit.fvalue)
    assert fit.fvalue == pytest.approx(fit.tvalues["x"] ** 2)
    fit.report(tmp_path / "report.html")
    assert "residuals cannot be checked" in (tmp_path / "report.html").read_text()
    with refused("Check those of a window"):
        fit.diagnostics()


@pytest.mark.parametrize(
    ("times", "unit"),
    [
        (lambda day: (START + pd.to_timedelta(day, "D")).dt.date, 1),
        (lambda day: START + pd.to_timedelta(day, "h"), 1 / 24),
        (lambda day: (START + pd.to_timedelta(day, "D")).dt.tz_localize("Asia/Tokyo"), 1),
        (lambda day: pd.to_timedelta(day, "D"), 1),
        (lambda day: day / 4 - 1, 0.25),
        (lambda day: day / 10 + 0.8, 0.1),
        (lambda day: day + 2**62, 1),
        (lambda day: (day + 116).astype("int8"), 1),
        (lambda day: pd.Categorical(day, range(DAYS)[::-1]), 1),
    ],
)
def test_spans_count_in_days_or_in_the_columns_units(frame, tmp_path, times, unit):
    frame.assign(day=times(frame.day)).to_parquet(tmp_path / "a.parquet", row_group_size=50)
    held = sr.Accumulator("y ~ x", by=["g", "day"]).update(tmp_path)
    fit = held.result(window=3 * unit, half_life=2 * unit, cov_type="HC2")
    rows = decayed(frame, 2).query("day > 8")
    assert_same(fit, sr.ols("y ~ x", rows, weights="decay", cov_type="HC2"))


@pytest.mark.parametrize("name", ["{}", "2026-03-{:02}"])
def test_folders_can_name_the_days_and_gaps_count(frame, tmp_path, name):
    rows = frame[~frame.day.isin([9, 10])]
    for day, own in rows.groupby("day"):
        (folder := tmp_path / f"day={name.format(day + 1)}").mkdir()
        own.drop(columns="day").to_parquet(folder / "a.parquet")
    fit = sr.Accumulator("y ~ x", by="day").update(tmp_path).result(window=5, cov_type="HC2")
    assert_same(fit, sr.ols("y ~ x", rows[rows.day > 6], cov_type="HC2"))


def test_an_outlier_leaves_no_trace_once_it_is_out_of_the_window(frame):
    rows = frame.assign(x=frame.x + 1e6, y=frame.y.where(frame.t != 100, 1e13))
    fit = sr.Accumulator("y ~ x", by="day").update(rows).result(window=3)
    assert_same(fit, sr.ols("y ~ x", rows[rows.day > 8]))


@pytest.mark.parametrize("width", ["f4", "f8"])
def test_a_window_of_fractions_always_has_as_many_groups(frame, width):
    rows = frame.dropna().assign(day=lambda d: (d.day / 10).astype(width))
    for days in range(3, DAYS):
        fit = sr.Accumulator("y ~ x", by="day").update(rows[frame.dropna().day <= days])
        assert fit.result(window=0.3).nobs == frame.dropna().day.between(days - 2, days).sum()


def test_a_default_is_replaced_by_either_option(frame):
    plain = sr.Accumulator("y ~ x", by="day").update(frame)
    held = sr.Accumulator("y ~ x", by="day", window=3).update(frame)
    assert held.result().to_dict() == plain.result(window=3).to_dict()
    np.testing.assert_equal(*(x.result(half_life=2).to_dict() for x in (held, plain)))
    assert held.result(window=math.inf).to_dict() == plain.result().to_dict()
    assert len(held.groups()) == DAYS
    with refused("window is 3.0 in one and None in the other"):
        held + plain


def test_what_has_no_window_is_refused(frame):
    def result(formula="y ~ x", by="day", rows=frame, **options):
        return sr.Accumulator(formula, by=by).update(rows).result(**options)

    for span in (0, -1, math.nan, "7", True, pd.Timedelta(days=1), np.timedelta64(3, "ns")):
        with refused("window is a number above 0"):
            result(window=span)
    for call, message in [
        (lambda: result(by=None, half_life=3), "Define it with by"),
        (lambda: sr.Accumulator("y ~ x", window=3), "Define it with by"),
        (lambda: result(by=["day", "g"], window=3), "'g', the last column of by"),
        (lambda: sr.Accumulator("y ~ x", by="g", window=3).update(frame), "the last column"),
        (lambda: sr.ols_by("y ~ x", frame, by="day", window=3), "accumulators and saved"),
        (lambda: result("y ~ x | shop[u]", half_life=3), "varying slopes"),
        (lambda: result(by="t", window=2), "Too few rows"),
        (lambda: result(by="t", half_life=0.04), "Lengthen half_life"),
        (lambda: result(rows=pa.table({"y": [1], "x": [1], "day": [math.inf]}), window=1), "inf"),
        (lambda: result().get_robustcov_results(window=3), "no option 'window'"),
        (lambda: sr.Accumulator("y ~ x", by="day", cluster="g").update(frame).groups(), "robust"),
    ]:
        with refused(message):
            call()
