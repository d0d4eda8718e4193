from itertools import combinations

import numpy as np
import pandas as pd
import pyfixest as pf
import pytest
import statsmodels.api as sm
from formulaic import model_matrix
from numpy.testing import assert_allclose

import streamreg as sr
from tests.reference import exact_fit, refused, write, write_split
from tests.samples import flights

ROWS = 6000
CUTS = [1, 3, 4, 900, 901, 4000]
#: The last has so many columns that its scores are sparse.
FORMULAS = ["y ~ x + z", "y ~ x * g + z", "y ~ 0 + x + z", "y ~ x + C(many)"]
METHODS = [
    *({"cov_type": f"HC{k}"} for k in range(4)),
    {"cov_type": "HAC", "time": "t", "maxlags": 3},
    {"cluster": "firm"},
    {"cluster": ["firm", "town"]},
    {"cluster": ["g^town", "firm", "many"]},
    {"cov_type": "DK", "time": "many", "maxlags": 3},
]


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(6)
    x, firm = rng.normal(size=ROWS), rng.integers(300, size=ROWS)
    town = rng.integers(40, size=ROWS)
    noise = np.convolve(rng.normal(size=ROWS), [1, 0.6, 0.3], "same") * (1 + np.abs(x))
    frame = pd.DataFrame(
        {
            "x": x,
            "z": rng.uniform(100, 110, ROWS),
            "g": rng.choice(["a", "b", "c"], ROWS),
            "many": rng.integers(60, size=ROWS),
            "firm": firm * 10**12,
            "town": [f"town {number}" for number in town],
            "t": pd.date_range("2020", periods=ROWS, freq="h", unit="ns"),
            "w": rng.uniform(0.5, 3, ROWS),
            "f": rng.integers(1, 8, ROWS),
            "y": 2 * x + noise + np.sin(firm) + np.cos(town),
        }
    )
    frame.loc[[0, 17, 899, 5999], "x"] = np.nan
    return frame


@pytest.fixture(scope="module")
def folder(frame, tmp_path_factory):
    return write_split(tmp_path_factory.mktemp("robust"), frame, CUTS, row_group_size=700)


def statsmodels_fit(formula, frame, weights, **options):
    frame = frame.dropna()
    y, x = model_matrix(formula, frame)
    return sm.WLS(y, x, weights=frame[weights] if weights else 1.0).fit(use_t=True, **options)


def assert_same_inference(fit, expected):
    assert_allclose(fit.bse, expected.bse, rtol=1e-8)
    scale = np.outer(fit.bse, fit.bse)
    assert_allclose(fit.cov_params() / scale, expected.cov_params() / scale, atol=1e-8)
    assert_allclose(fit.conf_int(), expected.conf_int(), rtol=1e-8)
    assert_allclose(fit.fvalue, expected.fvalue, rtol=1e-8)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("formula", FORMULAS)
class TestAgainstStatsmodels:
    @pytest.mark.parametrize("cov_type", ["HC0", "HC1", "HC2", "HC3"])
    def test_heteroskedastic(self, frame, folder, formula, weights, cov_type):
        fit = sr.ols(formula, folder, weights=weights, cov_type=cov_type)
        assert_same_inference(fit, statsmodels_fit(formula, frame, weights, cov_type=cov_type))

    @pytest.mark.parametrize("lags", [0, 7])
    def test_hac(self, frame, folder, formula, weights, lags):
        shuffled = sorted(folder.iterdir(), key=lambda path: path.name[::-1], reverse=True)
        fit = sr.ols(formula, shuffled, weights=weights, cov_type="HAC", time="t", maxlags=lags)
        settings = {"maxlags": lags, "use_correction": True}
        expected = statsmodels_fit(formula, frame, weights, cov_type="HAC", cov_kwds=settings)
        assert_same_inference(fit, expected)

    def test_one_way_clusters(self, frame, folder, formula, weights):
        fit = sr.ols(formula, folder, weights=weights, cluster="firm")
        settings = {"groups": frame.dropna().firm}
        expected = statsmodels_fit(formula, frame, weights, cov_type="cluster", cov_kwds=settings)
        assert_same_inference(fit, expected)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("cluster", [["town"], ["firm", "town"]])
def test_clusters_match_pyfixest(frame, folder, cluster, weights):
    fit = sr.ols("y ~ x + z + g", folder, weights=weights, cluster=cluster)
    vcov = {"CRV1": "+".join(cluster)}
    expected = pf.feols("y ~ x + z + g", frame.dropna(), weights=weights, vcov=vcov)
    assert_allclose(fit.bse, expected.se(), rtol=1e-8)
    assert_allclose(fit.conf_int(), expected.confint(), rtol=1e-8)


@pytest.mark.parametrize("formula", ["y ~ x + C(many)", "y ~ x + town"])
def test_a_two_way_covariance_keeps_its_negative_eigenvalues(frame, folder, formula):
    fit = sr.ols(formula, folder, cluster=["g", "town"])
    rows, plain = frame.dropna(), statsmodels_fit(formula, frame, None)
    scores = pd.DataFrame(plain.model.exog * plain.resid.to_numpy()[:, None], rows.index)
    sums = [scores.groupby(by).sum() for by in (rows.g, rows.town, [rows.g, rows.town])]
    meat = (sums[0].T @ sums[0] + sums[1].T @ sums[1] - sums[2].T @ sums[2]).to_numpy()
    bread = plain.normalized_cov_params.to_numpy()
    expected = bread @ meat @ bread * 1.5 * (len(rows) - 1) / plain.df_resid
    assert np.linalg.eigvalsh(expected)[0] < 0
    known = np.diag(expected) > 0
    assert_allclose(
        fit.cov_params(), np.where(known & known[:, None], expected, np.nan), atol=1e-11
    )
    assert fit.pvalues[~known].isna().all()
    assert np.isnan(fit.fvalue)


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x + C(many)"])
@pytest.mark.parametrize("method", METHODS, ids=str)
def test_frequency_is_the_same_as_repeating_rows(frame, formula, method):
    rows = frame.iloc[:1000]
    fit = sr.ols(formula, rows, weights="w", frequency="f", **method)
    longer = rows.loc[rows.index.repeat(rows.f)].assign(t=np.arange(rows.f.sum()))
    repeated = sr.ols(formula, longer, weights="w", **method)
    assert_allclose(fit.bse, repeated.bse, rtol=1e-10)
    assert_allclose(fit.pvalues, repeated.pvalues, rtol=1e-8)


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_changing_the_covariance_is_the_same_as_asking_for_it(folder, method):
    plain = sr.ols("y ~ x + g", folder)
    changed = plain.get_robustcov_results(**method)
    assert changed._estimate is plain._estimate
    assert_allclose(changed.bse, sr.ols("y ~ x + g", folder, **method).bse, rtol=1e-12)


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_an_offset_does_not_change_the_error_of_a_slope(frame, method):
    moved = frame.assign(z=np.rint(frame.z * 100) + 1.7e15)
    near = moved.assign(z=moved.z - 1.7e15)
    fits = [sr.ols("y ~ z + g", rows, **method) for rows in (moved, near)]
    assert_allclose(fits[0].bse.iloc[1:], fits[1].bse.iloc[1:], rtol=1e-9)


def test_hc0_of_an_ill_conditioned_polynomial_matches_exact_arithmetic():
    rng = np.random.default_rng(1)
    x = rng.uniform(5, 9, 60)
    powers = {f"x{k}": x**k for k in range(1, 7)}
    y = x + rng.normal(size=60)
    fit = sr.ols("y ~ .", powers | {"y": y}, cov_type="HC0")
    columns = [np.ones(60), *powers.values()]
    influence = np.array([exact_fit(columns, unit).params for unit in np.eye(60)])
    basis = np.linalg.qr(np.vander(x - 7, 7))[0]
    residuals = y - basis @ (basis.T @ y)
    assert_allclose(fit.bse, np.sqrt(residuals**2 @ influence**2), rtol=1e-7)


def test_cluster_labels_match_by_value_across_types(frame, tmp_path):
    rows = frame.assign(many=frame.many.where(frame.index < 5900, 0.5))
    write(tmp_path / "a.parquet", frame.iloc[:3000])
    write(tmp_path / "b.parquet", rows.iloc[3000:].reset_index(drop=True))
    fit = sr.ols("y ~ x", tmp_path, cluster="many")
    assert fit._covariance.clusters == (61,)
    assert_allclose(fit.bse, sr.ols("y ~ x", rows, cluster="many").bse, rtol=1e-12)


def test_rows_without_a_cluster_leave_the_fit_or_stop_a_change(frame):
    rows = frame.assign(town=frame.town.where(frame.index % 50 > 0))
    fit = sr.ols("y ~ z", rows, cluster="town")
    assert fit.missing == {"town": 120}
    expected = sr.ols("y ~ z", rows.dropna(subset="town"), cluster="town")
    assert_allclose(fit.to_frame(), expected.to_frame(), rtol=1e-10)
    with refused("no 'town'"):
        sr.ols("y ~ z", rows).get_robustcov_results(cluster="town")


def test_a_second_pass_needs_the_same_rows(frame, tmp_path):
    pieces = iter([frame])
    with refused("read only once"):
        sr.ols("y ~ x", pieces, cov_type="HC2")
    with refused("does not keep rows"):
        sr.Accumulator("y ~ x").update(frame).result(cov_type="HC1")

    path = write(tmp_path / "rows.parquet", frame)
    fit = sr.ols("y ~ x", path)
    write(path, frame.assign(y=-frame.y))
    with refused(r"rows\.parquet"):
        fit.get_robustcov_results("HC1")

    arrays = {"x": np.arange(50.0), "y": np.sin(np.arange(50.0))}
    fit = sr.ols("y ~ x", arrays)
    arrays["y"][3] += 1
    with refused("changed since the fit"):
        fit.get_robustcov_results("HC1")


def test_hac_refuses_unsorted_and_overlapping_times(frame, tmp_path):
    options = {"cov_type": "HAC", "time": "t", "maxlags": 2}
    with refused("'t' goes backwards in row 3 "):
        sr.ols("y ~ z", frame.iloc[[1, 3, 2, 4, 5]], **options)
    for name, start in (("even", 0), ("odd", 1)):
        write(tmp_path / f"{name}.parquet", frame.iloc[start::2].reset_index(drop=True))
    with refused(r"even\.parquet and .*odd\.parquet overlap"):
        sr.ols("y ~ z", tmp_path, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov_type": "HC4"}, "Did you mean"),
        ({"cov_type": "HAC", "maxlags": 2}, "needs time"),
        ({"cov_type": "HAC", "time": "g", "maxlags": 2}, "'g' is text"),
        ({"maxlags": 2}, "only to cov_type 'HAC'"),
        ({"cov_type": "HC1", "cluster": "g"}, "only one"),
        ({"cluster": ["g", "town", "firm", "many"]}, "up to 3 ways"),
        ({"cluster": "g^twon"}, "Did you mean 'town'"),
        ({"cluster": "g", "filter": "g == 'a'"}, "at least two"),
        ({"cluster": "twon"}, "Did you mean 'town'"),
    ],
)
def test_refusals(frame, options, message):
    with refused(message):
        sr.ols("y ~ x", frame, **options)


def test_hc3_refuses_a_row_of_leverage_one(frame):
    with refused("row 6 of .* has leverage 1"):
        sr.ols("y ~ z + g", frame.assign(g=frame.g.where(frame.index != 5, "d")), cov_type="HC3")


def test_the_flights_match_statsmodels_and_pyfixest(tmp_path):
    formula, columns = "arr_delay ~ dep_delay + distance + origin", ["dest", "carrier", "time_hour"]
    rows = flights()[["arr_delay", "dep_delay", "distance", "origin", *columns]].dropna()
    rows = rows.assign(time_hour=pd.to_datetime(rows.time_hour))
    rows = rows.sort_values("time_hour").reset_index(drop=True).reset_index(names="number")
    fit = sr.ols(formula, write_split(tmp_path, rows, [7, len(rows) // 3]))
    for cov_type in ("HC0", "HC1", "HC2", "HC3"):
        expected = statsmodels_fit(formula, rows, None, cov_type=cov_type)
        assert_same_inference(fit.get_robustcov_results(cov_type), expected)
    settings = {"maxlags": 5, "use_correction": True}
    expected = statsmodels_fit(formula, rows, None, cov_type="HAC", cov_kwds=settings)
    assert_same_inference(fit.get_robustcov_results("HAC", time="number", maxlags=5), expected)
    with refused("'time_hour' repeats a value"):
        fit.get_robustcov_results("HAC", time="time_hour", maxlags=5)
    for cluster in (["dest"], ["dest", "carrier"]):
        theirs = pf.feols(formula, rows, vcov={"CRV1": "+".join(cluster)})
        assert_allclose(fit.get_robustcov_results(cluster=cluster).bse, theirs.se(), rtol=1e-8)


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + C(many)"])
@pytest.mark.parametrize("cluster", [["g^town"], ["firm", "g ^ town"], ["firm", "town", "f^g"]])
def test_combined_columns_and_three_ways_match_a_dense_fit(frame, folder, formula, cluster):
    rows, plain = frame.dropna(), statsmodels_fit(formula, frame, None)
    influence = pd.DataFrame(plain.model.pinv_wexog.T * plain.resid.to_numpy()[:, None], rows.index)
    ways, expected = [way.replace(" ", "").split("^") for way in cluster], 0
    for count in range(1, len(ways) + 1):
        for chosen in combinations(ways, count):
            sums = influence.groupby([rows[name] for way in chosen for name in way]).sum()
            expected -= (-1) ** count * np.square(sums.to_numpy()).sum(axis=0)
    counts = [rows.groupby(way).ngroups for way in ways]
    expected *= (len(rows) - 1) / plain.df_resid * min(counts) / (min(counts) - 1)
    fit = sr.ols(formula, folder, cluster=cluster)
    assert_allclose(fit.bse, np.sqrt(expected), rtol=1e-9)
    assert fit.to_dict()["n_clusters"] == dict(zip(cluster, counts, strict=True))


@pytest.mark.parametrize("terms", ["x + C(few)", "x | g^few", "x | g + firm", "x | pair"])
def test_combined_columns_are_as_one_column_of_their_pairs(frame, tmp_path, terms):
    """With the same nested effects, and the same clusters of high leverage."""
    rows = frame.assign(few=np.minimum(frame.many, 4))
    rows["pair"] = rows.g + rows.few.astype(str)
    model = sr.Model.create(tmp_path / "model", f"y ~ {terms}", cluster="g^few")
    model.update(write_split(tmp_path / "rows", rows, CUTS))
    expected = sr.ols(f"y ~ {terms}", rows, cluster="pair")
    assert_allclose(model.result().to_frame(), expected.to_frame(), rtol=1e-8)


def test_a_column_named_like_a_combination_is_that_column(frame):
    fit = sr.ols("y ~ x", frame.assign(**{"g^town": frame.firm}), cluster="g^town")
    assert_allclose(fit.bse, sr.ols("y ~ x", frame, cluster="firm").bse, rtol=1e-12)
