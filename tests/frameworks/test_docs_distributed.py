"""The examples of docs/distributed.md."""

import torch

from support import batches, ids, write_numbered
from support.manual import run_examples

ROWS = 200


def test_the_examples_resume_and_give_tensors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for shard in write_numbered(tmp_path / "data", [ROWS]).iterdir():
        shard.rename("data/train-0")
    seen = []
    # The "meta" device stands in for a GPU.
    run_examples(
        "docs/distributed.md", {"...": "seen.append(batch)", '"cuda"': '"meta"'}, seen=seen
    )

    on_cpu = [batch for batch in seen if not torch.is_tensor(batch["id"])]
    first_epoch = ids(batches("data", 32, shuffle=True))
    opening, resumed = ids(on_cpu)[:ROWS], ids(on_cpu)[ROWS:]
    assert opening == resumed[:ROWS] == first_epoch
    assert sorted(resumed[ROWS:]) == list(range(ROWS))
    moved = seen[len(on_cpu) :]
    assert sum(len(batch["id"]) for batch in moved) == ROWS
    assert {batch["id"].device.type for batch in moved} == {"meta"}
