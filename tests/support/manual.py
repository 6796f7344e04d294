"""The manual's pages, and the helpers that run their examples."""

import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [
    "README.md",
    "examples/README.md",
    "CHANGELOG.md",
    "CONTRIBUTING.md",
    *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/*.md")),
]

# Pages, or their `##` sections, whose examples need a framework or a service, each with the test
# file that runs them. test_docs.py runs all the others.
ELSEWHERE = {
    "CHANGELOG.md#a-state-from-01-whose-shards-have-changed": "compat/test_changed_datasets.py",
    "CHANGELOG.md#a-state-from-01-whose-labels-have-changed": "compat/test_changed_datasets.py",
    "CHANGELOG.md#a-torchdistributedcheckpoint-from-01": "frameworks/test_torch_ranks.py",
    "CHANGELOG.md#an-orbax-checkpoint-from-01": "frameworks/test_jax_ranks.py",
    "docs/distributed.md": "frameworks/test_docs_distributed.py",
    "docs/hugging-face.md": "frameworks/test_hf_docs.py",
    "docs/deployment.md": "service/test_docs_deployment.py",
    "docs/deployment.md#on-a-ray-cluster": "frameworks/test_ray.py",
}

CODE = re.compile(r"^ *(?:```|~~~) *(\S*)[^\n]*\n(.*?)^ *(?:```|~~~)", re.DOTALL | re.MULTILINE)


def text_of(page):
    return (ROOT / page).read_text("utf-8")


def anchor_of(heading):
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


def examples(part, language="python"):
    """The code blocks of "PAGE#SECTION", or of "PAGE" without the sections in ELSEWHERE."""
    page, found = part.partition("#")[0], []
    for section in re.split(r"^## ", text_of(page), flags=re.MULTILINE):
        name = f"{page}#{anchor_of(section.splitlines()[0])}"
        if part == (name if name in ELSEWHERE else page):
            found += [textwrap.dedent(c) for kind, c in CODE.findall(section) if kind == language]
    return found


def adapted(code, changes):
    """Replaces the page's placeholders with the test's values. Each placeholder must occur."""
    assert [old for old in changes if old not in code] == []
    for old, new in changes.items():
        code = code.replace(old, str(new))
    return code


def run_examples(part, changes=None, **variables):
    """Runs the Python examples one after another, as one script. Returns its variables."""
    code = adapted("".join(examples(part)), changes or {})
    assert code, f"{part} has no example"
    variables["__name__"] = "__main__"
    exec(compile(code, f"<the examples of {part}>", "exec"), variables)
    return variables
