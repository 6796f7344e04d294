"""A Sphinx extension that fails the build if the HTML lacks a name of tests/compat/public.txt."""

import html
import re

from sphinx.application import Sphinx
from sphinx.util.logging import getLogger

# Where the reference has the classes that users get, and never name.
_RESULTS = {
    "shardline.inspect().shards[0].": "shardline_workers.inference.summary.ShardSummary.",
    "shardline.inspect().": "shardline_workers.inference.summary.Summary.",
}
_ENTRY = re.compile(r'id="(?:module-)?(shardline[\w.]*)"')

_log = getLogger(__name__)


def _check(app: Sphinx, error: Exception | None) -> None:
    if error:
        return
    pages = "".join(path.read_text("utf-8") for path in app.outdir.glob("docs/site/api/*.html"))
    _, *parts = _ENTRY.split(pages)
    entries = dict(zip(parts[::2], parts[1::2], strict=True))
    for line in (app.srcdir / "tests/compat/public.txt").read_text().splitlines():
        if line.startswith("shardline.") and not _is_shown(line, entries):
            _log.warning("the API reference lacks %s. Give it a docstring.", line)


def _is_shown(line: str, entries: dict[str, str]) -> bool:
    """A callable needs an entry with its arguments. An attribute may be described by its class."""
    for public, defined in _RESULTS.items():
        line = line.replace(public, defined)
    name, call, arguments = line.partition(" < ")[0].partition("(")
    if name not in entries:
        owner, _, attribute = name.rpartition(".")
        return not call and attribute in re.findall(r"\w+", _text(entries.get(owner, "")))
    signature = _text(entries[name].partition("</dt>")[0]).partition("(")[2]
    return not call or _parameters(signature) == _parameters(arguments)


def _text(markup: str) -> str:
    return html.unescape(re.sub(r"<[^>]*>", "", markup))


def _parameters(arguments: str) -> list[str]:
    return re.findall(r"(?:^|, )(\*|[a-z_]\w*)", arguments)


def setup(app: Sphinx) -> None:
    app.connect("build-finished", _check)
