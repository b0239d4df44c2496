"""Bedrock's Converse API, with media as bytes for boto3 or as base64 on the wire."""

import re

from tests.support.rules.common import count_markers, dicts_in, require
from tests.support.rules.media import check_attachment

_KINDS = {
    *("text", "image", "document", "video", "audio", "toolUse", "toolResult", "reasoningContent"),
    *("cachePoint", "guardContent", "citationsContent", "searchResult"),
}
_IN_RESULTS = {"text", "json", "image", "document", "video", "searchResult"}


def check_bedrock(
    messages, system=(), tools=None, *, model=None, may_end_with_reply=False, lenient=False
):
    """`tools` is None where they are not known. Rules that vary by model need `model`."""
    model = model or "claude"
    calls, role = [], "user" if lenient and messages[0]["role"] == "assistant" else "assistant"
    for message in messages:
        require(message.keys() == {"role", "content"}, "a message has a role and content")
        expected = "user" if role == "assistant" else "assistant"
        role, blocks = message["role"], message["content"]
        require(role == expected, "roles alternate, user first")
        require(blocks, "content is not empty")
        for block in blocks:
            require(len(block) == 1 and block.keys() <= _KINDS, "a block has one known key")
            if not (lenient and block == {"text": "\n"}):
                _check_block(block, role, model)
        kinds = [next(iter(block)) for block in blocks if "cachePoint" not in block]
        is_marked_tool_turn = len(kinds) < len(blocks) and "toolResult" in kinds
        require(not (is_marked_tool_turn and "nova" in model), "Nova caches no result's message")
        require("document" not in kinds or "text" in kinds, "a document has text beside it")
        if role == "assistant":
            uses = [block["toolUse"] for block in blocks if "toolUse" in block]
            calls = [use["toolUseId"] for use in uses if use.get("type") != "server_tool_use"]
            require(not calls or tools != [], "calls need tools in the request")
            if calls and re.search("llama|stral|xtral", model):
                require("text" not in kinds, "calls stand alone")
            require(kinds[-1] != "reasoningContent", "a reply does not end with reasoning")
            continue
        answered = [block["toolResult"]["toolUseId"] for block in blocks if "toolResult" in block]
        require(sorted(answered) == sorted(calls), "each call has one result in the next message")
        require(set(kinds[: len(calls)]) <= {"toolResult"}, "results come first")
        if calls and re.search("llama|pixtral", model):
            require(len(kinds) == len(calls), "results stand alone")
        calls = []
    require(not calls, "each call has a result")
    require(may_end_with_reply or role == "user", "the last message is a user's")
    _check_whole(messages, [*system, *(tools or [])])


def _check_whole(messages, preamble):
    found = [*dicts_in(messages, skip=("input", "json"))]
    names = [each["document"]["name"] for each in found if "document" in each]
    require(len(set(names)) == len(names), "documents have different names")
    ids = [each["toolUse"]["toolUseId"] for each in found if "toolUse" in each]
    require(len(set(ids)) == len(ids), "call ids are unique")
    require(count_markers([messages, preamble]) <= 4, "at most 4 cache points")


def _check_block(block, role, model):
    [(kind, value)] = block.items()
    is_first_class = re.search(r"claude|nova|^arn:", model)
    if kind == "text":
        require(value.strip(), "text is not blank")
    elif kind in ("image", "document"):
        require(role == "user", "only users attach things")
        if "bytes" in value["source"]:
            check_attachment("bedrock", f"{kind}/{value['format']}", value["source"]["bytes"])
        if kind == "document":
            plain = r"[a-zA-Z0-9()\[\]-]+( [a-zA-Z0-9()\[\]-]+)*"
            require(re.fullmatch(plain, value["name"]), "a document's name is plain")
    elif kind == "cachePoint":
        require(is_first_class, "this model has no cache")
    elif kind == "reasoningContent":
        is_signed = value.get("redactedContent") or value["reasoningText"].get("signature")
        require(is_signed or "claude" not in model, "Claude's reasoning is signed")
    elif kind == "json":
        _check_object(value)
    elif kind == "toolUse":
        require(role == "assistant", "only the assistant calls tools")
        require(re.fullmatch(r"[a-zA-Z0-9_.:-]{1,64}", value["toolUseId"]), "ids are plain")
        require(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", value["name"]), "tool names are plain")
        _check_object(value["input"])
    elif kind == "toolResult" and role == "user":
        require(value["content"], "a result is not empty")
        require("status" not in value or "writer" not in model, "this model takes no status")
        for inner in value["content"]:
            require(len(inner) == 1 and inner.keys() <= _IN_RESULTS, "a block has one known key")
            require("image" not in inner or "pixtral" not in model, "no image in this result")
            _check_block(inner, role, model)


def _check_object(value):
    require(isinstance(value, dict), "JSON is an object")
    keys = {key for each in dicts_in(value, skip=()) for key in each}
    require(not keys & {"", "__type"}, "no key is empty or __type")
