"""The examples of docs/hugging-face.md, and those in the docstrings of shardline.hf."""

import numpy as np
import pytest

import shardline as sl
from shardline import hf
from support.docstrings import run_docstring
from support.manual import run_examples


@pytest.mark.parametrize("name", ["Trainer", "causal_lm"])
def test_the_docstring(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert name in hf.__all__ and "Args:" in getattr(hf, name).__doc__
    assert run_docstring(getattr(hf, name))


def test_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for split, count in {"train": 40, "validation": 5}.items():
        with sl.Writer(f"data/{split}") as writer:
            for number in range(count):
                writer.write({"tokens": np.arange(2 + number % 5)})
    smaller = {"n_embd=128": "n_embd=8, vocab_size=16", "length=1024": "length=16"}
    found = run_examples("docs/hugging-face.md", smaller)  # 160 tokens are 5 batches
    log = found["trainer"].state.log_history
    assert [one["step"] for one in log if "eval_loss" in one] == [5, 10]
    assert found["loss"].isfinite()
