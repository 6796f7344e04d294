"""Simulated workers, supervisors and clients, each with its own encrypted connection to a broker.

They send the broker the same messages as real ones. A task only takes time, and its result, which a
real worker sends straight to the client, is delivered by a method call.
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
from shardline._stream.prefetch import TASKS_PER_WORKER, TOP_UP_DIVISOR
from shardline_loader.broker.scheduler import HEARTBEAT_SECONDS
from shardline_loader.net import transport
from shardline_loader.protocol.messages import (
    Heartbeat,
    JobSpecPieces,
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
_BODY = bytes(2_000)  # the size of a task that reads about 40 ranges of records


class Peer:
    def __init__(self, pool: "Pool", name: str) -> None:
        self.pool, self.name = pool, name
        self.connection = transport.BrokerConnection(pool.network, name.encode(), pool.address)

    def send(self, message: Message) -> None:
        self.connection.send(message)
        self.pool.to_poll.add(self)  # a send can consume the socket's readable event

    def handle(self, message: object) -> None:
        pass


class Worker(Peer):
    def __init__(self, pool: "Pool", name: str, host: str) -> None:
        super().__init__(pool, name)
        self._host, self._leases = host, deque[Lease]()
        self._jobs: set[str] = set()
        pool.every(IDLE_SECONDS, lambda: None if self._leases else self._ready(None))

    def _ready(self, finished: int | None) -> None:
        self.send(Ready(self._host, f"tcp://{self.name}:1", list(self._jobs), finished))

    def handle(self, message: object) -> None:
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
    """Keeps as many tasks in flight as a Loader does, topped up alike, and is always waiting."""

    def __init__(self, pool: "Pool", name: str) -> None:
        super().__init__(pool, name)
        self._numbers, self._assignment_version, self._as_of = itertools.count(), -1, 0.0
        self._pending: dict[int, None] = {}
        self.delivered = 0
        self._request(_TASKS, [memoryview(b"job spec")])
        pool.every(0.5, lambda: self._request(0, waiting=True))

    def _request(
        self, count: int, job_spec: JobSpecPieces | None = None, waiting: bool = False
    ) -> None:
        specs = [TaskSpec(next(self._numbers), _BODY, None) for _ in range(count)]
        self._pending |= dict.fromkeys(spec.task for spec in specs)
        tasks = list(self._pending)
        self.send(
            TaskRequest(
                self.name,
                tasks,
                specs,
                job_spec,
                self._assignment_version,
                waiting,
                DEFAULT_WORKERS,
                self._as_of,
            )
        )

    def deliver(self, task: int) -> None:
        if task in self._pending:
            del self._pending[task]
            self.delivered += 1
            if (free := _TASKS - len(self._pending)) >= _TASKS // TOP_UP_DIVISOR:
                self._request(free)

    def handle(self, message: object) -> None:
        if isinstance(message, Status):
            self._assignment_version, self._as_of = message.assignment_version, message.time


class Pool:
    """Runs all the simulated peers in one thread, on timers and socket events."""

    def __init__(self, network: transport.Network, address: str, task_seconds: float) -> None:
        self.network, self.address, self.task_seconds = network, address, task_seconds
        self.random = random.Random(0)
        self.clients: dict[str, Client] = {}
        self.to_poll: set[Peer] = set()
        self._peers: dict[int, Peer] = {}
        self._epoll = select.epoll()  # ZeroMQ's own poll asks every socket, every time
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._numbers = itertools.count()

    def add_host(self, name: str) -> None:
        names = [f"{name}-{number}" for number in range(WORKERS_PER_HOST)]
        supervisor = Peer(self, name)
        heartbeat = Heartbeat(name, list(map(str.encode, names)), [], name)
        self.every(HEARTBEAT_SECONDS, lambda: supervisor.send(heartbeat))
        self._watch(supervisor, *(Worker(self, worker, name) for worker in names))

    def add_client(self, name: str) -> None:
        self.clients[name] = Client(self, name)
        self._watch(self.clients[name])

    def _watch(self, *peers: Peer) -> None:
        for peer in peers:
            descriptor = peer.connection.socket.get(zmq.FD)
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
            wait = 0 if self.to_poll else max(0, self._timers[0][0] - time.monotonic())
            peers = self.to_poll | {self._peers[ready] for ready, _ in self._epoll.poll(wait)}
            self.to_poll = set()
            for peer in peers:
                while received := peer.connection.receive():
                    peer.handle(received.message)
