import json
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import streamreg as sr
from streamreg.cli import main
from streamreg.model import reading
from tests.reference import write
from tests.store.samples import FORMULA, assert_holds, fill, rows

FIT = f"fit '{FORMULA}' data --save m.streamreg"
DATA = Path("data")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command beside a folder of three files, and give what it printed."""
    monkeypatch.chdir(tmp_path)
    fill(DATA, range(3))

    def run(command, status=0):
        assert main(shlex.split(command)) == status
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in command else out + err

    return run


def files():
    return {path.name for path in Path().iterdir()} - {"data"}


def test_fit_update_remove_and_show(run):
    assert run(FIT) == run(f"fit '{FORMULA}' data")
    fill(DATA, [3])
    *counts, prediction, shifts = run("update m.streamreg").splitlines()
    assert counts == [
        f"added    {Path.cwd()}/data/3.parquet",
        "1 added, 3 unchanged.",
        "Rows: 40 added, 0 left out for a missing value.",
    ]
    assert prediction.startswith("The previous fit predicts y there with an RMSE of")
    assert shifts.startswith("Shifts in standard errors: ")
    assert "1 removed." in run("remove m.streamreg 'data/0*'")
    assert "1 left out. Removed files come back" in run("update m.streamreg data/0.parquet")
    shown = run("show m.streamreg --files --history --json --cov-type HC1")
    expected = sr.ols(FORMULA, "data/[123]*", cov_type="HC1")
    assert shown["bse"] == pytest.approx(expected.bse.to_dict(), rel=1e-10)
    assert [file["status"] for file in shown["model"]["files"]] == ["removed", *["held"] * 3]
    assert [step["nobs"] for step in shown["history"]["steps"]] == [120, 160, 120]
    text = run("show m.streamreg --files --history")
    assert "3 held, 1 removed" in text
    assert "removed 1" in text
    assert len(run("update m.streamreg data --restore --json")["added"]) == 1


def test_missing_files_stop_an_update(run):
    run(FIT)
    (DATA / "0.parquet").unlink()
    assert "--missing-files keep" in run("update m.streamreg", 1)
    assert "1 dropped" in run("update m.streamreg --missing-files drop")


def test_missing_files_are_answered_by_glob_and_tried_in_a_dry_run(run):
    run(FIT)
    for seed in (0, 1):
        (DATA / f"{seed}.parquet").unlink()
    update = "update m.streamreg --missing-files drop --missing-files 'data/0*=keep'"
    assert "was a dry run" in run(f"{update} --dry-run")
    assert "1 kept, 1 dropped" in run(update)
    assert_holds(sr.Model.open("m.streamreg"), [0, 2])
    assert "two answers" in run(f"{update} --missing-files keep", 1)
    assert "Did you mean 'keep'" in run("update m.streamreg --missing-files a=kep", 1)


def test_faults_that_a_retry_may_cure_have_their_own_status(run, monkeypatch):
    run(FIT)
    DATA.rename("unmounted")
    assert "not mounted" in run("update m.streamreg --missing-files keep", 75)
    Path("unmounted").rename(DATA)
    fill(DATA, [3])
    monkeypatch.setattr("streamreg.store.database._PATIENCE", 0)
    with closing(sqlite3.connect("m.streamreg")) as writer:
        writer.execute("DELETE FROM states")
        assert "Another process" in run("update m.streamreg", 75)
    run("update m.streamreg")


def test_files_are_listed_even_when_there_is_no_result(run):
    run(FIT)
    sr.Model.open("m.streamreg").update(rows(5), name="to\x1b[2Jday")
    text = run("show m.streamreg --files --cov-type HC1", 1)
    assert "3 held, 1 named" in text
    assert "came from memory" in text
    assert "std err" not in text
    assert "\x1b" not in text + run("remove m.streamreg 'to*'")


def test_merge(run):
    for seed in range(3):
        run(f"fit '{FORMULA}' data/{seed}.parquet --save {seed}.streamreg")
    assert "2 added" in run("merge all.streamreg 0.streamreg 1.streamreg")
    assert "already exists" in run("merge all.streamreg all.streamreg 2.streamreg", 1)
    run("merge all.streamreg all.streamreg 2.streamreg --overwrite")
    assert_holds(sr.Model.open("all.streamreg"), range(3))


@pytest.mark.parametrize(
    "bad", ["'y ~ nope' data", "'y ~ x' nowhere", "y~x data --filter 'x > 99'"]
)
def test_a_refused_fit_leaves_no_model_and_spares_the_old_one(run, bad):
    run(f"fit {bad} --save m.streamreg", 1)
    assert files() == set()
    run(FIT)
    run(f"fit {bad} --save m.streamreg --overwrite", 1)
    assert files() == {"m.streamreg"}
    assert_holds(sr.Model.open("m.streamreg"), range(3))


def test_overwriting_must_be_asked_for(run):
    run(FIT)
    fill(DATA, [3])
    assert "--overwrite" in run(FIT, 1)
    run(f"{FIT} --overwrite")
    assert_holds(sr.Model.open("m.streamreg"), range(4))


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_stopped_fit_resumes_when_run_again(run, monkeypatch, overwrite):
    monkeypatch.setattr(reading, "FIRST_FILES", 1)
    command = f"{FIT} --overwrite" if overwrite else FIT
    if overwrite:
        run("fit 'y ~ x' data --save m.streamreg")
    (DATA / "3.parquet").write_bytes(b"half written")
    assert "3.parquet" in run(command, 1)
    assert ("y ~ x\n" if overwrite else "not finished") in run("show m.streamreg", 1 - overwrite)

    write(DATA / "3.parquet", rows(3))
    waves, read_waves = [], reading.read_waves
    monkeypatch.setattr(
        "streamreg.model.updating.read_waves",
        lambda *given: (waves.append(wave) or wave for wave in read_waves(*given)),
    )
    run(command)
    assert len(waves) == 1
    assert files() == {"m.streamreg"}
    assert_holds(sr.Model.open("m.streamreg"), range(4))
