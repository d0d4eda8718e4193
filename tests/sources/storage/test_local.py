"""Local files on other systems, by emulation, and what counts as a change to one."""

import ntpath
import os
import posixpath
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import PureWindowsPath
from types import SimpleNamespace

import pytest

import streamreg as sr
from streamreg.sources import DataFile, file_paths, listing, logs, open_source
from streamreg.sources.storage import changes, check_unchanged, compare, local, paths
from streamreg.store.database import file_uri
from tests.sources.reading import values, write


@pytest.fixture
def windows(tmp_path, monkeypatch):
    """Windows' paths and habits, with `tmp_path` as both C: and the share //server/share."""

    def real(path):
        if "*" in path or "?" in path:
            error = OSError(22, "The filename syntax is incorrect")
            error.winerror = 123
            raise error
        return f"{tmp_path}/{ntpath.splitdrive(path)[1]}".replace("\\", "/")

    def scandir(folder):
        return nullcontext(
            SimpleNamespace(name=child.name, is_symlink=child.is_symlink, is_dir=child.is_dir)
            for child in os.scandir(real(folder))
        )

    def absolute(path):
        return ntpath.normpath(ntpath.join("C:\\", path))

    path = {"abspath": absolute, "realpath": absolute, "lexists": lambda p: False}
    system = SimpleNamespace(**vars(os))
    system.sep, system.path = "\\", SimpleNamespace(**vars(ntpath) | path)
    system.stat, system.scandir = lambda path: os.stat(real(path)), scandir
    for module in (changes, listing, local, logs, paths):
        monkeypatch.setattr(module, "os", system)


@pytest.mark.parametrize(
    ("named", "drive"),
    [
        (r"C:\t", "C:"),
        ("C:\\", "C:"),
        (r"t\y=1\m=2\a.parquet", "C:"),
        (r"C:\t\y=?\*\*.parquet", "C:"),
        ("file:///C:/t/y%3D1", "C:"),
        (r"\\server\share\t", "//server/share"),
        ("file://server/share/t", "//server/share"),
    ],
)
def test_windows(windows, tmp_path, named, drive):
    write(tmp_path / "t/y=1/m=2/a.parquet", x=[1])
    (file,) = open_source(named).files
    assert file.path == f"{drive}/t/y=1/m=2/a.parquet"
    assert file.partition == (("y", "1"), ("m", "2"))
    check_unchanged(file, local.LocalStorage())


def test_sqlite_is_given_a_share_without_a_host():
    share, drive = PureWindowsPath(r"\\server\share\a #1"), PureWindowsPath(r"C:\a")
    assert file_uri(share) == "file:////server/share/a%20%231"
    assert file_uri(drive) == "file:///C:/a"


def test_macos_counts_a_file_once_however_its_case_is_typed(tmp_path, monkeypatch):
    stored = str(write(tmp_path / "Data/a.parquet", x=[1]))
    (tmp_path / "data").symlink_to("Data")
    names = {os.stat(path).st_ino: path for path in (stored, os.path.dirname(stored))}

    def fcntl(descriptor, command, buffer):
        return os.fsencode(names.get(os.fstat(descriptor).st_ino, "")).ljust(len(buffer), b"\0")

    system = SimpleNamespace(**vars(os))
    system.path = SimpleNamespace(**vars(posixpath) | {"realpath": os.path.abspath})
    monkeypatch.setattr(paths, "os", system)
    monkeypatch.setattr(paths, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setitem(sys.modules, "fcntl", SimpleNamespace(F_GETPATH=50, fcntl=fcntl))
    spellings = [tmp_path / "data", tmp_path / "Data", tmp_path / "data/a.parquet"]
    assert file_paths(open_source(spellings)) == (stored,)


def test_file_urls_are_escaped_or_literal(tmp_path):
    folder = write(tmp_path / "my data é/k=a%2Fb/a.parquet", x=[1]).parent
    escaped = folder.as_uri()
    urls = [escaped, f"{escaped}/*.parquet", f"file://{folder}", f"file://{folder}/*.parquet"]
    for url in (*urls, escaped.replace("//", "//localhost"), escaped.replace("//", "")):
        assert values(url, "k") == ["a/b"]


@pytest.fixture
def model(tmp_path):
    """A model with clustered errors, of two files."""
    for at in range(2):
        write(tmp_path / f"t/{at}.parquet", x=[1.0, 2, 4, at], y=[1.0, 3, 2, 9], g=[1, 2, 3, 4])
    model = sr.Model.create(tmp_path / "m.streamreg", "y ~ x", cluster="g")
    model.update(tmp_path / "t")
    return model


def test_a_mounted_bucket_has_other_inodes_on_each_machine(model, tmp_path, monkeypatch):
    source = open_source(tmp_path / "t")

    def stat(path):
        status = os.stat(path)
        fields = {name: getattr(status, name) for name in dir(status) if name.startswith("st_")}
        return SimpleNamespace(**fields | {"st_ino": 7, "st_dev": 8, "st_uid": 9})

    for module in (changes, local):
        monkeypatch.setattr(module, "os", SimpleNamespace(**vars(os) | {"stat": stat}))
    assert len(values(source, "x")) == 8
    monkeypatch.delattr(local.LocalStorage, "read")
    assert model.update().unchanged == 2


def test_chmod_is_no_change(model, tmp_path):
    errors = model.result().bse.tolist()
    (tmp_path / "t/0.parquet").chmod(0o600)
    assert model.result(cov_type="HC1").nobs == 8
    assert model.update().unchanged == 2
    (tmp_path / "t/0.parquet").chmod(0o640)
    (tmp_path / "t/1.parquet").unlink()
    assert model.update(missing_files="keep").unchanged == 1
    assert model.result().bse.tolist() == errors


def test_chmod_does_not_hide_a_rewrite_that_keeps_size_footer_and_time(tmp_path):
    plain = {"compression": "none", "use_dictionary": False}
    path = write(tmp_path / "a.parquet", x=[1.0, 2, 3], y=[1.0, 2, 4], options=plain)
    model = sr.Model.create(tmp_path / "m.streamreg", "y ~ x")
    model.update(path)
    status = path.stat()
    write(path, x=[1.0, 2, 3], y=[4.0, 2, 1], options=plain).chmod(0o600)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert model.update().replaced == [str(path)]
    assert model.result().params["x"] == pytest.approx(-1.5)


@pytest.mark.parametrize(
    ("path", "before", "now", "verdict"),
    [
        ("/a", "9:1:2:555", "9:1:2:100644:0:0", "same"),  # as format version 1 has it
        ("/a", "9:1:2:555", "9:1:3:100644:0:0", "changed"),
        ("/a", "9:1:2:100644:0:0", "9:1:3:100644:0:0", "changed"),
        ("/a", "9:1:2:100644:0:0", "9:3:3:100600:0:0", "changed"),
        ("/a", "9:1:2:100644:0:0", "9:1:3:100644:5:0", "unsure"),
        ("/a", "9:1:2:555\nrows", "9:1:2:100644:0:0\nrows", "same"),
        ("/a", "9:1:2:555\nrows", "9:1:2:100644:0:0\nmore rows", "changed"),
        ("https://a", "9:", "9:Mon, 01 Jan 2024 00:00:00 GMT", "unsure"),
        ("https://a", "9:", "8:", "changed"),
    ],
)
def test_stamps(path, before, now, verdict):
    file = DataFile(path, 9, before)
    assert compare(file, replace(file, stamp=now)) == verdict
