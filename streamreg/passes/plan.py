"""How a pass is cut into tasks. It depends on the data alone, and so do the bits of the result."""

from collections.abc import Sequence
from itertools import accumulate, groupby

from streamreg.passes.job import Job, T
from streamreg.sources.base import Fragment

#: The consecutive fragments that one task scans.
Run = tuple[Fragment, ...]

#: The fragments in a task of a bulky job. A source has about twice as many, until it passes 4 GB.
CHAINED = 8


def is_bulky(job: Job[T]) -> bool:
    return getattr(job, "bulky", False)


def fan_in(job: Job[T]) -> int:
    """How many results one task merges."""
    return 2 if is_bulky(job) else 8


def runs(job: Job[T], fragments: Sequence[Fragment]) -> list[Run]:
    """A run for each fragment or, for a bulky job, an even number of runs of about equal size."""
    if not is_bulky(job):
        return [(fragment,) for fragment in fragments]
    count = 2 * max(len(fragments) // (2 * CHAINED), 1)
    ends = [0, *accumulate(max(fragment.size, 1) for fragment in fragments)]
    # A fragment belongs to the run that holds its middle.
    places = groupby(
        range(len(fragments)), lambda at: (ends[at] + ends[at + 1]) * count // (2 * ends[-1])
    )
    return [tuple(fragments[at] for at in group) for _, group in places]
