"""Encodes requests from dictionaries, and decodes replies as strictly as it can."""

import struct
from types import SimpleNamespace

from .errors import Error

NUMBERS = {
    "bool": struct.Struct("?"),
    "int8": struct.Struct("b"),
    "int16": struct.Struct(">h"),
    "int32": struct.Struct(">i"),
    "int64": struct.Struct(">q"),
    "float64": struct.Struct(">d"),
}
NO_TAGS = b"\0"


def varint(number):
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    out.append(number)
    return bytes(out)


def zigzag(number):
    return varint(number << 1 ^ number >> 63)


def frame(body):
    return struct.pack(">i", len(body)) + body


class Reader:
    def __init__(self, data):
        self.data = data
        self.position = 0

    @property
    def left(self):
        return len(self.data) - self.position

    def take(self, size):
        assert 0 <= size <= self.left, f"{size} bytes wanted, {self.left} left"
        self.position += size
        return self.data[self.position - size : self.position]

    def number(self, kind):
        return NUMBERS[kind].unpack(self.take(NUMBERS[kind].size))[0]

    def varint(self):
        number = shift = 0
        while True:
            byte = self.data[self.position]
            self.position += 1
            number |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return number

    def zigzag(self):
        number = self.varint() % 2**64
        return number >> 1 ^ -(number & 1)

    def skip_tags(self):
        for _ in range(self.varint()):
            self.varint()
            self.take(self.varint())


def length_type(field):
    return "int16" if field.type == "string" else "int32"


class Codec:
    """One version of one API. `tags` ends each flexible structure of a request."""

    def __init__(self, api, version, tags=NO_TAGS):
        self.api = api
        self.version = version
        self.flexible = version >= api.first_flexible
        self.tags = tags if self.flexible else b""

    def encode_request(self, correlation_id, client_id, fields):
        size = -1 if client_id is None else len(client_id)
        header = struct.pack(">hhih", self.api.key, self.version, correlation_id, size)
        return header + (client_id or b"") + self.tags + self.encode(self.api.fields[0], fields)

    def decode_reply(self, correlation_id, data):
        reader = Reader(data)
        assert reader.number("int32") == correlation_id, "replies are out of order"
        if self.flexible and self.api.name != "ApiVersions":
            reader.skip_tags()
        reply = self.decode(self.api.fields[1], reader)
        assert reader.left == 0, f"{reader.left} bytes follow the reply {reply}"
        return reply

    def fields_of(self, structure):
        return [field for field in structure.fields if self.version in field.versions]

    def encode_length(self, kind, value):
        length = -1 if value is None else len(value)
        return varint(length + 1) if self.flexible else NUMBERS[kind].pack(length)

    def encode_field(self, field, value):
        if not field.array:
            return self.encode(field, value)
        items = b"".join(self.encode(field, item) for item in value or ())
        return self.encode_length("int32", value) + items

    def encode(self, field, value):
        if field.type in NUMBERS:
            return NUMBERS[field.type].pack(value)
        if field.type == "uuid":
            return value
        if field.type:
            data = value.encode(errors="surrogateescape") if isinstance(value, str) else value
            return self.encode_length(length_type(field), data) + (data or b"")
        assert value.keys() <= {member.name for member in field.fields}, "a misspelt field"
        members = (
            self.encode_field(member, value.get(member.name, member.default))
            for member in self.fields_of(field)
        )
        return b"".join(members) + self.tags

    def decode_length(self, field, kind, reader):
        length = reader.varint() - 1 if self.flexible else reader.number(kind)
        assert length >= (-1 if field.nullable else 0), f"{field.name} has length {length}"
        return length

    def decode_field(self, field, reader):
        if not field.array:
            return self.decode(field, reader)
        count = self.decode_length(field, "int32", reader)
        return None if count < 0 else [self.decode(field, reader) for _ in range(count)]

    def decode(self, field, reader):
        if field.type in NUMBERS:
            return reader.number(field.type)
        if field.type == "error":
            return Error(reader.number("int16"))
        if field.type == "uuid":
            return reader.take(16)
        if field.type:
            length = self.decode_length(field, length_type(field), reader)
            if length < 0:
                return None
            data = reader.take(length)
            return data.decode(errors="surrogateescape") if field.type == "string" else data
        members = {each.name: self.decode_field(each, reader) for each in self.fields_of(field)}
        if self.flexible:
            reader.skip_tags()
        return SimpleNamespace(**members)
