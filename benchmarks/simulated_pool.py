"""Simulated workers, supervisors and clients, each with its own encrypted connection to a broker.

They say all that real ones say to it. A task only takes time, and its chunk, which a real worker
sends straight to the client, is a call.
"""

import heapq
import itertools
import random
import select
import time
from collections import deque
from collections.abc import Callable

import zmq

from shardline._service.remote import DEFAULT_WORKERS
from shardline._stream.prefetch import TASKS_PER_WORKER, TOP_UPS_PER_ROUND
from shardline_loader.broker.scheduler import ROLL_SECONDS
from shardline_loader.net import transport
from shardline_loader.protocol.messages import (
    Heartbeat,
    Lease,
    Message,
    Ready,
    Status,
    TaskRequest,
    TaskSpec,
)
from shardline_workers.worker.runner import IDLE_SECONDS

WORKERS_PER_HOST = 8
_TASKS = DEFAULT_WORKERS * TASKS_PER_WORKER
_BODY = bytes(2_000)  # a task of about 40 ranges


class Peer:
    def __init__(self, pool: "Pool", name: str) -> None:
        self.pool, self.name = pool, name
        self.line = transport.BrokerConnection(pool.network, name.encode(), pool.address)

    def say(self, message: Message) -> None:
        self.line.send(message)
        self.pool.stirred.add(self)  # sending can swallow the sign that a message has come

    def hear(self, message: object) -> None:
        pass


class Worker(Peer):
    def __init__(self, pool: "Pool", name: str, host: str) -> None:
        super().__init__(pool, name)
        self._host, self._leases = host, deque[Lease]()
        self._jobs: set[str] = set()
        pool.every(IDLE_SECONDS, lambda: None if self._leases else self._ready(None))

    def _ready(self, finished: int | None) -> None:
        self.say(Ready(self._host, f"tcp://{self.name}:1", list(self._jobs), finished))

    def hear(self, message: object) -> None:
        if isinstance(message, Lease):
            self._leases.append(message)
            if len(self._leases) == 1:
                self._begin()

    def _begin(self) -> None:
        self.pool.after(self.pool.task_seconds * self.pool.random.uniform(0.5, 1.5), self._finish)

    def _finish(self) -> None:
        lease = self._leases.popleft()
        self._jobs.add(lease.job)
        self._ready(lease.lease)
        self.pool.clients[lease.job].deliver(lease.task)
        if self._leases:
            self._begin()


class Client(Peer):
    """It keeps as many tasks ordered as a Loader does, in the same steps, and always waits."""

    def __init__(self, pool: "Pool", name: str) -> None:
        super().__init__(pool, name)
        self._numbers, self._roster, self._as_of = itertools.count(), -1, 0.0
        self._wanted: dict[int, None] = {}
        self.delivered = 0
        self._order(_TASKS, b"recipe")
        pool.every(0.5, lambda: self._order(0, waiting=True))

    def _order(self, count: int, job_spec: bytes | None = None, waiting: bool = False) -> None:
        orders = [TaskSpec(next(self._numbers), _BODY, None) for _ in range(count)]
        self._wanted |= dict.fromkeys(order.task for order in orders)
        tasks = list(self._wanted)
        self.say(
            TaskRequest(
                self.name,
                tasks,
                orders,
                job_spec,
                self._roster,
                waiting,
                DEFAULT_WORKERS,
                self._as_of,
            )
        )

    def deliver(self, task: int) -> None:
        if task in self._wanted:
            del self._wanted[task]
            self.delivered += 1
            if (free := _TASKS - len(self._wanted)) >= _TASKS // TOP_UPS_PER_ROUND:
                self._order(free)

    def hear(self, message: object) -> None:
        if isinstance(message, Status):
            self._roster, self._as_of = message.roster, message.time


class Pool:
    def __init__(self, network: transport.Network, address: str, task_seconds: float) -> None:
        self.network, self.address, self.task_seconds = network, address, task_seconds
        self.random = random.Random(0)
        self.clients: dict[str, Client] = {}
        self.stirred: set[Peer] = set()
        self._peers: dict[int, Peer] = {}
        self._epoll = select.epoll()  # ZeroMQ's own poll asks every socket, every time
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._numbers = itertools.count()

    def add_host(self, name: str) -> None:
        names = [f"{name}-{number}" for number in range(WORKERS_PER_HOST)]
        supervisor, roll = Peer(self, name), Heartbeat(name, list(map(str.encode, names)), [], name)
        self.every(ROLL_SECONDS, lambda: supervisor.say(roll))
        self._watch(supervisor, *(Worker(self, worker, name) for worker in names))

    def add_client(self, name: str) -> None:
        self.clients[name] = Client(self, name)
        self._watch(self.clients[name])

    def _watch(self, *peers: Peer) -> None:
        for peer in peers:
            descriptor = peer.line.socket.get(zmq.FD)
            assert isinstance(descriptor, int)
            self._peers[descriptor] = peer
            self._epoll.register(descriptor, select.EPOLLIN)

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._timers, (time.monotonic() + seconds, next(self._numbers), action))

    def every(self, seconds: float, action: Callable[[], None]) -> None:
        def repeat() -> None:
            action()
            self.after(seconds, repeat)

        self.after(self.random.uniform(0, seconds), repeat)

    def run(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (now := time.monotonic()) < end:
            while self._timers[0][0] <= now:
                heapq.heappop(self._timers)[2]()
            wait = 0 if self.stirred else max(0, self._timers[0][0] - time.monotonic())
            peers = self.stirred | {self._peers[ready] for ready, _ in self._epoll.poll(wait)}
            self.stirred = set()
            for peer in peers:
                while received := peer.line.receive():
                    peer.hear(received.message)
