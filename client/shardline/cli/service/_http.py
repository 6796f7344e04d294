"""The HTTP server behind `--http`, with /healthz, /readyz and /metrics.

Requests need no key, so the server limits the connections, bytes and time that clients can use.
"""

import io
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Protocol

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from shardline_loader.errors import ServiceError
from shardline_loader.net import Address

from ._shared import log

_CONNECTIONS = 64
_SILENT_SECONDS = 5.0
_READS, _REQUEST_BYTES = 32, 16 * 1024
# A pause between connections: these threads share the GIL with the service, which has priority.
_REST_SECONDS = 0.005
_TEXT = "text/plain; charset=utf-8"


class Unready(Exception):
    """Raised to answer 503. The message becomes the response body, so anyone may read it."""


class HealthSource(Protocol):
    """What the server reports on. Both methods may raise Unready, and must be thread-safe."""

    def require_ready(self) -> None: ...

    def metrics(self) -> bytes: ...


@contextmanager
def serving(address: Address, health: HealthSource) -> Iterator[None]:
    """Serves HTTP in a background thread until the block ends, without waiting for clients."""
    try:
        server = _Server(address.resolved(), health)
    except OSError as error:
        raise ServiceError(
            f"--http can't listen on {_url(address)}: {error.strerror}. "
            "Choose a free port, on one of this machine's addresses."
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        log.info("health and metrics are at %s", _url(Address(*server.socket.getsockname()[:2])))
        try:
            yield
        finally:
            server.shutdown()


def _url(address: Address) -> str:
    return "http" + str(address).removeprefix("tcp")


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 128

    def __init__(self, address: Address, health: HealthSource) -> None:
        self.address_family, self.health = address.family, health
        self._open: list[socket.socket] = []
        self._lock = threading.Lock()
        super().__init__((address.host, address.port), _Handler)

    def process_request(self, request: Any, client_address: Any) -> None:
        """Drops the oldest connection when full, so that idle ones can't block a health check."""
        with self._lock, suppress(OSError):
            self._open.append(request)
            if len(self._open) > _CONNECTIONS:
                self._open.pop(0).shutdown(socket.SHUT_RDWR)
        super().process_request(request, client_address)

    def service_actions(self) -> None:
        time.sleep(_REST_SECONDS)

    def close_request(self, request: Any) -> None:
        with self._lock, suppress(ValueError):
            self._open.remove(request)
        super().close_request(request)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = _SILENT_SECONDS

    def handle(self) -> None:
        """Handles one request of limited size. The base class would read and parse megabytes."""
        head = b""
        with suppress(OSError):
            for _ in range(_READS):
                head += self.connection.recv(_REQUEST_BYTES - len(head))
                if b"\n\r\n" in head or b"\n\n" in head:
                    self.rfile.close()
                    self.rfile = io.BytesIO(head)
                    self.handle_one_request()
                    return

    def do_GET(self) -> None:
        health = self.server.health
        routes: dict[str, tuple[Callable[[], bytes | None], str]] = {
            "/healthz": (lambda: None, _TEXT),
            "/readyz": (health.require_ready, _TEXT),
            "/metrics": (health.metrics, CONTENT_TYPE_PLAIN_0_0_4),
        }
        if (route := routes.get(self.path.partition("?")[0])) is None:
            self._answer(HTTPStatus.NOT_FOUND, f"try {', '.join(routes)}\n".encode())
            return
        make, kind = route
        try:
            self._answer(HTTPStatus.OK, make() or b"ok\n", kind)
        except Unready as reason:
            self._answer(HTTPStatus.SERVICE_UNAVAILABLE, f"{reason}\n".encode())

    do_HEAD = do_GET

    def _answer(self, status: HTTPStatus, body: bytes, kind: str = _TEXT) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def version_string(self) -> str:
        return "Shardline"

    def log_message(self, format: str, *args: Any) -> None:
        """Logs nothing, since unauthenticated clients could fill the log."""
