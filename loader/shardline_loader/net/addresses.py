"""TCP addresses as users write them, and as sockets need them."""

import re
import socket
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

from ..errors import Refused, ServiceError, printable

DEFAULT_PORT = 7450
LOOPBACK, EVERYWHERE = "127.0.0.1", "0.0.0.0"

_FORM = re.compile(r"(tcp://)?([\w.-]+|\*|\[[\w:.%]+\])(:\d+)?/?", re.IGNORECASE)


@dataclass(frozen=True)
class Address:
    host: str
    port: int  # to listen on 0 is to take any free one

    @classmethod
    def parse(cls, text: str, default_port: int = DEFAULT_PORT) -> Self:
        """Takes tcp://HOST:PORT, of which only the host is needed. The host * is every one."""
        text = text.strip()
        try:
            url = urlsplit(text if "://" in text else f"tcp://{text}")
            host, port = url.hostname, url.port
            if not (host and _FORM.fullmatch(text)):
                raise ValueError
            host = EVERYWHERE if host == "*" else host.encode("idna").decode()
        except ValueError:
            raise Refused(
                f"'{printable(text)}' is no address. Write it as tcp://HOST:PORT, "
                f"such as tcp://{LOOPBACK}:{default_port}."
            ) from None
        return cls(host, default_port if port is None else port)

    def __str__(self) -> str:
        return f"tcp://[{self.host}]:{self.port}" if self.ipv6 else f"tcp://{self.host}:{self.port}"

    @property
    def ipv6(self) -> bool:
        return ":" in self.host

    @property
    def family(self) -> socket.AddressFamily:
        """A name stands for its IPv4 address, as it does in ZeroMQ."""
        return socket.AF_INET6 if self.ipv6 else socket.AF_INET

    def resolved(self) -> "Address":
        """ZeroMQ listens only on numbers."""
        try:
            return Address(str(socket.getaddrinfo(self.host, 0, self.family)[0][4][0]), self.port)
        except OSError as error:
            raise ServiceError(
                f"the host '{printable(self.host)}' is unknown ({error.strerror}). Check its name."
            ) from None

    def own_host(self) -> str:
        """This machine's address on the route to that one. Nothing is sent."""
        with socket.socket(self.family, socket.SOCK_DGRAM) as probe:
            probe.connect((self.host, self.port))
            return str(probe.getsockname()[0])
