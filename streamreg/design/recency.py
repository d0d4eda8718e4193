"""The part that time plays in a fit: a window of the latest groups, and weights that fade."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from math import floor, inf
from numbers import Real
from typing import Any, TypedDict

import numpy as np

from streamreg.design.expression import Expression, column, literal
from streamreg.design.kinds import Kind
from streamreg.errors import StreamregError
from streamreg.statistics.labels import Labels

#: Older groups weigh less than the rounding of the latest, and are left out.
MOST_HALF_LIVES = 64
_MICROSECONDS_PER_DAY = 86_400_000_000
#: How many steps of a column's labels make one unit of a window. Times count in days.
_STEPS = {"number": 1, "numeric text": 1, "date": 1}
_STEPS |= dict.fromkeys(["timestamp", "duration"], _MICROSECONDS_PER_DAY)


class RecencyOptions(TypedDict, total=False):
    """How much the groups along the last column of `by` count, by their distance from its end."""

    window: float | None
    half_life: float | None


def checked_span(option: str, options: Mapping[str, Any], by: tuple[str, ...]) -> float | None:
    """A window or half-life, or None if there is none or it is endless."""
    if (span := options.get(option)) is None:
        return None
    if (
        isinstance(span, bool | np.timedelta64)
        or not isinstance(span, Real)
        or span <= 0
        or span != span
    ):
        raise StreamregError(
            f"{option} is a number above 0, in days for dates and timestamps, not {span!r}."
        )
    if not by:
        raise StreamregError(
            f"{option} needs an accumulator or saved model that is kept by a date, timestamp or "
            "number. Define it with by, naming that column."
        )
    return float(span) if span < 1e300 else None


def check_timeline(name: str, kind: Kind) -> None:
    if kind.sort not in (*_STEPS, "unknown"):
        raise StreamregError(
            f"window and half_life run along {name!r}, the last column of by, which holds {kind}. "
            "Put last a column of dates, timestamps or numbers."
        )


@dataclass(frozen=True)
class Recent:
    """The groups that count in a fit, and how much. Times are labels of the column `name`."""

    name: str
    kind: Kind
    window: float | None
    half_life: float | None
    #: The earliest and the latest time that count.
    first: int | float
    latest: int | float

    @classmethod
    def of(
        cls, name: str, kind: Kind, labels: Labels, window: float | None, half_life: float | None
    ) -> Recent:
        """For a model whose groups have some `labels`."""
        check_timeline(name, kind)
        times = _times(labels)
        if not np.isfinite(times).all():
            raise StreamregError(
                f"{name!r} has an infinite value, so its groups have no ages. "
                "Leave those rows out with a filter."
            )
        latest, reach = times.max().item(), min(window or inf, MOST_HALF_LIVES * (half_life or inf))
        if (reach := reach * _STEPS[kind.sort]) < inf:
            if _STEPS[kind.sort] > 1:  # An hour, as 1 / 24, is not exact.
                reach = round(reach)
            # Whole times are compared exactly, even past 2⁵³.
            if isinstance(latest, int):
                start = floor(latest - Fraction(reach))
            else:  # A time that is on the edge but for rounding, as 1.9 - 0.3 is at 1.6, is out.
                rounding = 4 * np.finfo(f"f{(kind.bits or 64) // 8}").eps * max(abs(latest), reach)
                if rounding > reach / 2:
                    raise StreamregError(
                        f"The values of {name!r} are too large to tell ages of {reach:g} apart. "
                        "Store them as int64, dates or timestamps."
                    )
                start = latest - reach + float(rounding)
            times = times[(times > start) | (times == latest)]
        return cls(name, kind, window, half_life, times.min().item(), latest)

    def contains(self, labels: Labels) -> np.ndarray:
        return _times(labels) >= self.first

    def weights(self, labels: Labels) -> np.ndarray:
        """``0.5 ** (age / half_life)``, or 1 without decay, and 0 outside the window."""
        times = _times(labels)
        inside = times >= self.first
        if self.half_life is None:
            return inside.astype(float)
        ages = self.latest - times.clip(self.first, self.latest)
        return inside * np.exp2(-(ages / _STEPS[self.kind.sort]) / self.half_life)

    @property
    def condition(self) -> Expression | None:
        """One that every row which counts will pass, so that a pass can skip older files."""
        if self.kind.sort == "duration":
            return None
        unit = {"date": "D", "timestamp": "us"}.get(self.kind.sort)
        bound = str(np.array(self.first, f"datetime64[{unit}]")) if unit else self.first
        return Expression("greater_equal", (column(self.name), literal(bound)))


def _times(labels: Labels) -> np.ndarray:
    """Labels as int64 if they are whole, and otherwise as float64."""
    keys, vocabulary = labels
    if vocabulary is None:
        return keys.astype(np.int64, copy=False)
    values = np.array([_number(label) for label in vocabulary] or [0])
    return values.astype(np.int64 if values.dtype.kind == "i" else float).take(keys, mode="clip")


def _number(label: Any) -> int | float:
    """Folders and text files give their numbers as text. Any other text is older than all."""
    if not isinstance(label, str):
        return label
    for parse in (int, float):
        try:
            return parse(label)
        except ValueError:
            continue
    return -inf
