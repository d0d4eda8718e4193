"""Compiling, the cache of compiled code, and life without Numba's private parts."""

import gc
import inspect
import logging
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import streamreg as sr
from streamreg.kernels import cache, compiled, elimination, internals, machine, scatter
from streamreg.kernels.compiled import Kernel
from streamreg.kernels.low_parts import join_sums, split_sums
from streamreg.kernels.precompile import every_kernel
from tests.samples import generated

IDS = np.array([2, 0, 2], "i4")


@pytest.fixture
def folder(tmp_path, monkeypatch, caplog):
    """An empty cache."""
    caplog.set_level(logging.DEBUG, "streamreg")
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    return tmp_path / "streamreg"


def compiles(caplog):
    """Run a kernel as a new process would, and say whether that compiled it."""
    caplog.clear()
    counts = np.zeros(3)
    compiled.kernel(scatter.count_rows.function)(IDS, counts)
    assert counts.tolist() == [1, 0, 2]
    return "Compiling count_rows" in caplog.text


def test_code_is_kept_and_serves_read_only_arrays_too(folder, caplog):
    kernel, counts = compiled.kernel(scatter.count_rows.function), np.zeros(3)
    for ids in (IDS, np.frombuffer(IDS.tobytes(), "i4")):
        kernel(ids, counts)
    assert counts.tolist() == [2, 0, 4]
    assert caplog.text.count("Compiling count_rows") == 1
    assert not compiles(caplog)
    assert len(list(folder.iterdir())) == 1
    assert gc.isenabled()


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-100], lambda b: b[:2000] + bytes(500) + b[2500:]]
)
def test_a_damaged_file_is_replaced(folder, caplog, damage):
    compiles(caplog)
    (file,) = folder.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert compiles(caplog)
    assert not compiles(caplog)


def test_a_cache_that_cannot_be_written_only_costs_time(folder, caplog):
    folder.write_text("a file, where even root cannot make a folder")
    assert compiles(caplog)
    assert compiles(caplog)


def test_a_read_only_installation_is_read_and_the_rest_goes_to_the_user(
    folder, caplog, monkeypatch, tmp_path
):
    compiles(caplog)
    (file,) = folder.iterdir()
    user, write_bytes = tmp_path / "user", Path.write_bytes

    def guarded(path, data):  # Permissions would not stop root.
        if path.parent == folder:
            raise PermissionError(path)
        return write_bytes(path, data)

    monkeypatch.setattr(Path, "write_bytes", guarded)
    monkeypatch.setattr(cache, "folders", lambda: [folder, user])
    assert not compiles(caplog)
    file.unlink()
    assert compiles(caplog)
    assert not compiles(caplog)
    assert [path.name for path in user.iterdir()] == [file.name]


def test_the_key_covers_all_that_a_kernel_can_inline_and_no_more(tmp_path, monkeypatch):
    def digests():
        cache.source_digest.cache_clear()
        return {name: cache.source_digest(name) for name in ("residuals", "pooled", "lasso")}

    def changed_by(name):
        before = digests()
        with (cache._PACKAGE / f"{name}.py").open("a") as source:
            source.write("# edited\n")
        return {module for module, digest in digests().items() if digest != before[module]}

    monkeypatch.setattr(cache, "_PACKAGE", shutil.copytree(cache._PACKAGE, tmp_path / "kernels"))
    try:
        assert changed_by("bins") == {"residuals"}
        assert changed_by("vectors") == {"residuals", "pooled"}
        assert changed_by("internals") == {"residuals", "pooled", "lasso"}
        assert changed_by("windows") == set()
    finally:
        cache.source_digest.cache_clear()


def python(script, **environment):
    command, pipe = [sys.executable, "-c", script], subprocess.PIPE
    return subprocess.Popen(command, env=os.environ | environment, stderr=pipe, text=True)


def log_of(process):
    log = process.communicate()[1]
    assert process.returncode == 0, log
    return log


LOGGED = """
import logging, sys, numpy as np
logging.basicConfig()
logging.getLogger("streamreg").setLevel(logging.DEBUG)
"""
COUNT = """
from streamreg.kernels.scatter import count_rows
count_rows(np.array([1, 1], "i4"), counts := np.zeros(2))
assert counts.tolist() == [0, 2]
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="The features are those of x86.")
def test_two_processors_write_one_cache_at_once_and_each_reads_its_own(folder):
    older = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse2"}
    for process in [python(LOGGED + COUNT), python(LOGGED + COUNT, **older)]:
        assert "Compiling count_rows" in log_of(process)
    files = {file.name: file for file in folder.iterdir()}
    files.pop(scatter.count_rows._file_name(*compiled.declared_types(scatter.count_rows))).unlink()
    assert len(files) == 1
    first, second = python(LOGGED + COUNT), python(LOGGED + COUNT, **older)
    assert "Compiling count_rows" in log_of(first)
    assert "Compiling count_rows" not in log_of(second)


def test_a_long_wait_is_explained_once(folder, caplog, monkeypatch):
    monkeypatch.setattr(compiled, "NOTICE_AFTER", 0)
    compiled._explain_wait.cache_clear()
    for expected in (1, 0):
        shutil.rmtree(folder, ignore_errors=True)
        compiles(caplog)
        assert caplog.text.count("`streamreg compile`") == expected


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (internals, "supply"),
        (internals.compiler, "CompileResult"),
        (internals, "cpu_target"),
        (internals._Library, "finalize"),
        (internals, "dumps"),
    ],
)
def test_a_private_part_that_breaks_costs_only_time(folder, caplog, monkeypatch, owner, name):
    monkeypatch.setitem(vars(compiled.numba.config), "CACHE_DIR", str(folder))
    if name == "CompileResult":  # Only loading needs it from there.
        compiles(caplog)
        owner, name = owner.CompileResult, "_rebuild"
    monkeypatch.setattr(owner, name, None)
    monkeypatch.setattr(compiled, "_has_fallen_back", False)  # And so again afterwards.
    compiles(caplog)
    assert "Results are the same" in caplog.text
    assert len(list(folder.parent.rglob("*.nbc"))) == 1


def test_subroutines_work_when_the_private_parts_cannot_be_imported(folder):
    script = """
sys.modules["streamreg.kernels.internals"] = None
from streamreg.kernels.columns import Columns, Selection
from streamreg.kernels.products import choose_origin
columns = Columns([np.array([3, 4, 5]), np.array([1.0, 2.0, 3.0])])
assert choose_origin(columns, 3, Selection(3)).tolist() == [0, 3, 0]
"""
    assert "Results are the same" in log_of(python(LOGGED + script))


@given(st.floats(), st.floats(), st.floats())
@example(1 + 2.0**-52, 1 - 2.0**-52, -1.0)
@example(1e308, 2.0, -1e308)
@example(1e308, 2.0, -np.inf)
@example(-0.0, 1.0, -0.0)
@example(5e-324, -0.5, 0.0)
def test_fma_is_the_same_in_python(a, b, c):
    with np.errstate(all="ignore"):
        assert repr(float(machine.fma(a, b, c))) == repr(FUSED(a, b, c))


FUSED = compiled.numba.njit(lambda a, b, c: machine.fma(a, b, c))


def test_interpreted_kernels_give_the_same_bits(monkeypatch):
    frame = generated().assign(far=lambda rows: 1e6 + rows.z, twice=lambda rows: 2 * rows.x)
    frames = [frame[:300], frame[300:600], frame[600:900]]

    def results():
        total = sum(sr.Accumulator("y ~ x + twice + far + g + C(k)").update(f) for f in frames)
        robust = sr.ols("y ~ x + far + g", frame[:200], cluster="k")
        learned = sr.Accumulator("y ~ poly(x, 2)", by="k", cluster="g").update(frame[:20])
        decayed = learned.result(half_life=2)
        sums = np.stack([frame.x[:40], 1e-17 * frame.z[:40]], axis=1).reshape(10, 4, 2)
        found = total.result().cov_params(), robust.bse, decayed.bse, decayed.predict(frame[:20])
        return [np.asarray(x).tobytes() for x in (*found, join_sums(*split_sums(sums)))]

    # Patience is spent or unused by now, so the source says which kernels have any.
    chosen = [k for k in every_kernel() if "@interpretable" in inspect.getsource(k.function)]
    for kernel in chosen:
        monkeypatch.setattr(kernel, "_patience", 0)
    expected = results()
    for kernel in chosen:
        kernel._patience = 1000
        monkeypatch.setattr(kernel, "_interpreted", 0.0)
        monkeypatch.setattr(kernel, "_is_wanted", False)
    assert results() == expected
    assert [k.__name__ for k in chosen if not k._interpreted or not k._patience] == []


def multiplications_compile(caplog, size, patience):
    """Run an interpretable kernel twice, as a new process would."""
    caplog.clear()
    kernel = Kernel(elimination._transposed_product.function, patience)
    right, result = np.ones((2, size, size)) * [[[1]], [[0]]], np.empty((2, size, size))
    for _ in range(2):
        kernel(np.eye(size), right, np.zeros((2, 16, size)), result)
        np.testing.assert_array_equal(result, right)
    return "Compiling _transposed_product" in caplog.text


@pytest.mark.parametrize(("size", "patience", "expected"), [(2, 9, 0), (40, 9, 1), (2, 1e-9, 1)])
def test_python_does_only_little_work(folder, caplog, size, patience, expected):
    assert multiplications_compile(caplog, size, patience) == expected


@pytest.mark.parametrize(("loading", "expected"), [(9, False), (0, True)])
def test_the_next_process_compiles_what_python_was_slow_at(
    folder, caplog, monkeypatch, loading, expected
):
    monkeypatch.setattr(compiled, "_LOADING", loading)
    assert not multiplications_compile(caplog, 2, 9)
    assert multiplications_compile(caplog, 2, 9) == expected
