import os

import pytest

from streamreg.errors import StreamregError
from streamreg.sources import (
    NUMERIC_TEXT,
    FileSource,
    file_paths,
    footer_digest,
    list_roots,
    open_source,
)
from tests.sources.reading import batches, values, write


@pytest.fixture
def folder(tmp_path):
    for number in (10, 2, 1):
        write(tmp_path / "t" / f"part-{number}.parquet", x=[number])
    return tmp_path / "t"


def test_natural_order_and_each_file_once(folder, monkeypatch):
    (folder.parent / "link").symlink_to(folder)
    (folder / "loop").symlink_to(folder)
    (folder / "z.parquet").symlink_to(folder / "part-1.parquet")
    monkeypatch.chdir(folder.parent)
    spellings = ["t", "t/", "link", "t/../t/part-2.parquet", "t/*.parquet", f"file://{folder}"]
    assert values(spellings, "x") == [1, 2, 10]
    assert file_paths(open_source("link")) == tuple(
        f"{folder}/part-{n}.parquet" for n in (1, 2, 10)
    )
    assert values(["t/part-10.parquet", "t"], "x") == [10, 1, 2]
    assert sorted(values(folder.glob("part*"), "x")) == [1, 2, 10]


def test_hard_links_both_count(folder):
    os.link(folder / "part-1.parquet", folder / "twin.parquet")
    assert values(folder, "x") == [1, 2, 10, 1]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("part-?.parquet", [1, 2]), ("**/*.parquet", [5, 1, 2, 10]), ("a*", [5]), ("a[1]", [5])],
)
def test_globs(folder, pattern, expected):
    write(folder / "a[1]" / "b" / "c.parquet", x=[5])
    assert values(folder / pattern, "x") == expected


def test_litter_is_skipped_and_a_file_without_extension_is_read(folder):
    for name in ("_SUCCESS", "_metadata", ".part-1.parquet.crc", "README.md", "notes.txt"):
        (folder / name).write_text("litter")
    write(folder / "_temporary" / "0" / "part-3.parquet", x=[3])
    write(folder / "000000_0", x=[0])
    write(folder / "x.data", x=[11])
    assert values(folder, "x") == values(folder / "*", "x") == [0, 1, 2, 10, 11]


@pytest.mark.parametrize("name", ["_2024.parquet", "_old/a.parquet", "part-1.parquet.bak"])
def test_a_file_set_aside_is_neither_read_nor_skipped_in_silence(folder, name):
    write(folder / name, x=[7])
    with pytest.raises(StreamregError, match=f"{name} may be data"):
        open_source(folder)
    assert values(folder / name, "x") == [7]


@pytest.mark.parametrize(("name", "cause"), [("a.orc", "neither"), ("a.csv", "both Parquet")])
def test_other_data_is_refused(folder, name, cause):
    (folder / name).write_text("x\n1\n")
    with pytest.raises(StreamregError, match=cause):
        open_source(folder)


def test_broken_link_is_refused(folder):
    (folder / "gone.parquet").symlink_to(folder / "nothing")
    with pytest.raises(StreamregError, match="broken link"):
        open_source(folder)


def test_missing_and_empty_roots(folder):
    roots = [folder / "no", folder / "no" / "*", folder / "*.csv"]
    assert [(r.found, r.files) for r in list_roots(roots)] == [(False, ()), (False, ()), (True, ())]
    for root, cause in zip(roots, ["Nothing was found", "Nothing", "matches no"], strict=True):
        with pytest.raises(StreamregError, match=cause):
            open_source([folder, root])


@pytest.mark.parametrize("marker", ["metadata/v1.metadata.json", ".hoodie/hoodie.properties"])
@pytest.mark.parametrize("named", ["", "t", "t/data", "t/data/*.parquet", "t/data/a.parquet"])
def test_iceberg_and_hudi_are_refused(tmp_path, marker, named):
    write(tmp_path / "t/data/a.parquet", x=[1])
    write(tmp_path / "t" / marker, x=[1])
    with pytest.raises(StreamregError, match=r"(Iceberg|Hudi) table"):
        open_source(tmp_path / named)


def test_partition_text_is_kept(tmp_path):
    for store in ("01", "1", "2A", "__HIVE_DEFAULT_PARTITION__", "a%2Fb"):
        write(tmp_path / f"store={store}" / "a.parquet", x=[1])
    source = open_source(tmp_path)
    assert values(source, "store") == ["01", "1", "2A", None, "a/b"]
    assert source.schema().field("store").metadata is None
    assert source.subset(source.files[:1]).schema().field("store").metadata is None
    assert FileSource(source.files[:1]).schema().field("store").metadata == NUMERIC_TEXT


@pytest.mark.parametrize("named", ["", "y=2024", "y=*/m=0?", "y=2024/m=01/a.parquet"])
def test_partitions_however_named(tmp_path, named):
    table = tmp_path / "run=3" / "table"
    write(table / "y=2024/m=01/a.parquet", x=[5])
    assert open_source(table / named).schema().names == ["x", "y", "m"]
    (batch,) = batches(table / named, "m", "x", "y")
    assert batch.data.to_pylist() == [{"m": "01", "x": 5, "y": "2024"}]
    assert batch.data.schema.field("m").metadata == NUMERIC_TEXT


def test_partitions_that_cannot_match_are_not_opened(tmp_path):
    write(tmp_path / "m=02/a.parquet", x=[2])
    (tmp_path / "m=10").mkdir()
    (tmp_path / "m=10/a.parquet").write_text("corrupt")
    assert values(tmp_path, "x", bounded=("m",), may_match=lambda b: b["m"].low < 3) == [2]


def test_a_stored_column_outranks_a_key(tmp_path):
    write(tmp_path / "m=1/a.parquet", m=[7])
    assert values(tmp_path, "m", bounded=("m",), may_match=lambda b: b["m"].high > 5) == [7]


def test_footer_digest_survives_a_rename(folder):
    before = [footer_digest(file) for file in open_source(folder).files]
    assert len(set(before)) == 3
    assert [
        footer_digest(f) for f in open_source(folder.rename(folder.parent / "u")).files
    ] == before


def test_other_writers(shared_data):
    found = batches(shared_data / "writers/spark-hive-partitioned", "cat", "catnum", "num")
    assert len(row_sources := {span.source for batch in found for span in batch.spans}) == 48
    assert all("/cat=" in source for source in row_sources)
    assert sum(batch.data.num_rows for batch in found) == 2000
    with pytest.raises(StreamregError, match="has no column 'email'"):
        values(shared_data / "writers/iceberg-schema-evolution", "email")
