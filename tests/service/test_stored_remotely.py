"""Indexes and checkpoints behind URLs are found without listing, and damage to them is loud."""

import os
from itertools import count
from pathlib import Path

import pytest

import shardline as sl
from support import ID, batches, ids, s3, write_numbered
from support.commands import run
from support.compressed import as_new_process, checkpoints_of
from support.jobs import contents, loader

running, server = s3.running, s3.server

FOLDERS = count()


def written(server, compression):
    key = f"bucket/stored-{next(FOLDERS)}"
    return write_numbered(server.root / key, [30, 20], compression), key


def access(files):
    return contents(loader(sl.Dataset(files, ID), 5).state_dict())["parts"][0]["access"]


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("query", ["", "?download=true", "?Expires=1&Signature=a/b"])
def test_over_http_no_listing_page_is_needed(server, compression, query):
    folder, key = written(server, compression)
    urls = [f"{server.endpoint}/{key}/part-0000{number}{query}" for number in (0, 1)]
    assert access(urls) == "streams"
    run("index", folder)
    server.requests.clear()
    assert access(urls) == "wide ranges"
    assert not any(request.key.endswith("_shardline") for request in server.requests)
    assert sorted(ids(batches(sl.Dataset(urls, ID), 5, shuffle=10))) == list(range(50))


def test_a_server_that_answers_every_path_is_not_taken_to_have_indexes(server):
    folder, key = written(server, None)

    def invent(request):
        if "_shardline" in request.key:
            (folder / "_shardline").mkdir(exist_ok=True)
            (server.root / request.key).write_text("<html>Not found</html>")

    server.fault = invent
    assert ids(batches(sl.Dataset(f"{server.endpoint}/{key}/part-00000", ID), 5)) == list(range(30))


def test_where_only_the_signed_urls_may_be_read_they_are_streams(server):
    folder, key = written(server, "gzip")
    run("index", folder)
    server.fault = lambda request: 403 if "_shardline" in request.key else None
    url = f"{server.endpoint}/{key}/part-00000?Signature=secret"
    assert access(url) == "streams"
    assert len(loader(sl.Dataset(url, ID), 5)) == 6


def test_an_index_is_found_in_a_bucket_that_may_not_be_listed(server):
    folder, key = written(server, "gzip")
    urls = [f"s3://{key}/part-0000{number}" for number in (0, 1)]
    server.fault = lambda request: 403 if request.key == "bucket" else None
    assert access(urls) == "streams"
    run("index", folder)
    assert access(urls) == "wide ranges"


def test_damaged_checkpoints_are_an_error_that_indexing_again_mends(server):
    folder, key = written(server, "gzip")
    run("index", url := f"s3://{key}")
    expected = ids(batches(sl.Dataset(url, ID), 5, shuffle=10))
    own = Path(checkpoints_of(folder / "part-00001"))
    own.write_bytes(own.read_bytes()[:-1])
    as_new_process()
    with pytest.raises(sl.Error, match=rf"{own.name} is missing, damaged.*shardline index"):
        batches(sl.Dataset(url, ID), 5, shuffle=10)
    assert "1 built, 1 up to date" in run("index", url).stdout
    assert ids(batches(sl.Dataset(url, ID), 5, shuffle=10)) == expected


def test_a_state_of_ranges_does_not_download_much_to_replace_lost_checkpoints(server, monkeypatch):
    folder, key = written(server, "gzip")
    run("index", folder)
    dataset = sl.Dataset(f"s3://{key}", ID)
    state = loader(dataset, 5).state_dict()
    os.remove(checkpoints_of(folder / "part-00000"))
    monkeypatch.setattr("shardline_loader.shards.manifest._MAX_COUNTED_DOWNLOAD", 10)
    assert len(loader(dataset, 5)) == 10
    with pytest.raises(sl.Error, match=r"would download.*shardline index"):
        next(iter(loader(dataset, 5, state)))
