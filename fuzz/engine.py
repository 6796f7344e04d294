"""Runs one target under libFuzzer. The arguments are its name, and then libFuzzer's own."""

import gc
import importlib
import inspect
import logging
import os
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

from support.sanitizers import require_instrumented


def instrument(modules):
    """Only these, since all the Python would take ten seconds to start and distract the search."""
    files = {module.__file__ for module in modules}
    for function in filter(inspect.isfunction, gc.get_objects()):
        if function.__code__.co_filename in files:
            atheris.instrument_func(function)


def main():
    name, *arguments = sys.argv[1:]
    target = importlib.import_module(f"fuzz.targets.{name}")
    instrument(target.COVERED)
    require_instrumented(b"__asan_report", b"__ubsan_handle", b"__sanitizer_cov")
    if os.path.isdir(arguments[-1]):  # a corpus, and not one input to replay
        arguments.append(folder := tempfile.mkdtemp())
        for number, seed in enumerate(target.seeds()):
            Path(folder, str(number)).write_bytes(seed)
    warnings.simplefilter("error")
    logging.getLogger("shardline").setLevel(logging.ERROR)
    atheris.Setup([name, f"-max_len={target.MAX_INPUT_BYTES}", *arguments], target.check)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
