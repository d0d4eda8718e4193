"""The one way in which a model's parts are changed."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from math import isfinite

from streamreg.design.binding import BoundDesign
from streamreg.design.design import Design
from streamreg.design.scan import Summarise
from streamreg.errors import StreamregError, printable
from streamreg.estimation.least_squares import LeastSquares
from streamreg.estimation.solve import solve
from streamreg.model.assessment import assess, by_coefficient, fits_of, shifts
from streamreg.model.changes import Changes
from streamreg.sources import Source
from streamreg.statistics.state import State
from streamreg.store.ledger import Ledger
from streamreg.store.records import Binding, Head, Part, Step, new_id


def bind_more(ledger: Ledger, staying: Sequence[Part], source: Source) -> BoundDesign:
    """The design for more data. It starts anew if the model is to have no other parts."""
    if ledger.bound and (ledger.unloaded or any(part.status != "removed" for part in staying)):
        return ledger.bound.for_data(source, ledger.has_rows(staying))
    return BoundDesign.first(ledger.head.definition, source)


def commit(
    ledger: Ledger,
    head: Head,
    bound: BoundDesign | None,
    parts: Sequence[Part],
    fresh: Mapping[str, State],
    changes: Changes,
) -> Changes:
    """Make `parts` the model's, in one transaction. `fresh` holds the states not yet stored."""
    counted = [part for part in parts if part.status != "removed"]
    states, step = {part.id: fresh[part.id] for part in counted if part.id in fresh}, None
    if bound and {part.id for part in ledger.counted} != {part.id for part in counted}:
        bound = bound.for_origins([part.origin for part in counted])
        total, step, changes = _refit(ledger, bound.design, counted, fresh, changes)
        head = replace(head, binding=Binding.of(bound), total=new_id())
        states[head.total] = total
    if head != ledger.head or set(parts) != set(ledger.parts):
        with ledger.opened(write=True) as database:
            ledger.write(database, head, parts, states.items(), step)
    for notice in changes.notices:
        logging.getLogger("streamreg").warning("%s", printable(notice))
    return changes


def _refit(
    ledger: Ledger,
    design: Design,
    counted: Sequence[Part],
    fresh: Mapping[str, State],
    changes: Changes,
) -> tuple[State, Step, Changes]:
    """The merged state of other parts, their step in the history, and what changed in the fit."""
    before, after = {part.id for part in ledger.counted}, [part.id for part in counted]
    only_adds = bool(before or ledger.unloaded) and before.issubset(after)
    names = {*changes.added, *changes.replaced}
    new = [part for part in counted if part.id not in before and part.name in names]
    can_predict = bool(new) and ledger.design == design and not design.formula.absorbed
    if only_adds or can_predict:
        (earlier,) = ledger.states([ledger.head.total], design)
        fresh = {**fresh, ledger.head.total: earlier}
    # Subtracting would lose digits, so after a removal the rest are merged anew.
    if only_adds:
        after = [ledger.head.total, *(id for id in after if id not in before)]
    total = Summarise(design).fold(ledger.states(after, design, fresh))
    fits = fits_of(design, total)
    step = step_of(fits, total, changes.action)

    if (last := ledger.last_step()) is None:
        return total, step, replace(changes, rows_added=total.nobs, rows_left_out=total.incomplete)
    notices = _lost_result(design, total) if last.params and not fits else []
    notices += _lost_errors(ledger, counted)
    changes = replace(changes, shifts=shifts(last, fits), notices=notices)
    previous = fits_of(design, fresh[ledger.head.total]) if can_predict else []
    states = ledger.states([part.id for part in new], design, fresh)
    return total, step, assess(changes, zip(new, states, strict=True), previous, last, fits)


def _lost_result(design: Design, total: State) -> list[str]:
    """A notice if the statistics cannot be solved."""
    try:
        solve(design, total)
    except StreamregError as refusal:
        return [f"The model no longer has a result. {refusal}"]
    return []


def _lost_errors(ledger: Ledger, counted: Sequence[Part]) -> list[str]:
    """A notice if the default errors need a second pass over rows that are not at hand."""
    gone = next((part for part in counted if part.status == "archived" or not part.file), None)
    if gone is None or not ledger.head.method.is_robust:
        return []
    return [
        f"The model's errors ({ledger.head.method}) need a second pass, which cannot read "
        f"{gone.name!r}. Until that is back or removed, only plain errors are available."
    ]


def step_of(fits: Sequence[LeastSquares], total: State, action: str) -> Step:
    params = by_coefficient(fits, (fit.params for fit in fits))
    return Step(
        datetime.now(UTC).replace(microsecond=0),
        action,
        total.nobs,
        {name: value if isfinite(value) else None for name, value in params.items()},
        {fit.response_name: fit.measures.ssr for fit in fits if isfinite(fit.measures.ssr)},
        fits[0].df_resid if fits else 0,
    )
