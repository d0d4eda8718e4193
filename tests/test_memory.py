from types import SimpleNamespace

import pytest

from streamreg import memory

GB = 1 << 30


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
