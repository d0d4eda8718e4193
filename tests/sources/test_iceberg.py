import shutil
import sys
from datetime import date, datetime
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from pyiceberg.types import DoubleType, LongType, StringType

import streamreg as sr
from streamreg.errors import StreamregError
from streamreg.sources import open_source
from tests.s3 import s3  # noqa: F401
from tests.sources.iceberg import add_deletes, add_file, create_table
from tests.sources.reading import batches, row_numbers, values, write


def rows(start, stop, **columns):
    x = np.arange(start, stop)
    return pa.table({"x": pa.array(x, pa.int32()), "y": np.sin(x) + x, **columns})


@pytest.fixture
def table(tmp_path):
    return create_table(tmp_path, rows(0, 10))


@pytest.fixture
def folder(table, tmp_path):
    return tmp_path / "db/t"


def assert_follows(data, table):
    expected = table.scan().to_arrow()
    assert open_source(data).schema().names == expected.schema.names
    found = [batch.data.to_pylist() for batch in batches(data, *expected.schema.names)]
    assert sorted(repr(row) for part in found for row in part) == sorted(
        map(repr, expected.to_pylist())
    )


def test_live_rows_however_the_table_is_named(table, folder):
    first = table.metadata_location
    table.append(rows(10, 15))
    table.delete("x < 3")
    for data in (table, [table], table.metadata_location, folder, folder / "data/*.parquet"):
        assert sorted(values(data, "x")) == list(range(3, 15))
    assert values(first, "x") == list(range(10))


def test_columns_go_by_field_id(table, folder):
    with table.update_schema() as change:
        change.rename_column("x", "old").update_column("x", LongType())
        change.delete_column("y")
    with table.update_schema() as change:
        change.add_column("x", StringType()).add_column("y", DoubleType())
        change.add_column("seven", LongType(), default_value=7)
    table.append(pa.table({"old": [2**40], "x": ["new"], "y": [0.5], "seven": [8]}))
    assert_follows(folder, table)
    assert set(values(folder, "y")) == {None, 0.5}
    assert sr.ols("old ~ 1", table, filter="old > 7").nobs == 3
    assert sr.ols("old ~ 1", table, filter="seven == 7").nobs == 10


def test_partitions_that_evolve_and_prune(tmp_path):
    days = [date(2024, 1, 1 + at % 2) for at in range(6)]
    times = [datetime(2024, 1, 1, at % 3) for at in range(6)]
    data = rows(0, 6, day=days, t=times, g=["a b/%20", None, "01"] * 2)
    table = create_table(tmp_path, data, ["day", "g"])
    table.update_spec().remove_field("day").add_identity("t").commit()
    table.append(data)
    assert_follows(table, table)
    assert sr.ols("y ~ 1", table, filter="day > '2024-01-01'").nobs == 6
    assert sr.ols("y ~ 1", table, filter="t <= '2024-01-01 01:00' and g == 'a b/%20'").nobs == 4


def test_added_files_go_by_the_name_mapping(table, tmp_path):
    table.add_files([str(write(tmp_path / "outside.parquet", rows(10, 12)))])
    table.update_schema().rename_column("x", "z").commit()
    assert sorted(values(table, "z")) == list(range(12))


def test_metadata_kept_apart_from_the_data(tmp_path):
    table = create_table(tmp_path, rows(0, 3), **{"write.metadata.path": f"{tmp_path}/a/b"})
    assert values(table, "x") == [0, 1, 2]


def test_deleted_positions(table, tmp_path):
    add_deletes(table, tmp_path / "first.parquet", [0, 9])
    add_deletes(table, tmp_path / "second.parquet", [4, 9])
    assert_follows(table, table)
    assert row_numbers(batches(table, "x", batch_rows=3)) == [1, 2, 3, 5, 6, 7, 8]


def test_equality_deletes_are_refused(table, tmp_path):
    add_deletes(table, tmp_path / "d.parquet", [0], "EQUALITY_DELETES")
    with pytest.raises(StreamregError, match="uses equality deletes"):
        open_source(table)


@pytest.mark.parametrize("file_format", ["PUFFIN", "ORC", "AVRO"])
def test_deletes_in_other_formats_are_refused(table, tmp_path, file_format):
    add_deletes(table, tmp_path / "deletes", [0], file_format=file_format)
    with pytest.raises(StreamregError, match=f"uses {file_format} delete files"):
        open_source(table)


@pytest.mark.parametrize("file_format", ["ORC", "AVRO"])
def test_data_in_other_formats_is_refused(table, tmp_path, file_format):
    add_file(table, write(tmp_path / "data", rows(0, 1)), 1, "DATA", file_format)
    with pytest.raises(StreamregError, match=f"uses {file_format} files"):
        open_source(table)


def test_a_filter_on_a_binary_partition(tmp_path):
    table = create_table(tmp_path, rows(0, 6, g=[b"ab", b"cd"] * 3), ["g"])
    assert sr.ols("y ~ 1", table, filter="g == 'ab'").nobs == 3


def test_a_copy_is_read_where_it_lies(folder, tmp_path, s3):  # noqa: F811
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        s3.put(f"t/{path.relative_to(folder).as_posix()}", path.read_bytes())
    moved = shutil.move(folder, tmp_path / "moved")
    assert values(moved, "x") == list(range(10))
    assert values(f"{s3.url}/t", "x", storage_options=s3.options) == list(range(10))


@pytest.mark.parametrize("appends", [0, 2])
def test_a_folder_whose_current_version_is_in_doubt(table, folder, tmp_path, appends):
    for _ in range(appends):
        table.append(rows(0, 1))
    table.catalog.drop_table("db.t")
    again = create_table(tmp_path, rows(20, 22))
    with pytest.raises(StreamregError, match="Only its catalog knows"):
        open_source(folder)
    assert values(again, "x") == [20, 21]


def test_damage_and_a_missing_extra(folder, monkeypatch):
    next(folder.glob("metadata/snap-*")).write_bytes(b"cut")
    with pytest.raises(StreamregError, match="Cannot read the Iceberg table"):
        open_source(folder)
    monkeypatch.setitem(sys.modules, "pyiceberg", None)
    with pytest.raises(StreamregError, match=r'pip install "\.\[iceberg\]"'):
        open_source(folder)


def test_a_saved_model_follows_the_current_snapshot(table, folder, tmp_path):
    def check(**options):
        expected = sr.ols("y ~ x", table.scan().to_arrow(), **options)
        found = sr.Model.open(tmp_path / "m").result(**options)
        assert found.nobs == expected.nobs
        np.testing.assert_allclose([found.params, found.bse], [expected.params, expected.bse])

    model, first = sr.Model.create(tmp_path / "m", "y ~ x"), table.metadata_location
    model.update(table)
    assert list(model.sources) == [str(folder)]
    table.append(rows(10, 20))
    table.delete("x = 3")
    model.update()
    check()
    table.update_schema().add_column("z", DoubleType()).commit()
    assert not model.update(table).replaced
    table.update_schema().rename_column("x", "y").rename_column("y", "x").commit()
    assert len(model.update().replaced) == 2
    check(cov_type="HC3")
    model.update(first)
    assert (model.result().nobs, model.sources) == (10, (str(folder),))


def test_the_metadata_file_of_a_failed_commit(table, folder, tmp_path, caplog):
    model = sr.Model.create(tmp_path / "m", "y ~ x")
    with (
        mock.patch("sqlalchemy.orm.Session.commit", side_effect=ConnectionError),
        pytest.raises(ConnectionError),
    ):
        table.append(rows(10, 20))
    model.update(table.refresh())
    assert model.result(cov_type="HC1").nobs == 10
    assert "failed commit" not in caplog.text
    open_source(folder)
    assert "a failed commit may have left" in caplog.text
    table.append(rows(20, 23))
    with pytest.raises(StreamregError, match="Only its catalog knows"):
        model.update()
    model.update(table)
    assert model.result().nobs == 13
