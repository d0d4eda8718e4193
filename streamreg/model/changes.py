"""What an operation did to a model, and the one way in which it is made so."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from math import isfinite
from typing import Any

from streamreg.design.binding import BoundDesign
from streamreg.design.design import Design
from streamreg.design.scan import Summarise
from streamreg.errors import StreamregError
from streamreg.estimation.solve import solve
from streamreg.statistics.state import State
from streamreg.store.ledger import Ledger
from streamreg.store.records import Binding, Head, Part, Step, new_id


@dataclass(frozen=True, repr=False)
class Changes:
    """The paths, or the names of rows from memory, by what happened to them."""

    added: Sequence[str] = ()
    replaced: Sequence[str] = ()
    #: From each old path to the new.
    renamed: Mapping[str, str] = field(default_factory=dict)
    #: Files that had vanished, whose rows were kept or dropped.
    kept: Sequence[str] = ()
    dropped: Sequence[str] = ()
    removed: Sequence[str] = ()
    #: How many files were as the model held them, and how many stay out as removed earlier.
    unchanged: int = 0
    left_out: int = 0

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def action(self) -> str:
        """What happened, in a few words."""
        counts = {verb: len(own) for verb, own in vars(self).items() if not isinstance(own, int)}
        return ", ".join(f"{verb} {n:,}" for verb, n in counts.items() if n) or "no change"

    def __repr__(self) -> str:
        return f"<Changes: {self.action}>"


def commit(
    ledger: Ledger,
    head: Head,
    bound: BoundDesign | None,
    parts: Sequence[Part],
    fresh: Mapping[str, State],
    changes: Changes,
) -> None:
    """Make `parts` the model's, in one transaction. `fresh` holds the states not yet stored."""
    counted = [part for part in parts if part.status != "removed"]
    before, after = ([part.id for part in own] for own in (ledger.counted, counted))
    states, step = {id: fresh[id] for id in after if id in fresh}, None
    if bound and set(before) != set(after):
        bound = bound.for_origins([part.origin for part in counted])
        # Subtracting would lose digits, so after a removal the rest are merged anew.
        if before and set(before) <= set(after):
            known = set(before)
            after = [ledger.head.total, *(id for id in after if id not in known)]
        total = Summarise(bound.design).fold(ledger.states(after, bound.design, fresh))
        head = replace(head, binding=Binding.of(bound), total=new_id())
        states[head.total], step = total, step_of(bound.design, total, changes.action)
    if head != ledger.head or set(parts) != set(ledger.parts):
        with ledger.opened(write=True) as database:
            ledger.write(database, head, parts, states.items(), step)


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
