"""What a LangChain request is for, and a window as LangChain's messages."""

import re
from collections.abc import Sequence
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_function

from store.providers import hosts
from store.providers.frameworks.langchain import OPTIONS, THOUGHTS
from store.providers.frameworks.messages import FrameworkMessage
from store.providers.media import attachments
from store.providers.parts import (
    Attachment,
    CallPart,
    ImagePart,
    Part,
    TextPart,
    arguments,
    arguments_text,
    attachments_in,
    outcome,
    results_in,
    text_of,
    words,
)
from store.values import Block

# A chat model's API, by a word in the module or name of its class or of a base class. The first
# match wins, and the rest speak Chat Completions.
_APIS = {
    "anthropic": "anthropic",  # ChatAnthropicVertex too
    "langchain_aws": "bedrock",
    "langchain_google": "gemini",
    "langchain_ollama": "ollama",
}
# Unless it is told which API to use, ChatOpenAI takes Responses for these settings and models.
_FOR_RESPONSES = ("reasoning", "include", "truncation", "context_management")
_ITEM_KEYS = ("id", "phase", "summary", "encrypted_content")
_ONLY_RESPONSES = re.compile(r"codex|^gpt-5[.\d]*-(pro|sol)")


def destination(request: ModelRequest[Any]) -> tuple[str | None, str]:
    """The model's name and its API."""
    model = _model_of(request)
    names = (getattr(model, key, None) for key in ("model_name", "model", "model_id"))
    name = next((name for name in names if isinstance(name, str)), None)
    classes = " ".join(f"{kind.__module__}.{kind.__name__}" for kind in type(model).__mro__)
    api = next((api for word, api in _APIS.items() if word in classes.lower()), None)
    if api == "bedrock" and not getattr(model, "beta_use_converse_api", True):
        # ChatBedrock sends each model its maker's own form, and not Converse's.
        makers = f"{name} {model.base_model_id} {model.provider}"
        api = "anthropic" if "anthropic" in makers else "openai"
    return name, api or ("responses" if _uses_responses(request, model, name or "") else "openai")


def host(request: ModelRequest[Any]) -> str | None:
    """Who serves the model, if ChatOpenAI is pointed at a known gateway."""
    return hosts.at_address(getattr(_model_of(request), "openai_api_base", None))


def _model_of(request: ModelRequest[Any]) -> Any:
    """Wrappers such as `bind` and `with_fallbacks` pass on the methods of the model inside."""
    method = getattr(request.model, "get_num_tokens", None)
    return getattr(method, "__self__", request.model)


def _uses_responses(request: ModelRequest[Any], model: Any, name: str) -> bool:
    if (stated := getattr(model, "use_responses_api", False)) is not None:
        return bool(stated)
    return bool(
        any(getattr(model, key, None) or key in request.model_settings for key in _FOR_RESPONSES)
        or model.output_version == "responses/v1"
        or _ONLY_RESPONSES.search(name)
        or (name.startswith("gpt-6") and request.tools)
        or any(
            isinstance(t, dict) and t.get("type", "function") != "function" for t in request.tools
        )
    )


def tools(request: ModelRequest[Any]) -> list[Block]:
    """About what the model is told of its tools and of its output, for counting."""
    found = [t if isinstance(t, dict) else convert_to_openai_function(t) for t in request.tools]
    if request.response_format:
        specs = ToolStrategy(request.response_format.schema).schema_specs
        found += ({"name": spec.name, "parameters": spec.json_schema} for spec in specs)
    return found


def messages(
    window: Sequence[FrameworkMessage], request: ModelRequest[Any], api: str
) -> list[AnyMessage]:
    has_error_flag = api in ("anthropic", "bedrock")
    found = [_own(each) if each.own else _rebuilt(each, has_error_flag) for each in window]
    marker = request.model_settings.get("cache_control")
    if marker and window and window[-1].this_request_only:
        # The request's own marker falls on text that the next request does not repeat.
        lasting = [m for m, each in zip(found, window, strict=True) if not each.this_request_only]
        if asked := next((m for m in reversed(lasting) if isinstance(m, HumanMessage)), None):
            *first, last = _blocks(asked.content)
            asked.content = [*first, last | {"cache_control": marker}]
    return found


def _blocks(content: str | list[str | Block]) -> list[Block]:
    """LangChain allows bare text in a list, and not all its models can send that."""
    listed = [content] if isinstance(content, str) else content
    return [{"type": "text", "text": b} if isinstance(b, str) else b for b in listed if b]


def _own(placed: FrameworkMessage) -> AnyMessage:
    assert placed.own
    [fields] = placed.own
    if isinstance(fields["content"], list):
        fields["content"] = _blocks(fields["content"])
    if placed.role == "tool":
        [result] = results_in(placed.parts)
        return ToolMessage(**fields | {"tool_call_id": result.id})
    if placed.role == "user":
        return HumanMessage(**fields)
    if not placed.thinks and isinstance(fields["content"], list):
        fields["content"] = [
            block
            for block in fields["content"]
            if block.get("value", block).get("type") not in THOUGHTS
        ]
    return AIMessage(**fields)


def _rebuilt(placed: FrameworkMessage, has_error_flag: bool) -> AnyMessage:
    if placed.role == "user":
        return HumanMessage(_content(placed.parts))
    if placed.role == "assistant":
        calls = [
            {"id": part.id, "name": part.name, "args": arguments(part)}
            for part in placed.parts
            if isinstance(part, CallPart)
        ]
        if placed.as_items:
            return AIMessage([*map(_from_item, placed.parts)], tool_calls=calls)
        text = words(placed.parts)
        return AIMessage(text or ([] if calls else ""), tool_calls=calls)
    [result] = results_in(placed.parts)
    content = _content(result.parts)
    if isinstance(content, str) and not (has_error_flag and content):
        content = outcome(result, content)
    status = "error" if result.is_error else "success"
    return ToolMessage(content, tool_call_id=result.id, name=result.name, status=status)


def _from_item(part: Part) -> Block:
    item = {key: value for key, value in (part.raw or {}).items() if key in _ITEM_KEYS and value}
    if isinstance(part, TextPart):
        return item | {"type": "text", "text": part.text}
    if isinstance(part, CallPart):
        call = {"call_id": part.id, "name": part.name, "arguments": arguments_text(part)}
        return item | {"type": "function_call"} | call
    return {"type": "reasoning", "summary": []} | item


def _content(parts: Sequence[Part]) -> str | list[str | Block]:
    return [*map(_block, parts)] if attachments_in(parts) else words(parts)


def _block(part: Part) -> Block:
    if not isinstance(part, Attachment):
        return {"type": "text", "text": text_of(part)}
    media = part.media
    if media.held:
        return part.raw or {}
    kind = "image" if isinstance(part, ImagePart) else media.type.partition("/")[0]
    kind = kind if kind in ("image", "audio", "video") else "file"
    block: Block = {"type": kind}
    block |= {"base64": media.data} if media.data else {"url": media.url}
    if media.type:
        # ChatOpenAI sends the end of the type as the format, and OpenAI knows no "mpeg".
        block["mime_type"] = "audio/mp3" if media.type == "audio/mpeg" else media.type
    if extras := {key: value for key, value in (media.options or {}).items() if key in OPTIONS}:
        block["extras"] = extras
    return block | {"filename": attachments.file_name(media)} if kind == "file" else block
