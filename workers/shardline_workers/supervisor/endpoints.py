"""The addresses that a worker uses: the broker's, and the one where it listens for clients."""

import os
import socket
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass

from msgspec import Struct

from shardline_loader.errors import ServiceError, printable
from shardline_loader.net import EVERYWHERE, Address, Key, transport


class WorkerConfig(Struct, frozen=True):
    """A worker's start-up settings. Sent on standard input, to keep the key off command lines."""

    name: str
    host: str  # the supervisor's name at the broker
    parent: int  # the supervisor's pid
    marker_fd: int  # the file descriptor of the crash marker's shared memory
    memory_fd: int | None  # that of the memory that it shares with the trainer
    broker: str
    key: Key | None
    listen: str  # the endpoint to bind; empty if the broker relays all results
    advertise: str  # the host that clients connect to, on TCP
    has_data_root: bool  # relative shard paths start from the worker's working folder
    spare: bool
    data_cache: tuple[bytes, int] | None  # a folder and its size, used in place of any job's own


class Endpoints(ABC):
    """The addresses, key and folders that one supervisor's workers use."""

    broker: str
    key: Key | None = None
    advertise: str = ""
    root: str | None = None  # the data root, which becomes the workers' working folder
    folder: str | None = None  # for temporary files
    memory_fd: int | None = None  # of the memory that local workers share with the trainer
    data_cache: tuple[bytes, int] | None = None  # as in WorkerConfig

    @abstractmethod
    def listen(self, slot: int | None, name: str) -> str:
        """Returns the endpoint that the worker `name`, at index `slot`, should bind.

        A spare has no slot, and so no fixed port. Without an endpoint, the broker relays.
        """

    def release(self, name: str) -> None:  # noqa: B027 - optional
        """Frees the endpoint of a worker that has died."""


class LocalEndpoints(Endpoints):
    """Unix sockets in a folder that only this user can enter."""

    def __init__(self, folder: str, memory_fd: int | None = None) -> None:
        self.folder: str = folder
        self.memory_fd = memory_fd
        self.broker = transport.endpoint_in(folder, "broker")

    def listen(self, slot: int | None, name: str) -> str:
        return transport.endpoint_in(self.folder, name)

    def release(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(self.folder, name))


@dataclass(frozen=True)
class AdvertisedAddress:
    """The TCP address at which clients reach workers.

    Without a `host`, it is this machine's address on the route to the broker.
    """

    host: str | None = None
    first_port: int = 0  # workers take consecutive ports from here; with 0, any free ones


class RemoteEndpoints(Endpoints):
    """TCP addresses. If `advertised` is None, workers don't listen, and the broker relays."""

    def __init__(
        self,
        broker: Address,
        key: Key,
        root: str,
        advertised: AdvertisedAddress | None,
        workers: int,
        data_cache: tuple[bytes, int] | None = None,
    ) -> None:
        self.data_cache = data_cache
        self.broker, self.key, self.root = str(broker), key, root
        self._first: Address | None = None
        if advertised is not None:
            self.advertise = advertised.host or broker.own_host()
            self._first = Address(_interface(self.advertise), advertised.first_port)
            for slot in range(workers if advertised.first_port else 1):
                _require_free(self._address(self._first, slot))

    def listen(self, slot: int | None, name: str) -> str:
        if self._first is None or (slot is None and self._first.port):
            return ""
        return str(self._address(self._first, slot or 0))

    @staticmethod
    def _address(first: Address, slot: int) -> Address:
        return Address(first.host, first.port and first.port + slot)


def _interface(host: str) -> str:
    """Returns the interface to bind for an advertised host.

    That is the host itself if it belongs to this machine. Otherwise it is assumed to be forwarded
    here, so all interfaces are bound.
    """
    try:
        _require_free(address := Address(host, 0).resolved())
    except ServiceError:
        return "::" if Address(host, 0).ipv6 else EVERYWHERE
    return address.host


def _require_free(address: Address) -> None:
    try:
        socket.create_server((address.host, address.port), family=address.family).close()
    except (OSError, OverflowError) as error:
        raise ServiceError(
            f"a worker can't listen on {address}: {printable(str(error))}. Choose other ports."
        ) from None
