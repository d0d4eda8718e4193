"""What fits by group and penalised fits do not combine with."""

from streamreg.design.design import Design
from streamreg.errors import StreamregError, listed
from streamreg.estimation.covariance import Method


def check_grouped(design: Design, method: Method) -> None:
    if design.definition.by:
        _require_plain("A fit by group", design, method, {"folds": design.definition.folds})


def check_penalised(design: Design, method: Method, standardize: bool) -> None:
    if standardize and () not in design.formula.terms:
        raise StreamregError("standardize centres the columns, so it needs an intercept.")
    _require_plain("A penalised fit", design, method, {"groups (by)": design.definition.by})


def _require_plain(fit: str, design: Design, method: Method, more: dict[str, object]) -> None:
    formula = design.formula
    features = more | {
        "absorbed effects": formula.absorbed,
        "instruments": formula.endogenous,
        f"robust errors ({method})": method.is_robust,
        f"several responses ({listed(y.name for y in formula.responses)})": formula.responses[1:],
    }
    for feature in filter(features.get, features):
        raise StreamregError(f"{fit} does not go with {feature}. Define the model without them.")
