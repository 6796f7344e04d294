"""Diagnoses what limits a service's throughput, for `shardline status`."""

from typing import NamedTuple

from tqdm import tqdm

from shardline._stats import NEGLIGIBLE_WAIT
from shardline_loader.protocol import STUCK_SECONDS

from .._terminal import counted
from ._overview import LoaderView, Overview

_SATURATED = 0.8  # of the workers' time, or of the broker's core
# From about this size, relaying a task's result costs the broker more than scheduling it.
_COSTLY_RELAY_BYTES = 32 * 1024


class Bottleneck(NamedTuple):
    cause: str  # a fixed identifier, for programs
    sentence: str  # contains no text from peers, so it needs no escaping


def bottleneck_of(overview: Overview) -> Bottleneck:
    """Returns the most likely bottleneck, with one sentence on what to do about it."""
    totals = overview.totals
    if totals.workers == totals.draining_workers:
        return Bottleneck("no_workers", _why_no_workers(overview))
    if totals.stuck_workers:
        return Bottleneck(
            "stuck",
            f"A transform or the storage hangs: {counted(totals.stuck_workers, 'worker')} spent "
            f"over {STUCK_SECONDS:g} s at one record. The job's trainer names it after "
            "Options(timeout=).",
        )
    if not overview.loaders:
        return Bottleneck("idle", "No loader is connected: give one this broker's address=.")
    starting = [each for each in overview.loaders if not each.live_stats and not each.quiet]
    waiting = [
        each
        for each in overview.loaders
        if each.live_stats and each.live_stats.wait_share >= NEGLIGIBLE_WAIT
    ]
    if waiting:
        return _why_waiting(overview, waiting)
    if starting:
        return Bottleneck(
            "starting",
            f"It is too early to tell, with {counted(len(starting), 'loader')} yet to report a "
            "first batch.",
        )
    return Bottleneck(
        "trainers",
        "The trainers hardly wait, so their own steps are the bottleneck: the service needs no "
        "change.",
    )


def _why_no_workers(overview: Overview) -> str:
    if overview.totals.workers:
        return "All workers are draining: start others with `shardline worker`."
    if any(not host.draining for host in overview.hosts):
        return "No worker is running on the hosts that have joined: if that lasts, read their logs."
    return "There are no workers: start some with `shardline worker`."


def _why_waiting(overview: Overview, waiting: list[LoaderView]) -> Bottleneck:
    broker, totals = overview.broker, overview.totals
    pool = totals.workers - totals.draining_workers
    busy = sum(host.busy_workers for host in overview.hosts if not host.draining) / pool
    relayed = broker.relayed_bytes_per_second
    relays = relayed > _COSTLY_RELAY_BYTES * max(broker.tasks_per_second, 1)
    relaying = f"relays {tqdm.format_sizeof(relayed, 'B/s')}"
    reach = "let trainers reach the workers' ports (see --advertise)"

    # Check the broker first: a worker looks busy until a slow broker has read that it is done.
    if broker.cpu_share >= _SATURATED:
        uses = f"The broker is the bottleneck, as it uses {broker.cpu_share:.0%} of a core"
        if relays:
            return Bottleneck("relay", f"{uses} and {relaying}: {reach}.")
        return Bottleneck("broker", f"{uses}: split the jobs and workers among several brokers.")
    full = [
        job
        for loader in waiting
        for job in loader.jobs
        if 0 < job.workers < pool and job.tasks_leased >= job.workers
    ]
    # The mean lags by some seconds when a job begins, which the count of leases does not.
    backlog = totals.tasks_queued and totals.tasks_leased >= totals.workers
    if busy >= _SATURATED or (backlog and not full):
        return Bottleneck(
            "workers",
            "The workers are saturated, and so the bottleneck: add workers, or make the costliest "
            "stage cheaper.",
        )
    if full:
        held = len({job.loader for job in full})
        return Bottleneck(
            "crew",
            "The pool has room, but the limit on workers is the bottleneck of "
            f"{counted(held, 'loader')}, with as few as {min(job.workers for job in full):,} of "
            f"the {pool:,} workers: raise Loader(workers=).",
        )
    if relays:
        return Bottleneck(
            "relay",
            f"Trainers wait though the workers have room, and the broker {relaying}: {reach}.",
        )
    return Bottleneck(
        "loaders",
        "Trainers wait though the workers have room, so the bottleneck is in the loaders or their "
        "network: use larger batches or smaller dtypes, or raise Options(prefetch_bytes=).",
    )
