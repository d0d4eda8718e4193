"""The memory that a task needs, which limits how many run at once."""

from collections.abc import Sequence
from typing import Any

from streamreg.passes.job import Job
from streamreg.passes.plan import Run, is_bulky

#: What a scan needs whatever it reads, and what the results of a bulky job may add.
_TASK_BYTES, _BULKY_BYTES = 32 << 20, 256 << 20
#: A Parquet column's reader has a page, a dictionary and a buffer, of about 1 MiB each.
_COLUMN_BYTES = 3 << 20
#: Pages are at most about this many times as large as the bytes that they are decoded from.
_EXPANSION = 16
#: A batch's values are decoded, joined and converted, and take 8 bytes each time.
_VALUE_BYTES = 24


def task_memory(job: Job[Any], runs: Sequence[Run]) -> int:
    """An estimate of the bytes that the largest task needs."""
    request = job.request
    columns = len(request.columns)
    reading = columns * request.batch_rows * _VALUE_BYTES
    sizes = [part.size for run in runs for part in run.fragments if hasattr(part, "files")]
    if sizes:
        reading = min(reading + columns * _COLUMN_BYTES, _EXPANSION * max(sizes))
    return _TASK_BYTES + reading + (_BULKY_BYTES if is_bulky(job) else 0)
