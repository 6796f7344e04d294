"""The separate hosts that the other tests here stand on."""

import subprocess
import sys

from namespaces import Network

LISTEN = """
import signal, socket
server = socket.create_server(("", 7000))
print(flush=True)
signal.pause()
"""
DIAL = "import socket, sys; socket.create_connection(('first', 7000), float(sys.argv[1]))"


def test_hosts_meet_by_name_until_cut_and_end_with_the_network():
    with Network() as network:
        first, second = network.add("first"), network.add("second")
        server = first.start([sys.executable, "-c", LISTEN], stdout=subprocess.PIPE)
        assert server.stdout.readline()
        second.run([sys.executable, "-c", DIAL, 30])
        first.cut()
        assert "timed out" in second.run([sys.executable, "-c", DIAL, 0.3], check=False).stderr
        first.heal()
        second.run([sys.executable, "-c", DIAL, 30])
        assert second.run(["uname", "-n"]).stdout == "second\n"
    assert server.returncode == -9
