"""Generates the protocol's structs, codec and table of APIs. schema.py describes the input."""

import argparse
import sys
from pathlib import Path

from c_text import Lines, block, function
from declarations import header
from decoders import decoder
from encoders import encoder
from schema import Api, SchemaError, Struct, read_api

NOTICE = "/* Generated from src/protocol/schema/. Do not edit. */"


def defaults_setter(message: Struct) -> Lines:
    name = message.name
    body = [f"*(struct {name} *)message = {name}_defaults();"]
    return function(f"static void default_{name}(void *message)", body)


def table_row(api: Api) -> Lines:
    row = [
        f".key = API_{api.name.upper()},",
        f'.name = "{api.name.title().replace("_", "")}",',
        f".min_version = {api.request.versions.first},",
        f".max_version = {api.request.versions.last},",
        f".first_flexible_version = {api.request.flexible.first},",
    ]
    for kind, name in (("request", api.request.name), ("response", api.response.name)):
        functions = f"default_{name}, decode_{name}, encode_{name}"
        row.append(f".{kind} = {{sizeof(struct {name}), {functions}}},")
    return block("", row, "},")


def table(apis: list[Api]) -> Lines:
    rows = [line for api in apis for line in table_row(api)]
    cases = [f"case {api.key}: return &kafka_apis[{index}];" for index, api in enumerate(apis)]
    return [
        *block("const struct kafka_api kafka_apis[API_COUNT] =", rows, "};"),
        "",
        *function(
            "const struct kafka_api *kafka_api_find(int key)",
            block("switch (key)", [*cases, "default: return NULL;"]),
        ),
    ]


def source(apis: list[Api]) -> Lines:
    lines = ['#include "millrace/protocol/api.h"', '#include "read.h"', '#include "write.h"', ""]
    for api in apis:
        for struct in api.structs():
            lines += decoder(struct) + encoder(struct)
        lines += defaults_setter(api.request) + defaults_setter(api.response)
    return lines + table(apis)


def dependency_rule(target: Path, inputs: list[Path]) -> str:
    """A depfile in Make's syntax, which tells the build when to run the generator again."""
    target_name, *names = (str(path).replace(" ", "\\ ") for path in [target, *inputs])
    return f"{target_name}: {' '.join(names)}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("schema_folder", "header", "source", "depfile"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    schemas = sorted(arguments.schema_folder.glob("*.schema"))
    try:
        apis = sorted(map(read_api, schemas), key=lambda api: api.key)
    except SchemaError as error:
        sys.exit(str(error))
    arguments.header.write_text("\n".join([NOTICE, *header(apis)]))
    arguments.source.write_text("\n".join([NOTICE, *source(apis)]))
    # The folder itself is listed because its time changes when a file is added.
    inputs = [arguments.schema_folder, *schemas, *sorted(Path(__file__).parent.glob("*.py"))]
    arguments.depfile.write_text(dependency_rule(arguments.header, inputs))


if __name__ == "__main__":
    main()
