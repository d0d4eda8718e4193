"""A least-squares fit as a summary, and as plain data."""

from typing import Any

import numpy as np

from streamreg.design.definition import Definition
from streamreg.errors import listed
from streamreg.estimation.covariance import Covariance
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.inference import (
    TTests,
    coefficient_tests,
    first_stage_tests,
    overall_test,
)
from streamreg.presentation.summary import Summary, number, probability
from streamreg.statistics.state import State

_MEASURES = (
    *("nobs", "df_model", "df_resid", "scale", "ssr", "ess", "centered_tss", "uncentered_tss"),
    *("rsquared", "rsquared_adj", "llf", "aic", "bic"),
)


def summarise_fit(
    estimate: Estimate, covariance: Covariance, state: State, alpha: float = 0.05
) -> Summary:
    test = overall_test(estimate, covariance)
    centring = "" if estimate.has_constant else " (uncentred)"
    facts = [
        ("Rows", f"{estimate.nobs:,}"),
        ("Residual df", f"{estimate.df_resid:,}"),
        (f"R²{centring}", number(estimate.rsquared)),
        (f"Adjusted R²{centring}", number(estimate.rsquared_adj)),
        *([("Within R²", number(estimate.rsquared_within))] if estimate.effects else []),
        ("Residual std. error", number(np.sqrt(estimate.scale))),
        (f"F({test.df_num:,}, {test.df_denom:,})", number(test.fvalue)),
        ("p of F", probability(test.pvalue)),
        ("Log-likelihood", number(estimate.llf, 10)),
        ("AIC", number(estimate.aic, 10)),
        ("BIC", number(estimate.bic, 10)),
    ]
    table = coefficient_table(estimate.names, coefficient_tests(estimate, covariance), alpha)
    return Summary(_title(estimate), facts, table, _notes(estimate, covariance, state))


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


def _title(estimate: Estimate) -> str:
    definition = estimate.coding.design.definition
    method = "Weighted least squares" if definition.weights else "Least squares"
    method = "Two-stage least squares" if estimate.first_stages else method
    if estimate.coding.is_partial or len(estimate.coding.having("response")) > 1:
        return f"{method} for {estimate.response_name}, within {_shortened(definition.formula)}"
    return f"{method}: {_shortened(definition.formula)}"


def _shortened(formula: str) -> str:
    formula = " ".join(formula.split())
    return formula if len(formula) <= 160 else f"{formula[:156]} ..."


def _notes(estimate: Estimate, covariance: Covariance, state: State) -> list[str]:
    counts = " and ".join(f"{count:,}" for count in covariance.clusters)
    notes = [f"Standard errors: {covariance.method}{f' ({counts} clusters)' if counts else ''}."]
    if covariance.repaired:
        notes.append("The covariance had negative eigenvalues, which were raised to zero.")
    if estimate.coding.is_partial or len(estimate.coding.having("response")) > 1:
        notes.append("Fitted to the same rows as the whole model: those that have all its columns.")
    absorbed: list[str] = []
    if effects := estimate.effects:
        levels = ", ".join(f"{name} ({count:,} levels)" for name, count in effects.sizes.items())
        notes.append(f"Absorbed effects: {levels}.")
        absorbed = estimate.coding.names([c for c in estimate.columns if effects.absorbs(c)])
    if absorbed:
        notes.append(f"Not estimable, being absorbed by the effects: {listed(absorbed)}.")
    lost = [name for name in estimate.not_estimable if name not in absorbed]
    if lost:
        notes.append(
            f"Not estimable, being constant or collinear with earlier terms: {listed(lost)}."
        )
    if estimate.first_stages:
        tests = zip(estimate.first_stages, first_stage_tests(estimate, covariance), strict=True)
        notes += [f"First stage of {stage.response_name}: {test}." for stage, test in tests]
    notes += [
        f"{name} has levels that are spelt almost alike: {listed(alike)}. They are fitted apart, "
        "so if they mean the same, correct the data."
        for name, alike in estimate.coding.lookalikes.items()
    ]
    return notes + row_notes(estimate.coding.design.definition, state)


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


def fit_as_dict(estimate: Estimate, covariance: Covariance, state: State) -> dict[str, Any]:
    """The attributes of a result, by name, as Python's own types."""
    tests, test = coefficient_tests(estimate, covariance), overall_test(estimate, covariance)

    def named(values: np.ndarray) -> dict[str, Any]:
        return dict(zip(estimate.names, values.tolist(), strict=True))

    data = {
        "formula": estimate.coding.design.definition.formula,
        "response": estimate.response_name,
        "params": named(tests.values),
        "bse": named(tests.errors),
        "tvalues": named(tests.tvalues),
        "pvalues": named(tests.pvalues),
        "conf_int": named(tests.intervals()),
        **{name: getattr(estimate, name) for name in _MEASURES},
        "fvalue": test.fvalue,
        "f_pvalue": test.pvalue,
        "cov_type": covariance.method.cov_type,
        "not_estimable": estimate.not_estimable,
        "n_missing": state.incomplete,
        "missing": dict(sorted(state.missing.items())),
    }
    rows = zip(estimate.names, covariance.matrix(estimate), strict=True)
    data["cov_params"] = {name: named(row) for name, row in rows}
    if covariance.clusters:
        data["n_clusters"] = dict(zip(covariance.method.cluster, covariance.clusters, strict=True))
    if estimate.effects:
        data["rsquared_within"] = estimate.rsquared_within
    if estimate.first_stages:
        stages = zip(estimate.first_stages, first_stage_tests(estimate, covariance), strict=True)
        data["first_stage_f"] = {stage.response_name: test.fvalue for stage, test in stages}
    return data
