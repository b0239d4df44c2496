"""From a line's content, which may be text, parts or a provider's blocks, to a message's body."""

import re
from itertools import pairwise
from typing import Any

from store import inputs, providers
from store.errors import InvalidInputError
from store.importers import chats
from store.importers.lines import Line, as_metadata, unwrap
from store.importers.tools import CallPairing
from store.values import ParsedMessage, Role

_UNTYPED_FILES = {"inline_data", "inlineData", "file_data", "fileData", "mime_type"}
_STEP = {"type": "step-start"}  # Vercel's AI SDK keeps all the steps of a reply in one message
_THOUGHTS = ("reasoning", "think", "thinking", "thought")
_UNTYPED_BLOCKS = {"toolUse", "toolResult", "reasoningContent"}
_HOLDS_FILE = {"source", "image_url", "file", "file_id", "file_url", "file_data", "input_audio"}
_FILE_BLOCKS = ("image", "image_url", "audio", "video", "file", "document", "media")
_PROVIDERS_BLOCK = re.compile(
    r"(\w+_)?(text|image|audio|video|file|document|thinking|tool_use|result|url|call|output)"
    r"|message|reasoning|refusal|compaction|container_upload|tool_reference"
)


def body(line: Line, role: Role) -> ParsedMessage:
    if line.wire:
        is_ours = line.wire.get("role") not in (None, "developer")
        return providers.read_messages([line.wire | {"role": role} if is_ours else line.wire])[0]
    content = line.content if type(line.content) is str else _content(line.content, role)
    return providers.read_content(role, content)


def split_parts(line: Line, calls: CallPairing) -> list[Line]:
    """Take out the thoughts, calls and results that stand among a message's words."""
    parts = unwrap(line.content)
    if line.wire or not isinstance(parts, list):
        return [line]
    if any(isinstance(part, dict) and part.keys() & _UNTYPED_BLOCKS for part in parts):
        line.wire = {"role": line.role, "content": parts}
        return [line]
    if _STEP in parts[1:]:
        cut = parts.index(_STEP, 1)
        rest, line.content = line.beside(parts[cut:]), parts[:cut]
        return [*split_parts(line, calls), *split_parts(rest, calls)]
    words, thoughts, made, results = [], [], [], []
    for original in parts:
        part = unwrap(original)
        if not isinstance(part, dict):
            words.append(original)
        elif part.get("thought") is True or (part.get("type") in _THOUGHTS and _said_in(part)):
            thoughts.append(as_metadata(_said_in(part)))
        elif "toolCallId" in part and str(part.get("type")).startswith("tool-"):  # Vercel's AI SDK
            if part["type"] != "tool-result":
                name = part.get("toolName") or part["type"].removeprefix("tool-")
                made.append((part["toolCallId"], name, part.get("input") or part.get("args")))
            if "output" in part or "result" in part:
                results.append((part["toolCallId"], part.get("output", part.get("result"))))
        elif "type" in part:
            words += [] if part == _STEP else [original]
        elif call := unwrap(part.get("function_call") or part.get("functionCall")):
            made.append((call.get("id"), call.get("name"), call.get("args")))
        elif result := unwrap(part.get("function_response") or part.get("functionResponse")):
            results.append((result.get("id"), result.get("response")))
        else:
            words.append(original)
    line.content = words
    if thoughts:
        line.metadata = (line.metadata or {}) | {"thoughts": thoughts}
    if made:
        line.content = _content(words, "assistant")
        calls.make(line, made)
    answers = [calls.answer(line.beside(output), id) for id, output in results]
    if made:
        return [line, *answers]
    return [*answers, line] if words or not answers else answers


def result_of(content: Any) -> Any:
    """What a tool returned: the text of its blocks, or else the data as it is."""
    blocks = content if isinstance(content, list) else ()
    if blocks and all(isinstance(block, dict) and block.get("type") == "text" for block in blocks):
        return chats.joined(block.get("text") for block in blocks)
    return content


def chat_calls(message: Any) -> list[tuple[Any, Any, Any]]:
    """The calls of a Chat Completions message, in today's form or the one before it."""
    made = [unwrap(call) for call in message.get("tool_calls") or ()]
    made += [{"function": message["function_call"]}] if message.get("function_call") else []
    named = [(call.get("id"), unwrap(call.get("function") or call)) for call in made]
    return [
        (id, call["name"], call.get("arguments") or call.get("args") or call.get("input"))
        for id, call in named
    ]


def _content(value: object, role: Role, depth: int = 0) -> str | list[Any]:
    """Text, or else a list of blocks."""
    value = unwrap(value)
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        raise InvalidInputError("The message is bytes. Decode it to text first.")
    if value is None or isinstance(value, int | float):
        return "" if value is None else str(as_metadata(value))
    if isinstance(value, dict) and "type" not in value and depth < 3:
        for name in ("content", "text", "parts"):
            if name in value:
                return _content(value[name], role, depth + 1)
    listed = value if isinstance(value, list) else [value]
    parts = [_part(part, role) for part in listed]
    if all(isinstance(part, str) for part in parts):
        # A reply's parts may be a stream's pieces, cut inside a word.
        are_whole = any(
            isinstance(item, dict) and "recipient_id" in item for item in listed
        )  # Rasa
        return "".join(parts) if role == "assistant" and not are_whole else _joined(parts)
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]


def _joined(texts: list[str]) -> str:
    """With a line break wherever two would run together."""
    pieces = []
    for before, text in pairwise(["", *filter(None, texts)]):
        pieces += ["\n" if before[-1:].strip() and text[0].strip() else "", text]
    return "".join(pieces)


def _said_in(part: dict[Any, Any]) -> str | None:
    texts = (part.get(name) for name in ("text", "value", "content", "think"))
    return next((text for text in texts if isinstance(text, str)), None)


def _part(value: object, role: Role) -> Any:
    """A block as it is. One with no type becomes text."""
    part = unwrap(value)
    if isinstance(part, str | None):
        return part or ""
    if isinstance(part, dict):
        if part and all(held is None for held in part.values()):  # an SDK's, with nothing set
            return ""
        if part.get("type") == "text" and "text" not in part:
            return _said_in(part) or ""
        if isinstance(inner := part.get("text"), dict) and (words := _said_in(inner)) is not None:
            return words  # the text is an object of its own
        if part.get("type") in _FILE_BLOCKS and _HOLDS_FILE.isdisjoint(part):
            return chats.attachment()  # in a form that no provider takes
        if _PROVIDERS_BLOCK.fullmatch(str(part.get("type"))):
            return inputs.plain(value, "The message")
        if isinstance(part.get("text"), str):
            return part["text"]
        if any(part.get(name) is not None for name in _UNTYPED_FILES):
            return chats.attachment()
    if role == "tool":
        return inputs.encode(inputs.plain(part, "The message"), "The message")
    if not isinstance(part, dict | list | int | float):
        return chats.attachment(type(part).__name__)  # a live image or file
    keys = [key for key in part if str(key).isidentifier()] if isinstance(part, dict) else []
    listed = f" (it has: {', '.join(keys[:8])})" if keys else ""
    raise InvalidInputError(
        f"The message is data, not words{listed}. Name the part that was said with "
        "--field text=OUTER.INNER, or with prompt= or reply= for a pair."
    )
