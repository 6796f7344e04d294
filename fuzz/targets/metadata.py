"""Fuzzes the JSON that describes a dataset: it gives specs that can parse, or raises `sl.Error`.

An input is a byte that picks a document, and then edits to it. The documents are the specs that
`sl.save` stores, a TFDS folder's two files, and Hugging Face's features in a Parquet schema.
"""

import json
import random
import tempfile
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

import shardline as sl
from shardline_workers.chunk import TooLarge
from shardline_workers.features import PaddedRaw
from shardline_workers.inference import saved_features, spec_json
from shardline_workers.sources.parquet import columns
from shardline_workers.sources.tfds import folder, schema
from support.tfds import node, prepare

from ..inputs import edited_json, parsed_column

MAX_INPUT_BYTES = 9
COVERED = [saved_features, spec_json, columns, folder, schema]
VALUES = [
    *(
        -1,
        0,
        1,
        2,
        3,
        2**31,
        2**63,
        10**30,
        1.5,
        1e300,
        None,
        True,
        False,
        "-1",
        "2",
        "",
        "x",
        "\0",
    ),
    *([], {}, [None], [-1], [0], [2, 3], [None, None], [2**40, 2**40], [[1]], ["a"], [{}]),
    *(
        "bool",
        "uint8",
        "int64",
        "float32",
        "bfloat16",
        "complex64",
        "str",
        "string",
        "bytes",
        "zlib",
    ),
    *(
        "Fixed",
        "VarLen",
        "Raw",
        "Steps",
        "Tensor",
        "Image",
        "Audio",
        "Sequence",
        "Dataset",
        "Video",
    ),
    *("array_record", "{SPLIT}/{SHARD_INDEX}", "x" * 300 + "/y", {"bytes": "00"}, {"float": "nan"}),
    {"type": "Fixed", "dtype": "int64"},
]

SPECS = [
    sl.Fixed("float32", (2,), default=0.5),
    sl.VarLen("bytes", pad=b"", length=3, side="left"),
    sl.Raw("uint8", (2, 2)),
    sl.Tensor("float16", (None, None), pad=0),
    sl.Steps(sl.VarLen("str")),
    PaddedRaw("float64", (None,), padding=sl.VarLen("float64", pad=0)),
]
SAVED = {"format": saved_features.FORMAT, "version": saved_features.VERSION, "shards": [[1, 2]]}

TFDS = prepare(Path(tempfile.mkdtemp()), {"train": [[{"x": 1}]]}, features={"type": "Text"})
SPLIT = {"name": "train", "shardLengths": ["1"], "numShards": 1, "filepathTemplate": ""}
INFO = {"name": "toy", "splits": [SPLIT], "fileFormat": "tfrecord", "alternativeFileFormats": []}

FILE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
ARROW = pa.schema(
    [("a", pa.int64()), ("b", pa.list_(pa.list_(pa.float32()))), ("c", FILE), ("d", pa.list_(FILE))]
)
DECLARED = {
    "a": {"_type": "ClassLabel", "names": ["cat", "dog"]},
    "b": {"_type": "Array2D", "shape": [2, 3]},
    "c": {"_type": "Image"},
    "d": {"_type": "Sequence", "feature": {"_type": "Audio"}},
}


def saved_specs(document):
    return saved_features._decode("saved", json.dumps(document).encode())[0].values()


def tfds_specs(document):
    (TFDS / folder.INFO).write_text(json.dumps(INFO))
    (TFDS / folder.FEATURES).write_text(json.dumps(document))
    return filter(None, schema.declared(folder.find(str(TFDS))).values())


def tfds_shards(document):
    (TFDS / folder.INFO).write_text(json.dumps(document))
    if found := folder.find(str(TFDS)):
        assert all(Path(path).is_relative_to(TFDS) for path in found.present(None)[0])
    return []


def parquet_specs(document):
    described = ARROW.with_metadata({"huggingface": json.dumps(document)})
    leaves = list(columns._all_leaves(described))
    assert len(leaves) == 6, "the metadata must neither add nor hide a column"
    return [leaf.spec() for leaf in leaves]


def tfds_features(form):
    tensor = node(form, "Tensor", shape=[None, 2], dtype="float32", encoding="none", optional=False)
    audio = node(form, "Audio", shape=[None], dtype="int64", sampleRate="8000", lazyDecode=True)
    label = node(form, "Tensor", shape=[], dtype="int64", optional=True)
    yield node(form, "Sequence", feature=node(form, "Dataset", feature=label, length=2), length=2)
    yield from (tensor, audio, node(form, "Translation", languages=["de", "en"]))
    yield from (node(form, kind, shape=[2, 2, 3], dtype="uint8") for kind in ("Image", "Video"))


DOCUMENTS = [
    (tfds_shards, INFO),
    (parquet_specs, {"info": {"features": DECLARED}}),
    *((saved_specs, SAVED | {"features": [["x", spec_json.encode(spec)]]}) for spec in SPECS),
    *(
        (tfds_specs, node(form, "FeaturesDict", features={"x": feature}))
        for form in ("old", "middle", "new")
        for feature in tfds_features(form)
    ),
]


def seeds():
    rng = random.Random(0)
    for number, (read, document) in enumerate(DOCUMENTS):
        read(document)  # raises if the document is no good start
        yield from (bytes([number]) + rng.randbytes(2 * edits) for edits in (0, 1, 2))


def check(data):
    read, document = DOCUMENTS[int.from_bytes(data[:1]) % len(DOCUMENTS)]
    with suppress(sl.Error, TooLarge):
        for spec in read(edited_json(document, data[1:], VALUES)):
            parsed_column([b""], spec)
