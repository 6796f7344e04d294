"""Examples encoded by hand in every way that the wire format allows, and protobuf's reading."""

import struct
from functools import cache

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

BYTES, FLOAT, INT64 = 1, 2, 3

# A map is by definition a list of entries whose last key wins. It is spelt so here, because
# protobuf's implementations differ on map entries that have unknown fields.
_SCHEMA = """
message_type { name: "Bytes" field { name: "value" number: 1 type: 12 label: 3 } }
message_type { name: "Floats" field { name: "value" number: 1 type: 2 label: 3 } }
message_type { name: "Ints" field { name: "value" number: 1 type: 3 label: 3 } }
message_type {
  name: "Feature" oneof_decl { name: "kind" }
  field { name: "bytes" number: 1 type: 11 type_name: ".Bytes" oneof_index: 0 }
  field { name: "floats" number: 2 type: 11 type_name: ".Floats" oneof_index: 0 }
  field { name: "ints" number: 3 type: 11 type_name: ".Ints" oneof_index: 0 }
}
message_type {
  name: "Entry" field { name: "key" number: 1 type: 12 } field { name: "value" number: 2 VALUE }
}
message_type {
  name: "Features" field { name: "entry" number: 1 type: 11 type_name: ".Entry" label: 3 }
}
message_type {
  name: "Example" field { name: "features" number: 1 type: 11 type_name: ".Features" }
}
"""


@cache  # protobuf before 4.25 crashes once a field's class is collected
def message_classes(schema):
    """By name, from the text form of a file's descriptor."""
    file = text_format.Parse(schema, descriptor_pb2.FileDescriptorProto(name="oracle.proto"))
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


def _parser(value_type):
    message = message_classes(_SCHEMA.replace("VALUE", value_type))["Example"]

    def parse(payload):
        try:
            return message.FromString(payload)
        except DecodeError:
            return None

    return parse


_parse = _parser('type: 11 type_name: ".Feature"')
parse_outline = _parser("type: 12")  # which does not look into the Features


def by_protobuf(payload):
    """Each key's kind and values, leaving out keys without a kind. None if it is malformed."""
    if (example := _parse(payload)) is None:
        return None
    last = {entry.key: entry.value.ListFields() for entry in example.features.entry}
    return {key: (f[0][0].number, list(f[0][1].value)) for key, f in last.items() if f}


def varint(number, spare_bytes=0):
    number %= 2**64
    size = min(10, max(1, -(-number.bit_length() // 7)) + spare_bytes)
    return bytes(number >> 7 * i & 0x7F | 0x80 * (i < size - 1) for i in range(size))


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def ints(*values):
    """A Feature."""
    return field(INT64, field(1, b"".join(map(varint, values))))


def example(**features):
    entries = (field(1, key.encode()) + field(2, value) for key, value in features.items())
    return field(1, b"".join(field(1, entry) for entry in entries))


class Encoder:
    """Random valid Examples. `oddness` is the chance of each thing that no usual writer does."""

    def __init__(self, rng, oddness, sizes):
        self.rng, self.oddness, self.sizes = rng, oddness, sizes

    def odd(self):
        return self.rng.random() < self.oddness

    def varint(self, number):
        return varint(number, self.rng.randint(1, 3) if self.odd() else 0)

    def field(self, number, content):
        return self.varint(number << 3 | 2) + self.varint(len(content)) + content

    def unknown(self):
        """A field of an unknown number, or of a known one with a wire type that it never has."""
        rng, number = self.rng, self.rng.choice([4, 15, 16, 2**29 - 1])
        known = rng.choice([1, 2, 3, number])
        match rng.randrange(5):
            case 0:
                return varint(number << 3) + varint(rng.getrandbits(64))
            case 1:
                return varint(known << 3 | 1) + rng.randbytes(8)
            case 2:
                return field(number, rng.randbytes(rng.randrange(5)))
            case 3:
                return varint(number << 3 | 5) + rng.randbytes(4)
        inside = self.unknown() + field(1, b"decoy")
        return varint(known << 3 | 3) + inside + varint(known << 3 | 4)

    def message(self, parts):
        return b"".join(self.unknown() * self.odd() + part for part in [*parts, b""])

    def runs(self, items):
        at = self.rng.randint(0, len(items))
        return [*self.runs(items[:at]), items[at:]] if self.odd() else [items]

    def value(self, kind):
        rng = self.rng
        if kind == INT64:
            return self.varint(rng.getrandbits(rng.choice([7, 7, 14, 16, 64, rng.randint(1, 64)])))
        if kind == FLOAT:
            return struct.pack("<f", rng.choice([rng.gauss(0, 1e6), -0.0, 1e-45, float("inf")]))
        return rng.randbytes(rng.choice([0, 1, 5, 130]))

    def values(self, kind, items):
        if kind == BYTES:
            return self.message(self.field(1, item) for item in items)
        tag = b"\x08" if kind == INT64 else b"\x0d"
        return self.message(
            b"".join(tag + item for item in run) if self.odd() else self.field(1, b"".join(run))
            for run in self.runs(items)
        )

    def lists(self, kind):
        items = [self.value(kind) for _ in range(self.rng.choice(self.sizes))]
        return [self.field(kind, self.values(kind, run)) for run in self.runs(items)]

    def entry(self, key, kind):
        lists = self.lists(kind)
        while self.odd():
            lists = self.lists(self.rng.randint(1, 3)) + lists
        parts = [self.field(2, self.message(run)) for run in self.runs(lists)]
        if self.odd() and self.odd():
            parts = self.rng.choice([[], [field(2, b"")], [field(2, field(kind % 3 + 1, b""))]])
        if key or not self.odd():
            at = self.rng.randint(0, len(parts)) if self.odd() else 0
            parts.insert(at, field(1, b"overruled") * self.odd() + self.field(1, key))
        return self.field(1, self.message(parts))

    def example(self, kinds):
        keys = [key for key in kinds if not (self.odd() and self.odd())]
        while self.odd():
            keys.append(self.rng.choice(list(kinds)))
        if self.odd():
            self.rng.shuffle(keys)
        entries = [self.entry(key.encode(), kinds[key]) for key in keys]
        return self.message(self.field(1, self.message(run)) for run in self.runs(entries))
