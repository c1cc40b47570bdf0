"""Print the JSON Schema of `zuno.json`. Usage: python scripts/build_schema.py > schemas/zuno.json"""

import ast
import inspect
import json
from itertools import pairwise
from types import ModuleType
from typing import Any

import msgspec

from zuno.config import schema

Json = dict[str, Any]

PRICES = {
    "input": "For prompt tokens.",
    "output": "For reply tokens, reasoning included.",
    "cache_read": "For tokens read from the prompt cache. Defaults to input.",
    "cache_write": "For tokens written to the prompt cache. Defaults to input.",
}
WHOLE = ("Node", "Seat", "SkillSetting")  # items of lists, which no other layer can complete


def descriptions(module: ModuleType) -> dict[str, dict[str, str]]:
    """Class -> key -> the string that stands below the field in the source."""
    found = {"Price": PRICES}
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.ClassDef):
            struct = getattr(module, node.name)
            keys = dict(zip(struct.__struct_fields__, struct.__struct_encode_fields__, strict=True))
            found[node.name] = {
                keys[ast.unparse(field.target)]: " ".join(ast.literal_eval(below.value).split())
                for field, below in pairwise(node.body)
                if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr)
            }
    return found


def clearable(value: Json) -> Json:
    """Any member of an object may be null, which clears what it would inherit."""
    options = []
    for option in value.get("anyOf") or [{key: part for key, part in value.items() if key != "default"}]:
        if isinstance(members := option.get("additionalProperties"), dict):
            option = option | {"additionalProperties": clearable(members)}
        if option != {"type": "null"}:
            options.append(option)
    default = {} if value.get("default") in (None, "", (), [], {}) else {"default": value["default"]}
    return default | {"anyOf": [*options, {"type": "null"}]}


def build() -> Json:
    definitions = msgspec.json.schema(schema.Config)["$defs"]
    described = descriptions(schema)
    for name, definition in definitions.items():
        del definition["title"]
        if name not in WHOLE:
            del definition["required"]
        for key, value in definition["properties"].items():
            if "$ref" in value:
                value.pop("default", None)
            value = value if key in definition.get("required", ()) else clearable(value)
            definition["properties"][key] = {"description": described[name][key], **value}
    header = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "Zuno configuration"}
    editor_hints = {"allowComments": True, "allowTrailingCommas": True}
    return header | editor_hints | definitions.pop("Config") | {"$defs": definitions}


if __name__ == "__main__":
    print(json.dumps(build(), indent=2))
