"""File systems that have no server here. Each mock answers as the real one's source does."""

import errno
import ftplib
import io
import zipfile
from threading import Lock
from time import sleep
from types import SimpleNamespace

import fsspec
import pytest
from fsspec.implementations.ftp import FTPFileSystem
from fsspec.implementations.webhdfs import WebHDFS
from fsspec.registry import _registry
from fsspec.utils import infer_storage_options

from streamreg.errors import StreamregError
from streamreg.sources import file_paths, list_roots, open_source
from streamreg.sources.storage import storage_for
from streamreg.sources.storage.credentials import object_store_options
from tests.sources.reading import values, write


@pytest.fixture
def content(tmp_path):
    return write(tmp_path / "scratch", x=[1]).read_bytes()


@pytest.fixture
def register(monkeypatch):
    """Serve some files, by their names without a scheme, as a protocol."""

    def register(protocol, files, **methods):
        def ls(self, path, detail=True):
            path = self._strip_protocol(path)
            inside = [name[len(path) + 1 :] for name in files if name.startswith(f"{path}/")]
            if not (inside or path in files):
                raise FileNotFoundError(path)
            names = {f"{path}/{name.partition('/')[0]}" for name in inside} or {path}
            return [
                {"name": name, "type": "file", "size": len(files[name]), "etag": '"1"'}
                if name in files
                else {"name": name, "type": "directory", "size": None}
                for name in names
            ]

        def info(self, path):
            found = ls(self, path)[0]
            is_file = found["name"] == self._strip_protocol(path)
            return found if is_file else {"type": "directory", "size": None}

        def cat_file(self, path, start, end):
            return files[self._strip_protocol(path)][start:end]

        base = {"protocol": protocol, "ls": ls, "info": info, "cat_file": cat_file}
        mock = type("Mock", (fsspec.AbstractFileSystem,), base | methods)
        monkeypatch.setitem(_registry, protocol, mock)
        return ls

    return register


def azure_path(url):
    parts = infer_storage_options(url if "://" in url else f"abfs://{url}")
    return (parts.get("username") or parts["host"]) + parts["path"]


@pytest.mark.parametrize("box", ["abfs://box", "abfs://box@account.dfs.core.windows.net"])
@pytest.mark.parametrize("named", ["", "/trips", "/trips/m=?/*.parquet", "/trips/m=1/a.parquet"])
def test_azure_urls(register, content, box, named):
    register("abfs", {"box/trips/m=1/a.parquet": content}, _strip_protocol=staticmethod(azure_path))
    assert file_paths(open_source(box + named)) == (f"{box}/trips/m=1/a.parquet",)
    assert values(box + named, "m") == ["1"]


def test_a_folder_that_fails_is_not_skipped(register, content):
    files = {f"t/{at}/a.parquet": content for at in range(20)}
    ls = register("flaky", files)

    def failing(self, path, detail=True):
        if path.endswith("t/7"):
            raise PermissionError(path)
        return ls(self, path)

    register("flaky", files, ls=failing)
    with pytest.raises(StreamregError, match="Cannot read flaky://t"):
        open_source("flaky://t")


def test_smb_says_not_found_by_number_alone(register):
    class SMBOSError(OSError):
        pass

    def info(self, path):
        raise SMBOSError(errno.ENOENT, "No such file or directory")

    register("smb", {}, info=info)
    assert not next(list_roots(["smb://host/share/t"])).found


def test_threads_do_not_share_a_connection(register):
    connection, clashes = Lock(), []

    def cat_file(self, path, start, end):
        clashes.append(connection.locked())
        with connection:
            sleep(0.01)
        return bytes(end - start)

    register("sftp", {"host/a.parquet": bytes(1 << 20)}, cat_file=cat_file)
    (file,) = open_source("sftp://host/a.parquet").files
    ranges = [range(at << 18, (at << 18) + 9) for at in range(4)]
    storage_for(file.path, None).open(file).prefetch(ranges)
    assert clashes == [False] * 4


@pytest.fixture
def ftp(monkeypatch):
    """fsspec's own client, on a connection to a server with the one file /t/a.parquet."""
    server = SimpleNamespace(modify="20240101000000", failing=None, close=lambda: None)

    def mlsd(folder):
        if folder == server.failing:
            raise ftplib.error_temp("425 Cannot open a data connection")
        file = {"type": "file", "size": "9", "modify": server.modify}
        return {"/": [("t", {"type": "dir"})], "/t": [("a.parquet", file)]}.get(folder, [])

    server.mlsd, server.nlst = mlsd, lambda folder: [name for name, _ in mlsd(folder)]
    monkeypatch.setattr(FTPFileSystem, "cachable", False)
    monkeypatch.setattr(FTPFileSystem, "_connect", lambda self: setattr(self, "ftp", server))
    return server


def test_ftp_has_versions_and_a_failure_is_no_absence(ftp):
    (before,) = open_source("ftp://127.0.0.1/t").files
    ftp.modify = "20240102000000"
    (after,) = open_source("ftp://127.0.0.1/t").files
    assert before.path == after.path == "ftp://127.0.0.1/t/a.parquet"
    assert before.stamp != after.stamp
    assert not next(list_roots(["ftp://127.0.0.1/t/b.parquet"])).found
    ftp.failing = "/t"
    storage = storage_for(before.path, None)
    for ask, path in [(storage.children, "ftp://127.0.0.1/t"), (storage.entry, before.path)]:
        with pytest.raises(OSError, match="425"):
            ask(path)


def test_webhdfs_has_versions(monkeypatch):
    file = {"type": "FILE", "length": 9, "modificationTime": 17, "pathSuffix": "a.parquet"}

    def call(self, operation, path):
        answer = {"FileStatus": dict(file), "FileStatuses": {"FileStatus": [dict(file)]}}
        return SimpleNamespace(json=lambda: answer)

    monkeypatch.setattr(WebHDFS, "_call", call)
    folder = "webhdfs://127.0.0.1:9870/t"
    storage = storage_for(folder, None)
    listed = storage.children(folder)["a.parquet"]
    assert listed == storage.entry(f"{folder}/a.parquet")
    assert listed.stamp == "9:17"


def test_a_zip_archive(content):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as writer:
        writer.writestr("t/a.parquet", content)
    (file,) = open_source("zip://t", {"fo": archive}).files
    assert file.stamp == f"{len(content)}:{zipfile.crc32(content)}"


@pytest.mark.parametrize(
    ("url", "options", "expected"),
    [
        (
            "s3://b",
            {"username": "u", "anon": False},
            {"aws_access_key_id": "u", "aws_skip_signature": "False"},
        ),
        ("gs://b", {"token": "key.json"}, {"google_application_credentials": "key.json"}),
        ("gs://b", {"token": "anon"}, {"google_skip_signature": "true"}),
        (
            "abfs://b",
            {"connection_string": "AccountName=a;AccountKey=k=="},
            {"account_name": "a", "account_key": "k=="},
        ),
    ],
)
def test_options_are_renamed_for_object_store(url, options, expected):
    assert object_store_options(url, options) == expected
