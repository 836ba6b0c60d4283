"""Checks a model's arguments against the type that a tool expects."""

from functools import cache
from typing import Any, TypeVar

import msgspec

from mmd.errors import ToolError
from mmd.messages import Json, ToolSpec

MAX_DEPTH = 64

T = TypeVar("T", bound=msgspec.Struct)


def parse(arguments: Json, type_: type[T]) -> T:
    """Convert the arguments. Null stands for absent, and a number may be a string.

    Nothing else is guessed. Hooks judge the arguments as written, so an alias or a `"true"` would
    slip past them. An unknown argument is refused: dropping an `append` would do the wrong thing.
    """
    given = {name: value for name, value in arguments.items() if value is not None}
    known = _fields(type_)
    problems = [f"`{name[:40]}` is not an argument" for name in given if name not in known][:3]
    for name, field in known.items():
        if field.required and name not in given:
            problems.append(f"`{name}` is missing")
        elif field.type in (bool, bool | None) and not isinstance(given.get(name, False), bool):
            problems.append(f"`{name}` must be true or false, with no quotes")
    if not problems:
        try:
            return msgspec.convert(given, type_, strict=False)
        except msgspec.ValidationError as error:
            problems.append(str(error).replace("`$.", "`"))
    usage = (name if field.required else f"{name} (optional)" for name, field in known.items())
    raise ToolError(f"{'; '.join(problems)}. The arguments are: {', '.join(usage)}")


def check_depth(arguments: Json) -> None:
    """Refuse untyped arguments that are too deep to encode again for hooks and the store."""
    level: list[Any] = [arguments]
    for _ in range(MAX_DEPTH):
        values = (v for each in level for v in (each.values() if isinstance(each, dict) else each))
        if not (level := [value for value in values if isinstance(value, dict | list)]):
            return
    raise ToolError(f"the arguments are nested more than {MAX_DEPTH} deep")


def describe(name: str, description: str, type_: type[msgspec.Struct]) -> ToolSpec:
    """Return a spec with the shortest schema, since each of its tokens is in every request."""
    fields = _fields(type_)
    types = {key: msgspec.json.schema(field.type)["type"] for key, field in fields.items()}
    parameters = {
        "type": "object",
        "properties": {key: {"type": json_type} for key, json_type in types.items()},
        "required": [key for key, field in fields.items() if field.required],
    }
    return ToolSpec(name, description, parameters)


@cache
def _fields(type_: type[msgspec.Struct]) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(type_)}
