"""A damaged model gives its true result or a refusal, and a forged one never more than a refusal.

FUZZ=20 runs twenty times as many cases.
"""

import json
import os
import random
import shutil
import sqlite3
from contextlib import closing, suppress

import pytest

import streamreg as sr
from streamreg.store.database import transaction
from tests.reference import refused
from tests.store.samples import assert_holds, fitted, rows

CASES = 100 * int(os.environ.get("FUZZ", 1))
ODD = [None, True, -1, 0, 1, 3, 2**62, 10**400, 0.5, 1e308, float("nan"), [], {}, [[]], [0], ["x"]]
ODD += ["", "x", "g", "text", "date", "number", "timestamp", "removed", "<f8", "\ud800", "a\0"]


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    model = fitted(tmp_path_factory.mktemp("sound"), formula="y ~ x + g + C(firm)", cov_type="HC1")
    model.remove(model.files()[0].name)
    model.result()
    return model


def contents(model):
    return model.result().summary().as_text(), model.files(), model.history(), model.sources


def test_changed_bytes_never_change_a_result(sound, tmp_path):
    original, expected, rng = sound.path.read_bytes(), contents(sound), random.Random(0)
    used = [at for at, byte in enumerate(original) if byte]
    path, refusals = tmp_path / "m.streamreg", 0
    for case in range(CASES):
        damaged = bytearray(original)
        if case % 10:
            damaged[rng.choice(used if case % 3 else range(100))] ^= 1 << rng.randrange(8)
        else:
            del damaged[rng.randrange(len(damaged)) :]
        path.write_bytes(damaged)
        try:
            assert contents(sr.Model.open(path)) == expected
        except sr.StreamregError:
            refusals += 1
    assert CASES / 5 < refusals < CASES


def forged(value, rng):
    """Some JSON with one value replaced, or one entry dropped or repeated."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.05:
        return rng.choice(ODD)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.05:
        del value[key]
    elif isinstance(value, list) and rng.random() < 0.1:
        value.append(value[key])
    else:
        value[key] = forged(value[key], rng)
    return value


def forge(path, rng):
    """Change one value, and give it a valid checksum."""
    with transaction(path, write=True) as database:
        table = rng.choice(["head", "head", "parts", "states", "states", "history", "covariances"])
        (key,) = rng.choice(database.connection.execute(f"SELECT key FROM {table}").fetchall())
        sections = database.get(table, key).split(b"\n", 2)
        if (at := rng.randrange(len(sections))) < 2:
            sections[at] = json.dumps(forged(json.loads(sections[at]), rng)).encode()
        else:
            arrays = sections[2] = bytearray(sections[2])
            arrays[rng.randrange(len(arrays))] = rng.choice([0, 1, 0x7F, 0x80, 0xFF])
        database.put(table, key, b"\n".join(sections))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_forged_values_raise_nothing_but_refusals(sound, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, held, refusals = sr.Model(tmp_path / "m.streamreg"), sound.files()[0].name, 0
    uses = [
        model.update,
        lambda: model.update(rows(5), name="more", scheduler="sync"),
        lambda: model.remove(held),
        lambda: sr.Model.merge("merged.streamreg", [model], overwrite=True),
    ]
    for case in range(CASES):
        shutil.copy(sound.path, model.path)
        forge(model.path, random.Random(case))
        try:
            contents(model)
        except sr.StreamregError:
            refusals += 1
        with suppress(sr.StreamregError):
            uses[case % len(uses)]()
    assert refusals > CASES / 3


@pytest.mark.parametrize(
    ("statement", "fault"),
    [
        ("DELETE FROM parts WHERE rowid = 1", "list of files"),
        ("DELETE FROM states", "statistics are lost"),
        ("CREATE TRIGGER t AFTER INSERT ON head BEGIN DELETE FROM states; END", "tables"),
        ("DROP TABLE parts; CREATE VIEW parts AS SELECT * FROM head", "tables"),
    ],
)
def test_lost_rows_and_foreign_sql_are_refused(tmp_path, statement, fault):
    model = fitted(tmp_path)
    with closing(sqlite3.connect(model.path)) as connection:
        connection.executescript(statement)
    with refused(f"is damaged .*{fault}"):
        model.result()


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        (b'"Intercept","x","z"', b'"Intercept","z","x"', "not laid out"),
        (b'"factors":["g","C(firm)"]', b'"factors":["C(firm)","g"]', "not laid out"),
        (b"y ~ x + z", b"y ~ print(x) + z", "definition is refused"),
    ],
)
def test_another_layout_or_code_in_the_formula_is_refused(tmp_path, old, new, fault):
    model = fitted(tmp_path, formula="y ~ x + z + g + C(firm)")
    with transaction(model.path, write=True) as database:
        database.put("head", "", database.get("head", "").replace(old, new))
    with refused(fault):
        model.result()


@pytest.mark.parametrize("length", [80, 100, 5000, 30_000])
def test_a_damaged_model_can_be_overwritten(sound, tmp_path, length):
    (path := tmp_path / "m.streamreg").write_bytes(sound.path.read_bytes()[:length])
    sr.Model.create(path, "y ~ x + g", overwrite=True).update(rows(0), name="rows")
    assert_holds(sr.Model.open(path), [0])
