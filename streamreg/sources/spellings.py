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


def matching(cell: str, pattern: str) -> str:
    """The SQL for whether a cell has a pattern."""
    return f"regexp_full_match(trim({cell}), '{pattern}', 'i')"


def _only_if(condition: str, sql_type: str) -> str:
    """A cast under a condition, since DuckDB drops a time of day or a zone in silence."""
    return f"CASE WHEN {condition} THEN TRY_CAST({{0}} AS {sql_type}) END"


_DAY = r"\d{4}-\d\d-\d\d"
_TIME = r"[ T]\d\d:\d\d(:\d\d(\.\d+)?)?"
_ZONED = "regexp_matches({0}, ':.*([-+Z]|UTC)')"

_MONTHS = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|"
    "aug(ust)?|sep(tember)?|oct(ober)?|nov(ember)?|dec(ember)?"
)
#: The patterns of strptime's fields. They have no braces, since they go into conversions.
_FIELDS = {
    "%Y": r"\d\d\d\d",
    "%m": "(0?[1-9]|1[0-2])",
    "%d": r"(0?[1-9]|[12]\d|3[01])",
    "%b": f"({_MONTHS})",
    ".": r"\.",
}
_DAYS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d-%b-%Y", "%d %b %Y", "%d%b%Y", "%b %d, %Y"),
)
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_CLOCK = r"( \d\d?:\d\d(:\d\d(\.\d+)?)?( [ap]m)?)?"


def _pattern(day: str) -> str:
    return re.sub(r"%.|\.", lambda field: _FIELDS[field[0]], day)


def _written(day: str, timed: bool) -> Spelling:
    """Dates in a format of strptime. Its pattern is checked too, or 24 would pass for a year."""
    pattern = _pattern(day) + _CLOCK * timed
    formats = sorted({day.replace("%b", month) + c for month in ("%b", "%B") for c in _CLOCKS})
    parsed = f"try_strptime(trim({{0}}), {formats})::{'TIMESTAMP' if timed else 'DATE'}"
    conversion = f"CASE WHEN {matching('{0}', pattern)} THEN {parsed} END"
    return Spelling(pa.timestamp("us") if timed else pa.date32(), pattern, conversion)


EMPTY = Spelling(pa.null(), "")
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
#: Dates in which either of two numbers could be the month.
EITHER_ORDER = Spelling(pa.string(), _pattern("%m[-/]%m[-/]%Y") + _CLOCK)
_NO_CENTURY = _pattern("%d(/%d/|-%b-)") + r"\d\d|[0-3]\d[-.][01]\d[-.]\d\d"
_ANY_DATE = Spelling(
    pa.string(), f"({'|'.join(map(_pattern, _DAYS))}|{_NO_CENTURY})({_CLOCK}|{_TIME}.*)"
)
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
        rf"{_DAY}{_TIME}(Z| UTC|[+-]\d\d(:?\d\d)?)",
        _only_if(_ZONED, "TIMESTAMPTZ"),
    ),
    EITHER_ORDER,
    *(_written(day, timed) for day in _DAYS for timed in (False, True)),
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


def flaw(values: Collection[str], spelling: Spelling) -> str | None:
    """Why values of some spelling cannot be read without a guess, and the remedy."""
    if spelling is DRESSED:
        example = min(values, key=lambda value: (NUMBER.fits([value]), -len(value), value))
        return (
            f"has formatted numbers, such as {example!r}. "
            "Save them plainly: a decimal point, and no separators or symbols."
        )
    if spelling is EITHER_ORDER:
        return (
            f"has dates such as {min(values)!r}, and none shows whether the day or the month "
            "comes first. Save them as 2024-01-31."
        )
    if spelling is not TEXT:
        return None
    others = [value for value in values if not _ANY_DATE.fits([value])]
    if not others:
        return (
            f"has dates, such as {min(values)!r}, whose spelling is mixed, unknown or without the "
            "century. Save them as 2024-01-31."
        )
    if 2 * len(others) < len(values):
        return f"has dates, but {min(others)!r} is not one. Correct it, or leave the cell empty."
    return None
