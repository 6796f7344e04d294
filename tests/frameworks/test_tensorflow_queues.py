"""shardline.tf1 against tf.compat.v1, which runs in the Python that TENSORFLOW_PYTHON names."""

import gzip
import json

import numpy as np
import pytest
from launching import needs_tensorflow, run_tensorflow
from scripts import queue_scenarios

from support import write_file

pytestmark = needs_tensorflow


def records(start, stop):
    grid = np.arange(4) / 4
    return [{"id": n, "grid": grid + n, "raw": bytes(n % 7)} for n in range(start, stop)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("queues")
    for name, start, stop in [(0, 0, 2), (1, 2, 7), (2, 7, 8), (10, 8, 17)]:
        write_file(folder / f"part-{name}", records(start, stop))
    for compression in ("gzip", "zlib"):
        write_file(folder / compression, records(0, 5), compression)
    write_file(folder / "other-keys", [*records(0, 3), {"number": 1}])
    whole = (folder / "part-10").read_bytes()
    third = len(write_file(folder / "two", records(8, 10)).read_bytes())

    def flipped(at):
        return whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]

    for name, contents in {
        "empty": b"",
        "fixed-0": bytes(range(12)),
        "fixed-1": bytes(range(200, 220)),
        "fixed.gz": gzip.compress(bytes(range(15))),
        "bad-header": flipped(third),
        "bad-payload": flipped(third + 20),
        "cut": whole[: third + 20],
    }.items():
        (folder / name).write_bytes(contents)
    return str(folder)


@pytest.fixture(scope="module")
def tensorflows(folder):
    return json.loads(run_tensorflow(queue_scenarios.__file__, folder))


@pytest.mark.parametrize("name", queue_scenarios.SCENARIOS)
def test_a_program_sees_the_same_as_on_tensorflow(name, folder, tensorflows):
    assert tensorflows[name]
    assert queue_scenarios.on_shardline(name, folder) == tensorflows[name]


def test_the_programs_meet_no_error_but_those_that_they_are_about(tensorflows):
    """A mistake in one would raise alike on both sides, and so compare as equal."""
    raised = {
        entry["raised"]
        for log in tensorflows.values()
        for entry in log
        if isinstance(entry, dict) and "raised" in entry
    }
    assert raised == {
        *("OutOfRangeError", "CancelledError", "DataLossError", "InvalidArgumentError"),
        *("NotFoundError", "KeyError", "RuntimeError", "TypeError", "ValueError"),
    }
