"""Every kind of model that version 1 wrote gives its results, and can be updated."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streamreg as sr
from streamreg.store import database
from tests.reference import assert_same, refused
from tests.store.make_version_1 import ARCHIVE, CASES, keys, name_of, results, rows, write_part

every_case = pytest.mark.parametrize("name", CASES)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    shutil.unpack_archive(ARCHIVE, folder := tmp_path_factory.mktemp("version-1"))
    return folder


@pytest.fixture
def model(archive, tmp_path, name):
    return sr.Model.open(shutil.copy(archive / f"{name}.streamreg", tmp_path))


def table(part):
    found = rows(part)
    for key, value in keys(part).items():
        found = found.append_column(key, pa.repeat(value, len(found)))
    return found


def assert_holds(model, case, parts, **errors):
    """The model equals a fit of those parts in memory."""
    data = pa.concat_tables(map(table, parts))
    if "by" in case.options:
        expected = sr.ols_by(case.formula, data, **case.options)
        pd.testing.assert_frame_equal(model.groups().params, expected.params)
        return
    omitted = ("folds", *(("cov_type", "cluster", "time", "maxlags") if errors else ()))
    options = {option: value for option, value in case.options.items() if option not in omitted}
    assert_same(model.result(**errors), sr.ols(case.formula, data, **options))


def assert_recorded(model, archive, name):
    recorded = json.loads((archive / "results.json").read_text())[name]
    found = results(model, CASES[name])
    for key in ("names", "missing"):
        assert found.pop(key, None) == recorded.pop(key, None)
    for key, values in recorded.items():
        np.testing.assert_allclose(found[key], values, rtol=1e-10, err_msg=key)


def version(model):
    with closing(sqlite3.connect(model.path)) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0]


@every_case
def test_it_gives_its_results_without_its_data_and_is_not_rewritten(model, archive, name):
    assert_recorded(model, archive, name)
    assert len(model.files()) == len(CASES[name].counted)
    assert model.history()[-1].nobs == sum(part.nobs for part in model.files())
    assert model.path.read_bytes() == (archive / model.path.name).read_bytes()


@every_case
def test_it_gives_the_same_once_migrated(model, archive, name):
    with database.transaction(model.path, write=True):
        pass
    assert version(model) == database.FORMAT_VERSION
    assert_recorded(model, archive, name)


@every_case
def test_its_statistics_merge_with_new_ones(model, name):
    case = CASES[name]
    if case.options.keys() & {"cluster", "cov_type"} and not (case.archived or name == "named"):
        with refused("'later' came from memory. The result is as it was"):
            model.update(table(4), name="later")
        return
    model.update(table(4), name="later")
    assert_holds(model, case, [*case.counted, 4], cov_type="nonrobust")
    (gone,) = (part.name for part in model.files() if name_of(case.source, 1) in part.name)
    model.remove(gone)
    assert_holds(model, case, [*(n for n in case.counted if n != 1), 4], cov_type="nonrobust")


@pytest.mark.parametrize("name", [name for name in CASES if name != "named"])
def test_it_knows_its_files_in_another_folder_and_adds_a_new_one(model, archive, tmp_path, name):
    case = CASES[name]
    data = shutil.copytree(archive / "data" / case.source, tmp_path / "data")
    for part in case.archived:
        (data / name_of(case.source, part)).unlink()
    write_part(data, case.source, 4)
    changes = model.update(data)
    assert (len(changes.added), changes.left_out) == (1, len(case.removed))
    assert_holds(model, case, [*case.counted, 4])
    if "folds" in case.options:
        expected = sr.lasso(case.formula, data, **case.options)
        pd.testing.assert_series_equal(model.lasso().params, expected.params)


@pytest.mark.parametrize("name", ["numeric-key"])
def test_a_migration_that_is_killed_loses_nothing(model, archive, tmp_path, name):
    """The files are copied in mid-transaction, as a kill would leave them."""
    with database.transaction(model.path, write=True) as opened:
        opened.connection.execute("PRAGMA cache_size = 1")
        opened.put("states", "large enough to spill every change to disk", bytes(1 << 20))
        shutil.copy(f"{model.path}-journal", tmp_path / "killed-journal")
        killed = shutil.copy(model.path, tmp_path / "killed")
    original = (archive / model.path.name).read_bytes()
    assert killed.read_bytes()[: len(original)] != original
    assert_recorded(sr.Model.open(killed), archive, name)
    assert killed.read_bytes() == original
