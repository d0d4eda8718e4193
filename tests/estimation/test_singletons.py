import json

import numpy as np
import pandas as pd
import pyfixest as pf
import pytest
from numpy.testing import assert_allclose

import streamreg as sr
from streamreg.cli import main
from tests.reference import refused, write_split


def sparse_panel():
    """So few rows to a level that leaving out singletons makes more, round after round."""
    rng = np.random.default_rng(5)
    frame = pd.DataFrame(rng.normal(size=(900, 2)), columns=["x", "y"])
    frame.loc[::37, "x"] = np.nan
    return frame.assign(
        worker=rng.integers(330, size=900) * 10**10,
        firm=[f"firm {number}" for number in (rng.random(900) ** 3 * 200).astype(int)],
        year=rng.integers(2, size=900),
        w=rng.uniform(0.5, 2, 900),
        times=rng.choice([0, 1, 2], 900, p=[0.05, 0.85, 0.1]),
    )


def survivors(frame, effects):
    frame = frame.dropna()
    while True:
        sizes = [frame.groupby(effect.split("^")).y.transform("size") for effect in effects]
        if (alone := np.min(sizes, axis=0) == 1).sum() == 0:
            return frame
        frame = frame[~alone]


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "effects", [["worker"], ["firm", "worker", "year"], ["worker", "firm^year"]], ids="+".join
)
def test_dropping_gives_the_fit_to_the_other_rows(tmp_path, effects, weights):
    frame, formula = sparse_panel(), f"y ~ x | {' + '.join(effects)}"
    rest, options = survivors(frame, effects), {"weights": weights, "cluster": "worker"}
    fit = sr.ols(formula, write_split(tmp_path, frame, [4, 500]), singletons="drop", **options)
    expected, count = sr.ols(formula, rest, **options), len(frame.dropna()) - len(rest)
    assert (fit.nobs, fit.df_resid, fit.n_missing) == (len(rest), expected.df_resid, 25)
    assert_allclose(fit.to_frame(), expected.to_frame(), rtol=1e-9)
    assert_allclose(fit.rsquared, expected.rsquared, rtol=1e-9)
    assert f"Rows left out as singletons: {count}." in fit.notes
    assert fit.predict(frame).dropna().index.equals(rest.index)
    kept = sr.ols(formula, frame, **options)
    assert kept.to_dict()["n_singletons"] == (None if weights else count)
    assert (f"fit exactly: {count}." in " ".join(kept.notes)) == (not weights)


def test_dropping_matches_pyfixest():
    frame, formula = (
        sparse_panel().assign(worker=lambda f: f.worker // 10**10),
        "y ~ x | worker + year",
    )
    expected = pf.feols(formula, frame, fixef_rm="singleton", vcov={"CRV1": "worker"})
    fit = sr.ols(formula, frame, singletons="drop", cluster="worker")
    assert_allclose([fit.params["x"], fit.bse["x"]], [*expected.coef(), *expected.se()], rtol=1e-6)


def test_a_repeated_row_is_no_singleton():
    frame, formula = sparse_panel(), "y ~ x | worker + firm"
    fit = sr.ols(formula, frame, frequency="times", singletons="drop", cov_type="HC1")
    rest = survivors(frame.loc[frame.index.repeat(frame.times)], ["worker", "firm"])
    assert fit.nobs == len(rest)
    assert_allclose(fit.to_frame(), sr.ols(formula, rest, cov_type="HC1").to_frame(), rtol=1e-9)


def test_refusals(tmp_path):
    frame, formula = sparse_panel(), "y ~ x | worker"
    with refused("does not go with accumulators and saved models"):
        sr.Accumulator(formula, singletons="drop")
    with refused("does not go with accumulators and saved models"):
        sr.Model.create(tmp_path / "model", formula, singletons="drop")
    with refused("needs a second pass"):
        sr.ols(formula, iter([frame]), singletons="drop")
    with refused("'keep' or 'drop', not 'remove'"):
        sr.ols(formula, frame, singletons="remove")
    with refused("Every row is a singleton"):
        sr.ols(formula, frame.drop_duplicates("worker"), singletons="drop")


def test_the_command_drops_singletons_and_writes_the_effects(tmp_path, capsys):
    frame, formula, out = sparse_panel(), "y ~ x | worker + firm^year", tmp_path / "effects"
    data = str(write_split(tmp_path / "rows", frame, [300]))
    command = ["fit", formula, data, "--singletons", "drop", "--fixef", str(out), "--json"]
    assert main([*command, "--scheduler", "processes"]) == 0
    printed, rest = json.loads(capsys.readouterr().out), survivors(frame, ["worker", "firm^year"])
    for path in out.iterdir():
        rest = rest.merge(pd.read_parquet(path))
    assert len(rest) == printed["nobs"]
    assert rest["worker_set"].equals(rest["firm^year_set"])
    fitted = printed["params"]["x"] * rest.x + rest["worker_effect"] + rest["firm^year_effect"]
    assert_allclose(((rest.y - fitted) ** 2).sum(), printed["ssr"], rtol=1e-10)
    assert main(command) != 0
    assert "exists" in capsys.readouterr().err
    assert main([*command, "--overwrite"]) == 0


@pytest.mark.parametrize(
    ("formula", "message"), [("y ~ x", "absorbs no effects"), ("y ~ x | firm", "never replaced")]
)
def test_the_command_refuses_to_write_effects_before_it_reads(tmp_path, capsys, formula, message):
    (tmp_path / "notes.txt").write_text("kept")
    assert main(["fit", formula, str(tmp_path / "no such data"), "--fixef", str(tmp_path)]) != 0
    assert message in capsys.readouterr().err
