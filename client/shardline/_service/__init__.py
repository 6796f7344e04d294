"""How a loader gets its tasks run: in its own process, by local workers, or by a remote service.

`base.py` has the interface, and the in-process backend. `connection.py` is the backend that talks
to a broker, through the sockets of `sockets.py`. It keeps a `remote_job.py` for each dataset, which
uses `hosts.py` to try a failed task elsewhere and `listing.py` to compare the hosts' files.
`task_errors.py` explains crashes and timeouts. `local.py` starts a private service on this machine,
and `remote.py` connects to a running one over TCP. `client_stats.py` samples the statistics sent to
the broker, and `task_inputs.py` describes the rows that a task reads. `launch.py` starts the
service's commands as child processes.
"""

from . import launch, remote
from .base import Backend, InlineBackend, JobHandle, Priority, Request
from .client_stats import ClientStatsSampler
from .connection import Channel, Connection
from .local import LocalChannel
from .remote import ADDRESS_VARIABLE, Remote, RemoteChannel

__all__ = [
    "ADDRESS_VARIABLE",
    "Backend",
    "Channel",
    "ClientStatsSampler",
    "Connection",
    "InlineBackend",
    "JobHandle",
    "LocalChannel",
    "Priority",
    "Remote",
    "RemoteChannel",
    "Request",
    "launch",
    "remote",
]
