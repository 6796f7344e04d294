"""`Example` as a protobuf class, for writing records and for looking into single ones.

It is built at run time in a private pool, so that any version of protobuf serves, and TensorFlow
can register its own in the same process.
"""

from functools import cache
from typing import Any

LIST_FIELDS = {1: "bytes_list", 2: "float_list", 3: "int64_list"}


@cache
def example_class() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")

    def add(message: Any, name: str, number: int, kind: int | str, **more: Any) -> None:
        typed: Any = {"type": kind}
        if isinstance(kind, str):
            typed = {"type": kinds.TYPE_MESSAGE, "type_name": kind}
        message.field.add(name=name, number=number, **typed | more)

    feature = file.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    for number, kind in enumerate((kinds.TYPE_BYTES, kinds.TYPE_FLOAT, kinds.TYPE_INT64), 1):
        values = file.message_type.add(name=f"List{number}")
        add(values, "value", 1, kind, label=kinds.LABEL_REPEATED)
        add(feature, LIST_FIELDS[number], number, f".List{number}", oneof_index=0)
    features = file.message_type.add(name="Features")
    entry = features.nested_type.add(name="FeatureEntry", options={"map_entry": True})
    add(entry, "key", 1, kinds.TYPE_STRING)
    add(entry, "value", 2, ".Feature")
    add(features, "feature", 1, ".Features.FeatureEntry", label=kinds.LABEL_REPEATED)
    add(file.message_type.add(name="Example"), "features", 1, ".Features")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def lists_of(payload: bytes) -> dict[str, tuple[int, Any]] | None:
    """Each key's list kind (0 if unset) and values, or None if the payload is no Example."""
    from google.protobuf.message import DecodeError

    try:
        example = example_class().FromString(payload)
    except (DecodeError, UnicodeDecodeError):
        return None
    found: dict[str, tuple[int, Any]] = {}
    for key, feature in example.features.feature.items():
        fields = feature.ListFields()
        found[key] = (fields[0][0].number, fields[0][1].value) if fields else (0, ())
    return found
