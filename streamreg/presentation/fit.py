"""A least-squares fit as a summary."""

import numpy as np

from streamreg.design.definition import Definition
from streamreg.estimation.inference import FTest, TTests
from streamreg.estimation.least_squares import LeastSquares
from streamreg.presentation.summary import Summary, number, probability
from streamreg.statistics.state import State


def summarise_fit(
    estimate: LeastSquares, tests: TTests, overall: FTest, notes: list[str], alpha: float
) -> Summary:
    measures, centring = estimate.measures, "" if estimate.has_constant else " (uncentred)"
    facts = [
        ("Rows", f"{estimate.nobs:,}"),
        ("Residual df", f"{estimate.df_resid:,}"),
        (f"R²{centring}", number(measures.rsquared)),
        (f"Adjusted R²{centring}", number(measures.rsquared_adj)),
        *([("Within R²", number(estimate.rsquared_within))] if estimate.effects else []),
        ("Residual std. error", number(np.sqrt(measures.scale))),
        (f"F({overall.df_num:,}, {overall.df_denom:,})", number(overall.fvalue)),
        ("p of F", probability(overall.pvalue)),
        ("Log-likelihood", number(estimate.llf, 10)),
        ("AIC", number(estimate.aic, 10)),
        ("BIC", number(estimate.bic, 10)),
    ]
    return Summary(_title(estimate), facts, coefficient_table(estimate.names, tests, alpha), notes)


def coefficient_table(names: list[str], tests: TTests, alpha: float = 0.05) -> list[list[str]]:
    limits = [f"{100 * share:g}%" for share in (alpha / 2, 1 - alpha / 2)]
    table = [["", "coef", "std err", "t", "p", *limits]]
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


def _title(estimate: LeastSquares) -> str:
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
        "Weights": definition.weights,
        "Frequency": definition.frequency,
        "Filter": definition.filter,
    }
    notes = [f"{label}: {value}" for label, value in options.items() if value]
    if state.incomplete:
        counts = ", ".join(f"{name} {rows:,}" for name, rows in sorted(state.missing.items()))
        notes.append(f"Rows left out for missing values: {state.incomplete:,} ({counts}).")
    return notes
