"""Finds or creates a service's shared key, and derives ZeroMQ's CURVE key pair from it."""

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

# Anyone who captures a handshake can guess keys against it offline, so short keys are refused.
_SHORTEST, _LONGEST = 16, 1024
_MAKE_ONE = 'Make one with: python -c "import secrets; print(secrets.token_hex())"'


@dataclass(frozen=True)
class Key:
    """The CURVE key pair. Both ends use the same one, so each proves that it has the shared key."""

    secret: bytes = field(repr=False)
    origin: str  # where the key was found, for error messages

    @classmethod
    def of(cls, text: str, origin: str) -> Self:
        """Validates a shared key's text, and derives the key pair from it."""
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


def new_key_text() -> str:
    """Returns the text of a new random key."""
    return secrets.token_hex()


def key_file(given: str | os.PathLike[str] | None = None) -> Path | None:
    """Returns the file to read the key from, or None if the environment holds the key itself."""
    if given is None and os.environ.get(KEY_VARIABLE):
        return None
    home = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config")
    return Path(
        os.path.expanduser(given or os.environ.get(FILE_VARIABLE) or home / "shardline/key")
    )


def find(file: str | os.PathLike[str] | None = None) -> Key:
    """Loads the key, or raises ServiceError if there is none.

    The first of these that is set is used: `file`, SHARDLINE_AUTH_KEY, SHARDLINE_AUTH_KEY_FILE, and
    the default file.
    """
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
    """Atomically writes a new key file that only its owner can read. False if one exists."""
    if os.path.lexists(path):
        return False
    try:
        if str(path).startswith("~"):  # it would make a folder of that name in the working folder
            raise OSError(0, "no home folder is known")
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as file, suppress(FileExistsError):
            print(new_key_text(), file=file, flush=True)
            os.fsync(file.fileno())  # NFS reports a full disk only here
            os.link(file.name, path)
            return True
    except OSError as error:
        raise ServiceError(
            f"no key can be made at {printable(str(path))}: {error.strerror}. "
            f"Name another file, or set {KEY_VARIABLE}."
        ) from None
    return False
