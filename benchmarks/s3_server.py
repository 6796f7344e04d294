"""A small S3 server on loopback whose buckets are folders, with configurable delay and failures.

It checks no signatures. Bodies go out by sendfile, so it takes little CPU from what is measured.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias
from urllib.parse import parse_qsl, quote, unquote, urlsplit

Headers: TypeAlias = dict[str, str]


class Refusal(NamedTuple):
    status: int
    code: str = ""
    headers: Headers | None = None


# An HTTP status; no answer at all; half of the promised body; or half, and no more promised.
Fault: TypeAlias = int | Refusal | Literal["reset", "hang", "cut", "short"]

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
    target: str = field(compare=False)  # the path and the query, as they were sent
    headers: Message = field(compare=False, repr=False)


class S3Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, root: Path, handler: type["Handler"]) -> None:
        super().__init__(("127.0.0.1", 0), handler)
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
def serving(root: Path, handler: type["Handler"] | None = None) -> Iterator[S3Server]:
    with S3Server(root, handler or Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.05,))
        thread.start()
        try:
            yield server
        finally:
            server.stopping.set()
            server.shutdown()
            thread.join()


def etag(status: os.stat_result) -> str:
    return f'"{status.st_size:x}-{status.st_mtime_ns:x}"'


class Handler(BaseHTTPRequestHandler):
    """Answers as S3 does. Tests' subclasses override `key_in` and `serve` for other stores."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    range_header = "Range"
    server: S3Server

    def handle(self) -> None:
        with suppress(ConnectionError):  # clients give up their read-ahead
            super().handle()

    def log_message(self, *_: Any, **__: Any) -> None:
        pass

    def _answer(self) -> None:
        url, span = urlsplit(self.path), None
        self.query = dict(parse_qsl(url.query))
        key = self.key_in(unquote(url.path).strip("/"))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if wanted := self.headers.get(self.range_header):
            first, last = wanted.removeprefix("bytes=").split("-")
            span = range(int(first), int(last) + 1)
        request = Request(self.command, key, span, self.path, self.headers)
        self.server.requests.append(request)
        self.fault = fault = self.server.fault(request)
        time.sleep(self.server.delay_s)
        if fault == "hang":
            self.server.stopping.wait()
        if fault in ("hang", "reset"):
            self.close_connection = True
        elif isinstance(fault, int):
            self.error(fault)
        elif isinstance(fault, Refusal):
            self.error(*fault)
        elif ".." in key.split("/") or not (self.server.root / key.split("/")[0]).is_dir():
            self.error(404)
        else:
            self.serve(request, self.server.root / key)

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = _answer

    def key_in(self, path: str) -> str:
        """The bucket and the key that a URL's path names."""
        return path

    def serve(self, request: Request, path: Path) -> None:
        if "versionId" in self.query:
            path = self.server.version_path(request.key, self.query["versionId"])
        if "/" not in request.key:
            self._list(path, self.query)
        elif self.command == "PUT":
            self._put(path, self.body)
        elif self.command == "DELETE":
            self.delete(request.key)
            self.reply(204)
        elif not path.is_file():
            self.error(404)
        else:
            self.send_file(path, request.span)

    def _put(self, path: Path, body: bytes) -> None:
        if copied := unquote(self.headers.get("x-amz-copy-source", "")).strip("/"):
            if ".." in copied.split("/") or not (self.server.root / copied).is_file():
                self.error(404)
                return
            body = (self.server.root / copied).read_bytes()
        self.write(path, body)
        self.reply(200, b"<CopyObjectResult></CopyObjectResult>" if copied else b"")

    def write(self, path: Path, data: bytes) -> None:
        with self.server.changing:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)

    def delete(self, key: str) -> None:
        """As in S3, a folder exists only while it holds an object."""
        with self.server.changing, suppress(OSError):
            (self.server.root / key).unlink()
            for folder in Path(key).parents[:-2]:
                (self.server.root / folder).rmdir()

    def send_file(self, path: Path, span: range | None, headers: Headers | None = None) -> None:
        with path.open("rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            size, headers = status.st_size, {"ETag": etag(status), **(headers or {})}
            start, stop = (span.start, min(span.stop, size)) if span else (0, size)
            if self.headers.get("If-Match", headers["ETag"]) != headers["ETag"]:
                self.error(412)
            elif span and start >= size:
                self.error(416, headers=headers | {"Content-Range": f"bytes */{size}"})
            else:
                sent = (stop - start) // (2 if self.fault and self.command == "GET" else 1)
                headers["Content-Length"] = str(sent if self.fault == "short" else stop - start)
                if span:
                    headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
                self.reply(206 if span else 200, b"", headers)
                if sent and self.command == "GET":
                    self.connection.sendfile(file, start, sent)
                self.close_connection |= self.fault == "cut"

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
                facts = f"<Size>{status.st_size}</Size><ETag>{etag(status)}</ETag>"
                items.append(f"<Contents><Key>{key}</Key>{facts}</Contents>")
        head = f"<EncodingType>url</EncodingType><KeyCount>{len(items)}</KeyCount>"
        self.reply(200, f"<ListBucketResult>{head}{''.join(items)}</ListBucketResult>".encode())

    def error(self, status: int, code: str = "", headers: Headers | None = None) -> None:
        code = code or _CODES.get(status, "Failure")
        body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>"
        self.reply(status, body.encode(), headers)

    def reply(self, status: int, body: bytes = b"", headers: Headers | None = None) -> None:
        self.send_response_only(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if body and self.command != "HEAD":
            self.wfile.write(body)
