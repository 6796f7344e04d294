"""The broker process, which queues clients' tasks and hands them to workers.

`scheduler.py` makes the decisions, without I/O, on the records in `state.py`. `assignment.py` picks
the workers for each job, and `borrowing.py` finds it another when those are in long tasks.
`crashes.py` holds back a job that kills workers. `answers.py` builds the answers to peers, and
`metrics.py` the status reports. `server.py` connects all of that to a socket and a clock.
"""

from .scheduler import HEARTBEAT_SECONDS
from .server import Broker
from .state import WORKER_TIMEOUT

__all__ = ["HEARTBEAT_SECONDS", "WORKER_TIMEOUT", "Broker"]
