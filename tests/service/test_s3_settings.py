"""Reads from S3 repeat a request that botocore built. They must keep all that it would send."""

import hashlib
import hmac
import json
import re
from urllib.parse import urlsplit

import fsspec
import pytest

import shardline as sl
from benchmarks.s3_server import Handler, Refusal
from shardline._stream.prefetch import Prefetcher
from support import ID, ids, write_file
from support.commands import run
from support.connected import connected, epoch, is_body, new_place, padding

NAME = "a b+c=é&%41~(1)"


def signature(request, secret):
    """Signature Version 4 of a request without a body, as S3 computes it."""
    scope, names = re.search(
        r"Credential=[^/]+/(\S+), SignedHeaders=(\S+),", request.headers["Authorization"]
    ).groups()
    url, key = urlsplit(request.target), f"AWS4{secret}".encode()
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    parts = [request.method, url.path, url.query, headers, names, hashlib.sha256().hexdigest()]
    digest = hashlib.sha256("\n".join(parts).encode()).hexdigest()
    text = "\n".join(["AWS4-HMAC-SHA256", request.headers["X-Amz-Date"], scope, digest])
    for part in (*scope.split("/"), text):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


def read_with(root, variables, handler=None, version=""):
    """The requests for the records of two shards."""
    with connected(root, "s3", handler, variables) as (server, url):
        place = new_place(server, url)
        for number, name in enumerate((NAME, "other")):
            path = place.folder / name
            if version:
                path = server.version_path(str(path.relative_to(root)), version)
            write_file(path, [{"id": number} | padding(0)])
        query = f"?versionId={version}" if version else ""
        assert sorted(epoch([f"{place.url}/{name}{query}" for name in (NAME, "other")])) == [0, 1]
        requests = list(filter(is_body, place.requests()))
        assert len(requests) == 2
        return requests


@pytest.mark.parametrize("version", ["", "3/L4kq+rm.Sp"])
def test_a_profile_signs_each_read(tmp_path, version):
    (tmp_path / "config").write_text(
        "[profile training]\naws_access_key_id=me\naws_secret_access_key=mine\n"
        "aws_session_token=today\n"
    )
    variables = {"AWS_CONFIG_FILE": str(tmp_path / "config"), "FSSPEC_S3_PROFILE": "training"}
    for request in read_with(tmp_path, variables, version=version):
        assert request.headers["Authorization"].endswith(f"Signature={signature(request, 'mine')}")
        assert request.headers["X-Amz-Security-Token"] == "today"


def test_anonymous_access(tmp_path):
    for request in read_with(tmp_path, {"FSSPEC_S3": '{"anon": true}'}):
        assert "Authorization" not in request.headers


def test_who_pays_and_a_key_for_encryption(tmp_path):
    more = {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": "k" * 32}
    settings = json.dumps({"requester_pays": True, "s3_additional_kwargs": more})
    for request in read_with(tmp_path, {"FSSPEC_S3": settings}):
        assert request.headers["x-amz-request-payer"] == "requester"
        assert request.headers["x-amz-server-side-encryption-customer-key-MD5"]
        assert request.headers["Authorization"].endswith(signature(request, "dummy"))


def test_the_older_signature(tmp_path):
    from botocore.auth import HmacV1Auth
    from botocore.credentials import Credentials

    settings = json.dumps({"config_kwargs": {"signature_version": "s3"}})
    for request in read_with(tmp_path, {"FSSPEC_S3": settings}):
        text = f"GET\n\n\n{request.headers['Date']}\n{request.target}"
        expected = HmacV1Auth(Credentials("dummy", "dummy")).sign_string(text)
        assert request.headers["Authorization"] == f"AWS dummy:{expected}"


def test_a_bucket_in_another_region(tmp_path):
    class Elsewhere(Handler):
        def serve(self, request, path):
            if "/eu-north-1/" in self.headers["Authorization"]:
                super().serve(request, path)
            else:
                self.error(301, "PermanentRedirect", {"x-amz-bucket-region": "eu-north-1"})

    for request in read_with(tmp_path, {}, Elsewhere):
        assert request.headers["Authorization"].endswith(signature(request, "dummy"))


def test_a_proxy(tmp_path):
    with connected(tmp_path, "s3") as (server, url):
        # The server acts as the proxy too, which is sent whole URLs.
        fsspec.config.conf["s3"]["config_kwargs"] = {"proxies": {"http": server.endpoint}}
        place = new_place(server, url)
        assert sorted(epoch(place.fill([3]))) == [0, 1, 2]
        (request,) = filter(is_body, place.requests())
        assert request.target.startswith(server.endpoint)


@pytest.mark.parametrize(
    "code", ["RequestTimeout", "Throttling", "ThrottlingException", "RequestLimitExceeded"]
)
def test_throttling_with_the_status_400_is_retried(tmp_path, code):
    with connected(tmp_path, "s3") as (server, url):
        place, refused = new_place(server, url), set()
        place.fill([3])

        def once(request):
            if request.method == "GET" and request not in refused:
                refused.add(request)
                return Refusal(400, code)

        server.fault = once
        assert sorted(epoch(place.url)) == [0, 1, 2]
        assert any(map(is_body, refused)) and any(each.key == "bucket" for each in refused)


def test_an_expired_token_is_forbidden(tmp_path):
    with connected(tmp_path, "s3") as (server, url):
        urls = new_place(server, url).fill([3])
        server.fault = lambda request: Refusal(400, "ExpiredToken") if is_body(request) else None
        with pytest.raises(sl.Error, match=r"access is forbidden \(HTTP status 400 ExpiredToken"):
            epoch(urls)


@pytest.mark.parametrize("indexed", [False, True])
def test_announced_reads_fetch_nothing_twice(tmp_path, monkeypatch, indexed):
    announced, announce = [], Prefetcher._announce
    monkeypatch.setattr(
        Prefetcher, "_announce", lambda *given: announced.append(announce(*given)) or announced[-1]
    )
    with connected(tmp_path, "s3") as (server, url):
        place = new_place(server, url)
        urls = place.fill([200, 100, 100])
        size = sum(path.stat().st_size for path in place.folder.iterdir())
        if indexed:
            run("index", place.folder)
        dataset, orders = sl.Dataset(urls, ID, transform=sl.AfterShuffle(lambda row: row)), []
        for workers in (0, 2):
            with sl.Loader(dataset, 50, shuffle=100, workers=workers) as reading:
                place.requests()
                orders.append(ids(iter(reading)))
                # Workers start on the next epoch, which asks for some ranges a second time.
                spans = [(each.key, each.span) for each in place.requests() if is_body(each)]
                assert sum(len(span) for _, span in set(spans)) == size
                assert max(map(spans.count, spans)) <= 2
        assert orders[0] == orders[1] and sorted(orders[0]) == list(range(400))
        assert any(announced)
