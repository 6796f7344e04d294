"""The service in memory, on a virtual clock: the real scheduler and runners, and a bad network."""

import heapq
import itertools
import signal
from collections import Counter, deque
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from shardline._service.connection import Channel
from shardline_loader import tasks
from shardline_loader.memory import Mapping, Pool
from shardline_loader.net.transport import Received
from shardline_loader.protocol import messages
from shardline_loader.protocol.messages import (
    Heartbeat,
    Lease,
    Relay,
    Reply,
    WorkerExit,
)
from shardline_workers.crash_marker import CrashMarker
from shardline_workers.worker.runner import IDLE_SECONDS, Link, Runner
from support.peers import CheckedScheduler

CLIENT, HOST = b"client", "host"


@dataclass(frozen=True)
class Weather:
    delay: float = 0.001  # the mean, in seconds
    loss: float = 0.0
    calm: float | None = None  # mean seconds between mishaps
    direct: bool = True  # whether the client can reach the workers
    shared: bool = False  # whether they have shared memory


class SlowMapping(Mapping):
    """Claims a block when its task begins, and writes when it ends. A mishap may come between."""

    def claim(self, block):
        self._held = ExitStack()
        self._output = self._held.enter_context(super().writing(block))
        self.has_block = block is not None and self._output.for_reply([])[0] is not None

    @contextmanager
    def writing(self, block):
        yield self._output
        self.finish()

    def finish(self):
        self._held.close()
        self.has_block = False


class Worker(Link):
    def __init__(self, world, name):
        self.world, self.name = world, name
        self.memory = world.memory and SlowMapping(world.memory.descriptor)
        self.runner = Runner(self, HOST, name.decode(), CrashMarker(), None, self.memory)
        self.inbox = deque()
        self.lease = None
        self.alive, self.paused_until, self.due = True, 0.0, 0.0
        self.wake()

    def now(self):
        return self.world.time

    def to_broker(self, message, frames=()):
        self.world.to_broker(self.name, message, frames)

    def to_client(self, client, reply, frames):
        assert client == CLIENT
        if (
            connected := self.world.weather.direct
            and self.name.decode() in self.world.connected_workers
        ):
            self.world.carry(self.name, CLIENT, reply, frames)
        return connected

    def deliver(self, message):
        self.inbox.append(message)
        self.wake()

    def wake(self):
        world = self.world
        if not self.alive:
            return
        if world.time < self.paused_until:
            world.at(self.paused_until, self.wake)
            return
        due = self.due
        if world.time >= due:
            self.runner.handle(self.lease)
            if self.memory and self.lease:
                self.memory.finish()  # if the task could not be run
            world.tasks_run += self.lease is not None
            self.lease, self.due = None, world.time + IDLE_SECONDS
        while self.inbox and self.lease is None and not isinstance(self.inbox[0], Lease):
            self.runner.handle(self.inbox.popleft())
        if self.inbox and self.lease is None:
            self.lease = self.inbox.popleft()
            if self.memory:
                self.memory.claim(self.lease.into)
            self.due = world.time + world.random.expovariate(50)
        if self.due != due:
            world.at(self.due, self.wake)


class World(Channel):
    """The simulated service, and the client's channel to it.

    Time passes while the client waits, and in `pass_time`.
    """

    def __init__(self, random, workers, weather):
        self.random, self.weather = random, weather
        self.memory = Pool() if weather.shared else None
        self.time, self.tasks_run = 0.0, 0
        self.connected_workers, self.inbox = [], deque()
        self.mishaps = Counter()
        self._events, self._numbers = [], itertools.count()
        self._arrivals = {}  # each link keeps its order
        self._scheduler = CheckedScheduler()
        self._workers, self._exits = {}, []
        self.on_chunk = lambda task, size: None
        for _ in range(workers):
            self.at(random.random(), self.start_worker)
        self._every(lambda: 0.25, lambda: self._at_broker(b"", None, []))
        self._every(lambda: 0.5, self._heartbeat)
        if weather.calm:
            self._every(lambda: random.expovariate(1 / weather.calm), self._mishap)

    def now(self):
        return self.time

    def send(self, message):
        self.to_broker(CLIENT, message)

    def receive(self, timeout):
        self.pass_time(timeout, until=lambda: self.inbox)
        while self.inbox:
            yield self.inbox.popleft()

    def connect_workers(self, endpoints):
        self.connected_workers = endpoints

    def close(self):
        if self.memory:
            self.memory.close()

    def at(self, time, action):
        heapq.heappush(self._events, (time, next(self._numbers), action))

    def pass_time(self, seconds, until=lambda: False):
        end = self.time + seconds
        while not until():
            if self._events[0][0] > end:
                self.time = end
                return
            self.time, _, action = heapq.heappop(self._events)
            action()

    def to_broker(self, sender, message, frames=()):
        self.carry(sender, b"broker", message, frames)

    def carry(self, sender, receiver, message, frames=()):
        encoded, frames = messages.encode(message), [bytearray(frame) for frame in frames]
        if isinstance(message, Reply) and getattr(tasks.decode_header(frames[0]), "rows", None):
            size = sum(map(len, frames[1:])) + sum(at[1] for at in message.stored or () if at)
            self.on_chunk((message.job, message.task), size)
        if self.random.random() < self.weather.loss:
            self.mishaps["loss"] += 1
            return
        arrival = self.time + self.random.expovariate(1 / self.weather.delay)
        link = sender, receiver
        self._arrivals[link] = max(arrival, self._arrivals.get(link, 0))
        self.at(self._arrivals[link], lambda: self._arrive(*link, messages.decode(encoded), frames))

    def _arrive(self, sender, receiver, message, frames):
        if sender in self._workers and not self._workers[sender].alive and self.random.randrange(2):
            return  # it was still in the dead worker's queue
        if receiver == CLIENT:
            self.inbox.append(Received(b"", message, frames))
        elif receiver == b"broker":
            self._at_broker(sender, message, frames)
        elif receiver in self._workers:
            self._workers[receiver].deliver(message)

    def _at_broker(self, sender, message, frames):
        if self._scheduler is None:
            return
        if isinstance(message, Relay):
            self.carry(b"broker", message.client, message.reply, frames)
        else:
            for peer, answer in self._scheduler.handle(self.time, sender, message):
                self.carry(b"broker", peer, answer)

    def _every(self, interval, action):
        self.at(self.time + interval(), lambda: (action(), self._every(interval, action)))

    def start_worker(self):
        name = f"worker-{len(self._workers)}".encode()
        self._workers[name] = Worker(self, name)

    def _running(self):
        return [w for w in self._workers.values() if w.alive and w.paused_until <= self.time]

    def _heartbeat(self):
        exits, self._exits = self._exits, []
        self.to_broker(HOST.encode(), Heartbeat(HOST, [w.name for w in self._running()], exits))

    def _mishap(self):
        kind = self.random.choice(["death", "pause", "restart"])
        if kind == "restart":
            self._scheduler = None
            self.at(self.time + self.random.random() / 2, self._start_broker)
        elif not (running := self._running()):
            return
        elif kind == "pause":
            worker = self.random.choice([w for w in running if w.lease] or running)
            worker.paused_until = self.time + self.random.choice([0.3, 2, 12])
            if worker.lease and worker.memory and worker.memory.has_block:
                self.mishaps["pause in mid-write"] += 1
        else:
            worker = self.random.choice(running)
            worker.alive = False
            lease = worker.lease.lease if worker.lease else -1
            self._exits.append(WorkerExit(worker.name, -signal.SIGKILL, lease))
            self._heartbeat()
            self.at(self.time + self.random.random(), self.start_worker)
        self.mishaps[kind] += 1

    def _start_broker(self):
        self._scheduler = CheckedScheduler(self.random.getrandbits(48))
