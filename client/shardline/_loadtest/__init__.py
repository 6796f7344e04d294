"""The load test behind `shardline loadtest`. Clients and workers import parts of it too."""

from . import records, run
from .faults import KILL, PAUSE, RESTART
from .memory import Memory
from .run import Outcome
from .service import OwnService, RunningService, ServiceUnderTest
from .settings import Plan, Pool
from .summary import Summary, WaitSummary

__all__ = [
    "KILL",
    "PAUSE",
    "RESTART",
    "Memory",
    "Outcome",
    "OwnService",
    "Plan",
    "Pool",
    "RunningService",
    "ServiceUnderTest",
    "Summary",
    "WaitSummary",
    "records",
    "run",
]
