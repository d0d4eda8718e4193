"""What a pass over a model's rows asks of a source."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

from streamreg.design.expression import Expression
from streamreg.design.kinds import Kind
from streamreg.design.pruning import may_match
from streamreg.sources.base import Request

#: The sorts that a source may come to deliver otherwise than it first did.
_TYPED = ("text", "numeric text", "date", "timestamp")


def request_for(
    kinds: Mapping[str, Kind],
    labels: Collection[str],
    identifiers: Collection[str],
    ranked: Collection[str],
    condition: Expression | None,
) -> Request:
    """Some columns serve as `labels`. `identifiers` are labels too many for a dictionary to pay."""
    text = {name for name, kind in kinds.items() if kind.sort == "text"}
    # Statistics bound text by its spelling, which says nothing of a declared order.
    filtered = condition.columns if condition else ()
    # Text that is `ranked` by its spelling must not turn out to have another order either.
    checked = [
        name for name in text if name in ranked or (kinds[name].ordered and kinds[name].levels)
    ]
    return Request(
        columns=tuple(kinds),
        labels=frozenset({*labels, *identifiers, *text}),
        numbered=frozenset(n for n in (*labels, *identifiers) if kinds[n].sort == "number"),
        dictionaries=frozenset(text.difference(identifiers)),
        types={name: kind.arrow_type for name, kind in kinds.items() if kind.sort in _TYPED},
        orders={name: kinds[name].levels for name in checked},
        # Short enough that a pass may build a few matrices of a batch.
        batch_rows=_batch_rows(3 << 19, len(kinds), most=1 << 17),
        bounded=tuple(name for name in filtered if not kinds[name].is_ranked),
        may_match=partial(may_match, condition) if condition else None,
    )


def in_long_batches(request: Request) -> Request:
    """Each batch costs about half a millisecond in Python, so fewer are faster if they fit."""
    return replace(request, batch_rows=_batch_rows(7 << 19, len(request.columns), most=1 << 19))


def _batch_rows(values: int, columns: int, most: int) -> int:
    """A power of two. pyarrow decodes into a buffer of such a length, and copies to shorten it."""
    return min(max(1 << (values // columns).bit_length() >> 1, 1 << 14), most)
