"""Writing a request for the Responses API."""

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from store.providers.entries import Entry, Target, system_text
from store.providers.interface import ToolSpec
from store.providers.media import attachments
from store.providers.openai_responses.parse import (
    CALLERS_OWN,
    read_block,
    read_output,
    result_block,
)
from store.providers.parts import (
    Attachment,
    CallPart,
    ImagePart,
    Part,
    ResultPart,
    TextPart,
    ThinkingPart,
    arguments_text,
    attachments_in,
    essentials,
    outcome,
    text_of,
    words,
)
from store.providers.requests.rules import Rules
from store.values import Block

# To a type checker a rendered message is the SDK's own. At run time no SDK is imported.
if TYPE_CHECKING:
    from openai.types.responses import ResponseInputItemParam

    ResponsesItem = ResponseInputItemParam
else:
    ResponsesItem = dict[str, Any]

# What applications, the Agents SDK and responses add to an item, and a request may not hold.
_NOT_SENT = ("metadata", "provider_data", "created_by")
_NO_ID = "__fake_id__"  # what the Agents SDK gives an item that has none
_MESSAGE_FIELDS = ("id", "type", "role", "status", "content", "phase")
_CONTAINER_LIFE = timedelta(minutes=20)


def render(entries: list[Entry], target: Target, _rules: Rules) -> list[Block]:
    system = system_text(target.system)
    rendered: list[Block] = [{"role": "system", "content": system}] if system else []
    for entry in entries:
        if entry.role == "user":
            rendered.append({"role": "user", "content": _content(entry.parts)})
        elif entry.plain:
            rendered.append(_reply(words(entry.parts)))
        else:
            calls: dict[str, tuple[int, CallPart]] = {}
            for part in _sendable(entry, target):
                if isinstance(part, CallPart):
                    calls[part.id] = len(rendered), part
                rendered.append(_item(part))
            for result in entry.results:
                index, call = calls[result.id]
                if result.running and rendered[index].get("async"):
                    continue  # this API alone lets such a call stay open
                rendered[index], output = _answered(rendered[index], call, result)
                caller = rendered[index].get("caller")
                rendered.append(output | {"caller": caller} if caller else output)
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


def _as_input(item: Block) -> Block:
    """Without the fields that a request may not hold. A shell's output has some inside it too."""
    kept = {k: v for k, v in item.items() if k not in _NOT_SENT and (k, v) != ("id", _NO_ID)}
    if item.get("type") == "shell_call_output" and isinstance(item.get("output"), list):
        kept["output"] = [_as_input(b) if isinstance(b, dict) else b for b in item["output"]]
    return kept


def _item(part: Part) -> Block:
    raw = _as_input(part.raw or {})
    if isinstance(part, CallPart):
        if raw and raw["type"] != "function_call":
            return raw | {"call_id": part.id} | ({"name": part.name} if "name" in raw else {})
        return raw | _function_call(part)
    if raw and not isinstance(part, TextPart):
        return raw
    text = text_of(part)
    if not raw or "role" not in raw:
        return _reply(text)
    raw = {key: value for key, value in raw.items() if key in _MESSAGE_FIELDS} | {"type": "message"}
    is_output = isinstance(raw["content"], str) or all(
        block.get("type") in ("output_text", "refusal") for block in raw["content"]
    )
    if not is_output or words(read_block(raw)) != text:
        # The item keeps its id, which ties it to its reasoning.
        return raw | {"content": [{"type": "output_text", "text": text, "annotations": []}]}
    if isinstance(raw["content"], str):
        return raw
    return raw | {"content": [block for block in raw["content"] if block.get("text") != ""]}


def _reply(text: str) -> Block:
    """OpenAI needs no type here, but llama-server does."""
    return {"type": "message", "role": "assistant", "content": text}


def _function_call(call: CallPart) -> Block:
    item = {"type": "function_call", "call_id": call.id, "name": call.name}
    return item | {"arguments": arguments_text(call)}


def _answered(item: Block, call: CallPart, result: ResultPart) -> tuple[Block, Block]:
    """A call's item and its output, of types that match."""
    raw = _as_input(result.raw or {})
    if item["type"] not in CALLERS_OWN:
        if raw and raw["type"] != "function_call_output" and _is_intact(result):
            return item, _with_screenshot(raw, result) | {"call_id": result.id}
        if item["type"] == "tool_search_call" and result.is_error:
            nothing = {"type": "tool_search_output", "execution": "client", "tools": []}
            return item, nothing | {"call_id": result.id}
        # Other built-in tools' outputs have shapes of their own, which cannot be made up.
        item, raw = _function_call(call), {}
    content = _content(result.parts)
    if isinstance(content, str):
        content = outcome(result, content)
    output = raw | result_block(result.id, content, False) | {"type": f"{item['type']}_output"}
    output.pop("is_error", None)
    return item, output


def _is_intact(result: ResultPart) -> bool:
    """Whether a result has all its parts. Its screenshot may have been shrunk."""
    stored, shown = read_output(result.raw or {}), result.parts
    return [(type(p), text_of(p)) for p in stored] == [(type(p), text_of(p)) for p in shown]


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


def define_tools(tools: Sequence[ToolSpec]) -> list[Block]:
    """Not strict, which would make every parameter a required one."""
    return [{"type": "function", **tool._asdict(), "strict": False} for tool in tools]
