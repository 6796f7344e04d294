"""What `import shardline` costs a training script, and which way the packages import."""

import ast
from pathlib import Path

import pytest

from support import write_numbered
from support.imports import imported_by

FRAMEWORKS = {"torch", "jax", "lightning", "tensorflow"}


def test_import_loads_no_framework_and_nothing_of_the_commands():
    unwanted = FRAMEWORKS | {"click", "tqdm", "google.protobuf"}
    assert not imported_by("import shardline") & unwanted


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
    (package,) = (path.parent for path in Path(__file__).parents[2].glob(f"{folder}/*/__init__.py"))
    paths, imported = package.rglob("*.py"), set()
    for node in (node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))):
        if isinstance(node, ast.Import):
            imported |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            imported.add(node.module.partition(".")[0])
    assert {name for name in imported if name.startswith("shardline")} - {package.name} == allowed
