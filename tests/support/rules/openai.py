"""Chat Completions, with the rules of the servers that copy it, and the Responses API."""

import json
import re

from tests.support.rules.common import (
    ANTHROPIC_ONLY,
    CHAT_ONLY,
    RESPONSES_ONLY,
    blocks_of,
    check_encodable,
    count_markers,
    require,
)
from tests.support.rules.media import check_url

# Every field that some server takes in a message.
_FIELDS = {
    *("role", "content", "name", "tool_calls", "tool_call_id", "refusal", "annotations", "audio"),
    *("function_call", "prefix", "cache_control", "extra_content", "provider_specific_fields"),
    *("reasoning", "reasoning_content", "reasoning_details", "reasoning_text"),
    *("reasoning_opaque", "thinking_blocks"),
}


def check_chat(messages, *, model=None, alternate=False):
    check_encodable(messages)
    model = (model or "").lower()
    require(count_markers(messages) <= 4, "at most 4 cache markers")
    waiting, previous = [], None
    for message in messages:
        role = message["role"]
        require(role in ("system", "user", "assistant", "tool"), "roles are known")
        require(role != "system" or previous in (None, "system"), "a system message is first")
        require(message.keys() <= _FIELDS, "fields are known")
        _check_for_model(message, previous, model)
        require(not re.search(r"\s", message.get("name") or ""), "a name has no spaces")
        for block in blocks_of(message):
            kind = block.get("type")
            if isinstance(block.get("thinking"), list) and (not model or "stral" in model):
                continue  # Mistral's own
            require(kind not in ANTHROPIC_ONLY | RESPONSES_ONLY, "parts are Chat's")
            require(role == "user" or kind in ("text", "refusal"), "only users attach things")
            if kind == "image_url":
                check_url("openai", block["image_url"]["url"])
        if role == "tool":
            require(message["tool_call_id"] in waiting, "a result follows its call")
            require(message.get("content") is not None, "a result has content")
            waiting.remove(message["tool_call_id"])
        else:
            require(not waiting, "results directly follow their calls")
            waiting = _chat_calls(message)
        if alternate and role in ("user", "assistant"):
            allowed = (None, "system", "assistant") if role == "user" else ("user", "tool")
            require(previous in allowed, "roles alternate, user first")
        previous = role
    require(not waiting, "each call has a result")


def _check_for_model(message, previous, model):
    calls = message.get("tool_calls") or []
    ids = [call["id"] for call in calls]
    if re.search("stral|pixtral", model):
        require(all(re.fullmatch("[a-zA-Z0-9]{9}", id) for id in ids), "ids are nine characters")
        require((previous, message["role"]) != ("tool", "user"), "no user follows a result")
    if "gemini" not in model and model:
        names = [call["function"]["name"] for call in calls if "function" in call]
        require(not re.search("[.:]", "".join(names)), "only Gemini takes dots in a name")
    if re.search("stral|llama", model):
        fields = {key for each in (message, *calls) for key in each}
        require(not fields & {"reasoning_content", "extra_content"}, "no other server's fields")
    if re.match(r"gpt-\d|o\d", model):
        require(all(len(id) <= 40 for id in ids), "ids have at most 40 characters")
    if model.startswith("gemini-3") and calls:
        require("__thought__" in ids[0] or calls[0].get("extra_content"), "a first call is signed")
    if model == "deepseek-reasoner" and calls:
        require(message.get("reasoning_content"), "calls come with their reasoning")


def _check_function(function):
    require(re.fullmatch(r"[a-zA-Z0-9_.:-]{1,64}", function["name"]), "tool names are plain")
    require(isinstance(function["arguments"], str), "arguments are a string")
    try:
        arguments = json.loads(function["arguments"])
    except ValueError:
        arguments = None
    require(isinstance(arguments, dict), "arguments parse as an object")
    check_encodable(arguments)


def _chat_calls(message):
    calls = message.get("tool_calls")
    require(calls != [], "a list of calls is not empty")
    require(calls or message.get("content") is not None, "content is null only beside calls")
    for call in calls or []:
        require(call["id"], "a call has an id")
        if call["type"] == "function":
            _check_function(call["function"])
    ids = [call["id"] for call in calls or []]
    require(len(set(ids)) == len(ids), "call ids are unique in a message")
    return ids


def check_responses(items, *, model=None):
    check_encodable(items)
    waiting, running = {}, {}
    for item, following in zip(items, [*items[1:], None], strict=False):
        kind = item.get("type", "message")
        require(item.get("id") != "__fake_id__" and "metadata" not in item, "fields are known")
        if kind == "message":
            require(item["role"] != "user" or not waiting, "outputs come before a user speaks")
            allowed = ("output_text", "refusal") if item["role"] == "assistant" else ("input_",)
            for part in item["content"] if isinstance(item["content"], list) else []:
                require(part["type"].startswith(allowed), "parts suit the role")
                require(part.get("text") != "", "text is not empty")
                if part.get("image_url"):
                    check_url("responses", part["image_url"])
        elif kind == "reasoning":
            require(not re.match("gpt-4", model or ""), "only a reasoning model takes reasoning")
            is_output = following and following.get("role") in (None, "assistant")
            require(
                is_output and following.get("type") != "function_call_output",
                "reasoning is followed by the item that it led to",
            )
        elif kind.endswith("_call") and item.get("call_id"):
            require(item["call_id"] not in waiting, "open call ids are unique")
            require(len(item["call_id"]) <= 64, "ids have at most 64 characters")
            if kind == "function_call":
                _check_function(item)
            (running if item.get("async") else waiting)[item["call_id"]] = kind
        elif kind.endswith("_output") and item.get("call_id"):
            call = waiting.pop(item["call_id"], "") or running.pop(item["call_id"], "")
            require(call and kind.startswith(call.removesuffix("_call")), "an output has its call")
        else:
            require(kind not in ANTHROPIC_ONLY | CHAT_ONLY, "items are Responses'")
    require(not waiting, "each call has an output")
