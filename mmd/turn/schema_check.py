"""Checks an answer against a JSON Schema. Run as a module, it does so for stdin."""

import sys
from collections.abc import Mapping
from typing import Any

import msgspec
from jsonschema import Draft202012Validator, exceptions, validators
from referencing import Registry

_DETAIL_CHARACTERS = 400


def check(text: str, schema: Mapping[str, Any]) -> tuple[str, str] | None:
    """The rule that is broken, which quotes nothing of the answer, and the details, which do."""
    validator = validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    try:
        error = exceptions.best_match(validator.iter_errors(msgspec.json.decode(text)))
    except msgspec.DecodeError as problem:
        return "it is not JSON", str(problem)
    except (RecursionError, OverflowError):
        return "it is nested too deeply, or holds too large a number", ""
    if error is None:
        return None
    rule = "/".join(map(str, error.absolute_schema_path))
    detail = f"At {error.json_path}: {error.message}"
    return f"it breaks the rule at {rule}", detail[:_DETAIL_CHARACTERS]


if __name__ == "__main__":
    sys.stdout.buffer.write(
        msgspec.json.encode(check(*msgspec.json.decode(sys.stdin.buffer.read())))
    )
