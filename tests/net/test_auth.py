"""Keys and addresses, as users give them."""

import pickle
import pwd
import stat

import pytest

import shardline as sl
from shardline._service.remote import remote_of
from shardline_loader.net import auth
from shardline_loader.net.addresses import Address

KEY, OTHER = "a" * 20 + "1", "a" * 20 + "2"


def secret_of(text):
    return auth.Key.of(text, "a test").secret


@pytest.mark.parametrize("saved", ["{}", "{}\n", "\ufeff{}\r\n", " {} \n\n"])
def test_a_key_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "key").write_bytes(saved.format(KEY).encode())
    assert auth.find(tmp_path / "key").secret == secret_of(KEY) != secret_of(OTHER)


@pytest.mark.parametrize(
    "saved", [b"", b"short", KEY.encode("utf-16"), f"{KEY}\n{KEY}".encode(), b"x" * 10**6], ids=len
)
def test_a_file_that_is_no_key_is_named_and_not_shown(tmp_path, saved):
    (tmp_path / "key").write_bytes(saved)
    with pytest.raises(sl.Error, match=r"key must be one line of 16 to 1,024.*UTF-16") as caught:
        auth.find(tmp_path / "key")
    assert KEY not in str(caught.value)


def test_a_named_file_comes_before_the_environment_and_that_before_the_default(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("SHARDLINE_AUTH_KEY", "")
    with pytest.raises(sl.ServiceError, match=r"there is no key.*SHARDLINE_AUTH_KEY"):
        auth.find()
    assert auth.create(default := tmp_path / "shardline/key")
    assert auth.find().secret == secret_of(default.read_text())
    (tmp_path / "named").write_text(KEY)
    monkeypatch.setenv("SHARDLINE_AUTH_KEY_FILE", str(tmp_path / "named"))
    assert auth.find().secret == secret_of(KEY)
    monkeypatch.setenv("SHARDLINE_AUTH_KEY", OTHER)
    assert auth.find().secret == secret_of(OTHER)
    assert auth.find(tmp_path / "named").secret == secret_of(KEY)


def test_a_new_key_is_its_owners_alone_and_is_made_once(tmp_path):
    paths = [tmp_path / "new" / name for name in "ab"]
    assert all(map(auth.create, paths))
    texts = [path.read_text() for path in paths]
    assert not auth.create(paths[0])
    assert paths[0].read_text() == texts[0] != texts[1]
    assert sorted(paths[0].parent.iterdir()) == paths
    assert stat.S_IMODE(paths[0].stat().st_mode) == 0o600
    with pytest.raises(sl.ServiceError, match="no key can be made"):
        auth.create(paths[0] / "key")


def test_without_a_home_no_key_is_made(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("XDG_CONFIG_HOME")
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    with pytest.raises(sl.ServiceError, match="no home folder is known"):
        auth.create(auth.key_file())
    assert not list(tmp_path.iterdir())


def test_a_key_files_path_is_not_taken_for_the_key(tmp_path, monkeypatch):
    auth.create(path := tmp_path / "key")
    monkeypatch.setenv("SHARDLINE_AUTH_KEY", str(path))
    with pytest.raises(ValueError, match="SHARDLINE_AUTH_KEY is the name of a file"):
        auth.find()
    with pytest.raises(ValueError, match=r"auth_key= is the name of a file.*pathlib\.Path"):
        sl.Loader("files", 1, address="host", auth_key=str(path))
    assert secret_of("/" + KEY) != secret_of(KEY)  # base64 may start with a slash


def test_a_key_is_not_printed():
    assert secret_of(KEY).decode() not in repr(remote_of("host", KEY, None))


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("tcp://broker:1", "tcp://broker:1"),
        (" Broker:1\n", "tcp://broker:1"),
        ("tcp://broker_1/", "tcp://broker_1:7450"),
        ("tcp://*:0", "tcp://0.0.0.0:0"),
        ("[::1]:5", "tcp://[::1]:5"),
    ],
)
def test_addresses(text, meant):
    assert str(Address.parse(text)) == meant


@pytest.mark.parametrize(
    "text", ["http://a:1", "ipc:///a", "a:b", "a:70000", ":1", "tcp://a/b", "::1", "a b", "a\x1b:1"]
)
def test_what_is_no_address_is_refused_at_once(text):
    with pytest.raises(ValueError, match="is no address") as caught:
        sl.Loader("files", 1, address=text)
    assert str(caught.value).isprintable()


def test_the_environment_gives_the_address_unless_the_caller_says_otherwise(monkeypatch):
    assert remote_of(None, None, None) is None
    monkeypatch.setenv("SHARDLINE_ADDRESS", "ambient")
    assert remote_of(None, None, 3).address.host == "ambient"
    assert remote_of("given", None, None).address.host == "given"
    assert remote_of(None, None, 0) is remote_of("", None, None) is None
    with pytest.raises(ValueError, match="workers=0"):
        remote_of("given", None, 0)


def test_a_pickled_loader_holds_no_key_that_it_was_not_given(monkeypatch):
    monkeypatch.setenv("SHARDLINE_AUTH_KEY", KEY)
    given, ambient = (sl.Loader("files", 1, address="host", auth_key=key) for key in (KEY, None))
    assert secret_of(KEY) in pickle.dumps(given)
    assert secret_of(KEY) not in pickle.dumps(ambient)
