"""The memory that a task needs and that the machine has, which limit how many run at once."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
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

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
#: By controller, the names of a cgroup's limit, its usage, and the cache that it would give up.
#: Version 2 of cgroups has one hierarchy, which has no name.
_COUNTERS = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def task_memory(job: Job[Any], runs: Sequence[Run]) -> int:
    """An estimate of the bytes that the largest task needs."""
    request = job.request
    columns = len(request.columns)
    reading = columns * request.batch_rows * _VALUE_BYTES
    sizes = [part.size for run in runs for part in run.fragments if hasattr(part, "files")]
    if sizes:
        reading = min(reading + columns * _COLUMN_BYTES, _EXPANSION * max(sizes))
    return _TASK_BYTES + reading + (_BULKY_BYTES if is_bulky(job) else 0)


def available_memory() -> int:
    """The bytes that this process may still take, under the limits of its container or job."""
    import psutil

    return min([psutil.virtual_memory().available, *_room_in_cgroups()])


def _room_in_cgroups() -> Iterator[int]:
    """A limit may be set on any group above the process, as Slurm and Kubernetes do."""
    with suppress(OSError):  # Only Linux has cgroups.
        for line in _MEMBERSHIP.read_text("utf-8").splitlines():
            _, controller, name = line.split(":", 2)
            if controller in _COUNTERS:
                group = PurePosixPath(name.lstrip("/"))
                for folder in (group, *group.parents):
                    # A group may have no limit, or be hidden from a container.
                    with suppress(OSError, ValueError):
                        yield _room(_CGROUPS / controller / folder, *_COUNTERS[controller])


def _room(group: Path, limit: str, usage: str, cache: str) -> int:
    statistics = dict(map(str.split, (group / "memory.stat").read_text("ascii").splitlines()))
    used = int((group / usage).read_bytes()) - int(statistics.get(cache, 0))
    return int((group / limit).read_bytes()) - used
