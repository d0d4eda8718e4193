"""Fit a saved generalised linear model again, to all its files."""

from collections.abc import Mapping, Sequence
from typing import Any

from streamreg.api.statistics import Statistics
from streamreg.design.design import Design
from streamreg.errors import StreamregError, TemporaryError
from streamreg.irls.fit import fit_glm
from streamreg.irls.restoring import restorable
from streamreg.model.rereading import lasting_obstacle, rows_of
from streamreg.store.fits import read_fit
from streamreg.store.ledger import Ledger
from streamreg.store.records import Part


def refitted(
    ledger: Ledger, design: Design, parts: Sequence[Part], options: Mapping[str, Any]
) -> Statistics:
    """The search starts from the coefficients that the ledger's model has."""
    if isinstance(runner := rows_of(parts, options), str):
        kind = StreamregError if lasting_obstacle(parts) else TemporaryError
        raise kind(
            f"A generalised linear model reads all its files at each change, but {runner}. "
            "The result is as it was. Bring the file back, or update the model and drop its rows."
        )
    earlier = None
    if ledger.head.fit and ledger.design == design:
        with ledger.opened() as database:
            earlier = read_fit(database, ledger).linear
    fit = restorable(fit_glm(design, runner, earlier), runner)
    method = ledger.head.method
    return Statistics.of_glm(fit, method if method.is_robust else None, runner)
