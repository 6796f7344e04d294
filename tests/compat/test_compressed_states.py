"""States of every version keep their batches, whichever indexes and checkpoints exist by then.

If one of these fails, restore the order. Don't record the runs again.
"""

import json
import shutil

import pytest

import shardline as sl
from support import compressed_runs, s3
from support.compressed import as_new_process
from support.jobs import contents
from support.recorded_runs import FILES, following, loaders

running = s3.running

RECORDED = {
    version: json.loads(FILES.with_name(f"version-{version}-compressed.json").read_text())
    for version in (1, 2, 3)
}


def runs_with(indexes, server):
    shutil.rmtree(server.root / "bucket")
    compressed_runs.lay_out(server.root)
    if indexes != "no indexes":
        compressed_runs.index(server.root)
    if indexes == "older indexes":
        for path in list(server.root.rglob("*.checkpoints.index")):
            path.unlink()
    as_new_process()
    return compressed_runs.runs(server)


@pytest.mark.parametrize(
    ("version", "indexes"),
    [
        (1, "checkpoints"),
        (2, "checkpoints"),
        (3, "checkpoints"),
        (3, "older indexes"),
        (3, "no indexes"),
    ],
)
@pytest.mark.parametrize("name", RECORDED[1])
def test_a_state_keeps_its_batches_also_when_saved_again(running, name, version, indexes):
    run, example = runs_with(indexes, running)[name], RECORDED[version][name]
    assert {state["version"] for state in example["states"]} == {version}
    assert following(run, example["states"]) == example["following"]
    again = [rank.state_dict() for rank in loaders(run, run.ranks, example["states"])]
    assert following(run, again) == example["following"]


def test_the_examples_say_ranges_for_two_different_orders():
    for name in RECORDED[1]:
        first, second, third = (RECORDED[version][name] for version in (1, 2, 3))
        states = first["states"][0], contents(second["states"][0]), contents(third["states"][0])
        assert all("ranges" in state["parts"][0]["access"] for state in states)
        assert first["following"] == second["following"] != third["following"]


def test_only_a_new_state_fits_urls_that_were_signed_again(running):
    runs_with("checkpoints", running)
    run = compressed_runs.runs(running, "the-second")["signed"]
    assert following(run, RECORDED[3]["signed"]["states"]) == RECORDED[3]["signed"]["following"]
    with pytest.raises(sl.Error, match="the state is for another loader: the data"):
        loaders(run, 1, RECORDED[2]["signed"]["states"])
