"""A saved generalised linear model equals a fresh fit, and predicts without its data."""

import json

import numpy as np
import pandas as pd
import pytest

import streamreg as sr
from streamreg.cli import main
from tests.reference import refused


@pytest.fixture(scope="module")
def frame():
    rng, size = np.random.default_rng(2), 1200
    d = pd.DataFrame({"x": rng.normal(size=size), "days": rng.uniform(1, 3, size)})
    d["g"], d["firm"] = rng.choice(list("abc"), size), rng.integers(30, size=size)
    d["n"], d["cost"] = rng.poisson(np.exp(d.x / 2) * (d.firm > 0)), rng.gamma(2, np.exp(d.x))
    d["h"] = d.g.mask((d.n == 0) & (d.index % 9 == 0), "z")
    return d


def written(frame, folder):
    folder.mkdir()
    for at in range(3):
        frame[400 * at : 400 * (at + 1)].to_parquet(folder / f"{at}.parquet")
    return folder


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("I(n > 0) ~ x + g", {"family": "binomial", "link": "probit"}),
        ("n ~ scale(x) + g", {"family": "poisson", "offset": "log(days)", "cluster": "firm"}),
        ("n ~ x + h", {"family": "poisson", "cov_type": "HC1"}),
        ("n ~ x + h | firm", {"family": "poisson", "cluster": "g"}),
        ("cost ~ x", {"family": "poisson"}),
        ("cost ~ x + g", {"family": "gamma", "weights": "days"}),
    ],
)
def test_updates_and_removals_equal_a_fresh_fit(frame, tmp_path, formula, options):
    folder = written(frame, tmp_path / "data")
    model = sr.Model.create(tmp_path / "model.streamreg", formula, **options)
    model.update(folder / "0.parquet")
    assert model.update(folder).shifts
    model.remove(folder / "1.parquet")
    folder.rename(tmp_path / "gone")
    found = sr.Model.open(model.path).result()
    expected = sr.glm(formula, frame.drop(range(400, 800)), **options)
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame(), rtol=1e-6)
    assert found.notes == expected.notes
    for name in ("deviance", "null_deviance", "llf", "nobs"):
        assert getattr(found, name) == pytest.approx(getattr(expected, name), 1e-9)
    new = frame.query("firm > 0 and h != 'z'")
    np.testing.assert_allclose(found.predict(new), expected.predict(new), 1e-7)
    assert model.history()[-1].bse == pytest.approx(found.bse.dropna().to_dict())


def test_what_needs_no_old_rows_is_refused(frame, tmp_path):
    folder = written(frame, tmp_path / "data")
    model = sr.Model.create(tmp_path / "model.streamreg", "n ~ x", family="poisson")
    model.update(folder)
    before = model.path.read_bytes()
    with refused("rules out rows from memory"):
        model.update(frame, name="more")
    with refused("rules out merging"):
        sr.Model.merge(tmp_path / "both.streamreg", [model])
    with refused("needs the rows"):
        model.result("n ~ 1")
    (folder / "0.parquet").unlink()
    frame[:70].assign(x=lambda d: d.x / 3).to_parquet(folder / "3.parquet")
    with refused("0.parquet was archived. The result is as it was"):
        model.update(missing_files="keep")
    assert model.path.read_bytes() == before
    model.remove(folder)
    with refused("no usable rows"):
        model.result()


def test_the_command_line(frame, tmp_path, capsys):
    data, model = str(written(frame, tmp_path / "data")), str(tmp_path / "model.streamreg")
    expected = sr.glm("n ~ x + g", frame, family="poisson", offset="log(days)")
    fit = ["fit", "n ~ x + g", data, "--family", "poisson", "--offset", "log(days)"]
    for command in (fit, [*fit, "--save", model], ["show", model]):
        assert main([*command, "--json", "--ratios", "--margins", "x", "--describe"]) == 0
        found = json.loads(capsys.readouterr().out)
        assert found["ratios"]["ratio"] == pytest.approx(np.exp(expected.params).to_dict())
        assert found["margins"]["sd"] == pytest.approx(expected.margins("x").sd)
        assert found["describe"]["n"]["max"] == frame.n.max()
    out = tmp_path / "predicted"
    assert main(["predict", model, data, "--which", "linear", "--out", str(out)]) == 0
    np.testing.assert_allclose(pd.read_parquet(out).fitted, np.log(expected.predict(frame)))
    assert main(["report", model, "--out", str(tmp_path / "report.html")]) == 0
    assert "alibration" in (tmp_path / "report.html").read_text()
    assert main([*fit, "--diagnostics"]) == 1
