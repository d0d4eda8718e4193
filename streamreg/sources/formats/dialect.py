"""How a file of delimited text is laid out: its separator, its header and its use of quotes."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import NamedTuple

from streamreg.sources.formats.spellings import MARKS, WORDS

#: How many rows show a dialect if they are even, and otherwise. Above the header, more notes
#: than the last figure are a table.
_FEW_ROWS, _MANY_ROWS, _MOST_NOTES = 32, 1024, 20
QUOTED = rb'"[^"]*+(?:""[^"]*+)*+"'
#: A carriage return at the end of some bytes may be half of a line's end.
LINE_END = rb"(?:\r?\n|\r(?!\Z))"
_NUMBER = re.compile(rb"[+-]?[.,]?\d[\d.,]*(e[+-]?\d+)?", re.IGNORECASE)
_NEEDLESS_QUOTES = re.compile(rb'"\w+"')
_BARE_WORD = re.compile(rb'(?![-+.\d"]|(true|false|inf)$)', re.IGNORECASE)
_MISSING = {mark.encode() for mark in (*MARKS, *WORDS, '""')}
Cells = list[bytes]


class Row(NamedTuple):
    #: Each still has its quotes.
    cells: Cells
    end: int


@dataclass(frozen=True)
class Dialect:
    separator: bytes
    header: tuple[str, ...]
    #: The byte at which the rows of data begin.
    start: int
    #: Whether all text is in quotes, so that a bare NA is no text.
    quotes_text: bool
    #: The columns whose values are in quotes although other numbers are bare.
    quoted: frozenset[int]


def cell_pattern(separator: bytes) -> bytes:
    """A cell as in RFC 4180, but with any spaces around it, and with inch marks if it is bare."""
    spaces = b"" if separator == b" " else b" *+"
    return rb'(?:%b%b%b|(?!%b")[^%b\r\n]*+)' % (spaces, QUOTED, spaces, spaces, separator)


def rows(text: bytes, separator: bytes, start: int) -> Iterator[Row]:
    """The rows that are not blank, until one is unfinished or badly quoted."""
    cell = cell_pattern(separator)
    row = re.compile(rb"(%b(?:[%b]%b)*+)%b" % (cell, separator, cell, LINE_END))
    cells = re.compile(rb"(%b)[%b]" % (cell, separator))
    while found := row.match(text, start):
        start = found.end()
        if found[1].strip():
            yield Row(list(map(bytes.strip, cells.findall(found[1] + separator))), start)


def sniff(head: bytes, count: int = _FEW_ROWS) -> Dialect | None:
    """The dialect that a file's first bytes show, or None if they hold no row."""
    start, separators = _separators(head)
    found = {mark: list(islice(rows(head, mark, start), count)) for mark in separators}
    tables = {mark: [row.cells for row in found[mark]] for mark in found if found[mark]}
    if not tables:
        return None
    # Of two that give even rows, the true separator sets more numbers apart.
    separator = max(tables, key=lambda mark: (_evenness(tables[mark]), _numbers(tables[mark][-1])))
    table = tables[separator]
    at, header = _header(table, separator)
    columns = [set(cells) - _MISSING for cells in zip_longest(*table[at + 1 :], fillvalue=b"")]
    # Titles may fill the first rows, and a column without values does not show how it is quoted.
    is_clear = _evenness(table) == (True, count) and (all(columns) or b'"' not in head)
    if len(table) == count < _MANY_ROWS and not is_clear:
        return sniff(head, _MANY_ROWS)

    values = set().union(*columns)
    cells = values.union(table[at]) - _MISSING
    quoted = [n for n, column in enumerate(columns) if {cell[:1] for cell in column} == {b'"'}]
    return Dialect(
        separator,
        tuple(name.decode().strip() for name in header),
        start=found[separator][at].end,
        quotes_text=any(map(_NEEDLESS_QUOTES.fullmatch, cells))
        and not any(map(_BARE_WORD.match, values)),
        quoted=frozenset(quoted if any(map(_NUMBER.fullmatch, cells)) else ()),
    )


def _separators(head: bytes) -> tuple[int, list[bytes]]:
    """Where the first row starts, and the separators that it may have."""
    start = len(BOM_UTF8) if head.startswith(BOM_UTF8) else 0
    if hint := re.match(rb'"?sep=([\t;,|])"?[\t;,|]*[\r\n]', head[start:99]):  # Excel's
        return start + hint.end(), [hint[1]]
    marks = [mark for mark in (b"\t", b";", b",", b"|") if mark in head] or [b","]
    return start, [*marks, b" "] if re.match(rb'%b "' % QUOTED, head) else marks  # write.table


def _width(table: list[Cells]) -> int:
    """The usual number of cells in a row, away from any titles."""
    table = _uncommented(table) or table
    widths = sorted(map(len, table[len(table) // 2 :]))
    return widths[len(widths) // 2]


def _evenness(table: list[Cells]) -> tuple[bool, int]:
    """Whether rows usually have several cells, and how many have the usual number."""
    width = _width(table)
    return width > 1, list(map(len, table)).count(width)


def _uncommented(table: list[Cells]) -> list[Cells]:
    return [row for row in table if not row[0].startswith(b"#")]


def _numbers(*table: Cells) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for row in table for cell in row)


def _header(quoted: list[Cells], separator: bytes) -> tuple[int, Cells]:
    """Which row is the header, and a name for each column. Only titles and notes are above it."""
    table = [[c[1:-1].replace(b'""', b'"') if c[:1] == b'"' else c for c in row] for row in quoted]
    width = _width(table)
    # A spreadsheet pads its titles with empty cells, to the width of the table.
    untitled = [at for at, row in enumerate(table) if any(row[1:] if width > 1 else row)] or [0]
    at = next((at for at in untitled if len(table[at]) == width), untitled[0])

    # The first row of that width is data if the header is a cell longer or shorter.
    first, above = table[at], table[at - 1] if at else []
    if above[width:] == [b""] and any(above[1:]):  # a spare separator after the header
        return at - 1, above[:width]
    if at and len(above) == width - 1 and _numbers(first) and not _numbers(above):
        if not any(row[-1] for row in table[at:]):  # a spare separator after every row
            return at - 1, [*above, b""]
        # R gives its row names no heading. But a bare 1,5 may be a number.
        names = {row[0] for row in quoted[at:] if separator != b"," or row[0][:1] == b'"'}
        if len(names) == len(table) - at:
            return at - 1, [b"", *above]
    if _holds_data(_uncommented(table[:at]), first):
        at = next(at for at, row in enumerate(table) if any(row))  # Reading names the uneven row.
    return at, table[at]


def _holds_data(above: list[Cells], header: Cells) -> bool:
    """Whether some rows are more than titles, of which one may be a year, and notes: Account,12."""
    notes = [row for row in above if any(row[1:])]
    cells = {cell.lower() for row in notes for cell in row if cell}
    return bool(
        len(notes) > _MOST_NOTES
        or (notes and _numbers(header))  # It may be data, and a note the header.
        or cells.intersection(map(bytes.lower, header))  # It heads a second table.
        or _numbers(*(row[:1] + row[2:] for row in notes))
        or _numbers(*(row[:1] for row in above)) > 1
    )
