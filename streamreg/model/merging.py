"""Join models that were fitted apart."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, combinations
from pathlib import Path

from streamreg.api.statistics import Statistics
from streamreg.design.binding import BoundDesign, IncompatibleDesigns, common_design
from streamreg.design.compatibility import Feature, model_features, require_compatible
from streamreg.design.scan import Summarise
from streamreg.errors import StreamregError, listed
from streamreg.estimation.standardising import restated
from streamreg.model.fingerprints import fingerprints, fingerprints_match, footer_key
from streamreg.model.outcome import Outcome, require_errors
from streamreg.model.rereading import is_unchanged
from streamreg.statistics.state import State
from streamreg.store.database import creating
from streamreg.store.ledger import Ledger
from streamreg.store.records import Binding, Head, Part, new_id
from streamreg.store.states import encode_state


def merge(path: Path, ledgers: Sequence[Ledger], overwrite: bool) -> None:
    for ledger in ledgers:
        if ledger.head.unfinished or ledger.design is None:
            raise StreamregError(
                f"{ledger.path} is unfinished or has seen no data. Update it before you merge it."
            )
        require_compatible(model_features(ledger.head.definition), Feature.MERGING)
    bound = _common_design(ledgers)
    _refuse_shared(ledgers)
    design = bound.design
    removed = {p.key: p for ledger in ledgers for p in ledger.parts if p.status == "removed"}
    counted = {part.key: part for ledger in ledgers for part in ledger.counted}
    # Models copied from one another can use one id for different parts.
    parts = {key: replace(part, id=new_id(), step=0) for key, part in (removed | counted).items()}

    def read(ledger: Ledger, ids: Sequence[str]) -> Iterator[State]:
        own = ledger.design or design
        return (restated(state, own, design) for state in ledger.states(ids, design))

    def states() -> Iterator[tuple[str, State]]:
        for ledger in ledgers:
            stored = ledger.counted
            ids = [parts[part.key].id for part in stored]
            yield from zip(ids, read(ledger, [part.id for part in stored]), strict=True)

    totals = (state for ledger in ledgers for state in read(ledger, [ledger.head.total]))
    total = Summarise(design).fold(totals)
    empty = Head(ledgers[0].head.definition, ledgers[0].head.method)
    sources = dict.fromkeys(root for ledger in ledgers for root in ledger.head.sources)
    head = replace(empty, binding=Binding.of(bound), sources=tuple(sources), total=new_id())
    head = replace(head, has_robust_sums=total.robust is not None)
    statistics = Statistics(design, total, head.method, "a merge reads no data")
    require_errors(statistics, list(counted.values()), ledgers)
    step = Outcome.of(statistics).step(total.nobs, f"merged {len(ledgers):,} models")
    with creating(path, overwrite) as database:
        everything = ((id, encode_state(x)) for id, x in chain(states(), [(head.total, total)]))
        Ledger(path, empty).write(database, head, list(parts.values()), everything, step)


def _common_design(ledgers: Sequence[Ledger]) -> BoundDesign:
    """The design of a fresh fit to all the models' files, if their statistics all suit it."""
    origins = [part.origin for ledger in ledgers for part in ledger.counted]
    models = [(x.bound, any(part.nobs for part in x.counted)) for x in ledgers if x.bound]
    try:
        ours, *others = dict.fromkeys(ledger.head.method for ledger in ledgers)
        if others:
            raise IncompatibleDesigns(f"the errors are {ours} in one and {others[0]} in the other")
        return common_design(models, origins)
    except IncompatibleDesigns as reason:
        paths = listed(str(ledger.path) for ledger in ledgers)
        raise StreamregError(f"{paths} cannot be merged: {reason}.") from None


def _refuse_shared(ledgers: Sequence[Ledger]) -> None:
    """Refuse one path or name in two models, and one file that they know by different paths."""
    holders: dict[Hashable, Ledger] = {}
    by_footer: dict[Hashable, list[tuple[Ledger, Part]]] = defaultdict(list)
    for ledger in ledgers:
        for part in ledger.counted:
            if holders.setdefault(part.key, ledger) is not ledger:
                raise _shared(holders[part.key], ledger, part.name)
            if part.file and part.nobs:
                by_footer[footer_key(part)].append((ledger, part))
    for rivals in by_footer.values():
        # Copies that exist side by side both count, as they do in a fresh fit.
        gone = {part.key for _, part in rivals if rivals[1:] and not is_unchanged(part)}
        if not gone or len({ledger for ledger, _ in rivals}) < 2:
            continue
        marks = {p.key: fingerprints(model, [p], model.design)[p.id] for model, p in rivals}
        for (one, a), (other, b) in combinations(rivals, 2):
            if (
                one is not other
                and gone & {a.key, b.key}
                and fingerprints_match(marks[a.key], marks[b.key])
            ):
                raise _shared(one, other, f"{a.name} (the second as {b.name})")


def _shared(one: Ledger, other: Ledger, what: str) -> StreamregError:
    return StreamregError(
        f"{one.path} and {other.path} both hold {what}, whose rows would count twice. "
        "Remove it from one of them first."
    )
