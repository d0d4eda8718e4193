"""Reading a source to its end, holding it to the contract on the way."""

import pickle

import pyarrow as pa
import pyarrow.parquet as pq

from streamreg.sources import Request, open_source


def write(path, table=None, *, options=None, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns) if table is None else table, path, **(options or {}))
    return path


def batches(data, *columns, storage_options=None, **settings):
    source = open_source(data, storage_options)
    source.schema(columns)
    request = Request(columns, **settings)
    fragments = list(source.fragments(request))
    assert source.size in (None, sum(fragment.size for fragment in fragments))
    found = [batch for f in fragments for batch in pickle.loads(pickle.dumps(f)).read(request)]
    for batch in found:
        assert tuple(batch.data.schema.names) == columns
        assert 0 < batch.data.num_rows == sum(span.rows for span in batch.spans)
        assert batch.data.num_rows <= request.batch_rows
    return found


def values(data, column, **settings):
    return [v for batch in batches(data, column, **settings) for v in batch.data[0].to_pylist()]


def row_numbers(found):
    return [number for batch in found for number in batch.row_numbers().tolist()]
