"""A folder that TensorFlow Datasets wrote as ArrayRecord gives the rows that TFDS gives.

TFDS runs in the Python that TENSORFLOW_PYTHON names.
"""

import json

from launching import needs_tensorflow, run_tensorflow

import shardline as sl
from support import batches

pytestmark = needs_tensorflow

SPLITS = ["train", "test", "train[30%:70%]", "train[1shard]+test[-2:]"]

WRITE_AND_READ = """
import json, sys
import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

gcs_utils._is_gcs_disabled = True
folder, splits = sys.argv[1], json.loads(sys.argv[2])


class Toy(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "id": np.int64,
            "label": tfds.features.ClassLabel(names=["even", "odd"]),
            "image": tfds.features.Image(shape=(2, 3, 3)),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, manager):
        return {"train": self._generate_examples(0, 103), "test": self._generate_examples(200, 210)}

    def _generate_examples(self, start, stop):
        for number in range(start, stop):
            image = np.random.default_rng(number).integers(0, 256, (2, 3, 3), np.uint8)
            yield number, {"id": number, "label": number % 2, "image": image}


builder = Toy(data_dir=folder, file_format="array_record")
builder.download_and_prepare(
    download_config=tfds.download.DownloadConfig(try_download_gcs=False, num_shards=3)
)


def rows(split):
    source = builder.as_data_source(split=split)
    return [{k: np.asarray(v).tolist() for k, v in source[n].items()} for n in range(len(source))]


with open(folder + "/rows.json", "w") as file:
    json.dump({split: rows(split) for split in splits}, file)
"""


def test_the_same_rows_come_in_the_same_order(tmp_path):
    run_tensorflow("-c", WRITE_AND_READ, str(tmp_path), json.dumps(SPLITS))
    assert len(list(tmp_path.glob("toy/1.0.0/toy-train.array_record-*"))) == 3
    for split, expected in json.loads((tmp_path / "rows.json").read_text()).items():
        dataset = sl.Dataset(tmp_path / "toy", split=split)
        rows = [{name: own[0].tolist() for name, own in b.items()} for b in batches(dataset, 1)]
        assert rows == expected
        assert dataset.label_names == {"label": ["even", "odd"]}
