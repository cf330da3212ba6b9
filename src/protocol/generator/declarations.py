"""Writes the header: the structs, their defaults and the API keys."""

from c_text import REPORT_ITEM, Lines, block, function
from schema import Api, Field, Struct


def array_name(member: Field) -> str:
    return f"{member.struct.name if member.struct else 'wire_' + member.type}_array"


def declare_field(member: Field, parent: Struct) -> str:
    if member.is_array:
        declaration = f"struct {array_name(member)} {member.name};"
    else:
        declaration = f"{member.item_c_type} {'*' if member.struct else ''}{member.name};"
    notes = [f"versions {member.versions}"] if member.versions != parent.versions else []
    notes += ["may be null"] if member.nullable else []
    return f"{declaration} /* {'; '.join(notes)} */" if notes else declaration


def initialiser(member: Field) -> str | None:
    """The C initialiser for a field's default, or None if that is all zeroes."""
    if member.default == "null":
        return None
    if member.is_array:
        return "{(void *)&wire_no_items, 0}"
    if member.type in ("string", "bytes"):
        return '{(const uint8_t *)"", 0}'
    return member.default


def declare_struct(struct: Struct) -> Lines:
    name = struct.name
    members = [declare_field(member, struct) for member in struct.fields]
    values = [f".{f.name} = {value}," for f in struct.fields if (value := initialiser(f))]
    return [
        *block(f"struct {name}", members or ["char unused;"], "};"),
        "",
        *function(
            f"static inline struct {name} {name}_defaults(void)",
            block(f"return (struct {name})", values or ["0"], "};"),
        ),
    ]


def declare_array(member: Field) -> Lines:
    name, item = array_name(member), member.item_c_type
    body = [f"struct {name} array = {{ARENA_NEW(arena, {item}, count), count}};"]
    if member.struct:
        fill = f"array.items[i] = {member.struct.name}_defaults();"
        body += block("for (size_t i = 0; i < count; i++)", [fill, REPORT_ITEM])
    return [
        *block(f"struct {name}", [f"{item} *items;", "size_t count;"], "};"),
        "",
        *function(
            f"static inline struct {name} {name}_create(struct arena *arena, size_t count)",
            [*body, "return array;"],
        ),
    ]


def header(apis: list[Api]) -> Lines:
    keys = [f"API_{api.name.upper()} = {api.key}," for api in apis]
    lines = ["#pragma once", "", *block("enum api_key", keys, "};"), ""]
    lines += [f"enum {{ API_COUNT = {len(apis)}, API_KEY_LIMIT = {apis[-1].key + 1} }};", ""]
    declared: set[str] = set()
    for struct in (struct for api in apis for struct in api.structs()):
        for member in struct.fields:
            if member.is_array and array_name(member) not in declared:
                declared.add(array_name(member))
                lines += declare_array(member)
        lines += declare_struct(struct)
    return lines
