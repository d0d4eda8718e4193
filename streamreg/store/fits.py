"""The fit of a generalised linear model, which its rows' statistics alone do not determine."""

from dataclasses import replace
from math import isfinite

from streamreg.design.left_out import LeftOut
from streamreg.estimation.standardising import standardised
from streamreg.irls.estimate import GLMEstimate
from streamreg.irls.restoring import restored
from streamreg.statistics.state import State
from streamreg.store.codec import Damaged
from streamreg.store.database import Database
from streamreg.store.ledger import Ledger, read_state
from streamreg.store.records import Fit, new_id


def stored_fit(fit: GLMEstimate) -> tuple[Fit, dict[str, State]]:
    """Its record, and the states that this names."""
    expected = replace(fit.expected, nobs=fit.nobs) if fit.expected.moments else State()
    whole = fit.separation.whole if fit.separation else State()
    states = {new_id(): state for state in (fit.state, expected, whole)}
    likelihood = fit.likelihood
    if not isfinite(likelihood.saturated):  # An exact gamma fit has no likelihood.
        likelihood = replace(likelihood, saturated=0.0)
    last, second, third = states
    return Fit((last, second, third), likelihood, fit.coding.design.left_out.separated), states


def read_fit(database: Database, ledger: Ledger) -> GLMEstimate:
    record, design = ledger.head.fit, ledger.design
    if not (record and design):
        raise Damaged("its fit is lost")
    if design.is_provisional:
        design = standardised(design, read_state(database, ledger.head.total, design))
    design = replace(design, left_out=LeftOut(separated=record.uninformative))
    last, expected, whole = (read_state(database, id, design) for id in record.states)
    return restored(design, record.likelihood, last, expected, whole)
