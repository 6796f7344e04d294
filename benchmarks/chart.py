"""Draws the rates as bars: a panel for each workload, each on a scale of its own."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.contenders import SHARDLINE
from benchmarks.figures import Results, Series
from benchmarks.report import rate_and_lead

# The background is the page's, so these are mid-tones, which stand out from white and from black.
_INK, _OURS, _THEIRS = "#737b85", "#2f81f7", "#8c959f"
_STYLE = {
    "font.size": 10,
    "text.color": _INK,
    "ytick.color": _INK,
    # With a fixed salt and no date, the same figures give the same file.
    "svg.hashsalt": "shardline",
}
_COLUMNS = 2
_WIDTH_INCHES, _BAR_INCHES, _TITLE_INCHES = 9.0, 0.24, 0.45
# The longest bar leaves the rest of its panel to its label.
_LONGEST_BAR = 0.7


def draw(results: Results, path: Path) -> None:
    rows = -(-len(results) // _COLUMNS)
    bars = max(map(len, results.values()))
    height = rows * (bars * _BAR_INCHES + _TITLE_INCHES) + _TITLE_INCHES
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(_WIDTH_INCHES, height), layout="constrained")
        figure.suptitle("Records per second, with Shardline's lead in brackets")
        for number, (workload, timed) in enumerate(results.items(), start=1):
            _panel(figure.add_subplot(rows, _COLUMNS, number), workload, timed, bars)
        figure.savefig(path, transparent=True, metadata={"Date": None})


def _panel(axes: Axes, workload: str, timed: Mapping[str, Series], slots: int) -> None:
    rates = [series.records_per_s for series in timed.values()]
    colours = [_OURS if name == SHARDLINE.name else _THEIRS for name in timed]
    bars = axes.barh(list(timed), rates, height=0.7, color=colours)
    axes.bar_label(bars, [rate_and_lead(*pair) for pair in timed.items()], padding=4)
    axes.set_title(workload, loc="left", fontweight="bold", fontsize=11)
    axes.set(xlim=(0, max(rates) / _LONGEST_BAR), ylim=(slots - 0.5, -0.5), xticks=[])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
