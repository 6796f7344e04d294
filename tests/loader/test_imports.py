"""What `import shardline` costs a training script, and which way the packages import."""

import ast
import subprocess
import sys
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from support import write_numbered
from support.imports import imported_by

ROOT = Path(__file__).parents[2]
SOURCES = [path for top in ("loader", "workers", "client") for path in (ROOT / top).rglob("*.py")]
FRAMEWORKS = {"torch", "jax", "lightning", "tensorflow", "transformers", "accelerate"}


def test_import_loads_no_framework_and_nothing_of_the_commands():
    unwanted = FRAMEWORKS | {"click", "tqdm", "google.protobuf"}
    assert not imported_by("import shardline") & unwanted


def test_hf_without_transformers_says_what_to_install():
    code = "import sys; sys.modules['transformers'] = None; import shardline.hf"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[hf]"' in result.stderr.splitlines()[-1]


def test_an_epoch_loads_no_framework(tmp_path):
    code = f"""
import shardline as sl
assert len(list(sl.Loader({str(write_numbered(tmp_path, [10]))!r}, 5, workers=0))) == 2
"""
    assert not imported_by(code) & FRAMEWORKS


@pytest.mark.parametrize(
    ("folder", "allowed"),
    [
        ("loader", set()),
        ("workers", {"shardline_loader"}),
        ("client", {"shardline_loader", "shardline_workers"}),
    ],
)
def test_each_package_imports_only_those_below_it(folder, allowed):
    (package,) = (path.parent for path in ROOT.glob(f"{folder}/*/__init__.py"))
    paths, imported = package.rglob("*.py"), set()
    for node in (node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))):
        if isinstance(node, ast.Import):
            imported |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            imported.add(node.module.partition(".")[0])
    assert {name for name in imported if name.startswith("shardline")} - {package.name} == allowed


def imports_of(path):
    """The absolute name of each module that it imports from."""
    package = path.relative_to(ROOT).parts[1:-1]
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            yield (*base, *filter(None, (node.module or "").split(".")))


def test_other_folders_are_imported_through_their_init():
    folders = {path.relative_to(ROOT).parts[1:-1] for path in SOURCES if path.stem == "__init__"}
    reaching = [
        (str(path.relative_to(ROOT)), ".".join(module))
        for path in SOURCES
        for module in imports_of(path)
        if len(parent := module[:-1]) > 1 and parent in folders
        if path.relative_to(ROOT).parts[1 : len(module)] != parent
    ]
    assert reaching == []


def test_folders_and_top_level_modules_have_no_import_loop():
    graph = defaultdict(set)
    for path in SOURCES:
        own = path.relative_to(ROOT).with_suffix("").parts[1:3]
        graph[own] |= {module[:2] for module in imports_of(path) if len(module) > 1} - {own}
    assert len(list(TopologicalSorter(graph).static_order())) > 30  # it raises at a loop


@pytest.mark.parametrize(
    "process", ["shardline_loader.broker.server", "shardline_workers.supervisor.monitor"]
)
def test_the_broker_and_the_supervisor_start_without_numpy(process):
    code = f"import sys, {process}; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
