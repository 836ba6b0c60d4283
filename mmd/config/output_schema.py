"""An agent's `outputSchema`, checked now so that no answer is spent on a broken one."""

from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, SchemaResource

from mmd.config.nodes import Node
from mmd.config.suggest import quoted


def read_output_schema(node: Node) -> dict[str, Any]:
    schema = node.data()
    if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
        raise node.error("outputSchema must be a JSON Schema object")
    try:
        validator_for(schema, default=Draft202012Validator).check_schema(schema)
        root = SchemaResource.from_contents(schema, default_specification=DRAFT202012)
        _check_references(root, Registry().resolver_with_root(root))
    except SchemaError as error:
        cause = f"outputSchema is not a JSON Schema: {error.message[:200]}"
        raise node.at(*error.absolute_path).error(cause) from None
    except Unresolvable as error:
        cause = f"outputSchema refers to {quoted(error.ref)}, which is not inside the schema"
        raise node.error(cause) from None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise node.error(f"outputSchema is not a JSON Schema: {error}") from None
    return schema


def _check_references(resource: SchemaResource, resolver: Any) -> None:
    """Look up every reference. The resolver's registry is empty, so nothing is fetched."""
    for keyword in ("$ref", "$dynamicRef"):
        if isinstance(resource.contents, dict) and keyword in resource.contents:
            resolver.lookup(resource.contents[keyword])
    for part in resource.subresources():
        _check_references(part, resolver.in_subresource(part))
