"""Regression tables, as maketables lays them out."""

from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from maketables import ETable

import streamreg as sr
from streamreg.cli import main
from tests.reference import refused

HOSTILE = r"<b>\input{a}&50%"


@pytest.fixture(scope="module")
def frame():
    rng, size = np.random.default_rng(4), 400
    d = pd.DataFrame({"x_1": rng.normal(size=size), "firm": rng.integers(20, size=size)})
    d["g"], d["wage"] = rng.choice(["0", HOSTILE], size), d.x_1 + rng.normal(size=size)
    return d.assign(n=rng.poisson(np.exp(d.x_1)))


def test_maketables_takes_results_as_they_are(frame):
    fits = [
        sr.ols("wage ~ x_1 | firm", frame, cluster="firm"),
        sr.glm("n ~ x_1", frame, family="poisson"),
    ]
    table = ETable(fits).df
    assert list(table.columns.get_level_values(0)) == ["wage", "n"]
    for cell, fit in zip(table.loc["coef", "x_1"], fits, strict=True):
        assert f"{fit.params['x_1']:.3f}" in cell
        assert f"({fit.bse['x_1']:.3f})" in cell
    assert table.loc["fe", "firm"].tolist() == ["x", "-"]
    assert table.loc["stats", "Observations"].tolist() == ["400", "400"]


def test_the_command_writes_each_format_and_text_stays_text(frame, tmp_path, capsys):
    model = sr.Model.create(tmp_path / "model.streamreg", "wage ~ x_1 + g", cov_type="HC1")
    model.update(frame, name="all")
    command = ["table", str(model.path), "--submodel", "wage ~ x_1", "--submodel", "wage ~ x_1 + g"]
    for name in ("t.tex", "t.html", "t.docx"):
        assert main([*command, "--digits", "4", "--out", str(tmp_path / name)]) == 0
    tex, html = (tmp_path / "t.tex").read_text(), (tmp_path / "t.html").read_text()
    word = ZipFile(tmp_path / "t.docx").read("word/document.xml").decode()
    assert all(f"{model.result().params['x_1']:.4f}" in text for text in (tex, html, word))
    assert r"x\_1" in tex
    assert r"\input" not in tex
    assert "&lt;b&gt;" in html
    assert "<b>\\" not in html
    assert main([*command, "--out", str(tmp_path / "t.docx")]) == 1
    assert main([*command, "--out", str(tmp_path / "t.docx"), "--overwrite"]) == 0
    capsys.readouterr()
    assert main(command) == 0
    assert r"\begin{tabular" in capsys.readouterr().out


def test_refusals(frame, tmp_path):
    fit = sr.ols("wage ~ x_1", frame)
    (tmp_path / "paper.tex").write_text("A year's work")
    with refused("never replaced"):
        sr.table(fit, tmp_path / "paper.tex", overwrite=True)
    with refused("no option 'label'. Did you mean 'labels'"):
        sr.table(fit, label={})
    with refused("leave no coefficient"):
        sr.table(fit, keep="zzz")
    with refused("ends in one of"):
        sr.table(fit, tmp_path / "table.pdf")
    with refused("results with standard errors"):
        sr.table([])
