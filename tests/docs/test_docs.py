"""The manual's examples run, its links lead somewhere, and its headline figures agree."""

import json
import re
import shlex
from functools import partial
from pathlib import Path

import fsspec
import pytest

import shardline as sl
from support import manual
from support.commands import run
from support.inference import picture
from support.manual import CODE, ELSEWHERE, PAGES, ROOT, anchor_of, examples, run_examples, text_of
from support.tf1 import no_runner_left  # noqa: F401


def readme_shards():
    with sl.Writer("data/train") as writer:
        for label in range(100):
            writer.write({"image_raw": bytes(784), "label": label})


def tfds_folder():
    (folder := Path("tensorflow_datasets/mnist/3.0.1")).mkdir(parents=True)
    info = {"name": "mnist", "splits": [{"name": "train", "shardLengths": ["1"]}]}
    (folder / "dataset_info.json").write_text(json.dumps(info))


def remote_shards():
    readme_shards()
    bucket = f"memory://{Path.cwd()}"
    for shard in Path("data").iterdir():
        fsspec.filesystem("memory").pipe(f"{bucket}/{shard}", shard.read_bytes())
    return {"s3://bucket": bucket}


def text_shards():
    with sl.Writer("data/text") as writer:
        for number in range(300):
            writer.write({"text": "word " * (number % 50)})
    code = {"tokens": [[1] * number for number in range(1, 100)]}
    sl.save(sl.Dataset.from_arrays(code, outputs={"tokens": sl.VarLen("int32")}), "tokenized/code")


def episode_shards():
    frames = [picture()] * 8
    steps = {"steps/action": [0.5, 1.5] * 28, "steps/language_instruction": ["lift"] * 8}
    for path, episode in {
        "bridge_dataset/train": steps | {"steps/observation/image_0": frames},
        "my_robot/train": steps | {"steps/observation/wrist": frames},
        "videos/train": {"video": frames},
    }.items():
        with sl.Writer(path) as writer:
            for _ in range(20):
                writer.write(episode)


# Makes the files that a page's examples read, by default with readme_shards. The function may
# return replacements for the page's placeholders.
GIVEN = {
    "docs/caching.md": remote_shards,
    "docs/language-models.md": text_shards,
    "docs/robotics.md": episode_shards,
    "docs/storage.md": remote_shards,
    "docs/tfds.md": tfds_folder,
}
# Patterns for whole lines that the examples print.
PRINTED = {
    "README.md": [r"\(100, 28, 28\) \(100,\)"],
    "docs/caching.md": [r"[1-9][\d,]+ bytes from the cache, [\d,]+ downloaded"],
    "docs/concepts.md": [r"\[32, 32, 32, 4\]"],
    "docs/features.md": [r"\(4, 7\) \[3 1\]", r"\(2, 8000, 1\)", r"\[\[1\], \[\], \[2, 3\]\]"],
    "docs/files.md": [r"10\n10\n10\n10"],
    "docs/images.md": [r"\(48, 64, 3\)"],
    "docs/language-models.md": [
        r"\(8, 2048\) \(8, 2048\)",
        re.escape(examples("docs/language-models.md", "text")[0].strip()),
        r"\['tokens', 'segment_ids', 'positions'\]\nint64\n[123]",
    ],
    "docs/migrating.md": ["done"],
    "docs/robotics.md": [
        r"\(32, 2, 224, 224, 3\) \(32, 4, 7\)",
        re.escape(examples("docs/robotics.md", "text")[0].strip()),
        r"\[2[345] +[789]\]",
        r"\(8, 4, 112, 112, 3\)",
    ],
    "docs/saving.md": [r"2 \(2, 5\)"],
    "docs/sources.md": [r"\(3, 32, 32\)", r"\{'label': \['cat', 'dog'\]\}"],
    "docs/statistics.md": [r"60 \[ ?9\.5 +1\. *\]"],
    "docs/storage.md": [r"\(32,\)"],
    "docs/subsets.md": ["100 7", "2", r"\[90 91 92 93\]"],
    "docs/transforms.md": [r"\[7\d 2\d\]"],
}
HERE = sorted({*GIVEN, *PRINTED, *filter(examples, PAGES)} - set(ELSEWHERE))


@pytest.mark.parametrize("page", HERE)
def test_examples(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(sl, "Loader", partial(sl.Loader, workers=0))
    changes = GIVEN.get(page, readme_shards)()
    run_examples(page, changes)
    printed = capsys.readouterr().out
    for lines in PRINTED.get(page, []):
        assert re.search(f"^{lines}$", printed, re.MULTILINE), printed


# The pages whose commands have tests of their own, in tests/cli and tests/service.
COMMANDS_ELSEWHERE = "README.md", "docs/command-line.md", "docs/deployment.md"
COMMANDS = [
    line
    for page in PAGES
    if page not in COMMANDS_ELSEWHERE
    for line in "".join(examples(page, "sh")).splitlines()
    if line.startswith("shardline ")
]


@pytest.mark.parametrize("line", COMMANDS)
def test_commands(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ((placeholder, bucket),) = remote_shards().items()
    assert run(*shlex.split(line.replace(placeholder, bucket), comments=True)[1:]).stdout


@pytest.mark.parametrize(("part", "file"), ELSEWHERE.items())
def test_the_other_examples_have_a_test(part, file):
    assert examples(part)
    assert re.search(rf'run_examples\(\s*"{part}"', text_of(f"tests/{file}"))


@pytest.mark.parametrize("page", PAGES)
def test_no_python_hides_under_another_label(page):
    labels = {label for label, _ in CODE.findall(text_of(page))} - {"python"}
    assert [label for label in labels if not label or "py" in label.lower()] == []


def test_each_example_belongs_to_one_part(monkeypatch):
    page = "# A\n```python\n1\n```\n## B\n- b\n  ```python\n  2\n  ```\n## C\n```python\n3\n```\n"
    monkeypatch.setattr(manual, "text_of", lambda _: page)
    monkeypatch.setitem(ELSEWHERE, "page#c", "test_c.py")
    assert (examples("page"), examples("page#c")) == (["1\n", "2\n"], ["3\n"])


def prose_of(page):
    return CODE.sub("", text_of(page))


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose_of(target), re.MULTILINE)
            assert anchor in map(anchor_of, headings), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((.*?)\)", text_of("README.md"), re.MULTILINE)
    assert sorted(listed) == sorted(PAGES[1:])


def first_table(text):
    """The rows of the first Markdown table in `text`, as dicts."""
    lines = re.search(r"(^\|.*\n)+", text, re.MULTILINE)[0].splitlines()
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return [dict(zip(header, row, strict=True)) for row in rows]


def test_the_readme_has_the_published_leads_over_tf_data():
    published = first_table(text_of("docs/performance.md").partition("benchmark:start")[2])
    leads = {
        row["Workload"]: float(lead[1])
        for row in published
        if (lead := re.search(r"\(([\d.]+)x\)", row["tf.data"]))
    }
    (row,) = first_table(text_of("README.md").partition("## Speed")[2])
    quoted = {name.replace(" as ", "-"): float(lead.rstrip("x")) for name, lead in row.items()}
    assert quoted == pytest.approx(leads, abs=0.0501)  # it rounds to one decimal
