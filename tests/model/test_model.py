"""Updating a saved model and removing from it."""

import os
import shutil
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

import streamreg as sr
from streamreg.sources import footer_digest, list_roots
from tests.reference import refused, write
from tests.s3 import SECRET, s3  # noqa: F401
from tests.store.samples import FORMULA, assert_fresh, assert_holds, fill, fitted, rows


@pytest.fixture
def model(tmp_path):
    return fitted(tmp_path)


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


def twins(folder):
    """Two files with one size and footer, in which two values of y have changed places."""
    table = rows(9)
    y = table["y"].to_numpy().copy()
    y[[3, 4]] = y[[4, 3]]
    plain = {"compression": "none", "use_dictionary": False}
    write(folder / "a.parquet", table, **plain)
    write(folder / "b.parquet", table.set_column(0, "y", pa.array(y)), **plain)
    (listing,) = list_roots([folder])
    assert len(set(map(footer_digest, listing.files))) == 1
    return folder / "a.parquet", folder / "b.parquet"


def test_update_adds_replaces_and_says_so(model, data):
    write(data / "1.parquet", rows(11))
    write(data / "3.parquet", rows(3, levels="0z"))
    changes = model.update()
    assert changes.added == [str(data / "3.parquet")]
    assert changes.replaced == [str(data / "1.parquet")]
    assert changes.unchanged == 2
    assert_fresh(model, data)
    assert "g[T.a]" in model.result().params


def test_an_update_with_nothing_to_do_opens_and_writes_nothing(model, monkeypatch):
    before = model.path.read_bytes()
    monkeypatch.delattr("streamreg.sources.storage.LocalStorage.read")
    monkeypatch.delattr("streamreg.sources.storage.LocalStorage.open")
    assert model.update().action == "no change"
    assert model.path.read_bytes() == before


def test_adding_a_file_reads_only_the_total(model, data, monkeypatch):
    from streamreg.store import ledger

    decoded, decode = [], ledger.decode_state
    monkeypatch.setattr(ledger, "decode_state", lambda *a: decoded.append(a) or decode(*a))
    fill(data, [3])
    model.update()
    assert len(decoded) == 1


def test_a_change_that_keeps_size_footer_and_time_is_seen(model, data, tmp_path):
    first, second = twins(tmp_path / "twins")
    path = shutil.copy(first, data / "9.parquet")
    model.update()
    status = path.stat()
    path.write_bytes(second.read_bytes())
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert model.update().replaced == [str(path)]
    assert_fresh(model, data)


def test_another_file_with_the_same_footer_is_no_rename(model, data, tmp_path):
    first, second = twins(tmp_path / "twins")
    first = first.rename(data / first.name)
    model.update()
    first.unlink()
    second.rename(data / second.name)
    with refused("a.parquet has vanished"):
        model.update()
    model.remove(first)
    with refused("removed with .*a.parquet may have been rewritten into .*b.parquet"):
        model.update()
    assert model.update(data / "b.parquet", restore=True).added == [str(data / "b.parquet")]


def test_renames_moves_and_spellings_count_once(model, data, tmp_path, monkeypatch):
    (data / "0.parquet").rename(data / "zero.parquet")
    assert model.update().renamed == {str(data / "0.parquet"): str(data / "zero.parquet")}
    moved = data.rename(tmp_path / "moved")
    assert len(model.update(moved).renamed) == 3
    assert model.sources == (str(moved),)
    (tmp_path / "link").symlink_to(moved)
    monkeypatch.chdir(tmp_path)
    assert model.update(["link", "moved/../moved/1.parquet", "moved/*"]).action == "no change"
    monkeypatch.chdir(moved)
    assert model.update().unchanged == 3
    assert_holds(model, range(3))


def test_a_rename_is_known_though_the_file_is_read_in_other_pieces(tmp_path, data):
    x = 1e9 + np.arange(300_000.0)
    write(data / "big.parquet", rows(1, len(x), x=x), row_group_size=70_000)
    model = sr.Model.create(tmp_path / "m.streamreg", "y ~ x + z + g", weights="w")
    model.update(data)
    (data / "big.parquet").rename(data / "large.parquet")
    for copy in range(12):  # More work makes larger fragments.
        write(data / f"{copy}.parquet", rows(copy, 150_000), compression="none")
    assert model.update().action == "added 12, renamed 1"


def test_a_copy_beside_its_original_counts(model, data):
    shutil.copy(data / "0.parquet", data / "copy.parquet")
    model.update()
    assert_holds(model, [0, 0, 1, 2])


def test_the_answer_about_missing_files_covers_only_those_missing_then(model, data):
    (data / "0.parquet").unlink()
    fill(data, [3])
    with refused("0.parquet has vanished.*--missing-files keep"):
        model.update()
    assert_holds(model, range(3))
    assert model.update(missing_files="keep").kept == [str(data / "0.parquet")]
    assert model.update().action == "no change"
    (data / "1.parquet").unlink()
    with refused("1.parquet has vanished"):
        model.update()
    assert model.update(missing_files="drop").dropped == [str(data / "1.parquet")]
    assert_holds(model, [0, 2, 3])
    assert [part.status for part in model.files()] == ["archived", "held", "held"]


def test_archived_rows_are_not_lost_to_another_file_of_their_name(model, data):
    for name in ("0.parquet", "1.parquet"):
        (data / name).unlink()
    model.update(missing_files="keep")
    fill(data, [1])
    assert model.update().action == "replaced 1"
    write(data / "0.parquet", rows(8))
    with refused("archived rows of .*0.parquet"):
        model.update(missing_files="keep")
    model.update(missing_files="drop")
    assert_fresh(model, data)


def test_an_archived_file_is_known_in_its_archive(model, data, tmp_path):
    (tmp_path / "archive").mkdir()
    (data / "0.parquet").rename(tmp_path / "archive" / "0.parquet")
    model.update(missing_files="keep")
    assert model.update(tmp_path / "archive").action == "renamed 1"
    assert_holds(model, range(3))


@pytest.mark.parametrize("leave_folder", [False, True])
def test_a_source_that_is_gone_or_empty_drops_nothing(model, data, leave_folder):
    shutil.rmtree(data)
    if leave_folder:
        data.mkdir()
    with refused("is gone or holds no data"):
        model.update(missing_files="drop")
    assert_holds(model, range(3))


def test_a_file_given_by_name_can_be_dropped(tmp_path, data):
    model = sr.Model.create(tmp_path / "m.streamreg", FORMULA)
    model.update(iter(paths := fill(data, range(3))))
    paths[0].unlink()
    model.update(missing_files="drop")
    assert_holds(model, [1, 2])
    assert model.sources == tuple(map(str, paths[1:]))


def test_a_delta_log_decides(tmp_path, data):
    import deltalake

    for seed in range(3):
        deltalake.write_deltalake(data, rows(seed), mode="append")
    model = sr.Model.create(tmp_path / "m.streamreg", FORMULA)
    model.update(data)
    deltalake.DeltaTable(data).optimize.compact()
    assert model.update(missing_files="keep").action == "added 1, dropped 3"
    assert_holds(model, range(3))
    deltalake.DeltaTable(data).delete("t < 1000")
    model.update()
    assert_holds(model, [1, 2])


def test_removal_is_exact_beside_huge_values_and_needs_no_data(model, data):
    write(data / "huge.parquet", rows(5, levels="q", x=np.linspace(1e18, 1e19, 40)))
    model.update()
    shutil.rmtree(data)
    assert model.remove(data / "hu*").removed == [str(data / "huge.parquet")]
    assert_holds(model, range(3))


def test_removed_files_stay_out_until_restored(model, data, tmp_path):
    model.remove(data / "0.parquet")
    write(data / "0.parquet", rows(0))
    assert model.update(data / "0.parquet").left_out == 1
    moved = data.rename(tmp_path / "moved")
    changes = model.update(moved)
    assert (len(changes.renamed), changes.left_out, changes.added) == (2, 1, [])
    assert_holds(model, [1, 2])
    assert model.update(moved / "0.parquet", restore=True).action == "added 1"
    assert_holds(model, range(3))


def test_a_sliding_window(model, data):
    for day in range(3, 12):
        fill(data, [day])
        model.update()
        model.remove(data / f"{day - 3}.parquet")
        assert_holds(model, range(day - 2, day + 1))
    assert [part.name for part in model.files()] == [
        str(data / f"{n}.parquet") for n in (9, 10, 11)
    ]


def test_removing_through_links(model, data, tmp_path):
    (tmp_path / "link").symlink_to(data)
    (data / "0.parquet").unlink()
    model.remove(tmp_path / "link" / "0.*")
    (data / "far.parquet").symlink_to(write(tmp_path / "elsewhere" / "5.parquet", rows(5)))
    model.update()
    model.remove(data / "far*")
    assert_holds(model, [1, 2])


def test_a_removal_that_matches_nothing_removes_nothing(model, data):
    with refused("nothing that matches .*nope"):
        model.remove(data / "0.parquet", data / "nope*")
    assert_holds(model, range(3))


def test_removing_a_source_forgets_it(model, data):
    model.remove(data)
    assert (model.sources, model.files()) == ((), [])
    with refused("no usable rows"):
        model.result()


def test_named_rows_replace_themselves(model):
    assert model.update(rows(7), name="batch").added == ["batch"]
    assert model.update(iter(rows(8).to_batches(10)), name="batch").replaced == ["batch"]
    model.update()
    assert_holds(model, [0, 1, 2, 8])
    model.remove("bat*")
    assert_holds(model, range(3))


def test_bad_arguments_are_refused(model, data, tmp_path):
    with refused("go by a name"):
        model.update(rows(7).to_pandas())
    with refused("is a file"):
        model.update(data, name="files")
    with refused("Did you mean 'keep'"):
        model.update(missing_files="kepp")
    with refused("Nothing was found"):
        model.update(tmp_path / "typo")
    with refused("local file"):
        sr.Model.open("memory://m.streamreg")
    with refused("no sources yet"):
        sr.Model.create(tmp_path / "new.streamreg", FORMULA).update()
    with refused("has no result"):
        sr.Model.open(tmp_path / "new.streamreg").result()
    assert model.sources == (str(data),)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-30]),
        lambda path: write(path, rows(1, x=np.full(40, np.inf))),
        lambda path: write(path, rows(1, x=["text"] * 40)),
        lambda path: write(path, rows(1).drop_columns("x")),
    ],
)
def test_a_bad_file_is_named_and_changes_nothing(model, data, spoil):
    before = model.path.read_bytes()
    fill(data, [3])
    spoil(data / "1.parquet")
    with refused("1.parquet"):
        model.update()
    assert model.path.read_bytes() == before


def test_a_file_that_changes_while_it_is_read_is_named(model, data, monkeypatch):
    from streamreg.sources.storage import LocalStorage

    read = LocalStorage.read

    def read_then_rewrite(self, path, *span):
        found = read(self, path, *span)
        write(data / "3.parquet", rows(4, size=50))
        return found

    fill(data, [3])
    with monkeypatch.context() as patch:
        patch.setattr(LocalStorage, "read", read_then_rewrite)
        with refused("3.parquet has changed"):
            model.update()
    assert_holds(model, range(3))


def test_history_has_the_coefficients_after_each_change(tmp_path, data):
    start = datetime.now(UTC).replace(microsecond=0)
    model = sr.Model.create(tmp_path / "m.streamreg", "y ~ x + z")
    model.update(rows(0, size=2), name="few")
    model.update(rows(1, z=np.full(40, 7.0)), name="few")
    model.update(fill(data, [2]))
    few, constant, full = model.history()
    assert (few.action, few.nobs, few.params) == ("added 1", 2, {})
    assert (constant.action, constant.params["z"]) == ("replaced 1", None)
    assert full.params == model.result().params.to_dict()
    assert start <= few.when <= full.when <= datetime.now(UTC)


def test_objects_in_s3_are_followed_and_no_secret_is_kept(s3, tmp_path):  # noqa: F811
    reach = {"storage_options": s3.options}
    for seed in range(2):
        s3.put(f"data/{seed}.parquet", rows(seed))
    model = sr.Model.create(tmp_path / "m.streamreg", FORMULA)
    model.update(f"{s3.url}/data", **reach)
    s3.put("data/0.parquet", rows(5))
    s3.put("data/2.parquet", rows(2))
    s3.put("data/one.parquet", rows(1))
    s3.delete("data/1.parquet")
    assert model.update(**reach).action == "added 1, replaced 1, renamed 1"
    model.remove(f"{s3.url}/data/2*")
    assert_holds(model, [5, 1])
    expected = sr.ols(FORMULA, [rows(5), rows(1)], cov_type="HC1")
    np.testing.assert_allclose(model.result(cov_type="HC1", **reach).bse, expected.bse, rtol=1e-10)
    for secret in (SECRET, "dummy-key-id", s3.server.endpoint):
        assert secret.encode() not in model.path.read_bytes()


def test_options_for_files_are_refused_with_named_rows(tmp_path):
    model = sr.Model.create(tmp_path / "rows.streamreg", "y ~ x")
    with pytest.raises(sr.StreamregError, match="are for files"):
        model.update({"y": [1, 2, 4], "x": [1, 2, 3]}, name="a", missing_files="drop")


def test_a_dry_run_tells_what_an_update_would_do_and_changes_nothing(model, data, monkeypatch):
    monkeypatch.setattr("streamreg.model.reading.FIRST_FILES", 1)
    (data / "0.parquet").unlink()
    fill(data, range(3, 7))
    before = model.path.read_bytes()
    tried = model.update(missing_files="drop", dry_run=True)
    assert model.update(rows(9), name="more", dry_run=True).added == ["more"]
    assert model.path.read_bytes() == before
    assert tried == model.update(missing_files="drop")
    assert tried.action == "added 4, dropped 1"


def test_a_new_name_reads_no_other_part(model, monkeypatch):
    from streamreg.store.database import Database

    values, tables = Database.values, []
    with monkeypatch.context() as patch:
        patch.setattr(Database, "values", lambda *given: tables.append(given[1]) or values(*given))
        for seed in (3, 4, 5):
            model.update(rows(seed), name=f"\ud800{seed}")
    assert tables == []
    assert model.update(rows(6), name="\ud8004").action == "replaced 1"
    assert_holds(model, [0, 1, 2, 3, 5, 6])
