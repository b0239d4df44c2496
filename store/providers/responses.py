"""OpenAI's Responses API. Stored blocks are whole items, or the content of one message."""

from collections.abc import Iterable, Sequence
from typing import Any

from store import inputs
from store.providers.parts import (
    Entry,
    Part,
    call_id,
    field,
    is_blank,
    outcome,
    portable,
    read_inner,
    with_unique_ids,
    words,
)
from store.values import Block

FORMAT = "responses"
_TEXTS = {"input_text": "text", "output_text": "text", "refusal": "refusal"}
_CONTENT = (*_TEXTS, "input_image", "input_file")
_MAX_ID = 64


def owns(block: Block) -> bool:
    kind = str(block.get("type"))
    return kind in ("message", "reasoning", *_CONTENT) or kind.endswith(("_call", "_call_output"))


def items(role: str, content: str | list[Block]) -> list[Block]:
    """The items that a message in this format, or in plain text, was stored from."""
    if isinstance(content, str) or any(block.get("type") in _CONTENT for block in content):
        return [{"role": role, "content": content}]
    return content


def read(blocks: list[Block]) -> list[Part]:
    return [part for block in blocks for part in _read(block)]


def _read(block: Block) -> list[Part]:
    if "role" in block and "content" in block:
        content = read_inner(block["content"], read)
        if block["role"] != "assistant":
            return content
        return [Part("text", words(content, ""), FORMAT, block)]
    if "type" not in block and "id" in block:  # a reference to an item that OpenAI holds
        return [Part("private", "", FORMAT, block)]
    return [_read_typed(block, field(block, "type", str, "An item"))]


def _read_typed(block: Block, kind: str) -> Part:
    if kind in _TEXTS or kind == "text":
        return Part(
            "text", field(block, _TEXTS.get(kind, kind), str, "A text block"), FORMAT, block
        )
    if kind in ("input_image", "computer_screenshot"):
        url = field(block, "image_url", str | None, "An image block")
        return Part("image", url or "", FORMAT, block)
    if kind in ("function_call", "function_call_output"):
        field(block, "call_id", str, f"A {kind} item")
    if block.get("call_id") is not None and block.get("execution") != "server":
        id = call_id(block["call_id"])
        if kind.endswith("_call"):
            name = str(block.get("name") or kind.removesuffix("_call"))
            return Part("call", _arguments(block), FORMAT, block, id, name)
        if kind.endswith("_output"):
            failed = bool(block.get("is_error"))
            return Part("result", "", FORMAT, block, id, "", failed, _output(block))
    if kind == "reasoning":
        return Part("thinking", "", FORMAT, block)
    return Part("file" if kind == "input_file" else "private", "", FORMAT, block)


def _arguments(call: Block) -> str:
    keys = ("arguments", "input", "action", "operation")
    value: Any = next((call[key] for key in keys if key in call), {})
    return value if isinstance(value, str) else inputs.encode(value, "A tool call")


def _output(item: Block) -> tuple[Part, ...]:
    output = item.get("output", item.get("tools"))
    if isinstance(output, dict) and output.get("type") == "computer_screenshot":
        return (Part("image", str(output.get("image_url") or "")),)
    is_content = isinstance(output, list) and all(
        isinstance(block, dict) and block.get("type") in _CONTENT for block in output
    )
    if not (is_content or output is None or isinstance(output, str)):
        output = inputs.encode(output, "A tool's output")
    return tuple(read_inner(output, read))


def result_block(id: str, content: str | list[Block]) -> Block:
    return {"type": "function_call_output", "call_id": id, "output": content}


def render(system: str, entries: Iterable[Entry]) -> list[Block]:
    rendered: list[Block] = [{"role": "system", "content": system}] if system else []
    calls: dict[str, tuple[int, Part]] = {}
    for entry in with_unique_ids(entries, _spell_id):
        parts = portable(entry.parts, FORMAT, entry.role)
        if entry.role == "assistant":
            for part in _sendable(parts):
                if part.kind == "call":
                    calls[part.id] = len(rendered), part
                rendered.append(_item(part))
        elif entry.role == "tool":
            for result in parts:
                index, call = calls.pop(result.id)
                rendered[index], output = _answered(rendered[index], call, result)
                rendered.append(output)
        elif content := _content(parts):
            rendered.append({"role": "user", "content": content})
    return rendered


def _spell_id(call: Part) -> str:
    return call.id if call.format == FORMAT else call.id[:_MAX_ID]


def _sendable(parts: Sequence[Part]) -> list[Part]:
    """Reasoning that was cut off before the item that it led to is rejected."""
    kept = [part for part in parts if not is_blank(part) or part.format == FORMAT]
    while kept and kept[-1].kind == "thinking":
        kept.pop()
    return kept


def _item(part: Part) -> Block:
    raw = part.native(FORMAT)
    if part.kind == "call":
        return (raw or _function_call(part)) | {"call_id": part.id}
    if raw and part.kind != "text":
        return raw
    if not raw or "role" not in raw:
        return {"role": "assistant", "content": part.text}
    if _read(raw)[0].text == part.text:
        return raw
    # The item keeps its id, which ties it to its reasoning.
    return raw | {"content": [{"type": "output_text", "text": part.text, "annotations": []}]}


def _function_call(call: Part) -> Block:
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.text}


def _answered(item: Block, call: Part, result: Part) -> tuple[Block, Block]:
    """A call's item and its output, of types that match."""
    raw = result.native(FORMAT) or {}
    if item["type"] not in ("function_call", "custom_tool_call"):
        if raw and raw["type"] != "function_call_output" and _output(raw) == result.parts:
            return item, raw | {"call_id": result.id}
        if item["type"] == "tool_search_call" and result.is_error:
            nothing = {"type": "tool_search_output", "execution": "client", "tools": []}
            return item, nothing | {"call_id": result.id}
        # Other built-in tools' outputs have shapes of their own, which cannot be made up.
        item, raw = _function_call(call), {}
    content = _content(portable(result.parts, FORMAT, "tool"))
    if isinstance(content, str):
        content = outcome(result, content)
    output = raw | result_block(result.id, content) | {"type": f"{item['type']}_output"}
    output.pop("is_error", None)
    return item, output


def _content(parts: Sequence[Part]) -> str | list[Block]:
    if all(part.kind == "text" and part.format != FORMAT for part in parts):
        return words(parts)
    return [_block(part) for part in parts if not is_blank(part)]


def _block(part: Part) -> Block:
    raw = part.native(FORMAT)
    if part.kind == "text":
        return (raw or {}) | {"type": "input_text", "text": part.text}
    return raw or {"type": "input_image", "image_url": part.text, "detail": "auto"}
