"""Folders whose writers record which files they finished."""

import json
from urllib.parse import quote

import pytest

from streamreg.errors import StreamregError
from streamreg.sources import open_source
from tests.sources.reading import values, write


def commit(folder, transaction, added, removed=()):
    (folder / f"_started_{transaction}").touch()
    record = {"added": added, "removed": list(removed)}
    (folder / f"_committed_{transaction}").write_text(json.dumps(record))


def test_databricks(tmp_path):
    def part(transaction, x):
        return write(tmp_path / f"part-0000{x}-tid-{transaction}-a1b2-c000.parquet", x=[x]).name

    part(100, 0)  # so old that its markers are gone
    part(111, 1)
    (tmp_path / "_started_111").touch()
    commit(tmp_path, 222, [part(222, 2), part(222, 3)])
    part(222, 4)  # a second attempt at one task
    commit(tmp_path, 333, [part(333, 5)], removed=[part(222, 2)])
    vacuum = {"added": [], "removed": ["_committed_99", "_committed_vacuum444"]}
    (tmp_path / "_committed_vacuum444").write_text(json.dumps(vacuum))
    for data in (tmp_path, tmp_path / "*.parquet"):
        assert values(data, "x") == [0, 3, 5]
    assert values(tmp_path / part(333, 5), "x") == [5]
    with pytest.raises(StreamregError, match="not among the files that its writer has committed"):
        open_source(tmp_path / part(111, 1))


def test_a_file_that_may_be_of_an_unfinished_write(tmp_path):
    write(tmp_path / "part-1.parquet", x=[1])
    commit(tmp_path, 222, [write(tmp_path / "part-2.parquet", x=[2]).name])
    assert values(tmp_path, "x") == [1, 2]
    (tmp_path / "_started_111").touch()
    with pytest.raises(StreamregError, match=r"part-1\.parquet is in no commit"):
        open_source(tmp_path)
    (tmp_path / "_committed_111").write_text('{"add')
    with pytest.raises(StreamregError, match=r"_committed_111 should list"):
        open_source(tmp_path)


def test_a_spark_stream(tmp_path):
    def batch(name, *files):
        urls = (quote(f"/old place/g=a b/{x}.parquet", "/=") for x in files)
        lines = [json.dumps({"path": f"file://{url}", "action": "add"}) for url in urls]
        (tmp_path / "t/_spark_metadata" / name).write_text("\n".join(["v1", *lines]))

    for x in range(5):
        write(tmp_path / f"t/g=a b/{x}.parquet", x=[x])
    (tmp_path / "t/_spark_metadata").mkdir()
    batch("8", 0, 1)
    batch("9.compact", 1, 2)
    batch("10", 3)
    batch(".11.tmp", 4)
    for named in ("", "t", "t/g=a b", "t/*/*.parquet"):
        assert values(tmp_path / named, "x") == [1, 2, 3]
    moved = (tmp_path / "t").rename(tmp_path / "source=t")
    assert values(tmp_path, "x") == [1, 2, 3]
    (moved / "_spark_metadata/10").rename(moved / "_spark_metadata/11")
    with pytest.raises(StreamregError, match="lacks batch 10"):
        open_source(moved)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("delta_0000002_0000002_0000/000000_0", "transactional Hive"),
        ("ducklake-0198c2f4-7b1e-7c55-9d1a-3f2b8c4d5e6f.parquet", "DuckLake"),
    ],
)
def test_tables_whose_logs_are_in_a_database(tmp_path, name, kind):
    write(tmp_path / name, x=[1])
    with pytest.raises(StreamregError, match=f"{kind} table"):
        open_source(tmp_path)
