"""After ``streamreg compile`` nothing is left to compile."""

import os
import subprocess
import sys

from streamreg.cli import main
from tests.samples import generated

#: Commands that between them take every way to sum a batch, and every later pass and solve.
SCRIPT = """
import logging, shlex
from streamreg.cli import main

logging.basicConfig()
logging.getLogger("streamreg").setLevel(logging.DEBUG)
for command in [
    "fit 'y ~ x + z + g' rows.parquet --diagnostics --weights positive --save model",
    "fit 'y ~ x * g + C(k)' rows.csv --cov-type HC3 --filter 'x > -1'",
    "fit 'y ~ x + C(firm)' rows.parquet --cluster g,far",
    "fit 'y ~ x + far' rows.parquet --cov-type HAC --time row --maxlags 3",
    "fit 'y ~ x | firm + far + g' rows.parquet --cluster firm",
    "fit 'y ~ g | x ~ z' rows.parquet",
    "fit 'y ~ x' rows.parquet --by far",
    "lasso 'y ~ x + z' rows.parquet",
    "predict model rows.parquet --out predictions",
]:
    assert main(shlex.split(command)) == 0, command
"""


def test_nothing_compiles_afterwards(tmp_path, capsys):
    assert main(["compile"]) == 0
    assert "Every kernel is compiled" in capsys.readouterr().out
    rows = generated().assign(row=lambda f: range(len(f)), positive=lambda f: 1 + f.x.abs())
    rows["far"] = rows.row % 700 * 10**16
    rows.to_parquet(tmp_path / "rows.parquet")
    rows.to_csv(tmp_path / "rows.csv", index=False)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "ompil" not in done.stderr


def test_a_cache_that_cannot_be_written_is_refused(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "file"))
    assert main(["compile"]) == 1
    assert "Set NUMBA_CACHE_DIR to a folder that can be written" in capsys.readouterr().err
