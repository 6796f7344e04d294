"""Tells from a process's command line whether it is a broker, a supervisor or a worker."""

import re

_ROLES = {
    "shardline_workers.supervisor": "supervisor",
    "shardline_loader.broker": "broker",
    "shardline_workers.worker": "worker",
    "-m shardline broker": "broker",
    "-m shardline worker": "supervisor",
}


def role_of(command: str) -> str | None:
    # The first module named is the one that runs; a later one is only an argument to it.
    module = re.search("|".join(map(re.escape, _ROLES)), command)
    return _ROLES[module[0]] if module else None
