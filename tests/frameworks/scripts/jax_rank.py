"""One of two JAX processes, which prints its rows' ids. Arguments: shards, port, its number."""

import sys

import jax

import shardline as sl

if __name__ == "__main__":
    shards, port, number = sys.argv[1:]
    address = f"127.0.0.1:{port}"
    with sl.Loader(shards, 100, workers=0) as loader:  # it learns its rank only at first use
        jax.distributed.initialize(
            address,
            num_processes=2,
            process_id=int(number),
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
        )
        print([batch["id"].tolist() for batch in loader])
