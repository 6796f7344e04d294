"""Tells which failures may be the fault of one host, so that another host should try the task."""

from collections.abc import Iterable

from shardline_loader.errors import Error, Fault, SchemaError, ServiceError, TransformError
from shardline_loader.protocol import Problem

from .extras import MissingExtra

# The exceptions of users' functions that depend on the machine, and not on the record.
HOST_ERRORS = ImportError, FileNotFoundError, NotADirectoryError, PermissionError
_LONGEST_MESSAGE = 500


def problem_of_task(fault: Fault) -> Problem | None:
    """For a task that has failed as a whole. Any error counts, except those about the rows."""
    if fault.kind in (SchemaError.__name__, TransformError.__name__):
        return None
    software = fault.kind in (ServiceError.__name__, MissingExtra.__name__)
    return _problem(software, fault.message.partition("\n")[0])


def problem_of_rows(errors: Iterable[Error]) -> Problem | None:
    """For errors of single records or batches. One counts if a missing file or module led to it."""
    for error in errors:
        if isinstance(cause := error.__context__, HOST_ERRORS):
            return _problem(isinstance(cause, ImportError), f"{type(cause).__name__}: {cause}")
    return None


def _problem(software: bool, message: str) -> Problem:
    text = Fault.of(Error(message)).message[:_LONGEST_MESSAGE]  # a cut URL's login isn't found
    return Problem("software" if software else "files", text)
