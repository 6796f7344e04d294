"""What users may build on. A release may add to tests/compat/public.txt, and change nothing in it.

`python tests/compat/test_public_surface.py` prints the present list.
"""

import dataclasses
import dis
import inspect
import pickle
import traceback
from itertools import pairwise
from pathlib import Path

import click

import shardline
from shardline import ops, ray, tf1
from shardline.cli import main
from shardline_workers.inference.summary import ShardSummary, Summary
from shardline_workers.pipeline.pickling import dumps
from support.docstrings import public_definitions
from support.imports import imported_by

SAVED = Path(__file__).parent / "public.txt"
# Users get these, and never name them.
RESULTS = {"shardline.inspect()": Summary, "shardline.inspect().shards[0]": ShardSummary}
PROTOCOLS = {"__enter__", "__getitem__", "__iter__", "__len__"}


def signature(function):
    """Without annotations, which may be widened."""
    found = inspect.signature(function)
    kept = [each for each in found.parameters.values() if each.name != "self"]
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in kept]))


def instance_attributes(kind):
    """Those that its methods assign, which the class itself does not show."""
    methods = (getattr(each, "fget", each) for each in vars(kind).values())
    return {
        second.argval
        for method in filter(inspect.isfunction, methods)
        for first, second in pairwise(dis.get_instructions(method))
        if second.opname == "STORE_ATTR" and "self" in first.argrepr
    }


def members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("shardline")]
    names = {name for base in ours for name in (*vars(base), *instance_attributes(base))}
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind)}
    for name in sorted(name for name in names if name in PROTOCOLS or not name.startswith("_")):
        member = getattr(kind, name, None)
        yield name + (signature(member) if inspect.isroutine(member) else "")


def python_names():
    for module in (shardline, ops, tf1, ray):
        for name in sorted(module.__all__):
            found, full = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.ismodule(found):
                yield full
            elif inspect.isclass(found) and issubclass(found, Exception):
                yield f"{full} < {', '.join(base.__name__ for base in found.__bases__)}"
            else:
                yield full + signature(found)
            if inspect.isclass(found):
                yield from (f"{full}.{member}" for member in members(found))
    for result, kind in RESULTS.items():
        yield from (f"{result}.{member}" for member in members(kind))


def command_lines():
    for name, command in sorted(main.commands.items()):
        for parameter in command.params:
            if isinstance(parameter, click.Argument):
                yield f"shardline {name} {parameter.name.upper()}"
            elif not parameter.hidden:
                variable = [f"${parameter.envvar}"] if parameter.envvar else []
                words = [*parameter.opts, *parameter.secondary_opts, *variable]
                yield f"shardline {name} {' '.join(words)}"


def test_names_signatures_and_options_are_as_saved():
    assert [*python_names(), *command_lines()] == SAVED.read_text().splitlines()


def test_public_names_show_under_their_public_module():
    for module, name, found in public_definitions():
        assert f"{found.__module__}.{found.__qualname__}" == f"{module.__name__}.{name}"
        assert pickle.loads(pickle.dumps(found)) is found
    assert traceback.format_exception(shardline.SchemaError("x")) == ["shardline.SchemaError: x\n"]


def test_a_worker_loads_a_dataset_without_importing_the_client():
    dataset = shardline.Dataset("x", {"x": shardline.Image()}, transform=ops.RandomFlip("x"))
    assert "shardline" not in imported_by(f"import pickle; pickle.loads({dumps(dataset)!r})")


if __name__ == "__main__":
    print(*python_names(), *command_lines(), sep="\n")
