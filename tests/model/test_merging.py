"""Joining saved models, and never writing over a file unasked."""

import shutil

import pytest

import streamreg as sr
from tests.reference import refused
from tests.store.samples import FORMULA, assert_holds, fill, fitted, rows


@pytest.fixture
def out(tmp_path):
    return tmp_path / "all.streamreg"


def test_a_merged_model_carries_on_from_its_parts(tmp_path, out):
    one, other = fitted(tmp_path / "a", [0, 1]), fitted(tmp_path / "b", [2, 3], "y~x+g")
    one.remove(tmp_path / "a/data/0.parquet")
    other.update(rows(9), name="extra")
    merged = sr.Model.merge(out, [one, other.path])
    assert_holds(merged, [1, 2, 3, 9])
    fill(tmp_path / "b/data", [4])
    assert merged.update().action == "added 1"
    merged.remove(tmp_path / "b/data/2.parquet")
    assert_holds(merged, [1, 3, 4, 9])
    assert merged.history()[0].action == "merged 2 models"


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"formula": "y ~ x"}, "formulas"),
        ({"filter": "x > 0"}, "filter"),
        ({"weights": "w"}, "weights"),
        ({"cov_type": "HC1"}, "errors"),
    ],
)
def test_different_definitions_are_refused(tmp_path, out, options, reason):
    with refused(f"cannot be merged: .*{reason}"):
        sr.Model.merge(out, [fitted(tmp_path / "a"), fitted(tmp_path / "b", [5], **options)])
    assert not out.exists()


def test_shared_files_and_names_are_refused(tmp_path, out):
    one, other = fitted(tmp_path / "a"), fitted(tmp_path / "b", [5])
    with refused("both hold"):
        sr.Model.merge(out, [one, one])
    for model in (one, other):
        model.update(rows(9), name="extra")
    with refused("both hold extra"):
        sr.Model.merge(out, [one, other])


def test_a_file_is_shared_under_another_path_unless_both_copies_exist(tmp_path, out):
    one, other = fitted(tmp_path / "a"), fitted(tmp_path / "b", [0])
    assert_holds(sr.Model.merge(out, [one, other]), [0, 0, 1, 2])
    shutil.rmtree(tmp_path / "a/data")
    with refused("both hold .*a/data/0.parquet.*b/data/0.parquet"):
        sr.Model.merge(out, [one, other], overwrite=True)


def test_a_model_with_no_data_is_not_merged(tmp_path, out):
    with refused("empty.* has seen no data"):
        sr.Model.merge(out, [fitted(tmp_path), sr.Model.create(tmp_path / "empty", FORMULA)])


def test_overwriting_must_be_asked_for_and_spares_other_files(tmp_path):
    one, other = fitted(tmp_path / "a"), fitted(tmp_path / "b", [5])
    with refused("already exists"):
        sr.Model.create(one.path, FORMULA)
    with refused("already exists"):
        sr.Model.merge(one.path, [one, other])
    with refused("is not a model"):
        sr.Model.create(tmp_path / "a/data/0.parquet", FORMULA, overwrite=True)
    assert_holds(sr.Model.merge(one.path, [one, other], overwrite=True), [0, 1, 2, 5])
    assert {path.name for path in (tmp_path / "a").iterdir()} == {"data", "m.streamreg"}
