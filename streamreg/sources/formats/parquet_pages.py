"""What the headers of a column chunk's pages say and its footer does not.

Polars ignores a page's checksum, and ends the whole process if its count of values is negative.
"""

import re
from typing import Any

import pyarrow.parquet as pq

_NUMBER = rb"([\x80-\xff]{0,4}[\x00-\x7f])"
#: How a header starts in Thrift's compact protocol: the page's type, its size before and after
#: compression, and the count of values that opens the part for its type. A checksum would come
#: before that part.
_HEADER = re.compile(rb"\x15([\x00\x04\x06])\x15%b\x15%b[\x2c\x4c\x5c]\x15%b" % ((_NUMBER,) * 3))
_DICTIONARY_PAGE = b"\x04"
#: More than the length of two headers, with the statistics of a column of numbers.
_WINDOW = 256


def has_plain_pages(handle: Any, chunk: pq.ColumnChunkMetaData) -> bool:
    """Whether no page of a chunk of numbers has a checksum, and their counts add up to its own.

    A header is not parsed to its end: the next is looked for just beyond the size of the page.
    """
    at = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
    end, left = at + chunk.total_compressed_size, chunk.num_values
    find = _HEADER.match  # A search could pass over a dictionary, which the counts would not show.
    while left > 0 and 0 < at < end and (found := find(handle.read_at(_WINDOW, at))):
        size, count = _integer(found[3]), _integer(found[4])
        if size < 0 or count < 0:
            return False
        left -= 0 if found[1] == _DICTIONARY_PAGE else count
        at, find = at + found.end() + size, _HEADER.search
    return left == 0


def _integer(data: bytes) -> int:
    """Seven bits come from each byte, and the lowest of all is the sign."""
    bits = sum((byte & 0x7F) << 7 * at for at, byte in enumerate(data))
    return bits >> 1 ^ -(bits & 1)
