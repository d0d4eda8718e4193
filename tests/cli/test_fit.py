import json
import os
import subprocess
import sys

import numpy as np
import pytest

import streamreg as sr
from streamreg.cli import main
from tests.reference import write

X = np.arange(1.0, 41)
COLUMNS = {"y": np.sin(X) + X / 9, "x": X, "twice": 2 * X, "g": ["a", "東"] * 20}


@pytest.fixture
def data(tmp_path):
    return str(write(tmp_path / "data.parquet", COLUMNS))


def command(*arguments, flags=(), stdout=subprocess.PIPE, **environment):
    """Run streamreg as a process of its own."""
    words = [sys.executable, *flags, "-m", "streamreg", *arguments]
    return subprocess.run(
        words, stdout=stdout, stderr=subprocess.PIPE, env=os.environ | environment
    )


def imported(*arguments):
    done = command(*arguments, flags=["-X", "importtime"])
    assert done.returncode == 0, done.stderr
    return {line.split("|")[-1].strip() for line in done.stderr.decode().splitlines()}


def test_the_summary_goes_to_stdout(data, capsys):
    assert main(["fit", "y ~ x + g", data]) == 0
    assert capsys.readouterr() == (f"{sr.ols('y ~ x + g', data).summary()}\n", "")


def test_json_is_strict_and_has_the_names_of_attributes(data, capsys):
    assert main(["fit", "y ~ x + twice", data, "--json"]) == 0
    shown, fit = (
        json.loads(capsys.readouterr().out, parse_constant=pytest.fail),
        sr.ols("y ~ x", data),
    )
    assert shown["params"] == {**fit.params, "twice": None}
    for name in ("nobs", "scale", "rsquared", "fvalue", "f_pvalue", "llf", "df_resid"):
        assert shown[name] == getattr(fit, name)
    assert main(["fit", "I(0 * y) ~ x", data, "--json"]) == 0
    shown = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert (shown["rsquared"], shown["llf"], shown["tvalues"]["x"]) == (None, None, None)


@pytest.mark.parametrize(
    "words",
    [
        ["y ~ 0 + x + g", "DATA", "--weights", "twice", "--frequency", "x", "--filter", "x > 3"],
        ["--weights", "twice", "y ~ 0 + x + g", "--frequency", "x", "--filter", "x > 3", "DATA"],
        "DATA --target y --features x,g --no-intercept --weights twice --frequency x --filter x>3",
    ],
)
def test_options_mean_what_they_do_in_python_wherever_they_stand(data, capsys, words):
    words = words.split() if isinstance(words, str) else words
    assert main(["fit", "--json", *(data if word == "DATA" else word for word in words)]) == 0
    fit = sr.ols("y ~ 0 + x + g", data, weights="twice", frequency="x", filter="x > 3")
    assert json.loads(capsys.readouterr().out)["bse"] == fit.bse.to_dict()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["y ~ x", "absent/*.parquet"], "absent/*.parquet"),
        (["y ~ twcie", "data.parquet"], "Did you mean 'twice'?"),
        (["y ~ x", "cut.parquet"], "cut.parquet is truncated"),
        (["y ~ x", "data.parquet", "--filter", "x < 3"], "Too few rows"),
        (["y ~ x", "\x1b[2J.parquet"], "\\x1b[2J"),
        (["data.parquet"], "Give a formula"),
        (["y ~ x", "data.parquet", "--scheduler", "thread"], "'thread'"),
    ],
)
def test_a_refusal_is_one_line_and_status_one(data, tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "data.parquet").read_bytes()[:-50])
    assert main(["fit", *words]) == 1
    out, error = capsys.readouterr()
    assert (out, error.count("\n")) == ("", 1)
    assert message in error


def test_help_imports_nothing_heavy():
    modules = imported("--help") | imported("fit", "--help")
    assert "argparse" in modules
    assert not modules & {"numpy", "pyarrow", "numba", "dask", "pandas", "scipy", "duckdb"}


def test_a_plain_fit_imports_only_what_it_needs(data):
    modules = imported("fit", "y ~ x + C(g)", data)
    assert "pyarrow" in modules
    assert not modules & {"numpy.f2py.rules", "unittest"}
    assert not modules & {"pandas", "formulaic", "scipy.stats", "duckdb", "distributed"}


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_terminal_that_lacks_some_characters(data, encoding):
    done = command("fit", "y ~ g", data, PYTHONIOENCODING=encoding)
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"g[T.\\u6771]" in done.stdout


def test_a_closed_pipe_ends_it_quietly(data):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        done = command("fit", "y ~ x", data, stdout=pipe)
    assert (done.returncode, done.stderr) == (141, b"")


def test_running_out_of_memory_is_one_message(data, monkeypatch, capsys):
    monkeypatch.setattr("streamreg.design.scan.measure", lambda *_: np.zeros(1 << 58))
    assert main(["fit", "y ~ x", data]) == 1
    assert capsys.readouterr().err.startswith("streamreg: The process ran out of memory.")


def test_a_large_covariance_matrix_is_printed_on_request(tmp_path, capsys):
    number = np.arange(600)
    data = str(write(tmp_path / "data.parquet", {"y": np.sin(number), "k": number % 101}))

    def matrix(formula, *flags):
        assert main(["fit", formula, data, "--json", *flags]) == 0
        return json.loads(capsys.readouterr().out).get("cov_params")

    assert len(matrix("y ~ C(k % 100)")) == 100
    assert matrix("y ~ C(k)") is None
    assert matrix("y ~ C(k)", "--cov-params") == sr.ols("y ~ C(k)", data).cov_params().to_dict()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("y~x --by g --anova 1", "--anova does not go with a fit by group"),
        ("y~1|x~z --anova 1", "not valid with instruments"),
        ("y~x --cov-params", "applies to --json"),
        ("(y+z)~x --by g", "several responses"),
    ],
)
def test_flags_that_do_not_combine_are_refused_before_the_data_is_sought(
    words, message, tmp_path, capsys
):
    formula, *flags = words.split()
    assert (
        main(["fit", formula, str(tmp_path / "absent"), *flags, "--save", str(tmp_path / "m")]) == 1
    )
    assert message in capsys.readouterr().err
    assert not (tmp_path / "m").exists()
