"""Writing a request for `generateContent`."""

import base64
from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, assert_never

from store.providers.entries import Entry, Target
from store.providers.gemini.parse import UPLOADS, response_of, response_text
from store.providers.interface import ToolSpec
from store.providers.parts import (
    UNSHOWN,
    Attachment,
    CallPart,
    FieldsPart,
    FilePart,
    ImagePart,
    OpaquePart,
    Part,
    ReasoningPart,
    ResultPart,
    TextPart,
    ThinkingPart,
    arguments,
    attachments_in,
    words,
)
from store.providers.requests.repairs import in_call_order
from store.providers.requests.rules import Rules
from store.values import Block

# To a type checker a rendered message is the SDK's own. At run time no SDK is imported.
if TYPE_CHECKING:
    from google.genai.types import ContentDict

    GeminiContent = ContentDict
else:
    GeminiContent = dict[str, Any]

# What Google says to send with a call that Gemini did not make.
NO_SIGNATURE = "skip_thought_signature_validator"
_UPLOAD_LIFE = timedelta(hours=47)  # they are deleted after 48


def render(entries: list[Entry], target: Target, rules: Rules) -> list[Block]:
    contents: list[Block] = []
    joinable = None  # the role of the last content, unless it holds results, which stand alone
    for entry in entries:
        role = "model" if entry.role == "assistant" else "user"
        parts = [_part(part, entry, target) for part in entry.parts]
        if not entry.plain and all(isinstance(part, ThinkingPart) for part in entry.parts):
            continue
        if role == joinable:
            contents[-1]["parts"] += parts
        else:
            contents.append({"role": role, "parts": parts})
        joinable = role
        if entry.results:
            first = next(part for part in parts if "function_call" in part)
            if rules.needs_signature and not first.get("thought_signature"):
                first["thought_signature"] = base64.b64encode(NO_SIGNATURE.encode()).decode()
            results = [_result(*pair, entry, target) for pair in in_call_order(entry)]
            contents.append({"role": "user", "parts": results})
            joinable = None
    return contents


def _part(part: Part, entry: Entry, target: Target) -> Block:
    raw = part.raw or {}
    match part:
        case TextPart():
            return raw | {"text": part.text}
        case CallPart():
            return raw | {"function_call": _named(part) | {"args": arguments(part)}}
        case ImagePart() | FilePart():
            return _attachment(part, entry, target)
        case OpaquePart() | ThinkingPart() | ReasoningPart() | ResultPart() | FieldsPart():
            return raw
        case _:
            assert_never(part)


def _attachment(part: Attachment, entry: Entry, target: Target) -> Block:
    raw, media = part.raw or {}, part.media
    if media.data:
        return raw | {"inline_data": {"mime_type": media.type, "data": media.data}}
    if not raw:
        return {"file_data": {"mime_type": media.type, "file_uri": media.url}}
    return {"text": UNSHOWN} if has_expired(raw["file_data"]["file_uri"], entry, target) else raw


def has_expired(uri: str, entry: Entry, target: Target) -> bool:
    return uri.startswith(UPLOADS) and entry.is_older(_UPLOAD_LIFE, target.now)


def _named(call: CallPart) -> Block:
    """A call that came with no id goes back with none."""
    has_id = call.raw is None or "id" in call.raw["function_call"]
    return {"id": call.id, "name": call.name} if has_id else {"name": call.name}


def _result(call: CallPart, result: ResultPart, entry: Entry, target: Target) -> Block:
    text = words(result.parts)
    response = result.raw["function_response"].get("response", {}) if result.raw else None
    # Gemini takes a "$ref" for the name of an attachment, and refuses one that names none.
    if response is None or response_text(response) != text or '"$ref":' in text:
        response = response_of(text, result.is_error)
    answer = _named(call) | {"response": response}
    files = [_attachment(part, entry, target) for part in attachments_in(result.parts)]
    if files := [file for file in files if "text" not in file]:
        answer["parts"] = files
    return {"function_response": answer}


def define_tools(tools: Sequence[ToolSpec]) -> list[Block]:
    declarations = [
        {
            "name": tool.name,
            "description": tool.description,
            "parameters_json_schema": tool.parameters,
        }
        for tool in tools
    ]
    return [{"function_declarations": declarations}]
