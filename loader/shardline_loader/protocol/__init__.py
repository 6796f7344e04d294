"""The messages that clients, the broker, workers and supervisors exchange. No I/O happens here.

`messages.py` defines each message and its encoding, and `reports.py` the statistics inside the
reports that `shardline status` shows. The sockets are in `net/`.
"""

from . import messages
from .messages import (
    Crashed,
    Echo,
    Forget,
    Heartbeat,
    JobSpecPieces,
    Lease,
    Leave,
    LongTask,
    Message,
    OtherProtocol,
    Probe,
    Ready,
    Relay,
    Reply,
    Report,
    ReportRequest,
    SharedBlock,
    Status,
    TaskRequest,
    TaskSpec,
    WorkerExit,
)
from .reports import STUCK_SECONDS, BrokerReport, ClientStats, HostReport, JobReport, Problem

__all__ = [
    "STUCK_SECONDS",
    "BrokerReport",
    "ClientStats",
    "Crashed",
    "Echo",
    "Forget",
    "Heartbeat",
    "HostReport",
    "JobReport",
    "JobSpecPieces",
    "Lease",
    "Leave",
    "LongTask",
    "Message",
    "OtherProtocol",
    "Probe",
    "Problem",
    "Ready",
    "Relay",
    "Reply",
    "Report",
    "ReportRequest",
    "SharedBlock",
    "Status",
    "TaskRequest",
    "TaskSpec",
    "WorkerExit",
    "messages",
]
