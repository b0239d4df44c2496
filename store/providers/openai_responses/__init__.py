"""OpenAI's Responses API. Stored blocks are whole items, or the content of one message."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from store import inputs
from store.providers.blocks import blocks_in, call_id, field, read_inner, without_parsed
from store.providers.entries import Entry, Target, system_text
from store.providers.interface import Format, Reply, Said, stop_reason
from store.providers.media import attachments
from store.providers.parts import (
    Attachment,
    CallPart,
    ImagePart,
    Media,
    OpaquePart,
    Part,
    ResultPart,
    TextPart,
    ThinkingPart,
    arguments_text,
    attachments_in,
    calls_in,
    essentials,
    outcome,
    results_in,
    text_of,
    words,
)
from store.providers.requests.families import Accepts
from store.values import Block, StopReason

FORMAT = "responses"
_TEXTS = {"input_text": "text", "output_text": "text", "refusal": "refusal"}
_CONTENT = (*_TEXTS, "input_image", "input_file")
_ITEMS = {
    *("message", "reasoning", "item_reference", "compaction", "compaction_trigger", "program"),
    *("additional_tools", "mcp_list_tools", "mcp_approval_request", "mcp_approval_response"),
}
_CALLERS_OWN = ("function_call", "custom_tool_call")
# What applications and the Agents SDK add to items, and the id that the SDK gives those with none.
_NOT_SENT = ("metadata", "provider_data")
_NO_ID = "__fake_id__"
_MESSAGE_FIELDS = ("id", "type", "role", "status", "content", "phase")
_CONTAINER_LIFE = timedelta(minutes=20)
STOPS: dict[str, StopReason] = {
    "completed": "end",
    "max_output_tokens": "length",
    "content_filter": "refused",
    "incomplete": "interrupted",
    "failed": "interrupted",
    "cancelled": "interrupted",
}


def _is_item(block: Block) -> bool:
    kind = str(block.get("type"))
    return kind in _ITEMS or kind.endswith(("_call", "_output"))


def _knows_block(block: Block) -> bool:
    if "type" not in block:  # a whole message or a reference, as it is stored
        return _owns_message(block)
    return _is_item(block) or block["type"] in ("text", *_CONTENT)


def _is_attachment(block: Block) -> bool:
    sources = {"image_url", "file_id", "file_data", "file_url"}
    return block.get("type") in ("input_image", "input_file") and not sources.isdisjoint(block)


def _owns_message(message: Block) -> bool:
    """An item of a type that is new to us has an id, and no content that could be lost."""
    if _is_item(message) or "phase" in message:
        return True
    has_id = isinstance(message.get("id") or message.get("call_id"), str)
    is_typed = "type" in message or len(message) == 1
    return has_id and is_typed and not message.keys() & {"role", "content", "text", "data"}


def _read_message(item: Block) -> list[Said]:
    if "role" not in item or item.get("type") not in (None, "message"):
        if "content" in item and not _is_item(item):
            field(item, "role", str, "A message")
        return [Said("assistant", [without_parsed(item)], FORMAT)]
    field(item, "content", str | list, "A message")
    role = "system" if item["role"] == "developer" else inputs.role(item["role"])
    return [Said(role, [without_parsed(item)], FORMAT)]


def _read_response(data: Block) -> Reply:
    output = without_parsed(blocks_in(data["output"], "output"))
    details = data.get("incomplete_details")
    reason = details.get("reason") if isinstance(details, dict) else None
    stop = stop_reason(reason, STOPS) or stop_reason(data.get("status"), STOPS)
    if data.get("status") in ("queued", "in_progress"):  # one that still runs in the background
        stop = "interrupted"
    for item in output:
        match item:
            case {"content": [*_, {"type": "refusal"}]}:
                stop = "refused"
    said = Said("assistant", output, FORMAT)
    return Reply(said, data.get("model"), stop, data.get("id"))


def items(role: str, content: str | list[Block]) -> list[Block]:
    """The items that a message in this format, or in plain text, was stored from."""
    if isinstance(content, str) or any(block.get("type") in _CONTENT for block in content):
        return [{"role": role, "content": content}]
    return content


def read(blocks: list[Block]) -> list[Part]:
    parts = [part for block in blocks for part in _read(block)]
    # A hosted tool's call and output come in one reply, and are none of the caller's business.
    hosted = {result.id for result in results_in(parts)}
    if hosted:
        hosted &= {call.id for call in calls_in(parts) if _type(call) not in _CALLERS_OWN}
    return [
        OpaquePart(FORMAT, part.raw)
        if isinstance(part, CallPart | ResultPart) and part.id in hosted
        else part
        for part in parts
    ]


def _type(part: Part) -> object:
    return part.raw.get("type") if part.raw else None


def _read(block: Block) -> list[Part]:
    if "role" in block and "content" in block:
        content = read_inner(block["content"], read)
        if block["role"] != "assistant":
            return content
        return [
            TextPart("".join(p.text for p in content if isinstance(p, TextPart)), FORMAT, block)
        ]
    if "type" not in block and "id" in block:  # a reference to an item that OpenAI holds
        return [OpaquePart(FORMAT, block)]
    return [_read_typed(block, field(block, "type", str, "An item"))]


def _read_typed(block: Block, kind: str) -> Part:
    if kind in _TEXTS or kind == "text":
        return TextPart(field(block, _TEXTS.get(kind, kind), str, "A text block"), FORMAT, block)
    if kind in ("input_image", "computer_screenshot"):
        field(block, "image_url", str | None, "An image block")
        return ImagePart(_media(block), FORMAT, block)
    if kind == "input_file":
        return attachments.file_part(_media(block), FORMAT, block)
    if kind in ("function_call", "function_call_output"):
        field(block, "call_id", str, f"A {kind} item")
    if block.get("call_id") is not None and block.get("execution") != "server":
        id = call_id(block["call_id"])
        if kind.endswith("_call"):
            name = str(block.get("name") or kind.removesuffix("_call"))
            return CallPart(id, name, _arguments(block), FORMAT, block)
        if kind.endswith(("_call_output", "tool_search_output")):
            failed = bool(block.get("is_error"))
            return ResultPart(id, _output(block), failed, FORMAT, block)
    if "content" in block and not block.get("id") and not _is_item(block):
        return OpaquePart()  # older databases hold LangChain's messages here, which are no items
    return ThinkingPart(FORMAT, block) if kind == "reasoning" else OpaquePart(FORMAT, block)


def _media(block: Block) -> Media:
    if block.get("file_id"):
        return Media(held=True)
    if isinstance(data := block.get("file_data"), str):
        return attachments.in_file_data(data, block.get("filename"))
    return attachments.at_url(block.get("image_url") or block.get("file_url"))


def _arguments(call: Block) -> str:
    keys = ("arguments", "input", "action", "operation")
    value: Any = next((call[key] for key in keys if key in call), {})
    return value if isinstance(value, str) else inputs.encode(value, "A tool call")


def _output(item: Block) -> tuple[Part, ...]:
    output = item.get("output", item.get("tools"))
    if isinstance(output, dict) and output.get("type") == "computer_screenshot":
        return (ImagePart(_media(output), FORMAT, output),)
    is_content = isinstance(output, list) and all(
        isinstance(block, dict) and block.get("type") in ("text", *_CONTENT) for block in output
    )
    if not (is_content or output is None or isinstance(output, str)):
        output = inputs.encode(output, "A tool's output")
    return tuple(read_inner(output, read))


def _result_block(id: str, content: str | list[Block], failed: bool) -> Block:
    block = {"type": "function_call_output", "call_id": id, "output": content}
    return block | {"is_error": True} if failed else block


def render(entries: list[Entry], target: Target, _rules: Accepts) -> list[Block]:
    system = system_text(target.system)
    rendered: list[Block] = [{"role": "system", "content": system}] if system else []
    for entry in entries:
        if entry.plain:
            rendered.append({"role": entry.role, "content": words(entry.parts)})
        elif entry.role == "user":
            rendered.append({"role": "user", "content": _content(entry.parts)})
        else:
            calls: dict[str, tuple[int, CallPart]] = {}
            for part in _sendable(entry, target):
                if isinstance(part, CallPart):
                    calls[part.id] = len(rendered), part
                rendered.append(_item(part))
            for result in entry.results:
                index, call = calls[result.id]
                rendered[index], output = _answered(rendered[index], call, result)
                rendered.append(output)
    return rendered


def _sendable(reply: Entry, target: Target) -> list[Part]:
    """An expired container is rejected, and so is reasoning without the item that it led to."""
    kept = list(reply.parts)
    if any(map(_has_container, kept)) and reply.is_older(_CONTAINER_LIFE, target.now):
        return essentials(kept)
    while kept and isinstance(kept[-1], ThinkingPart):
        kept.pop()
    return kept


def _has_container(part: Part) -> bool:
    match part.raw:
        case {"container_id": str()} | {"environment": {"container_id": str()}}:
            return True
    return False


def _item(part: Part) -> Block:
    raw = part.raw and {
        key: value
        for key, value in part.raw.items()
        if key not in _NOT_SENT and (key, value) != ("id", _NO_ID)
    }
    if isinstance(part, CallPart):
        if raw and raw["type"] != "function_call":
            return raw | {"call_id": part.id} | ({"name": part.name} if "name" in raw else {})
        return (raw or {}) | _function_call(part)
    if raw and not isinstance(part, TextPart):
        return raw
    text = text_of(part)
    if not raw or "role" not in raw:
        return {"role": "assistant", "content": text}
    raw = {key: value for key, value in raw.items() if key in _MESSAGE_FIELDS}
    is_output = isinstance(raw["content"], str) or all(
        block.get("type") in ("output_text", "refusal") for block in raw["content"]
    )
    if not is_output or words(_read(raw)) != text:
        # The item keeps its id, which ties it to its reasoning.
        return raw | {"content": [{"type": "output_text", "text": text, "annotations": []}]}
    if isinstance(raw["content"], str):
        return raw
    return raw | {"content": [block for block in raw["content"] if block.get("text") != ""]}


def _function_call(call: CallPart) -> Block:
    item = {"type": "function_call", "call_id": call.id, "name": call.name}
    return item | {"arguments": arguments_text(call)}


def _answered(item: Block, call: CallPart, result: ResultPart) -> tuple[Block, Block]:
    """A call's item and its output, of types that match."""
    raw = result.raw or {}
    if item["type"] not in _CALLERS_OWN:
        if raw and raw["type"] != "function_call_output" and _is_intact(result, raw):
            return item, _with_screenshot(raw, result) | {"call_id": result.id}
        if item["type"] == "tool_search_call" and result.is_error:
            nothing = {"type": "tool_search_output", "execution": "client", "tools": []}
            return item, nothing | {"call_id": result.id}
        # Other built-in tools' outputs have shapes of their own, which cannot be made up.
        item, raw = _function_call(call), {}
    content = _content(result.parts)
    if isinstance(content, str):
        content = outcome(result, content)
    output = raw | _result_block(result.id, content, False) | {"type": f"{item['type']}_output"}
    output.pop("is_error", None)
    return item, output


def _is_intact(result: ResultPart, raw: Block) -> bool:
    """Whether a result has all its parts. Its screenshot may have been shrunk."""
    return [(type(p), text_of(p)) for p in _output(raw)] == [
        (type(p), text_of(p)) for p in result.parts
    ]


def _with_screenshot(raw: Block, result: ResultPart) -> Block:
    if not (images := attachments_in(result.parts)):
        return raw
    if isinstance(raw["output"], list):
        return raw | {"output": _content(result.parts)}
    return raw | {"output": attachments.written_into(raw["output"], images[0].media)}


def _content(parts: Sequence[Part]) -> str | list[Block]:
    if all(isinstance(part, TextPart) and part.raw is None for part in parts):
        return words(parts)
    return [*map(_block, parts)]


def _block(part: Part) -> Block:
    raw = part.raw or {}
    if isinstance(part, TextPart):
        own = raw if raw.get("type") == "input_text" else {}
        return own | {"type": "input_text", "text": part.text}
    if not isinstance(part, Attachment):
        return raw
    media = part.media
    if raw.get("type") == "computer_screenshot":
        raw = raw | {"type": "input_image", "detail": "auto"}
    if raw:
        return attachments.written_into(raw, media)
    url = attachments.url_of(media)
    if isinstance(part, ImagePart):
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    if media.data:
        return {"type": "input_file", "filename": attachments.file_name(media), "file_data": url}
    return {"type": "input_file", "file_url": url}


WIRE = Format(
    name=FORMAT,
    stored=FORMAT,
    provider="openai",
    has_items=True,
    knows_block=_knows_block,
    is_attachment=_is_attachment,
    owns_message=_owns_message,
    owns_response=lambda data: isinstance(data.get("output"), list),
    is_event=lambda data: str(data.get("type")).startswith("response."),
    read=read,
    read_message=_read_message,
    read_response=_read_response,
    result_block=_result_block,
    render=render,
)
