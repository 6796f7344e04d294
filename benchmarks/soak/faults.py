"""The soak's faults. The seed decides their sequence, but not what each process is then doing."""

import random
from typing import NamedTuple

from shardline_loader.broker import WORKER_TIMEOUT

WORKER, SUPERVISOR, BROKER, TRAINER = ROLES = "worker", "supervisor", "broker", "trainer"
KILL, PAUSE, TERMINATE = SIGNALS = "SIGKILL", "SIGSTOP", "SIGTERM"

# Faults that start many processes are rarer, since those take most of the soak's time.
_WEIGHTS = {
    (WORKER, KILL): 28,
    (WORKER, PAUSE): 25,
    (SUPERVISOR, KILL): 5,
    (SUPERVISOR, PAUSE): 8,
    (SUPERVISOR, TERMINATE): 2,
    (BROKER, KILL): 9,
    (BROKER, PAUSE): 8,
    (TRAINER, KILL): 6,
    (TRAINER, PAUSE): 9,
}
_LONG_PAUSES, _OVERLAPPING = 0.05, 0.25  # fractions of the pauses, and of all faults


class Fault(NamedTuple):
    role: str
    signal: str
    choice: float = 0.0  # from 0 to 1; selects among the processes of that role
    gap_s: float = 0.0  # the wait before it
    pause_s: float = 0.0
    overlaps: bool = False  # if true, it doesn't wait for a batch after the previous fault


def draw(count: int, seed: str) -> list[Fault]:
    rng, faults = random.Random(seed), []
    for role, signal in rng.choices(list(_WEIGHTS), list(_WEIGHTS.values()), k=count):
        # A long pause gets the process taken for dead, and it then comes back.
        pause_s = rng.uniform(0.02, 1.2) + WORKER_TIMEOUT * (rng.random() < _LONG_PAUSES)
        choice, gap_s, overlaps = rng.random(), rng.uniform(0, 0.4), rng.random() < _OVERLAPPING
        faults.append(Fault(role, signal, choice, gap_s, pause_s * (signal == PAUSE), overlaps))
    return faults
