"""The agent file's JSON Schema, for editors."""

from typing import Any

import msgspec

from mmd.config.shape import AgentFile


def json_schema() -> dict[str, Any]:
    _, definitions = msgspec.json.schema_components([AgentFile])
    top = definitions.pop(AgentFile.__name__)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **top, "$defs": definitions}
