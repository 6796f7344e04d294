"""Has a service's hosts list a dataset's shards, so that a partial copy can't shorten the epoch.

Unless the shards are behind URLs, a second host lists them too. If the two differ, every host does,
and the listing that includes all the others is used. If several do, the most common one is.
"""

from collections import Counter
from collections.abc import Callable

from shardline_loader.errors import Error, printable
from shardline_loader.protocol import Problem
from shardline_loader.tasks import Failed, ListShards, ShardList
from shardline_workers.storage import copied_part

from .base import JobHandle, Request
from .hosts import problem_of


def most_complete(job: JobHandle, blame: Callable[[str, Problem], None]) -> ShardList:
    """Calls `blame` with the name of each host that lacks files."""
    job.submit(first := Request(ListShards()))
    found = job.result(first, ShardList)[0]
    if not first.host or not any(not s.remote and s.stamp for s in found.manifest.shards):
        return found
    listings, asked = {first.host: found}, {first.host, *first.avoid}
    while len(listings) < 2 or len(set(map(_contents, listings.values()))) > 1:
        job.submit(request := Request(ListShards(), avoid=dict.fromkeys(asked)))
        while request.answer is None:
            job.backend.wait(request)
        if isinstance(request.answer[0], Failed):  # every other host has failed
            for host, answer in request.avoid.items():
                if answer and (problem := problem_of(answer)):
                    blame(host, problem)
            break
        listings[request.host] = request.result(ShardList)[0]
        asked |= {request.host, *request.avoid}
    votes = Counter(map(_contents, listings.values()))
    best = max(
        listings.values(),
        key=lambda each: (len(each.manifest.shards), each.manifest.size, votes[_contents(each)]),
    )
    whole = _sizes(best)
    for host, listing in listings.items():
        sizes = _sizes(listing)
        if extra := sizes.keys() - whole.keys():
            lacking = min(whole.keys() - sizes.keys())
            raise Error(
                f"no host has all the files: one lacks {printable(min(extra))}, and another "
                f"{printable(lacking)}. Complete their copies, or correct their --data-root."
            )
        if short := [path for path, size in whole.items() if sizes.get(path) != size]:
            message = f"{printable(short[0])} is missing or shorter than on another host."
            blame(host, Problem("files", message))
    return best


def _sizes(listing: ShardList) -> dict[str, int]:
    return {shard.path: shard.size for shard in listing.manifest.shards}


def _contents(listing: ShardList) -> tuple[tuple[bytes, int, int, str], ...]:
    """Equal for hosts that can run each other's tasks."""
    shards = listing.manifest.shards
    return tuple((s.location, s.size, s.digest, copied_part(s.stamp)) for s in shards)
