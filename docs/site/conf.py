"""Sphinx's settings for the manual as a site, which `make docs` builds."""

import shutil
import sys
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx

from shardline_loader import VERSION

sys.path.append(str(Path(__file__).parent))

project, release = "Shardline", VERSION
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "reference_check"]

root_doc = "README"
include_patterns = ["*.md", "docs/*.md", "examples/*.md", "docs/site/api/*.rst"]
exclude_patterns = [".*", "build", "data"]  # large folders, which would only slow the search
myst_heading_anchors = 6  # as GitHub makes them
smartquotes = False  # it would turn the -- of an option into a dash

default_role = "literal"  # docstrings mark code with single backticks
autodoc_default_options = {
    "members": True,
    "inherited-members": "BaseException, _MockObject",
    "special-members": "__enter__, __getitem__, __iter__, __len__",
}
autodoc_member_order = "bysource"
autodoc_mock_imports = ["accelerate", "torch", "transformers"]
autodoc_typehints = "none"  # they name private types
napoleon_use_ivar = True
napoleon_use_param = False  # which would repeat the text of "a, b: ..." for each name
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"{project} {release}"
html_copy_source = False
html_show_copyright = False


def _add_navigation(app: Sphinx, page: str, source: list[str]) -> None:
    if page == root_doc:
        source[0] += "\n" + Path(app.confdir, "navigation.md").read_text()


def _drop_file_list(_: Sphinx, kind: str, name: str, *rest: Any) -> None:
    """These packages' docstrings list their source files, which users don't need."""
    if kind == "module" and name in ("shardline.hf", "shardline.ray", "shardline.tf1"):
        lines = rest[-1]
        del lines[1:]


def _add_index(app: Sphinx, error: Exception | None) -> None:
    if not error:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app: Sphinx) -> None:
    app.connect("source-read", _add_navigation)
    app.connect("autodoc-process-docstring", _drop_file_list)
    app.connect("build-finished", _add_index)
