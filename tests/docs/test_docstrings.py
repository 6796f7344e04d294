"""help() on a public name says what each argument is, and shows an example that runs."""

import inspect
import re

import pytest

import shardline
from support.docstrings import public_definitions, run_docstring
from support.tf1 import no_runner_left  # noqa: F401

DEFINITIONS = {f"{module.__name__}.{name}": one for module, name, one in public_definitions()}
MEMBERS = {
    f"{name}.{member}": getattr(kind, member)
    for name, kind in DEFINITIONS.items()
    if inspect.isclass(kind) and not issubclass(kind, Exception)
    for member in dir(kind)
    if not member.startswith("_")
    if inspect.isroutine(found := getattr(kind, member)) or isinstance(found, property)
}
WITH_EXAMPLES = DEFINITIONS | {
    name: one for name, one in MEMBERS.items() if ".from_" in name or ">>> " in inspect.getdoc(one)
}
WITH_EXAMPLES |= {module.__name__: module for module in (shardline, shardline.ops)}
NEED_FRAMEWORKS = ("shardline.to_torch", "shardline.ray.Service")  # tests/frameworks runs these


@pytest.mark.parametrize("name", DEFINITIONS | MEMBERS)
def test_each_argument_is_documented(name):
    found = (DEFINITIONS | MEMBERS)[name]
    text = inspect.getdoc(found)
    assert text and not text.startswith(f"{name.rpartition('.')[2]}(")  # a dataclass's default
    if isinstance(found, property) or (inspect.isclass(found) and issubclass(found, Exception)):
        return
    entries = re.findall(r"^    ([\w, *]+):", text.partition("Args:\n")[2], re.MULTILINE)
    documented = set(re.findall(r"\w+", " ".join(entries)))
    assert set(inspect.signature(found).parameters) - {"self"} <= documented


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_example_runs(name, tmp_path, monkeypatch):
    assert ">>> " in WITH_EXAMPLES[name].__doc__
    if name not in NEED_FRAMEWORKS:
        monkeypatch.chdir(tmp_path)
        assert run_docstring(WITH_EXAMPLES[name])
