"""A model's arguments, checked against the type that a tool expects."""

from functools import cache
from typing import Any, TypeVar

import msgspec

from mmd.errors import ToolError
from mmd.messages import Json, ToolSpec

MAX_DEPTH = 64

T = TypeVar("T", bound=msgspec.Struct)


def parse(arguments: Json, type_: type[T]) -> T:
    """Null stands for absent, and a number may be a string. Nothing else is guessed.

    Hooks judge the arguments as written, so an alias or a `"true"` would slip past them. An
    unknown argument is refused: to drop an `append` or a `cwd` would do what was not asked.
    """
    given = {name: value for name, value in arguments.items() if value is not None}
    known = _requirements(type_)
    problems = [f"`{name[:40]}` is not an argument" for name in given if name not in known][:3]
    problems += [f"`{name}` is missing" for name in known if known[name] and name not in given]
    if not problems:
        try:
            parsed = msgspec.convert(given, type_, strict=False)
        except msgspec.ValidationError as error:
            problems = [str(error).replace("`$.", "`")]
        else:
            problems = [
                f"`{name}` must be true or false, with no quotes"
                for name, value in zip(known, msgspec.structs.astuple(parsed), strict=True)
                if isinstance(value, bool) and given.get(name, value) is not value
            ]
            if not problems:
                return parsed
    usage = ", ".join(name if known[name] else f"{name} (optional)" for name in known)
    raise ToolError(f"{'; '.join(problems)}. The arguments are: {usage}")


def check_depth(arguments: Json) -> None:
    """For arguments with no type of mm's: they are written out again for hooks and the store."""
    level: list[Any] = [arguments]
    for _ in range(MAX_DEPTH):
        values = (v for each in level for v in (each.values() if isinstance(each, dict) else each))
        if not (level := [value for value in values if isinstance(value, dict | list)]):
            return
    raise ToolError(f"the arguments are nested more than {MAX_DEPTH} deep")


def describe(name: str, description: str, type_: type[msgspec.Struct]) -> ToolSpec:
    """The shortest schema for flat arguments: each of its tokens is in every request."""
    fields = msgspec.structs.fields(type_)
    parameters = {
        "type": "object",
        "properties": {
            f.encode_name: {"type": msgspec.json.schema(f.type)["type"]} for f in fields
        },
        "required": [f.encode_name for f in fields if f.required],
    }
    return ToolSpec(name, description, parameters)


@cache
def _requirements(type_: type[msgspec.Struct]) -> dict[str, bool]:
    return {field.encode_name: field.required for field in msgspec.structs.fields(type_)}
