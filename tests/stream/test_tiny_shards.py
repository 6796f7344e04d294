"""A streamed shard that is likely to fit in one task gets only one."""

import math
from collections import Counter

from shardline._service import remote_job
from shardline._stream import task_size
from shardline_loader.tasks import ReadStream
from support import batches, plain
from support.jobs import numbered, shuffles


@shuffles
def test_most_tiny_gzip_shards_take_one_task(shuffle, monkeypatch):
    tasks, submit = Counter(), remote_job.RemoteJob.submit

    def count(job, request):
        if isinstance(request.task, ReadStream):
            tasks.update(request.task.shards.keys())
        submit(job, request)

    monkeypatch.setattr(remote_job.RemoteJob, "submit", count)
    monkeypatch.setattr(task_size, "_TASK_SECONDS", math.inf)  # or a busy machine shrinks tasks
    dataset = numbered((2,) * 200 + (0, 9, 600, 2), "gzip")
    found = batches(dataset, 50, shuffle=shuffle, workers=1)
    assert plain(found) == plain(batches(dataset, 50, shuffle=shuffle))
    assert sum(count == 1 for count in tasks.values()) > 100


def test_only_a_shard_like_those_that_ended_is_expected_to_fit():
    sizer = task_size.TaskSizer()
    assert not sizer.ends_within(20, 8)
    sizer.observe_end(20, 0)
    assert sizer.ends_within(20, 8)
    assert not sizer.ends_within(10**6, 8)
