"""The type of a column of text cells, judged by how its first values are spelt."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass

import pyarrow as pa

#: These stand for a missing value in every column but one of text, where NA may be a region.
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "nan", "\\N", ".")
MISSING_SQL = "('" + "', '".join(MISSING) + "')"


@dataclass(frozen=True)
class Spelling:
    type: pa.DataType
    pattern: str
    #: The SQL that turns a cell, written {0}, into the type, or into null if it is spelt otherwise.
    conversion: str = "NULL"

    def fits(self, values: Collection[str]) -> bool:
        return all(map(re.compile(self.pattern, re.ASCII | re.IGNORECASE).fullmatch, values))

    def sql(self, cell: str) -> str:
        """The SQL for a column's values. One that is spelt otherwise stops the query."""
        converted = self.conversion.format(cell)
        if self is TEXT:
            return converted
        misfit = f"error('misfit in {cell}: ' || {cell})"
        return (
            f"coalesce({converted}, CASE WHEN trim({cell}) NOT IN {MISSING_SQL} THEN {misfit} END)"
        )


def _only_if(condition: str, sql_type: str) -> str:
    """A cast under a condition, since DuckDB drops a time of day or a zone in silence."""
    return f"CASE WHEN {condition} THEN TRY_CAST({{0}} AS {sql_type}) END"


_DAY = r"\d{4}-\d\d-\d\d"
_TIME = r"[ T]\d\d:\d\d(:\d\d(\.\d+)?)?"
_ZONED = "regexp_matches({0}, ':.*[-+Z]')"

EMPTY = Spelling(pa.null(), "(?!)")
NUMBER = Spelling(
    pa.float64(), r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", "TRY_CAST({0} AS DOUBLE)"
)
#: A number used as a label keeps its text, so that a long one loses no digit.
LABEL = Spelling(
    pa.string(), NUMBER.pattern, f"CASE WHEN NOT isnan({NUMBER.conversion}) THEN trim({{0}}) END"
)
# A point among decimal commas would separate thousands, so it is made to fail the cast.
DECIMAL_COMMA = Spelling(
    pa.float64(), r"[+-]?\d+(,\d+)?(e[+-]?\d+)?", "TRY_CAST(translate({0}, ',.', '.?') AS DOUBLE)"
)
#: Numbers dressed for display, such as 1,234 or $5 or 12%. Reading them would be a guess.
DRESSED = Spelling(
    pa.string(),
    r"[-+−–(']?[$€£¥]? ?[-−]?(\d{1,3}([,.' \xa0\u202f’]\d{3})+|\d+)([.,]\d+)?[ \xa0]?[-%$€£)]?",
)
TEXT = Spelling(pa.string(), "(?s).*", "NULLIF(trim({0}), '')")
_IN_ORDER = (
    EMPTY,
    NUMBER,
    DECIMAL_COMMA,
    DRESSED,
    Spelling(pa.bool_(), "true|false", "TRY_CAST({0} AS BOOLEAN)"),
    Spelling(pa.date32(), _DAY, _only_if("length(trim({0})) = 10", "DATE")),
    Spelling(pa.timestamp("us"), f"{_DAY}({_TIME})?", _only_if(f"NOT {_ZONED}", "TIMESTAMP")),
    Spelling(
        pa.timestamp("us", "UTC"),
        rf"{_DAY}{_TIME}(Z|[+-]\d\d(:?\d\d)?)",
        _only_if(_ZONED, "TIMESTAMPTZ"),
    ),
    TEXT,
)
_THOUSANDS = Spelling(pa.string(), r"[+-]?[1-9]\d{0,2}([,.]\d{3})?|0")


def spelling_of(values: Collection[str], decimal_commas: bool = False) -> Spelling:
    """The spelling of values that are not missing. `decimal_commas` says the file has such."""
    spelling = next(spelling for spelling in _IN_ORDER if spelling.fits(values))
    # 1,234 is ambiguous unless other columns settle it, and then 1.234 is.
    doubtful = NUMBER if decimal_commas else DECIMAL_COMMA
    if spelling is doubtful and _THOUSANDS.fits(values) and re.search("[,.]", "".join(values)):
        return DRESSED
    return spelling
