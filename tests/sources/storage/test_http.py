"""A web server on loopback, with the habits of real ones."""

import gzip
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

import numpy as np
import pytest

import streamreg as sr
from streamreg.sources import open_source
from streamreg.sources.storage import http, remote, waiting
from tests.sources.reading import values, write


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        site.requests.append((self.command, self.path))
        site.awake.wait()
        body, headers = site.files.get(self.path, b""), dict(site.headers)
        status = site.statuses.get(self.path, 200 if self.path in site.files else site.absent)
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        if wanted and site.serves_ranges and status == 200:
            status, body = 206, body[int(wanted[1]) : int(wanted[2]) + 1]
        if site.tells_size:
            headers["Content-Length"] = len(body)
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


class Site(ThreadingHTTPServer):
    serves_ranges = tells_size = True
    absent = 404

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.statuses, self.requests, self.awake = {}, {}, [], Event()
        self.headers = {"Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
        self.awake.set()

    def put(self, name, content):
        self.files[f"/{name}"] = content
        return f"http://127.0.0.1:{self.server_port}/{name}"

    def handle_error(self, *arguments):
        """A client may hang up once it has seen the headers."""


@pytest.fixture
def site():
    with Site() as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.awake.set()
        server.shutdown()


@pytest.fixture
def parquet(tmp_path):
    """The bytes of a file with the given slope, whose size depends only on its rows."""

    def encode(slope, rows=10):
        x = np.arange(float(rows))
        plain = {"compression": "none", "use_dictionary": False}
        return write(tmp_path / "scratch", x=x, y=slope * x + x % 2, options=plain).read_bytes()

    return encode


@pytest.mark.parametrize("habit", [None, "serves_ranges", "tells_size"])
def test_parquet_is_read_whatever_the_server_leaves_out(site, parquet, habit):
    if habit:
        setattr(site, habit, False)
    assert values(site.put("a.parquet", parquet(1, 100_000)), "x") == list(range(100_000))


@pytest.mark.parametrize("habit", [None, "serves_ranges", "tells_size"])
def test_csv(site, habit):
    if habit:
        setattr(site, habit, False)
    text = b"x,g\n1,a\n2,b\n"
    urls = [site.put("a.csv", text), site.put("b.csv.gz", gzip.compress(text))]
    assert values(urls, "x") == [1, 2, 1, 2]


def test_a_large_file_that_comes_only_whole_is_refused_for_that(site, parquet, monkeypatch):
    monkeypatch.setattr(http, "_WHOLE_BYTES", 1 << 20)
    site.serves_ranges = False
    with pytest.raises(sr.StreamregError, match=r"a\.parquet ignores requests for a Range"):
        values(site.put("a.parquet", parquet(1, 100_000)), "x")


@pytest.mark.parametrize("header", ["ETag", "Last-Modified", None])
def test_a_rewrite_at_the_same_size_is_seen(site, parquet, tmp_path, header):
    site.headers = {header: "first"} if header else {}
    url = site.put("a.parquet", parquet(1))
    model = sr.Model.create(tmp_path / "m.streamreg", "y ~ x")
    model.update(url)
    assert model.update().unchanged == 1
    site.headers = {header: "second"} if header else {}
    site.put("a.parquet", parquet(5))
    assert len(parquet(5)) == len(parquet(1))
    assert model.update().replaced == [url]
    assert model.result().params["x"] == pytest.approx(sr.ols("y ~ x", url).params["x"])


def test_a_model_that_knew_no_versions_keeps_its_errors(site, parquet, tmp_path):
    """Format version 1 stored none for a file without an ETag."""
    dated, site.headers = site.headers, {}
    site.put("", b'<a href="a.parquet">a</a>')
    model = sr.Model.create(tmp_path / "m.streamreg", "y ~ x", cov_type="HC1")
    model.update([site.put(f"{name}.parquet", parquet(1)) for name in "ab"])
    errors = model.result().bse.tolist()
    del site.files["/b.parquet"]
    site.headers = dated
    assert model.update(missing_files="keep").action == "kept 1"
    assert model.result().bse.tolist() == errors
    site.requests.clear()
    assert model.update().unchanged == 1
    assert ("GET", "/a.parquet") not in site.requests


def test_rows_are_dropped_only_when_the_server_says_that_the_file_is_gone(site, parquet, tmp_path):
    urls = [site.put(name, parquet(1)) for name in ("a.parquet", "b.parquet")]
    model = sr.Model.create(tmp_path / "m.streamreg", "y ~ x")
    model.update(urls)
    for status in (503, 403):
        site.statuses["/b.parquet"] = status
        with pytest.raises(sr.StreamregError, match=rf"b\.parquet: .* status {status}"):
            model.update(missing_files="drop")
        assert model.result().nobs == 20
    site.statuses["/b.parquet"] = 404
    site.put("", b'<a href="a.parquet">a</a>')  # which shows that the folder is still there
    assert model.update(missing_files="drop").dropped == urls[1:]


def test_a_server_that_is_down_is_not_called_empty(site, parquet):
    url = site.put("a.parquet", parquet(1))
    site.shutdown()
    site.server_close()
    with pytest.raises(sr.StreamregError, match=r"Cannot read .*a\.parquet: Cannot connect"):
        open_source(url)


def test_nothing_but_the_named_file_is_asked_for(site, parquet):
    site.absent = 500
    assert len(values(site.put("t/m=1/a.parquet", parquet(1)), "m")) == 10
    assert {path for _, path in site.requests} == {"/t/m=1/a.parquet"}


def test_a_web_page_is_called_one(site):
    site.headers["Content-Type"] = "text/html; charset=utf-8"
    with pytest.raises(sr.StreamregError, match="is a web page"):
        open_source(site.put("a.csv", b"\n<!DOCTYPE html><p>Sign in</p>"))
    assert len(open_source(site.put("a.csv", b"x\n1\n")).files) == 1


def test_a_stall_gets_a_notice_and_one_bounded_wait(site, parquet, monkeypatch, caplog):
    source = open_source(site.put("a.parquet", parquet(1)))
    monkeypatch.setattr(remote, "PATIENCE", 0.3)
    monkeypatch.setattr(waiting, "_next_notice", 0.0)
    site.awake.clear()
    site.requests.clear()
    with pytest.raises(sr.StreamregError, match=r"a\.parquet: no answer came"):
        source.schema()
    assert [m.partition(" http")[0] for m in caplog.messages] == ["Waiting for"]
    assert ("HEAD", "/a.parquet") not in site.requests


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
def test_a_long_csv_file_and_a_failure_that_is_not_its_fault(site, name):
    numbers = np.random.default_rng(0).random(150_000).tolist()
    text = "".join(f"{number}\n" for number in ["x", *numbers]).encode()
    url = site.put(name, gzip.compress(text, 1) if name.endswith("gz") else text)
    assert values(url, "x") == numbers
    source = open_source(url)
    site.statuses[f"/{name}"] = 403
    with pytest.raises(sr.StreamregError, match="status 403"):
        source.schema()
