"""Parses the TCP addresses that users write, and converts them for sockets."""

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
    """A TCP host and port. `str()` gives the ZeroMQ endpoint, tcp://HOST:PORT."""

    host: str
    port: int  # when listening, 0 picks a free port

    @classmethod
    def parse(cls, text: str, default_port: int = DEFAULT_PORT) -> Self:
        """Parses tcp://HOST:PORT. Only the host is required, and * means all interfaces."""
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
        """The socket family. A host name counts as IPv4, as it does in ZeroMQ."""
        return socket.AF_INET6 if self.ipv6 else socket.AF_INET

    def resolved(self) -> "Address":
        """Returns this address with a numeric host, since ZeroMQ can't listen on a name."""
        try:
            return Address(str(socket.getaddrinfo(self.host, 0, self.family)[0][4][0]), self.port)
        except OSError as error:
            raise ServiceError(
                f"the host '{printable(self.host)}' is unknown ({error.strerror}). Check its name."
            ) from None

    def own_host(self) -> str:
        """Returns this machine's IP address on the route to this address. Nothing is sent."""
        with socket.socket(self.family, socket.SOCK_DGRAM) as probe:
            probe.connect((self.host, self.port))
            return str(probe.getsockname()[0])
