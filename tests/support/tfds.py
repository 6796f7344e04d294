"""Makes folders in the layout of TensorFlow Datasets, without it."""

import json

from . import write_file

CONTENTS = {"FeaturesDict": "featuresDict", "ClassLabel": "classLabel", "Dataset": "sequence"}


def node(form, kind, **content):
    """A feature in one of the three forms of features.json."""
    name = f"tensorflow_datasets.core.features.some_module.{kind}"
    if form == "old":
        return {"type": name, "content": content.get("features", content)}
    if "shape" in content:
        sizes = [str(-1 if size is None else size) for size in content["shape"]]
        content["shape"] = {"dimensions": sizes} if sizes else {}
    if "length" in content:
        content["length"] = str(content["length"] or -1)
    if form == "new":
        return {"pythonClassName": name, CONTENTS.get(kind, kind.lower()): content}
    stated = json.dumps(content) if form == "middle as text" else content
    return {"type": name, "proto_cls": f"tensorflow_datasets.{kind}", "content": stated}


def prepare(folder, splits, features=None, template=None, **more):
    """`splits` has, by name, each shard's records."""
    folder.mkdir(parents=True, exist_ok=True)
    stated = []
    for name, shards in splits.items():
        stated.append({"name": name, "shardLengths": [str(len(shard)) for shard in shards]})
        for number, records in enumerate(shards):
            path = folder / f"toy-{name}.tfrecord-{number:05}-of-{len(shards):05}"
            if template:
                stated[-1]["filepathTemplate"] = template
                path = folder / template.format(SPLIT=name, SHARD_INDEX=f"{number:05}")
                path.parent.mkdir(exist_ok=True)
            write_file(path, records)
    (folder / "dataset_info.json").write_text(json.dumps({"name": "toy", "splits": stated} | more))
    if features:
        (folder / "features.json").write_text(json.dumps(features))
    return folder
