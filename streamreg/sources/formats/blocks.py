"""A file of delimited text as tables of cells, parsed by Arrow a block at a time.

Arrow takes any quote as it comes, so one that is left open would swallow the rows after it, and it
does not say which line it could not read. A block in any doubt is therefore held to the grammar.
"""

import codecs
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from isal import igzip, isal_zlib
from pyarrow import csv

from streamreg.errors import StreamregError
from streamreg.kernels.text import scan_lines, scan_quotes
from streamreg.sources.formats.dialect import LINE_END, QUOTED, cell_pattern, rows, sniff
from streamreg.sources.formats.spellings import MARKS, WORDS
from streamreg.sources.storage import DataFile, Storage, unreachable

#: A row may be as long as a block, and the header must end within the head.
BLOCK_BYTES, _HEAD_BYTES = 1 << 23, 1 << 20
_WHOLE_LINES = rb"(?s).*\n"
Types = Mapping[int, pa.DataType]


class _Block(NamedTuple):
    """The whole rows at the start of some text, and the bytes and lines that they take."""

    columns: list[pa.Array]
    size: int
    lines: int


class TextFile:
    def __init__(self, file: DataFile, storage: Storage) -> None:
        self.path, self._file, self._storage = file.path, file, storage
        self._whole = b""  # A small file is fetched only once.
        with self._opened() as stream:
            head = stream.read(_HEAD_BYTES)
            codecs.getincrementaldecoder("utf-8")().decode(head)
        if len(head) < _HEAD_BYTES:
            self._whole, head = head, head + b"\n"
        if not (dialect := sniff(head)):
            problem = "has no header, or an open quote in it" if head.strip() else "is empty"
            raise StreamregError(f"{self.path} {problem}. Write it again, or leave it out.")
        self.dialect, self._width = dialect, len(dialect.header)

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        whole = self._whole
        try:
            with pa.BufferReader(whole) if whole else self._storage.open(self._file) as raw:
                if whole or self._file.format == "text":
                    yield pa.input_stream(raw)
                else:
                    yield from _inflated(raw)
        except UnicodeDecodeError as error:
            near = error.object[max(error.start - 20, 0) : error.end + 20]
            raise StreamregError(
                f"{self.path} is not UTF-8 text, at {near!r}. Save it as UTF-8."
            ) from None
        except (EOFError, igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
            raise StreamregError(
                f"{self.path} cannot be read: it is truncated, corrupt or not gzip ({error}). "
                "Write or fetch it again."
            ) from None
        except OSError as error:
            raise unreachable(self.path, error) from None

    def tables(
        self, types: Types, decimal: str = ".", step: int = BLOCK_BYTES
    ) -> Iterator[list[pa.Array]]:
        """Some columns of each block: in their types if Arrow can read them so, else as text."""
        # Room for an unfinished row, the next block, and the end of a last line that has none.
        buffer = np.empty((len(self._whole) or 2 * BLOCK_BYTES) + 1, np.uint8)
        with self._opened() as stream:
            line, filled = 1 + _lines(stream.read(self.dialect.start)), 0
            # The step doubles while a row is unfinished, or a long one would be scanned often.
            while (fresh := stream.readinto(buffer.data[filled:][: max(step, filled)])) or filled:
                buffer[filled + fresh] = ord("\n")
                text = buffer[: filled + (fresh or 1)]
                block = self._as_written(text, types, decimal)
                block = block or self._checked(text.tobytes(), types, decimal, line, not fresh)
                if block.columns and len(block.columns[0]):
                    yield block.columns
                line, filled = line + block.lines, len(text) - block.size
                buffer[:filled] = text[block.size :]

    def _as_written(self, text: np.ndarray, types: Types, decimal: str) -> _Block | None:
        """The quick way, for rows that Arrow reads rightly as they stand."""
        separator, size = ord(self.dialect.separator), _matched(_WHOLE_LINES, text.data)
        lines, is_paired, is_ascii = scan_lines(text[:size], separator)
        last_line = text[_matched(_WHOLE_LINES, text.data[: size - 1]) : size]
        is_plain = is_paired and scan_quotes(last_line, separator)[0] == len(last_line)
        if not is_plain:  # The last line may end inside quotes.
            size, lines = scan_quotes(text[:size], separator)
        if not (columns := self._parse(text.data[:size], types, decimal, not is_ascii)):
            return None
        if is_plain and len(columns[0]) != lines:  # Some are blank, in quotes, or swallowed.
            size, lines = scan_quotes(text[:size], separator)
        return _Block(columns, size, lines) if size else None

    def _checked(self, text: bytes, types: Types, decimal: str, line: int, is_last: bool) -> _Block:
        """The slow way, which names the line at fault, and drops spaces that Arrow would keep."""
        separator, cell = self.dialect.separator, cell_pattern(self.dialect.separator)
        row = rb"%b(?:[%b]%b){%d}" % (cell, separator, cell, self._width - 1)
        size = _matched(rb"(?:(?:%b|[ \t]*)%b)*+" % (row, LINE_END), text)
        whole, rest = text[:size], text[size:]
        lines = _lines(whole)
        self._require_unfinished(rest, line + lines, is_last)
        if re.search(rb'(?:\A|[\r\n])[ \t]+[\r\n"]|%b +"' % re.escape(separator), whole):
            before_quotes = rb"(?<![^%b\r\n]) *(%b)" % (separator, QUOTED)
            whole = re.sub(before_quotes + rb"|(?<![^\r\n])[ \t]+(?=[\r\n])", rb"\1", whole)
        if not (columns := self._parse(whole, types, decimal)):
            whole.decode()  # Only bytes that are not UTF-8 can fail to be read as text.
            columns = self._parse(whole, dict.fromkeys(types, pa.string()), decimal)
        if whole and not columns:
            raise StreamregError(f"{self.path} is not CSV after line {line}. Write it again.")
        return _Block(columns, size, lines)

    def _require_unfinished(self, rest: bytes, line: int, is_last: bool) -> None:
        """What follows the last sound row must be one that the next block may finish."""
        start = re.split(LINE_END, rest[:60])[0].decode(errors="replace")
        where = f"Line {line} of {self.path} ({start!r})"
        if row := next(rows(rest, self.dialect.separator, 0), None):
            count = len(row.cells)
            raise StreamregError(
                f"{where} has {'more' if count > self._width else 'fewer'} fields than the header: "
                f"{count} fields, not {self._width}. Give every row the same number, quote values "
                "that hold the separator, and keep one table to a file."
            )
        if len(rest) > (0 if is_last else BLOCK_BYTES):
            raise StreamregError(
                f"{where} has a quote that is not closed at the end of its value, or a row of over "
                f'{BLOCK_BYTES >> 20} MiB. Close it, and write a quote inside quotes as "".'
            )

    def _parse(
        self, text: bytes | memoryview, types: Types, decimal: str, check_utf8: bool = True
    ) -> list[pa.Array]:
        """The columns of some whole rows, or none if Arrow cannot read them."""
        names = list(map(str, range(self._width)))
        reading = csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names)
        parsing = csv.ParseOptions(
            delimiter=self.dialect.separator.decode(),
            newlines_in_values=True,
            ignore_empty_lines=self._width > 1,
        )
        converting = csv.ConvertOptions(
            column_types={names[at]: kind for at, kind in types.items()},
            include_columns=[names[at] for at in types],
            null_values=MARKS + WORDS,
            strings_can_be_null=self.dialect.quotes_text,
            quoted_strings_can_be_null=False,
            decimal_point=decimal,
            check_utf8=check_utf8,
        )
        try:
            table = csv.read_csv(pa.py_buffer(text), reading, parsing, converting)
        except pa.ArrowInvalid:
            return []
        return [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]


def _inflated(raw: Any) -> Iterator[Any]:
    """ISA-L inflates more than twice as fast as Arrow."""
    stream = igzip.GzipFile(fileobj=pa.input_stream(raw, None, _HEAD_BYTES), mode="rb")
    try:
        yield stream
    except StreamregError, UnicodeDecodeError:  # Damage shows first as odd rows.
        for _ in range(64):  # On to the checksum, unless that would make the refusal slow.
            stream.read(BLOCK_BYTES)
        raise


def _matched(pattern: bytes, text: bytes | memoryview) -> int:
    return found.end() if (found := re.match(pattern, text)) else 0


def _lines(text: bytes) -> int:
    return text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")
