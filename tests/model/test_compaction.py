"""What was removed stays out, and nothing counts twice, as files are rewritten into others."""

import shutil

import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamreg as sr
from streamreg.errors import TemporaryError
from tests.reference import refused, write
from tests.sources.delta import delete_rows
from tests.store.samples import FORMULA, assert_fresh, assert_holds, fill, fitted, rows


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def model(tmp_path):
    return fitted(tmp_path, range(5))


def delete(data, seeds):
    for seed in seeds:
        (data / f"{seed}.parquet").unlink()


def joined(seeds, make=rows):
    """The rows of some files together, in another order."""
    table = pa.concat_tables(map(make, seeds))
    return table.take(np.random.default_rng(0).permutation(len(table)))


def test_a_standing_keep_tells_a_compaction_from_an_archived_file(model, data):
    write(data / "big.parquet", joined([1, 2, 3]))
    delete(data, range(4))
    fill(data, [5])
    changes = model.update(missing_files="keep")
    assert (changes.action, changes.kept) == ("added 2, kept 1, dropped 3", [f"{data}/0.parquet"])
    assert_holds(model, range(6))


@pytest.mark.parametrize("written_first", [False, True])
def test_an_update_in_the_middle_of_a_compaction_is_put_right(model, data, written_first):
    steps = [lambda: delete(data, [1, 2]), lambda: write(data / "big.parquet", joined([1, 2]))]
    for step in steps[:: -1 if written_first else 1]:
        step()
        model.update(missing_files="keep")
    assert_holds(model, range(5))


def test_a_compaction_with_unseen_rows_stops_a_keep_and_is_answered_by_glob(model, data):
    write(data / "big.parquet", joined([1, 9]))
    delete(data, [0, 1])
    with refused("rows of .*1.parquet would be kept, but are in .*big.parquet"):
        model.update(missing_files="keep")
    with refused("0.parquet has vanished"):
        model.update(missing_files={data / "1*": "drop"})
    assert_holds(model, range(5))
    model.update(missing_files={data / "1*": "drop", "*": "keep"})
    assert_holds(model, [*range(5), 9])


def test_removed_files_that_are_compacted_stay_out(model, data):
    model.remove(data / "[01].parquet")
    write(data / "old.parquet", joined([0, 1]))
    delete(data, [0, 1])
    assert model.update().left_out == 1
    assert_holds(model, [2, 3, 4])

    write(data / "mixed.parquet", joined([0, 1, 2]))
    delete(data, ["old", 2])
    with refused("removed with .*old.parquet may have been rewritten into .*mixed.parquet"):
        model.update(missing_files="drop")
    assert_holds(model, [2, 3, 4])
    model.update(data / "mixed.parquet", missing_files="drop", restore=True)
    assert_holds(model, range(5))


def ratings(seed, size=300):
    """Rows so plain that each is in every file."""
    rng = np.random.default_rng(seed)
    return rows(seed, size, y=rng.integers(1, 6, size), x=rng.integers(2, size=size))


@pytest.mark.parametrize("make", [rows, ratings])
def test_a_nightly_window_and_archive_never_stop(tmp_path, data, make):
    days = [make(day, 300 + 7 * day) for day in range(8)]
    window, archive = (sr.Model.create(tmp_path / name, FORMULA) for name in "ab")
    for day, table in enumerate(days):
        write(data / f"{day}.parquet", table)
        if day > 1:
            window.remove(data / f"{day - 2}.parquet")
            delete(data, [day - 2])
        window.update(data)
        archive.update(data, missing_files="keep")
    assert_fresh(window, days[-2:])
    assert_fresh(archive, days)


def test_where_rows_cannot_tell_the_sizes_raise_the_question(tmp_path, data):
    for seed in range(5):
        write(data / f"{seed}.parquet", ratings(seed))
    model = sr.Model.create(tmp_path / "m.streamreg", FORMULA)
    model.update(data)
    write(data / "big.parquet", joined([1, 2, 3], ratings))
    delete(data, range(4))
    with refused("may be in .*big.parquet"):
        model.update(missing_files="keep")
    model.update(missing_files={data / "0*": "keep", data: "drop"})
    assert_fresh(model, joined(range(5), ratings))


@pytest.mark.parametrize("answer", ["stop", "keep"])
def test_a_source_that_is_not_mounted_archives_nothing_unless_it_is_named(model, data, answer):
    shutil.rmtree(data)
    with pytest.raises(TemporaryError, match="is gone or holds no data"):
        model.update(missing_files=answer)
    assert {part.status for part in model.files()} == {"held"}
    assert model.update(missing_files={data: "keep"}).action == "kept 5"


def day(seed):
    return rows(seed, day=np.full(40, seed // 2))


def delta_window(tmp_path, data, **options):
    """A model of a table of six files, two to a day, from which the first day was removed."""
    for seed in range(6):
        deltalake.write_deltalake(data, day(seed), mode="append", **options)
        if seed == 1:
            old = deltalake.DeltaTable(data).file_uris()
    model = sr.Model.create(tmp_path / "m.streamreg", FORMULA)
    model.update(data)
    model.remove(old)
    return model


def test_removed_days_stay_out_through_optimize_delete_and_update(tmp_path, data):
    model = delta_window(tmp_path, data, partition_by=["day"])
    deltalake.DeltaTable(data).optimize.compact()
    deltalake.write_deltalake(data, day(6), mode="append")
    assert model.update().left_out == 1
    assert_holds(model, range(2, 7))
    deltalake.DeltaTable(data).delete("t < 20 or (t >= 2000 and t < 3000)")
    deltalake.DeltaTable(data).update({"y": "y + 1"}, predicate="day = 0")
    model.update()
    assert_holds(model, range(3, 7))


def test_deletion_vectors_on_removed_files_and_on_others(tmp_path, data):
    model = delta_window(tmp_path, data)
    removed, *_, kept = sorted(deltalake.DeltaTable(data).file_uris(), key=first_t)
    delete_rows(data, removed, [0, 1])
    delete_rows(data, removed, [0, 1, 2], "UPDATE", write(data / "a.parquet", day(0)[2:3]))
    delete_rows(data, kept, [0])
    model.update()
    assert_fresh(model, [*map(rows, range(2, 5)), rows(5)[1:]])
    delete_rows(data, kept, [0, 1], "UPDATE", write(data / "b.parquet", day(9)[:1]))
    model.update()
    assert_fresh(model, [*map(rows, range(2, 5)), rows(5)[2:], rows(9)[:1]])


def first_t(path):
    return pq.read_table(path)["t"][0].as_py()


def test_removed_days_stay_out_when_the_table_is_restored(tmp_path, data):
    model = delta_window(tmp_path, data, partition_by=["day"])
    deltalake.DeltaTable(data).optimize.compact()
    model.update()
    deltalake.DeltaTable(data).restore(5)
    model.update()
    assert_holds(model, range(2, 6))
    deltalake.DeltaTable(data).delete("day < 2")
    model.update()
    deltalake.DeltaTable(data).restore(5)
    model.update()
    assert_holds(model, range(2, 6))


def merge_into(data):
    merger = deltalake.DeltaTable(data).merge(day(0), "s.t = t.t", "s", "t")
    merger.when_matched_update({"y": "s.y + 1"}).when_not_matched_insert_all().execute()


def optimize(data):
    deltalake.DeltaTable(data).optimize.compact()


def optimize_and_forget(data):
    optimize(data)
    deltalake.write_deltalake(data, day(6), mode="append")
    deltalake.DeltaTable(data).create_checkpoint()
    for commit in sorted((data / "_delta_log").glob("*.json"))[:-1]:
        commit.unlink()


@pytest.mark.parametrize("rewrite", [optimize, merge_into, optimize_and_forget])
def test_a_table_that_mixes_removed_rows_with_others_stops_the_update(tmp_path, data, rewrite):
    model = delta_window(tmp_path, data)
    rewrite(data)
    with refused("Rows that were removed .* may have been rewritten"):
        model.update(missing_files="drop")
    assert_holds(model, range(2, 6))
    model.update(data, restore=True)
    assert_fresh(model, data)


def test_a_table_s_own_retention_does_not_stop_the_update(tmp_path, data):
    model = delta_window(tmp_path, data)
    deltalake.DeltaTable(data).delete("day = 0")
    deltalake.write_deltalake(data, day(6), mode="append")
    optimize(data)
    model.update()
    assert_holds(model, range(2, 7))


@pytest.mark.parametrize(
    ("formula", "is_sampled"),
    [("y ~ x", True), ("pay ~ np.log(age) + I(age**2)", False), ("pay ~ I(x > 0) + g", False)],
)
def test_rows_that_could_be_guessed_are_not_hashed(tmp_path, formula, is_sampled):
    rng = np.random.default_rng(0)
    guessable = {"pay": rng.integers(10**6, size=40) / 100, "age": rng.integers(18, 90, 40)}
    model = sr.Model.create(tmp_path / "model", formula)
    model.update(write(tmp_path / "rows.parquet", rows(0, **guessable)))
    assert bool(model.files()[0].sample) == is_sampled
