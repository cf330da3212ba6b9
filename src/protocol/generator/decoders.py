"""Writes a decoder for each struct, from the functions in read.h."""

from c_text import REPORT_ITEM, Lines, block, function, when
from schema import FIXED_TYPES, Field, Struct


def require(call: str, blamed: str) -> Lines:
    """Makes the decoder fail, naming the field `blamed`, if the call returns false."""
    return [f"if (!{call})", f'    return read_blame(reader, "{blamed}");']


def read_item(member: Field, address: str, compact: str, nullable: str) -> str:
    if member.struct:
        return f"decode_{member.struct.name}(reader, version, {address})"
    if member.type in FIXED_TYPES:
        return f"read_{member.type}(reader, {address})"
    return f"read_{member.type}(reader, {compact}, {nullable}, {address})"


def read_field(member: Field, parent: Struct) -> Lines:
    place, blamed = f"out->{member.name}", f"{parent.name}.{member.name}"
    compact = parent.flexible.condition(member.versions)
    nullable = member.nullable.condition(member.versions)
    size = f"sizeof({member.item_c_type})"
    if member.is_array:
        sizes = f"(struct item_sizes){{{member.least_item_bytes}, {size}}}"
        start = f"read_array(reader, {compact}, {nullable}, {sizes}, &memory, &{place}.count)"
        item = read_item(member, f"&{place}.items[i]", compact, "false")
        body = [*require(item, blamed), REPORT_ITEM]
        return [
            *require(start, blamed),
            f"{place}.items = memory;",
            *block(f"for (size_t i = 0; i < {place}.count; i++)", body),
        ]
    if member.struct:
        return [
            *require(f"read_struct(reader, {nullable}, {size}, &memory)", blamed),
            f"{place} = memory;",
            *when("memory", require(read_item(member, place, compact, nullable), blamed)),
        ]
    return require(read_item(member, f"&{place}", compact, nullable), blamed)


def read_tags(struct: Struct) -> Lines:
    """Reads the tagged fields that the struct knows, and skips any others."""
    blamed = f"{struct.name}.tags"
    if not struct.tagged:
        return require("read_past_tags(reader)", blamed)
    each = require("read_tag(reader, &tag)", blamed)
    for member in struct.tagged:
        present = member.versions.condition(struct.versions & struct.flexible)
        each += when(f"tag == {member.tag}", when(present, read_field(member, struct)))
    return [
        "const uint8_t *end = reader->end;",
        "uint32_t count, tag;",
        *require("read_varint(reader, &count)", blamed),
        *block("for (; count > 0; count--)", [*each, "read_tag_end(reader, end);"]),
    ]


def decoder(struct: Struct) -> Lines:
    body = [f"struct {struct.name} *out = message;"]
    if any(member.is_array or member.struct for member in struct.fields):
        body.append("void *memory;")
    body += ["(void)version;", f"*out = {struct.name}_defaults();"]
    for member in struct.untagged:
        body += when(member.versions.condition(struct.versions), read_field(member, struct))
    body += when(struct.flexible.condition(struct.versions), read_tags(struct))
    parameters = "struct wire_reader *reader, int16_t version, void *message"
    return function(f"static bool decode_{struct.name}({parameters})", [*body, "return true;"])
