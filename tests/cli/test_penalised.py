import json

import numpy as np
import pandas as pd
import pytest

import streamreg as sr
from streamreg.cli import main
from tests.reference import write


@pytest.fixture
def data(tmp_path):
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, 200))
    columns = {"y": a + noise, "a": a, "b": b, "day": rng.integers(6, size=200)}
    return str(write(tmp_path / "rows.parquet", columns | {"status": columns["day"]}))


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        out, error = capsys.readouterr()
        return error if status else json.loads(out) if "--json" in arguments else out

    return run


@pytest.mark.parametrize(
    ("command", "flags", "options"),
    [
        ("lasso", [], {}),
        ("ridge", ["--alpha", "2", "--standardize"], {"alpha": 2, "standardize": True}),
        ("lasso", ["--alphas", "9", "--folds", "day"], {"alphas": 9, "folds": "day"}),
        ("elastic-net", ["--alphas=1,.1", "--l1-ratio=.2"], {"alphas": [1, 0.1], "l1_ratio": 0.2}),
    ],
)
def test_penalised_fits_of_data(run, data, command, flags, options):
    expected = getattr(sr, command.replace("-", "_"))("y ~ a + b", data, **options)
    assert run(command, "y ~ a + b", data, *flags, "--json") == expected.to_dict()
    assert run(command, "y ~ a + b", data, *flags) == f"{expected}\n"


def test_a_penalised_fit_of_a_saved_model(run, data, tmp_path):
    model = tmp_path / "model.streamreg"
    run("fit", "y ~ a + b", data, "--folds", 5, "--save", model)
    expected = sr.lasso("y ~ a + b", data).params.to_dict()
    assert run("lasso", model, "--json")["params"] == pytest.approx(expected, rel=1e-12)
    assert "--filter applies to reading data" in run("lasso", model, "--filter", "a > 0", status=1)


def test_windows_of_data_and_of_a_saved_model(run, data, tmp_path):
    model, out = tmp_path / "model.streamreg", tmp_path / "table.parquet"
    by_day = sr.ols_by("y ~ a", data, by="day")
    found = run("groups", "y ~ a", data, "--by", "day", "--expanding", "--json")
    assert found == by_day.expanding().to_dict()
    assert run("fit", "y ~ a", data, "--by", "day", "--save", model) == f"{by_day}\n"
    assert "rolling over 3" in run("groups", model, "--rolling", 3, "--out", out)
    pd.testing.assert_frame_equal(pd.read_parquet(out), by_day.rolling(3).to_frame().reset_index())
    assert "exists" in run("groups", model, "--out", out, status=1)


def test_refusals(run, data, tmp_path):
    assert "Give the data" in run("lasso", "y ~ a", status=1)
    assert "groups (by)" in run("ridge", "y ~ a", data, "--by", "day", status=1)
    assert "--by" in run("groups", "y ~ a", data, status=1)
    assert "from 1 up" in run("groups", "y ~ a", data, "--by", "day", "--rolling", 0, status=1)
    clash = run("groups", "y ~ a", data, "--by", "status", "--out", tmp_path / "out", status=1)
    assert "column 'status'" in clash
