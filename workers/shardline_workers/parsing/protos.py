"""TensorFlow's messages as protobuf classes, for writing records and inspecting single ones.

The classes are built at run time in a private descriptor pool, so that any version of protobuf
works, and TensorFlow can register its own in the same process.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from shardline_loader.errors import SchemaError
from shardline_loader.native import _core

_LIST_FIELDS = {1: "bytes_list", 2: "float_list", 3: "int64_list"}

# A feature takes two bytes in a record, but hundreds once protobuf parses it, and a column of its
# own in every chunk once it has a spec.
MAX_FEATURES = 2**14
# The memory that protobuf may use for one record, beyond a copy. A one-byte integer grows to 8.
_MAX_PARSED_BYTES = 2**27

_TENSOR_VALUES = {
    "float_val": (5, "FLOAT"),
    "double_val": (6, "DOUBLE"),
    "int_val": (7, "INT32"),
    "string_val": (8, "BYTES"),
    "scomplex_val": (9, "FLOAT"),
    "int64_val": (10, "INT64"),
    "bool_val": (11, "BOOL"),
    "dcomplex_val": (12, "DOUBLE"),
    "half_val": (13, "INT32"),
    "uint32_val": (16, "UINT32"),
    "uint64_val": (17, "UINT64"),
}


@cache
def _classes() -> Mapping[str, Any]:
    """Build the classes. All are kept: protobuf before 4.25 crashes if a field's class is freed."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    many = {"label": kinds.LABEL_REPEATED}

    def add(message: Any, name: str, number: int, kind: str, **more: Any) -> None:
        typed: Any = {"type": "TYPE_MESSAGE", "type_name": kind}
        if not kind.startswith("."):
            typed = {"type": f"TYPE_{kind}"}
        message.field.add(name=name, number=number, **typed | more)

    def add_map(name: str, field: str, kind: str) -> None:
        message = file.message_type.add(name=name)
        entry = message.nested_type.add(name=f"{field.title()}Entry", options={"map_entry": True})
        add(entry, "key", 1, "STRING")
        add(entry, "value", 2, kind)
        add(message, field, 1, f".{name}.{entry.name}", **many)

    feature = file.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    for number, kind in enumerate(("BYTES", "FLOAT", "INT64"), 1):
        add(file.message_type.add(name=f"List{number}"), "value", 1, kind, **many)
        add(feature, _LIST_FIELDS[number], number, f".List{number}", oneof_index=0)
    add_map("Features", "feature", ".Feature")
    add(file.message_type.add(name="Example"), "features", 1, ".Features")

    add(file.message_type.add(name="FeatureList"), "feature", 1, ".Feature", **many)
    add_map("FeatureLists", "steps", ".FeatureList")
    # The context is left out: it is field 1, like an Example's features, and is handled as such.
    add(file.message_type.add(name="SequenceExample"), "feature_lists", 2, ".FeatureLists")

    add(file.message_type.add(name="Dim"), "size", 1, "INT64")
    shape = file.message_type.add(name="Shape")
    add(shape, "dim", 2, ".Dim", **many)
    add(shape, "unknown_rank", 3, "BOOL")
    tensor = file.message_type.add(name="Tensor")
    add(tensor, "dtype", 1, "INT32")
    add(tensor, "shape", 2, "BYTES", **many)  # the parts of a Shape, to be measured before parsing
    add(tensor, "tensor_content", 4, "BYTES")
    for name, (number, kind) in _TENSOR_VALUES.items():
        add(tensor, name, number, kind, **many)

    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


def message_class(name: str) -> Any:
    """The protobuf class of this name, such as "Example" or "Tensor"."""
    return _classes()[name]


def parsed(name: str, payload: bytes) -> Any:
    """Parse the payload as the named message, or return None if it is invalid."""
    try:
        return message_class(name).FromString(payload)
    except _decode_errors():
        return None


def _decode_errors() -> tuple[type[Exception], ...]:
    from google.protobuf.message import DecodeError

    return DecodeError, UnicodeDecodeError


def lists_of(payload: bytes) -> dict[str, tuple[int, Any]] | None:
    """Each key's list kind (0 if unset) and values, or None if the payload is not an Example.

    Raises SchemaError if the record exceeds the size limits. The caller adds the record's location.
    """
    _check_size(payload)
    if (example := parsed("Example", payload)) is None:
        return None
    with suppress(UnicodeDecodeError):  # older protobuf finds a bad key only as it is read
        return {key: _list(feature) for key, feature in example.features.feature.items()}
    return None


def steps_of(payload: bytes) -> dict[str, list[tuple[int, Any]]]:
    """Like `lists_of`, for each step of a SequenceExample's feature lists. Empty for others."""
    _check_size(payload)
    if (example := parsed("SequenceExample", payload)) is None:
        return {}
    with suppress(UnicodeDecodeError):
        return {key: list(map(_list, s.feature)) for key, s in example.feature_lists.steps.items()}
    return {}


def _list(feature: Any) -> tuple[int, Any]:
    fields = feature.ListFields()
    return (fields[0][0].number, fields[0][1].value) if fields else (0, ())


def _check_size(payload: bytes) -> None:
    features, size = _core.weigh_record(payload)
    if features > MAX_FEATURES:
        raise SchemaError(
            f"a record has {features:,} features, and the limit is {MAX_FEATURES:,}. "
            "Name those that you need with features=."
        )
    if size > _MAX_PARSED_BYTES:
        raise SchemaError(
            f"a record's values would take {size:,} bytes to look into, and the limit is "
            f"{_MAX_PARSED_BYTES:,}. Name the features with features=."
        )


def is_all_features(payload: bytes) -> bool:
    """Whether the payload is an Example or SequenceExample with no unknown fields.

    Protobuf parses many other messages as one of these, by skipping the fields that don't fit.
    """
    from google.protobuf.unknown_fields import UnknownFieldSet

    for name, part, other_part in (
        ("Example", "features", 2),
        ("SequenceExample", "feature_lists", 1),
    ):
        if (message := parsed(name, payload)) is None:
            return False
        known: Any = getattr(message, part)
        unknown: Any = UnknownFieldSet(message)
        size = known.ByteSize()
        known.DiscardUnknownFields()
        if known.ByteSize() != size or any(field.field_number != other_part for field in unknown):
            return False
    return True
