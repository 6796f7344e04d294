"""Puts the tables and the chart into the docs."""

import re
from pathlib import Path

from benchmarks import chart, report
from benchmarks.errors import BenchmarkError
from benchmarks.figures import Results
from benchmarks.launch import REPOSITORY
from benchmarks.output import progress

PAGE = REPOSITORY / "docs" / "performance.md"
CHART_NAME = "speed.svg"
START, END = "<!-- benchmark:start -->", "<!-- benchmark:end -->"


def surroundings(page: Path) -> tuple[str, str]:
    """Returns the page's text before and after the generated part, markers included."""
    text = page.read_text("utf-8") if page.exists() else ""
    parts = re.fullmatch(f"(.*?^{START}\n).*?(^{END}$.*)", text, re.DOTALL | re.MULTILINE)
    if parts is None:
        raise BenchmarkError(f"{page} needs a line {START} and, after it, a line {END}.")
    return parts[1], parts[2]


def publish(results: Results, page: Path) -> None:
    before, after = surroundings(page)
    chart.draw(results, page.with_name(CHART_NAME))
    picture = f"![Records per second of each loader on each workload]({CHART_NAME})"
    page.write_text(f"{before}\n{picture}\n\n{report.as_markdown(results)}\n\n{after}", "utf-8")
    progress(f"Published to {page} and {CHART_NAME} beside it")
