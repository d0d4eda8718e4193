"""CSV and its kin, plain or gzipped: columns of cells as columns of values."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamreg.errors import StreamregError
from streamreg.sources.base import NUMERIC_TEXT, STRAY, Batch, Request
from streamreg.sources.batching import sliced
from streamreg.sources.columns import INDEX, positions, respelled
from streamreg.sources.dictionaries import encoded
from streamreg.sources.formats import spellings
from streamreg.sources.formats.blocks import BLOCK_BYTES, TextFile
from streamreg.sources.formats.spellings import (
    DECIMAL_COMMA,
    EMPTY,
    LABEL,
    NUMBER,
    TEXT,
    Spelling,
    matches,
    spelling_of,
    without,
)
from streamreg.sources.storage import DataFile, Storage, unchanged

_SAMPLE_BYTES, _SAMPLE_ROWS = 1 << 16, 2048
_TOTAL = "Total|TOTAL|total|Totals|Grand Total|Grand total|Sum"
_MISFIT = "{}, unlike the values in its first rows. Correct it, or leave the cell empty."
_LABEL_OR_MISSING = (
    "{}, which may be a label, or missing as it is among the file's numbers. "
    "Save the file with missing cells empty, or with all text in quotes."
)
_TWINS = (
    "{}, and the same number with other leading zeros. If they are one level, spell them alike. "
    "If not, put the column's values in quotes, leave other numbers bare, and create any saved "
    "model anew."
)
Batches = Iterator[pa.RecordBatch]


@dataclass(frozen=True)
class TextReader:
    """Reads delimited text, a whole file at a time."""

    request: Request
    files: Sequence[DataFile] = ()

    def read(self, file: DataFile, storage: Storage, part: int, parts: int) -> Iterator[Batch]:
        with unchanged(file, storage):
            sheet = _Sheet(file, storage, self.request.columns)
            keys = [key for key, _ in file.partition if key not in sheet.names]
            found = positions(self.request.columns, sheet.names + keys, file.path)
            chosen = {at: self._spelling(sheet, at) for at in found if at < len(sheet.names)}
            batches = sheet.batches(chosen)
            for at in chosen:
                if chosen[at] is LABEL and sheet.names[at] in self.request.numbered:
                    batches = sheet.refusing_twins(batches, at)
            yield from sliced(batches, file.path, 0, self.request)

    def _spelling(self, sheet: _Sheet, at: int) -> Spelling:
        """A file's spelling of a column, unless the model's first data shows it to be another."""
        name, request = sheet.names[at], self.request
        wanted = request.types.get(name)
        is_text = name in request.dictionaries or wanted == pa.string()
        spelling = sheet.spelling(at, needed=True, is_text=is_text)
        if spelling.type == pa.float64() and (is_text or name in request.labels):
            is_plain = spelling is NUMBER or LABEL.fits(without(sheet.sample[at]))
            return LABEL if is_plain else spelling
        if is_text:
            return sheet.text
        if spelling.type == pa.date32() and wanted == pa.timestamp("us"):
            return replace(spelling, type=wanted)  # as pandas writes times that are all midnights
        return LABEL if spelling is sheet.text and name in request.numbered else spelling

    @staticmethod
    def schema(file: DataFile, storage: Storage, needed: Collection[str]) -> pa.Schema:
        with unchanged(file, storage):
            sheet, fields = _Sheet(file, storage, needed), []
            for at, name in enumerate(sheet.names):
                spelling = sheet.spelling(at, name in needed)
                is_code = spelling.type == pa.float64() and name in needed and sheet.has_codes(at)
                fields.append(sheet.field(at, LABEL if is_code else spelling))
            return pa.schema(fields)

    @staticmethod
    def sample(file: DataFile, storage: Storage) -> bytes:
        """The file's two ends."""
        length = min(file.size, _SAMPLE_BYTES)
        return b"".join(storage.read(file.path, at, at + length) for at in (0, file.size - length))


class _Sheet(TextFile):
    """A file's columns, each of which is spelt throughout as it is in the first rows."""

    def __init__(self, file: DataFile, storage: Storage, wanted: Collection[str]) -> None:
        super().__init__(file, storage)
        names = [name or f"column{at}" for at, name in enumerate(self.dialect.header)]
        self.names = respelled(names, wanted)
        self.text = spellings.QUOTED_TEXT if self.dialect.quotes_text else TEXT
        self.sample = self._first_rows()
        self._commas = any(
            b"," in cells.buffers()[2].to_pybytes() and spelling_of(without(cells)) is DECIMAL_COMMA
            for cells in self.sample
        )
        self._number = DECIMAL_COMMA if self._commas else NUMBER

    def _first_rows(self) -> list[pa.Array]:
        tables = [[pa.nulls(0, pa.string())] * len(self.names)]
        for table in self._cells(*range(len(self.names))):
            tables.append(table)
            if sum(len(table[0]) for table in tables) >= _SAMPLE_ROWS:
                break
        return [pa.concat_arrays(cells)[:_SAMPLE_ROWS] for cells in zip(*tables, strict=True)]

    def _cells(self, *columns: int) -> Iterator[list[pa.Array]]:
        """Some columns as text, in blocks of about as many rows as the sample."""
        step = min(max(_SAMPLE_ROWS * 8 * len(self.names), 1 << 17), BLOCK_BYTES)
        return self.tables(dict.fromkeys(columns, pa.string()), step=step)

    def field(self, at: int, spelling: Spelling) -> pa.Field:
        marks, cells = None, self.sample[at]
        if spelling is LABEL:
            marks = NUMERIC_TEXT
        elif not self.dialect.header[at]:  # R's row names, or pandas' index
            marks = INDEX
        elif spelling is self.text and 2 * matches(cells, LABEL.pattern).true_count > len(cells):
            stray = LABEL.misfit(cells)
            marks = {STRAY: f"{self._place(at, stray)} has {stray[:60]!r}".encode()}
        return pa.field(self.names[at], spelling.type, metadata=marks)

    def spelling(self, at: int, needed: bool, is_text: bool = False) -> Spelling:
        """That of a column's first values. If it is `needed`, one that is in doubt is refused."""
        if not self._commas and spellings.are_plain_numbers(self.sample[at]):
            return NUMBER
        values = without(self.sample[at])
        spelling = spelling_of(values, self._commas)
        if not needed:
            return self.text if spelling is TEXT else spelling
        for undecided in (EMPTY, spellings.EITHER_ORDER):
            if spelling is undecided:  # Read on to the first values that tell more.
                later = (without(cells) for (cells,) in self._cells(at))
                telling = next((found for found in later if not undecided.fits(found)), values)
                values = pa.concat_arrays([values, telling])
                spelling = spelling_of(values, self._commas)
        if flaw := spellings.flaw(values, spelling):
            raise self._refusal(at, *flaw)
        # A column that is text in other files may hold only the region NA in this one.
        if not (spelling is TEXT or (spelling is EMPTY and is_text)):
            return spelling
        if self.text is TEXT and (word := self._doubtful_word(at)):
            raise self._refusal(at, word, _LABEL_OR_MISSING)
        return self.text

    def has_codes(self, at: int) -> bool:
        """Whether the first rows show that a column's numbers are to be told apart as text."""
        values = without(self.sample[at])
        is_marked = at in self.dialect.quoted or spellings.padded_twin(values) is not None
        return is_marked and LABEL.fits(values)

    def refusing_twins(self, batches: Batches, at: int) -> Batches:
        """Pass batches on, and then refuse a column that had both 0110 and 110.

        Only a number that is shorter than a padded one can be its twin. Few files have such,
        so those are read again, and the others need no record of their values.
        """
        lengths, padded_lengths = set[int](), {0}
        for batch in batches:
            values = batch[self.names[at]].dictionary
            lengths |= _lengths(values)
            padded_lengths |= _lengths(spellings.padded(values))
            yield batch
        if lengths and min(lengths) < max(padded_lengths):
            values = pa.nulls(0, pa.string())
            for (cells,) in self.tables({at: pa.string()}):
                values = pa.concat_arrays([values, without(cells)]).unique()
            if twin := spellings.padded_twin(values):
                raise self._refusal(at, twin, _TWINS)

    def _doubtful_word(self, at: int) -> str | None:
        """A word such as NA that a column of text shares with one of numbers."""
        words = set(spellings.WORDS).intersection(self.sample[at].unique().to_pylist())
        numbers = (c for c in self.sample if words and spelling_of(without(c)).type == "double")
        return next((word for c in numbers for word in c.to_pylist() if word in words), None)

    def batches(self, chosen: dict[int, Spelling]) -> Batches:
        """Some columns' values in every row. The first column is searched for a row of totals."""
        types = {at: pa.string() for at in (0, *chosen)}
        types |= {at: pa.float64() for at in chosen if chosen[at] is self._number}
        fields = [self.field(at, spelling) for at, spelling in chosen.items()]
        totals: list[str] = []
        for table in self.tables(types, "," if self._commas else "."):
            if table[0].type == pa.string() and not totals:
                totals = table[0].filter(matches(table[0], _TOTAL))[:1].to_pylist()
                if totals and self._has_sums():
                    raise self._refusal(0, totals[0], "{}, a row of totals. Delete that row.")
            cells = dict(zip(types, table, strict=True))
            columns = [self._converted(at, spelling, cells[at]) for at, spelling in chosen.items()]
            schema = pa.schema(f.with_type(c.type) for f, c in zip(fields, columns, strict=True))
            rows_only = pa.record_batch(table[:1], ["first"]).select([])
            yield pa.record_batch(columns, schema=schema) if columns else rows_only

    def _converted(self, at: int, spelling: Spelling, cells: pa.Array) -> pa.Array:
        """Each distinct cell is read once."""
        if cells.type == pa.float64():
            return cells
        coded = encoded(cells)
        if (values := spelling.read(coded.dictionary)) is None:
            raise self._refusal(at, spelling.misfit(coded.dictionary), _MISFIT)
        if values.equals(coded.dictionary):
            return coded
        return (encoded(values) if values.type == pa.string() else values).take(coded.indices)

    def _has_sums(self) -> bool:
        """Whether a row marked Total is one. In a column of text, that may be just a label."""
        if spelling_of(without(without(self.sample[0]), _TOTAL)) not in (TEXT, EMPTY):
            return True
        sums, largest = np.zeros((2, len(self.names)))
        for table in self._cells(*range(len(self.names))):
            is_total = matches(table[0], _TOTAL).fill_null(False)
            for at, numbers in enumerate(map(self._number.read, table)):
                if numbers is not None:
                    sums[at] += pc.sum(numbers.filter(pc.invert(is_total)), min_count=0).as_py()
                    totals = numbers.filter(is_total).drop_null().to_pylist()
                    largest[at] = max([largest[at], *totals], key=abs)
        return bool((abs(largest - sums) < 0.001 * abs(sums)).any())

    def _place(self, at: int, value: str) -> str:
        row = 1
        for (cells,) in self._cells(at):
            if (found := pc.index(pc.utf8_trim_whitespace(cells), value).as_py()) >= 0:
                return f"row {row + found:,} of {self.path}"
            row += len(cells)
        return self.path

    def _refusal(self, at: int, value: str, problem: str) -> StreamregError:
        """A refusal of a value, which `problem` has as {}."""
        where = f"Column {self.names[at]!r} in {self._place(at, value)}"
        return StreamregError(f"{where} has {problem.format(repr(value[:60]))}")


def _lengths(values: pa.Array) -> set[int]:
    return set(pc.binary_length(values).unique().drop_null().to_pylist())
