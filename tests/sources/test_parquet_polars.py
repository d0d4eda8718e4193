"""The second decoder gives pyarrow's batches, and keeps pyarrow's promises."""

import re
import subprocess
import sys

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamreg.errors import StreamregError
from streamreg.sources import files
from streamreg.sources.formats import parquet, parquet_polars
from tests.sources.reading import batches, values, write

ROWS = 150_000
MONEY = pa.decimal128(12, 2)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)

    def money(kind, share=0.0):
        cents = rng.integers(-500, 500, ROWS)
        return pa.array(cents / 100, mask=rng.random(ROWS) < share).cast(kind)

    return pa.table(
        {
            "nested": pa.StructArray.from_arrays([np.arange(ROWS) % 3] * 2, ["a", "b"]),
            "price": money(MONEY),
            "g": pa.array(["a", "b", None]).take(rng.integers(3, size=ROWS)),
            "^gaps.*$": money(pa.float32(), 0.2),
            "wide": money(pa.decimal128(38, 20), 0.1),
            "whole": np.arange(ROWS) % 7,
        }
    )


@pytest.fixture
def decoded(monkeypatch):
    """The tables that Polars gives."""
    found, decode = [], parquet_polars._scan

    def recording(*args):
        found.append(decode(*args))
        return found[-1]

    monkeypatch.setattr(parquet_polars, "_scan", recording)
    return found


@pytest.mark.parametrize("writer", ["pyarrow", "plain", "version 2", "polars"])
@pytest.mark.parametrize(
    "columns", [("wide", "whole", "nested", "PRICE", "g", "^gaps.*$"), ("wide", "price")]
)
def test_both_decoders_give_the_same_batches(
    tmp_path, table, decoded, monkeypatch, writer, columns
):
    path = tmp_path / "[a]*.parquet"
    if writer == "polars":
        pl.DataFrame(table).write_parquet(path, row_group_size=40_000)
    else:
        options = {"use_dictionary": writer != "plain", "row_group_size": 40_000}
        version = "2.0" if writer == "version 2" else "1.0"
        write(path, table, options={"data_page_version": version, **options})
    monkeypatch.setattr(parquet, "_DECODED_BYTES", 3_000_000)
    settings = {"batch_rows": 25_000, "dictionaries": {"g"}}
    found = batches(tmp_path, *columns, **settings)
    assert sum(part.num_rows for part in decoded) == ROWS
    stored = [name.lower() for name in columns]
    for name, column in zip(stored, pa.Table.from_batches(b.data for b in found), strict=True):
        assert column.cast(table[name].type).equals(table[name])

    monkeypatch.setattr(parquet_polars, "_scan", lambda *args: None)
    assert found == batches(tmp_path, *columns, **settings)


@pytest.mark.parametrize("odd", [None, "checksums", "scale", "order", "empty", "short", "long"])
def test_small_files_share_a_call_and_keep_their_own_rows(
    tmp_path, table, decoded, monkeypatch, odd
):
    monkeypatch.setattr(parquet_polars, "_MODEST_BYTES", 16 * 100_000)
    monkeypatch.setattr(files, "fragment_size", lambda *_: 1 << 30)
    parts = [table.select(["price", "whole"]).slice(5000 * at, 25_000 + at) for at in range(14)]
    cents = parts[5].schema.set(0, pa.field("price", pa.decimal128(12, 3)))
    parts[5] = {
        "scale": parts[5].cast(cents),
        "order": parts[5].select(["whole", "price"]),
        "empty": parts[5].slice(0, 0),
        "short": parts[5].slice(0, 10),
        "long": table.select(["price", "whole"]),
    }.get(odd, parts[5])
    for at, part in enumerate(parts):
        checksums = odd == "checksums" and at == 5
        write(tmp_path / f"{at}.parquet", part, options={"write_page_checksum": checksums})
    found = batches(tmp_path, "price", "whole")
    assert 0 < len(decoded) <= (10 if odd else 5)
    prices = np.concatenate([batch.data["price"].cast("f8") for batch in found])
    assert np.array_equal(prices, np.concatenate([part["price"].cast("f8") for part in parts]))

    monkeypatch.setattr(parquet_polars, "_scan", lambda *args: None)
    assert found == batches(tmp_path, "price", "whole")


def test_row_groups_that_a_filter_skips_are_not_decoded(tmp_path, table, decoded):
    part = np.arange(3 * ROWS) // ROWS
    thrice = pa.concat_tables([table] * 3).append_column("part", pa.array(part))
    path = write(tmp_path / "a", thrice, options={"row_group_size": ROWS})
    wanted = {"bounded": ("part",), "may_match": not_one}
    found = batches(path, "part", "price", **wanted)
    assert [part.num_rows for part in decoded] == [ROWS, ROWS]
    numbers = np.concatenate([batch.row_numbers() for batch in found])
    assert np.array_equal(numbers, np.flatnonzero(part != 1))


def not_one(bounds):
    return bounds["part"].low != 1


def test_polars_holds_no_more_than_its_share(tmp_path, table, decoded, monkeypatch):
    path = write(tmp_path / "a", table)
    for room, names in [(36, {"price", "wide", "^gaps.*$"}), (32, {"price", "wide"}), (15, set())]:
        monkeypatch.setattr(parquet_polars, "_MOST_BYTES", room * ROWS)
        decoded.clear()
        batches(path, "^gaps.*$", "price", "wide", "whole")
        assert {name for part in decoded for name in part.column_names} == names


def test_pyarrow_decodes_when_memory_is_short(tmp_path, table, decoded, monkeypatch):
    monkeypatch.setattr(parquet_polars, "_MODEST_BYTES", ROWS)
    monkeypatch.setattr(parquet_polars, "available_memory", lambda: 16 * ROWS)
    assert values(write(tmp_path / "a", table), "price") == table["price"].to_pylist()
    assert decoded == [None]


def test_damaged_marks_of_nulls_are_refused_where_polars_would_move_values(tmp_path, decoded):
    rng = np.random.default_rng(0)
    cents, gaps = rng.integers(-300, 300, 120_000), rng.random(120_000) < 0.2
    rows = pa.table({"price": pa.array(cents / 100, mask=gaps).cast(MONEY)})
    path = write(tmp_path / "a", rows, options={"data_page_version": "2.0"})
    start, whole = pq.read_metadata(path).row_group(0).column(0).data_page_offset, path.read_bytes()
    for at in range(start + 60, start + 90):  # The page's header is shorter than this.
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 2]) + whole[at + 1 :])
        try:
            expected = pq.read_table(path)["price"]
        except OSError, pa.ArrowInvalid:
            with pytest.raises(StreamregError, match="truncated, corrupt"):
                batches(path, "price")
        else:
            assert values(path, "price") == expected.to_pylist()
    assert any(found and found["price"].null_count != gaps.sum() for found in decoded)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("dictionary", [True, False])
def test_page_checksums_are_still_verified(tmp_path, table, version, dictionary):
    options = {"data_page_version": version, "use_dictionary": dictionary, "compression": "none"}
    path = write(tmp_path / "a", table, options={"write_page_checksum": True, **options})
    chunk = pq.read_metadata(path).row_group(0).column(2)
    data = bytearray(path.read_bytes())
    data[(chunk.dictionary_page_offset or chunk.data_page_offset) + 1000] ^= 1
    path.write_bytes(data)
    with pytest.raises(StreamregError, match=f"{path} is .*checksum"):
        batches(path, "price")


def test_a_page_that_polars_cannot_read_is_refused_by_name(tmp_path, table, decoded):
    path = write(tmp_path / "a", table, options={"compression": "zstd"})
    chunk = pq.read_metadata(path).row_group(0).column(2)
    data = bytearray(path.read_bytes())
    magic = data.index(b"\x28\xb5\x2f\xfd", chunk.dictionary_page_offset)
    data[magic] ^= 1
    path.write_bytes(data)
    with pytest.raises(StreamregError, match=f"{path} is truncated, corrupt"):
        batches(path, "price")
    assert decoded == [None]


@pytest.mark.parametrize("page", [0, 3, -1])
def test_a_negative_count_is_refused_where_polars_would_abort(tmp_path, table, page):
    options = {"use_dictionary": False, "max_rows_per_page": 10_000}
    path = write(tmp_path / "a", table.select(["price"]), options=options)
    data = bytearray(path.read_bytes())
    counts = [found.start() + 2 for found in re.finditer(rb"[\x2c\x5c]\x15\xa0\x9c\x01", data)]
    assert len(counts) == ROWS // 10_000
    data[counts[page]] ^= 1
    path.write_bytes(data)
    write(tmp_path / "0", table.select(["price"]))  # It looks ahead to the other.
    for data in (path, tmp_path):
        with pytest.raises(StreamregError, match=f"{path} is truncated, corrupt"):
            batches(data, "price")


def test_a_row_group_with_a_damaged_count_is_not_skipped(tmp_path, table):
    path = write(tmp_path / "a", table.select(["price"]))
    data = bytearray(path.read_bytes())
    data[data.rindex(b"\x16\xe0\xa7\x12") + 1] ^= 1  # ROWS, as Thrift writes it
    path.write_bytes(data)
    assert pq.read_metadata(path).row_group(0).num_rows < 0
    with pytest.raises(StreamregError, match="do not add up"):
        batches(path, "price")


_FORK = """
import os, signal, sys
import polars
polars.read_parquet(sys.argv[1])
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
signal.alarm(60)
from tests.sources.reading import batches
print(sum(len(batch.data) for batch in batches(sys.argv[1], "price")), flush=True)
os._exit(0)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
def test_a_fork_of_a_process_that_used_polars_does_not_hang(tmp_path, table):
    path = write(tmp_path / "a", table)
    assert int(subprocess.check_output([sys.executable, "-c", _FORK, path])) == ROWS
