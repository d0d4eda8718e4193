import threading
from dataclasses import dataclass
from types import SimpleNamespace

import dask
import pytest

import streamreg as sr
from streamreg.passes import Runner, local, memory
from streamreg.passes.plan import cut
from streamreg.sources import Request, open_source
from tests.passes.jobs import FORMULA, Observe, bits

GB = 1 << 30


@dataclass(frozen=True)
class Together(Observe):
    """Each scan waits until a number of them are running."""

    barrier: object = None

    def scan(self, batches):
        self.barrier.wait()
        return super().scan(batches)


@pytest.mark.parametrize(("room", "threads"), [(0.1, 1), (2.9, 2), (4, 4), (1000, 5)])
def test_as_many_tasks_run_as_memory_holds_and_the_bits_stay(folder, monkeypatch, room, threads):
    expected = bits(sr.ols(FORMULA, folder, scheduler="sync"))
    job = Together(lambda: [threading.get_ident()], barrier=threading.Barrier(threads, timeout=30))
    source = open_source(folder)
    need = memory.task_memory(job, cut(job, list(source.fragments(job.request))))
    monkeypatch.setattr(local, "available_memory", lambda: int(room * need))
    with dask.config.set(num_workers=5):
        assert len(Runner(source).run(job)) == threads
        assert bits(sr.ols(FORMULA, folder)) == expected


def test_wide_tasks_need_more_unless_their_files_are_small():
    def need(columns, size):
        job = SimpleNamespace(request=Request(tuple(map(str, range(columns))), batch_rows=1 << 14))
        return memory.task_memory(job, cut(job, [SimpleNamespace(files=(), size=size)]))

    assert 0.5 * GB < need(200, GB) < GB
    assert max(need(5, GB), need(200, 1 << 20)) < GB / 16
