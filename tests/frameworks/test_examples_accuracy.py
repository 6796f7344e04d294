"""The MNIST example on the real Fashion-MNIST, against arrays that never pass through a Loader."""

import gzip
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from network import Network
from support.examples import EXAMPLES, accuracies

FASHION = Path("/usr/share/datasets/fashion-mnist")
ORDERS = {"given": [], "sorted": ["--sort-by-label", "--shards=1"]}

pytestmark = [
    pytest.mark.skipif(not FASHION.is_dir(), reason="needs Debian's dataset-fashion-mnist"),
    pytest.mark.timeout(600),
]


def arrays(prefix):
    def read(name, header_bytes):
        contents = gzip.decompress((FASHION / f"{prefix}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(contents, "uint8", offset=header_bytes)

    images = read("images-idx3", 16).reshape(-1, 784).astype("float32") / 255 - 0.5
    return {"image": images, "label": read("labels-idx1", 8)}


def accuracy_from_memory(seed):
    """In percent, with a new permutation of all 60,000 rows for each epoch."""
    train, rng = arrays("train"), np.random.default_rng(seed)
    network = Network(784, rate=0.01, seed=seed)
    picks = (rows for _ in count() for rows in rng.permutation(60_000).reshape(-1, 100))
    for rows in islice(picks, 5_000):
        network.learn({name: column[rows] for name, column in train.items()})
    return 100 * network.accuracy([arrays("t10k")])


def output_from_shards(folder, order):
    def run(name, *arguments):
        command = [sys.executable, EXAMPLES / f"{name}.py", folder, *arguments]
        environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        return subprocess.check_output(command, env=environment, text=True, timeout=500)

    run("mnist_to_shards", *ORDERS[order])
    return run("mnist")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """All three train at once, each on one BLAS thread: more only slow so small a network."""
    with threadpool_limits(1), ThreadPoolExecutor(len(ORDERS)) as pool:
        outputs = {
            order: pool.submit(output_from_shards, tmp_path_factory.mktemp(order), order)
            for order in ORDERS
        }
        return accuracy_from_memory(seed=0), outputs


@pytest.mark.parametrize("order", ORDERS)
def test_shards_come_within_a_point_of_a_full_shuffle(trained, order):
    from_memory, outputs = trained
    output = outputs[order].result()
    print(f"from memory {from_memory:.2f}%, from shards {accuracies(output)[0]:.2f}%")
    assert "step 5,000" in output
    assert from_memory > 80
    assert accuracies(output) == [pytest.approx(from_memory, abs=1)]
