"""Keeps every test apart from the user's cache and environment, and property tests repeatable.

Loaders in the tests' own process also pass even small results through shared memory, and overwrite
each block when it is released. So any test fails if it reads memory that it no longer owns.
"""

import gc
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from shardline._service import remote_job
from shardline_loader.memory import Pool
from shardline_loader.memory import pool as pool_module
from shardline_workers.functions import references

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell's background job ignores SIGINT, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Through a transform's `assert`, the search for its generators would visit all of pytest's objects.
references._SKIPPED_PACKAGES.add("_pytest")

PREFIXES = ("SHARDLINE_", "SLURM_", "OMPI_", "PMI", "MV2_", "PALS_", "HOROVOD_", "TPU_WORKER_")


def pytest_collection_finish():
    gc.freeze()  # so that no later collection goes through the thousands of tests


@pytest.fixture(autouse=True, scope="session")
def isolated(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        found = [name for name in os.environ if name.startswith(PREFIXES)]
        for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", *found):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(autouse=True, scope="session")
def overwriting_freed_memory():
    release = Pool._release

    def overwrite_and_release(pool, key, reference):
        block = pool._in_use[key]
        if pool in pool_module._pools:
            start = block.place.offset
            block.segment[start : start + block.filled] = b"\xa5" * block.filled
        release(pool, key, reference)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(remote_job, "_WORTH_A_BLOCK", 1)
        patch.setattr(Pool, "_release", overwrite_and_release)
        yield
