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


def write_files(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in files.items():
        (folder / f"memory.{name}").write_text(f"{value}\n")


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """An empty cgroup file system, on a machine with 64 GB free."""
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=64 * GB))
    return tmp_path


def test_without_cgroups_the_machines_memory_counts(cgroups):
    assert memory.available_memory() == 64 * GB


def test_the_limit_of_a_group_above_counts_and_its_cache_does_not(cgroups):
    (cgroups / "membership").write_text("0::/job/step\n")
    cache = f"anon {GB}\ninactive_file {6 * GB}"
    write_files(cgroups / "job", {"max": 8 * GB, "current": 7 * GB, "stat": cache})
    write_files(cgroups / "job/step", {"max": "max", "current": GB, "stat": "inactive_file 0"})
    assert memory.available_memory() == 7 * GB


def test_a_container_of_version_1_sees_its_group_as_the_root(cgroups):
    (cgroups / "membership").write_text("5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n0::/\n")
    counters = {"limit_in_bytes": 4 * GB, "usage_in_bytes": GB, "stat": "total_inactive_file 0"}
    write_files(cgroups / "memory", counters)
    assert memory.available_memory() == 3 * GB
