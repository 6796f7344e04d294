"""A small S3 server on loopback whose buckets are folders, with configurable delay and failures.

It checks no signatures. Bodies go out by sendfile, so it takes little CPU from what is measured.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Literal, TypeAlias
from urllib.parse import parse_qsl, quote, unquote, urlsplit

# An HTTP status; no answer at all; half of the promised body; or half, and no more promised.
Fault: TypeAlias = Literal[403, 500, 503, "reset", "hang", "cut", "short"]

_CODES = {
    403: "AccessDenied",
    404: "NoSuchKey",
    412: "PreconditionFailed",
    500: "InternalError",
    503: "SlowDown",
}


@dataclass(frozen=True)
class Request:
    method: str
    key: str  # with its bucket
    span: range | None


class S3Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, root: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.delay_s = root, 0.0
        self.fault: Callable[[Request], Fault | None] = lambda _: None
        self.requests: list[Request] = []
        self.stopping, self.changing = threading.Event(), threading.Lock()

    @property
    def endpoint(self) -> str:
        return f"http://127.0.0.1:{self.server_port}"

    def version_path(self, key: str, version: str) -> Path:
        """Where the file for `key?versionId=version` is. The key includes its bucket."""
        return self.root / ".versions" / version.encode().hex() / key

    def environment(self) -> dict[str, str]:
        """The variables that point an S3 client at this server, and not the user's account."""
        return {
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "FSSPEC_S3_ENDPOINT_URL": self.endpoint,
            "no_proxy": "127.0.0.1",
        }


@contextmanager
def serving(root: Path) -> Iterator[S3Server]:
    with S3Server(root) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.05,))
        thread.start()
        try:
            yield server
        finally:
            server.stopping.set()
            server.shutdown()
            thread.join()


def _etag(status: os.stat_result) -> str:
    return f'"{status.st_size:x}-{status.st_mtime_ns:x}"'


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: S3Server

    def handle(self) -> None:
        with suppress(ConnectionError):  # clients give up their read-ahead
            super().handle()

    def log_message(self, *_: Any, **__: Any) -> None:
        pass

    def _answer(self) -> None:
        url, span = urlsplit(self.path), None
        key = unquote(url.path).strip("/")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if wanted := self.headers.get("Range"):
            first, last = wanted.removeprefix("bytes=").split("-")
            span = range(int(first), int(last) + 1)
        self.server.requests.append(request := Request(self.command, key, span))
        fault, path = self.server.fault(request), self.server.root / key
        query = dict(parse_qsl(url.query))
        if "versionId" in query:
            path = self.server.version_path(key, query["versionId"])
        time.sleep(self.server.delay_s)
        if fault == "hang":
            self.server.stopping.wait()
        if fault in ("hang", "reset"):
            self.close_connection = True
        elif isinstance(fault, int):
            self._error(fault)
        elif ".." in key.split("/") or not (self.server.root / key.split("/")[0]).is_dir():
            self._error(404)
        elif "/" not in key:
            self._list(path, query)
        elif self.command == "PUT":
            self._put(path, body)
        elif self.command == "DELETE":
            self._delete(path, self.server.root / key.split("/")[0])
        elif path.is_file():
            self._get(path, span, fault)
        else:
            self._error(404)

    do_DELETE = do_GET = do_HEAD = do_PUT = _answer

    def _put(self, path: Path, body: bytes) -> None:
        if copied := unquote(self.headers.get("x-amz-copy-source", "")).strip("/"):
            if ".." in copied.split("/") or not (self.server.root / copied).is_file():
                self._error(404)
                return
            body = (self.server.root / copied).read_bytes()
        with self.server.changing:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(body)
        self._send(200, b"<CopyObjectResult></CopyObjectResult>" if copied else b"")

    def _delete(self, path: Path, bucket: Path) -> None:
        """As in S3, a folder exists only while it holds an object."""
        with self.server.changing, suppress(OSError):
            path.unlink()
            for folder in path.relative_to(bucket).parents[:-1]:
                (bucket / folder).rmdir()
        self._send(204, b"")

    def _get(self, path: Path, span: range | None, fault: Fault | None) -> None:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            if self.headers.get("If-Match", _etag(status)) != _etag(status):
                self._error(412)
                return
            start, stop = (
                (span.start, min(span.stop, status.st_size)) if span else (0, status.st_size)
            )
            sent = (stop - start) // 2 if fault and self.command == "GET" else stop - start
            self.send_response(206 if span else 200)
            self.send_header("ETag", _etag(status))
            self.send_header("Content-Length", str(sent if fault == "short" else stop - start))
            if span:
                self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{status.st_size}")
            self.end_headers()
            if sent and self.command == "GET":
                self.connection.sendfile(file, start, sent)
            self.close_connection |= fault == "cut"

    def _list(self, bucket: Path, query: dict[str, str]) -> None:
        prefix = query.get("prefix", "")
        folder, _, stem = prefix.rpartition("/")
        items = []
        for path in sorted((bucket / folder).glob("*")) if ".." not in prefix.split("/") else []:
            key = quote(os.fsencode(path.relative_to(bucket)))
            if not path.name.startswith(stem):
                continue
            if path.is_dir():
                items.append(f"<CommonPrefixes><Prefix>{key}/</Prefix></CommonPrefixes>")
            else:
                status = path.stat()
                facts = f"<Size>{status.st_size}</Size><ETag>{_etag(status)}</ETag>"
                items.append(f"<Contents><Key>{key}</Key>{facts}</Contents>")
        head = f"<EncodingType>url</EncodingType><KeyCount>{len(items)}</KeyCount>"
        self._send(200, f"<ListBucketResult>{head}{''.join(items)}</ListBucketResult>".encode())

    def _error(self, status: int) -> None:
        code = _CODES[status]
        self._send(status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode())

    def _send(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
