"""What a column means to a model, whichever of many Arrow types a file stores it in."""

from dataclasses import dataclass, replace
from dataclasses import field as attribute
from typing import Literal

import pyarrow as pa
from pyarrow import types

from streamreg.errors import StreamregError, listed
from streamreg.sources.base import NUMERIC_TEXT, STRAY
from streamreg.sources.categories import declared_categories, is_sorted, orders_agree

#: "numeric text" spells numbers, and "unknown" is a column seen only as nulls.
Sort = Literal[
    "number", "numeric text", "boolean", "text", "date", "timestamp", "duration", "unknown"
]

_UTC = {"utc", "etc/utc", "+00:00", "z"}


@dataclass(frozen=True)
class Kind:
    sort: Sort
    #: Whether it is a category even without ``C()``.
    categorical: bool = False
    zone: str | None = None
    #: What the first data declared of a category, as in `Categories`. Later data need only not
    #: contradict it, so it has no part in equality.
    ordered: bool = attribute(default=False, compare=False)
    levels: tuple[str, ...] = attribute(default=(), compare=False)
    #: The width of the first data's floats, or 0. Fractions are the same label only in one width.
    bits: int = attribute(default=0, compare=False)
    #: For messages: the cell that makes text of a column of numbers.
    stray: str = attribute(default="", compare=False)

    @property
    def is_ranked(self) -> bool:
        """Whether ``<`` follows a declared order, where spellings would give another answer."""
        return self.sort == "text" and self.ordered and not (self.levels and is_sorted(self.levels))

    def agrees_with(self, other: Kind, is_compared: bool) -> bool:
        """Whether statistics that were found under the two kinds can be added."""
        if "unknown" in (self.sort, other.sort):
            return True
        if self.sort == "text" and self.ordered and other.ordered:
            orders = self.levels, other.levels
            return self == other and (orders_agree(*orders) or orders_agree(*orders[::-1]))
        return self == other and not (is_compared and self.is_ranked != other.is_ranked)

    def __str__(self) -> str:
        if self.sort == "text" and self.ordered and self.levels:
            return f"categories in the order {listed(self.levels)}"
        if self.stray:
            return f"text ({self.stray})"
        if self.sort in ("text", "numeric text", "unknown"):
            return "only nulls" if self.sort == "unknown" else self.sort
        zone = f" in {self.zone or 'no time zone'}" if self.sort == "timestamp" else ""
        return f"{'categories of ' if self.categorical else ''}{self.sort}s{zone}"

    @property
    def arrow_type(self) -> pa.DataType:
        """A type of this kind."""
        return {
            "numeric text": pa.string(),
            "boolean": pa.bool_(),
            "text": pa.string(),
            "date": pa.date32(),
            "timestamp": pa.timestamp("us", self.zone),
            "duration": pa.duration("us"),
        }.get(self.sort, pa.float64())


NUMBER, BOOLEAN, TEXT = Kind("number"), Kind("boolean"), Kind("text", categorical=True)


def kind_of(field: pa.Field, source: str) -> Kind:
    """The kind of a column. One that holds several values in a row is refused."""
    kind = _stored_kind(field, source)
    if stray := (field.metadata or {}).get(STRAY):
        return replace(kind, stray=stray.decode())
    if (declared := declared_categories(field)) is None or kind.sort == "unknown":
        return kind
    return replace(kind, categorical=True, ordered=declared.ordered, levels=declared.levels)


def _stored_kind(field: pa.Field, source: str) -> Kind:
    stored, coded = value_type(field.type), types.is_dictionary(field.type)
    if is_text(stored):
        return (
            Kind("numeric text") if NUMERIC_TEXT.items() <= (field.metadata or {}).items() else TEXT
        )
    if types.is_integer(stored) or types.is_floating(stored) or types.is_decimal(stored):
        return Kind("number", coded, bits=stored.bit_width if types.is_floating(stored) else 0)
    if types.is_boolean(stored):
        return Kind("boolean", coded)
    if types.is_date(stored):
        return Kind("date", coded)
    if types.is_timestamp(stored):
        return Kind("timestamp", coded, "UTC" if str(stored.tz).lower() in _UTC else stored.tz)
    if types.is_duration(stored) or types.is_time(stored):
        return Kind("duration", coded)
    if types.is_null(stored):
        return Kind("unknown")
    raise StreamregError(
        f"Column {field.name!r} of {source} is nested or not a plain value ({stored}). "
        "Leave it out of the model, or flatten it into columns of its own."
    )


def value_type(stored: pa.DataType) -> pa.DataType:
    """A type without its dictionary encoding or extension."""
    if isinstance(stored, pa.BaseExtensionType):
        return value_type(stored.storage_type)
    return value_type(stored.value_type) if types.is_dictionary(stored) else stored


_TEXT_TYPES = {
    text.id
    for text in (
        *(pa.string(), pa.large_string(), pa.string_view()),
        *(pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(1)),
    )
}


def is_text(stored: pa.DataType) -> bool:
    """Binary counts too: Impala and older Spark write text without marking it."""
    return stored.id in _TEXT_TYPES


_FLOAT_ROUNDING = {pa.float16().id: 2.0**-11, pa.float32().id: 2.0**-24, pa.float64().id: 2.0**-53}


def rounding(stored: pa.DataType) -> float:
    """The relative error of a value of this type once it is a float64. Zero for whole numbers."""
    if error := _FLOAT_ROUNDING.get(stored.id):
        return error
    return 2.0**-53 if types.is_decimal(stored) and stored.scale > 0 else 0.0
