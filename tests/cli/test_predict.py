import json
import shutil

import pandas as pd
import pytest

import streamreg as sr
from streamreg.cli import main
from tests.reference import write, write_split
from tests.samples import CUTS, generated

FORMULA = "y ~ x + g"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command beside a saved model, and give its exit status, output and notices."""
    monkeypatch.chdir(tmp_path)
    write_split(tmp_path / "old", generated(), CUTS)
    write(tmp_path / "new.parquet", generated(seed=4))
    sr.Model.create("model", FORMULA, cov_type="HC1").update("old")

    def run(*arguments):
        capsys.readouterr()
        return main(arguments), *capsys.readouterr()

    return run


def test_predict(run):
    command = "predict model new.parquet --out out --keep id,g --residuals --interval both"
    assert run(*command.split(), "--alpha=0.2")[:2] == (0, "Wrote 5,000 rows to out\n")
    expected = sr.ols(FORMULA, "old", cov_type="HC1").predict_frame(
        "new.parquet", keep=["id", "g"], residuals=True, interval="both", alpha=0.2
    )
    pd.testing.assert_frame_equal(pd.read_parquet("out"), expected, rtol=1e-10)
    status, _, notice = run(*command.split())
    assert status == 1
    assert "out exists" in notice
    assert run(*command.split(), "--overwrite")[0] == 0


def test_predicting_and_evaluating_need_none_of_the_fitted_files(run):
    expected = sr.ols(FORMULA, "old").evaluate("new.parquet", filter="k == 1")
    shutil.rmtree("old")
    assert run("predict", "model", "new.parquet", "--out", "out")[0] == 0
    found = json.loads(run("evaluate", "model", "new.parquet", "--filter", "k == 1", "--json")[1])
    assert (found["nobs"], found["rmse"]) == (expected.nobs, pytest.approx(expected.rmse))
    assert "Root mean squared error" in run("evaluate", "model", "new.parquet")[1]


def test_report_of_a_saved_model_and_of_a_direct_fit(run, tmp_path):
    assert run("report", "model", "--out", "saved.html")[0] == 0
    assert run("report", FORMULA, "old", "--cov-type", "HC1", "--out", "direct.html")[0] == 0
    saved, direct = ((tmp_path / f"{n}.html").read_text("utf-8") for n in ("saved", "direct"))
    error = f"<td>{sr.ols(FORMULA, 'old', cov_type='HC1').bse['x']:.4g}</td>"
    assert error in saved
    assert error in direct
    assert "How the coefficients moved" in saved
    assert "How the coefficients moved" not in direct


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["model", "--weights", "w"], "A saved model's weights"),
        ([FORMULA, "old", "--by", "k"], "A report is of one fit"),
        (["absent"], "absent"),
    ],
)
def test_report_refusals(run, tmp_path, arguments, message):
    status, _, notice = run("report", *arguments, "--out", "report.html")
    assert status == 1
    assert message in notice
    assert not (tmp_path / "report.html").exists()


def test_tests_and_diagnostics_as_json(run):
    further = ["--test", "g[T.a b] = 0", "--anova", "2", "--diagnostics", "--json"]
    saved = json.loads(run("show", "model", *further)[1])
    direct = json.loads(run("fit", FORMULA, "old", "--cov-type", "HC1", *further)[1])
    for found in (saved, direct):
        assert found["f_test"]["fvalue"] == pytest.approx(found["tvalues"]["g[T.a b]"] ** 2)
        assert found["anova"]["terms"]["x"]["F"] == pytest.approx(found["tvalues"]["x"] ** 2)
    for name in ("linearity", "independence", "equal_variance", "normality", "collinearity"):
        ours, theirs = (found["diagnostics"][name]["statistic"] for found in (saved, direct))
        assert ours == pytest.approx(theirs, rel=1e-9)
