"""A service on a Ray cluster. Each actor keeps one `shardline broker` or `shardline worker` up."""

import os
import socket
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, Self

from shardline_loader.checks import whole_number
from shardline_loader.errors import ServiceError
from shardline_loader.net import Address, auth, probe
from shardline_workers.extras import require

from .._service import launch
from ._restarting import Kept

_POLL_SECONDS = 0.2
_ANSWER_SECONDS = 3.0

_RESTARTING = {"max_restarts": -1, "max_task_retries": -1}
_FIXED_OPTIONS = {*_RESTARTING, "lifetime", "name", "get_if_exists"}
# Naming the strategy keeps workers out of the caller's placement group, which trainers fill.
_WORKER_OPTIONS = {"num_cpus": 1, "scheduling_strategy": "DEFAULT"}
# Ray would SIGKILL the command as its actor exits, before it could end what transforms started.
_WORKER_VARIABLES = {"RAY_kill_child_processes_on_worker_exit": "0"}


class Service:
    """A broker on this node and `workers` workers on any, which serve by the time this returns.

    Each worker is an actor that reserves one CPU. `actor_options` are Ray's own, for those actors:
    `resources`, `runtime_env` and so on. `data_root` is a folder on the workers' nodes. `timeout`
    is the seconds that a start or a resize may take.

    It ends with `close()`, or with the process that made it. A pickled copy, such as a training
    function captures, has `address` and `auth_key` and controls nothing.
    """

    address: str
    auth_key: str

    def __init__(
        self,
        workers: int,
        data_root: str | os.PathLike[str] = ".",
        *,
        actor_options: Mapping[str, Any] | None = None,
        timeout: float = 120.0,
    ) -> None:
        workers, self._data_root = whole_number("workers", workers), os.fspath(data_root)
        if not (isinstance(timeout, int | float) and timeout > 0):
            raise ValueError(f"timeout must be positive seconds, not {timeout!r}")
        self._timeout = timeout
        self._options = _worker_options(actor_options or {})
        self._worker = _ray().remote(**self._options, **_RESTARTING)(ShardlineWorker)
        if (session := _session()) is None:
            raise ServiceError("this process is on no Ray cluster. Call ray.init() first.")
        self._session = session
        self._lock = threading.Lock()
        self._workers: list[Any] = []
        self.auth_key = auth.new_text()
        deadline = time.monotonic() + timeout
        with ExitStack() as ending:
            self._start_broker(ending, deadline)
            ending.callback(self._dismiss, self._workers)  # so that list only changes in place
            self._grow(workers, deadline)
            self._ending: ExitStack | None = ending.pop_all()

    def resize(self, workers: int) -> None:
        """Returns once new workers serve, or those that go have finished their tasks.

        If it raises, the size is as before.
        """
        workers = whole_number("workers", workers)
        with self._lock:
            if self._ending is None or self._session != _session():
                raise ServiceError(
                    "this service is closed, or is a copy. Resize the one that was started, "
                    "before close() and ray.shutdown()."
                )
            if workers > len(self._workers):
                self._grow(workers, time.monotonic() + self._timeout)
            elif workers < len(self._workers):
                # The first to go are those that wait for a node.
                placed = _answering(self._workers)
                self._workers.sort(key=lambda actor: actor not in placed)
                self._dismiss(self._workers[workers:], drain=True)
                del self._workers[workers:]

    def close(self) -> None:
        """End the workers and the broker, without waiting for tasks."""
        with self._lock:
            if self._ending is not None:
                self._ending.close()
            self._ending = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<shardline.ray.Service at {self.address}>"

    def __getstate__(self) -> tuple[str, str]:
        return self.address, self.auth_key

    def __setstate__(self, state: tuple[str, str]) -> None:
        self.address, self.auth_key = state
        self._ending, self._lock = None, threading.Lock()

    def _start_broker(self, ending: ExitStack, deadline: float) -> None:
        """On this node, the only one that is sure to last as long as the service."""
        node = Address(_ray().util.get_node_ip_address(), 0)
        # This socket reserves the port while a dead broker is replaced. It never listens, so the
        # broker can bind the port too.
        holder = ending.enter_context(socket.socket(node.family))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("", 0))
        self.address = str(Address(node.host, holder.getsockname()[1]))
        here = _ray().util.scheduling_strategies.NodeAffinitySchedulingStrategy(
            _ray().get_runtime_context().get_node_id(), soft=False
        )
        # A head node often offers no CPU, and one that a killed broker gave up could be taken.
        kind = _ray().remote(num_cpus=0, scheduling_strategy=here, **_RESTARTING)(ShardlineBroker)
        broker = kind.remote(self.address, self.auth_key)
        ending.callback(self._dismiss, [broker])
        self._await("the broker", [broker], deadline)

    def _grow(self, workers: int, deadline: float) -> None:
        before = len(self._workers)
        try:
            while len(self._workers) < workers:
                actor = self._worker.remote(self.address, self.auth_key, self._data_root)
                self._workers.append(actor)
            self._await("a worker", self._workers[before:], deadline)
        except BaseException:
            self._dismiss(self._workers[before:])
            del self._workers[before:]
            raise

    def _await(self, role: str, new: list[Any], deadline: float) -> None:
        """Until the broker has all the workers. Raises as soon as one of these actors fails."""
        asked = {actor.failure.remote(): actor for actor in new}
        while (serving := self._serving()) is None or serving < len(self._workers):
            for answer in _finished(list(asked), 0):
                try:
                    failure = _ray().get(answer)
                except _ray().exceptions.RayError as error:
                    raise ServiceError(f"Ray could not start {role}'s actor: {error}") from None
                if failure is not None:
                    raise ServiceError(f"{role} did not start. Its command {failure}")
                actor = asked.pop(answer)
                asked[actor.failure.remote()] = actor
            if time.monotonic() > deadline:
                raise self._late(serving)
            time.sleep(_POLL_SECONDS)

    def _serving(self) -> int | None:
        """How many workers the broker has, or None if it does not answer."""
        key = auth.Key.of(self.auth_key, "the service")
        try:
            report = probe.inquire(Address.parse(self.address), key, _ANSWER_SECONDS)
        except probe.NoBroker:
            return None
        return sum(host.workers for host in report.hosts if not host.draining)

    def _late(self, serving: int | None) -> ServiceError:
        if serving is None:
            return ServiceError(
                f"the broker does not answer at {self.address} after {self._timeout:g} s. "
                "See its actor's log, or raise timeout=."
            )
        # A runtime_env may hold secrets.
        needs = {name: value for name, value in self._options.items() if name != "runtime_env"}
        return ServiceError(
            f"only {serving} of {len(self._workers)} workers serve after {self._timeout:g} s. "
            f"Each is an actor with {needs}, and the cluster has {_ray().available_resources()} "
            "free. Ask for less or add nodes. If nodes or a runtime_env are still being set up, "
            "raise timeout=."
        )

    def _dismiss(self, actors: list[Any], drain: bool = False) -> None:
        if self._session != _session():
            return  # ray.shutdown() has ended them
        try:
            stops = [actor.stop.remote(drain) for actor in _answering(actors)]
            _finished(stops, launch.STOP_SECONDS + _ANSWER_SECONDS)
        finally:
            for actor in actors:
                _ray().kill(actor)


# Ray's logs and dashboard show these classes' names, and a runtime_env's variables, but no
# arguments. So the key is an argument.
class ShardlineBroker(Kept):
    def __init__(self, address: str, key: str) -> None:
        super().__init__(lambda log: launch.start_broker(address, key, log=log)[0])


class ShardlineWorker(Kept):
    def __init__(self, address: str, key: str, data_root: str) -> None:
        options = ("--data-root", data_root, "--log-level", "warning")
        super().__init__(lambda log: launch.start_workers(address, key, 1, *options, log=log))


def _worker_options(given: Mapping[str, Any]) -> dict[str, Any]:
    if fixed := sorted(_FIXED_OPTIONS & given.keys()):
        raise ValueError(
            f"actor_options can't set {', '.join(fixed)}: the service's actors have no names, "
            "always restart, and end with it."
        )
    environment = dict(given.get("runtime_env") or {})
    environment["env_vars"] = _WORKER_VARIABLES | (environment.get("env_vars") or {})
    return {**_WORKER_OPTIONS, **given, "runtime_env": environment}


def _ray() -> Any:
    return require("ray", "ray")


def _session() -> tuple[str, str] | None:
    """What tells one ray.init() from another, or None if this process is on no cluster.

    Then most calls to Ray would start one, so ask this first.
    """
    if not _ray().is_initialized():
        return None
    context = _ray().get_runtime_context()
    return context.get_node_id(), context.get_job_id()


def _answering(actors: list[Any]) -> list[Any]:
    """Those that run, as against waiting for a node."""
    asked = {actor.failure.remote(): actor for actor in actors}
    return [asked[answer] for answer in _finished(list(asked), _ANSWER_SECONDS)]


def _finished(calls: list[Any], seconds: float) -> list[Any]:
    """Waits that long for them all."""
    return _ray().wait(calls, num_returns=len(calls), timeout=seconds)[0] if calls else []
