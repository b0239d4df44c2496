"""Anthropic's Messages API."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from store import inputs
from store.providers.parts import (
    OPENING,
    UNSHOWN,
    Entry,
    Part,
    call_id,
    field,
    is_blank,
    portable,
    read_inner,
    with_unique_ids,
)
from store.values import Block

FORMAT = "anthropic"
MAX_MARKERS = 4
_LOOKBACK = 20
_THINKING = ("thinking", "redacted_thinking")
_OWN_TYPES = (*_THINKING, "image", "document", "search_result", "tool_reference")
_DATA_URL = re.compile(r"data:(image/(?:jpeg|png|gif|webp));base64,")


def owns(block: Block) -> bool:
    kind = str(block.get("type"))
    return kind in _OWN_TYPES or kind.endswith(("tool_use", "tool_result"))


def read(blocks: list[Block]) -> list[Part]:
    return [_read(block) for block in blocks]


def _read(block: Block) -> Part:
    kind = field(block, "type", str, "A block")
    if kind == "text":
        return Part("text", field(block, "text", str, "A text block"), FORMAT, block)
    if kind == "image":
        return Part("image", _url(field(block, "source", dict, "An image block")), FORMAT, block)
    if kind == "tool_use":
        what = "A tool_use block"
        arguments = inputs.encode(field(block, "input", dict, what), what)
        id, name = call_id(field(block, "id", str, what)), field(block, "name", str, what)
        return Part("call", arguments, FORMAT, block, id, name)
    if kind == "tool_result":
        id = call_id(field(block, "tool_use_id", str, "A tool_result block"))
        inner = tuple(read_inner(block.get("content"), read))
        return Part("result", "", FORMAT, block, id, "", bool(block.get("is_error")), inner)
    if kind in _THINKING:
        return Part("thinking", "", FORMAT, block)
    source = block.get("source")
    is_file = isinstance(source, dict) and source.get("type") in ("base64", "url", "file")
    return Part("file" if is_file else "private", "", FORMAT, block)


def _url(source: Block) -> str:
    if source.get("type") == "base64":
        return f"data:{source.get('media_type')};base64,{field(source, 'data', str, 'An image')}"
    return str(source.get("url") or "")


def result_block(id: str, content: str | list[Block]) -> Block:
    return {"type": "tool_result", "tool_use_id": id, "content": content}


def is_bound(part: Part) -> bool:
    """Whether a part is valid only after the very prefix that it was made with."""
    return part.kind == "thinking" and part.format == FORMAT


def is_running(result: Part) -> bool:
    """Whether more results may follow this one."""
    return (result.native(FORMAT) or {}).get("status") == "running"


def render(entries: Iterable[Entry]) -> list[Block]:
    """The messages of a request, with all their thinking and no cache marker."""
    messages: list[Block] = []
    for entry in with_unique_ids(entries, lambda call: re.sub(r"[^a-zA-Z0-9_-]", "_", call.id)):
        role = "assistant" if entry.role == "assistant" else "user"
        blocks = _blocks(portable(entry.parts, FORMAT, entry.role))
        if messages and role == "user" == messages[-1]["role"]:
            messages[-1]["content"] += blocks
        elif blocks:
            messages.append({"role": role, "content": blocks})
    if messages and messages[0]["role"] != "user":
        messages.insert(0, {"role": "user", "content": [_text(OPENING)]})
    return _without_broken_server_calls(messages)


def _blocks(parts: Iterable[Part]) -> list[Block]:
    return [_block(part) for part in parts if not is_blank(part)]


def _block(part: Part) -> Block:
    # Stored markers would add up to more than a request may hold.
    raw = unmarked(part.raw) if part.raw and part.format == FORMAT else {}
    if part.kind == "text":
        return raw if raw.get("text") == part.text else _text(part.text)
    if part.kind == "call":
        block = raw or {"type": "tool_use", "id": "", "name": part.name, "input": _input(part.text)}
        return block | {"id": part.id}
    if part.kind == "result":
        return _result(part, raw)
    return raw or _image(part.text)


def _text(text: str) -> Block:
    return {"type": "text", "text": text}


def _image(url: str) -> Block:
    if match := _DATA_URL.match(url):
        source = {"type": "base64", "media_type": match[1], "data": url[match.end() :]}
        return {"type": "image", "source": source}
    if url.startswith("data:"):
        return _text(UNSHOWN)
    return {"type": "image", "source": {"type": "url", "url": url}}


def _input(arguments: str) -> Block:
    """Another provider's arguments need not be an object, nor even JSON."""
    try:
        value = inputs.plain(json.loads(arguments or "{}"), "arguments")
    except (ValueError, RecursionError):
        value = None
    return value if isinstance(value, dict) else {"arguments": arguments}


def _result(part: Part, raw: Block) -> Block:
    block = (raw or result_block(part.id, "")) | {"tool_use_id": part.id}
    inner = _blocks(portable(part.parts, FORMAT, "tool"))
    only_text = [item["type"] for item in inner] in ([], ["text"])
    if isinstance(block.get("content"), list) or not only_text:
        block["content"] = inner
    elif "content" in block:
        block["content"] = inner[0]["text"] if inner else ""
    if part.is_error:
        block["is_error"] = True
        block["content"] = block.get("content") or "Error"  # a failure may not be empty
    return block


def system_text(system: str | list[Block]) -> str:
    return system if isinstance(system, str) else "\n\n".join(block["text"] for block in system)


def needs_prompt(messages: Sequence[Block]) -> bool:
    """Whether a caller must add to these. Only a paused server tool can go on from a reply."""
    if not messages:
        return True
    return messages[-1]["role"] == "assistant" and not any(
        map(_is_server_call, messages[-1]["content"])
    )


def _is_server_call(block: Block) -> bool:
    return str(block.get("type")).endswith("_tool_use")


def _without_broken_server_calls(messages: list[Block]) -> list[Block]:
    """Leave out server calls that a user interrupted, and server results that lost their call."""
    pending: dict[str, Block] = {}
    broken: list[Block] = []
    for message in messages:
        for block in message["content"]:
            if message["role"] == "user":
                if pending and block["type"] != "tool_result":
                    broken += pending.values()
                    pending.clear()
            elif _is_server_call(block):
                pending[str(block.get("id"))] = block
            elif "tool_use_id" in block and not pending.pop(str(block["tool_use_id"]), None):
                broken.append(block)
    if not broken:
        return messages
    gone, ids = {id(block) for block in broken}, [block.get("id") for block in broken]
    for message in messages:
        message["content"] = [block for block in message["content"] if id(block) not in gone]
        for block in message["content"]:
            caller = block.get("caller")
            if isinstance(caller, dict) and caller.get("tool_id", "") in ids:
                del block["caller"]
    return [message for message in messages if message["content"]]


# What follows works on the messages of a request, each with a list of blocks, and changes none.


def holds_thinking(message: Block) -> bool:
    return any(block.get("type") in _THINKING for block in message["content"])


def without_thinking(message: Block) -> Block:
    """The message may come back with no content, and must then be left out."""
    content = [block for block in message["content"] if block.get("type") not in _THINKING]
    return message | {"content": content}


def fingerprints(system: Any, tools: Any, messages: Iterable[Block]) -> Iterator[str]:
    """A digest of what precedes each message, and last, one of the whole request.

    Thinking and cache markers are left out of it, since both may go without harm.
    """
    digest = hashlib.sha256(_canonical([system or None, tools or None]))
    for message in messages:
        yield digest.hexdigest()[:32]
        if content := without_thinking(message)["content"]:
            digest.update(_canonical(content) + message["role"].encode())
    yield digest.hexdigest()[:32]


def _canonical(value: Any) -> bytes:
    def bare(item: Any) -> Any:
        if isinstance(item, list):
            return [*map(bare, item)]
        return unmarked(item) if isinstance(item, dict) else item

    return json.dumps(bare(value)).encode()


def with_valid_thinking(messages: Sequence[Block], valid: Sequence[bool]) -> list[Block]:
    """Keep the last unbroken run of thinking whose prefix holds, since a gap is rejected.

    `valid` says for each message whether what precedes it is as it was.
    """
    run: set[int] = set()
    for index in reversed(range(len(messages))):
        if holds_thinking(messages[index]):
            # A reply that was cut off while thinking is rejected too.
            if valid[index] and messages[index]["content"][-1].get("type") not in _THINKING:
                run.add(index)
            elif run:
                break
    kept = (m if index in run else without_thinking(m) for index, m in enumerate(messages))
    return [message for message in kept if message["content"]]


def can_carry_marker(block: Block) -> bool:
    kind = block.get("type")
    return kind not in _THINKING and (kind != "text" or bool(block["text"].strip()))


def marked(block: Block) -> Block:
    return block | {"cache_control": {"type": "ephemeral"}}


def unmarked(block: Block) -> Block:
    return {key: value for key, value in block.items() if key != "cache_control"}


def count_markers(*lists: object) -> int:
    """How many markers a system prompt and tools hold."""
    blocks = [block for each in lists if isinstance(each, list) for block in each]
    return sum(bool(block.get("cache_control")) for block in blocks)


def with_markers(messages: Sequence[Block], limit: int, skip: int = 0) -> list[Block]:
    """Mark the end of what the next request will repeat: all but the last `skip` blocks.

    The cache looks only so far back, so after a burst the end of the last request is marked too.
    """
    replies = (n for n in reversed(range(len(messages))) if messages[n]["role"] == "assistant")
    last_reply = next(replies, 0)
    added = sum(len(message["content"]) for message in messages[last_reply:])
    places = [_last_place(messages, skip)]
    if added - skip >= _LOOKBACK:
        places.append(_last_place(messages[:last_reply], 0))
    result = list(messages)
    for number, index in [place for place in places if place][: max(limit, 0)]:
        content = list(result[number]["content"])
        content[index] = marked(content[index])
        result[number] = result[number] | {"content": content}
    return result


def _last_place(messages: Sequence[Block], skip: int) -> tuple[int, int] | None:
    places = (
        (number, index)
        for number in reversed(range(len(messages)))
        for index in reversed(range(len(messages[number]["content"])))
    )
    usable = (
        (number, index)
        for number, index in islice(places, skip, None)
        if can_carry_marker(messages[number]["content"][index])
    )
    return next(usable, None)
