"""The HTTP server of `--http`. It needs no key, so it limits what any client can cost."""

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
# Between two connections. Its threads share the interpreter with the service, which comes first.
_REST_SECONDS = 0.005
_TEXT = "text/plain; charset=utf-8"


class Unready(Exception):
    """Its message is the body of a 503, so anyone may read it."""


class Subject(Protocol):
    """Both may raise Unready, and are called from many threads."""

    def require_ready(self) -> None: ...

    def metrics(self) -> bytes: ...


@contextmanager
def serving(address: Address, subject: Subject) -> Iterator[None]:
    """Leaving waits for no client."""
    try:
        server = _Server(address.resolved(), subject)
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

    def __init__(self, address: Address, subject: Subject) -> None:
        self.address_family, self.subject = address.family, subject
        self._open: list[socket.socket] = []
        self._lock = threading.Lock()
        super().__init__((address.host, address.port), _Handler)

    def process_request(self, request: Any, client_address: Any) -> None:
        """The oldest connection makes room, so that idle ones can't lock a health check out."""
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
        """One request. Left to itself, the base class would read and parse megabytes of it."""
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
        subject = self.server.subject
        routes: dict[str, tuple[Callable[[], bytes | None], str]] = {
            "/healthz": (lambda: None, _TEXT),
            "/readyz": (subject.require_ready, _TEXT),
            "/metrics": (subject.metrics, CONTENT_TYPE_PLAIN_0_0_4),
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
        """Nothing: strangers could fill the log."""
