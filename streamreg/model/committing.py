"""The one way in which a model's parts are changed."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

from streamreg.api.first_pass import with_learned
from streamreg.api.statistics import Statistics
from streamreg.design.binding import BoundDesign
from streamreg.design.design import Design
from streamreg.design.robust import too_many
from streamreg.design.scan import Summarise
from streamreg.errors import StreamregError, printable
from streamreg.estimation.covariance import Method
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.least_squares import LeastSquares
from streamreg.estimation.standardising import restated, standardised
from streamreg.model.assessment import assess, shifts
from streamreg.model.changes import Changes
from streamreg.model.outcome import Outcome
from streamreg.model.rereading import in_order, lasting_obstacle
from streamreg.model.statistics import SavedStatistics
from streamreg.passes import Runner
from streamreg.statistics.state import State
from streamreg.store import covariances
from streamreg.store.ledger import Ledger
from streamreg.store.records import Binding, Head, Part, new_id
from streamreg.store.states import encode_state

_FROZEN = (
    "The model reads its files again at each change, and cannot read archived ones. "
    "While their rows count, it takes no more."
)


def bind_more(ledger: Ledger, staying: Sequence[Part], runner: Runner) -> BoundDesign:
    """The design for more data. It starts anew if the model is to have no other parts."""
    has_rows = ledger.has_rows(staying)
    if ledger.bound and (ledger.unloaded or any(part.status != "removed" for part in staying)):
        bound = ledger.bound.for_data(runner.source, has_rows)
    else:
        bound = BoundDesign.first(ledger.head.definition, runner.source)
    return bound if has_rows else replace(bound, design=with_learned(bound.design, runner, True))


def job_for(ledger: Ledger, staying: Sequence[Part], design: Design) -> Summarise:
    """The job for more rows. It keeps sums for robust errors unless earlier rows lack them."""
    is_whole = ledger.head.has_robust_sums or not ledger.has_rows(staying)
    return Summarise(design, keeps=ledger.head.method.keeps_for(design) if is_whole else None)


def commit(
    ledger: Ledger,
    head: Head,
    bound: BoundDesign | None,
    parts: Sequence[Part],
    fresh: Mapping[str, State],
    changes: Changes,
    options: Mapping[str, Any] | None,
) -> Changes:
    """Make `parts` the model's, in one transaction.

    `fresh` holds the states not yet stored. A removal has no run `options`.
    """
    counted = [part for part in parts if part.status != "removed"]
    states = {part.id: fresh[part.id] for part in counted if part.id in fresh}
    outcome, step, encoded = None, None, []
    if bound and {part.id for part in ledger.counted} != {part.id for part in counted}:
        bound = bound.for_origins([part.origin for part in counted])
        change = _Change(ledger, bound.design, counted, fresh)
        has_sums = (total := change.total).robust is not None
        head = replace(head, binding=Binding.of(bound), total=new_id(), has_robust_sums=has_sums)
        if not has_sums:
            states = {id: replace(state, robust=None) for id, state in states.items()}
        with ThreadPoolExecutor(1) as beside:  # A solve leaves a core idle.
            encoding = beside.submit(_encoded, states | {head.total: total})
            outcome = change.outcome(head.sources, options)
        step, changes = outcome.step(total.nobs, changes.action), change.assessed(changes, outcome)
        head, states = _with_fit(head, outcome)
        encoded = encoding.result()
    elif bound and (head.fit or (head.method.is_robust and not head.has_robust_sums)):
        if options is not None and not (head.fit or lasting_obstacle(ledger.counted)):
            _keep_errors(ledger, options, is_last_chance=bool(changes.kept))
        if changes.kept and not (head.definition.window or head.definition.half_life):
            changes = replace(changes, notices=[_FROZEN])
    if head != ledger.head or set(parts) != set(ledger.parts):
        with ledger.opened(write=True) as database:
            ledger.write(database, head, parts, [*encoded, *_encoded(states)], step)
            if outcome and outcome.statistics.method.is_robust:
                for fit, covariance in zip(outcome.fits, outcome.covariances, strict=False):
                    covariances.put(database, head.total, fit, covariance)
    for notice in changes.notices:
        logging.getLogger("streamreg").warning("%s", printable(notice))
    return changes


def _keep_errors(ledger: Ledger, options: Mapping[str, Any], is_last_chance: bool) -> None:
    """Make the second pass that a merge or an earlier release has left undone."""
    if (last := ledger.last_step()) is None or last.bse or not last.params:
        return
    statistics = SavedStatistics.load(ledger.path, options).solvable({})
    try:
        for fit in statistics.estimates():
            statistics.covariance(fit, statistics.method)
    except StreamregError as refusal:
        if is_last_chance and isinstance(statistics.rows, str):
            raise StreamregError(f"{refusal} Nothing was archived.") from None


def _encoded(states: Mapping[str, State]) -> list[tuple[str, bytes]]:
    return [(id, encode_state(state)) for id, state in states.items()]


def _with_fit(head: Head, outcome: Outcome) -> tuple[Head, dict[str, State]]:
    """The head with the fit of a generalised linear model, and the states of that."""
    if not outcome.statistics.fit:
        return replace(head, fit=None), {}
    from streamreg.store.fits import stored_fit

    record, states = stored_fit(outcome.statistics.fit)
    return replace(head, fit=record), states


@dataclass(frozen=True, eq=False)
class _Change:
    """From the parts of a ledger to others."""

    ledger: Ledger
    design: Design
    counted: Sequence[Part]
    fresh: Mapping[str, State]

    @cached_property
    def _new(self) -> list[Part]:
        before = {part.id for part in self.ledger.counted}
        return [part for part in self.counted if part.id not in before]

    @cached_property
    def _earlier(self) -> State:
        (total,) = self.ledger.states([self.ledger.head.total], self.design)
        return total

    def _states(self, parts: Sequence[Part]) -> Iterator[State]:
        return self.ledger.states([part.id for part in parts], self.design, self.fresh)

    @cached_property
    def total(self) -> State:
        """Subtracting would lose digits, so after a removal the rest are merged anew."""
        fold, staying = Summarise(self.design).fold, len(self.counted) - len(self._new)
        if staying == len(self.ledger.counted) and (staying or self.ledger.unloaded):
            return fold(chain([self._earlier], self._states(self._new)))
        return fold(self._states(self.counted))

    def _solved(self, total: State, method: Method) -> Outcome:
        return Outcome.of(Statistics(self.design, total, method, "no data is read"))

    def outcome(self, sources: Sequence[str], options: Mapping[str, Any] | None) -> Outcome:
        if self.design.definition.family and self.total.nobs:
            from streamreg.model.refitting import refitted

            parts, design = in_order(sources, self.counted), standardised(self.design, self.total)
            return Outcome.of(refitted(self.ledger, design, parts, options or {}))
        outcome = self._solved(self.total, self.ledger.head.method)
        if not outcome.statistics.needs_second_pass:
            return outcome
        return outcome.completed(self.ledger, in_order(sources, self.counted), self.fresh, options)

    def assessed(self, changes: Changes, outcome: Outcome) -> Changes:
        """With what changed in the fit."""
        last, design = self.ledger.last_step(), self.design
        notices = outcome.notices(last)
        if self.ledger.head.has_robust_sums and self.total.lacks_robust:
            reason = too_many(self.ledger.head.method.keeps)
            notices.append(f"From now on the model's errors need its files, as {reason}.")
        changes = replace(changes, notices=notices)
        if last is None:
            return replace(changes, rows_added=self.total.nobs, rows_left_out=self.total.incomplete)
        changes = replace(changes, shifts=shifts(last, outcome.params, outcome.errors))
        names = {*changes.added, *changes.replaced}
        new = [part for part in self._new if part.name in names]
        is_plain = not (design.formula.absorbed or design.definition.family)
        can_predict = new and self.ledger.design == design and is_plain
        previous = self._solved(self._earlier, Method()).fits if can_predict else []
        target = previous[0].coding.design if previous else design
        arrivals = zip(new, (restated(x, design, target) for x in self._states(new)), strict=True)
        return assess(
            changes, arrivals, _least_squares(previous), last, _least_squares(outcome.fits)
        )


def _least_squares(fits: Sequence[Estimate]) -> list[LeastSquares]:
    return [fit for fit in fits if isinstance(fit, LeastSquares)]
