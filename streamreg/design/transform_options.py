"""Functions that learn from the data, with formulaic's names, options and defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import isinf
from typing import Any

MAX_DEGREE, MAX_SPLINE_COLUMNS = 20, 200

#: The options of each, in the order in which they may be given without names.
OPTIONS = {
    "center": (),
    "scale": ("center", "scale", "ddof"),
    "poly": ("degree", "raw"),
    "bs": (
        *("df", "knots", "degree", "include_intercept"),
        *("lower_bound", "upper_bound", "extrapolation"),
    ),
    "cr": ("df", "knots", "lower_bound", "upper_bound", "constraints", "extrapolation"),
}
_EXTRAPOLATIONS = "raise", "clip", "zero", "extend"


@dataclass(frozen=True)
class Scaling:
    """``scale``, or with `scale` False, ``center``. True asks for the data's own value."""

    name: str = field(compare=False)
    center: bool | float = True
    scale: bool | float = True
    ddof: float = 1
    degree = columns = 1


@dataclass(frozen=True)
class Polynomials:
    """The orthonormal ones of degrees 1 to `degree`."""

    name: str = field(compare=False)
    degree: int

    @property
    def columns(self) -> int:
        return self.degree


@dataclass(frozen=True)
class Spline:
    """B-splines of some `degree`, or natural cubic splines."""

    name: str = field(compare=False)
    is_natural: bool
    degree: int
    #: The inner knots, or how many to place at quantiles.
    knots: tuple[float, ...] | int
    lower_bound: float | None
    upper_bound: float | None
    extrapolation: str | None
    is_centred: bool

    @property
    def inner_knots(self) -> int:
        return self.knots if isinstance(self.knots, int) else len(self.knots)

    @property
    def columns(self) -> int:
        return self.inner_knots + (2 - self.is_centred if self.is_natural else self.degree)


type Transform = Scaling | Polynomials | Spline


def choose_transform(function: str, name: str, given: Mapping[str, Any]) -> Transform:
    """Raises a ValueError that says which option is wrong."""
    numbers = {k: v for k, v in given.items() if k not in ("knots", "constraints", "extrapolation")}
    if any(isinstance(x, str) or isinf(x) for x in (*numbers.values(), *given.get("knots", ()))):
        raise ValueError("its options must be finite numbers.")
    if function == "poly":
        return Polynomials(name, _count(given, "degree", 1, MAX_DEGREE, default=1))
    if function in ("bs", "cr"):
        return _spline(function == "cr", name, given)
    if given.get("scale", 1) is not False and not given.get("scale", 1):
        raise ValueError("scale cannot be 0.")
    return Scaling(name, **{"scale": function == "scale", **given})


def _spline(is_natural: bool, name: str, given: Mapping[str, Any]) -> Spline:
    if given.get("include_intercept"):
        raise ValueError("leave out include_intercept, and any '0 +'. That gives the same fit.")
    if given.get("constraints", "center") != "center":
        raise ValueError("the only constraints are 'center'.")
    if given.get("extrapolation", "raise") not in _EXTRAPOLATIONS:
        raise ValueError(f"extrapolation is one of {', '.join(map(repr, _EXTRAPOLATIONS))}.")
    if ("df" in given) == ("knots" in given) and (is_natural or "df" in given):
        raise ValueError("give either df or knots.")
    degree, is_centred = _count(given, "degree", 0, MAX_DEGREE, default=3), "constraints" in given
    fewest = 2 - is_centred if is_natural else degree
    stated = sorted(map(float, given.get("knots", ())))
    knots: tuple[float, ...] | int = tuple(dict.fromkeys(stated) if is_natural else stated)
    if "df" in given:
        knots = _count(given, "df", max(fewest, 1), MAX_SPLINE_COLUMNS, default=0) - fewest or ()
    bounds = given.get("lower_bound"), given.get("upper_bound")
    spline = Spline(
        name, is_natural, degree, knots, *bounds, given.get("extrapolation"), is_centred
    )
    if not 0 < spline.columns <= MAX_SPLINE_COLUMNS:
        raise ValueError(f"a spline has from 1 to {MAX_SPLINE_COLUMNS} columns.")
    return spline


def _count(given: Mapping[str, Any], option: str, least: int, most: int, default: int) -> int:
    if (value := given.get(option, default)) not in range(least, most + 1):
        raise ValueError(f"the {option} must be from {least} to {most}.")
    return int(value)
