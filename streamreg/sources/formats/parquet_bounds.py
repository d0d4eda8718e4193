"""The bounds that a Parquet row group's statistics vouch for."""

from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq

from streamreg.sources.base import PER_SECOND, Bounds

#: How the writers begin their names whose bounds are in the order that Parquet specifies.
#: fastparquet's are not: for a category it records the first and the last level in use.
_TRUSTED = ("parquet-cpp", "parquet-mr", "parquet-rs", "delta-rs", "DuckDB", "Polars", "impala")


def is_trusted(footer: pq.FileMetaData) -> bool:
    """Whether a file's statistics may decide that rows are skipped."""
    return (footer.created_by or "").startswith(_TRUSTED)


def stored_bounds(chunk: pq.ColumnChunkMetaData, kind: pa.DataType) -> Bounds | None:
    """Bounds on a column chunk's values, or None where they are absent or in doubt.

    pyarrow already withholds the statistics of writers known to have sorted wrongly. Decimals are
    left out because a filter compares them after rounding to float64.
    """
    statistics = chunk.statistics
    if statistics is None or not statistics.has_min_max or chunk.physical_type == "INT96":
        return None
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    low, high = statistics.min_raw, statistics.max_raw
    try:
        if pa.types.is_unsigned_integer(kind):  # stored in the bits of a signed one
            low, high = low % 2**kind.bit_width, high % 2**kind.bit_width
        elif kind in (pa.string(), pa.large_string(), pa.string_view()):
            low, high = low.decode(), high.decode()
        elif pa.types.is_date(kind):
            low, high = (date(1970, 1, 1) + timedelta(days) for days in (low, high))
        elif pa.types.is_timestamp(kind):
            epoch = datetime(1970, 1, 1, tzinfo=UTC if kind.tz else None)
            per_second = PER_SECOND[kind.unit]
            low = epoch + timedelta(microseconds=low * 10**6 // per_second)
            high = epoch - timedelta(microseconds=-high * 10**6 // per_second)  # rounds up
        elif not pa.types.is_integer(kind) and kind not in (pa.float32(), pa.float64(), pa.bool_()):
            return None
    except UnicodeDecodeError, OverflowError:  # text cut inside a character; a year past 9999
        return None
    return Bounds(low, high) if low <= high else None  # NaN fails the comparison
