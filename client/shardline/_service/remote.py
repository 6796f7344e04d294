"""Connects a loader to a running service over TCP, and works out that service's address and key."""

import os
from dataclasses import dataclass
from typing import TypeAlias

from shardline_loader.errors import ServiceError
from shardline_loader.net import Address, Key, auth, probe

from .sockets import SocketChannel

ADDRESS_VARIABLE = "SHARDLINE_ADDRESS"
AuthKey: TypeAlias = str | bytes | os.PathLike[str]

DEFAULT_WORKERS = 32
_FIRST_SECONDS = 5.0
_DIAGNOSIS_SECONDS = 2.0
_WAIT_LONGER = "raise Options(connect_timeout=)."


@dataclass(frozen=True)
class Remote:
    """A service's address, and its key or the path of the key's file.

    A key that is not given as text is looked up at first use, so a pickled loader finds it on the
    machine where it runs.
    """

    address: Address
    key: Key | os.PathLike[str] | None


def remote_of(address: str | None, auth_key: AuthKey | None, workers: int | None) -> Remote | None:
    """Validates a Loader's service arguments. Returns None if it uses no remote service."""
    if not isinstance(address, str | None):
        raise TypeError(f"address must be text, such as 'tcp://HOST:PORT', not {address!r}")
    if not isinstance(auth_key, str | bytes | os.PathLike | None):
        raise TypeError("auth_key must be the key as text, or the pathlib.Path of its file")
    if address and workers == 0:
        raise ValueError("workers=0 runs all in the caller, so it takes no address=")
    if address is None and workers != 0:
        address = os.environ.get(ADDRESS_VARIABLE)
    if not address:
        return None
    if isinstance(auth_key, str | bytes):
        return Remote(Address.parse(address), Key.of(os.fsdecode(auth_key), "auth_key="))
    return Remote(Address.parse(address), auth_key)


class RemoteChannel(SocketChannel):
    """A channel to a broker on TCP. The constructor raises if the broker can't be reached."""

    first_connect_timeout = _FIRST_SECONDS

    def __init__(self, remote: Remote, connect_timeout: float | None) -> None:
        self._address = remote.address
        self._key = remote.key if isinstance(remote.key, Key) else auth.find(remote.key)
        try:
            probe.reach(self._address, self._key, connect_timeout or _FIRST_SECONDS)
        except probe.NoBroker as error:
            raise ServiceError(f"{error} If it starts later, {_WAIT_LONGER}") from None
        super().__init__(str(self._address), self._key)

    def failure(self, seconds: float, silent: bool) -> ServiceError:
        if not silent:
            return ServiceError(
                f"the broker at {self._address} has no workers after {seconds:g} s. Start some "
                f"with `shardline worker --broker {self._address}`. If they come later, "
                + _WAIT_LONGER
            )
        try:
            probe.reach(self._address, self._key, _DIAGNOSIS_SECONDS)
            now = "It answers again now."
        except ServiceError as error:
            now = f"On a new try, {error}"
        return ServiceError(
            f"the broker at {self._address} is silent after {seconds:g} s. {now} "
            f"To ride out longer failures, {_WAIT_LONGER}"
        )
