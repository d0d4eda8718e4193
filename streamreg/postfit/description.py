"""Descriptive statistics of the numbers in a fit's rows."""

from math import sqrt

import numpy as np

from streamreg.design.expression import Expression, column
from streamreg.design.quantiles import quantiles
from streamreg.design.values import SumPowers, Values
from streamreg.errors import changed_data
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.standardising import exact_products
from streamreg.passes import Runner

STATISTICS = "count", "mean", "std", "min", "25%", "50%", "75%", "max"


def describe(fit: Estimate, runner: Runner) -> dict[str, list[float]]:
    """The `STATISTICS` of each variable. Rows count by their frequencies, and not their weights."""
    design, named = fit.coding.design, _variables(fit)
    values = Values(design, list(named.items()), select=fit.rows, has_gaps=True)
    count = len(named)
    places = quantiles(
        runner.run, design.long_request, values, [np.linspace(0, 1, 5).tolist()] * count
    )
    medians = np.nan_to_num([found[2] for found in places]).tolist()
    sums, table = runner.run(SumPowers(values, medians, [1] * count)), {}
    for name, moments, median, found in zip(named, sums, medians, places, strict=True):
        rows, mean, std = 0.0, np.nan, np.nan
        if moments:
            (rows, total), (_, squares) = exact_products(moments, (), [0, 1])
            mean = median + total / rows
            std = sqrt(max(squares - total**2 / rows, 0) / (rows - 1)) if rows > 1 else np.nan
        table[name] = [float(rows), mean, std, *found]
    if not any(v.expression.fills for v in design.formula.variables):
        for rows, *_ in table.values():
            if rows != fit.nobs:
                raise changed_data(f"it has {rows:,.0f} rows, not {fit.nobs:,}")
    return table


def _variables(fit: Estimate) -> dict[str, Expression]:
    """Each variable that is one number, after the columns of numbers that it is computed from."""
    design, named = fit.coding.design, dict[str, Expression]()
    terms = [block.term for block in fit.coding.blocks if block.role != "response"]
    for variable in (v for term in (fit.coding.columns[fit.response].term, *terms) for v in term):
        if not design.is_categorical(variable):
            numbers = (c for c in variable.expression.columns if design.kinds[c].sort == "number")
            named |= {name: column(name) for name in numbers}
            if not variable.degree:
                named[variable.name] = variable.expression
    return named
