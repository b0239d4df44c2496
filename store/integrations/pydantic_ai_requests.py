"""What a pydantic-ai request is for, and a window as pydantic-ai's messages."""

import base64
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import (
    AudioUrl,
    BinaryContent,
    CachePoint,
    DocumentUrl,
    ImageUrl,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ModelResponsePart,
    SystemPromptPart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
    VideoUrl,
)
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from store.providers.frameworks.messages import FrameworkMessage
from store.providers.frameworks.pydantic_ai import OPTIONS, SPOKEN
from store.providers.parts import (
    NO_OUTPUT,
    UNSHOWN,
    Attachment,
    CallPart,
    ImagePart,
    Part,
    ResultPart,
    arguments,
    attachments_in,
    calls_in,
    results_in,
    text_of,
    words,
)
from store.providers.parts import TextPart as StoredText
from store.values import Block

# The agent's own parts of its requests, by the id of the reply that followed them, or by these.
AgentParts = dict[str, list[ModelRequestPart]]
FIRST, LAST = "first", "last"

# By what is found in the name of a model's class. The rest speak Chat Completions.
_APIS = {
    "Anthropic": "anthropic",
    "Responses": "responses",
    "Google": "gemini",
    "Converse": "bedrock",
}
_LINKS: dict[str, type[AudioUrl | VideoUrl]] = {"audio": AudioUrl, "video": VideoUrl}
_CACHE_SETTINGS = ("anthropic_cache", "anthropic_cache_messages")


def model_of(request: ModelRequestContext) -> Model:
    """A request to a `FallbackModel` is written for its first choice."""
    model = request.model
    while isinstance(model, WrapperModel | FallbackModel):
        model = model.wrapped if isinstance(model, WrapperModel) else model.models[0]
    return model


def api(request: ModelRequestContext) -> str:
    names = " ".join(kind.__name__ for kind in type(model_of(request)).__mro__)
    return next((api for word, api in _APIS.items() if word in names), "openai")


def tools(request: ModelRequestContext) -> list[Block]:
    """About what the model is told of its tools and of its output, for counting."""
    given = request.model_request_parameters
    found: list[Block] = [
        {"name": t.name, "description": t.description, "parameters": t.parameters_json_schema}
        for t in given.declared_tool_defs.values()
    ]
    if given.output_object and not given.output_tools:
        found.append({"name": "output", "parameters": given.output_object.json_schema})
    return found + [{"type": tool.kind} for tool in given.native_tools]


def system(request: ModelRequestContext, kept: AgentParts) -> str:
    prompts = [part for part in kept.get(FIRST, ()) if isinstance(part, SystemPromptPart)]
    instructions = request.model_request_parameters.instruction_parts or ()
    return "\n\n".join(part.content for part in (*prompts, *instructions))


def time_of(part: ModelRequestPart) -> str:
    at = getattr(part, "timestamp", None)
    return at.isoformat() if at else ""


def without_additions(
    sent: Sequence[ModelMessage], lasting: Sequence[ModelMessage]
) -> tuple[list[ModelMessage], str]:
    """The run's messages, and the text that other capabilities added to this request alone.

    A prompt is taken as the request words it, since it may have been redacted. Its time tells
    which prompt it is.
    """
    asked: defaultdict[str, list[UserPromptPart]] = defaultdict(list)
    for part in (part for message in sent for part in message.parts):
        if isinstance(part, UserPromptPart):
            asked[time_of(part)].append(part)

    def as_sent(part: ModelRequestPart) -> ModelRequestPart:
        same = asked[time_of(part)] if isinstance(part, UserPromptPart) else None
        return same.pop(0) if same else part

    said = [
        replace(each, parts=[*map(as_sent, each.parts)]) if isinstance(each, ModelRequest) else each
        for each in lasting
    ]
    added = (item for parts in asked.values() for part in parts for item in _items(part))
    return said, "\n\n".join(item for item in added if isinstance(item, str))


def _items(prompt: UserPromptPart) -> Sequence[UserContent]:
    return [prompt.content] if isinstance(prompt.content, str) else prompt.content


def agent_parts(
    messages: Sequence[ModelMessage], marked_id: Callable[[Any], str | None]
) -> AgentParts:
    """What is not stored, and is needed all the same: system prompts, and loaded tools."""
    kept: AgentParts = {}
    waiting: list[ModelRequestPart] = []
    for number, message in enumerate(messages):
        if isinstance(message, ModelRequest):
            waiting += (part for part in message.parts if part.part_kind not in SPOKEN)
        if not number:
            kept[FIRST] = [part for part in waiting if isinstance(part, SystemPromptPart)]
            waiting = [part for part in waiting if not isinstance(part, SystemPromptPart)]
        if waiting and isinstance(message, ModelResponse):
            kept.setdefault(marked_id(message.metadata) or FIRST, []).extend(waiting)
            waiting = []
    return kept | {LAST: waiting}


def extras(request: ModelRequestContext, kept: AgentParts) -> list[Any]:
    """What shapes the request beside its window, its system prompt and its tools."""
    parts = [part for each in kept.values() for part in each if part not in kept[FIRST]]
    [dump] = ModelMessagesTypeAdapter.dump_python([ModelRequest(parts)], mode="json")
    return [len(kept[FIRST]), request.model_request_parameters.output_mode, dump["parts"]]


def failed_attempts(reply: ModelResponse) -> Iterator[ModelResponse]:
    """The calls that were paid for and thrown away on the way to a reply."""
    for each in reply.failed_attempts or ():
        if each.usage:
            yield ModelResponse(
                [], usage=each.usage, model_name=each.model_name, provider_name=each.provider_name
            )


def messages(
    window: Sequence[FrameworkMessage], kept: AgentParts, request: ModelRequestContext
) -> list[ModelMessage]:
    ids = {each.source.message_id for each in window if each.source} | {FIRST, LAST}
    # What came before a reply that has left the window now comes first.
    parts = [*kept[FIRST], *(part for id in kept if id not in ids for part in kept[id])]
    cached = _last_lasting(window) if (point := _cache_point(request)) else None
    found: list[ModelMessage] = []
    for each in window:
        if each.role != "assistant":
            parts.append(part := _request_part(each))
            if point and each is cached and isinstance(part, UserPromptPart):
                part.content = [*_items(part), point]
            continue
        parts += kept.get((each.source and each.source.message_id) or "", ())
        reply = _response(each, model_of(request).system)
        found += [ModelRequest(parts), reply] if parts else [reply]
        parts = []
    return [*found, replace(request.messages[-1], parts=[*parts, *kept[LAST]])]  # type: ignore[arg-type]


def _cache_point(request: ModelRequestContext) -> CachePoint | None:
    settings: dict[str, Any] = {**(request.model_settings or {})}
    wish = next(filter(None, map(settings.get, (*_CACHE_SETTINGS, "cache"))), None)
    wish = wish or request.model_request_parameters.cache
    if not wish or api(request) != "anthropic":
        return None
    return CachePoint(ttl="1h" if "1h" in str(wish) else "5m")


def _last_lasting(window: Sequence[FrameworkMessage]) -> FrameworkMessage | None:
    """The request's own cache point is no use on text that the next request does not repeat."""
    asked = [each for each in window if each.role == "user" and not each.this_request_only]
    return asked[-1] if asked and window[-1].this_request_only else None


def _validated(kind: str, parts: list[Block]) -> Any:
    return ModelMessagesTypeAdapter.validate_python([{"kind": kind, "parts": parts}])[0]


def _response(placed: FrameworkMessage, provider: str) -> ModelResponse:
    if placed.own:
        parts = [part for part in placed.own if placed.thinks or part["part_kind"] != "thinking"]
        parts = [part for part in parts if not _is_blank(part)]
        reply: ModelResponse = _validated("response", parts)
        reply.provider_name = next(filter(None, (p.get("provider_name") for p in placed.own)), None)
    elif placed.as_items:
        items = (part for each in placed.parts for part in _from_item(each, provider))
        reply = ModelResponse(list(items), provider_name=provider)
    else:
        text, calls = words(placed.parts), calls_in(placed.parts)
        reply = ModelResponse([*([TextPart(text)] if text else ()), *map(call_part, calls)])
    used = placed.source and placed.source.usage
    reply.model_name = used.model if used else None
    return reply


def _is_blank(part: Block) -> bool:
    """Claude writes text of white space alone, and refuses it. Gemini may put a signature on it."""
    return part["part_kind"] == "text" and len(part) == 2 and not part["content"].strip()


def _from_item(part: Part, provider: str) -> Iterator[ModelResponsePart]:
    item = part.raw or {}
    own: Block = {"id": item.get("id"), "provider_name": provider}
    if isinstance(part, CallPart):
        yield replace(call_part(part), **own)
    elif isinstance(part, StoredText):
        phase = {"phase": item["phase"]} if item.get("phase") else None
        yield TextPart(part.text, provider_details=phase, **own)
    else:
        first, *rest = [each["text"] for each in item.get("summary") or ()] or [""]
        yield ThinkingPart(first, signature=item.get("encrypted_content"), **own)
        yield from (ThinkingPart(text, **own) for text in rest)


def call_part(call: CallPart) -> ToolCallPart:
    return ToolCallPart(call.name, arguments(call), call.id)


def _request_part(placed: FrameworkMessage) -> ModelRequestPart:
    if placed.own:
        part: ModelRequestPart = _validated("request", placed.own).parts[0]
        return part
    if placed.role == "tool":
        return result_part(results_in(placed.parts)[0])
    return UserPromptPart(_content(placed.parts))


def result_part(result: ResultPart) -> ToolReturnPart:
    # pydantic-ai would send "" as a blank block, which Claude refuses.
    content: Any = _content(result.parts) or NO_OUTPUT
    return ToolReturnPart(
        result.name, content, result.id, outcome="failed" if result.is_error else "success"
    )


def _content(parts: Sequence[Part]) -> str | list[UserContent]:
    return [*map(_item, parts)] if attachments_in(parts) else words(parts)


def _item(part: Part) -> UserContent:
    if not isinstance(part, Attachment):
        return text_of(part)
    media = part.media
    options = {key: value for key, value in (media.options or {}).items() if key in OPTIONS}
    if media.data:
        options.pop("force_download", None)
        return BinaryContent(base64.b64decode(media.data), media_type=media.type, **options)
    if not media.url:
        return UNSHOWN
    if isinstance(part, ImagePart):
        return ImageUrl(media.url, media_type=media.type or "image/jpeg", **options)
    link = _LINKS.get(media.type.partition("/")[0], DocumentUrl)
    return link(media.url, media_type=media.type or "application/pdf", **options)
