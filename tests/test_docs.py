"""The manual's examples run, and its links lead somewhere."""

import json
import re
from functools import partial
from pathlib import Path

import pytest

import shardline as sl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a page's examples one after another. Returns what they print, and their variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(sl, "Loader", partial(sl.Loader, workers=0))

    def run(page):
        blocks, names = CODE.findall((ROOT / page).read_text()), {}
        exec("".join(code for language, code in blocks if language == "python"), names)
        return capsys.readouterr().out, names

    return run


def test_the_readme(run):
    with sl.Writer("data/train") as writer:
        for label in range(100):
            writer.write({"image_raw": bytes(784), "label": label})
    assert run("README.md")[0] == "(100, 28, 28) (100,)\n" * 10


def test_data_and_features(run):
    (folder := Path("tensorflow_datasets/mnist/3.0.1")).mkdir(parents=True)
    info = {"name": "mnist", "splits": [{"name": "train", "shardLengths": ["1"]}]}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    printed, _ = run("docs/data.md")
    for promised in ("(3, 32, 32)", "{'label': ['cat', 'dog']}", "(4, 7) [3 1]"):
        assert promised in printed.splitlines()


def test_transforms(run):
    printed, _ = run("docs/transforms.md")
    assert re.search(r"^\[7\d 2\d\]$", printed, re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", CODE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", CODE.sub("", page.read_text()))
    for path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"^\| \[.*?\]\((.*?)\)", PAGES[0].read_text(), re.MULTILINE))
    assert listed == {str(page.relative_to(ROOT)) for page in PAGES[1:]}
