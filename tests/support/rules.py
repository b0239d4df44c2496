"""The providers' rules for a request, written apart from the code that must keep them.

Each check raises `Rejected` where the real API would answer 400.
"""

import json
import re

THINKING = ("thinking", "redacted_thinking")
_ANTHROPIC_ONLY = {*THINKING, "tool_use", "tool_result", "server_tool_use", "image"}
_CHAT_ONLY = {"image_url", "file", "input_audio"}
_RESPONSES_ONLY = {"input_text", "output_text", "input_image", "reasoning", "function_call"}


class Rejected(AssertionError):
    pass


def require(condition, rule):
    if not condition:
        raise Rejected(rule)


def blocks_of(message):
    content = message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def check_context(context):
    """Check a context in every form."""
    check_anthropic(context.for_anthropic(), context.system, may_end_with_reply=True)
    check_chat(context.for_openai())
    check_chat(context.for_openai(alternate=True), alternate=True)
    check_responses(context.for_responses())


def _check_encodable(request):
    try:
        json.dumps(request, ensure_ascii=False, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise Rejected("the request is not JSON in UTF-8") from error


def check_anthropic(messages, system="", tools=None, *, may_end_with_reply=False):
    _check_encodable([messages, system, tools])
    require(isinstance(system, str | list), "system is text or blocks")
    require(may_end_with_reply or messages, "a request needs a message")
    turns = _turns(messages)
    require(not turns or turns[0][0] == "user", "the first message is a user's")
    calls, server_calls, seen = [], set(), set()
    for role, blocks in turns:
        for block in blocks:
            _check_anthropic_block(block, role)
        kinds = [block["type"] for block in blocks]
        if role == "user":
            answered = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
            require(sorted(answered) == sorted(calls), "each call has one result in the next turn")
            require(set(kinds[: len(calls)]) <= {"tool_result"}, "results come first")
            require(not server_calls or len(kinds) == len(calls), "a server call is unresolved")
            calls = []
            continue
        calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
        require(len(seen | set(calls)) == len(seen) + len(calls), "call ids are unique")
        seen.update(calls)
        for block in blocks:
            if block["type"] in ("server_tool_use", "mcp_tool_use"):
                server_calls.add(block["id"])
            elif "tool_use_id" in block:
                require(block["tool_use_id"] in server_calls, "a server result has its call")
                server_calls.remove(block["tool_use_id"])
    require(not calls, "each call has a result")
    if not may_end_with_reply:
        require(turns[-1][0] == "user" or server_calls, "the last message is a user's")
    everything = [*(system if isinstance(system, list) else []), *(tools or [])]
    everything += [block for _, blocks in turns for block in blocks]
    require(sum("cache_control" in block for block in everything) <= 4, "at most 4 cache markers")


def _turns(messages):
    """The server merges runs of one role."""
    turns = []
    for message in messages:
        require(message.keys() == {"role", "content"}, "a message has a role and content")
        require(message["role"] in ("user", "assistant"), "roles are user and assistant")
        require(message["content"], "content is not empty")
        if not turns or turns[-1][0] != message["role"]:
            turns.append((message["role"], []))
        turns[-1][1].extend(blocks_of(message))
    return turns


def _check_anthropic_block(block, role):
    kind = block.get("type")
    require(kind and kind not in _CHAT_ONLY | _RESPONSES_ONLY, "blocks are Anthropic's")
    if kind == "text":
        require(block["text"].strip(), "text is not blank")
    elif kind == "tool_use":
        require(role == "assistant", "only the assistant calls tools")
        require(re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]), "ids are plain")
        require(isinstance(block["input"], dict), "input is an object")
    elif kind == "tool_result":
        require(role == "user", "results are in user messages")
        for inner in blocks_of(block) if block.get("content") else []:
            _check_anthropic_block(inner, role)
    elif kind in THINKING:
        require(role == "assistant", "only the assistant thinks")
        require("cache_control" not in block, "thinking takes no cache marker")


class Signatures:
    """Binds each thinking block that a model produces to the request that it answered."""

    def __init__(self):
        self._prefixes = {}

    def issue(self, content, messages, system="", tools=None):
        for seal in _seals(content):
            self._prefixes[seal] = _prefix(messages, system, tools)

    def check(self, messages, system="", tools=None):
        for index, message in enumerate(messages):
            for seal in _seals(blocks_of(message)) if message["role"] == "assistant" else []:
                if seal not in self._prefixes:
                    continue
                then, thought_then = self._prefixes[seal]
                now, thought_now = _prefix(messages[:index], system, tools)
                require(now == then, "thinking is bound to its prefix")
                kept = thought_then[len(thought_then) - len(thought_now) :]
                require(thought_now == kept, "earlier thinking has no gap, and none comes back")


def _seals(blocks):
    return [b.get("signature") or b.get("data") for b in blocks if b.get("type") in THINKING]


def _prefix(messages, system, tools):
    blocks = [(message["role"], block) for message in messages for block in blocks_of(message)]
    shown = [
        (role, {key: value for key, value in block.items() if key != "cache_control"})
        for role, block in blocks
        if block["type"] not in THINKING
    ]
    return json.dumps([system or "", tools or [], shown]), _seals(block for _, block in blocks)


def check_chat(messages, *, alternate=False):
    _check_encodable(messages)
    waiting, previous = [], None
    for index, message in enumerate(messages):
        role = message["role"]
        require(role in ("system", "user", "assistant", "tool"), "roles are known")
        require(role != "system" or not index, "the one system message is first")
        require(not re.search(r"\s", message.get("name") or ""), "a name has no spaces")
        for block in blocks_of(message):
            kind = block.get("type")
            require(kind not in _ANTHROPIC_ONLY | _RESPONSES_ONLY, "parts are Chat's")
            require(role == "user" or kind in ("text", "refusal"), "only users attach things")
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


def _chat_calls(message):
    calls = message.get("tool_calls")
    require(calls != [], "a list of calls is not empty")
    require(calls or message.get("content") is not None, "content is null only beside calls")
    for call in calls or []:
        require(call["id"], "a call has an id")
        if call["type"] == "function":
            require(isinstance(call["function"]["arguments"], str), "arguments are a string")
    ids = [call["id"] for call in calls or []]
    require(len(set(ids)) == len(ids), "call ids are unique in a message")
    return ids


def check_responses(items):
    _check_encodable(items)
    waiting = {}
    for item, following in zip(items, [*items[1:], None], strict=False):
        kind = item.get("type", "message")
        if kind == "message":
            require(item["role"] != "user" or not waiting, "outputs come before a user speaks")
            allowed = ("output_text", "refusal") if item["role"] == "assistant" else ("input_",)
            for part in item["content"] if isinstance(item["content"], list) else []:
                require(part["type"].startswith(allowed), "parts suit the role")
        elif kind == "reasoning":
            is_output = following and following.get("role") in (None, "assistant")
            require(
                is_output and following.get("type") != "function_call_output",
                "reasoning is followed by the item that it led to",
            )
        elif kind.endswith("_call") and item.get("call_id"):
            require(item["call_id"] not in waiting, "open call ids are unique")
            if kind == "function_call":
                require(isinstance(item["arguments"], str), "arguments are a string")
            waiting[item["call_id"]] = kind
        elif kind.endswith("_output") and item.get("call_id"):
            call = waiting.pop(item["call_id"], "")
            require(call and kind.startswith(call.removesuffix("_call")), "an output has its call")
        else:
            require(kind not in _ANTHROPIC_ONLY | _CHAT_ONLY, "items are Responses'")
    require(not waiting, "each call has an output")
