"""Points this process and its workers at one of the servers of `stores.py`, and at no other."""

import os
import random
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import fsspec
import pytest

import shardline as sl
from benchmarks.s3_server import S3Server, serving
from shardline_workers.storage import remote
from shardline_workers.storage.remote import retries

from . import ID, ids, write_numbered
from .stores import STORES

_CLOUDS = ("AWS_", "AZURE_", "FSSPEC_", "GCSFS_", "GOOGLE_", "HF_")
_numbers = count()


def padding(number):
    return {"pad": random.Random(number).randbytes(40_000)}


def loader(files, **arguments):
    return sl.Loader(sl.Dataset(files, ID), 4, **{"workers": 0, "shuffle": 16} | arguments)


def epoch(files, **arguments):
    with loader(files, **arguments) as reading:
        return ids(iter(reading))


def is_body(request):
    """Whether the request reads records, and not an index or the ends of a file."""
    return len(request.span or ()) > 512 and "_shardline" not in request.key


@dataclass
class Place:
    """A folder on a server, and its URL."""

    server: S3Server
    folder: Path
    url: str

    def fill(self, sizes):
        """Write numbered shards, and return their URLs."""
        write_numbered(self.folder, sizes, more=padding)
        return [f"{self.url}/part-{number:05}" for number in range(len(sizes))]

    def requests(self):
        """Take those for this folder. One that an earlier test gave up may still arrive."""
        found = [each for each in list(self.server.requests) if self.folder.name in each.target]
        self.server.requests.clear()
        return found


def new_place(server, url):
    name = f"data-{next(_numbers):03}"
    server.fault = lambda _: None
    return Place(server, server.root / "bucket" / name, f"{url}/{name}")


@contextmanager
def connected(root, name, handler=None, more=None):
    """Yield a server for the named store, and its bucket's URL. `more` are further variables."""
    store = STORES[name]
    (root / "bucket").mkdir()
    with serving(root, handler or store.handler) as server, pytest.MonkeyPatch.context() as patch:
        for variable in [each for each in os.environ if each.startswith(_CLOUDS)]:
            patch.delenv(variable)
        own = {"NO_GCE_CHECK": "true", "HF_HOME": str(root), "no_proxy": "127.0.0.1,localhost"}
        settings = server.environment() | own | store.settings(server.endpoint) | (more or {})
        for variable, value in settings.items():
            patch.setenv(variable, value)
        fsspec.config.set_conf_env(config := {})
        for protocol in {*fsspec.config.conf, *config}:
            patch.setitem(fsspec.config.conf, protocol, config.get(protocol, {}))
        if name == "hub" and (constants := sys.modules.get("huggingface_hub.constants")):
            patch.setattr(constants, "HF_HUB_OFFLINE", False)  # it reads its variables once
        patch.setattr(retries, "_FIRST_PAUSE", 0.0001)
        remote._connection.cache_clear()
        yield server, store.url.format(endpoint=server.endpoint)
        remote._connection.cache_clear()
