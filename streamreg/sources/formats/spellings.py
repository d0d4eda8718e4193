"""The type of a column of text cells, judged by how its first values are spelt."""

import re
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

#: What programs write for a missing value, and words that are missing only outside of text.
MARKS = ("", "NULL", "null", "NaN", "nan", "NaT", "<NA>", "#N/A", "\\N")
WORDS = ("NA", "N/A", "n/a", "None", ".")
_MISSING = "|".join(map(re.escape, MARKS + WORDS)) + r"|(?i:[+-]?nan(\(\w*\))?)"


def matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def without(cells: pa.Array, pattern: str = _MISSING) -> pa.Array:
    """The distinct values of some cells, less those of a pattern: by default, missing ones."""
    values = pc.utf8_trim_whitespace(cells.unique())
    return values.filter(pc.invert(matches(values, pattern)))


@dataclass(frozen=True)
class Spelling:
    type: pa.DataType
    pattern: str
    #: Rewrites values so that Arrow can cast them to the type.
    rewrite: Callable[[pa.Array], pa.Array] = lambda values: values
    missing: str = _MISSING
    #: Why such values, of which {} is one, cannot be read without a guess, and the remedy.
    flaw: str = ""

    def fits(self, values: pa.Array) -> bool:
        return not matches(values, f"(?i){self.pattern}").false_count

    def read(self, cells: pa.Array) -> pa.Array | None:
        """The values of some cells, or None if any is spelt otherwise."""
        values = pc.utf8_trim_whitespace(cells)
        values = pc.if_else(matches(values, self.missing), pa.nulls(len(values)), values)
        with suppress(ValueError):  # such as 31 February
            return self.rewrite(values).cast(self.type) if self.fits(values) else None
        return None

    def misfit(self, cells: pa.Array) -> str:
        """The first cell that cannot be read."""
        at = bisect_left(range(len(cells)), True, key=lambda n: self.read(cells[: n + 1]) is None)
        return cells[at].as_py().strip()


_MONTHS = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|"
    "aug(?:ust)?|sep(?:tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_FIELDS = {"Y": r"\d{4}", "m": "1[0-2]|0?[1-9]", "d": r"[12]\d|3[01]|0?[1-9]", "b": _MONTHS}
_DAYS = "Y-m-d|Y/m/d|Y.m.d|d.m.Y|d/m/Y|m/d/Y|d-m-Y|m-d-Y|d-b-Y|d b Y|dbY|b d, Y".split("|")  # noqa: SIM905
_ISO_DAY, _MINUTES = r"\d{4}-\d\d-\d\d", r":\d\d(:\d\d(\.\d+)?)?"
_ISO_TIME, _CLOCK = rf"[ T]\d\d{_MINUTES}", rf"( \d\d?{_MINUTES}( [ap]m)?)?"
_NUMBER = r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)"
_THOUSANDS = r"[+-]?[1-9]\d{0,2}([,.]\d{3})?|0"


def _pattern(day: str) -> str:
    """The pattern of a layout such as d/m/Y, with a group for each field."""
    return re.sub("[Ymdb]", lambda field: f"({_FIELDS[field[0]]})", day.replace(".", r"\."))


def _iso(values: pa.Array) -> pa.Array:
    """Arrow knows no zone called UTC, no hour 24, and no digits finer than a microsecond."""
    values = pc.replace_substring(pc.ascii_upper(values), " UTC", "Z")
    if matches(values, ".{11}24:.*").true_count:
        midnight = re.compile(r"^(.{10}).24(?=:00(:00(\.0+)?)?([Z+-]|$))")
        tomorrow = partial(midnight.sub, lambda found: f"{np.datetime64(found[1]) + 1} 00")
        values = pa.array([value and tomorrow(value) for value in values.to_pylist()])
    return pc.replace_substring_regex(values, r"(\.\d{6})\d+", r"\1")


def _times(day: str, values: pa.Array) -> pa.Array:
    """By way of ISO 8601, since Arrow's strptime takes 31 February for a day in March."""
    fields = re.findall("[Ymd]", day.replace("b", "m"))
    for pattern, replacement in (
        (f"^{_pattern(day)}", "-".join(f"\\{fields.index(field) + 1}" for field in "Ymd")),
        *((name, str(month)) for month, name in enumerate(_MONTHS.split("|"), 1) if "b" in day),
        (r"([- ])(\d)\b", r"\10\2"),  # two digits for each field
        (" 12(:.* [ap]m)", r" 00\1"),  # 12 AM and 12 PM start their halves of the day
        (r"( (0\d|1[01]):.*) pm", r"\1-12"),  # twelve hours later, as if in that zone
        ("^.{10}$", r"\0 00:00"),  # a date alone
        (r"( [\d:.]+)( am)?$", r"\1Z"),
    ):
        values = pc.replace_substring_regex(values, f"(?i){pattern}", replacement)
    return _iso(values).cast(pa.timestamp("us", "UTC"))


EMPTY = Spelling(pa.null(), "", lambda values: pa.nulls(len(values)))
NUMBER = Spelling(pa.float64(), _NUMBER)
#: A number used as a label keeps its text, so that a long one loses no digit.
LABEL = Spelling(pa.string(), _NUMBER)
DECIMAL_COMMA = Spelling(
    pa.float64(), _NUMBER.replace(r"\.", ","), lambda values: pc.replace_substring(values, ",", ".")
)
TEXT = Spelling(pa.string(), "(?s:.*)", missing="|".join(map(re.escape, MARKS)))
#: Where all text is in quotes, the parser has made the bare marks null, and the rest are labels.
QUOTED_TEXT = replace(TEXT, missing="")
EITHER_ORDER = Spelling(
    pa.string(),
    _pattern("m[-/]m[-/]Y") + _CLOCK,
    flaw="dates such as {}, and none shows whether the day or the month comes first. "
    "Save them as 2024-01-31.",
)
_DRESSED = Spelling(
    pa.string(),
    "[-+−–(']?[$€£¥]? ?[-−]?(\\d{1,3}([,.' \xa0\u202f’]\\d{3})+|\\d+)([.,]\\d+)?[ \xa0]?[-%$€£)]?",
    flaw="formatted numbers, such as {}. Save them with a decimal point, and no other symbols.",
)
_NO_CENTURY = _pattern("d(/d/|-b-)") + r"\d\d|[0-3]\d[-.][01]\d[-.]\d\d"
_ANY_DATE = Spelling(
    pa.string(),
    f"({'|'.join(map(_pattern, _DAYS))}|{_NO_CENTURY})({_CLOCK}|{_ISO_TIME}.*)",
    flaw="dates, such as {}, whose spelling is mixed, unknown or without the century. "
    "Save them as 2024-01-31.",
)
#: A column has the first of these that fits all its values.
_IN_ORDER = (
    *(EMPTY, NUMBER, DECIMAL_COMMA, _DRESSED, Spelling(pa.bool_(), "true|false")),
    Spelling(pa.date32(), _ISO_DAY),
    Spelling(pa.timestamp("us"), f"{_ISO_DAY}({_ISO_TIME})?", _iso),
    Spelling(pa.timestamp("us", "UTC"), rf"{_ISO_DAY}{_ISO_TIME}(Z| UTC|[+-]\d\d(:?\d\d)?)", _iso),
    EITHER_ORDER,
    *(Spelling(pa.date32(), _pattern(day), partial(_times, day)) for day in _DAYS),
    *(Spelling(pa.timestamp("us"), _pattern(day) + _CLOCK, partial(_times, day)) for day in _DAYS),
    *(_ANY_DATE, TEXT),
)


def spelling_of(values: pa.Array, decimal_commas: bool = False) -> Spelling:
    """The spelling of values that are not missing. `decimal_commas` says the file has such."""
    first = values[0].as_py() if len(values) else ""  # Arrow would compile each pattern anew.
    likely = (s for s in _IN_ORDER if re.fullmatch(f"(?i){s.pattern}", first))
    spelling = next(spelling for spelling in likely if spelling.fits(values))
    if decimal_commas and spelling is NUMBER and DECIMAL_COMMA.fits(values):  # whole numbers
        return DECIMAL_COMMA
    # A mark that is not the file's decimal one may group thousands, as in 1,234 or 1.234.
    has_other_mark = spelling is (NUMBER if decimal_commas else DECIMAL_COMMA)
    return _DRESSED if has_other_mark and not len(without(values, _THOUSANDS)) else spelling


def are_plain_numbers(cells: pa.Array) -> bool:
    """The usual case needs no pattern. A few cells go first, as Arrow is slow to fail on many."""
    with suppress(pa.ArrowInvalid):
        return all(pc.is_finite(some.cast(pa.float64())).true_count for some in (cells[:4], cells))
    return False


def padded(values: pa.Array) -> pa.Array:
    """Those numbers that have leading zeros."""
    values = values.filter(pc.starts_with(values, "0"))  # which is quicker than any pattern
    return values.filter(matches(values, r"0\d.*")) if len(values) else values


def padded_twin(values: pa.Array) -> str | None:
    """A number that only its leading zeros tell from another, as they do 0110 from 110."""
    if not len(codes := padded(values).unique()):
        return None
    unpadded = pc.replace_substring_regex(codes, r"^0+(\d)", r"\1")
    if len(twins := codes.filter(pc.is_in(unpadded, values))):
        return twins[0].as_py()
    numbers = unpadded.dictionary_encode().indices  # They count up from 0 until one repeats.
    repeats = np.flatnonzero(np.from_dlpack(numbers) != np.arange(len(numbers)))
    return codes[repeats[0]].as_py() if len(repeats) else None


def flaw(values: pa.Array, spelling: Spelling) -> tuple[str, str] | None:
    """A value that cannot be read without a guess, and why."""
    if spelling.flaw:
        return max((without(values, _NUMBER) or values).to_pylist(), key=len), spelling.flaw
    if spelling is TEXT and 2 * matches(values, r".*\d.*").true_count > len(values):
        others = without(values, f"(?i){_ANY_DATE.pattern}")
        if 2 * len(others) < len(values):
            return others[0].as_py(), "dates, but {} is not one. Correct it, or leave it empty."
    return None
