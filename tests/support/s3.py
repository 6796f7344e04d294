"""Fixtures for an S3 server on loopback, which the test's process and its workers use."""

import os

import fsspec
import pytest

from benchmarks.s3_server import serving
from shardline_workers.storage import remote
from shardline_workers.storage.remote import retries


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("s3")) as server, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in server.environment().items():
            patch.setenv(name, value)
        patch.setitem(fsspec.config.conf, "s3", {"endpoint_url": server.endpoint})
        patch.setattr(retries, "_FIRST_PAUSE", 0.0001)
        (server.root / "bucket").mkdir()
        remote._connection.cache_clear()  # a connection keeps the endpoint of an earlier server
        yield server


@pytest.fixture
def server(running):
    running.fault = lambda _: None
    return running
