"""Starts a service process as a fork of its supervisor, so that Python's imports run only once.

The child stands in for `python -m MODULE ARGUMENTS`: it has that command line, its own process
group, a pipe as its standard input, and default signal handlers. It keeps the supervisor's
environment, working folder and open files. A trainer is never forked.
"""

import ctypes
import gc
import importlib
import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import ModuleType
from typing import NoReturn

_ARGUMENTS_FIELD = 45  # of /proc/PID/stat, after the name: where the command line starts and ends


def can_fork() -> bool:
    """Whether this process is on Linux and has one thread, so that a fork inherits no held lock."""
    try:
        return sys.platform == "linux" and len(os.listdir("/proc/self/task")) == 1
    except OSError:
        return False


class ForkedProcess:
    """Runs a `children.command` in a fork. Has the parts of `subprocess.Popen` that a Child uses.

    The command's package must have a `main` function in its `__main__.py`.
    """

    stdout = None

    def __init__(self, command: Sequence[str]) -> None:
        module, *arguments = command[command.index("-m") + 1 :]
        entry = _imported(f"{module}.__main__")
        self.returncode: int | None = None
        (stdin, to_stdin), (set_up, setting_up) = os.pipe(), os.pipe()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())

        def run() -> None:
            os.setpgid(0, 0)
            _show_as(command)
            os.dup2(stdin, 0)
            for descriptor in (stdin, to_stdin, set_up, setting_up):
                os.close(descriptor)
            _reset_signal_handlers()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            sys.argv = [str(entry.__file__), *arguments]
            entry.main(*arguments)

        try:
            self.pid = os.fork() or _exit_after(run)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.close(stdin)
        os.close(setting_up)
        os.read(set_up, 1)  # until the child has its group, a signal to that would be lost
        os.close(set_up)
        self.stdin = open(to_stdin, "wb")  # noqa: SIM115 - the Child closes it

    def poll(self) -> int | None:
        return self._reap(os.WNOHANG)

    def wait(self) -> int:
        code = self._reap(0)
        assert code is not None
        return code

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)

    def _reap(self, options: int) -> int | None:
        if self.returncode is None:
            ended, status = os.waitpid(self.pid, options)
            self.returncode = os.waitstatus_to_exitcode(status) if ended else None
        return self.returncode


def _imported(module: str) -> ModuleType:
    """Imports a module, and keeps the garbage collector away from all that exists by then.

    Collections would take a tenth of the import's time, and in a child would copy shared pages.
    """
    gc.disable()
    try:
        return importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()


def _exit_after(run: Callable[[], None]) -> NoReturn:
    """Exits with the code that the interpreter would give, and never returns to the caller."""
    code = 1
    try:
        run()
        code = 0
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            code = (stop.code or 0) & 0xFF
        else:
            print(stop.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)


def _reset_signal_handlers() -> None:
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            interrupt = number == signal.SIGINT
            signal.signal(number, signal.default_int_handler if interrupt else signal.SIG_DFL)


def _show_as(command: Sequence[str]) -> None:
    """Overwrites the command line that `ps` shows, as far as the old one's length allows."""
    with suppress(OSError, ValueError), open("/proc/self/stat", "rb") as file:
        fields = file.read().rpartition(b")")[2].split()
        start, end = map(int, fields[_ARGUMENTS_FIELD : _ARGUMENTS_FIELD + 2])
        if 0 < start < end:  # some sandboxes give zeros
            size, words = end - start, b"\0".join(map(os.fsencode, command))
            ctypes.memmove(start, words[: size - 1].ljust(size, b"\0"), size)
