"""A fit as a column of a regression table, in the plug-in format of maketables."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite
from typing import TYPE_CHECKING, Any

from streamreg.design.compatibility import Feature
from streamreg.errors import printable
from streamreg.estimation.covariance import Covariance
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.inference import TTests

if TYPE_CHECKING:
    import pandas as pd

#: The measures of fit that maketables knows under other names than ours.
_RENAMED = {"rsquared": "r2", "rsquared_adj": "adj_r2", "rsquared_within": "r2_within", "llf": "ll"}


@dataclass(frozen=True, eq=False)
class TableColumn:
    """It has no `params`, as maketables takes whatever has them for a fit of statsmodels."""

    estimate: Estimate
    covariance: Covariance
    tests: TTests

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        import pandas as pd

        tests = self.tests
        table = {"b": tests.values, "se": tests.errors, "t": tests.tvalues, "p": tests.pvalues}
        for level, alpha in (95, 0.05), (90, 0.10):
            table[f"ci{level}l"], table[f"ci{level}u"] = tests.intervals(alpha).T
        return pd.DataFrame(table, self._labels)

    @property
    def __maketables_depvar__(self) -> str:
        return printable(self.estimate.response_name)

    @property
    def __maketables_fixef_string__(self) -> str | None:
        formula = self.estimate.coding.design.formula
        names = [*self.estimate.effects.sizes, *(slope.name for slope in formula.slopes)]
        # The sign separates the effects, so none can stand within a name.
        return "+".join(re.sub(r" *\+ *", " plus ", printable(name)) for name in names) or None

    @property
    def __maketables_vcov_info__(self) -> dict[str, Any]:
        method = self.covariance.method
        return {"vcov_type": method.cov_type, "clustervar": "+".join(method.cluster) or None}

    @property
    def __maketables_default_stat_keys__(self) -> list[str]:
        features = self.estimate.features
        if Feature.FAMILY in features:
            particular = ["deviance", "pseudo_r2", "Estimator"]
        elif Feature.INSTRUMENTS in features:
            particular = ["fstat_1st", "Estimator"]
        else:
            particular = ["r2", "r2_within"]
        keys = dict.fromkeys(["se_type", "N", "n_clusters", *particular])
        return [key for key in keys if self.__maketables_stat__(key) is not None]

    def __maketables_stat__(self, key: str) -> Any:
        value = self._statistics.get(key)
        return None if isinstance(value, float) and not isfinite(value) else value

    @property
    def _statistics(self) -> dict[str, Any]:
        estimate, covariance = self.estimate, self.covariance
        found: dict[str, Any] = {
            _RENAMED.get(name, name): value for name, value in estimate.goodness_of_fit.items()
        }
        if Feature.FAMILY not in estimate.features:
            overall = estimate.overall_test(covariance)
            found |= {"fvalue": overall.fvalue, "f_pvalue": overall.pvalue}
            found["rmse"] = (found["ssr"] / estimate.nobs) ** 0.5
        elif found["llnull"] and not estimate.coding.design.family.has_scale:
            found["pseudo_r2"] = 1 - found["ll"] / found["llnull"]  # McFadden's
        strengths = estimate.extras(covariance).get("first_stage_f", {})
        return found | {
            "N": estimate.nobs,
            "df_model": estimate.df_model,
            "df_resid": estimate.df_resid,
            "se_type": printable(str(covariance.method)),
            "n_clusters": _one_or_several(covariance.clusters, ","),
            "fstat_1st": _one_or_several(list(strengths.values()), ",.2f"),
            "Estimator": estimate.estimator,
        }

    @property
    def _labels(self) -> list[str]:
        """maketables would show the column ``poly(x, 2)[1]`` as a level: ``poly(x, 2)=1``."""
        variables = self.estimate.coding.design.formula.variables
        numbered = {
            name: f"{variable.name} {name.removeprefix(variable.name).strip('[]')}"
            for variable in variables
            for name, _ in variable.numeric_columns
            if name != variable.name
        }
        labels = self.estimate.names
        for name, label in numbered.items():
            labels = [text.replace(name, label) for text in labels]
        return list(map(printable, labels))


def _one_or_several(values: Sequence[float], form: str) -> float | str | None:
    if len(values) == 1:
        return values[0]
    return " / ".join(format(value, form) for value in values) or None
