"""One of two JAX processes with two devices each, which sends batches. Arguments: port, number."""

import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from scenarios import outcome, report

from shardline import Ragged
from shardline._devices import check, device_of
from shardline_loader.data import Scaled


def on_mesh(devices, *spec):
    return NamedSharding(jax.sharding.Mesh(np.reshape(devices, (-1, 2)), ("a", "b")), P(*spec))


def send(sharding, *batches):
    """The last batch on the device, sent from another thread."""
    check(sharding)
    device = device_of(sharding)
    device.widens = True
    with ThreadPoolExecutor(1) as pool:
        return [pool.submit(device.send, batch).result()() for batch in batches][-1]


def whole(array):
    everywhere = NamedSharding(array.sharding.mesh, P())
    return np.asarray(jax.jit(lambda same: same, out_shardings=everywhere)(array))


def images(rank, scale=1.0):
    rng = np.random.default_rng(rank)
    factor, term = (rng.normal(size=(2, 4, 1, 1, 3)) * scale).astype(np.float32)
    return Scaled(rng.integers(256, size=(4, 6, 5, 3), dtype=np.uint8), factor, term)


def widens_exactly(sharding, rank, scales=(1.0, 1.0)):
    array = send(sharding, {"image": images(rank, scales[rank])})["image"]
    expected = np.concatenate([images(one, scales[one]).widened() for one in range(2)])
    return array.sharding == sharding and whole(array).tobytes() == expected.tobytes()


def local_scenarios(local):
    grid = on_mesh(local, "b")
    ragged = send(grid, {"tokens": Ragged(np.arange(3), np.array([0, 1, 3]))})["tokens"]
    return {
        "second device": send(local[1], {"x": np.arange(3)})["x"].devices() == {local[1]},
        "local": [
            one.data.tolist() for one in send(grid, {"x": np.arange(4)})["x"].addressable_shards
        ],
        "replicated": send(on_mesh(local), {"x": np.arange(3)})["x"].tolist(),
        "ragged": [
            [one.data.tolist() for one in part.addressable_shards]
            for part in (ragged.values, ragged.offsets)
        ],
        "local odd rows": outcome(lambda: send(grid, {"x": np.zeros(3)})),
    }


def global_scenarios(devices, rank):
    rows, grid = on_mesh(devices, ("a", "b")), on_mesh(devices, "a", "b")
    ids = {"id": np.arange(4) + 10 * rank}
    both = send(grid, ids | {"x": np.zeros((4, 6))})
    interleaved = on_mesh([devices[at] for at in (0, 2, 1, 3)], ("a", "b"))
    results = {
        "ids": whole(send(rows, ids)["id"]).tolist(),
        "interleaved": whole(send(interleaved, ids)["id"]).tolist(),
        "shards": [[one.shape, one.addressable_data(0).shape] for one in both.values()],
        "widening": [
            widens_exactly(rows, rank),
            widens_exactly(grid, rank),
            widens_exactly(on_mesh(devices, "a"), rank),
            widens_exactly(rows, rank, scales=(1.0, 1e-40)),
        ],
    }
    with jax.set_mesh(rows.mesh):
        device = device_of(rows)
        device.widens = True
        results["under set_mesh"] = device.send({"image": images(rank)})()["image"].shape
    refused = {
        "shared rows": lambda: check(on_mesh(devices, "b")),
        "all rows": lambda: check(on_mesh(devices)),
        "remote device": lambda: check(devices[2 - 2 * rank]),
        "odd rows": lambda: send(rows, {"x": np.zeros(3)}),
        "odd axis": lambda: send(grid, {"x": np.zeros((4, 3))}),
        "global ragged": lambda: send(rows, {"x": Ragged(np.arange(3), np.array([0, 1, 3]))}),
        "scalar": lambda: send(rows, {"x": np.array(1)}),
        "short batch": lambda: send(rows, {"x": np.zeros(4)}, {"x": np.zeros(2)}),
        "longer rows": lambda: send(rows, {"x": np.zeros((4, 3))}, {"x": np.zeros((4, 5))}),
        "new column": lambda: send(rows, ids, ids | {"x": np.zeros(4)}),
        "first batches": lambda: send(rows, {"x": np.zeros((4, 3 + rank))})["x"].shape,
    }
    return results | {name: outcome(scenario) for name, scenario in refused.items()}


def main(port, rank):
    jax.config.update("jax_num_cpu_devices", 2)
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    report(rank, local_scenarios(jax.local_devices()) | global_scenarios(jax.devices(), rank))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
