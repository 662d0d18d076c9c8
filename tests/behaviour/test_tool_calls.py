import json
import random

import pytest
from jsonschema import Draft202012Validator

from nelcraft.readers.tool_calls import Tools, tools_from_json

ADD = {
    "name": "add",
    "parameters": {
        "type": "object",
        "properties": {"a": {"type": "integer"}, "unit": {"enum": ["m", "km"]}, "note": {"type": "string"}},
        "required": ["a"],
        "additionalProperties": False,
    },
}
CALLS = [
    ("add", '{"a": 1}', True),
    ("add", {"a": 1, "note": "x"}, True),
    ("add", '{"a": 2.0}', True),
    ("add", '{"a": 2.5}', False),
    ("add", '{"a": true}', False),
    ("add", '{"a": "1"}', False),
    ("add", '{"a": 1, "unit": "m"}', True),
    ("add", '{"a": 1, "unit": "mile"}', False),
    ("add", '{"a": 1, "b": 2}', False),
    ("add", "", False),
    ("add", '{"a": 1', False),
    ("add", "[1]", False),
    ("add", None, False),
    ("sub", '{"a": 1}', False),
    (None, '{"a": 1}', False),
]


@pytest.mark.parametrize("definition", [ADD | {"type": "function"}, {"type": "function", "function": ADD}])
def test_calls_are_checked_against_the_schema_in_any_order(definition):
    tools = tools_from_json(json.dumps([definition]).encode())
    for name, arguments, valid in [*CALLS, *reversed(CALLS)]:
        assert tools.accepts(name, arguments) is valid, (name, arguments)


@pytest.mark.parametrize("tools", [Tools(), Tools([]), tools_from_json(b"null"), tools_from_json(b"")])
def test_without_recorded_tools_a_call_only_has_to_parse(tools):
    assert not tools.has_invalid_call([("anything", '{"x": 1}'), ("now", "")], "Write <tool_call> to call a tool.")
    assert tools.has_invalid_call([("anything", '{"x": 1}'), ("anything", '{"x":')])


@pytest.mark.parametrize("schema", [{"type": "dict"}, {"$ref": "#/nowhere"}, {"$ref": "other.json"}, {"$ref": "#"}, 3])
def test_a_faulty_schema_is_not_blamed_on_the_model(schema):
    assert Tools([{"name": "f", "parameters": schema}]).accepts("f", "{}")


def test_a_call_that_the_server_could_not_parse_is_invalid():
    assert Tools([ADD]).has_invalid_call([], '<tool_call>{"name": "add", "arguments": {"a": </tool_call>')
    assert not Tools([ADD]).has_invalid_call([], "<think>No <tool_call> is needed.</think>It is 3.")


def test_the_shortcut_for_plain_calls_agrees_with_the_validator():
    rng = random.Random(0)
    rules = [{"type": kind} for kind in ("string", "integer", "number", "boolean", "array", "object", "null")]
    rules += [{"type": "array", "items": {"type": "integer"}}, {"type": "integer", "minimum": 2}, ADD["parameters"], {}]
    values = ["x", 1, 2.0, 2.5, True, None, [], [1], ["x"], {"a": 1}, {"a": None}]
    for _ in range(60):
        properties = {name: rng.choice(rules) for name in ("a", "b", "c-d")}
        schema = {"type": "object", "properties": properties, "required": rng.sample("abz", rng.randrange(2))}
        tools, validator = Tools([{"name": "f", "parameters": schema}]), Draft202012Validator(schema)
        for _ in range(40):
            arguments = {name: rng.choice(values) for name in rng.sample(["a", "b", "c-d", "z"], rng.randrange(3))}
            assert tools.accepts("f", json.dumps(arguments)) == validator.is_valid(arguments), (schema, arguments)
        assert not any(tools.accepts("f", text) for text in ("null", "3", '"{}"', "{"))
