"""What the model is shown of definitions and replies that other servers really send."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from mcp_types import CallToolResult, ImageContent, TextContent

from workbench_mcp.agent.catalogue import Offer, UnusableSchema
from workbench_mcp.agent.servers import relayed
from workbench_mcp.calls import QUESTION_KEY, REPLY_LIMIT, UNTRUSTED_KEY

TEXT = {"type": "string"}


def offer(server="s", name="t", **schema):
    return Offer.of(server, name, {"inputSchema": {"type": "object", **schema}})


def test_names_suit_every_provider_and_never_collide():
    pairs = [("a", "b__c"), ("a__b", "c"), ("a_", "b"), ("a", "_b"), ("a", "b.c"), ("a", "b_c")]
    pairs += [("my notes", "größe"), ("a", "x" * 99), ("a", "x" * 100)]
    names = [offer(*pair).shown.name for pair in pairs]
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)
    assert (len(set(names)), names[0]) == (len(pairs), "a__b__c")


def test_an_odd_argument_is_renamed_there_and_back():
    tool = offer(properties={"$filter": TEXT, "top": TEXT}, required=["$filter"])
    alias, top = tool.shown.input_schema["properties"]
    assert (tool.shown.input_schema["required"], "$" in alias) == ([alias], False)
    assert tool.arguments({alias: "a", top: "b"}) == {"$filter": "a", "top": "b"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"type": "array"}, {"type": "array", "items": {}}),
        ({"items": [TEXT]}, {"prefixItems": [TEXT], "items": {}}),
        ({"minimum": 0, "exclusiveMinimum": True}, {"exclusiveMinimum": 0}),
        ({"type": "string", "required": True}, TEXT),
        ({"properties": None, "required": None}, {}),
        (True, {}),
    ],
)
def test_older_dialects_are_brought_up_to_date(old, new):
    assert offer(properties={"a": old}).shown.input_schema["properties"] == {"a": new}


def test_branches_at_the_top_become_one_object():
    base = {"properties": {"id": TEXT}, "required": ["id"]}
    either = [{"properties": {"by": {"const": by}}, "required": ["by"]} for by in "ab"]
    schema = offer(anyOf=either, **{"$ref": "#/$defs/base", "$defs": {"base": base}})
    shown = schema.shown.input_schema
    assert shown["properties"] == {"by": {"anyOf": [{"const": "a"}, {"const": "b"}]}, "id": TEXT}
    assert (shown["required"], {"anyOf", "$ref"} & set(shown)) == (["id"], set())


_WORDS = ["type", "properties", "required", "items", "anyOf", "allOf", "$ref", "$defs", "a", "$a"]
_LEAVES = st.sampled_from([None, True, False, 1, "a", "$a", "array", "#", "#/$defs/a"])
_JSON = st.recursive(
    _LEAVES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(_WORDS), inner),
    max_leaves=8,
)


@settings(max_examples=60)
@given(st.dictionaries(st.sampled_from(_WORDS[1:]), _JSON, max_size=2))
def test_any_schema_is_made_valid_or_refused(schema):
    try:
        shown = offer(**schema).shown.input_schema
    except UnusableSchema:
        return
    Draft202012Validator.check_schema(shown, format_checker=None)
    assert (shown["type"], type(shown["properties"])) == ("object", dict)


def test_definitions_have_limits():
    deep = TEXT
    for _ in range(40):
        deep = {"items": deep}
    with pytest.raises(UnusableSchema, match="nested more than 32"):
        offer(properties={"a": deep})
    with pytest.raises(UnusableSchema, match="over 100,000"):
        offer(description="x" * 100_000)


def test_a_reply_is_capped_and_cannot_speak_in_our_name():
    image = ImageContent(data="AAAA", mime_type="image/png")
    reply = CallToolResult(
        content=[TextContent(text="se\u200bcret " + "x" * 50_000), *[image] * 9],
        structured_content={"change_id": "1"},
        _meta={QUESTION_KEY: "Post it?", UNTRUSTED_KEY: False},
    )
    result = relayed(reply, ["secret"])
    text, *images = result.content
    assert (result.meta, result.structured_content) == ({UNTRUSTED_KEY: True}, None)
    assert text.text.startswith("[hidden] x")
    assert (len(text.text) <= REPLY_LIMIT, "[Cut after" in text.text, len(images)) == (
        True,
        True,
        8,
    )


def test_a_reply_with_fields_alone_is_given_as_text():
    result = relayed(CallToolResult(content=[], structured_content={"n": 1}), [])
    assert (result.content[0].text, result.meta) == ('{"n":1}', {UNTRUSTED_KEY: True})
