import json
import os
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import dask
import psutil
import pyarrow as pa
import pytest
from threadpoolctl import threadpool_limits

import streamreg as sr
from streamreg.model import reading
from streamreg.passes import Runner, plan, progress
from streamreg.passes.runner import WAVE
from streamreg.sources import open_source
from streamreg.sources.tables import TableFragment
from tests.passes.jobs import (
    FORMULA,
    Gated,
    Observe,
    Shape,
    bits,
    blas_threads,
    interrupted_when,
    leaves,
    until,
)
from tests.sources.reading import write

ROOT = Path(__file__).parents[2]


@dataclass
class Rows:
    """A source with one row in each fragment. Without a size it is a stream."""

    count: int
    size: int | None = None
    taken: int = 0

    def fragments(self, request):
        for row in range(self.count):
            self.taken += 1
            yield TableFragment(pa.table({"row": [row]}), row)


def widest(tree):
    return max(len(tree), *map(widest, tree)) if isinstance(tree, tuple) else 0


@pytest.mark.parametrize("bulky", [False, True])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("count", [0, 1, 2, 8, 9, 65, 200])
def test_every_row_is_merged_once_in_order_in_the_same_tree(count, stream, bulky):
    source, job = Rows(count, None if stream else count), Shape(bulky)
    tree = Runner(source, "threads").run(job)
    assert [row for leaf in leaves(tree) for row in leaf] == list(range(count))
    assert tree == Runner(source, "sync").run(job)
    assert widest(tree) <= (2 if bulky else 8)


@pytest.mark.parametrize(("count", "sizes"), [(3, [1, 2]), (20, [10] * 2), (64, [8] * 8)])
def test_a_bulky_job_has_few_even_tasks(count, sizes):
    assert list(map(len, leaves(Runner(Rows(count, count)).run(Shape(bulky=True))))) == sizes


def test_the_number_of_tasks_is_bounded(monkeypatch):
    monkeypatch.setattr(plan, "MOST_RUNS", 10)
    assert leaves(Runner(Rows(30, 30)).run(Shape())) == [[n, n + 1, n + 2] for n in range(0, 30, 3)]


def test_a_stream_is_read_one_wave_ahead_and_no_further():
    source = Rows(10 * WAVE)

    class Watch(Shape):
        def scan(self, batches):
            (row,) = super().scan(batches)
            next_wave_ends = min((row // WAVE + 2) * WAVE, source.count)
            until(lambda: source.taken >= next_wave_ends)
            return source.taken - next_wave_ends

    assert set(leaves(Runner(source).run(Watch()))) == {0}


def test_a_stream_that_fails_raises_its_own_error():
    class Broken(Rows):
        def fragments(self, request):
            yield from super().fragments(request)
            raise ConnectionError("the feed broke")

    with pytest.raises(ConnectionError, match="the feed broke"):
        Runner(Broken(3 * WAVE)).run(Shape())


@pytest.mark.parametrize("scheduler", ["sync", "threads", "processes"])
def test_blas_has_one_thread_in_tasks_and_the_users_number_afterwards(scheduler):
    with threadpool_limits(3, "blas"):
        assert Runner(Rows(9, 9), scheduler).run(Observe(blas_threads)) == {1}
        assert blas_threads() == {3}


def test_dasks_configured_scheduler_is_the_default():
    job = Observe(lambda: [threading.get_ident()])
    assert threading.get_ident() not in Runner(Rows(4, 4)).run(job)
    with dask.config.set(scheduler="synchronous"):
        assert Runner(Rows(4, 4)).run(job) == {threading.get_ident()}


@pytest.mark.parametrize("place", ["variable", "file"])
def test_dasks_settings_hold_before_it_is_imported(tmp_path, place):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("DASK_")}
    environment |= {"HOME": str(tmp_path), "USERPROFILE": str(tmp_path)}
    if place == "file":
        (tmp_path / ".config/dask").mkdir(parents=True)
        (tmp_path / ".config/dask/dask.yaml").write_text("scheduler: sync")
    else:
        environment["DASK_SCHEDULER"] = "sync"
    script = "from streamreg.passes import schedulers as s; print(s.choose_scheduler(None))"
    assert b"in_turn" in subprocess.check_output([sys.executable, "-c", script], env=environment)


@pytest.mark.parametrize("scheduler", ["thread", "", 4])
def test_an_unknown_scheduler_is_refused(folder, scheduler):
    with pytest.raises(sr.StreamregError, match=r"no scheduler .* 'threads'"):
        sr.ols(FORMULA, folder, scheduler=scheduler)


def test_processes_give_the_bits_and_the_refusals_of_threads(folder):
    assert bits(sr.ols(FORMULA, folder, scheduler="processes")) == bits(sr.ols(FORMULA, folder))
    (folder / "07.parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(sr.StreamregError) as local:
        sr.ols(FORMULA, folder)
    with pytest.raises(sr.StreamregError) as remote:
        sr.ols(FORMULA, folder, scheduler="processes")
    assert "07.parquet" in str(local.value)
    assert str(remote.value) == str(local.value)


def test_a_process_that_dies_is_reported():
    with pytest.raises(sr.StreamregError, match="process died"):
        Runner(Rows(2, 2), "processes").run(Observe(lambda: os._exit(1)))


def test_a_plain_script_imports_only_what_it_needs_and_runs_once(folder, tmp_path):
    script = tmp_path / "fit.py"
    script.write_text(f"""
import sys, streamreg as sr
for data, scheduler in [("data/00.parquet", None), ("data", None), ("data", "processes")]:
    rows = sr.ols({FORMULA!r}, data, scheduler=scheduler).nobs
    print(int(rows), "dask" in sys.modules, "distributed" in sys.modules)
""")
    output = subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True)
    assert output.splitlines() == ["1000 False False", "20000 True False", "20000 True False"]


def test_the_command_line_runs_in_processes(folder):
    command = ["-m", "streamreg", "fit", FORMULA, folder, "--scheduler", "processes", "--json"]
    assert json.loads(subprocess.check_output([sys.executable, *command]))["nobs"] == 20_000


@pytest.mark.skipif(sys.platform == "win32", reason="it has no signals")
@pytest.mark.parametrize(("name", "status"), [("SIGTERM", 143), ("SIGKILL", -9)])
def test_no_process_outlives_a_command(folder, tmp_path, name, status):
    script = f"""
import pathlib, streamreg.cli
from streamreg.passes import Runner
from streamreg.sources import open_source
from tests.passes.jobs import Gated, Shape
runner = Runner(open_source({str(folder)!r}), "processes")
streamreg.cli.fit._fit = lambda _: runner.run(Gated(Shape(), pathlib.Path({str(tmp_path)!r})))
streamreg.cli.launch()
"""
    with subprocess.Popen([sys.executable, "-c", script, "fit", "y", "d"], cwd=ROOT) as command:
        until(Gated(Shape(), tmp_path).waiting)
        children = psutil.Process(command.pid).children(recursive=True)
        command.send_signal(getattr(signal, name))
    assert (command.returncode, len(children) > 0) == (status, True)
    until(lambda: all(map(has_ended, children)))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_failure_ends_the_other_tasks_before_it_is_raised():
    running = []

    class Endless(TableFragment):
        def read(self, request):
            if self.first_row:
                until(lambda: running)
                raise ZeroDivisionError
            running.append(self)
            try:
                while True:
                    yield from super().read(request)
            finally:
                running.clear()

    class Source(Rows):
        def fragments(self, request):
            return (Endless(part.table, part.first_row) for part in super().fragments(request))

    with dask.config.set(num_workers=2), pytest.raises(ZeroDivisionError):
        Runner(Source(2, 2)).run(Shape())
    assert not running


@pytest.mark.parametrize("scheduler", ["threads", "processes"])
def test_ctrl_c_does_not_wait_for_tasks(folder, tmp_path, scheduler):
    job = Gated(Shape(), tmp_path)
    with interrupted_when(job.waiting):
        Runner(open_source(folder), scheduler).run(job)
    job.open()
    until(lambda: not any("streamreg" in thread.name for thread in threading.enumerate()))
    assert not list(tmp_path.glob("done-*"))


def test_only_long_runs_show_a_bar_and_only_in_a_terminal(folder, capsys, monkeypatch):
    monkeypatch.setattr(progress, "DELAY", 3600)
    sr.ols(FORMULA, folder, progress=True)
    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    sr.ols(FORMULA, folder)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    sr.ols(FORMULA, folder)
    output, bar = capsys.readouterr()
    assert not output
    assert "rows/s" in bar


def test_the_bar_gives_rate_and_time_left_and_counts_a_repeated_run_once(capsys, monkeypatch):
    monkeypatch.setattr(progress, "monotonic", lambda: 0)
    shown = progress.Bar(total=400, show=True)
    watch = progress.Progress(shown)
    watch.record(0, rows=3000, size=60)
    watch.record(1, rows=1000, size=20)
    monkeypatch.setattr(progress, "monotonic", lambda: 10)
    watch.record(1, rows=2000, size=40)
    shown.close()
    bar = capsys.readouterr().err
    assert " 25% |" in bar
    assert "5.00k rows, 500 rows/s, 00:30 left" in bar


def test_the_waves_of_an_update_share_one_bar(tmp_path, monkeypatch):
    for at in range(5):
        write(tmp_path / "data" / f"{at}.parquet", x=[1.0, 2, 4], y=[at, 3.0, 5])
    drawn = []
    monkeypatch.setattr(reading, "FIRST_FILES", 2)
    monkeypatch.setattr(progress, "DELAY", -1)
    monkeypatch.setattr(progress.Bar, "_draw", lambda bar, _: drawn.append(bar))
    sr.Model.create(tmp_path / "m.streamreg", "y ~ x").update(tmp_path / "data", progress=True)
    (bar,) = set(drawn)
    assert (bar._rows, bar._done) == (15, bar._total)
