"""Small imitations of GCS, Azure, the Hub and a web server, for their real drivers to talk to.

Like the S3 server that they build on, each serves the folder `bucket`, logs its requests, and fails
on demand. A file's mode stands for its metadata, so a chmod changes that and not its contents.
"""

import base64
import json
from dataclasses import dataclass
from email.utils import formatdate
from typing import Any
from urllib.parse import quote, unquote, urlsplit
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from benchmarks.s3_server import Handler, etag

AZURE_KEY = base64.b64encode(b"no real key").decode()
HUB_TOKEN = "hf_dummy"
REPOSITORY = "datasets/team/bucket"


def listed(bucket, prefix):
    """The name and path of each file and folder that a listing with the delimiter / has."""
    folder, _, stem = prefix.rpartition("/")
    paths = sorted((bucket / folder).glob("*")) if (bucket / folder).is_dir() else []
    return [(str(p.relative_to(bucket)), p) for p in paths if p.name.startswith(stem)]


def tag_with_metadata(path):
    return f'{etag(path.stat())[:-1]}-{path.stat().st_mode}"'


class JsonHandler(Handler):
    def json(self, value, status=200, headers=None):
        headers = {"Content-Type": "application/json", **(headers or {})}
        self.reply(status, json.dumps(value).encode(), headers)


class Gcs(JsonHandler):
    def key_in(self, path):
        bucket, _, rest = path.partition("storage/v1/b/")[2].partition("/o")
        name, _, self.target = rest.strip("/").partition("/rewriteTo/b/bucket/o/")
        return f"{bucket}/{name}".rstrip("/")

    def serve(self, request, path):
        if self.command == "POST" and self.target:
            self.write(copy := self.server.root / "bucket" / self.target, path.read_bytes())
            self.json({"done": True, "resource": self.facts(copy)})
        elif self.command == "POST":
            self.upload(path)
        elif request.key == "bucket":
            found = listed(path, self.query.get("prefix", ""))
            items = [self.facts(each) for _, each in found if each.is_file()]
            prefixes = [f"{name}/" for name, each in found if each.is_dir()]
            self.json({"kind": "storage#objects", "items": items, "prefixes": prefixes})
        elif not path.is_file():
            self.error(404)
        elif self.command == "DELETE":
            self.delete(request.key)
            self.reply(204)
        elif self.query.get("alt") != "media":
            self.json(self.facts(path))
        elif self.query.get("ifGenerationMatch") in (None, self.facts(path)["generation"]):
            self.send_file(path, request.span)
        else:
            self.error(412)

    def upload(self, bucket):
        boundary = b"--" + self.headers.get_boundary().encode()
        parts = [part.partition(b"\n\n")[2][:-1] for part in self.body.split(boundary)]
        self.write(path := bucket / json.loads(parts[1])["name"], parts[2])
        self.json(self.facts(path))

    def facts(self, path):
        return {
            "bucket": "bucket",
            "name": str(path.relative_to(self.server.root / "bucket")),
            "size": str(path.stat().st_size),
            "generation": str(path.stat().st_mtime_ns + 1),
            "etag": tag_with_metadata(path),
            "storageClass": "RAPID" if "zonal" in path.name else "STANDARD",
            "contentEncoding": "gzip" if "encoded" in path.name else None,
        }

    def error(self, status, code="", headers=None):
        self.json({"error": {"code": status, "message": code or "No."}}, status, headers)


class Azure(Handler):
    range_header = "x-ms-range"

    def key_in(self, path):
        return path.removeprefix("account/")

    def serve(self, request, path):
        if self.query.get("comp") == "list":
            self.list(path)
        elif request.key == "bucket":
            self.reply(200, b"", self.facts(path))
        elif source := self.headers.get("x-ms-copy-source"):
            key = self.key_in(unquote(urlsplit(source).path).strip("/"))
            self.write(path, (self.server.root / key).read_bytes())
            self.reply(202, b"", {"x-ms-copy-status": "success"})
        elif self.command == "PUT":
            self.write(path, self.body)
            self.reply(201, b"", self.facts(path))
        elif not path.is_file():
            self.error(404)
        elif self.command == "DELETE":
            self.delete(request.key)
            self.reply(202)
        else:
            self.send_file(path, request.span, self.facts(path))

    def facts(self, path):
        return {
            "ETag": tag_with_metadata(path),
            "Last-Modified": formatdate(path.stat().st_mtime, usegmt=True),
            "x-ms-blob-type": "BlockBlob",
        } | ({"Content-Encoding": "gzip"} if "encoded" in path.name else {})

    def list(self, bucket):
        items = [
            f"<BlobPrefix><Name>{escape(name)}/</Name></BlobPrefix>"
            if path.is_dir() and "delimiter" in self.query
            else f"<Blob><Name>{escape(name)}</Name><Properties><BlobType>BlockBlob</BlobType>"
            f"<Content-Length>{path.stat().st_size}</Content-Length></Properties></Blob>"
            for name, path in listed(bucket, self.query.get("prefix", ""))
        ]
        page = ElementTree.fromstring(
            f'<EnumerationResults ContainerName="bucket"><Blobs>{"".join(items)}</Blobs>'
            "<NextMarker/></EnumerationResults>"
        )
        self.reply(200, ElementTree.tostring(page, "utf-8"), {"Content-Type": "application/xml"})

    def error(self, status, code="", headers=None):
        known = {403: "AuthorizationFailure", 404: "BlobNotFound", 412: "ConditionNotMet"}
        code = code or known.get(status, "ServerBusy")
        facts = {"x-ms-error-code": code, "Content-Type": "application/xml"}
        super().error(status, code, facts | (headers or {}))


class Hub(JsonHandler):
    """Sends small files itself, and redirects for large ones to a signed URL on another host."""

    def key_in(self, path):
        self.route, _, name = path.partition("/main")
        known = self.route == "cdn" or self.route.removeprefix("api/").startswith(REPOSITORY)
        return f"bucket{name}" if known else "absent"

    def serve(self, request, path):
        token = self.headers.get("Authorization")
        if self.route == "cdn":
            if token or self.query["Signature"] != getattr(self.server, "signature", "first"):
                self.error(403)
            else:
                self.send_contents(path, request.span)
        elif token != f"Bearer {HUB_TOKEN}":
            self.error(401)
        elif self.route.endswith("/resolve"):
            self.resolve(path, request)
        elif self.route.endswith("/tree"):
            self.tree(path)
        elif self.route.endswith("/preupload"):
            files = json.loads(self.body)["files"]
            mode = {"uploadMode": "regular", "shouldIgnore": False}
            self.json({"files": [{"path": each["path"]} | mode for each in files]})
        elif self.route.endswith("/commit"):
            self.commit(path)
        else:
            self.json({"id": "team/bucket", "sha": "0" * 40})

    def send_contents(self, path, span):
        if path.is_file():
            self.send_file(path, span, {"ETag": '"of the CDN"'})
        else:
            self.error(404)

    def resolve(self, path, request):
        if not path.is_file():
            self.error(404)
        elif "large" in path.name:
            name = quote(request.key.removeprefix("bucket"))
            signature = getattr(self.server, "signature", "first")
            url = f"http://localhost:{self.server.server_port}/cdn/main{name}?Signature={signature}"
            linked = {"X-Linked-ETag": etag(path.stat()), "X-Linked-Size": str(path.stat().st_size)}
            self.reply(302, b"", {"Location": url} | linked)
        elif "moved" in path.name and "pinned" not in self.query:
            linked = {"X-Linked-ETag": etag(path.stat())}
            self.reply(307, b"", {"Location": f"{self.path}?pinned=1"} | linked)
        else:
            self.send_file(path, request.span)

    def tree(self, folder):
        if not folder.is_dir():
            return self.error(404)
        self.json(
            [
                {
                    "type": "file" if path.is_file() else "directory",
                    "path": str(path.relative_to(self.server.root / "bucket")),
                    "size": path.stat().st_size,
                    "oid": "0",
                }
                for path in folder.iterdir()
            ]
        )

    def commit(self, bucket):
        for line in map(json.loads, self.body.splitlines()):
            if line["key"] == "file":
                file = line["value"]
                self.write(bucket / file["path"], base64.b64decode(file["content"]))
            elif line["key"] == "deletedFile":
                self.delete(f"bucket/{line['value']['path']}")
        url = f"{self.server.endpoint}/{REPOSITORY}/commit/{'1' * 40}"
        self.json({"commitUrl": url, "commitOid": "1" * 40})

    def error(self, status, code="", headers=None):
        if status == 404:
            code = "EntryNotFound" if "bucket" in self.path else "RepoNotFound"
        self.json({"error": "No."}, status, {"X-Error-Code": code, **(headers or {})})


class Web(Handler):
    """Serves files, and has no listing pages."""

    def serve(self, request, path):
        if path.is_file():
            self.send_file(path, request.span)
        else:
            self.error(403 if path.is_dir() else 404)


@dataclass
class Store:
    handler: type[Handler]
    url: str  # of the bucket, with the server's {endpoint}
    settings: Any  # maps the endpoint to the variables that a user would set


STORES = {
    "s3": Store(Handler, "s3://bucket", lambda _: {}),
    "gcs": Store(
        Gcs,
        "gs://bucket",
        lambda endpoint: {"STORAGE_EMULATOR_HOST": endpoint, "FSSPEC_GCS": '{"token": "anon"}'},
    ),
    "azure": Store(
        Azure,
        "az://bucket",
        lambda endpoint: {
            "AZURE_STORAGE_CONNECTION_STRING": "DefaultEndpointsProtocol=http;AccountName=account;"
            f"AccountKey={AZURE_KEY};BlobEndpoint={endpoint}/account;"
        },
    ),
    "hub": Store(
        Hub,
        f"hf://{REPOSITORY}",
        lambda endpoint: {
            "HF_ENDPOINT": endpoint,
            "HF_TOKEN": HUB_TOKEN,
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "FSSPEC_HF": json.dumps({"endpoint": endpoint}),
        },
    ),
    "http": Store(Web, "{endpoint}/bucket", lambda _: {}),
}
