"""Writing a request for the Interactions API."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, assert_never

from store.providers.entries import Entry, Target
from store.providers.gemini.render import NO_SIGNATURE, has_expired
from store.providers.gemini_interactions.parse import MEDIA_TYPES, read_result, result_block
from store.providers.interface import ToolSpec
from store.providers.parts import (
    NO_OUTPUT,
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
    calls_in,
    words,
)
from store.providers.requests.rules import Rules
from store.values import Block

# To a type checker a rendered step is the SDK's own. At run time no SDK is imported.
if TYPE_CHECKING:
    from google.genai.interactions import StepParam

    InteractionStep = StepParam
else:
    InteractionStep = dict[str, Any]


def render(entries: list[Entry], target: Target, rules: Rules) -> list[Block]:
    steps: list[Block] = []
    for entry in entries:
        thinking = [part for part in entry.parts if isinstance(part, ThinkingPart)]
        if len(thinking) == len(entry.parts):
            continue
        if rules.needs_signature and not thinking and _has_unsigned_call(entry):
            steps.append({"type": "thought", "signature": NO_SIGNATURE})
        steps += _steps(entry, target)
        steps += (_result(result, entry, target) for result in entry.results)
    return steps


def _has_unsigned_call(reply: Entry) -> bool:
    """Some models sign their first call, in place of a thought before it."""
    return any(not (call.raw or {}).get("signature") for call in calls_in(reply.parts)[:1])


def _steps(entry: Entry, target: Target) -> list[Block]:
    """Content that stands together shares one step."""
    kind = "model_output" if entry.role == "assistant" else "user_input"
    steps: list[Block] = []
    for part in entry.parts:
        raw, last = part.raw or {}, steps[-1] if steps else {}
        match part:
            case CallPart():
                call = {"type": "function_call", "id": part.id, "name": part.name}
                steps.append(raw | call | {"arguments": arguments(part)})
            case ThinkingPart() if last.get("signature") == raw["signature"]:
                steps[-1] = raw  # the whole thought, in place of its signature
            case ThinkingPart() | OpaquePart() if entry.role == "assistant":
                steps.append(raw)
            case TextPart() | ImagePart() | FilePart() | OpaquePart():
                if last.get("type") != kind:
                    steps.append({"type": kind, "content": []})
                steps[-1]["content"].append(_content(part, entry, target))
            case ThinkingPart() | ReasoningPart() | ResultPart() | FieldsPart():
                pass  # none is left in an entry that was repaired for this API
            case _:
                assert_never(part)
    return steps


def _content(part: Part, entry: Entry, target: Target) -> Block:
    raw = part.raw or {}
    if isinstance(part, TextPart):
        # Annotations point into the text by position.
        return raw if raw.get("text") == part.text else {"type": "text", "text": part.text}
    if not isinstance(part, Attachment):
        return raw
    media = part.media
    medium = "image" if isinstance(part, ImagePart) else media.type.partition("/")[0]
    block = raw or {"type": medium if medium in MEDIA_TYPES else "document"}
    if media.data:
        return block | {"mime_type": media.type, "data": media.data}
    if not raw:
        return block | {"mime_type": media.type, "uri": media.url}
    return {"type": "text", "text": UNSHOWN} if has_expired(raw["uri"], entry, target) else raw


def _result(result: ResultPart, entry: Entry, target: Target) -> Block:
    content: object = words(result.parts) or NO_OUTPUT
    if attachments_in(result.parts):
        content = [_content(part, entry, target) for part in result.parts]
    elif result.raw and result.parts and read_result(result.raw) == result.parts:
        content = result.raw["result"]
    return result_block(result.id, content, result.is_error) | {"name": result.name}


def define_tools(tools: Sequence[ToolSpec]) -> list[Block]:
    return [{"type": "function", **tool._asdict()} for tool in tools]
