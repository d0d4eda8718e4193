"""A sample of rows that depends on the data alone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

from streamreg.passes.runner import Runner
from streamreg.sources.base import Batch, Request
from streamreg.sources.sampling import Spread

#: A sample has the first rows of this many fragments, with at most so many values in all.
_FRAGMENTS, _ROWS, _VALUES = 16, 1 << 14, 1 << 22


def first_rows(runner: Runner, request: Request) -> list[Batch]:
    """Those of a few fragments from all over a source."""
    rows = min(_ROWS, _VALUES // _FRAGMENTS // len(request.columns))
    job = _FirstRows(replace(request, batch_rows=_ROWS), rows)
    return replace(runner, source=Spread(runner.source, _FRAGMENTS), progress=False).run(job)


@dataclass(frozen=True)
class _FirstRows:
    request: Request
    rows: int
    uses_blas = False

    def scan(self, batches: Iterable[Batch]) -> list[Batch]:
        return [batch.head(self.rows) for batch in islice(batches, 1)]

    def merge(self, parts: Sequence[list[Batch]]) -> list[Batch]:
        return list(chain(*parts))
