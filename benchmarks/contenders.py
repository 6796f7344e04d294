"""The loaders that are timed, and the environment that each one needs.

To add a peer, list it in `PEERS` and give it a module in `pipelines`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from benchmarks.workloads import CopyFormat, ShardSet, Workload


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
    # Set for a loader that reads copies of the workloads' shards.
    copy_format: CopyFormat | None = None
    # Whether the lead over this peer is also timed with a trainer that reads every value.
    reading_trainer: bool = False

    def data(self, workload: Workload) -> ShardSet:
        """The shards that this loader reads for a workload."""
        return workload.data.copy_as(self.copy_format) if self.copy_format else workload.data


TENSORFLOW = Environment("tensorflow", ("tensorflow-cpu",))
DALI = Environment("dali", ("nvidia-dali-cuda120",))
TORCH = Environment("torch", ("torch==2.13.0", "tfrecord"))
GRAIN = Environment("grain", ("grain",))
GRAIN_TENSORFLOW = Environment("grain-tensorflow", ("grain", "tensorflow-cpu"))
FORMATS = Environment("formats", ("torch==2.13.0", "datasets", "webdataset"))

_NO_PYTHON_WORKERS = {"mnist-python": "not timed: one Python process"}
_NO_HASH = {"strings": "has no FarmHash"}

SHARDLINE = Contender("Shardline", "with_shardline")
PEERS = {
    peer.name: peer
    for peer in (
        Contender("tf.data", "with_tfdata", TENSORFLOW, _NO_PYTHON_WORKERS, reading_trainer=True),
        Contender(
            "tf.data-service",
            "with_tfdata_service",
            TENSORFLOW,
            {"mnist-python": "can't send Python to workers"},
        ),
        Contender(
            "DALI",
            "with_dali",
            DALI,
            {"tabular-gzip": "reads no gzip", **_NO_PYTHON_WORKERS, **_NO_HASH},
        ),
        Contender(
            "Grain",
            "with_grain",
            GRAIN_TENSORFLOW,
            {"tabular-gzip": "ArrayRecord has no gzip"},
            copy_format="array_record",
        ),
        Contender("PyTorch", "with_torch", TORCH, _NO_HASH),
    )
}
CONTENDERS = {SHARDLINE.name: SHARDLINE, **PEERS}

# These workloads vary another one, and by default only tf.data runs them, to save time.
_VARIANTS = ("strings", "jpeg-normalized", "jpeg-antialiased", "jpeg-small", "tabular-gzip")


def default_peers(workload: Workload) -> list[Contender]:
    """The peers that run a workload when none is named."""
    return [PEERS["tf.data"]] if workload.name in _VARIANTS else list(PEERS.values())
