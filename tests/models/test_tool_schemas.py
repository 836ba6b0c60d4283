"""Tools' schemas, made acceptable to every provider."""

import json

import jsonschema
from hypothesis import given
from hypothesis import strategies as st

from mmd.config.values import ModelChoice
from mmd.messages import ToolSpec, UserMessage
from mmd.models.base import Request
from mmd.models.endpoint import Endpoint
from mmd.models.pool import _APIS
from mmd.models.tool_schemas import acceptable

TEXT = {"type": "string"}
NUMBER = {"type": "integer"}
BY_ID = {"properties": {"repo": TEXT, "id": NUMBER}, "required": ["repo", "id"]}
BY_NAME = {"properties": {"repo": TEXT, "name": TEXT}, "required": ["repo", "name"]}


def schema_of(parameters):
    return acceptable(ToolSpec("tool", "", parameters)).parameters


def test_alternatives_become_one_object_and_a_sentence():
    root = {"oneOf": [BY_ID, {"$ref": "#/$defs/named"}], "$defs": {"named": BY_NAME}}
    tool = acceptable(ToolSpec("find", "Finds an issue.", root))
    assert tool.parameters == {
        "$defs": root["$defs"],
        "type": "object",
        "properties": {"repo": TEXT, "id": NUMBER, "name": TEXT},
        "required": ["repo"],
    }
    assert tool.description.endswith('arguments: ["repo","id"] or ["repo","name"].')


def test_every_part_of_all_of_stays_required():
    assert schema_of({"allOf": [BY_ID, BY_NAME]})["required"] == ["repo", "id", "name"]


def test_what_providers_demand_is_filled_in():
    assert schema_of({}) == {"type": "object", "properties": {}}
    nested = schema_of({"properties": {"a": {"anyOf": [{"type": "array"}]}}})
    assert nested["properties"]["a"]["anyOf"] == [{"type": "array", "items": {}}]


def test_a_plain_schema_is_left_alone():
    plain = {"type": "object", **BY_ID, "additionalProperties": False}
    assert acceptable(tool := ToolSpec("tool", "Does it.", plain)) == tool


def test_every_api_sends_the_acceptable_form(api):
    request = Request("", [UserMessage("go")], [ToolSpec("find", "", {"anyOf": [BY_ID, BY_NAME]})])
    body = _APIS[api](ModelChoice("openai", "m")).encode(request, Endpoint("", "", 1))
    assert "anyOf" not in (tools := json.dumps(json.loads(body)["tools"]))
    assert '"name": {"type": "string"}' in tools


def test_references_that_form_a_cycle_end():
    loop = {"anyOf": [{"$ref": "#/$defs/loop"}] * 3, **BY_ID}
    assert schema_of({"$ref": "#/$defs/loop", "$defs": {"loop": loop}})["required"] == [
        "repo",
        "id",
    ]


@given(
    keyword=st.sampled_from(["anyOf", "oneOf", "allOf"]),
    branches=st.lists(st.sampled_from([BY_ID, BY_NAME, {"required": ["id"]}, {}]), min_size=1),
    arguments=st.fixed_dictionaries(
        {}, optional={"repo": st.just("a"), "id": st.just(1), "name": st.just("a")}
    ),
)
def test_arguments_that_fitted_still_fit(keyword, branches, arguments):
    def fits(schema):
        return jsonschema.Draft202012Validator(schema).is_valid(arguments)

    assert fits(schema_of({keyword: branches})) or not fits({keyword: branches})


keywords = st.sampled_from(["anyOf", "allOf", "$ref", "properties", "required", "type", "items"])
leaves = st.sampled_from([None, True, 1, "array", "#/properties", "#/"])
nonsense = st.recursive(leaves, lambda x: st.lists(x) | st.dictionaries(keywords, x), max_leaves=9)


@given(st.dictionaries(keywords, nonsense))
def test_any_schema_becomes_an_object(root):
    schema = schema_of(root)
    assert schema["type"] == "object"
    assert not schema.keys() & {"anyOf", "allOf", "$ref"}
