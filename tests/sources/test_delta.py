import sys

import deltalake
import pyarrow as pa
import pytest

from streamreg.errors import StreamregError
from streamreg.sources import list_roots, open_source
from tests.sources.reading import batches, row_numbers, values


@pytest.fixture
def table(tmp_path):
    rows = pa.table({"x": [1, 2, 3, 4, 5], "g": ["a", "a", "b c/%20", None, "NULL"]})
    deltalake.write_deltalake(tmp_path / "t", rows, partition_by="g")
    deltalake.DeltaTable(tmp_path / "t").delete("x = 1")
    return tmp_path / "t"


@pytest.mark.parametrize("named", ["", "..", "*/*.parquet", "../**/*.parquet"])
def test_live_rows_with_partition_values_from_the_log(table, named):
    found = dict(zip(values(table / named, "x"), values(table / named, "g"), strict=True))
    assert found == {2: "a", 3: "b c/%20", 4: None, 5: "NULL"}
    assert next(list_roots([table / named])).tables == (str(table),)


def test_a_partition_folder_or_its_files(table):
    assert values(table / "g=a", "x") == [2]
    with pytest.raises(StreamregError, match="no live file"):
        open_source(list((table / "g=a").iterdir()))


def test_refused_without_the_extra(table, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(StreamregError, match=r'pip install "\.\[delta\]"'):
        open_source(table)


def test_a_damaged_log_is_refused(table):
    (table / "_delta_log" / f"{1:020}.json").write_text("{")
    with pytest.raises(StreamregError, match="Cannot read the Delta log"):
        open_source(table)


def test_other_writers(shared_data):
    assert sorted(values(shared_data / "writers/delta-removed-files", "value")) == [0, 1, 2, 4]
    found = batches(shared_data / "writers/delta-deletion-vector", "value", batch_rows=3)
    assert [v for b in found for v in b.data[0].to_pylist()] == row_numbers(found) == [*range(1, 9)]
