"""examples/torchrun_gpt.py learns, keeps documents apart, and resumes on other ranks."""

import json
import re
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch
from launching import SCRIPTS, on_loopback, torchrun
from torch_threads import one_thread  # noqa: F401

import shardline as sl
from support.examples import EXAMPLES, run
from torchrun_gpt import END, GPT, sums

LENGTH = 48
SMALL = f"--length={LENGTH}", "--batch-size=4", "--workers=0"


@pytest.fixture
def as_only_rank(tmp_path, monkeypatch):
    """Runs the example in this process."""
    monkeypatch.chdir(tmp_path)
    ranks = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1"}

    def start(*arguments):
        with monkeypatch.context() as patch:
            for name, value in (on_loopback() | ranks | {"TORCHELASTIC_RUN_ID": "0"}).items():
                patch.setenv(name, value)
            return run("torchrun_gpt", *arguments, *SMALL)

    return start


def losses(output):
    return [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)]


def test_packed_rows_have_the_loss_of_their_documents_one_by_one():
    rng, model = np.random.default_rng(0), GPT(16)
    documents = [rng.integers(END + 1, size=size) for size in (5, 1, 9, 16, 3, 7, 2)]
    tokens = sl.Ragged(np.concatenate(documents), np.cumsum([0, *map(len, documents)]))
    dataset = sl.Dataset.from_arrays({"tokens": tokens}, transform=sl.Pack("tokens", 16))
    (batch,) = sl.Loader(dataset, 8, workers=0, device="cpu")
    assert batch["segment_ids"].min() == 0 and batch["segment_ids"].max() > 1

    total = 0
    for document in documents:  # a token at a time, so that the model can't see its answer
        for size in range(1, len(document)):
            x = model.tokens(torch.tensor(document[:size])) + model.positions(torch.arange(size))
            for block in model.blocks:
                x = block(x[None], torch.ones(1, size, size, dtype=bool).tril())[0]
            total -= model.head(x[-1]).log_softmax(0)[document[size]].item()
    assert model(batch).item() == pytest.approx(total / sum(tokens.lengths - 1), rel=1e-5)


def test_a_restart_on_generated_texts_ends_as_an_unbroken_run(as_only_rank, tmp_path):
    unbroken = losses(as_only_rank("unbroken", "--steps=12", "--save-every=4"))
    before = losses(as_only_rank("broken", "--steps=4"))
    (tmp_path / "broken/checkpoints/8").mkdir()  # as a kill within a save leaves it
    after = losses(as_only_rank("broken", "--steps=12", "--save-every=4"))
    assert before + after == unbroken and len(unbroken) == 3
    assert [path.name for path in (tmp_path / "broken/checkpoints").iterdir()] == ["12"]


def test_texts_of_one_name_are_refused(tmp_path):
    (text := tmp_path / "a.txt").write_text("a")
    assert "must differ" in run("torchrun_gpt", tmp_path, *["--text", text, 1] * 2, fails=True)


def take_recorded_rows(folder):
    rows = Counter()
    for path in folder.glob("rows-*.jsonl"):
        lines = map(json.loads, path.read_text().splitlines())
        rows.update((source, tuple(tokens)) for source, tokens in lines)
        path.unlink()
    return rows


def first_epoch(folder, weights):
    """Each dataset's rows in its first epoch, as one rank gets them without a restart."""
    pack = sl.Pack("tokens", LENGTH, split=True)
    datasets = [sl.Dataset(folder / name / "tokens", transform=pack) for name in weights]
    mix = sl.Mix(list(zip(datasets, weights.values(), strict=True)))
    batch = next(iter(sl.Loader(mix, 1000, shuffle=10_000, repeat=True, workers=0)))
    return {
        (source, tuple(row))
        for source, dataset in enumerate(datasets)
        for row in batch["tokens"][batch["_source"] == source][: len(list(dataset))].tolist()
    }


@pytest.mark.timeout(240)
def test_two_ranks_learn_and_three_go_on_with_each_row_once(tmp_path):
    documents = [f"{number}: {text}\n" for number, text in enumerate(islice(sums(), 300))]
    (tmp_path / "a.txt").write_text("\n".join(documents[:220]))
    (tmp_path / "b.txt").write_text("\n \n".join(documents[220:]))
    texts = "--text", "a.txt", 3, "--text", "b.txt", 1
    job = SCRIPTS / "record_rows.py", EXAMPLES / "torchrun_gpt.py", "job", *texts, *SMALL

    code, first = torchrun(*job, "--steps=11", "--save-every=2", cwd=tmp_path)
    assert code == 0, first
    before = take_recorded_rows(tmp_path)
    code, second = torchrun(*job, "--steps=30", "--save-every=2", cwd=tmp_path, ranks=3)
    assert code == 0 and "after step 11, with a world size of 3" in second, second
    after = take_recorded_rows(tmp_path)

    assert losses(first)[0] - 1 > losses(second)[0] > losses(second)[-1]
    assert (before.total(), after.total()) == (11 * 2 * 4, 19 * 3 * 4)
    # The second run passes the end of the first epoch. The next epoch packs other rows.
    expected = first_epoch(tmp_path / "job/shards", {"a.txt": 3, "b.txt": 1})
    assert before.keys() < expected
    assert {row: (before + after)[row] for row in expected} == dict.fromkeys(expected, 1)
    tokens = Counter(token for _, row in expected for token in row if token)
    assert tokens == Counter("".join(documents).encode()) + Counter({END: len(documents)})
