"""Where a supervisor's workers stand: how they reach the broker, and how clients reach them."""

import os
import socket
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass

from msgspec import Struct

from shardline_loader.errors import ServiceError, printable
from shardline_loader.net import EVERYWHERE, Address, Key, transport


class WorkerConfig(Struct, frozen=True):
    """What one worker is told as it starts. It has the key, so it is on no command line."""

    name: str
    host: str
    parent: int
    crumb_file: int
    broker: str
    key: Key | None
    listen: str  # empty if all its answers go by way of the broker
    advertise: str  # the host that clients dial, on TCP
    rooted: bool  # shards are named relative to its working folder


class Endpoints(ABC):
    broker: str
    key: Key | None = None
    advertise: str = ""
    root: str | None = None
    folder: str | None = None  # for temporary files

    @abstractmethod
    def listen(self, slot: int, name: str) -> str: ...

    def vacate(self, name: str) -> None:  # noqa: B027 - optional
        """This worker has died."""


class LocalEndpoints(Endpoints):
    """Sockets in a folder that only the user can enter."""

    def __init__(self, folder: str) -> None:
        self.folder: str = folder
        self.broker = transport.endpoint_in(folder, "broker")

    def listen(self, slot: int, name: str) -> str:
        return transport.endpoint_in(self.folder, name)

    def vacate(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(self.folder, name))


@dataclass(frozen=True)
class AdvertisedAddress:
    """How clients reach workers on TCP. With no `host`, it is the one that faces the broker."""

    host: str | None = None
    first_port: int = 0  # the others follow it. With 0, each takes any free one.


class RemoteEndpoints(Endpoints):
    """Without a `reception`, workers listen on nothing."""

    def __init__(
        self,
        broker: Address,
        key: Key,
        root: str,
        reception: AdvertisedAddress | None,
        workers: int,
    ) -> None:
        self.broker, self.key, self.root = str(broker), key, root
        self._first: Address | None = None
        if reception is not None:
            self.advertise = reception.host or broker.own_host()
            self._first = Address(_interface(self.advertise), reception.first_port)
            for slot in range(workers if reception.first_port else 1):
                _require_free(self._address(self._first, slot))

    def listen(self, slot: int, name: str) -> str:
        return str(self._address(self._first, slot)) if self._first else ""

    @staticmethod
    def _address(first: Address, slot: int) -> Address:
        return Address(first.host, first.port and first.port + slot)


def _interface(host: str) -> str:
    """That address if it is this machine's. Else it is forwarded here, to any of ours."""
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
