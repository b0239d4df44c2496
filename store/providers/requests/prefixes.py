"""What depends on the start of a request staying the same: bound thinking, and the cache.

All of this works on rendered messages that have a role and a list of blocks, and changes none of
them. `is_thinking` tells which of the blocks are thinking.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from store.providers.entries import UNCHANGED, UNKNOWN, Target
from store.values import Block

BlockTest = Callable[[Block], bool]
_LOOKBACK = 20  # how many blocks the cache looks back from a marker


def _without_thinking(message: Block, is_thinking: BlockTest) -> Block:
    """The message may come back with no content, and must then be left out."""
    return message | {"content": [block for block in message["content"] if not is_thinking(block)]}


def fingerprints(
    system: Any, tools: Any, messages: Iterable[Block], is_thinking: BlockTest
) -> Iterator[str]:
    """A digest of what precedes each message, and last, one of the whole request.

    Thinking and cache markers are left out of it, since both may go without harm.
    """
    digest = hashlib.sha256(_canonical([system or None, tools or None]))
    for message in messages:
        yield digest.hexdigest()[:32]
        if content := [b for b in message["content"] if not (is_thinking(b) or "cachePoint" in b)]:
            digest.update(_canonical(content) + message["role"].encode())
    yield digest.hexdigest()[:32]


def _canonical(value: Any) -> bytes:
    def without_markers(item: Any) -> Any:
        if isinstance(item, list):
            return [*map(without_markers, item)]
        return unmarked(item) if isinstance(item, dict) else item

    return json.dumps(
        without_markers(value), default=lambda data: hashlib.sha256(data).hexdigest()
    ).encode()


def with_valid_thinking(
    messages: list[Block], made_after: Sequence[str | None], target: Target, is_thinking: BlockTest
) -> list[Block]:
    """Keep the last unbroken run of thinking whose prefix holds, since a gap is rejected.

    `made_after` has a fingerprint for each message that holds thinking.
    """
    if not made_after:
        return messages
    prefixes = list(fingerprints(target.system, target.tools, messages, is_thinking))
    thinkers = [
        index for index, message in enumerate(messages) if any(map(is_thinking, message["content"]))
    ]
    run: set[int] = set()
    longest = len(thinkers)
    for index, fingerprint in reversed(list(zip(thinkers, made_after, strict=True))):
        # A reply that was cut off while thinking is rejected too.
        is_whole = not is_thinking(messages[index]["content"][-1])
        digest, _, seen = (fingerprint or "").partition(":")
        if is_whole and digest in (prefixes[index], UNCHANGED) and len(run) < longest:
            run.add(index)
            if seen.isdecimal():  # thinking that its request had left out must not come back
                longest = min(longest, len(run) + int(seen))
        elif run:
            break
    kept = (
        m if index in run else _without_thinking(m, is_thinking) for index, m in enumerate(messages)
    )
    return [message for message in kept if message["content"]]


def fingerprint(messages: Sequence[Block], target: Target, is_thinking: BlockTest) -> str:
    """Of a whole request: its digest, and how many of its messages hold thinking.

    If it ends with a reply, the caller added a prompt that we never saw.
    """
    # Only a paused server tool can go on from a reply.
    if not messages or (
        messages[-1]["role"] == "assistant"
        and not any(map(is_server_call, messages[-1]["content"]))
    ):
        return UNKNOWN
    *_, digest = fingerprints(target.system, target.tools, messages, is_thinking)
    return f"{digest}:{sum(any(map(is_thinking, each['content'])) for each in messages)}"


def is_server_call(block: Block) -> bool:
    return str(block.get("type")).endswith("_tool_use")


def unmarked(value: Any) -> Any:
    """A block without its cache marker, or those of the blocks inside it."""
    if isinstance(value, list):
        return [*map(unmarked, value)]
    if not isinstance(value, dict):
        return value
    copy = value.copy()
    copy.pop("cache_control", None)
    for key in _NESTING:
        if key in copy:
            copy[key] = unmarked(copy[key])
    return copy


_NESTING = ("content", "source", "tool_references")


def count_markers(value: Any) -> int:
    """How many markers a block holds, or a list such as a system prompt or the tools."""
    if isinstance(value, list):
        return sum(map(count_markers, value))
    if not isinstance(value, dict):
        return 0
    count = 1 if value.get("cache_control") or value.get("cachePoint") else 0
    for key in _NESTING:
        if isinstance(inner := value.get(key), (dict, list)):
            count += count_markers(inner)
    return count


def marker_places(
    messages: Sequence[Block], skip: int, most: int, target: Target, suits: BlockTest
) -> list[tuple[int, int]]:
    """The message and block at the end of what the next request repeats: all but `skip` blocks.

    The cache looks only so far back, so after a burst the end of the last request is a place too.
    So are the ends of the target's `lasting` parts.
    """
    last_reply, added = len(messages), 0
    while last_reply:
        last_reply -= 1
        added += len(messages[last_reply]["content"])
        if messages[last_reply]["role"] == "assistant":
            break
    places = [_last_place(messages, skip, suits)]
    if added - skip >= _LOOKBACK:
        places.append(_last_place(messages[:last_reply], 0, suits))
    if target.lasting:
        replies = [n for n, message in enumerate(messages) if message["role"] == "assistant"]
        ends = [replies[-count] for count in target.lasting if 0 < count <= len(replies)]
        places += [_last_place(messages[:end], 0, suits) for end in ends]
    free = most - count_markers(target.system) - count_markers(target.tools)
    return [place for place in dict.fromkeys(places) if place][: max(free, 0)]


def _last_place(messages: Sequence[Block], skip: int, suits: BlockTest) -> tuple[int, int] | None:
    places = (
        (number, index)
        for number in reversed(range(len(messages)))
        for index in reversed(range(len(messages[number]["content"])))
    )
    for number, index in islice(places, skip, None):
        if suits(messages[number]["content"][index]):
            return number, index
    return None
