"""A model as the user states it. Python, the command line and saved models all share this."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Integral
from typing import Any, TypedDict, Unpack

from streamreg.design.families import Family, choose_family
from streamreg.design.masking import QUOTED
from streamreg.design.recency import RecencyOptions, checked_span
from streamreg.errors import StreamregError


class ModelOptions(RecencyOptions, total=False):
    """The arguments that, with a formula, say what is fitted and to which rows."""

    target: str | None
    features: Sequence[str] | None
    intercept: bool
    weights: str | None
    frequency: str | None
    filter: str | None
    cluster: str | Sequence[str] | None
    time: str | None
    unit: str | None
    by: str | Sequence[str] | None
    folds: int | str | None


class FamilyOptions(TypedDict, total=False):
    """What makes a model a generalised linear one."""

    family: str | None
    link: str | None
    offset: str | None


class DefinitionOptions(ModelOptions, FamilyOptions, total=False):
    """All the arguments of `define`."""


MAX_FOLDS = 100


@dataclass(frozen=True)
class Definition:
    formula: str
    #: Columns of precision weights, and of counts of repeated rows.
    weights: str | None = None
    frequency: str | None = None
    filter: str | None = None
    #: Columns that a covariance will need. Rows that lack them are left out of the fit.
    cluster: tuple[str, ...] = ()
    time: str | None = None
    #: Statistics are kept apart for each value of these columns, and for each fold.
    by: tuple[str, ...] = ()
    #: A column of folds, or how many to deal the rows of each file into.
    folds: int | str | None = None
    #: The units of a panel, which a covariance will need as it does `time`.
    unit: str | None = None
    #: Of a generalised linear model. The offset is an expression, and a term with coefficient 1.
    family: str | None = None
    link: str | None = None
    offset: str | None = None
    #: Those of a result, unless it asks for others. The statistics of all groups are kept.
    window: float | None = None
    half_life: float | None = None

    def difference(self, other: Definition) -> str | None:
        """The first thing in which two definitions differ, beyond spacing."""
        for option, ours in asdict(self).items():
            theirs = getattr(other, option)
            if ours != theirs and not (
                option in ("formula", "filter", "offset") and _tokens(ours) == _tokens(theirs)
            ):
                return f"{option} is {ours!r} in one and {theirs!r} in the other"
        return None

    def with_recency(self, options: Mapping[str, Any]) -> Definition:
        """With the window and half-life of `options` in place of both its own, if they give one."""
        if all(options.get(option) is None for option in RecencyOptions.__annotations__):
            return self
        return replace(
            self,
            window=checked_span("window", options, self.by),
            half_life=checked_span("half_life", options, self.by),
        )


def _tokens(code: str | None) -> list[str]:
    return re.findall(rf"{QUOTED}|\w+|\S", code or "")


def define(formula: str | None = None, **options: Unpack[DefinitionOptions]) -> Definition:
    """Check a model's arguments, and spell `target` and `features` as a formula."""
    folds = options.get("folds")
    is_count = isinstance(folds, Integral) and 2 <= int(folds) <= MAX_FOLDS
    if not (is_count or isinstance(folds, str | None)):
        raise StreamregError(f"folds must be a column or from 2 to {MAX_FOLDS}, not {folds!r}.")
    family = _family(options)
    return Definition(
        _formula(formula, options),
        weights=_text("weights", options.get("weights")),
        frequency=_text("frequency", options.get("frequency")),
        filter=_text("filter", options.get("filter")),
        cluster=column_names("cluster", options.get("cluster")),
        time=_text("time", options.get("time")),
        unit=_text("unit", options.get("unit")),
        by=column_names("by", options.get("by")),
        folds=folds if isinstance(folds, str | None) else int(folds),
        family=family.name if family else None,
        link=family.link if family else None,
        offset=_text("offset", options.get("offset")),
    ).with_recency(options)


def _family(options: FamilyOptions) -> Family | None:
    if (name := options.get("family")) is not None:
        return choose_family(name, options.get("link"))
    if options.get("link") is not None or options.get("offset") is not None:
        raise StreamregError(
            "link and offset go with a family: 'binomial', 'poisson' or 'gamma'. In least "
            "squares, subtract an offset from the response, as in 'I(y - z) ~ x'."
        )
    return None


def column_names(option: str, names: str | Sequence[str] | None) -> tuple[str, ...]:
    """An option that takes one column's name or several."""
    if names is None:
        return ()
    several = not isinstance(names, str) and hasattr(names, "__iter__")
    return tuple(
        dict.fromkeys(str(_text(option, name)) for name in (names if several else [names]))
    )


def cluster_columns(way: str, columns: Collection[str]) -> tuple[str, ...]:
    """The columns of one way of clustering: ``a^b`` has two, unless it is itself in `columns`."""
    if "^" not in way or way in columns:
        return (way,)
    return tuple(dict.fromkeys(name.strip() for name in way.split("^")))


def _text(option: str, value: object) -> str | None:
    if isinstance(value, str | None):
        return value
    raise StreamregError(
        f"{option} takes text that names columns of the data, not {type(value).__name__} values."
    )


def _formula(formula: str | None, options: ModelOptions) -> str:
    target, features = _text("target", options.get("target")), options.get("features")
    intercept = options.get("intercept")
    if formula is not None:
        if not isinstance(formula, str):
            raise StreamregError("The formula comes first, as text: ols('y ~ x', data).")
        if target is not None or features is not None:
            raise StreamregError("Give either a formula or target and features, not both.")
        if intercept is not None:
            raise StreamregError(
                "intercept goes with target. A formula has one, unless written as 'y ~ 0 + x'."
            )
        return formula
    if target is None:
        raise StreamregError("Give a formula such as 'y ~ x', or a target and its features.")
    intercept = intercept is None or bool(intercept)
    terms = ["."] if features is None else list(map(quoted, column_names("features", features)))
    constant = [] if intercept and terms else [str(int(intercept))]
    return f"{quoted(target)} ~ {' + '.join(constant + terms)}"


def quoted(column: str) -> str:
    """A column's name as a formula spells it."""
    if "`" in column:
        raise StreamregError(f"Column {column!r} has a backtick in its name. Rename it.")
    return column if column.isascii() and column.isidentifier() else f"`{column}`"
