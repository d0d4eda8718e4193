"""One regression, described so that every tool can run it. Imports nothing heavy."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# "params" and perhaps "bse", each from term names to a number, or to one for each sorted group.
Answer = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Job:
    """Regress the response on an intercept and the terms below."""

    terms: tuple[str, ...]  # numeric, as formulaic names them: x0, np.log(x0), I(x0 * x0), x0:x1
    factors: tuple[str, ...] = ()
    slopes: tuple[tuple[str, str], ...] = ()  # one of `terms` interacted with one of `factors`
    absorb: tuple[str, ...] = ()
    weights: str | None = None
    filter: str | None = None  # a comparison that reads the same in Python and SQL
    cov_type: str | None = None  # "HC1"
    cluster: str | None = None
    second_cluster: str | None = None  # which no peer takes
    by: str | None = None
    family: str | None = None  # "binomial" or "poisson", in place of least squares
    response: str = "y"
    data: str = ""  # a folder
    scheduler: str | None = None  # the address of a Dask cluster

    @property
    def formula(self) -> str:
        factors = [f"C({factor})" for factor in self.factors]
        slopes = [f"{term}:C({factor})" for term, factor in self.slopes]
        formula = f"{self.response} ~ " + " + ".join([*self.terms, *factors, *slopes])
        return f"{formula} | {' + '.join(self.absorb)}" if self.absorb else formula

    @property
    def options(self) -> dict[str, Any]:
        """Keyword arguments for streamreg."""
        names = ("weights", "filter", "cov_type", "cluster", "by", "family")
        options = {name: getattr(self, name) for name in names if getattr(self, name)}
        if self.second_cluster:
            options["cluster"] = [self.cluster, self.second_cluster]
        return options

    @property
    def expressions(self) -> list[str]:
        """The numeric terms and then the response, in what Python and SQL have in common."""
        terms = [term.replace("np.log", "ln").replace("np.", "") for term in self.terms]
        return [term.removeprefix("I").replace(":", " * ") for term in terms] + [self.response]

    @property
    def numeric(self) -> list[str]:
        """The columns that are read as numbers."""
        text = " ".join([*self.expressions, self.weights or "", self.filter or ""])
        return list(dict.fromkeys(re.findall(r"\b[a-z]\w*\b(?!\()", text)))

    @property
    def keys(self) -> list[str]:
        """The columns that are read as labels."""
        keys = [*self.factors, *self.absorb, self.cluster, self.second_cluster, self.by]
        return list(dict.fromkeys(filter(None, keys)))

    @property
    def files(self) -> list[str]:
        return sorted(map(str, Path(self.data).iterdir()))

    @property
    def is_csv(self) -> bool:
        return ".csv" in next(Path(self.data).iterdir()).suffixes
