"""Reads the schema: one file for each API, named after it, such as list_offsets.schema.

    key 2
    versions 0-7
    flexible 6+                     leave the line out if no version is flexible

    request
      replica_id  int32
      topics      topic[]           an array of structs, whose fields follow, indented
        name      string
    response
      ...

A field is a name, a type and any of these:

    3+  0-3  0      the versions that have it; otherwise all that have its parent
    null  null=1+   it may be null, always or in those versions
    default=-1      a number, true or null; otherwise zero or empty
    tag=0           it is a tagged field

The types are those in FIXED_TYPES and SIZED_TYPES. Any other word names a struct, and `[]` makes
an array. A struct that the message has named before is used again, without its fields. A `#`
starts a comment.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

LAST_VERSION = 32767

# The C type and the size on the wire.
FIXED_TYPES = {
    "bool": ("bool", 1),
    "int8": ("int8_t", 1),
    "int16": ("int16_t", 2),
    "uint16": ("uint16_t", 2),
    "int32": ("int32_t", 4),
    "int64": ("int64_t", 8),
    "float64": ("double", 8),
    "uuid": ("struct uuid", 16),
}
SIZED_TYPES = {"string": "struct slice", "bytes": "struct slice", "records": "union wire_records"}


class SchemaError(Exception):
    """A mistake in a schema file."""


@dataclass(frozen=True)
class Versions:
    """A range with both ends included. It is empty if `first` is above `last`."""

    first: int
    last: int

    def __and__(self, other: Versions) -> Versions:
        return Versions(max(self.first, other.first), min(self.last, other.last))

    def __bool__(self) -> bool:
        return self.first <= self.last

    def __str__(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first}-{self.last}"

    def condition(self, within: Versions) -> str:
        """A C expression for `version` being in this range, given that it is in `within`."""
        if not self & within:
            return "false"
        bounds = [f"version >= {self.first}"] if self.first > within.first else []
        bounds += [f"version <= {self.last}"] if self.last < within.last else []
        return " && ".join(bounds) or "true"


NEVER = Versions(LAST_VERSION, -1)


@dataclass
class Field:
    name: str
    type: str  # of the items, if it is an array
    is_array: bool
    versions: Versions
    nullable: Versions = NEVER
    default: str | None = None
    tag: int | None = None
    struct: Struct | None = None

    @property
    def is_fixed(self) -> bool:
        return self.type in FIXED_TYPES and not self.is_array

    @property
    def item_c_type(self) -> str:
        if self.struct:
            return f"struct {self.struct.name}"
        return FIXED_TYPES[self.type][0] if self.type in FIXED_TYPES else SIZED_TYPES[self.type]

    @property
    def least_item_bytes(self) -> int:
        """A lower bound on an item's size on the wire, which holds in every version."""
        if self.struct:
            always = (f for f in self.struct.untagged if f.versions == self.versions)
            return max(1, sum(f.least_item_bytes if f.is_fixed else 1 for f in always))
        return FIXED_TYPES[self.type][1] if self.type in FIXED_TYPES else 1


@dataclass
class Struct:
    name: str
    versions: Versions
    flexible: Versions
    inside_tag: bool = False
    fields: list[Field] = field(default_factory=list)

    @property
    def untagged(self) -> list[Field]:
        return [f for f in self.fields if f.tag is None]

    @property
    def tagged(self) -> list[Field]:
        """In the order of their tags, as the wire requires."""
        return sorted((f for f in self.fields if f.tag is not None), key=lambda f: f.tag or 0)

    def with_descendants(self) -> Iterator[Struct]:
        """Yields the structs that this one uses and then itself, as C must declare them."""
        for member in self.fields:
            if member.struct:
                yield from member.struct.with_descendants()
        yield self


@dataclass
class Api:
    name: str
    key: int
    request: Struct
    response: Struct

    def structs(self) -> list[Struct]:
        uses = [*self.request.with_descendants(), *self.response.with_descendants()]
        return list({struct.name: struct for struct in uses}.values())


def parse_versions(text: str) -> Versions:
    match = re.fullmatch(r"(\d+)(?:(\+)|-(\d+))?", text)
    if not match:
        raise SchemaError(f"{text!r} is neither a known option nor versions such as 3+ or 0-3")
    return Versions(int(match[1]), LAST_VERSION if match[2] else int(match[3] or match[1]))


def apply_option(member: Field, option: str) -> None:
    name, _, value = option.partition("=")
    if name == "null":
        member.nullable = parse_versions(value or "0+")
    elif name == "default" and re.fullmatch(r"-?\d+|0x[0-9a-f]+|true|null", value):
        member.default = value
    elif name == "tag" and value.isdecimal():
        member.tag = int(value)
    else:
        member.versions &= parse_versions(option)


def check_field(member: Field, parent: Struct) -> None:
    if not member.versions:
        raise SchemaError("no version has this field")
    if any(other.name == member.name for other in parent.fields):
        raise SchemaError(f"there is already a field {member.name}")
    if member.tag is not None and any(other.tag == member.tag for other in parent.fields):
        raise SchemaError(f"there is already a tag {member.tag}")
    if member.is_fixed and member.nullable:
        raise SchemaError(f"{member.type} cannot be null")
    if member.default and not (member.nullable if member.default == "null" else member.is_fixed):
        raise SchemaError(f"{member.default} cannot be this field's default")
    if member.type == "records" and (parent.inside_tag or member.tag is not None):
        raise SchemaError("records cannot be in a tagged field")


def parse_field(words: list[str], parent: Struct, message: Struct) -> Field:
    if len(words) < 2:
        raise SchemaError("a field needs a name and a type")
    name, kind, *options = words
    member = Field(name, kind.removesuffix("[]"), kind.endswith("[]"), parent.versions)
    for option in options:
        apply_option(member, option)
    if member.tag is not None:
        member.versions &= parent.flexible
    check_field(member, parent)
    if member.type not in FIXED_TYPES and member.type not in SIZED_TYPES:
        struct_name = f"{message.name}_{member.type}"
        inside_tag = parent.inside_tag or member.tag is not None
        known = (other for other in message.with_descendants() if other.name == struct_name)
        member.struct = next(
            known, Struct(struct_name, message.versions, parent.flexible, inside_tag)
        )
    return member


class Parser:
    """Parses one file, a line at a time. `open_structs` has a struct for each level of indent."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.settings: dict[str, str] = {}
        self.messages: dict[str, Struct] = {}
        self.open_structs: list[Struct] = []

    def take(self, line: str) -> None:
        words = line.split()
        depth, odd = divmod(len(line) - len(line.lstrip(" ")), 2)
        if odd or depth > len(self.open_structs):
            raise SchemaError("indent fields by two spaces, under a message or a struct")
        del self.open_structs[depth:]
        if depth > 0:
            member = parse_field(words, self.open_structs[-1], self.open_structs[0])
            self.open_structs[-1].fields.append(member)
            if member.struct and not member.struct.fields:
                self.open_structs.append(member.struct)
        elif words in (["request"], ["response"]):
            self.open_message(words[0])
        elif len(words) == 2 and words[0] in ("key", "versions", "flexible"):
            self.settings[words[0]] = words[1]
        else:
            raise SchemaError("expected key, versions, flexible, request or response")

    def open_message(self, kind: str) -> None:
        if not self.settings.get("key", "").isdecimal() or "versions" not in self.settings:
            raise SchemaError("a numeric key and the versions come first")
        flexible = self.settings.get("flexible")
        self.messages[kind] = Struct(
            f"{self.name}_{kind}",
            parse_versions(self.settings["versions"]),
            parse_versions(flexible) if flexible else NEVER,
        )
        self.open_structs.append(self.messages[kind])

    def finish(self) -> Api:
        if len(self.messages) < 2:
            raise SchemaError("an API needs a request and a response")
        key = int(self.settings["key"])
        api = Api(self.name, key, self.messages["request"], self.messages["response"])
        for member in (f for struct in api.structs() for f in struct.fields):
            if member.struct and not member.struct.fields:
                raise SchemaError(f"{member.type} is neither a known type nor followed by fields")
        return api


def read_api(path: Path) -> Api:
    parser = Parser(path.stem)
    place = str(path)
    try:
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
            place = f"{path}:{number}"
            if content := line.partition("#")[0].rstrip():
                parser.take(content)
        place = str(path)
        return parser.finish()
    except SchemaError as error:
        raise SchemaError(f"{place}: {error}") from None
