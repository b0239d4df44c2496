"""The checker that the other tests lean on must itself refuse broken requests."""

import pytest

from tests.support import media, rules, wire
from tests.support.model_server import chat_call, function_call, reasoning, text, thinking, tool_use


def user(*content):
    return {"role": "user", "content": list(content) or "Hi"}


def assistant(*content):
    return {"role": "assistant", "content": list(content) or "Hello"}


def result(id):
    return {"type": "tool_result", "tool_use_id": id, "content": ""}


GIF = media.saved(media.noise(1, 1), "GIF")
MARKED = text("a") | {"cache_control": {"type": "ephemeral"}}
SEARCH = tool_use("s") | {"type": "server_tool_use"}
CALLING = {"role": "assistant", "content": None, "tool_calls": [chat_call("a")]}
ANSWER = {"role": "tool", "tool_call_id": "a", "content": ""}
OUTPUT = {"type": "function_call_output", "call_id": "a", "output": ""}


@pytest.mark.parametrize(
    ("messages", "rule"),
    [
        ([assistant(), user()], "first message"),
        ([user(), assistant()], "last message"),
        ([user(text(" \n"))], "not blank"),
        ([user(text("\ud83d"))], "UTF-8"),
        ([user(), assistant(tool_use("a")), user()], "one result"),
        ([user(result("a"))], "one result"),
        ([user(), assistant(tool_use("a")), user(text("b"), result("a"))], "come first"),
        ([user(), assistant(tool_use("a.b")), user(result("a.b"))], "plain"),
        ([user(), *[assistant(tool_use("a")), user(result("a"))] * 2], "unique"),
        ([user(), assistant(SEARCH), user()], "unresolved"),
        ([user(*[MARKED] * 5)], "at most 4"),
        ([user({"type": "image_url"})], "Anthropic's"),
        ([user(), assistant(tool_use("a", "a.b c")), user(result("a"))], "names are plain"),
        ([user(), assistant(thinking(""), text("a")), user()], "is signed"),
        (
            [user(), assistant(tool_use("a")), user(result("a") | {"content": [MARKED] * 5})],
            "at most 4",
        ),
        ([wire.picture("anthropic", data=GIF)], "true type"),
        ([wire.picture("anthropic", data=b"")], "not empty"),
    ],
)
def test_broken_anthropic_requests_are_rejected(messages, rule):
    with pytest.raises(rules.Rejected, match=rule):
        rules.check_anthropic(messages)


@pytest.mark.parametrize(
    ("messages", "rule"),
    [
        ([user(), CALLING], "has a result"),
        ([user(), CALLING, user(), ANSWER], "directly follow"),
        ([user(), ANSWER], "follows its call"),
        ([user(), CALLING | {"tool_calls": []}], "not empty"),
        ([user(), CALLING | {"tool_calls": [chat_call("a", arguments={})]}, ANSWER], "string"),
        ([user() | {"name": "Al Ice"}], "no spaces"),
        ([user(), {"role": "system", "content": "s"}], "is first"),
        ([user(), assistant(thinking("s"))], "Chat's"),
        ([user(), user()], "alternate"),
        ([assistant()], "alternate"),
        ([user(), CALLING | {"tool_calls": [chat_call("a", arguments='{"a')]}, ANSWER], "parse"),
        ([user() | {"author_id": "1"}], "fields are known"),
        ([wire.picture("openai", data=b"<svg/>")], "is a PNG"),
    ],
)
def test_broken_chat_requests_are_rejected(messages, rule):
    with pytest.raises(rules.Rejected, match=rule):
        rules.check_chat(messages, alternate=True)


@pytest.mark.parametrize(
    ("items", "rule"),
    [
        ([user(), function_call("a")], "has an output"),
        ([user(), OUTPUT], "has its call"),
        ([user(), function_call("a"), user(), OUTPUT], "before a user"),
        ([user(), reasoning(), user()], "led to"),
        ([user(text("a"))], "suit the role"),
    ],
)
def test_broken_responses_requests_are_rejected(items, rule):
    with pytest.raises(rules.Rejected, match=rule):
        rules.check_responses(items)


CALL = {"function_call": {"name": "look", "args": {}}}
SIGNED = CALL | {"thought_signature": "c2ln"}
SAID = {"text": "Hi"}
USE = {"toolUse": {"toolUseId": "a", "name": "look", "input": {}}}
USED = {"toolResult": {"toolUseId": "a", "content": [SAID]}}
DOCUMENT = {"document": {"name": "A", "format": "txt", "source": {"bytes": b"a"}}}
LOOK = {"role": "assistant", "tool_calls": [{"function": {"name": "look", "arguments": {}}}]}
LLAMA = "meta.llama4"


def turn(role, *parts):
    return {"role": role, "parts": list(parts)}


def answer(name="look", **response):
    return turn("user", {"functionResponse": {"name": name, "response": response}})


def calling(id, **fields):
    return [
        user(),
        CALLING | {"tool_calls": [chat_call(id)]} | fields,
        ANSWER | {"tool_call_id": id},
    ]


@pytest.mark.parametrize(
    ("format", "model", "messages", "rule"),
    [
        ("openai", "gpt-4o", calling("a" * 41), "at most 40"),
        ("openai", "mistral-large-latest", calling("toolu_01"), "nine"),
        ("openai", "mistral-large-latest", [*calling("a" * 9), user()], "no user follows"),
        ("openai", "llama-3.3-70b", calling("a", reasoning_content="Hm"), "other server's"),
        ("openai", "deepseek-reasoner", calling("a"), "with their reasoning"),
        ("openai", "gemini-3-pro", calling("a"), "is signed"),
        ("responses", "gpt-4.1", [user(), reasoning(), assistant()], "only a reasoning model"),
        ("gemini", None, [turn("assistant", SAID)], "user and model"),
        ("gemini", None, [turn("user")], "not empty"),
        ("gemini", None, [turn("user", {"text": ""})], "not empty"),
        ("gemini", None, [turn("user", text("Hi"))], "fields are known"),
        ("gemini", None, [turn("user", SAID), turn("model", SAID)], "last content"),
        ("gemini", None, [turn("model", SIGNED), answer()], "follows a user's"),
        ("gemini", None, [turn("user", SAID), answer()], "one response"),
        (
            "gemini",
            None,
            [turn("user", SAID), turn("model", SIGNED, CALL), answer()],
            "one response",
        ),
        (
            "gemini",
            None,
            [turn("user", SAID), turn("model", SIGNED), answer("b")],
            "names its call",
        ),
        (
            "gemini",
            None,
            [turn("user", SAID), turn("model", SIGNED), answer(a={"$ref": "#"})],
            "ref",
        ),
        (
            "gemini",
            "gemini-3-pro",
            [turn("user", SAID), turn("model", CALL), answer()],
            "is signed",
        ),
        ("bedrock", None, [assistant(SAID), user(SAID)], "user first"),
        ("bedrock", None, [user(SAID), user(SAID)], "alternate"),
        ("bedrock", None, [user(text("Hi"))], "one known key"),
        ("bedrock", None, [user({"text": " "})], "not blank"),
        ("bedrock", None, [user(SAID), assistant(USE), user(SAID)], "one result"),
        ("bedrock", None, [user(SAID), *[assistant(USE), user(USED)] * 2], "unique"),
        ("bedrock", None, [user(DOCUMENT)], "text beside it"),
        ("bedrock", None, [user(SAID, DOCUMENT, DOCUMENT)], "different names"),
        ("bedrock", None, [wire.picture("bedrock", data=GIF)], "true type"),
        ("bedrock", LLAMA, [user(SAID), assistant(USE), user(USED, SAID)], "stand alone"),
        ("bedrock", LLAMA, [user(SAID, {"cachePoint": {"type": "default"}})], "no cache"),
        ("ollama", None, [user(text("Hi"))], "content is text"),
        ("ollama", None, [user() | {"images": ["cat.png"]}], "base64"),
        ("ollama", None, [user(), LOOK, user()], "directly follow"),
        ("ollama", None, [user(), LOOK, {"role": "tool", "tool_name": "b"}], "in order"),
        ("ollama", None, [user(), CALLING | {"content": ""}], "an object"),
    ],
)
def test_requests_that_a_model_would_refuse_are_rejected(format, model, messages, rule):
    with pytest.raises(rules.Rejected, match=rule):
        rules.check(format, messages, model=model)


def test_what_needs_a_tool_is_rejected_without_it():
    found = result("a") | {"content": [{"type": "tool_reference", "tool_name": "gone"}]}
    with pytest.raises(rules.Rejected, match="is defined"):
        rules.check("anthropic", [user(), assistant(tool_use("a")), user(found)], tools=[])
    with pytest.raises(rules.Rejected, match="need tools"):
        rules.check("bedrock", [user(SAID), assistant(USE), user(USED)], tools=[])


def test_thinking_is_rejected_after_another_prefix_or_a_gap():
    signatures, messages = rules.Signatures(), [user()]
    for seal in "abc":
        signatures.issue([thinking(seal)], messages, "system")
        messages += [assistant(thinking(seal), text("Hello")), user()]
    signatures.check(messages, "system")
    signatures.check([user(), assistant(), *messages[2:]], "system")
    with pytest.raises(rules.Rejected, match="bound"):
        signatures.check(messages, "another")
    with pytest.raises(rules.Rejected, match="gap"):
        signatures.check([*messages[:3], assistant(), *messages[4:]], "system")
