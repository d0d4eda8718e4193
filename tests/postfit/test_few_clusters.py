"""CRV3 and the wild cluster bootstrap, against fits that really are made again."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pyfixest as pf
import pytest
from causaldata import castle
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import streamreg as sr
from streamreg.cli import main
from streamreg.passes import Runner
from streamreg.passes.blas import single_threaded
from tests.dense import matrix
from tests.reference import refused, write_split

#: Each with the terms of the same model in dummies. A county lies within one state.
MODELS = {
    "x + d": "x + d",
    "x + d + C(shop)": "x + d + C(shop)",
    "x + d | state": "x + d + C(state)",
    "x + d | year": "x + d + C(year)",
    "x + d | county + year": "x + d + C(county) + C(year)",
    "x + d | county + state^year": "x + d + C(county) + C(state):C(year)",
    "x + d | county + state^year + shop": "x + d + C(county) + C(state):C(year) + C(shop)",
}
CUTS = [1, 2, 90, 300]


@pytest.fixture(scope="module")
def rows():
    rng, count = np.random.default_rng(4), 500
    county, year = rng.integers(27, size=count), rng.integers(4, size=count)
    state = np.sqrt(2 * county).astype(int)
    rows = pd.DataFrame(rng.normal(size=(count, 2)), columns=["x", "y"]).assign(
        county=county,
        year=year,
        state=[f"state {number}" for number in state],
        shop=rng.integers(35, size=count),
        d=(county % 2 == 0) * (year > 1) * 1.0,
        w=rng.uniform(0.5, 2, count),
        f=rng.integers(1, 3, count),
    )
    return rows.assign(y=rows.y + 0.3 * rows.d + np.sin(state + year), x=rows.x + np.cos(state))


@pytest.fixture(scope="module")
def folder(rows, tmp_path_factory):
    gaps = rows.iloc[:3].assign(state=None)
    return write_split(
        tmp_path_factory.mktemp("few"), pd.concat([gaps, rows], ignore_index=True), CUTS
    )


@pytest.fixture(autouse=True)
def one_thread():
    with single_threaded():
        yield


def weighted(rows, terms):
    design, roots = matrix(terms, rows), np.sqrt(rows.w * rows.f).to_numpy()
    design = design[["x", "d", *design.columns.drop(["x", "d"])]]
    return design.to_numpy() * roots[:, None], rows.y.to_numpy() * roots


@pytest.mark.parametrize("terms", MODELS)
def test_crv3_is_the_spread_of_fits_without_each_cluster(rows, folder, terms):
    a, y = weighted(rows, MODELS[terms])
    whole = np.linalg.lstsq(a, y)[0][:2]
    others = [(rows.state != state).to_numpy() for state in rows.state.unique()]
    moves = np.array([np.linalg.lstsq(a[kept], y[kept])[0][:2] - whole for kept in others])
    fit = sr.ols(
        f"y ~ {terms}", folder, weights="w", frequency="f", cov_type="CRV3", cluster="state"
    )
    expected = moves.T @ moves * (len(moves) - 1) / len(moves)
    assert_allclose(fit.cov_params().loc[["x", "d"], ["x", "d"]], expected, rtol=1e-8)
    assert fit.t_test("d").df_denom == len(moves) - 1


def refitted_pvalue(rows, terms, null, values=(-1, 1)):
    """That of ``d = null``, from a fit to the response of every possible draw."""
    (a, y), cluster = weighted(rows, terms), pd.factorize(rows.state)[0]
    rest, solver, y = np.delete(a, 1, axis=1), np.linalg.pinv(a, rtol=1e-10), y - null * a[:, 1]
    fitted = rest @ np.linalg.lstsq(rest, y)[0]
    draws = np.array(list(product(values, repeat=cluster.max() + 1)))
    responses = np.vstack([y, fitted + draws[:, cluster] * (y - fitted)])
    scores = (responses - responses @ solver.T @ a.T) * solver[1] @ np.eye(draws.shape[1])[cluster]
    t = np.abs(responses @ solver[1]) / np.linalg.norm(scores, axis=1)
    return (t[1:] >= t[0] * (1 - 1e-10)).mean()


@pytest.mark.parametrize("terms", MODELS)
def test_the_bootstrap_is_that_of_refitting_every_draw(rows, folder, terms):
    fit = sr.ols(f"y ~ {terms}", folder, weights="w", frequency="f", cluster="state")
    for null in (0, 0.5):
        test = fit.wild_bootstrap(f"d = {null}")
        assert test.reps == 2 ** rows.state.nunique()
        assert test.pvalue == refitted_pvalue(rows, MODELS[terms], null)
    for limit, outwards in zip(test.conf_int(0.1), (-1e-6, 1e-6), strict=True):
        inside, outside = (
            refitted_pvalue(rows, MODELS[terms], limit + k * outwards) for k in (-1, 1)
        )
        assert inside > 0.1 >= outside


def test_webbs_weights_give_an_interval_where_two_weights_cannot(rows):
    rows = rows[rows.state > "state 3"]
    fit = sr.ols("y ~ x + d", rows, weights="w", frequency="f", cluster="state")
    with pytest.warns(sr.StreamregWarning, match="no p-value below 0.12"):
        assert fit.wild_bootstrap("d").conf_int().tolist() == [-np.inf, np.inf]
    test = fit.wild_bootstrap("d", distribution="webb")
    values = [sign * (k / 2) ** 0.5 for sign in (-1, 1) for k in (1, 2, 3)]
    assert test.pvalue == refitted_pvalue(rows, "x + d", 0, values)
    assert np.isfinite(test.conf_int()).all()


def test_draws_follow_the_seed_and_not_the_order_of_rows(rows, monkeypatch):
    rows = rows.assign(county=rows.county.astype(str))
    fit, shuffled = (
        sr.ols("y ~ x + d | year", data, cluster="county") for data in (rows, rows.sort_values("x"))
    )
    first = fit.wild_bootstrap("d = x", reps=999)
    assert first.pvalue == shuffled.wild_bootstrap("d = x", reps=999).pvalue
    assert_allclose(first.conf_int(), shuffled.wild_bootstrap("d = x", reps=999).conf_int(), 1e-7)
    monkeypatch.delattr(Runner, "run")  # Further tests read no rows.
    assert fit.wild_bootstrap("d = x", reps=999, seed=1).conf_int()[0] != first.conf_int()[0]
    assert fit.wild_bootstrap("d = 100", reps=999).pvalue == 1 / 1000


def test_castle_laws_match_pyfixest_and_refits(tmp_path):
    rows = castle.load_pandas().data[["l_homicide", "post", "poverty", "sid", "year"]].astype(float)
    folder = write_split(tmp_path, rows, [3, 200, 207])
    for effects in ("", "| sid + year"):
        formula = f"l_homicide ~ post + poverty {effects}"
        fit = sr.ols(formula, folder, cov_type="CRV3", cluster="sid")
        # pyfixest has the usual clustered factor in place of the jackknife's.
        bare = pf.ssc(k_adj=False, G_adj=False)
        expected = pf.feols(formula, rows, vcov={"CRV3": "sid"}, ssc=bare).se()
        assert_allclose(fit.bse, expected * (49 / 50) ** 0.5, rtol=1e-6)
    few = rows[rows.sid <= 12].assign(w=1, f=1)
    few = few.set_axis(["y", "d", "x", "state", "year", "w", "f"], axis=1)
    test = sr.ols(formula, folder, cluster="sid", filter="sid <= 12").wild_bootstrap("post")
    assert test.pvalue == refitted_pvalue(few, "x + d + C(state) + C(year)", 0)


def test_both_help_where_the_note_says_so():
    """Five of 30 clusters are treated, and a cluster's rows share some of their noise."""
    rng, responses = np.random.default_rng(0), [f"y{k}" for k in range(120)]
    state = np.arange(300) // 10
    noise = rng.normal(size=(300, 120)) + rng.normal(size=(30, 120))[state]
    rows = pd.DataFrame(noise, columns=responses).assign(state=state, d=(state < 5) * 1.0)
    found = []
    for fit in sr.ols_many(f"{' + '.join(responses)} ~ d", rows, cluster="state").values():
        jackknifed = fit.get_robustcov_results("CRV3", cluster="state")
        found.append([fit.pvalues.d, jackknifed.pvalues.d, fit.wild_bootstrap("d", 199).pvalue])
    assert "hold their level better" in " ".join(fit.notes)
    assert "hold their level" not in " ".join(jackknifed.notes)
    usual, *remedies = (np.array(found) <= 0.05).mean(axis=0)
    assert max(remedies) < min(usual, 0.1)


def test_one_treated_cluster_has_neither(rows):
    rows = rows.assign(d=(rows.state == "state 2") * (rows.year > 1) * 1.0)
    with refused("'d' is not estimable without the cluster state = state 2"):
        sr.ols("y ~ x + d | state + year", rows, cov_type="CRV3", cluster="state")
    with refused("without the cluster state = state 2 and year = 2"):
        sr.ols("y ~ I(d * (year == 2))", rows, cov_type="CRV3", cluster="year^state")
    fit = sr.ols("y ~ x + d | state + year", rows, cluster="state")
    with pytest.warns(sr.StreamregWarning, match="cannot support a test"):
        test = fit.wild_bootstrap("d")
    assert np.isnan([test.pvalue, *test.conf_int()]).all()


def test_every_way_in_gives_the_same(rows, folder, tmp_path, capsys):
    formula, options = "y ~ x + d | county + year", {"cov_type": "CRV3", "cluster": "state"}
    expected = sr.ols(formula, rows, **options)
    test = expected.wild_bootstrap("d", reps=99, seed=3)
    sr.Model.create(tmp_path / "model", formula, **options).update(folder)
    settings = {"processes": False, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, protocol="tcp", **settings) as cluster, Client(cluster) as on:
        for fit in (
            sr.Accumulator(formula, **options).update(folder).result(),
            *(sr.Model.open(tmp_path / "model").result() for _ in range(2)),
            sr.ols(formula, folder, scheduler=on, **options),
        ):
            assert_allclose(fit.to_frame(), expected.to_frame(), rtol=1e-8)
            assert fit.wild_bootstrap("d", reps=99, seed=3).pvalue == test.pvalue
    flags = ["--cov-type=CRV3", "--cluster=state", "--wild-bootstrap=d", "--reps=99", "--seed=3"]
    assert main(["fit", formula, str(folder), *flags, "--json"]) == 0
    shown = json.loads(capsys.readouterr().out)
    assert shown["bse"]["d"] == pytest.approx(expected.bse["d"])
    assert shown["wild_bootstrap"]["conf_int"] == pytest.approx(test.conf_int())
    assert main(["fit", formula, str(folder), *flags]) == 0
    assert "99 draws of Rademacher weights from seed 3" in capsys.readouterr().out
    assert main(["fit", formula, str(folder), "--reps=99"]) != 0


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ 1 | d ~ x", {"cluster": "state"}, "CRV3 is not available with instruments"),
        ("y ~ d", {"cluster": ["state", "year"]}, "one way"),
        ("y ~ d", {}, "Name the column of clusters"),
    ],
)
def test_crv3_is_refused_before_any_row_is_read(formula, options, message):
    with refused(message):
        sr.ols(formula, "no such folder", cov_type="CRV3", **options)


def test_too_many_crossed_levels_are_refused():
    number = np.arange(6000)
    rows = {"y": np.sin(number), "x": np.cos(number**2), "g": number % 7, "h": number // 2}
    with refused("7 clusters of 3,001 columns, counting the levels of 'h'"):
        sr.ols("y ~ x | h", rows, cov_type="CRV3", cluster="g")


@pytest.mark.parametrize(
    ("formula", "cluster", "options", "message"),
    [
        ("y ~ d", None, {}, "clustered in one way"),
        ("y ~ d", ["state", "year"], {}, "clustered in one way"),
        ("y ~ 1 | d ~ x", "state", {}, "not available with instruments"),
        ("y ~ d + x", "state", {"hypothesis": "d, x"}, "one restriction"),
        ("y ~ d", "state", {"reps": 0}, "reps is a whole number"),
        ("y ~ d", "state", {"seed": -1}, "seed is a whole number"),
        ("y ~ d", "state", {"distribution": "web"}, "Did you mean 'webb'"),
    ],
)
def test_refusals_of_the_bootstrap(rows, formula, cluster, options, message):
    with refused(message):
        sr.ols(formula, rows, cluster=cluster).wild_bootstrap(**{"hypothesis": "d"} | options)
