"""One plain sentence for each assumption: whether a departure matters, and what to do.

With enough rows every test rejects, so a departure matters only if it is also large.
"""

from dataclasses import dataclass, field
from math import nan
from typing import Any, Literal

from streamreg.errors import listed
from streamreg.estimation.collinearity import Collinearity
from streamreg.estimation.covariance import Method
from streamreg.estimation.estimate import Estimate
from streamreg.postfit.diagnostics.assumptions import Test

#: The least effects that matter: a share of residual variance, a correlation, a relative spread
#: of the variance, a distance from normal skew and kurtosis, and a variance inflation factor.
CURVATURE, CORRELATION, UNEVENNESS, SKEWNESS, INFLATION = 0.01, 0.1, 0.2, 0.5, 10.0
_LEVEL = 0.05
_CHANCE = "The rows show no clear departure, though they are too few to rule one out."

Status = Literal["fine", "matters", "unclear", "not available"]


@dataclass(frozen=True)
class Check:
    test: str
    status: Status
    verdict: str
    statistic: float = nan
    pvalue: float = nan
    df: tuple[int, ...] = ()
    #: The size of the departure, which does not grow with the rows, and the same in words.
    effect: float = nan
    finding: str = ""
    details: dict[str, Any] = field(default_factory=dict)


def _check(
    name: str, test: Test, limit: float, finding: str, fine: str, matters: str, **details: object
) -> Check:
    status: Status = "fine"
    if abs(test.effect) >= limit:
        status = "matters" if test.pvalue < _LEVEL else "unclear"
    verdict = {"fine": fine, "matters": matters, "unclear": _CHANCE}[status]
    numbers = test.statistic, test.pvalue, test.df, test.effect
    return Check(name, status, verdict, *numbers, finding, details)


def _unavailable(name: str, reason: str) -> Check:
    return Check(name, "not available", f"There is no {name} test here: {reason}.")


def linearity(test: Test | str) -> Check:
    if isinstance(test, str):
        return _unavailable("RESET", test)
    return _check(
        "RESET",
        test,
        CURVATURE,
        f"a curve would explain {percent(test.effect)} of the residual variance",
        "A curve in the fitted values would add little, so nothing here calls for another form.",
        "The model misses a curve, which biases its predictions: try powers, logarithms or "
        "interactions of the terms.",
    )


def independence(test: Test | str, estimate: Estimate, method: Method, order: str) -> Check:
    if isinstance(test, str):
        return _unavailable("Durbin–Watson", test)
    if estimate.coding.design.definition.frequency:
        remedy = "repeated rows are neighbours here, so worry only if they are not separate cases"
    elif method.cluster or method.time:
        remedy = f"the standard errors ({method}) allow for that only among the rows they link"
    else:
        remedy = "the standard errors may be wrong, so cluster them, or use HAC for a time series"
    return _check(
        "Durbin–Watson",
        test,
        CORRELATION,
        f"neighbouring residuals have a correlation of {test.effect:.2g}",
        "Neighbouring rows are nearly unrelated, though rows that share a group still need "
        "clustered errors.",
        f"Neighbouring rows are related: {remedy}.",
        order=order,
    )


def equal_variance(test: Test | str, method: Method) -> Check:
    if isinstance(test, str):
        return _unavailable("Breusch–Pagan", test)
    remedy = (
        f"the standard errors ({method}) allow for that, but prediction intervals do not"
        if method.is_robust
        else "plain standard errors may be wrong, so use HC1 errors or weights"
    )
    return _check(
        "Breusch–Pagan",
        test,
        UNEVENNESS,
        f"the terms move the variance by {percent(test.effect)} of its mean",
        "The noise hardly rises or falls with any term, though a U shape would show only in the "
        "plot of residuals.",
        f"The noise is larger for some rows than for others: {remedy}.",
    )


def normality(test: Test | str, skew: float, kurtosis: float, estimate: Estimate) -> Check:
    if isinstance(test, str):
        return _unavailable("Jarque–Bera", test)
    # Cochran's rule for a mean to be near normal, applied to the rows per coefficient.
    is_large = estimate.nobs / max(estimate.rank, 1) >= max(30, 25 * skew**2, kurtosis)
    harm = (
        "with this many rows the tests still hold, but do not rely on prediction intervals"
        if is_large
        else "p-values and intervals may be off, so look at the outliers or transform the response"
    )
    return _check(
        "Jarque–Bera",
        test,
        SKEWNESS,
        f"skew is {skew:.3g} and kurtosis {kurtosis:.3g}, against a normal 0 and 3",
        "The residuals are close enough to normal for tests and prediction intervals.",
        f"The residuals are not normal: {harm}.",
        skew=skew,
        kurtosis=kurtosis,
    )


def collinearity(found: Collinearity | str, estimate: Estimate) -> Check:
    if isinstance(found, str):
        return _unavailable("VIF", found)
    largest = max([1.0, *found.term_vif.values()])
    inflated = [term for term, vif in found.term_vif.items() if vif >= INFLATION]
    verdict = "The terms are distinct enough for each coefficient to be read on its own."
    if inflated:
        verdict = (
            f"Overlap with other terms makes the coefficients of {listed(inflated, 4)} imprecise: "
            "predictions are unharmed, but drop, centre or combine terms before reading them."
        )
    elif found.explained_by:
        verdict = (
            f"{listed(found.explained_by, 4)} cannot be estimated, so the terms that explain it "
            "carry its effect: drop it, or add rows in which it varies on its own."
        )
    return Check(
        "VIF",
        "matters" if inflated or found.explained_by else "fine",
        verdict,
        statistic=largest,
        effect=largest**0.5,
        finding=f"overlap multiplies the worst term's standard error by {largest**0.5:.3g}",
        details={
            "vif": found.vif,
            "term_vif": found.term_vif,
            "condition_number": found.condition_number,
            "scaled_condition_number": found.scaled_condition_number,
            "explained_by": {
                name: terms or (["the absorbed effects"] if estimate.effects else [])
                for name, terms in found.explained_by.items()
            },
        },
    )


def percent(share: float) -> str:
    if 0 < share < 1e-4:
        return "under 0.01%"
    return f"{100 * share:.2g}%" if share < 0.1 else f"{100 * share:,.0f}%"
