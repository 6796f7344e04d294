"""The progress bar that slow indexing shows on a terminal."""

import io
import sys
from itertools import chain, repeat
from types import SimpleNamespace

import pytest

from shardline._stream import indexing
from support.jobs import FEW, loader, numbered


def printed_while_indexing(monkeypatch, seconds, terminal):
    """Every report of progress seems to come so many seconds after the start."""
    stderr, clock = io.StringIO(), chain([0.0], repeat(seconds))
    stderr.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setattr(indexing, "time", SimpleNamespace(monotonic=clock.__next__))
    assert len(loader(numbered(FEW), 1)) == sum(FEW)
    return stderr.getvalue()


@pytest.mark.parametrize(("seconds", "shown"), [(0.51, False), (2.0, True)])
def test_the_bar_appears_after_a_second(monkeypatch, seconds, shown):
    assert ("indexing" in printed_while_indexing(monkeypatch, seconds, terminal=True)) == shown


@pytest.mark.parametrize(("seconds", "terminal"), [(0.1, True), (2.0, False)])
def test_a_quick_or_non_terminal_start_does_not_import_tqdm(monkeypatch, seconds, terminal):
    monkeypatch.setitem(sys.modules, "tqdm", None)  # so that importing it raises
    assert printed_while_indexing(monkeypatch, seconds, terminal) == ""
