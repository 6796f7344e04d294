"""The loaders that are timed, and the environment that each one needs.

To add a peer, list it in `PEERS` and give it a module in `pipelines`.
"""

from dataclasses import dataclass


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


TENSORFLOW = Environment("tensorflow", ("tensorflow-cpu",))

SHARDLINE = Contender("Shardline", "with_shardline")
PEERS = {peer.name: peer for peer in (Contender("tf.data", "with_tfdata", TENSORFLOW),)}
