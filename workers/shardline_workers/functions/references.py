"""Finds the objects of given types that a function refers to, directly or indirectly.

`carried_rngs.py` uses this to find random generators. The search is breadth-first through
closures, globals, attributes and containers, and avoids running any of the user's code.
"""

import dis
import gc
import logging
import site
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache, partial
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_LONGEST_CONTAINER = 10_000  # a longer one is assumed to hold data, and is skipped
_INSTALLED_CALLS = 3  # how many functions deep the code of installed packages is followed
_INSTALLED = (*site.getsitepackages(), site.getusersitepackages())
# These packages draw only from the global generators, or from generators passed to them.
_SKIPPED_PACKAGES = {
    *sys.stdlib_module_names - {"__main__"},
    *("numpy", "torch", "shardline", "shardline_loader", "shardline_workers"),
}
_ATOMS = frozenset({type(None), bool, int, float, str, bytes})
_CACHED_FUNCTION = type(cache(len))
_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    MethodType: ("__self__", "__func__"),
    BuiltinMethodType: ("__self__",),
    partial: ("func", "args", "keywords"),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    threading.local: ("__dict__",),
}

Parts = Iterable[tuple[object, Any]]


def search(root: object, kinds: tuple[type, ...]) -> tuple[dict[str, Any], int]:
    """Return the objects of these types by shortest path from `root`, and the number visited.

    A path is made of names, keys and positions, so it is the same in a pickled copy of `root`.
    """
    found, seen = {}, {id(root): root}  # holding each object keeps its id unique
    queue = deque([("", root, 0)])
    while queue:
        path, value, calls = queue.popleft()
        if issubclass(type(value), kinds):  # isinstance would make a lazy proxy load
            found[path] = value
            continue
        if type(value) is FunctionType and _is_installed(value):
            calls += 1
            if calls > _INSTALLED_CALLS:
                continue
        parts = [(str(step), part) for step, part in _parts(value) if type(part) not in _ATOMS]
        for step, part in sorted(parts, key=lambda pair: pair[0]):
            if id(part) not in seen:
                seen[id(part)] = part
                queue.append((f"{path}/{step}", part, calls))
    return found, len(seen)


def _parts(value: Any) -> Iterator[tuple[object, Any]]:
    """The objects that `value` refers to directly, each with its step in the path."""
    kind = type(value)
    if kind is FunctionType:
        yield from _function_parts(value)
    elif issubclass(kind, type):
        if not _is_skipped(vars(value).get("__module__", "builtins")):
            # Data under names like __annotations__ describes the class, and can be large.
            members = list(vars(value).items())
            yield from ((n, m) for n, m in members if callable(m) or not str(n).endswith("__"))
            yield from enumerate(value.__bases__)
    elif not issubclass(kind, (ModuleType, logging.Logger)):  # a logger leads to all the others
        yield from _items(value)
        if kind not in (dict, list, tuple):
            yield from _attributes(value)


def _items(value: Any) -> Parts:
    """A container's items, read with the base type's methods so that no user code runs."""
    for base in (dict, list, tuple, deque, set, frozenset):
        if issubclass(type(value), base) and base.__len__(value) <= _LONGEST_CONTAINER:
            items = list(dict.values(value) if base is dict else base.__iter__(value))
            if _ATOMS.issuperset(map(type, items)):
                return ()
            keys = list(dict.keys(value)) if base is dict else range(len(items))
            steps = (key if type(key) in _ATOMS else place for place, key in enumerate(keys))
            return zip(steps, items, strict=False)
    return enumerate(gc.get_referents(value)) if type(value) is _CACHED_FUNCTION else ()


def _attributes(value: Any) -> Iterator[tuple[object, Any]]:
    kind = type(value)
    if str(kind.__module__).startswith("shardline"):
        return
    yield "__class__", kind
    for base in kind.__mro__:
        yield from ((name, getattr(value, name)) for name in _ATTRIBUTES.get(base, ()))
    try:
        state: Any = object.__getstate__(value)  # its __dict__, or that and its slots
    except Exception:  # a proxy may raise anything for an unset slot
        return
    for names in state if isinstance(state, tuple) else [state]:
        yield from list((names or {}).items())


def _function_parts(function: FunctionType) -> Iterator[tuple[object, Any]]:
    code, scope = function.__code__, function.__globals__
    named = {"__defaults__": function.__defaults__, "__kwdefaults__": function.__kwdefaults__}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        named |= dict.fromkeys([name], *gc.get_referents(cell))  # which is empty until assigned
    named |= vars(function)
    if _is_skipped(scope.get("__name__")):
        yield from named.items()
        return
    names = _names(code)
    # A pickled function has only the globals that it loads. Finding those is slow, so it is skipped
    # for installed functions, which are pickled by name.
    loaded = names if _is_installed(function) else _loaded_names(code)
    for name in sorted(loaded):
        imported = sys.modules.get(f"{scope.get('__package__')}.{name}") or sys.modules.get(name)
        named.setdefault(name, scope.get(name, imported))
    yield from _with_module_attributes(named.items(), names, set())


def _with_module_attributes(
    parts: Parts, names: frozenset[str], seen: set[int]
) -> Iterator[tuple[object, Any]]:
    """Replace each module among `parts` with its attributes that have one of these names."""
    for step, part in parts:
        if not issubclass(type(part), ModuleType):
            yield step, part
        elif id(part) not in seen:
            seen.add(id(part))
            scope = object.__getattribute__(part, "__dict__")  # a lazy module stays unloaded
            if not _is_skipped(scope.get("__name__")):
                inner = [(f"{step}.{name}", scope[name]) for name in sorted(names) if name in scope]
                yield from _with_module_attributes(inner, names, seen)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _names(code: CodeType) -> frozenset[str]:
    """The names of the globals, attributes and imports that the code uses."""
    return frozenset(name for each in _nested(code) for name in each.co_names)


@lru_cache(maxsize=4096)
def _loaded_names(code: CodeType) -> frozenset[str]:
    """The names of only the globals and imports that the code uses."""
    return frozenset(
        instruction.argval
        for each in _nested(code)
        for instruction in dis.get_instructions(each)
        if instruction.opname in ("LOAD_GLOBAL", "IMPORT_NAME")
    )


def _is_installed(function: FunctionType) -> bool:
    return function.__code__.co_filename.startswith(_INSTALLED)


def _is_skipped(module: object) -> bool:
    return str(module).partition(".")[0] in _SKIPPED_PACKAGES
