"""Kills, full disks, lost clusters and rival processes. KILLS=200 sets the number of kills."""

import multiprocessing
import os
import random
import resource
import shutil
import sqlite3
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import streamreg as sr
from streamreg.errors import TemporaryError
from streamreg.model import reading
from streamreg.store.ledger import Ledger
from tests.reference import assert_same, refused, write
from tests.store.samples import FORMULA, assert_fresh, assert_holds, fill, fitted, rows

# Each process is forked from one that has imported the libraries, so that it starts at once.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["tests.store.updater"])


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture(autouse=True)
def short_waves(monkeypatch):
    monkeypatch.setattr(reading, "FIRST_FILES", 2)


def start_update(path):
    """A process that is about to update a model, and the pipe on which it says how that ended."""
    from tests.store.updater import update

    ours, theirs = PROCESSES.Pipe()
    process = PROCESSES.Process(target=update, args=(path, theirs))
    process.start()
    theirs.close()
    assert ours.recv() == "ready"
    return process, ours


@pytest.mark.parametrize("errors", [{}, {"cluster": "firm"}, {"cov_type": "HC1"}])
def test_a_kill_at_any_moment_leaves_the_earlier_or_the_later_model(tmp_path, data, errors):
    original, earlier = fitted(tmp_path, range(4), **errors), sr.ols(FORMULA, data, **errors)
    (data / "0.parquet").unlink()
    (data / "1.parquet").rename(data / "one.parquet")
    write(data / "2.parquet", rows(50))
    fill(data, range(4, 16))
    later, rng = sr.ols(FORMULA, data, **errors), random.Random(0)

    def begin(number):
        model = sr.Model.open(shutil.copy(original.path, tmp_path / f"{number}.streamreg"))
        process, pipe = start_update(model.path)
        pipe.send("go")
        return model, process, pipe

    _, process, pipe = begin("whole")
    start = time.monotonic()
    assert pipe.recv() == "done"
    span = time.monotonic() - start  # only to spread the kills over a run
    outcomes = Counter()
    for number in range(int(os.environ.get("KILLS", 12))):
        model, process, pipe = begin(number)
        time.sleep(rng.uniform(0, 1.1 * span))
        process.kill()
        process.join()
        in_write = os.path.exists(f"{model.path}-journal")
        result = model.result()
        outcomes[f"{result.nobs} rows, {in_write=}, {model.unfinished=}"] += 1
        assert_same(result, earlier if result.nobs == earlier.nobs else later, rtol=1e-12)
        model.update(missing_files="drop")
        assert_same(model.result(), later, rtol=1e-12)
        assert (len(model.history()), model.unfinished) == (2, False)
    print(outcomes)


def test_of_two_updates_at_once_no_row_counts_twice(tmp_path, data):
    model = fitted(tmp_path)
    fill(data, range(3, 16))
    pipes = [start_update(model.path)[1] for _ in range(2)]
    for pipe in pipes:
        pipe.send("go")
    while not all(pipe.poll() for pipe in pipes):
        assert model.result().nobs in (3 * 40, 16 * 40)
    first, second = sorted((pipe.recv() for pipe in pipes), key=len)
    assert first == "done"
    assert second == "done" or second.startswith("Another process is changing")
    assert_fresh(model, data)


def test_an_update_of_files_that_another_overtakes_is_refused(tmp_path, data, monkeypatch):
    model, digests = fitted(tmp_path), reading.digests
    fill(data, [3])
    monkeypatch.setattr(
        "streamreg.model.updating.digests",
        lambda *given: model.update(rows(8), name="quick") and digests(*given),
    )
    with pytest.raises(TemporaryError, match="Another process is changing"):
        model.update()
    assert_holds(model, [0, 1, 2, 8])


def test_threads_that_share_a_model_lose_nothing(tmp_path, data):
    model = sr.Model.create(tmp_path / "m.streamreg", FORMULA)
    paths = fill(data, range(8))

    def add(seed):
        if seed % 2:
            model.update(rows(8 + seed // 2), name=str(seed))
        else:
            model.update(paths[seed // 2 % 8])
        return model.result().nobs

    with ThreadPoolExecutor(4) as pool:
        assert all(nobs % 40 == 0 for nobs in pool.map(add, range(24)))
    assert_holds(model, range(20))


def test_named_rows_are_added_though_another_update_overtakes_them(tmp_path):
    model = fitted(tmp_path)

    def slow_rows():
        yield rows(7)
        model.update(rows(8), name="quick")

    model.update(slow_rows(), name="slow")
    assert_holds(model, [0, 1, 2, 7, 8])


def test_a_reader_is_not_locked_out_by_a_writer(tmp_path):
    model = fitted(tmp_path)
    with closing(sqlite3.connect(model.path)) as writer:
        writer.execute("DELETE FROM states")
        assert_holds(model, range(3))


def test_a_full_disk_leaves_the_model_whole(tmp_path, data):
    model = fitted(tmp_path)
    fill(data, range(3, 30))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (model.path.stat().st_size + 8192, limits[1]))
    try:
        with refused("disk has room"):
            model.update()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_holds(model, range(3))
    model.update()
    assert_fresh(model, data)


@pytest.fixture
def files_read(monkeypatch):
    """The paths that updates have read."""
    paths, digests = [], reading.digests

    def recording(files, options):
        paths.extend(file.path for file in files)
        return digests(files, options)

    monkeypatch.setattr("streamreg.model.updating.digests", recording)
    return paths


def test_a_stopped_run_resumes_and_is_not_shown_until_then(tmp_path, data, files_read, caplog):
    model, more = fitted(tmp_path), tmp_path / "more"
    paths = fill(more, range(10, 18))
    paths[6].write_bytes(b"half written")
    with refused("16.parquet"):
        model.update(more)
    assert model.unfinished
    assert_holds(model, range(3))
    assert "has not finished" in caplog.text
    with refused("unfinished"):
        sr.Model.merge(tmp_path / "merged", [model])

    model.remove(data / "0.parquet")
    write(paths[0], rows(30))
    write(paths[6], rows(16))
    files_read.clear()
    assert len(model.update().added) == 8
    assert files_read == [str(paths[n]) for n in (0, 6, 7)]
    assert_holds(model, [1, 2, 30, *range(11, 18)])
    with closing(sqlite3.connect(model.path)) as database:
        assert database.execute("SELECT count(*) FROM states").fetchone() == (10 + 1,)


def test_a_run_resumes_after_its_whole_cluster_is_lost(tmp_path, data, files_read, monkeypatch):
    from distributed import Client, LocalCluster

    model = sr.Model.create(tmp_path / "m.streamreg", FORMULA)
    fill(data, range(8))
    stage = Ledger.stage
    with (
        LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster, timeout=2, set_as_default=False) as client,
        monkeypatch.context() as patch,
    ):
        patch.setattr(Ledger, "stage", lambda *given: (stage(*given), cluster.close())[0])
        with refused("cluster|scheduler"):
            model.update(data, scheduler=client)
    with refused("has not finished"):
        model.result()
    model.update()
    assert len(files_read) == 8
    assert_fresh(model, data)
