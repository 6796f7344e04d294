"""Separate hosts on one machine: Linux namespaces, joined by a bridge that leads nowhere else.

    with Network() as network:
        broker, worker = network.add("broker"), network.add("worker")
        broker.start(["shardline", "broker", "--bind", "tcp://0.0.0.0:7000"])
        worker.start(["shardline", "worker", "--broker", "tcp://broker:7000"])
        worker.cut()
        worker.heal()

The namespaces have no names and live only as long as their processes, which end with the test's.
So nothing is left even after SIGKILL, and the test's own network is never changed.
"""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

_SEARCHED = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])
_TOOLS = {
    name: shutil.which(name, path=_SEARCHED)
    for name in ("ip", "mount", "nsenter", "setpriv", "unshare")
}
_KINDS = ("--net", "--mount", "--uts")


def unavailable(reason):
    """Skip the test, except in CI, which must run every test."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def _require_namespaces():
    if missing := [name for name, path in _TOOLS.items() if not path]:
        unavailable(f"separate hosts need these programs: {', '.join(missing)}")
    bridge = [_TOOLS["unshare"], *_KINDS, _TOOLS["ip"], "link", "add", "type", "bridge"]
    tried = subprocess.run(bridge, capture_output=True, text=True)
    if tried.returncode:
        unavailable(f"separate hosts need root, and namespaces: {tried.stderr.strip()}")


class Namespace:
    """A network stack, a host name and a mount table of its own. It ends with `owner`."""

    def __init__(self, owner):
        self._owner = owner
        holder = subprocess.Popen(
            [_TOOLS["unshare"], *_KINDS, "sh", "-c", "echo && exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        owner.callback(_end, holder)
        assert holder.stdout.readline(), "no namespace was made"
        self.pid = holder.pid
        self.ip("link set lo up")

    def start(self, command, *, cwd=None, user=None, **options):
        """The command's own process, as a Popen with these options. `user` is (uid, gid).

        The process is killed if the thread that started it ends.
        """
        enter = [_TOOLS["nsenter"], f"--target={self.pid}", *_KINDS]
        become = [_TOOLS["setpriv"], "--pdeathsig=KILL"]
        if user:
            become += [f"--reuid={user[0]}", f"--regid={user[1]}", "--clear-groups"]
        # The folder is looked up inside, where mounts may differ.
        move = [shutil.which("env"), f"--chdir={cwd or os.getcwd()}"]
        process = subprocess.Popen(
            [*enter, *become, *move, *map(str, command)],
            **{"stdin": subprocess.DEVNULL, "start_new_session": True} | options,
        )
        self._owner.callback(_end, process)
        return process

    def run(self, command, *, check=True, timeout=100, **options):
        """Like subprocess.run, with the output captured as text."""
        piped = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = self.start(command, **piped | options)
        output, errors = process.communicate(timeout=timeout)
        assert not (check and process.returncode), f"{command} failed:\n{output}\n{errors}"
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def ip(self, *commands):
        script = 'ip=$1; shift; printf "%s\\n" "$@" | "$ip" -batch -'
        self.run(["sh", "-c", script, "sh", _TOOLS["ip"], *commands], cwd="/")

    def mount(self, *arguments):
        """Seen by this namespace alone."""
        self.run([_TOOLS["mount"], *arguments], cwd="/")


class Host(Namespace):
    def __init__(self, owner, switch, name, number):
        super().__init__(owner)
        self.name, self.address = name, f"10.77.0.{number}"
        self._switch, self._port = switch, f"port{number}"
        switch.ip(
            f"link add name {self._port} type veth peer name eth0 netns {self.pid}",
            f"link set {self._port} master bridge0 up",
        )
        self.ip(f"address add {self.address}/24 dev eth0", "link set eth0 up")
        self.run(["sh", "-c", 'echo "$0" > /proc/sys/kernel/hostname', name], cwd="/")

    def cut(self):
        """Packets vanish both ways, and the host's own link stays up, so it is told nothing."""
        self._switch.ip(f"link set {self._port} nomaster")

    def heal(self):
        self._switch.ip(f"link set {self._port} master bridge0")


class Network(ExitStack):
    """Hosts that reach each other by name. Every process on them ends with the `with` block."""

    def __enter__(self):
        _require_namespaces()
        with ExitStack() as made:
            folder = made.enter_context(tempfile.TemporaryDirectory())
            self._names = Path(folder, "hosts")
            self._names.write_text("127.0.0.1 localhost\n")
            self._names.chmod(0o644)
            self._switch, self._count = Namespace(made), 0
            self._switch.ip("link add name bridge0 type bridge", "link set bridge0 up")
            self.push(made.pop_all())
        return self

    def add(self, name, *aliases):
        self._count += 1
        host = Host(self, self._switch, name, self._count)
        with self._names.open("a") as names:
            print(host.address, name, *aliases, file=names)
        host.mount("--bind", self._names, "/etc/hosts")
        return host


def _end(process):
    # Once a process has been waited for, its number may be another's.
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    with suppress(BrokenPipeError), process:
        pass
