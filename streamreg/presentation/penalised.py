"""A penalised fit or path as a summary, and as plain data."""

from typing import Any

import numpy as np

from streamreg.errors import Caveat
from streamreg.estimation.penalties.path import Path
from streamreg.presentation.fit import row_notes
from streamreg.presentation.summary import Summary, number
from streamreg.statistics.state import State


def summarise_path(path: Path, state: State) -> Summary:
    definition, penalty, chosen = path.coding.design.definition, path.penalty, path.chosen
    rsquared = "R²" if path.problem.intercept else "R² (uncentred)"
    nonzero = np.count_nonzero(path.shifted[:, int(path.problem.intercept) :], axis=1)
    facts = [("Rows", f"{state.nobs:,}")]
    if penalty.name == "elastic net":
        facts.append(("l1_ratio", f"{penalty.l1_ratio:g}"))
    if chosen is None:
        steps = zip(path.alphas, nonzero, path.rsquared, strict=True)
        table = [["alpha", "nonzero", rsquared]]
        table += [[number(alpha), f"{count:,}", number(fit)] for alpha, count, fit in steps]
        notes = ["No alpha is chosen, as the model has no folds. Give alpha for a single fit."]
    else:
        facts += [
            ("alpha", number(path.alphas[chosen])),
            ("Nonzero slopes", f"{nonzero[chosen]:,}"),
            (rsquared, number(path.rsquared[chosen])),
        ]
        if path.errors:
            facts.append(("Cross-validated MSE", number(path.mean_errors[chosen])))
        pairs = zip(path.names, path.params[chosen], strict=True)
        table = [["", "coef"], *([name, number(value)] for name, value in pairs)]
        notes = _validation_notes(path)
    notes.append(
        "Columns are penalised as if standardised. Coefficients are in their own units."
        if penalty.standardize
        else "Columns are penalised in their own units."
    )
    notes += [*path.coding.design.learned.notes, *map(Caveat, path.coding.caveats)]
    title = f"{penalty.name.capitalize()}: {definition.formula}"
    return Summary(title, facts, table, notes + row_notes(definition, state))


def _validation_notes(path: Path) -> list[str]:
    if not path.errors:
        return []
    folds, count = path.coding.design.definition.folds, len(path.alphas)
    source = f"column {folds}" if isinstance(folds, str) else "row number"
    notes = [f"Cross-validated over {len(path.errors)} folds, by {source}."]
    if count > 1:
        high, low = number(path.alphas[0]), number(path.alphas[-1])
        choice = {"min": "has", "1se": "is the largest within one standard error of"}
        notes.append(
            f"alpha {choice[path.penalty.rule]} the least error of {count:,} values from {high} "
            f"to {low}."
        )
        if path.chosen == count - 1:
            notes.append("It is the smallest of them, so less penalty, or none, may do better.")
    return notes


def path_as_dict(path: Path, state: State) -> dict[str, Any]:
    """The attributes of a result, by name, as Python's own types."""
    data: dict[str, Any] = {
        "formula": path.coding.design.definition.formula,
        "penalty": path.penalty.name,
        "l1_ratio": path.penalty.l1_ratio,
        "standardize": path.penalty.standardize,
    }
    if (chosen := path.chosen) is not None:
        data |= {
            "alpha": float(path.alphas[chosen]),
            "params": dict(zip(path.names, path.params[chosen].tolist(), strict=True)),
            "ssr": float(path.ssr[chosen]),
            "rsquared": float(path.rsquared[chosen]),
        }
    data |= {
        "nobs": state.nobs,
        "n_missing": state.incomplete,
        "missing": dict(sorted(state.missing.items())),
        "alphas": path.alphas.tolist(),
        "path": dict(zip(path.names, path.params.T.tolist(), strict=True)),
    }
    if path.errors:
        data["mse_path"] = {str(fold): errors.tolist() for fold, errors in path.errors.items()}
    return data
