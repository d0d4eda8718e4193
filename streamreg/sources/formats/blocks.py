"""A file of delimited text as tables of cells, parsed by Arrow a block at a time.

Arrow takes any quote as it comes, so one that is left open would swallow the rows after it. A block
is trusted if each of its lines gave a row, and is otherwise checked against the grammar first.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from isal import igzip, isal_zlib
from pyarrow import csv

from streamreg.errors import StreamregError
from streamreg.kernels.text import scan_lines
from streamreg.sources.formats.dialect import LINE_END, QUOTED, cell_pattern, rows, sniff
from streamreg.sources.formats.spellings import MARKS, WORDS
from streamreg.sources.storage import DataFile, Storage, unreachable

#: A row may be as long as a block, and the header must end within the head.
BLOCK_BYTES, _HEAD_BYTES = 1 << 23, 1 << 20
Types = Mapping[int, pa.DataType]


class TextFile:
    def __init__(self, file: DataFile, storage: Storage) -> None:
        self.path, self._file, self._storage = file.path, file, storage
        with self._opened() as stream:
            self._head = head = stream.read(_HEAD_BYTES)
        if b"\0" in head[:4]:  # as in UTF-16
            raise self._not_utf8(b"", 1)
        try:
            dialect = sniff(head + b"\n" if len(head) < _HEAD_BYTES else head)
        except UnicodeDecodeError:
            raise self._not_utf8(head, 1) from None
        if not dialect:
            problem = "has no header, or an open quote in it" if head.strip() else "is empty"
            raise StreamregError(f"{self.path} {problem}. Write it again, or leave it out.")
        self.dialect, self._width = dialect, len(dialect.header)

    @contextmanager
    def _opened(self, whole: bytes = b"") -> Iterator[Any]:
        try:
            with pa.BufferReader(whole) if whole else self._storage.open(self._file) as raw:
                if whole or self._file.format == "text":
                    yield pa.input_stream(raw)
                    return
                # ISA-L inflates more than twice as fast as Arrow.
                stream = igzip.GzipFile(fileobj=pa.input_stream(raw, None, _HEAD_BYTES), mode="rb")
                try:
                    yield stream
                except StreamregError:  # Damage shows as odd rows before the checksum tells of it.
                    for _ in range(64):  # half a gigabyte at most, so that a refusal stays quick
                        stream.read(BLOCK_BYTES)
                    raise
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
        whole = self._head if len(self._head) < _HEAD_BYTES else b""
        buffer = np.empty(len(whole) + 1 if whole else 2 * BLOCK_BYTES + 1, np.uint8)
        text, separator = buffer.data, ord(self.dialect.separator)
        with self._opened(whole) as stream:
            line, size = 1 + _lines(stream.read(self.dialect.start)), 0
            while (fresh := stream.readinto(text[size : size + step])) or size:
                text[size + fresh] = ord("\n")  # for a last row without one
                size += fresh or 1
                end = _matched(rb"(?s).*\n", text[:size])
                lines, is_regular, is_ascii = scan_lines(buffer[:end], separator)
                parse = partial(self._parse, decimal=decimal, check_utf8=not is_ascii)
                table = parse(text[:end], types) if is_regular else None
                if not table or len(table[0]) != lines:
                    end, lines, tidy = self._checked(bytes(text[:size]), line, is_last=not fresh)
                    parse = partial(parse, tidy, check_utf8=True)
                    table = parse(types) or parse(dict.fromkeys(types, pa.string()))
                    if tidy and not table:
                        raise self._not_utf8(tidy, line)
                if table and len(table[0]):
                    yield table
                text[: size - end] = text[end:size]
                line, size = line + lines, size - end

    def _parse(
        self, block: bytes | memoryview, types: Types, decimal: str, check_utf8: bool
    ) -> list[pa.Array] | None:
        names = list(map(str, range(self._width)))
        reading = csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=names)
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
            table = csv.read_csv(pa.py_buffer(block), reading, parsing, converting)
        except pa.ArrowInvalid:
            return None
        return [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]

    def _checked(self, text: bytes, line: int, is_last: bool) -> tuple[int, int, bytes]:
        """The bytes and lines of some text's whole rows, and those without needless spaces."""
        separator, cell = self.dialect.separator, cell_pattern(self.dialect.separator)
        row = rb"%b(?:[%b]%b){%d}" % (cell, separator, cell, self._width - 1)
        end = _matched(rb"(?:(?:%b|[ \t]*)%b)*+" % (row, LINE_END), text)
        whole, lines = text[:end], _lines(text[:end])
        start = re.split(LINE_END, text[end : end + 60])[0].decode(errors="replace")
        where = f"Line {line + lines} of {self.path} ({start!r})"
        if count := len(next(rows(text, separator, end), ([], 0))[0]):
            raise StreamregError(
                f"{where} has {'more' if count > self._width else 'fewer'} fields than the header: "
                f"{count} fields, not {self._width}. Give every row the same number, quote values "
                "that hold the separator, and keep one table to a file."
            )
        if len(text) - end > (0 if is_last else BLOCK_BYTES):
            raise StreamregError(
                f"{where} has a quote that is not closed at the end of its value, or a row of over "
                f'{BLOCK_BYTES >> 20} MiB. Close it, and write a quote inside quotes as "".'
            )
        spaces = rb"(?<![^%b\r\n]) *(%b)|(?<![^\r\n])[ \t]+(?=[\r\n])" % (separator, QUOTED)
        is_spaced = re.search(rb'(?:\A|[\r\n])[ \t]+[\r\n"]|%b +"' % re.escape(separator), text)
        return end, lines, re.sub(spaces, rb"\1", whole) if is_spaced else whole

    def _not_utf8(self, text: bytes, line: int) -> StreamregError:
        line += _lines(text.decode(errors="replace").partition("\ufffd")[0].encode())
        return StreamregError(f"Line {line} of {self.path} is not UTF-8 text. Save it as UTF-8.")


def _matched(pattern: bytes, text: bytes | memoryview) -> int:
    return found.end() if (found := re.match(pattern, text)) else 0


def _lines(text: bytes) -> int:
    return text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")
