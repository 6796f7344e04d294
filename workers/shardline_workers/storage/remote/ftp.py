"""The driver for FTP, which has no request for a range: a download is started there, then ended."""

import errno
import ftplib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from .blocking import Blocking
from .driver import Version, version_in


class Ftp(Blocking):
    requests_at_once = 4  # servers allow few connections from one host

    @contextmanager
    def _borrowed(self) -> Iterator[Any]:
        try:
            with super()._borrowed() as fs:
                yield fs
        except (ftplib.error_temp, ftplib.error_reply, EOFError) as error:
            raise ConnectionError(str(error) or "the server closed the connection") from error
        except ftplib.error_perm as error:
            # 550 stands for both a missing file and a forbidden one.
            reply = str(error).lower()
            if reply.startswith(("530", "532")) or any(w in reply for w in ("denied", "privilege")):
                raise PermissionError(errno.EACCES, str(error)) from error
            if reply.startswith("550"):
                raise FileNotFoundError(errno.ENOENT, str(error)) from error
            raise

    async def look_up(self, path: str) -> Version | None:
        return await self._in_thread(partial(_look_up, path))

    async def _cat(self, path: str, start: int, end: int) -> bytes:
        return await self._in_thread(partial(_download, path, start, end))


def _look_up(path: str, fs: Any) -> Version | None:
    name = fs._strip_protocol(path)
    try:
        fs.ftp.voidcmd("TYPE I")
        return Version(fs.ftp.size(name), fs.ftp.voidcmd(f"MDTM {name}")[4:])
    except ftplib.error_perm:  # it is no file, or the server lacks these commands
        return version_in(fs.info(path))  # which lists the whole folder


def _download(path: str, start: int, end: int, fs: Any) -> bytes:
    fs.ftp.voidcmd("TYPE I")
    command = f"RETR {fs._strip_protocol(path)}"
    with (
        fs.ftp.transfercmd(command, start or None) as connection,
        connection.makefile("rb") as file,
    ):
        data: bytes = file.read(end - start)
    with suppress(ftplib.error_temp):  # that the download was ended early
        fs.ftp.voidresp()
    return data
