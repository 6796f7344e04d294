"""Drives the data path from the training loop's thread, and hands out its batches one by one.

Each call takes in the results that have arrived, and submits the tasks that they make possible. The
workers run those during the training step. Copies that must happen in the trainer, to assemble
batches or to send them to a device, are done in one background thread if the steps leave time.
"""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice, repeat
from typing import Any

from shardline_loader.errors import Error

from .._devices import Device
from .._options import Options
from .._stats import LoaderStats
from .assembly import PATIENCE_SECONDS, Assembler, Assembly
from .lookahead import Lookahead
from .plans import BatchPlan, Events, Reached
from .runs import Waiting
from .stream import DatasetStream

_SECONDS_BETWEEN_POLLS = 0.02  # while enough batches are ready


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
        self._next_poll = 0.0
        self._thread_ids: set[int] = set()
        self._thread = ThreadPoolExecutor(1, "shardline", _note_thread, (self._thread_ids,))

    def close(self) -> None:
        # The garbage collector may close a loader from within that very thread.
        self._thread.shutdown(threading.get_ident() not in self._thread_ids, cancel_futures=True)
        for assembly in self._assemblies:
            self._assembler.cancel(assembly)
        self._assemblies.clear()
        self._ready.clear()
        self._plans = iter(())

    def next_step(self, now: float, has_time: bool) -> Step:
        """Wait for the next batch. `has_time` says that the step after it will be worth using."""
        if not self._ready:
            self._wait_for_batches()
        step = self._ready.popleft()
        if self._device:
            self._receive_on(self._device, step)
        elif not has_time:
            return step
        if self._service.workers and (len(self._ready) <= self._depth or now > self._next_poll):
            self._next_poll = now + _SECONDS_BETWEEN_POLLS
            self._work_ahead()
        if self._device:
            for later in islice(self._ready, self._depth):
                if later.batch and not later.sent:
                    later.sent = self._thread.submit(self._device.send, later.batch)
        return step

    def _receive_on(self, device: Device, step: Step) -> None:
        if step.batch:
            step.batch = (step.sent.result() if step.sent else device.send(step.batch))()

    def _wait_for_batches(self) -> None:
        service, assembler = self._service, self._assembler
        service.receive()
        while not self._ready:
            waiting = self._plan(self._depth if assembler.on_workers else 0)
            if not self._assemblies:
                if self._failure:
                    raise self._failure
                assert waiting and waiting.request
                service.wait(waiting.request)
            elif (head := self._assemblies[0]).request and not head.done:
                patience = math.inf if assembler.transforms else PATIENCE_SECONDS
                service.wait(head.request, patience)
                if not head.done and head.request.waited > patience:
                    assembler.cancel(head)
            else:
                if not head.request:
                    service.send()  # so that the workers are busy meanwhile
                self._finish_first()
        if assembler.on_workers:
            self._plan(self._depth)
        service.send()

    def _work_ahead(self) -> None:
        self._service.receive()
        # A batch must be ready one step before it can be sent to a device.
        depth = self._depth + bool(self._depth and self._device)
        while len(self._ready) < depth and self._assemblies and self._assemblies[0].done:
            self._finish_first()
        self._plan(depth)
        self._service.send()
        for assembly in self._assemblies if depth else ():
            self._assembler.run_in(self._thread, assembly)

    def _plan(self, depth: int) -> Waiting | None:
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
        most = 2 + (workers if assembler.transforms else workers // 2)
        return len(self._assemblies) < most and self._planned * assembler.batch_bytes < self._budget

    def _finish_first(self) -> None:
        assembly = self._assemblies.popleft()
        plan = assembly.plan
        self._planned -= len(plan.sizes) or 1
        try:
            batches = self._assembler.finish(assembly) or [{}]
        except Error as error:
            self._failure = error
            while self._assemblies:
                self._assembler.cancel(self._assemblies.pop())
            return
        steps = list(
            map(Step, batches, plan.real or [0], repeat(plan.reached), range(len(batches)))
        )
        for number, events in plan.events.items():
            steps[number].events = events
        self._ready += steps


def _note_thread(ids: set[int]) -> None:
    ids.add(threading.get_ident())
