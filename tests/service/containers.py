"""The Dockerfile's image, and containers of it, without a container engine.

The Dockerfile's own instructions run, each in a bubblewrap sandbox that can't see the checkout.
The base image is stood in for by this machine's /usr and a fresh environment of this Python, so
apt-get is the one instruction left out. pip takes what `make test-service` has downloaded.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from namespaces import unavailable

CHECKOUT = Path(__file__).parents[2]
PREPARED = CHECKOUT / ".venv-deploy"
_BWRAP = shutil.which("bwrap")
_BASE_PATH = "/opt/python/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_SYSTEM = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"]


def client(name):
    """docker-compose, kubectl or actionlint."""
    if not (path := PREPARED / "clients/bin" / name).exists():
        unavailable(f"{name} is missing. `make test-service` installs it, if micromamba is there")
    return path


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    read_only: bool = False


@dataclass
class Image:
    root: Path
    environment: dict = field(default_factory=lambda: {"PATH": _BASE_PATH})
    user: tuple = (0, 0)
    folder: str = "/"
    entrypoint: list = field(default_factory=list)

    def new_volume(self, path, target):
        """As Docker does, it takes the owner and mode of the folder that it covers."""
        path.mkdir(parents=True)
        if (covered := self.root / target.lstrip("/")).exists():
            assert not list(covered.iterdir()), f"containers would race to copy {target}"
            shutil.copymode(covered, path)
            os.chown(path, covered.stat().st_uid, covered.stat().st_gid)


@dataclass
class Container:
    """It has an init process and, unless its user is root, no capabilities."""

    image: Image
    host: object
    environment: dict = field(default_factory=dict)
    mounts: list = field(default_factory=list)
    tmpfs: list = field(default_factory=lambda: ["/tmp"])
    read_only: bool = True

    def start(self, arguments, log):
        self._log = log
        with open(log, "wb") as output:
            self.process = self.host.start(
                self._sandboxed([*self.image.entrypoint, *arguments]),
                env=self.image.environment | self.environment,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        return self

    @property
    def log(self):
        return self._log.read_text()

    def run(self, command, **options):
        """As `docker exec` would."""
        environment = self.image.environment | self.environment
        return self.host.run(self._sandboxed(command), env=environment, **options)

    def command_process(self):
        (init,) = psutil.Process(self.process.pid).children()
        return min(init.children(), key=psutil.Process.create_time)

    def stop(self, seconds):
        """The exit code after SIGTERM."""
        self.command_process().send_signal(signal.SIGTERM)
        return self.process.wait(seconds)

    def _sandboxed(self, command):
        words = [_BWRAP, "--unshare-pid", "--die-with-parent", "--bind", self.image.root, "/"]
        words += ["--proc", "/proc", "--dev", "/dev"]
        for path in self.tmpfs:
            words += ["--perms", "1777", "--tmpfs", path]
        for path in [*_SYSTEM, "/etc/hosts", sys.base_prefix]:
            words += ["--ro-bind-try", path, path]
        for mount in self.mounts:
            words += ["--ro-bind" if mount.read_only else "--bind", mount.source, mount.target]
        words += ["--remount-ro", "/"] * self.read_only
        uid, gid = self.image.user
        become = ["setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups"]
        return [*words, "--chdir", self.image.folder, *become, *command]


def build(host, folder):
    """The image of the Dockerfile's last stage, with its arguments' defaults."""
    _require_sandboxes()
    base, stages, arguments = _base(host, folder / "base"), {}, {}
    downloads = Mount(PREPARED / "wheels", "/tmp/downloads", read_only=True)
    for word, rest in _instructions():
        if word == "ARG":
            name, has_default, default = rest.partition("=")
            arguments[name] = default.strip('"') if has_default else arguments[name]
        elif word == "FROM":
            name = rest.partition(" AS ")[2] or "last"
            image = stages[name] = Image(shutil.copytree(base.root, folder / name, symlinks=True))
            # Only the first stage is offered the downloads. The last must do with what that made.
            offered = [downloads] if len(stages) == 1 else []
        elif word == "RUN" and not rest.startswith("apt-get "):
            mounts = list(offered)
            if bound := re.match(r"--mount=type=bind,from=(\w+),source=/(\S+),target=(\S+)", rest):
                mounts.append(Mount(stages[bound[1]].root / bound[2], bound[3], read_only=True))
                rest = rest[bound.end() :]
            offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": downloads.target}
            step = Container(image, host, arguments | offline, mounts, read_only=False)
            step.run(["sh", "-c", rest], timeout=500)
        elif word == "COPY":
            source, target = rest.split()
            shutil.copytree(CHECKOUT / source, image.root / target.lstrip("/"), ignore=_ignored)
        elif word == "USER":
            uid, _, gid = rest.partition(":")
            image.user = int(uid), int(gid or 0)
        elif word == "ENV":
            image.environment.update([rest.split("=")])
        elif word == "WORKDIR":
            image.folder = rest
        elif word == "ENTRYPOINT":
            image.entrypoint = json.loads(rest)
        else:
            assert word in ("RUN", "EXPOSE", "CMD"), f"{word} is not carried out here"
    return image


def _require_sandboxes():
    if not _BWRAP:
        unavailable("containers need bwrap, from the package bubblewrap")
    if not (PREPARED / "wheels/downloaded").exists():
        unavailable("the image's wheels are missing. `make test-service` downloads them")
    if subprocess.run(["setpriv", "--reuid=10001", "true"], capture_output=True).returncode:
        unavailable("containers need root, to become the image's user")


def _base(host, root):
    # The interpreter may be under a folder that other users can't enter, but this copy is open.
    for path in ("etc", sys.base_prefix.lstrip("/")):
        (root / path).mkdir(parents=True, exist_ok=True)
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\n")
    python = os.path.realpath(sys.executable)
    Container(Image(root), host, read_only=False).run([python, "-m", "venv", "/opt/python"])
    return Image(root)


def _lines(name):
    lines = (CHECKOUT / name).read_text().replace("\\\n", "").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def _instructions():
    return [line.split(" ", 1) for line in _lines("Dockerfile")]


def _ignored(folder, names):
    """By .dockerignore, where the last pattern that matches a path, or a parent of it, decides."""
    rules = []
    for line in _lines(".dockerignore"):
        pattern = re.escape(line.removeprefix("!"))
        pattern = pattern.replace(r"\*\*/", "(.+/)?").replace(r"\*", "[^/]*")
        rules.append((re.compile(pattern + "(/.+)?"), not line.startswith("!")))

    def left_out(name):
        path = str(Path(folder, name).relative_to(CHECKOUT))
        return next((out for rule, out in reversed(rules) if rule.fullmatch(path)), False)

    return list(filter(left_out, names))
