import os
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import streamreg as sr
from tests.reference import in_memory, refused, write, write_split
from tests.samples import CUTS, generated

MARKUP = "<script>$\\frac{$</script>\"'&amp;"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}
        assert not re.search("nan|inf", dict(attributes).get("d", ""))

    def handle_data(self, text):
        self.text += f"{text} "


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    return sr.ols("y ~ x + z + g", write_split(tmp_path_factory.mktemp("rows"), generated(), CUTS))


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """A saved model with markup, and very long text, wherever users' text goes."""
    folder, frame = tmp_path_factory.mktemp("awkward"), generated()
    frame["g"] = frame.g.replace({"a b": f"b{MARKUP}", "c]": "long" * 40})
    frame = frame.rename(columns={"x": "<i>$x_{$", "y": "<b>$y_{$"})
    model = sr.Model.create(folder / "model", target="<b>$y_{$", features=["<i>$x_{$", "g"])
    model.update(write(folder / "first.parquet", frame[:900][frame.g[:900] == "a"]))
    model.update(write(folder / "<u>.parquet", frame[900:]))
    return model


def test_has_every_part_and_needs_nothing_else(fit, tmp_path):
    fit.report(tmp_path / "report.html")
    page, found = Page(tmp_path / "report.html"), fit.diagnostics()
    assert page.tags.count("svg") == 4
    assert not page.attributes & {"src", "href", "style"}
    assert not {"script", "link", "img"} & set(page.tags)
    worst = found.influential().iloc[0]
    for text in [
        f"{fit.params['z']:.6g} {fit.bse['z']:.4g}",
        f"explains {fit.rsquared:.1%}",
        "All 4,996 rows",
        "4 rows were left out",
        f" {os.path.basename(worst.file)} {worst.row:,} {worst.cooks_distance:.4g}",
        *(check.verdict for check in found.checks.values()),
    ]:
        assert text in page.text
    assert os.path.dirname(worst.file) not in page.text


def test_names_stay_text(awkward, tmp_path):
    awkward.report(tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert not {"script", "i", "b", "u"} & set(page.tags)
    assert f"g[T.b{MARKUP}]" in page.text
    assert "<u>.parquet" in page.text
    assert "How the coefficients moved" in page.text
    assert page.tags.count("svg") == 8
    result = awkward.result()
    for kind in ("coefficients", "variance", "residuals", "history"):
        # Drawing would fail on these names if they were read as mathematics.
        figure = result.plot(kind, history=awkward.history())
        figure.draw_without_rendering()
    paths = {ax.get_title(): ax.lines[0].get_ydata() for ax in figure.axes}
    assert_allclose(paths[f"g[T.b{MARKUP}]"], [np.nan, result.params[f"g[T.b{MARKUP}]"]])


@pytest.mark.parametrize(
    ("formula", "rows", "expected"),
    [
        ("y ~ 1", 5000, "no coefficient besides its intercept"),
        ("y ~ z", 3, "All 3 rows"),
        ("y ~ 0 + x", 5000, "uncentred"),
        ("y ~ 0 + g + x", 5000, "Explained"),
        ("I(2 * x) ~ x", 5000, "The fit is exact"),
        ("I(0 * z + 3) ~ x", 5000, "The response does not vary"),
        ("I(1e15 + 1e3 * y) ~ x", 5000, "All 4,996 rows"),
        ("I(1e-30 * y) ~ x + I(2 * x)", 5000, "is explained by 'x'"),
        ("y ~ x + C(firm)", 5000, "The 24 largest of 60 effects"),
        ("y ~ x | firm", 5000, "Absorbed effects"),
        ("y ~ 1 | firm", 5000, "Absorbed effects"),
        ("y ~ z | x ~ q", 5000, "does not split"),
    ],
)
def test_unusual_fits(tmp_path, formula, rows, expected):
    sr.ols(formula, generated()[:rows]).report(tmp_path / "report.html")
    assert expected in Page(tmp_path / "report.html").text


def test_says_why_rows_cannot_be_read_again(tmp_path):
    result = sr.Accumulator("y ~ x").update(generated()).result()
    result.report(tmp_path / "report.html")
    assert "an accumulator does not keep rows" in Page(tmp_path / "report.html").text
    with refused("needs a second pass"):
        result.plot("qq")


def test_replaces_only_a_report_and_only_when_asked(fit, tmp_path):
    fit.report(tmp_path / "report.html")
    with refused("ask to overwrite"):
        fit.report(tmp_path / "report.html")
    fit.submodel("y ~ x").report(tmp_path / "report.html", overwrite=True)
    assert "g[T.a b]" not in Page(tmp_path / "report.html").text
    (tmp_path / "notes.html").write_text("mine")
    with refused("never replaced"):
        fit.report(tmp_path / "notes.html", overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes.html", "report.html"]


def test_plots_show_the_right_numbers(fit):
    expected = in_memory("y ~ x + z + g", generated())
    spreads = [*expected.model.exog[:, 1:3].std(axis=0), 1, 1]
    dots = fit.plot("coefficients").axes[0].lines[-1]
    assert_allclose(dots.get_xdata(), expected.params[1:] * spreads, rtol=1e-8)

    bars = [bar.get_width() for bar in fit.plot("variance").axes[0].patches]
    assert_allclose([sum(bars[:-1]), sum(bars)], [100 * expected.rsquared, 100], rtol=1e-8)

    normal, observed = fit.plot("qq").axes[0].lines[-1].get_data()
    exact = sm.ProbPlot(expected.resid_pearson)
    ranks = np.abs(exact.theoretical_quantiles - normal[:, None]).argmin(axis=1)
    assert (ranks[0], ranks[-1]) == (0, expected.nobs - 1)
    assert_allclose(observed, exact.sample_quantiles[ranks], atol=1 / 256, rtol=1 / 256)

    mesh = fit.plot("residuals").axes[0].collections[0]
    corners = mesh.get_coordinates()
    counts = np.histogram2d(
        expected.resid, expected.fittedvalues, [corners[:, 0, 1], corners[0, :, 0]]
    )[0]
    assert counts.sum() == expected.nobs
    assert np.array_equal(counts == 0, mesh.get_array().mask)


def test_plot_options(fit, monkeypatch):
    ax = Figure().add_subplot()
    assert fit.plot("qq", ax) is ax.figure
    assert ax.get_title() == "Normal Q–Q plot"
    with refused("Did you mean 'residuals'"):
        fit.plot("residual")
    with refused("needs a saved model"):
        fit.plot("history")
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with refused("Figures need Matplotlib"):
        fit.plot()


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_fits_a_phone_and_a_laptop(awkward, tmp_path):
    awkward.report(tmp_path / "report.html")
    (tmp_path / "frames.html").write_text(
        '<iframe src="report.html" width="360"></iframe><iframe src="report.html" width="1280">'
        "</iframe><script>onload = () => document.title = [0, 1].map(n => frames[n].document"
        ".documentElement).map(page => page.scrollWidth - page.clientWidth)</script>"
    )
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = ["chromium", *(f"--{flag}" for flag in flags.split())]
    command += [f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "frames.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert "<title>0,0</title>" in shown  # Nothing is wider than the window.
