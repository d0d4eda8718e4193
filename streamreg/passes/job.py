"""What a pass computes."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from streamreg.sources.base import Batch, Request


class Job[T](Protocol):
    """A reduction of rows. It pickles, and either of its steps may run twice.

    A job whose results can take 100 MB or more sets the optional attribute `bulky`. It then gets
    few large tasks, whose results are merged two at a time. One that multiplies no
    matrices with BLAS may set `uses_blas` to False.
    """

    @property
    def request(self) -> Request:
        """What to read."""

    def scan(self, batches: Iterable[Batch]) -> T:
        """Reduce consecutive batches, of which there may be none."""

    def merge(self, parts: Sequence[T]) -> T:
        """Join the results of consecutive runs of rows, given in order, without changing them."""
