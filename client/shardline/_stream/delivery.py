"""Drives the data path from the training loop's thread, and hands out its batches one by one.

Each call takes in the results that have arrived, and submits the tasks that they make possible. The
workers run those during the training step. Copies that must happen in the trainer, to assemble
batches or to send them to a device, are done in one background thread if the steps leave time.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from itertools import islice, repeat
from time import perf_counter
from typing import Any

from shardline_loader.errors import Error

from .._devices import Device
from .._options import Options
from .._service import Request
from .._stats import LoaderStats
from .assembly import PATIENCE_SECONDS, Assembler, Assembly
from .background import Background
from .batch_plan import BatchPlan, Events, Reached
from .lookahead import Lookahead
from .runs import Waiting
from .stream import DatasetStream

# Results are taken in at most this often: when a worker's batches are due, and while some are
# ready.
_SHORT_SECONDS, _LONG_SECONDS = 0.005, 0.02


@dataclass(slots=True)
class Step:
    """A batch, which is empty for a rank with no step in an epoch. It is `number` of its plan."""

    batch: dict[str, Any]
    rows: int
    reached: Callable[[int], Reached]
    number: int
    events: Events | None = None
    sent: Future[Callable[[], dict[str, Any]]] | None = None  # to the device


class Delivery:
    """An error from any step of the data path is raised after the batches before it."""

    def __init__(
        self,
        streams: Sequence[DatasetStream],
        plans: Iterator[BatchPlan | Waiting],
        assembler: Assembler,
        device: Device | None,
        lookahead: Lookahead,
        options: Options,
        stats: LoaderStats,
    ) -> None:
        self._streams, self._plans, self._assembler = streams, plans, assembler
        self._device, self._lookahead, self._stats = device, lookahead, stats
        self._service, self._budget = streams[0].catalog.service(), options.prefetch_bytes
        self._depth = options.prefetch_batches if self._service.workers else 0
        self._assemblies: deque[Assembly] = deque()
        self._planned = 0  # the batches in those
        self._ready: deque[Step] = deque()
        self._failure: Error | None = None
        self._polled = 0.0  # when results were last taken in
        self._thread = Background()

    def close(self) -> None:
        self._thread.close()
        for assembly in self._assemblies:
            self._assembler.withdraw(assembly)
        self._assemblies.clear()
        self._ready.clear()
        self._plans = iter(())

    def next_step(self, now: float, has_time: bool) -> Step:
        """Wait for the next batch. `has_time` says that the step after it will be worth using."""
        if not self._ready:
            self._wait_for_batches(now)
        step = self._ready.popleft()
        if self._device:
            self._receive_on(self._device, step)
        elif not has_time:
            return step
        if self._service.workers and (
            len(self._ready) <= self._depth or now > self._polled + _LONG_SECONDS
        ):
            self._polled = now
            self._work_ahead()
        if self._device:
            for later in islice(self._ready, self._depth):
                if later.batch and not later.sent:
                    later.sent = self._thread.submit(partial(self._device.send, later.batch))
        return step

    def _receive_on(self, device: Device, step: Step) -> None:
        if step.batch:
            step.batch = (step.sent.result() if step.sent else device.send(step.batch))()

    def _wait_for_batches(self, now: float) -> None:
        """Each pass over the data path has a fixed cost, so this makes as few as it can."""
        service, assembler, assemblies = self._service, self._assembler, self._assemblies
        if assemblies and assemblies[0].taken:
            self._take_first()
            return
        if not assemblies or (assemblies[0].done and now > self._polled + _SHORT_SECONDS):
            service.receive()
        depth = self._depth if assembler.on_workers else 0
        while not self._ready:
            if not assemblies:
                waiting = self._start_assemblies(depth)
                if not assemblies:
                    self._wait_for_rows(waiting)
            elif (head := assemblies[0]).request and not head.done:
                self._wait_for_assembly(head, head.request)
                if not head.done:
                    self._start_assemblies(depth)
            else:
                if not head.request:
                    service.send()  # so that the workers are busy meanwhile
                self._take_first()
        if assembler.on_workers:
            self._start_assemblies(depth)
        service.send()

    def _wait_for_rows(self, waiting: Waiting | None) -> None:
        if self._failure:
            raise self._failure
        assert waiting and waiting.request
        self._service.wait(waiting.request)

    def _wait_for_assembly(self, assembly: Assembly, request: Request) -> None:
        patience = math.inf if self._assembler.transforms else PATIENCE_SECONDS
        self._service.wait(request, patience)
        self._polled = perf_counter()
        if not assembly.done and request.waited > patience:
            self._assembler.withdraw(assembly)

    def _work_ahead(self) -> None:
        self._service.receive()
        # A batch must be ready one step before it can be sent to a device.
        depth = self._depth + bool(self._depth and self._device)
        while len(self._ready) < depth and self._assemblies and self._assemblies[0].done:
            self._take_first()
        self._start_assemblies(depth)
        self._service.send()
        for assembly in self._assemblies if depth else ():
            self._assembler.run_in(self._thread, assembly)

    def _start_assemblies(self, depth: int) -> Waiting | None:
        """Start assemblies while there are rows and room. Returns what the next one waits for."""
        stats, waiting = self._stats, None
        self._lookahead.allowed = bool(self._service.workers) and stats.stepping > stats.waiting
        while not (self._failure or waiting) and self._has_room(depth):
            try:
                if isinstance(item := next(self._plans), Waiting):
                    waiting = item
                else:
                    self._assemblies.append(self._assembler.start(item))
                    self._planned += len(item.sizes) or 1
            except Error as error:
                self._failure = error
        for stream in self._streams:
            stream.work_ahead()
        return waiting

    def _has_room(self, depth: int) -> bool:
        assembler, workers = self._assembler, self._service.workers
        if not (assembler.on_workers and workers):
            return len(self._ready) + self._planned < max(depth, not self._ready)
        if len(self._ready) + self._planned <= depth + workers // 4:
            return True
        size = self._planned * assembler.batch_bytes
        return len(self._assemblies) < assembler.most_tasks() and size < self._budget

    def _take_first(self) -> None:
        """Make the first assembly's next batches ready."""
        assembly = self._assemblies[0]
        plan, first = assembly.plan, assembly.taken
        try:
            batches = self._assembler.take(assembly) if plan.sizes else [{}]
        except Error as error:
            batches, assembly.failure = [], error
        numbers = range(first, first + len(batches))
        real, events = plan.real[first:] or [0], map(plan.events.get, numbers)
        self._ready.extend(map(Step, batches, real, repeat(plan.reached), numbers, events))
        self._planned -= len(batches)
        if assembly.failure:
            self._failure = assembly.failure
            while self._assemblies:
                self._assembler.withdraw(self._assemblies.pop())
        elif assembly.taken == len(plan.sizes):
            self._assemblies.popleft()
