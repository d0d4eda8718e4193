"""The memory that the machine, or its container, has left."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
#: By controller, the names of a cgroup's limit, its usage, and the cache that it would give up.
#: Version 2 of cgroups has one hierarchy, which has no name.
_COUNTERS = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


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
