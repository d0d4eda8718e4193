"""Clusters started from Dask's command line, which lack streamreg or workers, or are lost whole."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import distributed
import pytest

import streamreg as sr
from streamreg.model import reading
from streamreg.passes import Runner, cluster, plan
from streamreg.sources import open_source
from tests.passes.jobs import FORMULA, Shape, bits, until

LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]


class Machines(ExitStack):
    """Processes that have every installed package but streamreg."""

    def __init__(self, home):
        super().__init__()
        self.home = home
        home.mkdir()
        for entry in Path(distributed.__file__).parents[1].iterdir():
            if "streamreg" not in entry.name:
                (home / entry.name).symlink_to(entry)

    def start(self, role, *arguments, **settings):
        command = [sys.executable, "-S", "-m", f"distributed.cli.dask_{role}", *LOOPBACK]
        environment = os.environ | {"PYTHONPATH": str(self.home)} | settings
        process = self.enter_context(
            subprocess.Popen([*command, *arguments], cwd=self.home, env=environment)
        )
        self.callback(process.kill)

    def scheduler(self, **settings):
        file = self.home / "scheduler.json"
        self.start("scheduler", "--port", "0", "--scheduler-file", file, **settings)
        until(lambda: file.exists() and file.read_text().endswith("}"))
        return json.loads(file.read_text())["address"]

    def worker(self, address):
        self.start("worker", address, "--no-nanny", "--nthreads", "1")

    def install(self):
        (self.home / "streamreg").symlink_to(Path(sr.__file__).parent)


@pytest.fixture
def machines(tmp_path):
    with Machines(tmp_path / "machines") as machines:
        yield machines


def test_a_worker_without_this_version_is_named(machines, folder):
    address = machines.scheduler()
    machines.worker(address)
    with pytest.raises(sr.StreamregError, match=r"127\.0\.0\.1:\d+ does not have streamreg"):
        sr.ols(FORMULA, folder, scheduler=address)
    (machines.home / "streamreg.py").write_text("__version__ = '0.0.1'")
    with pytest.raises(sr.StreamregError, match=f"streamreg 0.0.1, .* has {sr.__version__}"):
        sr.ols(FORMULA, folder, scheduler=address)


def test_a_pass_waits_aloud_for_workers_until_the_scheduler_is_lost(
    machines, folder, caplog, monkeypatch
):
    monkeypatch.setattr(cluster, "WORKER_INTERVAL", 0)
    with ThreadPoolExecutor() as pool, machines:
        result = pool.submit(Runner(open_source(folder), machines.scheduler()).run, Shape())
        until(lambda: "Waiting for the cluster" in caplog.text)
    with pytest.raises(sr.StreamregError, match="work was lost"):
        result.result()


def test_the_schedulers_limit_on_waiting_for_workers_is_a_refusal(machines, folder):
    address = machines.scheduler(DASK_DISTRIBUTED__SCHEDULER__NO_WORKERS_TIMEOUT="0.1s")
    with pytest.raises(sr.StreamregError, match="No worker joined"):
        sr.ols(FORMULA, folder, scheduler=address)


def test_a_saved_run_resumes_after_the_whole_cluster_is_lost(
    machines, folder, tmp_path, monkeypatch
):
    monkeypatch.setattr(reading, "FIRST_FILES", 4)
    whole = sr.Model.create(tmp_path / "whole", FORMULA)
    whole.update(folder)

    machines.install()
    address = machines.scheduler()
    machines.worker(address)
    result, passes = cluster._result, []

    def lose_the_cluster_in_the_third_pass(*arguments):
        passes.append(arguments)
        if len(passes) == 3:
            machines.close()
        return result(*arguments)

    monkeypatch.setattr(cluster, "_result", lose_the_cluster_in_the_third_pass)
    with pytest.raises(sr.StreamregError, match="work was lost"):
        sr.Model.create(tmp_path / "model", FORMULA).update(folder, scheduler=address)

    scan, read = plan.Run.scan, []
    monkeypatch.setattr(
        plan.Run, "scan", lambda run, *a: read.extend(run.fragments) or scan(run, *a)
    )
    resumed = sr.Model.open(tmp_path / "model")
    resumed.update()
    assert sum(len(fragment.files) for fragment in read) == 20 - 2 * 4
    assert bits(resumed.result()) == bits(whole.result())
