"""The progress bar that slow indexing shows on a terminal."""

import io
import sys

import pytest

from shardline._stream import indexing
from support.jobs import FEW, loader, numbered


def printed_while_indexing(monkeypatch, delay, terminal):
    stderr = io.StringIO()
    stderr.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setattr(indexing, "_BAR_DELAY_SECONDS", delay)
    assert len(loader(numbered(FEW), 1)) == sum(FEW)
    return stderr.getvalue()


@pytest.mark.parametrize(("delay", "shown"), [(600, False), (0, True)])
def test_the_bar_appears_only_after_its_delay(monkeypatch, delay, shown):
    assert ("indexing" in printed_while_indexing(monkeypatch, delay, terminal=True)) == shown


def test_without_a_terminal_tqdm_is_not_imported(monkeypatch):
    monkeypatch.setitem(sys.modules, "tqdm", None)  # so that importing it raises
    assert printed_while_indexing(monkeypatch, 0, terminal=False) == ""
