"""pydantic-ai's messages. They are read, and `integrations.pydantic_ai` sends them back.

Stored blocks are its parts, as it writes them in JSON. Each part of a request is one message.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

from store import inputs
from store.errors import InvalidInputError
from store.providers import hosts
from store.providers.anthropic import parse as anthropic
from store.providers.assembler import Assembler
from store.providers.bedrock import parse as bedrock
from store.providers.blocks import blocks_in, call_id, call_part, field, filled
from store.providers.frameworks.usage import PYDANTIC_AI
from store.providers.gemini import parse as gemini
from store.providers.interface import Framework, RawMessage, RawReply, stop_reason
from store.providers.media import attachments
from store.providers.openai_chat import parse as chat
from store.providers.openai_responses import items
from store.providers.openai_responses import parse as responses
from store.providers.parts import (
    ImagePart,
    Media,
    OpaquePart,
    Part,
    ReasoningPart,
    ResultPart,
    TextPart,
)
from store.values import Block, StopReason

FORMAT = "pydantic_ai"
# The parts of a request that somebody said. The others are the agent's own bookkeeping.
SPOKEN = ("user-prompt", "tool-return", "retry-prompt", "retry-feedback", "speech")
OPTIONS = ("vendor_metadata", "identifier", "force_download")  # of an attachment
_WHAT = "A pydantic-ai part"
_LINKS = ("image-url", "audio-url", "video-url", "document-url")
_FAILURES = ("failed", "retried", "denied", "interrupted")
_NOT_KEPT = ("timestamp", "metadata", "vendor_metadata")  # no model is ever sent these
_STOPS: dict[str, StopReason] = {
    "stop": "end",
    "tool_call": "tool_call",
    "length": "length",
    "content_filter": "refused",
    "error": "interrupted",
}
_REPORTED_WITH = {
    "cache_read_input_tokens": "cache_read_tokens",
    "cache_creation_input_tokens": "cache_write_tokens",
    "reasoning_tokens": "cache_read_tokens",  # OpenAI gives both kinds of detail, or neither
}
_PROVIDERS_STOPS = {**anthropic.STOPS, **chat.STOPS, **gemini.STOPS, **responses.STOPS}


def _unwrap(value: object) -> Block | None:
    """Whoever holds one of its objects has imported the library already."""
    library = sys.modules.get("pydantic_ai.messages")
    if library is None or not isinstance(value, library.ModelRequest | library.ModelResponse):
        return None
    # Metadata is the application's own, and may hold any object.
    unsent = {0: {"metadata": True, "parts": {"__all__": {"metadata"}}}}
    adapter = library.ModelMessagesTypeAdapter
    value = replace(value, parts=[_without_notes(part) for part in value.parts])
    try:
        dump: Block = adapter.dump_python([value], mode="json", exclude=unsent)[0]
    except ValueError:  # its message may quote the text
        raise InvalidInputError(
            "A pydantic-ai message holds a value that JSON cannot express."
        ) from None
    return dump


def _without_notes(part: Any) -> Any:
    """A prompt's `TextContent` has metadata too. In a tool's result, that key is data."""
    if part.part_kind != "user-prompt" or isinstance(part.content, str):
        return part
    contents = (
        i.content if getattr(i, "kind", None) == "text-content" else i for i in part.content
    )
    return replace(part, content=[*contents])


def _owns_message(message: Block) -> bool:
    return message.get("kind") in ("request", "response") and "parts" in message


def _read_message(message: Block) -> list[RawMessage]:
    if "role" in message and "parts" not in message:  # as `add` passes on its content
        prompt = {"part_kind": "user-prompt", "content": message.get("content")}
        if message["role"] != "user":
            raise InvalidInputError(
                "Pass pydantic-ai's parts inside a ModelRequest or ModelResponse."
            )
        message = {"kind": "request", "parts": [prompt]}
    listed = [*map(_tidy, blocks_in(message.get("parts"), "A pydantic-ai message's parts"))]
    if message.get("kind") == "response":
        match listed:
            case [{"part_kind": "text", "content": str(text)} as only] if len(only) == 2:
                return [RawMessage("assistant", text)]
        return [RawMessage("assistant", listed, FORMAT)]
    return [said for part in listed if (said := _in_request(part))]


def _tidy(part: Block) -> Block:
    field(part, "part_kind", str, _WHAT)
    return {
        key: item
        for key, item in part.items()
        if key == "content" or (item is not None and key not in _NOT_KEPT)
    }


def _in_request(part: Block) -> RawMessage | None:
    match part:
        case {"part_kind": "system-prompt"}:
            return RawMessage("system", field(part, "content", str, _WHAT))
        case {"part_kind": "user-prompt", "content": str(text)}:
            return RawMessage("user", text)
        case {"part_kind": "user-prompt", "content": list(given)}:
            # Stored cache points would add up to more than a request may hold.
            kept = [item for item in given if _kind(item) != "cache-point"]
            return RawMessage("user", [part | {"content": kept}], FORMAT)
    return RawMessage("user", [part], FORMAT) if part["part_kind"] in SPOKEN else None


def _read_response(message: Block) -> RawReply:
    [said] = _read_message(message)
    details = field(message, "provider_details", dict | None, "A pydantic-ai response") or {}
    if not said.content and isinstance(details.get("refusal"), str):
        said = RawMessage("assistant", details["refusal"])
    stop = stop_reason(message.get("finish_reason"), _STOPS)
    stop = stop or stop_reason(details.get("finish_reason"), _PROVIDERS_STOPS)
    if message.get("state", "complete") != "complete":
        stop = "interrupted"
    id = message.get("provider_response_id") or message.get("vendor_id")
    report = {"id": id, "usage": _usage(message, details)}
    host = hosts.named(message.get("pricing_provider") or message.get("provider_name"))
    if host == hosts.UNKNOWN:
        host = hosts.at_address(message.get("provider_url")) or host
    return RawReply(said, message.get("model_name"), stop, id, host, report)


def _usage(message: Block, details: Block) -> Block | None:
    """Its `cost` is pydantic-ai's own estimate. A gateway's bill is among the details."""
    used = field(message, "usage", dict | None, "A pydantic-ai response") or {}
    if not filled(used) & {"input_tokens", "output_tokens"}:
        return None  # zeros stand for a response that reported nothing
    # A count that was not reported is 0 too. The provider's own keys show which were.
    own = field(used, "details", dict | None, "A pydantic-ai response's usage") or {}
    reported = {"input_tokens", "output_tokens", *(_REPORTED_WITH.get(key) for key in own)}
    counts = {key: n for key, n in used.items() if key != "cost" and (n or key in reported)}
    if own.get("advisor_iterations"):  # it does not say which model advised, so no price is known
        advice = {key.removeprefix("advisor_"): n for key, n in own.items() if "advisor_" in key}
        counts["iterations"] = [advice | {"type": "advisor_message", "model": "advisor"}]
    terms = ("cost", "service_tier", "speed", "inference_geo", "traffic_type")
    return counts | {key: details[key] for key in terms if details.get(key) is not None}


def read(blocks: list[Block]) -> list[Part]:
    parts: list[Part] = []
    for kind, run in groupby(blocks, lambda b: "item" if _is_item(b) else b.get("part_kind")):
        if kind == "item":
            parts += responses.read(items.merged_items(map(_item, run)))
        elif kind == "text":  # citations split a sentence into several
            parts.append(TextPart("".join(field(each, "content", str, _WHAT) for each in run)))
        else:
            parts += (part for block in run for part in _read(block))
    return parts


def _is_item(block: Block) -> bool:
    """Whether this is a piece of an item of the Responses API."""
    prefix = {"text": "msg_", "thinking": "rs_"}.get(str(block.get("part_kind")))
    return bool(prefix and str(block.get("id")).startswith(prefix))


def _item(block: Block) -> Block:
    text = field(block, "content", str, _WHAT)
    if block["part_kind"] == "text":
        return items.message_item(block["id"], text, _details(block).get("phase"))
    return items.reasoning_item(block["id"], [text], block.get("signature"))


def _details(block: Block) -> Block:
    return field(block, "provider_details", dict | None, _WHAT) or {}


def _read(block: Block) -> list[Part]:
    content = block.get("content")
    match block.get("part_kind"):
        case "thinking":
            return [_read_thinking(block)]
        case "tool-call":
            name, signature = field(block, "tool_name", str, _WHAT), "thought_signature"
            id, given = block.get("tool_call_id"), block.get("args")
            call = gemini.signed(call_part(id, name, given), _details(block).get(signature))
            is_item = str(block.get("id")).startswith("fc_")
            return [items.call_item(call, block["id"]) if is_item else call]
        case "tool-return" | "retry-prompt" if block.get("tool_name"):
            failed = block["part_kind"] != "tool-return" or block.get("outcome") in _FAILURES
            id = call_id(block.get("tool_call_id") or block["tool_name"])
            return [ResultPart(id, _returned(content), failed, FORMAT, block)]
        case "retry-prompt" | "retry-feedback":
            return [*_returned(content)]
        case "user-prompt" | "file":
            return [*map(_read_content, content if isinstance(content, list) else [content])]
        case "speech":
            return [TextPart(str(block.get("transcript") or ""))]
    return [OpaquePart(FORMAT, block)]


def _read_thinking(block: Block) -> Part:
    text, id = field(block, "content", str, _WHAT), block.get("id")
    host = hosts.named(block.get("provider_name"))
    if id in ("reasoning", "reasoning_content"):
        return ReasoningPart(text, str(id), chat.FORMAT)
    if isinstance(seal := block.get("signature"), str):
        if host == "anthropic":
            return anthropic.thinking_part(text, seal, redacted=id == "redacted_thinking")
        if host == "bedrock" and id is None:
            return bedrock.thinking_part(text, seal)
    return OpaquePart(FORMAT, block)


def _kind(item: Any) -> object:
    return item.get("kind") if isinstance(item, dict) else None


def _is_media(item: Any) -> bool:
    """A tool's own records may have a `kind` too."""
    match item:
        case {"kind": "binary", "data": str(), "media_type": str()}:
            return True
        case {"kind": "uploaded-file", "file_id": str()}:
            return True
    return _kind(item) in _LINKS and isinstance(item.get("url"), str)


def _returned(value: Any) -> tuple[Part, ...]:
    """What a tool returned. Data is shown as its JSON, and files as attachments."""
    listed = value if isinstance(value, list) and any(map(_is_media, value)) else [value]
    return tuple(
        _read_content(item)
        if isinstance(item, str) or _is_media(item)
        else TextPart(inputs.encode(item, "A tool's result"))
        for item in listed
        if item is not None
    )


def _read_content(item: Any) -> Part:
    if isinstance(item, str):
        return TextPart(item)
    if not _is_media(item):
        return TextPart(field(item, "content", str, "An item of a pydantic-ai prompt"))
    options = {key: item[key] for key in OPTIONS if item.get(key)}
    return attachments.with_options(_attachment(item), options)


def _attachment(item: Block) -> Part:
    if item["kind"] == "binary":
        return attachments.part_of(attachments.inline(item["media_type"], item["data"]))
    if item["kind"] == "uploaded-file":
        return attachments.part_of(Media(held=True))
    media = attachments.at_url(item["url"], item.get("media_type"))
    return ImagePart(media) if item["kind"] == "image-url" else attachments.part_of(media)


def _thoughts(block: Block) -> Iterator[object]:
    match block:
        case {"part_kind": "thinking", "content": str(text)}:
            yield text


class _PydanticAIAssembler(Assembler):
    """What `model_request_stream` gives. Only the stream knows the usage, and when it is done."""

    def __init__(self, stream: Any) -> None:
        super().__init__(stream)
        if not hasattr(stream, "model_name") and not hasattr(type(stream), "response"):
            raise InvalidInputError(
                "pydantic-ai's events hold no usage. Pass the stream of one model request itself, "
                "as `model_request_stream` gives it. For an agent's run, use HistoryCapability."
            )
        self._texts: dict[int, str] = {}

    @staticmethod
    def recognises(event: object) -> bool:
        return hasattr(event, "event_kind")

    def add(self, event: Any) -> None:
        if event.event_kind == "part_start" and event.part.part_kind == "text":
            self._texts[event.index] = event.part.content
        elif event.event_kind == "part_delta" and event.delta.part_delta_kind == "text":
            self._texts[event.index] += event.delta.content_delta
        self.text = "".join(self._texts.values())

    def has_finished(self) -> bool:
        return self._reply().state not in ("incomplete", "interrupted")

    def response(self) -> Block:
        return _unwrap(self._reply()) or {}

    def _reply(self) -> Any:
        stream = self.stream
        return stream.response if hasattr(type(stream), "response") else stream.get()

    def reply_so_far(self) -> RawReply:
        return _read_response(self.response())


FRAMEWORK = Framework(
    name=FORMAT,
    stored=FORMAT,
    host=hosts.UNKNOWN,
    unwrap=_unwrap,
    downloads=True,
    knows_block=lambda block: "part_kind" in block,
    owns_message=_owns_message,
    owns_response=lambda data: data.get("kind") == "response" and "parts" in data,
    read=read,
    thoughts=_thoughts,
    read_message=_read_message,
    read_response=_read_response,
    assembler=_PydanticAIAssembler,
    usage=PYDANTIC_AI,
)
