import gc
import os
import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamreg.errors import StreamregError
from streamreg.sources import DataFile, FileSource, Request, data_columns, open_source
from streamreg.sources.formats.parquet import ParquetReader
from streamreg.sources.storage import storage_for
from tests.sources.reading import batches, row_numbers, values, write

PLAIN = {"compression": "none", "use_dictionary": False}


def test_a_large_file_is_shared_out(tmp_path):
    x = np.arange(2_000_000)
    source = open_source(write(tmp_path / "a", x=x, options={"row_group_size": 70_001, **PLAIN}))
    request = Request(("x",))
    shares = [list(fragment.read(request)) for fragment in source.fragments(request)]
    assert len(shares) == 4
    assert all(shares)
    found = [batch for share in shares for batch in share]
    assert np.array_equal(np.concatenate([batch.data["x"] for batch in found]), x)
    assert np.array_equal(row_numbers(found), x)


def test_memory_is_bounded_on_one_huge_row_group(tmp_path):
    path = write(tmp_path / "a", x=np.arange(4e6), options={"row_group_size": 10**7, **PLAIN})
    request, before = Request(("x",)), pa.total_allocated_bytes()
    fragments = open_source(path).fragments(request)
    assert (
        max(pa.total_allocated_bytes() for f in fragments for _ in f.read(request)) < before + 4e6
    )


def test_footers_are_freed_without_the_cycle_collector(tmp_path):
    def footers():
        return sum(type(found) is pq.ParquetSchema for found in gc.get_objects())

    for number in range(5):
        write(tmp_path / str(number), x=[number], g=["a"])
    gc.collect()
    gc.disable()
    try:
        before = footers()
        request = Request(("x", "g"), dictionaries={"g"}, bounded=("x",), may_match=bool)
        reader = ParquetReader(request)
        for file in open_source(tmp_path).files:
            assert len(list(reader.read(file, storage_for(file.path, None), 0, 1))) == 1
            assert footers() == before
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("files", "size", "least", "most"),
    [(3, 10**4, 1, 1), (1, 6e7, 8, 32), (8, 3e8, 8, 32), (2000, 2e5, 8, 32), (10**5, 2e4, 32, 200)],
)
def test_planning_opens_nothing(files, size, least, most):
    source = FileSource(DataFile(f"/absent/{at}", int(size), "") for at in range(files))
    fragments = list(source.fragments(Request(("x",))))
    assert least <= len(fragments) <= most
    assert sum(fragment.size for fragment in fragments) == source.size


def test_small_files_are_joined_when_types_agree(tmp_path):
    write(tmp_path / "1", x=[1, 2], g=["a", "b"], options={"row_group_size": 1})
    write(tmp_path / "2", g=["c", "a"], other=[0, 0], x=[3, 4])
    write(tmp_path / "3", x=pa.array([], pa.int64()), g=pa.array([], pa.string()))
    write(tmp_path / "4", x=[5.5], g=["d"])
    first, second = batches(tmp_path, "g", "x", dictionaries=frozenset("g"))
    assert first.data.to_pydict() == {"g": list("abca"), "x": [1, 2, 3, 4]}
    assert pa.types.is_dictionary(first.data["g"].type)
    assert first.locate(3) == (str(tmp_path / "2"), 1)
    assert second.data["x"].to_pylist() == [5.5]
    assert len(batches(tmp_path, "x", mix_files=False)) == 3


def test_absent_and_repeated_columns(tmp_path):
    write(tmp_path / "a.parquet", x=[1])
    write(tmp_path / "b.parquet", xx=[1])
    with pytest.raises(StreamregError, match=r"b\.parquet has no column 'x'\. Did you mean 'xx'"):
        values(tmp_path, "x")
    write(tmp_path / "b.parquet", pa.table([[1], [2]], ["x", "x"]))
    with pytest.raises(StreamregError, match=r"b\.parquet has several columns named 'x'"):
        values(tmp_path, "x")


def test_a_dotted_name_is_not_a_nested_field(tmp_path):
    path = write(tmp_path / "a", pa.table({"a": [{"b": 1, "c": 2}], "a.b": [3]}))
    assert batches(path, "a.b", "a")[0].data.to_pylist() == [{"a.b": 3, "a": {"b": 1, "c": 2}}]


def test_schema_looks_past_an_all_null_column_and_knows_indexes(tmp_path):
    index = pd.MultiIndex.from_tuples([(1, 2)], names=["id", None])
    pd.DataFrame({"x": [None]}, index).to_parquet(tmp_path / "a.parquet")
    write(tmp_path / "b.parquet", x=["text"])
    schema = open_source(tmp_path).schema(["x"])
    assert (schema.names, data_columns(schema)) == (["x", "id"], ["x"])
    assert schema.field("x").type == pa.string()


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:900] + b"\xff" + b[901:]]
)
def test_damage_is_named(tmp_path, damage):
    path = write(
        tmp_path / "a.pq", x=np.arange(999), options={"write_page_checksum": True, **PLAIN}
    )
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(StreamregError, match=r"a\.pq is truncated, corrupt"):
        values(path, "x")


def test_a_file_that_changes_is_refused(tmp_path):
    path = write(tmp_path / "a.pq", x=np.arange(200_000), options=PLAIN)
    source, request = open_source(path), Request(("x",))
    reading = next(source.fragments(request)).read(request)
    next(reading)
    os.utime(path, (0, 0))
    with pytest.raises(StreamregError, match=r"a\.pq has changed"):
        list(reading)
    path.unlink()
    with pytest.raises(StreamregError, match=r"a\.pq was listed but cannot be found"):
        values(source, "x")


def test_int96_does_not_wrap(tmp_path):
    times = [datetime(1500, 1, 1), datetime(9999, 12, 31)]
    path = write(tmp_path / "a", t=times, options={"use_deprecated_int96_timestamps": True})
    assert values(path, "t") == times


def test_row_groups_are_pruned_and_keep_their_numbers(tmp_path):
    path = write(tmp_path / "a", x=range(50), options={"row_group_size": 10})
    found = batches(path, "x", bounded=("x",), may_match=lambda b: b["x"].low in (10, 30, 40))
    assert row_numbers(found) == found[0].data["x"].to_pylist() == [*range(10, 20), *range(30, 50)]


SECONDS = [datetime(1969, 1, 1, tzinfo=UTC), datetime(2020, 1, 1, tzinfo=UTC)]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([1, 2**64 - 1], pa.uint64()), (1, 2**64 - 1)),
        (pa.array([1, 255], pa.uint8()), (1, 255)),
        (pa.array([np.nan, 2.5, -1]), (-1, 2.5)),
        (pa.array(["é", "a"]).dictionary_encode(), ("a", "é")),
        (pa.array([date(2020, 1, 2)], pa.date64()), (date(2020, 1, 2),) * 2),
        (pa.array(SECONDS, pa.timestamp("s", "Asia/Tokyo")), tuple(SECONDS)),
        (
            pa.array([1500], pa.timestamp("ns")),
            tuple(datetime(1970, 1, 1, 0, 0, 0, u) for u in (1, 2)),
        ),
        (pa.array([np.nan]), None),
        (pa.array([Decimal("0.1")]), None),
        (pa.array([5], pa.duration("ms")), None),
    ],
)
def test_bounds(tmp_path, column, expected):
    seen = []
    values(write(tmp_path / "a", x=column), "x", bounded=("x",), may_match=seen.append)
    assert [bounds.get("x") for bounds in seen] == [expected]


def test_nothing_heavy_is_imported(tmp_path):
    for month in "12":
        write(tmp_path / f"m={month}/a.parquet", g=["a"], t=pa.array([1], pa.timestamp("ns")))
    script = """import sys, streamreg.sources as s
source = s.open_source(sys.argv[1])
source.schema()
r = s.Request(("g", "m", "t"), dictionaries={"g"}, bounded=("t", "m"), may_match=lambda b: True)
print(sum(b.data.num_rows for f in source.fragments(r) for b in f.read(r)),
      *{"pandas", "pyarrow.dataset", "pyarrow.compute", "fsspec", "duckdb"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path]).split() == [b"2"]


def test_apache_test_files_read_as_pyarrow_reads_them(shared_data):
    for path in sorted((shared_data / "parquet-testing").glob("*.parquet")):
        names = open_source(path).schema().names
        if "corrupt-checksum" in path.name:
            with pytest.raises(StreamregError, match="checksum"):
                batches(path, *names)
            continue
        expected = pq.ParquetFile(path, coerce_int96_timestamp_unit="us").read().select(names)
        found = pa.Table.from_batches([b.data for b in batches(path, *names)], expected.schema)
        assert found.equals(expected) or found.to_pandas().equals(expected.to_pandas()), path.name
