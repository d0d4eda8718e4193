"""Sources that stand for a part of another."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa

from streamreg.sources.base import Batch, Fragment, Request, Source


@dataclass(frozen=True)
class _Part:
    whole: Source
    repeatable = True

    @property
    def name(self) -> str:
        return self.whole.name

    @property
    def size(self) -> int | None:
        return self.whole.size

    def schema(self, needed: Collection[str] = ()) -> pa.Schema:
        return self.whole.schema(needed)


@dataclass(frozen=True)
class Spread(_Part):
    """Up to `count` fragments, evenly spaced from the first to the last."""

    count: int

    def fragments(self, request: Request) -> Iterator[Fragment]:
        if self.size is None:  # These fragments carry their rows, and each would have to be read.
            return islice(self.whole.fragments(request), self.count)
        every = list(self.whole.fragments(request))
        places = {at * (len(every) - 1) // (self.count - 1) for at in range(self.count)}
        return (fragment for at, fragment in enumerate(every) if at in places)


@dataclass(frozen=True)
class Held(_Part):
    """Batches that were read earlier, for requests of the same columns."""

    batches: Sequence[Batch]

    def fragments(self, request: Request) -> Iterator[Fragment]:
        return map(_HeldBatch, self.batches)


@dataclass(frozen=True)
class _HeldBatch:
    batch: Batch
    size = 1

    def read(self, request: Request) -> Iterator[Batch]:
        yield self.batch
