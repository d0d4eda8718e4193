"""The file format: a model of each version opens, and values come back as they went in."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import fields, make_dataclass, replace
from typing import get_type_hints
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import streamreg as sr
from streamreg.api.result import result_of
from streamreg.design.kinds import TEXT
from streamreg.estimation.covariance import Method
from streamreg.model.fingerprints import fingerprint, fingerprints_match
from streamreg.statistics.state import State
from streamreg.store import database
from streamreg.store.codec import dumps, loads
from streamreg.store.ledger import Ledger
from streamreg.store.packing import pack, unpack
from streamreg.store.schema import RECORDS, TRANSIENT
from streamreg.store.states import decode_state, encode_state
from tests.reference import assert_same, refused, write
from tests.store.make_fixture import FOLDER, FORMULA, KINDS, OPTIONS, year
from tests.store.samples import assert_holds, fitted, rows


def years(*numbers):
    return [year(n).append_column("year", pa.repeat(n, 60)) for n in numbers]


@pytest.mark.parametrize("name", sorted(path.name for path in FOLDER.glob("version-*.streamreg")))
def test_each_version_gives_its_result_and_can_be_changed(tmp_path, name):
    model = sr.Model.open(shutil.copy(FOLDER / name, tmp_path))
    assert_same(model.result(), sr.ols(FORMULA, years(2021, 2022, 2023), **OPTIONS))
    assert [part.status for part in model.files()] == ["archived", "held", "held"]
    assert [step.action for step in model.history()] == ["added 4", "removed 1"]
    model.remove("memory://sales/year=2022")
    expected = sr.ols(FORMULA, years(2021, 2023), **OPTIONS | {"cluster": None})
    assert_same(model.result(cov_type="nonrobust"), expected)


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_version_3_gives_its_result_and_can_be_changed(tmp_path, name):
    (formula, options), rows = KINDS[name], pa.concat_tables(years(2020, 2021))
    with ZipFile(FOLDER / "version-3.zip") as archive:
        model = sr.Model.open(archive.extract(f"{name}.streamreg", tmp_path))
    fresh = sr.Model.create(tmp_path / "fresh.streamreg", formula, **options)
    fresh.update(write(tmp_path / "rows.parquet", rows))
    for step in range(1 if "family" in options else 2):
        pd.testing.assert_frame_equal(
            model.result().to_frame(), fresh.result().to_frame(), rtol=1e-7
        )
        for each in (model, fresh) if "family" not in options else ():
            each.update(years(2022), name=f"{step}")


def test_version_1_still_knows_a_removed_file():
    ledger = Ledger.load(FOLDER / "version-1.streamreg")
    (removed,) = (part for part in ledger.parts if part.status == "removed")
    states = [sr.ols(FORMULA, years(n), **OPTIONS)._statistics.state for n in (2020, 2021)]
    assert [fingerprints_match(removed.fingerprint, fingerprint(state)) for state in states] == [
        True,
        False,
    ]


@given(
    arrays(
        st.sampled_from([np.int32, np.int64, np.float64]), array_shapes(max_dims=2, min_side=0)
    ).filter(lambda array: np.isfinite(array).all())
)
def test_arrays_are_packed_without_loss(array):
    record, (found,) = unpack(str, pack("a\nb", [array]))
    assert (record, found.tolist()) == ("a\nb", array.tolist())


def test_every_field_of_a_state_is_saved_to_the_bit():
    table = rows(0, z=pa.array([None, *range(39)], pa.float32()))
    held = sr.Accumulator("y ~ x * g + I(z - 1) | firm", weights="w").update(table)._statistics({})
    state = decode_state(encode_state(held.state), held.design)
    for field in fields(State)[1:-1]:
        assert getattr(held.state, field.name), "the example must set every field"
        assert getattr(state, field.name) == getattr(held.state, field.name)
    np.testing.assert_array_equal(state.moments.origin, held.state.moments.origin)
    for key, table in held.state.moments.tables.items():
        np.testing.assert_array_equal(state.moments.tables[key].sums, table.sums, strict=True)


@pytest.mark.parametrize("errors", [{"cluster": "id"}, {"cov_type": "HC1"}])
@pytest.mark.parametrize("weights", [None, "w"])
def test_large_tables_and_robust_sums_are_saved_to_the_bit(errors, weights):
    table = rows(0, 3000, id=[f"customer {n % 1100}" for n in range(3000)])
    held = sr.Accumulator("y ~ x + g", weights=weights, **errors).update(table)._statistics({})
    state = decode_state(encode_state(held.state), held.design)
    np.testing.assert_array_equal(state.robust.origin, held.state.robust.origin)
    if "cluster" in errors:
        for key, table in held.state.robust.tables.items():
            np.testing.assert_array_equal(state.robust.tables[key].sums, table.sums, strict=True)
    found, expected = (result_of(x, None, {}) for x in (replace(held, state=state), held))
    np.testing.assert_allclose(found.cov_params(), expected.cov_params(), rtol=1e-13)


@pytest.mark.parametrize("kind", RECORDS)
def test_every_field_of_a_class_has_its_place_in_its_record(kind):
    hints = {k: v for k, v in get_type_hints(kind).items() if k not in TRANSIENT.get(kind, ())}
    assert hints == get_type_hints(RECORDS[kind])


def test_a_kind_is_saved_without_the_cell_that_explains_it():
    assert dumps(replace(TEXT, stray="row 3 has 'private'")) == dumps(TEXT)


def test_a_field_is_added_without_changing_earlier_values_and_is_never_lost(monkeypatch):
    new = [("weeks", int, 0)]
    wider = make_dataclass("Wider", new, bases=(Method,), frozen=True)
    monkeypatch.setitem(RECORDS, wider, make_dataclass("Record", new, bases=(RECORDS[Method],)))
    assert dumps(wider("HC1")) == dumps(Method("HC1"))
    assert loads(wider, dumps(Method("HC1"))) == wider("HC1")
    assert loads(wider, dumps(wider("HC1", weeks=3))).weeks == 3

    forgotten = make_dataclass("Forgotten", new, bases=(Method,), frozen=True)
    monkeypatch.setitem(RECORDS, forgotten, RECORDS[Method])
    with pytest.raises(TypeError, match="weeks would be lost"):
        dumps(forgotten(weeks=3))


def test_a_table_of_counts_takes_a_few_bytes_a_cell():
    size = 20_000
    table = rows(0, size, a=np.arange(size) % 150, b=np.arange(size) // 150)
    state = sr.Accumulator("y ~ x | a + b").update(table)._statistics({}).state
    assert len(encode_state(state)) < 8 * size


@pytest.mark.parametrize("step", [0, 1, 7919, 0.25])
def test_long_arrays_with_a_pattern_shrink(step):
    array = 10**6 + step * np.arange(50_000)
    packed = pack("", [array])
    assert len(packed) < array.nbytes / 20
    np.testing.assert_array_equal(unpack(str, packed)[1][0], array)


def test_long_values_are_stored_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "PIECE_BYTES", 50)
    assert_holds(fitted(tmp_path), range(3))


def test_a_model_that_cannot_be_written_still_gives_robust_errors(tmp_path, monkeypatch):
    model, connect = fitted(tmp_path), sqlite3.connect
    # File permissions would not stop a test that runs as root.
    monkeypatch.setattr(sqlite3, "connect", lambda at, *a, **k: connect(at[:-1] + "o", *a, **k))
    expected = sr.ols("y ~ x + g", tmp_path / "data", cov_type="HC1")
    assert_same(sr.Model.open(model.path).result(cov_type="HC1"), expected)
    with refused("may write"):
        model.update(rows(5), name="more")


def test_a_newer_version_is_refused(tmp_path):
    model = fitted(tmp_path)
    with closing(sqlite3.connect(model.path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    with refused("format version 99.*Upgrade"):
        sr.Model.open(model.path)


def test_other_files_are_refused_and_left_alone(tmp_path):
    (tmp_path / "text").write_text("y,x\n" * 100)
    (tmp_path / "empty").touch()
    with closing(sqlite3.connect(tmp_path / "other")) as connection:
        connection.execute("CREATE TABLE head (key)")
    for name in ("text", "empty", "other"):
        before = (tmp_path / name).read_bytes()
        with refused(f"{name} is not a streamreg model"):
            sr.Model.open(tmp_path / name)
        assert (tmp_path / name).read_bytes() == before
    for path in (tmp_path / "absent", tmp_path):
        with refused("no model at"):
            sr.Model.open(path)
    assert not (tmp_path / "absent").exists()


@pytest.mark.parametrize("name", ["a?mode=ro#%41 ö.streamreg", ":memory:"])
def test_any_name_will_do(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    sr.Model.create(name, "y ~ x + g").update(rows(0), name="rows")
    assert_holds(sr.Model.open(tmp_path / name), [0])
