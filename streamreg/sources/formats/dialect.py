"""How a file of delimited text is laid out: its separator, its header and its use of quotes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest

from streamreg.sources.formats.spellings import MARKS, WORDS

#: How many rows show a dialect if they are even, and otherwise. Above the header, more notes
#: than the last figure are a table.
_FEW_ROWS, _MANY_ROWS, _MOST_NOTES = 32, 1024, 20
QUOTED = rb'"[^"]*+(?:""[^"]*+)*+"'
#: A carriage return at the end of some bytes may be half of a line's end.
LINE_END = rb"(?:\r?\n|\r(?!\Z))"
_NUMBER = re.compile(rb"[+-]?[.,]?\d[\d.,]*(e[+-]?\d+)?", re.IGNORECASE)
_WORD = re.compile(rb'(?![-+.\d"]|(true|false|inf)$)', re.IGNORECASE)
_MISSING = {mark.encode() for mark in (*MARKS, *WORDS, '""')}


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


def rows(text: bytes, separator: bytes, start: int) -> Iterator[tuple[list[bytes], int]]:
    """Each row's cells, in their quotes, and its end, until one is unfinished or badly quoted."""
    cell = cell_pattern(separator)
    row = re.compile(rb"(%b(?:[%b]%b)*+)%b" % (cell, separator, cell, LINE_END))
    cells = re.compile(rb"(%b)[%b]" % (cell, separator))
    while found := row.match(text, start):
        start = found.end()
        if found[1].strip():
            yield list(map(bytes.strip, cells.findall(found[1] + separator))), start


def sniff(head: bytes, count: int = _FEW_ROWS) -> Dialect | None:
    """The dialect that a file's first bytes show, or None if they hold no row."""
    start = 3 if head.startswith(b"\xef\xbb\xbf") else 0
    separators = [mark for mark in (b"\t", b";", b",", b"|") if mark in head] or [b","]
    if hint := re.match(rb'"?sep=([\t;,|])"?[\t;,|]*[\r\n]', head[start:99]):  # Excel's
        separators, start = [hint[1]], start + hint.end()
    elif re.match(rb'%b "' % QUOTED, head):  # R's write.table
        separators.append(b" ")
    found = {mark: list(islice(rows(head, mark, start), count)) for mark in separators}
    tables = {mark: [cells for cells, _ in found[mark]] for mark in found if found[mark]}
    if not tables:
        return None
    separator = max(tables, key=lambda mark: _evenness(tables[mark]))
    table = tables[separator]
    if len(table) == count < _MANY_ROWS and _evenness(table) != (True, count):
        return sniff(head, _MANY_ROWS)
    at, header = _header(table, separator)
    columns = [set(cells) - _MISSING for cells in zip_longest(*table[at + 1 :], fillvalue=b"")]
    cells = set(table[at]).union(*columns) - _MISSING
    quoted = (n for n, column in enumerate(columns) if {cell[:1] for cell in column} == {b'"'})
    return Dialect(
        separator,
        tuple(name.decode().strip() for name in header),
        start=found[separator][at][1],
        quotes_text=any(map(re.compile(rb'"\w+"').fullmatch, cells))
        and not any(map(_WORD.match, set().union(*columns))),
        quoted=frozenset(quoted if any(map(_NUMBER.fullmatch, cells)) else ()),
    )


def _width(table: list[list[bytes]]) -> int:
    """The usual number of cells in a row, away from any titles."""
    table = [row for row in table if not row[0].startswith(b"#")] or table
    widths = sorted(map(len, table[len(table) // 2 :]))
    return widths[len(widths) // 2]


def _evenness(table: list[list[bytes]]) -> tuple[bool, int]:
    width = _width(table)
    return width > 1, list(map(len, table)).count(width)


def _numbers(*table: list[bytes]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for row in table for cell in row)


def _header(quoted: list[list[bytes]], separator: bytes) -> tuple[int, list[bytes]]:
    """Which row is the header, and a name for each column. Only titles and notes are above it."""
    table = [[c[1:-1].replace(b'""', b'"') if c[:1] == b'"' else c for c in row] for row in quoted]
    width = _width(table)
    # A spreadsheet pads its titles to the width of the table.
    full = [at for at, row in enumerate(table) if any(row[width > 1 :])] or [0]
    at = next((at for at in full if len(table[at]) == width), full[0])
    names, above = table[at], table[at - 1] if at else []
    if above[width:] == [b""] and any(above[1:]):
        return at - 1, above[:width]
    if at and len(above) == width - 1 and _numbers(names) and not _numbers(above):
        if not any(row[-1] for row in table[at:]):
            return at - 1, [*above, b""]
        # R gives its row names no heading. But a bare 1,5 may be a number.
        labels = {row[0] for row in quoted[at:] if separator != b"," or row[0][:1] == b'"'}
        if len(labels) == len(table) - at:
            return at - 1, [b"", *above]
    if _holds_data([row for row in table[:at] if not row[0].startswith(b"#")], names):
        at = next(at for at, row in enumerate(table) if any(row))  # Reading names the uneven row.
    return at, table[at]


def _holds_data(above: list[list[bytes]], names: list[bytes]) -> bool:
    """Whether some rows are more than titles, of which one may be a year, and notes: Account,12."""
    notes = [row for row in above if any(row[1:])]
    cells = {cell.lower() for row in notes for cell in row if cell}
    if notes and (_numbers(names) or cells.intersection(map(bytes.lower, names))):
        return True
    if len(notes) > _MOST_NOTES or _numbers(*(row[:1] + row[2:] for row in notes)):
        return True
    return _numbers(*(row[:1] for row in above)) > 1
