"""Formats `shardline status` as lines that fit the terminal. All text from peers is escaped."""

import re
import unicodedata
from collections.abc import Sequence
from datetime import timedelta

from tqdm import tqdm

from shardline_loader.errors import printable
from shardline_loader.protocol import HostReport

from .._terminal import counted
from ._bottleneck import bottleneck_of
from ._overview import LoaderView, Overview

_MOST_ROWS = 10
_LEAST_NAME = 12
_NOTABLE_SECONDS = 10
_CUT, _UNKNOWN = "...", "-"
_NOTE_INDENT = "  "
_DOMAIN = re.compile(r"\.[^:]*(?=:\d+$)")  # in a label, which is HOST:PID


def board(overview: Overview, heading: str, width: int, height: int | None = None) -> list[str]:
    """Returns the screen's lines: a summary, the bottleneck, and tables of loaders and hosts.

    If not all fit, the tables keep the loaders that wait most, and the hosts that aren't simply
    serving.
    """
    top = [*wrapped(heading, width), *_summary(overview, width), ""]
    top += wrapped(bottleneck_of(overview).sentence, width)
    loaders = sorted(overview.loaders, key=lambda each: (-_wait(each), each.name))
    hosts = sorted(overview.hosts, key=_urgency)
    shown_loaders, shown_hosts = min(len(loaders), _MOST_ROWS), min(len(hosts), _MOST_ROWS)
    while True:
        lines = [*top, *_loaders(loaders, shown_loaders, width), *_hosts(hosts, shown_hosts, width)]
        if height is None or len(lines) <= height or shown_loaders + shown_hosts == 0:
            return [_clipped(line, width) for line in lines[:height]]
        if shown_hosts > shown_loaders:
            shown_hosts -= 1
        else:
            shown_loaders -= 1


def wrapped(text: str, width: int, first: str = "") -> list[str]:
    """Escapes and word-wraps `text` after the prefix `first`, indenting later lines to match."""
    lines, room = [""], width - len(first)
    for word in printable(text).split():
        if lines[-1] and _cells(lines[-1]) + 1 + _cells(word) > room:
            lines.append("")
        lines[-1] = f"{lines[-1]} {_clipped(word, room)}".lstrip()
    return [(" " * len(first) if at else first) + line for at, line in enumerate(lines)]


def _summary(overview: Overview, width: int) -> list[str]:
    broker, totals = overview.broker, overview.totals
    facts = {
        "Broker": f"version {broker.version}, up {_duration(broker.uptime_seconds)}, "
        f"{broker.cpu_share:.0%} of a core, relaying {_short(broker.relayed_bytes_per_second)}B/s",
        "Workers": f"{totals.workers:,} on {counted(totals.hosts, 'host')}, "
        f"{totals.busy_workers:,.1f} busy, {totals.draining_workers:,} draining"
        + _if_any(totals.stuck_workers, "stuck")
        + _if_any(totals.spare_workers, "spare")
        + f"; {broker.workers_lost:,} lost"
        + _if_any(broker.workers_replaced, "replaced")
        + " so far",
        "Tasks": f"{_short(broker.tasks_per_second)}/s, {totals.tasks_leased:,} with workers, "
        f"{totals.tasks_queued:,} queued; {broker.tasks:,} done, "
        f"{broker.tasks_repeated:,} repeated",
        "Loaders": f"{totals.loaders:,} with {counted(totals.jobs, 'job')}",
    }
    if any(loader.live_stats for loader in overview.loaders):
        facts["Loaders"] += (
            f", {_short(totals.rows_per_second)} rows/s, "
            f"waiting {totals.wait_share:.0%} of the time"
        )
    return [line for name, fact in facts.items() for line in wrapped(fact, width, f"{name:9}")]


def _if_any(count: int, what: str) -> str:
    return f", {count:,} {what}" if count else ""


def _urgency(host: HostReport) -> tuple[bool, bool, bool, str]:
    return (
        not (host.problems or host.stuck_workers),
        host.workers > 0,
        not host.draining,
        host.label,
    )


def _wait(loader: LoaderView) -> float:
    return loader.live_stats.wait_share if loader.live_stats else -1.0


def _loaders(loaders: Sequence[LoaderView], most: int, width: int) -> list[str]:
    if not most:
        return []
    shown = sorted(loaders[:most], key=_display_order)  # a stable order, for the live view
    head, *rows = _table(
        ["LOADER", "RANK", "ROWS", "ROWS/S", "WAIT", "WORKERS", "TASKS/S", "QUEUED"],
        list(map(_loader_row, shown)),
        width,
    )
    lines = ["", head]
    for loader, row in zip(shown, rows, strict=True):
        lines += [row, *_notes(loader, width)]
    if others := len(loaders) - most:
        lines.append(f"and {counted(others, 'more loader')}, waiting no more than these")
    return lines


def _display_order(loader: LoaderView) -> tuple[str, int, str, str]:
    stats = loader.stats
    return (stats.files, stats.rank, stats.label, loader.name) if stats else ("", 0, "", "")


def _loader_row(loader: LoaderView) -> list[str]:
    stats, live, jobs = loader.stats, loader.live_stats, loader.jobs
    return [
        stats.label if stats else loader.name,
        f"{stats.rank}/{stats.world_size}" if stats else _UNKNOWN,
        _short(stats.rows) if stats else _UNKNOWN,
        _short(live.rows_per_second) if live else _UNKNOWN,
        f"{live.wait_share:.0%}" if live else _UNKNOWN,
        f"{max(job.workers for job in jobs):,}",
        _short(sum(job.tasks_per_second for job in jobs)),
        f"{sum(job.tasks_queued for job in jobs):,}",
    ]


def _notes(loader: LoaderView, width: int) -> list[str]:
    if any(job.held_back for job in loader.jobs):
        state = "It is held back, since its tasks have crashed workers."
    elif loader.quiet:
        state = f"It has asked for nothing for {_duration(loader.silent_seconds)}."
    else:
        state = loader.stats.bottleneck if loader.stats else "It is listing its files."
    lines = wrapped(state, width, _NOTE_INDENT)
    if files := sorted(job.stats.files for job in loader.jobs if job.stats):
        others = f", mixed with {len(files) - 1:,} more" if len(files) > 1 else ""
        lines.insert(0, _clipped(_NOTE_INDENT + printable(files[0]) + others, width))
    return lines


def _hosts(hosts: Sequence[HostReport], most: int, width: int) -> list[str]:
    if not most:
        return []
    rows = [
        [
            host.label or host.name,
            f"{host.workers:,}",
            f"{host.busy_workers:,.1f}",
            _short(host.tasks_per_second),
            _short(host.tasks),
            _state(host),
        ]
        for host in hosts[:most]
    ]
    head, *table = _table(["HOST", "WORKERS", "BUSY", "TASKS/S", "TASKS", "STATE"], rows, width)
    lines = ["", head]
    for host, row in zip(hosts, table, strict=False):
        notes = [f"It could not serve a job: {problem.message}" for problem in host.problems[-1:]]
        if host.longest_task_seconds >= _NOTABLE_SECONDS:
            notes.append(f"A task has been running for {_duration(host.longest_task_seconds)}.")
        lines += [row, *(line for note in notes for line in wrapped(note, width, _NOTE_INDENT))]
    if others := hosts[most:]:
        workers = counted(sum(host.workers for host in others), "worker")
        lines.append(f"and {counted(len(others), 'more host')}, with {workers}")
    return lines


def _state(host: HostReport) -> str:
    if host.draining or not host.workers:
        return "draining" if host.draining else "no workers"
    return "stuck" if host.stuck_workers else "failing" if host.problems else "serving"


def _table(titles: list[str], rows: list[list[str]], width: int) -> list[str]:
    """Aligns a table. The first column is text from peers, and is shortened to fit the width."""
    names = [printable(row[0]) for row in (titles, *rows)]
    sizes = [max(5, *map(len, column)) for column in zip(titles, *rows, strict=True)][1:]
    rests = [
        "".join(cell.rjust(size + 2) for cell, size in zip(row[1:], sizes, strict=True))
        for row in (titles, *rows)
    ]
    room = min(max(map(_cells, names)), max(_LEAST_NAME, width - len(rests[0])))
    names = [_clipped(_DOMAIN.sub("", n) if _cells(n) > room else n, room) for n in names]
    return [
        name + " " * (room - _cells(name)) + rest for name, rest in zip(names, rests, strict=True)
    ]


def _short(number: float) -> str:
    """Formats a number with at most three digits, such as 1.25M."""
    if number >= 999.5:
        return tqdm.format_sizeof(number)
    return f"{number:.0f}" if number >= 9.95 else f"{round(number, 1):g}"


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=int(min(seconds, 10**9))))


def _cells(text: str) -> int:
    """Returns an upper bound on the terminal columns that `text` takes."""
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)


def _clipped(text: str, width: int) -> str:
    """Shortens text by cutting its middle, as names and paths differ most at their ends."""
    if _cells(text) <= width:
        return text
    for kept in range(min(len(text), width - len(_CUT)), 0, -1):
        cut = text[: kept // 2] + _CUT + text[kept // 2 - kept :]
        if _cells(cut) <= width:
            return cut
    return _CUT[: max(width, 0)]
