# ruff: noqa: F811
import gzip
import os
from functools import partial
from threading import Barrier

import deltalake
import fsspec
import numpy as np
import pyarrow as pa
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from s3fs import S3FileSystem

from streamreg.errors import StreamregError
from streamreg.sources import DataFile, FileSource, Request, file_paths, list_roots, open_source
from tests.s3 import SECRET, s3  # noqa: F401
from tests.sources.reading import values, write


def test_folders_globs_and_fresh_listings(s3):
    first = s3.put("t/m=2/a.parquet", pa.table({"x": [2]}))
    for litter in ("t/_SUCCESS", "t/", "t/m=2/", "t2/a.parquet"):
        s3.put(litter, b"")
    old = open_source(f"{s3.url}/t/", s3.options)
    assert (file_paths(old), values(old, "m")) == ((first,), ["2"])
    s3.put("t/m=10/a.parquet", pa.table({"x": [10]}))
    s3.put("t/m=2/a.parquet", pa.table({"x": [3]}))
    for named in (f"{s3.url}/t", f"{s3.url}/t/m=*", [first, f"{s3.url}/t/*/*.parquet"]):
        assert values(named, "x", storage_options=s3.options) == [3, 10]
    with pytest.raises(StreamregError, match="has changed"):
        values(old, "x")
    assert not next(list_roots([f"{s3.url}/absent"], s3.options)).found


def listed(s3, *paths):
    """The keys that some paths stand for, and how many requests found them."""
    s3.server.requests.clear()
    listings = list_roots([f"{s3.url}/{path}" for path in paths], s3.options)
    keys = [file.path.removeprefix(f"{s3.url}/") for each in listings for file in each.files]
    return keys, len(s3.server.requests)


def fill(s3, keys):
    for key in keys:
        s3.put(key, b"rows")
    return keys


@pytest.mark.parametrize(
    "paths", [["t"], ["t/m=*"], ["t/*/*.parquet"], ["t/m=0", "t/m=1", "t/m=2"]]
)
def test_prefixes_and_roots_are_listed_side_by_side(s3, monkeypatch, paths):
    keys = fill(s3, [f"t/m={at}/a.parquet" for at in range(3)])
    everyone, ls = Barrier(3, timeout=30), S3FileSystem._ls

    def ls_together(self, path, **options):
        if "m=" in path:
            everyone.wait()
        return fsspec.asyn.sync(self.loop, ls, self, path, **options)

    # An instance made meanwhile has no ls of its own, so later tests must not be handed it.
    monkeypatch.setattr(S3FileSystem, "cachable", False)
    monkeypatch.setattr(
        S3FileSystem, "ls", property(lambda fs: partial(ls_together, fs), lambda *_: None)
    )
    assert listed(s3, *paths)[0] == keys


def test_a_flat_prefix_is_listed_in_one_request(s3):
    keys = fill(s3, [f"t/{at}.parquet" for at in range(20)])
    alone = listed(s3, keys[0])[1]  # one request for the file, and the search for a table's log
    assert listed(s3, "t") == (keys, alone + 2)  # it takes one more to see that this is a folder
    assert listed(s3, *keys) == (keys, alone + 19)


@pytest.mark.parametrize(("page", "requests"), [(1000, 16 + 1), (10, 40)])
def test_many_prefixes_are_listed_as_one_if_they_are_small(s3, monkeypatch, page, requests):
    monkeypatch.setattr("streamreg.sources.storage.remote._PAGE", page)
    flat = listed(s3, os.path.dirname(*fill(s3, ["flat/a.parquet"])))[1]
    keys = fill(s3, [f"t/y=1/d={at}/h=0/a.parquet" for at in range(40)])
    assert listed(s3, "t") == (keys, flat + 1 + requests)


def test_keys_with_a_doubled_slash_are_found(s3):
    keys = fill(s3, ["t//a.parquet", "t/b.parquet", "u/v//c.parquet"])
    assert listed(s3, "t", "u")[0] == keys


@pytest.mark.parametrize(("folder", "count"), [("/data", 16), ("s3://bucket", 4)])
def test_objects_are_cut_into_fewer_fragments_than_local_files(folder, count):
    source = FileSource(DataFile(f"{folder}/{at}.parquet", 32 << 20, "") for at in range(4))
    assert len(list(source.fragments(Request(("x",))))) == count


def test_only_needed_columns_in_few_requests(s3):
    table = pa.table({f"c{at}": np.arange(1e5) + at for at in range(10)})
    url = s3.put("a.parquet", table, row_group_size=50_000, use_dictionary=False)
    source, request = open_source(url, s3.options), Request(("c2", "c1"))
    s3.server.requests.clear()
    found = [b.data for f in source.fragments(request) for b in f.read(request)]
    assert pa.Table.from_batches(found).equals(table.select(["c2", "c1"]))
    assert len(s3.server.requests) <= 4  # the footer, two row groups, and the check for change
    assert sum(length for *_, length in s3.server.requests) < 0.25 * source.size


def test_csv(s3):
    url = s3.put("a.csv.gz", gzip.compress(b"x,g\n1,NA\n2,EU\n"))
    assert values(url, "g", storage_options=s3.options) == ["NA", "EU"]


def test_delta(s3, tmp_path):
    deltalake.write_deltalake(tmp_path, pa.table({"x": [1], "g": ["a"]}), partition_by="g")
    deltalake.write_deltalake(tmp_path, pa.table({"x": [2], "g": ["a"]}), mode="overwrite")
    for path in tmp_path.glob("*/*.*"):
        s3.put(f"t/{path.relative_to(tmp_path)}", path.read_bytes())
    assert values(f"{s3.url}/t/g=a", "x", storage_options=s3.options) == [2]


def test_a_passing_error_is_retried_and_a_refusal_is_named(s3):
    source = open_source(s3.put("a.parquet", pa.table({"x": [1]})), s3.options)
    s3.server.failures.append(503)
    assert values(source, "x") == [1]
    s3.server.failures.append(403)
    with pytest.raises(StreamregError, match=r"Cannot read s3://.*a\.parquet"):
        values(source, "x")
    assert SECRET not in repr([source, *source.fragments(Request(("x",)))])


def test_retries_are_bounded_and_messages_hold_no_credentials(tmp_path, monkeypatch):
    url = f"memory://{tmp_path.name}/a.parquet"
    fsspec.filesystem("memory").pipe(url, write(tmp_path / "a", x=[1]).read_bytes())
    source, attempts = open_source(url, {"auth": {"token": SECRET}}), []
    assert values(source, "x") == [1]

    def fail(*arguments, **options):
        attempts.append(arguments)
        raise ConnectionError(f"token {SECRET} timed out")

    monkeypatch.setattr(MemoryFileSystem, "cat_file", fail)
    with pytest.raises(StreamregError, match="token … timed out"):
        source.schema()
    assert len(attempts) == 4


@pytest.mark.parametrize("url", [f"memory://me:{SECRET}@b/a", f"memory://b/a?sig={SECRET}"])
def test_a_secret_in_a_url_is_refused_unseen(url):
    with pytest.raises(StreamregError, match="storage_options") as refusal:
        open_source(url)
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize("named", ["t", "t/*", "t/m=1", "t/m=1/*.parquet"])
def test_an_empty_object_may_mark_a_folder(s3, named):
    s3.put("t", b"")
    s3.put("t/m=1", b"")
    s3.put("t/m=1/a.parquet", pa.table({"x": [1]}))
    assert values(f"{s3.url}/{named}", "x", storage_options=s3.options) == [1]


def test_a_cache_in_front_of_a_bucket(s3, tmp_path):
    s3.put("t/m=1/a.parquet", pa.table({"x": [1]}))
    options = {"s3": s3.options, "simplecache": {"cache_storage": str(tmp_path)}}
    assert values(f"simplecache::{s3.url}/t", "x", storage_options=options) == [1]


def test_delta_signs_with_the_keys_of_a_profile(s3, tmp_path, monkeypatch):
    deltalake.write_deltalake(tmp_path / "t", pa.table({"x": [1]}))
    for path in (tmp_path / "t").rglob("*.*"):
        s3.put(str(path.relative_to(tmp_path)), path.read_bytes())
    (tmp_path / "config").write_text(
        "[profile research]\nregion = us-east-1\n"
        f"aws_access_key_id = dummy-research\naws_secret_access_key = {SECRET}\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy-other")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    s3.server.signers.clear()
    options = {"profile": "research", "endpoint_url": s3.server.endpoint}
    assert values(f"{s3.url}/t", "x", storage_options=options) == [1]
    assert s3.server.signers == {"dummy-research"}
