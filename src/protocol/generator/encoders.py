"""Writes an encoder for each struct, from the functions in write.h."""

from itertools import groupby

from c_text import REPORT_ITEM, Lines, block, both, function, when
from schema import FIXED_TYPES, Field, Struct


def write_fixed(kind: str, value: str) -> str:
    room = f"write_begin(writer, {FIXED_TYPES[kind][1]})"
    return f"write_end(writer, put_{kind}({room}, {value}));"


def write_item(member: Field, value: str, compact: str, nullable: str) -> str:
    if member.struct:
        return f"encode_{member.struct.name}(writer, version, &{value});"
    if member.type in FIXED_TYPES:
        return write_fixed(member.type, value)
    if member.type == "records":
        return f"write_records(writer, {compact}, {value});"
    return f"write_{member.type}(writer, {compact}, {nullable}, {value});"


def write_struct(struct: Struct, pointer: str, nullable: str) -> Lines:
    """A NULL pointer is written as null if the version allows it, and otherwise as defaults."""
    encode = [
        f"struct {struct.name} defaults = {struct.name}_defaults();",
        f"encode_{struct.name}(writer, version, {pointer} ? {pointer} : &defaults);",
    ]
    marker = when(nullable, [write_fixed("int8", f"{pointer} ? 1 : -1")])
    return [*marker, *block(f"if ({pointer} || !({nullable}))", encode)]


def write_field(member: Field, parent: Struct) -> Lines:
    value = f"in->{member.name}"
    compact = parent.flexible.condition(member.versions)
    nullable = member.nullable.condition(member.versions)
    if member.is_array:
        null = both(nullable, f"{value}.items == NULL")
        item = write_item(member, f"{value}.items[i]", compact, "false")
        return [
            f"write_length(writer, {compact}, {null}, {value}.count);",
            *block(f"for (size_t i = 0; i < {value}.count; i++)", [item, REPORT_ITEM]),
        ]
    if member.struct:
        return write_struct(member.struct, value, nullable)
    return [write_item(member, value, compact, nullable)]


def write_fixed_run(members: list[Field], parent: Struct) -> Lines:
    """Neighbouring fixed-size fields share one check for room."""
    lines = [f"at = write_begin(writer, {sum(member.least_item_bytes for member in members)});"]
    for member in members:
        put = f"at = put_{member.type}(at, in->{member.name});"
        lines += when(member.versions.condition(parent.versions), [put])
    return [*lines, "write_end(writer, at);"]


def differs_from_default(member: Field) -> str:
    """The C condition for writing a tagged field. One that has its default is left out."""
    value = f"in->{member.name}"
    if member.is_fixed and member.type == "uuid":
        return f"!uuid_is_zero({value})"
    if member.is_fixed:
        return f"{value} != {member.default or 0}"
    if member.struct and not member.is_array:
        return f"{value} != NULL"
    pointer, length = ("items", "count") if member.is_array else ("data", "size")
    if member.default == "null":
        return f"{value}.{pointer} != NULL"
    if member.nullable:
        return f"({value}.{pointer} == NULL || {value}.{length} > 0)"
    return f"{value}.{length} > 0"


def write_tags(struct: Struct) -> Lines:
    flags, fields = [], []
    for member in struct.tagged:
        present = member.versions.condition(struct.versions & struct.flexible)
        flags.append(f"bool has_{member.name} = {both(present, differs_from_default(member))};")
        start = f"size_t start = write_tag(writer, {member.tag});"
        tagged = [start, *write_field(member, struct), "write_tag_end(writer, start);"]
        fields += when(f"has_{member.name}", tagged)
    count = " + ".join(f"has_{member.name}" for member in struct.tagged) or "0"
    return [*flags, f"write_varint(writer, {count});", *fields]


def encoder(struct: Struct) -> Lines:
    body = [f"const struct {struct.name} *in = message;"]
    if any(member.is_fixed for member in struct.untagged):
        body.append("uint8_t *at;")
    body += ["(void)in;", "(void)version;"]
    for is_fixed, members in groupby(struct.untagged, lambda member: member.is_fixed):
        if is_fixed:
            body += write_fixed_run(list(members), struct)
            continue
        for member in members:
            body += when(member.versions.condition(struct.versions), write_field(member, struct))
    body += when(struct.flexible.condition(struct.versions), write_tags(struct))
    parameters = "struct wire_writer *writer, int16_t version, const void *message"
    return function(f"static void encode_{struct.name}({parameters})", body)
