"""A fit as a summary."""

import numpy as np

from streamreg.design.definition import Definition
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.inference import FTest, TTests
from streamreg.presentation.summary import Summary, number, probability
from streamreg.statistics.state import State


def summarise_fit(
    estimate: Estimate, tests: TTests, facts: list[tuple[str, str]], notes: list[str], alpha: float
) -> Summary:
    counts = [("Rows", f"{estimate.nobs:,}"), ("Residual df", f"{estimate.df_resid:,}")]
    table = coefficient_table(estimate.names, tests, alpha)
    return Summary(_title(estimate), counts + facts, table, notes)


def least_squares_facts(estimate: Estimate, overall: FTest) -> list[tuple[str, str]]:
    centring = "" if estimate.has_constant else " (uncentred)"
    measures = estimate.goodness_of_fit | {"sigma": np.sqrt(estimate.scale)}

    def shown(digits: int, **labels: str) -> list[tuple[str, str]]:
        return [
            (labels[name], number(measures[name], digits)) for name in labels if name in measures
        ]

    return [
        *shown(6, rsquared=f"R²{centring}", rsquared_adj=f"Adjusted R²{centring}"),
        *shown(6, rsquared_within="Within R²", sigma="Residual std. error"),
        (f"F({overall.df_num:,}, {overall.df_denom:,})", number(overall.fvalue)),
        ("p of F", probability(overall.pvalue)),
        *shown(10, llf="Log-likelihood", aic="AIC", bic="BIC"),
    ]


def limit_headings(alpha: float) -> list[str]:
    return [f"{100 * share:g}%" for share in (alpha / 2, 1 - alpha / 2)]


def coefficient_table(names: list[str], tests: TTests, alpha: float = 0.05) -> list[list[str]]:
    statistic = "z" if np.isinf(tests.df).any() else "t"
    table = [["", "coef", "std err", statistic, "p", *limit_headings(alpha)]]
    columns = (
        names,
        tests.values,
        tests.errors,
        tests.tvalues,
        tests.pvalues,
        tests.intervals(alpha),
    )
    for name, value, error, t, p, (low, high) in zip(*columns, strict=True):
        cells = [
            number(value),
            number(error, 4),
            number(t, 4),
            probability(p),
            number(low),
            number(high),
        ]
        table.append([name, *(["not estimable"] + [""] * 5 if np.isnan(value) else cells)])
    return table


def _title(estimate: Estimate) -> str:
    formula = _shortened(estimate.coding.design.definition.formula)
    if estimate.is_partial:
        return f"{estimate.estimator} for {estimate.response_name}, within {formula}"
    return f"{estimate.estimator}: {formula}"


def _shortened(formula: str) -> str:
    formula = " ".join(formula.split())
    return formula if len(formula) <= 160 else f"{formula[:156]} ..."


def row_notes(definition: Definition, state: State) -> list[str]:
    """How rows were chosen and weighed."""
    options = {
        "Offset": definition.offset,
        "Weights": definition.weights,
        "Frequency": definition.frequency,
        "Filter": definition.filter,
    }
    notes = [f"{label}: {value}" for label, value in options.items() if value]
    if state.incomplete:
        counts = ", ".join(f"{name} {rows:,}" for name, rows in sorted(state.missing.items()))
        notes.append(f"Rows left out for missing values: {state.incomplete:,} ({counts}).")
    return notes
