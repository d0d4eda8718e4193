"""What the `scheduler` option means."""

import os
import site
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

from streamreg.errors import StreamregError
from streamreg.passes.job import Job
from streamreg.passes.local import Compute, in_processes, in_turn, on_threads
from streamreg.passes.progress import Progress

#: Holds the workers of one pass, given the bytes that each task needs. On leaving, it stops
#: whatever they still have to do.
Scheduler = Callable[[Job[Any], Progress, int], AbstractContextManager[Compute[Any]]]

#: With the other names that Dask has for them.
_LOCAL: dict[str, Scheduler] = {
    **dict.fromkeys(["threads", "threading"], on_threads),
    **dict.fromkeys(["processes", "multiprocessing"], in_processes),
    **dict.fromkeys(["sync", "synchronous", "single-threaded"], in_turn),
}


def choose_scheduler(option: Any) -> Scheduler:
    if option is None:
        option = _default()
    if isinstance(option, str) and option in _LOCAL:
        return _LOCAL[option]
    is_address = isinstance(option, str) and ":" in option
    is_client = "distributed" in sys.modules and isinstance(
        option, sys.modules["distributed"].Client
    )
    if not (is_address or is_client):
        raise StreamregError(
            f"There is no scheduler {option!r}. Give 'threads', 'processes', 'sync', "
            "a distributed.Client, or an address such as 'tcp://10.0.0.1:8786'."
        )
    if not find_spec("distributed"):
        raise StreamregError(
            'A cluster needs distributed. In your clone of streamreg, run: pip install ".[cluster]"'
        )
    from streamreg.passes.cluster import on_cluster

    return partial(on_cluster, option)


def _default() -> Any:
    """What Dask would use. It is slow to import, so that is done only if it may have settings."""
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            distributed.get_worker()
            return "sync"  # This is somebody's task, which has been given one thread.
    if "dask" in sys.modules or _is_dask_configured():
        import dask

        configured = dask.config.get("scheduler", None)
        if configured and configured not in ("dask.distributed", "distributed"):
            return configured
    if distributed:
        with suppress(ValueError):
            return distributed.Client.current()
    return "threads"


@cache
def _is_dask_configured() -> bool:
    """Whether anything is in the places where `dask.config` looks, once, as it is imported."""
    folders = [f"{prefix}/etc/dask" for prefix in ("", sys.prefix, *site.PREFIXES)]
    folders.append(os.path.expanduser("~/.config/dask"))
    return any(name.startswith("DASK_") for name in os.environ) or any(map(os.path.isdir, folders))
