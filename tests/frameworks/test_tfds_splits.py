"""`split=` gives the records that TensorFlow Datasets gives, in a folder that TFDS wrote.

TFDS runs in the Python that TENSORFLOW_PYTHON names.
"""

import json
from itertools import product

import pytest
from launching import needs_tensorflow, run_tensorflow

import shardline as sl
from support import batches, ids

pytestmark = needs_tensorflow

# Each split's records and shards. TFDS lists them in this order, which is not the sorted one.
SPLITS = {"train": (103, 5), "validation": (101, 3), "test": (10, 4), "extra-hard_1": (1, 1)}

WRITE_AND_READ = """
import json, sys
import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

gcs_utils._is_gcs_disabled = True
folder, splits, expressions = sys.argv[1], *map(json.loads, sys.argv[2:])


class Toy(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {"id": np.int64, "label": tfds.features.ClassLabel(names=["even", "odd"])}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, manager):
        return {
            name: self._generate_examples(1000 * number, records)
            for number, (name, (records, _)) in enumerate(splits.items())
        }

    def _generate_examples(self, first, records):
        for number in range(first, first + records):
            yield number, {"id": number, "label": number % 2}


# TFDS takes one number of shards for all splits, and otherwise goes by their bytes.
shards = dict(splits.values())
tfds.core.utils.shard_utils.ShardConfig.get_number_shards = (
    lambda self, total_size, num_examples, **_: shards[num_examples]
)
Toy(data_dir=folder).download_and_prepare(
    download_config=tfds.download.DownloadConfig(try_download_gcs=False)
)
builder = tfds.builder_from_directory(folder + "/toy/1.0.0")
in_order = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)


def read(expression):
    try:
        dataset = builder.as_dataset(split=expression, read_config=in_order)
    except (ValueError, NotImplementedError):
        return None
    return [number for batch in dataset.batch(512) for number in batch["id"].numpy().tolist()]


with open(folder + "/ids.json", "w") as file:
    json.dump({expression: read(expression) for expression in expressions}, file)
"""

ACCEPTED = [
    *SPLITS,
    # Percentages. Half of 103 and of 101, and 5%, 15% and 25% of 10, are ties.
    *(f"{name}[{part}]" for name in ("train", "validation") for part in (":50%", "50%:", "-50%:")),
    *(f"test[{percent}%:]" for percent in (0, 5, 15, 25, 35, -15, -25, -5, -100)),
    *("train[:100%]", "train[33%:67%]", "train[:-5%]", "train[-30%:-10%]", "extra-hard_1[:51%]"),
    *("train[:12.5%]", "train[.5%:99.5%]", "train[:7.%]", "train[-2.43%:]", "train[-0%:]"),
    # Numbers of records.
    *("train[:1]", "train[21:]", "train[20:42]", "train[:103]", "train[-103:]", "train[-1:]"),
    *("train[:-1]", "train[-50:-20]", "train[10:-10]", "train[-100:50]", "train[007:010]"),
    *("train[1_0:1_0_0]", "train[:1_0.2_5%]"),
    # The first unit holds for both ends.
    *("train[10:50%]", "train[10%:50]", "train[1:3shard]", "train[1%:4shard]", "train[1shard:3%]"),
    # Shards.
    *(f"train[{number}shard]" for number in (0, 2, 4, -1, -2, -5)),
    *(f"train[:{number}shard]" for number in (1, 5, 9, 0, -1, -4, -7)),
    *("train[2shard:]", "train[-2shard:]", "train[-9shard:]", "test[1shard:-1shard]"),
    *("train[2shard:0shard]", "train[-7shard]"),
    # Sums.
    *("train+test", "test+train", "test+test", "train[:95%]+validation", "train[:30]+train[20:50]"),
    *("test[-2:]+train[1shard]+test[-2:]", "train[50%:]+train[:50%]", "train[:0]+test"),
    *("train[5shard]+test", "train[90:10]+test", "all", "all+test[:3]", "test+all", "all+all"),
    *("train[:3] + test", "test\t+\nextra-hard_1", "test  +train[:2]"),
]
REFUSED = [
    *("", "absent", "Train", "absent[:5]", "test+absent", "test+", "+test", "test++test"),
    *(" test", "test ", "test [:5]", "test[ :5]", "test[1: 5]", "test[:5 %]", "test[:5] "),
    *("test[]", "test[:]", "test[5]", "test[50%]", "test[::2]", "test[1:5:2]", "test[:5][:2]"),
    *("test[:5", "test:5]", "[:5]", "test[a:b]", "test[:%]", "test[:-]", "test[:+5]", "test[:1e1]"),
    *("test[:2.5]", "test[:2.0]", "test[:1.5shard]", "test[:2shards]", "test[:1.2.3%]"),
    *("test[:_1]", "test[:1_]", "test[:1__0]", "test[:101%]", "test[-100.5%:]", "test[1%:200]"),
    *("test[:11]", "test[11:]", "test[-11:]", "test[:-11]", "test[11:5]", f"test[:{10**30}]"),
    *("train+test[:11]", "all[:50%]", "all[:5]", "test+all[0shard]"),
    # These have no records.
    *("test[:0]", "test[4:4]", "test[10:]", "test[:5%]", "test[:-5%]", "train[90:10]"),
    *("train[5shard]", "train[:-5shard]", "train[3shard:1shard]", "test[:0]+train[:0]"),
]
# Every pair of these ends, whether TFDS accepts it or not.
ENDS = ["", "-6shard", "-2shard", "0shard", "1shard", "4shard"]
PAIRS = [f"test[{start}:{stop}]" for start, stop in product(ENDS, repeat=2)]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """The dataset's folder, and each expression's ids in TFDS, or None where TFDS refuses it."""
    folder = tmp_path_factory.mktemp("tfds")
    arguments = map(json.dumps, (SPLITS, ACCEPTED + REFUSED + PAIRS))
    run_tensorflow("-c", WRITE_AND_READ, str(folder), *arguments)
    return folder / "toy", json.loads((folder / "ids.json").read_text())


def our_ids(folder, split, **arguments):
    try:
        return ids(batches(sl.Dataset(folder, split=split), 64, **arguments))
    except sl.Error:
        return None


def test_the_folder_has_the_shards_and_labels_that_were_asked_for(prepared):
    folder, _ = prepared
    for name, (records, shards) in SPLITS.items():
        summary = sl.inspect(folder, name)
        assert (summary.records, len(summary.shards)) == (records, shards)
    assert sl.Dataset(folder, split="train[:5%]+test").label_names == {"label": ["even", "odd"]}


@pytest.mark.parametrize("split", ACCEPTED)
def test_the_same_records_come_in_the_same_order(prepared, split):
    folder, theirs = prepared
    assert theirs[split]
    assert our_ids(folder, split) == theirs[split]
    assert len(sl.Dataset(folder, split=split)) == len(theirs[split])
    assert sl.inspect(folder, split).records == len(theirs[split])


@pytest.mark.parametrize("split", REFUSED)
def test_what_tfds_refuses_is_refused(prepared, split):
    folder, theirs = prepared
    assert theirs[split] is None
    assert our_ids(folder, split) is None


def test_every_pair_of_shard_bounds(prepared):
    folder, theirs = prepared
    assert {split: our_ids(folder, split) for split in PAIRS} == {s: theirs[s] for s in PAIRS}


def test_workers_give_the_same_records(prepared):
    folder, theirs = prepared
    split = "test[-2:]+train[1shard]+test[-2:]"
    assert our_ids(folder, split, workers=2) == theirs[split]
