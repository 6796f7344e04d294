"""What is left of a URL once its credentials are removed."""

import pytest

from shardline_loader.credentials import without_credentials
from shardline_loader.errors import printable
from shardline_workers.host_problems import problem_of_rows

SIGNED = [
    "X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=A%2F1&X-Amz-Date=2&X-Amz-Signature=3f",
    "AWSAccessKeyId=A&Signature=a/b+c%3D&x-amz-security-token=T&Expires=1",
    "X-Goog-Algorithm=GOOG4-RSA-SHA256&X-Goog-Expires=900&X-Goog-Signature=3f",
    "sp=r&st=2030-01-01T00:00:00Z&se=2030-01-02&skoid=1&spr=https&sv=2022-11-02&sr=b&sig=a%3D",
    "Policy=e30_&Signature=a~b__&Key-Pair-Id=K",
    "access_token=abc",
]


@pytest.mark.parametrize("query", SIGNED)
def test_a_signature_goes_and_what_names_the_file_stays(query):
    url = "https://host/data/train"
    assert without_credentials(f"{url}?{query}") == url
    assert without_credentials(f"{url}?versionId=7&{query}&file=a") == f"{url}?versionId=7&file=a"
    said = "{0}: it fails ('{0}'), as does {0}."
    assert printable(said.format(f"{url}?{query}")) == said.format(url)


@pytest.mark.parametrize("login", ["ftp://me:p@ss@", "https://me:pass@", "https://token@"])
def test_a_login_goes(login):
    assert without_credentials(f"{login}host:21/a@2") == f"{login.split(':')[0]}://host:21/a@2"


@pytest.mark.parametrize(
    "location",
    [
        "/data/a?token=1",
        "s3://bucket/train-?token=1",
        "s3://bucket/train?versionId=3",
        "abfs://container@account.dfs.core.windows.net/train@4",
        "hf://datasets/me/set@main/train",
        "https://host:8000/get?id=3&expires=1&st=2",
    ],
)
def test_other_locations_are_unchanged(location):
    assert without_credentials(location) == printable(location) == location


@pytest.mark.parametrize("odd", [" ", "'"])
def test_a_url_that_is_not_quoted_loses_its_credentials_too(odd):
    assert printable(f"https://host/a{odd}b?sig=secret") == f"https://host/a{odd}b"
    assert printable(f"ftp://me:top{odd}secret@host/a") == "ftp://host/a"


def test_a_message_that_starts_with_a_url_is_not_taken_for_a_login():
    assert printable(said := "gs://bucket: trainer@project has no access") == said


@pytest.mark.parametrize("padding", range(440, 490, 7))
def test_a_login_goes_from_a_message_that_is_cut_within_it(padding):
    error = Exception()
    error.__context__ = FileNotFoundError(f"{'x' * padding} ftp://me:{'secret' * 9}@host/a")
    assert "me:" not in problem_of_rows([error]).message
