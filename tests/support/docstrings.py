"""The public classes and functions, and a way to run the examples in their docstrings."""

import doctest
import inspect

import numpy as np

import shardline
from shardline import ops, ray, tf1


def public_definitions():
    """Each one's module, its name there, and the class or function."""
    for module in (shardline, ops, tf1, ray):
        for name in module.__all__:
            if not inspect.ismodule(found := getattr(module, name)):
                yield module, name, found


def run_docstring(found):
    """Returns how many statements ran. Examples may use the names `sl`, `ops`, `tf1` and `np`."""
    names, report = {"sl": shardline, "ops": ops, "tf1": tf1, "np": np}, []
    test = doctest.DocTestParser().get_doctest(found.__doc__, names, found.__name__, None, None)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    results = runner.run(test, out=report.append)
    assert not results.failed, "".join(report)
    return results.attempted
