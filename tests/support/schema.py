"""Reads messages.txt."""

from dataclasses import dataclass, field
from pathlib import Path

NO_ID = bytes(16)
EMPTY = {"string": "", "bytes": b"", "uuid": NO_ID}


@dataclass
class Field:
    name: str
    type: str = ""  # empty: a structure of `fields`
    array: bool = False
    nullable: bool = False
    versions: range = range(1 << 15)
    default: object = None
    fields: list = field(default_factory=list)


@dataclass
class Api:
    name: str
    key: int
    newest: int
    first_flexible: int
    fields: list = field(default_factory=list)  # the request, then the reply


def parse_field(name, spelling="", *options):
    result = Field(name, spelling.strip("[]?"), spelling.startswith("[]"), spelling.endswith("?"))
    if not result.nullable:
        result.default = [] if result.array else EMPTY.get(result.type, 0)
    for option in options:
        if option.startswith("="):
            result.default = type(result.default)(option[1:])
        elif option.endswith("+"):
            result.versions = result.versions[int(option[:-1]) :]
        else:
            first, last = option.split("-")
            result.versions = range(int(first), int(last) + 1)
    return result


def parse(text):
    apis, parents = {}, []
    for line in text.splitlines():
        if not line or line.startswith("#"):
            continue
        name, *words = line.split()
        del parents[line.index(name) // 2 :]
        if parents:
            node = parse_field(name, *words)
            parents[-1].fields.append(node)
        else:
            node = apis[name] = Api(name, *map(int, words))
        parents.append(node)
    return apis


APIS = parse(Path(__file__).with_name("messages.txt").read_text())
KAFKA_APIS = [api for api in APIS.values() if api.key < 10000]
