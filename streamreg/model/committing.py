"""The one way in which a model's parts are changed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from math import isfinite

from streamreg.design.binding import BoundDesign
from streamreg.design.design import Design
from streamreg.design.scan import Summarise
from streamreg.errors import StreamregError
from streamreg.estimation.solve import solve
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
    before, after = ([part.id for part in group] for group in (ledger.counted, counted))
    states, step = {id: fresh[id] for id in after if id in fresh}, None
    if bound and set(before) != set(after):
        bound = bound.for_origins([part.origin for part in counted])
        # Subtracting would lose digits, so after a removal the rest are merged anew.
        if (before or ledger.unloaded) and set(before) <= set(after):
            known = set(before)
            after = [ledger.head.total, *(id for id in after if id not in known)]
        total = Summarise(bound.design).fold(ledger.states(after, bound.design, fresh))
        head = replace(head, binding=Binding.of(bound), total=new_id())
        states[head.total], step = total, step_of(bound.design, total, changes.action)
    if head != ledger.head or set(parts) != set(ledger.parts):
        with ledger.opened(write=True) as database:
            ledger.write(database, head, parts, states.items(), step)
    return changes


def step_of(design: Design, total: State, action: str) -> Step:
    try:
        estimates = [] if design.definition.by else solve(design, total)
    except StreamregError:  # such as too few rows so far, which asking for a result will explain
        estimates = []
    params = {
        f"{estimate.response_name} ~ {name}" if len(estimates) > 1 else name: (
            value if isfinite(value) else None
        )
        for estimate in estimates
        for name, value in zip(estimate.names, estimate.params.tolist(), strict=True)
    }
    return Step(datetime.now(UTC).replace(microsecond=0), action, total.nobs, params)
