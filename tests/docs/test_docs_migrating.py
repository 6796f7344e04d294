"""docs/migrating.md: what its tables name exists."""

import inspect
import re
from functools import reduce

import shardline as sl
from shardline import ops, tf1
from support.manual import text_of

PAGE = text_of("docs/migrating.md")
MODULES = {"sl": sl, "ops": ops, "tf1": tf1}


def test_each_counterpart_exists_and_has_the_arguments_shown():
    claims = re.findall(r"`(sl|ops|tf1)\.([\w.]+)(?:\((.*?)\))?`", PAGE)
    assert {name for module, name, _ in claims if module == "tf1"} == set(tf1.__all__)
    for module, name, arguments in claims:
        found = reduce(getattr, name.split("."), MODULES[module])
        if shown := set(re.findall(r"(?:^|, )(\w\w+)", arguments)):
            assert shown <= set(inspect.signature(found).parameters), name


def test_each_listed_member_exists():
    queue = tf1.FIFOQueue(1)
    for row, instance in {
        "Queues": queue,
        "Readers": tf1.TFRecordReader(),
        "`Coordinator`": tf1.Coordinator(),
        "`QueueRunner`": tf1.QueueRunner(queue, [list]),
    }.items():
        (members,) = re.findall(rf"^\| {row} \| (.*) \|$", PAGE, re.MULTILINE)
        assert set(re.findall(r"\w+", members)) <= set(dir(instance))
