"""Rewrites a tool's JSON Schema into a form that every provider accepts.

Providers want a plain object at the root, and `items` for every array. The result may allow more
than the original does. That is safe, because the tool checks its own arguments.
"""

from typing import Any

import msgspec

from mmd.messages import Json, ToolSpec, join

_ALTERNATIVES = ("anyOf", "oneOf")
_REFUSED_AT_ROOT = (*_ALTERNATIVES, "allOf", "$ref", "not", "enum", "const", "if", "then", "else")
_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_LISTS_OF_SCHEMAS = (*_ALTERNATIVES, "allOf", "prefixItems")
_SINGLE_SCHEMAS = ("items", "additionalProperties")
_MAX_DEPTH = 64
_MAX_BRANCHES = 256
"""References can form a cycle, or multiply the branches at each level."""


def acceptable(tool: ToolSpec) -> ToolSpec:
    """Return the tool with an acceptable schema. Its description tells what the schema lost."""
    root = tool.parameters
    flattener = _Flattener(root)
    required = flattener.visit(root)
    schema = {key: value for key, value in root.items() if key not in _REFUSED_AT_ROOT}
    schema |= {"type": "object", "properties": flattener.properties()}
    if required or "required" in schema:
        schema["required"] = required
    description = join(tool.description, *flattener.notes)
    return ToolSpec(tool.name, description, _with_items(schema))


class _Flattener:
    """Collects the properties of every branch of a schema."""

    def __init__(self, root: Json) -> None:
        self.notes: list[str] = []
        self._root = root
        self._definitions: dict[str, list[Any]] = {}
        self._visits = 0

    def visit(self, schema: Any) -> list[str]:
        """Collect the properties of `schema`, and return the names that it always requires."""
        self._visits += 1
        if not isinstance(schema, dict) or self._visits > _MAX_BRANCHES:
            return []
        for name, definition in _member(schema, "properties", dict).items():
            known = self._definitions.setdefault(name, [])
            if definition not in known:
                known.append(definition)
        required = [name for name in _member(schema, "required", list) if isinstance(name, str)]
        for part in (*self._referenced(schema), *_member(schema, "allOf", list)):
            required += self.visit(part)
        for keyword in _ALTERNATIVES:
            required += self._visit_alternatives(_member(schema, keyword, list))
        return list(dict.fromkeys(required))

    def properties(self) -> Json:
        return {
            name: definitions[0] if len(definitions) == 1 else {"anyOf": definitions}
            for name, definitions in self._definitions.items()
        }

    def _visit_alternatives(self, branches: list[Any]) -> list[str]:
        choices = [self.visit(branch) for branch in branches]
        if not choices:
            return []
        if any(choice != choices[0] for choice in choices):
            listed = " or ".join(msgspec.json.encode(choice).decode() for choice in choices)
            self.notes.append(f"Give one of these sets of arguments: {listed}.")
        return [name for name in choices[0] if all(name in choice for choice in choices)]

    def _referenced(self, schema: Json) -> list[Any]:
        """Return what a local `$ref` points to, as a list of one or none."""
        if not (reference := _member(schema, "$ref", str)).startswith("#/"):
            return []
        target = self._root
        for key in reference.split("/")[1:]:
            target = _member(target, key.replace("~1", "/").replace("~0", "~"), dict)
        return [target]


def _member(schema: Json, key: str, kind: type) -> Any:
    """Return a keyword's value, or an empty one if it is missing or of another kind."""
    value = schema.get(key)
    return value if isinstance(value, kind) else kind()


def _with_items(schema: Any, depth: int = 0) -> Any:
    if not isinstance(schema, dict) or depth > _MAX_DEPTH:
        return schema
    copy = dict(schema)
    if schema.get("type") == "array" or "array" in _member(schema, "type", list):
        copy.setdefault("items", {})
    for key, value in schema.items():
        if key in _SINGLE_SCHEMAS:
            copy[key] = _with_items(value, depth + 1)
        elif key in _LISTS_OF_SCHEMAS and isinstance(value, list):
            copy[key] = [_with_items(each, depth + 1) for each in value]
        elif key in _MAPS_OF_SCHEMAS and isinstance(value, dict):
            copy[key] = {name: _with_items(each, depth + 1) for name, each in value.items()}
    return copy
