"""An S3 server on loopback. Import the `s3` fixture into a test module to use it."""

import io
import re
import uuid
from dataclasses import dataclass, field
from functools import cache
from threading import Thread

import pyarrow.parquet as pq
import pytest

SECRET = "dummy-secret-key"


@dataclass
class Server:
    """Moto behind a layer that records requests, and fails some on demand."""

    endpoint: str = ""
    #: The method, path and response length of each request.
    requests: list = field(default_factory=list)
    #: The access keys that have signed requests.
    signers: set = field(default_factory=set)
    #: HTTP statuses with which the next requests for an object's bytes are answered.
    failures: list = field(default_factory=list)


@cache
def server():
    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug.serving import WSGIRequestHandler, make_server
    from werkzeug.wrappers import Response

    state, moto = Server(), create_backend_app("s3")

    def app(environ, start_response):
        signature = environ.get("HTTP_AUTHORIZATION", "")
        state.signers.update(re.findall(r"Credential=([^/]+)", signature))
        if state.failures and "HTTP_RANGE" in environ:
            response = Response(status=state.failures.pop())
        else:
            response = Response.from_app(moto, environ, buffered=True)
        state.requests.append((environ["REQUEST_METHOD"], environ["PATH_INFO"], len(response.data)))
        return response(environ, start_response)

    class Quiet(WSGIRequestHandler):
        def log(self, *arguments):
            pass

    http = make_server("127.0.0.1", 0, app, threaded=True, request_handler=Quiet)
    state.endpoint = f"http://127.0.0.1:{http.server_port}"
    Thread(target=http.serve_forever, daemon=True).start()
    return state


@dataclass
class Bucket:
    name: str
    server: Server
    client: object

    @property
    def url(self):
        return f"s3://{self.name}"

    @property
    def options(self):
        """The `storage_options` that reach it."""
        return {
            "key": "dummy-key-id",
            "secret": SECRET,
            "endpoint_url": self.server.endpoint,
            "client_kwargs": {"region_name": "us-east-1"},
        }

    def put(self, key, content, **parquet_options):
        """Store bytes, or an Arrow table as Parquet. Returns the object's URL."""
        if not isinstance(content, bytes):
            sink = io.BytesIO()
            pq.write_table(content, sink, **parquet_options)
            content = sink.getvalue()
        self.client.put_object(Bucket=self.name, Key=key, Body=content)
        return f"{self.url}/{key}"

    def delete(self, key):
        self.client.delete_object(Bucket=self.name, Key=key)


@pytest.fixture
def s3(monkeypatch):
    """A new, empty bucket."""
    import boto3

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    client = boto3.client(
        "s3",
        endpoint_url=server().endpoint,
        aws_access_key_id="dummy-key-id",
        aws_secret_access_key=SECRET,
        region_name="us-east-1",
    )
    bucket = Bucket(f"test-{uuid.uuid4().hex}", server(), client)
    client.create_bucket(Bucket=bucket.name)
    yield bucket
    server().failures.clear()
