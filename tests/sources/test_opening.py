import pickle

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from streamreg.errors import StreamregError
from streamreg.sources import Request, data_columns, file_paths, open_source
from tests.sources.reading import batches, row_numbers, values, write

ODD = '^a."b$'
COLUMNS = {"x": [1.5, 2.5, 3.5], ODD: ["a", "b", "c"], "n": [1, 2, 3]}
TABLE = pa.table(COLUMNS)
REPEATABLE = {
    "table": lambda: TABLE,
    "batch": lambda: TABLE.to_batches()[0],
    "lists": lambda: COLUMNS,
    "arrays": lambda: {name: np.array(column) for name, column in COLUMNS.items()},
    "structured": lambda: np.rec.fromarrays(list(COLUMNS.values()), names=list(COLUMNS)),
    "pandas": lambda: pd.DataFrame(COLUMNS, index=[7, 5, 3]),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "list": lambda: [TABLE[:1], TABLE[1:].to_pandas()],
    "dataset": lambda: ds.dataset(TABLE),
    "lazy": lambda: pl.LazyFrame(COLUMNS),
    "duckdb": lambda: duckdb.connect().from_arrow(TABLE),
}
ONCE = {"iterator": lambda: iter([TABLE[:1], TABLE[1:]]), "reader": TABLE.to_reader}


@pytest.mark.parametrize("kind", REPEATABLE | ONCE)
def test_every_kind_of_table(kind):
    source = open_source((REPEATABLE | ONCE)[kind]())
    assert open_source(source) is source
    assert file_paths(source) == ()
    assert source.schema().names == list(COLUMNS)
    with pytest.raises(StreamregError, match="has no column 'xx'"):
        values((REPEATABLE | ONCE)[kind](), "xx")
    found = batches(source, ODD, "x")
    assert [row for b in found for row in b.data.to_pylist()] == TABLE.drop(["n"]).to_pylist()
    assert row_numbers(found) == [0, 1, 2]
    assert source.repeatable == (kind in REPEATABLE)
    if source.repeatable:
        assert values(source, "n") == [1, 2, 3]
    else:
        with pytest.raises(StreamregError, match="read already"):
            values(source, "n")


def test_masks_byte_order_and_nan_among_text():
    data = {"m": np.ma.array([1, 2], mask=[0, 1]), "b": np.ones(2, ">f8"), "g": ["a", np.nan]}
    assert [values(data, name) for name in data] == [[1, None], [1, 1], ["a", None]]


def test_only_used_columns_are_converted():
    frame = pd.DataFrame({"x": [1, 2], "odd": [object(), 1]}, pd.Index([8, 9], name="id"))
    assert data_columns(open_source(frame).schema()) == ["x", "odd"]
    assert (values(frame, "x"), values(frame, "id")) == ([1, 2], [8, 9])
    with pytest.raises(StreamregError, match="'odd' cannot be read"):
        values(frame, "odd")


def test_a_large_table_is_cut_into_fragments_that_pickle_alone():
    fragments = list(open_source({"x": np.arange(4e6)}).fragments(Request(("x",))))
    assert len(fragments) == 16
    assert len(pickle.dumps(fragments[3])) < 1.1 * 8 * 4e6 / 16


def test_a_producer_may_refill_its_arrays():
    def produce():
        buffer = np.zeros(2)
        for number in range(5):
            buffer[:] = number
            yield {"x": buffer, "g": ["a" if number > 1 else None] * 2}

    source = open_source(produce())
    assert source.schema(["g"]).field("g").type == pa.string()
    assert values(source, "x") == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]


def test_a_stream_is_read_as_it_is_needed():
    tables = iter([{"x": np.zeros(10_000)}] * 1000)
    next(open_source(tables).fragments(Request(("x",))))
    assert len(list(tables)) > 950


def test_paths_beside_tables(tmp_path):
    path = write(tmp_path / "a.parquet", n=[0])
    source = open_source([path, TABLE, path])
    assert (values(source, "n"), file_paths(source)) == ([0, 1, 2, 3], (str(path),))


def test_a_dataset_keeps_its_filter_and_partitioning(tmp_path):
    for key in (1, 2):
        write(tmp_path / str(key) / "a.parquet", x=[1, 2])
    dataset = ds.dataset(tmp_path, partitioning=["k"]).filter(ds.field("x") > 1)
    assert values(dataset, "k") == [1, 2]


def test_dask_partitions_stay_lazy():
    source = open_source(dd.from_pandas(pd.DataFrame(COLUMNS), npartitions=3))
    request = Request(("n", "x"))
    assert source.schema().names == list(COLUMNS)
    found = []
    for fragment in source.fragments(request):
        frame = fragment.partition.compute()
        assert list(frame) == ["x", "n"]
        found += [b.data.to_pylist() for b in fragment.loaded(frame).read(request)]
    assert found == [[row] for row in TABLE.select(["n", "x"]).to_pylist()]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (None, "type NoneType"),
        (np.ones((2, 2)), "type ndarray"),
        (pa.chunked_array([[1.0]]), "single column"),
        (pd.Series([1.0]), "Pass .*named columns"),
        ([], "empty list"),
        ("", "path of the data is empty"),
        (iter([1]), "item of type int"),
        ({"x": [1], "y": [1, 2]}, "equal length"),
        ({"x": np.ones((2, 2))}, "one-dimensional"),
        ({"x": [1, "a"]}, "one type"),
    ],
)
def test_refusals(data, cause):
    with pytest.raises(StreamregError, match=cause):
        values(data, "x")
