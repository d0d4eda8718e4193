"""CSV and TSV files, plain or gzipped, streamed through DuckDB's reader."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import takewhile
from typing import Any

import duckdb
import pyarrow as pa

from streamreg.errors import StreamregError
from streamreg.sources import spellings
from streamreg.sources.base import NUMERIC_TEXT, Batch, Request
from streamreg.sources.batching import sliced
from streamreg.sources.columns import INDEX, positions
from streamreg.sources.spellings import EITHER_ORDER, EMPTY, LABEL, MISSING, NUMBER, TEXT, Spelling
from streamreg.sources.storage import DataFile, Storage, is_url, redacted, unchanged

_SAMPLE_ROWS = 2048
_TOTALS = ("Total", "TOTAL", "total", "Totals", "Grand Total", "Grand total", "Sum")
_IS_TOTAL = f"coalesce(c0 IN {_TOTALS}, false)"
_OFFLINE: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
# Left to the sniffer, an apostrophe can pass for a quote, and a row for a comment.
_DIALECT = """getvariable('path'), compression = getvariable('compression'),
    quote = '"', escape = '"', comment = ''"""
_SNIFF = f"""SELECT Delimiter, SkipRows, Columns FROM sniff_csv({_DIALECT},
    header = true, all_varchar = true, sample_size = {_SAMPLE_ROWS}, buffer_size = {1 << 22})"""
_ROWS = f"""read_csv({_DIALECT}, auto_detect = false, hive_partitioning = false, header = false,
    delim = getvariable('delimiter'), skip = getvariable('skip'), columns = getvariable('columns'),
    buffer_size = {1 << 22})"""


def text_schema(file: DataFile, storage: Storage, needed: Collection[str]) -> pa.Schema:
    with _opened(file, storage) as sheet:
        return pa.schema(
            # R's row names and pandas' index are written under an empty heading.
            pa.field(name, sheet.spelling(at, name in needed).type, True, None if own else INDEX)
            for at, (name, own) in enumerate(zip(sheet.names, sheet.header, strict=True))
        )


def read_text(file: DataFile, storage: Storage, request: Request) -> Iterator[Batch]:
    """The requested columns that a file stores."""
    with _opened(file, storage) as sheet:
        keys = [key for key, _ in file.partition if key not in sheet.names]
        found = positions(request.columns, sheet.names + keys, file.path)
        chosen = {at: _spelling(sheet, at, request) for at in found if at < len(sheet.names)}
        schema = pa.schema(
            pa.field(
                sheet.names[at], spelling.type, True, NUMERIC_TEXT if spelling is LABEL else None
            )
            for at, spelling in chosen.items()
        )
        expressions = [spelling.sql(f"c{at}") for at, spelling in chosen.items()]
        batches = (_typed(batch, schema) for batch in sheet.read(expressions, request.batch_rows))
        yield from sliced(batches, file.path, 0, request)


def _spelling(sheet: _Sheet, at: int, request: Request) -> Spelling:
    name, spelling = sheet.names[at], sheet.spelling(at, needed=True)
    if spelling is EMPTY and name in request.dictionaries:  # a file of the one region NA
        return TEXT
    return LABEL if spelling is NUMBER and name in request.labels else spelling


def _typed(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    if not schema:
        return batch.select([])
    columns = [
        pa.nulls(len(column)) if field.type == pa.null() else column.view(field.type)
        for field, column in zip(schema, batch.columns, strict=True)
    ]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


@dataclass
class _Sheet:
    """An open file: its dialect, its header and the distinct values of its first rows."""

    file: DataFile
    connection: duckdb.DuckDBPyConnection
    header: Sequence[str] = ()

    def sniff(self) -> None:
        compression = "gzip" if self.file.format == "text.gz" else "none"
        self._set(path=glob.escape(self.file.path), compression=compression)
        ((delimiter, skip, columns),) = self.connection.sql(_SNIFF).fetchall()
        width = len(columns)
        if width == 1 and (mark := re.search("[\t;,]", columns[0]["name"])):
            # The sniffer gave up on uneven rows. Reading them names the line at fault.
            delimiter, width = mark[0], columns[0]["name"].count(mark[0]) + 1
        cells = {f"c{at}": "VARCHAR" for at in range(width)}
        self._set(delimiter=delimiter, skip=skip, columns=cells)
        sample = self.select("*").limit(_SAMPLE_ROWS).fetchall()
        rows = [[(cell or "").strip() for cell in row] for row in sample]
        # A spreadsheet pads its title rows to the width of the table.
        titles = len(list(takewhile(lambda row: not any(row[1:]), rows))) if width > 1 else 0
        if titles == len(rows):
            raise StreamregError(f"{self.file.path} has no header. Add a row of column names.")
        self.header, *body = rows[titles:]
        if skip and any(NUMBER.fits([name]) for name in self.header):
            raise StreamregError(
                f"Line {skip + 1} of {self.file.path} has more fields than the lines above "
                "it. Give the header and every row the same number."
            )
        self._set(skip=skip + titles + 1)
        self._values = [{row[at] for row in body} - set(MISSING) for at in range(width)]

    @property
    def names(self) -> list[str]:
        return [name or f"column{at}" for at, name in enumerate(self.header)]

    @cached_property
    def _decimal_commas(self) -> bool:
        return any(
            spellings.spelling_of(values) is spellings.DECIMAL_COMMA for values in self._values
        )

    def spelling(self, at: int, needed: bool) -> Spelling:
        values = self._values[at]
        for undecided in (EMPTY, EITHER_ORDER) if needed else ():
            if undecided.fits(values):
                values = values | self._unlike(at, undecided)
        spelling = spellings.spelling_of(values, self._decimal_commas)
        if needed and (flaw := spellings.flaw(values, spelling)):
            raise StreamregError(f"Column {self.names[at]!r} of {self.file.path} {flaw}")
        return spelling

    def _unlike(self, at: int, spelling: Spelling) -> set[str]:
        """The first values in a column, however far down, that are spelt otherwise."""
        alike = f"cell IN {spellings.MISSING_SQL} OR {spellings.matching('cell', spelling.pattern)}"
        cells = self.select(f"trim(c{at}) AS cell").filter(f"NOT ({alike})")
        return {cell for (cell,) in cells.limit(_SAMPLE_ROWS).fetchall()}

    def read(self, expressions: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        """Some expressions' values in every row. A row of totals is refused after the last."""
        has_total = False
        for batch in self.select(", ".join([_IS_TOTAL, *expressions])).to_arrow_reader(batch_rows):
            has_total |= batch.column(0).true_count > 0
            yield batch.remove_column(0)
        if has_total and self._has_sums():
            raise StreamregError(
                f"{self.file.path} has a row of totals, which is no observation. Delete it."
            )

    def _has_sums(self) -> bool:
        """Whether a row marked Total is one. In a column of text, that may be just a label."""
        if spellings.spelling_of(self._values[0] - set(_TOTALS)) not in (TEXT, EMPTY):
            return True
        number = spellings.DECIMAL_COMMA if self._decimal_commas else NUMBER
        tests = [
            f"abs(arg_max({x}, abs({x})) FILTER ({_IS_TOTAL}) / sum({x}) FILTER (NOT {_IS_TOTAL})"
            " - 1) < 0.001"
            for x in (number.conversion.format(f"c{at}") for at in range(len(self.header)))
        ]
        return any(self.select(", ".join(tests)).fetchall()[0])

    def select(self, expressions: str) -> duckdb.DuckDBPyRelation:
        """The columns are called c0, c1 and so on, so that no text from the file becomes SQL."""
        return self.connection.sql(f"SELECT {expressions} FROM {_ROWS}")

    def _set(self, **variables: object) -> None:
        for name, value in variables.items():
            self.connection.execute(f"SET VARIABLE {name} = ?", [value])


@cache
def _database(process: int) -> duckdb.DuckDBPyConnection:
    """One database to a process, so that all its readers share one pool of threads."""
    return duckdb.connect(config=_OFFLINE)


@contextmanager
def _opened(file: DataFile, storage: Any) -> Iterator[_Sheet]:
    if not file.size:
        raise StreamregError(f"{file.path} is empty. Write it again, or leave it out.")
    remote = is_url(file.path)
    connection = (
        duckdb.connect(config={**_OFFLINE, "threads": 1})
        if remote
        else _database(os.getpid()).cursor()
    )
    with unchanged(file, storage), connection:
        sheet = _Sheet(file, connection)
        try:
            if remote:
                connection.register_filesystem(storage.filesystem)
            connection.execute(
                "SET enable_progress_bar = false; SET streaming_buffer_size = '16MB'"
            )
            sheet.sniff()
            yield sheet
        except (duckdb.Error, pa.ArrowException, OSError, UnicodeError) as error:
            cause = redacted(error, storage.options if remote else None)
            raise _refusal(sheet, str(error), cause) from None


def _refusal(sheet: _Sheet, report: str, cause: str) -> StreamregError:
    """DuckDB's report, in the file's own terms and without advice on DuckDB's options."""
    line = re.search(r"Error on Line: (\d+)", report)
    where = f"Line {line[1]} of {sheet.file.path}" if line else sheet.file.path
    if misfit := re.search(r"misfit in c(\d+): (.{0,60})", report):
        return StreamregError(
            f"Column {sheet.names[int(misfit[1])]!r} of {sheet.file.path} has {misfit[2]!r}, "
            "unlike the values in its first rows. Correct it, or leave the cell empty."
        )
    if "Invalid unicode" in report:
        return StreamregError(f"{where} is not UTF-8 text. Save the file as UTF-8.")
    if fields := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", report):
        return StreamregError(
            f"{where} has {fields[2]} fields where the header has {fields[1]}. "
            "Give every row the same number, and quote values that hold the separator."
        )
    return StreamregError(
        f"{where} cannot be read as CSV ({cause}). Check that the file is whole and in UTF-8, "
        "with one kind of line ending, closed quotes and rows of equal length."
    )
