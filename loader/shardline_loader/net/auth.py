"""The shared key: where it is found or made, and the CURVE key pair that follows from it."""

import hashlib
import os
import secrets
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import zmq
from zmq.utils import z85

from ..errors import Refused, ServiceError, printable

KEY_VARIABLE, FILE_VARIABLE = "SHARDLINE_AUTH_KEY", "SHARDLINE_AUTH_KEY_FILE"
HOW_TO_GIVE = f"Put the key itself in {KEY_VARIABLE}, or its file's path in {FILE_VARIABLE}."

# Whoever sees a handshake can try keys against it at leisure.
_SHORTEST, _LONGEST = 16, 1024
_MAKE_ONE = 'Make one with: python -c "import secrets; print(secrets.token_hex())"'


@dataclass(frozen=True)
class Key:
    """Both ends of a connection use the one pair, so each proves that it has the shared key."""

    secret: bytes = field(repr=False)
    origin: str  # for messages

    @classmethod
    def of(cls, text: str, origin: str) -> Self:
        text = text.strip()
        if os.path.isfile(text):  # as a key, a path would be easy to guess
            raise Refused(
                f"the key in {origin} is the name of a file. Give the text in that file, or name "
                f"the file with {FILE_VARIABLE}, --key-file or auth_key=pathlib.Path(...)."
            )
        if not (_SHORTEST <= len(text) <= _LONGEST and text.isascii() and text.isprintable()):
            raise Refused(
                f"the key in {origin} must be one line of {_SHORTEST} to {_LONGEST:,} ASCII "
                f"characters (a file must be in UTF-8, and not UTF-16). {_MAKE_ONE}"
            )
        return cls(z85.encode(hashlib.sha256(b"shardline curve " + text.encode()).digest()), origin)

    @property
    def public(self) -> bytes:
        return zmq.curve_public(self.secret)


def new_text() -> str:
    return secrets.token_hex()


def key_file(given: str | os.PathLike[str] | None = None) -> Path | None:
    """The file that the key is read from, or None if the environment holds the key itself."""
    if given is None and os.environ.get(KEY_VARIABLE):
        return None
    home = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config")
    return Path(
        os.path.expanduser(given or os.environ.get(FILE_VARIABLE) or home / "shardline/key")
    )


def find(file: str | os.PathLike[str] | None = None) -> Key:
    """The key in this file, or else in the environment, the file that it names, or the default."""
    if (path := key_file(file)) is None:
        return Key.of(os.environ[KEY_VARIABLE], KEY_VARIABLE)
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as opened:
            return Key.of(opened.read(2 * _LONGEST), printable(str(path)))
    except OSError as error:
        raise ServiceError(
            f"there is no key: {printable(str(path))}: {error.strerror}. The broker says where "
            f"its key is as it starts. {HOW_TO_GIVE}"
        ) from None


def create(path: Path) -> bool:
    """Make a key that only its owner can read, unless there is a file. It appears whole."""
    if os.path.lexists(path):
        return False
    try:
        if str(path).startswith("~"):  # it would make a folder of that name in the working folder
            raise OSError(0, "no home folder is known")
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as file, suppress(FileExistsError):
            print(new_text(), file=file, flush=True)
            os.fsync(file.fileno())  # NFS tells of a full disk only now
            os.link(file.name, path)
            return True
    except OSError as error:
        raise ServiceError(
            f"no key can be made at {printable(str(path))}: {error.strerror}. "
            f"Name another file, or set {KEY_VARIABLE}."
        ) from None
    return False
