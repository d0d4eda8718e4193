"""Passes on a real cluster of worker processes on loopback."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import cloudpickle
import dask
import dask.dataframe as dd
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster, get_task_stream
from threadpoolctl import threadpool_limits

import streamreg as sr
from streamreg.api.options import specify
from streamreg.design.design import bind
from streamreg.design.scan import Summarise
from streamreg.passes import Runner, cluster, progress
from streamreg.sources import open_source
from tests.passes.jobs import (
    FORMULA,
    Gated,
    Observe,
    Shape,
    bits,
    blas_threads,
    interrupted_when,
    this_process,
    until,
)
from tests.s3 import SECRET, s3  # noqa: F401


@pytest.fixture(scope="module")
def shared_client():
    threads = "distributed.nanny.pre-spawn-environ.OPENBLAS_NUM_THREADS"
    with (
        patch.dict(os.environ),  # Dask sets the workers' variables in this process too.
        dask.config.set({threads: 2}),
        LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
        ) as workers,
        Client(workers, set_as_default=False) as client,
    ):
        yield client


def scale(client, workers):
    client.cluster.scale(workers)
    until(lambda: len(client.nthreads()) == workers)


@pytest.fixture
def client(shared_client):
    scale(shared_client, 2)
    return shared_client


def worker_processes(client):
    return set(client.run(os.getpid).values())


def test_the_bits_do_not_depend_on_the_workers(shared_client, folder):
    def fits(scheduler):
        kinds = ("nonrobust", "HC3")
        return [bits(sr.ols(FORMULA, folder, scheduler=scheduler, cov_type=k)) for k in kinds]

    expected = fits("sync")
    assert fits("threads") == expected
    for workers in (1, 2, 4):
        scale(shared_client, workers)
        assert fits(shared_client) == expected
    assert fits(shared_client.scheduler.address) == expected
    fit = sr.ols(FORMULA, folder, scheduler=shared_client)
    assert fit.params[["Intercept", "a", "b"]].tolist() == pytest.approx([100, 2, -3], abs=0.05)


@pytest.mark.parametrize("scheduler", ["cluster", "processes"])
def test_tables_streams_and_dask_frames_give_the_bits_of_threads(client, table, scheduler):
    sources = [
        lambda: table,
        lambda: iter(table.to_batches(700)),
        lambda: dd.from_pandas(table.to_pandas(), npartitions=11),
    ]
    for source in sources[0 if scheduler == "cluster" else 2 :]:
        fit = sr.ols(FORMULA, source(), scheduler=client if scheduler == "cluster" else scheduler)
        assert bits(fit) == bits(sr.ols(FORMULA, source()))


def test_an_active_client_is_used_and_an_address_does_not_become_one(client, folder):
    source, job = open_source(folder), Observe(this_process)
    with Client(client.scheduler.address):
        assert Runner(source).run(job) <= worker_processes(client)
        assert Runner(source, "threads").run(job) == {os.getpid()}
    assert Runner(source, client.scheduler.address).run(job) <= worker_processes(client)
    assert Runner(source).run(job) == {os.getpid()}


@pytest.mark.parametrize("step", ["persist", "merge"])
def test_a_frame_that_needs_its_cluster_is_fitted_there_or_refused(client, table, step):
    frame = dd.from_pandas(table.to_pandas(), npartitions=3)
    with Client(client.scheduler.address):
        if step == "persist":
            frame = frame.persist()
        else:
            frame = frame.drop(columns="y").merge(frame[["row", "y"]], on="row", broadcast=False)
        for scheduler in ("threads", "sync"):
            with pytest.raises(sr.StreamregError, match="only that cluster"):
                sr.ols("y ~ a", frame, scheduler=scheduler)
        assert sr.ols("y ~ a", frame).nobs == len(table)


def test_accumulators_run_inside_the_users_own_tasks(client, folder):
    def accumulate(path):
        return sr.Accumulator(FORMULA).update(path)

    total = sum(client.gather(client.map(accumulate, sorted(folder.iterdir()))))
    assert total.n == 20_000


def test_tasks_have_readable_names_and_leave_nothing_behind(client, folder):
    with get_task_stream(client) as stream:
        sr.ols(FORMULA, folder, scheduler=client)
    names = {dask.utils.key_split(task["key"]) for task in stream.data}
    assert names == {f"streamreg-summarise-{step}" for step in ("job", "scan", "merge")}
    until(lambda: not client.cluster.scheduler.tasks)


def test_a_large_job_is_sent_once_and_few_tasks_still_spread(client, folder, tmp_path, recwarn):
    job = Gated(Observe(this_process, ballast=bytes(12 << 20)), tmp_path)
    source = open_source(sorted(folder.iterdir())[:2])
    with ThreadPoolExecutor() as pool:
        result = pool.submit(Runner(source, client).run, job)
        until(job.waiting)
        tasks = list(client.cluster.scheduler.tasks.values())
        job.open()
        assert result.result() == worker_processes(client)
    assert sum(len(cloudpickle.dumps(task.run_spec)) > 1 << 20 for task in tasks) == 1
    assert not recwarn


def test_blas_has_one_thread_in_tasks_and_the_workers_own_number_afterwards(client, folder):
    def raise_limit():  # A nanny may have set it to 1.
        with ThreadPoolExecutor(1) as brief:
            brief.submit(threadpool_limits, 2, "blas")

    client.run(raise_limit)
    assert Runner(open_source(folder), client).run(Observe(blas_threads)) == {1}
    assert list(client.run(blas_threads).values()) == [{2}] * 2


def test_workers_report_progress(client, folder, monkeypatch):
    seen = {}
    monkeypatch.setattr(progress.Progress, "record", lambda _, run, *of: seen.update({run: of}))
    sr.ols(FORMULA, folder, scheduler=client, progress=True)
    assert sorted(seen.values()) == sorted((1000, p.stat().st_size) for p in folder.iterdir())


def test_a_rewritten_file_is_read_again(client, folder, table):
    before = sr.ols(FORMULA, folder, scheduler=client)
    rows = table.slice(3000, 1000)
    pq.write_table(rows.set_column(1, "y", pc.negate(rows["y"])), folder / "03.parquet")
    after = sr.ols(FORMULA, folder, scheduler=client)
    assert bits(after) == bits(sr.ols(FORMULA, folder)) != bits(before)


@pytest.mark.parametrize("fault", ["corrupt", "absent column", "infinity"])
def test_refusals_are_the_local_ones(client, folder, table, fault):
    path, rows = folder / "13.parquet", table.slice(0, 10)
    if fault == "corrupt":
        path.write_bytes(path.read_bytes()[:5000])
    else:
        rest = rows.drop_columns("a")
        infinite = rest.append_column("a", [[float("inf")] * 10])
        pq.write_table(infinite if fault == "infinity" else rest, path)
    with pytest.raises(sr.StreamregError, match=r"13\.parquet") as local:
        sr.ols(FORMULA, folder)
    with pytest.raises(sr.StreamregError) as remote:
        sr.ols(FORMULA, folder, scheduler=client)
    assert str(remote.value) == str(local.value)


def test_files_that_workers_cannot_see_are_named(client, folder):
    source = open_source(folder)
    folder.rename(folder.with_name("elsewhere"))
    with pytest.raises(sr.StreamregError, match=r"\d\d\.parquet.*every worker sees"):
        Runner(source, client).run(Shape())


def test_ctrl_c_cancels_the_tasks_that_have_not_started(client, folder, tmp_path):
    job = Gated(Shape(), tmp_path)
    with interrupted_when(job.waiting):
        Runner(open_source(folder), client).run(job)
    until(lambda: not client.cluster.scheduler.tasks)
    job.open()
    assert Runner(open_source(folder), client).run(Observe(this_process))
    assert len(list(tmp_path.glob("done-*"))) <= 4


def test_workers_read_object_storage_and_see_new_objects(client, table, s3, tmp_path):  # noqa: F811
    for at in range(4):
        s3.put(f"rows/{at}.parquet", table.slice(4000 * at, 4000))
    url, options = f"{s3.url}/rows", {"storage_options": s3.options}
    fit = sr.ols(FORMULA, url, scheduler=client, **options)
    assert bits(fit) == bits(sr.ols(FORMULA, url, **options))

    model = sr.Model.create(tmp_path / "model", FORMULA)
    model.update(url, scheduler=client, **options)
    s3.put("rows/4.parquet", table.slice(16_000))
    model.update(scheduler=client, **options)
    assert model.result().params.tolist() == pytest.approx(sr.ols(FORMULA, table).params, 1e-12)

    s3.put("rows/5.parquet", b"PAR1 and no more")
    with pytest.raises(sr.StreamregError, match=f"{url}/5.parquet") as refusal:
        sr.ols(FORMULA, url, scheduler=client, **options)
    logs = str(client.get_worker_logs()) + str(client.get_scheduler_logs())
    assert "5.parquet" in logs
    assert SECRET not in logs + str(refusal.value)
    assert SECRET.encode() not in (tmp_path / "model").read_bytes()


def test_predictions_are_written_by_workers(client, folder, tmp_path):
    fit = sr.ols(FORMULA, folder)
    fit.write_predictions(folder, tmp_path / "here")
    fit.write_predictions(folder, tmp_path / "there", scheduler=client)
    assert pq.read_table(tmp_path / "there").equals(pq.read_table(tmp_path / "here"))


def test_an_unreachable_scheduler_is_refused(folder, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT", 0.2)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(sr.StreamregError, match=f"Cannot reach a Dask scheduler at {address}"):
            sr.ols(FORMULA, folder, scheduler=address)


def test_a_closed_client_is_refused(client, folder):
    with Client(client.scheduler.address) as closed:
        pass
    with pytest.raises(sr.StreamregError, match="client is closed"):
        sr.ols(FORMULA, folder, scheduler=closed)


def test_workers_that_die_and_join_change_nothing(shared_client, folder, tmp_path):
    """The only worker dies, with the job and the finished scans, and then a second one joins."""
    scale(shared_client, 1)
    source = open_source(folder)
    summarise = Summarise(bind(specify(FORMULA, {})[0], source))
    job = Gated(summarise, tmp_path, free=5)
    with ThreadPoolExecutor() as pool:
        result = pool.submit(Runner(source, shared_client).run, job)
        (victim,) = until(job.waiting)
        os.kill(victim, signal.SIGKILL)
        shared_client.cluster.scale(2)
        until(lambda: len(job.waiting()) == 3)
        job.open()
        state = result.result()
    expected = Runner(source, "sync").run(summarise)
    assert len(list(tmp_path.glob("done-*"))) >= 25
    assert state.nobs == expected.nobs
    for key, table in expected.moments.tables.items():
        assert state.moments.tables[key].sums.tobytes() == table.sums.tobytes()
