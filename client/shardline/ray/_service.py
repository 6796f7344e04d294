"""`shardline.ray.Service`, which runs a broker and workers as Ray actors.

Each actor keeps one `shardline broker` or `shardline worker` command running.
"""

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
from ._restarting import RestartingCommand

_POLL_SECONDS = 0.2
_ANSWER_SECONDS = 3.0

_RESTARTING = {"max_restarts": -1, "max_task_retries": -1}
_FIXED_OPTIONS = {*_RESTARTING, "lifetime", "name", "get_if_exists"}
# Naming the strategy keeps workers out of the caller's placement group, which trainers fill.
_WORKER_OPTIONS = {"num_cpus": 1, "scheduling_strategy": "DEFAULT"}
# Ray would SIGKILL the command as its actor exits, before it could end what transforms started.
_WORKER_VARIABLES = {"RAY_kill_child_processes_on_worker_exit": "0"}


class Service:
    """Starts a Shardline service on the current Ray cluster. Call `ray.init()` first.

    The broker runs on this node, and the workers on any node. The constructor returns once they are
    all ready. The service ends with `close()`, at the end of a `with` block, or with the process
    that created it. A pickled copy, such as one that a training function captures, has `address`
    and `auth_key` but can't resize or close the service.

    Args:
        workers: The number of worker processes. Each is a Ray actor that reserves one CPU.
        data_root: The folder on the workers' nodes that relative dataset paths start from.
        actor_options: Ray's options for the workers' actors, such as `resources` or `runtime_env`.
        timeout: The seconds that starting, or adding workers, may take.

    Attributes:
        address: The broker's address, for `Loader(address=)`.
        auth_key: The service's new random key, for `Loader(auth_key=)`.

    Example:
        >>> import shardline.ray
        >>> dataset = sl.Dataset.from_arrays({"x": np.arange(4)})
        >>> with shardline.ray.Service(workers=1) as service:
        ...     access = {"address": service.address, "auth_key": service.auth_key}
        ...     with sl.Loader(dataset, 2, **access) as loader:
        ...         print([batch["x"].tolist() for batch in loader])
        [[0, 1], [2, 3]]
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
        self.auth_key = auth.new_key_text()
        deadline = time.monotonic() + timeout
        with ExitStack() as cleanup:
            self._start_broker(cleanup, deadline)
            cleanup.callback(self._stop_actors, self._workers)  # so change this list only in place
            self._grow(workers, deadline)
            self._cleanup: ExitStack | None = cleanup.pop_all()

    def resize(self, workers: int) -> None:
        """Changes the number of workers, even in the middle of an epoch.

        Returns once the new workers are ready, or the removed ones have finished their tasks. If it
        raises, the number of workers is unchanged.

        Args:
            workers: The new number of workers, which may be 0.
        """
        workers = whole_number("workers", workers)
        with self._lock:
            if self._cleanup is None or self._session != _session():
                raise ServiceError(
                    "this service is closed, or is a copy. Resize the one that was started, "
                    "before close() and ray.shutdown()."
                )
            if workers > len(self._workers):
                self._grow(workers, time.monotonic() + self._timeout)
            elif workers < len(self._workers):
                # Actors that are still waiting for a node are removed first.
                placed = _running_actors(self._workers)
                self._workers.sort(key=lambda actor: actor not in placed)
                self._stop_actors(self._workers[workers:], drain=True)
                del self._workers[workers:]

    def close(self) -> None:
        """Stops the workers and the broker, without waiting for running tasks."""
        with self._lock:
            if self._cleanup is not None:
                self._cleanup.close()
            self._cleanup = None

    def __enter__(self) -> Self:
        """The end of the `with` block calls `close()`."""
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<shardline.ray.Service at {self.address}>"

    def __getstate__(self) -> tuple[str, str]:
        return self.address, self.auth_key

    def __setstate__(self, state: tuple[str, str]) -> None:
        self.address, self.auth_key = state
        self._cleanup, self._lock = None, threading.Lock()

    def _start_broker(self, cleanup: ExitStack, deadline: float) -> None:
        """Starts the broker on this node, the only one sure to last as long as the service."""
        node = Address(_ray().util.get_node_ip_address(), 0)
        # This socket reserves the port while a dead broker is replaced. It never listens, so the
        # broker can bind the port too.
        holder = cleanup.enter_context(socket.socket(node.family))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("", 0))
        self.address = str(Address(node.host, holder.getsockname()[1]))
        here = _ray().util.scheduling_strategies.NodeAffinitySchedulingStrategy(
            _ray().get_runtime_context().get_node_id(), soft=False
        )
        # A head node often offers no CPU, and one that a killed broker gave up could be taken.
        kind = _ray().remote(num_cpus=0, scheduling_strategy=here, **_RESTARTING)(ShardlineBroker)
        broker = kind.remote(self.address, self.auth_key)
        cleanup.callback(self._stop_actors, [broker])
        self._await("the broker", [broker], deadline)

    def _grow(self, workers: int, deadline: float) -> None:
        before = len(self._workers)
        try:
            while len(self._workers) < workers:
                actor = self._worker.remote(self.address, self.auth_key, self._data_root)
                self._workers.append(actor)
            self._await("a worker", self._workers[before:], deadline)
        except BaseException:
            self._stop_actors(self._workers[before:])
            del self._workers[before:]
            raise

    def _await(self, role: str, new: list[Any], deadline: float) -> None:
        """Waits until the broker has all the workers. Raises as soon as a `new` actor fails."""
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
                raise self._timeout_error(serving)
            time.sleep(_POLL_SECONDS)

    def _serving(self) -> int | None:
        """How many workers the broker has, or None if it does not answer."""
        key = auth.Key.of(self.auth_key, "the service")
        try:
            report = probe.fetch_report(Address.parse(self.address), key, _ANSWER_SECONDS)
        except probe.NoBroker:
            return None
        return sum(host.workers for host in report.hosts if not host.draining)

    def _timeout_error(self, serving: int | None) -> ServiceError:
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

    def _stop_actors(self, actors: list[Any], drain: bool = False) -> None:
        if self._session != _session():
            return  # ray.shutdown() has ended them
        try:
            stops = [actor.stop.remote(drain) for actor in _running_actors(actors)]
            _finished(stops, launch.STOP_SECONDS + _ANSWER_SECONDS)
        finally:
            for actor in actors:
                _ray().kill(actor)


# Ray's logs and dashboard show these classes' names, and a runtime_env's variables, but no
# arguments. So the key is an argument.
class ShardlineBroker(RestartingCommand):
    def __init__(self, address: str, key: str) -> None:
        super().__init__(lambda log: launch.start_broker(address, key, log=log)[0])


class ShardlineWorker(RestartingCommand):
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
    """Identifies the current `ray.init()`, or returns None if this process is on no cluster.

    Call this before other Ray functions, most of which would start a cluster if there is none.
    """
    if not _ray().is_initialized():
        return None
    context = _ray().get_runtime_context()
    return context.get_node_id(), context.get_job_id()


def _running_actors(actors: list[Any]) -> list[Any]:
    """Returns the actors that are running, as opposed to waiting for a node."""
    asked = {actor.failure.remote(): actor for actor in actors}
    return [asked[answer] for answer in _finished(list(asked), _ANSWER_SECONDS)]


def _finished(calls: list[Any], seconds: float) -> list[Any]:
    """Waits up to `seconds` for all the calls, and returns those that have finished."""
    return _ray().wait(calls, num_returns=len(calls), timeout=seconds)[0] if calls else []
