"""Runs what `docker-compose config` makes of docker-compose.yml, with a host for each container."""

import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from containers import CHECKOUT, Container, Mount, client

from support.processes import wait_until

FILE = CHECKOUT / "docker-compose.yml"

# It listens on the host where it starts, and dials from the network of another.
_PUBLISHER = """
import asyncio, ctypes, os, socket, sys
listen_host, listen_port, network, host, port = sys.argv[1:]
listener = socket.create_server((listen_host, int(listen_port)))
assert ctypes.CDLL(None).setns(os.open(network, os.O_RDONLY), 0) == 0

async def copy(reader, writer):
    try:
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    finally:
        writer.close()

async def join(reader, writer):
    far_reader, far_writer = await asyncio.open_connection(host, port)
    await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer), return_exceptions=True)

async def main():
    server = await asyncio.start_server(join, sock=listener)
    print(flush=True)
    await server.serve_forever()

asyncio.run(main())
"""


def config(*options, **settings):
    """Only `settings` count, and no .env file."""
    command = [client("docker-compose"), "--file", FILE, "--env-file", os.devnull, *options]
    done = subprocess.run(
        [*command, "config", "--format", "json"],
        env={name: str(value) for name, value in settings.items()},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def variables(service):
    """What its containers get. Compose leaves out a variable that has no value."""
    return {name: value for name, value in service["environment"].items() if value is not None}


class Project:
    """`outside` is the user's machine. It reaches the published ports, and nothing else."""

    def __init__(self, image, network, folder, **settings):
        self.services = config("--profile", "loadtest", **settings)["services"]
        self._image, self._network, self._folder = image, network, folder
        self.containers = defaultdict(list)
        self.outside = network.add("outside")
        self.outside.cut()

    def up(self, name, scale=None):
        """The service's containers, once those that have a health check pass it."""
        service, containers = self.services[name], self.containers[name]
        wanted = scale or service.get("deploy", {}).get("replicas", 1)
        while len(containers) < wanted:
            containers.append(self.start(name))
        if "healthcheck" in service:
            for container in containers:
                wait_until(lambda container=container: self._has_come_up(name, container), 200)
        return containers

    def run(self, name, command=None):
        """A container that has run to its end."""
        container = self.start(name, command)
        container.process.wait(400)
        return container

    def create(self, name):
        service = self.services[name]
        assert service["init"] and not service["entrypoint"] and "user" not in service
        number = len(list(self._folder.glob(f"{name}-*.log"))) + 1
        return Container(
            self._image,
            self._network.add(f"{name}-{number}", name),
            variables(service),
            [self._mount(volume) for volume in service["volumes"]],
            service["tmpfs"],
            service["read_only"],
        )

    def healthy(self, name, container):
        form, *command = self.services[name]["healthcheck"]["test"]
        assert form == "CMD"
        return container.run(command, check=False).returncode == 0

    def stop(self, name):
        """The containers' exit codes. Each has its grace period."""
        grace = int(self.services[name].get("stop_grace_period", "10s").removesuffix("s"))
        return [container.stop(grace) for container in self.containers[name]]

    def volume(self, name):
        return self._folder / "volumes" / name

    def start(self, name, command=None):
        """One container, after the services that it depends on."""
        for needed, how in self.services[name].get("depends_on", {}).items():
            assert how["condition"] == "service_healthy" and self.services[needed]["healthcheck"]
            self.up(needed)
        container, command = self.create(name), command or self.services[name]["command"]
        container.start(command, self._folder / f"{container.host.name}.log")
        for port in self.services[name].get("ports", []):
            self._publish(port, container.host)
        return container

    def _has_come_up(self, name, container):
        assert container.process.poll() is None, container.log
        return self.healthy(name, container)

    def _mount(self, volume):
        source = Path(volume["source"])
        if volume["type"] == "volume" and not (source := self.volume(source)).exists():
            self._image.new_volume(source, volume["target"])
        return Mount(source, volume["target"], volume.get("read_only", False))

    def _publish(self, port, host):
        listen = port["host_ip"], port["published"]
        dial = f"/proc/{host.pid}/ns/net", host.address, port["target"]
        command = [sys.executable, "-c", _PUBLISHER, *listen, *dial]
        assert self.outside.start(command, stdout=subprocess.PIPE).stdout.readline()
