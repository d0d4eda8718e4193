"""Every kind of model equals a fresh fit once saved, with its kinds, keys and robust errors."""

import shutil
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streamreg as sr
from tests.reference import assert_same, refused, write
from tests.store.samples import FORMULA, assert_fresh, fill, fitted, rows


def churned(tmp_path, formula, **options):
    """A model that has added, replaced and dropped a file."""
    model, data = fitted(tmp_path, formula=formula, **options), tmp_path / "data"
    write(data / "1.parquet", rows(4, levels="cd"))
    (data / "0.parquet").unlink()
    fill(data, [5])
    model.update(missing_files="drop")
    return model, data


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x * g + C(firm)", {"weights": "w", "filter": "z > 0"}),
        ("y ~ .", {}),
        ("y ~ x + C(np.floor(w * 2) / 4)", {"frequency": "firm"}),
        ("y ~ x | firm + g", {}),
        ("y ~ w | x ~ z", {}),
    ],
)
def test_designs(tmp_path, formula, options):
    model, data = churned(tmp_path, formula, **options)
    assert_fresh(model, data, formula, **options)
    assert model.result().llf == pytest.approx(sr.ols(formula, data, **options).llf, rel=1e-12)


def test_groups(tmp_path):
    model, data = churned(tmp_path, "y ~ x", by="g")
    pd.testing.assert_frame_equal(model.groups().params, sr.ols_by("y ~ x", data, by="g").params)


def test_folds(tmp_path):
    model, data = churned(tmp_path, "y ~ x + z + w", folds=3)
    expected = sr.lasso("y ~ x + z + w", data, folds=3)
    pd.testing.assert_series_equal(model.lasso().params, expected.params)


def test_several_responses_and_submodels(tmp_path):
    model, data = churned(tmp_path, "y + z ~ x + g")
    assert_same(model.results()["z"], sr.ols("z ~ x + g", data))
    assert_same(model.result("y ~ x"), sr.ols("y ~ x", data))
    assert "z ~ x" in model.history()[-1].params


@pytest.mark.parametrize(
    "labels",
    [
        [2**63 - 1, 2**63 - 2, -(2**63), 0],
        pa.array([2**64 - 1, 2**64 - 2, 1, 0], pa.uint64()),
        [0.5, 1.0, 1e300, -2.25],
        ["größe", "a\nb", "", "'\"\x00"],
        [date(1, 1, 1), date(1969, 1, 1), date(2020, 2, 29), date(9999, 12, 31)],
        pd.date_range("2020", periods=4, tz="Asia/Tokyo"),
        [True, False, True, False],
    ],
)
def test_labels_of_every_kind(tmp_path, labels):
    tables = [rows(seed, k=pa.array(labels).take(np.arange(40) % (2 + seed))) for seed in (0, 2)]
    model = sr.Model.create(tmp_path / "m.streamreg", "y ~ x + C(k)")
    for name, table in zip("ab", tables, strict=True):
        model.update(table, name=name)
    assert_fresh(model, tables, "y ~ x + C(k)")


def test_labels_of_rows_left_out_are_not_saved(tmp_path):
    write(tmp_path / "a.parquet", rows(0, levels=["a", "b", "private"]))
    model = sr.Model.create(tmp_path / "m.streamreg", FORMULA, filter="g < 'c'")
    model.update(tmp_path / "a.parquet")
    assert b"private" not in model.path.read_bytes()


@pytest.mark.parametrize(
    ("formula", "options"), [(FORMULA, {}), ("y ~ x", {"filter": "g.isna() or g == 'a'"})]
)
def test_a_column_of_nulls_takes_its_kind_from_later_files(tmp_path, formula, options):
    data = tmp_path / "data"
    write(data / "0.parquet", rows(0, g=pa.nulls(40)))
    write(data / "1.parquet", rows(1, size=0, g=pa.nulls(0)))
    model = sr.Model.create(tmp_path / "m.streamreg", formula, **options)
    model.update(data)
    fill(data, [2])
    model.update()
    assert_fresh(model, data, formula, **options)
    assert model.result().missing == sr.ols(formula, data, **options).missing


def test_kinds_start_anew_when_every_file_is_replaced(tmp_path):
    model, data = fitted(tmp_path, [0]), tmp_path / "data"
    write(data / "0.parquet", rows(0, g=np.arange(40) % 3))
    model.update()
    assert_fresh(model, data)


def partitioned(tmp_path, formula, values, name="m"):
    for seed, value in enumerate(values):
        fill(tmp_path / name / f"store={value}", [seed])
    model = sr.Model.create(tmp_path / f"{name}.streamreg", formula)
    model.update(tmp_path / name)
    return model, tmp_path / name


def test_a_key_as_a_category_follows_its_values(tmp_path):
    formula = "y ~ x + C(store)"
    model, data = partitioned(tmp_path, formula, ["2", "10"])
    assert "C(store)[T.10]" in model.result().params
    fill(data / "store=2A", [5])
    model.update()
    assert "C(store)[T.2]" in model.result().params
    assert_fresh(model, data, formula)
    shutil.rmtree(data / "store=2A")
    model.remove(data / "store=2A")
    assert_fresh(model, data, formula)


def test_a_text_key_stays_text_for_a_new_folder_that_looks_like_a_number(tmp_path):
    model, data = partitioned(tmp_path, "y ~ x + store", "AB")
    fill(data / "store=3", [5])
    model.update()
    assert_fresh(model, data, "y ~ x + store")
    with refused("'store' would hold only numbers"):
        model.remove(data / "store=[AB]")


def test_a_numeric_key_cannot_turn_into_text(tmp_path):
    model, data = partitioned(tmp_path, "y ~ x + store", "12")
    fill(data / "store=2A", [5])
    with refused("'store' is not a number for .*store=2A"):
        model.update()


def test_a_file_moved_to_another_partition_is_no_rename(tmp_path):
    model, data = partitioned(tmp_path, "y ~ x + store", "12")
    (data / "store=2").rename(data / "store=3")
    with refused("vanished"):
        model.update()
    model.update(missing_files="drop")
    assert_fresh(model, data, "y ~ x + store")


def test_merged_keys_are_those_of_all_the_files(tmp_path):
    formula = "y ~ x + C(store)"
    one, first = partitioned(tmp_path, formula, ["2", "10"], "one")
    other, second = partitioned(tmp_path, formula, ["A"], "other")
    assert_fresh(sr.Model.merge(tmp_path / "all", [one, other]), [first, second], formula)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (FORMULA, {"cov_type": "HC3"}),
        (FORMULA, {"cluster": ["firm", "g"]}),
        (FORMULA, {"cov_type": "HAC", "time": "t", "maxlags": 2}),
        ("y ~ x | g", {"cluster": "firm"}),
        ("y ~ w | x ~ z", {"cov_type": "HC1"}),
    ],
)
def test_robust_errors_are_kept_and_open_without_the_data(tmp_path, formula, options):
    model, data = churned(tmp_path, formula, **options)
    expected, first = sr.ols(formula, data, **options), model.result()
    shutil.rmtree(data)
    again = sr.Model.open(shutil.copy(model.path, tmp_path / "copy")).result()
    assert_same(first, expected)
    assert again.summary().as_text() == first.summary().as_text()
    assert again.first_stage_f == pytest.approx(expected.first_stage_f)


def test_robust_errors_are_never_stale_nor_another_model_s(tmp_path):
    model, data = fitted(tmp_path, formula="y + z ~ x + g"), tmp_path / "data"
    for seed in (3, 4):
        fill(data, [seed])
        model.update()
        for formula in (FORMULA, "z ~ x + g", "y ~ x"):
            for cov_type in ("HC0", "HC2"):
                expected = sr.ols(formula, data, cov_type=cov_type)
                assert_same(model.result(formula, cov_type=cov_type), expected)


def test_errors_of_an_earlier_result_are_not_kept_for_a_later_state(tmp_path):
    model, data = fitted(tmp_path), tmp_path / "data"
    earlier, expected = model.result(), sr.ols(FORMULA, data, cov_type="HC1")
    fill(data, [3])
    model.update()
    assert_same(earlier.get_robustcov_results(), expected)
    assert_same(model.result(cov_type="HC1"), sr.ols(FORMULA, data, cov_type="HC1"))


def test_a_second_pass_is_refused_by_name_without_the_rows(tmp_path):
    model, data = fitted(tmp_path), tmp_path / "data"
    kept = model.result(cov_type="HC1")
    write(data / "1.parquet", rows(7))
    with refused("HC0.*1.parquet has changed"):
        model.result(cov_type="HC0")
    (data / "1.parquet").unlink()
    model.update(missing_files="keep")
    assert_same(model.result(cov_type="HC1"), kept)
    fill(data, [3])
    model.update()
    with refused("HC1.*1.parquet was archived"):
        model.result(cov_type="HC1")
    model.remove(data / "1.parquet")
    model.update(rows(8), name="today")
    with refused("'today' came from memory"):
        model.result(cov_type="HC1")
    with refused("'today' came from memory"):
        model.result().diagnostics()


def test_a_new_mode_neither_blocks_robust_errors_nor_loses_those_kept(tmp_path):
    model, data = fitted(tmp_path, cov_type="HC1"), tmp_path / "data"
    expected = sr.ols(FORMULA, data, cov_type="HC1")
    (data / "0.parquet").chmod(0o400)
    assert_same(model.result(), expected)
    (data / "1.parquet").unlink()
    changes = model.update(missing_files="keep")
    assert (changes.action, changes.unchanged) == ("kept 1", 2)
    assert_same(model.result(), expected)


def test_a_report_needs_no_data(tmp_path):
    model = fitted(tmp_path)
    shutil.rmtree(tmp_path / "data")
    model.remove(tmp_path / "data" / "0.parquet")
    model.report(tmp_path / "report.html")
    assert "1.parquet has changed or is gone" in (tmp_path / "report.html").read_text()
