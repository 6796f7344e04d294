"""The loaders that are timed, and the environment that each one needs.

To add a peer, list it in `PEERS` and give it a module in `pipelines`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Environment:
    """A virtual environment in the work folder, which keeps a peer's packages from ours."""

    name: str
    packages: tuple[str, ...]


@dataclass(frozen=True)
class Contender:
    """A loader, with its module in `pipelines`. With no environment it runs in the project's."""

    name: str
    pipeline: str
    environment: Environment | None = None
    # The workloads that it is not timed on, each with the reason that the table gives.
    left_out: Mapping[str, str] = field(default_factory=dict)


TENSORFLOW = Environment("tensorflow", ("tensorflow-cpu",))
DALI = Environment("dali", ("nvidia-dali-cuda120",))
TORCH = Environment("torch", ("torch==2.13.0", "tfrecord"))
GRAIN = Environment("grain", ("grain",))

_NO_PYTHON_WORKERS = {"mnist-python": "not timed: one Python process"}

SHARDLINE = Contender("Shardline", "with_shardline")
PEERS = {
    peer.name: peer
    for peer in (
        Contender("tf.data", "with_tfdata", TENSORFLOW, _NO_PYTHON_WORKERS),
        Contender(
            "tf.data-service",
            "with_tfdata_service",
            TENSORFLOW,
            {"mnist-python": "can't send Python to workers"},
        ),
        Contender(
            "DALI", "with_dali", DALI, {"tabular-gzip": "reads no gzip", **_NO_PYTHON_WORKERS}
        ),
        Contender("PyTorch", "with_torch", TORCH),
    )
}
CONTENDERS = {SHARDLINE.name: SHARDLINE, **PEERS}
