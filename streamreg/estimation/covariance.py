"""Which covariance of the coefficients is wanted, and its value."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import TypedDict

import numpy as np

from streamreg.design.compatibility import Feature
from streamreg.design.definition import cluster_columns, column_names
from streamreg.design.design import Design
from streamreg.design.robust import Keeps, hindrance
from streamreg.errors import Caveat, StreamregError, suggestion
from streamreg.estimation.doubts import Doubt
from streamreg.estimation.support import Support

COV_TYPES = ("nonrobust", "HC0", "HC1", "HC2", "HC3", "HAC", "DK", "cluster", "CRV3")
MAX_LAGS = 10_000
MAX_WAYS = 3


class UnorderedTimes(StreamregError):
    """The rows are no single series, so no HAC errors of theirs are right, whenever found."""


class CovarianceOptions(TypedDict, total=False):
    cov_type: str | None
    cluster: str | Sequence[str] | None
    time: str | None
    unit: str | None
    maxlags: int | None


@dataclass(frozen=True)
class Method:
    """A way to estimate the covariance. All but the default need further sums or a second pass."""

    cov_type: str = "nonrobust"
    cluster: tuple[str, ...] = ()
    time: str | None = None
    maxlags: int | None = None
    unit: str | None = None

    @property
    def is_robust(self) -> bool:
        return self.cov_type != "nonrobust"

    @property
    def keeps(self) -> Keeps | None:
        """The sums from which it follows at any coefficients, if there are such."""
        if self.cluster:
            return "sums by cluster"
        return "fourth moments" if self.cov_type in ("HC0", "HC1") else None

    def keeps_for(self, design: Design) -> Keeps | None:
        return None if hindrance(design, self.keeps) else self.keeps

    @property
    def units(self) -> str:
        """What it takes to be independent."""
        if self.time:
            return "time windows"
        return "clusters" if self.cluster else "rows"

    @property
    def lags(self) -> int:
        return self.maxlags or 0

    @property
    def is_one_series(self) -> bool:
        """Whether lags count rows, and not the periods of a panel."""
        return self.cov_type == "HAC" and not self.unit

    def ways(self, design: Design) -> list[tuple[str, ...]]:
        """The columns whose combinations are the clusters of each way."""
        return [cluster_columns(way, design.names.columns) for way in self.cluster]

    def columns(self, design: Design) -> tuple[str, ...]:
        """Those that it reads."""
        named = chain(*self.ways(design), filter(None, (self.time, self.unit)))
        return tuple(dict.fromkeys(named))

    @property
    def features(self) -> dict[Feature, str]:
        features = {Feature.ROBUST: f"{Feature.ROBUST} ({self})"} if self.is_robust else {}
        if self.cov_type in ("HC2", "HC3"):
            features[Feature.LEVERAGE_ERRORS] = self.cov_type
        if self.cov_type == "CRV3":
            features[Feature.JACKKNIFE] = self.cov_type
        return features

    def __str__(self) -> str:
        if self.cluster:
            kind = "CRV3, " if self.cov_type == "CRV3" else ""
            return f"{kind}clustered by {' and '.join(self.cluster)}"
        if not self.time:
            return self.cov_type
        name = "Driscoll–Kraay" if self.cov_type == "DK" else "HAC"
        within = f" within {self.unit}" if self.unit else ""
        return f"{name}{within}, {self.maxlags} lags by {self.time}"


def choose_method(
    cov_type: str | None = None,
    cluster: str | Sequence[str] | None = None,
    time: str | None = None,
    maxlags: int | None = None,
    unit: str | None = None,
) -> Method:
    """Check the options of a covariance against each other."""
    clusters = column_names("cluster", cluster)
    wanted = str(cov_type or ("cluster" if clusters else "nonrobust"))
    chosen = {name.casefold(): name for name in COV_TYPES}.get(wanted.casefold())
    if chosen is None:
        raise StreamregError(f"There is no cov_type {wanted!r}. {suggestion(wanted, COV_TYPES)}")
    if (chosen in ("cluster", "CRV3")) != bool(clusters):
        raise StreamregError(
            f"cluster does not go with cov_type {chosen!r}. Give only one of them."
            if clusters
            else "Name the column of clusters with cluster."
        )
    if chosen == "CRV3" and len(clusters) > 1:
        raise StreamregError(
            "CRV3 leaves out one cluster at a time, so it takes one way of clustering. Name one, "
            "or drop cov_type."
        )
    if len(clusters) > MAX_WAYS:
        raise StreamregError(
            f"Errors are clustered in up to {MAX_WAYS} ways, not {len(clusters)}. For one way by "
            "the combinations of several columns, write 'a^b'."
        )
    _check_lags(chosen, time, maxlags, unit)
    return Method(chosen, clusters, time, None if maxlags is None else int(maxlags), unit)


def _check_lags(cov_type: str, time: object, maxlags: object, unit: object) -> None:
    if cov_type not in ("HAC", "DK"):
        if any(option is not None for option in (time, maxlags, unit)):
            raise StreamregError(
                "time, unit and maxlags apply only to cov_type 'HAC' or 'DK'. Add that, or drop "
                "them."
            )
    elif not (time and isinstance(time, str)) or maxlags not in range(MAX_LAGS + 1):
        raise StreamregError(
            f"cov_type {cov_type!r} needs time, the column that orders the rows, and maxlags, "
            f"a whole number from 0 to {MAX_LAGS:,}."
        )
    elif unit is not None and cov_type == "DK":
        raise StreamregError(
            "cov_type 'DK' sums over all units in each period, so it takes no unit. Drop that, "
            "or use 'HAC' for Newey–West within units."
        )
    elif unit is not None and (not (unit and isinstance(unit, str)) or unit == time):
        raise StreamregError("unit names one column other than time, such as 'firm'.")


@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance of an estimate's coefficients is ``root.T @ core @ root``."""

    method: Method
    #: A (rank, rank) array, or one number that stands for that multiple of the identity.
    core: np.ndarray
    #: The degrees of freedom of its t and F tests. If infinite, they are z and χ² tests.
    df: float
    #: The number of clusters in each way.
    clusters: tuple[int, ...] = ()
    #: With several ways, the part of `core` that was subtracted for their intersections.
    subtracted: np.ndarray = field(default_factory=lambda: np.array(0.0))
    #: The small-sample factor that `core` includes.
    correction: float = 1.0
    #: The rows of high leverage, or the clusters in each way.
    support: tuple[Support, ...] = ()
    #: The variance of a direction of length 1 that is only rounding.
    floor: float = 0.0
    #: What stands against every test.
    doubt: Doubt = Doubt.NONE
    #: Whether an earlier release kept it in a saved model whose rows are out of reach.
    is_outdated: bool = False
    #: The same kind of covariance for each of the estimate's auxiliary regressions.
    auxiliary: tuple[Covariance, ...] = ()

    @property
    def notes(self) -> list[str]:
        counts = " and ".join(f"{count:,}" for count in self.clusters)
        notes = [f"Standard errors: {self.method}{f' ({counts} clusters)' if counts else ''}."]
        if self.is_outdated:
            notes.append(
                Caveat(
                    "These errors were kept by an earlier release, under its rules for degrees of "
                    f"freedom and with no check that the {self.method.units} support the tests. "
                    "Make the model's files available to compute them again."
                )
            )
        return notes

    def between(self, directions: np.ndarray) -> np.ndarray:
        """The covariance matrix of the combinations whose images under `root` are the columns."""
        return directions.T @ np.dot(self.core, directions)
